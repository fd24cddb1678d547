//! A second process that removes the collector's rules if the collector dies or hangs, since rules never expire.

use std::io::{self, Read, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::rules::{Rules, Wanted};

/// Longer than the collector waits for a daemon and its standby together.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Watchdog(Child);

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        ebbtide_host::own_command()
            .args(["collect", "--watch"])
            .stdin(Stdio::piped())
            .spawn()
            .map(Self)
    }

    /// Returns whether there is a watchdog, which takes a new one if the last has died.
    pub fn feed(&mut self) -> bool {
        let mut feed = || self.0.stdin.as_mut().is_some_and(|pipe| pipe.write_all(b".").is_ok());
        feed() || {
            let _ = self.0.wait();
            Self::start().map(|new| *self = new).is_ok()
        }
    }
}

/// Removes every rule of a collector's from this server. Returns whether that worked.
pub fn sweep(is_dry: bool) -> bool {
    let mut rules = Rules::new(is_dry);
    rules.keep(&Wanted::new(), || ());
    rules.is_empty()
}

/// The watchdog's own side. It ends with its standard input.
pub fn watch() {
    // A signal to the collector's whole group is not for this process.
    let _ = rustix::process::setsid();
    let (tell, beats) = mpsc::channel();
    std::thread::spawn(move || {
        while io::stdin().read(&mut [0; 512]).is_ok_and(|count| count > 0) && tell.send(()).is_ok()
        {
        }
    });
    loop {
        if let Err(silence) = beats.recv_timeout(PATIENCE) {
            sweep(false);
            if silence == RecvTimeoutError::Disconnected {
                return;
            }
        }
    }
}
