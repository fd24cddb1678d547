//! Puts the shim and a job's shared memory on disk, and into a command's environment.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};
use std::{env, process};

use anyhow::ensure;
use ebbtide_behind::Settings;
use ebbtide_core::Bytes;
use ebbtide_host::JOB_VARIABLE;
use ebbtide_host::dirs::{ServerDir, first_usable, variable};
use ebbtide_host::mounts::{self, Mount};
use ebbtide_native::layout::Job;
use ebbtide_native::{JobMemory, SHIM, SHIM_BEHIND};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::{Resource, getrlimit};

const SHIM_PREFIX: &str = "libebbtide-shim-";
const JOB_PREFIX: &str = "job-";

pub struct Preload {
    pub shim: PathBuf,
    pub memory_path: PathBuf,
    pub memory: JobMemory,
    is_kept: AtomicBool,
}

fn places(fixed: [&str; 3], spares: usize) -> impl Iterator<Item = PathBuf> {
    let spare =
        ["TMPDIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "HOME"].into_iter().filter_map(variable);
    fixed.map(PathBuf::from).into_iter().chain(spare.take(spares))
}

fn installed_shim(writes_behind: bool) -> anyhow::Result<PathBuf> {
    // Writing past the limit is no mere error but a fatal signal.
    let needed = SHIM_BEHIND.len().max(size_of::<Job>()) as u64;
    ensure!(
        getrlimit(Resource::Fsize).current.is_none_or(|limit| limit >= needed),
        "the limit on file size (ulimit -f) is below the {} that Ebbtide needs",
        Bytes::from(needed)
    );
    first_usable("the shim", places(["/tmp", "/var/tmp", "/dev/shm"], 4), |dir| {
        install_shim(dir, writes_behind)
    })
}

impl Preload {
    /// For a job that another rank has prepared.
    pub fn join(memory_path: PathBuf, writes_behind: bool) -> anyhow::Result<Self> {
        let (shim, memory) = (installed_shim(writes_behind)?, JobMemory::open(&memory_path)?);
        Ok(Self { shim, memory_path, memory, is_kept: false.into() })
    }

    /// Other ranks go on using the memory, so dropping this leaves it alone.
    pub fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }

    pub fn prepare(writes_behind: bool) -> anyhow::Result<Self> {
        let shim = installed_shim(writes_behind)?;
        let (memory_path, memory) =
            first_usable("shared memory", places(["/dev/shm", "/tmp", "/var/tmp"], 2), |dir| {
                sweep(dir);
                let path = dir.join(format!(
                    "{JOB_PREFIX}{}-{}",
                    process::id(),
                    ebbtide_native::monotonic_ns()
                ));
                Ok((path.clone(), JobMemory::create(&path)?))
            })?;
        Ok(Self { shim, memory_path, memory, is_kept: false.into() })
    }

    /// The shim goes first, ahead of whatever else is preloaded.
    pub fn apply(&self, command: &mut Command) {
        command.env("LD_PRELOAD", after(self.shim.as_os_str(), foreign_preloads()));
        command.env(JOB_VARIABLE, &self.memory_path);
        // The shim tells AddressSanitizer the same, but a program's own defaults come before the shim's.
        command.env(
            "ASAN_OPTIONS",
            after(OsStr::new("verify_asan_link_order=0"), env::var_os("ASAN_OPTIONS")),
        );
    }
}

fn after(first: &OsStr, rest: Option<OsString>) -> OsString {
    match rest.filter(|rest| !rest.is_empty()) {
        Some(rest) => [first, &rest].join(OsStr::new(":")),
        None => first.to_owned(),
    }
}

