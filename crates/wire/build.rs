//! Generates the messages from `ebbtide.proto`, and says which of them are also JSON.

const WRITTEN: &str = "JobInfo LoggedPhase Slots Slot SizeSample Losses Loss GaveUp Reason PastJob Status \
    Lifetime NodeStatus Malleable Collision PlanStatus Forecast NextPhase \
    FilesystemStatus JobStatus Times Owner Party Diagnosis Finding Directory \
    CallTotals Transfer Usage Limit LimitStatus OstLoad CollectorStatus";
const READ: &str = "JobInfo Slots Slot SizeSample Losses Loss GaveUp Times Directory CallTotals \
    Transfer Usage Limit";
const FIELDS: &[(&str, &str)] = &[
    (
        "LoggedPhase.writes",
        r#"rename = "direction", serialize_with = "crate::plans::as_direction""#,
    ),
    ("LoggedPhase.potential", "skip"),
    ("LoggedPhase.target", "skip"),
    ("PastJob.phases", r#"skip_serializing_if = "Vec::is_empty""#),
    ("PastJob.sizes", r#"skip_serializing_if = "Vec::is_empty""#),
    ("PastJob.owner", "flatten"),
    ("PastJob.usage", "skip"),
    ("PastJob.storage", "skip"),
    ("PastJob.calls_lost_s", "skip"),
    ("PastJob.trial", "skip"),
    ("PastJob.policy", "skip"),
    ("PastJob.max_wait_s", "skip"),
    ("Losses.losing", "skip"),
    ("Losses.counted_ago_s", "skip"),
    ("JobInfo.is_background", "default"),
    ("JobInfo.is_seen_by_servers", "skip"),
    ("LimitStatus.limit", "flatten"),
    ("Status.admins", "skip"),
    ("Status.diagnoses", "skip"),
    ("JobStatus.owner", "flatten"),
    ("JobStatus.times", "flatten"),
    ("JobStatus.forecast", "flatten"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ebbtide.proto");
    let mut config = prost_build::Config::new();
    for (names, derived) in [(WRITTEN, "Serialize"), (READ, "Deserialize")] {
        for name in names.split(' ') {
            config
                .type_attribute(format!(".ebbtide.{name}"), format!("#[derive(serde::{derived})]"));
        }
    }
    for (field, attribute) in FIELDS {
        config.field_attribute(format!(".ebbtide.{field}"), format!("#[serde({attribute})]"));
    }
    config.type_attribute(".ebbtide.Reason", r#"#[serde(rename_all = "kebab-case")]"#);
    config.boxed(".ebbtide.ReplyFrame.reply.status").boxed(".ebbtide.RequestFrame.request.usage");
    config.boxed(".ebbtide.RequestFrame.request.limit");
    config.type_attribute(".ebbtide.ServerJob", "#[derive(PartialOrd, Ord)]");
    Ok(config.compile_fds(protox::compile(["ebbtide.proto"], ["."])?)?)
}
