//! Where a daemon and its clients meet, and where a user's host-local files go.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, ensure};
use rustix::process::geteuid;

pub const DIR_VARIABLE: &str = "EBBTIDE_DIR";
const HISTORY_SUFFIX: &str = ".history.db";

/// The server directory. Files in it carry the host's name, so hosts can share one.
#[derive(Clone, Debug)]
pub struct ServerDir {
    path: PathBuf,
    /// Named by the user, who then also decides who may enter it.
    chosen: bool,
    host: String,
}

pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn state_home() -> Option<PathBuf> {
    let home = || variable("HOME").map(|home| home.join(".local/state"));
    let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute()).or_else(home);
    Some(state?.join("ebbtide"))
}

impl ServerDir {
    pub fn from_environment() -> Self {
        let chosen = variable(DIR_VARIABLE).map(|path| std::path::absolute(&path).unwrap_or(path));
        // Batch jobs and `su` inherit a runtime directory that is missing or someone else's.
        let runtime =
            variable("XDG_RUNTIME_DIR").filter(|path| path.is_absolute() && is_mine(path));
        let default = runtime
            .map_or_else(|| per_user(Path::new("/tmp")).join("server"), |dir| dir.join("ebbtide"));
        let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
        Self {
            chosen: chosen.is_some(),
            path: chosen.unwrap_or(default),
            host: host.chars().take(64).collect(),
        }
    }

    /// As if the environment named `path`.
    pub fn at(path: &Path) -> Self {
        Self { path: path.into(), chosen: true, ..Self::from_environment() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn socket(&self) -> PathBuf {
        self.path.join(format!("{}.sock", self.host))
    }

    pub fn lock(&self) -> PathBuf {
        self.path.join(format!("{}.lock", self.host))
    }

    /// Whether a daemon, answering or not, holds the directory.
    pub fn is_locked(&self) -> bool {
        File::open(self.lock())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// A private daemon's log.
    pub fn log(&self) -> PathBuf {
        self.path.join(format!("{}.log", self.host))
    }

    /// For what must outlast a login or be seen from other hosts, as a runtime directory is not.
    pub fn shared(&self) -> PathBuf {
        state_home().filter(|_| !self.chosen).unwrap_or(self.path.clone())
    }

    pub fn history(&self) -> PathBuf {
        self.history_of(&self.host)
    }

    pub fn history_of(&self, host: &str) -> PathBuf {
        self.shared().join(format!("{host}{HISTORY_SUFFIX}"))
    }

    /// Of all the hosts that share the directory.
    pub fn histories(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.shared()).into_iter().flatten().flatten().map(|it| it.path());
        paths.filter(|path| path.to_string_lossy().ends_with(HISTORY_SUFFIX)).collect()
    }

    pub fn key(&self) -> PathBuf {
        self.shared().join("key")
    }

    /// From which the dashboard's tokens are made.
    pub fn http_key(&self) -> PathBuf {
        self.shared().join("http-key")
    }

    /// While it is there, a daemon starts paused.
    pub fn paused_marker(&self) -> PathBuf {
        self.path.join("paused")
    }

    /// Those that `ebbtide limit` has set.
    pub fn limits(&self) -> PathBuf {
        self.shared().join(format!("{}.limits", self.host))
    }

    /// Left by `serve`. Where it is, no private daemon starts.
    pub fn served_marker(&self) -> PathBuf {
        self.path.join("served")
    }

    pub fn was_served(&self) -> bool {
        self.served_marker().exists()
    }

    pub fn create(&self) -> anyhow::Result<()> {
        let made = if self.chosen {
            let is_other_file = self.path.exists() && !self.path.is_dir();
            let made = if is_other_file {
                Err(io::ErrorKind::NotADirectory.into())
            } else {
                fs::create_dir_all(&self.path)
            };
            made.map_err(anyhow::Error::from)
        } else {
            own_directory(self.path.parent().unwrap_or(&self.path), 0o711)
                .and_then(|()| own_directory(&self.path, 0o700))
        };
        made.with_context(|| self.unusable())
    }

    pub fn unusable(&self) -> String {
        format!(
            "cannot use the server directory {:?} (set {DIR_VARIABLE} to choose another)",
            self.path
        )
    }

    /// Calls `use_it` with a name for the socket that fits the 108 bytes of a socket address.
    pub fn with_socket<T>(&self, use_it: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let dir = File::options()
            .read(true)
            .custom_flags(libc::O_PATH | libc::O_DIRECTORY)
            .open(&self.path)?;
        if !self.chosen && dir.metadata()?.uid() != geteuid().as_raw() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it belongs to another user",
            ));
        }
        let socket = self.socket();
        if socket.as_os_str().len() < 100 {
            return use_it(&socket);
        }
        use_it(Path::new(&format!("/proc/self/fd/{}/{}.sock", dir.as_raw_fd(), self.host)))
    }
}

fn is_mine(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|facts| facts.is_dir() && facts.uid() == geteuid().as_raw())
}

fn per_user(base: &Path) -> PathBuf {
    base.join(format!("ebbtide-{}", geteuid().as_raw()))
}

/// Makes a directory, or checks that the one there is this user's and that nobody else can fill it.
fn own_directory(path: &Path, mode: u32) -> anyhow::Result<()> {
    DirBuilder::new().mode(mode).create(path).or_else(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Ok(()),
        _ => Err(error),
    })?;
    let facts = fs::symlink_metadata(path)?;
    ensure!(
        facts.is_dir() && facts.uid() == geteuid().as_raw(),
        "{path:?} is not a directory of yours"
    );
    ensure!(facts.mode() & 0o022 == 0, "others can write to {path:?}");
    Ok(())
}

/// Tries `use_it` on this user's own directory under each base, until it works.
pub fn first_usable<T>(
    what: &str,
    bases: impl IntoIterator<Item = PathBuf>,
    mut use_it: impl FnMut(&Path) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut causes = Vec::new();
    for base in bases.into_iter().filter(|base| base.is_absolute()) {
        let dir = per_user(&base);
        // Others may pass through: a process of the job that changes user must still load the shim.
        match own_directory(&dir, 0o711).and_then(|()| use_it(&dir)) {
            Ok(value) => return Ok(value),
            Err(error) => causes.push(format!("{base:?}: {error:#}")),
        }
    }
    anyhow::bail!("found no place for {what} ({})", causes.join("; "))
}
