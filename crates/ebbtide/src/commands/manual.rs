//! `ebbtide completions` and `ebbtide manual`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::output::print;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ebbtide completions bash > ~/.local/share/bash-completion/completions/ebbtide"
)]
pub struct CompletionOptions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide manual ~/.local/share/man/man1 && man ebbtide-run")]
pub struct ManualOptions {
    /// Where to write them; it is made if need be
    dir: PathBuf,
}

pub fn completions(options: &CompletionOptions, whole: &clap::Command) -> anyhow::Result<ExitCode> {
    // Hidden commands would be offered too.
    let shown = whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("ebbtide").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "ebbtide", &mut script);
    print(String::from_utf8(script)?.trim_end()).map(|()| ExitCode::SUCCESS)
}

pub fn manual(options: &ManualOptions, whole: clap::Command) -> anyhow::Result<ExitCode> {
    let dir = &options.dir;
    let written = std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(whole, dir));
    written.with_context(|| format!("cannot write in {dir:?}")).map(|()| ExitCode::SUCCESS)
}
