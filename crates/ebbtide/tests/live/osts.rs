//! Lustre's OSTs as targets, on a testbed whose files have layouts that were captured from a real Lustre.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::sync::mpsc;
use std::thread;

use ebbtide_live::dirs::ServerDir;
use ebbtide_live::wire::{Activity, Clearance, Reply, Request, Spread, Terms, VERSION, Welcome};
use serde_json::json;

use crate::need;
use crate::support::*;

/// On each OST one job at a time, in order, so that who waits depends on no measurement.
const ONE_ON_EACH: &str = "policy = 'fcfs'\nsharing = 'disjoint'\nmax_wait = '1h'\n";

/// Each file gets a captured layout.
fn site_with(layouts: &[(&str, &str)]) -> Site {
    let site = Site::on_testbed(ONE_ON_EACH);
    for (file, layout) in layouts {
        let (path, layout) = (
            site.harness.data().join(file),
            std::fs::read(fixture(&format!("lustre/{layout}.lov"))),
        );
        std::fs::File::create(&path).unwrap();
        rustix::fs::setxattr(
            &path,
            "lustre.lov",
            &layout.unwrap(),
            rustix::fs::XattrFlags::empty(),
        )
        .unwrap();
    }
    site
}

/// It writes the same MiB again and again, until it is ended.
fn writer(site: &Site, file: &str, offset: u64) -> Job {
    let script = format!(
        "import os\nfile = os.open('{file}', os.O_WRONLY)\nwhile True: os.pwrite(file, bytes(1 << 20), {offset})"
    );
    site.start(file, &format!("exec /usr/bin/python3 -c \"{script}\""))
}

#[test]
fn only_jobs_that_share_an_ost_wait_for_each_other_and_why_names_it() {
    need!(has_fuse(), FUSE);
    // Their OSTs are 2; 3 and 1; and 1, 2 and 3.
    let site =
        site_with(&[("first", "one-stripe"), ("apart", "pool"), ("across", "three-stripes")]);
    let _first = writer(&site, "first", 0);
    site.until_state("first", "writing");
    until("its OST is named", || {
        let ost = site.json("why")["filesystems"][0]["busiest_ost"].clone();
        (&ost["index"], &ost["parties"][0]["name"]) == (&json!(2), &json!("first"))
    });
    let apart = site
        .start("apart", "dd if=/dev/zero of=apart bs=1M count=40 conv=notrunc status=none")
        .succeed();
    assert_eq!((apart.waited(), &apart.summary["lost_to"]), (0.0, &json!([])));
    let _across = writer(&site, "across", 0);
    site.until_held("across");
}

#[test]
fn a_progressive_file_meets_another_job_only_once_it_has_grown_onto_its_ost() {
    need!(has_fuse(), FUSE);
    // Its first 4 MiB are on OST 2, and the next on 0 and 1.
    let site = site_with(&[("other", "pool"), ("growing", "progressive-grown")]);
    let _other = writer(&site, "other", 0);
    site.until_state("other", "writing");
    let early = "for _ in range(40): os.pwrite(file, bytes(1 << 20), 0)";
    let script = |more: &str| {
        format!(
            "exec /usr/bin/python3 -c \"import os\nfile = os.open('growing', os.O_WRONLY)\n{early}\n{more}\""
        )
    };
    assert_eq!(site.start("young", &script("")).succeed().waited(), 0.0);
    let _growing =
        site.start("growing", &script("while True: os.pwrite(file, bytes(1 << 20), 5 << 20)"));
    until("one of the two is held", || {
        ["other", "growing"]
            .iter()
            .any(|name| site.job(name).is_some_and(|job| job["wait_s"].as_f64() > Some(0.0)))
    });
}

#[test]
fn no_layout_is_asked_for_of_a_small_file_and_only_one_on_other_storage() {
    need!(has("strace"), "strace");
    let site = Site::new("");
    let count = |sizes: &str| {
        let writes = format!(
            "for size in {sizes}; do dd if=/dev/zero of=out$size bs=64k count=$size status=none; done"
        );
        site.run(&format!("strace -f -o $AWAY/trace -e trace=fgetxattr bash -c '{writes}'"));
        site.sh("grep -c lustre.lov $AWAY/trace || true")
    };
    assert_eq!([count("1 8 15"), count("100 200")], ["0\n", "1\n"]);
}

#[test]
fn a_job_that_is_held_goes_on_with_its_files_on_clear_osts() {
    need!(has_fuse(), FUSE);
    // Their OSTs are 2 and 3.
    let mut site = site_with(&[("clear", "one-stripe"), ("held", "self-extending")]);
    site.daemon = None;
    let socket = ServerDir::at(&site.harness.server_dir()).socket();
    let _ = std::fs::remove_file(&socket);
    let (listener, directories) =
        (UnixListener::bind(socket).unwrap(), vec![site.harness.data().to_str().unwrap().into()]);
    let (tell, reports) = mpsc::channel();
    // It stands in for a daemon, whose own choices would depend on measurements.
    thread::spawn(move || {
        let (mut agent, mut is_held) = (listener.accept().unwrap().0, false);
        while let Ok(request) = Request::read_from(&mut agent) {
            let replies = match request {
                Request::Hello(_) => vec![Reply::Welcome(Welcome {
                    version: VERSION,
                    directories: directories.clone(),
                    knows_lustre: true,
                    ..Welcome::default()
                })],
                Request::Spread(Spread { phase, osts, runs_ahead: true }) if osts == [2, 3] => {
                    is_held = true;
                    vec![
                        Reply::Terms(Terms { phase, limit: Some(0.0), ..Terms::default() }),
                        Reply::Clearance(Clearance { phase, osts: vec![2] }),
                    ]
                }
                Request::Report(report) => {
                    let _ = tell.send(
                        (is_held && report.activity() == Activity::Waiting).then_some(report.moved),
                    );
                    vec![Reply::Renew(())]
                }
                _ => Vec::new(),
            };
            let _ =
                agent.write_all(&Vec::from_iter(replies.into_iter().flat_map(Reply::into_frame)));
        }
    });
    let _job = site.start("job", "for file in clear held; do while dd if=/dev/zero of=$file bs=1M count=30 conv=notrunc status=none; do :; done & done; wait");
    let mut moved_while_waiting = reports.iter().flatten();
    let first = moved_while_waiting.next().unwrap();
    assert!(moved_while_waiting.take(3000).any(|moved| moved > first + 20 * MIB));
}
