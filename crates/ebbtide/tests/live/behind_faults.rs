//! Writing behind when something dies or fills up: nothing is lost, and no failure passes for success.

use std::time::Duration;

use ebbtide_sim::Random;

use crate::behind::BIG;
use crate::hosts::is_root;
use crate::need;
use crate::support::*;

const GENERATIONS: &str = "/usr/bin/python3 $FIXTURES/generations.py";

/// The child of a job's `run` that has this word in its command line.
fn helper(job: &Job, word: &str) -> Option<u32> {
    let has_word = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|it| text(&it).split('\0').any(|it| it == word))
    };
    children(job.pid()).into_iter().find(has_word)
}

fn kill_if_there(pid: Option<u32>) {
    let _ = pid
        .and_then(|pid| rustix::process::Pid::from_raw(pid as i32))
        .map(|pid| rustix::process::kill_process(pid, Signal::KILL));
}

/// As a node's end would, but for what is in its memory.
fn kill_all(job: &Job) {
    job.process.signal(Signal::STOP);
    children(job.pid()).into_iter().for_each(|pid| kill_if_there(Some(pid)));
    job.process.signal_group(Signal::KILL);
}

impl Site {
    /// Returns what it has said, once no process has anything open there.
    fn recover(&self, options: &str) -> String {
        until("the job's processes have gone", || {
            works(&format!(
                "for it in {}/*/lock {0}/*/members; do test ! -e $it || flock -n $it true || exit; done",
                self.local()
            ))
        });
        let mut said = String::new();
        until("nothing is open", || {
            said =
                self.sh(&format!("$EBBTIDE recover --local $AWAY/local {options} 2>&1 || echo $?"));
            !said.contains("try again when")
        });
        said
    }
}

/// `EBBTIDE_TEST_KILLS` asks for more.
#[test]
fn after_any_kill_the_tree_is_one_that_the_program_went_through_and_it_restarts() {
    need!(has("/usr/bin/python3"), "python3");
    let mut site = Site::new("");
    for seed in 0..std::env::var("EBBTIDE_TEST_KILLS").map_or(20, |it| it.parse().unwrap()) {
        let (mut random, victim) = (
            Random::new(seed, "kills", ""),
            ["program", "agent", "drainer", "daemon", "node"][seed as usize % 5],
        );
        let (job, step) =
            (site.behind("job", &format!("exec {GENERATIONS} 6")), random.whole(1, 5) as usize);
        until("it is under way", || job.read("out").lines().count() >= step);
        std::thread::sleep(Duration::from_micros(random.whole(0, 30_000)));
        match victim {
            "program" => {
                kill_if_there(helper(&job, "6").filter(|it| Some(*it) != helper(&job, "witness:")))
            }
            "daemon" => drop(site.daemon.take()),
            "node" => kill_all(&job),
            word => kill_if_there(helper(&job, word)),
        }
        let (outcome, shown) =
            (job.finish(), || site.sh(GENERATIONS).trim().parse::<usize>().unwrap());
        let (reached, about) =
            (outcome.stdout.lines().count(), format!("seed {seed}, {victim}: {}", outcome.stderr));
        assert!(outcome.status.success() || matches!(victim, "program" | "node"), "{about}");
        if victim == "node" {
            let said = site.recover("");
            assert!(!said.ends_with("74\n"), "{about}{said}");
        }
        assert!(shown() >= reached && (!outcome.status.success() || shown() == 6), "{about}");
        assert_eq!(site.litter(), "", "{about}");
        site.behind("again", &format!("{GENERATIONS} 7")).succeed();
        assert_eq!(
            site.sh("ls; rm -f ckpt* .ckpt*"),
            "ckpt.7.a\nckpt.7.b\nckpt.latest\n",
            "{about}"
        );
        if site.daemon.is_none() {
            site.serve("");
        }
    }
}

#[test]
fn a_file_that_is_cut_short_is_put_beside_the_last_whole_one() {
    let site = Site::new("");
    site.sh("echo whole > ckpt");
    let outcome = site.behind("job", "exec 3> ckpt; echo half >&3; kill -9 $$").finish();
    assert!(
        outcome.stderr.contains("ckpt was cut short") && !outcome.status.success(),
        "{}",
        outcome.stderr
    );
    assert_eq!(site.sh("cat ckpt .ckpt.partial"), "whole\nhalf\n");
    let outcome =
        site.behind("job", "sh -c 'exec 3> ckpt; echo less >&3; kill -9 $$' || true").succeed();
    assert!(outcome.stderr.contains("ckpt was cut short"), "{}", outcome.stderr);
    assert_eq!(site.sh("cat ckpt .ckpt.partial"), "whole\nless\n");
}

