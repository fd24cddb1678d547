//! Turns a job's log of phases and its timetable into messages, and back.

use std::collections::VecDeque;

use ebbtide_core::Seconds;
use ebbtide_core::forecast::Seen;
use ebbtide_core::periodic::{Notice, Timetable};
use ebbtide_core::plan::Transfer;
use ebbtide_core::text::stable_hash;
use ebbtide_core::{Bytes, Rate};

use crate::{Log, LoggedPhase, Slot, SlotRelease, Slots};

/// Of a job's latest phases, in history.
pub const KEPT_PHASES: usize = 1000;
/// Of a running job's, in a daemon.
pub const REMEMBERED_PHASES: usize = 128;
const PHASES_IN_A_MESSAGE: usize = 200;
/// Longer than any job runs, in seconds.
const LONGEST_LIFE: f64 = 1e10;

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

pub(crate) fn as_direction<S: serde::Serializer>(writes: &bool, out: S) -> Result<S::Ok, S::Error> {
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

impl SlotRelease {
    pub fn new(serial: u64, notice: Notice) -> Self {
        Self { serial, vacated: if let Notice::Vacated(slot) = notice { Some(slot) } else { None } }
    }

    pub fn notice(self) -> Notice {
        self.vacated.map_or(Notice::GaveUp, Notice::Vacated)
    }
}
