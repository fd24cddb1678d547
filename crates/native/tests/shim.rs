//! The built shim and its header, as the compiler and the loader see them.

use std::fmt::Write;
use std::fs;
use std::mem::offset_of;
use std::process::Command;

use ebbtide_native::desk::*;
use ebbtide_native::layout::*;

macro_rules! offsets {
    ($rust:ident, $c:literal: $($field:ident)*) => {
        vec![
            (concat!("sizeof(struct ", $c, ")"), size_of::<$rust>() as u64),
            $((concat!("offsetof(struct ", $c, ", ", stringify!($field), ")"), offset_of!($rust, $field) as u64),)*
        ]
    };
}

macro_rules! constants {
    ($($name:ident)*) => { vec![$((stringify!($name), $name as u64),)*] };
}

#[test]
fn rust_and_c_agree_on_the_layout() {
    let facts = [
        offsets!(Job, "job": magic epoch by_directory command_pid lease_until unhindered_until
            striped agent_until held_ns asleep bell lanes_used ranks_used unknown_mpi members lost_agent missed gates faults
            faults_kept extents_started caches extents has_split ranges_used ranges
            lanes ranks intents targets hinted_targets desk),
        offsets!(Desk, "desk": owner size own_size max_size resizes verdict answered order order_kind order_size
            order_at order_span order_back_by iteration iteration_ns compute_ns resize_ns seats places),
        constants!(ORDER_LOAN ORDER_OWN ORDER_STOP BAD_SIZE NO_MEMORY NO_SPAWN OTHER_DATA OVERRULED),
        offsets!(Intent, "intent": announced deferred stated asked answered),
        offsets!(Rank, "rank": tid pid state channel parties step step_channel step_at bytes entered_at
            talking_ns file_ns),
        constants!(RANKS GATE_PAUSED RANK_TALKING RANK_AT_BARRIER RANK_IN_FILE RANK_DOING RANK_USES_MPI
            RANK_CAN_NAP RANK_KNOCKED STEP_BETWEEN STEP_INFORMED STEP_ASKING STEP_WORKING STEP_UNBROKEN
            STRIPED_BY_RUN STRIPED_BY_HINT MISSED_SLURM MISSED_MPI MISSED_CONTAINER MISSED_32_BIT MISSED_SHIM AFTER_WARNING_S),
        offsets!(CacheControl, "cache_control": flags latest chunk page_window client_window cached_from
            probe_at quickest_ns closed_bytes closed_ns awaited synced_at probe),
        offsets!(Probe, "probe": count bytes close_ns sync_ns),
        constants!(CACHE_PAGES CACHE_CLIENT CACHE_WRITES_BACK CACHE_SPARED CACHE_PAGES_AT_CLOSE CACHE_CLIENT_AT_CLOSE CACHE_UNSEEN),
        offsets!(Gate, "gate": flags turn budget piece),
        offsets!(Lane, "lane": tid pid channel state pending moved stored stored_at stalled_ns waited_ns),
        offsets!(Target, "target": key device inode path),
        constants!(TARGETS CHANNELS LANES PATH_BYTES GATE_LIMITED LANE_MOVING LANE_WAITING LANE_SYNCING LANE_ASYNC),
        vec![("JOB_MAGIC", MAGIC), ("KEY_DEVICE", KEY_DEVICE), ("KEY_DIRECTORY", KEY_DIRECTORY)],
    ];
    let mut source = String::from("#include <stddef.h>\n#include \"shared.h\"\n");
    for (expression, value) in facts.concat() {
        writeln!(source, "_Static_assert({expression} == {value}ull, \"{expression}\");").unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("check.c"), source).unwrap();
    let output = Command::new("cc")
        .args(["-fsyntax-only", "-Ishim"])
        .arg(dir.path().join("check.c"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_shim_needs_nothing_newer_than_glibc_2_28_and_never_allocates_or_locks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, ebbtide_native::SHIM).unwrap();
    let output =
        Command::new("nm").args(["-D", "--undefined-only"]).arg(file.path()).output().unwrap();
    let needed = String::from_utf8(output.stdout).unwrap();
    assert!(needed.contains("dlsym"), "{needed}");
    for line in needed.lines() {
        if let Some((_, version)) = line.split_once("GLIBC_2.") {
            assert!(version.split('.').next().unwrap().parse::<u32>().unwrap() <= 28, "{line}");
        }
        assert!(
            !["alloc", "mutex", "pthread_create", "socket"].iter().any(|word| line.contains(word)),
            "{line}"
        );
    }
}
