//! Agents that are only connections, played by one thread.

use std::collections::VecDeque;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use anyhow::Context;
use ebbtide_live::client::{Connection, Route};
use ebbtide_live::dirs::ServerDir;
use ebbtide_live::net::Stream;
use ebbtide_live::wire::*;
use ebbtide_testbed::harness::{Harness, Process};
use rustix::event::{Timespec, epoll};

use crate::audience::Audience;
use crate::{Figure, LISTENING, contact};

const AGENTS: usize = 10_000;
/// Each is two events: its beginning and its end.
const PHASES_A_SECOND: f64 = 10_000.0;
const PHASE_S: f64 = 0.005;
/// One at a time, so that every phase is ordered and most are held.
const CONFIG: &str = "sharing = 'exclusive'\nmax_wait = '1 h'\n";

struct Crowd {
    agents: Vec<(Stream, Vec<u8>)>,
    poller: rustix::fd::OwnedFd,
    target: String,
    daemon: Process,
    harness: Harness,
}

impl Crowd {
    fn new(program: &Path, count: usize, more: &str) -> anyhow::Result<Self> {
        let harness = Harness::in_directory(program, &std::env::temp_dir())?;
        let daemon = harness.serve(&format!(
            "{CONFIG}{more}{LISTENING}{}bandwidth = '100 GB/s'",
            harness.filesystem_table()
        ))?;
        let (dir, route) = (ServerDir::at(&harness.server_dir()), Route::Remote(contact(&harness)));
        let (poller, mut agents) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, Vec::<(Stream, _)>::new());
        for index in 0..count {
            let job = JobInfo {
                name: format!("job{index}"),
                host: format!("n{index}"),
                ..JobInfo::default()
            };
            let stream = Connection::by(&dir, &route, Some(&job))?.stream;
            rustix::io::ioctl_fionbio(&stream, true)?;
            epoll::add(
                &poller,
                &stream,
                epoll::EventData::new_u64(index as u64),
                epoll::EventFlags::IN,
            )?;
            agents.push((stream, Vec::new()));
            // The first must not fall silent while the last connect.
            agents
                .iter()
                .skip(index % 2000)
                .step_by(2000)
                .for_each(|(it, _)| it.send_now(&Request::Totals(Totals::default()).into_frame()));
        }
        let target = harness.data().to_string_lossy().into_owned();
        Ok(Self { agents, poller, target, daemon, harness })
    }

    fn send(&self, agent: usize, requests: impl IntoIterator<Item = Request>) {
        self.agents[agent]
            .0
            .send_now(&Vec::from_iter(requests.into_iter().flat_map(Request::into_frame)));
    }

    /// The daemon answers a report in which the job asks for its turn.
    fn report(phase: u64, activity: Activity) -> Request {
        let (activity, asked, potential) = (activity.into(), phase as u32, f64::INFINITY);
        Request::Report(Report {
            phase,
            activity,
            asked,
            potential,
            processes: 32,
            on_storage: true,
            ..Report::default()
        })
    }

    fn begin(&self, agent: usize, phase: u64, activity: Activity) {
        let began = Began {
            phase,
            target: self.target.clone(),
            writes: true,
            bytes: Some(5 << 20),
            ..Began::default()
        };
        self.send(agent, [Request::Began(began), Self::report(phase, activity)]);
    }

    fn second_of_calls(&self) -> UsageReport {
        let calls =
            [CallKind::BulkWrite, CallKind::Open, CallKind::Close, CallKind::Stat].map(|kind| {
                CallTotals {
                    kind: kind.into(),
                    calls: 5,
                    server_calls: 5,
                    server_s: 0.005,
                    thread_s: 0.005,
                    job_s: 0.005,
                }
            });
        let write = Some(Transfer {
            moved: 5 << 20,
            stored: 5 << 20,
            stalled_s: PHASE_S,
            ..Transfer::default()
        });
        let directories = vec![Directory { path: self.target.clone(), calls: 20 }];
        let usage =
            Some(Usage { calls: calls.into(), write, directories, ..Usage::named(&self.target) });
        UsageReport { total: usage.clone(), recent: usage, span_s: 1.0, ..Default::default() }
    }

    /// Waits for up to `nanos`, and passes on the terms that have come.
    fn listen(&mut self, nanos: i64, mut heard: impl FnMut(usize, Terms)) -> anyhow::Result<()> {
        let mut events = Vec::with_capacity(256);
        let patience = Timespec { tv_sec: 0, tv_nsec: nanos };
        epoll::wait(&self.poller, rustix::buffer::spare_capacity(&mut events), Some(&patience))?;
        for agent in events.into_iter().map(|event| { event.data }.u64() as usize) {
            let (stream, buffer) = &mut self.agents[agent];
            anyhow::ensure!(stream.read_to_end(buffer).is_err(), "the daemon has cut an agent off");
            let mut rest = &buffer[..];
            let mut whole = rest;
            while let Ok(reply) = Reply::read_from(&mut rest) {
                whole = rest;
                if let Reply::Terms(terms) = reply {
                    heard(agent, terms);
                }
            }
            *buffer = whole.to_vec();
        }
        Ok(())
    }

    /// The daemon's megabytes, and its seconds on a processor.
    fn usage(&self) -> anyhow::Result<(f64, f64)> {
        let field = |file: &str, index: usize| {
            let text = fs::read_to_string(format!("/proc/{}/{file}", self.daemon.0.id()))?;
            anyhow::Ok(text.split(' ').nth(index).context("it is too short")?.parse::<f64>()?)
        };
        Ok((field("statm", 1)? * 4096.0 / 1e6, field("schedstat", 0)? / 1e9))
    }
}

