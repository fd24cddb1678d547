//! Users' names, by the system's own directory.

use nix::unistd::User;

/// From a name or a number.
pub fn uid_of(user: &str) -> Option<u32> {
    user.trim().parse().ok().or_else(|| Some(User::from_name(user.trim()).ok()??.uid.as_raw()))
}

/// The number, for a user that has no name.
pub fn name_of(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name)
}
