//! Runs a pair of jobs as real processes.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::ensure;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::units::MIB;
use ebbtide_core::written::Quantity;
use ebbtide_core::{Bytes, Seconds};
use ebbtide_sim::delta::Pair;
use ebbtide_testbed::harness::{Harness, Process, WorkloadSpec};

use crate::output::progress;

const MOST_PROCESSES: u32 = 256;
/// The testbed keeps its files in memory.
const MOST_ON_TESTBED: Bytes = Bytes(2048.0 * MIB);

pub struct Bench<'a> {
    harness: Harness,
    pair: &'a Pair,
    is_real: bool,
    stop: &'a AtomicBool,
}

impl<'a> Bench<'a> {
    /// With no directory, on a testbed.
    pub fn new(pair: &'a Pair, dir: Option<&Path>, stop: &'a AtomicBool) -> anyhow::Result<Self> {
        let (program, scenario) = (ebbtide_host::own_program()?, pair.scenario());
        ensure!(
            scenario.jobs().iter().all(|job| job.processes <= MOST_PROCESSES),
            "a measured job may have {MOST_PROCESSES} processes at most; try --set 'job.*.processes=8'"
        );
        let bandwidth = scenario.storage.bandwidth * scenario.storage.targets as f64;
        let harness = match dir {
            Some(dir) => Harness::in_directory(&program, dir)?,
            None => Harness::on_testbed(&program, bandwidth)?,
        };
        let room = if dir.is_some() { harness.free_space()? * 0.5 } else { MOST_ON_TESTBED };
        let needed: Bytes = pair.volumes().into_iter().sum();
        ensure!(needed <= room, "the jobs write {needed}, and may use {room}; lower their volumes");
        Ok(Self { harness, pair, is_real: dir.is_some(), stop })
    }

    pub fn method(&self) -> &'static str {
        if self.is_real { "measured" } else { "emulated" }
    }

    /// The same pair, on storage that gives each job the time that it is measured to take alone.
    pub fn calibrated(&self) -> anyhow::Result<Pair> {
        let bar = progress(2, "measuring each job alone");
        let alone = |index| -> anyhow::Result<Seconds> {
            let time = self.play(&[self.workload_spec(index, Seconds::ZERO)], false)?[0];
            bar.inc(1);
            Ok(time)
        };
        Ok(self.pair.as_measured([alone(0)?, alone(1)?]))
    }

    /// `none` needs no daemon: the jobs run without Ebbtide.
    pub fn serve(&self, policy: PolicyName, measured: &Pair) -> anyhow::Result<Option<Process>> {
        let scenario = measured.scenario();
        let (rules, parameters) = (scenario.rules, scenario.parameters);
        let config = format!(
            "policy = '{policy}'\nsharing = '{}'\nkeep_started = {}\nmax_wait = '{}'\n\
             threshold = {:?}\nobjective = '{}'\n{}bandwidth = '{}'\n",
            rules.sharing,
            rules.keep_started,
            rules.max_wait.min(Seconds(1e9)).exact(),
            parameters.threshold.0,
            parameters.objective,
            self.harness.filesystem_table(),
            scenario.storage.bandwidth.exact(),
        );
        (policy != PolicyName::None).then(|| self.harness.serve(&config)).transpose()
    }

    pub fn times(&self, delay: Seconds, coordinated: bool) -> anyhow::Result<[Seconds; 2]> {
        let [a, b] = Pair::starts(delay);
        let times =
            self.play(&[self.workload_spec(0, a), self.workload_spec(1, b)], coordinated)?;
        Ok([times[0], times[1]])
    }

    fn workload_spec(&self, index: usize, start: Seconds) -> WorkloadSpec {
        let (scenario, volume) = (self.pair.scenario(), self.pair.volumes()[index]);
        let options = format!(
            "--processes {} --size {}B --delay {}s --keep {}",
            scenario.jobs()[index].processes,
            volume.0,
            start.0,
            if self.is_real { "--direct" } else { "" }
        );
        WorkloadSpec {
            told: scenario.hints.then_some(volume),
            ..WorkloadSpec::new(["a", "b"][index], options)
        }
    }

    fn play(
        &self,
        workload_specs: &[WorkloadSpec],
        coordinated: bool,
    ) -> anyhow::Result<Vec<Seconds>> {
        let timings =
            self.harness.play(workload_specs, coordinated, Duration::from_millis(25), |_| {
                ensure!(!self.stop.load(Relaxed), "interrupted");
                Ok(())
            })?;
        self.harness.clear()?;
        Ok(timings.iter().map(|timings| Seconds(timings.io_time_s)).collect())
    }
}
