//! Users' names, by the system's own directory.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

/// The user's number and name, found by `name` if there is one, and otherwise by `uid`.
fn look_up(name: Option<&CStr>, uid: u32) -> Option<(u32, String)> {
    let (mut entry, mut found, mut text) = (MaybeUninit::uninit(), null_mut(), vec![0; 16 << 10]);
    // SAFETY: the calls write only to the entry and to the text, whose length they are given. What
    // they find points into those two.
    unsafe {
        match name {
            Some(name) => libc::getpwnam_r(
                name.as_ptr(),
                entry.as_mut_ptr(),
                text.as_mut_ptr(),
                text.len(),
                &mut found,
            ),
            None => {
                libc::getpwuid_r(uid, entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found)
            }
        };
        found
            .as_ref()
            .map(|it| (it.pw_uid, CStr::from_ptr(it.pw_name).to_string_lossy().into_owned()))
    }
}

/// From a name or a number.
pub fn uid_of(user: &str) -> Option<u32> {
    user.trim().parse().ok().or_else(|| Some(look_up(Some(&CString::new(user.trim()).ok()?), 0)?.0))
}

/// The number, for a user that has no name.
pub fn name_of(uid: u32) -> String {
    look_up(None, uid).map_or(uid.to_string(), |(_, name)| name)
}
