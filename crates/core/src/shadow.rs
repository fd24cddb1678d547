//! The shadow: what the same jobs would be doing now if nobody coordinated them.
//!
//! Each job runs its own course through plainly shared storage, computing and moving data for as
//! long and as much as it was seen to. The shadow keeps pace with the clock and never runs ahead,
//! so it needs no forecast of phases that have not begun. A job that coordination has sped up
//! leads its shadow, which then has phases queued that the job has already done.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::alarms::Alarms;
use crate::fluid::{Flow, Lockstep, Pool};
use crate::model::{JobId, Phase, Size, TargetId, grown};
use crate::units::{Bytes, Rate, Seconds};

/// The most phases that a job may lead by. Beyond it whole iterations are dropped, which leaves
/// the shadow of a periodic job as it was and only asks more of the schedule.
const MAX_LEAD: usize = 64;
const ROUNDING: f64 = 1e-6;
const MOST_DEPARTED_JOBS: usize = 10_000;
const FIRST_DEPARTED: u32 = 1 << 31;

/// Where a job's current phase stands in the shadow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShadowPosition {
    /// The shadow has yet to reach it. The job had gained about this much time when it asked.
    Early { lead: Seconds },
    /// The shadow began it at this virtual time, in bytes per process.
    Due { start_tag: f64 },
}

/// A stretch of computing, then a phase.
#[derive(Clone, Debug)]
struct Segment {
    compute: Seconds,
    bytes: Bytes,
    targets: Arc<[TargetId]>,
    processes: u32,
    /// Its stripes go each at their own pace.
    runs_ahead: bool,
    demand: Rate,
    /// What the phase takes alone.
    alone: Seconds,
}

#[derive(Debug, Default)]
struct ShadowJob {
    /// The front segment is under way; the back one is the job's latest real phase.
    segments: VecDeque<Segment>,
    computing_until: Option<Seconds>,
    flows: Vec<(TargetId, Flow)>,
    /// Of the front segment, or of the last one once there is none, by flows since removed.
    served: Bytes,
    idle_since: Seconds,
    /// When the job's last real phase ended, and how long that phase was held.
    last_real: Option<(Seconds, Seconds)>,
    standing: Option<ShadowPosition>,
    /// Time that the job has lost against its shadow, and not yet made up.
    owed: Seconds,
    /// The length of the segments that were dropped.
    dropped: Seconds,
    /// When the front segment's phase began.
    asked_at: Seconds,
    /// The sum of the squares of what each phase lost to sharing.
    squared_delays: f64,
}

/// A job that has left ahead of its shadow lingers there until its work is done. Otherwise the shadow
/// would give others the bandwidth that the job has really used, and they could never keep up with it.
#[derive(Debug, Default)]
struct Courses {
    real: Vec<ShadowJob>,
    /// With ids from [`FIRST_DEPARTED`], since their own may be given out again.
    departed_jobs: Vec<ShadowJob>,
    free: Vec<JobId>,
}

impl Index<JobId> for Courses {
    type Output = ShadowJob;
    fn index(&self, job: JobId) -> &ShadowJob {
        job.0
            .checked_sub(FIRST_DEPARTED)
            .map_or_else(|| &self.real[job.index()], |it| &self.departed_jobs[it as usize])
    }
}

impl IndexMut<JobId> for Courses {
    fn index_mut(&mut self, job: JobId) -> &mut ShadowJob {
        match job.0.checked_sub(FIRST_DEPARTED) {
            Some(departed) => &mut self.departed_jobs[departed as usize],
            None => &mut self.real[job.index()],
        }
    }
}

impl Courses {
    fn new_departed(&mut self) -> Option<JobId> {
        self.free.pop().or_else(|| {
            (self.departed_jobs.len() < MOST_DEPARTED_JOBS).then(|| {
                self.departed_jobs.push(ShadowJob::default());
                JobId(FIRST_DEPARTED + self.departed_jobs.len() as u32 - 1)
            })
        })
    }
}

