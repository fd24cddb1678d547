//! Random file calls agree with the shim and without it, whatever the gates do; and the C code is
//! clean under AddressSanitizer and UndefinedBehaviorSanitizer.

use std::sync::atomic::Ordering::SeqCst;

use ebbtide_native::layout::KEY_DIRECTORY;
use ebbtide_native::{JobMemory, SHIM};

use crate::meddling::*;
use crate::mpi::Mpi;
use crate::need;
use crate::support::*;

const NATIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../native");
const SANITIZE: &str = "-g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all";
const SANITIZERS: &str = "a C compiler with ASan and UBSan";
/// The shim comes first, as it does in a job. Leaks are the programs' own, since it never allocates.
const SANITIZED: &str = "export ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0 LD_PRELOAD=\"$AWAY/shim.so $(cc -print-file-name=libasan.so)\"";

fn has_sanitizers() -> bool {
    works("test -e $(cc -print-file-name=libasan.so) && test -e $(cc -print-file-name=libubsan.so)")
}

fn sanitize_shim(site: &Site) {
    site.sh(&format!(
        "cc {SANITIZE} -shared -fPIC -std=gnu11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -fvisibility=hidden \
         -fno-delete-null-pointer-checks -fno-sanitize=nonnull-attribute -pthread {NATIVE}/shim/*.c -ldl -o $AWAY/shim.so"
    ));
}

fn agree(site: &Site, preload: &str, first_seed: u64) {
    site.build("random", "-Wno-unused-result");
    let job = JobMemory::create(&site.harness.home().join("job")).unwrap();
    let directory = site.harness.data().to_str().unwrap();
    job.targets[0].path.iter().zip(directory.bytes()).for_each(|(it, byte)| it.store(byte, SeqCst));
    job.targets[0].key.store(KEY_DIRECTORY, SeqCst);
    job.by_directory.store(1, SeqCst);
    for seed in (first_seed..).step_by(2).take(seeds()) {
        let program = format!("$AWAY/random {seed} {}", preload != SANITIZED);
        let expected = (site.sh(&format!("rm -f ./*; {program}")), contents(site.harness.data()));
        let script =
            format!("rm -f ./*; {preload}; EBBTIDE_JOB=$AWAY/job exec {program} >$AWAY/log");
        let mut process = Process::start(&mut site.shell(&script)).unwrap();
        meddle_until_end(&mut process, &job, seed);
        assert!(process.0.wait().unwrap().success(), "seed {seed}");
        let log = site.sh("cat $AWAY/log");
        let differing = log.lines().zip(expected.0.lines()).find(|(got, expected)| got != expected);
        assert_eq!((differing, log.len()), (None, expected.0.len()), "seed {seed}");
        assert!(contents(site.harness.data()) == expected.1, "seed {seed}: the files differ");
    }
    assert!(job.moved(|channel| channel.target().is_some()) > 100 * MIB);
    assert!(was_held(&job), "no call was held");
}

#[test]
fn random_calls_give_the_same_results_errors_and_bytes() {
    let site = Site::bare();
    std::fs::write(site.harness.home().join("shim.so"), SHIM).unwrap();
    agree(&site, "export LD_PRELOAD=$AWAY/shim.so", 0);
}

#[test]
fn the_shim_and_libebbtide_are_clean_under_sanitizers() {
    need!(has_sanitizers(), SANITIZERS);
    let site = Site::new("");
    sanitize_shim(&site);
    agree(&site, SANITIZED, 1);
    let calls = "positional_and_vector copies async streams direct descriptors size_limit";
    let processes = "records_shared records_streamed fork_and_exec_while_writing write_in_signal_handlers piped_commands";
    let with_library = format!("{SANITIZE} -I{NATIVE}/sdk {NATIVE}/sdk/ebbtide.c");
    for (fixture, flags, scenes) in [
        ("calls", "", calls),
        ("processes", "", processes),
        ("steps", &with_library, "nested wait"),
    ] {
        site.build(fixture, flags);
        let outcome = site.run(&format!(
            "{SANITIZED}; for it in {scenes}; do rm -f ./*; $AWAY/{fixture} $it; done"
        ));
        assert!(
            outcome.written() > 10 * MIB && !outcome.stderr.contains("Sanitizer"),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn the_mpi_wrappers_and_the_malleability_library_are_clean_under_sanitizers() {
    need!(has_sanitizers() && Mpi::Open.is_there(), "Open MPI, namespaces, ASan and UBSan");
    let site = Site::new("");
    sanitize_shim(&site);
    let mpicc = format!("$EBBTIDE mpicc --with {} {SANITIZE}", Mpi::Open.tool("mpicc"));
    site.sh(&format!("{mpicc} $FIXTURES/mpi/files.c -o $AWAY/files"));
    site.sh(&format!("{mpicc} {NATIVE}/malleable/examples/gradient.c -lm -o $AWAY/gradient"));
    let launch = format!("{} bash -c '{SANITIZED}; exec \"$@\"' -", Mpi::Open.launch(3));
    assert!(site.run(&format!("{launch} $AWAY/files forms")).written() > MIB);
    let outcome = site
        .run(&format!("EBBTIDE_RESIZES=2:1,4:3,6:2 {launch} $AWAY/gradient -n 1001 -i 30 -c 5"));
    assert!(outcome.stdout.contains("resizes 3, ranks at the end 2"), "{}", outcome.stderr);
}
