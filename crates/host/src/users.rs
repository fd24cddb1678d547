//! Users' names and groups, by the system's own directory.

use std::ffi::CString;

use nix::unistd::{Group, User, getgrouplist};

/// Stands for a user who is not known. The kernel gives this number to nobody.
pub const UNKNOWN_USER: u32 = u32::MAX;

/// From a name or a number.
pub fn uid_of(user: &str) -> Option<u32> {
    user.trim().parse().ok().or_else(|| Some(User::from_name(user.trim()).ok()??.uid.as_raw()))
}

/// The number, for a user that has no name.
pub fn name_of(uid: u32) -> String {
    if uid == UNKNOWN_USER {
        return "unknown".into();
    }
    User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name)
}

/// From a name or a number.
pub fn gid_of(group: &str) -> Option<u32> {
    group.trim().parse().ok().or_else(|| Some(Group::from_name(group.trim()).ok()??.gid.as_raw()))
}

/// The primary one and all the others.
pub fn groups_of(uid: u32) -> Vec<u32> {
    let groups = User::from_uid(uid.into())
        .ok()
        .flatten()
        .and_then(|user| getgrouplist(&CString::new(user.name).ok()?, user.gid).ok());
    groups.into_iter().flatten().map(|gid| gid.as_raw()).collect()
}
