//! The file in which limits outlast a daemon.

use std::io::{ErrorKind, Write};
use std::path::Path;

use ebbtide_wire::Limit;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LimitFile {
    version: u32,
    /// A number is not used again, so that a script cannot lift the wrong limit.
    pub last_id: u64,
    pub limits: Vec<Limit>,
}

impl LimitFile {
    pub fn new(last_id: u64, limits: Vec<Limit>) -> Self {
        Self { version: VERSION, last_id, limits }
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        let file = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::new(0, Vec::new())),
            Err(error) => Err(error.to_string()),
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| error.to_string()),
        };
        let is_known = |file: Self| match file.version {
            VERSION => Ok(file),
            other => {
                Err(format!("it has version {other}, and this Ebbtide reads version {VERSION}"))
            }
        };
        file.and_then(is_known)
            .map_err(|cause| format!("cannot read the limits in {path:?}: {cause}"))
    }

    /// Whole or not at all.
    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let dir = path.parent().unwrap_or(path);
        std::fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    }
}
