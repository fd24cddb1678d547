//! The shim's traps: each call returns what it would have returned, and moves the same bytes.

use crate::need;
use crate::support::*;

const BIG: u64 = 6 * MIB;

/// Under this config every write could be held, so long ones are split.
fn site_with(fixture: &str) -> Site {
    let site = Site::new(ONE_AT_A_TIME);
    site.build(fixture, "-D_FORTIFY_SOURCE=2");
    site
}

#[track_caller]
fn same(fixture: &str, scene: &str) -> (Outcome, u64) {
    site_with(fixture).compare(&format!("$AWAY/{fixture} {scene}"))
}

#[test]
fn positional_and_vector_calls_are_counted_in_every_build() {
    let site = Site::new(ONE_AT_A_TIME);
    for flags in ["", "-D_FORTIFY_SOURCE=2", "-D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"] {
        site.build("calls", flags);
        let (outcome, _) = site.compare("$AWAY/calls positional_and_vector");
        assert_eq!((outcome.written(), outcome.read()), (6 * BIG, 4 * BIG + 2 * MIB), "{flags}");
    }
}

#[test]
fn a_copy_counts_once_on_each_side() {
    let (outcome, size) = same("calls", "copies");
    assert_eq!((outcome.written(), outcome.read()), (size, 2 * BIG + 4096));
}

#[test]
fn posix_aio_counts_what_was_really_moved() {
    let (outcome, _) = same("calls", "async");
    assert_eq!((outcome.written(), outcome.read()), (3 * BIG, MIB));
}

#[test]
fn fortified_stdio_is_counted_exactly() {
    let (outcome, size) = same("calls", "streams");
    assert_eq!((outcome.written(), outcome.read()), (size, size - 800));
}

#[test]
fn without_the_stdio_hook_block_writes_are_still_counted() {
    let outcome = site_with("calls").run("EBBTIDE_STDIO=calls $AWAY/calls streams");
    assert_eq!(outcome.written(), BIG + 1000);
}

#[test]
fn libc_keeps_its_page_protections() {
    assert!(same("calls", "libc_protections").0.stdout.contains("-w"));
}

#[test]
fn mistakes_get_the_kernels_own_errors_and_short_counts() {
    let (outcome, size) = same("calls", "mistakes");
    assert!(
        outcome.stdout.contains("Bad address") && outcome.stdout.contains("Bad file descriptor")
    );
    assert_eq!(outcome.written(), size);
}

#[test]
fn a_write_across_the_size_limit_is_short_and_not_fatal() {
    assert_eq!(same("calls", "size_limit").0.written(), 4 * MIB);
}

#[test]
fn a_full_disk_gives_a_short_write_and_then_enospc() {
    need!(has_namespaces(), NAMESPACES);
    let script = "unshare -rm sh -c 'mount -t tmpfs -o size=3M full . && cd $PWD && $AWAY/calls disk_full' | cat";
    let (outcome, _) = site_with("calls").compare(script);
    assert!(outcome.stdout.contains("No space left on device"));
    assert_eq!(outcome.written(), 2 * 3 * MIB);
}

#[test]
fn direct_io_keeps_its_alignment_and_its_errors() {
    let (outcome, size) = same("calls", "direct");
    assert_eq!(outcome.written(), size);
}

#[test]
fn descriptors_are_followed_through_closing_and_reuse() {
    let (outcome, _) = same("calls", "descriptors");
    assert_eq!((outcome.written(), outcome.read()), (1111, 0));
}

#[test]
fn the_shim_keeps_no_descriptor_of_its_own() {
    assert_eq!(same("calls", "open_descriptors").0.written(), BIG);
}

/// How many calls the kernel saw for one long write.
fn pieces(site: &Site, scene: &str) -> u32 {
    site.run(&format!("rm -f ./*; $AWAY/calls pieces_of_{scene}")).stdout.parse().unwrap()
}

const SAFE_TO_SPLIT: [&str; 4] = ["own", "stream", "copy", "shared_positional"];

#[test]
fn long_calls_are_split_only_where_that_is_safe() {
    let site = site_with("calls");
    for safe in SAFE_TO_SPLIT {
        assert!(pieces(&site, safe) > 1, "{safe}");
    }
    for unsafe_to_split in ["append", "shared"] {
        assert_eq!(pieces(&site, unsafe_to_split), 1, "{unsafe_to_split}");
    }
}