#[derive(Debug, Default)]
pub struct Shadow {
    pools: Vec<Pool>,
    lockstep: Lockstep,
    /// Flows have changed since those in lockstep were last given their rates.
    is_unshared: bool,
    shadow_jobs: Courses,
    computing: Alarms,
    joint: Joint,
}

/// Tags from different targets' clocks cannot be compared. So targets that have been part of a
/// wider phase take theirs from one clock, which keeps pace with the most crowded of them.
#[derive(Debug, Default)]
struct Joint {
    targets: BTreeSet<TargetId>,
    clock: f64,
    updated: Seconds,
}

impl Shadow {
    pub fn set_bandwidth(&mut self, now: Seconds, target: TargetId, bandwidth: Rate) {
        self.advance(now);
        grown(&mut self.pools, target.index()).set_bandwidth(now, bandwidth);
    }

    /// Of a phase in progress.
    pub fn standing(&self, job: JobId) -> ShadowPosition {
        self.shadow_jobs[job].standing.expect("a phase that has begun has a standing")
    }

    /// Whether the shadow has ended a phase that is really still in progress.
    pub fn has_finished(&self, job: JobId) -> bool {
        self.shadow_jobs[job].segments.is_empty()
    }

    /// How long the shadow has to go with a due phase, if no other begins.
    pub fn time_to_finish(&self, now: Seconds, job: JobId) -> Seconds {
        let flows = self.shadow_jobs[job].flows.iter();
        let times = flows.map(|(on, flow)| self.pools[on.index()].time_to_finish(now, flow));
        times.chain(self.lockstep.time_to_finish(now, job)).fold(Seconds::ZERO, Seconds::max)
    }

    /// Of a due phase.
    pub fn bytes_left(&self, now: Seconds, job: JobId) -> Bytes {
        let front = self.shadow_jobs[job].segments.front();
        front.map_or(Bytes::ZERO, |segment| segment.bytes - self.served(now, job))
    }

    /// As a phase's progress does, it goes by the stripe that is furthest behind.
    fn served(&self, now: Seconds, job: JobId) -> Bytes {
        let shadow_job = &self.shadow_jobs[job];
        let Some(segment) = shadow_job.segments.front().filter(|_| !shadow_job.flows.is_empty())
        else {
            return shadow_job.served + self.lockstep.served(now, job);
        };
        let flowing =
            shadow_job.flows.iter().map(|(on, flow)| self.pools[on.index()].served(now, flow));
        shadow_job.served
            + flowing.fold(Bytes::UNLIMITED, Bytes::min) * segment.targets.len() as f64
    }

    /// How far holding has put a phase behind the shadow, in bytes and in the shadow's time.
    pub fn lag(&self, now: Seconds, phase: &Phase) -> (Bytes, Seconds) {
        let shadow_job = &self.shadow_jobs[phase.job];
        let (served, age) = (self.served(now, phase.job), now - shadow_job.asked_at);
        let is_current = shadow_job.segments.len() == 1 && shadow_job.computing_until.is_none();
        if !is_current || served <= phase.moved {
            return (Bytes::ZERO, Seconds::ZERO);
        }
        let lately = self.time_to_finish(now, phase.job).0 / self.bytes_left(now, phase.job).0;
        let seconds_a_byte = (age.0 / served.0).max(lately);
        let lag = Seconds((served - phase.moved).0 * seconds_a_byte);
        (served - phase.moved, lag.min(age).min(phase.held))
    }

    /// Takes a phase back to where it really is. One that was never held can be behind its shadow only
    /// because the bandwidth was thought higher than it is.
    pub fn rewind(&mut self, now: Seconds, phase: &Phase) {
        if phase.held == Seconds::ZERO && self.lag(now, phase).0 > phase.moved * ROUNDING {
            self.advance(now);
            self.stop_flows(now, phase.job);
            self.shadow_jobs[phase.job].served = phase.moved;
            self.start_flows(now, phase.job);
        }
    }

    /// Whether tags on this target give only roughly the order of finishing.
    pub fn is_joint(&self, target: TargetId) -> bool {
        self.joint.targets.contains(&target)
    }