fn quantile(times: &mut [f32], share: f64) -> f64 {
    times.sort_by(f32::total_cmp);
    times[(times.len() as f64 * share) as usize].into()
}

/// Latency counts from when a request was due, so a daemon that stalls the generator is charged too.
pub fn crowd(program: &Path, seconds: f64) -> anyhow::Result<Vec<Figure>> {
    let connecting = Instant::now();
    let mut crowd = Crowd::new(program, AGENTS, "")?;
    let connected_s = connecting.elapsed().as_secs_f64();
    let (began, before) = (Instant::now(), crowd.usage()?);
    let (mut asked, mut open, mut times) = (vec![None; AGENTS], VecDeque::new(), Vec::new());
    let (mut started, mut halfway) = (0, None);
    while began.elapsed().as_secs_f64() < seconds {
        let now = began.elapsed().as_secs_f64();
        while (started as f64) < now * PHASES_A_SECOND {
            let (agent, phase, due) =
                (started % AGENTS, (started / AGENTS + 1) as u64, started as f64 / PHASES_A_SECOND);
            crowd.begin(agent, phase, Activity::Moving);
            asked[agent] = Some((phase as u32, due));
            open.push_back((agent, phase, due));
            started += 1;
        }
        while let Some((agent, phase, due)) =
            open.front().copied().filter(|it| it.2 + PHASE_S <= now && asked[it.0].is_none())
        {
            let logged = LoggedPhase {
                start_s: due,
                end_s: now,
                bytes: 5 << 20,
                writes: true,
                ..LoggedPhase::default()
            };
            let log =
                Log { age_s: now, earlier: phase - 1, phases: vec![logged], ..Log::default() };
            let usage = Request::Usage(crowd.second_of_calls().into());
            crowd.send(
                agent,
                [Request::Ended(Ended { phase, bytes: 5 << 20 }), Request::Log(log), usage],
            );
            open.pop_front();
        }
        crowd.listen(200_000, |agent, terms| {
            let due = asked[agent].take_if(|(phase, _)| *phase == terms.answered);
            times.extend(due.map(|(_, due)| (began.elapsed().as_secs_f64() - due) as f32));
        })?;
        if now > seconds / 2.0 && halfway.is_none() {
            halfway = Some(crowd.usage()?.0);
        }
    }
    let after = crowd.usage()?;
    let mut tails =
        Vec::from_iter(times.chunks_mut(100_000).map(|it| quantile(it, 0.99) as f32 * 1e3));
    eprintln!("p99 of each 10 s, ms: {tails:.1?}");
    tails.sort_by(f32::total_cmp);
    Ok(vec![
        ("connecting all, one by one, s", None, connected_s),
        ("its processor time for a connection, µs", None, before.1 / AGENTS as f64 * 1e6),
        ("phase events a second, thousands", None, 2.0 * times.len() as f64 / seconds / 1e3),
        ("request to grant, median ms", None, quantile(&mut times, 0.5) * 1e3),
        ("request to grant, p99 ms", Some(5.0), quantile(&mut times, 0.99) * 1e3),
        ("p99 of the median 10 s, ms", None, tails[tails.len() / 2].into()),
        ("memory, MB", Some(300.0), after.0),
        ("memory at the end / halfway", Some(1.02), after.0 / halfway.unwrap_or(f64::NAN)),
        ("processor time for a phase, µs", None, (after.1 - before.1) / times.len() as f64 * 1e6),
    ])
}

