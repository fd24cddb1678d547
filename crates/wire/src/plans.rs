//! The messages about a job's past and future: its log of phases, and its timetable.

use std::collections::VecDeque;

use ebbtide_core::Seconds;
use ebbtide_core::forecast::Seen;
use ebbtide_core::periodic::{Notice, Timetable};
use ebbtide_core::plan::Transfer;
use ebbtide_core::text::stable_hash;
use ebbtide_core::{Bytes, Rate};
use prost::Message;
use serde::{Deserialize, Serialize};

/// Of a job's latest phases, in history.
pub const KEPT_PHASES: usize = 1000;
/// Of a running job's, in a daemon.
pub const REMEMBERED_PHASES: usize = 128;
const PHASES_IN_A_MESSAGE: usize = 200;
/// Longer than any job runs, in seconds.
const LONGEST_LIFE: f64 = 1e10;

/// Phases that have ended. A log that does not carry on from the last one replaces it.
#[derive(Clone, PartialEq, Message)]
pub struct Log {
    /// Since the job started.
    #[prost(double, tag = "1")]
    pub age_s: f64,
    /// How many phases came before these.
    #[prost(uint64, tag = "2")]
    pub earlier: u64,
    #[prost(message, repeated, tag = "3")]
    pub phases: Vec<LoggedPhase>,
    /// The job has ended, and its phases are being sent again for the history.
    #[prost(bool, tag = "4")]
    pub is_farewell: bool,
    /// In the very last message, if it is known.
    #[prost(sint32, optional, tag = "5")]
    pub exit_code: Option<i32>,
    #[prost(bool, tag = "6")]
    pub is_last: bool,
    /// Even if it carries on from the last one.
    #[prost(bool, tag = "7")]
    pub replaces: bool,
}

/// Times count from the start of the job.
#[derive(Clone, Copy, PartialEq, Message, Serialize)]
pub struct LoggedPhase {
    #[prost(double, tag = "1")]
    pub start_s: f64,
    #[prost(double, tag = "2")]
    pub end_s: f64,
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    #[prost(double, tag = "4")]
    pub wait_s: f64,
    #[prost(bool, tag = "5")]
    #[serde(rename = "direction", serialize_with = "as_direction")]
    pub writes: bool,
    /// The most that moved data at once.
    #[prost(uint32, tag = "6")]
    pub processes: u32,
    /// The rate that it would have reached if storage took no time, unless that has no limit.
    #[prost(float, optional, tag = "7")]
    #[serde(skip)]
    pub potential: Option<f32>,
    /// The page cache served it, and it never waited for storage.
    #[prost(bool, tag = "8")]
    pub cached: bool,
    /// The [`target_mark`] of its file system.
    #[prost(fixed32, tag = "9")]
    #[serde(skip)]
    pub target: u32,
}

/// Stands for a list of targets, in any order.
pub fn target_mark(names: &[impl AsRef<str>]) -> u32 {
    names.iter().fold(0, |mark, name| mark ^ stable_hash(name.as_ref().bytes()) as u32)
}

/// Messages with the phases from number `from` on, out of `count` of which these are the latest.
pub fn logs_of(kept: &VecDeque<LoggedPhase>, count: u64, from: u64, age: Seconds) -> Vec<Log> {
    let oldest = count - kept.len() as u64;
    let from = from.max(oldest);
    let log = |earlier: u64| {
        let phases = kept.iter().skip((earlier - oldest) as usize).take(PHASES_IN_A_MESSAGE);
        Log { age_s: age.0.max(0.0), earlier, phases: phases.copied().collect(), ..Log::default() }
    };
    (from..count.max(from + 1)).step_by(PHASES_IN_A_MESSAGE).map(log).collect()
}

pub fn direction(writes: bool) -> &'static str {
    if writes { "write" } else { "read" }
}

fn as_direction<S: serde::Serializer>(writes: &bool, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(direction(*writes))
}

impl Log {
    pub(super) fn is_sound(&self) -> bool {
        (0.0..LONGEST_LIFE).contains(&self.age_s)
            && self.earlier < 1 << 60
            && self.phases.iter().all(LoggedPhase::is_sound)
    }

    /// Marks messages as a job's last.
    pub fn farewell(mut logs: Vec<Self>, exit_code: Option<i32>) -> Vec<Self> {
        logs.iter_mut().for_each(|log| log.is_farewell = true);
        let last = logs.last_mut().expect("there is always one");
        (last.is_last, last.exit_code) = (true, exit_code);
        logs
    }

