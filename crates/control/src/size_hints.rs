//! What a job says of its phase, and how far the Scheduler is to believe it.

use ebbtide_core::{Bytes, Event, JobId, Seconds};

use ebbtide_wire::Report;

/// A step keeps its turn for this long at most, so that it is no lock.
const LONGEST_STEP: Seconds = Seconds(10.0);
/// A call that makes the phase this many times larger is what the phase is about.
const DOMINANT: u64 = 4;

#[derive(Default)]
pub struct SizeHints {
    /// From the command line.
    given: Option<Bytes>,
    stated: u64,
    announced: u64,
    /// More calls came once the first were well under way, so calls don't tell the phase's size.
    pub is_piecemeal: bool,
    was_piecemeal: bool,
    unbroken_since: Option<Seconds>,
    /// What the Scheduler has been told.
    told: (StatedSize, bool),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum StatedSize {
    #[default]
    None,
    /// From the command line or through `ebbtide.h`, and so perhaps wrong.
    Hint(Bytes),
    /// The size of the MPI-IO calls under way.
    Fact(Bytes),
}

impl SizeHints {
    /// `was_piecemeal` is of the job's last phase.
    pub fn new(given: Option<Bytes>, was_piecemeal: bool) -> Self {
        Self { given, was_piecemeal, ..Self::default() }
    }

    pub fn update(&mut self, now: Seconds, report: &Report) {
        // A drain announces all that is pending, so it is not piecemeal when more comes.
        if report.announced > self.announced && self.announced > 0 && report.due_in_s.is_none() {
            let is_dominant = report.moved <= report.announced / DOMINANT;
            self.is_piecemeal =
                !is_dominant && (self.is_piecemeal || report.moved >= self.announced / 2);
        }
        (self.stated, self.announced) = (report.stated, report.announced);
        self.unbroken_since = report.unbroken.then(|| self.unbroken_since.unwrap_or(now));
    }

    fn claim(&self) -> StatedSize {
        let known = |bytes: u64| (bytes > 0).then_some(Bytes::from(bytes));
        let is_whole = !self.is_piecemeal && !self.was_piecemeal;
        let fact = known(self.announced).filter(|_| is_whole).map(StatedSize::Fact);
        known(self.stated).or(self.given).map(StatedSize::Hint).or(fact).unwrap_or_default()
    }

    /// The size to begin the phase with. A hint follows as an event.
    pub fn first_size(&mut self) -> Option<Bytes> {
        let fact = if let StatedSize::Fact(bytes) = self.claim() { Some(bytes) } else { None };
        self.told.0 = fact.map_or(StatedSize::None, StatedSize::Fact);
        fact
    }

    /// What has changed since the Scheduler was last told.
    pub fn events(&mut self, now: Seconds, job: JobId) -> impl Iterator<Item = Event> + use<> {
        let pinned = self.unbroken_since.is_some_and(|since| now - since < LONGEST_STEP);
        let claim = self.claim();
        let (told_claim, told_pinned) = std::mem::replace(&mut self.told, (claim, pinned));
        let sized = (claim != told_claim).then_some(match claim {
            StatedSize::None => Event::Sized { job, bytes: None },
            StatedSize::Hint(bytes) => Event::Hinted { job, bytes },
            StatedSize::Fact(bytes) => Event::Sized { job, bytes: Some(bytes) },
        });
        sized.into_iter().chain((pinned != told_pinned).then_some(Event::Pinned { job, pinned }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size believed after each report of bytes announced and moved.
    fn sizes(mut size_hints: SizeHints, reports: &[(u64, u64)]) -> Vec<Option<f64>> {
        let believe = |&(announced, moved)| {
            size_hints.update(Seconds::ZERO, &Report { announced, moved, ..Report::default() });
            match size_hints.claim() {
                StatedSize::None => None,
                StatedSize::Hint(bytes) | StatedSize::Fact(bytes) => Some(bytes.0),
            }
        };
        reports.iter().map(believe).collect()
    }

    #[test]
    fn calls_give_the_size_unless_they_come_piecemeal() {
        let fresh = || SizeHints::new(None, false);
        assert_eq!(sizes(fresh(), &[(50, 0), (100, 5)]), [Some(50.0), Some(100.0)]);
        assert_eq!(
            sizes(fresh(), &[(10, 1), (20, 10), (900, 20)]),
            [Some(10.0), None, Some(900.0)]
        );
        assert_eq!(sizes(fresh(), &[(10, 1), (90, 85)]), [Some(10.0), None]);
        assert_eq!(sizes(SizeHints::new(None, true), &[(10, 1)]), [None]);
        assert_eq!(sizes(SizeHints::new(Some(Bytes(7.0)), true), &[(10, 1)]), [Some(7.0)]);
    }

    #[test]
    fn a_step_is_no_lock() {
        let mut size_hints = SizeHints::default();
        let pins = [0.0, 9.0, 11.0].map(|now| {
            size_hints.update(Seconds(now), &Report { unbroken: true, ..Report::default() });
            size_hints
                .events(Seconds(now), JobId(0))
                .next()
                .map(|it| matches!(it, Event::Pinned { pinned: true, .. }))
        });
        assert_eq!(pins, [Some(true), None, Some(false)]);
    }
}
