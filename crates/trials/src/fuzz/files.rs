//! The readers of files, and what is first done with what they accept.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use ebbtide_core::periodic::Timetable;
use ebbtide_core::plan::{Plan, PlanFile, Problem, search};
use ebbtide_core::toml_file::TomlFile;
use ebbtide_core::{Bytes, Rate, Seconds};
use ebbtide_sim::{Draft, Scenario, presets, simulate};
use ebbtide_traces::{Import, input};
use ebbtide_wire::{Request, ServerReading};

use crate::darshan_log::Log;

/// Larger scenarios are read and not run, since they rightly take long.
const MOST_PHASES: f64 = 300.0;

fn texts(all: &[&str]) -> Vec<Vec<u8>> {
    all.iter().map(|text| text.as_bytes().into()).collect()
}

/// An error has to be safe to print.
fn check_error(error: impl Display) {
    let text = error.to_string();
    assert!(
        !text.is_empty() && !text.contains(|it: char| it.is_control() && it != '\n'),
        "{text:?}"
    );
}

fn read_log(bytes: &[u8], read: impl FnOnce(std::path::PathBuf, &mut Import)) {
    let (dir, mut import) = (super::scratch(), Import::default());
    std::fs::write(dir.path().join("log"), bytes).expect("there is room");
    read(dir.path().join("log"), &mut import);
    for job in import.finish("log").map_err(check_error).iter().flat_map(|it| &it.jobs) {
        let times = job.phases.iter().flat_map(|it| [it.start, it.end - it.start]);
        let mut times = times.chain([job.run_time]).chain(job.io_time).chain(job.period);
        assert!(
            times.all(|time| (0.0..f64::MAX).contains(&time.0)) && job.start.0.is_finite(),
            "{job:?}"
        );
        assert!(job.processes > 0, "{job:?}");
    }
}

pub fn darshan(bytes: &[u8]) {
    read_log(bytes, |path, import| ebbtide_traces::darshan::read(&[path], import, || {}));
}

pub fn darshan_seeds() -> Vec<Vec<u8>> {
    let log = |minor, compression, has_dxt: bool| {
        Log { minor, compression, has_dxt, has_heatmap: !has_dxt, ..Log::default() }.bytes()
    };
    vec![log(41, 2, true), log(41, 2, false), log(10, 2, true), log(21, 0, true), log(41, 1, false)]
}

/// Whatever a server prints, the daemon takes what the collector makes of it.
pub fn job_stats(bytes: &[u8]) {
    let patterns = ["%j:%u:%H", "%e.%u"].map(|it| it.parse().expect("it is a pattern"));
    let mut counters = ebbtide_collector::Counters::default();
    for text in bytes.split(|byte| *byte == 0) {
        let (activities, _) = counters.read(&patterns, text).unwrap_or_default();
        for load in activities.values().flat_map(|it| it.loads([false; 2])) {
            let frame =
                Request::Reading(ServerReading { loads: vec![load], ..ServerReading::default() })
                    .into_frame();
            assert!(Request::from_body(&frame[4..]).is_ok());
        }
    }
}

pub fn job_stats_seeds() -> Vec<Vec<u8>> {
    let reading = |sum: u32| {
        format!(
            "obdfilter.fs-OST0001.job_stats=job_stats:\n- job_id: \"7:5:n\\x31\"\n snapshot_time: 9.5\n read_bytes: {{ samples: 1, sum: {sum} }}\n \
write_bytes: {{ samples: 0, sum: 0 }}\nmdt.fs-MDT0000.job_stats=\n- job_id: ls.5\n snapshot_time: 9\n open: {{ samples: {sum} }}\n\0"
        )
    };
    vec![(reading(1) + &reading(90) + &reading(20)).into()]
}

pub fn swf(bytes: &[u8]) {
    read_log(bytes, |path, import| {
        let read = |(name, text): (String, String)| ebbtide_traces::swf::read(&name, &text, import);
        input::text(&path).and_then(read).unwrap_or_else(check_error);
    });
}

pub fn swf_seeds() -> Vec<Vec<u8>> {
    let log = "; MaxNodes: 64\n; MaxProcs: 128\n; UnixStartTime: 800000000\n\
               1 0 5 100 16 -1 -1 16 200 -1 1 3 1 2 1 1 -1 -1\n2 50 0 30.5 4 -1 -1 4 60 -1 0 1 1 1 1 1 -1 -1\n";
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let packed =
        std::io::Write::write_all(&mut packer, log.as_bytes()).and_then(|()| packer.finish());
    vec![log.into(), packed.expect("a vector takes it")]
}

pub fn sacct(bytes: &[u8]) {
    read_log(bytes, |path, import| {
        let mut reader = ebbtide_traces::sacct::Reader::default();
        let result =
            input::text(&path).and_then(|(name, text)| reader.read(&name, &text, &[], import));
        result.unwrap_or_else(check_error);
    });
}

