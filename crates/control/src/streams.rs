//! The daemon's record of each job's traffic. A job's reads and its writes on each target are
//! separate streams, with their own phases and history. To the Scheduler, each stream is a job.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ebbtide_core::{Bytes, JobId, Rate, Seconds, TargetId};

use super::deferral::Deferral;
use super::size_hints::SizeHints;
use crate::ClientId;
use ebbtide_wire::{Activity, Report, Terms};

const YOUNG: Seconds = Seconds(0.2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The page cache has served it so far, so holding it would help nobody.
    Cached,
    InLine,
    /// Is never held: a steady stream, a job that has been told to stop, or one that an allowance paces.
    Background,
}

/// How a job is to be treated, whatever it says of itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Privileges {
    pub is_exempt: bool,
    pub nodes: u32,
}

impl Default for Privileges {
    fn default() -> Self {
        Self { is_exempt: false, nodes: 1 }
    }
}

pub struct OpenPhase {
    pub number: u64,
    pub began_at: Seconds,
    pub waited_before: Seconds,
    pub size_hints: SizeHints,
    pub deferral: Deferral,
    pub role: Role,
    pub report: Report,
    pub reported_at: Seconds,
    /// When a report last said that it wanted bandwidth.
    pub active_at: Seconds,
    /// The processes and demand that the Scheduler was last told.
    pub told: (u32, Rate),
    /// What the agent was last told.
    pub terms: Terms,
    /// On Lustre, it contends on these and not on its stream's target.
    pub osts: Option<PhaseOsts>,
}

#[derive(Default)]
pub struct PhaseOsts {
    /// As the Scheduler knows them, in order. It stays out of the queue while there are none.
    pub targets: Arc<[TargetId]>,
    pub runs_ahead: bool,
    /// As of the last sweep, the one where it has most rivals, and the contention there.
    pub crowded: Option<TargetId>,
    pub contention: (usize, bool),
    /// What the agent was last told.
    pub clear: Vec<u32>,
}

impl OpenPhase {
    pub fn is_active(&self) -> bool {
        self.report.activity() != Activity::Idle
    }

    /// Whether it wants bandwidth. Where holds are `governed`, writes that only fill a cache do not.
    pub fn wants(&self, governed: bool) -> bool {
        self.is_active() && (self.report.on_storage || self.report.asking || !governed)
    }

    /// Its report, with the deadline that the Scheduler has been told.
    pub fn as_told(&self, now: Seconds) -> Report {
        Report {
            due_in_s: self.deferral.until(now).map(|until| (until - now).0 as f32),
            ..self.report
        }
    }

    /// As a policy is to see them.
    pub fn processes(&self) -> u32 {
        self.report.processes.clamp(1, 1 << 20)
    }

    /// For showing. A report's rate is that of the latest calls, which flatters a phase that has only
    /// just begun or has just been held.
    pub fn rate(&self) -> f64 {
        let is_young = self.reported_at - self.began_at < YOUNG;
        let so_far = is_young.then(|| self.report.stored as f64 / YOUNG.0);
        let most = [so_far, self.terms.limit, (!self.is_active()).then_some(0.0)];
        most.into_iter().flatten().fold(self.report.rate, f64::min)
    }
}

pub struct Stream {
    pub client: ClientId,
    pub privileges: Privileges,
    /// One, unless the job has declared more.
    pub targets: Arc<[TargetId]>,
    pub writes: bool,
    /// It has waited for a backlog of buffered writes before, so it will feel the storage again.
    pub syncs: bool,
    pub has_felt_storage: bool,
    /// Its job writes behind, so its phases keep to no timetable.
    pub has_drained: bool,
    pub last_size: Option<Bytes>,
    /// When its last logged phase ended.
    pub ended_at: Seconds,
    /// Its last phase was made of many MPI-IO calls.
    pub was_piecemeal: bool,
    pub phase: Option<OpenPhase>,
}

#[derive(Default)]
pub struct Streams {
    slots: Vec<Option<Stream>>,
    free: Vec<JobId>,
    by_client: BTreeMap<ClientId, Vec<JobId>>,
    pub joined_at: BTreeMap<ClientId, Seconds>,
    pub standings: BTreeMap<ClientId, Privileges>,
    /// From history, for a job's first phase of reading and of writing.
    pub first_sizes: BTreeMap<ClientId, [Option<Bytes>; 2]>,
}

impl Streams {
    pub fn of(&self, client: ClientId) -> impl Iterator<Item = (JobId, &Stream)> {
        self.by_client.get(&client).into_iter().flatten().map(|id| (*id, &self[*id]))
    }

    pub fn ids(&self) -> Vec<JobId> {
        self.by_client.values().flatten().copied().collect()
    }

    pub fn find(&self, client: ClientId, targets: &[TargetId], writes: bool) -> Option<JobId> {
        self.of(client)
            .find(|(_, stream)| (&*stream.targets, stream.writes) == (targets, writes))
            .map(|(id, _)| id)
    }

    pub fn in_phase(&self, client: ClientId, number: u64) -> Option<JobId> {
        let is_it =
            |stream: &Stream| stream.phase.as_ref().is_some_and(|phase| phase.number == number);
        self.of(client).find(|(_, stream)| is_it(stream)).map(|(id, _)| id)
    }

    pub fn add(&mut self, client: ClientId, targets: Arc<[TargetId]>, writes: bool) -> JobId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            JobId(self.slots.len() as u32 - 1)
        });
        self.slots[id.index()] = Some(Stream {
            client,
            privileges: self.standings.get(&client).copied().unwrap_or_default(),
            targets,
            writes,
            syncs: false,
            has_felt_storage: false,
            has_drained: false,
            last_size: None,
            ended_at: Seconds::ZERO,
            was_piecemeal: false,
            phase: None,
        });
        self.by_client.entry(client).or_default().push(id);
        id
    }

    pub fn remove_all(&mut self, client: ClientId) {
        self.joined_at.remove(&client);
        self.first_sizes.remove(&client);
        self.standings.remove(&client);
        for id in self.by_client.remove(&client).unwrap_or_default() {
            self.slots[id.index()] = None;
            self.free.push(id);
        }
    }

    pub fn phase(&self, id: JobId) -> &OpenPhase {
        self[id].phase.as_ref().expect("the stream is in a phase")
    }

    pub fn phase_mut(&mut self, id: JobId) -> &mut OpenPhase {
        self[id].phase.as_mut().expect("the stream is in a phase")
    }
}

impl Index<JobId> for Streams {
    type Output = Stream;
    fn index(&self, id: JobId) -> &Stream {
        self.slots[id.index()].as_ref().expect("the stream exists")
    }
}

impl IndexMut<JobId> for Streams {
    fn index_mut(&mut self, id: JobId) -> &mut Stream {
        self.slots[id.index()].as_mut().expect("the stream exists")
    }
}
