//! Writing behind on one node: the program sees its own files as it would have, and others see them late.

use std::fs;

use crate::need;
use crate::support::*;

const PYTHON: &str = "/usr/bin/python3";
const SET_UP: &str =
    "rm -rf ./* ./.[a-z]*; echo old > ckpt.old; chmod 600 ckpt.old; ln -s ckpt.old link
    mkdir ckpt.dir; echo inner > ckpt.dir/ckpt.0";
const TREE: &str =
    r#"find . -mindepth 1 -printf '%p %y %m %n %l\n' | sort; find . -type f | sort | xargs md5sum"#;
pub const BIG: &str = "head -c 4M /dev/zero > ckpt.big";

impl Site {
    pub fn local(&self) -> String {
        self.harness.home().join("local").to_str().unwrap().into()
    }

    /// A job that writes `ckpt*` behind.
    pub fn behind(&self, name: &str, script: &str) -> Job {
        self.start_with(name, &["--write-behind", "ckpt*", "--local", &self.local()], script)
    }

    /// The hidden names on shared storage, and all that is on local storage.
    pub fn litter(&self) -> String {
        self.sh("find . -name '.ebbtide*'; find $AWAY/local -mindepth 1")
    }

    /// Runs a script plainly and behind, and compares what it prints and leaves. With `is_held`, no drain gets its
    /// turn until the script has ended.
    #[track_caller]
    fn compare_behind(&self, script: &str, is_held: bool) -> Outcome {
        let before = self.sh(&format!("{SET_UP}; {TREE}"));
        let expected = [self.sh(script), self.sh(TREE)];
        self.sh(SET_UP);
        let hog = is_held.then(|| self.hog());
        let mut job = self.behind("job", script);
        if is_held {
            until(script, || job.read("out").ends_with("ended\n") || job.process.has_ended());
            let shown = self.sh(TREE);
            let shown = shown.lines().filter(|line| !line.contains(".ebbtide-"));
            assert!(shown.eq(before.lines()), "{script}: {}{}", self.sh(TREE), job.read("err"));
        }
        drop(hog);
        let outcome = job.succeed();
        assert_eq!([&outcome.stdout, &self.sh(TREE)], expected.each_ref(), "{script}");
        assert_eq!((&*outcome.stderr, &*self.litter()), ("", ""), "{script}");
        outcome
    }
}

