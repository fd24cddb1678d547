//! Picks cases by name, runs each several times, and prints their figures.

#[derive(clap::Args)]
pub struct Cases {
    /// Only the cases whose names contain any of these
    words: Vec<String>,
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// A figure's name, the most that it should be, and its value in one run.
pub type Figure = (&'static str, Option<f64>, f64);

impl Cases {
    /// Prints each figure's median and range over the runs.
    pub fn case(
        &self,
        name: &str,
        run: impl Fn() -> anyhow::Result<Vec<Figure>>,
    ) -> anyhow::Result<()> {
        if !self.words.is_empty() && !self.words.iter().any(|word| name.contains(word)) {
            return Ok(());
        }
        let runs = (0..self.runs).map(|_| run()).collect::<Result<Vec<_>, _>>()?;
        for (index, (figure, target, _)) in runs[0].iter().enumerate() {
            let mut values: Vec<f64> = runs.iter().map(|figures| figures[index].2).collect();
            values.sort_by(f64::total_cmp);
            let (least, median, most) =
                (values[0], values[values.len() / 2], values[values.len() - 1]);
            let verdict = target.map_or(String::new(), |target| {
                format!("{} {target}", if median <= target { "meets" } else { "MISSES" })
            });
            println!("{name:26} {figure:40} {median:7.3}  ({least:.3} to {most:.3})  {verdict}");
        }
        Ok(())
    }
}
