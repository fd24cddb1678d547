//! One line of the doctor's report.

use console::style;
use ebbtide_core::text::printable;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckResult {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    pub verdict: CheckResult,
    pub finding: String,
    remedy: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, finding: impl Into<String>) -> Self {
        Self { name, verdict: CheckResult::Ok, finding: finding.into(), remedy: None }
    }

    pub fn warning(
        name: &'static str,
        finding: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            verdict: CheckResult::Warning,
            remedy: Some(remedy.into()),
            ..Self::ok(name, finding)
        }
    }

    pub fn failed(
        name: &'static str,
        finding: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { verdict: CheckResult::Failed, ..Self::warning(name, finding, remedy) }
    }
}

pub fn describe(check: &Check) -> String {
    let verdict = match check.verdict {
        CheckResult::Ok => style("ok     ").green(),
        CheckResult::Warning => style("warning").yellow(),
        CheckResult::Failed => style("FAILED ").red().bold(),
    };
    let finding: Vec<String> = check.finding.lines().map(printable).collect();
    let remedy = check
        .remedy
        .as_ref()
        .map_or(String::new(), |remedy| format!("\n{:20}To mend: {remedy}", ""));
    format!("{verdict} {:11} {}{remedy}", check.name, finding.join(&format!("\n{:20}", "")))
}
