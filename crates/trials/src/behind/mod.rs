//! Faults in a job that writes behind. Real drainers work on real directories, in virtual time, while a program's
//! calls are put to them as its shim would.
//!
//! After each step, shared storage must be in a state that the program has gone through, and in none earlier than
//! before. If the job is told that all has landed, it must be in the last.

mod node;
mod program;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_behind::{Answer, Buffer, Patterns, Request, Settings};
use ebbtide_core::Seconds;
use ebbtide_native::BehindMemory;
use ebbtide_native::behind::*;
use ebbtide_sim::Random;
use node::Node;
use program::{Call, PATTERNS, Tree};

const TICK: Seconds = Seconds(0.05);
/// Nothing may take so many ticks.
const HANG: u32 = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ProgramKilled,
    DrainerKilled,
    /// All of one node's processes, with the node itself or without.
    NodeKilled,
    NodeRebooted,
    SharedFull,
    LocalFull,
}

const FAULTS: [Fault; 6] = [
    Fault::ProgramKilled,
    Fault::DrainerKilled,
    Fault::NodeKilled,
    Fault::NodeRebooted,
    Fault::SharedFull,
    Fault::LocalFull,
];

/// Planted in the program's shim, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    RemovesAtOnce,
    DoesNotWait,
}

/// How often each has happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub absorbed: u64,
    pub followed: u64,
    pub restarts: u64,
    pub failures: u64,
    pub recovered: u64,
}

struct Trial {
    random: Random,
    now: Seconds,
    shared: PathBuf,
    nodes: Vec<Node>,
    history: Vec<Tree>,
    /// The calls that have been begun, and the first state that shared storage may be in.
    begun: usize,
    shown: usize,
    /// With its local inode, if it has one.
    file: Option<(File, Option<u64>)>,
    questions: u64,
    is_shared_full: bool,
    /// Of a chore's being done in any one tick.
    diligence: f64,
    bug: Option<Bug>,
    counts: Counts,
}

enum Stop {
    /// The program has met an error, and exits.
    Failed,
    Broken(String),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Broken(format!("a call that was let through has failed: {error}"))
    }
}

/// Returns what has gone wrong, if anything has. It works under the system's temporary directory.
pub fn play(seed: u64, bug: Option<Bug>) -> Result<Counts, String> {
    let root = tempfile::tempdir().expect("there is room");
    let [shared, local] =
        ["shared", "local"].map(|name| root.path().canonicalize().expect("it is there").join(name));
    [&shared, &local].into_iter().try_for_each(fs::create_dir).expect("there is room");
    let mut random = Random::new(seed, "behind", "");
    let count = random.whole(1, 2) as usize;
    let calls = program::draw(&mut random, count);
    let settings = Settings {
        patterns: Patterns::new(&PATTERNS.map(String::from), &shared).expect("they are sound"),
        local: None,
        key: "job".into(),
        name: "job".into(),
        only_node: (count == 1).then(ebbtide_host::slurm::node_name),
    };
    let now = Seconds(100.0);
    let nodes = Vec::from_iter(
        (0..count).map(|it| Node::new(now, &local, &format!("n{it}"), settings.clone())),
    );
    let (history, diligence) = (program::history(&calls), random.log_between(0.05, 1.0));
    let (begun, shown, file, questions, is_shared_full, counts) = Default::default();
    let mut trial = Trial {
        random,
        now,
        shared,
        nodes,
        history,
        begun,
        shown,
        file,
        questions,
        is_shared_full,
        diligence,
        bug,
        counts,
    };
    let fault = FAULTS[seed as usize % FAULTS.len()];
    match trial.run(&calls, fault) {
        Err(Stop::Broken(cause)) => Err(format!(
            "{fault:?} on {count} nodes, {} calls in, of {calls:?}: {cause}",
            trial.begun
        )),
        _ => {
            Ok(Counts { restarts: trial.nodes.iter().map(|it| it.restarts).sum(), ..trial.counts })
        }
    }
}

