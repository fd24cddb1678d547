//! How a test says that it lacks something, so that it never passes in silence. `scripts/test` lists
//! what was said. Only tests depend on this crate.

use std::io::{self, Write};
use std::{env, fs, thread};

/// For what the project's own scripts can provide, so in CI it fails the test.
pub fn skip(what: &str) {
    assert!(env::var_os("CI").is_none(), "this test needs {what}");
    report(what);
}

/// The folder of public logs and expected values. It is no part of the project, so a test that lacks it
/// is reported as skipped in CI too.
pub fn outside_data() -> Option<String> {
    let folder = env::var("EBBTIDE_TEST_DATA").ok();
    if folder.is_none() {
        report("the outside data, in a folder that EBBTIDE_TEST_DATA names");
    }
    folder
}

fn report(what: &str) {
    let line = format!("{}: needs {what}\n", thread::current().name().unwrap_or("a test"));
    let written = match env::var_os("EBBTIDE_TEST_SKIPS") {
        Some(path) => (fs::File::options().append(true).create(true).open(path))
            .and_then(|mut list| list.write_all(line.as_bytes())),
        None => io::stderr().write_all(format!("skipped {line}").as_bytes()),
    };
    written.expect("a skip must be reported");
}
