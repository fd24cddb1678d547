//! Picks cases by name, runs each several times, and prints their figures.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[derive(clap::Args)]
pub struct Cases {
    /// Only the cases whose names contain any of these
    words: Vec<String>,
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
    /// Only the case at this place among those
    #[arg(long, hide = true)]
    nth: Option<u32>,
    #[arg(skip)]
    matches: AtomicU32,
    #[arg(skip)]
    misses: AtomicU32,
}

/// A figure's name, the most that it should be, and its value in one run.
pub type Figure = (&'static str, Option<f64>, f64);

/// The exit status when `--nth` is beyond the last case.
pub const NO_SUCH_CASE: u8 = 3;

impl Cases {
    /// A failure if any figure has missed its limit.
    pub fn exit_code(&self) -> ExitCode {
        if self.nth.is_some_and(|nth| nth >= self.matches.load(Relaxed)) {
            return ExitCode::from(NO_SUCH_CASE);
        } else if self.misses.load(Relaxed) == 0 {
            return ExitCode::SUCCESS;
        }
        eprintln!("Figures that missed their limits: {}", self.misses.load(Relaxed));
        ExitCode::FAILURE
    }

    /// Prints each figure's median and range over the runs.
    pub fn case(
        &self,
        name: &str,
        run: impl Fn() -> anyhow::Result<Vec<Figure>>,
    ) -> anyhow::Result<()> {
        self.repeat(name, self.runs, run)
    }

    /// For a case that makes its own repeats.
    #[allow(dead_code, reason = "not every benchmark has one")]
    pub fn once(
        &self,
        name: &str,
        run: impl Fn() -> anyhow::Result<Vec<Figure>>,
    ) -> anyhow::Result<()> {
        self.repeat(name, 1, run)
    }

    fn repeat(
        &self,
        name: &str,
        runs: u32,
        run: impl Fn() -> anyhow::Result<Vec<Figure>>,
    ) -> anyhow::Result<()> {
        if !self.words.is_empty() && !self.words.iter().any(|word| name.contains(word)) {
            return Ok(());
        }
        let place = self.matches.fetch_add(1, Relaxed);
        if self.nth.is_some_and(|nth| nth != place) {
            return Ok(());
        }
        let runs = (0..runs).map(|_| run()).collect::<Result<Vec<_>, _>>()?;
        for (index, (figure, target, _)) in runs[0].iter().enumerate() {
            let mut values: Vec<f64> = runs.iter().map(|figures| figures[index].2).collect();
            values.sort_by(f64::total_cmp);
            let (least, median, most) =
                (values[0], values[values.len() / 2], values[values.len() - 1]);
            let verdict = target.map_or(String::new(), |target| {
                format!("{} {target}", if median <= target { "meets" } else { "MISSES" })
            });
            self.misses.fetch_add(u32::from(verdict.starts_with("MISSES")), Relaxed);
            println!("{name:34} {figure:40} {median:7.3}  ({least:.3} to {most:.3})  {verdict}");
        }
        Ok(())
    }
}
