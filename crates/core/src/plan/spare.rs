//! The bandwidth that a pattern has left, over its period, as phases are put into it.

use super::{Grid, Periodic, Problem, Transfer, extend};
use crate::units::Seconds;

const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Stretch {
    start: f64,
    end: f64,
    spare: f64,
    next: u32,
}

/// One target's stretches, as a list in time order.
struct Track {
    stretches: Vec<Stretch>,
    /// For each equal part of the period, a stretch that starts no later than the part does.
    index: Vec<u32>,
    parts_per_second: f64,
    /// Less than this is rounding error.
    crumb: f64,
}

impl Track {
    fn find(&mut self, time: f64) -> u32 {
        let part = ((time * self.parts_per_second) as usize).min(self.index.len() - 1);
        let known = (0..=part).rev().map(|part| self.index[part]).find(|at| *at != END);
        let mut at = known.unwrap_or(0);
        loop {
            let stretch = &self.stretches[at as usize];
            if stretch.start * self.parts_per_second < part as f64 {
                self.index[part] = at;
            }
            if time < stretch.end || stretch.next == END {
                return at;
            }
            at = stretch.next;
        }
    }

    /// Returns the part after `time`, which is within the stretch.
    fn split(&mut self, at: u32, time: f64) -> u32 {
        let (old, new) = (self.stretches[at as usize], self.stretches.len() as u32);
        self.stretches.push(Stretch { start: time, ..old });
        self.stretches[at as usize] = Stretch { end: time, next: new, ..old };
        new
    }

    fn take(&mut self, start: f64, end: f64, rate: f64) {
        let mut at = self.find(start);
        if self.stretches[at as usize].start < start {
            at = self.split(at, start);
        }
        while at != END && self.stretches[at as usize].start < end {
            if self.stretches[at as usize].end > end {
                self.split(at, end);
            }
            let stretch = &mut self.stretches[at as usize];
            stretch.spare = Some(stretch.spare - rate).filter(|it| *it > self.crumb).unwrap_or(0.0);
            at = stretch.next;
        }
    }

    /// The stretch that holds `time`, from `at` on. A full one first takes in the full ones after
    /// it, so that no later walk has to pass them one by one.
    fn follow(&mut self, at: &mut u32, time: f64) -> Stretch {
        let mut stretch = self.stretches[*at as usize];
        while stretch.end <= time {
            *at = stretch.next;
            stretch = self.stretches[*at as usize];
        }
        while stretch.spare == 0.0
            && let Some(next) = self.stretches.get(stretch.next as usize).copied()
            && next.spare == 0.0
        {
            stretch = Stretch { start: stretch.start, ..next };
            self.stretches[*at as usize] = stretch;
        }
        stretch
    }
}

pub(super) struct Spare {
    pub period: f64,
    pub grid: Grid,
    tracks: Vec<Track>,
    cursors: Vec<u32>,
}

impl Spare {
    pub fn new(problem: &Problem, period: Seconds) -> Self {
        let grid = Grid::of(period);
        let parts = (problem.instances_in(period) as usize / problem.bandwidths.len()).max(1);
        let period = grid.snap(period.0);
        let tracks = problem.bandwidths.iter().map(|bandwidth| Track {
            stretches: vec![Stretch { start: 0.0, end: period, spare: bandwidth.0, next: END }],
            index: vec![END; parts],
            parts_per_second: parts as f64 / period,
            crumb: bandwidth.0 * 1e-12,
        });
        Self { period, grid, tracks: tracks.collect(), cursors: Vec::new() }
    }

    /// The moments from which the job's first target has something to give, in order.
    pub fn openings(&self, job: &Periodic) -> Vec<f64> {
        let stretches = &self.tracks[job.targets[0].index()].stretches;
        let all = std::iter::successors(stretches.first(), |it| stretches.get(it.next as usize));
        all.filter(|stretch| stretch.spare > 0.0).map(|stretch| stretch.start).collect()
    }

    /// Moves the job's volume as early as it can from `from` on. Returns whether it ends by `by`.
    /// Times may run past the period, but not for longer than one.
    pub fn fit(&mut self, job: &Periodic, from: f64, by: f64, phase: &mut Vec<Transfer>) -> bool {
        phase.clear();
        let (mut now, mut left, mut lap) = (self.grid.snap(from), job.volume.0, f64::NEG_INFINITY);
        let by = self.grid.snap(by);
        while now < by {
            if now >= lap + self.period {
                lap = (now / self.period).floor() * self.period;
                self.cursors.clear();
                let found = job.targets.iter().map(|on| self.tracks[on.index()].find(now - lap));
                self.cursors.extend(found);
            }
            let (mut rate, mut end) = (job.rate.0, by);
            for (target, cursor) in job.targets.iter().zip(&mut self.cursors) {
                let stretch = self.tracks[target.index()].follow(cursor, now - lap);
                rate = rate.min(stretch.spare * job.targets.len() as f64);
                end = end.min(lap + stretch.end);
            }
            if rate > 0.0 {
                let done_at = self.grid.snap(now + left / rate);
                extend(
                    phase,
                    Transfer { start_s: now, end_s: end.min(done_at), bytes_per_s: rate },
                );
                left -= rate * (end - now);
                if left <= job.volume.0 * 1e-9 {
                    return !phase.is_empty();
                }
            }
            now = end;
        }
        false
    }

    pub fn take(&mut self, job: &Periodic, phase: &[Transfer]) {
        for transfer in phase {
            let lap = (transfer.start_s / self.period).floor() * self.period;
            let (start, end) = (transfer.start_s - lap, transfer.end_s - lap);
            let rate = transfer.bytes_per_s / job.targets.len() as f64;
            for target in job.targets.iter() {
                let track = &mut self.tracks[target.index()];
                track.take(start, end.min(self.period), rate);
                if end > self.period {
                    track.take(0.0, end - self.period, rate);
                }
            }
        }
    }
}
