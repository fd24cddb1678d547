//! Who waits, and who doesn't.

use ebbtide_core::policy::PolicyName;

use crate::need;
use crate::support::*;

const ENDLESS: &str = "dd if=/dev/zero bs=1M count=4000";

#[test]
fn a_job_waits_for_its_turn_and_then_goes_on() {
    let site = Site::new(ONE_AT_A_TIME);
    let hog = site.hog();
    let mut job = site.start("held", &format!("{ENDLESS} of=out count=2000"));
    site.until_state("held", "waiting");
    let waited = || site.job("held").unwrap()["wait_s"].as_f64().unwrap();
    until("it has waited a little", || waited() > 0.3);
    let (size, so_far) = (site.size("out"), waited());
    until("it has waited longer than a lease", || waited() > so_far + 2.0);
    assert_eq!(site.size("out"), size);
    assert!(!job.process.has_ended());
    drop(hog);
    until("it moves again", || site.size("out") > size + 50 * MIB);
    kill(children(job.pid())[1], Signal::KILL);
    let outcome = job.finish();
    assert!(
        outcome.waited() > 2.0 && outcome.summary["phases"][0]["wait_s"].as_f64().unwrap() > 2.0
    );
}

#[test]
fn logs_pipes_and_other_directories_never_wait() {
    let site = Site::new(ONE_AT_A_TIME);
    let _hog = site.hog();
    let small =
        site.run("for i in {1..500}; do echo line $i >> log; done; head -c 3M /dev/zero > small");
    assert_eq!((small.waited(), &small.summary["phases"]), (0.0, &serde_json::json!([])));

    // Not even while the same job's burst is held.
    let script = format!(
        "({WRITER}) & until [ -e $AWAY/go ]; do sleep 0.05; done
        for i in {{1..500}}; do echo line $i >> log; done; cat log > /dev/null
        head -c 50M /dev/zero | cat > $AWAY/big; echo finished; wait"
    );
    let job = site.start("both", &script);
    site.until_state("both", "waiting");
    site.sh("touch $AWAY/go");
    until("the small I/O is done", || job.read("out") == "finished\n");
    site.until_state("both", "waiting");
}

#[test]
fn signals_during_a_wait_cause_no_eintr_and_their_handlers_can_log() {
    let site = Site::new(ONE_AT_A_TIME);
    site.build("processes", "");
    let hog = site.hog();
    let job = site.start("held", "$AWAY/processes write_in_signal_handlers; while [ ! -e $AWAY/stop ]; do $AWAY/processes write_in_signal_handlers; done");
    site.until_held("held");
    let logged = site.size("log");
    until("its handler has logged more", || site.size("log") > logged + 100);
    site.sh("touch $AWAY/stop");
    drop(hog);
    assert!(job.succeed().waited() > 0.0);
}

/// A job is held, and yet comes to its end. A short hold can pass between two looks at its state.
#[track_caller]
pub fn gets_through(site: &Site) {
    let job = site.start("held", WRITER);
    until("it has waited", || site.job("held").is_some_and(|it| it["wait_s"].as_f64() > Some(0.0)));
    site.stop_writers();
    assert_eq!(job.succeed().written(), site.written("out"));
}

#[test]
fn max_wait_ends_a_hold_under_every_policy() {
    for (policy, _) in PolicyName::CHOICES.iter().filter(|(name, _)| *name != "none") {
        let site = Site::new(&format!(
            "policy = '{policy}'\nsharing = 'exclusive'\nkeep_started = true\nmax_wait = '1 s'"
        ));
        let _hog = site.hog();
        eprintln!("under {policy}");
        gets_through(&site);
    }
}

#[test]
fn policy_none_and_observe_mode_hold_nobody() {
    for config in [
        "policy = 'none'\nsharing = 'exclusive'".into(),
        format!("{ONE_AT_A_TIME}mode = 'observe'"),
    ] {
        let site = Site::new(&config);
        let _hog = site.hog();
        assert_eq!(site.run("$EBBTIDE workload . --size 40MiB --rate 100MiB/s").waited(), 0.0);
    }
}

