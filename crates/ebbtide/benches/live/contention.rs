//! Jobs that share the testbed, under the default policy. Each run has a fresh daemon.

use std::path::Path;
use std::time::Duration;

use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate};
use ebbtide_testbed::harness::{Harness, WorkloadSpec};
use ebbtide_testbed::workload::{Timings, clock};

use crate::{Figure, Options};

pub const BANDWIDTH: Rate = Rate(100.0 * MIB);

/// What the daemon is told of the bandwidth.
const TRUE: (&str, &str) = ("", "bandwidth = '100 MiB/s'");
const LEARNED: (&str, &str) = ("/learned", "");
const THIRD: (&str, &str) = ("/third", "bandwidth = '33 MiB/s'");
const TRIPLE: (&str, &str) = ("/triple", "bandwidth = '300 MiB/s'");

struct Bench<'a> {
    options: &'a Options,
    program: &'a Path,
}

fn play(
    harness: &Harness,
    workload_specs: &[WorkloadSpec],
    coordinated: bool,
) -> anyhow::Result<Vec<Timings>> {
    harness.play(workload_specs, coordinated, Duration::from_millis(100), |_| Ok(()))
}

fn worst(before: &[Timings], after: &[Timings]) -> f64 {
    before
        .iter()
        .zip(after)
        .map(|(before, after)| after.io_time_s / before.io_time_s)
        .fold(0.0, f64::max)
}

fn pair(options: &str) -> [WorkloadSpec; 2] {
    ["a", "b"].map(|name| WorkloadSpec::new(name, options))
}

impl Bench<'_> {
    /// `figures` gets the harness, and a function that runs jobs on it without Ebbtide and then with.
    fn case(
        &self,
        name: &str,
        settings: &[(&str, &str)],
        figures: impl Fn(
            &Harness,
            &dyn Fn(&[WorkloadSpec]) -> anyhow::Result<[Vec<Timings>; 2]>,
        ) -> anyhow::Result<Vec<Figure>>,
    ) -> anyhow::Result<()> {
        settings.iter().try_for_each(|(suffix, setting)| {
            self.options.cases.case(&format!("{name}{suffix}"), || {
                let harness = Harness::on_testbed(self.program, BANDWIDTH)?;
                figures(&harness, &|workload_specs| {
                    let before = play(&harness, workload_specs, false)?;
                    let _daemon = harness.serve(&(harness.filesystem_table() + setting))?;
                    let after = play(&harness, workload_specs, true)?;
                    if self.options.logs {
                        eprintln!(
                            "{}{after:.3?}",
                            std::fs::read_to_string(harness.home().join("daemon.log"))?
                        );
                    }
                    Ok([before, after])
                })
            })
        })
    }
}

pub fn measure(options: &Options, program: &Path) -> anyhow::Result<()> {
    let bench = Bench { options, program };
    bench.case("small-beside-big", &[TRUE, LEARNED, THIRD, TRIPLE], |harness, both| {
        let workload_specs = [
            WorkloadSpec::new("big", "--processes 8 --size 480MiB"),
            WorkloadSpec::new("small", "--size 48MiB --delay 0.5s"),
        ];
        let alone = play(harness, &workload_specs[1..], false)?[0].io_time_s;
        let [before, after] = both(&workload_specs)?;
        Ok(vec![
            ("small, uncoordinated / alone", None, before[1].io_time_s / alone),
            ("small / alone", Some(1.5), after[1].io_time_s / alone),
            ("big / uncoordinated", Some(1.05), after[0].io_time_s / before[0].io_time_s),
        ])
    })?;
    bench.case("four-equal", &[TRUE, LEARNED], |_, both| {
        let workload_specs = ["a", "b", "c", "d"].map(|name| {
            WorkloadSpec::new(name, "--processes 2 --size 64MiB --phases 3 --period 3.5s")
        });
        // Over the phases after the first: the summed I/O time, and the time until the last finishes.
        let [before, after] = both(&workload_specs)?.map(|jobs| {
            let lengths = |phase: usize| {
                jobs.iter().map(move |job| job.phases[phase].end_s - job.phases[phase].start_s)
            };
            (
                (1..3).flat_map(lengths).sum::<f64>(),
                (1..3).map(|phase| lengths(phase).fold(0.0, f64::max)).sum::<f64>(),
            )
        });
        Ok(vec![
            ("summed I/O time / uncoordinated", Some(0.70), after.0 / before.0),
            ("last finish / uncoordinated", Some(1.05), after.1 / before.1),
        ])
    })?;
    let unharmed = |name: &str,
                    settings: &[_],
                    workload_specs: &[WorkloadSpec],
                    outsiders: u32,
                    limit: f64| {
        bench.case(name, settings, |harness, both| {
            let outside =
                WorkloadSpec::new("outside", format!("--processes {outsiders} --size 100GiB"));
            let _outside =
                (outsiders > 0).then(|| harness.launch(&outside, false, clock())).transpose()?;
            let [before, after] = both(workload_specs)?;
            Ok(vec![("worst job / uncoordinated", Some(limit), worst(&before, &after))])
        })
    };
    unharmed("slow-pair", &[TRUE, LEARNED, THIRD], &pair("--size 120MiB --rate 40MiB/s"), 0, 1.03)?;
    unharmed(
        "lone",
        &[TRUE, THIRD],
        &[WorkloadSpec::new("a", "--processes 4 --size 300MiB")],
        0,
        1.03,
    )?;
    unharmed("outside-half", &[TRUE, LEARNED], &pair("--processes 2 --size 100MiB"), 4, 1.05)?;
    unharmed("outside-nine-tenths", &[TRUE, LEARNED], &pair("--size 25MiB"), 18, 1.05)?;
    bench.case("wrong-size", &[LEARNED], |_, both| {
        let rival =
            |name| WorkloadSpec::new(name, "--processes 2 --size 100MiB --phases 3 --compute 0s");
        let told = Some(Bytes(20.0 * 1024.0 * MIB));
        let job = WorkloadSpec {
            told,
            ..WorkloadSpec::new("job", "--processes 2 --size 50MiB --delay 1s")
        };
        let [before, after] =
            both(&[job, rival("a"), rival("b")])?.map(|jobs| jobs[0].phases[0].end_s);
        Ok(vec![("its run / uncoordinated", Some(1.25), after / before)])
    })?;
    bench.case("steady-reader", &[TRUE, LEARNED], |harness, both| {
        play(harness, &[WorkloadSpec::new("reader", "--size 100MiB --keep")], false)?;
        let writer =
            WorkloadSpec::new("writer", "--processes 8 --size 120MiB --phases 3 --delay 0.5s");
        let [before, after] =
            both(&[WorkloadSpec::new("reader", "--read --size 100MiB --rate 25MiB/s"), writer])?;
        Ok(vec![
            ("reader / uncoordinated", Some(1.03), worst(&before[..1], &after[..1])),
            ("writer / uncoordinated", None, worst(&before[1..], &after[1..])),
        ])
    })
}
