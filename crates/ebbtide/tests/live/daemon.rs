//! Starting, finding and talking to the daemon.

use std::io::Write;

use ebbtide_live::wire::*;

use crate::need;
use crate::support::*;

const IDLER: &str = "until [ -e $AWAY/stop ]; do sleep 0.1; done";

#[test]
fn many_jobs_starting_at_once_share_one_private_daemon_which_then_exits() {
    let site = Site::bare();
    let jobs: Vec<Job> = (0..16).map(|i| site.start(&format!("job{i}"), IDLER)).collect();
    until("one daemon has them all", || {
        site.status().is_some_and(|status| status["jobs"].as_array().unwrap().len() == 16)
    });
    let status = site.status().unwrap();
    assert_eq!(
        (&status["private"], &status["policy"], &status["jobs"][0]["state"]),
        (&true.into(), &"auto".into(), &"computing".into())
    );
    site.sh("touch $AWAY/stop");
    for job in jobs {
        assert_eq!(job.succeed().stderr, "");
    }
    until("the daemon has exited", || site.status().is_none());
}

#[test]
fn a_private_daemon_keeps_none_of_the_callers_descriptors() {
    let site = Site::bare();
    let job = Process::start(
        &mut site.shell(&format!("exec $EBBTIDE run -q sh -c '{IDLER}' 7>$AWAY/inherited")),
    )
    .unwrap();
    until("a daemon answers", || site.status().is_some());
    let open = site.sh(&format!("ls -l /proc/{}/fd", site.status().unwrap()["pid"]));
    assert!(open.contains("socket") && !open.contains("inherited"), "{open}");
    drop(job);
}

#[test]
fn a_private_daemon_with_one_jobs_tight_limits_gives_way_to_one_with_room_for_all() {
    let site = Site::bare();
    let _first =
        site.spawn("first", &format!("ulimit -n 64; exec $EBBTIDE run -q sh -c '{IDLER}'"));
    until("its daemon has it", || site.jobs_by("").len() == 1);
    let _jobs = Vec::from_iter((0..70).map(|_| site.start("job", "exec sleep 600")));
    until("one daemon has them all", || site.jobs_by("").len() == 71);
}

#[test]
fn status_never_starts_a_daemon() {
    let site = Site::bare();
    let output = site.ebbtide(&["status", "--json"]);
    assert_eq!((output.status.code(), &*output.stdout), (Some(1), &[][..]));
    assert!(
        text(&output.stderr).contains("no daemon is running")
            && !site.harness.server_dir().exists()
    );
}

#[test]
fn serve_displaces_a_private_daemon_and_takes_over_its_jobs() {
    let mut site = Site::bare();
    let job =
        site.start("job", "exec 3>file; until [ -e $AWAY/stop ]; do sleep 0.1; done; echo 123 >&3");
    site.until_state("job", "computing");
    site.serve("policy = 'srpt'");
    site.until_state("job", "computing");
    assert_eq!(site.status().unwrap()["policy"], "srpt");
    site.sh("touch $AWAY/stop");
    assert_eq!(job.succeed().written(), 4);
}

#[test]
fn no_private_daemon_starts_where_serve_has_run() {
    let mut site = Site::new("");
    site.daemon = None;
    assert!(site.run("true").stderr.contains("start `ebbtide serve`"));
    assert!(site.status().is_none());
    assert_eq!(site.ebbtide(&["doctor"]).status.code(), Some(1));
}

#[test]
fn no_private_daemon_starts_on_reconnecting() {
    let site = Site::bare();
    let job = site.start("job", IDLER);
    site.until_state("job", "computing");
    kill(site.status().unwrap()["pid"].as_u64().unwrap() as u32, Signal::KILL);
    until("the job has given up on it", || job.read("err").contains("the daemon has gone"));
    assert!(site.status().is_none());
    // A new job may start one, over the dead one's socket, and the old job then finds it.
    let _next = site.start("next", IDLER);
    site.until_state("job", "computing");
}

