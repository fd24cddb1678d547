//! `ebbtide sdk`.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use ebbtide_core::text::printable;
use ebbtide_native::sdk::{FILES, MALLEABLE, SOLVERS, SONAME};

use crate::output::{print, shell_word};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide sdk ~/.local")]
pub struct Options {
    /// Files go in include/, lib/ and share/ under this directory
    prefix: PathBuf,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let prefix = std::path::absolute(&options.prefix)?;
    for (name, contents) in FILES {
        let path = prefix.join(name);
        replace(&path, contents).with_context(|| format!("cannot write {path:?}"))?;
        print(printable(&path.to_string_lossy()))?;
    }
    for (dir, files) in [
        ("include", &MALLEABLE[..1]),
        ("share/ebbtide", SOLVERS),
        ("share/ebbtide/malleable", MALLEABLE),
    ] {
        for (name, text) in files {
            let path = prefix.join(dir).join(name);
            replace(&path, text.as_bytes()).with_context(|| format!("cannot write {path:?}"))?;
            print(printable(&path.to_string_lossy()))?;
        }
    }
    let link = prefix.join("lib/libebbtide.so");
    match std::os::unix::fs::symlink(SONAME, &link) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made.with_context(|| format!("cannot write {link:?}"))?,
    }
    let word = |name: &str| shell_word(&prefix.join(name).to_string_lossy());
    print(format!(
        "\nTry it:\n  export PKG_CONFIG_PATH={}:$PKG_CONFIG_PATH\n  \
         cc {} $(pkg-config --cflags --libs ebbtide) -o example\n  ebbtide run -- ./example\n\n\
         Or a malleable solver:\n  ebbtide mpicc -O2 {} -o jacobi",
        word("lib/pkgconfig"),
        word("share/ebbtide/example.c"),
        word("share/ebbtide/jacobi.c"),
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// By renaming, since running programs have the old library mapped.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().expect("it is under the prefix"))?;
    let draft = path.with_extension(format!("new{}", std::process::id()));
    let written = fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
