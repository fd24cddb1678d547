//! From `[[job]]` sections to jobs: copied, named, placed and started.

use std::collections::HashSet;
use std::sync::Arc;

use ebbtide_core::toml_file::{FileError, TomlFile};
use ebbtide_core::written::Written;
use ebbtide_core::{Bytes, Rate, Seconds};
use toml::Spanned;

use super::file::{JobTable, MOST_JOBS, PhaseTable, ScenarioFile, StorageTable};
use super::placement::Placer;
use super::{Job, LocalStorage, Malleable, Restraints, Step, Storage};
use crate::random::Random;

const LONGEST_NAME: usize = 256;

pub struct Placed<'a> {
    pub jobs: Vec<Job>,
    /// The section that each job came from.
    pub tables: Vec<&'a Spanned<JobTable>>,
    /// How many of the file's targets make one of the jobs'.
    pub merged: u32,
    random_start: Option<bool>,
}

pub fn build<'a>(
    source: &TomlFile,
    file: &'a ScenarioFile,
    storage: &StorageTable,
    seed: u64,
) -> Result<Placed<'a>, FileError> {
    let copies = |table: &JobTable| table.count.map_or(1, |count| count.0);
    let mut total = 0;
    for table in &file.job {
        total += copies(table.get_ref());
        if total > MOST_JOBS {
            let cause = format!("a scenario may have {MOST_JOBS} jobs at most; lower `count`");
            return Err(source.error(table.span(), &cause));
        }
    }
    let (mut jobs, mut tables, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    let mut placer = Placer::new(storage);
    for (table, number) in file.job.iter().zip(1..) {
        let given = table.get_ref();
        let model = model(source, file, table, number)?;
        let output = model.steps.iter().map(|step| step.volume).fold(Bytes::ZERO, Bytes::max);
        for copy in 1..=copies(given) {
            let mut job = model.clone();
            if copies(given) > 1 {
                job.name = format!("{}-{copy}", model.name);
            }
            if !names.insert(job.name.clone()) {
                let cause = format!("two jobs are named {:?}; rename one", job.name);
                let span = given.name.as_ref().map_or(table.span(), Spanned::span);
                return Err(source.error(span, &cause));
            }
            if let Some(latest) = &given.latest_start {
                let mut random = Random::new(seed, "start", &job.name);
                job.start = Seconds(random.between(job.start.0, latest.get_ref().0.0));
            }
            let width = given.targets.as_ref().map(|width| width.get_ref().0 as u32);
            job.width = placer.place(given.allocation, width, output).map_err(|cause| {
                let span = given.targets.as_ref().map_or(table.span(), Spanned::span);
                source.error(span, &format!("job {:?} {cause}", job.name))
            })?;
            jobs.push(job);
            tables.push(table);
        }
    }
    if let Some(job) = jobs.iter().find(|job| job.write_behind.is_some())
        && let Some(table) = file.job.iter().find_map(|table| table.get_ref().malleable.as_ref())
    {
        let cause =
            format!("resizing is not modelled where a job writes behind, as {:?} does", job.name);
        return Err(source.error(table.span(), &cause));
    }
    let (merged, sets) = placer.finish();
    jobs.iter_mut().zip(sets).for_each(|(job, targets)| job.targets = targets);
    Ok(Placed { jobs, tables, merged, random_start: file.random_start })
}

impl Placed<'_> {
    /// Starts the jobs that ask for it anywhere within their first period.
    pub fn scatter_starts(&mut self, storage: &Storage, seed: u64) {
        for (job, table) in self.jobs.iter_mut().zip(&self.tables) {
            let given = table.get_ref();
            if given.latest_start.is_none()
                && given.random_start.or(self.random_start) == Some(true)
            {
                let period = job.period(storage) / job.steps.len() as f64;
                job.start += period * Random::new(seed, "start", &job.name).between(0.0, 1.0);
            }
        }
    }
}