/// One job after another begins a phase, while the rest stand at their gates and say so.
/// The daemon's time includes TLS and its socket, and the round trip the generator's too.
pub fn waiting(program: &Path, jobs: usize, browsers: usize) -> anyhow::Result<Vec<Figure>> {
    let mut busy = 0.0;
    let http = if browsers > 0 { "http = '127.0.0.1:0'\n" } else { "" };
    let mut crowd = Crowd::new(program, jobs, http)?;
    let audience =
        (browsers > 0).then(|| Audience::gather(&crowd.harness, browsers)).transpose()?;
    let (mut phases, mut times) = (vec![1; jobs], Vec::new());
    (0..jobs).for_each(|agent| crowd.begin(agent, 1, Activity::Waiting));
    for round in 0..5000 {
        let agent = round % jobs;
        if round % 250 == 0 {
            (0..jobs).for_each(|agent| {
                crowd.send(agent, [Crowd::report(phases[agent], Activity::Waiting)])
            });
            (0..20).try_for_each(|_| crowd.listen(1_000_000, |_, _| {}))?;
        }
        phases[agent] += 1;
        busy -= crowd.usage()?.1;
        let (began, mut is_answered) = (Instant::now(), false);
        crowd.begin(agent, phases[agent], Activity::Waiting);
        while !is_answered {
            crowd.listen(0, |heard, terms| {
                is_answered |= (heard, terms.answered) == (agent, phases[agent] as u32)
            })?;
        }
        times.push(began.elapsed().as_secs_f32());
        // The kernel counts a process's time once it sleeps.
        std::thread::sleep(std::time::Duration::from_micros(100));
        busy += crowd.usage()?.1;
    }
    let mut figures = vec![
        ("the daemon's time for a request, µs", None, busy / times.len() as f64 * 1e6),
        ("round trip, median µs", None, quantile(&mut times, 0.5) * 1e6),
        ("round trip, p99 µs", None, quantile(&mut times, 0.99) * 1e6),
    ];
    figures
        .extend(audience.map(|it| it.figures(&crowd.harness)).transpose()?.into_iter().flatten());
    Ok(figures)
}

/// The Scheduler alone: the job whose turn it is ends its phase, and begins the next.
pub fn deciding(jobs: u32) -> Vec<Figure> {
    use ebbtide_core::policy::PolicyName;
    use ebbtide_core::{
        Bytes, Event, Grant, JobId, Rate, Request, Rules, Scheduler, Seconds, TargetId,
    };
    let (target, bytes) = (TargetId(0), |job: JobId| Bytes(1e9 + 1e6 * f64::from(job.0)));
    let began = |job| {
        let (targets, demand) = ([target].into(), Rate::UNLIMITED);
        let bytes = Some(bytes(job));
        let request = Request { targets, bytes, round: None, nodes: 1, processes: 32, demand };
        Event::Began { job, request }
    };
    let mut scheduler =
        Scheduler::new(PolicyName::Auto.build(&Default::default()), Rules::default());
    let (mut now, bandwidth, mut times) = (Seconds::ZERO, Rate(1e10), Vec::new());
    let mut events = vec![Event::Target { target, bandwidth, enforced: true }];
    events
        .extend((0..jobs).map(JobId).flat_map(|job| [Event::Joined { job, at: now }, began(job)]));
    let mut first = JobId(0);
    for _ in 0..20_000 {
        let asked = Instant::now();
        let grants = scheduler.handle(now, events.drain(..));
        times.push(asked.elapsed().as_secs_f32());
        first =
            grants.iter().find(|(_, grant)| *grant == Grant::Open).map_or(first, |(job, _)| *job);
        now += bytes(first) / bandwidth;
        events.extend([Event::Ended { job: first, bytes: bytes(first) }, began(first)]);
    }
    vec![
        ("a decision, median µs", Some(100.0), quantile(&mut times, 0.5) * 1e6),
        ("a decision, p99 µs", Some(100.0), quantile(&mut times, 0.99) * 1e6),
    ]
}
