//! `doctor`, `testbed`, `workload` and `demo`.

use std::process::Stdio;

use serde_json::Value;

use crate::need;
use crate::support::*;

fn is_mounted(site: &Site) -> bool {
    std::fs::read_to_string("/proc/mounts").unwrap().contains(site.harness.home().to_str().unwrap())
}

#[test]
fn doctor_passes_a_healthy_set_up_and_says_what_to_mend_in_others() {
    let site = Site::bare();
    assert!(site.sh("$EBBTIDE doctor").contains("counts writes and stdio exactly"));
    assert!(site.sh("EBBTIDE_STDIO=calls $EBBTIDE doctor").contains("only fread and fwrite"));
    assert!(site.sh("cd /dev/shm; $EBBTIDE doctor").contains("are in memory, and not scheduled"));
    assert!(site.status().is_none());
    for (script, finding) in [
        ("EBBTIDE_DIR=/proc/no-such $EBBTIDE doctor", "To mend: set EBBTIDE_DIR"),
        ("echo 'polcy = 1' > c.toml; $EBBTIDE doctor --config c.toml", "c.toml:1:1: unknown key"),
    ] {
        let output = site.shell(script).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stdout).contains(finding), "{}", text(&output.stdout));
    }
}

#[test]
fn the_testbed_is_a_file_system_that_unmounts_when_told_even_while_in_use() {
    need!(has_fuse(), FUSE);
    let site = Site::bare();
    let mut command =
        site.shell("mkdir $AWAY/mnt; exec $EBBTIDE testbed $AWAY/mnt --backing . --until-eof");
    let mut testbed = Process::start(command.stdin(Stdio::piped()).stdout(Stdio::null())).unwrap();
    until("it is mounted", || is_mounted(&site));
    let script = "cd $AWAY/mnt; mkdir d; seq 500000 > d/a; cp -p d/a b; cmp b d/a; echo end >> b; mv d e; ln -s e/a link
        ln b hard; truncate -s 4 e/a; chmod 600 b; cat link; rm hard; ls; stat -c %a b; tail -n 1 b";
    let listing = site.shell(script).output().unwrap();
    let _open = std::fs::File::open(site.harness.home().join("mnt/b"));
    testbed.signal(Signal::INT);
    assert!(testbed.0.wait().unwrap().success() && !is_mounted(&site));
    assert_eq!(text(&listing.stdout), "1\n2\nb\ne\nlink\n600\nend\n", "{}", text(&listing.stderr));
    assert_eq!(site.size("e/a"), 4);
}

#[test]
fn a_workload_writes_what_it_is_asked_to_and_cleans_up() {
    let site = Site::bare();
    let timings: Value = serde_json::from_str(&site.sh("$EBBTIDE workload . --name w --processes 3 --size 3MB --phases 2 --compute 0s --keep --json")).unwrap();
    assert_eq!(
        (timings["phases"].as_array().unwrap().len(), &timings["phases"][1]["bytes"]),
        (2, &3_000_000.into())
    );
    site.sh("$EBBTIDE workload . --size 1MiB");
    assert_eq!(
        contents(site.harness.data()).values().map(Vec::len).collect::<Vec<_>>(),
        [1_000_000; 3]
    );
    for (options, message) in [
        ("--name w", "exists"),
        ("--name v --read", "No such file"),
        ("--size 5", "no unit"),
        ("--processes 0", "1..=4096"),
    ] {
        let output = site.shell(&format!("$EBBTIDE workload . {options}")).output().unwrap();
        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains(message),
            "{}",
            text(&output.stderr)
        );
    }
    assert_eq!(site.size("w.0"), 1_000_000);
}

#[test]
fn the_demo_draws_its_scenes_on_the_testbed_and_leaves_nothing_behind() {
    need!(has_fuse(), FUSE);
    let site = Site::bare();
    let output = site.sh("TMPDIR=$AWAY $EBBTIDE demo --scenes 1,2,4");
    assert!(output.contains("the testbed") && output.contains('▁'), "{output}");
    assert_eq!(
        (output.matches("Under Ebbtide").count(), output.matches("UNCOORDINATED").count()),
        (3, 3)
    );
    assert!(!is_mounted(&site) && site.sh("ls $AWAY").is_empty());
}

#[test]
fn an_interrupted_demo_cleans_up_real_storage() {
    let site = Site::bare();
    let mut demo = Process::start(
        site.shell("TMPDIR=$AWAY exec $EBBTIDE demo --dir .")
            .stdout(Stdio::null())
            .stderr(Stdio::null()),
    )
    .unwrap();
    until("it is writing", || text(&site.shell("ls ./*").output().unwrap().stdout).contains(".0"));
    demo.signal(Signal::TERM);
    assert_eq!(demo.0.wait().unwrap().code(), Some(130));
    assert_eq!(site.sh("ls . $AWAY | grep -c ebbtide-harness-.*[^:]$ || true"), "0\n");
}