    /// Roughly how far another uncoordinated run would have strayed from this one by now. Which
    /// phases collide is chaotic, so a lead smaller than this may be none at all.
    pub fn doubt(&self, job: JobId) -> Seconds {
        Seconds(self.shadow_jobs[job].squared_delays.sqrt())
    }

    /// How far coordination has set the job back.
    pub fn owed(&self, job: JobId) -> Seconds {
        self.shadow_jobs.real.get(job.index()).map_or(Seconds::ZERO, |shadow_job| shadow_job.owed)
    }

    pub fn began(&mut self, now: Seconds, phase: &Phase) {
        self.advance(now);
        self.join(now, phase);
        let shadow_job = grown(&mut self.shadow_jobs.real, phase.job.index());
        let (ended, held) = shadow_job.last_real.unwrap_or((now, Seconds::ZERO));
        let mut segment = segment_of(phase, (now - ended).max(Seconds::ZERO));
        let due_at = match shadow_job.last_real {
            None => now,
            Some(_) if shadow_job.segments.is_empty() => shadow_job.idle_since + segment.compute,
            Some(_) => {
                let front =
                    shadow_job.computing_until.map_or(now, |at| at + shadow_job.segments[0].alone);
                front
                    + shadow_job.segments.iter().skip(1).map(Segment::length).sum()
                    + segment.compute
            }
        };
        // A lead first pays off what is owed. Lateness counts only as far as holding explains it;
        // the rest is the model's error, such as storage slower than believed.
        let repaid = shadow_job.owed.min(segment.compute).min((due_at - now).max(Seconds::ZERO));
        shadow_job.owed += (now - due_at).max(Seconds::ZERO).min(held) - repaid;
        segment.compute -= repaid;
        shadow_job.standing =
            Some(ShadowPosition::Early { lead: due_at - repaid - now + shadow_job.dropped });
        if shadow_job.segments.len() == MAX_LEAD {
            shadow_job.dropped +=
                shadow_job.segments.remove(1).map_or(Seconds::ZERO, |segment| segment.length());
        }
        shadow_job.segments.push_back(segment);
        if shadow_job.segments.len() == 1 {
            self.compute_until(now, phase.job, due_at - repaid);
        }
    }

    /// The phase's size, processes or demand are not what they were.
    pub fn revised(&mut self, now: Seconds, phase: &Phase) {
        self.spread(now, phase, self.runs_ahead(phase.job));
    }

    /// The phase has other targets, or keeps step on them in another way.
    pub fn spread(&mut self, now: Seconds, phase: &Phase, runs_ahead: bool) {
        self.advance(now);
        self.join(now, phase);
        self.rewrite(now, phase.job, Segment { runs_ahead, ..segment_of(phase, Seconds::ZERO) });
    }

    fn runs_ahead(&self, job: JobId) -> bool {
        self.shadow_jobs[job].segments.back().is_some_and(|segment| segment.runs_ahead)
    }

    fn join(&mut self, now: Seconds, phase: &Phase) {
        for &target in phase.targets.iter().filter(|_| phase.targets.len() > 1) {
            if self.joint.targets.insert(target) {
                // Tags already given out stay ahead of those to come.
                self.joint.clock =
                    self.joint.clock.max(self.pools[target.index()].virtual_time(now));
            }
        }
    }

    /// The real phase moved its last byte at `at`.
    pub fn ended(&mut self, now: Seconds, phase: &Phase, at: Seconds) {
        // The size was too large, and the shadow has gone past the phase's real end.
        if matches!(phase.size, Size::Forecast(_)) {
            let (_, lag) = self.lag(now, phase);
            self.shadow_jobs[phase.job].owed += (lag - (now - at)).max(Seconds::ZERO);
        }
        self.rewrite(
            now,
            phase.job,
            Segment {
                bytes: phase.moved,
                alone: phase.moved / phase.rate_alone(),
                runs_ahead: self.runs_ahead(phase.job),
                ..segment_of(phase, Seconds::ZERO)
            },
        );
        let shadow_job = &mut self.shadow_jobs[phase.job];
        shadow_job.last_real = Some((at, phase.held));
        shadow_job.standing = None;
        if shadow_job.segments.is_empty() && phase.size.is_guess() {
            // The shadow could not finish a phase of unknown size before it was told the size.
            shadow_job.idle_since = shadow_job.idle_since.min(at);
        }
    }

