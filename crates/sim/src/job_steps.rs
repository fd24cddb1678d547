//! A job's work, step by step, and what that work takes alone.

use ebbtide_core::buffering::GENERATIONS;
use ebbtide_core::{Bytes, Rate, Seconds};

use crate::backlog::LoneBacklog;
use crate::random::Random;
use crate::scenario::{Io, Job, Scenario};

/// One step, with its variation drawn.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub compute: Seconds,
    pub bytes: Bytes,
    pub reads: bool,
    /// Alone, it moves `until_full` bytes at `rate`, and the rest as fast as the buffer drains.
    rate: Rate,
    until_full: Bytes,
    drain: Rate,
}

impl Segment {
    /// How long the first `bytes` of the phase take alone.
    pub fn time_alone(&self, bytes: Bytes) -> Seconds {
        if bytes <= self.until_full {
            bytes / self.rate
        } else {
            self.until_full / self.rate + (bytes - self.until_full) / self.drain
        }
    }
}

#[derive(Clone)]
pub struct JobSteps<'a> {
    job: &'a Job,
    step: usize,
    iterations: u64,
    /// When its last phase was due, if it goes by the clock.
    due_at: Seconds,
    random: Random,
    rate: Rate,
    drain: Rate,
    /// Of the job's part of the buffer, and how full that would be if the job ran alone.
    capacity: Bytes,
    level: Bytes,
    /// If it writes behind.
    backlog: Option<LoneBacklog>,
}

impl<'a> JobSteps<'a> {
    pub fn new(scenario: &Scenario, job: &'a Job) -> Self {
        let (storage, width) = (&scenario.storage, job.targets.len() as f64);
        Self {
            job,
            step: 0,
            due_at: job.start,
            iterations: job.iterations.unwrap_or(u64::MAX),
            random: Random::new(scenario.seed, "variation", &job.name),
            rate: job.rate_alone(storage),
            drain: storage.bandwidth * width,
            capacity: storage.buffer.map_or(Bytes::ZERO, |buffer| buffer.capacity * width),
            level: Bytes::ZERO,
            backlog: job
                .absorbs_on(storage)
                .map(|it| LoneBacklog::new(it, job.rate_alone(storage))),
        }
    }

    /// For how long the job alone would wait for its drains, if it ended after the steps so far.
    pub fn final_drain(&self) -> Seconds {
        self.backlog.as_ref().map_or(Seconds::ZERO, LoneBacklog::time_to_land)
    }

    /// The step that begins at `now`.
    pub fn next_at(&mut self, now: Seconds) -> Option<Segment> {
        let mut segment = self.next()?;
        if self.job.is_clocked {
            self.due_at += segment.compute;
            segment.compute = (self.due_at - now).max(Seconds::ZERO);
        }
        Some(segment)
    }

    fn varies(&self) -> bool {
        self.job.compute_variation > 0.0 || self.job.volume_variation > 0.0
    }
}

impl Iterator for JobSteps<'_> {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        if self.iterations == 0 {
            return None;
        }
        let mut step = self.job.steps[self.step];
        let reads = self.job.io == Io::Read || self.job.reads.get(self.step) == Some(&true);
        self.step += 1;
        if self.step == self.job.steps.len() {
            (self.step, self.iterations) = (0, self.iterations - 1);
        }
        if self.varies() {
            step.compute = step.compute * self.random.factor(self.job.compute_variation);
            step.volume = step.volume * self.random.factor(self.job.volume_variation);
        }
        let mut until_full = Bytes::UNLIMITED;
        if self.rate > self.drain {
            let kept = 1.0 - self.drain / self.rate;
            self.level = (self.level - self.drain * step.compute).max(Bytes::ZERO);
            until_full = (self.capacity - self.level) / kept;
            self.level = (self.level + step.volume * kept).min(self.capacity);
        }
        let (mut rate, drain) = (self.rate, self.drain);
        if let Some(backlog) = &mut self.backlog {
            backlog.pass(step.compute);
            if step.volume > Bytes::ZERO {
                rate = step.volume / backlog.write(step.volume);
            }
        }
        Some(Segment { compute: step.compute, bytes: step.volume, reads, rate, until_full, drain })
    }
}

/// A summary of a job running alone, until its end or the horizon.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub compute_share: f64,
    /// Bytes for each second of work.
    pub mean_rate: Rate,
    /// Any stretch of its work moves at least its mean rate, less this much.
    pub slack: Bytes,
    /// All its work; unlimited if it cannot end by the horizon.
    pub length: Seconds,
}

impl Profile {
    pub fn of(scenario: &Scenario, job: &Job) -> Self {
        let window = scenario.horizon - job.start;
        let mut job_steps = JobSteps::new(scenario, job);
        let iterations = job.iterations.map_or(f64::INFINITY, |count| count as f64);
        // Where all iterations are alike, one stands for all.
        let is_regular =
            !job_steps.varies() && job_steps.rate <= job_steps.drain && job_steps.backlog.is_none();
        if is_regular {
            job_steps.iterations = 1;
        }
        let (mut segments, mut compute, mut work, mut bytes) =
            (0, Seconds::ZERO, Seconds::ZERO, Bytes::ZERO);
        let (mut course, mut largest) = (job_steps.clone(), Bytes::ZERO);
        for segment in &mut course {
            largest = largest.max(segment.bytes);
            segments += 1;
            compute += segment.compute;
            work += segment.compute + segment.time_alone(segment.bytes);
            bytes += segment.bytes;
            if !is_regular && work > window {
                break;
            }
        }
        if work <= window {
            work += course.final_drain();
        }
        let pending = course.backlog.map_or(Bytes::ZERO, |_| largest * GENERATIONS as f64);
        let mean_rate = bytes / work;
        let (mut behind, mut least, mut most) = (Bytes::ZERO, Bytes::ZERO, Bytes::ZERO);
        for segment in job_steps.take(segments) {
            let start = behind + mean_rate * segment.compute;
            for moved in [Bytes::ZERO, segment.until_full.min(segment.bytes), segment.bytes] {
                behind = start + mean_rate * segment.time_alone(moved) - moved;
                (least, most) = (least.min(behind), most.max(behind));
            }
        }
        let length = if is_regular { work * iterations } else { work };
        Self {
            compute_share: compute / work,
            mean_rate,
            slack: most - least + pending,
            length: if length > window { Seconds::UNLIMITED } else { length },
        }
    }
}