#[test]
fn recover_lands_what_a_dead_job_left_but_not_over_a_later_ones_files() {
    let site = Site::new(ONE_AT_A_TIME);
    let die = || {
        let hog = site.hog();
        site.sh("rm -f ckpt*; echo old > ckpt.old");
        let job = site.behind("job", &format!("{BIG}; rm ckpt.old; echo ended; sleep 600"));
        until("it has written", || job.read("out") == "ended\n");
        assert!(site.sh("$EBBTIDE recover --local $AWAY/local").contains("No dead job"));
        kill_all(&job);
        drop((job.finish(), hog));
        assert_eq!(site.sh("ls"), "ckpt.old\n");
    };
    die();
    assert_eq!(site.recover(""), "job: landed 2 changes with 4.00 MiB\n");
    assert!(site.recover("").contains("No dead job"));
    assert_eq!((site.size("ckpt.big"), &*site.sh("ls -A")), (4 * MIB, "ckpt.big\n"));

    die();
    site.sh("echo later > ckpt.big");
    let said = site.recover("");
    assert!(said.contains("something else has written it") && said.ends_with("74\n"), "{said}");
    assert!(site.behind("next", "true").succeed().stderr.contains("1 dead job"));
    assert_eq!(site.sh("cat ckpt.big ckpt.old"), "later\nold\n");
    site.sh("sed -i '1s/\"version\":1/\"version\":9/' $AWAY/local/*/journal");
    assert!(site.recover("").contains("it has version 9"));
    site.sh("sed -i '1s/\"version\":9/\"version\":1/' $AWAY/local/*/journal");
    assert!(site.recover("--force --json").contains(r#""pending_changes": 0"#));
    assert_eq!((site.size("ckpt.big"), &*site.litter()), (4 * MIB, ""));
}

#[test]
fn a_full_disk_on_either_side_loses_nothing() {
    need!(
        is_root() && has("/sbin/mkfs.ext4") && works("test -e /dev/loop-control"),
        "root, loop devices and e2fsprogs"
    );
    let site = Site::new("");
    let script = r#"
        truncate -s 24M $AWAY/image; /sbin/mkfs.ext4 -q -m 0 $AWAY/image; mkdir small $AWAY/memory; mount -o loop $AWAY/image small
        head -c 40M /dev/urandom > $AWAY/data; behind() { $EBBTIDE run -q --write-behind "ckpt*" --summary $AWAY/summary "$@" 2>&1; }

        mount -t tmpfs -o size=16m none $AWAY/memory
        for place in small $AWAY/memory; do
            behind --local $place -- sh -c "dd if=$AWAY/data of=ckpt.1 bs=1M status=none; sed -n wckpt.2 $AWAY/data"
            cmp $AWAY/data ckpt.1; cmp $AWAY/data ckpt.2; jq ".absorbed_bytes > 0" $AWAY/summary; rm ckpt.*
        done

        cd small; head -c 12M /dev/zero > filler; echo good > ckpt.old
        behind --local $AWAY/local -- sh -c "head -c 14M $AWAY/data > ckpt.new; rm ckpt.old" || echo status $?
        cat ckpt.old; jq .exit_code $AWAY/summary; rm filler; $EBBTIDE recover --local $AWAY/local
        head -c 14M $AWAY/data | cmp - ckpt.new; ls -A"#;
    let said = site.sh(&format!("unshare -m bash -euc '{script}'"));
    assert!(said.starts_with("true\ntrue\nebbtide: error: cannot land "), "{said}");
    assert!(
        said.contains("No space left")
            && said.contains(&format!("ckpt.new is kept as {}/", site.local())),
        "{said}"
    );
    assert!(
        said.ends_with(
            "status 74\ngood\n74\nsh: landed 2 changes with 14.0 MiB\nckpt.new\nlost+found\n"
        ),
        "{said}"
    );
}