    /// Keeps the latest `most`, or in a farewell all that the history takes.
    pub fn add_to(self, kept: &mut VecDeque<LoggedPhase>, count: &mut u64, most: usize) {
        if self.earlier != *count || self.replaces {
            kept.clear();
        }
        *count = self.earlier + self.phases.len() as u64;
        let most = if self.is_farewell { KEPT_PHASES } else { most };
        for phase in self.phases {
            kept.drain(..(kept.len() + 1).saturating_sub(most));
            kept.push_back(phase);
        }
    }
}

impl LoggedPhase {
    pub fn is_sound(&self) -> bool {
        let times = [self.start_s, self.end_s - self.start_s, self.wait_s];
        times.iter().all(|time| (0.0..LONGEST_LIFE).contains(time))
            && self.bytes > 0
            && self.potential.is_none_or(|rate| rate > 0.0)
    }

    pub fn seen(&self) -> Seen {
        let [start, end, wait] = [self.start_s, self.end_s, self.wait_s].map(Seconds);
        Seen { start, end, wait, bytes: self.bytes.into() }
    }
}

/// A timetable for a job's writes, which replaces any before it. With no slots, there is none.
#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct Slots {
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    #[prost(string, repeated, tag = "2")]
    pub targets: Vec<String>,
    /// From when this was sent, so that no clocks need agree.
    #[prost(double, tag = "3")]
    pub origin_s: f64,
    #[prost(double, tag = "4")]
    pub period_s: f64,
    #[prost(message, repeated, tag = "5")]
    pub slots: Vec<Slot>,
    #[prost(sint64, tag = "6")]
    pub first: i64,
    #[prost(double, tag = "7")]
    pub compute_s: f64,
    #[prost(double, tag = "8")]
    pub bytes: f64,
    #[prost(double, tag = "9")]
    pub full_bytes_per_s: f64,
    #[prost(double, optional, tag = "10")]
    pub max_wait_s: Option<f64>,
    #[prost(bool, tag = "11")]
    pub flush: bool,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct Slot {
    /// The start, the end and the rate of each transfer in turn.
    #[prost(double, repeated, tag = "1")]
    pub transfers: Vec<f64>,
}

impl Slots {
    pub fn of(timetable: &Timetable, now: Seconds) -> Self {
        let slot = |transfers: &Vec<Transfer>| Slot {
            transfers: transfers
                .iter()
                .flat_map(|it| [it.start_s, it.end_s, it.bytes_per_s])
                .collect(),
        };
        Self {
            origin_s: (timetable.origin - now).0,
            period_s: timetable.period.0,
            slots: timetable.slots.iter().map(slot).collect(),
            first: timetable.first,
            compute_s: timetable.compute.0,
            bytes: timetable.volume.0,
            full_bytes_per_s: timetable.full_rate.0,
            ..Self::default()
        }
    }

    /// For one node of a job.
    pub fn part(&self, share: f64) -> Self {
        let mut part = Self {
            bytes: self.bytes * share,
            full_bytes_per_s: self.full_bytes_per_s * share,
            ..self.clone()
        };
        part.slots
            .iter_mut()
            .flat_map(|slot| slot.transfers.iter_mut().skip(2).step_by(3))
            .for_each(|rate| *rate *= share);
        part
    }

    pub fn timetable(&self, now: Seconds) -> Option<Timetable> {
        let transfer = |it: &[f64]| Transfer { start_s: it[0], end_s: it[1], bytes_per_s: it[2] };
        let slot = |slot: &Slot| slot.transfers.chunks_exact(3).map(transfer).collect();
        let timetable = Timetable {
            origin: now + Seconds(self.origin_s),
            period: Seconds(self.period_s),
            slots: self.slots.iter().map(slot).collect(),
            compute: Seconds(self.compute_s),
            volume: Bytes(self.bytes),
            full_rate: Rate(self.full_bytes_per_s),
            first: self.first,
        };
        timetable.is_sound().then_some(timetable)
    }
}

/// An exception to a timetable.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Excuse {
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    /// A slot that the job will use no more of. With none, it has given the timetable up.
    #[prost(sint64, optional, tag = "2")]
    pub vacated: Option<i64>,
}

impl Excuse {
    pub fn new(serial: u64, notice: Notice) -> Self {
        Self { serial, vacated: if let Notice::Vacated(slot) = notice { Some(slot) } else { None } }
    }

    pub fn notice(self) -> Notice {
        self.vacated.map_or(Notice::GaveUp, Notice::Vacated)
    }
}
