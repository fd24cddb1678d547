//! A daemon and an agent whose peers say, or scribble, anything.
//!
//! Inputs are series of records: a byte that says who or where, a byte of length, and the body.

use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_daemon::config::Config;
use ebbtide_daemon::{ClientId, Clients};
use ebbtide_native::JobMemory;
use ebbtide_native::layout::{CHANNELS, Job, ThreadCounter};
use ebbtide_node::agent::{AgentCore, Threads};
use ebbtide_wire::status::Status;
use ebbtide_wire::*;

use crate::faults::{Outbox, daemon};

const CLIENTS: u8 = 4;
/// Where scribbles go. Each starts at one of these, and its first byte says how many words further.
const PLACES: [usize; 8] = [
    0,
    offset_of!(Job, gates),
    offset_of!(Job, thread_counters) + CHANNELS * size_of::<ThreadCounter>(),
    offset_of!(Job, ranks),
    offset_of!(Job, intents),
    offset_of!(Job, targets),
    offset_of!(Job, hinted_targets),
    offset_of!(Job, mailbox),
];

/// None is ever running, so none is sent a signal.
struct Sleepers;

impl Threads for Sleepers {
    fn state(&self, _: u32, tid: u32) -> Option<char> {
        (tid % 4 != 3).then_some('S')
    }
}

/// Each with who or where, and the time at which it comes.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = (u8, Seconds, &[u8])> {
    let mut now = Seconds(100.0);
    let next = move || {
        let (&[who, length], rest) = bytes.split_first_chunk()?;
        let body;
        (body, bytes) = rest.split_at(rest.len().min(length.into()));
        now += Seconds([0.0, 0.005, 0.1, 3.0][usize::from(who >> 6)]);
        Some((who & 63, now, body))
    };
    std::iter::from_fn(next).take(200)
}

fn record(who: u8, body: &[u8]) -> Vec<u8> {
    [&[who, body.len() as u8], body].concat()
}

/// The first byte picks the policy and the elastic strategy.
fn config(byte: u8) -> Config {
    let (_, policy) = PolicyName::CHOICES[usize::from(byte & 15) % PolicyName::CHOICES.len()];
    let mut config = Config { policy: policy.into(), ..Config::default() };
    let strategy = ["phase-shift+io", "period-couple", "speedup", "fair"][usize::from(byte >> 6)];
    config.elastic.settings.strategy = strategy.parse().expect("it is a strategy");
    config.elastic.cores = Some(8);
    config
}

fn join(clients: &mut Clients, now: Seconds, id: u8) {
    let key = if id >= 2 { "shared".into() } else { String::new() };
    let job =
        JobInfo { name: format!("job{id}"), token: u64::from(id) + 1, key, ..JobInfo::default() };
    clients.connected(now, ClientId(id.into()), 0, None);
    clients.request(
        now,
        ClientId(id.into()),
        Request::Hello(Hello { version: VERSION, job: Some(job) }),
    );
}

/// Returns the replies for the first client.
fn settle(clients: &mut Clients, now: Seconds) -> Vec<Reply> {
    clients.tick(now);
    while clients.next_background_task().is_some() {}
    let replies = std::iter::from_fn(|| clients.next_reply(now));
    replies.filter(|(to, _)| *to == ClientId(0)).map(|(_, reply)| reply).collect()
}

fn check_that_nothing_is_left(mut clients: Clients, now: Seconds) {
    drop(clients.status(now, 0));
    (0..CLIENTS).for_each(|id| clients.disconnected(now, ClientId(id.into())));
    settle(&mut clients, now);
    // A job that only servers have seen ends once they have been silent for a while.
    let later = |seconds: u32| now + Seconds(seconds.into());
    (1..=20).for_each(|seconds| drop(settle(&mut clients, later(seconds))));
    let now = later(20);
    let Status { jobs, nodes, filesystems, .. } = clients.status(now, 0);
    assert!(jobs.is_empty() && nodes.iter().all(|node| node.held == 0), "{jobs:?} {nodes:?}");
    assert!(filesystems.iter().all(|it| it.state == "idle"), "{filesystems:?}");
}

