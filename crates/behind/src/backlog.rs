//! The changes that have yet to land, in order, and the names as they will be when all have.
//!
//! It touches no file. It changes only by records, so the journal brings it back exactly.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Tells whether a file has been written to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified_ns: i64,
}

/// A file as the job saw it. It has no stamp while the job may be writing it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub inode: u64,
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// It may still be written.
    Open,
    Closed,
    /// It is whole and synced, under its hidden name.
    Copied,
    /// It has been moved there while it was open, and is written directly.
    Demoted,
}

/// Of a file that has been absorbed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Content {
    pub stage: Stage,
    /// As it took its place, or its stage.
    pub stamp: Stamp,
    /// It keeps its place even if it is written again, since the program has synced it or gone on to use its name.
    pub is_pinned: bool,
    /// As it was known to be on the local disk, which outlasts the node's memory.
    pub durable: Option<Stamp>,
    /// The user and the group that the local file began with.
    pub owner: [u32; 2],
}

/// An entry's place in the order of all the job's nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub root: PathBuf,
    pub number: u64,
    pub marker: String,
}

/// One rename, or one removal. What is new is first made under a hidden name, and then renamed.
///
/// Its paths are as the job saw them, and so as they really are once all before it has landed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub id: u64,
    /// The shim's number for the call.
    pub question: u64,
    pub from: PathBuf,
    pub to: Option<PathBuf>,
    /// Of what it moves or removes.
    pub device: u64,
    pub inode: u64,
    pub is_regular: bool,
    /// What it replaces or removes.
    pub destroys: Option<Seen>,
    pub content: Option<Content>,
    /// The program was killed while it wrote this, so its name is another than the program gave.
    pub is_partial: bool,
    pub ticket: Option<Ticket>,
    /// Grows along the queue.
    #[serde(skip)]
    pub place: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// This hidden name is about to be made. Unless an entry follows, it is litter.
    Making(PathBuf),
    Queued(Box<Entry>),
    /// An open file has been written again, and goes to the back.
    Moved {
        id: u64,
        stamp: Stamp,
    },
    Pinned {
        id: u64,
    },
    Staged {
        id: u64,
        stage: Stage,
        stamp: Stamp,
    },
    Ticketed {
        id: u64,
        ticket: Ticket,
    },
    Durable {
        id: u64,
        stamp: Stamp,
    },
    /// It was cut short, so it is to land under this other name, in the place of what is there.
    SetAside {
        id: u64,
        to: PathBuf,
    },
    Done {
        id: u64,
    },
    /// No descriptor is left on the local copy of a demoted file.
    Released {
        id: u64,
    },
    /// The node has left markers on the board under this directory.
    Joined(PathBuf),
}

/// Where the file of some name is for now.
#[derive(Debug, PartialEq)]
pub struct Location {
    /// On shared storage.
    pub real: PathBuf,
    /// The entry that has its content.
    pub file: Option<u64>,
}

#[derive(Default)]
pub struct Backlog {
    pub entries: VecDeque<Entry>,
    /// Demoted files that have landed while their local copies were still open.
    pub demoted: BTreeMap<u64, Entry>,
    pub roots: BTreeSet<PathBuf>,
    pub litter: Option<PathBuf>,
    pub last_place: u64,
}

fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

impl Entry {
    pub fn stage(&self) -> Option<Stage> {
        self.content.map(|content| content.stage)
    }

    /// The name that the program would know it by.
    pub fn name(&self) -> &Path {
        self.to.as_ref().unwrap_or(&self.from)
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.from].into_iter().chain(&self.to)
    }
}

impl Backlog {
    pub fn position(&self, id: u64) -> Option<usize> {
        self.entries.iter().position(|entry| entry.id == id)
    }

    pub fn get(&self, id: u64) -> Option<&Entry> {
        self.position(id).map(|index| &self.entries[index])
    }

    pub fn behind(&self, id: u64) -> impl Iterator<Item = &Entry> {
        self.entries.iter().skip_while(move |entry| entry.id != id).skip(1)
    }

    /// The last part of each path that a pending change concerns.
    pub fn names(&self) -> impl Iterator<Item = &OsStr> {
        self.entries.iter().flat_map(Entry::paths).flat_map(|path| path.file_name())
    }

    /// Among the first so many entries; zero if they have none.
    pub fn highest_ticket(&self, count: usize) -> u64 {
        self.entries
            .iter()
            .take(count)
            .flat_map(|it| &it.ticket)
            .map(|it| it.number)
            .max()
            .unwrap_or(0)
    }

    fn push(&mut self, entry: Entry) {
        self.last_place += 1;
        self.entries.push_back(Entry { place: self.last_place, ..entry });
    }

