//! The file from which a backlog is brought back. It has a header, and then one record of JSON on each line.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, ensure};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::backlog::Record;
use crate::settings::Settings;

const VERSION: u32 = 1;
pub const NAME: &str = "journal";
/// This much is set aside beyond the end, so that what is pending can land when the local disk is full.
const RESERVE: u64 = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    version: u32,
    /// Tells whether the node has been restarted, and has lost what was only in its memory.
    pub boot: String,
    pub token: u64,
    /// On the wall clock.
    pub started_s: f64,
    /// As the board knows this node.
    pub node: String,
    pub settings: Settings,
}

pub struct Journal {
    file: File,
    header_bytes: u64,
    length: u64,
    /// Is called before and after each write, so that a trial can crash there.
    pub witness: Option<Box<dyn FnMut() + Send>>,
}

pub fn boot() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

impl Header {
    pub fn new(settings: Settings, node: &str, token: u64) -> Self {
        let node = format!(
            "{}-{:x}",
            node.replace(|it: char| !it.is_ascii_alphanumeric(), "_"),
            token >> 32
        );
        Self {
            version: VERSION,
            boot: boot(),
            token,
            started_s: ebbtide_host::wall_clock().0,
            node,
            settings,
        }
    }
}

impl Journal {
    pub fn create(dir: &Path, header: &Header) -> io::Result<Self> {
        let mut journal = Self {
            file: File::create_new(dir.join(NAME))?,
            header_bytes: 0,
            length: 0,
            witness: None,
        };
        journal.append(header)?;
        journal.header_bytes = journal.length;
        journal.reserve().map(|()| journal)
    }

    /// A last line that is cut short was never acted on.
    pub fn open(dir: &Path) -> anyhow::Result<(Self, Header, Vec<Record>)> {
        let path = dir.join(NAME);
        let read = || {
            let bytes = fs::read(&path)?;
            let whole =
                &bytes[..bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1)];
            let mut lines = whole.split_inclusive(|byte| *byte == b'\n');
            let first = lines.next().context("it is empty")?;
            let version =
                &serde_json::from_slice::<serde_json::Value>(first).context("line 1")?["version"];
            ensure!(
                *version == VERSION,
                "it has version {version}, and this Ebbtide reads version {VERSION}"
            );
            let records = lines.zip(2..).map(|(line, number)| {
                serde_json::from_slice(line).with_context(|| format!("line {number}"))
            });
            let (header, records) = (
                serde_json::from_slice(first).context("line 1")?,
                records.collect::<Result<_, _>>()?,
            );
            let (file, length) = (File::options().write(true).open(&path)?, whole.len() as u64);
            if whole.len() < bytes.len() {
                file.set_len(length)?;
            }
            Ok((
                Self { file, header_bytes: first.len() as u64, length, witness: None },
                header,
                records,
            ))
        };
        read().with_context(|| format!("cannot read the journal {path:?}"))
    }

    pub fn append(&mut self, record: &impl Serialize) -> io::Result<()> {
        let line = [serde_json::to_vec(record)?, vec![b'\n']].concat();
        self.witness.iter_mut().for_each(|witness| witness());
        // These go past the shim, which would count them as the job's.
        if rustix::io::pwrite(&self.file, &line, self.length)? < line.len() {
            rustix::fs::ftruncate(&self.file, self.length)?;
            return Err(Errno::NOSPC.into());
        }
        self.length += line.len() as u64;
        self.witness.iter_mut().for_each(|witness| witness());
        Ok(())
    }

    pub fn reserve(&self) -> io::Result<()> {
        match fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, RESERVE) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Forgets the records, once there are many. Returns whether it has.
    pub fn shorten(&mut self) -> bool {
        let is_done = self.length > RESERVE / 16
            && rustix::fs::ftruncate(&self.file, self.header_bytes).is_ok();
        self.length = if is_done { self.header_bytes } else { self.length };
        is_done
    }

    /// To sync it by.
    pub fn handle(&self) -> io::Result<OwnedFd> {
        self.file.try_clone().map(OwnedFd::from)
    }
}
