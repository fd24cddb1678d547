//! A history's phases by file system, job and direction, and what they show of the storage.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::trial::Block;
use ebbtide_wire::{CallKind, LoggedPhase, PastJob, StorageFacts, Usage, target_mark};

/// Busy spells shorter than this say little of a rate.
const SHORTEST_SPELL: f64 = 0.1;
const MANY_PHASES: usize = 10_000;

/// Its times count from the start of the first job.
#[derive(Clone, Copy)]
pub struct Burst {
    pub from: f64,
    pub to: f64,
    pub bytes: f64,
    pub wait: f64,
    /// What all streams moved meanwhile, in bytes a second.
    pub traffic: f64,
}

/// One job's phases in one direction on one file system.
#[derive(Clone)]
pub struct Stream {
    pub job: usize,
    pub nodes: u32,
    pub writes: bool,
    pub processes: u32,
    /// In order. Not empty.
    pub bursts: Vec<Burst>,
    /// From the job's start to the first of those.
    pub lead: f64,
    /// The time that it spends between its calls.
    pub own_work: f64,
    /// The share of its bytes that could be held back.
    pub enforced: f64,
    /// The share of its time that goes to waiting for a cache to drain.
    pub draining: f64,
    /// The mean size of its calls, if that is known.
    pub call_size: Option<f64>,
}

#[derive(Clone)]
pub struct System {
    pub name: String,
    pub facts: StorageFacts,
    /// The last that its jobs were enforced under, where that is known.
    pub policy: Option<PolicyName>,
    pub max_wait: Option<Seconds>,
    pub streams: Vec<Stream>,
}

impl Burst {
    pub fn took(&self) -> f64 {
        self.to - self.from
    }

    /// The time in which it was not held. That is taken to be its last part.
    fn moving(&self) -> f64 {
        (self.took() - self.wait).max(1e-3)
    }

    pub fn rate(&self) -> f64 {
        self.bytes / self.moving()
    }
}

impl Stream {
    pub fn sum(&self, of: impl Fn(&Burst) -> f64) -> f64 {
        self.bursts.iter().map(of).sum()
    }

    fn of(index: usize, job: &PastJob, origin: f64, phases: &[&LoggedPhase]) -> Self {
        let (start, writes) = (job.started_at_s - origin, phases[0].writes);
        let burst = |it: &&LoggedPhase| Burst {
            from: start + it.start_s,
            to: start + it.end_s.max(it.start_s),
            bytes: it.bytes as f64,
            wait: it.wait_s,
            traffic: 0.0,
        };
        let is_enforced = |phase: &&&LoggedPhase| match job.trial.first() {
            Some(it) => Block::at(Seconds(job.started_at_s + phase.start_s), Seconds(it.length_s))
                .enforces(),
            None => job.enforced,
        };
        let bytes = |it: &&LoggedPhase| it.bytes as f64;
        let usage = job.usage.iter().find(|it| target_mark(&[&it.filesystem]) == phases[0].target);
        let calls = |kinds: &[CallKind]| {
            usage.map(|it: &Usage| it.sum(|kind| kinds.contains(&kind))).unwrap_or_default()
        };
        let moving = calls(&[if writes { CallKind::BulkWrite } else { CallKind::BulkRead }]);
        let draining = calls(&[CallKind::BulkSync, CallKind::BulkClose]).job_s * f64::from(writes);
        let all = if writes { job.bytes_written } else { job.bytes_read };
        Self {
            job: index,
            nodes: job.nodes.max(1),
            writes,
            processes: phases.iter().map(|phase| phase.processes).fold(1, u32::max),
            bursts: phases.iter().map(burst).collect(),
            lead: phases[0].start_s,
            own_work: phases
                .iter()
                .filter_map(|it| Some(bytes(it) / f64::from(it.potential?)))
                .sum(),
            enforced: phases.iter().filter(is_enforced).map(bytes).sum::<f64>()
                / phases.iter().map(bytes).sum::<f64>(),
            draining: draining / (draining + moving.job_s).max(1e-9),
            call_size: (moving.calls > 0).then(|| all as f64 / moving.calls as f64),
        }
    }
}

