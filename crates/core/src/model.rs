//! The things that the Scheduler reasons about.

use std::sync::Arc;

use crate::units::{Bytes, Rate, Seconds};

/// Chosen by the caller. Keep ids small and dense: they index vectors. Ties go to the lower id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u32);

/// A file system, burst buffer node or object server. Small and dense, like [`JobId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetId(pub u32);

impl JobId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl TargetId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The entry at `index`, after growing the vector with defaults as far as needed.
pub(crate) fn grown<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if items.len() <= index {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

/// What a job says when a phase begins.
#[derive(Clone, Debug)]
pub struct Request {
    /// The phase's bytes are spread evenly over these. Not empty, and without repeats.
    pub targets: Arc<[TargetId]>,
    /// The size, if the job knows it.
    pub bytes: Option<Bytes>,
    /// If given, the phase can be interrupted only after each stretch of this many bytes.
    pub round: Option<Bytes>,
    /// Those that the job occupies.
    pub nodes: u32,
    /// Those moving data. With no coordination, storage is shared in proportion to them.
    pub processes: u32,
    /// The most that the job could use.
    pub demand: Rate,
}

/// A phase's size, and how far to trust it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// Known for certain, as that of an MPI-IO call is.
    Told(Bytes),
    /// Taken from the job's earlier phases, or from a hint. It may be far off.
    Forecast(Bytes),
    /// Nothing is known. The guess doubles whenever the phase outgrows it.
    Guess(Bytes),
}

impl Size {
    pub fn bytes(self) -> Bytes {
        let (Self::Told(bytes) | Self::Forecast(bytes) | Self::Guess(bytes)) = self;
        bytes
    }

    pub fn is_guess(self) -> bool {
        matches!(self, Self::Guess(_))
    }

    /// The progress at which this size has proved wrong.
    pub(crate) fn outgrown_at(self) -> Bytes {
        if self.is_guess() { self.bytes() } else { self.bytes() * 1.25 }
    }
}

/// What a job had done by the time that its current phase began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Past {
    pub started_at: Seconds,
    /// When its last phase ended, or else when it started.
    pub computing_since: Seconds,
    /// All time outside phases.
    pub computed: Seconds,
    pub phases: u64,
    pub moved: Bytes,
    /// What those phases would have taken alone.
    pub io_alone: Seconds,
}

impl Past {
    pub(crate) fn starting(at: Seconds) -> Self {
        Self { started_at: at, computing_since: at, ..Self::default() }
    }

    /// The past that follows a phase which ended at `at`.
    pub(crate) fn after(phase: &Phase, at: Seconds) -> Self {
        Self {
            computing_since: at,
            phases: phase.past.phases + 1,
            moved: phase.past.moved + phase.moved,
            io_alone: phase.past.io_alone + phase.moved / phase.rate_alone(),
            ..phase.past
        }
    }
}

/// A burst of I/O in progress, as a policy sees it.
#[derive(Clone, Debug)]
pub struct Phase {
    pub job: JobId,
    pub targets: Arc<[TargetId]>,
    pub asked_at: Seconds,
    pub size: Size,
    pub moved: Bytes,
    pub nodes: u32,
    pub processes: u32,
    /// The most that the job could use while it is active. Never zero.
    pub demand: Rate,
    /// What the phase's targets deliver together.
    pub bandwidth: Rate,
    /// How long the phase has been paused or capped.
    pub held: Seconds,
    pub past: Past,
}

impl Phase {
    pub fn rate_alone(&self) -> Rate {
        self.demand.min(self.bandwidth)
    }

    pub fn rate_under(&self, grant: Grant) -> Rate {
        grant.rate(self.rate_alone())
    }

    pub fn time_alone(&self) -> Seconds {
        self.size.bytes() / self.rate_alone()
    }

    /// A phase of unknown size is not taken to be nearly done just because it nears its guess.
    pub fn bytes_left(&self) -> Bytes {
        match self.size {
            Size::Guess(bytes) => bytes,
            known => (known.bytes() - self.moved).max(Bytes::ZERO),
        }
    }

    pub fn time_left_alone(&self) -> Seconds {
        self.bytes_left() / self.rate_alone()
    }

    /// The job's life so far, over the time that the same work takes alone.
    pub fn dilation(&self, now: Seconds) -> f64 {
        let alone = self.past.computed + self.past.io_alone + self.moved / self.rate_alone();
        ((now - self.past.started_at) / alone).max(1.0)
    }

    /// The job's mean time for an iteration alone, counting this one.
    pub fn period(&self) -> Seconds {
        (self.past.computed + self.past.io_alone + self.time_alone())
            / (self.past.phases + 1) as f64
    }

    /// How much computing the job has done for each byte, counting this phase's bytes.
    pub fn node_seconds_per_byte(&self) -> f64 {
        f64::from(self.nodes) * self.past.computed.0 / (self.past.moved + self.size.bytes()).0
    }
}

/// How fast a phase may go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grant {
    /// As fast as it can.
    Open,
    /// No faster than this, over all its targets.
    Limit(Rate),
    /// Not at all, for now.
    Hold,
}

impl Grant {
    /// What it lets through, of a flow that would go at `most`.
    pub fn rate(self, most: Rate) -> Rate {
        match self {
            Self::Open => most,
            Self::Limit(rate) => rate,
            Self::Hold => Rate::ZERO,
        }
    }

    /// For each of so many equal parts.
    #[must_use]
    pub fn part(self, parts: f64) -> Self {
        if let Self::Limit(rate) = self { Self::Limit(rate / parts) } else { self }
    }
}
