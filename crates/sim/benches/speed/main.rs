//! Measures the simulator's speed beside SimGrid's, and how time and memory grow with a run.
//!
//! `cargo bench -p ebbtide-sim --bench speed -- [length] [simgrid] [growth] [POLICY…]`. SimGrid is left out unless
//! a C++ compiler finds it (Debian's `libsimgrid-dev` and `libboost-dev`).

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use ebbtide_core::policy::PolicyName;
use ebbtide_core::toml_file::TomlFile;
use ebbtide_core::{Rate, Seconds};
use ebbtide_sim::scenario::{Job, Step};
use ebbtide_sim::{Draft, Random, Scenario, simulate};

const RUNS: usize = 5;
/// Jobs, load, and a horizon in days.
const CASES: [(u32, f64, f64); 2] = [(100, 0.8, 10.0), (1000, 2.0, 0.2)];

/// Mixed jobs that share equally and have no node limit, since that is what a SimGrid disk models.
fn scenario(jobs: u32, load: f64, days: f64, is_plain: bool) -> Scenario {
    let nodes = if is_plain { "" } else { "platform.node_bandwidth = '1 GB/s'" };
    let text = format!(
        "horizon = '{days} d'\nrandom_start = true\nstorage.bandwidth = '200 GB/s'\n{nodes}\n\
         generate = {{ family = 'mixed', jobs = {jobs}, load = {load} }}"
    );
    let draft = Draft::parse(TomlFile::decode("case", text.as_bytes()).unwrap()).unwrap();
    let scenario = draft.scenario(1).unwrap();
    let mut jobs = scenario.jobs().to_vec();
    jobs.iter_mut().filter(|_| is_plain).for_each(|job| job.processes = 1);
    scenario.with_jobs(jobs)
}

/// Phases, and seconds.
type Timing = (f64, f64);

fn ours(scenario: &Scenario, policy: PolicyName) -> Timing {
    let began = Instant::now();
    let outcome = simulate(scenario, policy.build(&scenario.parameters), &mut ());
    (outcome.phases as f64, began.elapsed().as_secs_f64())
}

fn theirs(program: &Path, scenario: &Scenario) -> Timing {
    let mut input = format!("{} {}\n", scenario.storage.bandwidth.0, scenario.horizon.0);
    for job in scenario.jobs() {
        input += &format!("{} {} {}\n", job.start.0, job.steps[0].compute.0, job.steps[0].volume.0);
    }
    let mut command = Command::new(program);
    command.arg("--log=root.thres:error").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let (phases, seconds) = output.trim().split_once(' ').expect("SimGrid ran to its end");
    (phases.parse().unwrap(), seconds.parse().unwrap())
}

/// Runs the contenders in turn, and returns each one's median.
fn race(contenders: &[&dyn Fn() -> Timing]) -> Vec<Timing> {
    let rounds: Vec<Vec<Timing>> =
        (0..RUNS).map(|_| contenders.iter().map(|run| run()).collect()).collect();
    let median = |index: usize| {
        let mut timings: Vec<Timing> = rounds.iter().map(|round| round[index]).collect();
        timings.sort_by(|a, b| a.1.total_cmp(&b.1));
        timings[RUNS / 2]
    };
    (0..contenders.len()).map(median).collect()
}

/// Jobs of 1 to 64 nodes at 1 GB/s each, on storage that grows with them, so that very many run at once.
fn capped(count: u32, load: f64) -> Scenario {
    let mut random = Random::new(1, "capped", "");
    let mut job = |number: u32| {
        let (nodes, period) = (random.whole(1, 64) as u32, random.log_between(100.0, 1000.0));
        let (demand, io_time) = (Rate(1e9 * f64::from(nodes)), period * random.between(0.05, 0.3));
        let step = Step { compute: Seconds(period - io_time), volume: demand * Seconds(io_time) };
        let (start, iterations) = (Seconds(random.between(0.0, period)), None);
        Job {
            nodes,
            processes: nodes,
            demand,
            start,
            iterations,
            ..Job::plain(number.to_string(), [step].into())
        }
    };
    let mean = 1e9 * 32.5 * 0.175 * f64::from(count);
    let mut scenario = Scenario::of(Rate(mean / load), (0..count).map(&mut job).collect());
    (scenario.horizon, scenario.hints) = (Seconds(3600.0), true);
    scenario
}

fn measure_growth(is_wanted: impl Fn(&str) -> bool) {
    for load in [0.8, 1.2] {
        let [few, many] = [1000, 10_000].map(|count| capped(count, load));
        for &(name, policy) in PolicyName::CHOICES {
            if policy != PolicyName::Periodic && is_wanted(name) {
                let timings = race(&[&|| ours(&few, policy), &|| ours(&many, policy)]);
                let (ratio, rate) = (timings[1].1 / timings[0].1, timings[1].0 / timings[1].1);
                println!(
                    "load {load}, {name:12}: 10× the jobs take {ratio:5.1}× the time; {rate:8.0} phases a second"
                );
            }
        }
    }
}

fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim().into()
}

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|it| it == name);
    if is_wanted("length") {
        measure_length();
    }
    if is_wanted("simgrid") {
        race_simgrid();
    }
    measure_growth(|policy| is_wanted("growth") || is_wanted(policy));
}

fn measure_length() {
    // First, while the peak is still this run's own.
    for policy in [PolicyName::None, PolicyName::Auto] {
        let [(short, before), (long, after)] = [5.0, 50.0].map(|days| {
            let scenario = scenario(100, 0.8, days, false);
            (race(&[&|| ours(&scenario, policy)])[0], peak_memory())
        });
        let (phases, time) = (long.0 / short.0, long.1 / short.1);
        println!(
            "{policy}: {phases:.1}× the phases take {time:.1}× the time; peak {before} → {after}"
        );
    }
}

fn race_simgrid() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("simgrid");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/simgrid.cpp");
    let mut compiler = Command::new("c++");
    compiler.args(["-O2", "-std=c++17", source, "-lsimgrid", "-o"]).arg(&program);
    let has_simgrid = compiler.status().is_ok_and(|status| status.success());
    for (jobs, load, days) in CASES {
        let [plain, limited] = [true, false].map(|is_plain| scenario(jobs, load, days, is_plain));
        let contenders: [(&str, &dyn Fn() -> Timing); 5] = [
            ("none", &|| ours(&plain, PolicyName::None)),
            ("auto", &|| ours(&plain, PolicyName::Auto)),
            ("none, node limits", &|| ours(&limited, PolicyName::None)),
            ("auto, node limits", &|| ours(&limited, PolicyName::Auto)),
            ("SimGrid", &|| theirs(&program, &plain)),
        ];
        let timings = race(&contenders.map(|(_, run)| run)[..4 + usize::from(has_simgrid)]);
        println!("\n{jobs} jobs at load {load}");
        for ((name, _), (phases, seconds)) in contenders.iter().zip(&timings) {
            let ratio = timings.get(4).map_or(String::new(), |(their_phases, their_seconds)| {
                format!("{:6.1}× SimGrid", phases / seconds / (their_phases / their_seconds))
            });
            println!("  {name:18} {phases:8} phases {:10.0} a second {ratio}", phases / seconds);
        }
    }
}
