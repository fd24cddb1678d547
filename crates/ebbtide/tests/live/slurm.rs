//! Jobs under a real Slurm with MUNGE and four nodes, in namespaces of its own.

use serde_json::Value;

use crate::hosts::*;
use crate::need;
use crate::support::*;

const WRITE: &str = "head -c 30M /dev/zero > out-$SLURM_JOB_ID-$SLURMD_NODENAME";

pub const SLURM: &str = "root, and the Slurm of scripts/install-packages";

pub struct Slurm {
    _daemon: Process,
    /// What goes before a command to run it in the cluster.
    pub inside: String,
    _cluster: Process,
    pub site: Site,
}

impl Slurm {
    /// `plugin` is more of its line in plugstack.conf.
    pub fn start(plugin: &str) -> Option<Self> {
        if !(is_root() && has("/usr/sbin/slurmd") && works("test -e /usr/include/slurm/spank.h")) {
            return None;
        }
        let site = Site::bare();
        site.open_to_all();
        site.sh(&format!(
            "cd $AWAY; ./ebbtide slurm-plugin -o plugin.so; cc -fsyntax-only -Wall -Wextra -Werror $FIXTURES/../../../native/slurm/spank.c
            echo optional $PWD/plugin.so {plugin} program=$PWD/ebbtide server=127.0.0.1:7600 munge_socket=$PWD/munge.sock > plugstack.conf"
        ));
        let cluster = site.spawn(
            "cluster",
            "exec unshare -npf --mount-proc --kill-child $FIXTURES/slurm/cluster $AWAY",
        );
        until("Slurm is up", || site.harness.home().join("ready").exists());
        let inside = format!(
            "nsenter -t {} -n -p -m -w$PWD env SLURM_CONF=$AWAY/slurm.conf",
            children(cluster.0.id())[0]
        );
        let socket = site.harness.home().join("munge.sock");
        let config = format!(
            "{ONE_AT_A_TIME}listen = '127.0.0.1:7600'\n[auth]\nmethod = 'munge'\nmunge_socket = {socket:?}"
        );
        Some(Self {
            _daemon: site.serve_by(&inside, "daemon", &config),
            inside,
            _cluster: cluster,
            site,
        })
    }

    #[track_caller]
    pub fn sh(&self, command: &str) -> String {
        self.site.sh(&format!("timeout 100 {} {command} 2>&1", self.inside))
    }

    /// Returns the job's id.
    pub fn submit(&self, name: &str, options: &str, script: &str) -> String {
        self.sh(&format!(
            "sbatch --parsable -J {name} -o $AWAY/{name}.log {options} --wrap '{script}'"
        ))
        .trim()
        .into()
    }

    pub fn state(&self, id: &str) -> String {
        self.sh(&format!("squeue -h -t all -j {id} -o %T")).trim().into()
    }

