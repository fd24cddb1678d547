//! Caps, shares and brakes, by what the jobs themselves count and time.

use std::ops::Range;
use std::thread::sleep;

use ebbtide_core::Seconds;
use ebbtide_core::units::MIB;
use ebbtide_host::wall_clock;

use crate::Options;
use crate::cases::Figure;
use crate::scene::{Load, Scene};
use crate::synthetic::Mount;

/// A round of making a file is four calls.
const CALLS_IN_A_ROUND: f64 = 4.0;
/// Of the culprit's own rate, for bytes and for calls. The best of them is given beside `protect`.
const HAND_SET: [[f64; 3]; 2] = [[0.96, 0.92, 0.87], [0.5, 0.35, 0.2]];

/// So many processes, each of which writes and syncs this many seconds of the bandwidth in a round.
fn writers(mount: &Mount, processes: u32, seconds: f64) -> String {
    format!("{} {processes} 0", (mount.bandwidth.0 * seconds / MIB).ceil())
}

fn job<'a>(what: &'a str, options: &'a str) -> Load<'a> {
    Load { what, options: Some(options), ..Load::default() }
}

/// Waits for so many seconds, and returns the progress each second of each of these ranges of loads.
fn rates<const N: usize>(
    scene: &Scene,
    seconds: f64,
    loads: [Range<usize>; N],
) -> anyhow::Result<[f64; N]> {
    let look = || {
        anyhow::Ok((
            loads.iter().map(|it| scene.progress(it.clone())).collect::<Result<Vec<_>, _>>()?,
            wall_clock(),
        ))
    };
    let before = look()?;
    sleep(Seconds(seconds).duration());
    let after = look()?;
    Ok(std::array::from_fn(|it| (after.0[it] - before.0[it]) / (after.1 - before.1).0))
}

fn rate(scene: &Scene, seconds: f64, loads: Range<usize>) -> anyhow::Result<f64> {
    Ok(rates(scene, seconds, [loads])?[0])
}

/// Four jobs, each on two nodes that have a mount of their own, are capped at a part of what they reach.
fn cap(options: &Options, mount: &Mount, is_of_calls: bool) -> anyhow::Result<Vec<Figure>> {
    let mounts = options.dir.as_deref().zip(options.second_dir.as_deref());
    let mut scene = Scene::new(mount, "", mounts)?;
    let what = if is_of_calls { "files 1 0".into() } else { writers(mount, 1, 0.05) };
    for (number, node) in (0..4).flat_map(|job| [(job, 0), (job, 1)]) {
        let (variables, options) =
            (&[("SLURMD_NODENAME", format!("n{node}"))], format!("--job capped{number}"));
        scene.start(Load {
            variables,
            mounts: mounts.filter(|_| node == 1),
            is_culprit: true,
            ..job(&what, &options)
        })?;
    }
    while (0..8).any(|it| scene.progress(it..it + 1).is_ok_and(|it| it == 0.0)) {
        sleep(Seconds(0.1).duration());
    }
    let aim = (rate(&scene, 2.0, 0..8)? * 0.4).ceil();
    scene.ebbtide(&match is_of_calls {
        true => format!("limit --name capped* --ops {}", aim * CALLS_IN_A_ROUND),
        false => format!("limit --name capped* --rate {aim}MiB/s"),
    })?;
    sleep(Seconds(1.0).duration());
    let (soon, later) = (rate(&scene, 2.0, 0..8)?, rate(&scene, 8.0, 0..8)?);
    scene.end()?;
    Ok(vec![
        ("error from 1 to 11 s", Some(0.05), ((soon * 0.2 + later * 0.8) / aim - 1.0).abs()),
        ("rate from 1 to 3 s, against the cap", None, soon / aim),
    ])
}

/// The first job's part of the total, and that total against the bandwidth.
fn divide(
    mount: &Mount,
    config: &str,
    rivals: usize,
    rivals_options: &str,
) -> anyhow::Result<[f64; 2]> {
    let (mut scene, what) = (Scene::new(mount, config, None)?, writers(mount, 2, 0.08));
    scene.start(job(&what, "--name favoured"))?;
    (0..rivals).try_for_each(|_| {
        scene.start(Load { is_culprit: true, ..job(&what, rivals_options) }).map(drop)
    })?;
    while scene.progress(rivals..rivals + 1)? == 0.0 {
        sleep(Seconds(0.1).duration());
    }
    sleep(Seconds(3.0).duration());
    let [own, others] = rates(&scene, 12.0, [0..1, 1..rivals + 1])?;
    scene.end()?;
    Ok([own / (own + others), (own + others) * MIB / mount.bandwidth.0])
}

