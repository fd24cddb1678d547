//! Keeps a process informed of its Slurm job's time limit, with few questions to Slurm's controller.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::Duration;
use std::{env, fs, thread};

use ebbtide_core::Seconds;
use ebbtide_core::text::stable_hash;

use crate::dirs::first_usable;
use crate::{now, slurm, wall_clock};

/// An answer is good for a quarter of the time that was left, within these bounds.
const SOONEST: Seconds = Seconds(60.0);
const LATEST: Seconds = Seconds(1800.0);
const NOTE_PREFIX: &str = "limit-";

fn good_for(left: Seconds) -> Seconds {
    (left / 4.0).max(SOONEST).min(LATEST)
}

/// Never returns. Slurm is asked only once the step has had a phase, been limited or lasted a while, and not at
/// first where it has put the limit in the environment.
pub fn watch(first_phase: &Receiver<()>, tell: impl Fn(Seconds)) -> ! {
    let mut ends_at = slurm::stated_end();
    if ends_at.is_none() {
        let _ = first_phase.recv_timeout(SOONEST.duration());
        ends_at = shared_end();
    }
    loop {
        let left = ends_at.map(|at| at - wall_clock()).inspect(|left| tell(now() + *left));
        thread::sleep(left.map_or(SOONEST, good_for).duration());
        ends_at = shared_end().or(ends_at);
    }
}

/// A job's steps on one node share the answer, as a note of when it was asked and what it was.
fn shared_end() -> Option<Seconds> {
    // A cluster that is set up afresh gives out the same ids again.
    let job = (slurm::job_key()?, ["SLURM_CONF", "SLURM_SUBMIT_DIR"].map(env::var_os));
    let name = format!("{NOTE_PREFIX}{:x}", stable_hash(format!("{job:?}").bytes()));
    let ask = || slurm::time_left().map(|left| wall_clock() + left);
    let shared = first_usable("a note", ["/dev/shm", "/tmp"].map(PathBuf::from), |dir| {
        let mut note = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(dir.join(&name))?;
        note.lock()?;
        let mut text = String::new();
        note.read_to_string(&mut text)?;
        let times =
            Vec::from_iter(text.split(' ').map_while(|time| time.parse().ok().map(Seconds)));
        let end = times.get(1).copied();
        let is_good = |asked_at: &Seconds| {
            wall_clock() - *asked_at < end.map_or(SOONEST, |end| good_for(end - *asked_at))
        };
        if times.first().is_some_and(is_good) {
            return Ok(end);
        }
        // A short step may be over before the answer comes, and the next must not ask again at once.
        note.set_len(0).and_then(|()| note.rewind())?;
        write!(note, "{}", wall_clock().0)?;
        let end = ask();
        end.map(|end| write!(note, " {}", end.0)).transpose()?;
        sweep(dir);
        Ok(end)
    });
    shared.unwrap_or_else(|_| ask())
}

/// Removes the notes that no step can use any more.
fn sweep(dir: &Path) {
    let is_old = |age: Duration| age > LATEST.duration();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let written_at = entry.metadata().and_then(|facts| facts.modified());
        if entry.file_name().to_string_lossy().starts_with(NOTE_PREFIX)
            && written_at.is_ok_and(|at| at.elapsed().is_ok_and(is_old))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
