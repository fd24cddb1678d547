//! `ebbtide demo`: the same real processes, run alone, together, and together under Ebbtide.

mod malleable;
mod page;
mod recording;
mod report;
mod scenes;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use console::style;
use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_testbed::TestbedOptions;
use ebbtide_testbed::harness::Harness;
use recording::Recorder;
use report::SceneReport;
use scenes::{Part, Scene};

use crate::output::export::Export;
use crate::output::{print, print_json};

const TESTBED_BANDWIDTH: Rate = Rate(100.0 * MIB);
/// This is 2.5 s of the bandwidth, about what a MooseFS client holds on a gigabit link.
const TESTBED_CACHE: &str = "250MiB";
/// This is about one round trip to a server on a local network.
const TESTBED_METADATA_COST: Seconds = Seconds(0.0002);
/// The most that the demo keeps on real storage at one time.
const MOST_SPACE: Bytes = Bytes(8192.0 * MIB);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ebbtide demo\n  ebbtide demo --dir /scratch/me --html demo.html"
)]
pub struct Options {
    /// Use the real storage under this directory, with O_DIRECT, instead of the testbed
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The size of the testbed's client cache, or 0 for none
    #[arg(long, value_name = "SIZE", default_value = TESTBED_CACHE, conflicts_with = "dir")]
    cache: Bytes,
    /// Play only these of the scenes: 1 to 4, of which 3 needs MPI and the testbed
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=4))]
    scenes: Vec<u8>,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    export: Export,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    options.export.check([])?;
    let stop = super::stop_flag()?;
    let tell = |text: String| if options.json { Ok(()) } else { print(text) };
    let testbed = TestbedOptions {
        cache: options.cache,
        metadata_cost: TESTBED_METADATA_COST,
        ..TestbedOptions::new(TESTBED_BANDWIDTH)
    };
    let (harness, real_dir) = set_stage(options.dir.as_deref(), testbed)?;
    let recorder = Recorder { harness: &harness, direct: real_dir.is_some(), stop };
    let play = || -> anyhow::Result<()> {
        let (bandwidth, storage) = match &real_dir {
            None => (
                TESTBED_BANDWIDTH,
                format!(
                    "the testbed, a FUSE file system that emulates shared storage of {testbed}"
                ),
            ),
            Some(dir) => {
                let measured = measure(&recorder).with_context(|| format!("cannot write in {dir:?} with O_DIRECT; choose a directory on disk with --dir"))?;
                (
                    measured,
                    format!(
                        "real storage in {dir:?} with O_DIRECT, at about {measured}; expect noise"
                    ),
                )
            }
        };
        tell(format!("Real processes write to {storage}."))?;
        let space = (harness.free_space()? * 0.5).min(MOST_SPACE);
        let per_second = (bandwidth * Seconds(1.0)).min(space / scenes::MOST_SECONDS);
        ensure!(per_second >= Bytes(4.0 * MIB), "the storage is too slow or too full for the demo");

        let mut reports = Vec::new();
        let is_wanted = |number: u8| options.scenes.is_empty() || options.scenes.contains(&number);
        let scenes = scenes::all(per_second, bandwidth).into_iter();
        for scene in scenes.filter(|scene| is_wanted(scene.number)) {
            tell(format!("\n{}", style(scene.title).bold()))?;
            let report = perform(&recorder, &scene)?;
            tell(report.describe())?;
            reports.push(report);
        }
        let mut malleable = None;
        let can_resize = real_dir.is_none() && malleable::has_mpi();
        ensure!(
            can_resize || !options.scenes.contains(&3),
            "scene 3 needs mpicc, mpiexec and the testbed"
        );
        if can_resize && is_wanted(3) {
            tell(format!("\n{}", style(malleable::TITLE).bold()))?;
            match malleable::perform(&recorder) {
                Ok(report) => tell(malleable.insert(report).describe())?,
                Err(error) if recorder.was_stopped() || !options.scenes.is_empty() => {
                    return Err(error);
                }
                Err(error) => {
                    ebbtide_host::say(&format!("warning: this scene is left out: {error:#}"))
                }
            }
        }
        let resizing = || malleable.as_ref().map(|it| (malleable::TITLE, it.describe()));
        options.export.write(|| page::page(&storage, &reports, resizing()))?;
        if options.json {
            let storage = if real_dir.is_some() { "real" } else { "testbed" };
            return print_json(
                &serde_json::json!({ "storage": storage, "bytes_per_s": bandwidth, "scenes": reports, "malleable": malleable }),
            );
        }
        print("\nFor your own programs, in as many terminals as you like: ebbtide run -- ./app")
    };
    match play() {
        Err(_) if recorder.was_stopped() => Ok(ExitCode::from(super::INTERRUPTED)),
        result => result.map(|()| ExitCode::SUCCESS),
    }
}

/// Also returns the directory, when the storage is real.
fn set_stage(
    dir: Option<&Path>,
    testbed: TestbedOptions,
) -> anyhow::Result<(Harness, Option<PathBuf>)> {
    let program = ebbtide_host::own_program()?;
    let real = |dir: &Path| Ok((Harness::in_directory(&program, dir)?, Some(dir.to_owned())));
    if let Some(dir) = dir {
        return real(dir);
    }
    Harness::on_testbed_with(&program, testbed).map(|harness| (harness, None)).or_else(|error| {
        ebbtide_host::say(&format!("no testbed here, so the demo uses real storage: {error:#}"));
        let mounts = ebbtide_host::mounts::all();
        let on_disk = |dir: &PathBuf| {
            ebbtide_host::mounts::holding(&mounts, dir).is_some_and(|mount| mount.is_storage())
        };
        let places = [std::env::current_dir().ok(), Some("/var/tmp".into()), std::env::home_dir()];
        let harness = places.into_iter().flatten().filter(on_disk).find_map(|dir| real(&dir).ok());
        harness.context("found no writable directory on disk; name one with --dir")
    })
}

/// Writes more and more until that takes long enough to time.
fn measure(recorder: &Recorder) -> anyhow::Result<Rate> {
    let mut part = Part {
        name: "probe",
        processes: 8,
        size: Bytes(8.0 * MIB),
        delay: Seconds::ZERO,
        writes_behind: false,
    };
    loop {
        let took = recorder.record("measuring the storage", &[part], false)?[0].io_time();
        if took > Seconds(0.4) || part.size >= MOST_SPACE / 8.0 {
            return Ok(part.size / took);
        }
        part.size = part.size * (Seconds(0.6) / took).clamp(2.0, 16.0).round();
    }
}

fn perform(recorder: &Recorder, scene: &Scene) -> anyhow::Result<SceneReport> {
    let mut alone: Vec<Seconds> = Vec::new();
    for (index, part) in scene.parts.iter().enumerate() {
        let twin = scene.parts[..index]
            .iter()
            .position(|other| (other.processes, other.size) == (part.processes, part.size));
        alone.push(match twin {
            Some(twin) => alone[twin],
            None => recorder.record(
                &format!("{} alone", part.name),
                &[Part { delay: Seconds::ZERO, ..*part }],
                false,
            )?[0]
                .io_time(),
        });
    }
    let before = recorder.record("together, uncoordinated", &scene.parts, false)?;
    // A fresh daemon, told nothing but the directory: no bandwidth, sizes or history.
    let _daemon = recorder.harness.serve(&recorder.harness.filesystem_table())?;
    let after = recorder.record("together, under Ebbtide", &scene.parts, true)?;
    Ok(SceneReport::new(scene, &alone, before, after))
}
