//! MPI jobs, under each MPI that is installed.

use std::fs;
use std::time::Instant;

use crate::need;
use crate::support::*;

/// Made by `scripts/install-packages`.
const WHEELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/wheels");

#[derive(Clone, Copy, PartialEq)]
pub enum Mpi {
    Mpich,
    Open,
    Mpich5,
    StandardAbi,
}

impl Mpi {
    pub fn tool(self, name: &str) -> String {
        match self {
            Self::Mpich => format!("{name}.mpich"),
            Self::Open => format!("{name}.openmpi"),
            Self::StandardAbi if name == "mpicc" => format!("{WHEELS}/mpich/bin/mpicc_abi"),
            Self::Mpich5 | Self::StandardAbi => format!("{WHEELS}/mpich/bin/{name}"),
        }
    }

    pub fn is_there(self) -> bool {
        has(&self.tool("mpicc")) && has("ip") && has_namespaces()
    }

    pub fn launch(self, ranks: u32) -> String {
        format!("$FIXTURES/mpi/launch {} -n {ranks}", self.tool("mpiexec"))
    }

    /// With `files.c` built.
    fn site(self, config: &str) -> Site {
        let site = Site::new(config);
        let compiler = self.tool("mpicc");
        site.sh(&format!(
            "{compiler} -O2 -Wall -Wextra -Werror $FIXTURES/mpi/files.c -o $AWAY/files"
        ));
        site
    }
}

/// One test for each behaviour and MPI.
macro_rules! under {
    ($($module:ident, $mpi:ident: $($test:ident)*;)*) => {$(
        mod $module {
            use super::*;
            $(#[test]
            fn $test() {
                need!(Mpi::$mpi.is_there(), "the MPIs of scripts/install-packages, and namespaces");
                super::$test(Mpi::$mpi);
            })*
        }
    )*};
}

under! {
    mpich, Mpich: every_form_is_announced_and_counted_once checkpoints_are_phases_of_their_size
        errors_reach_the_program_unchanged ranks_that_each_have_a_run_are_one_job
        a_job_paused_in_a_collective_sleeps a_rank_that_dies_frees_the_turn
        fortran_is_seen_through_all_three_bindings mpi4py_is_seen parallel_hdf5_is_seen;
    open_mpi, Open: every_form_is_announced_and_counted_once checkpoints_are_phases_of_their_size
        errors_reach_the_program_unchanged ranks_that_each_have_a_run_are_one_job
        a_job_paused_in_a_collective_sleeps a_rank_that_dies_frees_the_turn
        fortran_is_seen_through_all_three_bindings mpi4py_is_seen parallel_hdf5_is_seen
        time_is_split_for_each_period lammps_dumps_are_seen;
    mpich_5, Mpich5: every_form_is_announced_and_counted_once checkpoints_are_phases_of_their_size
        errors_reach_the_program_unchanged ranks_that_each_have_a_run_are_one_job
        a_job_paused_in_a_collective_sleeps mpi4py_is_seen time_is_split_for_each_period;
    standard_abi, StandardAbi: every_form_is_announced_and_counted_once
        checkpoints_are_phases_of_their_size errors_reach_the_program_unchanged;
}

/// A busy machine can break one phase into two, but not change their sum.
fn announced(outcome: &Outcome, direction: &str) -> u64 {
    outcome.phases(direction).iter().map(|(_, announced)| announced.unwrap()).sum()
}

fn every_form_is_announced_and_counted_once(mpi: Mpi) {
    let site = mpi.site("");
    let (outcome, size) = site.compare(&format!("{} $AWAY/files forms", mpi.launch(2)));
    assert_eq!(size, if mpi == Mpi::Open { 11 } else { 14 } * 8 * MIB);
    assert_eq!((outcome.written(), outcome.read()), (size, size));
    assert_eq!((announced(&outcome, "write"), announced(&outcome, "read")), (size, size));
    assert_eq!((&outcome.summary["ranks"], &*outcome.stderr), (&2.into(), ""));

    // Some MPIs keep the shared pointer in a small file of its own.
    let (outcome, size) = site.compare(&format!("{} $AWAY/files shared", mpi.launch(2)));
    assert_eq!((size, announced(&outcome, "write")), (32 * MIB, 32 * MIB));
    assert!((size..size + 1024).contains(&outcome.written()), "{}", outcome.written());
}

const CHECKPOINTS: [(u64, Option<u64>); 3] =
    [(12 * MIB, Some(12 * MIB)), (8 * MIB, Some(8 * MIB)), (16 * MIB, Some(16 * MIB))];

fn checkpoints_are_phases_of_their_size(mpi: Mpi) {
    let (outcome, _) = mpi.site("").compare(&format!("{} $AWAY/files checkpoints", mpi.launch(3)));
    assert_eq!(outcome.phases("write"), CHECKPOINTS);
}

