//! The built shim and its header, as the compiler and the loader see them.

use std::process::Command;
use std::{env, fs};

use ebbtide_native::behind::Behind;
use ebbtide_native::layout::Job;
use ebbtide_native::mailbox::ResizeMailbox;

const CONFIG: &str = r#"
language = "C"
style = "tag"
no_includes = true
sys_includes = ["stdatomic.h", "stdint.h"]
documentation_style = "c99"
line_length = 120
tab_width = 4
sort_by = "None"
layout.aligned_n = "ALIGNED"
export.include = ["Job", "ResizeMailbox", "Behind", "Question", "Response"]
export.item_types = ["constants", "structs"]

[export.rename]
U8 = "_Atomic uint8_t"
U32 = "_Atomic uint32_t"
U64 = "_Atomic uint64_t"
I64 = "_Atomic int64_t"
Char = "char"
Target = "target"
Gate = "gate"
Limit = "limit"
Probe = "probe"
CacheControl = "cache_control"
Extent = "extent"
ThreadCounter = "thread_counter"
Intent = "intent"
Rank = "rank"
Fault = "fault"
Range = "range"
CallTimes = "call_times"
Tally = "tally"
PathSample = "path_sample"
LayoutSample = "layout_sample"
Job = "job"
Slot = "slot"
Behind = "behind"
Question = "question"
Response = "response"
"#;

const PROLOGUE: &str = "
#define ALIGNED(n) __attribute__((aligned(n)))

// A channel is 2 * target + direction.
enum direction { READ, WRITE };";

/// `size` is Rust's, and the C compiler checks its own against it.
#[track_caller]
fn check_header(source: &str, header: &str, name: &str, size: usize) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, CONFIG).unwrap();
    let mut config = cbindgen::Config::from_file(&file).unwrap();
    let is_job = name == "job";
    let mailbox = if is_job { "struct mailbox" } else { "mailbox" };
    config.export.rename.insert("ResizeMailbox".into(), mailbox.into());
    config.header = Some(format!(
        "// Generated from {source} by `EBBTIDE_UPDATE=1 cargo test -p ebbtide-native`. Make changes there."
    ));
    config.include_guard = Some(format!("EBBTIDE_{}_LAYOUT_H", name.to_uppercase()));
    config.includes.extend(is_job.then(|| "../malleable/mailbox.h".into()));
    config.after_includes = is_job.then(|| PROLOGUE.into());
    config.trailer =
        Some(format!("_Static_assert(sizeof(struct {name}) == {size}, \"as in Rust\");\n"));
    let mut text = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(source)
        .generate()
        .unwrap()
        .write(&mut text);
    if env::var_os("EBBTIDE_UPDATE").is_some() {
        fs::write(header, &text).unwrap();
    }
    assert!(
        fs::read(header).unwrap() == text,
        "{header} is out of date; its first line says what to run"
    );
}

#[test]
fn the_c_headers_are_those_of_the_layout() {
    check_header("src/mailbox.rs", "malleable/mailbox.h", "mailbox", size_of::<ResizeMailbox>());
    check_header("src/layout.rs", "shim/shared.h", "job", size_of::<Job>());
    check_header("src/behind.rs", "behind/shared.h", "behind", size_of::<Behind>());
}

#[test]
fn the_shim_needs_nothing_newer_than_glibc_2_28_and_never_allocates_or_locks() {
    [ebbtide_native::SHIM, ebbtide_native::SHIM_BEHIND].into_iter().for_each(check_needs);
}

fn check_needs(shim: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, shim).unwrap();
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
