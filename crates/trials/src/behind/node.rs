//! One node's drainer, which can die at any write to its journal, and its local storage.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use ebbtide_behind::{Buffer, Chore, Settings};
use ebbtide_core::Seconds;
use ebbtide_native::BehindMemory;
use ebbtide_sim::Random;

pub struct Node {
    /// None once the node is down.
    buffer: Option<Buffer>,
    pub memory: BehindMemory,
    place: PathBuf,
    pub dir: PathBuf,
    pub chores: Vec<Chore>,
    /// The drainer dies as this reaches zero.
    pub fuse: Arc<AtomicI64>,
    pub restarts: u64,
}

impl Node {
    pub fn new(now: Seconds, root: &Path, name: &str, settings: Settings) -> Self {
        let place = root.join(name);
        let buffer = Buffer::create(
            now,
            root,
            settings,
            name,
            BehindMemory::create(&place).expect("there is room"),
        );
        let (buffer, memory) = (
            buffer.expect("it is a usable directory"),
            BehindMemory::open(&place).expect("it is there"),
        );
        let mut node = Self {
            dir: buffer.dir().into(),
            buffer: None,
            memory,
            place,
            chores: Vec::new(),
            fuse: Arc::default(),
            restarts: 0,
        };
        node.install(buffer);
        node
    }

    fn install(&mut self, mut buffer: Buffer) {
        let fuse = self.fuse.clone();
        buffer.witness(move || {
            if fuse.fetch_sub(1, Relaxed) == 1 {
                resume_unwind(Box::new(Killed));
            }
        });
        self.buffer = Some(buffer);
    }

    /// None if the node is down, or the drainer has died meanwhile and been started again.
    pub fn with<T>(&mut self, now: Seconds, act: impl FnOnce(&mut Buffer) -> T) -> Option<T> {
        let buffer = self.buffer.as_mut()?;
        match catch_unwind(AssertUnwindSafe(|| act(buffer))) {
            Ok(result) => return Some(result),
            Err(panic) if !panic.is::<Killed>() => resume_unwind(panic),
            Err(_) => {}
        }
        let circumstances = buffer.circumstances;
        self.go_down();
        let memory = BehindMemory::open(&self.place).expect("it is there");
        let mut buffer = Buffer::resume(now, &self.dir, memory).expect("its journal can be read");
        (buffer.circumstances, self.restarts) = (circumstances, self.restarts + 1);
        self.install(buffer);
        None
    }

    pub fn is_up(&self) -> bool {
        self.buffer.is_some()
    }

    pub fn go_down(&mut self) {
        (self.buffer, self.chores) = Default::default();
    }

    /// It starts with another boot id, and any file that was not known to be synced may have lost its bytes.
    pub fn reboot(&self, random: &mut Random) {
        let path = self.dir.join("journal");
        let journal = fs::read_to_string(&path).expect("it is there");
        fs::write(path, journal.replacen(r#""boot":""#, r#""boot":"before "#, 1))
            .expect("there is room");
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let id = entry.file_name().to_string_lossy().parse::<u64>();
            if id.is_ok_and(|id| !journal.contains(&format!(r#""durable":{{"id":{id},"#)))
                && random.whole(0, 1) == 0
            {
                let file = fs::File::options().write(true).open(entry.path()).expect("it is there");
                let facts = file.metadata().expect("it is open");
                let zeroed = file.set_len(0).and_then(|()| file.set_len(facts.len()));
                zeroed.and_then(|()| file.set_modified(facts.modified()?)).expect("it is ours");
            }
        }
    }
}

struct Killed;
