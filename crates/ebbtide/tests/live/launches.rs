//! Launches as people type them are one job, under a real Slurm with two nodes.

use crate::signals::LAST_SIGNAL;
use crate::slurm::{SLURM, Slurm};
use crate::support::*;
use crate::{need, slurm};

/// Ranks share few cores, and talk over loopback.
const SETTINGS: &str = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1
    export OMPI_MCA_btl=self,tcp OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
    export HYDRA_IFACE=lo UCX_TLS=self,sm,tcp UCX_LOG_LEVEL=error";
/// What two ranks of `files checkpoints` write.
const CHECKPOINTS: u64 = 24 * MIB;

impl Slurm {
    /// Runs a batch script on two nodes, and returns what it printed.
    #[track_caller]
    fn batch(&self, name: &str, options: &str, script: &str) -> String {
        let script = format!("#!/bin/bash\nset -eu\n{SETTINGS}\n{script}\n");
        std::fs::write(self.site.harness.home().join("script"), script).unwrap();
        let sbatch =
            format!("sbatch --parsable -N 2 -J {name} -o $AWAY/{name}.log {options} $AWAY/script");
        let id = self.sh(&sbatch).trim().to_owned();
        until(&format!("{name} has ended"), || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.sh(&format!("squeue -h -j {id}")).is_empty()
        });
        assert!(self.state(&id).lines().all(|it| it == "COMPLETED"), "{}", self.site.log(name));
        self.site.log(name)
    }

    /// The script is on record as one job of two nodes, which wrote this much, and it got no warning.
    #[track_caller]
    fn is_one_job(&self, name: &str, options: &str, script: &str, bytes: u64) {
        assert_eq!(self.batch(name, options, script), "", "{script}");
        until("it has left", || self.site.jobs_by("").is_empty() && !self.past(name).is_empty());
        let jobs = self.past(name);
        // Open MPI also writes a few bytes to files of its own.
        let found = jobs
            .iter()
            .map(|job| (job["nodes"].as_u64(), job["bytes_written"].as_u64().map(|it| it / MIB)));
        assert_eq!(Vec::from_iter(found), [(Some(2), Some(bytes / MIB))], "{script}");
    }

    fn build_mpi(&self) {
        self.site.sh(
            "for mpi in mpich openmpi; do mpicc.$mpi -O2 $FIXTURES/mpi/files.c -o $AWAY/$mpi; done",
        );
    }
}

const LAUNCHES: [(&str, &str); 3] = [
    ("srun --mpi=pmi2 -n 2", "$AWAY/mpich checkpoints"),
    ("mpiexec.mpich -n 2", "$AWAY/mpich checkpoints"),
    ("mpiexec.openmpi -n 2", "$AWAY/openmpi checkpoints"),
];

#[test]
fn with_the_plugin_each_launch_is_one_job() {
    let slurm = slurm!("");
    slurm.build_mpi();
    for (index, (launcher, app)) in LAUNCHES.iter().enumerate() {
        let (bare, wrapped) =
            (format!("{launcher} {app}"), format!("{launcher} $EBBTIDE run -q -- {app}"));
        slurm.is_one_job(&format!("bare{index}"), "--ebbtide", &bare, CHECKPOINTS);
        slurm.is_one_job(&format!("wrapped{index}"), "--ebbtide", &wrapped, CHECKPOINTS);
    }
}

#[test]
fn without_the_plugin_each_launch_is_one_job_with_run_outside_it_or_inside() {
    let slurm = slurm!("");
    slurm.build_mpi();
    for (index, (launcher, app)) in LAUNCHES.iter().enumerate() {
        let (outer, inner) = (format!("outer{index}"), format!("inner{index}"));
        let script = format!("$EBBTIDE run -q --name {outer} -- {launcher} {app}");
        slurm.is_one_job(&outer, "", &script, CHECKPOINTS);
        let script = format!("{launcher} $EBBTIDE run -q --name {inner} -- {app}");
        slurm.is_one_job(&inner, "", &script, CHECKPOINTS);
    }
}

#[test]
fn a_script_of_many_steps_is_one_job_and_asks_slurm_once_a_node() {
    let slurm = slurm!("");
    slurm.site.sh(r#"mkdir $AWAY/bin; cd $AWAY/bin
        printf '#!/bin/sh\necho >> $AWAY/asked\nexec /usr/bin/squeue "$@"\n' > squeue; chmod +x squeue"#);
    let steps = "for i in 1 2 3 4 5 6; do srun -n 2 sh -c \"head -c 8M /dev/zero > out\\$SLURM_PROCID\"; done";
    for (name, options, prefix) in
        [("plugin", "--ebbtide -t 60", ""), ("run", "-t 60", "$EBBTIDE run -q --name run --")]
    {
        slurm.site.sh(": > $AWAY/asked");
        let script = format!("PATH=$AWAY/bin:$PATH {prefix} bash -c '{steps}'");
        slurm.is_one_job(name, options, &script, 96 * MIB);
        assert!(slurm.site.sh("cat $AWAY/asked").len() <= 2, "{name}");
    }
}

#[test]
fn each_task_of_an_array_is_one_job_with_all_its_nodes() {
    let slurm = slurm!("");
    let write = "srun -n 2 sh -c 'head -c 8M /dev/zero > out$SLURM_JOB_ID-$SLURM_PROCID'";
    for (name, options, prefix) in
        [("plugin", "--ebbtide", ""), ("run", "", "$EBBTIDE run -q --name run --")]
    {
        slurm.batch(name, &format!("{options} --array 1-2"), &format!("{prefix} {write}"));
        for job in slurm.until_past(name, 2) {
            assert_eq!((&job["nodes"], &job["bytes_written"]), (&2.into(), &(16 * MIB).into()));
        }
    }
}

#[test]
fn a_signal_from_slurm_arrives_once() {
    let slurm = slurm!("");
    let site = &slurm.site;
    site.build("surprises", "");
    for (name, options, script, scancel) in [
        ("step", "", "srun $EBBTIDE run -q", ""),
        ("batch", "", "exec $EBBTIDE run -q", "--batch"),
        ("full", "", "exec $EBBTIDE run -q", "--full"),
        ("plugin", "--ebbtide", "srun", ""),
    ] {
        let id = slurm.submit(name, options, &format!("{script} $AWAY/surprises list_signals"));
        until("it listens", || site.log(name).ends_with('\n'));
        let heard = || site.sh(&format!("grep -v ^slurmstepd $AWAY/{name}.log"));
        let mut expected = heard();
        for number in [10, 40, 15, 41] {
            slurm.sh(&format!("scancel {scancel} --signal={number} {id}"));
            expected += &format!("{number}\n");
            until("it has arrived", || heard().len() >= expected.len());
        }
        slurm.sh(&format!("scancel {scancel} --signal=$(kill -l {LAST_SIGNAL}) {id}"));
        slurm.until_state(&id, "COMPLETED");
        assert_eq!(heard(), expected, "{name}");
    }
}

#[test]
fn under_the_plugin_sigterm_to_the_script_frees_the_child_that_writes_its_checkpoint() {
    let slurm = slurm!("");
    let (site, _hog) = (&slurm.site, slurm.site.hog());
    let script =
        format!(r#"trap "head -c 40M /dev/zero > checkpoint; exit" TERM; {WRITER} & wait"#);
    let id = slurm.submit("held", "--ebbtide", &script);
    site.until_held("held");
    site.stop_writers();
    slurm.sh(&format!("scancel --batch --signal=TERM {id}"));
    until("the checkpoint is whole", || site.size("checkpoint") == 40 * MIB);
}
