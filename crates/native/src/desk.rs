//! A mirror of `malleable/desk.h`, which explains the fields, and the agent's side of it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

pub const DESK_TEXT: usize = 8192;
pub const ORDER_LOAN: u32 = 0;
pub const ORDER_OWN: u32 = 1;
pub const ORDER_STOP: u32 = 2;
pub const BAD_SIZE: u32 = 1;
pub const NO_MEMORY: u32 = 2;
pub const NO_SPAWN: u32 = 3;
pub const OTHER_DATA: u32 = 4;
pub const OVERRULED: u32 = 5;

#[repr(C)]
pub struct Desk {
    pub owner: AtomicU32,
    pub size: AtomicU32,
    pub own_size: AtomicU32,
    pub max_size: AtomicU32,
    pub resizes: AtomicU32,
    pub verdict: AtomicU32,
    pub answered: AtomicU32,
    pub order: AtomicU32,
    pub order_kind: AtomicU32,
    pub order_size: AtomicU32,
    pub order_at: AtomicU64,
    pub order_span: AtomicU64,
    pub order_back_by: AtomicU64,
    pub iteration: AtomicU64,
    pub iteration_ns: AtomicU64,
    pub compute_ns: AtomicU64,
    pub resize_ns: AtomicU64,
    pub seats: [AtomicU8; DESK_TEXT],
    pub places: [AtomicU8; DESK_TEXT],
}

#[derive(Default)]
pub struct DeskOrder {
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
        0 => return None,
        BAD_SIZE => "it cannot have that many ranks",
        NO_MEMORY => "a rank lacks the memory for its new rows",
        NO_SPAWN => "a rank could not be spawned",
        OTHER_DATA => "its ranks have not registered the same data",
        _ => "the program has chosen a size of its own",
    })
}

impl Desk {
    /// Returns the order's number.
    pub fn give(&self, order: &DeskOrder) -> u32 {
        let serial = (self.order.fetch_or(1, SeqCst) | 1).wrapping_add(1);
        self.order_kind.store(order.kind, SeqCst);
        self.order_size.store(order.size, SeqCst);
        self.order_at.store(order.at, SeqCst);
        self.order_span.store(order.span, SeqCst);
        self.order_back_by.store(order.back_by, SeqCst);
        let text = order.places.bytes().take(DESK_TEXT - 1).chain([0]);
        self.places.iter().zip(text).for_each(|(place, byte)| place.store(byte, Relaxed));
        self.order.store(serial, SeqCst);
        serial
    }

    pub fn seats(&self) -> String {
        let text = self.seats.iter().map(|byte| byte.load(Relaxed)).take_while(|byte| *byte != 0);
        String::from_utf8_lossy(&Vec::from_iter(text)).into_owned()
    }
}
