//! Judges one file system each second, and gives a verdict on the last few.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ebbtide_core::{Rate, Seconds};
use ebbtide_wire::{Diagnosis, LoadRecord, USAGE_EVERY, Usage, Verdict};

use super::group::{Group, GroupKey, Identity, Loss, Member};
use super::normal::{Judgement, Normal, Setting, Yardstick};
use super::osts::OstLoads;
use super::sample::{Load, Peak, Sample};
use super::{Charge, parties};
use crate::ClientId;

/// The verdict is on this much of the past.
const WINDOW: Seconds = Seconds(5.0);
/// For so long in it must jobs have been slowed, with a cause in sight and without.
const EXPLAINED_FOR: Seconds = Seconds(2.0);
const UNEXPLAINED_FOR: Seconds = Seconds(3.0);
/// Among many groups some are always slow. A file system is slow when this share of them is.
const WIDESPREAD: f64 = 0.25;
/// The weight that is left to a load after each second.
const FADE: f64 = 0.7;
/// A group's normal is kept for this long after its last job, unless there are too many groups.
const REMEMBERED_FOR: Seconds = Seconds(600.0);
const MOST_GROUPS: usize = 20_000;

/// What one second has shown, and for how much time it speaks. A call that hangs tells only as it ends.
struct Vote {
    at: Seconds,
    verdict: Verdict,
    weight: Seconds,
    /// The time of the work that was slowed, and what it takes at rest.
    times: [Seconds; 2],
}

#[derive(Default)]
pub struct Filesystem {
    pub groups: BTreeMap<GroupKey, Group>,
    /// By vantage.
    normals: [Normal; 2],
    osts: OstLoads,
    /// Those of the jobs that others' bytes have slowed in this second.
    troubled_osts: BTreeSet<u32>,
    /// As the coordinator has it.
    known_capacity: Rate,
    stored: Peak,
    votes: VecDeque<Vote>,
    slow_weight: f64,
    /// Sums since the last judgement, with the time that the server's calls take at rest.
    sums: (LoadRecord, Seconds),
    usual_bandwidth: (Rate, f64),
    pub diagnosis: Diagnosis,
    pub lost_ever: Seconds,
    pub is_braked: bool,
}

impl Filesystem {
    pub fn new(path: &str) -> Self {
        Self { diagnosis: Diagnosis::calm(path), ..Self::default() }
    }

    pub fn has_work(&self, now: Seconds) -> bool {
        self.is_braked
            || !self.votes.is_empty()
            || self.groups.values().any(|it| now - it.active_at < WINDOW)
    }

    pub fn is_forgotten(&self, now: Seconds) -> bool {
        self.groups.values().all(|it| it.members.is_empty() && now - it.active_at > REMEMBERED_FOR)
    }

    pub fn member(&mut self, now: Seconds, job: ClientId, identity: &Arc<Identity>) -> &mut Member {
        let group = self
            .groups
            .entry(identity.key())
            .or_insert_with(|| Group { busiest: (identity.clone(), None), ..Group::default() });
        group.active_at = now;
        group.members.entry(job).or_default()
    }

    pub fn left(&mut self, job: ClientId, key: &GroupKey) {
        if let Some(member) = self.groups.get_mut(key).and_then(|it| it.members.get_mut(&job)) {
            member.has_left = true;
        }
    }

    pub fn know_capacity(&mut self, capacity: Option<Rate>) {
        self.known_capacity = capacity.unwrap_or_default();
    }

    pub fn capacity(&self) -> Rate {
        self.known_capacity.max(self.stored.most)
    }