    pub fn left(&mut self, now: Seconds, job: JobId) {
        if job.index() >= self.shadow_jobs.real.len() {
            return;
        }
        self.advance(now);
        self.stop_flows(now, job);
        let mut shadow_job = std::mem::take(&mut self.shadow_jobs[job]);
        let until = shadow_job.computing_until;
        until.iter().for_each(|until| self.computing.cancel(*until, job));
        if shadow_job.standing.take().is_some() {
            shadow_job.segments.pop_back();
        }
        let has_work =
            shadow_job.segments.front().is_some_and(|segment| segment.bytes > shadow_job.served);
        if let Some(departed) = has_work.then(|| self.shadow_jobs.new_departed()).flatten() {
            self.shadow_jobs[departed] = shadow_job;
            match until {
                Some(until) => self.computing.set(until, departed),
                None => self.start_flows(now, departed),
            }
        }
    }

    pub fn deadline(&self) -> Option<Seconds> {
        if self.is_unshared && !self.lockstep.is_idle() {
            return Some(self.joint.updated);
        }
        let mut next = self.computing.next();
        for (at, _) in self.pools.iter().filter_map(Pool::next_finish) {
            next = next.min(at);
        }
        next = self.lockstep.next_finish().map_or(next, |(at, _)| next.min(at));
        next.0.is_finite().then_some(next)
    }

    /// Brings the rates of the phases in lockstep up to date with all that has changed at this moment.
    pub fn share(&mut self) {
        if std::mem::take(&mut self.is_unshared) && !self.lockstep.is_idle() {
            self.lockstep.share(self.joint.updated, &mut self.pools);
        }
    }

    /// To be called at [`Shadow::deadline`]. Lists the jobs whose current phase it has begun or ended.
    pub fn wake(&mut self, now: Seconds, due: &mut Vec<JobId>) {
        self.advance(now);
        for target in 0..self.pools.len() {
            while let Some((_, job)) = self.pools[target].next_finish().filter(|(at, _)| *at <= now)
            {
                let shadow_job = &mut self.shadow_jobs[job];
                let index = shadow_job.flows.iter().position(|(on, _)| on.index() == target);
                let (_, flow) =
                    shadow_job.flows.swap_remove(index.expect("the job has a flow here"));
                let served = self.pools[target].remove(now, flow);
                if shadow_job.flows.is_empty() {
                    shadow_job.served += served * shadow_job.segments[0].targets.len() as f64;
                    due.extend(self.next_segment(now, job).then_some(job));
                }
            }
        }
        while let Some((_, job)) = self.lockstep.next_finish().filter(|(at, _)| *at <= now) {
            self.stop_flows(now, job);
            due.extend(self.next_segment(now, job).then_some(job));
        }
        while let Some(job) = self.computing.take_due(now) {
            if self.compute_until(now, job, now) {
                due.push(job);
            }
        }
        self.share();
    }

    /// To be called before any pool changes.
    fn advance(&mut self, now: Seconds) {
        if now > self.joint.updated {
            self.share();
            let elapsed = now - std::mem::replace(&mut self.joint.updated, now);
            let speeds = self.joint.targets.iter().map(|on| self.pools[on.index()].virtual_speed());
            let slowest = speeds.chain([self.lockstep.virtual_speed()]).flatten().reduce(f64::min);
            self.joint.clock += slowest.unwrap_or(0.0) * elapsed.0;
        }
        self.is_unshared = true;
    }

