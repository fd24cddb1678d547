//! The text of Lustre's `job_stats`, from version 2.12 on. It is read by lines, since several versions are not
//! valid YAML and a table can be larger than memory.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

const LONGEST_LINE: u64 = 1 << 16;
/// What servers are asked. The first two are counted by object servers too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read,
    Write,
    Open,
    Close,
    Stat,
    Create,
    Remove,
    Rename,
    Change,
    Sync,
}

impl Operation {
    pub const ALL: [Self; 10] = [
        Self::Read,
        Self::Write,
        Self::Open,
        Self::Close,
        Self::Stat,
        Self::Create,
        Self::Remove,
        Self::Rename,
        Self::Change,
        Self::Sync,
    ];

    /// Of a metadata server's counter. The kinds of `rename` count the same requests again.
    fn of(counter: &str) -> Option<Self> {
        Some(match counter {
            "open" => Self::Open,
            "close" => Self::Close,
            "getattr" | "getxattr" | "statfs" => Self::Stat,
            "mknod" | "link" | "mkdir" => Self::Create,
            "unlink" | "rmdir" => Self::Remove,
            "rename" => Self::Rename,
            "setattr" | "setxattr" | "migrate" => Self::Change,
            "sync" => Self::Sync,
            _ => return None,
        })
    }
}

/// What one target has counted for one job id.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub id: String,
    /// As `lctl` names it. Without that, tables are told apart only by their place in the text.
    pub target: Option<String>,
    pub table: u32,
    pub line: u64,
    /// When it was made and last changed, in nanoseconds. Versions 2.15.0 and 2.15.1 count from the server's boot.
    pub started: Option<u64>,
    pub changed: Option<u64>,
    /// Bytes read, bytes written, and metadata operations.
    pub counts: [u64; 3],
    /// By operation, the requests and the microseconds that serving them took. Version 2.12 gives no times.
    pub requests: [[u64; 2]; Operation::ALL.len()],
    /// It has a line that cannot be read, or lacks one.
    pub is_damaged: bool,
}

/// From 2.15.2 on, an id with odd bytes is in quotes, and has each as `\xHH`.
fn id_of(text: &str) -> String {
    let Some(quoted) = text.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return text.into();
    };
    let mut parts = quoted.split("\\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part
            .split_at_checked(2)
            .and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)))
        {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend(b"\\x".iter().copied().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn nanoseconds(text: &str) -> Option<u64> {
    let number = text.split_whitespace().next()?;
    let (whole, part) = number.split_once('.').unwrap_or((number, "0"));
    whole
        .parse::<u64>()
        .ok()?
        .checked_mul(1_000_000_000)?
        .checked_add(format!("{part:0<9.9}").parse().ok()?)
}

/// Of a counter such as `{ samples: 3, unit: bytes, sum:12 }`.
fn field(counter: &str, name: &str) -> Option<u64> {
    let mut fields = counter.strip_prefix('{')?.strip_suffix('}')?.split(',');
    fields.find_map(|it| it.trim_start().strip_prefix(name)?.strip_prefix(':'))?.trim().parse().ok()
}

#[derive(Default)]
struct Draft {
    entry: Entry,
    has_bytes: [bool; 2],
    /// Object servers have some counters of the same names, but none for `open`.
    has_open: bool,
}

impl Draft {
    fn take(&mut self, key: &str, value: &str) -> Option<()> {
        let entry = &mut self.entry;
        match key {
            "snapshot_time" => entry.changed = Some(nanoseconds(value)?),
            "start_time" => entry.started = Some(nanoseconds(value)?),
            "read_bytes" | "write_bytes" => {
                let index = usize::from(key == "write_bytes");
                (entry.counts[index], self.has_bytes[index]) = (field(value, "sum")?, true);
                entry.requests[index][0] = field(value, "samples")?;
            }
            "read" | "write" => {
                entry.requests[usize::from(key == "write")][1] = field(value, "sum").unwrap_or(0)
            }
            _ => {
                let Some(operation) = Operation::of(key) else { return Some(()) };
                let (samples, [count, time]) =
                    (field(value, "samples")?, &mut entry.requests[operation as usize]);
                *count = count.saturating_add(samples);
                *time = time.saturating_add(
                    (samples > 0).then(|| field(value, "sum")).flatten().unwrap_or(0),
                );
                self.has_open |= operation == Operation::Open;
            }
        }
        Some(())
    }

    fn finish(self) -> Entry {
        let Self { mut entry, has_bytes, has_open } = self;
        let metadata = &mut entry.requests[Operation::Open as usize..];
        if !has_open {
            metadata.fill([0; 2]);
        }
        entry.counts[2] = metadata.iter().fold(0, |sum, [count, _]| sum.saturating_add(*count));
        entry.is_damaged |= entry.changed.is_none() || !(has_open || has_bytes == [true; 2]);
        entry
    }
}

#[derive(Default)]
pub struct Tables {
    pub count: u32,
    /// Of those that `lctl` has named.
    pub names: BTreeSet<String>,
}

/// Lines of other kinds, such as a title, are passed over.
pub fn read(
    mut text: impl BufRead,
    mut each: impl FnMut(Entry) -> io::Result<()>,
) -> io::Result<Tables> {
    let mut names = BTreeSet::new();
    let (mut bytes, mut draft, mut target, mut table) = (Vec::new(), None::<Draft>, None, 0);
    for number in 1.. {
        bytes.clear();
        let length = (&mut text).take(LONGEST_LINE).read_until(b'\n', &mut bytes)?;
        if length as u64 == LONGEST_LINE {
            return Err(io::Error::other(format!(
                "line {number} is over 64 KiB long, as none of job_stats is"
            )));
        }
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').trim();
        let (key, value) = line
            .split_once(':')
            .map_or((line, ""), |(key, value)| (key.trim_end(), value.trim_start()));
        let named = key.split_once(".job_stats=").map(|it| it.0);
        if length > 0 && named.is_none() && key != "job_stats" && key != "- job_id" {
            draft.iter_mut().for_each(|it| it.entry.is_damaged |= it.take(key, value).is_none());
            continue;
        }
        draft.take().map(Draft::finish).map(&mut each).transpose()?;
        if length == 0 {
            break;
        } else if key == "- job_id" {
            table = table.max(1);
            let entry = Entry {
                id: id_of(value),
                target: target.clone(),
                table,
                line: number,
                ..Entry::default()
            };
            draft = Some(Draft { entry, ..Draft::default() });
        } else {
            names.extend(named.map(String::from));
            (target, table) = (named.map(String::from).or(target), table + 1);
        }
    }
    Ok(Tables { count: table, names })
}
