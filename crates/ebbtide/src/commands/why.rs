//! `ebbtide why`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use ebbtide_client::Connection;
use ebbtide_core::text::printable;
use ebbtide_history::Reader;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::mounts;
use ebbtide_views::Page;
use ebbtide_wire::Diagnosis;
use ebbtide_wire::status::Status;

use crate::moment::Moment;
use crate::output::owners::Users;
use crate::output::{fail, print, print_json, show_page, why};

#[derive(clap::Args)]
#[command(after_help = "Users see the names of their own jobs, and admins those of all.\n\n\
    Examples:\n  ebbtide why /scratch\n  ebbtide why --at 03:00")]
pub struct Options {
    /// Only the file system that holds this
    path: Option<PathBuf>,
    /// Answer for a past moment, such as 03:00, 2h or "2026-03-01 03:00"
    #[arg(long, value_name = "TIME")]
    at: Option<Moment>,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let dir = ServerDir::from_environment();
    let status = Connection::open(&dir, None)
        .and_then(|mut daemon| Ok((daemon.status()?, daemon.welcome.takes_usage)));
    let asked = match (options.at, &status) {
        (Some(at), _) => {
            Reader::open(&dir).and_then(|mut history| why::diagnoses_at(&mut history, at))
        }
        (None, Ok((status, true))) => Ok(status.diagnoses.clone()),
        (None, Ok(_)) => {
            Err(anyhow::anyhow!("the daemon is of an older release, which cannot tell; restart it"))
        }
        (None, Err(error)) => {
            Err(anyhow::anyhow!("{:?}: {error}; --at answers for the past without one", dir.path()))
        }
    };
    let mut diagnoses = match asked {
        Ok(diagnoses) => diagnoses,
        Err(error) => return Ok(fail(1, format_args!("{error:#}"))),
    };
    let (status, is_recorded) = (status.map(|it| it.0).unwrap_or_default(), !diagnoses.is_empty());
    for filesystem in &status.filesystems {
        if diagnoses.iter().all(|it| it.path != filesystem.path) {
            diagnoses.push(Diagnosis::calm(&filesystem.path));
        }
    }
    if let Some(path) = &options.path {
        diagnoses = vec![holder(path, diagnoses, &status)?];
    }
    why::name_users(&mut diagnoses, &mut Users::default());
    if options.json {
        print_json(&why::json(&diagnoses, options.at))?;
    } else {
        let told = if is_recorded || options.at.is_none() { &diagnoses[..] } else { &[] };
        let (finding, blocks) =
            (why::finding(told, options.at), why::blocks(told, options.at, status.is_enforcing()));
        print(show_page(&Page { title: String::new(), finding, blocks, record: String::new() }))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A name that the daemon knows is taken as it stands, since that file system may hang or be another host's.
fn holder(
    path: &Path,
    mut diagnoses: Vec<Diagnosis>,
    status: &Status,
) -> anyhow::Result<Diagnosis> {
    if let Some(index) = diagnoses.iter().position(|it| Path::new(&it.path) == path) {
        return Ok(diagnoses.swap_remove(index));
    }
    let real = path.canonicalize().with_context(|| format!("cannot use {path:?}"))?;
    let known = Vec::from_iter(diagnoses.iter().map(|it| printable(&it.path))).join(", ");
    // Where no directory is listed, storage goes by the name of its mount.
    let all = mounts::all();
    let mount =
        mounts::holding(&all, &real).map_or(String::new(), |it| mounts::name_of(&all, it.device));
    let holds = |it: &Diagnosis| {
        it.path == mount
            || (real.starts_with(&it.path)
                && all.iter().all(|mount| status.listed_only || mount.path != it.path))
    };
    let holders = diagnoses.into_iter().filter(holds);
    let holder = holders.max_by_key(|it| it.path.len());
    ensure!(
        holder.is_some() || !status.listed_only,
        "{path:?} is on none of the file systems that the daemon watches: {known}"
    );
    Ok(holder.unwrap_or_else(|| Diagnosis::calm(&mount)))
}