/// `LD_PRELOAD` with a copy of the shim that other nodes can load. It goes where `serve --shared` leaves
/// its address, or in the home directory, and on a network file system if either is.
pub fn travelling_preloads() -> anyhow::Result<OsString> {
    let (mounts, shared) = (mounts::all(), ServerDir::from_environment().shared());
    let mut places = Vec::from_iter([shared].into_iter().chain(ebbtide_host::dirs::state_home()));
    places.sort_by_key(|place| {
        let place = place.ancestors().find_map(|it| it.canonicalize().ok()).unwrap_or_default();
        !mounts::holding(&mounts, &place).is_some_and(Mount::is_remote)
    });
    let places = places.into_iter().filter(|place| fs::create_dir_all(place).is_ok());
    let shim = first_usable("a shim that other nodes can load", places, |dir| {
        install_shim(dir, Settings::inherited().is_some())
    })?;
    Ok(after(shim.as_os_str(), foreign_preloads()))
}

/// The loader of such a program would complain of the shim. The shim looks at what the job starts later.
pub fn is_32_bit(program: &OsStr) -> bool {
    let head = |path: &Path| {
        let mut head = Vec::new();
        rustix::fs::access(path, rustix::fs::Access::EXEC_OK).ok().filter(|()| path.is_file())?;
        fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut head)).ok()?;
        Some(head)
    };
    let search = env::var_os("PATH").filter(|_| !program.as_bytes().contains(&b'/'));
    let found =
        env::split_paths(&search.unwrap_or_default()).find_map(|dir| head(&dir.join(program)));
    let interpreter = found.as_deref().and_then(|head| head.strip_prefix(b"#!")).and_then(|line| {
        head(OsStr::from_bytes(line.trim_ascii().split(u8::is_ascii_whitespace).next()?).as_ref())
    });
    interpreter.or(found).is_some_and(|head| head.starts_with(b"\x7fELF\x01"))
}

impl Drop for Preload {
    fn drop(&mut self) {
        if !self.is_kept.load(Relaxed) {
            self.memory.open_gates();
            let _ = fs::remove_file(&self.memory_path);
        }
    }
}

/// `LD_PRELOAD` without the shim of an enclosing job, which would count each byte a second time.
pub fn foreign_preloads() -> Option<OsString> {
    let preloads = env::var_os("LD_PRELOAD")?;
    let entries = preloads.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let is_ours = |entry: &OsStr| {
        Path::new(entry)
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(SHIM_PREFIX.as_bytes()))
    };
    Some(
        entries
            .filter(|entry| !entry.is_empty() && !is_ours(entry))
            .collect::<Vec<_>>()
            .join(OsStr::new(":")),
    )
}

/// The file is named after its contents and outlives the job: a process that the job leaves behind
/// must still find it, and an upgrade must not change it under running jobs.
fn install_shim(dir: &Path, writes_behind: bool) -> anyhow::Result<PathBuf> {
    let shim = if writes_behind { SHIM_BEHIND } else { SHIM };
    ensure!(
        !dir.as_os_str().as_bytes().iter().any(|byte| b": $".contains(byte)),
        "LD_PRELOAD cannot hold this path"
    );
    ensure!(!statvfs(dir)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    let mut hasher = DefaultHasher::new();
    hasher.write(shim);
    let path = dir.join(format!("{SHIM_PREFIX}{:016x}.so", hasher.finish()));
    if fs::read(&path).is_ok_and(|contents| contents == shim) {
        // Keeps it from the cleaners of temporary files.
        let _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        return Ok(path);
    }
    let draft = path.with_extension(process::id().to_string());
    fs::write(&draft, shim)
        .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&draft, &path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    Ok(path)
}

/// Removes the memory of jobs whose `run` and agent were both killed.
fn sweep(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some((pid, _)) =
            name.to_str().and_then(|name| name.strip_prefix(JOB_PREFIX)?.split_once('-'))
        else {
            continue;
        };
        // A live job in another PID namespace also looks dead, but its agent renews the lease.
        let is_abandoned = || {
            let old = entry
                .metadata()
                .and_then(|facts| facts.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > Duration::from_secs(60)));
            let leased =
                |job: JobMemory| job.lease_until.load(Relaxed) > ebbtide_native::monotonic_ns();
            old && !JobMemory::open(&entry.path()).is_ok_and(leased)
        };
        if !Path::new("/proc").join(pid).exists() && is_abandoned() {
            let _ = fs::remove_file(entry.path());
        }
    }
}
