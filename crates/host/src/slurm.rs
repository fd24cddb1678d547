//! What Slurm's environment and commands say of the job that this process is part of.

use std::collections::BTreeMap;
use std::env;
use std::process::{Command, Stdio};

use ebbtide_core::Seconds;

use crate::launcher::node_variable;

/// Steps from here up are Slurm's own, such as the batch script.
const SPECIAL_STEPS: u64 = 0xffff_ff00;

fn number(name: &str) -> Option<u64> {
    env::var(name).ok()?.parse().ok()
}

/// Each task of an array has an id of its own.
pub fn job_id() -> Option<u64> {
    number("SLURM_JOB_ID")
}

/// Tells a job from others, and from its own earlier tries.
pub fn job_key() -> Option<String> {
    let cluster = env::var("SLURM_CLUSTER_NAME").unwrap_or_default();
    Some(format!("slurm:{cluster}:{}:{}", job_id()?, number("SLURM_RESTART_COUNT").unwrap_or(0)))
}

/// In a process that `srun` has started.
pub fn step_key() -> Option<String> {
    let step = number("SLURM_STEP_ID").filter(|step| *step < SPECIAL_STEPS)?;
    Some(format!("{}.{step}", job_key()?))
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty() && job_id().is_some())
}

pub fn job_name() -> Option<String> {
    text("SLURM_JOB_NAME")
}

pub fn account() -> Option<String> {
    text("SLURM_JOB_ACCOUNT")
}

pub fn qos() -> Option<String> {
    text("SLURM_JOB_QOS")
}

pub fn partition() -> Option<String> {
    text("SLURM_JOB_PARTITION")
}

pub fn node_list() -> Option<String> {
    text("SLURM_JOB_NODELIST")
}

/// The id of the whole array, and this task's index in it.
pub fn array_task() -> Option<(u64, u32)> {
    number("SLURM_ARRAY_JOB_ID").zip(text("SLURM_ARRAY_TASK_ID")?.parse().ok())
}

pub fn nodes() -> u64 {
    number("SLURM_JOB_NUM_NODES").unwrap_or(1)
}

/// Slurm's name for this node, or else the host's.
pub fn node_name() -> String {
    let own = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    node_variable("SLURMD_NODENAME").unwrap_or_else(own).chars().take(64).collect()
}

/// Whether this process is on its step's first node, which speaks for all.
pub fn is_first_node() -> bool {
    job_id().is_some() && node_variable("SLURM_NODEID").is_none_or(|node| node == "0")
}

/// Whether the plugin covers this job.
pub fn has_plugin() -> bool {
    number("EBBTIDE_SLURM") == Some(1)
}

/// On the wall clock. Slurm gives it from 23.02 on, as it was when the step began.
pub fn stated_end() -> Option<Seconds> {
    Some(Seconds(number("SLURM_JOB_END_TIME")? as f64))
}

/// Until the time limit. It asks the controller, which may take a while.
pub fn time_left() -> Option<Seconds> {
    let mut squeue = Command::new("squeue");
    squeue.args(["--noheader", "--format=%i %A %L", "--jobs", &job_id()?.to_string()]);
    let output = squeue.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    // An array's last task has the id of the whole array.
    let (text, own) = (String::from_utf8(output.stdout).ok()?, job_id()?.to_string());
    let mut rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    duration(rows.find(|row| row.get(1) == Some(&own.as_str()))?.get(2)?)
}

/// What Slurm's controller has of a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub uid: u32,
    pub account: String,
    pub qos: String,
    pub partition: String,
    pub name: String,
    /// The id of the whole array, and this task's index in it.
    pub array: Option<(u64, u32)>,
}

/// Of those of these jobs that the controller knows. It may take a while.
pub fn records(ids: &[u64]) -> std::io::Result<BTreeMap<u64, Record>> {
    let mut squeue = Command::new("squeue");
    let list = Vec::from_iter(ids.iter().map(u64::to_string)).join(",");
    squeue.args(["--noheader", "--all", "--format=%A|%U|%a|%q|%P|%F|%K|%j", "--jobs", &list]);
    let output = squeue.env("LC_ALL", "C").stdin(Stdio::null()).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    // Asked for one job that it does not know, it fails. Asked for several, it leaves that one out.
    if !output.status.success() && !complaint.contains("Invalid job id") {
        return Err(std::io::Error::other(complaint.trim()));
    }
    let record = |line: &str| {
        let [id, uid, account, qos, partition, array, index, name] =
            Vec::from_iter(line.splitn(8, '|'))[..]
        else {
            return None;
        };
        let [account, qos, partition] =
            [account, qos, partition].map(|it| it.replace("(null)", ""));
        let (name, array) = (name.into(), array.parse().ok().zip(index.parse().ok()));
        Some((
            id.parse().ok()?,
            Record { uid: uid.parse().ok()?, account, qos, partition, name, array },
        ))
    };
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(record).collect())
}

/// `[days-][hours:]minutes:seconds`, as `squeue` prints it.
fn duration(text: &str) -> Option<Seconds> {
    if text == "UNLIMITED" {
        return Some(Seconds::UNLIMITED);
    }
    let (days, rest) = text.split_once('-').unwrap_or(("0", text));
    let clock = rest
        .split(':')
        .try_fold(0.0, |sum, part| Some(sum * 60.0 + f64::from(part.parse::<u32>().ok()?)));
    Some(Seconds(f64::from(days.parse::<u32>().ok()?) * 86_400.0 + clock?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_times_that_squeue_prints() {
        let times = ["4:59", "1:00:00", "2-00:00:01", "UNLIMITED", "NOT_SET"]
            .map(|it| duration(it).map(|it| it.0));
        assert_eq!(times, [Some(299.0), Some(3600.0), Some(172_801.0), Some(f64::INFINITY), None]);
    }
}
