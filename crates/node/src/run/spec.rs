//! What is known of a job as it starts, and how its processes on other nodes come to know the same.

use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::{env, process};

use ebbtide_core::periodic::Timetable;
use ebbtide_host::JOB_VARIABLE;
use ebbtide_host::slurm;
use ebbtide_wire::LONGEST_NAME;
use serde::{Deserialize, Serialize};

use crate::hints::Hints;

/// The job's [`JobSpec`], and the program that can join a process to it.
const SPEC_VARIABLE: &str = "EBBTIDE_SPEC";
const PROGRAM_VARIABLE: &str = "EBBTIDE_PROGRAM";

#[derive(Default, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    /// The name was given, and is not just the command's.
    pub is_named: bool,
    /// Shared by all the agents of the job.
    pub key: String,
    /// Shared by the `run`s that one launch starts; empty if there are no others.
    pub launch: String,
    pub command_hash: u64,
    pub hints: Hints,
    /// For the command's environment.
    #[serde(skip)]
    pub variables: Vec<(&'static str, String)>,
    /// The supervisor needs no descriptor that it has inherited but standard error.
    #[serde(skip)]
    pub releases_descriptors: bool,
    /// To follow by the wall clock, with no daemon.
    #[serde(skip)]
    pub timetable: Option<Timetable>,
    #[serde(skip)]
    pub write_behind: Option<ebbtide_behind::Settings>,
}

impl JobSpec {
    /// For a `run` that has been given this `--name` and this `--job`.
    pub fn keyed(name: Option<&str>, job: Option<&str>) -> Self {
        let launch = launch().filter(|launch| !is_inside_run_of(launch));
        let is_the_plugins = slurm::has_plugin() && launch.is_some() && name.or(job).is_none();
        let launch = job
            .map(|key| format!("={key}"))
            .or(launch.map(|launch| format!("{launch}/{}", name.unwrap_or_default())));
        let key = slurm::job_key().filter(|_| is_the_plugins).or(launch.clone());
        let own = || format!("run:{:x}", RandomState::new().hash_one(process::id()));
        Self {
            key: key.unwrap_or_else(own),
            launch: launch.unwrap_or_default(),
            is_named: name.or(job).is_some(),
            ..Self::default()
        }
    }

    /// Of the job that this process was started in.
    pub fn inherited() -> Option<Self> {
        serde_json::from_str(&env::var(SPEC_VARIABLE).ok()?).ok()
    }

    /// Lets the shim bring what the command starts on other nodes into this job. A plan is for one node.
    pub(super) fn hand_down(&self, command: &mut Command) {
        match (ebbtide_host::own_program(), serde_json::to_string(self)) {
            (Ok(program), Ok(spec)) if self.timetable.is_none() => {
                command.env(PROGRAM_VARIABLE, program).env(SPEC_VARIABLE, spec)
            }
            _ => command.env_remove(PROGRAM_VARIABLE).env_remove(SPEC_VARIABLE),
        };
    }
}

/// Open MPI starts the ranks of its first node itself, and only the others in a step of Slurm's.
pub fn is_open_mpi_rank() -> bool {
    env::var_os("OMPI_COMM_WORLD_RANK").is_some()
}

fn launch() -> Option<String> {
    let namespace = env::var("PMIX_NAMESPACE").ok().map(|namespace| {
        let namespace = String::from_iter(namespace.chars().take(LONGEST_NAME / 2));
        slurm::job_key().unwrap_or_default() + &namespace
    });
    if is_open_mpi_rank() {
        namespace.or_else(slurm::step_key)
    } else {
        slurm::step_key().or(namespace)
    }
}

/// A `run` inside another is a job of its own, and no part of the launch that started the other.
fn is_inside_run_of(launch: &str) -> bool {
    let is_same = |outer: JobSpec| {
        outer.launch.starts_with('=')
            || outer.launch.strip_prefix(launch).is_some_and(|it| it.starts_with('/'))
    };
    ebbtide_host::dirs::variable(JOB_VARIABLE).is_some()
        && JobSpec::inherited().is_some_and(is_same)
}