    pub fn take(
        &mut self,
        now: Seconds,
        job: ClientId,
        identity: &Arc<Identity>,
        usage: &Usage,
        span: Seconds,
    ) {
        // A job's last report may be of a moment, which says nothing of rates.
        let costs = &self.normals[identity.vantage()].costs;
        let sample = Sample::new(now, span.max(USAGE_EVERY), usage, costs, self.capacity());
        let ((sums, at_rest), small) = (&mut self.sums, usage.sum(|kind| !kind.is_bulk()));
        let [read, write] = usage.transfers();
        sums.bytes_read += read.moved as f64;
        sums.bytes_written += write.moved as f64;
        sums.calls += usage.sum(|_| true).calls as f64;
        sums.server_calls += small.server_calls as f64;
        sums.server_s += small.server_s;
        for work in sample.work.iter().filter(|work| !work.kind.is_bulk()) {
            *at_rest += costs[work.kind as usize].map_or(work.time, |it| it * work.amount);
        }
        let (load, member) = (sample.load, self.member(now, job, identity));
        let lasts = if identity.info.is_seen_by_servers { sample.span } else { USAGE_EVERY };
        member.latest = (load, now + lasts * 1.5);
        // An agent that reports without a pause is not judged the more often for it.
        member.fresh.truncate(2);
        member.fresh.push(sample);
        let group = self.groups.get_mut(&identity.key()).expect("it has a member");
        if load.calls * group.members.len() as f64 >= group.load.calls {
            let directory = usage.directories.first().map(|it| it.path.clone());
            group.busiest = (identity.clone(), directory.or(group.busiest.1.take()));
        }
    }

    /// Returns the record of the time since it was last judged.
    pub fn judge(
        &mut self,
        now: Seconds,
        epoch: Seconds,
        span: Seconds,
        charges: &mut Vec<Charge>,
    ) -> LoadRecord {
        let (mut all, mut stored) = (Load::default(), Rate::ZERO);
        for group in self.groups.values_mut() {
            group.load = group.members.values().fold(Load::default(), |sum, it| sum + it.load(now));
            stored += group.members.values().filter_map(|it| Some(it.fresh.last()?.stored)).sum();
            all = all + group.load;
        }
        self.stored.add(stored);
        self.osts.measure(now, &mut self.groups);
        let settings =
            self.groups.values().map(|it| self.osts.narrow(it, self.setting(it.load, all)));
        let settings = Vec::from_iter(settings);
        let judgements = self.judge_groups(now, &settings);
        self.votes.retain(|vote| now - vote.at < WINDOW);
        let is_slow_now = self.votes.back().is_some_and(|vote| vote.at == now);
        if !self.is_braked {
            self.learn(all, &settings, &judgements, is_slow_now);
        }
        let verdict = self.verdict();
        let lost = self.settle(now, verdict, is_slow_now);
        self.describe(now + epoch, verdict, all, lost);
        self.charge(verdict, charges);
        let has_room = self.groups.len() <= MOST_GROUPS;
        self.groups.retain(|_, group| {
            group.members.retain(|_, member| !member.has_left);
            group.members.values_mut().for_each(|it| (it.fresh, it.held) = Default::default());
            !group.members.is_empty() || (has_room && now - group.active_at < REMEMBERED_FOR)
        });
        LoadRecord {
            from_s: (now + epoch - span).0,
            to_s: (now + epoch).0,
            lost_s: lost.0,
            slow_s: if verdict == Verdict::Calm { 0.0 } else { span.0 },
            diagnosis: Some(self.diagnosis.clone()),
            ..std::mem::take(&mut self.sums).0
        }
    }

    fn setting(&self, own: Load, all: Load) -> Setting {
        // Of storage whose limit is not known, all that is asked may be all that there is.
        let capacity = if self.capacity() > Rate::ZERO { self.capacity() } else { all.bandwidth };
        Setting { own, others: all - own, capacity }
    }