/// Phases that the page cache served count as computing, and so does a read beside the job's own write.
pub fn systems(jobs: &[&PastJob], origin: f64) -> Vec<System> {
    let mut systems = BTreeMap::<u32, System>::new();
    for (index, job) in jobs.iter().enumerate() {
        let mut phases = Vec::from_iter(job.phases.iter().filter(|it| !it.cached && it.bytes > 0));
        let all = phases.clone();
        phases.retain(|read| {
            let covers =
                |it: &&LoggedPhase| it.writes && it.start_s < read.end_s && read.start_s < it.end_s;
            read.writes || !all.iter().any(covers)
        });
        let key = |it: &LoggedPhase| (it.target, it.writes);
        phases.sort_by(|a, b| key(a).cmp(&key(b)).then(a.start_s.total_cmp(&b.start_s)));
        for phases in phases.chunk_by(|a, b| key(a) == key(b)) {
            let target = phases[0].target;
            let is_it = |path: &String| target_mark(&[path]) == target;
            let system = systems.entry(target).or_insert_with(|| System {
                name: format!("targets {target:08x}"),
                facts: StorageFacts::default(),
                policy: None,
                max_wait: None,
                streams: Vec::new(),
            });
            job.filesystems.iter().filter(|it| is_it(it)).for_each(|it| system.name.clone_from(it));
            // Jobs are in order of their starts, so the latest word stands.
            for facts in job.storage.iter().filter(|it| is_it(&it.path)) {
                system.facts =
                    StorageFacts { mount: facts.mount.or(system.facts.mount), ..facts.clone() };
            }
            system.policy = job.policy.parse().ok().or(system.policy);
            system.max_wait =
                job.max_wait_s.filter(|it| *it >= 0.0).map(Seconds).or(system.max_wait);
            system.streams.push(Stream::of(index, job, origin, phases));
        }
    }
    systems.into_values().map(|it| it.with(|_| true)).collect()
}

impl System {
    /// With only some of its streams, as if those had the storage to themselves.
    pub fn with(&self, is_kept: impl Fn(&Stream) -> bool) -> Self {
        let mut streams = Vec::from_iter(self.streams.iter().filter(|it| is_kept(it)).cloned());
        let mut bursts = Vec::from_iter(streams.iter_mut().flat_map(|it| &mut it.bursts));
        // Each burst is taken to move at its mean rate throughout.
        let ends = bursts
            .iter()
            .enumerate()
            .flat_map(|(index, it)| [(it.to - it.moving(), 1.0, index), (it.to, -1.0, index)]);
        let mut ends = Vec::from_iter(ends);
        ends.sort_by(|a, b| a.0.total_cmp(&b.0));
        bursts.iter_mut().for_each(|it| it.traffic = 0.0);
        let (mut rate, mut moved, mut last) = (0.0, 0.0, 0.0);
        for (at, sign, index) in ends {
            let burst = &mut bursts[index];
            moved += rate * (at - last);
            (rate, last) = (f64::max(rate + sign * burst.rate(), 0.0), at);
            burst.traffic -= sign * moved / burst.moving();
        }
        Self { name: self.name.clone(), facts: self.facts.clone(), streams, ..*self }
    }

    pub fn bursts(&self) -> impl Iterator<Item = &Burst> {
        self.streams.iter().flat_map(|it| &it.bursts)
    }

    /// A rate that the storage has surely kept up: that of the quickest tenth of the time in which it was busy.
    pub fn proven_rate(&self) -> f64 {
        let mut spells = Vec::from_iter(self.bursts().copied());
        spells.sort_by(|a, b| a.from.total_cmp(&b.from));
        spells.dedup_by(|next, spell| {
            let is_same = next.from < spell.to;
            if is_same {
                (spell.to, spell.bytes) = (spell.to.max(next.to), spell.bytes + next.bytes);
            }
            is_same
        });
        let each = spells.iter().map(|it| (it.bytes / it.took().max(SHORTEST_SPELL), it.took()));
        quantile(each.collect(), 0.9)
    }

    /// Near the bandwidth where jobs often fill it. It is the traffic that most bytes met at most, in the part of
    /// their phases that was not the job's own work.
    pub fn usual_traffic(&self) -> f64 {
        let each = self.streams.iter().flat_map(|stream| {
            let on_storage = (1.0 - stream.own_work / stream.sum(Burst::took)).max(0.1);
            let rate =
                move |it: &Burst| it.traffic * (it.took() / SHORTEST_SPELL).min(1.0) / on_storage;
            stream.bursts.iter().map(move |it| (rate(it), it.bytes))
        });
        quantile(each.collect(), 0.75)
    }

    /// While a phase is held, the storage is kept full. The traffic that such phases met is overstated wherever
    /// they took turns unseen, so this is near its low end.
    pub fn rate_while_held(&self) -> Option<f64> {
        let held = Vec::from_iter(
            self.bursts().filter(|it| it.wait > 0.0).map(|it| (it.traffic, it.wait)),
        );
        (!held.is_empty()).then(|| quantile(held, 0.1))
    }

    /// It has too few phases for luck to even out.
    pub fn is_chancy(&self) -> bool {
        self.bursts().count() < MANY_PHASES
    }
}

/// Of values with weights.
fn quantile(mut values: Vec<(f64, f64)>, share: f64) -> f64 {
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = values.iter().map(|it| it.1).sum::<f64>() * share;
    let found = values.iter().find(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    found.map_or(1.0, |it| it.0.max(1.0))
}