    /// Replaces the segment of the job's current phase, keeping the compute before it.
    fn rewrite(&mut self, now: Seconds, job: JobId, segment: Segment) {
        self.advance(now);
        let shadow_job = &mut self.shadow_jobs[job];
        let under_way = shadow_job.segments.len() <= 1 && shadow_job.computing_until.is_none();
        let finished = shadow_job.segments.is_empty();
        match shadow_job.segments.back() {
            Some(old) if old.same_load(&segment) => return,
            None if segment.bytes <= shadow_job.served * (1.0 + ROUNDING) => return,
            _ if under_way => self.stop_flows(now, job),
            _ => {}
        }
        let shadow_job = &mut self.shadow_jobs[job];
        let compute = shadow_job.segments.pop_back().map_or(segment.compute, |old| old.compute);
        shadow_job.segments.push_back(Segment { compute, ..segment });
        if under_way {
            if finished || shadow_job.segments[0].bytes > shadow_job.served {
                self.start_flows(now, job);
            } else {
                self.next_segment(now, job);
            }
        }
    }

    /// Returns whether that began or ended the job's current phase.
    fn next_segment(&mut self, now: Seconds, job: JobId) -> bool {
        let shadow_job = &mut self.shadow_jobs[job];
        if let Some(segment) = shadow_job.segments.pop_front() {
            shadow_job.squared_delays +=
                (now - shadow_job.asked_at - segment.alone).0.max(0.0).powi(2);
        }
        shadow_job.idle_since = now;
        match shadow_job.segments.front().map(|segment| now + segment.compute) {
            Some(until) => self.compute_until(now, job, until),
            None if job.0 >= FIRST_DEPARTED => {
                *shadow_job = ShadowJob::default();
                self.shadow_jobs.free.push(job);
                false
            }
            None => shadow_job.standing.is_some(),
        }
    }

    /// Returns whether the job's current phase became due.
    fn compute_until(&mut self, now: Seconds, job: JobId, until: Seconds) -> bool {
        let shadow_job = &mut self.shadow_jobs[job];
        shadow_job.served = Bytes::ZERO;
        shadow_job.computing_until = (until > now).then_some(until);
        if until > now {
            self.computing.set(until, job);
            return false;
        }
        shadow_job.asked_at = now;
        let is_current = shadow_job.segments.len() == 1 && shadow_job.standing.is_some();
        if is_current {
            let start_tag = match shadow_job.segments[0].targets[0] {
                home if self.joint.targets.contains(&home) => self.joint.clock,
                home => self.pools[home.index()].virtual_time(now),
            };
            shadow_job.standing = Some(ShadowPosition::Due { start_tag });
        }
        self.start_flows(now, job);
        is_current
    }

    fn start_flows(&mut self, now: Seconds, job: JobId) {
        let shadow_job = &mut self.shadow_jobs[job];
        let segment = &shadow_job.segments[0];
        let (bytes, weight) = (segment.bytes - shadow_job.served, f64::from(segment.processes));
        if segment.targets.len() > 1 && !segment.runs_ahead {
            return self.lockstep.add(now, job, &segment.targets, bytes, weight, segment.demand);
        }
        let width = segment.targets.len() as f64;
        let (bytes, weight) = (bytes / width, weight / width);
        for &target in segment.targets.iter() {
            let flow =
                self.pools[target.index()].add(now, job, bytes, weight, segment.demand / width);
            shadow_job.flows.push((target, flow));
        }
    }

    fn stop_flows(&mut self, now: Seconds, job: JobId) {
        let served = self.served(now, job);
        self.lockstep.remove(now, job);
        let shadow_job = &mut self.shadow_jobs[job];
        shadow_job.served = served;
        for (target, flow) in shadow_job.flows.drain(..) {
            self.pools[target.index()].remove(now, flow);
        }
    }
}

fn segment_of(phase: &Phase, compute: Seconds) -> Segment {
    Segment {
        compute,
        bytes: if phase.size.is_guess() { Bytes::UNLIMITED } else { phase.size.bytes() },
        targets: phase.targets.clone(),
        runs_ahead: false,
        processes: phase.processes,
        demand: phase.demand,
        alone: phase.time_alone(),
    }
}

impl Segment {
    fn length(&self) -> Seconds {
        self.compute + self.alone
    }

    fn same_load(&self, other: &Self) -> bool {
        (self.bytes, self.processes, self.demand) == (other.bytes, other.processes, other.demand)
            && (&self.targets, self.runs_ahead) == (&other.targets, other.runs_ahead)
    }
}
