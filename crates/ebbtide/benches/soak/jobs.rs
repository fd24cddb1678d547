//! The programs of a soak, and the files that each leaves when nothing disturbs it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::ensure;
use ebbtide_testbed::harness::Harness;

/// Each with whether it writes its files from start to end, so that a killed one leaves a prefix.
const SCRIPTS: [(&str, bool); 7] = [
    ("dd if=$AWAY/source of=a bs=1M; sleep 0.6; dd if=a of=b bs=64K", true),
    ("dd if=$AWAY/source of=a bs=12M conv=fsync", true),
    ("for it in a b c; do head -c 9M $AWAY/source >$it & done; wait", true),
    ("cp $AWAY/source a; sleep 1; tail -c 7M $AWAY/source >>a", true),
    (
        "python3 -c 'import sys; open(\"a\", \"wb\").write(open(sys.argv[1], \"rb\").read())' $AWAY/source",
        true,
    ),
    ("$AWAY/processes records_threaded >count; tar -C $AWAY -cf a source", false),
    ("$FIXTURES/mpi/launch mpiexec.openmpi -n 2 $AWAY/files checkpoints", false),
];

type Files = BTreeMap<OsString, Vec<u8>>;

pub struct Program {
    script: &'static str,
    pub may_be_killed: bool,
    expected: Files,
}

fn files(dir: &Path) -> std::io::Result<Files> {
    fs::read_dir(dir)?
        .map(|entry| entry.and_then(|it| Ok((it.file_name(), fs::read(it.path())?))))
        .collect()
}

fn furnish<'a>(command: &'a mut Command, harness: &Harness, dir: &Path) -> &'a mut Command {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    command
        .current_dir(dir)
        .env("AWAY", harness.home())
        .env("FIXTURES", fixtures)
        .stdout(Stdio::null())
}

/// Builds the programs, and runs each once without Ebbtide.
pub fn prepare(harness: &Harness) -> anyhow::Result<Vec<Program>> {
    let plainly = |script: &str| {
        let dir = tempfile::tempdir_in(harness.home())?;
        let output =
            furnish(Command::new("bash").args(["-euc", script]), harness, dir.path()).output()?;
        ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(files(dir.path())?)
    };
    plainly(
        "head -c 24M /dev/urandom >$AWAY/source; cc -O2 -pthread $FIXTURES/processes.c -o $AWAY/processes
         mpicc.openmpi -O2 $FIXTURES/mpi/files.c -o $AWAY/files",
    )?;
    let program = |&(script, may_be_killed)| {
        Ok(Program { script, may_be_killed, expected: plainly(script)? })
    };
    SCRIPTS.iter().map(program).collect()
}

impl Program {
    pub fn command(&self, harness: &Harness, name: &str) -> Command {
        let mut command = harness.command();
        command.args(["run", "--quiet", "--name", name, "--", "bash", "-euc", self.script]);
        furnish(&mut command, harness, &harness.data().join(name)).stderr(Stdio::null());
        command
    }

    /// Returns how many files and bytes it has compared.
    pub fn check(&self, dir: &Path, is_whole: bool) -> anyhow::Result<(usize, usize)> {
        let found = files(dir)?;
        let is_prefix = |(name, bytes): (_, &Vec<u8>)| {
            self.expected.get(name).is_some_and(|all| all.starts_with(bytes))
        };
        let is_right = if is_whole { found == self.expected } else { found.iter().all(is_prefix) };
        ensure!(is_right, "wrong bytes from: {}", self.script);
        Ok((found.len(), found.values().map(Vec::len).sum()))
    }
}
