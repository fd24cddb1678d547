//! The protocol between clients and the daemon: Protocol Buffers, each message after its length as
//! four big-endian bytes. A client opens with [`Hello`], and the daemon answers with [`Welcome`] or
//! a refusal. Fields may be added within a version, since readers skip those that they don't know.
#![forbid(unsafe_code)]

mod caches;
mod history;
mod losses;
mod plans;
mod sizes;
pub mod status;

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use ebbtide_core::Seconds;
pub use plans::{
    Excuse, KEPT_PHASES, Log, LoggedPhase, REMEMBERED_PHASES, Slot, Slots, direction, logs_of,
    target_mark,
};
use prost::{Enumeration, Message, Oneof};
use serde::{Deserialize, Serialize};
pub use sizes::{
    Answer, MOST_RANKS, MOST_SAMPLES, Pace, Resize, Seat, Size, SizeOrder, SizeSample, Switch,
    Tenure,
};

pub use crate::caches::{Caching, ClientCache, MountFacts, Permits};
pub use crate::history::{Page, PastJob, Query};
pub use crate::losses::{GaveUp, Loss, Losses, Reason};
use crate::status::{Status, Times};

pub const VERSION: u32 = 1;
pub const LARGEST_REQUEST: usize = 16 << 10;
pub const LARGEST_REPLY: usize = 32 << 20;
pub const LONGEST_NAME: usize = 256;
/// That a job may declare.
pub const MOST_TARGETS: usize = 128;
/// Each is a set of targets and a direction. An agent has no more channels than this.
pub const MOST_STREAMS: usize = 66;

/// An agent obeys its grants for this long after the daemon's last word.
pub const LEASE: Seconds = Seconds(1.5);
/// A phase whose agent has said nothing for this long loses its turn.
pub const SILENCE: Seconds = Seconds(1.0);
/// An agent on another host that has said nothing for this long is taken to be gone.
pub const SILENT_FOR: std::time::Duration = std::time::Duration::from_secs(10);
/// An agent reports on an open phase at least this often.
pub const SLOWEST_REPORT: Seconds = Seconds(0.25);

#[derive(Clone, PartialEq, Message)]
struct RequestFrame {
    #[prost(oneof = "Request", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14")]
    request: Option<Request>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Request {
    #[prost(message, tag = "1")]
    Hello(Hello),
    #[prost(message, tag = "2")]
    Began(Began),
    #[prost(message, tag = "3")]
    Report(Report),
    #[prost(message, tag = "4")]
    Ended(Ended),
    #[prost(message, tag = "5")]
    Totals(Totals),
    #[prost(message, tag = "6")]
    Status(()),
    /// Asks a private daemon to make way for `serve`.
    #[prost(message, tag = "7")]
    Retire(()),
    #[prost(message, tag = "8")]
    Log(Log),
    #[prost(message, tag = "9")]
    Excuse(Excuse),
    #[prost(message, tag = "10")]
    History(Query),
    #[prost(message, tag = "11")]
    Size(Size),
    #[prost(message, tag = "12")]
    Resize(Resize),
    #[prost(message, tag = "13")]
    Switch(Switch),
    #[prost(message, tag = "14")]
    Ping(()),
}

#[derive(Clone, PartialEq, Message)]
pub struct Hello {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// Present when the client is a job's agent.
    #[prost(message, optional, tag = "2")]
    pub job: Option<JobInfo>,
}

#[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
pub struct JobInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// Tells this run from others, when it connects again.
    #[prost(fixed64, tag = "3")]
    pub token: u64,
    /// Of the command line, for a job that was given no name.
    #[prost(fixed64, tag = "4")]
    pub command_hash: u64,
    /// Agents of one user that give the same key are one job. With none, it has only this agent.
    #[prost(string, tag = "5")]
    pub key: String,
    #[prost(string, tag = "6")]
    pub host: String,
    /// On which it takes other agents of its job; zero if it takes none.
    #[prost(uint32, tag = "7")]
    pub relay_port: u32,
    /// It could not reach the agent that it was sent to.
    #[prost(bool, tag = "8")]
    pub is_direct: bool,
    #[prost(uint64, optional, tag = "9")]
    pub slurm_job_id: Option<u64>,
}

