//! A result as a page, and its charts as files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ebbtide_views::Page;

use super::paths::{check_writable, claim};
use super::{command_line, csv};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Export {
    /// Also write a report that stands alone
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write each of its charts in this directory as SVG, with its data as CSV
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
}

/// How a result came about, such as "Simulated", and how to get it again.
pub fn record(method: &str) -> String {
    format!("{method} by Ebbtide {}: {}", env!("CARGO_PKG_VERSION"), command_line())
}

impl Export {
    /// Finds a mistyped path before the work is done.
    pub fn check<'a>(&self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
        if let Some(html) = &self.html {
            claim(html, inputs)?;
        }
        if let Some(dir) = &self.svg {
            ensure!(!dir.is_file(), "--svg takes a directory, and {dir:?} is a file");
            let place = if dir.is_dir() { &dir.join("chart.svg") } else { dir };
            check_writable(place).with_context(|| format!("cannot write in {dir:?}"))?;
        }
        Ok(())
    }

    pub fn is_wanted(&self) -> bool {
        self.html.is_some() || self.svg.is_some()
    }

    /// The page is made only if it is wanted.
    pub fn write(&self, page: impl FnOnce() -> Page) -> anyhow::Result<()> {
        if !self.is_wanted() {
            return Ok(());
        }
        let page = page();
        let save = |path: &Path, bytes: &[u8]| {
            fs::write(path, bytes).with_context(|| format!("cannot write {path:?}"))
        };
        self.html.iter().try_for_each(|path| save(path, page.html().as_bytes()))?;
        let Some(dir) = &self.svg else { return Ok(()) };
        fs::create_dir_all(dir).with_context(|| format!("cannot make {dir:?}"))?;
        for chart in page.charts() {
            let mut data = ::csv::Writer::from_writer(Vec::new());
            chart.rows(csv::text).iter().try_for_each(|row| data.write_record(row))?;
            save(&dir.join(format!("{}.svg", chart.name)), chart.svg().as_bytes())?;
            save(&dir.join(format!("{}.csv", chart.name)), &data.into_inner()?)?;
        }
        Ok(())
    }
}