    #[track_caller]
    pub fn until_state(&self, id: &str, state: &str) {
        until(&format!("job {id} is {state}"), || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.state(id) == state
        });
    }

    pub fn past(&self, name: &str) -> Vec<Value> {
        let listed: Value =
            serde_json::from_str(&self.site.sh(&format!("$EBBTIDE history --json --name {name}")))
                .unwrap();
        listed["jobs"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn until_past(&self, name: &str, count: usize) -> Vec<Value> {
        until(&format!("{name} is on record"), || self.past(name).len() == count);
        self.past(name)
    }
}

#[macro_export]
macro_rules! slurm {
    ($plugin:expr) => {{
        let slurm = Slurm::start($plugin);
        need!(slurm.is_some(), SLURM);
        slurm.unwrap()
    }};
}

#[test]
fn the_plugin_schedules_jobs_that_ask_through_cancel_time_out_and_requeue() {
    let slurm = slurm!("");
    let (site, hog) = (&slurm.site, slurm.site.hog());
    let [timed, cancelled, requeued] = ["timed", "cancelled", "requeued"].map(|name| {
        let script = format!(r#"srun sh -c "exec {WRITER}-{name}-\$SLURM_NODEID""#);
        let id = slurm.submit(name, "--ebbtide -N 2 -t 60", &script);
        site.until_job("", name, "nodes", 2);
        site.until_state(name, "waiting");
        id
    });
    slurm.sh(&format!("scontrol update job {timed} EndTime=now+1"));
    slurm.sh(&format!("scancel {cancelled}"));
    slurm.until_state(&cancelled, "CANCELLED");
    // It starts again after `cred_expire`. Slurm may refuse to launch one that is hurried.
    slurm.sh(&format!("scontrol requeue {requeued}"));
    slurm.until_past("requeued", 1);
    slurm.until_state(&requeued, "PENDING");

    // Neither a job that has not asked, nor one near its limit, is held.
    for (name, options) in [("plain", "-t 60"), ("hurried", "--ebbtide -t 3")] {
        slurm.until_state(&slurm.submit(name, options, WRITE), "COMPLETED");
    }
    assert_eq!(slurm.until_past("hurried", 1)[0]["bytes_written"], 30 * MIB);
    assert!(slurm.past("plain").is_empty() && site.log("hurried").is_empty());

    slurm.until_state(&timed, "TIMEOUT");
    site.until_job("", "requeued", "nodes", 2);
    site.until_state("requeued", "waiting");
    site.stop_writers();
    drop(hog);
    slurm.until_state(&requeued, "COMPLETED");
    let again = &slurm.until_past("requeued", 2)[1];
    let bytes = site.written("out-requeued-0") + site.written("out-requeued-1");
    assert_eq!(
        (&again["bytes_written"], again["slurm_job_id"].to_string()),
        (&bytes.into(), requeued)
    );
    until("all have left", || site.jobs_by("").is_empty());
}

#[test]
fn by_default_it_covers_arrays_mpi_and_other_users_and_fails_no_job() {
    let slurm = slurm!("default=on");
    let site = &slurm.site;
    slurm.sh(&format!("sbatch --wait -J array -o /dev/null --array 1-3 --wrap '{WRITE}'"));
    slurm.until_past("array", 3);
    assert_eq!(slurm.sh("srun --no-ebbtide -J out printenv EBBTIDE_SLURM"), "0\n");

    let wait = "sh -c 'until test -e $AWAY/go; do sleep 0.05; done'";
    let launch = format!("{} {} -C / srun -J theirs -N 2 {wait}", slurm.inside, as_user(65534));
    let mut theirs = site.spawn("theirs", &launch);
    site.until_job("", "theirs", "nodes", 2);
    site.sh("touch $AWAY/go");
    until("their srun has ended", || theirs.has_ended());
    assert!(theirs.0.wait().unwrap().success(), "{}", site.log("theirs"));
    assert_eq!(slurm.until_past("theirs", 1)[0]["uid"], 65534);

    site.sh("$EBBTIDE sdk $AWAY/sdk; $EBBTIDE mpicc --with mpicc.mpich -O2 $AWAY/sdk/share/ebbtide/jacobi.c -o $AWAY/jacobi");
    let launch = "UCX_TLS=self,sm,tcp UCX_LOG_LEVEL=error EBBTIDE_SIZE=2 EBBTIDE_RESIZES=3:3 srun --mpi=pmi2 -N 3 -J mpi";
    let said = slurm.sh(&format!("{launch} $AWAY/jacobi -n 1024 -i 6 -c 6"));
    assert!(said.contains("resizes 1, ranks at the end 3"), "{said}");
    let job = &slurm.until_past("mpi", 1)[0];
    assert_eq!((&job["nodes"], &job["bytes_written"]), (&3.into(), &(8 * 1024 * 1025).into()));
    assert!(slurm.past("out").is_empty());

    site.sh("mv $AWAY/ebbtide $AWAY/gone");
    let said = slurm.sh("srun -N 2 echo ran");
    assert_eq!(
        (said.matches("ran\n").count(), said.matches("runs unscheduled").count()),
        (2, 1),
        "{said}"
    );
    let program = site.harness.home().join("ebbtide");
    assert!(said.contains(program.to_str().unwrap()) && said.contains("No such file"), "{said}");
}

#[test]
fn doctor_finds_the_plugins_line_and_tries_its_program_and_munge() {
    let slurm = slurm!("");
    let findings = || {
        let pick = r#".checks[] | select(.name == "slurm" or .name == "munge") | .verdict + " " + .finding"#;
        slurm.site.sh(&format!("{} $EBBTIDE doctor --json | jq -r '{pick}'", slurm.inside))
    };
    let said = findings();
    assert_eq!(said.lines().filter(|line| line.starts_with("ok ")).count(), 2, "{said}");
    slurm.site.sh("cd $AWAY; mv ebbtide gone; mv munge.sock gone.sock");
    let said = findings();
    assert_eq!(said.lines().filter(|line| line.starts_with("failed ")).count(), 2, "{said}");
    assert!(said.contains("plugstack.conf:1: the plugin cannot start"), "{said}");
}
