//! Real programs leave the same bytes with Ebbtide as without, and each byte is counted once.

use crate::need;
use crate::support::*;

/// `prepare` runs first, outside the job. `$AWAY/in` holds about 15 MB of numbers.
#[track_caller]
fn leaves_the_same_bytes(prepare: &str, script: &str) -> Outcome {
    let site = Site::new("");
    site.sh(&format!("seq 2000000 > $AWAY/in; {prepare}"));
    let (outcome, size) = site.compare(script);
    assert!(size > MIB, "the program wrote only {size} bytes");
    assert_eq!(outcome.written(), size);
    outcome
}

#[test]
fn dd() {
    let outcome =
        leaves_the_same_bytes("", "dd if=$AWAY/in of=a bs=5M conv=fsync; dd if=a of=b bs=3000");
    assert_eq!(outcome.read(), outcome.written() / 2);
}

#[test]
fn cp_and_cat() {
    let outcome = leaves_the_same_bytes("", "cp $AWAY/in a; cp a b; cat a b > c");
    assert_eq!(outcome.read(), outcome.written() / 4 * 3);
}

#[test]
fn tar() {
    leaves_the_same_bytes(
        "",
        "tar cf a.tar -C $AWAY in; tar xf a.tar; tar cf - -C $AWAY in | gzip -1n > a.tgz",
    );
}

#[test]
fn sort() {
    leaves_the_same_bytes("", "sort -r -T $AWAY -S 8M -o sorted $AWAY/in");
}

#[test]
fn awk() {
    leaves_the_same_bytes("", r#"awk '{ print $1 * 2 > ("part" NR % 3) }' $AWAY/in"#);
}

#[test]
fn bash_redirections() {
    let script = "exec 3>a 4>b; for i in {1..2000}; do echo $i >&3; printf '%900s' $i >>c; done
        exec 3>&4 4>&-; cat $AWAY/in >&3; exec 3>/dev/null; cat $AWAY/in >&3; (echo x; seq 9) | cat >d";
    leaves_the_same_bytes("", script);
}

#[test]
fn python_with_multiprocessing() {
    need!(has("python3"), "the package python3");
    leaves_the_same_bytes("", "python3 -B $FIXTURES/files.py");
}

#[test]
fn cpp_streams() {
    need!(has("g++"), "the package g++");
    leaves_the_same_bytes(
        "g++ -Wall -Wextra -Werror $FIXTURES/streams.cpp -o $AWAY/app",
        "$AWAY/app",
    );
}

#[test]
fn gfortran() {
    need!(has("gfortran"), "the package gfortran");
    leaves_the_same_bytes("gfortran $FIXTURES/records.f90 -o $AWAY/app", "$AWAY/app");
}

#[test]
fn fio() {
    need!(has("fio"), "the package fio");
    let script = "for engine in sync psync vsync pvsync pvsync2 posixaio; do
        fio --name=$engine --ioengine=$engine --rw=write --bs=2M --size=8M --numjobs=2 --iodepth=4 \
            --buffer_pattern=0x0123456789 --output=/dev/null
        done";
    leaves_the_same_bytes("", script);
}

#[test]
fn lammps() {
    need!(has("lmp"), "the package lammps");
    need!(has_namespaces() && has("ip"), "the package iproute2, and the right to make namespaces");
    // MPI listens on every interface, so it gets a network of its own.
    let script = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_ess_singleton_isolated=1
        export OMPI_MCA_btl=self OMPI_MCA_pml=ob1 OMPI_MCA_plm_rsh_agent=false TMPDIR=$AWAY
        unshare -rn sh -c 'ip link set lo up && timeout 50 lmp -in $FIXTURES/melt.lammps -log none -screen none'";
    leaves_the_same_bytes("", script);
}

#[test]
fn jemalloc() {
    let found = text(
        &Site::bare()
            .shell("ls /usr/lib/*/libjemalloc.so.2 /usr/lib64/libjemalloc.so.2")
            .output()
            .unwrap()
            .stdout,
    );
    need!(!found.is_empty(), "the package libjemalloc2");
    let jemalloc = found.lines().next().unwrap();
    let copy = "dd if=$AWAY/in bs=4M";
    leaves_the_same_bytes(
        "",
        &format!(
            "LD_PRELOAD={jemalloc}:${{LD_PRELOAD-}} {copy} of=a; LD_PRELOAD=${{LD_PRELOAD-}}:{jemalloc} {copy} of=b"
        ),
    );
}

#[test]
fn a_program_built_with_address_sanitizer() {
    let build = "cc -fsanitize=address $FIXTURES/calls.c -o $AWAY/app";
    need!(Site::bare().shell(build).status().unwrap().success(), "the compiler's libasan");
    leaves_the_same_bytes(
        build,
        "ASAN_OPTIONS=detect_leaks=0 setarch -R $AWAY/app pieces_of_own >/dev/null",
    );
}

#[test]
fn a_32_bit_program_has_clean_streams_and_the_job_one_warning() {
    // Run as a program, the C library prints its version.
    let program = "/lib32/libc.so.6";
    need!(works(program), "the package libc6-i386, and a kernel that runs it");
    let site = Site::new("");
    let warning = "ebbtide: warning: a 32-bit program runs unscheduled, with all that it starts\n";
    for command in [program.into(), format!("sh -c '{program}; env {program}'")] {
        assert_eq!(site.sh(&format!("$EBBTIDE run -q {command} 2>&1 >/dev/null")), warning);
    }
}

#[test]
fn programs_that_start_after_the_shims_file_is_gone_have_clean_streams_and_the_job_one_warning() {
    need!(has_namespaces(), NAMESPACES);
    // Other jobs share the file, so it is hidden from this one alone.
    let inside = r#"mount -t tmpfs none "${LD_PRELOAD%/*}"; ls -d /; env ls -d /; echo | awk "{ system(\"ls -d /\") }""#;
    let outcome = Site::new("").run(&format!("unshare -rm sh -ec '{inside}'"));
    assert_eq!(
        (&*outcome.stdout, outcome.stderr.lines().count()),
        ("/\n/\n/\n", 1),
        "{}",
        outcome.stderr
    );
    assert!(outcome.stderr.contains("the shim's file has been removed"), "{}", outcome.stderr);
}