pub fn sacct_seeds() -> Vec<Vec<u8>> {
    texts(&[
        "JobID|JobName|User|NCPUS|NNodes|Start|End|Elapsed|State|TRESUsageOutTot|MaxDiskRead\n\
         7|a|u|8|2|2024-01-01T10:00:00|2024-01-02T11:00:00|1-01:00:00|COMPLETED||\n\
         7.0|s||8|2|2024-01-01T10:00:00|Unknown|02:00.5|FAILED|fs/disk=3.5G|12K\n",
        "JobID,NCPUS,NNodes,Start,End,ElapsedRaw,State\n\"8_[1-3]\",4,1,1703987306,1703987406,100,TIMEOUT\n",
        "JobID   AllocCPUS               Start    Elapsed\n------- --------- ------------------- ----------\n\
         9+0             2 2024-03-31T02:30:00   00:10:00\n",
    ])
}

pub fn quantity(bytes: &[u8]) {
    fn check<T: FromStr<Err: Display + Debug> + Display + Copy>(text: &str, value: fn(T) -> f64) {
        let Ok(read) = text.parse::<T>().map_err(check_error) else { return };
        // Rounding may take the largest past the limit.
        let again = match read.to_string().parse() {
            Err(_) if value(read) > 9e23 => return,
            again => value(again.expect("what is printed reads back")),
        };
        let is_near = (again - value(read)).abs() <= value(read) * 0.06 + 0.6;
        assert!(value(read) >= 0.0 && value(read).is_finite() && is_near, "{text:?} is {read}");
    }
    let text = String::from_utf8_lossy(bytes);
    check(&text, |it: Bytes| it.0);
    check(&text, |it: Rate| it.0);
    check(&text, |it: Seconds| it.0);
}

pub fn quantity_seeds() -> Vec<Vec<u8>> {
    texts(&["3 GB/s", "100MiB/s", "76.8 s", "2h", "1e3 kB", " 1_000 µs "])
}

fn load(bytes: &[u8]) -> Option<Scenario> {
    let draft =
        TomlFile::decode("scenario", bytes).and_then(Draft::parse).map_err(check_error).ok()?;
    draft.scenario(draft.seed()).map_err(check_error).ok()
}

pub fn scenario(bytes: &[u8]) {
    let is_small = |it: &Scenario| it.jobs().len() < 20 && it.phases_alone() < MOST_PHASES;
    let Some(scenario) = load(bytes).filter(is_small) else { return };
    let outcome = simulate(&scenario, scenario.policy.build(&scenario.parameters), &mut ());
    assert!(outcome.system_efficiency >= 0.0 && outcome.total_io_time_s >= 0.0, "{outcome:?}");
}

pub fn scenario_seeds() -> Vec<Vec<u8>> {
    let named = ["pair", "w1", "malleable-d", "mixed", "jupiter-3"].map(presets::text);
    let own = "policy = 'auto'\nsharing = 'fill'\nmax_wait = '5 s'\nwarmup = '1 s'\nhorizon = '60 s'\n\
               [storage]\nbandwidth = '1 GB/s'\ntargets = 2\ninterference = 0.05\n\
               [buffer]\ncapacity = '2 GB'\n[[background]]\nrate = '0.1 GB/s'\non = '9 s'\noff = '9 s'\n\
               [[job]]\ncount = 2\nrounds = 2\nphases = [{ compute = '5 s', volume = '2 GB' }]\n\
               [[job]]\nnodes = 4\ncompute = '3 s'\nvolume = '4 GB'\niterations = 3\ntargets = 1\n";
    named.into_iter().flatten().chain([own.into()]).map(String::into_bytes).collect()
}

pub fn plan(bytes: &[u8]) {
    let Ok(file) = serde_json::from_slice::<PlanFile>(bytes) else { return };
    let Ok((problem, plan)) = file.open().map_err(check_error) else { return };
    let figures = plan.figures(&problem);
    assert!(figures.period_s > 0.0 && figures.max_dilation >= 0.99, "{figures:?}");
    for (job, instances) in problem.jobs.iter().zip(&plan.instances) {
        let table = Timetable::new(job, plan.period, instances, Seconds::ZERO);
        if table.is_sound() {
            let slot = table.starting_from(Seconds(1.7e9));
            assert!(table.rate(slot, table.start(slot)).0 >= Rate::ZERO, "{table:?}");
        }
    }
}

pub fn small_plan() -> (Problem, Plan) {
    let text = "horizon = '1 h'\nstorage.bandwidth = '1 GB/s'\njob = [{ compute = '3 s', volume = '1 GB' }, \
                { compute = '6 s', volume = '2 GB' }]";
    let problem = load(text.as_bytes()).expect("it is sound").problem();
    let plan = search::plan_from(&problem, vec![Seconds::ZERO; 2]).expect("there is a plan");
    (problem, plan)
}

pub fn plan_seeds() -> Vec<Vec<u8>> {
    let (problem, plan) = small_plan();
    vec![
        serde_json::to_vec(&PlanFile::new(&problem, plan).expect("it is valid"))
            .expect("it is JSON"),
    ]
}
