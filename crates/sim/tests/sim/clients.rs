//! The agent's and the daemon's decisions together, on modelled mounts.

use crate::support::*;

/// Settings for mounts of 100 MiB/s, each named for what it is like.
const CACHELESS: &str = "client.cache=none";
const NFS: &str = "client.cache=page client.cache_size=2GiB client.latency=2ms";
const DISK: &str = "client.cache=page client.close_waits=false client.queue=arrival";
const FUSE: &str = "client.cache=client client.cache_size=256MiB client.latency=2ms";
const LAZY_FUSE: &str = "client.cache=client client.cache_size=256MiB client.close_waits=false";
const MOUNTS: [&str; 4] = [CACHELESS, NFS, DISK, FUSE];

/// One phase of this many MiB, which ends with `fsync` unless `more` gives another `io`.
fn job(start: f64, size: u32, processes: u32, more: &str) -> String {
    let io = if more.contains("io =") { "" } else { ", io = 'write-fsync'" };
    let iterations = if more.contains("iterations") { "" } else { ", iterations = 1" };
    let more = if more.is_empty() { String::new() } else { format!(", {more}") };
    format!(
        "start = '{start} s', volume = '{size} MiB', processes = {processes}{io}{iterations}{more}"
    )
}

/// For each job: its I/O time against that with no coordination, and its dilation.
fn ratios(tables: &[String], settings: &str) -> Vec<(f64, f64)> {
    let text = jobs(&Vec::from_iter(tables.iter().map(String::as_str)));
    let settings = format!("storage.bandwidth=100MiB/s hints=false {settings}");
    let [with, without] =
        ["auto", "none"].map(|it| run(&text, &format!("{settings} policy={it}")).jobs);
    let ratios = with
        .iter()
        .zip(without)
        .map(|(with, without)| (with.io_time_s / without.io_time_s, with.dilation));
    ratios.collect()
}

/// Of the jobs under Ebbtide, which are listed first.
#[track_caller]
fn harms_nobody(tables: &[String], settings: &str, limit: f64) -> Vec<f64> {
    let scheduled = tables.iter().filter(|it| !it.contains("scheduled = false")).count();
    let ratios = Vec::from_iter(ratios(tables, settings).iter().take(scheduled).map(|it| it.0));
    assert!(ratios.iter().all(|ratio| *ratio <= limit), "{ratios:.3?} with {settings}: {tables:?}");
    ratios
}

/// A failed trial takes longer to find out where a cache puts more in flight.
fn slack(mount: &str) -> f64 {
    if mount == CACHELESS { 0.0 } else { 0.03 }
}

fn mean(ratios: &[f64]) -> f64 {
    ratios.iter().sum::<f64>() / ratios.len() as f64
}

fn outsider(start: f64, size: u32, processes: u32) -> String {
    job(start, size, processes, "scheduled = false")
}

#[test]
fn a_small_job_goes_through_a_big_ones_first_burst() {
    let closing = [NFS, FUSE].map(|mount| (mount, "io = 'write-close'"));
    for (mount, io) in MOUNTS.map(|mount| (mount, "")).into_iter().chain(closing) {
        for (noise, seed) in [(0.0, 1), (0.2, 1), (0.2, 2), (0.2, 3)] {
            let settings = format!("{mount} client.noise={noise} seed={seed}");
            let found = ratios(&[job(0.0, 500, 4, io), job(1.0, 50, 1, io)], &settings);
            // Served in order of arrival, the big job would have lost nothing to the small one.
            let limit = if mount == DISK { 1.12 } else { 1.03 };
            assert!(found[0].0 < limit && found[1].1 < 1.4 + noise, "{found:?} with {settings}");
        }
    }
}

#[test]
fn a_small_reader_goes_ahead_of_a_big_writer() {
    for mount in MOUNTS {
        let found = ratios(&[job(0.0, 500, 4, ""), job(1.0, 50, 1, "io = 'read'")], mount);
        assert!(found[1].1 < 1.4, "{found:?} with {mount}");
    }
}