pub fn requests(bytes: &[u8]) {
    let Some((first, bytes)) = bytes.split_first() else { return };
    let mut now = Seconds(100.0);
    let mut clients = daemon(now, config(*first));
    (0..CLIENTS).for_each(|id| join(&mut clients, now, id));
    for (who, at, body) in records(bytes) {
        let id = ClientId((who % CLIENTS).into());
        now = at;
        if let Ok(request) = Request::from_body(body) {
            clients.request(now, id, request);
        } else {
            clients.disconnected(now, id);
            settle(&mut clients, now);
            join(&mut clients, now, who % CLIENTS);
        }
        settle(&mut clients, now);
    }
    check_that_nothing_is_left(clients, now);
}

pub fn request_seeds() -> Vec<Vec<u8>> {
    let began = Began {
        phase: 1,
        target: "/fs".into(),
        writes: true,
        bytes: Some(1 << 30),
        ..Began::default()
    };
    let (moved, stored, in_flight, rate, potential) = (9 << 20, 9 << 20, 1 << 20, 1e8, 1e9);
    let report =
        Report { phase: 1, activity: 1, processes: 2, on_storage: true, ..Report::default() };
    let report =
        Report { moved, stored, in_flight, rate, potential, announced: 1, stated: 1, ..report };
    let phase = |at| LoggedPhase {
        start_s: at,
        end_s: at + 1.0,
        bytes: moved,
        writes: true,
        ..Default::default()
    };
    let log = logs_of(&[2.0, 6.0, 10.0, 14.0].map(phase).into(), 4, 0, Seconds(16.0)).remove(0);
    let sample = |size| SizeSample { size, compute_s: 0.1, communication_s: 0.01, io_s: Some(1.0) };
    let size = Size {
        size: 2,
        own_size: 1,
        max_size: 6,
        placement: vec![HostRanks { host: "a".into(), cores: 8, ranks: 4 }],
        samples: vec![sample(1), sample(2)],
        pace: Some(Pace { pause_s: 3.0, duration_s: 1.0, next_s: 2.0 }),
        ..Size::default()
    };
    let story = [
        Request::Began(began),
        Request::Report(report),
        Request::Spread(ebbtide_wire::Spread { phase: 1, osts: vec![0, 3], runs_ahead: true }),
        Request::Reading(ebbtide_wire::ServerReading {
            span_s: 1.0,
            loads: vec![ebbtide_wire::ServerLoad {
                job: Some(ebbtide_wire::ServerJob { name: "cp".into(), ..Default::default() }),
                usage: Some(ebbtide_wire::Usage {
                    write: Some(ebbtide_wire::Transfer { moved: 1 << 30, ..Default::default() }),
                    ..ebbtide_wire::Usage::named("fs")
                }),
                ..Default::default()
            }],
            ..Default::default()
        }),
        Request::Size(size),
        Request::Totals(Totals {
            bytes_written: moved,
            ranks: 2,
            nodes: 2,
            time_left_s: Some(1e4),
            ..Totals::default()
        }),
        Request::Report(Report { moved: 2 * moved, stored: 2 * stored, ..report }),
        Request::Log(log),
        Request::Resize(Resize { job: "job1".into(), size: 3, at: 0 }),
        Request::Switch(Switch { sharing: Some("exclusive".into()), ..Switch::default() }),
        Request::Ended(Ended { phase: 1, bytes: 2 * moved }),
    ];
    let frames = story.map(Request::into_frame);
    let each =
        frames.iter().flat_map(|it| (0..CLIENTS).flat_map(|who| record(128 + who, &it[4..])));
    let all = Vec::from_iter(each);
    [1, 66, 140].map(|first| [&[first], &all[..]].concat()).into()
}

fn agent_core(now: Seconds, job: &Job, outbox: &Outbox) -> AgentCore<Outbox> {
    let mut agent = AgentCore::new(JobInfo::default(), Default::default());
    agent.started(now);
    agent.connected(
        now,
        job,
        outbox.clone(),
        Welcome { directories: vec!["/fs".into()], ..Welcome::default() },
    );
    agent
}

fn step(agent: &mut AgentCore<Outbox>, now: Seconds, job: &Job) {
    agent.step(now, job, &Sleepers);
    assert!(job.lease_until.load(SeqCst) <= (now + LEASE).nanos(), "the lease is too long");
}