impl JobInfo {
    /// Where the agent takes others, if it has called from this address.
    pub fn relay_at(&self, peer: Option<IpAddr>) -> Option<String> {
        let port = u16::try_from(self.relay_port).ok().filter(|port| *port != 0)?;
        Some(SocketAddr::new(peer?.to_canonical(), port).to_string())
    }
}

/// Another agent of the job, and the key by which they know each other.
#[derive(Clone, PartialEq, Message)]
pub struct Redirect {
    #[prost(string, tag = "1")]
    pub address: String,
    #[prost(bytes, tag = "2")]
    pub key: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Began {
    /// The agent's number for this phase.
    #[prost(uint64, tag = "1")]
    pub phase: u64,
    /// A configured directory, or a mount point.
    #[prost(string, tag = "2")]
    pub target: String,
    #[prost(bool, tag = "3")]
    pub writes: bool,
    /// Further targets that the job has declared. The phase is spread evenly over all of them. A
    /// name that doesn't start with `/` is a label of the user's own.
    #[prost(string, repeated, tag = "4")]
    pub more_targets: Vec<String>,
    /// The phase's size, if the job has stated it.
    #[prost(uint64, optional, tag = "5")]
    pub bytes: Option<u64>,
    /// Already, under a timetable or an earlier daemon.
    #[prost(uint64, tag = "6")]
    pub wait_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Activity {
    /// Wants no bandwidth for now.
    Idle = 0,
    Moving = 1,
    /// Some thread stands at the gate.
    Waiting = 2,
    /// Storage is working off a backlog, at a speed that cannot be seen.
    Syncing = 3,
}

/// Byte counts run from the start of the phase; rates are in bytes per second.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Report {
    #[prost(uint64, tag = "1")]
    pub phase: u64,
    #[prost(enumeration = "Activity", tag = "2")]
    pub activity: i32,
    #[prost(uint64, tag = "3")]
    pub moved: u64,
    /// The part of `moved` that reached storage.
    #[prost(uint64, tag = "4")]
    pub stored: u64,
    #[prost(uint64, tag = "5")]
    pub in_flight: u64,
    /// Threads moving data or waiting to.
    #[prost(uint32, tag = "6")]
    pub processes: u32,
    /// At which bytes reach storage.
    #[prost(double, tag = "7")]
    pub rate: f64,
    /// The rate that the job would reach if storage took no time. May be infinite.
    #[prost(double, tag = "8")]
    pub potential: f64,
    /// Storage serves this phase, rather than the page cache.
    #[prost(bool, tag = "9")]
    pub on_storage: bool,
    /// The job has been told to end, and obeys no grant.
    #[prost(bool, tag = "10")]
    pub unhindered: bool,
    /// By MPI-IO calls so far. More may follow in the same phase.
    #[prost(uint64, tag = "11")]
    pub announced: u64,
    /// The whole phase's size, as given through `ebbtide.h`; zero if it was not.
    #[prost(uint64, tag = "12")]
    pub stated: u64,
    /// Numbers the job's questions about its turn. The terms that answer one repeat its number.
    #[prost(uint32, tag = "13")]
    pub asked: u32,
    /// The job wants the turn for a step that has not begun to move.
    #[prost(bool, tag = "14")]
    pub asking: bool,
    /// The job is in a step that it would rather not have interrupted.
    #[prost(bool, tag = "15")]
    pub unbroken: bool,
    /// What the agent has measured of the mount.
    #[prost(message, optional, tag = "16")]
    pub mount: Option<MountFacts>,
    /// A client may have a cache of its own that holds some of `stored`.
    #[prost(bool, tag = "17")]
    pub is_unverified: bool,
    /// The longest time over which a thread took its part of `rate`. Zero if it is not known.
    #[prost(float, tag = "18")]
    pub cycle_s: f32,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Ended {
    #[prost(uint64, tag = "1")]
    pub phase: u64,
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Totals {
    #[prost(uint64, tag = "1")]
    pub bytes_written: u64,
    #[prost(uint64, tag = "2")]
    pub bytes_read: u64,
    #[prost(uint64, tag = "3")]
    pub wait_ns: u64,
    #[prost(uint32, tag = "4")]
    pub ranks: u32,
    #[prost(message, optional, tag = "5")]
    pub times: Option<Times>,
    #[prost(message, optional, tag = "6")]
    pub last_period: Option<Times>,
    /// Zero for one.
    #[prost(uint32, tag = "7")]
    pub nodes: u32,
    /// Until the batch system ends the job.
    #[prost(double, optional, tag = "8")]
    pub time_left_s: Option<f64>,
}

#[derive(Clone, PartialEq, Message)]
struct ReplyFrame {
    #[prost(oneof = "Reply", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13")]
    reply: Option<Reply>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Reply {
    #[prost(message, tag = "1")]
    Welcome(Welcome),
    /// Why the daemon is closing the connection.
    #[prost(string, tag = "2")]
    Refused(String),
    #[prost(message, tag = "3")]
    Terms(Terms),
    /// Extends the lease, as any other reply does.
    #[prost(message, tag = "4")]
    Renew(()),
    #[prost(message, tag = "5")]
    Status(Box<Status>),
    #[prost(message, tag = "6")]
    Slots(Slots),
    #[prost(message, tag = "7")]
    History(Page),
    #[prost(message, tag = "8")]
    Order(SizeOrder),
    #[prost(message, tag = "9")]
    Answer(Answer),
    /// Shows that the daemon is there, and extends no lease.
    #[prost(message, tag = "10")]
    Pong(()),
    /// In the place of a welcome.
    #[prost(message, tag = "11")]
    Redirect(Redirect),
    #[prost(message, tag = "12")]
    Losses(Losses),
    /// They have changed since the welcome.
    #[prost(message, tag = "13")]
    Permits(Permits),
}

#[derive(Clone, PartialEq, Message)]
pub struct Welcome {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// With none, every disk-backed or network file system is scheduled.
    #[prost(string, repeated, tag = "2")]
    pub directories: Vec<String>,
    /// For a job that may have several agents.
    #[prost(bytes, tag = "3")]
    pub key: Vec<u8>,
    /// It serves one user on one host.
    #[prost(bool, tag = "4")]
    pub private: bool,
    #[prost(message, optional, tag = "5")]
    pub permits: Option<Permits>,
}

/// How a phase is to go on. A phase starts with the default: open, unflushed and calm.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Terms {
    #[prost(uint64, tag = "1")]
    pub phase: u64,
    /// In bytes per second. Absent for an open grant, and zero for a hold.
    #[prost(double, optional, tag = "2")]
    pub limit: Option<f64>,
    /// Write back at once what is written, unless `caching` spares cached writes.
    #[prost(bool, tag = "3")]
    pub flush: bool,
    /// Others want the same storage, so report briskly.
    #[prost(bool, tag = "4")]
    pub contended: bool,
    #[prost(uint32, tag = "5")]
    pub answered: u32,
    /// From another agent: how long ago the daemon last spoke. The lease runs from then.
    #[prost(uint32, tag = "6")]
    pub age_ms: u32,
    /// Beside a limit: the agent lifts it by itself once the phase has waited this long in all.
    #[prost(double, optional, tag = "7")]
    pub max_wait_s: Option<f64>,
    /// For a phase of writing. It stands until the next terms that have one, also between phases.
    #[prost(message, optional, tag = "8")]
    pub caching: Option<Caching>,
}

impl Terms {
    pub fn age(&self) -> Seconds {
        Seconds(f64::from(self.age_ms) / 1e3)
    }

    /// For a phase that has waited this long. The daemon lifts a limit in time too, but its word can
    /// be late, and a daemon that has taken over knows only part of the wait.
    pub fn after(self, waited: Seconds) -> Self {
        let is_overdue = self.max_wait_s.is_some_and(|most| waited.0 >= most);
        Self { limit: self.limit.filter(|_| !is_overdue), ..self }
    }
}

pub fn framed(message: &impl Message) -> Vec<u8> {
    let mut bytes = (message.encoded_len() as u32).to_be_bytes().to_vec();
    message.encode(&mut bytes).expect("a vector grows as needed");
    bytes
}

fn garbled(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("garbled message: {cause}"))
}

/// The length that a frame's first four bytes give.
pub fn frame_length(prefix: [u8; 4], largest: usize) -> io::Result<usize> {
    match u32::from_be_bytes(prefix) as usize {
        length if length <= largest => Ok(length),
        length => {
            Err(garbled(format_args!("it claims {length} bytes, and the limit is {largest}")))
        }
    }
}

fn read_body(stream: &mut impl Read, largest: usize) -> io::Result<Vec<u8>> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    let mut body = vec![0; frame_length(prefix, largest)?];
    stream.read_exact(&mut body).map(|()| body)
}

/// One that is no larger than a request.
pub fn read_message<M: Message + Default>(stream: &mut impl Read) -> io::Result<M> {
    M::decode(&*read_body(stream, LARGEST_REQUEST)?).map_err(garbled)
}

impl Request {
    pub fn read_from(stream: &mut impl Read) -> io::Result<Self> {
        Self::from_body(&read_body(stream, LARGEST_REQUEST)?)
    }

