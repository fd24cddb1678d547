//! A Darshan 3.x log's container: its header, its job record, and its compressed regions.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use ebbtide_core::Seconds;
use flate2::{Decompress, FlushDecompress, Status};

use super::mounts::Mounts;
use crate::input::{self, Bounded};

const MAGIC: u64 = 6_567_223;
/// Of the job record, before the command line.
const METADATA: usize = 1024;
/// Of the job record, with the command line and the mount table.
const JOB_RECORD: usize = 4096;
const LONGEST_NAME: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    Posix,
    MpiIo,
    Stdio,
    Dxt,
    Heatmap,
}

#[derive(Clone, Copy)]
pub struct Order {
    is_big_endian: bool,
}

impl Order {
    /// The `index`th 64-bit word.
    pub fn word(self, bytes: &[u8], index: usize) -> u64 {
        let word = bytes[index * 8..][..8].try_into().expect("it has eight bytes");
        if self.is_big_endian { u64::from_be_bytes(word) } else { u64::from_le_bytes(word) }
    }

    /// Darshan writes −1 for a counter that it did not keep.
    pub fn count(self, bytes: &[u8], index: usize) -> u64 {
        (self.word(bytes, index) as i64).max(0) as u64
    }

    pub fn seconds(self, bytes: &[u8], index: usize) -> f64 {
        Some(f64::from_bits(self.word(bytes, index)))
            .filter(|it| (0.0..1e12).contains(it))
            .unwrap_or(0.0)
    }

    fn half(self, bytes: &[u8], offset: usize) -> u32 {
        let half = bytes[offset..][..4].try_into().expect("it has four bytes");
        if self.is_big_endian { u32::from_be_bytes(half) } else { u32::from_le_bytes(half) }
    }
}

#[derive(Clone, Debug)]
pub struct JobRecord {
    pub uid: u64,
    pub id: u64,
    pub processes: u32,
    pub start: Seconds,
    pub run_time: Seconds,
    /// Without its directory.
    pub program: String,
}

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub struct LogFile {
    source: Box<dyn Source>,
    /// The 41 of 3.41.
    pub minor: u32,
    pub order: Order,
    compression: u8,
    partial: u64,
    job: Range<u64>,
    names: Range<u64>,
    /// With each module's version.
    modules: Vec<(Range<u64>, u32)>,
}

pub type Region<'a> = BufReader<Bounded<'a>>;

