//! The coordinator and its governor, in virtual time, with ideal agents on modelled storage.

use ebbtide_core::units::MIB;
use ebbtide_core::{Rate, Seconds};

use super::coordinator::Coordinator;
use crate::ClientId;
use crate::coordinator::Settings;
use ebbtide_wire::{Activity, Began, Reply, Report};

const STEP: f64 = 0.002;

/// Sizes are in MiB and rates in MiB/s.
#[derive(Clone, Copy)]
struct Job {
    start: f64,
    size: f64,
    processes: u32,
    /// The most that it can move, however free the storage.
    most: f64,
    writes: bool,
}

fn job(start: f64, size: f64, processes: u32) -> Job {
    Job { start, size, processes, most: f64::INFINITY, writes: true }
}

struct World {
    /// Processes outside Ebbtide at a given time.
    outsiders: fn(f64) -> f64,
    configured: Option<f64>,
}

const QUIET: World = World { outsiders: |_| 0.0, configured: None };

/// Shares 100 MiB/s in proportion to processes, up to each job's cap.
fn share(jobs: &[Job], caps: &[f64], outsiders: f64) -> Vec<f64> {
    let rates = |level: f64| {
        jobs.iter().zip(caps).map(move |(job, cap)| cap.min(level * f64::from(job.processes)))
    };
    let (mut low, mut high) = (0.0, 100.0);
    for _ in 0..30 {
        let level = (low + high) / 2.0;
        *(if rates(level).sum::<f64>() + level * outsiders > 100.0 {
            &mut high
        } else {
            &mut low
        }) = level;
    }
    rates(low).collect()
}

impl World {
    /// Each job's I/O time.
    fn run(&self, jobs: &[Job], enforces: bool) -> Vec<f64> {
        let mut coordinator = Coordinator::new(Settings {
            policy: Box::new(ebbtide_core::policy::Auto::default()),
            rules: Default::default(),
            enforces,
            flush: true,
            filesystems: vec![("/fs".into(), self.configured.map(|rate| Rate(rate * MIB)))],
        });
        let (mut moved, mut limits) = (vec![0.0; jobs.len()], vec![f64::INFINITY; jobs.len()]);
        let mut times = vec![0.0; jobs.len()];
        for step in 0.. {
            let now = f64::from(step) * STEP;
            let is_running =
                |i: usize, moved: &[f64]| now >= jobs[i].start && moved[i] < jobs[i].size;
            let caps: Vec<f64> = (0..jobs.len())
                .map(|i| if is_running(i, &moved) { limits[i].min(jobs[i].most) } else { 0.0 })
                .collect();
            for (i, rate) in share(jobs, &caps, (self.outsiders)(now)).into_iter().enumerate() {
                let (client, job) = (ClientId(i as u64), jobs[i]);
                if !is_running(i, &moved) {
                    continue;
                }
                if times[i] == 0.0 {
                    let began = Began {
                        phase: 1,
                        target: "/fs".into(),
                        writes: job.writes,
                        ..Began::default()
                    };
                    coordinator.began(Seconds(now), client, &began).unwrap();
                }
                (moved[i], times[i]) = (moved[i] + rate * STEP, times[i] + STEP);
                let report = Report {
                    phase: 1,
                    activity: if rate >= limits[i] { Activity::Waiting } else { Activity::Moving }
                        .into(),
                    moved: (moved[i] * MIB) as u64,
                    stored: (moved[i] * MIB) as u64,
                    in_flight: if rate > 0.0 { u64::from(job.processes) << 20 } else { 0 },
                    processes: job.processes,
                    rate: rate * MIB,
                    potential: f64::INFINITY,
                    on_storage: true,
                    ..Report::default()
                };
                if moved[i] >= job.size {
                    coordinator.left(Seconds(now), client);
                } else if (step as usize + i).is_multiple_of(10) {
                    coordinator.report(Seconds(now), client, report);
                }
            }
            coordinator.tick(Seconds(now));
            while let Some((client, reply)) = coordinator.next_reply() {
                if let Reply::Terms(terms) = reply {
                    limits[client.0 as usize] =
                        terms.limit.map_or(f64::INFINITY, |rate| rate / MIB);
                }
            }
            if jobs.iter().zip(&moved).all(|(job, moved)| *moved >= job.size) {
                break;
            }
        }
        times
    }

