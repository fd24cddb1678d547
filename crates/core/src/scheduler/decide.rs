//! One decision: who gets which grant, and when each phase must be looked at again.

use super::queue::{QueueEntry, Tier};
use super::{Scheduler, Sharing, weighted_share};
use crate::model::{Grant, JobId, Phase};
use crate::policy::Priority;
use crate::units::{Ordered, Rate};

const MANY: usize = 8;

impl Scheduler {
    /// Puts the phases that have been updated where they now belong in the queue.
    pub(super) fn place_stale(&mut self) {
        let (coordinates, ages) = (self.policy.coordinates(), self.policy.ages());
        // Sorting everyone afresh is several times quicker than moving them one by one.
        let starts_over = self.stale.len() > MANY && self.stale.len() >= self.active.len();
        for job in self.stale.drain(..) {
            let Some(turn) = self.jobs[job.index()].turn.as_mut().filter(|turn| turn.is_stale)
            else {
                continue;
            };
            turn.is_stale = false;
            let queue_entry =
                (coordinates && turn.idle_since.is_none() && !turn.overdue).then(|| {
                    let place = match turn.deferral {
                        Some(deferral) => Priority::by(deferral.earliest.0),
                        None => {
                            let kept = turn.place.filter(|_| ages);
                            let ask = || self.policy.place(self.now, &turn.phase);
                            *turn.place.insert(kept.unwrap_or_else(ask))
                        }
                    };
                    let tier = match turn.started {
                        _ if turn.deferral.is_some() => Tier::Deferred,
                        _ if place.is_free && self.rules.sharing == Sharing::Fill => Tier::Free,
                        started => started.map_or(Tier::Ranked, Tier::Started),
                    };
                    let (key, asked_at) =
                        (Ordered::coarse(place.key), Ordered(turn.phase.asked_at.0));
                    QueueEntry {
                        tier,
                        class: place.class,
                        key,
                        asked_at,
                        job,
                        home: turn.stripes.is_none().then(|| turn.phase.targets[0]),
                    }
                });
            if starts_over {
                turn.queue_entry = queue_entry;
            } else if queue_entry != turn.queue_entry {
                if let Some(old) = std::mem::replace(&mut turn.queue_entry, queue_entry) {
                    self.queue.remove(&old);
                }
                if let Some(new) = queue_entry {
                    self.queue.insert(new);
                }
            }
            self.touched.push(job);
        }
        if starts_over {
            let turns = self.active.iter().filter_map(|job| self.jobs[job.index()].turn.as_ref());
            self.queue.replace_all(
                turns.filter(|turn| !turn.is_parked).filter_map(|turn| turn.queue_entry),
            );
        }
    }

    /// Hands bandwidth down the queue, and holds whoever it does not reach.
    pub(super) fn decide(&mut self) {
        self.unpark_leaders();
        self.place_stale();
        self.decisions += 1;
        self.running.clear();
        self.storage.start_over();
        if self.rules.sharing == Sharing::Fill && !self.policy.weights().is_empty() {
            self.serve_leaders();
        }
        self.queue.rewind();
        self.serve_parked();
        while let Some(queue_entry) = self.queue.head() {
            let turn =
                self.jobs[queue_entry.job.index()].turn.as_ref().expect("the line holds phases");
            if turn.served_in != self.decisions {
                if let Some(target) = self.contested_by(&queue_entry) {
                    self.evict(target);
                    continue;
                }
                self.offer(queue_entry);
            }
            let is_shut = |home| {
                self.storage.is_full(home)
                    && self.parked.last(home).is_none_or(|last| *last < queue_entry)
            };
            self.queue
                .pass(queue_entry.tier == Tier::Free || !queue_entry.home.is_some_and(is_shut));
        }
        while let Some(job) = self.touched.pop() {
            self.settle(job);
        }
        self.park_crowd();
    }

