//! Running by a plan. Each job has a [`PlanFollower`], which keeps to its [`Timetable`] in silence and
//! speaks only of exceptions. The [`PlanCoordinator`] keeps the planned bandwidth from the Scheduler, which
//! serves every other phase from what is left.

mod follower;
mod plan_coordinator;
mod timetable;

pub use follower::{Manners, Notice, PlanFollower};
pub use plan_coordinator::{Draft, PlanCoordinator};
pub use timetable::{Timetable, best_origin, timetables_from};

/// The names that these two had in the first release.
pub use {PlanCoordinator as Conductor, PlanFollower as Follower};
