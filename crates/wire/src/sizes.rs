//! Checks the messages about malleable jobs.

use ebbtide_core::Seconds;
use ebbtide_core::elastic::Sample;

use crate::{Size, SizeSample};

pub const MOST_SAMPLES: usize = 64;
pub const MOST_RANKS: u32 = 1 << 20;

fn is_time(time: f64) -> bool {
    (0.0..1e10).contains(&time)
}

impl SizeSample {
    pub fn is_sound(&self) -> bool {
        (1..=MOST_RANKS).contains(&self.size)
            && [self.compute_s, self.communication_s, self.io_s.unwrap_or(0.0)]
                .into_iter()
                .all(is_time)
    }

    pub fn sample(&self) -> Sample {
        let [compute, communication] = [self.compute_s, self.communication_s].map(Seconds);
        Sample { size: self.size, compute, communication, io: self.io_s.map(Seconds) }
    }

    pub fn of(sample: &Sample) -> Self {
        let (compute_s, communication_s) = (sample.compute.0, sample.communication.0);
        Self { size: sample.size, compute_s, communication_s, io_s: sample.io.map(|io| io.0) }
    }
}

impl Size {
    pub(super) fn is_sound(&self) -> bool {
        let counts =
            self.placement.iter().flat_map(|host_ranks| [host_ranks.cores, host_ranks.ranks]);
        let pace = self.pace.iter().flat_map(|it| [it.pause_s - 1e-6, it.duration_s, it.next_s]);
        counts.chain([self.size, self.own_size, self.max_size]).all(|count| count <= MOST_RANKS)
            && pace.chain([self.last_resize_s]).all(is_time)
            && self.samples.len() <= MOST_SAMPLES
            && self.samples.iter().all(SizeSample::is_sound)
    }
}