#[test]
fn no_call_is_split_where_it_could_not_be_held_or_the_site_forbids_it() {
    let exempt = "[[rule]]\nexempt = true";
    let configs =
        ["mode = 'observe'", "split = false", exempt, ""].map(|it| format!("{ONE_AT_A_TIME}{it}"));
    for config in configs.iter().map(String::as_str).chain(["policy = 'none'"]) {
        let site = Site::new(config);
        site.build("calls", "");
        if config == ONE_AT_A_TIME {
            site.sh("$EBBTIDE pause");
        }
        for scene in SAFE_TO_SPLIT {
            let plain = site.sh(&format!("rm -f ./*; $AWAY/calls pieces_of_{scene}"));
            assert_eq!(pieces(&site, scene).to_string(), plain, "{scene} with {config:?}");
        }
    }
}

#[test]
fn long_writes_to_the_same_bytes_stay_whole_although_they_are_split() {
    let site = site_with("surprises");
    for scene in ["overlap_at_offsets", "overlap_at_cursors"] {
        assert_eq!(site.run(&format!("$AWAY/surprises {scene}")).stdout, "0 mixed\n", "{scene}");
    }
}

#[test]
fn a_close_an_append_or_a_truncation_comes_after_a_long_write_that_has_begun() {
    let site = site_with("surprises");
    let whole = 33 * MIB;
    for (scene, size) in [
        ("reused", whole),
        ("replaced", whole),
        ("appended", whole + MIB / 8),
        ("truncated", 0),
        ("emptied", 0),
    ] {
        let said = site.run(&format!("$AWAY/surprises {scene}")).stdout;
        assert_eq!(said, format!("{size} 0\n").repeat(5), "{scene}");
    }
}

#[test]
fn starting_a_program_keeps_a_lock_on_its_file() {
    assert!(same("surprises", "locked_program").0.stdout.contains("F_RDLCK = 1"));
}

#[test]
fn a_vector_that_is_no_longer_mapped_gets_efault() {
    assert!(same("surprises", "unmapped_vector").0.stdout.contains("Bad address"));
}

#[test]
fn a_pipe_that_takes_the_number_of_a_file_closed_by_syscall_is_not_counted() {
    let (outcome, _) = same("surprises", "raw_close");
    assert_eq!((outcome.written(), outcome.read(), outcome.phases("read").len()), (1, 0, 0));
}

#[test]
fn aio_that_is_never_polled_is_counted() {
    assert_eq!(same("surprises", "notified_aio").0.written(), 2 * BIG);
}

#[test]
fn a_program_that_confines_itself_with_seccomp_is_not_killed() {
    let site = site_with("surprises");
    for scene in
        ["strict_seccomp", "strict_seccomp_by_number", "filtered_seccomp", "refusing_seccomp"]
    {
        assert_eq!(site.run(&format!("$AWAY/surprises {scene}")).stdout, "confined\n", "{scene}");
        assert_eq!(site.size("file"), BIG);
    }
}

#[test]
fn records_are_never_torn() {
    let site = site_with("processes");
    for scene in ["records_shared", "records_appended", "records_threaded", "records_streamed"] {
        let outcome = site.run(&format!("$AWAY/processes {scene}"));
        assert_eq!(
            (&*outcome.stdout, outcome.written()),
            ("12 whole records\n", 12 * BIG),
            "{scene}"
        );
    }
}

#[test]
fn fork_exec_and_signal_handlers_neither_hang_nor_miscount() {
    let site = site_with("processes");
    for scene in ["fork_and_exec_while_writing", "write_in_signal_handlers"] {
        let outcome = site.run(&format!("$AWAY/processes {scene}"));
        assert_eq!(outcome.stdout, outcome.written().to_string(), "{scene}");
    }
}

#[test]
fn neither_a_handler_nor_cancellation_leaves_a_long_write_half_done() {
    let site = site_with("processes");
    assert_eq!(site.run("$AWAY/processes jump_out_of_writes").stdout, "0 broken\n");
    assert_eq!(site.compare("$AWAY/processes cancelled_write").1, 4);
}

#[test]
fn a_call_held_half_way_ends_for_a_handler_and_dies_of_a_fatal_signal() {
    for (signal, is_handled) in [(Signal::ALARM, true), (Signal::VTALARM, false)] {
        let site = Site::new(ONE_AT_A_TIME);
        site.build("processes", "");
        let _hog = site.hog();
        let job = site.start("held", "exec $AWAY/processes one_long_write");
        site.until_state("held", "waiting");
        job.process.signal(signal);
        assert_eq!(job.finish().status.success(), is_handled);
        assert_eq!(site.size("file") == 1024 * MIB, is_handled);
    }
}

#[test]
fn pipes_keep_their_eintr_and_short_counts() {
    let (outcome, _) = same("processes", "interrupted_pipe");
    assert_eq!(outcome.stdout.matches("Interrupted system call").count(), 2);
    assert_eq!(outcome.written(), 0);
}

