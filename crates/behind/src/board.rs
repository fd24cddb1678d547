//! Where a job's nodes keep their changes in one order, with no daemon: a hidden directory of empty files.
//!
//! Before a call returns, its change has a ticket here whose number is above all that could be seen. So whatever
//! happened before it, on any node, has a lower number, and a change lands only when no lower ticket is left.
//! Only listings and exclusive creation are relied on, since clients cache all else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use ebbtide_core::Seconds;
use ebbtide_core::text::stable_hash;
use ebbtide_host::wall_clock;
use rustix::fs::{Access, access};

use crate::backlog::{Entry, Ticket};
use crate::journal::Header;

const CLAIMS: &str = "claims";
const BEAT_EVERY: Seconds = Seconds(1.0);
/// A node is of an earlier run with the same key if it was last heard before this one began, and stays silent.
const EARLIER_AFTER: Seconds = Seconds(4.0);
/// The board is listed this often, and less often as it grows.
const LIST_EVERY: Seconds = Seconds(0.02);
const LIST_PAUSE_FOR_EACH: Seconds = Seconds(0.0005);

#[derive(Clone, Copy, PartialEq)]
pub enum Mood {
    Calm,
    /// Its program is waiting for other nodes.
    Pressed,
    /// It cannot land what it has.
    Failed,
}

/// Another node's ticket. The hashes are of the two paths, and then of their directories.
pub struct Marker {
    pub number: u64,
    pub node: String,
    hashes: Vec<u64>,
    name: String,
}

struct Sign {
    beat_ms: u64,
    mood: Mood,
    changed_at: Seconds,
}

pub struct Board {
    pub root: PathBuf,
    pub device: u64,
    dir: PathBuf,
    node: String,
    started_s: f64,
    /// This node's own sign, with its mood and its time.
    sign: Option<(String, Mood, Seconds)>,
    claims: BTreeSet<u64>,
    listed_at: Option<Seconds>,
    size: usize,
    /// These four are as of the last listing.
    pub others: Vec<Marker>,
    pub own: BTreeSet<String>,
    signs: BTreeMap<String, Sign>,
    shared: BTreeSet<u64>,
}

/// The highest directory above this one, on its file system, that the user may write in. All nodes find the same.
/// It stops short of one that is open to all, as `/tmp` is, where another user could take the board's name.
pub fn root_above(dir: &Path, device: u64) -> Option<PathBuf> {
    let is_within = |it: &&Path| {
        it.metadata().is_ok_and(|facts| {
            facts.dev() == device && (*it == dir || facts.mode() & libc::S_ISVTX == 0)
        })
    };
    let above = dir.ancestors().take_while(is_within);
    above
        .filter(|it| access(*it, Access::WRITE_OK | Access::EXEC_OK).is_ok())
        .last()
        .map(PathBuf::from)
}

