//! What an admin does with a running daemon, and jobs in unusual places.

use std::fs;

use ebbtide_live::wire::{Log, LoggedPhase, Request};
use serde_json::Value;

use crate::need;
use crate::support::*;

const WRITE: &str = "head -c 40M /dev/zero > out";

#[test]
fn pausing_frees_held_jobs_and_outlasts_a_restart() {
    let mut site = Site::new(ONE_AT_A_TIME);
    let hog = site.hog();
    let job = site.held_writer("job");
    assert_eq!(site.job("job").unwrap()["bytes_per_s"], 0.0);
    assert!(site.sh("$EBBTIDE pause").contains("paused"));
    job.succeed();
    until("the pause is on disk", || site.harness.server_dir().join("paused").exists());
    drop((hog, site.daemon.take()));
    site.serve(ONE_AT_A_TIME);
    let _hog = site.hog();
    assert_eq!(site.run(WRITE).waited(), 0.0);
    site.sh("$EBBTIDE resume");
    site.held_writer("again");
}

#[test]
fn a_reload_applies_rules_and_directories_to_running_jobs_and_a_bad_one_changes_nothing() {
    let site = Site::new(ONE_AT_A_TIME);
    let rewrite = |text: &str| {
        fs::write(site.harness.home().join("config.toml"), format!("{ONE_AT_A_TIME}{text}"))
            .unwrap()
    };
    let _hog = site.hog();
    let [urgent, other] =
        ["urgent-1", "other"].map(|name| site.start(name, &format!("{WRITER}-{name}")));
    ["urgent-1", "other"].into_iter().for_each(|name| site.until_held(name));
    site.stop_writers();
    rewrite("polcy = 1");
    let said = text(&site.ebbtide(&["reload"]).stderr);
    assert!(said.contains("config.toml:4:1: unknown key") && !said.contains("\\n"), "{said}");
    let rules = "[[rule]]\nname = 'urgent-*'\nexempt = true\n[[rule]]\nweight = 2.5\n";
    rewrite(&(rules.to_owned() + &site.harness.filesystem_table()));
    site.daemon.as_ref().unwrap().signal(Signal::HUP);
    assert_eq!(urgent.succeed().stderr, "");
    assert_eq!(
        site.job("other").map(|job| (job["state"].clone(), job["weight"].clone())),
        Some(("waiting".into(), 2.5.into()))
    );
    rewrite("[[filesystem]]\npath = '/proc'");
    site.sh("$EBBTIDE reload");
    assert_eq!(other.succeed().stderr, "");
}

#[test]
fn a_trial_holds_jobs_only_in_some_blocks_and_reports_on_them() {
    let site = Site::new(&format!("{ONE_AT_A_TIME}mode = 'trial'\ntrial_block = '2s'"));
    let _hog = site.hog();
    // The hog never ends, so each job gets its turn only from a block that observes.
    until("a job has been held", || site.run(WRITE).waited() > 0.0);
    until("a job has run freely", || site.run(WRITE).waited() == 0.0);
    until("a block has been counted", || {
        site.run(WRITE);
        site.sh("$EBBTIDE savings --json | jq .trial.block_s").starts_with('2')
    });
    assert!(site.sh("$EBBTIDE savings").starts_with("The trial has"));
}

/// Two jobs that take 200 s together for what takes each 100 s alone, in every period.
fn colliding(site: &Site) -> [impl Sized; 2] {
    ["a", "b"].map(|name| {
        let phase = |n: u32| {
            let start_s = f64::from(n) * 500.0;
            LoggedPhase {
                start_s,
                end_s: start_s + 200.0,
                bytes: 1 << 40,
                writes: true,
                processes: 4,
                ..LoggedPhase::default()
            }
        };
        let mut job = site.stand_in(name);
        job.send(Request::Log(Log {
            age_s: 1e4,
            phases: (0..20).map(phase).collect(),
            ..Log::default()
        }));
        job
    })
}

#[test]
fn no_saving_is_claimed_where_nobody_was_held() {
    let site = Site::new("");
    let _jobs = colliding(&site);
    let figure = |key: &str| site.sh(&format!("$EBBTIDE savings --json | jq '.{key} | round'"));
    until("both are counted", || figure("coordinated_s") == "8000\n");
    assert_eq!(figure("saved_s"), "0\n");
}

