use ebbtide_wire::{CallKind, CallTotals, JobInfo, Transfer, Usage, Verdict};

use super::*;

/// What a job does in one second.
#[derive(Clone, Copy)]
enum Doing {
    /// So many calls, of this latency in milliseconds, on so many threads.
    Calls(u64, f64, f64),
    /// So many megabytes, in this share of the second.
    Writing(u64, f64),
}
use Doing::{Calls, Writing};

#[derive(Default)]
struct Site {
    diagnoser: Diagnoser,
    now: Seconds,
    charged: Seconds,
}

impl Site {
    /// Jobs whose names end in a digit are tasks of one array.
    fn play(&mut self, seconds: u32, jobs: &[(&str, Doing)]) -> Diagnosis {
        for _ in 0..seconds {
            for (name, doing) in jobs {
                let stem = name.trim_end_matches(char::is_numeric);
                let info = JobInfo {
                    name: stem.into(),
                    array_job_id: (stem != *name).then_some(7),
                    ..JobInfo::default()
                };
                let mut usage = Usage::named("/fs");
                match *doing {
                    Calls(calls, latency, threads) => {
                        let (kind, time) = (CallKind::Stat.into(), calls as f64 * latency / 1e3);
                        let job_s = time / threads;
                        usage.calls.push(CallTotals {
                            kind,
                            calls,
                            server_calls: calls,
                            server_s: time,
                            thread_s: time,
                            job_s,
                        });
                    }
                    Writing(megabytes, stalled_s) => {
                        let (kind, stored) = (CallKind::BulkWrite.into(), megabytes * 1_000_000);
                        usage.calls.push(CallTotals {
                            kind,
                            calls: megabytes,
                            ..CallTotals::default()
                        });
                        usage.write = Some(Transfer {
                            moved: stored,
                            stored,
                            stalled_s,
                            ..Transfer::default()
                        });
                    }
                }
                let report = UsageReport {
                    programs: Vec::new(),
                    total: None,
                    recent: Some(usage),
                    span_s: 1.0,
                };
                let (id, link) = (ebbtide_core::text::stable_hash(name.bytes()), name.to_string());
                let identity = Arc::new(Identity { uid: 1, info, link });
                self.diagnoser.report(self.now, ClientId(id), &identity, &report, Some(Rate(1e8)));
            }
            self.now += Seconds(1.0);
            let charges = self.diagnoser.tick(self.now, Seconds::ZERO).1;
            self.charged += charges.iter().map(|charge| charge.time).sum();
        }
        self.diagnoser.diagnoses().next().unwrap().0.clone()
    }
}

fn gist(diagnosis: &Diagnosis) -> (Verdict, Vec<&str>, Vec<&str>) {
    let [culprits, victims] = [&diagnosis.culprits, &diagnosis.victims]
        .map(|parties| parties.iter().map(|party| &*party.name).collect());
    (diagnosis.verdict(), culprits, victims)
}

const AT_REST: (&str, Doing) = ("victim", Calls(200, 0.5, 1.0));
const SLOWED: (&str, Doing) = ("victim", Calls(100, 6.5, 1.0));

#[test]
fn a_hog_is_named_before_a_steady_writer_and_the_loss_is_counted_from_its_start() {
    let (mut site, steady) = (Site::default(), ("steady", Writing(25, 0.25)));
    assert_eq!(site.play(10, &[AT_REST, steady]).verdict(), Verdict::Calm);
    let slow = site.play(5, &[SLOWED, steady, ("hog", Writing(75, 1.0))]);
    assert_eq!(gist(&slow), (Verdict::Bandwidth, vec!["hog"], vec!["victim"]));
    assert!((slow.victims[0].lost_s - 3.0).abs() < 0.05 && (site.charged.0 - 3.0).abs() < 0.05);
    assert_eq!(gist(&site.play(5, &[AT_REST, steady])), (Verdict::Calm, vec![], vec![]));
}

#[test]
fn an_array_of_small_jobs_is_one_culprit() {
    let mut site = Site::default();
    site.play(10, &[AT_REST]);
    let names = Vec::from_iter((0..20).map(|task| format!("array{task}")));
    let tasks = names.iter().map(|name| (&**name, Calls(90, 6.5, 1.0)));
    let slow = site.play(4, &Vec::from_iter(tasks.chain([SLOWED])));
    assert_eq!(gist(&slow), (Verdict::Metadata, vec!["array"], vec!["victim"]));
    assert_eq!((slow.culprits[0].jobs, slow.culprits[0].slurm_job_id), (20, Some(7)));
}

#[test]
fn nobody_is_blamed_for_slow_storage_even_if_a_job_has_just_begun() {
    let mut site = Site::default();
    site.play(10, &[AT_REST]);
    let newcomers = [("lister", Calls(150, 6.5, 1.0)), ("writer", Writing(10, 1.0))];
    let slow = site.play(5, &[SLOWED, newcomers[0], newcomers[1]]);
    assert_eq!(
        (slow.verdict(), slow.culprits.len(), site.charged),
        (Verdict::Outside, 0, Seconds::ZERO)
    );
}

#[test]
fn a_job_that_slows_only_itself_is_busy_and_does_not_spoil_the_normal() {
    let (mut site, storm) = (Site::default(), ("storm", Calls(2000, 4.0, 8.0)));
    site.play(5, &[("earlier", AT_REST.1)]);
    let alone = site.play(30, &[storm]);
    assert_eq!((alone.verdict(), &*alone.busiest[0].name), (Verdict::Calm, "storm"));
    assert_eq!(
        gist(&site.play(3, &[storm, SLOWED])),
        (Verdict::Metadata, vec!["storm"], vec!["victim"])
    );
}

#[test]
fn a_hog_that_was_there_first_is_found_with_no_normal_to_go_by() {
    let slow =
        Site::default().play(3, &[("hog", Writing(98, 1.0)), ("victim", Calls(10, 80.0, 1.0))]);
    assert_eq!(gist(&slow), (Verdict::Bandwidth, vec!["hog"], vec!["victim"]));
}

#[test]
fn one_slow_second_or_one_slow_job_among_many_is_no_verdict() {
    let mut site = Site::default();
    let others = ["a", "b", "c", "d"].map(|name| (name, AT_REST.1));
    site.play(10, &[AT_REST]);
    assert_eq!(site.play(1, &[SLOWED]).verdict(), Verdict::Calm);
    site.play(10, &[&others[..], &[AT_REST]].concat());
    assert_eq!(site.play(10, &[&others[..], &[SLOWED]].concat()).verdict(), Verdict::Calm);
}