/// What a section's copies have in common.
fn model(
    source: &TomlFile,
    file: &ScenarioFile,
    table: &Spanned<JobTable>,
    number: usize,
) -> Result<Job, FileError> {
    let given = table.get_ref();
    let name = match &given.name {
        None => format!("job{number}"),
        Some(name) if (1..=LONGEST_NAME).contains(&name.get_ref().trim().len()) => {
            name.get_ref().trim().to_owned()
        }
        Some(name) => {
            let cause = format!("a name must have from 1 to {LONGEST_NAME} bytes");
            return Err(source.error(name.span(), &cause));
        }
    };
    let nodes = given.nodes.map_or(1, |nodes| nodes.0) as u32;
    let start = given.start.map_or(Seconds::ZERO, |time| time.0);
    if let Some(latest) = given.latest_start.as_ref().filter(|latest| latest.get_ref().0 < start) {
        return Err(source.error(latest.span(), "this is earlier than the job's `start`"));
    }
    let (steps, reads): (Vec<Step>, Vec<bool>) = steps(source, table)?.into_iter().unzip();
    let malleable = given.malleable.as_ref().map(|table| {
        Malleable::new(table.get_ref(), nodes, steps.iter().map(|step| step.compute).sum())
            .map_err(|cause| source.error(table.span(), &cause))
    });
    let restraints = Restraints {
        section: number,
        limit: given.limit.map(|rate| rate.0),
        weight: given.weight.map(|weight| weight.0),
        share: given.share.map(|share| share.0),
        is_background: given.background.unwrap_or(false),
    };
    if file.client.is_none()
        && restraints != (Restraints { section: number, ..Restraints::default() })
    {
        let cause = "`limit`, `weight`, `share` and `background` need a [client] section, which may be empty";
        return Err(source.error(table.span(), cause));
    } else if restraints.weight.is_some_and(|weight| weight < 0.01) {
        return Err(source.error(table.span(), "a weight is from 0.01 to 100"));
    }
    let once = (!given.repeat.unwrap_or(given.phases.is_none())).then_some(1);
    let node_bandwidth = file.platform.and_then(|platform| platform.node_bandwidth);
    let of_nodes = node_bandwidth.map_or(Rate::UNLIMITED, |rate| rate.0 * f64::from(nodes));
    Ok(Job {
        name,
        nodes,
        processes: given.processes.map_or(nodes, |processes| processes.0 as u32),
        start,
        demand: given.bandwidth.map_or(of_nodes, |rate| rate.0),
        targets: Arc::new([]),
        width: 0,
        steps: steps.into(),
        reads: if reads.contains(&true) { reads } else { Vec::new() },
        malleable: malleable.transpose()?.map(Arc::new),
        iterations: given.iterations.as_ref().map(|count| count.get_ref().0).or(once),
        compute_variation: given.compute_variation.or(file.compute_variation).map_or(0.0, |v| v.0),
        volume_variation: given.volume_variation.or(file.volume_variation).map_or(0.0, |v| v.0),
        rounds: given.rounds.map(|rounds| rounds.0 as u32),
        phase_size: given.phase_size.map(|size| size.0),
        scheduled: given.scheduled.unwrap_or(true),
        io: given.io.unwrap_or_default(),
        cache: None,
        is_clocked: false,
        write_behind: LocalStorage::asked_for(source, file, given, nodes)?,
        restraints,
    })
}

/// Each with whether it reads. A job reads before it computes, and writes after that.
fn steps(source: &TomlFile, table: &Spanned<JobTable>) -> Result<Vec<(Step, bool)>, FileError> {
    let given = table.get_ref();
    let own = PhaseTable {
        read: given.read.map(|it| Written(it.0)),
        compute: given.compute,
        volume: given.volume.map(|it| Written(it.0)),
    };
    let has_io = own.read.is_some() || own.volume.is_some();
    let (phases, span) = match &given.phases {
        None if has_io => (&[own][..], table.span()),
        None => {
            let cause = r#"this job has no I/O; give it a `volume` or a `read`, such as "2 GB", or `phases`"#;
            return Err(source.error(table.span(), cause));
        }
        Some(phases) if has_io || own.compute.is_some() => {
            let cause =
                "a job has either `phases` or its own `compute`, `volume` and `read`; remove one";
            return Err(source.error(phases.span(), cause));
        }
        Some(phases) => (&phases.get_ref()[..], phases.span()),
    };
    let steps = phases.iter().flat_map(|phase| {
        let [read, volume] = [phase.read, phase.volume].map(|it| it.map_or(Bytes::ZERO, |it| it.0));
        let compute = phase.compute.map_or(Seconds::ZERO, |time| time.0);
        [(Step { compute: Seconds::ZERO, volume: read }, true), (Step { compute, volume }, false)]
    });
    let steps = Vec::from_iter(
        steps.filter(|(it, _)| it.compute > Seconds::ZERO || it.volume > Bytes::ZERO),
    );
    if steps.is_empty() {
        let cause = r#"list at least one phase, such as { compute = "5 s", volume = "2 GB" }"#;
        return Err(source.error(span, cause));
    }
    Ok(steps)
}
