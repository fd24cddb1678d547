//! `ebbtide slurm-plugin`, and the hidden command that runs beside each task that `run` did not start.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use ebbtide_behind::Settings;
use ebbtide_core::text::printable;
use ebbtide_host::slurm;
use ebbtide_native::sdk::SPANK;
use ebbtide_node::run::{JobSpec, NOT_LANDED, attach, exit_like};
use ebbtide_wire::LONGEST_NAME;
use rustix::process::Pid;

use crate::output::paths::check_writable;
use crate::output::{fail, print};

#[derive(clap::Args)]
#[command(after_help = "Build it again after each major upgrade of Slurm.\n\n\
    Example:\n  ebbtide slurm-plugin -o /usr/local/lib/slurm/ebbtide.so")]
pub struct PluginOptions {
    #[arg(long, short, default_value = "ebbtide.so", value_name = "FILE")]
    output: PathBuf,
    /// The C compiler
    #[arg(long, env = "CC", default_value = "cc", value_name = "COMPILER")]
    with: OsString,
    /// The directory that holds slurm/spank.h, if the compiler does not look there
    #[arg(long, short = 'I', value_name = "DIR")]
    include: Option<PathBuf>,
}

pub fn build_plugin(options: &PluginOptions) -> anyhow::Result<ExitCode> {
    let output = std::path::absolute(&options.output)?;
    check_writable(&output).with_context(|| format!("cannot write {output:?}"))?;
    // Built beside its place and then renamed, since Slurm may be loading the old one.
    let dir = tempfile::tempdir_in(output.parent().context("the file needs a name")?)?;
    let [source, built] = ["spank.c", "ebbtide.so"].map(|name| dir.path().join(name));
    SPANK.iter().try_for_each(|(name, text)| std::fs::write(dir.path().join(name), text))?;
    let mut compiler = Command::new(&options.with);
    compiler.args(["-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-o"]).args([&built, &source]);
    compiler.args(options.include.iter().flat_map(|dir| ["-I".as_ref(), dir.as_os_str()]));
    let status = compiler.status().with_context(|| format!("cannot run {:?}", options.with))?;
    ensure!(
        status.success(),
        "the plugin needs Slurm's headers (libslurm-dev or slurm-devel); give --include if they are elsewhere"
    );
    std::fs::rename(built, &output)?;
    let program = ebbtide_host::own_program()?;
    let line =
        format!("optional {} program={} server=HOST:7600", output.display(), program.display());
    print(format_args!("Add this to plugstack.conf on every node:\n\n{}", printable(&line)))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct AttachOptions {
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Join the job that the environment describes, and not Slurm's
    #[arg(long)]
    join: bool,
    #[arg(long, value_delimiter = ',')]
    write_behind: Vec<String>,
}

pub fn attach_to(options: &AttachOptions) -> anyhow::Result<ExitCode> {
    let of_slurm = || JobSpec {
        name: slurm::job_name().unwrap_or("job".into()).chars().take(LONGEST_NAME / 4).collect(),
        key: slurm::job_key().unwrap_or_default(),
        ..JobSpec::default()
    };
    let spec = JobSpec::inherited().filter(|_| options.join).unwrap_or_else(of_slurm);
    let mut spec = JobSpec { launch: format!("attach:{}", spec.key), ..spec };
    let pid = Pid::from_raw(options.pid).expect("it is positive");
    // The steps of a job are given its options again.
    let is_inherited = Settings::inherited().is_some();
    let patterns = if is_inherited { &[][..] } else { &options.write_behind };
    match spec.write_behind(patterns, None).and_then(|()| attach(&spec, pid, options.join)) {
        Ok(status) => Ok(status.map_or(ExitCode::SUCCESS, |status| exit_like(status))),
        Err(error) if is_inherited || !patterns.is_empty() => {
            // It has yet to start, and would overtake what the job has pending.
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
            Ok(fail(NOT_LANDED, format_args!("{error:#}")))
        }
        Err(error) => Err(error),
    }
}