pub fn damaged(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// The format that a Darshan log of any age begins with, such as `3.41`.
pub fn version(head: &[u8]) -> Option<&str> {
    let is_version = matches!(head, [b'1'..=b'9', b'.', b'0'..=b'9', b'0'..=b'9', 0, ..]);
    is_version.then(|| std::str::from_utf8(&head[..4]).expect("it is ASCII"))
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (mut source, mut header): (Box<dyn Source>, _) =
            (Box::new(File::open(path)?), Vec::new());
        source.by_ref().take(1328).read_to_end(&mut header)?;
        if input::is_compressed(&header) {
            let whole = input::whole(path)?;
            header = whole[..whole.len().min(1328)].into();
            source = Box::new(Cursor::new(whole));
        }
        let minor = match version(&header) {
            None if header.is_empty() => return Err(io::Error::other("it is empty")),
            None => return Err(io::Error::other("it is not a Darshan log")),
            Some(known @ ("3.00" | "3.10" | "3.20" | "3.21" | "3.41")) => {
                known[2..].parse().unwrap_or(0)
            }
            Some(other) => {
                return Err(io::Error::other(format!(
                    "it is a Darshan {}.x log, of format {other}; Ebbtide reads 3.00 to 3.41",
                    &other[..1]
                )));
            }
        };
        // The header's size, the word at which its map of regions starts, and its slots for modules.
        let (size, map, slots) = if minor >= 41 { (1328, 4, 64) } else { (360, 3, 16) };
        if header.len() < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut orders = [false, true].map(|is_big_endian| Order { is_big_endian }).into_iter();
        let order = orders.find(|order| order.word(&header, 1) == MAGIC);
        let order = order.ok_or_else(|| damaged("its magic number is wrong"))?;
        let length = source.seek(SeekFrom::End(0))?;
        let region = |slot: usize| {
            let [start, bytes] = [0, 1].map(|it| order.word(&header, map + 2 * slot + it));
            match start.checked_add(bytes) {
                _ if bytes == 0 => Ok(0..0),
                Some(end) if start >= size as u64 && end <= length => Ok(start..end),
                _ => Err(io::Error::other(
                    "it is cut short or damaged: a region lies outside the file",
                )),
            }
        };
        let version = |slot: usize| order.half(&header, size - 4 * slots + 4 * slot);
        let modules = (0..slots).map(|slot| Ok((region(slot + 1)?, version(slot))));
        let (names, modules) = (region(0)?, modules.collect::<io::Result<Vec<_>>>()?);
        let regions = modules.iter().map(|(region, _)| region).chain([&names]);
        let job_end =
            regions.filter(|it| !it.is_empty()).map(|it| it.start).min().unwrap_or(length);
        let partial =
            if minor >= 41 { order.word(&header, 3) } else { order.half(&header, 20).into() };
        let (compression, job) = (header[16], size as u64..job_end);
        Ok(Self { source, minor, order, compression, partial, job, names, modules })
    }

    /// Two modules have been put in ahead of the later ones since 3.10.
    fn slot(&self, module: Module) -> usize {
        let shift = usize::from(self.minor < 41) + usize::from(self.minor < 20);
        match module {
            Module::Posix => 1,
            Module::MpiIo => 2,
            Module::Stdio => 9 - shift,
            Module::Dxt => 10 - shift,
            Module::Heatmap => 15 - shift,
        }
    }

    /// Darshan ran out of room for the module's records.
    pub fn is_partial(&self, module: Module) -> bool {
        self.partial >> self.slot(module) & 1 == 1
    }

    /// The module's records and their version, if the log has it.
    pub fn module(&mut self, module: Module) -> io::Result<Option<(Region<'_>, u32)>> {
        let (region, version) = self.modules[self.slot(module)].clone();
        (!region.is_empty()).then(|| Ok((self.region(region)?, version))).transpose()
    }

    /// Calls `take` with each record's id and name.
    pub fn names(&mut self, mut take: impl FnMut(u64, &[u8])) -> io::Result<()> {
        let (order, has_lengths) = (self.order, self.minor == 0);
        let (mut names, mut name) = (self.region(self.names.clone())?, Vec::new());
        let mut head = vec![0; if has_lengths { 12 } else { 8 }];
        while !names.fill_buf()?.is_empty() {
            names.read_exact(&mut head)?;
            name.clear();
            if has_lengths {
                let length = LONGEST_NAME.min(order.half(&head, 8).into());
                names.by_ref().take(length).read_to_end(&mut name)?;
            } else {
                names.by_ref().take(LONGEST_NAME).read_until(0, &mut name)?;
            }
            take(order.word(&head, 0), name.strip_suffix(b"\0").unwrap_or(&name));
        }
        Ok(())
    }

    /// Its numbers and metadata, and then the command line with the mount table.
    fn job_record(&mut self) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let (fixed, mut record) = (if self.minor >= 41 { 56 } else { 40 } + METADATA, Vec::new());
        self.region(self.job.clone())?.take(JOB_RECORD as u64).read_to_end(&mut record)?;
        let rest = record.get(fixed..).ok_or(io::ErrorKind::UnexpectedEof)?;
        let text = rest.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        record.truncate(fixed);
        Ok((record, text))
    }

    pub fn mounts(&mut self) -> io::Result<Mounts> {
        let (fixed, text) = self.job_record()?;
        Ok(Mounts::of(&text, JOB_RECORD - fixed.len() - text.len()))
    }

    pub fn job(&mut self) -> io::Result<JobRecord> {
        let (order, has_nanos, (record, command)) =
            (self.order, self.minor >= 41, self.job_record()?);
        let words = (record.len() - METADATA) / 8;
        let program = command.split(|byte| b" \n".contains(byte)).next().unwrap_or_default();
        let program = program.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let at = |index: usize| order.word(&record, index) as i64 as f64;
        let (start, run_time) = match has_nanos {
            true => (at(1) + at(2) / 1e9, ((at(3) - at(1)) * 1e9 + at(4) - at(2)) / 1e9),
            false => (at(1), at(2) - at(1) + 1.0),
        };
        let processes = at(words - 2);
        if !((0.0..1e11).contains(&start)
            && (0.0..1e9).contains(&run_time)
            && (1.0..1e8).contains(&processes))
        {
            return Err(damaged("its job's times or count of processes cannot be true"));
        }
        Ok(JobRecord {
            uid: order.word(&record, 0),
            id: order.count(&record, words - 1),
            processes: processes as u32,
            start: Seconds(start),
            run_time: Seconds(run_time),
            program: String::from_utf8_lossy(program).into_owned(),
        })
    }

    fn region(&mut self, region: Range<u64>) -> io::Result<Region<'_>> {
        self.source.seek(SeekFrom::Start(region.start))?;
        let (packed, compression) =
            (self.source.by_ref().take(region.end - region.start), self.compression);
        let reader = Bounded::new(packed, |source| {
            Ok(match compression {
                0 => Box::new(Streams { source, state: Decompress::new(true), is_between: true }),
                1 => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
                2 => Box::new(source),
                _ => return Err(damaged("its kind of compression is unknown")),
            })
        })?;
        Ok(BufReader::with_capacity(1 << 15, reader))
    }
}

/// A run of zlib streams, one from each process.
struct Streams<R> {
    source: R,
    state: Decompress,
    is_between: bool,
}

impl<R: BufRead> Read for Streams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let packed = self.source.fill_buf()?;
            if packed.is_empty() && self.is_between {
                return Ok(0);
            }
            let before = (self.state.total_in(), self.state.total_out());
            let status = self.state.decompress(packed, buffer, FlushDecompress::None);
            let status = status.map_err(|_| damaged("a region does not decompress"))?;
            let (taken, given) =
                (self.state.total_in() - before.0, self.state.total_out() - before.1);
            self.source.consume(taken as usize);
            self.is_between = status == Status::StreamEnd;
            if self.is_between {
                self.state.reset(true);
            } else if taken + given == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if given > 0 {
                return Ok(given as usize);
            }
        }
    }
}
