use std::process::Command;
use std::time::Duration;

use ebbtide_core::Seconds;
use ebbtide_core::toml_file::TomlFile;
use ebbtide_live::client::Connection;
use ebbtide_live::dirs::ServerDir;
use ebbtide_sim::{Draft, simulate};
use own_policy::FairShare;

const PROGRAM: &str = env!("CARGO_BIN_EXE_own-policy");

/// Both come back at 100 s. One wrote 8 GB until 8 s, and the other 1 GB until 99 s.
const SCENARIO: &str = "storage.bandwidth = '1 GB/s'
    [[job]]
    phases = [{ volume = '8 GB' }, { compute = '92 s', volume = '1 GB' }]
    [[job]]
    phases = [{ compute = '98 s', volume = '1 GB' }, { compute = '1 s', volume = '1 GB' }]";

#[test]
fn the_half_life_decides_whose_past_counts() {
    let draft = Draft::parse(TomlFile::decode("test", SCENARIO.as_bytes()).unwrap()).unwrap();
    let waits = |half_life| {
        let policy = Box::new(FairShare::new(Seconds(half_life)));
        let outcome = simulate(&draft.scenario(1).unwrap(), policy, &mut ());
        Vec::from_iter(outcome.jobs.iter().map(|job| job.wait_s))
    };
    assert_eq!(waits(1000.0), [1.0, 0.0]);
    assert_eq!(waits(10.0), [0.0, 1.0]);
}

#[test]
fn it_is_compared_with_a_built_in_policy() {
    let output = String::from_utf8(Command::new(PROGRAM).output().unwrap().stdout).unwrap();
    let names: Vec<&str> = output.lines().map(|line| line[..22].trim()).collect();
    assert_eq!(names, ["auto", "fair-share (60.0 s)", "fair-share (60.0 min)"]);
}

#[test]
fn a_daemon_serves_by_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut daemon =
        Command::new(PROGRAM).arg("serve").env("EBBTIDE_DIR", dir.path()).spawn().unwrap();
    let status = (0..3000).find_map(|_| {
        std::thread::sleep(Duration::from_millis(20));
        Connection::open(&ServerDir::at(dir.path()), None).ok()?.status().ok()
    });
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    assert_eq!(status.unwrap().policy, "fair-share (10.0 min)");
}
