//! The phases that jobs are expected to have, and the collisions between them.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;
use ebbtide_core::forecast::{Expected, collisions};
use ebbtide_wire::status::Collision;

/// How many phases of each job are looked at, and how many of them and of collisions are shown.
pub const LOOKAHEAD: usize = 16;
pub const SHOWN: usize = 3;
const MOST_COLLISIONS: usize = 20;

/// A job as a viewer may know it: by name only if it is theirs to see.
pub struct Prospect<'a> {
    pub name: Option<&'a str>,
    pub targets: Vec<&'a str>,
    pub phases: Vec<Expected>,
}

/// The first collisions that any job of the viewer's is part of.
pub fn foresee(now: Seconds, jobs: &[Prospect]) -> Vec<Collision> {
    let mut by_target = BTreeMap::<&str, Vec<_>>::new();
    for (index, job) in jobs.iter().enumerate() {
        for target in &job.targets {
            let phases = job.phases.iter().map(|phase| (index, phase.time.clone()));
            by_target.entry(target).or_default().extend(phases);
        }
    }
    let mut found = Vec::new();
    for (target, phases) in by_target {
        for collision in collisions(phases).into_iter().filter(|it| it.time.end > now) {
            let names = collision.jobs.iter().filter_map(|index| jobs[*index].name);
            let jobs = Vec::from_iter(names.map(String::from));
            found.extend((!jobs.is_empty()).then(|| Collision {
                start_s: (collision.time.start - now).0.max(0.0),
                end_s: (collision.time.end - now).0,
                filesystem: target.into(),
                others: (collision.jobs.len() - jobs.len()) as u32,
                jobs,
            }));
        }
    }
    found.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
    found.truncate(MOST_COLLISIONS);
    found
}
