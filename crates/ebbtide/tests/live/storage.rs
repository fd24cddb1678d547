//! Real file systems with caches. Each test starts one, and runs itself again on it.

use std::path::Path;
use std::process::Command;

use crate::need;
use crate::support::*;

/// The latest phase has the storage to itself, so a stand-in can interrupt a job at will.
const LATEST_FIRST: &str = "policy = 'interrupt'\nsharing = 'exclusive'\nmax_wait = '1h'\n";
/// The link moves this many MiB a second, and a burst takes it some seconds.
const SLOW: &[&str] = &["--mbit", "160"];
const BANDWIDTH: f64 = 20.0;
const BURST: u64 = 100;

#[derive(Clone, Copy)]
pub enum Kind {
    Nfs,
    MooseFs,
    Disk,
}

impl Kind {
    /// Its name for `with-storage`, a script that tries what it needs, and what that is.
    fn facts(self) -> [&'static str; 3] {
        match self {
            Self::Nfs => [
                "nfs",
                "command -v linux.uml && test -x /usr/sbin/rpc.nfsd",
                "root, user-mode-linux and nfs-kernel-server",
            ],
            Self::MooseFs => [
                "moosefs",
                "command -v mfsmount && test -x /usr/sbin/mfsmaster",
                "root, and MooseFS's master, chunkserver and client",
            ],
            Self::Disk => [
                "disk",
                "test -w /sys/fs/cgroup/blkio/blkio.throttle.write_bps_device",
                "root, and version 1 of the blkio cgroup",
            ],
        }
    }

    pub fn is_there(self) -> bool {
        works("test $(id -u) = 0 && unshare --pid --fork --mount-proc --net true")
            && works(self.facts()[1])
    }

    pub fn needs(self) -> &'static str {
        self.facts()[2]
    }
}

/// Returns a maker of sites on the file system, in the run that is on it. `options` are for `with-storage`.
/// `$BUILT` holds fixtures that were built outside, where that is quicker.
pub fn on(kind: Kind, options: &[&str]) -> Option<impl Fn(&str) -> Site + use<>> {
    if let Some(dir) = std::env::var_os("STORAGE") {
        return Some(move |config: &str| {
            let harness = Harness::in_directory(PROGRAM.as_ref(), dir.as_ref()).unwrap();
            let daemon = Some(harness.serve(config).unwrap());
            Site { daemon, harness }
        });
    }
    let outside = Site::bare();
    outside.build("burst", "");
    outside.build("sharing", "");
    outside.sh("mv $AWAY/{burst,sharing} .; if command -v javac; then javac -Xlint:all -Werror -d . $FIXTURES/real/Files.java; fi");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/with-storage");
    let status = Command::new("timeout")
        .args(["-s", "KILL", "600"])
        .arg(script)
        .args(options)
        .arg(kind.facts()[0])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env("BUILT", outside.harness.data())
        .output()
        .unwrap();
    let said = text(&status.stdout) + &text(&status.stderr);
    assert!(status.status.success() && said.contains("1 passed"), "{said}");
    None
}

/// The name that the daemon has for the storage, once a job has written there.
fn target(site: &Site) -> String {
    let path = || site.status().unwrap()["filesystems"][0]["path"].as_str().map(String::from);
    until("the daemon knows the storage", || path().is_some());
    path().unwrap()
}

/// The job is held and resumed in the middle of its burst. Returns whether it had written all by then.
#[track_caller]
fn interrupt(site: &Site, ending: &str, is_under_way: impl Fn(&Job) -> bool) -> bool {
    let job = site.start("job", &format!("$BUILT/burst out {BURST} {ending}"));
    until("its burst is under way", || is_under_way(&job));
    let hog = site.hog_on(&target(site), None);
    site.until_held("job");
    let had_written = job.read("out") == "written\n";
    drop(hog);
    let outcome = job.succeed();
    assert_eq!(outcome.stdout, "written\n");
    assert_eq!((outcome.phases("write").len(), outcome.written() / MIB), (1, BURST));
    // Storage cannot have been quicker than this, and all of that time is I/O.
    assert!(
        outcome.summary["io_s"].as_f64().unwrap() > BURST as f64 / BANDWIDTH * 0.8,
        "{}",
        outcome.summary
    );
    site.sh("$BUILT/burst $AWAY/expected 100 close; cmp out $AWAY/expected; rm out");
    had_written
}

