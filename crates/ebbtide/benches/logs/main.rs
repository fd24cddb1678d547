//! Measures `import darshan` beside PyDarshan, and `advise` as its jobs grow tenfold.
//!
//! `cargo bench --bench logs -- [--darshan DIR --python PYTHON] [--swf FILE]`

#[path = "../live/cases.rs"]
mod cases;

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use cases::{Cases, Figure};
use clap::Parser;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ebbtide");

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    cases: Cases,
    /// A folder of Darshan logs
    #[arg(long, requires = "python")]
    darshan: Option<PathBuf>,
    /// A Python that has PyDarshan
    #[arg(long)]
    python: Option<PathBuf>,
    /// A log in the Standard Workload Format, not compressed
    #[arg(long)]
    swf: Option<PathBuf>,
}

/// Seconds, and megabytes at the peak.
fn cost(command: &mut Command) -> anyhow::Result<(f64, f64)> {
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    while child.try_wait()?.is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let words = status.split_whitespace().skip_while(|word| *word != "VmHWM:");
        peak = words.skip(1).find_map(|word| word.parse::<f64>().ok()).unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(1));
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok((began.elapsed().as_secs_f64(), peak * 1024.0 / 1e6))
}

fn darshan(dir: &Path, python: &Path) -> anyhow::Result<Vec<Figure>> {
    let paths = fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    let logs =
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == "darshan")));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/logs/ask_pydarshan.py");
    let said = Command::new(python).arg(script).args(&logs).output()?.stdout;
    let theirs: f64 = String::from_utf8(said)?.lines().last().unwrap_or_default().parse()?;
    let (ours, memory) = cost(
        Command::new(PROGRAM)
            .env("RAYON_NUM_THREADS", "1")
            .args(["import", "darshan", "--json"])
            .args(&logs),
    )?;
    Ok(vec![
        ("PyDarshan, s", None, theirs),
        ("one thread, s", None, ours),
        ("its time / PyDarshan's", Some(0.1), ours / theirs),
        ("memory, MB", None, memory),
    ])
}

/// The same jobs ten times over, one run of the log after another.
fn tenfold(log: &str) -> anyhow::Result<String> {
    let rows = log
        .lines()
        .filter(|line| !line.starts_with(';'))
        .map(|it| Vec::from_iter(it.split_whitespace()));
    let rows = Vec::from_iter(rows.filter(|row| row.len() > 2));
    let span = rows.iter().filter_map(|row| row[1].parse().ok()).fold(0.0, f64::max);
    let mut text = String::new();
    for (number, row) in (0..10).flat_map(|_| &rows).enumerate() {
        let submit = row[1].parse::<f64>()? + span * (number / rows.len()) as f64;
        writeln!(text, "{number} {submit} {}", row[2..].join(" "))?;
    }
    Ok(text)
}

fn advice(swf: &Path) -> anyhow::Result<Vec<Figure>> {
    let advise =
        |log: &Path| cost(Command::new(PROGRAM).args(["advise", "--bandwidth", "1GB/s"]).arg(log));
    let large = tempfile::NamedTempFile::new()?;
    fs::write(&large, tenfold(&fs::read_to_string(swf)?)?)?;
    let (once, tenfold) = (advise(swf)?, advise(large.path())?);
    Ok(vec![
        ("from file to advice, s", Some(30.0), once.0),
        ("memory, MB", Some(500.0), once.1),
        ("time for ten times the jobs / that", None, tenfold.0 / once.0),
        ("memory for ten times the jobs / that", None, tenfold.1 / once.1),
    ])
}

fn main() -> anyhow::Result<std::process::ExitCode> {
    let options = Options::parse();
    if let Some((dir, python)) = options.darshan.as_ref().zip(options.python.as_ref()) {
        options.cases.case("darshan", || darshan(dir, python))?;
    }
    options.swf.iter().try_for_each(|swf| options.cases.case("advise", || advice(swf)))?;
    Ok(options.cases.exit_code())
}
