//! A scenario as it is written. Each value is checked on its own as it is read.

use ebbtide_core::elastic::Strategy;
use ebbtide_core::policy::{Objective, PolicyName, Threshold};
use ebbtide_core::written::{Count, Number, Positive, Written};
use ebbtide_core::{Bytes, Rate, Seconds, Sharing};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::client::{ClientTable, Io};
use super::generate::Family;
use super::placement::Allocation;

pub const FORMAT: u64 = 1;
pub const MOST_JOBS: u64 = 1_000_000;

pub type Nodes = Count<100_000_000>;
pub type Targets = Count<4096>;
pub type Copies = Count<100_000>;
pub type Fraction = Number<1>;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ScenarioFile {
    pub version: Option<Spanned<Count<1_000_000>>>,
    pub policy: Option<PolicyName>,
    pub sharing: Option<Sharing>,
    pub keep_started: Option<bool>,
    pub max_wait: Option<Written<Seconds>>,
    pub threshold: Option<Threshold>,
    pub objective: Option<Objective>,
    pub elastic: Option<Strategy>,
    pub uncertainty: Option<Written<Seconds>>,
    pub hints: Option<bool>,
    pub protect: Option<Spanned<bool>>,
    pub write_behind: Option<Spanned<bool>>,
    pub horizon: Option<Spanned<Positive<Seconds>>>,
    pub warmup: Option<Spanned<Written<Seconds>>>,
    pub seed: Option<Count<{ 1 << 53 }, 0>>,
    pub random_start: Option<bool>,
    pub compute_variation: Option<Fraction>,
    pub volume_variation: Option<Fraction>,
    pub platform: Option<PlatformTable>,
    pub storage: Option<StorageTable>,
    pub buffer: Option<Spanned<BufferTable>>,
    pub client: Option<Spanned<ClientTable>>,
    pub generate: Option<Spanned<GenerateTable>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub background: Vec<Spanned<BackgroundTable>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub job: Vec<Spanned<JobTable>>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [platform] section")]
pub struct PlatformTable {
    pub nodes: Option<Nodes>,
    pub node_bandwidth: Option<Positive<Rate>>,
    pub local_bandwidth: Option<Positive<Rate>>,
    pub local_capacity: Option<Positive<Bytes>>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [storage] section")]
pub struct StorageTable {
    pub bandwidth: Positive<Rate>,
    pub targets: Option<Targets>,
    pub interference: Option<Number<100>>,
    pub capacity: Option<Positive<Bytes>>,
    pub allocation: Option<Allocation>,
    pub lockstep: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [buffer] section")]
pub struct BufferTable {
    pub capacity: Positive<Bytes>,
    pub bandwidth: Option<Positive<Rate>>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [generate] section")]
pub struct GenerateTable {
    pub family: Family,
    pub jobs: Option<Copies>,
    pub load: Option<Number<1000>>,
    pub speed: Option<Number<1000>>,
    pub striped: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[background]] section")]
pub struct BackgroundTable {
    pub rate: Written<Rate>,
    pub start: Option<Written<Seconds>>,
    pub on: Option<Positive<Seconds>>,
    pub off: Option<Positive<Seconds>>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[job]] section")]
pub struct JobTable {
    pub name: Option<Spanned<String>>,
    pub count: Option<Copies>,
    pub nodes: Option<Nodes>,
    pub processes: Option<Count<1_000_000_000>>,
    pub start: Option<Written<Seconds>>,
    pub bandwidth: Option<Positive<Rate>>,
    pub latest_start: Option<Spanned<Written<Seconds>>>,
    pub random_start: Option<bool>,
    pub compute: Option<Written<Seconds>>,
    pub read: Option<Positive<Bytes>>,
    pub volume: Option<Positive<Bytes>>,
    pub compute_variation: Option<Fraction>,
    pub volume_variation: Option<Fraction>,
    pub iterations: Option<Spanned<Count<1_000_000_000_000>>>,
    pub repeat: Option<bool>,
    pub rounds: Option<Count<1000>>,
    pub targets: Option<Spanned<Targets>>,
    pub allocation: Option<Allocation>,
    pub phase_size: Option<Positive<Bytes>>,
    pub scheduled: Option<bool>,
    pub io: Option<Io>,
    pub write_behind: Option<Spanned<bool>>,
    pub limit: Option<Positive<Rate>>,
    pub weight: Option<Number<100>>,
    pub share: Option<Fraction>,
    pub background: Option<bool>,
    pub phases: Option<Spanned<Vec<PhaseTable>>>,
    pub malleable: Option<Spanned<MalleableTable>>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = r#"a phase such as { compute = "5 s", volume = "2 GB" }"#)]
pub struct PhaseTable {
    pub read: Option<Written<Bytes>>,
    pub compute: Option<Written<Seconds>>,
    pub volume: Option<Written<Bytes>>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [job.malleable] section")]
pub struct MalleableTable {
    pub max_nodes: Nodes,
    pub resize_cost: Option<Written<Seconds>>,
    #[serde(default)]
    pub compute: Vec<(Nodes, Positive<Seconds>)>,
}
