//! Attends to a malleable program: samples its times, follows its rhythm, and passes orders on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_control::node::FinishedPhase;
use ebbtide_core::Seconds;
use ebbtide_host::procfs::Threads;
use ebbtide_native::mailbox::{
    ORDER_LOAN, ORDER_OWN, ORDER_STOP, ResizeMailbox, ResizeOrder, failure,
};
use ebbtide_wire::{
    HostRanks, MOST_RANKS, MOST_SAMPLES, Ownership, Pace, Size, SizeOrder, SizeSample,
};

use crate::hints::ProfileRun;

/// A phase with less than this share of the last one's bytes is no checkpoint.
const MINOR: f64 = 0.4;

/// A large phase of writing.
#[derive(Clone, Copy)]
struct Checkpoint {
    iteration: u64,
    resizes: u32,
    phase: FinishedPhase,
}

#[derive(Default)]
pub struct Resizer {
    /// The sizes that are yet to be profiled, each for how long, and until when the one in hand is.
    survey: Option<(ProfileRun, Option<Seconds>)>,
    samples: BTreeMap<u32, SizeSample>,
    /// Where the phase in progress began.
    writing_since: Option<(u64, u32)>,
    last: Option<Checkpoint>,
    /// Iterations from one checkpoint to the next, as lately seen.
    cycles: VecDeque<u64>,
    /// What stretches really take, over what their usual iterations add up to.
    drag: Option<f64>,
    /// The order in hand, by the mailbox's number and the daemon's.
    order: Option<(u32, u64)>,
    answered: (u64, Option<String>),
    sent: Option<Size>,
}

impl Resizer {
    pub fn new(survey: Option<ProfileRun>) -> Self {
        Self { survey: survey.map(|survey| (survey, None)), ..Self::default() }
    }

    /// A new daemon knows nothing, and has given no order.
    pub fn start_over(&mut self) {
        (self.sent, self.order, self.answered) = Default::default();
    }

    pub fn samples(&self) -> Vec<SizeSample> {
        self.samples.values().copied().collect()
    }

    pub fn iterations_per_phase(&self) -> Option<u64> {
        let mut cycles = Vec::from(self.cycles.clone());
        cycles.sort_unstable();
        cycles.get(cycles.len().saturating_sub(1) / 2).copied().filter(|cycle| *cycle > 0)
    }

    pub fn obey(&mut self, mailbox: &ResizeMailbox, order: &SizeOrder) {
        let each = self.iteration_time(mailbox.size.load(SeqCst)).unwrap_or(Seconds::UNLIMITED);
        let span = order.work_s.map_or(0, |work| (Seconds(work) / each).ceil().max(1.0) as u64);
        let iteration = mailbox.iteration.load(Relaxed);
        // A trial may run through a phase, but a shift must be over before it.
        let back_by = self.next_checkpoint().filter(|at| *at > iteration.saturating_add(span));
        let places =
            order.places.iter().map(|it| format!("{} 0 {}\n", it.host, it.ranks)).collect();
        let kind = if order.ownership() == Ownership::Own { ORDER_OWN } else { ORDER_LOAN };
        let (size, at, back_by) = (order.size, order.at, back_by.unwrap_or(0));
        self.order = Some((
            mailbox.give(&ResizeOrder { kind, size, at, span, back_by, places }),
            order.serial,
        ));
    }

    /// Returns what the daemon is to hear, if anything is new.
    pub fn step(
        &mut self,
        now: Seconds,
        mailbox: &ResizeMailbox,
        threads: &dyn Threads,
        is_writing: bool,
        written: Option<FinishedPhase>,
    ) -> Option<Size> {
        let owner = mailbox.owner.load(SeqCst);
        if owner == 0 && self.sent.is_none() && self.samples.is_empty() {
            return None;
        }
        if let Some((_, serial)) =
            self.order.take_if(|(own, _)| mailbox.answered.load(SeqCst) == *own)
        {
            self.answered = (serial, failure(mailbox.verdict.load(SeqCst)).map(String::from));
        }
        let is_alive = owner != 0 && (is_writing || threads.is_alive(owner, owner));
        let size = if is_alive { mailbox.size.load(SeqCst).min(MOST_RANKS) } else { 0 };
        self.sample(mailbox, size);
        if is_writing {
            self.writing_since
                .get_or_insert((mailbox.iteration.load(Relaxed), mailbox.resizes.load(SeqCst)));
        }
        if let Some((since, phase)) = self.writing_since.take_if(|_| !is_writing).zip(written) {
            self.note(size, Checkpoint { iteration: since.0, resizes: since.1, phase }, mailbox);
        }
        if size > 0 {
            self.go_on_surveying(now, mailbox, size);
        }
        let most =
            if self.survey.is_some() || size == 0 { 0 } else { mailbox.max_size.load(SeqCst) };
        let gist = Size {
            size,
            own_size: mailbox.own_size.load(SeqCst).clamp(1, MOST_RANKS),
            max_size: most.min(MOST_RANKS),
            resizes: mailbox.resizes.load(SeqCst),
            answered: self.answered.0,
            // Only which sizes are known, since the times change all the while.
            samples: self
                .samples
                .keys()
                .map(|&size| SizeSample { size, ..SizeSample::default() })
                .collect(),
            ..Size::default()
        };
        let before = self.sent.replace(gist.clone());
        (before.as_ref() != Some(&gist) || written.is_some()).then(|| Size {
            is_first: before.is_none(),
            placement: mailbox.placement().lines().filter_map(host_ranks).take(200).collect(),
            samples: self.samples(),
            last_resize_s: Seconds::from_nanos(mailbox.resize_ns.load(SeqCst)).0.min(1e6),
            failure: self.answered.1.clone(),
            pace: self.pace(mailbox, size),
            ..gist
        })
    }