#[test]
fn a_second_serve_is_refused() {
    let site = Site::new("");
    let output = site.ebbtide(&["serve"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(text(&output.stderr).contains("already running") && site.status().is_some());
}

#[test]
fn a_bad_config_or_directory_stops_serve_before_it_touches_anything() {
    let site = Site::bare();
    site.sh("printf 'policy = \"auto\"\\nmax_wait = \"60 GB\"\\n' > bad.toml");
    for (script, message) in [
        ("$EBBTIDE serve --config bad.toml", "bad.toml:2:12: cannot use \"60 GB\""),
        ("$EBBTIDE serve --config none.toml", "\"none.toml\": No such file"),
        ("$EBBTIDE serve --config /dev/zero", "1 MiB at most"),
        ("EBBTIDE_DIR=bad.toml $EBBTIDE serve", "cannot use the server directory"),
    ] {
        let output = site.shell(script).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(text(&output.stderr).contains(message), "{}", text(&output.stderr));
    }
    assert!(!site.harness.server_dir().exists());
}

#[test]
fn a_server_directory_may_have_a_long_path() {
    let site = Site::bare();
    let script = format!(
        "export EBBTIDE_DIR=$AWAY/{}; $EBBTIDE run -q --name deep $EBBTIDE status --json 2>&1",
        "long/".repeat(40)
    );
    let status: serde_json::Value = serde_json::from_str(&site.sh(&script)).unwrap();
    kill(status["pid"].as_u64().unwrap() as u32, Signal::TERM);
    assert_eq!(status["jobs"][0]["name"], "deep");
}

#[test]
fn with_no_config_disks_are_scheduled_and_memory_is_not() {
    let site = Site::bare();
    let outcome = site.run(
        "head -c 8M /dev/zero > file; f=$(mktemp -p /dev/shm); head -c 20M /dev/zero > $f; rm $f",
    );
    assert_eq!(outcome.written(), 8 * MIB);
    assert_eq!(
        outcome.summary["phases"][0]["filesystem"],
        site.sh("df --output=target . | tail -n 1").trim()
    );
}

#[test]
fn garbled_messages_are_refused_with_a_reason_while_others_carry_on() {
    let site = Site::new("");
    let _job = site.start("bystander", IDLER);
    let hello = |version| Request::Hello(Hello { version, job: None }).into_frame();
    for (bytes, reason) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "the limit is 16384"),
        (vec![0, 0, 0, 3, 0xff, 0xff, 0xff], "garbled message"),
        (vec![0, 0, 0, 0], "no known kind"),
        (Request::Status(()).into_frame(), "start with a greeting"),
        (hello(99), "speaks protocol 1 and this client speaks 99"),
        ([hello(VERSION), Request::Began(Began::default()).into_frame()].concat(), "out of turn"),
        (vec![0, 0], "within 5 s"),
    ] {
        let mut stream = site.connect();
        stream.write_all(&bytes).unwrap();
        let replies: Vec<Reply> =
            std::iter::from_fn(|| Reply::read_from(&mut stream).ok()).collect();
        assert!(
            matches!(replies.last(), Some(Reply::Refused(said)) if said.contains(reason)),
            "{replies:?}"
        );
    }
    site.until_state("bystander", "computing");
}

#[test]
fn users_are_known_by_their_credentials_and_see_only_their_own_jobs() {
    need!(works("setpriv --reuid=65534 true"), "root, to act as a second user");
    let site = Site::new("");
    let _job = site.start("roots", IDLER);
    site.until_state("roots", "computing");
    let script = "chmod 755 $AWAY; cp $EBBTIDE $AWAY/ebbtide; cd /; unset HOME
        setpriv --reuid=65534 --regid=65534 --clear-groups $AWAY/ebbtide run -q --name theirs $AWAY/ebbtide status --json 2>&1";
    let status: serde_json::Value = serde_json::from_str(&site.sh(script)).unwrap();
    let jobs = status["jobs"].as_array().unwrap();
    assert_eq!(
        (jobs.len(), &jobs[0]["name"], &jobs[0]["uid"]),
        (1, &"theirs".into(), &65534.into())
    );
}

#[test]
fn a_jobs_name_stays_text() {
    let site = Site::new("");
    let name = "a\x1b[2J\n\"b\" $(c)";
    let _job = site.start(name, IDLER);
    site.until_state(name, "computing");
    let shown = [
        text(&site.ebbtide(&["status"]).stdout),
        text(&site.ebbtide(&["run", "--name", name, "true"]).stderr),
        site.sh("cat $AWAY/daemon.log"),
    ];
    for shown in shown {
        assert!(shown.contains("a\\u{1b}[2J\\n") && !shown.contains('\x1b'), "{shown}");
    }
}