#[test]
fn observing_holds_nobody_and_estimates_the_saving_by_job_and_user() {
    let site = Site::new(&format!("{ONE_AT_A_TIME}mode = 'observe'"));
    let _hog = site.hog();
    assert_eq!(site.run(WRITE).waited(), 0.0);
    let _jobs = colliding(&site);
    let mut report = Value::Null;
    until("both are counted", || {
        report = serde_json::from_str(&site.sh("$EBBTIDE savings --json")).unwrap();
        report["saved_s"].as_f64().unwrap() > 1000.0
    });
    assert!(
        (3400.0..4000.0).contains(&report["users"][0]["saved_s"].as_f64().unwrap()),
        "{report}"
    );
    assert!(
        report["jobs"][1]["saved_s"].as_f64().unwrap() > 1500.0 && report["enforced_jobs"] == 0
    );
    assert!(site.sh("$EBBTIDE savings").starts_with("Coordination would have saved"));
}

#[test]
fn logs_can_be_json() {
    let site = Site::bare();
    let _daemon = site.spawn("daemon", "exec $EBBTIDE serve -v --log-json");
    until("it serves", || site.log("daemon").contains("serving"));
    site.start("a\n\"b", "true").succeed();
    let lines = Vec::from_iter(
        site.log("daemon").lines().take(2).map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert_eq!(
        (&lines[0]["policy"], &lines[1]["message"]),
        (&"auto".into(), &"a job joined".into())
    );
}

#[test]
fn make_install_honours_prefix_and_destdir_and_keeps_a_config() {
    need!(has("make"), "make");
    let install = format!(
        "make -sC {}/../.. install BINARY=$EBBTIDE PREFIX=/opt/e DESTDIR=$PWD",
        env!("CARGO_MANIFEST_DIR")
    );
    let said = Site::bare().sh(&format!(
        "{install}; cd opt/e; bin/ebbtide doctor --config etc/ebbtide/ebbtide.toml > /dev/null || true
        echo '# mine' >> etc/ebbtide/ebbtide.toml; cd ../..; {install}; cd opt/e
        tail -n 1 etc/ebbtide/ebbtide.toml; grep ExecStart lib/systemd/system/ebbtide.service; ls include"
    ));
    assert!(
        said.starts_with("# mine\nExecStart=/opt/e/bin/ebbtide serve --config /opt/e/etc/ebbtide/"),
        "{said}"
    );
    assert!(said.contains("ebbtide_malleable.h"));
}

#[test]
fn an_upgrade_under_running_jobs_harms_none_and_schedules_old_and_new_together() {
    let site = Site::bare();
    let (program, mut bytes) = (site.harness.home().join("ebbtide"), fs::read(PROGRAM).unwrap());
    // The next version differs in its shim too, by a letter in the compiler's remark.
    let find = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).position(|it| it == part);
    let shim = ebbtide_native::SHIM;
    let remark = find(shim, b"GCC: ").or(find(shim, b"clang ")).unwrap();
    let at = find(&bytes, &shim[..4096]).unwrap() + remark;
    bytes[at] = b'#';
    fs::write(site.harness.home().join("next"), bytes).unwrap();
    site.sh("cp $EBBTIDE $AWAY/ebbtide; head -c 40M /dev/urandom > $AWAY/data");
    let installed = format!("bash -c 'exec {} \"$@\"'", program.display());
    let start = |name: &str| {
        let script = format!(
            "printenv LD_PRELOAD > {name}.shim; n=0
            until test -e stop; do cp $AWAY/data {name}; cmp $AWAY/data {name}; n=$((n+1)); done
            echo $n > {name}.copies"
        );
        site.spawn(name, &format!("exec $AWAY/ebbtide run -q --name {name} -- sh -ec '{script}'"))
    };
    let daemon = site.serve_by(&installed, "daemon", ONE_AT_A_TIME);
    let hog = site.hog();
    let old = start("old");
    site.until_state("old", "waiting");

    site.sh("chmod +x $AWAY/next; mv $AWAY/next $AWAY/ebbtide");
    // The old job would keep the turn if it were back before the hog.
    let agent = children(old.0.id())[0];
    kill(agent, Signal::STOP);
    drop((daemon, hog));
    let _daemon = site.serve_by(&installed, "daemon", ONE_AT_A_TIME);
    let hog = site.hog();
    kill(agent, Signal::CONT);
    let new = start("new");
    ["old", "new"].into_iter().for_each(|name| site.until_state(name, "waiting"));
    site.sh("touch stop");
    drop(hog);
    for mut job in [old, new] {
        until("it has ended", || job.has_ended());
        assert!(job.0.wait().unwrap().success());
    }
    assert_ne!(site.sh("cat old.shim"), site.sh("cat new.shim"));
    let copies: u64 = site.sh("cat old.copies").trim().parse().unwrap();
    let written =
        "$EBBTIDE history --json --name old | jq '.jobs[-1].bytes_written / 1048576 | floor'";
    until("the new daemon has the old job whole", || {
        site.sh(written) == format!("{}\n", 40 * copies)
    });
}