    fn sample(&mut self, mailbox: &ResizeMailbox, size: u32) {
        let [all, compute] = [&mailbox.iteration_ns, &mailbox.compute_ns]
            .map(|it| Seconds::from_nanos(it.load(SeqCst)).0);
        // A program that does not mark the end of its computing is taken to do nothing else.
        let compute_s = if compute > 0.0 { compute.min(all) } else { all };
        let io_s = self.samples.get(&size).and_then(|old| old.io_s);
        let sample = SizeSample { size, compute_s, communication_s: all - compute_s, io_s };
        let has_room = self.samples.len() < MOST_SAMPLES || self.samples.contains_key(&size);
        if all > 0.0 && sample.is_sound() && mailbox.size.load(SeqCst) == size && has_room {
            self.samples.insert(size, sample);
        }
    }

    fn note(&mut self, size: u32, new: Checkpoint, mailbox: &ResizeMailbox) {
        if self.last.is_some_and(|last| (new.phase.bytes as f64) < last.phase.bytes as f64 * MINOR)
        {
            return;
        }
        let old = self.last.replace(new).filter(|old| old.iteration < new.iteration);
        // Programs mostly write their first checkpoint one cycle in.
        let cycle =
            old.map_or(new.iteration.saturating_add(1), |old| new.iteration - old.iteration);
        self.cycles.truncate(if old.is_some() && self.drag.is_some() { 2 } else { 0 });
        self.cycles.push_front(cycle);
        let usual = self.iteration_time(size).map(|each| each * cycle as f64);
        if let Some((old, usual)) = old.zip(usual) {
            let drag = (new.phase.start - old.phase.end) / usual * self.drag.unwrap_or(1.0);
            let is_plain =
                old.resizes == new.resizes && mailbox.resizes.load(SeqCst) == new.resizes;
            self.drag =
                Some(if is_plain { drag.clamp(0.5, 2.0) } else { self.drag.unwrap_or(1.0) });
        }
        if let Some(sample) =
            self.samples.get_mut(&size).filter(|_| mailbox.resizes.load(SeqCst) == new.resizes)
        {
            // Sharing the storage slows a phase without its waiting, so a quicker one counts for more.
            let busy = (new.phase.end - new.phase.start - new.phase.wait).0.max(0.0);
            sample.io_s = Some(sample.io_s.map_or(busy, |old| busy.min(old * 1.1)));
        }
    }

    fn iteration_time(&self, size: u32) -> Option<Seconds> {
        let sample = self.samples.get(&size)?;
        Some(Seconds(sample.compute_s + sample.communication_s) * self.drag.unwrap_or(1.0))
    }

    fn next_checkpoint(&self) -> Option<u64> {
        self.last?.iteration.checked_add(self.iterations_per_phase()?)
    }

    fn pace(&self, mailbox: &ResizeMailbox, size: u32) -> Option<Pace> {
        let (each, phase) = (self.iteration_time(size)?.0, self.last?.phase);
        let left = self.next_checkpoint()?.checked_sub(mailbox.iteration.load(Relaxed))?;
        let busy = (phase.end - phase.start - phase.wait).0.max(0.0);
        let pace = Pace {
            pause_s: each * self.iterations_per_phase()? as f64,
            duration_s: self.samples[&size].io_s.unwrap_or(busy),
            next_s: if self.writing_since.is_some() { 0.0 } else { each * (left as f64 + 0.5) },
        };
        Some(pace).filter(|it| (1e-3..1e9).contains(&it.pause_s) && it.next_s < 1e9)
    }

    /// Each size is kept until it has been timed and its time is up, and then the job is stopped.
    fn go_on_surveying(&mut self, now: Seconds, mailbox: &ResizeMailbox, size: u32) {
        let Some((survey, until)) = &mut self.survey else { return };
        if self.order.is_some() || self.writing_since.is_some() {
            return;
        }
        let most = mailbox.max_size.load(SeqCst);
        let sizes = survey.sizes.get_or_insert_with(|| {
            let doublings = std::iter::successors(Some(1_u32), |size| size.checked_mul(2));
            doublings.take_while(|size| *size < most).chain([most]).collect()
        });
        if sizes.first() == Some(&size) {
            if now < *until.get_or_insert(now + Seconds(survey.each_s))
                || !self.samples.contains_key(&size)
            {
                return;
            }
            (*until, _) = (None, sizes.remove(0));
        } else if !sizes.is_empty() && self.answered.1.take().is_some() {
            sizes.remove(0);
        }
        let order = match sizes.first() {
            Some(&size) => ResizeOrder { kind: ORDER_OWN, size, ..ResizeOrder::default() },
            None => ResizeOrder { kind: ORDER_STOP, ..ResizeOrder::default() },
        };
        self.order = Some((mailbox.give(&order), 0));
    }
}

fn host_ranks(line: &str) -> Option<HostRanks> {
    let [host, cores, ranks] = Vec::from_iter(line.split(' '))[..] else { return None };
    let [cores, ranks] =
        [cores, ranks].map(|it| it.parse().ok().filter(|count| *count <= MOST_RANKS));
    Some(HostRanks { host: host.into(), cores: cores?, ranks: ranks? }).filter(|_| host.len() <= 64)
}
