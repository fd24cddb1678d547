//! Cuts a cycle out of a run.
//!
//! Any stretch of a run can repeat, if each job stops once it has done a whole number of instances
//! and so stands where it began. What it would have done after that is lost, so the best stretch is
//! one at whose ends the jobs stand nearly alike.

use std::ops::RangeInclusive;

use super::world::{Choice, JobState, Progress, World};
use crate::plan::{Figures, Grid, Periodic, Plan, Problem, Transfer, extend};
use crate::units::Seconds;

/// Marks times jobs, which bounds the memory.
const MOST_ENTRIES: usize = 2_000_000;

/// A run, as it was played.
pub struct Record<'a> {
    problem: &'a Problem,
    /// Moments at which a cycle may begin or end.
    marks: Vec<f64>,
    /// At each mark, the instances that each job has done, with fractions.
    done: Vec<f64>,
    /// By job, each phase's transfers.
    phases: Vec<Vec<Vec<Transfer>>>,
}

#[derive(Clone, Copy)]
pub struct Cut {
    from: usize,
    to: usize,
    pub figures: Figures,
}

impl<'a> Record<'a> {
    pub fn play(
        problem: &'a Problem,
        world: &mut World,
        start: &[JobState],
        choices: &[Choice],
    ) -> Self {
        let (mut tally, mut state) = (Progress::default(), start.to_vec());
        let phases = vec![vec![Vec::new()]; start.len()];
        let mut record = Self { problem, marks: Vec::new(), done: Vec::new(), phases };
        let times: Vec<(f64, f64)> =
            problem.jobs.iter().map(|job| (job.io_time().0, job.period().0)).collect();
        let (mut now, mut events, mut stride) = (0.0, 0_usize, 1);
        let mut moved = vec![false; start.len()];
        for &choice in choices {
            world.step(&mut tally, &mut state, choice, |jobs, speeds, until| {
                for (index, (standing, (_, period))) in jobs.iter().zip(&times).enumerate() {
                    if std::mem::take(&mut moved[index]) && standing.left == *period {
                        record.phases[index].push(Vec::new());
                    }
                }
                if events.is_multiple_of(stride) {
                    record.mark(now, jobs, &times);
                    if record.done.len() > MOST_ENTRIES {
                        record.thin();
                        stride *= 2;
                    }
                }
                for (index, (standing, (io, _))) in jobs.iter().zip(&times).enumerate() {
                    if standing.left <= *io && speeds[index] > 0.0 {
                        let bytes_per_s = problem.jobs[index].rate.0 * speeds[index];
                        let phase = record.phases[index].last_mut().expect("there is one");
                        extend(phase, Transfer { start_s: now, end_s: until, bytes_per_s });
                        moved[index] = true;
                    }
                }
                (now, events) = (until, events + 1);
            });
        }
        record
    }

    fn mark(&mut self, now: f64, jobs: &[JobState], times: &[(f64, f64)]) {
        self.marks.push(now);
        for ((standing, (_, period)), phases) in jobs.iter().zip(times).zip(&self.phases) {
            self.done.push(phases.len() as f64 - standing.left / period);
        }
    }

    fn thin(&mut self) {
        self.marks = self.marks.iter().step_by(2).copied().collect();
        self.done = self.done.chunks(self.phases.len()).step_by(2).flatten().copied().collect();
    }

    fn done_at(&self, mark: usize) -> &[f64] {
        &self.done[mark * self.phases.len()..][..self.phases.len()]
    }

    fn counts(&self, from: usize, to: usize) -> impl Iterator<Item = usize> {
        let each = self.done_at(to).iter().zip(self.done_at(from));
        each.map(|(after, before)| (after - before + 1e-11) as usize)
    }

    /// The stretch that `merit` likes best, of those that start at `starts` of the marks.
    pub fn best_cut(
        &self,
        lengths: RangeInclusive<Seconds>,
        starts: usize,
        merit: impl Fn(&Figures) -> (f64, f64),
    ) -> Option<Cut> {
        let marks = &self.marks;
        let last = marks.partition_point(|at| at + lengths.start().0 <= marks[marks.len() - 1]);
        let mut best: Option<((f64, f64), Cut)> = None;
        for from in (0..last).step_by(last.div_ceil(starts).max(1)) {
            let first = marks.partition_point(|at| *at < marks[from] + lengths.start().0);
            for to in
                (first..marks.len()).take_while(|to| marks[*to] <= marks[from] + lengths.end().0)
            {
                let length = Seconds(marks[to] - marks[from]);
                let figures = self.problem.figures(length, self.counts(from, to));
                let merit = merit(&figures);
                if figures.max_dilation.is_finite() && best.is_none_or(|(old, _)| merit > old) {
                    best = Some((merit, Cut { from, to, figures }));
                }
            }
        }
        best.map(|(_, cut)| cut)
    }

    /// Marks times jobs.
    pub fn size(&self) -> usize {
        self.done.len()
    }

    pub fn plan(&self, cut: &Cut) -> Plan {
        let grid = Grid::of(Seconds(cut.figures.period_s));
        let origin = self.marks[cut.from];
        let period = grid.snap(self.marks[cut.to] - origin);
        let local = |time: f64| grid.snap(time - origin).clamp(0.0, period);
        let each =
            self.phases.iter().zip(self.done_at(cut.from)).zip(self.counts(cut.from, cut.to));
        let phases = each.zip(&self.problem.jobs).map(|(((phases, done), count), job)| {
            let within = |phase: &Vec<Transfer>| {
                let mut kept = Vec::new();
                for it in phase {
                    let (start_s, end_s) = (local(it.start_s), local(it.end_s));
                    extend(&mut kept, Transfer { start_s, end_s, ..*it });
                }
                kept
            };
            let mut phases: Vec<_> =
                phases[*done as usize..].iter().take(count + 1).map(within).collect();
            close(job, &mut phases, count, period, grid);
            phases
        });
        Plan::of_phases(self.problem, Seconds(period), phases.collect())
    }
}

/// Makes `count` whole phases. If the cycle begins inside one, the rest of it is joined to as much
/// of the last one as it lacks.
fn close(job: &Periodic, phases: &mut Vec<Vec<Transfer>>, count: usize, period: f64, grid: Grid) {
    let bytes = |it: &Transfer| (it.end_s - it.start_s) * it.bytes_per_s;
    let mut lacking = job.volume.0 - phases[0].iter().map(bytes).sum::<f64>();
    if lacking <= job.volume.0 * 1e-7 {
        return phases.truncate(count);
    }
    phases.resize(count + 1, Vec::new());
    let (rest, mut joined) = (phases.remove(0), Vec::new());
    for transfer in &phases[count - 1] {
        let end_s =
            transfer.end_s.min(grid.snap(transfer.start_s + lacking / transfer.bytes_per_s));
        extend(&mut joined, Transfer { end_s, ..*transfer });
        lacking -= bytes(transfer);
    }
    for it in rest {
        extend(
            &mut joined,
            Transfer { start_s: it.start_s + period, end_s: it.end_s + period, ..it },
        );
    }
    phases[count - 1] = joined;
}
