//! Runs a command for another program in the same process, and gives it what would have been printed.

use std::cell::RefCell;
use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use ebbtide_core::policy::PolicyMaker;
use indicatif::{ProgressBar, ProgressDrawTarget, WeakProgressBar};

thread_local!(static CURRENT: RefCell<Option<Arc<Call>>> = const { RefCell::new(None) });

#[derive(Default)]
pub struct Call {
    /// `--policy` takes their names too.
    policies: Vec<PolicyMaker>,
    printed: Mutex<String>,
    bar: Mutex<Option<WeakProgressBar>>,
}

pub struct Answer {
    pub printed: String,
    pub warnings: Vec<String>,
    /// Set if the command failed.
    pub error: Option<String>,
}

impl Call {
    pub fn new(policies: Vec<PolicyMaker>) -> Arc<Self> {
        Arc::new(Self { policies, ..Self::default() })
    }

    /// On this thread, which is to be used for nothing else.
    pub fn run(self: &Arc<Self>, arguments: Vec<OsString>) -> Answer {
        CURRENT.set(Some(self.clone()));
        let (status, mut warnings) =
            ebbtide_host::overhear(|| super::parse(arguments).map(super::execute));
        let error = match status {
            Ok(ExitCode::SUCCESS) => None,
            Ok(_) => Some(warnings.pop().unwrap_or_default()),
            Err(error) => error.to_string().split("\n\n").next().map(String::from),
        };
        let printed =
            std::mem::take(&mut *self.printed.lock().unwrap_or_else(PoisonError::into_inner));
        Answer { printed, warnings, error }
    }

    /// What it is doing, and the share that is done if that is known.
    pub fn progress(&self) -> Option<(String, Option<f64>)> {
        let bar = self.bar.lock().ok()?.as_ref()?.upgrade()?;
        Some((bar.message(), bar.length().map(|all| bar.position() as f64 / all.max(1) as f64)))
    }
}

pub(crate) fn is_embedded() -> bool {
    CURRENT.with_borrow(Option::is_some)
}

pub(crate) fn policy(name: &str) -> Option<PolicyMaker> {
    CURRENT.with_borrow(|call| call.as_ref()?.policies.iter().find(|it| it.name() == name).cloned())
}

/// None if there is no caller to take it.
pub(crate) fn print(text: &dyn std::fmt::Display) -> Option<()> {
    CURRENT.with_borrow(|call| {
        call.as_ref()?.printed.lock().ok()?.push_str(&format!("{text}\n"));
        Some(())
    })
}

/// Leaves it to the caller, if there is one, to show the bar.
pub(crate) fn hand_over(bar: ProgressBar) -> ProgressBar {
    if let Some(call) = CURRENT.with_borrow(Option::clone) {
        bar.set_draw_target(ProgressDrawTarget::hidden());
        *call.bar.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.downgrade());
    }
    bar
}
