//! Steers a job's writes by a timetable, from a daemon or from a plan file.

use ebbtide_control::node::{FinishedPhase, PhaseDetector};
use ebbtide_core::periodic::{Manners, PlanFollower, Timetable};
use ebbtide_core::{Grant, Seconds};
use ebbtide_host::wall_clock;
use ebbtide_native::layout::Channel;
use ebbtide_wire::{Caching, SlotRelease, Slots, Terms};

/// How far off an agent's idea of a phase's start or end may be.
const BLUR: Seconds = Seconds(0.04);

pub struct PlanPacer {
    follower: PlanFollower,
    manners: Manners,
    serial: u64,
    targets: Vec<String>,
    flush: bool,
    /// The phase in progress, and whether it has had a slot.
    phase: Option<(Channel, bool)>,
    /// Nothing has been steered yet.
    is_new: bool,
}

impl PlanPacer {
    pub fn from_daemon(now: Seconds, slots: Slots) -> Option<Self> {
        let max_wait = slots.max_wait_s.map_or(Seconds::UNLIMITED, Seconds);
        let manners = Manners { blur: BLUR, max_wait, has_plan_coordinator: true };
        Some(Self::new(slots.timetable(now)?, manners, slots))
    }

    /// Its times are the wall clock's, and it is for all the job's writes.
    pub fn alone(now: Seconds, slots: Slots) -> Option<Self> {
        let manners =
            Manners { blur: BLUR, max_wait: Seconds::UNLIMITED, has_plan_coordinator: false };
        Some(Self::new(by_wall_clock(now, slots.timetable(now)?), manners, slots))
    }

    fn new(
        timetable: Timetable,
        manners: Manners,
        Slots { serial, targets, flush, .. }: Slots,
    ) -> Self {
        let follower = PlanFollower::new(timetable, manners);
        Self { follower, manners, serial, targets, flush, phase: None, is_new: true }
    }

    pub fn is_alone(&self) -> bool {
        !self.manners.has_plan_coordinator
    }

    pub fn covers(&self, targets: impl FnOnce() -> Vec<String>) -> bool {
        self.is_alone() || {
            let targets = targets();
            targets.len() == self.targets.len()
                && targets.iter().all(|it| self.targets.contains(it))
        }
    }

    /// The terms for a channel that it covers, or none if the daemon is to set them.
    pub fn steer(
        &mut self,
        now: Seconds,
        channel: Channel,
        detector: &PhaseDetector,
        finished: Option<FinishedPhase>,
    ) -> Option<Terms> {
        if self.phase.take_if(|(own, _)| *own == channel && !detector.in_phase()).is_some() {
            self.follower.end(now, finished.map_or(now, |phase| phase.end));
        }
        let caching = Some(Caching { writes_back: self.flush, ..Caching::default() });
        let free = Terms { flush: self.flush, caching, ..Terms::default() };
        if !detector.in_phase() {
            // Closed ahead of time, or a fast writer would be far along before it was seen. Small
            // bursts pass all the same.
            return Some(Terms { limit: Some(0.0), flush: false, ..free });
        }
        // A phase that is only waiting out its quiet is over.
        if self.phase.is_none() && detector.is_busy() {
            match self.is_new {
                true => self.follower.take_over(now, detector.waited()),
                false => self.follower.begin(now),
            }
            self.phase = Some((channel, false));
        }
        let Some((_, had_slot)) = self.phase.as_mut().filter(|(own, _)| *own == channel) else {
            return (self.is_alone() || !detector.is_busy()).then_some(free);
        };
        self.follower.advance(now, detector.bytes_moved().into(), detector.is_busy());
        let grant = self.follower.grant(now);
        *had_slot = grant.is_some() || (*had_slot && !detector.is_busy());
        let max_wait_s = Some(self.manners.max_wait.0);
        match grant {
            Some(Grant::Hold) => Some(Terms { limit: Some(0.0), max_wait_s, ..free }),
            Some(Grant::Limit(rate)) => Some(Terms { limit: Some(rate.0), max_wait_s, ..free }),
            _ => (*had_slot || self.is_alone()).then_some(free),
        }
    }

    /// Comes after every round of steering. Returns what the daemon is to hear.
    pub fn settle(&mut self, now: Seconds) -> Option<SlotRelease> {
        self.is_new = false;
        if self.phase.is_none() {
            self.follower.advance(now, Default::default(), false);
            if self.is_alone() {
                self.follow_the_clock(now);
            }
        }
        Some(SlotRelease::new(self.serial, self.follower.take_notice()?))
    }

    pub fn has_given_up(&self) -> bool {
        self.follower.has_given_up()
    }

    pub fn deadline(&self, now: Seconds) -> Seconds {
        self.follower.deadline(now)
    }

    /// The wall clock may have been set.
    fn follow_the_clock(&mut self, now: Seconds) {
        let table = self.follower.timetable();
        if (table.origin - (now - wall_clock())).0.abs() > 0.25 {
            self.follower = PlanFollower::new(by_wall_clock(now, table.clone()), self.manners);
        }
    }
}

fn by_wall_clock(now: Seconds, timetable: Timetable) -> Timetable {
    let timetable = Timetable { origin: now - wall_clock(), ..timetable };
    Timetable { first: timetable.starting_from(now), ..timetable }
}