    fn offer(&mut self, QueueEntry { job, tier, .. }: QueueEntry) {
        let turn = self.jobs[job.index()].turn.as_ref().expect("the line holds phases");
        if turn.stripes.is_some() && tier != Tier::Free {
            return self.serve_stripes(job);
        }
        let (targets, most) = (&turn.phase.targets, turn.phase.rate_alone());
        let grant =
            if tier == Tier::Free { Grant::Open } else { self.storage.offer(targets, most) };
        if grant != Grant::Hold {
            self.storage.take(targets, grant.rate(most));
            self.serve(job, grant);
        }
    }

    /// Shares the storage between the classes that have a weight: one phase of each on a target.
    fn serve_leaders(&mut self) {
        let mut classes = Vec::new();
        let mut leaders: Vec<(&Phase, f64)> = Vec::new();
        for queue_entry in self.queue.leaders().into_iter().filter(|it| it.tier != Tier::Deferred) {
            let Some(&weight) = self.policy.weights().get(usize::from(queue_entry.class)) else {
                continue;
            };
            let phase =
                &self.jobs[queue_entry.job.index()].turn.as_ref().expect("it is in line").phase;
            let is_led = leaders.iter().zip(&classes).any(|((leader, _), class)| {
                *class == queue_entry.class
                    && leader.targets.iter().any(|on| phase.targets.contains(on))
            });
            if !is_led {
                classes.push(queue_entry.class);
                leaders.push((phase, weight));
            }
        }
        let grants = weighted_share::share(&mut self.storage, &leaders);
        let jobs: Vec<JobId> = leaders.iter().map(|(phase, _)| phase.job).collect();
        jobs.into_iter().zip(grants).for_each(|(job, grant)| self.serve(job, grant));
    }

    fn serve(&mut self, job: JobId, grant: Grant) {
        let turn = self.jobs[job.index()].turn.as_mut().expect("the line holds phases");
        turn.reckon(self.now);
        let is_free = turn.queue_entry.is_some_and(|queue_entry| queue_entry.tier == Tier::Free);
        // Among others it runs at a speed that only reports can tell.
        let is_known = self.storage.enforces(&turn.phase.targets) && !is_free;
        turn.set_grant(grant, if is_known { turn.phase.rate_under(grant) } else { Rate::ZERO });
        self.let_run(job);
    }

    fn serve_stripes(&mut self, job: JobId) {
        let turn = self.jobs[job.index()].turn.as_mut().expect("the line holds phases");
        turn.reckon(self.now);
        let stripes = turn.stripes.as_mut().expect("it runs ahead");
        let grant = stripes.take(&mut self.storage, &turn.phase);
        if grant != Grant::Hold {
            (turn.grant, turn.rate) = (grant, stripes.rate(&turn.phase));
            self.let_run(job);
        }
    }

    fn let_run(&mut self, job: JobId) {
        let turn = self.jobs[job.index()].turn.as_mut().expect("the line holds phases");
        turn.served_in = self.decisions;
        let is_enforced = self.storage.enforces(&turn.phase.targets);
        let keeps_turn = is_enforced && (self.rules.keep_started || turn.round.is_some());
        if turn.started.is_none() && turn.deferral.is_none() && (keeps_turn || turn.is_pinned) {
            self.starts += 1;
            turn.start(self.starts);
        }
        self.running.push(job);
        self.touched.push(job);
    }

    fn settle(&mut self, job: JobId) {
        let Some(turn) = &mut self.jobs[job.index()].turn else { return };
        if turn.served_in != self.decisions {
            turn.set_grant(
                if turn.queue_entry.is_some() { Grant::Hold } else { Grant::Open },
                Rate::ZERO,
            );
        }
        if turn.stripes.as_mut().is_some_and(|stripes| std::mem::take(&mut stripes.has_news)) {
            turn.announced = None;
        }
        if turn.announced != Some(turn.grant) {
            self.news.push(job);
        }
        let timer = turn.next_alarm(self.rules.max_wait);
        if timer != turn.timer {
            if let Some((at, _)) = std::mem::replace(&mut turn.timer, timer) {
                self.timers.remove(&(Ordered(at.0), job));
            }
            self.timers.extend(timer.map(|(at, _)| (Ordered(at.0), job)));
        }
    }
}
