//! A synthetic job: processes that compute (by sleeping) and then write or read a file each.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;

use anyhow::{Context, bail, ensure};
use clap::{Args, value_parser};
use ebbtide_core::{Bytes, Rate, Seconds};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::block::{ALIGNMENT, Block};

const LARGEST_BLOCK: Bytes = Bytes((1u64 << 30) as f64);
/// A job with a node bandwidth may catch up by this much, as queues along the way would let it.
const NETWORK_BUFFER: Seconds = Seconds(0.02);

#[derive(Args, Clone, Debug)]
pub struct Workload {
    /// Where the files go
    pub dir: PathBuf,
    /// Files are named NAME.0, NAME.1, ... [default: workload-PID]
    #[arg(long)]
    pub name: Option<String>,
    /// Processes, each with a file of its own
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..=4096))]
    pub processes: u32,
    /// Bytes in each phase, over all processes
    #[arg(long, default_value = "64MiB", value_parser = Bytes::positive)]
    pub size: Bytes,
    #[arg(long, default_value = "1", value_parser = value_parser!(u32).range(1..=1_000_000))]
    /// How many bursts to make
    pub phases: u32,
    /// Time before the first phase
    #[arg(long, default_value = "0s")]
    pub delay: Seconds,
    /// Time between one phase's end and the next one's start
    #[arg(long, default_value = "1s")]
    pub compute: Seconds,
    /// Start phases by the clock instead, this far apart
    #[arg(long, conflicts_with = "compute", value_parser = Seconds::positive)]
    pub period: Option<Seconds>,
    /// Bytes in each call
    #[arg(long, default_value = "1MiB", value_parser = Bytes::positive)]
    pub block: Bytes,
    /// Pause after each call, so that the job would reach this rate on instant storage
    #[arg(long, value_parser = Rate::positive)]
    pub rate: Option<Rate>,
    /// Move no faster than this, as a job behind a network would
    #[arg(long, value_name = "RATE", value_parser = Rate::positive)]
    pub node_bandwidth: Option<Rate>,
    /// Read files that an earlier run left with --keep
    #[arg(long, requires = "name")]
    pub read: bool,
    /// Bypass the page cache with O_DIRECT
    #[arg(long)]
    pub direct: bool,
    /// End each phase with fsync
    #[arg(long)]
    pub fsync: bool,
    /// Open each file anew for each phase, and end the phase by closing it
    #[arg(long)]
    pub close: bool,
    /// Drop each file from the page cache before reading it
    #[arg(long, requires = "read")]
    pub cold: bool,
    /// Leave the files behind
    #[arg(long)]
    pub keep: bool,
    /// The moment on the monotonic clock that times count from, so that jobs can start together
    #[arg(long, hide = true)]
    pub origin: Option<f64>,
    /// Be the process that handles this file
    #[arg(long, hide = true)]
    pub worker: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timings {
    pub io_time_s: f64,
    pub phases: Vec<PhaseTiming>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PhaseTiming {
    pub start_s: f64,
    pub end_s: f64,
    pub bytes: u64,
}

pub fn clock() -> Seconds {
    let now = clock_gettime(ClockId::Monotonic);
    Seconds(now.tv_sec as f64 + now.tv_nsec as f64 / 1e9)
}

/// Dropping it ends the process, and then removes the file unless that is to stay.
struct Worker {
    process: Child,
    remove: Option<PathBuf>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = self.remove.as_ref().map(fs::remove_file);
    }
}

impl Workload {
    fn bytes_each(&self) -> u64 {
        let bytes = (self.size.0 / f64::from(self.processes)) as u64;
        if self.direct { bytes.next_multiple_of(ALIGNMENT as u64) } else { bytes }
    }

