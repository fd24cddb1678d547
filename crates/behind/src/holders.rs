//! Finds the processes on this node that have a file open for writing. It is slow, and is asked only rarely.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::process::{FDPermissions, FDTarget, MMapPath, Process, all_processes};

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
    let is_ours = |path: &Path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("behind-"))
    };
    process.maps().map_or(true, |maps| {
        maps.len() == 0
            || maps.iter().any(|map| matches!(&map.pathname, MMapPath::Path(path) if is_ours(path)))
    })
}
