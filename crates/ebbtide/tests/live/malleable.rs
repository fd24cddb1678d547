//! Malleable MPI jobs: the library alone, and under a daemon.

use std::io::Write;
use std::os::unix::net::UnixListener;

use ebbtide_live::dirs::ServerDir;
use ebbtide_live::wire::*;
use serde_json::Value;

use crate::mpi::Mpi;
use crate::need;
use crate::support::*;

const MPIS: &str = "the MPIs of scripts/install-packages, and namespaces";

impl Mpi {
    fn build(self, site: &Site, source: &str, name: &str) {
        let compiler = self.tool("mpicc");
        site.sh(&format!(
            "$EBBTIDE mpicc --with {compiler} -O2 -Wall -Wextra -Werror {source} -o $AWAY/{name}"
        ));
    }

    fn with_fixture(self, site: Site) -> Site {
        self.build(&site, "$FIXTURES/mpi/malleable.c", "malleable");
        site
    }

    /// What the fixture prints, and its warnings.
    fn tries(self, ranks: u32, variables: &str, mode: &str) -> (String, String) {
        let script = format!("{variables} {} $AWAY/malleable {mode}", self.launch(ranks));
        let output = self.with_fixture(Site::bare()).shell(&script).output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        (text(&output.stdout), text(&output.stderr))
    }
}

/// The fixture, on one of four ranks, until the file `stop` is there.
fn waiting(site: &Site, name: &str, options: &[&str]) -> Job {
    let script = format!("{} $AWAY/malleable waiting", Mpi::Open.launch(4));
    site.start_with(name, &[&["--size", "1"], options].concat(), &script)
}

#[track_caller]
fn until_size(site: &Site, name: &str, size: u32) {
    until(&format!("{name} has size {size}"), || {
        site.job(name).is_some_and(|job| job["malleable"]["size"] == size)
    });
}

fn fifty_random_resizes_change_nothing(mpi: Mpi, launched: u32, variables: &str) {
    let site = Site::bare();
    site.sh("$EBBTIDE sdk $AWAY/sdk");
    let (mut random, mut size) = (1_u64, u64::from(launched));
    let resizes = Vec::from_iter((1..=50).map(|number| {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        size = (size + (random >> 33) % 4) % 5 + 1;
        format!("{}:{size}", 2 * number)
    }));
    for (solver, rows) in [("jacobi", 103), ("gradient", 1001), ("jacobi", 3), ("gradient", 2)] {
        mpi.build(&site, &format!("$AWAY/sdk/share/ebbtide/{solver}.c"), solver);
        let solve = |ranks, variables: &str| {
            let options = format!("-n {rows} -i 105 -c 15 -k");
            let answer = site.sh(&format!(
                "rm -f ./*; {variables} {} $AWAY/{solver} {options}",
                mpi.launch(ranks)
            ));
            (Vec::from_iter(answer.lines().map(String::from)), contents(site.harness.data()))
        };
        let fixed = solve(1, "");
        let resized =
            solve(launched, &format!("{variables} EBBTIDE_RESIZES={}", resizes.join(",")));
        assert_eq!(resized.0, [fixed.0[0].clone(), format!("resizes 50, ranks at the end {size}")]);
        assert!(resized.1 == fixed.1 && fixed.1.len() == 7, "{solver}: the checkpoints differ");
        let error: f64 = fixed.0[0].split([' ', ',']).nth(4).unwrap().parse().unwrap();
        assert!(error < 0.05, "{}", fixed.0[0]);
    }
}

#[test]
fn solvers_survive_resizing_parked_under_mpich() {
    need!(Mpi::Mpich.is_there(), MPIS);
    fifty_random_resizes_change_nothing(Mpi::Mpich, 5, "");
}

#[test]
fn solvers_survive_resizing_parked_under_open_mpi() {
    need!(Mpi::Open.is_there(), MPIS);
    fifty_random_resizes_change_nothing(Mpi::Open, 5, "");
}

#[test]
fn solvers_survive_resizing_spawned_under_mpich_5() {
    need!(Mpi::Mpich5.is_there(), MPIS);
    fifty_random_resizes_change_nothing(Mpi::Mpich5, 2, "EBBTIDE_RESIZE=spawn EBBTIDE_MAX_SIZE=5");
}