    /// Notes what each job has lost, and adds a vote if enough of them are slowed.
    fn judge_groups(&mut self, now: Seconds, settings: &[Setting]) -> Vec<Judgement> {
        let mut vote = Vote {
            at: now,
            verdict: Verdict::Calm,
            weight: USAGE_EVERY,
            times: Default::default(),
        };
        let (mut judgements, mut lost_by_cause) = (Vec::new(), [Seconds::ZERO; 4]);
        for (group, &setting) in self.groups.values_mut().zip(settings) {
            let yardstick =
                Yardstick { own: &group.normal, shared: &self.normals[group.vantage()], setting };
            let is_held =
                setting.is_crowded() && group.members.values().any(|it| it.held > Seconds::ZERO);
            let judgement = if is_held {
                Judgement::Slowed(Verdict::Bandwidth)
            } else {
                yardstick.judge(group.fresh())
            };
            judgements.push(judgement);
            group.harm = yardstick.harm(group.fresh());
            let Judgement::Slowed(cause) = judgement else { continue };
            for (job, member) in &group.members {
                let at = member.fresh.last().map_or(now, |sample| sample.at);
                let span = member.fresh.iter().map(|sample| sample.span).sum();
                let mut loss =
                    Loss { job: *job, at, span, all: member.held, in_small_calls: Seconds::ZERO };
                vote.times[0] += member.held;
                for sample in &member.fresh {
                    for work in &sample.work {
                        let times =
                            [work.time, yardstick.expect(work).0].map(|it| sample.of_job(work, it));
                        loss.all += times[0] - times[1];
                        loss.in_small_calls +=
                            (times[0] - times[1]) * f64::from(!work.kind.is_bulk());
                        vote.times = [0, 1].map(|it| vote.times[it] + times[it]);
                    }
                }
                lost_by_cause[cause as usize] += loss.all;
                vote.weight = vote.weight.max(loss.all);
                group.pending.push_back(loss);
            }
        }
        let judged = |wanted| {
            self.groups.values().zip(&judgements).filter(move |it| *it.1 == wanted).map(|it| it.0)
        };
        let crowded = || judged(Judgement::Slowed(Verdict::Bandwidth));
        let are_placed = crowded().all(|it| !it.osts.is_empty());
        self.troubled_osts =
            crowded().filter(|_| are_placed).flat_map(|it| it.osts.keys().copied()).collect();
        let slowed = judgements.iter().filter(|it| matches!(it, Judgement::Slowed(_))).count();
        let unharmed =
            judged(Judgement::Normal).filter(|it| it.share_on(&self.troubled_osts) > 0.0).count();
        if slowed > 0 && slowed as f64 >= (slowed + unharmed) as f64 * WIDESPREAD {
            // A culprit is slow too, and no other job explains that. So any known cause comes first.
            let lost = |verdict: &Verdict| {
                (
                    verdict.blames_jobs() && lost_by_cause[*verdict as usize].0 > 0.0,
                    lost_by_cause[*verdict as usize].0,
                )
            };
            let causes = [Verdict::Bandwidth, Verdict::Metadata, Verdict::Outside];
            vote.verdict = causes
                .into_iter()
                .reduce(|a, b| if lost(&b) > lost(&a) { b } else { a })
                .unwrap_or_default();
            self.votes.push_back(vote);
        }
        judgements
    }

    fn learn(
        &mut self,
        all: Load,
        settings: &[Setting],
        judgements: &[Judgement],
        is_slow_now: bool,
    ) {
        let unharmed = judgements.iter().filter(|it| **it == Judgement::Normal).count();
        for ((group, judgement), &setting) in self.groups.values_mut().zip(judgements).zip(settings)
        {
            let is_slowed = matches!(judgement, Judgement::Slowed(_));
            let vantage = group.vantage();
            let is_typical = !is_slowed && !is_slow_now && *judgement != Judgement::Straining;
            for sample in group.members.values().flat_map(|member| &member.fresh) {
                group.normal.learn(sample, setting, !is_slowed);
                self.normals[vantage].learn(sample, setting, is_typical);
            }
            if self.votes.is_empty() && unharmed > usize::from(*judgement == Judgement::Normal) {
                group.harmless = group.harmless * FADE + group.load * (1.0 - FADE);
            }
        }
        if self.votes.is_empty() {
            let (mean, count) = &mut self.usual_bandwidth;
            *count = (*count + 1.0).min(REMEMBERED_FOR.0);
            *mean += (all.bandwidth - *mean) / *count;
        }
    }

    fn verdict(&self) -> Verdict {
        let weight = |verdict| -> Seconds {
            self.votes.iter().filter(|vote| vote.verdict == verdict).map(|vote| vote.weight).sum()
        };
        let [bandwidth, metadata, outside] =
            [Verdict::Bandwidth, Verdict::Metadata, Verdict::Outside].map(weight);
        let known = if metadata > bandwidth { Verdict::Metadata } else { Verdict::Bandwidth };
        if bandwidth + metadata >= EXPLAINED_FOR.max(outside) {
            known
        } else if outside >= UNEXPLAINED_FOR {
            Verdict::Outside
        } else if bandwidth + metadata + outside >= EXPLAINED_FOR {
            self.diagnosis.verdict()
        } else {
            Verdict::Calm
        }
    }

