//! A signal reaches the command once, however it is sent, and one that asks for a checkpoint frees the job.

use std::path::Path;

use crate::hosts::{ROOT, as_user, is_root};
use crate::need;
use crate::support::*;

/// Makes the fixture `list_signals` end.
pub const LAST_SIGNAL: &str = "RTMAX-1";

#[test]
fn a_signal_arrives_once_whether_sent_to_run_to_its_group_or_to_every_process() {
    let site = Site::new("");
    site.build("surprises", "");
    for scene in ["list_signals", "list_signals_in_own_group"] {
        let job = site.start("job", &format!("exec $AWAY/surprises {scene}"));
        let run = job.pid();
        until("it listens", || job.read("out").ends_with('\n') && children(run).len() == 3);
        let [_, command, witness] = children(run)[..] else { unreachable!() };
        let group_of = |pid| site.sh(&format!("cut -d ' ' -f 5 /proc/{pid}/stat"));
        until("the witness is in its group", || group_of(witness) == group_of(command));
        // As Slurm does, children first.
        let everyone = format!("$(cat /proc/{run}/task/{run}/children) {run}");
        let mut expected = job.read("out");
        for receivers in [run.to_string(), format!("-{run}"), everyone] {
            for number in [1, 2, 3, 10, 12, 15, 28, 40] {
                site.sh(&format!("kill -{number} -- {receivers}"));
                expected += &format!("{number}\n");
                until("it has arrived", || job.read("out").len() >= expected.len());
                // A second one would have come before this, which `run` alone gets.
                site.sh(&format!("kill -50 {run}"));
                expected += "50\n";
                until("the mark has arrived", || job.read("out").ends_with("\n50\n"));
                assert_eq!(job.read("out"), expected, "{scene}, sent to {receivers}");
            }
        }
        site.sh(&format!("kill -{LAST_SIGNAL} {run}"));
        assert_eq!(job.succeed().stderr, "");
    }
}

#[test]
fn a_process_group_from_outside_its_pid_namespace_changes_nothing() {
    need!(has_namespaces(), NAMESPACES);
    let script = "unshare -rpf --mount-proc $EBBTIDE run -q -- sh -c 'sleep 0.5; echo done' 2>&1";
    assert_eq!(Site::new("").sh(script), "done\n");
}

#[test]
fn ctrl_c_at_a_terminal_arrives_once_and_ctrl_z_stops_the_job() {
    need!(has("python3"), "the package python3");
    assert_eq!(
        Site::new("").sh("timeout 60 python3 $FIXTURES/terminal.py $EBBTIDE run -q"),
        "stopped\ninterrupted 1 time, on a terminal\n"
    );
}

#[test]
fn ignored_and_blocked_signals_are_inherited_as_they_were() {
    let site = Site::new("");
    for setting in ["--default-signal", "--ignore-signal=PIPE,HUP,CHLD --block-signal=USR1"] {
        let show = |prefix| {
            site.sh(&format!("env {setting} {prefix} env --list-signal-handling true 2>&1"))
        };
        assert_eq!(show("$EBBTIDE run -q"), show(""), "{setting}");
    }
}

#[test]
fn killing_run_kills_the_command_frees_its_children_and_leaves_nothing_behind() {
    let site = Site::new(ONE_AT_A_TIME);
    let _hog = site.hog();
    let script = format!("echo $EBBTIDE_JOB; {WRITER} & wait; echo survived");
    let job = site.start("held", &script);
    site.until_held("held");
    let (memory, processes) = (job.read("out"), children(job.pid()));
    assert!(Path::new(memory.trim()).exists());
    job.process.signal(Signal::KILL);
    let is_running = |pid: &u32| works(&format!("grep -q '^State:.[^Z]' /proc/{pid}/status"));
    until("the command and the helpers have gone", || !processes.iter().any(is_running));
    site.stop_writers();
    assert!(site.written("out") > 0);
    until("its memory is gone", || !Path::new(memory.trim()).exists());
    assert_eq!(job.read("out"), memory);
}

#[test]
fn a_job_that_is_asked_for_a_checkpoint_writes_it_unhindered() {
    for signal in [Signal::TERM, Signal::USR1, Signal::USR2] {
        for through_run in [true, false] {
            let site = Site::new(ONE_AT_A_TIME);
            site.build("processes", "");
            let _hog = site.hog();
            let prefix = if through_run { "exec" } else { "" };
            let job =
                site.start("held", &format!("{prefix} $AWAY/processes checkpoint_on_signal; true"));
            site.until_held("held");
            let program = job.read("out").trim().parse().unwrap();
            kill(if through_run { job.pid() } else { program }, signal);
            job.succeed();
            assert_eq!(site.size("checkpoint"), 120 * MIB);
        }
    }
}

#[test]
fn a_signal_for_the_commands_parent_reaches_whoever_started_run() {
    let wait = "until [ -e heard ]; do sleep 0.02; done";
    for sender in [format!("kill -USR1 $PPID; {wait}"), format!("(kill -USR1 $PPID; {wait}); true")]
    {
        let script = format!(
            "trap 'touch heard' USR1; $EBBTIDE run -q sh -c '{sender}' & until wait $!; do test $? = 138; done"
        );
        let site = Site::new("");
        let mut caller = site.spawn("caller", &script);
        until("it has ended", || caller.has_ended());
        assert!(caller.0.wait().unwrap().success() && site.harness.data().join("heard").exists());
    }
}

#[test]
fn run_stops_only_if_the_command_does() {
    let site = Site::new("");
    let job = site.start("job", "trap 'exit 3' TSTP; echo ready; while :; do sleep 0.02; done");
    until("it listens", || job.read("out") == "ready\n");
    job.process.signal(Signal::TSTP);
    assert_eq!(job.finish().status.code(), Some(3));
}

#[test]
fn killing_run_kills_a_command_that_has_changed_its_user() {
    need!(is_root(), ROOT);
    let site = Site::new("");
    let job =
        site.start("job", &format!("exec {} sh -c 'echo $$; exec sleep 100'", as_user(65534)));
    until("it runs", || job.read("out").ends_with('\n') && children(job.pid()).len() == 3);
    job.process.signal(Signal::KILL);
    until("it has gone", || {
        !works(&format!("grep -q '^State:.[^Z]' /proc/{}/status", job.read("out").trim()))
    });
}
