//! Finds the processes on this node that have a file open for writing. It is slow, and is asked only rarely.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::process::{FDPermissions, FDTarget, MMapPath, Process, all_processes};

use crate::settings::MEMORY_VARIABLE;

/// Of the file at this real path, apart from this process.
pub fn writers(path: &Path) -> impl Iterator<Item = Process> {
    let is_writer = move |process: &Process| {
        process.fd().into_iter().flatten().flatten().any(|fd| {
            // Names are compared first, since looking at a file on a mount that hangs would hang.
            let has_the_name =
                matches!(&fd.target, FDTarget::Path(own) if own.file_name() == path.file_name());
            let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
            has_the_name
                && fd.mode().contains(FDPermissions::WRITE)
                && identity(format!("/proc/{}/fd/{}", process.pid, fd.fd).as_ref())
                    == identity(path)
        })
    };
    let all = all_processes().into_iter().flatten().flatten();
    all.filter(|process| process.pid as u32 != std::process::id()).filter(is_writer)
}

/// Whether its calls would follow a file that is demoted. One that has ended makes none.
pub fn has_the_shim(process: &Process) -> bool {
    let maps = |start: &str| {
        let has_name = |path: &Path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
        };
        process.maps().map_or(true, |maps| {
            maps.iter().any(|map| matches!(&map.pathname, MMapPath::Path(path) if has_name(path)))
        })
    };
    let is_preloaded = || {
        process.environ().is_ok_and(|all| {
            let preloads = all.get(OsStr::new("LD_PRELOAD")).map(|it| it.to_string_lossy());
            all.contains_key(OsStr::new(MEMORY_VARIABLE))
                && preloads.is_some_and(|it| it.contains("/libebbtide-shim-"))
        })
    };
    // One that is starting a program has no arguments at first, and then a loader that has yet to load the shim.
    let look = || {
        maps("behind-")
            || process.cmdline().map_or(true, |it| it.is_empty())
            || (is_preloaded() && maps("ld-"))
    };
    // The start may fall between the parts of one look.
    (0..2).any(|_| look())
}