fn errors_reach_the_program_unchanged(mpi: Mpi) {
    let (outcome, _) = mpi.site("").compare(&format!("{} $AWAY/files errors", mpi.launch(1)));
    let fine: Vec<&str> = outcome.stdout.lines().filter(|line| line.ends_with(" 0")).collect();
    assert!(fine == ["fine 0"] && outcome.stdout.contains("datatype 3\n"), "{}", outcome.stdout);
    assert_eq!(outcome.phases("write"), [(4 * MIB, Some(4 * MIB))]);
}

fn ranks_that_each_have_a_run_are_one_job(mpi: Mpi) {
    let site = mpi.site("");
    let rank = "$EBBTIDE run --summary $AWAY/summary -- $AWAY/files checkpoints; exit";
    let said = site.sh(&format!("{} sh -c '{rank}' 2>&1", mpi.launch(3)));
    assert!(
        said.starts_with("ebbtide: files wrote 36.0 MiB") && said.lines().count() == 1,
        "{said}"
    );
    let summary = serde_json::from_slice(&fs::read(site.harness.home().join("summary")).unwrap());
    assert_eq!(phases_of(&summary.unwrap(), "write"), CHECKPOINTS);
    let log = fs::read_to_string(site.harness.home().join("daemon.log")).unwrap();
    assert_eq!(log.matches("joined").count(), 1, "{log}");
}

/// Starts collectives without end, and returns the ranks' pids once they are writing.
fn endless(site: &Site, mpi: Mpi) -> (Job, Vec<u32>) {
    let job = site.start("mpi", &format!("{} $AWAY/files endless $AWAY/stop", mpi.launch(3)));
    until("the ranks are writing", || {
        job.read("out").lines().count() == 3 && site.size("endless") > 0
    });
    let pids = job.read("out").lines().map(|pid| pid.parse().unwrap()).collect();
    (job, pids)
}

fn a_job_paused_in_a_collective_sleeps(mpi: Mpi) {
    let site = mpi.site("policy = 'interrupt'\nsharing = 'exclusive'\nmax_wait = '1h'");
    let (job, pids) = endless(&site, mpi);
    site.until_state("mpi", "writing");
    // A busy machine can break the phase in two, and then the job is the latest to have asked.
    let mut hog = (site.hog(), Instant::now());
    until("it is interrupted", || {
        if hog.1.elapsed().as_secs() >= 5 {
            hog = (site.hog(), Instant::now());
        }
        site.job("mpi").is_some_and(|job| job["state"] == "waiting")
    });
    // A rank that spins is never seen asleep, however little of the processor it gets.
    let is_asleep =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap().contains("futex");
    let mut in_a_row = 0;
    until("all ranks sleep", || {
        in_a_row = if pids.iter().all(is_asleep) { in_a_row + 1 } else { 0 };
        in_a_row == 5
    });
    site.sh("touch $AWAY/stop");
    drop(hog);
    assert!(job.succeed().waited() > 0.0);
}

fn a_rank_that_dies_frees_the_turn(mpi: Mpi) {
    let site = mpi.site(ONE_AT_A_TIME);
    let (job, pids) = endless(&site, mpi);
    // Stopped, the launcher cannot end the job, and the other ranks stay in their collective.
    let launcher = site.sh(&format!("awk '/^PPid/ {{ print $2 }}' /proc/{}/status", pids[0]));
    let launcher = launcher.trim().parse().unwrap();
    kill(launcher, Signal::STOP);
    kill(pids[0], Signal::KILL);
    site.until_state("mpi", "computing");
    assert_eq!(site.run("head -c 50M /dev/zero > other").waited(), 0.0);
    kill(launcher, Signal::CONT);
    assert!(!job.finish().status.success());
}

fn time_is_split_for_each_period(mpi: Mpi) {
    let site = mpi.site("");
    let job = site.start(
        "mpi",
        &format!("{} $AWAY/files rhythm; until [ -e $AWAY/go ]; do sleep 0.1; done", mpi.launch(2)),
    );
    until("the daemon hears of a period", || {
        site.job("mpi").is_some_and(|job| {
            job["ranks"] == 2 && job["last_period"]["communication_s"].as_f64() > Some(0.0)
        })
    });
    site.sh("touch $AWAY/go");
    let summary = job.succeed().summary;
    let periods = summary["periods"].as_array().unwrap();
    assert_eq!((periods.len(), &periods[0]["end_s"]), (2, &periods[1]["start_s"]));
    let [compute, communication, io, start, end] =
        ["compute_s", "communication_s", "io_s", "start_s", "end_s"]
            .map(|key| periods[1][key].as_f64().unwrap());
    assert!(compute > communication && communication > 0.1 && io > 0.0, "{summary}");
    assert!((compute + communication + io - (end - start)).abs() < 0.05, "{summary}");
}

