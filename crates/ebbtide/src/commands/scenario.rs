//! `ebbtide scenario`.

use std::path::PathBuf;
use std::process::ExitCode;

use ebbtide_sim::{Draft, presets};

use crate::output::{print, table};
use crate::source::{Overrides, Scheduling};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ebbtide scenario mixed --seed 7 --set generate.load=1.2 > site.toml"
)]
pub struct Options {
    /// The preset or file to print, with generated jobs listed one by one
    scenario: Option<PathBuf>,
    /// Keep a [generate] section, in the place of listing its jobs
    #[arg(long, requires = "scenario")]
    keep_generator: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    scheduling: Scheduling,
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    if let Some(scenario) = &options.scenario {
        let draft =
            Draft::parse(options.overrides.load(scenario)?.with(options.scheduling.settings()))?;
        draft.scenario_without_end()?;
        print(
            if options.keep_generator { draft.text() } else { draft.expanded_text()? }.trim_end(),
        )?;
    } else {
        let rows = presets::CATALOGUE.map(|(name, about)| vec![name.into(), about.into()]);
        print(table(&["PRESET", "WHAT IT IS"], 2, &rows))?;
    }
    Ok(ExitCode::SUCCESS)
}