#[test]
fn only_rows_that_change_owner_move_and_an_impossible_size_is_refused() {
    need!(Mpi::Open.is_there(), MPIS);
    let (said, warnings) = Mpi::Open.tries(3, "EBBTIDE_SIZE=2 EBBTIDE_RESIZES=3:3", "plain");
    // Rows 40 to 60 and 80 to 120 and a replicated number. Those that then leave are not counted.
    assert_eq!(said, "0: size 2, sent 0\n3: size 3, sent 488\n8: size 1, sent 0\n");
    assert!(warnings.contains("cannot resize to 99: this job can have from 1 to 3 ranks"));
}

#[test]
fn a_slow_rank_is_given_fewer_rows() {
    need!(Mpi::Open.is_there(), MPIS);
    assert!(Mpi::Open.tries(2, "", "uneven").0.lines().count() > 1);
}

#[test]
fn a_resize_without_the_memory_leaves_the_job_as_it_was() {
    need!(Mpi::Open.is_there(), MPIS);
    let (said, warnings) = Mpi::Open.tries(2, "", "cramped");
    assert_eq!(said, "0: size 2, sent 0\n");
    assert!(warnings.contains("stays at 2 ranks and does not go to 1: a rank lacks the memory"));
}

#[test]
fn a_failed_spawn_leaves_the_job_as_it_was() {
    need!(Mpi::Mpich5.is_there() && Mpi::Mpich.is_there(), MPIS);
    let variables = "EBBTIDE_SIZE=1 EBBTIDE_RESIZE=spawn EBBTIDE_RESIZES=6:4";
    // The program's file is gone; and Debian's MPICH 4 cannot spawn at all.
    for (mpi, mode) in [(Mpi::Mpich5, "vanishing"), (Mpi::Mpich, "plain")] {
        let (said, warnings) = mpi.tries(2, variables, mode);
        assert_eq!(said, "0: size 1, sent 0\n");
        assert!(warnings.contains("does not go to 4: a rank could not be spawned"), "{warnings}");
    }
}

