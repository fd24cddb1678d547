//! An agent played by the test, so that a job can have a long past at once.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ebbtide_live::wire::*;

use crate::support::{MIB, Site};

pub struct StandIn(UnixStream, u64);

impl Site {
    pub fn stand_in(&self, name: &str) -> StandIn {
        self.stand_in_for(JobInfo { name: name.into(), ..JobInfo::default() })
    }

    pub fn stand_in_for(&self, job: JobInfo) -> StandIn {
        let mut agent = StandIn(self.connect(), 0);
        agent.0.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        agent.send(Request::Hello(Hello { version: VERSION, job: Some(job) }));
        assert!(matches!(agent.hear(), Reply::Welcome(_)));
        agent
    }

    /// A job that has written 100 MiB to storage eight times, after this much computing each time.
    pub fn veteran(&self, name: &str, compute: f64) -> StandIn {
        let (mut agent, target) =
            (self.stand_in(name), self.harness.data().to_str().unwrap().into());
        agent.send(Request::Began(Began { phase: 1, target, writes: true, ..Began::default() }));
        agent.send(Request::Report(Report { phase: 1, on_storage: true, ..Report::default() }));
        agent.send(Request::Ended(Ended { phase: 1, bytes: 100 * MIB }));
        agent.log(8, compute, 100 * MIB);
        agent
    }
}

impl StandIn {
    pub fn send(&mut self, request: Request) {
        self.0.write_all(&request.into_frame()).unwrap();
    }

    pub fn hear(&mut self) -> Reply {
        Reply::read_from(&mut self.0).unwrap()
    }

    /// Reports a second of this many `stat` calls in one directory, each of this many milliseconds.
    pub fn stats(&mut self, directory: &std::path::Path, calls: u64, latency_ms: f64) {
        let (kind, time) = (CallKind::Stat.into(), calls as f64 * latency_ms / 1e3);
        let usage = Some(Usage {
            calls: vec![CallTotals {
                kind,
                calls,
                server_calls: calls,
                server_s: time,
                thread_s: time,
                job_s: time.min(1.0),
            }],
            directories: vec![Directory { path: directory.to_str().unwrap().into(), calls }],
            ..Usage::named(directory.parent().unwrap().to_str().unwrap())
        });
        self.send(Request::Usage(
            UsageReport { total: usage.clone(), recent: usage, span_s: 1.0, programs: Vec::new() }
                .into(),
        ));
    }

    /// Replaces its past with phases of a second each, the last of which has just ended.
    pub fn log(&mut self, count: u32, compute: f64, bytes: u64) {
        let end = |number| f64::from(number) * (compute + 1.0);
        let phase = |n| LoggedPhase {
            start_s: end(n) - 1.0,
            end_s: end(n),
            bytes,
            wait_s: 0.0,
            writes: true,
            ..LoggedPhase::default()
        };
        self.1 = count.into();
        let phases = (1..=count).map(phase).collect();
        self.send(Request::Log(Log { age_s: end(count), phases, ..Log::default() }));
    }

    /// Returns once the daemon has taken it in.
    pub fn leave(mut self) {
        self.send(Request::Log(Log {
            earlier: self.1,
            exit_code: Some(0),
            is_last: true,
            ..Log::default()
        }));
        self.send(Request::Status(()));
        while !matches!(self.hear(), Reply::Status(_)) {}
    }
}
