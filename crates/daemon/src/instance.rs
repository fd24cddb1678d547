//! Makes sure that one daemon at a time owns a server directory on a host.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ebbtide_client::{ConnectError, Connection, Route};
use ebbtide_host::dirs::ServerDir;

const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);

/// Holds the lock. Dropping it removes the socket first, so no successor's socket is ever removed.
pub struct Instance {
    dir: ServerDir,
    _lock: File,
}

impl Instance {
    /// `None` when a private daemon is not needed after all.
    pub fn claim(dir: &ServerDir, private: bool) -> anyhow::Result<Option<(Self, UnixListener)>> {
        dir.create()?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(dir.lock())
            .with_context(|| dir.unusable())?;
        if private {
            if !try_lock(dir, &lock)? || dir.was_served() {
                return Ok(None);
            }
            // The log is this daemon's alone from here on, which keeps it from growing for ever.
            let _ = File::create(dir.log());
        } else {
            let note = "`ebbtide serve` has run here, so `ebbtide run` starts no private daemon.\n";
            fs::write(dir.served_marker(), note).with_context(|| dir.unusable())?;
            displace(dir, &lock)?;
        }
        let instance = Self { dir: dir.clone(), _lock: lock };
        let _ = fs::remove_file(dir.socket());
        // Who may reach a shared daemon is up to the directory's own permissions.
        let mode = Permissions::from_mode(if private { 0o600 } else { 0o666 });
        let listener = dir
            .with_socket(|path| UnixListener::bind(path))
            .and_then(|listener| fs::set_permissions(dir.socket(), mode).map(|()| listener))
            .with_context(|| dir.unusable())?;
        Ok(Some((instance, listener)))
    }
}

fn try_lock(dir: &ServerDir, lock: &File) -> anyhow::Result<bool> {
    match lock.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => {
            Err(error).context("it does not support locks").with_context(|| dir.unusable())
        }
    }
}

fn displace(dir: &ServerDir, lock: &File) -> anyhow::Result<()> {
    let deadline = Instant::now() + HANDOVER_PATIENCE;
    while !try_lock(dir, lock)? {
        match Connection::by(dir, &Route::Local, None).and_then(|mut daemon| daemon.retire()) {
            Err(ConnectError::Refused(reason)) => {
                bail!("a daemon is already running in {:?}: {reason}", dir.path())
            }
            _ if Instant::now() > deadline => {
                bail!("a daemon holds {:?} and does not answer; end it first", dir.lock())
            }
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    Ok(())
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.dir.socket());
    }
}
