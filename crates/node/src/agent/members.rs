//! The `run`s that an agent answers to: one, or one for each rank that a launcher has started.
//!
//! Each has a stream, on which it sends [`ToAgent`]s and hears [`FromAgent`]s, one JSON object a line. The
//! last to leave gets the job's account.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread;

use ebbtide_core::Seconds;

use super::{FromAgent, JobResult, MOST_PHASES, ToAgent, local_ranks};

pub enum Change {
    Joined(u64, UnixStream),
    Said(u64, ToAgent),
    Left(u64),
}

/// Standard input is the one member's stream or, if `is_shared`, a socket on which members call.
pub fn listen(is_shared: bool, post: impl Fn(Change) + Clone + Send + 'static) -> io::Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    let attend = move |id: u64, stream: UnixStream| -> io::Result<()> {
        let (post, lines) = (post.clone(), BufReader::new(stream.try_clone()?).lines());
        let hear = move || {
            post(Change::Joined(id, stream));
            let words = lines.map_while(Result::ok).flat_map(|line| serde_json::from_str(&line));
            words.for_each(|word| post(Change::Said(id, word)));
            post(Change::Left(id));
        };
        thread::Builder::new().stack_size(128 << 10).spawn(hear).map(drop)
    };
    if !is_shared {
        return attend(0, socket.into());
    }
    let accept = move || {
        for (stream, id) in UnixListener::from(socket).incoming().zip(0..) {
            match stream {
                // One that is turned away becomes a job of its own.
                Ok(stream) => drop(local_ranks::is_own_user(&stream).then(|| attend(id, stream))),
                Err(_) => thread::sleep(Seconds(0.05).duration()),
            }
        }
    };
    thread::Builder::new().spawn(accept).map(drop)
}

#[derive(Default)]
pub struct Members {
    pub job_result: JobResult,
    /// Their commands' processes.
    pub commands: BTreeMap<u64, u32>,
    pub is_ready: bool,
    memory: PathBuf,
    is_shared: bool,
    streams: BTreeMap<u64, UnixStream>,
    /// The one that has left last, once all have.
    last: Option<UnixStream>,
    /// For the first to join, and for the last to leave.
    early: Vec<FromAgent>,
    account: Vec<FromAgent>,
}

fn send(mut stream: &UnixStream, note: &FromAgent) {
    // With `run` gone there is nobody to tell, and its stream will say so.
    let _ = serde_json::to_string(note).map(|line| stream.write_all((line + "\n").as_bytes()));
}

impl Members {
    pub fn new(memory: PathBuf, is_shared: bool) -> Self {
        Self { memory, is_shared, ..Self::default() }
    }

    pub fn have_all_left(&self) -> bool {
        self.last.is_some()
    }

    pub fn take(&mut self, change: Change) {
        match change {
            // Too late: it will start the job anew.
            Change::Joined(..) if self.have_all_left() => {}
            Change::Joined(id, stream) => {
                send(&stream, &FromAgent::Memory(self.memory.clone()));
                let ready = self.is_ready.then_some(FromAgent::Ready);
                self.early.drain(..).chain(ready).for_each(|note| send(&stream, &note));
                self.streams.insert(id, stream);
            }
            Change::Said(id, ToAgent::Started { pid, at_s }) => {
                self.commands.insert(id, pid);
                self.job_result.started_s.get_or_insert(at_s);
            }
            Change::Said(_, ToAgent::Ended { exit_code, counters }) => {
                self.job_result.is_exit_known = true;
                self.job_result.counters = self.job_result.counters + counters;
                if self.job_result.exit_code == 0 {
                    self.job_result.exit_code = exit_code;
                }
            }
            Change::Said(_, ToAgent::Plan(_)) => self.get_ready(),
            Change::Left(id) => {
                self.commands.remove(&id);
                match self.streams.remove(&id) {
                    Some(stream) if self.streams.is_empty() => self.last = Some(stream),
                    Some(stream) => send(&stream, &FromAgent::Bye),
                    None => {}
                }
            }
        }
    }

    pub fn get_ready(&mut self) {
        if !std::mem::replace(&mut self.is_ready, true) {
            self.streams.values().for_each(|stream| send(stream, &FromAgent::Ready));
        }
    }

    /// To one member, so that the user hears it once.
    pub fn tell(&mut self, note: FromAgent) {
        match self.streams.values().next().or(self.last.as_ref()) {
            Some(stream) => send(stream, &note),
            None => self.early.push(note),
        }
    }

    /// A lone member hears at once, so that it keeps what it has heard if the agent dies.
    pub fn record(&mut self, note: FromAgent) {
        if !self.is_shared {
            self.tell(note);
        } else if self.account.len() < 2 * MOST_PHASES {
            self.account.push(note);
        }
    }

    pub fn finish(self) {
        let Some(last) = &self.last else { return };
        self.account
            .into_iter()
            .chain([FromAgent::Done(self.job_result)])
            .for_each(|note| send(last, &note));
    }
}