fn unless(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

impl Board {
    pub fn new(root: PathBuf, header: &Header) -> io::Result<Self> {
        Ok(Self {
            device: root.metadata()?.dev(),
            dir: root.join(header.settings.prefix() + "nodes"),
            root,
            node: header.node.clone(),
            started_s: header.started_s,
            sign: None,
            claims: BTreeSet::new(),
            listed_at: None,
            size: 0,
            others: Vec::new(),
            own: BTreeSet::new(),
            signs: BTreeMap::new(),
            shared: BTreeSet::new(),
        })
    }

    /// Nodes may have the file system mounted in different places.
    fn hash(&self, path: &Path) -> u64 {
        stable_hash(
            path.strip_prefix(&self.root)
                .unwrap_or(path)
                .as_os_str()
                .as_encoded_bytes()
                .iter()
                .copied(),
        )
    }

    /// The last node to leave removes the board, so it may have to be made again.
    fn post(&self, name: &str) -> io::Result<()> {
        let create = || File::create_new(self.dir.join(name)).map(drop);
        create().or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                return Err(error);
            }
            for dir in [self.dir.clone(), self.dir.join(CLAIMS)] {
                unless(ErrorKind::AlreadyExists, DirBuilder::new().mode(0o700).create(dir))?;
            }
            create()
        })
    }

    pub fn remove(&self, name: &str) {
        // One that stays is found by the next listing.
        let _ = fs::remove_file(self.dir.join(name));
    }

    /// Shows that this node is alive, and how it is. `is_awaited` if others may be waiting for its tickets.
    pub fn beat(&mut self, now: Seconds, mood: Mood, is_awaited: bool) -> io::Result<()> {
        if self
            .sign
            .as_ref()
            .is_some_and(|it| it.1 == mood && (!is_awaited || now - it.2 < BEAT_EVERY))
        {
            return Ok(());
        }
        let name =
            format!("node.{}.{}.{}", self.node, (wall_clock().0 * 1e3).ceil() as u64, mood as u8);
        let renamed =
            self.sign.as_ref().map(|old| fs::rename(self.dir.join(&old.0), self.dir.join(&name)));
        if !matches!(renamed, Some(Ok(()))) {
            unless(ErrorKind::AlreadyExists, self.post(&name))?;
        }
        self.sign = Some((name, mood, now));
        Ok(())
    }

    /// Lists it, unless that has been done lately and after `since`.
    pub fn look(&mut self, now: Seconds, since: Seconds) -> io::Result<()> {
        let pause = LIST_EVERY + LIST_PAUSE_FOR_EACH * self.size as f64;
        if self.listed_at.is_some_and(|at| at > since && now - at < pause) {
            return Ok(());
        } else if self.sign.is_none() {
            self.beat(now, Mood::Calm, true)?;
        }
        let names = fs::read_dir(&self.dir)
            .and_then(|all| all.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>());
        let names = names.inspect_err(|_| self.sign = None)?;
        (self.others, self.own, self.shared) = Default::default();
        (self.listed_at, self.size) = (Some(now), names.len());
        let before = std::mem::take(&mut self.signs);
        names
            .iter()
            .flat_map(|name| name.to_str())
            .for_each(|name| _ = self.read(now, name, &before));
        // A sign that was being renamed can be missed.
        for (node, sign) in
            before.into_iter().filter(|it| self.others.iter().any(|marker| marker.node == it.0))
        {
            self.signs.entry(node).or_insert(sign);
        }
        for marker in &self.others {
            self.signs.entry(marker.node.clone()).or_insert(Sign {
                beat_ms: u64::MAX,
                mood: Mood::Calm,
                changed_at: now,
            });
        }
        Ok(())
    }

    fn read(&mut self, now: Seconds, name: &str, before: &BTreeMap<String, Sign>) -> Option<()> {
        let hex = |text: &&str| u64::from_str_radix(text, 16).ok();
        match Vec::from_iter(name.split('.'))[..] {
            ["ticket", _, node, ..] if node == self.node => drop(self.own.insert(name.into())),
            ["ticket", number, node, _, ref hashes @ ..] => self.others.push(Marker {
                number: number.parse().ok()?,
                node: node.into(),
                hashes: hashes
                    .iter()
                    .map(hex)
                    .collect::<Option<Vec<_>>>()
                    .filter(|it| it.len() == 4)?,
                name: name.into(),
            }),
            ["node", node, ..] if node == self.node => {
                self.sign.iter().filter(|own| own.0 != name).for_each(|_| self.remove(name));
            }
            ["node", node, beat_ms, mood] => {
                let (beat_ms, mood) = (
                    beat_ms.parse().ok()?,
                    *[Mood::Calm, Mood::Pressed, Mood::Failed].get(mood.parse::<usize>().ok()?)?,
                );
                let changed_at = before
                    .get(node)
                    .filter(|it| it.beat_ms == beat_ms)
                    .map_or(now, |it| it.changed_at);
                self.signs.insert(node.into(), Sign { beat_ms, mood, changed_at });
            }
            ["shared", ref hash] => drop(self.shared.insert(hex(hash)?)),
            _ => {}
        }
        Some(())
    }

    fn is_from_before(&self, sign: &Sign) -> bool {
        (sign.beat_ms as f64) < self.started_s * 1e3
    }

    /// Removes what an earlier run with the same key has left, which would hold this one up for ever.
    pub fn clear_earlier_runs(&mut self, now: Seconds) {
        let is_earlier = |node: &String| {
            self.signs
                .get(node)
                .is_some_and(|it| self.is_from_before(it) && now - it.changed_at > EARLIER_AFTER)
        };
        for marker in self.others.iter().filter(|marker| is_earlier(&marker.node)) {
            let sign = &self.signs[&marker.node];
            self.remove(&marker.name);
            self.remove(&format!("node.{}.{}.{}", marker.node, sign.beat_ms, sign.mood as u8));
        }
    }

    /// Why a node's tickets may never go, if it has failed or been silent for longer than this.
    pub fn despair(&self, now: Seconds, node: &str, patience: Seconds) -> Option<String> {
        let (sign, name) = (self.signs.get(node)?, node.rsplit_once('-').map_or(node, |it| it.0));
        if now - sign.changed_at > patience {
            Some(format!("node {name} has gone silent with earlier changes pending"))
        } else {
            (sign.mood == Mood::Failed && !self.is_from_before(sign))
                .then(|| format!("node {name} cannot land its earlier changes"))
        }
    }

    pub fn is_pressed_by_others(&self, now: Seconds) -> bool {
        self.signs
            .values()
            .any(|it| it.mood == Mood::Pressed && now - it.changed_at < EARLIER_AFTER)
    }

    pub fn highest(&self) -> u64 {
        self.others.iter().map(|marker| marker.number).max().unwrap_or(0)
    }

    pub fn take_ticket(&mut self, now: Seconds, entry: &Entry, number: u64) -> io::Result<Ticket> {
        self.beat(now, self.sign.as_ref().map_or(Mood::Calm, |it| it.1), true)?;
        let paths = [&entry.from, entry.name()];
        let hashes = paths.into_iter().chain(paths.map(|it| it.parent().unwrap_or(it)));
        let hashes = String::from_iter(hashes.map(|it| format!(".{:x}", self.hash(it))));
        let marker = format!("ticket.{number}.{}.{}{hashes}", self.node, entry.id);
        unless(ErrorKind::AlreadyExists, self.post(&marker))?;
        self.own.insert(marker.clone());
        Ok(Ticket { root: self.root.clone(), number, marker })
    }

    /// Another node's ticket for this path or a directory above it or, if it `is_listed`, for a name in it.
    pub fn concerning(&self, path: &Path, is_listed: bool) -> Option<&Marker> {
        let above = path.ancestors().take_while(|it| *it != self.root);
        let (above, own) = (Vec::from_iter(above.map(|it| self.hash(it))), self.hash(path));
        self.others.iter().find(|it| {
            it.hashes[..2].iter().any(|hash| above.contains(hash))
                || (is_listed && it.hashes[2..].contains(&own))
        })
    }

    /// For a file that this node is about to write. If another has claimed it too, it is shared from now on.
    pub fn claim(&mut self, path: &Path) -> io::Result<()> {
        let hash = self.hash(path);
        if self.claims.contains(&hash) || self.shared.contains(&hash) {
            return Ok(());
        }
        match self.post(&format!("{CLAIMS}/{hash:x}")) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.listed_at = None;
                unless(ErrorKind::AlreadyExists, self.post(&format!("shared.{hash:x}")))
            }
            result => result.map(|()| _ = self.claims.insert(hash)),
        }
    }

    pub fn is_shared(&self, path: &Path) -> bool {
        self.shared.contains(&self.hash(path))
    }

    /// For a node that has landed all.
    pub fn leave(mut self, now: Seconds) {
        let is_last = self.look(now, now).is_ok() && self.signs.is_empty();
        self.claims.iter().for_each(|hash| self.remove(&format!("{CLAIMS}/{hash:x}")));
        self.own
            .iter()
            .chain(self.sign.as_ref().map(|it| &it.0))
            .for_each(|name| self.remove(name));
        // Two that leave together may each have seen the other.
        let is_sign = |it: fs::DirEntry| it.file_name().to_string_lossy().starts_with("node.");
        if is_last
            || (self.others.is_empty()
                && fs::read_dir(&self.dir).is_ok_and(|all| !all.flatten().any(is_sign)))
        {
            let _ = fs::remove_dir_all(&self.dir);
        }
    }
}
