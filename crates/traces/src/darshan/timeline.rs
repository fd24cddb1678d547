//! When a job's bytes moved, in a fixed number of bins, and the phases that this shows.

use std::ops::Range;

use ebbtide_core::forecast::{Rhythm, Sample, Seen, read_series};
use ebbtide_core::{Bytes, Rate, Seconds};

const BINS: f64 = 8192.0;
const COARSE_BINS: f64 = 512.0;
/// A rhythm of reading or of writing is the job's only if it has this share of the bytes.
const LEAST_SHARE: f64 = 0.1;
/// The largest phases are kept: so many of a periodic job, and of any other.
const MOST_PHASES: (usize, usize) = (1000, 200);

#[derive(Clone, Copy, Default)]
struct Bin {
    bytes: f64,
    /// The change here in the bytes that long transfers put in each bin, and in their number.
    step: f64,
    spans: i64,
}

pub struct Timeline {
    width: f64,
    per_second: f64,
    /// Of reading, and of writing.
    bins: [Vec<Bin>; 2],
    pub bytes: f64,
}

impl Timeline {
    pub fn over(length: Seconds) -> Self {
        Self::binned(length, 1e-6)
    }

    pub fn binned(length: Seconds, width: f64) -> Self {
        let width = width.max(length.0 / BINS);
        let bins = vec![Bin::default(); (length.0 / width) as usize + 2];
        Self { width, per_second: 1.0 / width, bins: [bins.clone(), bins], bytes: 0.0 }
    }

    /// It takes the same time however many bins the transfer spans.
    pub fn add(&mut self, direction: usize, time: Range<f64>, bytes: f64) {
        if bytes <= 0.0 {
            return;
        }
        self.bytes += bytes;
        let bins = &mut self.bins[direction];
        let [from, to] = [time.start, time.end]
            .map(|it| (it * self.per_second).clamp(0.0, (bins.len() - 1) as f64));
        // A transfer that fills a bin exactly leaves no crumbs in its neighbours.
        let (first, last) = ((from + 1e-6) as usize, (to - 1e-6).max(0.0) as usize);
        if last <= first {
            bins[first].bytes += bytes;
            return;
        }
        let each = bytes / (to - from);
        bins[first].bytes += each * (first as f64 + 1.0 - from);
        bins[last].bytes += each * (to - last as f64);
        for (index, sign) in [(first + 1, 1), (last, -1)] {
            bins[index].step += each * sign as f64;
            bins[index].spans += sign;
        }
    }

    pub fn add_all(&mut self, other: &Self, delay: Seconds) {
        for direction in 0..2 {
            for Sample { start, end, rate } in other.samples(direction) {
                self.add(direction, (start + delay).0..(end + delay).0, (rate * (end - start)).0);
            }
        }
    }

    fn samples(&self, direction: usize) -> Vec<Sample> {
        let (mut each, mut spans, mut samples) = (0.0, 0, Vec::new());
        for (index, bin) in self.bins[direction].iter().enumerate() {
            spans += bin.spans;
            each = if spans == 0 { 0.0 } else { each + bin.step };
            let [start, end] = [index, index + 1].map(|it| Seconds(it as f64 * self.width));
            let rate = Rate((bin.bytes + each) / self.width);
            samples.extend((rate.0 > 0.0).then_some(Sample { start, end, rate }));
        }
        samples
    }

    /// From afar first, where the beat of single calls does not hide that of the phases.
    fn read(&self, samples: &[Sample]) -> (Vec<Seen>, Option<Rhythm>) {
        let read = |samples: &[Sample]| {
            let (phases, rhythm) = read_series(samples);
            // Bins make any three phases look even, and a beat may be that of a short stretch alone.
            let is_telling = |it: &Rhythm| {
                let span = phases[phases.len() - 1].start - phases[0].start;
                phases.len() > 3 && it.main.period * phases.len() as f64 > span * 0.6
            };
            let rhythm = rhythm.filter(is_telling);
            (phases, rhythm)
        };
        let length = Seconds(self.width * self.bins[0].len() as f64);
        let coarse = (self.bins[0].len() as f64 > 4.0 * COARSE_BINS).then(|| {
            let mut coarse = Self::binned(length, length.0 / COARSE_BINS);
            for it in samples {
                coarse.add(0, it.start.0..it.end.0, (it.rate * (it.end - it.start)).0);
            }
            // A period of a few such bins is better measured close up.
            let (phases, rhythm) = read(&coarse.samples(0));
            (phases, rhythm.filter(|it| it.main.period.0 > 8.0 * coarse.width))
        });
        coarse.filter(|(_, rhythm)| rhythm.is_some()).unwrap_or_else(|| read(samples))
    }

    /// The phases, which between them move `total`, and the period: that of writing if it has one.
    pub fn phases(&self, total: Bytes) -> (Vec<Seen>, Option<Seconds>) {
        let (mut all, mut period) = (Vec::new(), None);
        for direction in [1, 0] {
            let samples = self.samples(direction);
            let moved: Bytes = samples.iter().map(|it| it.rate * (it.end - it.start)).sum();
            let (phases, rhythm) = self.read(&samples);
            // What trickled between the phases is counted in them.
            let scale =
                moved / phases.iter().map(|it| it.bytes).sum::<Bytes>() * (total.0 / self.bytes);
            all.extend(phases.into_iter().map(|it| Seen { bytes: it.bytes * scale, ..it }));
            let rhythm = rhythm.filter(|_| moved.0 >= self.bytes * LEAST_SHARE);
            period = period.or(rhythm.map(|rhythm| rhythm.main.period));
        }
        (largest(all, if period.is_some() { MOST_PHASES.0 } else { MOST_PHASES.1 }), period)
    }
}

/// In order and apart. The bytes of phases that are left out go to the next one that is kept.
fn largest(mut phases: Vec<Seen>, most: usize) -> Vec<Seen> {
    phases.sort_by(|a, b| b.bytes.0.total_cmp(&a.bytes.0));
    let Some(biggest) = phases.first().map(|it| it.bytes) else { return phases };
    let least = phases
        .get(most)
        .map_or(Bytes::ZERO, |it| it.bytes)
        .max(biggest * 1e-3)
        .min(biggest * 0.999);
    phases.sort_by(|a, b| a.start.0.total_cmp(&b.start.0));
    let (mut kept, mut crumbs) = (Vec::<Seen>::new(), Bytes::ZERO);
    for phase in phases {
        crumbs += phase.bytes;
        match kept.last_mut() {
            _ if phase.bytes <= least => continue,
            Some(last) if phase.start < last.end => {
                (last.end, last.bytes) = (last.end.max(phase.end), last.bytes + crumbs);
            }
            _ => kept.push(Seen { bytes: crumbs, ..phase }),
        }
        crumbs = Bytes::ZERO;
    }
    kept.last_mut().into_iter().for_each(|last| last.bytes += crumbs);
    kept
}