#[test]
fn resize_changes_a_running_job_or_says_why_not() {
    need!(Mpi::Open.is_there(), MPIS);
    let site = Mpi::Open.with_fixture(Site::new("[elastic]\ncores = 4"));
    let (job, _rigid) = (waiting(&site, "soft", &[]), site.stand_in("rigid"));
    until_size(&site, "soft", 1);
    assert_eq!(site.sh("$EBBTIDE resize soft 3"), "soft now has size 3.\n");
    for (arguments, cause) in [
        (["soft", "5"], "from 1 to 4 ranks"),
        (["soft", "0"], "from 1 to 4 ranks"),
        (["soft", "4"], "room for 3 ranks at most"),
        (["rigid", "2"], "not malleable"),
        (["nobody", "2"], "no job of yours"),
    ] {
        let output = site.ebbtide(&[&["resize"], &arguments[..]].concat());
        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
    site.sh("$EBBTIDE resize soft 1 --at 1000000; $EBBTIDE resize soft 2; touch stop");
    let sizes = Vec::from_iter(
        job.succeed().stdout.split("size ").skip(1).map(|rest| rest[..1].to_owned()),
    );
    assert_eq!(sizes, ["1", "3", "2"]);
}

#[test]
fn idle_cores_are_lent_and_taken_back() {
    need!(Mpi::Open.is_there(), MPIS);
    let site = Mpi::Open.with_fixture(Site::new("[elastic]\ncores = 3\ntrials = false"));
    let job = waiting(&site, "soft", &[]);
    until_size(&site, "soft", 1);
    assert!(site.sh("$EBBTIDE policy --elastic fair").contains("elastic fair"));
    until_size(&site, "soft", 3);
    let newcomer = site.stand_in("newcomer");
    until_size(&site, "soft", 2);
    assert_eq!(site.status().unwrap()["nodes"][0]["held"], 3);
    drop(newcomer);
    until_size(&site, "soft", 3);
    site.sh("$EBBTIDE policy --elastic none");
    until_size(&site, "soft", 1);
    site.sh("touch stop");
    job.succeed();
    until("its cores are free", || site.status().unwrap()["nodes"][0]["held"] == 0);
}

#[test]
fn a_job_goes_back_to_its_size_though_the_daemon_has_died() {
    need!(Mpi::Open.is_there(), MPIS);
    let site = Mpi::Open.with_fixture(Site::bare());
    let dir = ServerDir::at(&site.harness.server_dir());
    dir.create().unwrap();
    let listener = dir.with_socket(|path| UnixListener::bind(path)).unwrap();
    let job = waiting(&site, "soft", &[]);
    let mut daemon = listener.accept().unwrap().0;
    daemon
        .write_all(&Reply::Welcome(Welcome { version: VERSION, ..Welcome::default() }).into_frame())
        .unwrap();
    while !matches!(Request::read_from(&mut daemon).unwrap(), Request::Size(it) if !it.samples.is_empty())
    {
    }
    let order =
        SizeOrder { serial: 1, size: 3, at: 600, work_s: Some(1.0), ..SizeOrder::default() };
    daemon.write_all(&Reply::Order(order).into_frame()).unwrap();
    while !matches!(Request::read_from(&mut daemon).unwrap(), Request::Size(it) if it.size == 3 || it.answered == 1)
    {
    }
    drop((daemon, listener));
    until("it has shrunk", || job.read("out").matches("size 1").count() == 2);
    site.sh("touch stop");
    assert!(job.succeed().stdout.contains("size 3"));
}

#[test]
fn a_foretold_collision_gets_the_first_job_a_spurt() {
    let site = Site::new("[elastic]\nstrategy = 'phase-shift'\ncores = 40\ntrials = false");
    let [mut first, _second] = [("first", 900.0), ("second", 950.0)].map(|(name, next_s)| {
        let mut job = site.stand_in(name);
        let sample = |size: u32| SizeSample {
            size,
            compute_s: 1.0 / f64::from(size),
            ..SizeSample::default()
        };
        let pace = Some(Pace { pause_s: 1000.0, duration_s: 200.0, next_s });
        let samples = vec![sample(10), sample(20)];
        job.send(Request::Size(Size {
            size: 10,
            own_size: 10,
            max_size: 30,
            samples,
            pace,
            ..Size::default()
        }));
        job
    });
    let Reply::Order(order) = first.hear() else { panic!() };
    assert!((12..=14).contains(&order.size) && order.work_s.unwrap() < 900.0, "{order:?}");
    assert_eq!(site.job("first").unwrap()["malleable"]["shifts"], 1);
}

#[test]
fn a_profile_is_kept_for_later_runs_and_a_new_job_gets_trials() {
    need!(Mpi::Open.is_there(), MPIS);
    let site = Mpi::Open.with_fixture(Site::new("[elastic]\nstrategy = 'phase-shift'\ncores = 9"));
    let script = format!(
        "$EBBTIDE profile --name known --each 0.05s --json -- {} $AWAY/malleable waiting",
        Mpi::Open.launch(3)
    );
    let sizes = |of: &Value| {
        Vec::from_iter(of["sizes"].as_array().into_iter().flatten().map(|it| it["size"].clone()))
    };
    let profile: Value = serde_json::from_str(&site.sh(&script)).unwrap();
    assert_eq!(sizes(&profile), [1, 2, 3]);
    assert!(profile["sizes"][0]["compute_s"].as_f64().unwrap() >= 0.005);
    until("it is in the history", || {
        sizes(
            &serde_json::from_str::<Value>(&site.sh("$EBBTIDE history --json")).unwrap()["jobs"][0],
        )
        .len()
            == 3
    });
    let known = waiting(&site, "known", &[]);
    until_size(&site, "known", 1);
    let new = waiting(&site, "new", &[]);
    until("it has had its trials", || {
        site.job("new").is_some_and(|job| job["malleable"]["resizes"] == 4)
    });
    site.sh("touch stop");
    assert_eq!(sizes(&new.succeed().summary), [1, 2, 4]);
    assert_eq!(known.succeed().stdout.lines().count(), 1);
}

#[test]
fn the_demo_has_a_malleable_scene() {
    need!(has("mpicc") && Mpi::Open.is_there() && has_fuse(), "MPI, namespaces and FUSE");
    let output = Site::bare().sh("TMPDIR=$AWAY $FIXTURES/mpi/launch $EBBTIDE demo --scenes 3");
    assert!(output.contains("With phase shifting") && output.contains('█'), "{output}");
}
