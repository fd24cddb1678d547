//! Real programs do the same under forced holds as without Ebbtide, on each real file system: the same
//! bytes, exit status, standard streams and signals.

use std::collections::BTreeSet;

use crate::need;
use crate::storage::{self, Kind};
use crate::support::*;

const PROGRAMS: &str = "git tar rsync sqlite node java hdf5 lammps python";
const TOOLS: &str =
    "for it in git zstd rsync sqlite3 node javac lmp ip; do command -v $it || exit 1; done
    /usr/bin/python3 -c 'import h5py, test.test_subprocess' && strace -o /dev/null true";
const INPUT: &str =
    "cd $AWAY; mkdir -p tree/below; seq 1000000 > tree/numbers; truncate -s 5M tree/holes
    for i in {1..20}; do seq $i 9999 > tree/below/$i; done; ln -s numbers tree/link";

/// Children may end in any order and number, so this has which signals came and not how many.
fn signals(site: &Site) -> BTreeSet<String> {
    let trace = site.sh("cat $AWAY/signals");
    let names = trace.lines().filter_map(|line| line.split_once("--- ")?.1.split(' ').next());
    names.map(String::from).collect()
}

#[track_caller]
fn assert_same(got: &str, expected: &str, what: &str) {
    let differing = got.lines().zip(expected.lines()).find(|(got, expected)| got != expected);
    assert_eq!((differing, got.len()), (None, expected.len()), "{what}");
}

/// `EBBTIDE_TEST_PROGRAMS` names others than the usual, such as `python_at_length`.
fn all_agree(kind: Kind, usual: &str) {
    need!(kind.is_there() && works(TOOLS), "root, and the packages of scripts/install-packages");
    let Some(site) = storage::on(kind, &[]) else { return };
    let (site, mut any_held) = (site(""), false);
    site.sh(INPUT);
    let programs = std::env::var("EBBTIDE_TEST_PROGRAMS").unwrap_or(usual.into());
    for (program, seed) in programs.split(' ').zip(0..) {
        let script = format!(
            "strace -f -qq --seccomp-bpf -e trace=reboot -o $AWAY/signals $FIXTURES/real/use {program}"
        );
        let (plain, plain_signals) = (site.shell(&script).output().unwrap(), signals(&site));
        assert!(plain.status.success(), "{program}: {}", text(&plain.stderr));
        site.sh("find . -mindepth 1 -delete");
        let (outcome, was_held) = site.meddled(&script, seed);
        // Warnings of Ebbtide's own, as of what a program wrote through mmap, are no part of the program's.
        let own = outcome.stderr.split_inclusive('\n').filter(|it| !it.starts_with("ebbtide: "));
        assert_same(&String::from_iter(own), &text(&plain.stderr), program);
        assert_same(&outcome.stdout, &text(&plain.stdout), program);
        assert_eq!((outcome.status, signals(&site)), (plain.status, plain_signals), "{program}");
        assert!(outcome.written() > 0, "{program} was not seen");
        any_held |= was_held;
        site.sh("find . -mindepth 1 -delete");
    }
    assert!(any_held);
}

#[test]
fn on_a_disk() {
    all_agree(Kind::Disk, PROGRAMS);
}

#[test]
fn on_moosefs() {
    all_agree(Kind::MooseFs, "git tar rsync sqlite node java hdf5 lammps");
}

/// Programs start slowly in the guest, so this takes those that start quickly.
#[test]
fn on_nfs() {
    all_agree(Kind::Nfs, "tar rsync sqlite");
}