#[test]
fn a_program_is_shown_its_own_sigterm_handler() {
    assert!(!same("processes", "own_handler_is_shown").0.stdout.contains("done = 0"));
}

#[test]
fn another_preload_works_on_either_side_even_one_that_reads_inside_malloc() {
    let site = site_with("calls");
    site.build("neighbour", "-shared -fPIC -ldl");
    let write = "$AWAY/calls pieces_of_own";
    let after = format!("LD_PRELOAD=$AWAY/neighbour $EBBTIDE run {write} 2>&1");
    let before =
        format!("$EBBTIDE run sh -c 'LD_PRELOAD=$AWAY/neighbour:$LD_PRELOAD {write}' 2>&1");
    for output in [site.sh(&after), site.sh(&before)] {
        assert!(
            output.contains(&format!("neighbour counted {BIG}\n"))
                && output.contains("wrote 6.00 MiB"),
            "{output}"
        );
    }
}

#[test]
fn the_shim_finds_a_home_when_tmp_is_noexec() {
    need!(has_namespaces(), NAMESPACES);
    let script = "unshare -rm sh -ec 'exec 9<$EBBTIDE; mount -t tmpfs none /var/tmp; mount -t tmpfs none /dev/shm
        install /dev/stdin /var/tmp/ebbtide <&9; mount --rbind /tmp /tmp; mount -o remount,bind,noexec /tmp
        /var/tmp/ebbtide doctor --json || true'";
    let report: serde_json::Value = serde_json::from_str(&Site::new("").sh(script)).unwrap();
    let shim = &report["checks"][1];
    assert!(
        shim["verdict"] == "ok" && shim["finding"].as_str().unwrap().contains("\"/var/tmp/"),
        "{shim}"
    );
}

#[test]
fn what_escapes_the_shim_is_reported() {
    let site = site_with("processes");
    for script in [
        "$AWAY/processes raw_to_file",
        "env -u LD_PRELOAD dd if=/dev/zero of=file bs=1M count=32",
        "$AWAY/processes mapped",
        // Most likely it is sampled only before it opens the file and after it has closed it.
        "env -u LD_PRELOAD bash -c 'sleep 1; printf %33554432s > file; sleep 1; true'",
    ] {
        let outcome = site.run(&format!("rm -f file; {script}"));
        let unscheduled = outcome.summary["unscheduled_bytes"].as_u64().unwrap();
        assert!((31 * MIB..34 * MIB).contains(&unscheduled), "{script}: {unscheduled}");
        assert!(outcome.stderr.contains("warning") && outcome.stderr.contains("unscheduled"));
        assert_eq!(outcome.written(), 0);
    }
}

#[test]
fn reads_through_libaio_are_reported() {
    let site = Site::new("");
    let on_a_block_device = "dd if=/dev/zero of=file bs=1M count=32 oflag=direct
        dd if=file of=/dev/null iflag=direct bs=1M; grep -q '^read_bytes: [1-9]' /proc/$$/io";
    need!(has("fio"), "the package fio");
    need!(site.shell(on_a_block_device).output().unwrap().status.success(), "a block device");
    let fio =
        "fio --name=x --filename=file --ioengine=libaio --direct=1 --rw=read --bs=1M --rate=16M";
    let outcome = site.run(fio);
    assert!(outcome.summary["unscheduled_bytes"].as_u64().unwrap() > 8 * MIB, "{}", outcome.stderr);
}

#[test]
fn an_escape_that_touches_no_scheduled_file_is_not_reported() {
    let site = site_with("processes");
    for script in ["$AWAY/processes raw_to_null", "cd $AWAY; ./processes raw_to_file"] {
        let outcome = site.run(script);
        assert_eq!((&outcome.summary["unscheduled_bytes"], &*outcome.stderr), (&0.into(), ""));
    }
}

#[test]
fn a_log_on_a_standard_stream_does_not_get_the_blame_for_an_escape() {
    let site = site_with("processes");
    let escaped = |script| site.run(script).summary["unscheduled_bytes"].as_u64().unwrap();
    assert_eq!(escaped("$AWAY/processes raw_to_null > log 2>&1"), 0);
    assert!(
        escaped("env -u LD_PRELOAD dd if=/dev/zero bs=64k count=512 oflag=dsync > file") > 31 * MIB
    );
}

#[test]
fn a_pipe_from_popen_is_no_escape() {
    assert_eq!(same("processes", "piped_commands").0.stderr, "");
}

#[test]
fn a_neighbouring_directory_with_a_longer_name_is_not_scheduled() {
    let outcome = Site::new("").run("echo 12345 > $PWD-other; rm $PWD-other; mkdir sub; echo 1 > sub/file; ln -s $AWAY out; echo 123 > out/file");
    assert_eq!(outcome.written(), 2);
}