/// Small-file work beside a culprit: with `protect`, with nothing, and under caps that are set by hand.
fn protect(
    options: &Options,
    mount: &Mount,
    is_storm: bool,
    victim: Option<&str>,
) -> anyhow::Result<Vec<Figure>> {
    let mut scene = Scene::new(mount, "protect = true", None)?;
    // Where making a file reaches no server, small syncs are the small calls that do.
    let (small, calls) = if mount.close_waits { ("files", CALLS_IN_A_ROUND) } else { ("log", 1.0) };
    let (work, harm) = (
        format!("{small} 1 5"),
        if is_storm { format!("{small} 24 0") } else { writers(mount, 2, 0.25) },
    );
    let watch = |scene: &Scene, seconds| {
        let began = wall_clock();
        anyhow::Ok((rate(scene, seconds, 1..scene.processes.len())?, began..wall_clock()))
    };
    scene.start(Load { what: &work, options: victim, ..Load::default() })?;
    let (_, at_rest) = watch(&scene, 4.0)?;
    scene.start(Load { is_culprit: true, ..job(&harm, "--name culprit") })?;
    watch(&scene, 9.0)?;
    let [soon, later] = [watch(&scene, 2.0)?, watch(&scene, 10.0)?];
    let config = scene.harness.home().join("config.toml");
    std::fs::write(&config, scene.harness.filesystem_table())?;
    scene.ebbtide("reload")?;
    watch(&scene, 2.5)?;
    let (free, mut capped) = (watch(&scene, 6.0)?, Vec::new());
    for part in HAND_SET[usize::from(is_storm)] {
        scene.ebbtide(&match is_storm {
            true => format!("limit --name culprit --ops {:.0}", free.0 * part * calls),
            false => format!("limit --name culprit --rate {}MiB/s", free.0 * part),
        })?;
        watch(&scene, 1.5)?;
        capped.push(watch(&scene, 4.0)?);
    }
    scene.end()?;
    if options.logs {
        eprintln!("{}", scene.log()?);
    }
    let rounds = scene.rounds(0)?;
    let mean = |time: &Range<Seconds>| {
        let lengths =
            Vec::from_iter(rounds.iter().filter(|it| time.contains(&it.0)).map(|it| it.1));
        lengths.iter().copied().sum::<Seconds>() / lengths.len() as f64
    };
    let figures =
        |(rate, time): &(f64, Range<Seconds>)| (mean(time) / mean(&at_rest), free.0 / rate);
    let (most, dearest) = if is_storm { (2.0, None) } else { (1.5, Some(1.15)) };
    let by_hand = Vec::from_iter(capped.iter().map(figures));
    let best = by_hand.iter().find(|it| it.0 <= most).or(by_hand.last()).expect("there are three");
    Ok(vec![
        ("victim, unprotected", None, figures(&free).0),
        ("victim, 10 s in", is_storm.then_some(most), figures(&soon).0),
        ("victim, protected", Some(most), figures(&later).0),
        ("culprit's time, protected", dearest, figures(&later).1),
        ("victim, best cap by hand", None, best.0),
        ("culprit's time, best cap by hand", None, best.1),
    ])
}

/// The time that a lone job takes with `protect`, against that without.
fn alone(mount: &Mount, what: &str, rounds: u32) -> anyhow::Result<Vec<Figure>> {
    let time = |config| {
        let mut scene = Scene::new(mount, config, None)?;
        sleep(Seconds(1.0).duration());
        let began = wall_clock();
        scene.start_for(job(what, "--name lone"), rounds)?;
        scene.wait(0).map(|()| wall_clock() - began)
    };
    Ok(vec![("time against no protection", Some(1.02), time("protect = true")? / time("")?)])
}

pub fn measure(options: &Options, mount: &Mount) -> anyhow::Result<()> {
    let case = |name: &str, run: &dyn Fn() -> anyhow::Result<Vec<Figure>>| {
        options.cases.case(&format!("{}/{name}", options.label), run)
    };
    case("limit/bytes", &|| cap(options, mount, false))?;
    case("limit/calls", &|| cap(options, mount, true))?;
    let rule = |key: &str| format!("[[rule]]\nname = 'favoured'\n{key}");
    for (name, config, rivals, more, due) in [
        ("share/half", rule("share = 0.5"), 8, "", 0.5),
        ("share/weight", rule("weight = 3"), 1, "", 0.75),
        ("share/background", String::new(), 2, " --background", 1.0),
    ] {
        case(name, &|| {
            let [part, total] = divide(mount, &config, rivals, &format!("--name rival{more}"))?;
            Ok(vec![
                ("error of its part", Some(0.1), (part / due - 1.0).abs()),
                ("its part", None, part),
                ("total against the bandwidth", None, total),
            ])
        })?;
    }
    case("protect/hog", &|| protect(options, mount, false, Some("--name victim")))?;
    case("protect/login", &|| protect(options, mount, false, None))?;
    case("protect/storm", &|| protect(options, mount, true, Some("--name victim")))?;
    case("protect/lone", &|| alone(mount, &writers(mount, 2, 0.25), 20))?;
    case("protect/calm", &|| alone(mount, "log 1 2", 1500))
}
