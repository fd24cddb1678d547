//! Checks a client's and a server's side of Lustre.

use ebbtide_collector::{Counters, Service, lctl};
use ebbtide_core::text::counted;
use ebbtide_host::mounts;
use ebbtide_wire::status::Status;

use super::check::Check;

const NAME: &str = "lustre";

/// None where there is no Lustre. `host` is this one's name.
pub fn checks(status: Option<&Status>, host: &str) -> Vec<Check> {
    let mut checks = Vec::new();
    if mounts::all().iter().any(|mount| mount.lustre_name().is_some()) {
        checks.extend(lctl::get("jobid_var").ok().map(|setting| job_ids(setting.trim())));
        checks.extend(status.map(collectors));
    }
    let targets = lctl::job_stats(|text| Counters::default().read(&[], text))
        .map_or(0, |(_, targets)| targets);
    if targets > 0 {
        let own = status.and_then(|it| it.collectors.iter().find(|it| it.host == host));
        checks.push(match own {
            Some(_) => Check::ok(
                NAME,
                format!("a collector reads the job_stats of {} here", counted(targets, "target")),
            ),
            None => Check::warning(
                NAME,
                format!("no daemon hears of the job_stats of {} here", counted(targets, "target")),
                "start `ebbtide collect`, and give `doctor` the same EBBTIDE_SERVER",
            ),
        });
        checks.extend(
            Service::ALL
                .into_iter()
                .filter_map(|service| tbf(service, own.is_some_and(|it| it.enforces))),
        );
    }
    checks
}

fn job_ids(setting: &str) -> Check {
    match setting {
        "disable" => Check::warning(
            NAME,
            "this client sends no job ids, so servers cannot tell whose I/O is whose",
            "run `lctl set_param -P jobid_var=SLURM_JOB_ID` on the MGS",
        ),
        _ => Check::ok(NAME, format!("job ids come from {setting}")),
    }
}

fn collectors(status: &Status) -> Check {
    let enforcing = status.collectors.iter().filter(|it| it.enforces).count();
    match status.collectors.len() {
        0 => Check::warning(
            NAME,
            "no collector feeds the daemon, so it sees only the jobs that run under Ebbtide",
            "start `ebbtide collect` on each of Lustre's servers",
        ),
        all => Check::ok(
            NAME,
            format!(
                "the daemon hears from {}, of which {enforcing} can enforce limits",
                counted(all, "collector")
            ),
        ),
    }
}

fn tbf(service: Service, is_enforcing: bool) -> Option<Check> {
    let (is_on, own, place) =
        (service.has_tbf()?, service.own_rules().len(), service.parameter("nrs_tbf_rule"));
    Some(match (is_on, is_enforcing) {
        (false, true) => Check::failed(
            NAME,
            format!("{place}: TBF is off, so no limit holds here"),
            service.tbf_command(),
        ),
        (false, false) => {
            Check::ok(NAME, format!("{place}: TBF is off, and no collector needs it"))
        }
        (true, false) if own > 0 => Check::failed(
            NAME,
            format!("{place} has {} of Ebbtide's that no collector keeps", counted(own, "rule")),
            "run `ebbtide collect --sweep`",
        ),
        (true, _) => Check::ok(
            NAME,
            format!("{place}: TBF is on, with {} of Ebbtide's", counted(own, "rule")),
        ),
    })
}