    pub fn into_frame(self) -> Vec<u8> {
        framed(&RequestFrame { request: Some(self) })
    }

    pub fn from_body(body: &[u8]) -> io::Result<Self> {
        let frame = RequestFrame::decode(body).map_err(garbled)?;
        match frame
            .request
            .ok_or_else(|| garbled("it is of no known kind, perhaps from a newer Ebbtide"))?
        {
            Self::Report(report)
                if !((0.0..1e18).contains(&report.rate)
                    && report.potential >= 0.0
                    && (0.0..1e9).contains(&report.cycle_s)) =>
            {
                Err(garbled("a rate is negative, absurd or not a number"))
            }
            Self::Report(Report { mount: Some(mount), .. }) if !mount.is_sound() => {
                Err(garbled("a mount's figures make no sense"))
            }
            Self::Log(log) if !log.is_sound() => Err(garbled("a phase's times make no sense")),
            Self::Size(size) if !size.is_sound() => Err(garbled("a job's sizes make no sense")),
            request => Ok(request),
        }
    }
}

impl Reply {
    /// The connection is to be closed after it.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Redirect(_))
    }

    pub fn into_frame(self) -> Vec<u8> {
        framed(&ReplyFrame { reply: Some(self) })
    }

    /// Kinds that only a newer daemon knows are passed over.
    pub fn read_from(stream: &mut impl Read) -> io::Result<Self> {
        loop {
            if let Some(reply) =
                ReplyFrame::decode(&*read_body(stream, LARGEST_REPLY)?).map_err(garbled)?.reply
            {
                return Ok(reply);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_keeps_its_bytes() {
        let hello = Request::Hello(Hello {
            version: 1,
            job: Some(JobInfo { name: "a".into(), pid: 7, ..JobInfo::default() }),
        });
        let frame = [0, 0, 0, 11, 10, 9, 8, 1, 18, 5, 10, 1, b'a', 16, 7];
        assert_eq!(hello.clone().into_frame(), frame);
        assert_eq!(Request::from_body(&frame[4..]).unwrap(), hello);
    }

    #[test]
    fn a_hold_differs_from_an_open_grant() {
        for limit in [None, Some(0.0)] {
            let reply = Reply::Terms(Terms { limit, ..Terms::default() });
            assert_eq!(Reply::read_from(&mut &*reply.clone().into_frame()).unwrap(), reply);
        }
    }

    #[test]
    fn numbers_that_would_poison_the_scheduler_are_refused() {
        for (rate, potential) in
            [(f64::NAN, 1.0), (f64::INFINITY, 1.0), (-1.0, 1.0), (1.0, f64::NAN)]
        {
            let frame =
                Request::Report(Report { rate, potential, ..Report::default() }).into_frame();
            assert!(Request::from_body(&frame[4..]).unwrap_err().to_string().contains("garbled"));
        }
    }
}