#[test]
fn equal_jobs_take_turns() {
    for mount in [CACHELESS, NFS, FUSE, LAZY_FUSE] {
        for noise in [0.0, 0.2] {
            let jobs = [job(0.0, 100, 2, "count = 4, iterations = 1")];
            let later = [job(0.0, 100, 2, "count = 4, iterations = 4, compute = '6 s'")];
            let settings = format!("{mount} client.noise={noise}");
            if mount != LAZY_FUSE {
                assert!(
                    mean(&Vec::from_iter(ratios(&jobs, &settings).iter().map(|it| it.0))) < 0.85
                );
            }
            let found = ratios(&later, &settings);
            assert!(found.iter().all(|it| it.0 < 1.02), "{found:?} with {settings}");
            assert!(
                mean(&Vec::from_iter(found.iter().map(|it| it.0))) < 0.7,
                "{found:?} with {settings}"
            );
        }
    }
}

#[test]
fn equal_jobs_that_meet_from_their_first_byte_take_turns_in_their_second_phase() {
    for (bandwidth, latency) in [(25, "1ms"), (25, "5ms"), (100, "0.3ms"), (100, "2ms")] {
        for mount in [NFS, FUSE] {
            let settings =
                format!("{mount} storage.bandwidth={bandwidth}MiB/s client.latency={latency}");
            let phases = "{ volume = '100 MiB' }, { compute = '14 s', volume = '100 MiB' }";
            let text = jobs(&[&format!(
                "count = 4, processes = 2, io = 'write-fsync', phases = [{phases}]"
            )]);
            let scenario = load(&text, &format!("hints=false {settings}")).unwrap();
            let mut phases = Vec::new();
            ebbtide_sim::simulate(
                &scenario,
                scenario.policy.build(&scenario.parameters),
                &mut phases,
            );
            let second = phases.iter().filter(|it| it.number == 2);
            let shared = second.map(|it| (it.ended_at - it.asked_at) / (it.alone * 4.0));
            let found = mean(&Vec::from_iter(shared));
            assert!(found < 0.75, "{found:.3} with {settings}");
        }
    }
}

#[test]
fn a_lone_job_is_not_slowed_whatever_a_sync_costs() {
    for mount in MOUNTS.into_iter().chain([LAZY_FUSE]) {
        // A job pays for a few slow syncs once, as the mount is probed.
        for (costs, limit) in
            [("", 1.02), ("client.latency=20ms", 1.02), ("client.commit=30ms", 1.03)]
        {
            for processes in [1, 4] {
                harms_nobody(&[job(0.0, 1000, processes, "")], &format!("{mount} {costs}"), limit);
            }
        }
    }
}

#[test]
fn a_job_that_never_waits_for_storage_is_not_slowed_beside_one_that_does() {
    for (mount, io) in [(NFS, "write"), (DISK, "write"), (DISK, "write-close")] {
        let cached = job(1.0, 200, 2, &format!("io = '{io}'"));
        assert_eq!(ratios(&[job(0.0, 500, 4, ""), cached], mount)[1].0, 1.0);
    }
    // A client's cache has to be probed once, and a first burst is bounded if close would wait for it.
    for (mount, size, io) in [(LAZY_FUSE, 200, "write-close"), (FUSE, 16, "write")] {
        let cached = job(1.0, size, 2, &format!("io = '{io}'"));
        assert!(ratios(&[job(0.0, 500, 4, ""), cached], mount)[1].0 < 1.02);
    }
}

#[test]
fn a_job_that_computes_while_its_cache_drains_is_left_to_after_its_first_burst() {
    let text = jobs(&[&job(0.0, 100, 1, "io = 'write', iterations = 5, compute = '3 s'")]);
    let scenario = load(&text, &format!("storage.bandwidth=100MiB/s {FUSE}")).unwrap();
    let mut phases = Vec::new();
    ebbtide_sim::simulate(&scenario, scenario.policy.build(&scenario.parameters), &mut phases);
    let slowed = phases.iter().map(|it| it.ended_at - it.asked_at > it.alone * 1.02);
    assert_eq!(Vec::from_iter(slowed), [true, false, false, false, false]);
}

