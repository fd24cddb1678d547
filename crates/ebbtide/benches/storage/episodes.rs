//! Seeded episodes in which a victim is slowed, and what `ebbtide why` says of each.
//!
//! Each has a fresh daemon in observe mode, with no bandwidth set. A victim and bystanders run at rest for a
//! few seconds, and then the cause begins. The true loss is the victim's time in its rounds of I/O,
//! by its own clock, beyond what as many took at rest.

use std::thread::sleep;

use anyhow::ensure;
use ebbtide_core::Seconds;
use ebbtide_core::units::MIB;
use ebbtide_host::wall_clock;
use rand_core::{RngCore, SeedableRng};
use serde_json::Value;

use crate::Options;
use crate::scene::{Load, Scene};
use crate::synthetic::Mount;

const AT_REST: Seconds = Seconds(3.5);
const PATIENCE: Seconds = Seconds(10.0);
/// An episode goes on for this long after `why` has found the storage slow.
const AFTERWARD: Seconds = Seconds(1.5);
/// A victim that takes less than this many times as long has not been hurt, so the episode does not count.
const HURT: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Hog,
    Storm,
    ArrayOfWriters,
    ArrayOfStorms,
}

#[derive(Debug, Default)]
struct Outcome {
    slowdown: f64,
    /// The first that was named, and after how long.
    culprit: Option<(String, Seconds)>,
    verdict: Option<String>,
    /// As told, against the truth.
    loss: f64,
}

/// With no name it runs outside Ebbtide.
fn start(
    scene: &mut Scene,
    name: Option<&str>,
    what: &str,
    task: Option<u32>,
    is_culprit: bool,
) -> anyhow::Result<()> {
    let of_task = |task: u32| {
        [("SLURM_JOB_ID", 1000 + task), ("SLURM_ARRAY_JOB_ID", 1000), ("SLURM_ARRAY_TASK_ID", task)]
    };
    let variables = &Vec::from_iter(
        task.into_iter().flat_map(of_task).map(|(name, it)| (name, it.to_string())),
    );
    let options = name.map(|name| format!("--name {name}"));
    scene
        .start(Load { what, options: options.as_deref(), variables, is_culprit, mounts: None })
        .map(drop)
}

/// A daemon that is too busy to answer has named nobody.
fn why(scene: &Scene) -> Value {
    let output = scene.ebbtide("why --json").unwrap_or_default();
    serde_json::from_slice::<Value>(&output).unwrap_or_default()["filesystems"][0].take()
}

