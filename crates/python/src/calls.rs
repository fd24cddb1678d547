//! Runs a command on threads of its own, while the caller's thread shows progress and heeds Ctrl-C.

use std::any::Any;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ebbtide::embedding::{Answer, Call};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadBuilder, ThreadPoolBuilder};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// For the threads to end, once they have been told to.
const GRACE: Duration = Duration::from_millis(500);
/// As a main thread has.
const STACK: usize = 8 << 20;

/// From what a thread has unwound with: a policy's exception, or a panic.
pub fn error_of(payload: Box<dyn Any + Send>) -> PyErr {
    payload.downcast::<PyErr>().map(|error| *error).unwrap_or_else(|other| {
        let text =
            other.downcast_ref::<String>().map(String::as_str).or(other.downcast_ref().copied());
        PyRuntimeError::new_err(format!("Ebbtide has a bug: {}", text.unwrap_or("it stopped")))
    })
}

/// Returns what was printed, the warnings, and the error if there was one. No `threads` means one for each core.
#[pyfunction]
pub fn call(
    py: Python,
    arguments: Vec<OsString>,
    policies: Vec<Bound<PyAny>>,
    threads: usize,
    show: Bound<PyAny>,
) -> PyResult<(String, Vec<String>, Option<String>)> {
    let stop = Arc::new(AtomicBool::new(false));
    let makers = policies.iter().map(crate::policy::maker).collect::<PyResult<Vec<_>>>()?;
    let (call, needs_python) = (Call::new(makers), !policies.is_empty());
    let start = |thread: ThreadBuilder| {
        let stop = stop.clone();
        let work = move || {
            ebbtide_sim::stop::heed(stop);
            match needs_python {
                // The thread then keeps its state in the interpreter, which makes each call far quicker.
                true => _ = Python::try_attach(|py| py.detach(|| thread.run())),
                false => thread.run(),
            }
        };
        std::thread::Builder::new().stack_size(STACK).spawn(work).map(drop)
    };
    // A pool for each call also works in a forked child, which the global one does not.
    let pool = ThreadPoolBuilder::new().num_threads(threads).spawn_handler(start).build();
    let pool = pool.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
    let ((tell, news), own) = (mpsc::channel(), call.clone());
    pool.spawn(move || _ = tell.send(catch_unwind(AssertUnwindSafe(|| own.run(arguments)))));
    let news = Mutex::new(news);
    let wait = |time| py.detach(|| news.lock().ok()?.recv_timeout(time).ok());
    loop {
        if let Some(answer) = wait(LOOK_EVERY) {
            let Answer { printed, warnings, error } = answer.map_err(error_of)?;
            return Ok((printed, warnings, error));
        }
        if let Err(error) = py.check_signals().and_then(|()| show.call1((call.progress(),))) {
            stop.store(true, Ordering::Relaxed);
            wait(GRACE);
            return Err(error);
        }
    }
}