pub fn replies(bytes: &[u8]) {
    let job = JobMemory::anonymous().expect("there is memory");
    let mut agent = agent_core(Seconds(100.0), &job, &Outbox::default());
    job.thread_counters[1].tid.store(1, SeqCst);
    for (mebibytes, now, body) in records(bytes) {
        job.thread_counters[1].moved.fetch_add(u64::from(mebibytes) << 20, SeqCst);
        step(&mut agent, now, &job);
        let frame = [&(body.len() as u32).to_be_bytes(), body].concat();
        Reply::read_from(&mut &*frame).into_iter().for_each(|reply| agent.heard(now, &job, reply));
    }
}

pub fn reply_seeds() -> Vec<Vec<u8>> {
    let (problem, plan) = super::files::small_plan();
    let table = ebbtide_core::periodic::Timetable::new(
        &problem.jobs[0],
        plan.period,
        &plan.instances[0],
        Seconds::ZERO,
    );
    let terms = Terms { phase: 1, limit: Some(1e6), flush: true, age_ms: 5, ..Terms::default() };
    let story = [
        Reply::Terms(terms),
        Reply::Renew(()),
        Reply::Order(SizeOrder { serial: 1, size: 2, work_s: Some(1.0), ..SizeOrder::default() }),
        Reply::Slots(Slots {
            serial: 1,
            targets: vec!["/fs".into()],
            ..Slots::of(&table, Seconds::ZERO)
        }),
        Reply::Renew(()),
        Reply::Pong(()),
        Reply::Welcome(Welcome { directories: vec!["/other".into()], ..Welcome::default() }),
    ];
    vec![story.into_iter().flat_map(|reply| record(128 + 9, &reply.into_frame()[4..])).collect()]
}

/// What the agent makes of the scribbles goes on to a daemon, and its replies come back.
pub fn memory(bytes: &[u8]) {
    let Some((first, bytes)) = bytes.split_first() else { return };
    let (dir, outbox, mut now) = (super::scratch(), Outbox::default(), Seconds(100.0));
    let job = JobMemory::create(&dir.path().join("job")).expect("there is room");
    let file =
        std::fs::File::options().write(true).open(dir.path().join("job")).expect("it is there");
    let (mut agent, mut clients) = (agent_core(now, &job, &outbox), daemon(now, config(*first)));
    join(&mut clients, now, 0);
    for (place, at, body) in records(bytes) {
        now = at;
        if let Some((word, body)) = body.split_first() {
            let offset = PLACES[usize::from(place) % PLACES.len()] + 4 * usize::from(*word);
            file.write_all_at(body, offset as u64).expect("it is inside the file");
        }
        step(&mut agent, now, &job);
        for request in outbox.frames().filter_map(|frame| Request::from_body(&frame[4..]).ok()) {
            clients.request(now, ClientId(0), request);
        }
        settle(&mut clients, now).into_iter().for_each(|reply| agent.heard(now, &job, reply));
    }
    agent.finish(now, &job, None);
    check_that_nothing_is_left(clients, now);
}

pub fn memory_seeds() -> Vec<Vec<u8>> {
    let scribble = |place: u8, offset: usize, words: &[u32]| {
        let body =
            [(offset / 4) as u8].into_iter().chain(words.iter().flat_map(|it| it.to_le_bytes()));
        record(128 + place, &Vec::from_iter(body))
    };
    let thread_counter =
        |moved| scribble(2, 0, &[1, 1, 2, 0, 1 << 20, 0, moved, 0, moved, 0, 5, 23, 9, 0]);
    let story = [
        vec![1],
        scribble(0, offset_of!(Job, thread_counters_used), &[CHANNELS as u32 + 2, 2]),
        scribble(7, 0, &[1, 2, 2, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9, 0, 1 << 24, 0]),
        scribble(3, 0, &[1, 1, 7, 1, 2, 3, 1]),
        scribble(4, 32, &[9 << 20, 0, 0, 0, 9 << 20, 0, 1]),
        thread_counter(9 << 20),
        thread_counter(99 << 20),
        scribble(3, 8, &[0, 0, 0, 0]),
        scribble(2, 16, &[0]),
        record(192, &[]),
        thread_counter(199 << 20),
    ];
    vec![story.concat()]
}
