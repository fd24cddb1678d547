//! Forecasts: the size of a job's next phase, its rhythm, and the collisions that rhythms foretell.

mod beat;
mod rhythm;
mod series;
mod sizes;

use std::ops::Range;

pub use rhythm::{Expected, Pulse, Rhythm, Seen};
pub use series::{Sample, read_series};
pub use sizes::{LONGEST_CYCLE, SizeForecast};

use crate::units::Seconds;

/// A stretch in which two or more phases overlap.
#[derive(Clone, Debug, PartialEq)]
pub struct Collision<Who> {
    pub time: Range<Seconds>,
    /// In order of their phases' starts.
    pub jobs: Vec<Who>,
}

/// The collisions between different jobs' phases on one target, in order.
pub fn collisions<Who: Copy + PartialEq>(
    mut phases: Vec<(Who, Range<Seconds>)>,
) -> Vec<Collision<Who>> {
    phases.sort_by(|a, b| a.1.start.0.total_cmp(&b.1.start.0));
    let mut found: Vec<Collision<Who>> = Vec::new();
    // Of the phases so far, the one that ends last.
    let mut longest: Option<(Who, Seconds)> = None;
    for (job, time) in phases {
        if let Some((other, end)) =
            longest.filter(|(other, end)| *other != job && *end > time.start)
        {
            let until = end.min(time.end);
            match found.last_mut().filter(|last| last.time.end > time.start) {
                Some(last) => {
                    last.time.end = last.time.end.max(until);
                    last.jobs.extend((!last.jobs.contains(&job)).then_some(job));
                }
                None => found.push(Collision { time: time.start..until, jobs: vec![other, job] }),
            }
        }
        longest = longest.filter(|(_, end)| *end >= time.end).or(Some((job, time.end)));
    }
    found
}