fn play(options: &Options, mount: &Mount, seed: u64, is_outside: bool) -> anyhow::Result<Outcome> {
    let mut random = rand_pcg::Pcg64::seed_from_u64(seed);
    let mut from = |least: u32, most: u32| least + random.next_u32() % (most - least + 1);
    let mebibytes = |seconds: f64| (mount.bandwidth.0 * seconds / MIB).ceil();
    let mut episode = Scene::new(mount, "mode = 'observe'", None)?;

    let cause =
        [Cause::Hog, Cause::Storm, Cause::ArrayOfWriters, Cause::ArrayOfStorms][seed as usize % 4];
    // Where making a file reaches no server, small syncs are the small calls that do.
    let small = if mount.close_waits && from(0, 1) == 0 { "files" } else { "log" };
    let victim = match cause {
        Cause::Hog | Cause::ArrayOfWriters if from(0, 1) == 0 => {
            format!("{} 1 {}", mebibytes(0.05), from(100, 200))
        }
        _ => format!("{small} 1 {}", from(2, 10)),
    };
    start(&mut episode, Some("victim"), &victim, None, false)?;
    for bystander in 0..from(0, 2) {
        let load = [
            format!("1 1 {}", from(300, 600)),
            format!("files 1 {}", from(20, 50)),
            "lines 1 1".into(),
        ];
        start(
            &mut episode,
            Some(&format!("bystander{bystander}")),
            &load[from(0, 2) as usize],
            None,
            false,
        )?;
    }
    sleep(AT_REST.duration());

    let (began, calm, name) =
        (wall_clock(), episode.processes.len(), Some("culprit").filter(|_| !is_outside));
    match cause {
        Cause::Hog => start(
            &mut episode,
            name,
            &format!("{} {} 0", mebibytes(f64::from(from(2, 6)) / 10.0), from(2, 4)),
            None,
            true,
        )?,
        Cause::Storm => {
            start(&mut episode, name, &format!("{small} {} 0", from(8, 24)), None, true)?
        }
        Cause::ArrayOfWriters | Cause::ArrayOfStorms => {
            let load = if cause == Cause::ArrayOfStorms {
                format!("{small} 1 0")
            } else {
                format!("{} 1 0", mebibytes(0.1))
            };
            (0..from(8, 14))
                .try_for_each(|task| start(&mut episode, name, &load, Some(task), true))?;
        }
    }
    let (mut outcome, mut end, mut told) = (Outcome::default(), began + PATIENCE, 0.0_f64);
    let mut look = |episode: &Scene, outcome: &mut Outcome| {
        sleep(Seconds(0.5).duration());
        let why = why(episode);
        let culprit =
            why["culprits"][0]["name"].as_str().map(|name| (name.into(), wall_clock() - began));
        if options.logs
            && outcome.culprit.is_none()
            && culprit.as_ref().is_some_and(|it: &(String, _)| it.0 != "culprit")
        {
            eprintln!("{why}");
        }
        outcome.culprit = outcome.culprit.take().or(culprit);
        outcome.verdict = why["verdict"]
            .as_str()
            .filter(|it| *it != "calm")
            .map(String::from)
            .or(outcome.verdict.take());
        let victims = why["victims"].as_array().into_iter().flatten();
        told = victims
            .filter(|it| it["name"] == "victim")
            .filter_map(|it| it["lost_s"].as_f64())
            .fold(told, f64::max);
        anyhow::Ok(())
    };
    while wall_clock() < end {
        look(&episode, &mut outcome)?;
        if outcome.culprit.is_some() || (is_outside && outcome.verdict.is_some()) {
            end = end.min(wall_clock() + AFTERWARD);
        }
    }
    episode.stop_culprits(calm)?;
    let ended = wall_clock();
    (0..4).try_for_each(|_| look(&episode, &mut outcome))?;
    episode.end()?;

    let (before, after): (Vec<_>, Vec<_>) =
        episode.rounds(0)?.into_iter().partition(|(end, _)| *end < began);
    let during = after.iter().filter(|(end, length)| *end - *length < ended);
    let usual = before.iter().map(|round| round.1).sum::<Seconds>() / before.len() as f64;
    let (time, at_rest) =
        (during.clone().map(|round| round.1).sum::<Seconds>(), usual * during.count() as f64);
    (outcome.slowdown, outcome.loss) = (time / at_rest, told / (time - at_rest).0);
    if options.logs {
        eprintln!("{seed} {cause:?}, victim {victim}: {outcome:.2?}");
    }
    Ok(outcome)
}

pub fn measure(options: &Options, mount: &Mount) -> anyhow::Result<()> {
    let hurtful = |is_outside: bool, count: usize| {
        let mut outcomes = Vec::new();
        for seed in options.seed..options.seed + 3 * count as u64 {
            if outcomes.len() < count {
                outcomes.extend(
                    Some(play(options, mount, seed, is_outside)?).filter(|it| it.slowdown >= HURT),
                );
            }
        }
        ensure!(!outcomes.is_empty(), "no episode has hurt its victim");
        Ok(outcomes)
    };
    let share = |all: &[Outcome], is_so: &dyn Fn(&Outcome) -> bool| {
        all.iter().filter(|it| is_so(it)).count() as f64 / all.len() as f64
    };
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
    };
    options.cases.once(&format!("{}/why/jobs", options.label), || {
        let all = hurtful(false, options.episodes)?;
        let is_right = |it: &Outcome| {
            it.culprit.as_ref().is_some_and(|(name, after)| name == "culprit" && *after <= PATIENCE)
        };
        Ok(vec![
            ("episodes", None, all.len() as f64),
            ("share with a wrong culprit, or none", Some(0.05), share(&all, &|it| !is_right(it))),
            (
                "seconds until it is named",
                None,
                median(all.iter().filter_map(|it| Some(it.culprit.as_ref()?.1.0)).collect()),
            ),
            (
                "error of the victim's loss",
                Some(0.2),
                median(all.iter().map(|it| (it.loss - 1.0).abs()).collect()),
            ),
            ("share with an error over 0.2", None, share(&all, &|it| (it.loss - 1.0).abs() > 0.2)),
        ])
    })?;
    options.cases.once(&format!("{}/why/outside", options.label), || {
        let all = hurtful(true, options.episodes.div_ceil(2))?;
        Ok(vec![
            ("episodes", None, all.len() as f64),
            ("share in which a job is blamed", Some(0.05), share(&all, &|it| it.culprit.is_some())),
            ("share that go unnoticed", None, share(&all, &|it| it.verdict.is_none())),
        ])
    })
}
