//! What `--policy` takes: the name of a built-in policy, or a Python file.

pub mod bridge;
pub(crate) mod child;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use ebbtide_core::policy::{PolicyMaker, PolicyName};

const NEEDS_PACKAGE: &str = "a policy in Python needs the Python package ebbtide, which `python3` cannot import; install its wheel with pip";

/// The interpreter that this process is, if it is one.
pub struct Python {
    pub program: PathBuf,
    pub load: fn(&Path) -> Result<PolicyMaker, String>,
}

pub static PYTHON: OnceLock<Python> = OnceLock::new();

pub(crate) fn names() -> String {
    Vec::from_iter(PolicyName::CHOICES.iter().map(|(name, _)| *name)).join(", ")
}

pub(crate) fn help(lead: &str) -> String {
    format!("{lead} [choices: {}, or FILE.py]", names())
}

pub(crate) fn is_file(text: &str) -> bool {
    Path::new(text).extension().is_some_and(|it| it.eq_ignore_ascii_case("py"))
}

/// Runs this code, with the working directory kept off the path of modules.
fn python(program: &Path, code: &str) -> Command {
    let mut command = Command::new(program);
    command.arg("-c").arg(format!("import sys; sys.path[:] = filter(None, sys.path); {code}"));
    command
}

fn interpreter() -> Result<&'static Path, String> {
    if let Some(python) = PYTHON.get() {
        return Ok(&python.program);
    }
    let program = Path::new("python3");
    let status = python(program, "import ebbtide._native")
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .status();
    status.is_ok_and(|it| it.success()).then_some(program).ok_or(NEEDS_PACKAGE.into())
}

/// None for what can only be a built-in policy. For a file, the binary hands the whole command over to Python.
pub(crate) fn own(text: &str) -> Result<Option<PolicyMaker>, String> {
    match (crate::embedding::policy(text), PYTHON.get()) {
        (None, Some(python)) if is_file(text) => (python.load)(Path::new(text)).map(Some),
        (None, None) if is_file(text) => {
            let mut command =
                python(interpreter()?, "from ebbtide.__main__ import main; sys.exit(main())");
            Err(command.args(ebbtide_host::own_arguments()).exec().to_string())
        }
        (given, _) => Ok(given),
    }
}

pub(crate) fn parse(text: &str) -> Result<PolicyMaker, String> {
    own(text)?.map_or_else(|| text.parse::<PolicyName>().map(Into::into), Ok)
}
