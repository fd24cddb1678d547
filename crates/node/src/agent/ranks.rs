//! Reads what a job's MPI ranks, and its callers of `ebbtide.h`, say that they are doing.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_control::node::RankActivity;
use ebbtide_core::Seconds;
use ebbtide_host::procfs::Threads;
use ebbtide_native::layout::*;

/// A thread that has been told to go ahead keeps the turn for this long before its first byte.
const GETTING_STARTED: Seconds = Seconds(0.03);
/// A call that has lasted this long during a pause is taken to be waiting for it to end.
const STUCK: Seconds = Seconds(0.02);
const REAP_EVERY: Seconds = Seconds(0.25);

/// All that one look at the ranks finds.
#[derive(Default)]
pub struct RankStates {
    pub channels: BTreeMap<Channel, RankActivity>,
    /// Threads that call MPI.
    pub ranks: u32,
    /// Their mean time in communication, and in MPI-IO, since the last look.
    pub talking: Seconds,
    pub in_files: Seconds,
}

#[derive(Default)]
pub struct Ranks {
    /// Each slot's nanoseconds of communication and of MPI-IO, as last seen.
    totals: Vec<[u64; 2]>,
    reaped_at: Seconds,
}

impl Ranks {
    pub fn read(&mut self, now: Seconds, job: &Job, threads: &dyn Threads) -> RankStates {
        let mut rank_states = RankStates::default();
        // Read first: a thread sets its state before it adds to these.
        let intents = job.intents.iter().zip(0..).filter(|_| !job.used_ranks().is_empty());
        for (intent, channel) in intents.filter_map(|(it, i)| Some((it, scheduled(i)?))) {
            let [announced, deferred, stated] =
                [&intent.announced, &intent.deferred, &intent.stated].map(|sum| sum.load(SeqCst));
            let asked = intent.asked.load(SeqCst);
            if (announced, stated, asked) != (0, 0, 0) {
                let rank_activity =
                    RankActivity { announced, deferred, stated, asked, ..RankActivity::default() };
                rank_states.channels.insert(channel, rank_activity);
            }
        }
        let ranks = job.used_ranks();
        self.totals.resize(ranks.len().max(self.totals.len()), [0; 2]);
        if now - self.reaped_at >= REAP_EVERY {
            self.reaped_at = now;
            ranks.iter().for_each(|rank| free_if_dead(rank, threads));
        }
        for (rank, totals) in ranks.iter().zip(&mut self.totals) {
            let state = rank.state.load(SeqCst);
            rank_states.note_step(now, rank, threads);
            rank_states.note_call(rank, state);
            let (before, spent) = (*totals, time_spent(now, rank, state));
            *totals = [0, 1].map(|kind| before[kind].max(spent[kind]));
            rank_states.talking += Seconds::from_nanos(totals[0] - before[0]);
            rank_states.in_files += Seconds::from_nanos(totals[1] - before[1]);
            rank_states.ranks += u32::from(state & RANK_USES_MPI != 0);
        }
        let count = f64::from(rank_states.ranks.max(1));
        (rank_states.talking, rank_states.in_files) =
            (rank_states.talking / count, rank_states.in_files / count);
        rank_states
    }
}

/// Has the ranks that are spinning for the sake of a paused channel sleep instead.
pub fn signal_pause(now: Seconds, job: &Job, threads: &dyn Threads, paused: Channel) {
    for rank in job.used_ranks() {
        let state = rank.state.load(SeqCst);
        let is_concerned = state & RANK_DOING == RANK_AT_BARRIER
            || scheduled(rank.channel.load(Relaxed)).and_then(Channel::target) == paused.target();
        if state & (RANK_CAN_SLEEP | RANK_SIGNALLED) == RANK_CAN_SLEEP
            && is_concerned
            && now - Seconds::from_nanos(rank.entered_at.load(Relaxed)) >= STUCK
            && threads.state(rank.pid.load(Relaxed), rank.tid.load(Relaxed)) == Some('R')
        {
            rank.signal_pause(state, paused);
        }
    }
}

fn scheduled(index: u32) -> Option<Channel> {
    Channel::from_index(index as usize).filter(|channel| channel.target().is_some())
}

/// In communication and in MPI-IO, counting the call in progress.
fn time_spent(now: Seconds, rank: &Rank, state: u32) -> [u64; 2] {
    let mut totals = [&rank.talking_ns, &rank.file_ns].map(|total| total.load(Relaxed));
    let entered_at = rank.entered_at.load(Relaxed);
    if state & RANK_DOING != 0 && rank.state.load(SeqCst) & RANK_DOING != 0 {
        let total = &mut totals[usize::from(state & RANK_DOING == RANK_IN_FILE)];
        *total = total.saturating_add(now.nanos().saturating_sub(entered_at));
    }
    totals
}

fn free_if_dead(rank: &Rank, threads: &dyn Threads) {
    let (pid, tid) = (rank.pid.load(Relaxed), rank.tid.load(Relaxed));
    if pid != 0 && tid != 0 && !threads.is_alive(pid, tid) {
        for field in [&rank.state, &rank.step, &rank.pid, &rank.tid] {
            field.store(0, SeqCst);
        }
    }
}

impl RankStates {
    fn note_step(&mut self, now: Seconds, rank: &Rank, threads: &dyn Threads) {
        let step = rank.step.load(SeqCst);
        let Some(channel) = scheduled(rank.step_channel.load(Relaxed)).filter(|_| step != 0) else {
            return;
        };
        let rank_activity = self.channels.entry(channel).or_default();
        let is_fresh = now - Seconds::from_nanos(rank.step_at.load(Relaxed)) < GETTING_STARTED;
        let is_awake = || {
            let state = threads.state(rank.pid.load(Relaxed), rank.tid.load(Relaxed));
            matches!(state, Some('R' | 'S' | 'D' | 'I'))
        };
        let asks = match step {
            STEP_ASKING => is_fresh || is_awake(),
            _ => is_fresh && step >= STEP_WORKING,
        };
        rank_activity.asking += u32::from(asks);
        rank_activity.in_step |= step >= STEP_INFORMED;
        rank_activity.between_steps |= step == STEP_BETWEEN;
        rank_activity.unbroken |= step == STEP_UNBROKEN;
    }

    fn note_call(&mut self, rank: &Rank, state: u32) {
        let channel = scheduled(rank.channel.load(Relaxed));
        let Some(channel) = channel.filter(|_| state & RANK_DOING == RANK_IN_FILE) else { return };
        let rank_activity = self.channels.entry(channel).or_default();
        rank_activity.inside += 1;
        rank_activity.inside_bytes =
            rank_activity.inside_bytes.saturating_add(rank.bytes.load(Relaxed));
        let parties = Some(rank.parties.load(Relaxed)).filter(|parties| *parties > 0);
        rank_activity.parties = rank_activity.parties.into_iter().chain(parties).min();
    }
}