    /// Counts the losses that wait for a verdict, if it is slow, and returns their sum.
    fn settle(&mut self, now: Seconds, verdict: Verdict, is_slow_now: bool) -> Seconds {
        let (mut lost, is_over) = (Seconds::ZERO, verdict == Verdict::Calm && !is_slow_now);
        for group in self.groups.values_mut() {
            group.pending.retain(|loss| now - loss.at < WINDOW);
            if verdict == Verdict::Calm {
                group.lost = Seconds::ZERO;
            } else {
                let more =
                    group.pending.iter().map(|loss| loss.all).sum::<Seconds>().max(Seconds::ZERO);
                (group.lost, lost) = (group.lost + more, lost + more);
            }
            if is_slow_now {
                let bandwidth = group.load.bandwidth * group.share_on(&self.troubled_osts);
                group.when_slow = group.when_slow * FADE + Load { bandwidth, ..group.load };
                let is_active = |member: &&Member| {
                    member.load(now).calls > 0.0 || member.load(now).bandwidth > Rate::ZERO
                };
                group.jobs_when_slow = group
                    .jobs_when_slow
                    .max(group.members.values().filter(is_active).count() as u32);
            } else if is_over {
                (group.when_slow, group.jobs_when_slow) = Default::default();
            }
        }
        self.slow_weight = if is_slow_now {
            self.slow_weight * FADE + 1.0
        } else {
            self.slow_weight * f64::from(!is_over)
        };
        self.lost_ever += lost;
        lost
    }

    fn describe(&mut self, wall_time: Seconds, verdict: Verdict, all: Load, lost: Seconds) {
        let (old, (sums, at_rest)) = (&self.diagnosis, &self.sums);
        let latency = |time: f64| (sums.server_calls > 0.0).then_some(time / sums.server_calls);
        let mut new = Diagnosis {
            busiest: parties::busiest(&self.groups, self.capacity()),
            busiest_ost: self.osts.busiest(&self.groups),
            bytes_per_s: all.bandwidth.0,
            normal_bytes_per_s: (self.usual_bandwidth.1 > 0.0).then_some(self.usual_bandwidth.0.0),
            calls_per_s: all.calls,
            server_calls_per_s: sums.server_calls / USAGE_EVERY.0,
            latency_s: latency(sums.server_s),
            normal_latency_s: latency(at_rest.0),
            ..Diagnosis::calm(&old.path)
        };
        if verdict != Verdict::Calm {
            let [time, at_rest] =
                [0, 1].map(|it| self.votes.iter().map(|vote| vote.times[it]).sum::<Seconds>());
            let age: Seconds = self.votes.iter().map(|vote| vote.weight).sum();
            let weight = self.slow_weight.max(1.0);
            new.verdict = verdict.to_string();
            new.slow_since_s = old.slow_since_s.or(Some((wall_time - age).0));
            new.slowdown = (at_rest > Seconds::ZERO).then(|| time / at_rest);
            new.lost_s = old.lost_s + lost.0;
            new.victims = parties::victims(&self.groups, verdict, weight);
            if verdict.blames_jobs() {
                new.culprits = parties::culprits(&self.groups, verdict, weight);
            }
        }
        self.diagnosis = new;
    }

    /// Puts the settled losses in small calls down to the worst culprit that is another party.
    fn charge(&mut self, verdict: Verdict, charges: &mut Vec<Charge>) {
        for group in self.groups.values_mut().filter(|_| verdict != Verdict::Calm) {
            let (own, culprits) = (&group.busiest.0, &self.diagnosis.culprits);
            let other = culprits.iter().find(|it| it.link.as_ref() != Some(&own.link));
            for loss in group.pending.drain(..).filter(|it| it.in_small_calls > Seconds::ZERO) {
                charges.extend(other.map(|other| Charge {
                    job: loss.job,
                    culprit: (other.uid.unwrap_or_default(), other.name.as_str().into()),
                    time: loss.in_small_calls,
                    over: loss.at - loss.span..loss.at,
                }));
            }
        }
    }
}
