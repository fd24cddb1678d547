//! Running by a plan. Each job has a [`Follower`], which keeps to its [`Timetable`] in silence and
//! speaks only of exceptions. The [`Conductor`] keeps the planned bandwidth from the Scheduler, which
//! serves every other phase from what is left.

mod conductor;
mod follower;
mod timetable;

pub use conductor::{Conductor, Draft};
pub use follower::{Follower, Manners, Notice};
pub use timetable::{Timetable, best_origin, timetables_from};
