//! Tells which of the bytes that a job has announced belong to its current phase.

/// What the ranks say of one channel at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct RankActivity {
    /// Running sums that may wrap.
    pub announced: u64,
    pub deferred: u64,
    pub stated: u64,
    pub asked: u32,
    /// The ranks in an MPI-IO call, and their bytes.
    pub inside: u32,
    pub inside_bytes: u64,
    /// The size of the smallest collective among those calls.
    pub parties: Option<u32>,
    /// Threads that want the turn for a step that has not begun to move.
    pub asking: u32,
    pub in_step: bool,
    pub between_steps: bool,
    pub unbroken: bool,
}

#[derive(Default)]
pub struct Announcements {
    seen: RankActivity,
    moved: u64,
    /// Through MPI-IO. More calls may follow in the same phase.
    pub announced: u64,
    /// The part of that which may move after its call has returned.
    deferred: u64,
    /// Through `ebbtide.h`, for the whole phase.
    pub stated: u64,
}

impl Announcements {
    pub fn update(&mut self, rank_activity: RankActivity) {
        // A call that fails takes its bytes back.
        let add = |sum: &mut u64, new: u64, old: u64| {
            *sum = sum.saturating_add_signed(new.wrapping_sub(old) as i64);
        };
        add(&mut self.announced, rank_activity.announced, self.seen.announced);
        add(&mut self.deferred, rank_activity.deferred, self.seen.deferred);
        add(&mut self.stated, rank_activity.stated, self.seen.stated);
        self.seen = rank_activity;
    }

    /// There is no burst, so calls that have returned were too small to be part of one.
    pub fn rest(&mut self, moved: u64) {
        let since = moved.saturating_sub(std::mem::replace(&mut self.moved, moved));
        self.deferred = self.deferred.saturating_sub(since);
        if self.seen.inside == 0 {
            self.announced = self.deferred;
        }
        self.stated = 0;
    }

    /// The phase has ended. Returns its announced size, less what ranks have brought for the next.
    pub fn close(&mut self, moved: u64) -> Option<u64> {
        let next = self.seen.inside_bytes.min(self.announced);
        let size = if self.stated > 0 { self.stated } else { self.announced - next };
        *self = Self { seen: self.seen, moved, announced: next, deferred: 0, stated: 0 };
        (size > 0).then_some(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inside(announced: u64, inside_bytes: u64) -> RankActivity {
        RankActivity {
            announced,
            inside_bytes,
            inside: u32::from(inside_bytes > 0),
            ..RankActivity::default()
        }
    }

    #[test]
    fn a_phase_gets_neither_earlier_small_calls_nor_the_next_phase_s_early_ranks() {
        let mut announcements = Announcements::default();
        announcements.update(inside(7, 0));
        announcements.rest(7);
        announcements.update(inside(107, 100));
        announcements.rest(7);
        announcements.update(inside(437, 30));
        assert_eq!(announcements.close(407), Some(400));
        assert_eq!(announcements.announced, 30);
    }

    #[test]
    fn a_non_blocking_call_counts_until_its_bytes_move() {
        let mut announcements = Announcements::default();
        announcements.update(RankActivity { deferred: 500, ..inside(500, 0) });
        announcements.rest(0);
        assert_eq!(announcements.announced, 500);
        announcements.rest(500);
        assert_eq!(announcements.close(500), None);
    }
}