#[test]
fn a_directory_that_a_container_has_renamed_is_still_scheduled() {
    need!(has_namespaces(), NAMESPACES);
    let inside =
        "mount --bind . $AWAY/mnt; mount -t tmpfs none $PWD; head -c 8M /dev/zero > $AWAY/mnt/out";
    assert_eq!(
        Site::new("").run(&format!("mkdir $AWAY/mnt; unshare -rm sh -ec '{inside}'")).written(),
        8 * MIB
    );
}

#[test]
fn a_program_of_another_libc_runs_unscheduled_with_one_warning() {
    need!(has("musl-gcc"), "musl-tools");
    let site = Site::new("");
    let source = r#"#include <stdio.h>
        int main(void) { static char b[8 << 20]; FILE *f = fopen("out", "w"); fwrite(b, 1, sizeof b, f); return fclose(f); }"#;
    fs::write(site.harness.home().join("musl.c"), source).unwrap();
    site.sh("musl-gcc $AWAY/musl.c -o $AWAY/musl");
    let outcome = site.run("$AWAY/musl; $AWAY/musl");
    assert!(
        outcome.stderr.lines().count() == 1 && outcome.stderr.contains("unscheduled"),
        "{}",
        outcome.stderr
    );
    assert_eq!(site.size("out"), 8 * MIB);
}

#[test]
fn a_launcher_keeps_the_jobs_memory_only_if_it_stays_on_the_host() {
    let site = Site::new("");
    site.sh("echo \"$(hostname):2\" > here; printf 'localhost\\nelsewhere\\n' > there");
    for (launch, stays) in [
        ("mpiexec -n 2 app", true),
        ("mpiexec -n 1 sort -f input -H a,b", true),
        ("mpiexec -H localhost:2,$(hostname) app", true),
        ("mpiexec -f here app", true),
        ("mpiexec -f there app", false),
        ("mpiexec -n 1 sort : -hosts a,b app", false),
        ("srun app", false),
    ] {
        let (name, arguments) = launch.split_once(' ').unwrap();
        // The shell's own options are unknown to a launcher, as many of a real one's are.
        let script = format!(
            "cp /bin/sh $AWAY/{name}; $AWAY/{name} -c 'echo $LD_PRELOAD $EBBTIDE_JOB' {arguments}"
        );
        let outcome = site.run(&script);
        assert!(
            outcome.stdout.contains("shim") && outcome.stderr.is_empty(),
            "{launch}: {}",
            outcome.stderr
        );
        assert_eq!(outcome.stdout.contains("/job-"), stays, "{launch}");
    }
}

#[test]
fn a_sealed_container_is_not_given_the_shim() {
    let script =
        "cp /bin/sh $AWAY/apptainer; $AWAY/apptainer -c 'echo $LD_PRELOAD' exec --containall app";
    let outcome = Site::new("").run(script);
    assert!(
        outcome.stdout == "\n" && outcome.stderr.contains("leave out --contain"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn serve_starts_with_a_warning_although_a_rule_names_a_user_who_has_left() {
    let site = Site::bare();
    let _daemon = site.serve_by("", "daemon", "[[rule]]\nuser = 'no-such-user'\nexempt = true");
    assert!(
        site.log("daemon").contains("daemon.toml:2:8: there is no user"),
        "{}",
        site.log("daemon")
    );
    assert!(site.status().is_some());
}