    /// Each job's I/O time over its uncoordinated one.
    fn ratios(&self, jobs: &[Job]) -> Vec<f64> {
        self.run(jobs, true)
            .iter()
            .zip(self.run(jobs, false))
            .map(|(with, without)| with / without)
            .collect()
    }

    #[track_caller]
    fn harms_nobody(&self, jobs: &[Job], limit: f64) -> Vec<f64> {
        let ratios = self.ratios(jobs);
        assert!(
            ratios.iter().all(|ratio| *ratio <= limit),
            "{ratios:.3?} with bandwidth {:?} and {} outsiders",
            self.configured,
            (self.outsiders)(1e9)
        );
        ratios
    }
}

const SETTINGS: [Option<f64>; 4] = [None, Some(100.0), Some(33.0), Some(300.0)];

fn mean(ratios: &[f64]) -> f64 {
    ratios.iter().sum::<f64>() / ratios.len() as f64
}

#[test]
fn a_small_job_goes_first_whatever_the_bandwidth_is_set_to() {
    for configured in SETTINGS {
        let ratios = World { configured, ..QUIET }
            .harms_nobody(&[job(0.0, 500.0, 8), job(0.5, 50.0, 1)], 1.01);
        assert!(ratios[1] < 0.13, "{ratios:?}");
    }
}

#[test]
fn equal_jobs_take_turns() {
    assert!(mean(&QUIET.harms_nobody(&[job(0.0, 100.0, 2); 4], 1.02)) < 0.68);
}

#[test]
fn it_lets_go_when_outside_traffic_takes_what_a_held_job_gives_up() {
    let crowds: [fn(f64) -> f64; 3] = [|_| 1.0, |_| 4.0, |_| 36.0];
    for configured in SETTINGS {
        for outsiders in crowds {
            let world = World { outsiders, configured };
            world.harms_nobody(&[job(0.0, 200.0, 2); 2], 1.05);
            // The newcomer goes first on a bet, and light traffic takes longest to show.
            let limit = if outsiders(0.0) == 1.0 { 1.07 } else { 1.05 };
            world.harms_nobody(&[job(0.0, 200.0, 2), job(1.0, 200.0, 2)], limit);
        }
    }
}

#[test]
fn it_lets_go_when_jobs_are_slow_for_reasons_of_their_own() {
    for configured in SETTINGS {
        World { configured, ..QUIET }
            .harms_nobody(&[Job { most: 30.0, ..job(0.0, 150.0, 1) }; 2], 1.03);
    }
}

#[test]
fn it_lets_go_when_outside_traffic_arrives_during_a_hold() {
    let world = World { outsiders: |now| if now > 0.6 { 8.0 } else { 0.0 }, ..QUIET };
    // Held to the end of the first job, the second would take 1.6 times as long.
    let ratios = world.harms_nobody(&[job(0.0, 400.0, 2); 2], 1.05);
    assert!(ratios[0] < 0.99, "nobody was held to begin with: {ratios:?}");
}

#[test]
fn it_takes_hold_again_once_outside_traffic_stops() {
    let world = World { outsiders: |now| if now < 2.0 { 4.0 } else { 0.0 }, ..QUIET };
    assert!(
        mean(
            &world
                .harms_nobody(&[job(0.0, 150.0, 2), job(0.0, 150.0, 2), job(0.0, 150.0, 2)], 1.05)
        ) < 0.85
    );
}

#[test]
fn what_the_first_job_cannot_use_goes_to_the_next() {
    let ratios =
        QUIET.harms_nobody(&[job(0.0, 800.0, 8), Job { most: 50.0, ..job(1.0, 60.0, 1) }], 1.02);
    assert!(ratios[1] < 0.3, "{ratios:?}");
}

#[test]
fn as_many_jobs_run_as_it_takes_to_fill_the_storage() {
    let ratios = QUIET.harms_nobody(&[Job { most: 25.0, ..job(0.0, 50.0, 1) }; 12], 1.05);
    assert!(mean(&ratios) < 0.8, "{ratios:?}");
}

#[test]
fn a_steady_reader_is_never_held_for_a_writer() {
    QUIET.harms_nobody(
        &[Job { writes: false, ..job(0.0, 600.0, 2) }, job(1.0, 100.0, 2), job(4.0, 100.0, 8)],
        1.01,
    );
}