impl Trial {
    fn run(&mut self, calls: &[(usize, Call)], fault: Fault) -> Result<(), Stop> {
        let (at, victim) = (
            self.random.whole(0, calls.len() as u64 - 1) as usize,
            self.random.whole(0, self.nodes.len() as u64 - 1) as usize,
        );
        // What is left once the program has ended: the state before the file that it was writing, or a later one.
        let (mut least, mut has_failed) = (0, false);
        for (index, (node, call)) in calls.iter().enumerate() {
            if index == at && self.strike(fault, victim) {
                has_failed = true;
                break;
            }
            self.begun += 1;
            match self.make(*node, call) {
                Err(Stop::Failed) => has_failed = true,
                other => other?,
            }
            if has_failed {
                break;
            }
            least = if self.file.is_none() { index + 1 } else { least };
            let pause = if self.file.is_none() {
                self.random.whole(0, 3).pow(2)
            } else {
                self.random.whole(0, 1)
            };
            (0..pause).try_for_each(|_| self.tick())?;
            self.check()?;
        }
        self.file = None;
        let mut is_landed = true;
        for index in 0..self.nodes.len() {
            let now = self.now;
            self.nodes[index]
                .with(now, |it| it.circumstances.failed_at = has_failed.then_some(now));
        }
        for index in
            (0..self.nodes.len()).filter(|_| self.bug != Some(Bug::DoesNotWait)).collect::<Vec<_>>()
        {
            match self.ask(
                index,
                Question { kind: ASK_END, ..Question::default() },
                [None; 2],
                None,
            ) {
                Err(Stop::Failed) => is_landed = false,
                other => drop(other?),
            }
        }
        if !is_landed {
            self.counts.failures += 1;
            if matches!(fault, Fault::ProgramKilled | Fault::DrainerKilled | Fault::LocalFull) {
                let now = self.now;
                let causes = Vec::from_iter(
                    self.nodes
                        .iter_mut()
                        .flat_map(|node| node.with(now, |it| it.account(true).failure)),
                );
                return Err(Stop::Broken(format!("the job has failed needlessly: {causes:?}")));
            }
            is_landed = self.recover(fault == Fault::NodeRebooted, victim)?;
            self.counts.recovered += u64::from(is_landed);
        }
        if !is_landed && fault != Fault::NodeRebooted {
            return Err(Stop::Broken("nothing was lost, and yet it cannot be recovered".into()));
        }
        self.shown = if is_landed { self.shown.max(least) } else { self.shown };
        self.check()
    }

    /// Returns whether the program ends by it.
    fn strike(&mut self, fault: Fault, victim: usize) -> bool {
        let (now, node) = (self.now, &mut self.nodes[victim]);
        match fault {
            Fault::ProgramKilled => return true,
            Fault::NodeKilled | Fault::NodeRebooted => node.go_down(),
            Fault::DrainerKilled => node.fuse.store(self.random.whole(1, 12) as i64, Relaxed),
            Fault::SharedFull => self.is_shared_full = true,
            Fault::LocalFull => drop(node.with(now, |it| it.circumstances.ends_at = Some(now))),
        }
        !node.is_up()
    }

    /// On all nodes at once, with one more crash. Returns whether all has landed.
    fn recover(&mut self, is_rebooted: bool, victim: usize) -> Result<bool, Stop> {
        self.is_shared_full = false;
        self.nodes.iter_mut().for_each(Node::go_down);
        if is_rebooted {
            self.nodes[victim].reboot(&mut self.random);
        }
        let mut is_landed = false;
        for ticks in [self.random.whole(0, 6) as u32, HANG / 10] {
            let resume = |node: &Node| {
                let mut buffer = Buffer::resume(self.now, &node.dir, BehindMemory::anonymous()?)?;
                buffer.begin_recovery(self.now, false).map(|()| buffer)
            };
            let mut buffers: Vec<_> = self
                .nodes
                .iter()
                .map(resume)
                .collect::<Result<_, _>>()
                .map_err(|it| Stop::Broken(format!("{it:#}")))?;
            for _ in 0..ticks {
                self.now += TICK;
                for buffer in &mut buffers {
                    for mut chore in buffer.tick(self.now) {
                        chore.run();
                        buffer.finish(self.now, chore);
                    }
                    self.check()?;
                }
                is_landed = buffers.iter().all(|it| !it.is_busy());
                if is_landed {
                    break;
                }
            }
        }
        Ok(is_landed)
    }

    fn check(&mut self) -> Result<(), Stop> {
        let tree = program::read(&self.shared);
        let found = (self.shown..=self.begun).find(|index| self.history[*index] == tree);
        self.shown = found.ok_or_else(|| {
            Stop::Broken(format!(
                "shared storage has {tree:?}, which is no state from {} on",
                self.shown
            ))
        })?;
        Ok(())
    }

    fn tick(&mut self) -> Result<(), Stop> {
        self.now += TICK;
        for index in 0..self.nodes.len() {
            let (now, node) = (self.now, &mut self.nodes[index]);
            let chores = node.with(now, |it| it.tick(now)).unwrap_or_default();
            node.chores.extend(chores);
            if !node.chores.is_empty() && self.random.between(0.0, 1.0) < self.diligence {
                let mut chore =
                    node.chores.remove(self.random.whole(0, node.chores.len() as u64 - 1) as usize);
                // One that is not run has failed.
                if !self.is_shared_full {
                    chore.run();
                }
                node.with(now, |it| it.finish(now, chore));
            }
            self.check()?;
        }
        Ok(())
    }