/// Runs a program on two ranks, and checks that all that it wrote was announced.
fn is_seen(site: &Site, mpi: Mpi, program: &str) -> Outcome {
    let (outcome, size) = site.compare(&format!("{} {program}", mpi.launch(2)));
    assert!(size >= 4 * MIB && outcome.stderr.is_empty(), "{}", outcome.stderr);
    // Headers are too small to belong to a phase, and may be written twice or have gaps.
    for bytes in [outcome.written(), announced(&outcome, "write")] {
        let slack = if size == 8 * MIB { 0 } else { 4096 };
        assert!(bytes.abs_diff(size) <= slack, "{program}: {bytes} of {size}");
    }
    outcome
}

fn fortran_is_seen_through_all_three_bindings(mpi: Mpi) {
    let site = Site::new("");
    for binding in [77, 90, 2008] {
        let compiler = mpi.tool("mpifort");
        site.sh(&format!(
            "cd $AWAY; {compiler} -DBINDING={binding} $FIXTURES/mpi/bindings.F90 -o f{binding}"
        ));
        is_seen(&site, mpi, &format!("$AWAY/f{binding}"));
    }
}

fn mpi4py_is_seen(mpi: Mpi) {
    let site = Site::new("");
    // Its wheel looks for each MPI by the name that the MPI's makers give it.
    let (library, name, vendor) = match mpi {
        Mpi::Mpich => ("/usr/lib/*/libmpich.so.12".into(), "libmpi.so.12", "MPICH"),
        Mpi::Open => ("/usr/lib/*/libmpi.so.40".into(), "libmpi.so.40", "Open MPI"),
        _ => (format!("{WHEELS}/mpich/lib/libmpi.so.12"), "libmpi.so.12", "MPICH"),
    };
    let python = format!("{WHEELS}/mpi4py/bin/python");
    need!(has(&python), "mpi4py, from scripts/install-packages");
    site.sh(&format!("ln -s {library} $AWAY/{name}"));
    let settings =
        format!("LD_LIBRARY_PATH=$AWAY:{WHEELS}/mpich/lib/mpich MPI4PY_LIBMPI=$AWAY/{name}");
    let outcome =
        is_seen(&site, mpi, &format!("env {settings} {python} $FIXTURES/mpi/collective.py"));
    assert_eq!(outcome.stdout, format!("{vendor} 3\n"));
}

fn parallel_hdf5_is_seen(mpi: Mpi) {
    need!(has(&mpi.tool("h5pcc")), "the packages libhdf5-mpich-dev and libhdf5-openmpi-dev");
    let site = Site::new("");
    site.sh(&format!(
        "cd $AWAY; {} -shlib -Wall -Wextra -Werror $FIXTURES/mpi/dataset.c -o dataset",
        mpi.tool("h5pcc")
    ));
    is_seen(&site, mpi, "$AWAY/dataset");
    is_seen(&site, mpi, "$AWAY/dataset collective");
}

fn lammps_dumps_are_seen(mpi: Mpi) {
    need!(has("lmp"), "the package lammps");
    is_seen(&Site::new(""), mpi, "lmp -in $FIXTURES/mpi/dump.lammps -log none -screen none");
}

#[test]
fn an_unknown_mpi_gets_one_warning_and_is_scheduled_as_plain_io() {
    let site = Site::new("");
    let build = "cc -Wall -Wextra -Werror $FIXTURES/mpi/stranger.c";
    site.sh(&format!(
        "{build} -DLIBRARY -shared -fPIC -o $AWAY/lib.so; {build} $AWAY/lib.so -o $AWAY/app"
    ));
    let (outcome, size) = site.compare("$AWAY/app; $AWAY/app");
    assert_eq!((outcome.written(), size), (16 * MIB, 16 * MIB));
    assert!(outcome.phases("write").iter().all(|(_, announced)| announced.is_none()));
    assert!(outcome.stderr.contains("this MPI is not one") && outcome.stderr.lines().count() == 1);
}

/// Ranks need not be MPI's: the launcher's variables are what make them one job.
#[test]
fn a_gang_reports_its_first_failure_and_names_keep_ranks_apart() {
    let site = Site::new("");
    let ranks = |options: &str| {
        site.sh(&format!(
            "rm -f $AWAY/here*; for rank in 0 1 2; do
                PMI_RANK=$rank $EBBTIDE run {options} --summary $AWAY/summary -- sh -c '
                    touch $AWAY/here$PMI_RANK; head -c 1M /dev/zero > out$PMI_RANK
                    until [ $(ls $AWAY/here* | wc -l) = 3 ]; do sleep 0.05; done
                    exit $((PMI_RANK == 1 ? 9 : 0))' &
            done 2>&1; wait"
        ))
    };
    let said = ranks("");
    assert!(said.starts_with("ebbtide: sh wrote 3.00 MiB") && said.lines().count() == 1, "{said}");
    assert!(site.sh("cat $AWAY/summary").contains("\"exit_code\": 9"));
    assert_eq!(ranks("--name task$rank").matches("wrote 1.00 MiB").count(), 3);
}
