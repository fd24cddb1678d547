//! Where a malleable program's first rank and its agent leave word for each other, in the job's memory.
//! `malleable/mailbox.h` is generated from this.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8 as Char, AtomicU32 as U32, AtomicU64 as U64};

pub const MAILBOX_TEXT: usize = 8192;
/// The size is lent.
pub const ORDER_LOAN: u32 = 0;
/// The size is the job's own from now on.
pub const ORDER_OWN: u32 = 1;
pub const ORDER_STOP: u32 = 2;
/// The verdicts on an order.
pub const DONE: u32 = 0;
pub const BAD_SIZE: u32 = 1;
pub const NO_MEMORY: u32 = 2;
pub const NO_SPAWN: u32 = 3;
pub const OTHER_DATA: u32 = 4;
pub const OVERRULED: u32 = 5;

/// Programs that have been built hold this layout, so it never changes. Another would be found by another
/// name than `ebbtide_shim_desk_1`. The agent writes the order and its places, and the program the rest.
#[repr(C)]
pub struct ResizeMailbox {
    /// The first rank's process.
    pub owner: U32,
    /// Zero when no malleable program runs.
    pub size: U32,
    pub own_size: U32,
    pub max_size: U32,
    pub resizes: U32,
    pub verdict: U32,
    /// The last order that is over. It is written last.
    pub answered: U32,
    /// Even, and odd while the rest is being written. An order replaces what is left of the one before.
    pub order: U32,
    pub order_kind: U32,
    pub order_size: U32,
    /// An iteration.
    pub order_at: U64,
    /// After this many iterations, go back; zero to stay.
    pub order_span: U64,
    /// But by this one at the latest, unless it is zero.
    pub order_back_by: U64,
    pub iteration: U64,
    /// Times are the usual ones at this size, and zero until they are known.
    pub iteration_ns: U64,
    pub compute_ns: U64,
    pub resize_ns: U64,
    /// The launched ranks in order, as lines of "host cores ranks".
    pub placement: [Char; MAILBOX_TEXT],
    /// The same for all the ranks of the order, which places spawned ones.
    pub places: [Char; MAILBOX_TEXT],
}

#[derive(Default)]
pub struct ResizeOrder {
    pub kind: u32,
    pub size: u32,
    pub at: u64,
    pub span: u64,
    pub back_by: u64,
    pub places: String,
}

/// What a verdict says went wrong, if anything did.
pub fn failure(verdict: u32) -> Option<&'static str> {
    Some(match verdict {
        DONE => return None,
        BAD_SIZE => "it cannot have that many ranks",
        NO_MEMORY => "a rank lacks the memory for its new rows",
        NO_SPAWN => "a rank could not be spawned",
        OTHER_DATA => "its ranks have not registered the same data",
        _ => "the program has chosen a size of its own",
    })
}

impl ResizeMailbox {
    /// Returns the order's number.
    pub fn give(&self, order: &ResizeOrder) -> u32 {
        let serial = (self.order.fetch_or(1, SeqCst) | 1).wrapping_add(1);
        self.order_kind.store(order.kind, SeqCst);
        self.order_size.store(order.size, SeqCst);
        self.order_at.store(order.at, SeqCst);
        self.order_span.store(order.span, SeqCst);
        self.order_back_by.store(order.back_by, SeqCst);
        let text = order.places.bytes().take(MAILBOX_TEXT - 1).chain([0]);
        self.places.iter().zip(text).for_each(|(place, byte)| place.store(byte, Relaxed));
        self.order.store(serial, SeqCst);
        serial
    }

    pub fn placement(&self) -> String {
        let text =
            self.placement.iter().map(|byte| byte.load(Relaxed)).take_while(|byte| *byte != 0);
        String::from_utf8_lossy(&Vec::from_iter(text)).into_owned()
    }
}
