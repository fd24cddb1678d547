//! Jobs on several hosts, partitions, restarts and standbys.

use serde_json::Value;

use crate::hosts::*;
use crate::need;
use crate::support::*;

const IDLER: &str = "sh -c 'until [ -e stop ]; do sleep 0.05; done'";
const PART: &str = "sh -c 'until [ -e go ]; do sleep 0.2; done; exec $FIXTURES/writer $0'";

fn listening(host: usize) -> String {
    format!(
        "{ONE_AT_A_TIME}listen = '10.9.0.{}:7600'\nstandby = {}\nauth.method = 'key'",
        host + 1,
        host > 0
    )
}

fn cluster(count: usize) -> (Site, Hosts, Process) {
    let site = Site::bare();
    let hosts = Hosts::new(&site, count);
    let daemon = site.serve_by(&hosts.on(0), "primary", &listening(0));
    (site, hosts, daemon)
}

fn run_on(site: &Site, hosts: &Hosts, host: usize, arguments: &str) -> Process {
    site.spawn(&format!("h{host}"), &format!("exec {} $EBBTIDE run -q {arguments}", hosts.on(host)))
}

#[track_caller]
fn until_ended(job: &mut Process) {
    until("the job has ended", || job.has_ended());
    assert!(job.0.wait().unwrap().success());
}

fn history(site: &Site, prefix: &str) -> Vec<Value> {
    let listed: Value =
        serde_json::from_str(&site.sh(&format!("{prefix} $EBBTIDE history --json --phases")))
            .unwrap();
    listed["jobs"].as_array().unwrap().clone()
}

#[test]
fn nodes_with_one_key_wait_as_one_job_and_one_that_is_cut_off_runs_free() {
    need!(is_root(), ROOT);
    let (site, hosts, _daemon) = cluster(4);
    let hog = site.hog();
    let mut parts =
        [1, 2, 3].map(|host| run_on(&site, &hosts, host, &format!("--job wide {PART} h{host}")));
    site.until_job(&hosts.on(1), "wide", "nodes", 3);
    site.sh("touch go");
    site.until_job(&hosts.on(1), "wide", "processes", 3);
    site.until_job(&hosts.on(1), "wide", "state", "waiting");
    hosts.cut_off(&site, 3, true);
    until("it has given the daemon up", || site.log("h3").contains("does not answer"));
    site.stop_writers();
    until_ended(&mut parts[2]);
    assert_eq!(site.size("h3"), 8 * MIB);
    assert!(parts[..2].iter_mut().all(|part| !part.has_ended()));
    drop(hog);
    parts.iter_mut().for_each(until_ended);
    until("it is on record", || {
        history(&site, &hosts.on(1)).iter().any(|job| job["name"] == "wide")
    });
    let job = history(&site, &hosts.on(1)).into_iter().find(|job| job["name"] == "wide").unwrap();
    assert_eq!((&job["nodes"], &job["exit_code"]), (&3.into(), &Value::Null), "one was lost");
    assert!(job["bytes_written"].as_u64().unwrap() >= site.written("h1") + site.written("h2"));
    assert_eq!(site.log("h1"), "");
}

#[test]
fn a_wide_job_s_nodes_relay_for_each_other() {
    need!(is_root(), ROOT);
    let (site, hosts, _daemon) = cluster(2);
    let hog = site.hog();
    let node = |number: u32| {
        site.spawn(
            &format!("n{number}"),
            &format!(
                "SLURMD_NODENAME=n{number} exec {} $EBBTIDE run -q --job wide --nodes 24 {PART} n{number}",
                hosts.on(1)
            ),
        )
    };
    let mut parts = Vec::from_iter((0..24).map(node));
    site.until_job(&hosts.on(1), "wide", "nodes", 24);
    let direct = format!("{} ss -Htn state established sport = :7600 | wc -l", hosts.on(0));
    until("the daemon serves only some", || site.sh(&direct) == "16\n");
    site.sh("touch go");
    let moved = || site.job("wide").map(|job| job["bytes_written"].clone());
    until("all stand still", || {
        let before = moved();
        std::thread::sleep(std::time::Duration::from_secs(1));
        site.job("wide").is_some_and(|job| job["processes"] == 24) && moved() == before
    });
    site.stop_writers();
    assert!(parts.iter_mut().all(|part| !part.has_ended()));
    drop(hog);
    parts.iter_mut().for_each(until_ended);
    assert!((0..24).all(|number| site.size(&format!("n{number}")) == 8 * MIB));
}

#[test]
fn a_standby_takes_over_and_hands_back() {
    need!(is_root(), ROOT);
    let (site, hosts, primary) = cluster(3);
    let _standby = site.serve_by(&hosts.on(1), "standby", &listening(1));
    let mut job = run_on(&site, &hosts, 2, &format!("--name job {IDLER}"));
    let [at_primary, at_standby] =
        [1, 2].map(|host| format!("EBBTIDE_SERVER=10.9.0.{host}:7600 {}", hosts.on(2)));
    site.until_job(&at_primary, "job", "state", "computing");
    assert!(site.jobs_by(&at_standby).is_empty());
    primary.signal(Signal::STOP);
    site.until_job(&at_standby, "job", "state", "computing");
    drop(primary);
    let _primary = site.serve_by(&hosts.on(0), "primary", &listening(0));
    site.until_job(&at_primary, "job", "state", "computing");
    until("the standby has let it go", || site.jobs_by(&at_standby).is_empty());
    assert_eq!(site.sh(&format!("{} $EBBTIDE pause", hosts.on(2))).matches(": paused").count(), 2);
    site.sh("touch stop");
    until_ended(&mut job);
}

#[test]
fn one_command_lets_a_user_s_jobs_on_other_nodes_find_a_daemon() {
    need!(is_root(), ROOT);
    let site = Site::bare();
    let hosts = Hosts::new(&site, 3);
    site.open_to_all();
    // The name of the daemon's host must lead to it, as it does on a cluster.
    site.sh(&format!(
        "install -d -o 4321 $AWAY/{{home,run0,run1,run2}}; {} hostname 10.9.0.1",
        hosts.on(0)
    ));
    let user = |host: usize| {
        format!(
            "{} {} -u EBBTIDE_DIR -C / HOME=$AWAY/home XDG_RUNTIME_DIR=$AWAY/run{host} $AWAY/ebbtide",
            hosts.on(host),
            as_user(4321)
        )
    };
    let warning = site.sh(&format!("SLURM_JOB_ID=7 {} run -q true 2>&1", user(1)));
    assert!(warning.contains("only jobs on this node are coordinated"), "{warning}");
    let _daemon = site.spawn("daemon", &format!("exec {} serve --shared", user(0)));
    until("it serves", || site.log("daemon").contains("serving"));
    let _jobs = [1, 2].map(|host| {
        site.spawn(
            &format!("h{host}"),
            &format!("SLURM_JOB_ID={host} exec {} run sleep 100", user(host)),
        )
    });
    until("it has both", || site.sh(&format!("{} status", user(2))).matches("sleep").count() == 2);
    assert_eq!(site.log("h1") + &site.log("h2"), "");
}
