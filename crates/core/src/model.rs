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
    /// Those moving data. With no coordination, storage is shared in proportion to them.
    pub processes: u32,
    /// The most that the job could use.
    pub demand: Rate,
}

/// A phase's size, and how far to trust it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// Given by the job.
    Told(Bytes),
    /// Taken from the job's earlier phases.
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

/// A burst of I/O in progress, as a policy sees it.
#[derive(Clone, Debug)]
pub struct Phase {
    pub job: JobId,
    pub targets: Arc<[TargetId]>,
    pub asked_at: Seconds,
    pub size: Size,
    pub moved: Bytes,
    pub processes: u32,
    /// The most that the job could use while it is active. Never zero.
    pub demand: Rate,
    /// What the phase's targets deliver together.
    pub bandwidth: Rate,
    /// How long the phase has been paused or capped.
    pub held: Seconds,
}

impl Phase {
    pub fn rate_alone(&self) -> Rate {
        self.demand.min(self.bandwidth)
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
