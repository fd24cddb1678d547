//! A `run`'s part in writing behind: which drainer is its job's, and waiting for that at the end.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Context;
use ebbtide_behind::{Member, Patterns, Settings, leftovers, local_root};
use ebbtide_core::text::counted;
use ebbtide_host::{launcher, signals, slurm};
use ebbtide_native::layout::Job;

use super::{JobSpec, Preload, release, say};

/// `EX_IOERR`, for a command that has succeeded and whose files have not all landed.
pub const NOT_LANDED: u8 = 74;
const LOOK_FOR_SIGNALS_EVERY: Duration = Duration::from_millis(50);

fn differ(all: &str, local: &str) -> bool {
    env::var(all).ok().zip(env::var(local).ok()).is_some_and(|(all, local)| all != local)
}

impl JobSpec {
    /// With no patterns, it writes behind only as part of a job that does.
    pub fn write_behind(
        &mut self,
        patterns: &[String],
        local: Option<&Path>,
    ) -> anyhow::Result<()> {
        if patterns.is_empty() {
            self.write_behind = Settings::inherited();
            return Ok(());
        }
        let patterns = Patterns::new(patterns, &env::current_dir()?).context("--write-behind")?;
        let root = local_root(local).context("--local")?;
        // This job's drainer would not know what an enclosing job has pending.
        ebbtide_behind::wait().map_err(anyhow::Error::msg)?;
        if self.launch.is_empty() && differ("PMI_SIZE", "MPI_LOCALNRANKS") {
            say(
                "warning: the job writes directly, since its nodes cannot find each other; give each `run` the same --job",
            );
            return Ok(());
        }
        let is_wide = self.hints.nodes.map_or(self.launch.starts_with('='), |nodes| nodes > 1)
            || slurm::nodes() > 1
            || differ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE");
        let key = match launcher::pid() {
            _ if !self.launch.is_empty() => self.launch.clone(),
            Some(launcher) => format!("{}:{launcher}", slurm::node_name()),
            None => self.key.clone(),
        };
        let left = leftovers(&root).unwrap_or_default().len();
        if left > 0 {
            say(&format!(
                "warning: {root:?} has files from {} that may not have landed; see `ebbtide recover`",
                counted(left, "dead job")
            ));
        }
        self.write_behind = Some(Settings {
            patterns,
            local: local.map(std::path::absolute).transpose()?,
            key: format!("{}:{key}", rustix::process::geteuid().as_raw()),
            name: self.name.clone(),
            only_node: (!is_wide).then(slurm::node_name),
        });
        Ok(())
    }
}

/// A job that is alone can write directly instead. A part of a larger one cannot, since it would overtake what
/// the others have pending.
pub(super) fn join(
    spec: &JobSpec,
    preload: Option<&Preload>,
    command: &mut Command,
) -> anyhow::Result<Option<Member>> {
    let Some(settings) = &spec.write_behind else { return Ok(None) };
    let joined = preload.context("the job has no shim").and_then(|preload| {
        let mut drainer = Command::new("");
        preload.apply(&mut drainer);
        Member::join(
            settings,
            drainer
                .get_envs()
                .filter_map(|(name, value)| Some((name.into(), value?.into())))
                .collect(),
        )
    });
    match joined {
        Ok(member) => {
            member.apply(command);
            Ok(Some(member))
        }
        Err(error)
            if settings.only_node.is_some()
                && Settings::inherited().is_none()
                && launcher::pid().is_none() =>
        {
            say(&format!("warning: the job writes directly: {error:#}"));
            Ok(None)
        }
        Err(error) => Err(error.context(format!("cannot write behind on {}", slurm::node_name()))),
    }
}

/// Waits until all has landed, and returns how the job has then ended. Signals must be blocked.
pub(super) fn finish(member: &Member, job: Option<&Job>, status: ExitStatus) -> ExitStatus {
    member.end(!status.success());
    let unless_failed = |other| if status.success() { ExitStatus::from_raw(other) } else { status };
    loop {
        if let Some(account) = member.account(LOOK_FOR_SIGNALS_EVERY) {
            job.inspect(|job| {
                job.absorbed_bytes
                    .store(account.absorbed_bytes, std::sync::atomic::Ordering::SeqCst)
            });
            account.notes.iter().for_each(|note| say(&format!("warning: {note}")));
            let Some((cause, rest)) = account.failure.split_first() else { return status };
            say(&format!("error: {cause}"));
            rest.iter().for_each(|line| say(line));
            return unless_failed(i32::from(NOT_LANDED) << 8);
        }
        let Some(signal) = signals::receive(Some(Duration::ZERO)) else { continue };
        job.inspect(|job| release(job, signal.number));
        if signal.number == libc::SIGINT {
            say("warning: not all has landed yet; the drain goes on in the background");
            return unless_failed(libc::SIGINT);
        }
    }
}
