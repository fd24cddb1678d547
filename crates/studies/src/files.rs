//! Opens scenarios, plans and plain text, from a file, standard input or a preset.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use ebbtide_core::plan::{FORMAT, Plan, PlanFile, Problem};
use ebbtide_core::text::{closest, printable};
use ebbtide_core::toml_file::{TomlFile, decode_lossily, decode_text};
use ebbtide_sim::presets;
use ebbtide_traces::Kind;

const LARGEST_FILE: u64 = 128 << 20;

/// A file's name for messages, and its text.
pub fn read_text(path: &Path) -> anyhow::Result<(String, String)> {
    let name = printable(&path.to_string_lossy());
    let name = if name == "-" { "standard input".into() } else { name };
    let text = decode_text(&name, &read(path)?)?;
    Ok((name, text))
}

/// A saved plan that has passed the checker.
pub fn read_plan(path: &Path) -> anyhow::Result<(Problem, Plan)> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
    }
    let (name, text) = read_text(path)?;
    let garbled = |error: serde_json::Error| {
        anyhow!(
            "{name}: this is not a plan from `ebbtide plan -o`: {}",
            printable(&error.to_string())
        )
    };
    let Versioned { version } = serde_json::from_str(&text).map_err(garbled)?;
    ensure!(
        version <= FORMAT.into(),
        "{name}: this plan is of version {version}, and this Ebbtide reads up to {FORMAT}; upgrade it"
    );
    let file: PlanFile = serde_json::from_str(&text).map_err(garbled)?;
    file.open().with_context(|| format!("{name}: the plan is not valid"))
}

/// The whole of a file, or of standard input for `-`.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let reader: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    reader
        .and_then(|reader| reader.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {path:?}"))?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "{path:?}: a file may be 128 MiB at most");
    Ok(bytes)
}

/// A file wins over a preset of the same name.
pub fn open(path: &Path) -> anyhow::Result<TomlFile> {
    let name = path.to_string_lossy();
    if name == "-" {
        return decode_scenario("standard input", &read(path)?);
    }
    if let Some(text) = presets::text(&name).filter(|_| !path.is_file()) {
        return Ok(TomlFile::decode(&format!("preset {name}"), text.as_bytes())?);
    }
    if path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        let names = presets::names();
        let hint = closest(&name, &Vec::from_iter(names.iter().map(String::as_str)))
            .filter(|_| path.extension().is_none())
            .map_or("`ebbtide scenario` lists the presets".into(), |name| {
                format!("did you mean {name:?}?")
            });
        bail!("{path:?}: no such file or preset; {hint}");
    }
    let bytes = read(path)?;
    ensure!(
        !bytes.trim_ascii_start().starts_with(b"{"),
        "{path:?} is JSON, and a scenario is TOML; a saved plan goes to `plan --check` or `simulate --plan`"
    );
    decode_scenario(&name, &bytes)
}

/// A log is refused as a log, and not for its first mistake in TOML.
fn decode_scenario(name: &str, bytes: &[u8]) -> anyhow::Result<TomlFile> {
    let head = &bytes[..bytes.len().min(1 << 16)];
    let text = decode_lossily(head).0;
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let is_toml = first.is_none_or(|line| line.starts_with('[') || line.contains('='));
    if !is_toml && let Some(kind) = Kind::of_head(name, head)? {
        bail!(
            "{}: this is a log and no scenario; `ebbtide import {kind}` makes a scenario of it, \
             and `ebbtide advise --kind {kind}` reads it as it is",
            printable(name)
        );
    }
    Ok(TomlFile::decode(name, bytes)?)
}
