//! Seeded sequences of calls from several processes on shared files, under forced holds and write errors.

use std::collections::BTreeSet;

use crate::meddling::seeds;
use crate::need;
use crate::storage::{self, Kind};
use crate::support::*;

/// The file, call and `errno` of each call that failed.
fn failures(log: &str) -> BTreeSet<(&str, &str, i32)> {
    let rows = log.lines().map(|line| Vec::from_iter(line.split(' ')));
    rows.filter(|row| row[3] == "-1").map(|row| (row[1], row[2], row[4].parse().unwrap())).collect()
}

fn site() -> Site {
    let site = Site::new("");
    site.build("sharing", "");
    site
}

#[track_caller]
fn agree(site: &Site, script: &str, seed: u64) -> String {
    let expected = site.sh(script);
    let (outcome, _) = site.meddled(script, seed);
    assert!(outcome.status.success() && outcome.written() > MIB, "seed {seed}: {}", outcome.stderr);
    let differing = outcome.stdout.lines().zip(expected.lines()).find(|(got, plain)| got != plain);
    assert_eq!((differing, outcome.stdout.len()), (None, expected.len()), "seed {seed}");
    expected
}

#[test]
fn every_result_and_byte_is_the_same() {
    let site = site();
    for seed in (0..).take(seeds()) {
        agree(&site, &format!("$AWAY/sharing {seed}; cksum file*"), seed);
    }
}

#[test]
fn on_a_disk_that_fills_every_short_count_and_error_is_the_same() {
    need!(has_namespaces(), NAMESPACES);
    let site = site();
    for seed in (100..).take(seeds()) {
        let inside = format!("mount -t tmpfs -o size=9M full . && cd $PWD && $AWAY/sharing {seed}");
        let log = agree(&site, &format!("unshare -rm sh -c '{inside} && cksum file*' | cat"), seed);
        assert!(log.contains("write -1 28 "), "seed {seed} never filled it");
    }
}

/// Only the shim calls `sync_file_range`, so each of these errors is one that it has taken.
#[test]
fn an_error_in_the_shims_write_back_reaches_that_files_sync_or_close_and_no_other_file() {
    need!(works("strace -o /dev/null true"), "the package strace, and the right to trace");
    let (site, mut injected) = (site(), 0);
    for seed in (200..).take(seeds()) {
        let (name, error) =
            [("EIO", 5), ("ENOSPC", 28), ("ESTALE", 116), ("EDQUOT", 122)][seed as usize % 4];
        let inject = format!("inject=sync_file_range:error={name}:when={}", 1 + seed % 7);
        let strace =
            format!("strace -fy --seccomp-bpf -o $AWAY/trace -e trace=sync_file_range -e {inject}");
        let (outcome, _) = site.meddled(&format!("{strace} $AWAY/sharing {seed}"), seed);
        assert!(outcome.status.success(), "seed {seed}: {}", outcome.stderr);
        let hit = site.sh("grep INJECTED $AWAY/trace | grep -o 'file[0-9]' || true");
        let (hit, failures) = (BTreeSet::from_iter(hit.lines()), failures(&outcome.stdout));
        let waits = failures.iter().filter(|(_, call, _)| !call.contains("write"));
        assert_eq!(BTreeSet::from_iter(waits.map(|it| it.0)), hit, "seed {seed}");
        assert!(
            failures.iter().all(|it| hit.contains(it.0) && it.2 == error),
            "seed {seed}: {failures:?}"
        );
        injected += hit.len();
    }
    assert!(injected > 0);
}

/// The client takes each write, and the server refuses it later.
#[test]
fn on_a_full_nfs_server_no_file_is_damaged_without_an_error() {
    need!(Kind::Nfs.is_there(), Kind::Nfs.needs());
    let Some(site) = storage::on(Kind::Nfs, &[]) else { return };
    let (site, mut damaged) = (site(""), 0);
    site.sh("mount -o remount,size=14m /run/export");
    for seed in (300..).take(seeds() / 2) {
        let program = format!("$BUILT/sharing {seed}");
        site.sh(&format!("rm -f file*; cd $AWAY; {program}"));
        let (outcome, _) = site.meddled(&program, seed);
        assert!(outcome.status.success(), "seed {seed}: {}", outcome.stderr);
        let compare =
            "for it in file*; do cmp -s $AWAY/$it /run/export/${PWD##*/}/$it || echo $it; done";
        for file in site.sh(compare).lines() {
            let is_told = failures(&outcome.stdout).iter().any(|it| (it.0, it.2) == (file, 28));
            assert!(is_told, "seed {seed}: {file}");
            damaged += 1;
        }
    }
    assert!(damaged > 0);
}
