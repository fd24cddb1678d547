//! Ends simulations early, for a program that has them run on threads of its own.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local!(static FLAG: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() });

/// What a simulation unwinds with.
pub struct Stopped;

/// Once the flag is set, any simulation on this thread unwinds.
pub fn heed(flag: Arc<AtomicBool>) {
    FLAG.with(|it| _ = it.set(flag));
}

pub(crate) fn check() {
    if FLAG.with(|it| it.get().is_some_and(|flag| flag.load(Ordering::Relaxed))) {
        std::panic::resume_unwind(Box::new(Stopped));
    }
}