#[test]
fn a_burst_that_outgrows_the_page_cache_can_still_be_interrupted() {
    let jobs = [job(0.0, 1000, 4, "io = 'write-close'"), job(3.0, 50, 1, "io = 'write-close'")];
    let found = ratios(&jobs, &format!("{NFS} client.cache_size=400MiB"));
    assert!(found[0].0 < 1.03 && found[1].1 < 1.4, "{found:?}");
}

#[test]
fn it_backs_off_when_outside_traffic_takes_what_a_held_job_gives_up() {
    for mount in [CACHELESS, NFS, FUSE] {
        for outsiders in [1, 4, 36] {
            let outside = outsider(0.0, 6000, outsiders);
            harms_nobody(
                &[job(2.0, 200, 2, ""), job(2.0, 200, 2, ""), outside.clone()],
                mount,
                1.05 + slack(mount),
            );
            harms_nobody(
                &[job(2.0, 200, 2, ""), job(3.0, 200, 2, ""), outside],
                mount,
                1.07 + slack(mount),
            );
        }
    }
}

#[test]
fn it_backs_off_when_each_job_has_a_limit_of_its_own() {
    // One file in a client's cache is synced seldom, so there the trial takes 0.7 s of the five.
    for (mount, limit) in [(CACHELESS, 1.03), (NFS, 1.06), (FUSE, 1.15)] {
        let limited = job(0.0, 150, 1, "bandwidth = '30 MiB/s'");
        harms_nobody(&[limited.clone(), limited], mount, limit);
    }
}

#[test]
fn it_backs_off_when_outside_traffic_arrives_during_a_hold() {
    let jobs = [job(0.0, 400, 2, ""), job(0.0, 400, 2, ""), outsider(0.6, 4000, 8)];
    // Held to the end of the first job, the second would take 1.6 times as long.
    let found = harms_nobody(&jobs, CACHELESS, 1.05);
    assert!(found.iter().any(|ratio| *ratio < 0.99), "nobody was held to begin with: {found:?}");
}

#[test]
fn it_holds_again_once_outside_traffic_stops() {
    let one = job(0.0, 150, 2, "");
    let jobs = [one.clone(), one.clone(), one, outsider(0.0, 80, 4)];
    assert!(mean(&harms_nobody(&jobs, CACHELESS, 1.05)) < 0.85);
}

#[test]
fn what_the_first_job_cannot_use_goes_to_the_next() {
    for mount in [CACHELESS, NFS, FUSE] {
        let jobs = [job(0.0, 800, 8, ""), job(1.0, 60, 1, "bandwidth = '50 MiB/s'")];
        assert!(harms_nobody(&jobs, mount, 1.03 + slack(mount))[1] < 0.35, "{mount}");
    }
}

#[test]
fn as_many_jobs_run_as_it_takes_to_fill_the_storage() {
    let jobs = vec![job(0.0, 50, 1, "bandwidth = '25 MiB/s'"); 12];
    assert!(mean(&harms_nobody(&jobs, CACHELESS, 1.05)) < 0.8);
}

#[test]
fn a_steady_reader_is_never_held_for_a_writer() {
    let jobs = [job(0.0, 600, 2, "io = 'read'"), job(1.0, 100, 2, ""), job(4.0, 100, 8, "")];
    harms_nobody(&jobs, CACHELESS, 1.01);
}

#[test]
fn what_the_model_lacks_is_refused() {
    let refusal = |settings: &str| {
        load(&jobs(&[&job(0.0, 10, 1, "")]), &format!("{NFS} {settings}")).unwrap_err()
    };
    assert!(refusal("storage.interference=0.1").contains("no interference"));
    assert!(refusal("client.call_size=4KiB").contains("call_size"));
    assert!(refusal("client.latency=1000h").contains("process-seconds"));
}
