//! The nodes' own storage, on which a job may write behind.

use ebbtide_core::buffering::absorbing_pays;
use ebbtide_core::toml_file::{FileError, TomlFile};
use ebbtide_core::{Bytes, Rate};

use super::file::{JobTable, ScenarioFile};
use super::{Io, Job, Storage};

/// Of all a job's nodes together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LocalStorage {
    pub bandwidth: Rate,
    pub capacity: Bytes,
}

impl LocalStorage {
    /// From what each node has.
    pub fn of_nodes(nodes: u32, bandwidth: Rate, capacity: Bytes) -> Self {
        Self { bandwidth: bandwidth * f64::from(nodes), capacity: capacity * f64::from(nodes) }
    }

    /// None for a job that is not to write behind.
    pub(super) fn asked_for(
        source: &TomlFile,
        file: &ScenarioFile,
        job: &JobTable,
        nodes: u32,
    ) -> Result<Option<Self>, FileError> {
        let mut phases = job.phases.iter().flat_map(|it| it.get_ref());
        let reads =
            job.io == Some(Io::Read) || job.read.is_some() || phases.any(|it| it.read.is_some());
        let key = job.write_behind.as_ref().or(file.write_behind.as_ref().filter(|_| !reads));
        let Some(key) = key.filter(|key| *key.get_ref()) else { return Ok(None) };
        let refuse = |cause: &str| Err(source.error(key.span(), cause));
        let platform = file.platform.unwrap_or_default();
        if reads {
            refuse(
                "writing behind is not modelled for a job that reads; remove this, or its `io` or `read`",
            )
        } else if file.buffer.is_some() {
            refuse("writing behind is not modelled with a [buffer]; remove one")
        } else if file.client.is_some() {
            refuse("writing behind is not modelled with a [client] section; remove one")
        } else if let Some(bandwidth) = platform.local_bandwidth {
            let capacity = platform.local_capacity.map_or(Bytes::UNLIMITED, |size| size.0);
            Ok(Some(Self::of_nodes(nodes, bandwidth.0, capacity)))
        } else {
            refuse(
                r#"this needs the speed of a node's own storage; add local_bandwidth = "2 GB/s" to [platform]"#,
            )
        }
    }
}

impl Job {
    /// Where it writes behind, unless the shared storage is clearly the faster.
    pub fn absorbs_on(&self, storage: &Storage) -> Option<LocalStorage> {
        self.write_behind.filter(|local| absorbing_pays(local.bandwidth, self.rate_alone(storage)))
    }
}
