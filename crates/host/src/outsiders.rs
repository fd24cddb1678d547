//! Finds out whether anybody on this host is working on a file system outside Ebbtide.
//!
//! It reads only `/proc`, so it does not hang with the file system. Without root it sees just its own user.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use procfs::process::{FDTarget, Process, Stat, all_processes};

#[derive(Default)]
pub struct Lookout {
    /// By process, what it had done at the last look.
    work: HashMap<i32, u64>,
    /// Those that have been seen to use the directory. While their calls are quick they are seldom caught at it.
    users: HashSet<i32>,
}

fn work_of(stat: &Stat) -> u64 {
    stat.utime + stat.stime + stat.minflt + stat.cminflt
}

/// A process that merely stands in the directory, or names it in an argument, counts only while it waits for a
/// disk or a server. One that waits in `open` or `stat` has no descriptor to show.
fn uses(process: &Process, stat: &Stat, dir: &Path) -> bool {
    let names_it =
        || process.cmdline().is_ok_and(|it| it.iter().any(|word| Path::new(word).starts_with(dir)));
    let mut descriptors = process.fd().into_iter().flatten().flatten();
    descriptors.any(|it| matches!(it.target, FDTarget::Path(path) if path.starts_with(dir)))
        || (matches!(stat.state, 'D' | 'I')
            && (process.cwd().is_ok_and(|cwd| cwd.starts_with(dir)) || names_it()))
}

impl Lookout {
    /// Whether any such process has run since the last look, and uses the directory or has done so.
    pub fn sees_work_in(&mut self, dir: &Path) -> bool {
        let (before, mut is_any) = (std::mem::take(&mut self.work), false);
        for process in all_processes().into_iter().flatten().flatten() {
            let Ok(stat) = process.stat() else { continue };
            self.work.insert(process.pid, work_of(&stat));
            let has_run = !before.is_empty() && before.get(&process.pid) != Some(&work_of(&stat));
            let is_outside = || {
                process.environ().is_ok_and(|it| {
                    !it.is_empty() && !it.contains_key(OsStr::new(crate::JOB_VARIABLE))
                })
            };
            let is_at_work = has_run || matches!(stat.state, 'D' | 'I');
            if is_at_work
                && (self.users.contains(&process.pid)
                    || (stat.comm != "ebbtide" && uses(&process, &stat, dir) && is_outside()))
            {
                self.users.insert(process.pid);
                is_any = true;
            }
        }
        self.users.retain(|pid| self.work.contains_key(pid));
        is_any
    }
}
