//! The calls of `ebbtide.h` that the package's context managers make.

use std::ffi::{CStr, CString, c_char, c_int};

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

const WRITE: c_int = 1;
const READ: c_int = 2;
const NO_PREEMPT: c_int = 4;
const NOT_LANDED: c_int = 4;

// SAFETY: these are as `ebbtide.h` declares them. Those marked safe take no pointer, and check their own order.
unsafe extern "C" {
    fn ebbtide_prepare(bytes: i64, files: c_int, rounds: c_int, targets: *const c_char) -> c_int;
    safe fn ebbtide_complete() -> c_int;
    safe fn ebbtide_inform(flags: c_int) -> c_int;
    safe fn ebbtide_wait() -> c_int;
    safe fn ebbtide_release() -> c_int;
    safe fn ebbtide_drain() -> c_int;
    safe fn ebbtide_strerror(code: c_int) -> *const c_char;
}

fn checked(code: c_int) -> PyResult<()> {
    // SAFETY: it returns a string literal for any code.
    let cause = || unsafe { CStr::from_ptr(ebbtide_strerror(code)) }.to_string_lossy().into_owned();
    match code {
        0 => Ok(()),
        NOT_LANDED => Err(PyOSError::new_err(cause())),
        _ => Err(PyValueError::new_err(cause())),
    }
}

/// Announces a phase, and waits for its turn.
#[pyfunction]
pub fn begin(
    py: Python,
    bytes: i64,
    directory: Option<Vec<u8>>,
    reads: bool,
    unbroken: bool,
) -> PyResult<()> {
    let directory = directory.map(CString::new).transpose()?;
    let targets = directory.as_ref().map_or(std::ptr::null(), |it| it.as_ptr());
    // SAFETY: `targets` is null or a string that outlives the call, which copies it.
    checked(unsafe { ebbtide_prepare(bytes, 0, 0, targets) })?;
    let flags = if reads { READ } else { WRITE } | if unbroken { NO_PREEMPT } else { 0 };
    checked(py.detach(|| ebbtide_inform(flags))).inspect_err(|_| _ = ebbtide_complete())?;
    checked(py.detach(|| ebbtide_wait()))
}

#[pyfunction]
pub fn end() -> PyResult<()> {
    checked(ebbtide_release()).and(checked(ebbtide_complete()))
}

#[pyfunction]
pub fn drain(py: Python) -> PyResult<()> {
    checked(py.detach(|| ebbtide_drain()))
}
