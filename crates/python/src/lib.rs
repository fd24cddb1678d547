//! `ebbtide._native`. The package's functions run the commands' own code through it, so both give the same
//! results and the same errors.

mod application;
mod calls;
mod policy;

use std::ffi::OsString;
use std::io::Write;
use std::panic::catch_unwind;
use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide::policies::{PYTHON, Python as Interpreter};
use ebbtide_core::toml_file::TomlFile;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Runs the command line as the binary would, and returns its status.
#[pyfunction]
fn main(
    py: Python,
    script: PathBuf,
    interpreter: PathBuf,
    arguments: Vec<OsString>,
) -> PyResult<u8> {
    ebbtide_host::run_from_script(script, arguments);
    _ = PYTHON.set(Interpreter { program: interpreter, load: policy::load });
    let status = py.detach(|| catch_unwind(ebbtide::main)).map_err(calls::error_of)?;
    _ = std::io::stdout().flush();
    Ok((0..=u8::MAX).find(|code| ExitCode::from(*code) == status).unwrap_or(1))
}

fn refusal(cause: impl ToString) -> PyErr {
    PyValueError::new_err(cause.to_string())
}

#[pyfunction]
fn toml_of(json: &str) -> PyResult<String> {
    toml::to_string(&serde_json::from_str::<toml::Table>(json).map_err(refusal)?).map_err(refusal)
}

#[pyfunction]
fn json_of(name: &str, toml: &[u8]) -> PyResult<String> {
    let table = TomlFile::decode(name, toml).and_then(|file| file.parse::<toml::Table>());
    serde_json::to_string(&table.map_err(refusal)?).map_err(refusal)
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", ebbtide_sim::VERSION)?;
    module.add(
        "POLICIES",
        Vec::from_iter(ebbtide_core::policy::PolicyName::CHOICES.iter().map(|it| it.0)),
    )?;
    module.add("PRESETS", ebbtide_sim::presets::names())?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(toml_of, module)?)?;
    module.add_function(wrap_pyfunction!(json_of, module)?)?;
    module.add_function(wrap_pyfunction!(calls::call, module)?)?;
    module.add_function(wrap_pyfunction!(application::begin, module)?)?;
    module.add_function(wrap_pyfunction!(application::end, module)?)?;
    module.add_function(wrap_pyfunction!(application::drain, module)?)
}