    fn take(&mut self, id: u64) -> Option<Entry> {
        self.entries.remove(self.position(id)?)
    }

    fn change(&mut self, id: u64, change: impl FnOnce(&mut Entry)) {
        self.entries.iter_mut().find(|entry| entry.id == id).map(change);
    }

    fn change_content(&mut self, id: u64, change: impl FnOnce(&mut Content)) {
        self.change(id, |entry| _ = entry.content.as_mut().map(change));
    }

    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Making(path) => self.litter = Some(path),
            Record::Queued(entry) => {
                self.litter = None;
                self.push(*entry);
            }
            Record::Moved { id, stamp } => {
                self.change_content(id, |content| content.stamp = stamp);
                self.take(id).into_iter().for_each(|entry| self.push(entry));
            }
            Record::Pinned { id } => self.change_content(id, |content| content.is_pinned = true),
            Record::Staged { id, stage, stamp } => {
                self.change_content(id, |content| (content.stage, content.stamp) = (stage, stamp));
            }
            Record::Ticketed { id, ticket } => self.change(id, |entry| entry.ticket = Some(ticket)),
            Record::Durable { id, stamp } => {
                self.change_content(id, |content| content.durable = Some(stamp))
            }
            Record::SetAside { id, to } => {
                self.change(id, |entry| (entry.to, entry.is_partial) = (Some(to), true))
            }
            Record::Done { id } => {
                let demoted = self.take(id).filter(|entry| entry.stage() == Some(Stage::Demoted));
                self.demoted.extend(demoted.map(|entry| (id, entry)));
            }
            Record::Released { id } => drop(self.demoted.remove(&id)),
            Record::Joined(root) => drop(self.roots.insert(root)),
        }
    }

    /// None if the job has removed the name.
    pub fn locate(&self, path: &Path) -> Option<Location> {
        self.locate_before(self.entries.len(), path)
    }

    /// Of a name as it was before the entry at `index`.
    pub fn locate_before(&self, index: usize, path: &Path) -> Option<Location> {
        let (mut real, mut file) = (path.to_owned(), None);
        for entry in self.entries.range(..index).rev() {
            if let Some(earlier) = entry.to.as_ref().and_then(|to| moved(&real, to, &entry.from)) {
                (real, file) = (earlier, file.or(entry.content.map(|_| entry.id)));
            } else if real.starts_with(&entry.from) {
                return None;
            }
        }
        Some(Location { real, file })
    }

    /// Where the hidden file of an entry is for now.
    pub fn hidden(&self, id: u64) -> Option<PathBuf> {
        let index = self.position(id)?;
        Some(self.locate_before(index, &self.entries[index].from)?.real)
    }

    /// The name that the job has for a real path, unless it has removed or replaced that.
    pub fn name_of(&self, real: &Path) -> Option<PathBuf> {
        self.entries.iter().try_fold(real.to_owned(), |path, entry| match &entry.to {
            Some(to) if path.starts_with(&entry.from) => moved(&path, &entry.from, to),
            _ => (!path.starts_with(entry.name())).then_some(path),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backlog(changes: &[(&str, &str)]) -> Backlog {
        let mut backlog = Backlog::default();
        for ((from, to), id) in changes.iter().zip(1..) {
            let content = Content {
                stage: Stage::Closed,
                stamp: Stamp::default(),
                is_pinned: false,
                durable: None,
                owner: [0; 2],
            };
            backlog.apply(Record::Queued(Box::new(Entry {
                id,
                from: from.into(),
                to: (!to.is_empty()).then(|| to.into()),
                content: from.contains("/.").then_some(content),
                ..Entry::default()
            })));
        }
        backlog
    }

    #[test]
    fn a_name_leads_back_through_renames_of_it_and_of_its_directory() {
        let backlog = backlog(&[
            ("/d/.1", "/d/tmp"),
            ("/d/tmp", "/d/new"),
            ("/d/old", ""),
            ("/d", "/e"),
            ("/e/.5", "/e/old"),
        ]);
        let found = ["/e/new", "/e/old", "/e/other", "/e/tmp", "/d/other", "/dd"].map(|path| {
            backlog.locate(path.as_ref()).map(|it| (it.real.display().to_string(), it.file))
        });
        let at = |real: &str, file| Some((real.to_owned(), file));
        assert_eq!(
            found,
            [
                at("/d/.1", Some(1)),
                at("/d/.5", Some(5)),
                at("/d/other", None),
                None,
                None,
                at("/dd", None)
            ]
        );
        assert_eq!(backlog.hidden(5), Some("/d/.5".into()));
        let names = ["/d/.1", "/d/old", "/d"].map(|real| backlog.name_of(real.as_ref()));
        assert_eq!(names, [Some("/e/new".into()), None, Some("/e".into())]);
    }
}
