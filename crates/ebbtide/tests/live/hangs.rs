//! A file system that hangs keeps no job from starting or ending, unless the job itself uses it.

use crate::need;
use crate::support::*;

/// A testbed on `$AWAY/hung`, which answers nothing once it is frozen.
struct Hung(Process);

impl Hung {
    fn mount(site: &Site) -> Self {
        let mut command =
            site.shell("mkdir $AWAY/hung; exec $EBBTIDE testbed --until-eof $AWAY/hung");
        let (input, output) = (std::process::Stdio::piped(), std::process::Stdio::null());
        let hung = Self(Process::start(command.stdin(input).stdout(output)).unwrap());
        until("it is mounted", || {
            site.shell("mountpoint -q $AWAY/hung").status().unwrap().success()
        });
        hung
    }

    fn freeze(&self) {
        self.0.signal(Signal::STOP);
    }
}

impl Drop for Hung {
    fn drop(&mut self) {
        self.0.signal(Signal::CONT);
        // This closes its standard input first.
        let _ = self.0.0.wait();
    }
}

const WRITE: &str = "sh -c 'head -c 8M /dev/zero > out; exit 7'";

/// Returns its standard error.
#[track_caller]
fn ends(site: &Site, run: &str) -> String {
    let mut job = site.spawn("job", &format!("rm -f out; exec env {run}"));
    until("it has ended", || job.has_ended());
    assert_eq!((job.0.wait().unwrap().code(), site.size("out")), (Some(7), 8 * MIB), "{run}");
    site.log("job")
}

#[test]
fn a_job_is_scheduled_although_another_listed_file_system_or_its_home_hangs() {
    need!(has_fuse(), FUSE);
    let mut site = Site::bare();
    let hung = Hung::mount(&site);
    site.serve(&format!("[[filesystem]]\npath = {:?}", site.harness.home().join("hung")));
    hung.freeze();
    for setting in ["", "HOME=$AWAY/hung TMPDIR=$AWAY/hung XDG_RUNTIME_DIR=$AWAY/hung"] {
        let said = ends(&site, &format!("{setting} $EBBTIDE run {WRITE}"));
        assert!(said.starts_with("ebbtide: sh wrote 8.00 MiB"), "{said}");
    }
    assert!(site.status().is_some());
}

#[test]
fn a_job_runs_unscheduled_if_the_server_directory_hangs() {
    need!(has_fuse(), FUSE);
    let site = Site::bare();
    let hung = Hung::mount(&site);
    hung.freeze();
    let said = ends(&site, &format!("EBBTIDE_DIR=$AWAY/hung/server $EBBTIDE run {WRITE}"));
    assert!(said.contains("runs unscheduled") && said.contains("ebbtide: sh wrote"), "{said}");
}

#[test]
fn run_ends_although_its_summarys_file_system_hangs_and_the_summary_follows() {
    need!(has_fuse(), FUSE);
    let site = Site::new("");
    let hung = Hung::mount(&site);
    let freeze = format!("sh -c 'kill -STOP {}; exec \"$@\"' -", hung.0.0.id());
    let said = ends(&site, &format!("$EBBTIDE run --summary $AWAY/hung/summary {freeze} {WRITE}"));
    assert!(said.contains("its file system does not answer"), "{said}");
    hung.0.signal(Signal::CONT);
    until("the summary is there", || {
        site.sh("cat $AWAY/hung/summary || true").contains("\"exit_code\": 7")
    });
}