    /// `again` makes a command that runs this same workload; `--worker` is added to it.
    pub fn run(&self, again: impl Fn() -> Command) -> anyhow::Result<Timings> {
        ensure!(self.dir.is_dir(), "{:?} is not a directory", self.dir);
        ensure!(
            (Bytes(1.0)..=LARGEST_BLOCK).contains(&self.block),
            "--block must be from 1 B to {LARGEST_BLOCK}"
        );
        ensure!(
            !self.direct || (self.block.0 as usize).is_multiple_of(ALIGNMENT),
            "with --direct, --block must be a multiple of 4 KiB"
        );
        let name = self.name.clone().unwrap_or_else(|| format!("workload-{}", std::process::id()));
        let mut workers = Vec::new();
        for index in 0..self.processes {
            let path = self.dir.join(format!("{name}.{index}"));
            ensure!(
                self.read || self.keep || !path.exists(),
                "{path:?} exists; remove it, or pass --keep to overwrite it"
            );
            let process = again()
                .arg("--worker")
                .arg(&path)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn();
            workers.push(Worker {
                process: process.context("cannot start a worker")?,
                remove: (!self.keep && !self.read).then_some(path),
            });
        }
        hear_from_all(&mut workers)?;

        let origin = self.origin.map_or_else(clock, Seconds);
        let mut next = origin + self.delay;
        let mut phases = Vec::new();
        for _ in 0..self.phases {
            sleep((next - clock()).duration());
            let start = clock();
            for worker in &mut workers {
                writeln!(worker.process.stdin.as_mut().expect("it is piped"))
                    .context("a worker died")?;
            }
            hear_from_all(&mut workers)?;
            let end = clock();
            phases.push(PhaseTiming {
                start_s: (start - origin).0,
                end_s: (end - origin).0,
                bytes: self.bytes_each() * u64::from(self.processes),
            });
            next = self.period.map_or(end + self.compute, |period| next + period);
        }
        Ok(Timings {
            io_time_s: phases.iter().map(|phase| phase.end_s - phase.start_s).sum(),
            phases,
        })
    }

    /// Does a phase for each line of standard input, and answers with an empty line or an error.
    pub fn work(&self, path: &std::path::Path) -> io::Result<()> {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        let mut block = Block::new(self.block.0 as usize);
        let buffer = block.bytes();

        let mut options = File::options();
        options.read(self.read).write(!self.read).create(!self.read).truncate(!self.read);
        let opened = options.custom_flags(if self.direct { libc::O_DIRECT } else { 0 }).open(path);
        options.truncate(false);
        let answer = |result: io::Result<()>| {
            writeln!(
                io::stdout(),
                "{}",
                result.err().map_or(String::new(), |error| format!("{path:?}: {error}"))
            )
        };
        let mut kept = match opened {
            Ok(file) => Some(file),
            Err(error) => return answer(Err(error)),
        };
        answer(Ok(()))?;
        let mut phase = || {
            let file = kept.take().map_or_else(|| options.open(path), Ok)?;
            self.one_phase(&file, buffer)?;
            if self.close {
                return close(file);
            }
            kept = Some(file);
            Ok(())
        };
        io::stdin().lines().try_for_each(|_| answer(phase()))
    }

    fn one_phase(&self, file: &File, buffer: &mut [u8]) -> io::Result<()> {
        let (size, mut due_at) = (self.bytes_each(), clock());
        if self.cold {
            rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        for offset in (0..size).step_by(buffer.len()) {
            let length = buffer.len().min((size - offset) as usize);
            if self.read {
                file.read_exact_at(&mut buffer[..length], offset)?;
            } else {
                file.write_all_at(&buffer[..length], offset)?;
            }
            if let Some(rate) = self.node_bandwidth {
                due_at += Bytes(length as f64) / rate * f64::from(self.processes);
                due_at = due_at.max(clock() - NETWORK_BUFFER);
                sleep((due_at - clock()).duration());
            }
            if let Some(rate) = self.rate {
                sleep((Bytes(length as f64) / rate * f64::from(self.processes)).duration());
            }
        }
        if self.fsync { file.sync_all() } else { Ok(()) }
    }
}

/// Dropping a file would lose the error, which is how a network file system reports a failed write.
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn hear_from_all(workers: &mut [Worker]) -> anyhow::Result<()> {
    for worker in workers {
        let mut line = String::new();
        BufReader::new(worker.process.stdout.as_mut().expect("it is piped"))
            .read_line(&mut line)?;
        match line.as_str() {
            "\n" => {}
            "" => bail!("a worker died"),
            error => bail!("{}", error.trim_end()),
        }
    }
    Ok(())
}
