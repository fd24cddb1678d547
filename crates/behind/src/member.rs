//! A `run`'s side: it starts the drainer or finds it running, starts it again if it dies, and waits for it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ebbtide_host::{dirs, signals};
use ebbtide_native::BehindMemory;
use ebbtide_native::behind::{ASK_END, ASK_JOIN, ASK_WAIT};

use crate::buffer::{Account, MEMBERS};
use crate::messages::{connect, receive_text, send_question};
use crate::settings::{MEMORY_VARIABLE, SETTINGS_VARIABLE, Settings};

const START_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(2);

/// The connection, and the flags with which the command has ended if it has.
type Standing = Arc<Mutex<(Arc<OwnedFd>, Option<u32>)>>;

pub struct Member {
    place: PathBuf,
    settings: String,
    memory: Arc<BehindMemory>,
    standing: Standing,
    account: mpsc::Receiver<Account>,
}

struct Starter {
    place: PathBuf,
    settings: String,
    variables: Vec<(OsString, OsString)>,
    drainer: Option<Child>,
}

impl Starter {
    /// Whoever gets the lock starts the drainer, and leaves the lock to it.
    fn start(&mut self) -> anyhow::Result<()> {
        let path = self.place.with_extension("lock");
        let lock = File::options().append(true).create(true).open(&path)?;
        let inode = |facts: std::fs::Metadata| std::os::unix::fs::MetadataExt::ino(&facts);
        // A drainer removes the file as it ends.
        if lock.try_lock().is_ok()
            && path.metadata().map(inode).ok() == lock.metadata().map(inode).ok()
        {
            let mut command = ebbtide_host::own_command();
            command
                .arg("drainer")
                .arg(&self.place)
                .arg(&self.settings)
                .envs(self.variables.iter().cloned());
            command
                .env_remove(MEMORY_VARIABLE)
                .stdin(lock)
                .stdout(Stdio::null())
                .stderr(Stdio::piped());
            self.drainer = Some(command.spawn().context("cannot start the drainer")?);
        }
        Ok(())
    }

    /// Returns the connection, and the drainer's directory.
    fn join(&mut self) -> anyhow::Result<(OwnedFd, PathBuf)> {
        let deadline = Instant::now() + START_PATIENCE;
        while Instant::now() < deadline {
            let line = connect(&self.place)
                .and_then(|line| send_question(&line, 0, ASK_JOIN, 0, None).map(|()| line));
            if let Some((dir, line)) = line.ok().and_then(|line| Some((receive_text(&line)?, line)))
            {
                return Ok((line, dir.into()));
            }
            if let Some(mut ended) =
                self.drainer.take_if(|child| !matches!(child.try_wait(), Ok(None)))
            {
                let mut said = String::new();
                let _ = ended.stderr.take().map(|mut stderr| stderr.read_to_string(&mut said));
                ensure!(
                    !said.starts_with("ebbtide: error: "),
                    "{}",
                    said.trim().trim_start_matches("ebbtide: error: ")
                );
            }
            if self.drainer.is_none() {
                self.start()?;
            }
            thread::sleep(RETRY_AFTER);
        }
        bail!("the drainer does not answer")
    }

    /// Returns the drainer's last word.
    fn keep_alive(
        mut self,
        standing: &Standing,
        dir: &Path,
        token: u64,
    ) -> anyhow::Result<Account> {
        loop {
            let line = standing.lock().expect("no holder panics").0.clone();
            if let Some(text) = receive_text(&line) {
                return Ok(serde_json::from_str(&text)?);
            }
            let (line, found) = self.join()?;
            ensure!(found == dir, "the drainer has died, and its directory {dir:?} is gone");
            let mut standing = standing.lock().expect("no holder panics");
            standing
                .1
                .iter()
                .for_each(|flags| drop(send_question(&line, token, ASK_END, *flags, None)));
            standing.0 = line.into();
        }
    }
}

impl Member {
    /// `variables` put the drainer under the job's shim, so that its copies are scheduled.
    pub fn join(settings: &Settings, variables: Vec<(OsString, OsString)>) -> anyhow::Result<Self> {
        let (place, settings) = (settings.meeting_place()?, serde_json::to_string(settings)?);
        let mut starter =
            Starter { place: place.clone(), settings: settings.clone(), variables, drainer: None };
        let (line, dir) = starter.join()?;
        let (memory, presence) =
            (Arc::new(BehindMemory::open(&place)?), File::open(dir.join(MEMBERS))?);
        presence.lock_shared()?;
        let standing = Standing::new((line.into(), None).into());
        let ((tell, account), own, shared) = (mpsc::channel(), standing.clone(), memory.clone());
        let watch = move || {
            let account =
                starter.keep_alive(&own, &dir, shared.token.load(SeqCst)).unwrap_or_else(|error| {
                    shared.is_over.store(1, SeqCst);
                    let is_lost = shared.pending.load(SeqCst) > 0;
                    let lines = [
                        format!("{error:#}"),
                        format!("what has not landed was in {}", dir.display()),
                    ];
                    Account {
                        failure: if is_lost { lines.into() } else { Vec::new() },
                        ..Account::default()
                    }
                });
            drop((presence, tell.send(account)));
        };
        signals::unsignalled(|| thread::Builder::new().spawn(watch))?;
        Ok(Self { place, settings, memory, standing, account })
    }

    pub fn apply(&self, command: &mut Command) {
        command.env(MEMORY_VARIABLE, &self.place).env(SETTINGS_VARIABLE, &self.settings);
    }

    /// The command has ended, and whatever it has left is to land.
    pub fn end(&self, has_failed: bool) {
        let mut standing = self.standing.lock().expect("no holder panics");
        standing.1 = Some(has_failed.into());
        // If the drainer has died, the next is told.
        let _ = send_question(
            &standing.0,
            self.memory.token.load(SeqCst),
            ASK_END,
            has_failed.into(),
            None,
        );
    }

    /// None if it has not come within this time.
    pub fn account(&self, patience: Duration) -> Option<Account> {
        self.account.recv_timeout(patience).ok()
    }
}

/// Waits until all has landed that the job of this process has written so far. Returns why not, if it cannot.
pub fn wait() -> Result<(), String> {
    let Some(place) = dirs::variable(MEMORY_VARIABLE) else { return Ok(()) };
    let Ok(memory) = BehindMemory::open(&place) else { return Ok(()) };
    let mut deadline = Instant::now() + START_PATIENCE;
    while memory.is_over.load(SeqCst) == 0 && Instant::now() < deadline {
        let here = File::open(".").ok().map(OwnedFd::from);
        if let Ok(line) = connect(&place) {
            let asked = send_question(&line, memory.token.load(SeqCst), ASK_WAIT, 0, here.as_ref());
            if let Some(text) = asked.ok().and_then(|()| receive_text(&line)) {
                return if text.is_empty() { Ok(()) } else { Err(text) };
            }
            deadline = Instant::now() + START_PATIENCE;
        }
        thread::sleep(RETRY_AFTER);
    }
    (memory.pending.load(SeqCst) == 0)
        .then_some(())
        .ok_or("the drainer has gone, and not all has landed".into())
}
