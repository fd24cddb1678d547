//! The crates depend on each other one way, and heavy libraries stay where they belong.

use std::collections::BTreeSet;
use std::process::Command;

/// Each crate, and those of the others that it may use. Every one of those comes earlier.
const LAYERS: [(&str, &str); 20] = [
    ("core", ""),
    ("skips", ""),
    ("native", ""),
    ("wire", "core"),
    ("traces", "core"),
    ("views", "core"),
    ("host", "core"),
    ("testbed", "core"),
    ("control", "core wire"),
    ("sim", "control core wire"),
    ("studies", "core sim traces views wire"),
    ("client", "core host wire"),
    ("collector", "client core host traces wire"),
    ("history", "client core host wire"),
    ("daemon", "client control core history host wire"),
    ("behind", "core host native"),
    ("node", "behind client control core host native wire"),
    ("live", "client control daemon history host node wire"),
    ("trials", "behind client collector core daemon host native node sim traces wire"),
    ("python", "core host sim"),
];

/// The packages that a crate needs to be built, down to this depth.
fn needed_by(name: &str, depth: u32) -> BTreeSet<String> {
    let arguments = format!(
        "tree --offline --locked -p ebbtide-{name} --edges normal,build --prefix none --depth {depth}"
    );
    let output = Command::new(env!("CARGO")).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

#[test]
fn each_crate_uses_only_those_that_it_may() {
    for (index, (name, allowed)) in LAYERS.iter().enumerate() {
        let allowed = BTreeSet::from_iter(allowed.split_whitespace());
        assert!(
            allowed.iter().all(|lower| LAYERS[..index].iter().any(|it| it.0 == *lower)),
            "{name}"
        );
        let needed = needed_by(name, 1);
        let used = BTreeSet::from_iter(needed.iter().filter_map(|it| it.strip_prefix("ebbtide-")));
        assert!(used.is_subset(&allowed), "{name} uses {:?}", &used - &allowed);
    }
    let crates = std::fs::read_dir("..").unwrap().count();
    assert_eq!(crates, LAYERS.len() + 1, "every crate but the binary has a layer");
}

#[test]
fn the_simulator_and_the_studies_need_no_runtime_database_or_c() {
    let heavy = BTreeSet::from(["cc", "rusqlite", "tokio"].map(String::from));
    assert!(heavy.is_subset(&needed_by("daemon", 99)));
    assert_eq!(&needed_by("studies", 99) & &heavy, BTreeSet::new());
}

#[test]
fn decisions_are_made_without_the_operating_system() {
    let script = r"grep -rnE 'std::(\{[^}]*)?\b(fs|net|process|thread|env)\b|Instant::|SystemTime|libc::|rustix::' \
        ../core/src ../control/src";
    let output = Command::new("sh").args(["-c", script]).output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stdout)), (Some(1), ""));
}
