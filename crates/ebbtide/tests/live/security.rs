//! Who gets in over TCP, and what each may do.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ebbtide_live::dirs::ServerDir;
use ebbtide_live::net::{Auth, Contact, Key, Munge, Proof, Side, Stream};
use ebbtide_live::wire::*;

use crate::hosts::*;
use crate::need;
use crate::support::*;

const IDLER: &str = "sleep 100";

fn address(site: &Site) -> String {
    Contact::all(&ServerDir::at(&site.harness.server_dir())).remove(0).address
}

/// Returns the session, and the daemon's answer to the proof that `prove` makes for it.
fn signal_pause(site: &Site, prove: impl FnOnce(&[u8; 32]) -> Proof) -> (Stream, Proof) {
    let (mut stream, binding) = Stream::dial(&address(site), Duration::from_secs(60)).unwrap();
    read_message::<Proof>(&mut stream).unwrap();
    stream.write_all(&framed(&prove(&binding))).unwrap();
    let answer = read_message(&mut stream).unwrap();
    (stream, answer)
}

fn last_refusal(stream: &mut impl Read) -> String {
    match std::iter::from_fn(|| Reply::read_from(stream).ok()).last() {
        Some(Reply::Refused(reason)) => reason,
        other => format!("{other:?}"),
    }
}

#[test]
fn wrong_keys_copied_proofs_garbage_and_trickles_are_refused_while_jobs_carry_on() {
    let site = Site::new("listen = '127.0.0.1:0'\nauth.method = 'key'");
    let remote = format!("EBBTIDE_SERVER={}", address(&site));
    let _job = site.spawn("job", &format!("{remote} exec $EBBTIDE run --name bystander {IDLER}"));
    site.until_job(&remote, "bystander", "state", "computing");
    let auth = Auth::Key(Key::read(&site.harness.server_dir().join("key")).unwrap());
    let mut copied = Proof::default();
    let (mut stream, answer) = signal_pause(&site, |binding| {
        copied = auth.prove(Side::Client, binding).unwrap();
        copied.clone()
    });
    assert_eq!(answer.refusal, None);
    stream.write_all(&[0xff; 4]).unwrap();
    assert!(last_refusal(&mut stream).contains("the limit is 16384"));
    assert!(signal_pause(&site, |_| copied).1.refusal.unwrap().contains("not the daemon's"));

    let stranger =
        "mkdir $AWAY/other; (umask 077; seq 100 > $AWAY/other/key); export EBBTIDE_DIR=$AWAY/other";
    let said = site.sh(&format!("{stranger}; {remote} $EBBTIDE run -q echo ran 2>&1"));
    assert!(
        said.contains("the key is not the daemon's; the job runs unscheduled")
            && said.ends_with("ran\n"),
        "{said}"
    );
    let said = site.sh(&format!(
        "chmod 644 $AWAY/other/key; ! EBBTIDE_DIR=$AWAY/other {remote} $EBBTIDE status 2>&1"
    ));
    assert!(said.contains("others can read it"), "{said}");
    let plain = Request::Hello(Hello { version: VERSION, job: None }).into_frame();
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &plain, &[0x16, 3, 1]] {
        let (mut tcp, mut heard) = (TcpStream::connect(address(&site)).unwrap(), Vec::new());
        tcp.write_all(bytes).unwrap();
        let _ = tcp.read_to_end(&mut heard);
        assert!(heard.len() < 10, "it gets a TLS alert at most");
    }
    site.until_job(&remote, "bystander", "state", "computing");
    assert_eq!(site.log("job"), "");
}

#[test]
fn connections_and_messages_are_limited() {
    let site =
        Site::new("listen = '127.0.0.1:0'\nauth.method = 'key'\nlimits.connections_per_user = 2");
    let mut flood = site.connect();
    let hello =
        Request::Hello(Hello { version: VERSION, job: Some(JobInfo::default()) }).into_frame();
    flood.write_all(&hello).unwrap();
    while flood.write_all(&Request::Ended(Ended::default()).into_frame().repeat(1000)).is_ok() {}
    until("the flood is refused", || site.log("daemon").contains("messages a second"));
    let _others = ["a", "b"].map(|name| site.stand_in(name));
    let said = site.sh(&format!("! EBBTIDE_SERVER={} $EBBTIDE status 2>&1", address(&site)));
    assert!(said.contains("2 from one user") && site.status().is_some(), "{said}");
}

