//! `ebbtide mpicc`.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, ensure};
use ebbtide_native::sdk::MALLEABLE;

/// With any of these the compiler does not link.
const STOPS_EARLY: [&str; 6] = ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"];

#[derive(clap::Args)]
#[command(after_help = "`ebbtide sdk` writes out two examples, and the library's source.\n\n\
    Example:\n  ebbtide mpicc -O2 jacobi.c -o jacobi")]
pub struct Options {
    /// The site's compiler for MPI, such as mpicxx or cc
    #[arg(long, env = "MPICC", default_value = "mpicc", value_name = "COMPILER")]
    with: OsString,
    /// The compiler's own
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let status = compile(&options.with, &options.arguments)?;
    Ok(ExitCode::from(status.code().map_or(1, |code| code as u8)))
}

/// Runs the compiler with the malleability library's header in reach and, if it links, the library.
pub fn compile(compiler: &std::ffi::OsStr, arguments: &[OsString]) -> anyhow::Result<ExitStatus> {
    let dir = tempfile::tempdir().context("cannot make a directory for the library's source")?;
    for (name, contents) in MALLEABLE {
        std::fs::write(dir.path().join(name), contents)?;
    }
    let run = |command: &mut Command| {
        command
            .status()
            .with_context(|| format!("cannot run {compiler:?}; name your MPI compiler with --with"))
    };
    let mut command = Command::new(compiler);
    command.args(arguments).arg("-I").arg(dir.path().join("include"));
    std::fs::create_dir(dir.path().join("include"))?;
    let header = Path::new(MALLEABLE[0].0);
    std::fs::copy(dir.path().join(header), dir.path().join("include").join(header))?;
    if !arguments.iter().any(|argument| STOPS_EARLY.iter().any(|flag| argument == flag)) {
        let (source, object) = (dir.path().join("malleable.c"), dir.path().join("malleable.o"));
        let mut library = Command::new(compiler);
        library
            .args(["-O2", "-fPIC", "-x", "c", "-std=gnu11", "-c"])
            .arg(source)
            .arg("-o")
            .arg(&object);
        ensure!(
            run(&mut library)?.success(),
            "{compiler:?} cannot build the library; is it a compiler for MPI?"
        );
        command.args(["-x", "none"]).arg(object).arg("-ldl");
    }
    run(&mut command)
}
