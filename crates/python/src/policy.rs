//! A Python policy in the same process. Its exception unwinds the simulation, and is raised again from there.

use std::path::Path;

use ebbtide::policies::bridge::{Bridge, Field, Fields, Foreign, Traits};
use ebbtide_core::policy::PolicyMaker;
use ebbtide_core::text::printable;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// The parts of an `ebbtide.policy.Run`, looked up once.
#[derive(FromPyObject)]
struct Run {
    policy: Py<PyAny>,
    order: Py<PyAny>,
    check: Py<PyAny>,
    phase: Py<PyAny>,
}

fn attached<T>(work: impl FnOnce(Python) -> PyResult<T>) -> T {
    match Python::try_attach(work) {
        Some(Ok(value)) => value,
        Some(Err(error)) => std::panic::resume_unwind(Box::new(error)),
        None => std::panic::resume_unwind(Box::new(ebbtide_sim::stop::Stopped)),
    }
}

impl Run {
    fn phase(&self, py: Python, fields: Fields) -> PyResult<Py<PyAny>> {
        let values = fields.map(|field| match field {
            Field::Whole(it) => it.into_bound_py_any(py).ok(),
            Field::Real(it) => it.into_bound_py_any(py).ok(),
            Field::Flag(it) => it.into_bound_py_any(py).ok(),
        });
        self.phase.call1(py, (PyTuple::new(py, values)?,))
    }
}

impl Foreign for Run {
    fn order(&mut self, phase: Fields) -> Option<(u8, f64)> {
        attached(|py| {
            let key = self.order.call1(py, (self.phase(py, phase)?,))?;
            match key.extract::<f64>(py) {
                Ok(key) if !key.is_nan() => Ok(Some((0, key))),
                _ => self.check.call1(py, (key,))?.extract(py),
            }
        })
    }

    fn tell(&mut self, event: &str, phase: Fields) {
        attached(|py| self.policy.call_method1(py, event, (self.phase(py, phase)?,)).map(drop));
    }

    fn left(&mut self, job: u32) {
        attached(|py| self.policy.call_method1(py, "left", (job,)).map(drop));
    }
}

/// Of an `ebbtide.policy.Maker`.
pub fn maker(maker: &Bound<PyAny>) -> PyResult<PolicyMaker> {
    let (name, (interrupts, ages, listens)): (String, _) =
        (maker.getattr("name")?.extract()?, maker.getattr("traits")?.extract()?);
    let (maker, traits) = (maker.clone().unbind(), Traits { interrupts, ages, listens });
    let make = move || {
        Bridge::<Run>::new(attached(|py| maker.call_method0(py, "make")?.extract(py)), traits)
    };
    Ok(PolicyMaker::new(printable(&name), make))
}

pub fn load(file: &Path) -> Result<PolicyMaker, String> {
    Python::attach(|py| {
        let loaded = py
            .import("ebbtide.policy")
            .and_then(|it| it.call_method1("maker_for_command", (file,)));
        loaded.and_then(|it| maker(&it)).map_err(|error| printable(&error.value(py).to_string()))
    })
}
