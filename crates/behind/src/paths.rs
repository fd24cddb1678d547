//! Follows a path as the kernel would if all that is pending had landed.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::backlog::Backlog;

/// As in Linux.
const MOST_LINKS: usize = 40;

#[derive(Debug)]
pub struct Place {
    /// The job's name for it, which is absolute and has no link in it.
    pub path: PathBuf,
    /// Where it is on shared storage, and where its directory is.
    pub real: PathBuf,
    pub real_parent: PathBuf,
    /// Of what is there.
    pub facts: Option<Metadata>,
    /// The entry that has its content.
    pub file: Option<u64>,
    /// The kernel would come to something else.
    pub is_diverted: bool,
    /// The path ends before its last name, for this cause.
    pub error: Option<Errno>,
}

impl Place {
    pub fn is_dir(&self) -> bool {
        self.facts.as_ref().is_some_and(Metadata::is_dir)
    }

    pub fn is_regular(&self) -> bool {
        self.facts.as_ref().is_some_and(Metadata::is_file)
    }

    fn at_directory(backlog: &Backlog, path: PathBuf, expected: &Path, was_diverted: bool) -> Self {
        let real = backlog.locate(&path).map_or(expected.into(), |it| it.real);
        let (real_parent, is_diverted) =
            (real.parent().unwrap_or(&real).into(), was_diverted || real != expected);
        Self { path, real, real_parent, facts: None, file: None, is_diverted, error: None }
    }

    fn step(self, backlog: &Backlog, name: &OsStr) -> Self {
        let (path, expected) = (self.path.join(name), self.real.join(name));
        let (location, real_parent) = (backlog.locate(&path), self.real);
        let is_diverted =
            self.is_diverted || location.as_ref().is_none_or(|it| it.real != expected);
        let facts = location.as_ref().map(|it| fs::symlink_metadata(&it.real));
        let error = facts
            .as_ref()
            .and_then(|it| Errno::from_io_error(it.as_ref().err()?))
            .filter(|it| *it != Errno::NOENT);
        let (real, file) = location.map_or((expected, None), |it| (it.real, it.file));
        Self {
            path,
            real,
            real_parent,
            facts: facts.and_then(Result::ok),
            file,
            is_diverted,
            error,
        }
    }
}

fn names(path: &Path) -> impl DoubleEndedIterator<Item = Vec<u8>> {
    path.as_os_str()
        .as_bytes()
        .split(|byte| *byte == b'/')
        .filter(|name| !name.is_empty())
        .map(Vec::from)
}

/// `start` is the real directory that a relative path starts from. None if the path is one that means something
/// else to each process, or starts from a directory that the job has removed.
pub fn resolve(backlog: &Backlog, start: &Path, path: &Path, follows: bool) -> Option<Place> {
    let root = |is_diverted| Place::at_directory(backlog, "/".into(), "/".as_ref(), is_diverted);
    let mut place = if path.is_absolute() {
        root(false)
    } else {
        Place::at_directory(backlog, backlog.name_of(start)?, start, false)
    };
    let (mut rest, mut links) = (Vec::from_iter(names(path).rev()), 0);
    let is_directory = path.as_os_str().as_bytes().ends_with(b"/");
    while let Some(name) = rest.pop() {
        let is_last = rest.is_empty();
        let up = |place: Place| {
            let above = |path: &Path| path.parent().unwrap_or(path).to_owned();
            Place::at_directory(backlog, above(&place.path), &above(&place.real), place.is_diverted)
        };
        match &name[..] {
            b"." => continue,
            b".." => place = up(place),
            b"proc" if place.path.parent().is_none() => return None,
            _ => {
                place = place.step(backlog, OsStr::from_bytes(&name));
                match &place.facts {
                    Some(facts) if facts.is_symlink() && (follows || is_directory || !is_last) => {
                        let text = fs::read_link(&place.real).ok()?;
                        rest.extend(names(&text).rev());
                        place =
                            if text.is_absolute() { root(place.is_diverted) } else { up(place) };
                        links += 1;
                        place.error = (links > MOST_LINKS).then_some(Errno::LOOP);
                    }
                    Some(facts) if !facts.is_dir() && (is_directory || !is_last) => {
                        place.error = Some(Errno::NOTDIR)
                    }
                    None if !is_last => place.error = place.error.or(Some(Errno::NOENT)),
                    None => return Some(place),
                    Some(_) => {}
                }
            }
        }
        if place.error.is_some() {
            return Some(place);
        }
    }
    place.facts = place.facts.or_else(|| fs::symlink_metadata(&place.real).ok());
    Some(place)
}
