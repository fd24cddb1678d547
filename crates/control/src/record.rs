//! What the daemon knows of a job's past, and the rhythm that it shows.

use std::cell::OnceCell;
use std::collections::VecDeque;

use ebbtide_core::forecast::{Rhythm, Seen};
use ebbtide_core::{Bytes, Rate, Seconds};

use ebbtide_wire::{Log, LoggedPhase, REMEMBERED_PHASES};

/// An earlier run speaks for this one until it has had this many phases.
const TRUSTED_FOR: usize = 8;

/// A rhythm of reading or of writing. Its times count from the start of the job.
#[derive(Clone, Copy, Debug)]
pub struct IoPattern {
    pub rhythm: Rhythm,
    pub writes: bool,
    /// What its phases reach when little is in their way.
    pub rate: Rate,
}

/// What a job did when it last ran.
#[derive(Clone, Copy, Debug, Default)]
pub struct Profile {
    /// Of its first phase of reading, and of writing.
    pub first_sizes: [Option<Bytes>; 2],
    /// With the start of its first large phase.
    io_pattern: Option<(IoPattern, Seconds)>,
}

#[derive(Default)]
pub struct JobRecord {
    pub started_at: Seconds,
    pub phases: VecDeque<LoggedPhase>,
    pub count: u64,
    pub exit_code: Option<i32>,
    profile: Profile,
    io_pattern: OnceCell<Option<IoPattern>>,
}

fn seen<'a>(phases: impl IntoIterator<Item = &'a LoggedPhase>, writes: bool) -> Vec<Seen> {
    let mut seen =
        Vec::from_iter(phases.into_iter().filter(|it| it.writes == writes).map(LoggedPhase::seen));
    seen.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
    seen
}

fn is_alike(a: Bytes, b: Bytes) -> bool {
    a.max(b) <= a.min(b) * 2.0
}

impl IoPattern {
    /// That of the job's writes, if they have one.
    pub fn of<'a>(phases: impl IntoIterator<Item = &'a LoggedPhase> + Copy) -> Option<Self> {
        [true, false].into_iter().find_map(|writes| {
            let seen = seen(phases, writes);
            let rhythm = Rhythm::of(&seen)?;
            let large = seen.iter().rev().filter(|it| is_alike(it.bytes, rhythm.main.volume));
            let mut rates = Vec::from_iter(large.take(16).map(|it| it.bytes / it.busy()));
            rates.sort_by(|a, b| b.0.total_cmp(&a.0));
            Some(Self { rhythm, writes, rate: *rates.get(rates.len() / 4)? })
        })
    }
}

impl Profile {
    pub fn of(phases: &[LoggedPhase]) -> Self {
        let first = |writes| phases.iter().find(|it| it.writes == writes).map(|it| it.bytes.into());
        let io_pattern = IoPattern::of(phases).and_then(|io_pattern| {
            let mut own = seen(phases, io_pattern.writes).into_iter();
            Some((
                io_pattern,
                own.find(|it| is_alike(it.bytes, io_pattern.rhythm.main.volume))?.start,
            ))
        });
        Self { first_sizes: [false, true].map(first), io_pattern }
    }
}

impl JobRecord {
    pub fn new(now: Seconds) -> Self {
        Self { started_at: now, ..Self::default() }
    }

    pub fn take(&mut self, now: Seconds, log: Log) {
        self.started_at = now - Seconds(log.age_s);
        (self.exit_code, self.io_pattern) = (log.exit_code, OnceCell::new());
        log.add_to(&mut self.phases, &mut self.count, REMEMBERED_PHASES);
    }

    pub fn inherit(&mut self, profile: Profile) {
        (self.profile, self.io_pattern) = (profile, OnceCell::new());
    }

    pub fn io_pattern(&self) -> Option<IoPattern> {
        *self.io_pattern.get_or_init(|| IoPattern::of(&self.phases).or_else(|| self.inherited()))
    }

    /// When its last phase of writing ended.
    pub fn last_write(&self) -> Seconds {
        let last = self.phases.iter().rfind(|phase| phase.writes);
        self.started_at + Seconds(last.map_or(0.0, |phase| phase.end_s))
    }

    /// The earlier run's pattern of I/O, for as long as this run bears it out.
    fn inherited(&self) -> Option<IoPattern> {
        let (io_pattern, first_start) = self.profile.io_pattern?;
        let (own, main) = (seen(&self.phases, io_pattern.writes), io_pattern.rhythm.main);
        let large = Vec::from_iter(own.iter().filter(|it| is_alike(it.bytes, main.volume)));
        let first_size = self.profile.first_sizes[usize::from(io_pattern.writes)]?;
        let starts_alike = own.first().is_none_or(|first| is_alike(first.bytes, first_size));
        let keeps_pace = large
            .windows(2)
            .all(|pair| (pair[1].start - pair[0].end - main.pause).0.abs() <= main.period.0 * 0.25);
        let due = large.last().map_or(first_start, |last| last.end + main.pause);
        let rhythm = io_pattern.rhythm.delayed(due - main.due);
        let is_early = large.len() < TRUSTED_FOR && own.len() < REMEMBERED_PHASES / 2;
        (starts_alike && keeps_pace && is_early).then_some(IoPattern { rhythm, ..io_pattern })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Phases of a second, with this much computing before each.
    fn phases(count: u32, compute: f64, bytes: u64) -> Vec<LoggedPhase> {
        let end = |number| f64::from(number) * (compute + 1.0);
        let phase = |n| LoggedPhase {
            start_s: end(n) - 1.0,
            end_s: end(n),
            bytes,
            wait_s: 0.0,
            writes: true,
            ..LoggedPhase::default()
        };
        (1..=count).map(phase).collect()
    }

    /// When the next phase is due, after these in a job that took 10 s a period before.
    fn due(own: Vec<LoggedPhase>) -> Option<f64> {
        let mut record = JobRecord::default();
        record.inherit(Profile::of(&phases(6, 9.0, 100)));
        record.take(Seconds::ZERO, Log { phases: own, ..Log::default() });
        record.io_pattern().map(|io_pattern| io_pattern.rhythm.main.due.0.round())
    }

    #[test]
    fn an_earlier_run_speaks_until_this_one_differs() {
        assert_eq!(due(Vec::new()), Some(9.0));
        assert_eq!(due(phases(2, 9.0, 110)), Some(29.0));
        assert_eq!(due(phases(1, 9.0, 900)), None);
        assert_eq!(due(phases(2, 3.0, 100)), None);
        assert_eq!(due(phases(6, 3.0, 100)), Some(27.0));
    }

    #[test]
    fn a_log_that_is_sent_again_is_not_counted_twice() {
        let mut record = JobRecord::default();
        let log =
            |earlier: u64, count| Log { earlier, phases: phases(count, 1.0, 1), ..Log::default() };
        record.take(Seconds::ZERO, log(0, 100));
        record.take(Seconds::ZERO, log(100, 100));
        assert_eq!((record.count, record.phases.len()), (200, REMEMBERED_PHASES));
        record.take(Seconds::ZERO, Log { is_farewell: true, ..log(0, 201) });
        assert_eq!((record.count, record.phases.len()), (201, 201));
    }
}
