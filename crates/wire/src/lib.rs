//! The messages between clients and the daemon, which are generated from `ebbtide.proto`, with their
//! framing and the checks on what arrives. It opens no socket.
#![forbid(unsafe_code)]

mod allowances;
mod caches;
mod diagnoses;
mod losses;
mod lustre;
mod owners;
mod plans;
mod sizes;
pub mod status;
mod usage;

mod messages {
    include!(concat!(env!("OUT_DIR"), "/ebbtide.rs"));
}

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

pub use allowances::{DEMANDS_EVERY, LEAST_BYTES_PER_S, LEAST_CALLS_PER_S, MOST_DEMANDS, Resource};
pub use diagnoses::Verdict;
use ebbtide_core::Seconds;
pub use lustre::{MOST_OSTS, MOST_PROGRAMS};
pub use messages::reply_frame::Reply;
pub use messages::request_frame::Request;
pub use messages::*;
pub use owners::{LONGEST_NODE_LIST, Link, Owned, expand_nodes};
pub use plans::{KEPT_PHASES, REMEMBERED_PHASES, direction, logs_of, target_mark};
use prost::Message;
pub use sizes::{MOST_RANKS, MOST_SAMPLES};
pub use usage::{CALL_KINDS, CallCounts, SIZE_CLASSES, SMALL_CLASSES, size_bound};

pub const VERSION: u32 = 1;
pub const LARGEST_REQUEST: usize = 16 << 10;
pub const LARGEST_REPLY: usize = 32 << 20;
pub const LONGEST_NAME: usize = 256;
/// That a welcome may list. Each one's path is shorter than `PATH_BYTES`.
pub const MOST_DIRECTORIES: usize = 32;
pub const PATH_BYTES: usize = 1016;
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
/// An agent reports its usage this often, while there is any.
pub const USAGE_EVERY: Seconds = Seconds(1.0);
/// An agent reports on an open phase at least this often.
pub const SLOWEST_REPORT: Seconds = Seconds(0.25);

impl JobInfo {
    /// Where the agent takes others, if it has called from this address.
    pub fn relay_at(&self, peer: Option<IpAddr>) -> Option<String> {
        let port = u16::try_from(self.relay_port).ok().filter(|port| *port != 0)?;
        Some(SocketAddr::new(peer?.to_canonical(), port).to_string())
    }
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
            Self::Report(Report { due_in_s: Some(due), .. }) if due.is_nan() => {
                Err(garbled("a drain's deadline is not a number"))
            }
            Self::Report(Report { mount: Some(mount), .. }) if !mount.is_sound() => {
                Err(garbled("a mount's figures make no sense"))
            }
            Self::Log(log) if !log.is_sound() => Err(garbled("a phase's times make no sense")),
            Self::Size(size) if !size.is_sound() => Err(garbled("a job's sizes make no sense")),
            Self::Usage(report) if !report.is_sound() => {
                Err(garbled("a job's usage makes no sense"))
            }
            Self::Demands(demands) if !demands.is_sound() => {
                Err(garbled("a job's demands make no sense"))
            }
            Self::Spread(spread) if !spread.is_sound() => {
                Err(garbled("a phase's OSTs make no sense"))
            }
            Self::Reading(reading) if !reading.is_sound() => {
                Err(garbled("a server's reading makes no sense"))
            }
            request => Ok(request),
        }
    }
}

impl Reply {
    /// To a command, with why it was not done if it was not.
    pub fn answer(refusal: Option<String>) -> Self {
        Self::Answer(Answer { refusal, ..Answer::default() })
    }

    /// The connection is to be closed after it.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Redirect(_))
    }

    /// How long before it came the daemon is known to have spoken. A lease runs from then.
    pub fn age(&self) -> Seconds {
        match self {
            Self::Terms(terms) => terms.age(),
            // Another agent of the job may have sent these by itself, with no daemon there.
            Self::Slots(slots) if slots.slots.is_empty() => Seconds::UNLIMITED,
            Self::Permits(_) | Self::Allowances(_) | Self::Clearance(_) => Seconds::UNLIMITED,
            _ => Seconds::ZERO,
        }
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
        let is_taken = |due| {
            let report = Report { due_in_s: Some(due), ..Report::default() };
            Request::from_body(&Request::Report(report).into_frame()[4..]).is_ok()
        };
        assert_eq!([-1.0, f32::INFINITY, f32::NAN].map(is_taken), [true, true, false]);
    }
}