#[test]
fn a_liar_that_sits_on_its_grant_starves_nobody() {
    let site = Site::new("policy = 'srpt'\nsharing = 'exclusive'\nmax_wait = '0.3 s'");
    let _liar = site.hog_on(site.harness.data().to_str().unwrap(), Some(1));
    crate::turns::gets_through(&site);
}

#[test]
fn munge_tells_users_apart_and_refuses_stale_credentials() {
    need!(is_root() && has("/usr/sbin/munged"), "root, and MUNGE");
    let site = Site::bare();
    site.open_to_all();
    let socket = site.harness.home().join("munge.sock");
    let _munged = site.spawn(
        "munged",
        "cd $AWAY; (umask 077; head -c 128 /dev/urandom > munge.key)
        exec /usr/sbin/munged -Ff --key-file $PWD/munge.key -S $PWD/munge.sock --pid-file $PWD/pid --seed-file $PWD/seed",
    );
    let munge = Munge { socket: Some(socket.clone()), lifetime: 1 };
    until("MUNGE is up", || munge.encode(&[]).is_ok());
    site.sh("install -d -o 4000 $EBBTIDE_DIR");
    let config = format!(
        "listen = '127.0.0.1:0'\nadmins = [4003]\n[auth]\nmethod = 'munge'\nmunge_socket = {socket:?}"
    );
    std::fs::write(site.harness.home().join("site.toml"), config).unwrap();
    let _daemon = site.spawn(
        "daemon",
        &format!("exec {} $AWAY/ebbtide serve --config $AWAY/site.toml", as_user(4000)),
    );
    until("it serves", || site.log("daemon").contains("serving"));
    let stranger = |uid| {
        format!(
            "{} -C / EBBTIDE_SERVER={} EBBTIDE_MUNGE_SOCKET={socket:?}",
            as_user(uid),
            address(&site)
        )
    };
    let user = |uid| format!("{} EBBTIDE_DAEMON_USER=4000 $AWAY/ebbtide", stranger(uid));
    let fails = |script: String| site.sh(&format!("! {script} 2>&1"));

    site.sh(&format!("{} run --name past true", user(4001)));
    let _job = site.spawn("job", &format!("exec {} run --name secret {IDLER}", user(4001)));
    until("its owner sees it", || {
        site.sh(&format!("{0} status; {0} history", user(4001))).matches("secret").count() == 1
    });
    assert!(site.sh(&format!("{0} status; {0} history", user(4003))).contains("past"));
    let seen =
        site.sh(&format!("{0} status --json; {0} history --json; {0} savings --json", user(4002)));
    assert!(!seen.contains("secret") && !seen.contains("past"), "{seen}");
    assert!(fails(format!("{} resize secret 2", user(4002))).contains("no job of yours"));
    for command in ["pause", "reload", "policy none"] {
        assert!(fails(format!("{} {command}", user(4002))).contains("may change settings"));
    }
    assert!(site.sh(&format!("{} pause", user(4003))).contains("paused"));
    assert!(
        fails(format!("{} $AWAY/ebbtide status", stranger(4001)))
            .contains("it is run by user 4000")
    );

    let (auth, mut copied) = (Auth::Munge(munge), Proof::default());
    let stale = |binding: &[u8; 32]| {
        let proof = auth.prove(Side::Client, binding).unwrap();
        std::thread::sleep(Duration::from_millis(2100));
        proof
    };
    assert!(signal_pause(&site, stale).1.refusal.unwrap().contains("Expired"));
    let lasting = Auth::Munge(Munge { socket: Some(socket), lifetime: 0 });
    let used = signal_pause(&site, |binding| {
        copied = lasting.prove(Side::Client, binding).unwrap();
        copied.clone()
    });
    assert_eq!(used.1.refusal, None);
    assert!(signal_pause(&site, |_| copied).1.refusal.unwrap().contains("Replayed"));
    let unused = lasting.prove(Side::Client, &[0; 32]).unwrap();
    assert!(signal_pause(&site, |_| unused).1.refusal.unwrap().contains("another connection"));
}
