//! Hands libFuzzer the target that `EBBTIDE_FUZZ` names. `scripts/fuzz` builds and runs it.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use ebbtide_trials::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("EBBTIDE_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        eprintln!("{name:?} is no target; there are {:?}", TARGETS.map(|target| target.name));
        std::process::exit(2)
    })
});

fn plant_seeds(corpus: &Path) {
    for (seed, index) in (TARGET.seeds)().iter().zip(0..) {
        std::fs::write(corpus.join(format!("seed-{index}")), seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(
    init: std::env::var_os("EBBTIDE_CORPUS").into_iter().for_each(|dir| plant_seeds(dir.as_ref())),
    |bytes: &[u8]| (TARGET.run)(bytes)
);