fn has_written(job: &Job) -> bool {
    !job.read("out").is_empty()
}

/// With no settings at all, and the small job on the second mount.
fn a_small_job_overtakes_a_big_one(site: &Site, ending: &str) {
    let options = format!("--processes 4 --size 200MiB --phases 100 --compute 0s {ending}");
    let big = site.start("big", &format!("$EBBTIDE workload . {options}"));
    let learned = || site.status().unwrap()["filesystems"][0]["learned_bytes_per_s"].as_f64();
    until("the bandwidth is learned", || learned().is_some());
    // A cache is tens of times as fast.
    assert!(learned().unwrap() < 3.0 * BANDWIDTH * MIB as f64, "{:?}", learned());
    // A busy machine can look like outside traffic, which rightly ends a hold, so it may take tries.
    until("the big job has stood aside", || {
        site.start("small", &format!("$EBBTIDE workload $STORAGE2 --size 16MiB {ending}"))
            .succeed();
        site.job("big").unwrap()["wait_s"].as_f64().unwrap() > 0.3
    });
    big.process.signal_group(Signal::TERM);
    assert_eq!(big.finish().summary["lost_to"][0]["name"], "small");
}

#[test]
fn on_nfs_a_burst_is_governed_as_it_is_closed_and_no_error_is_lost() {
    need!(Kind::Nfs.is_there(), Kind::Nfs.needs());
    let Some(site) = on(Kind::Nfs, SLOW) else { return };
    for ending in ["close", "fclose", "duplicate", "exit"] {
        assert!(interrupt(&site(LATEST_FIRST), ending, has_written), "{ending}");
    }
    a_small_job_overtakes_a_big_one(&site(""), "--close");

    let site = site("");
    // The server lets go of removed files a little later.
    until("the export has shrunk", || works("mount -o remount,size=32m /run/export"));
    for (ending, call) in [("close", "close"), ("fclose", "close"), ("fsync", "fsync")] {
        let said = site.run(&format!("$BUILT/burst out 48 {ending}; rm out")).stdout;
        assert!(said.contains(&format!("{call}: No space left on device")), "{ending}: {said}");
    }
}

#[test]
fn on_moosefs_a_first_burst_stays_short_enough_to_be_interrupted() {
    need!(Kind::MooseFs.is_there(), Kind::MooseFs.needs());
    let Some(site) = on(Kind::MooseFs, SLOW) else { return };
    for ending in ["close", "fclose"] {
        let site = site(LATEST_FIRST);
        // The client's cache would have taken the whole burst at once.
        assert!(!interrupt(&site, ending, |_| site.size("out") >= 40 * MIB), "{ending}");
    }
    a_small_job_overtakes_a_big_one(&site(""), "--close");
}

#[test]
fn on_a_disk_a_burst_is_governed_as_it_is_synced_and_left_alone_if_it_is_not() {
    need!(Kind::Disk.is_there(), Kind::Disk.needs());
    let Some(site) = on(Kind::Disk, SLOW) else { return };
    for ending in ["fsync", "syncfs"] {
        assert!(interrupt(&site(LATEST_FIRST), ending, has_written), "{ending}");
    }
    let site = site("");
    a_small_job_overtakes_a_big_one(&site, "--fsync");
    let script = "strace -f --seccomp-bpf -o $AWAY/trace -e trace=sync_file_range,fdatasync $BUILT/burst out 64 close; rm out";
    let _hog = site.hog_on(&target(&site), None);
    assert_eq!(site.run(script).waited(), 0.0);
    assert!(!site.sh("cat $AWAY/trace").contains("sync"));
}
