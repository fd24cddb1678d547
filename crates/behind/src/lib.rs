//! Writing behind: a job's checkpoints go to local storage, and a drainer lands them on shared storage later.
//!
//! Each change to a name waits in one queue, the backlog, and is made on shared storage in that order. So shared
//! storage shows only states that the job has gone through. The drainer never decides whose turn it is: it runs
//! under the shim, and its copies are phases like any others.

mod backlog;
mod board;
mod buffer;
mod chore;
mod holders;
mod journal;
mod local;
mod member;
mod messages;
mod paths;
mod patterns;
mod recover;
mod room;
mod server;
mod settings;

pub use buffer::{Account, Buffer, Circumstances};
pub use chore::Chore;
pub use member::{Member, wait};
pub use messages::{Answer, Request};
pub use patterns::Patterns;
pub use recover::{Leftover, leftovers, recover, still_draining};
pub use server::serve;
pub use settings::{LOCAL_VARIABLE, MEMORY_VARIABLE, SETTINGS_VARIABLE, Settings, local_root};
