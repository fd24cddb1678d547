//! Writing behind on several nodes, which are told apart by Slurm's name for them.

use crate::behind::BIG;
use crate::mpi::Mpi;
use crate::slurm::{SLURM, Slurm};
use crate::storage::{Kind, on};
use crate::support::*;
use crate::{need, slurm};

impl Site {
    /// One node's part of a job. `after NAME` waits for another's `step NAME`.
    fn on_node(&self, node: &str, dir: &str, script: &str) -> Process {
        let script = format!(
            r#"step() {{ : > $AWAY/steps/$1; }}; after() {{ until test -e $AWAY/steps/$1; do sleep 0.02; done; }}; {script}"#
        );
        let run = format!(
            "exec $EBBTIDE run -q --job wide --write-behind 'ckpt*' --local $AWAY/local -- bash -euc '{script}'"
        );
        self.spawn(node, &format!("cd {dir}; SLURMD_NODENAME={node} {run}"))
    }

    /// The job's nodes keep their order in the scheduled directory and no higher, and signal through memory.
    fn widen(&self) -> tempfile::TempDir {
        let steps = tempfile::tempdir_in("/dev/shm").unwrap();
        self.sh(&format!("chmod +t ..; ln -s {} $AWAY/steps", steps.path().display()));
        steps
    }

    #[track_caller]
    fn succeed(&self, nodes: [(&str, Process); 2]) {
        for (name, mut process) in nodes {
            until("it has ended", || process.has_ended());
            assert!(process.0.wait().unwrap().success(), "{}", self.log(name));
        }
    }
}

#[test]
fn the_old_checkpoint_stays_until_the_next_has_landed_from_every_node() {
    let site = Site::new(ONE_AT_A_TIME);
    let _steps = site.widen();
    site.sh("echo old > ckpt.old");
    let hog = site.hog();
    let one = site.on_node("one", ".", &format!("{BIG}; step written; after read"));
    let two = site.on_node("two", ".", "after written; echo small > ckpt.small; rm ckpt.old; echo removed; wc -c ckpt.big; step read");
    until("it has gone on", || site.log("two") == "removed\n");
    until("both nodes show", || {
        site.job("wide").is_some_and(|it| it["pending_bytes"] == 4 * MIB + 6)
    });
    assert_eq!(site.sh("ls"), "ckpt.old\n");
    drop(hog);
    site.succeed([("one", one), ("two", two)]);
    assert_eq!(site.log("two"), "removed\n4194304 ckpt.big\n");
    assert_eq!((&*site.sh("ls"), &*site.litter()), ("ckpt.big\nckpt.small\n", ""));
}

/// The second node is in `dir`.
fn share_and_read(site: &Site, dir: &str) {
    let _steps = site.widen();
    let one = site.on_node(
        "one",
        ".",
        &format!(
            "after looked; {BIG}; step written
        exec 3<> ckpt.both; printf aaaa >&3; step opened; after shared; printf AAAA >&3"
        ),
    );
    let two = site.on_node("two", dir, "test ! -e ckpt.big; step looked; after written; wc -c ckpt.big
        after opened; printf bbbb | dd of=ckpt.both bs=4 seek=2 conv=notrunc status=none; step shared");
    site.succeed([("one", one), ("two", two)]);
    assert_eq!(site.log("two"), "4194304 ckpt.big\n");
}

#[test]
fn a_file_that_two_nodes_write_gets_the_bytes_of_both() {
    let site = Site::new("");
    share_and_read(&site, ".");
    assert_eq!((&*site.sh("cat ckpt.both"), &*site.litter()), ("aaaaAAAAbbbb", ""));
}

#[test]
fn on_nfs_another_node_finds_a_file_that_it_had_found_missing() {
    need!(Kind::Nfs.is_there(), Kind::Nfs.needs());
    let Some(site) = on(Kind::Nfs, &[]) else { return };
    let site = site("");
    share_and_read(&site, "$STORAGE2/${PWD#$STORAGE}");
    assert_eq!(site.sh("cat ckpt.both; rm ckpt.*"), "aaaaAAAAbbbb");
    site.behind("job", "/usr/bin/python3 $FIXTURES/generations.py 3").succeed();
    assert_eq!(
        site.sh("/usr/bin/python3 $FIXTURES/generations.py; find $STORAGE -name '.ebbtide*'"),
        "3\n"
    );
}

#[test]
fn a_file_for_each_rank_is_absorbed_and_one_that_ranks_open_together_is_not() {
    need!(Mpi::Mpich.is_there() && Mpi::Open.is_there(), "MPICH, Open MPI and namespaces");
    let site = Site::new("");
    for mpi in [Mpi::Mpich, Mpi::Open] {
        site.sh(&format!(
            "{} -Wall -Wextra -Werror $FIXTURES/mpi/checkpoint.c -o $AWAY/checkpoint",
            mpi.tool("mpicc")
        ));
        let run =
            "$EBBTIDE run -q --write-behind 'ckpt*' --local $AWAY/local --summary $AWAY/summary --";
        for launch in [format!("{run} {}", mpi.launch(2)), format!("{} {run}", mpi.launch(2))] {
            let said = site.sh(&format!("{launch} $AWAY/checkpoint; jq '.absorbed_bytes / 1048576 | floor' $AWAY/summary; cat ckpt.0 ckpt.1 | cmp - ckpt.all; rm ckpt*"));
            assert_eq!((&*said, &*site.litter()), ("4\n", ""), "{launch}");
        }
    }
}

#[test]
fn slurms_plugin_writes_behind_and_a_job_ends_only_once_all_has_landed() {
    let slurm = slurm!("local=$PWD/local");
    let site = &slurm.site;
    let _steps = site.widen();
    let hog = site.hog();
    let script = r#"srun sh -c "head -c 4M /dev/zero > ckpt.\$SLURM_NODEID; echo written"; echo last > ckpt.last"#;
    let id = slurm.submit("job", "--ebbtide-write-behind='other,ckpt*' -N 2 -t 60", script);
    until("it has written", || site.log("job") == "written\nwritten\n");
    site.until_job("", "job", "pending_bytes", 8 * MIB);
    assert_eq!((&*site.sh("ls"), &*slurm.state(&id)), ("", "RUNNING"));
    drop(hog);
    slurm.until_state(&id, "COMPLETED");
    assert_eq!(site.sh("ls -A"), "ckpt.0\nckpt.1\nckpt.last\n");

    // Without the plugin, `run` brings the other node in.
    let run = "$AWAY/ebbtide run -q --write-behind \"ckpt*\" -- srun sh -c \"ls \\$AWAY/local | wc -l; echo again > ckpt.\\$SLURM_NODEID\"";
    slurm.until_state(&slurm.submit("run", "-N 2", run), "COMPLETED");
    assert_eq!(
        (&*site.sh("cat ckpt.[01]"), &*site.litter()),
        ("again\nagain\n", ""),
        "{}",
        site.log("run")
    );
    assert!(site.log("run").contains("2\n"), "{}", site.log("run"));
    slurm.until_state(&slurm.submit("failing", "--ebbtide-write-behind=a", "exit 3"), "FAILED");
}
