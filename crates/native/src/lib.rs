//! The C shim that Ebbtide preloads into jobs, and the agent's side of the memory that they share.
//!
//! This crate holds no policy and no protocol: it lays out counters and gates, and maps them.

mod access;
pub mod behind;
pub mod layout;
pub mod mailbox;
mod memory;
pub mod sdk;

pub use memory::{BehindMemory, JobMemory, monotonic_ns};

/// The shim, a shared library to be written out and named in `LD_PRELOAD`.
pub static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
/// The same with one more layer, for a job that writes behind.
pub static SHIM_BEHIND: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim-behind.so"));

/// Prints `count` spaces with C's `printf`, so that the shim's hold on stdio can be tried.
pub fn print_through_stdio(count: usize) {
    // SAFETY: the format takes exactly an int and a string, and a null stream means "all streams".
    unsafe {
        libc::printf(c"%*s".as_ptr(), count as libc::c_int, c"".as_ptr());
        libc::fflush(std::ptr::null_mut());
    }
}