    fn ask(
        &mut self,
        node: usize,
        question: Question,
        paths: [Option<&Path>; 2],
        file: Option<&File>,
    ) -> Result<Answer, Stop> {
        self.questions += 1;
        let (question, paths) = (
            Question { id: self.questions, ..question },
            paths.map(|it| it.map_or(PathBuf::new(), |it| self.shared.join(it))),
        );
        let mut request = None;
        for _ in 0..HANG {
            let put = request.get_or_insert_with(|| Request::new(question, [&paths[0], &paths[1]]));
            put.paths[0].1 = file.map(File::try_clone).transpose()?.map(Into::into);
            let now = self.now;
            match self.nodes[node].with(now, |it| it.answer(now, put)) {
                Some(Answer::Failed(_)) => return Err(Stop::Failed),
                Some(Answer::Wait) => self.tick()?,
                Some(answer) => return Ok(answer),
                None if self.nodes[node].is_up() => request = None,
                None => return Err(Stop::Failed),
            }
        }
        Err(Stop::Broken(format!("{question:?} is never answered")))
    }

    fn change(
        &mut self,
        node: usize,
        kind: u32,
        flags: i32,
        paths: [Option<&Path>; 2],
        own: impl Fn(&Path) -> io::Result<()>,
    ) -> Result<(), Stop> {
        let is_skipped = kind == ASK_REMOVE && flags == 0 && self.bug == Some(Bug::RemovesAtOnce);
        let (question, path) = (
            Question { kind, flags: flags as u32, mode: 0o755, ..Question::default() },
            self.shared.join(paths[0].expect("there is one")),
        );
        if is_skipped {
            let _ = own(&path);
        } else if matches!(self.ask(node, question, paths, None)?, Answer::Direct) {
            own(&path)?;
        }
        Ok(())
    }

    fn make(&mut self, node: usize, call: &Call) -> Result<(), Stop> {
        let inode = self.file.as_ref().and_then(|it| it.1);
        let about =
            |kind| inode.map(|inode| Question { kind, inode, size: 8, ..Question::default() });
        match call {
            Call::Create(path) => {
                let flags = (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u32;
                self.file = Some(
                    match self.ask(
                        node,
                        Question { kind: ASK_OPEN, flags, mode: 0o644, ..Question::default() },
                        [Some(path), None],
                        None,
                    )? {
                        Answer::Opened(fd) => {
                            let file = File::from(fd);
                            self.counts.absorbed += 1;
                            let inode = file.metadata()?.ino();
                            (file, Some(inode))
                        }
                        Answer::Elsewhere(fd) => (
                            File::create(format!(
                                "/proc/self/fd/{}",
                                std::os::fd::AsRawFd::as_raw_fd(&fd)
                            ))?,
                            None,
                        ),
                        _ => (File::create(self.shared.join(path))?, None),
                    },
                );
            }
            Call::Write(text) => {
                about(ASK_ROOM)
                    .map(|question| self.ask(node, question, [None; 2], None))
                    .transpose()?;
                let is_demoted = |slot: &Slot| {
                    Some(slot.inode.load(SeqCst)) == inode && slot.is_demoted.load(SeqCst) != 0
                };
                let (mut file, mut local) = self.file.take().expect("one is open");
                if let Some(question) = about(ASK_FOLLOW)
                    .filter(|_| self.nodes[node].memory.slots.iter().any(is_demoted))
                    && let Answer::Opened(fd) = self.ask(node, question, [None; 2], Some(&file))?
                {
                    (file, local, self.counts.followed) =
                        (fd.into(), None, self.counts.followed + 1);
                }
                file.write_all(text.as_bytes())?;
                self.file = Some((file, local));
            }
            Call::Sync | Call::Close => {
                let is_sync = matches!(call, Call::Sync);
                self.file.take_if(|_| !is_sync);
                about(if is_sync { ASK_SYNC } else { ASK_CLOSED })
                    .map(|question| self.ask(node, question, [None; 2], None))
                    .transpose()?;
            }
            Call::Rename(from, to) => {
                let whole = self.shared.join(to);
                self.change(node, ASK_RENAME, 0, [Some(from), Some(to)], |from| {
                    fs::rename(from, &whole)
                })?;
            }
            Call::Unlink(path) => {
                self.change(node, ASK_REMOVE, 0, [Some(path), None], |it| fs::remove_file(it))?
            }
            Call::Rmdir(path) => {
                self.change(node, ASK_REMOVE, libc::AT_REMOVEDIR, [Some(path), None], |it| {
                    fs::remove_dir(it)
                })?
            }
            Call::Mkdir(path) => {
                self.change(node, ASK_MKDIR, 0, [Some(path), None], |it| fs::create_dir(it))?
            }
        }
        Ok(())
    }
}
