//! Finds a mistyped output before the work is done, and without touching anything.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, ensure};
use ebbtide_traces::Kind;
use rustix::fs::{Access, access};

static CLAIMED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == magic
}

pub fn is_history(path: &Path) -> bool {
    starts_with(path, b"SQLite")
}

pub fn check_writable(path: &Path) -> anyhow::Result<()> {
    ensure!(!path.is_dir(), "it is a directory");
    ensure!(path != Path::new("-"), "write /dev/stdout to print it");
    let parent =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Ok(access(if path.exists() { path } else { parent }, Access::WRITE_OK)?)
}

/// For a file that the command is going to write, beside these that it reads.
pub fn claim<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
    let check = || {
        check_writable(path)?;
        match path.metadata() {
            Ok(facts) if facts.is_file() && !path.starts_with("/dev/stdout") => {
                check_replaceable(path, &facts, inputs)?
            }
            Ok(_) => return Ok(()),
            Err(_) => {}
        }
        let (mut claimed, path) =
            (CLAIMED.lock().expect("no holder panics"), std::path::absolute(path)?);
        ensure!(!claimed.contains(&path), "another output goes there too");
        claimed.push(path);
        anyhow::Ok(())
    };
    check().with_context(|| format!("cannot write {path:?}"))
}

/// Beyond the inputs, it knows what no command writes: the usual victims of a forgotten name.
fn check_replaceable<'a>(
    path: &Path,
    facts: &Metadata,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> anyhow::Result<()> {
    let is_same = |input: &PathBuf| {
        let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
        input.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (facts.dev(), facts.ino()))
    };
    ensure!(!inputs.into_iter().any(is_same), "it is the file being read");
    ensure!(!is_history(path), "it holds a history");
    ensure!(!starts_with(path, b"\x7fELF") && !starts_with(path, b"#!"), "it is a program");
    ensure!(
        !matches!(Kind::of(path), Ok(Some(Kind::Darshan | Kind::Swf | Kind::JobStats))),
        "it is a log"
    );
    Ok(())
}
