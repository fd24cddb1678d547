//! What agents have done so far, and the sum of several.

use std::collections::VecDeque;

use ebbtide_core::Seconds;

use ebbtide_wire::{Log, LoggedPhase, MOST_STREAMS, Totals, Usage, logs_of};

/// Phases of different nodes are one if they are no further apart than this.
const QUIET: f64 = 0.4;

#[derive(Clone, Default)]
pub struct AgentRecord {
    pub totals: Totals,
    pub usage: Vec<Usage>,
    totalled_at: Seconds,
    started_at: Seconds,
    phases: VecDeque<LoggedPhase>,
    count: u64,
    exit_code: Option<i32>,
}

impl AgentRecord {
    pub fn new(now: Seconds) -> Self {
        Self { started_at: now, ..Self::default() }
    }

    pub fn take_totals(&mut self, now: Seconds, totals: Totals) {
        (self.totals, self.totalled_at) = (totals, now);
    }

    pub fn take_log(&mut self, now: Seconds, log: Log, most: usize) {
        (self.started_at, self.exit_code) = (now - Seconds(log.age_s), log.exit_code);
        log.add_to(&mut self.phases, &mut self.count, most);
    }

    /// What its last phase of writing moved.
    pub fn last_written(&self) -> u64 {
        self.phases.iter().rfind(|phase| phase.writes).map_or(0, |phase| phase.bytes)
    }

    /// Bytes add up. Times are those of the node with most to show, since nodes run side by side.
    pub fn totals<'a>(all: impl Iterator<Item = &'a Self>, now: Seconds) -> Totals {
        all.fold(Totals::default(), |sum, record| {
            let own = record.totals;
            let io = |totals: &Totals| totals.times.map(|times| times.io_s);
            let left = own.time_left_s.map(|left| left - (now - record.totalled_at).0);
            Totals {
                bytes_written: sum.bytes_written.saturating_add(own.bytes_written),
                bytes_read: sum.bytes_read.saturating_add(own.bytes_read),
                wait_ns: sum.wait_ns.max(own.wait_ns),
                earlier_bytes_written: sum
                    .earlier_bytes_written
                    .saturating_add(own.earlier_bytes_written),
                earlier_bytes_read: sum.earlier_bytes_read.saturating_add(own.earlier_bytes_read),
                earlier_wait_ns: sum.earlier_wait_ns.max(own.earlier_wait_ns),
                limited_ns: sum.limited_ns.max(own.limited_ns),
                earlier_limited_ns: sum.earlier_limited_ns.max(own.earlier_limited_ns),
                pending_bytes: sum.pending_bytes.saturating_add(own.pending_bytes),
                absorbed_bytes: sum.absorbed_bytes.saturating_add(own.absorbed_bytes),
                time_left_s: sum.time_left_s.into_iter().chain(left).reduce(f64::min),
                ..if io(&own) >= io(&sum) { own } else { sum }
            }
        })
    }

    /// By file system.
    pub fn usage<'a>(all: impl Iterator<Item = &'a Self>) -> Vec<Usage> {
        let mut sums: Vec<Usage> = Vec::new();
        for usage in all.flat_map(|record| &record.usage) {
            match sums.iter_mut().find(|sum| sum.filesystem == usage.filesystem) {
                Some(sum) => sum.add_beside(usage),
                None => sums.push(usage.clone()),
            }
        }
        sums.truncate(MOST_STREAMS);
        sums
    }

    pub fn sum<'a>(all: impl Iterator<Item = &'a Self> + Clone, now: Seconds) -> Self {
        let started_at = all.clone().map(|record| record.started_at).fold(now, Seconds::min);
        // An agent that has dropped its early phases would make the job's look small.
        let clipped = all.clone().filter(|record| record.count > record.phases.len() as u64);
        let horizon = clipped
            .filter_map(|it| Some((it.started_at - started_at).0 + it.phases.front()?.start_s));
        let horizon = horizon.fold(0.0, f64::max);
        let mut parts = Vec::from_iter(all.clone().flat_map(|record| {
            let shift = (record.started_at - started_at).0;
            record.phases.iter().map(move |it| LoggedPhase {
                start_s: it.start_s + shift,
                end_s: it.end_s + shift,
                ..*it
            })
        }));
        parts.retain(|part| part.end_s >= horizon);
        parts.sort_by(|a, b| {
            (a.writes, a.target).cmp(&(b.writes, b.target)).then(a.start_s.total_cmp(&b.start_s))
        });
        parts.dedup_by(|next, phase| {
            let is_same = (next.writes, next.target) == (phase.writes, phase.target)
                && next.start_s < phase.end_s + QUIET;
            if is_same {
                (phase.end_s, phase.wait_s) =
                    (phase.end_s.max(next.end_s), phase.wait_s.max(next.wait_s));
                phase.bytes = phase.bytes.saturating_add(next.bytes);
                phase.processes = phase.processes.saturating_add(next.processes);
                phase.potential = phase.potential.zip(next.potential).map(|(a, b)| a + b);
                phase.cached &= next.cached;
            }
            is_same
        });
        parts.sort_by(|a, b| a.end_s.total_cmp(&b.end_s));
        let dropped =
            all.clone().map(|record| record.count - record.phases.len() as u64).max().unwrap_or(0);
        let codes = all.clone().filter_map(|record| record.exit_code);
        Self {
            usage: Self::usage(all.clone()),
            totals: Totals { time_left_s: None, ..Self::totals(all, now) },
            totalled_at: now,
            started_at,
            count: dropped.saturating_add(parts.len() as u64),
            phases: parts.split_off(parts.len().saturating_sub(ebbtide_wire::KEPT_PHASES)).into(),
            exit_code: codes.max_by_key(|code| *code != 0),
        }
    }

    /// Messages that replace whatever log came before.
    pub fn logs(&self, now: Seconds, is_last: bool) -> Vec<Log> {
        let most = if is_last { self.phases.len() } else { ebbtide_wire::REMEMBERED_PHASES };
        let from = self.count - self.phases.len().min(most) as u64;
        let mut logs = logs_of(&self.phases, self.count, from, now - self.started_at);
        logs[0].replaces = true;
        if is_last { Log::farewell(logs, self.exit_code) } else { logs }
    }
}