#[test]
fn a_first_read_is_never_held() {
    let site = Site::new(ONE_AT_A_TIME);
    site.sh("$EBBTIDE workload . --name input --size 40MiB --keep");
    let _hog = site.hog();
    let outcome = site.run("$EBBTIDE workload . --name input --size 40MiB --read --rate 100MiB/s");
    assert_eq!((outcome.read(), outcome.waited()), (40 * MIB, 0.0));
}

#[test]
fn a_job_that_is_killed_stopped_or_idle_frees_its_turn() {
    need!(has_fuse(), FUSE);
    type Mishap = fn(&Job);
    let mishaps: [Mishap; 4] = [
        |job| job.process.signal_group(Signal::KILL),
        |job| job.process.signal_group(Signal::STOP),
        // The writer dies in a call, with no exit hook, and the job lives on.
        |job| kill(children(children(job.pid())[1])[0], Signal::KILL),
        |job| kill(job.agent(), Signal::STOP),
    ];
    for (index, mishap) in mishaps.into_iter().enumerate() {
        let site = Site::on_testbed(ONE_AT_A_TIME);
        let first = site.start("first", &format!("{ENDLESS} of=first || sleep 600"));
        site.until_state("first", "writing");
        let _second = site.start("second", &format!("{ENDLESS} of=second"));
        site.until_state("second", "waiting");
        let (size, agent) = (site.size("second"), first.agent());
        mishap(&first);
        until("the second job has the turn", || site.size("second") > size + 20 * MIB);
        if index == 3 {
            kill(agent, Signal::CONT);
        }
    }
}

#[test]
fn with_no_settings_a_small_job_overtakes_a_big_one_on_the_testbed() {
    need!(has_fuse(), FUSE);
    let site = Site::on_testbed("");
    let _big = site.start("big", "$EBBTIDE workload . --processes 8 --size 4GiB");
    let learned = || site.status().unwrap()["filesystems"][0]["learned_bytes_per_s"].as_f64();
    until("the bandwidth is learned", || learned().is_some_and(|rate| rate < 60.0 * MIB as f64));
    // A busy machine can look like outside traffic, which rightly ends a hold, so it may take tries.
    until("the big job has stood aside", || {
        site.run("$EBBTIDE workload . --size 16MiB");
        site.job("big").unwrap()["wait_s"].as_f64().unwrap() > 0.0
    });
}

#[test]
fn a_file_system_is_shown_as_slowed_beside_a_hog_outside_ebbtide() {
    need!(has_fuse(), FUSE);
    let site = Site::on_testbed("");
    let _job = site.start("job", "$EBBTIDE workload . --size 8GiB");
    let filesystem = || site.status().unwrap()["filesystems"][0].clone();
    until("it has had the storage alone", || {
        filesystem()["learned_bytes_per_s"].as_f64() > Some(30.0 * MIB as f64)
    });
    let _outside =
        site.spawn("outside", "$EBBTIDE workload . --name outside --processes 8 --size 8GiB");
    until("it is shown as slowed", || filesystem()["state"] == "slowed");
}

#[test]
fn the_page_cache_teaches_no_bandwidth() {
    let site = Site::new("");
    site.sh("$EBBTIDE workload . --name input --size 32MiB --keep");
    site.run("$EBBTIDE workload . --name input --size 32MiB --read --phases 100 --compute 0s");
    assert_eq!(
        site.status().unwrap()["filesystems"][0]["learned_bytes_per_s"],
        serde_json::Value::Null
    );
}

#[test]
fn switching_the_policy_reorders_the_phases_in_progress() {
    let site = Site::new(ONE_AT_A_TIME);
    let _hog = site.hog();
    let job = site.held_writer("late");
    assert!(
        site.sh("$EBBTIDE policy sjf; $EBBTIDE policy periodic; $EBBTIDE policy fcfs")
            .contains("sjf")
    );
    site.sh("$EBBTIDE policy interrupt");
    assert_eq!(job.succeed().written(), site.written("out"));
    assert_eq!(site.status().unwrap()["policy"], "interrupt");
}