#[test]
fn a_program_sees_its_own_files_and_never_waits_while_others_see_none() {
    need!(has(PYTHON), "python3");
    let site = Site::new(ONE_AT_A_TIME);
    for case in site.sh(&format!("{PYTHON} $FIXTURES/behind.py")).split_whitespace() {
        let outcome = site.compare_behind(&format!("{PYTHON} $FIXTURES/behind.py {case}"), true);
        assert!(outcome.summary["absorbed_bytes"].as_u64() >= Some(4 * MIB), "{case}");
        assert!(outcome.summary["drain_tail_s"].as_f64() > Some(0.0), "{case}");
        match case {
            "holes" => assert_eq!(site.sh("find ckpt.1 -size +15M -printf '%k' | awk '{ print $1 < 1024 }'"), "1\n"),
            "attributes" => assert_eq!(
                site.sh(&format!(r#"stat -c %Y ckpt.1; {PYTHON} -c 'import os; print(os.getxattr("ckpt.1", "user.step"))'"#)),
                "1000000000\nb'7'\n"
            ),
            _ => {}
        }
    }
}

#[test]
fn what_cannot_be_queued_waits_for_all_before_it_and_a_long_open_file_moves() {
    need!(has(PYTHON), "python3");
    let site = Site::new("");
    for case in ["marker", "links", "readers", "sealed", "declined", "trajectory"] {
        site.compare_behind(&format!("{PYTHON} $FIXTURES/behind.py {case}"), false);
    }
}

#[test]
fn stdio_fortran_and_hdf5_are_absorbed() {
    need!(
        has("gfortran") && works("/usr/bin/python3 -c 'import h5py'"),
        "gfortran and python3-h5py"
    );
    let site = Site::new(ONE_AT_A_TIME);
    site.sh("sed s/file=./\\&ckpt./ $FIXTURES/records.f90 > $AWAY/it.f90; gfortran $AWAY/it.f90 -o $AWAY/records");
    let hdf5 = r#"
import h5py
with h5py.File("ckpt.h5", "w") as file: file.create_dataset("a", data=range(500000), track_times=False)
with h5py.File("ckpt.h5", "r+") as file: file["a"][7] = 9; file.attrs["step"] = 3
with h5py.File("ckpt.h5") as file: print(file["a"][:9], file.attrs["step"])"#;
    for script in [
        "awk 'BEGIN { for (i = 0; i < 600000; i++) print i > \"ckpt.txt\" }'; sort -n -o ckpt.sorted ckpt.txt",
        "$AWAY/records; md5sum ckpt.text ckpt.stream",
        &format!("{PYTHON} -c '{hdf5}'"),
    ] {
        let outcome = site.compare_behind(&format!("{BIG}; {script}; echo ended"), true);
        assert!(outcome.summary["absorbed_bytes"].as_u64() > Some(7 * MIB), "{script}");
    }
}

#[test]
fn what_is_pending_shows_and_can_be_waited_for() {
    let site = Site::new(ONE_AT_A_TIME);
    site.sh("$EBBTIDE wait; $EBBTIDE sdk $AWAY/sdk; cd $AWAY; echo 'int main(void) { return ebbtide_drain(); }' > drain.c
        cc -include ebbtide.h drain.c $(PKG_CONFIG_PATH=$PWD/sdk/lib/pkgconfig pkg-config --cflags --libs ebbtide) -o drain; ./drain");
    for waiter in ["$EBBTIDE wait", "$AWAY/drain", "touch marker"] {
        let hog = site.hog();
        let job = site.behind("job", &format!("{BIG}; {waiter}; env -u LD_PRELOAD wc -c ckpt.big"));
        until("it shows", || {
            site.job("job")
                .is_some_and(|it| it["pending_bytes"] == 4 * MIB && it["state"] == "waiting")
        });
        assert!(
            site.sh("$EBBTIDE status").contains("(4.00 MiB pending)"),
            "{}",
            site.sh("$EBBTIDE status")
        );
        assert_eq!((&*job.read("out"), &*site.sh("ls")), ("", ""));
        drop(hog);
        let outcome = job.succeed();
        assert_eq!(
            (&*outcome.stdout, outcome.phases("write")),
            ("4194304 ckpt.big\n", vec![(4 * MIB, Some(4 * MIB))])
        );
        site.sh("rm ./*");
    }
}

#[test]
fn a_third_generation_waits_and_a_job_that_is_told_to_end_drains_unheld() {
    let site = Site::new(ONE_AT_A_TIME);
    let _hog = site.hog();
    let job = site.behind("job", "trap 'exit 3' TERM; for n in 1 2 3; do head -c 4M /dev/zero > ckpt.$n; echo $n; sleep 1; done");
    site.until_held("job");
    assert_eq!(job.read("out"), "1\n2\n");
    job.process.signal(Signal::TERM);
    assert_eq!(job.finish().status.code(), Some(3));
    assert_eq!([site.size("ckpt.1"), site.size("ckpt.2")], [4 * MIB; 2]);
}

#[test]
fn only_matching_files_are_absorbed_in_a_private_directory_and_mistakes_are_refused() {
    let site = Site::new("");
    let outcome =
        site.behind("job", "head -c 2M /dev/zero > other; stat -c %a $AWAY/local/*").succeed();
    assert_eq!((&*outcome.stdout, &outcome.summary["absorbed_bytes"]), ("700\n", &0.into()));
    assert_eq!(site.run(BIG).summary["absorbed_bytes"], 0);
    fs::write(site.harness.home().join("file"), "").unwrap();
    for (words, cause) in [
        ("run --write-behind 'a[' -- touch ran", "cannot use the pattern \"a[\""),
        ("run --write-behind a --local $AWAY/file -- touch ran", "is not a directory"),
        ("run --local $AWAY -- touch ran", "--write-behind"),
        ("recover --local $AWAY/missing", "there is no directory"),
    ] {
        let said = site.sh(&format!("$EBBTIDE {words} 2>&1 || echo $?; test ! -e ran"));
        assert!(said.contains(cause) && said.ends_with("\n2\n"), "{said}");
    }
}

#[test]
fn a_file_that_stays_open_keeps_no_checkpoint_waiting_until_it_has_aged() {
    let site = Site::new("");
    // At this size it would age after two minutes, which is longer than a test waits.
    let script = "exec 3> ckpt.log; truncate -s 2G ckpt.log; for n in 1 2 3 4; do echo $n > ckpt.new; mv ckpt.new ckpt; done";
    site.behind("job", script).succeed();
    assert_eq!(site.sh("cat ckpt"), "4\n");
}
