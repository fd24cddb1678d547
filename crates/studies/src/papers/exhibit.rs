//! A paper's table or figure as claims that are checked, and the simulations behind them.

use ebbtide_core::toml_file::{Setting, TomlFile};
use ebbtide_sim::{Draft, Outcome, Scenario, presets, simulate};
use ebbtide_views::Chart;
use serde::Serialize;

#[derive(Serialize)]
pub struct Paper {
    pub citation: &'static str,
    pub exhibits: Vec<Exhibit>,
    pub left_out: &'static str,
}

#[derive(Serialize)]
pub struct Exhibit {
    pub title: &'static str,
    pub method: &'static str,
    pub reproduces: bool,
    /// Why not, or else nothing.
    pub cause: Option<&'static str>,
    pub claims: Vec<Claim>,
    #[serde(skip)]
    pub chart: Option<Chart>,
}

#[derive(Serialize)]
pub struct Claim {
    pub what: String,
    /// As the paper prints it, or the bound that stands for what it says in words.
    pub published: String,
    pub ours: f64,
    pub holds: bool,
}

impl Exhibit {
    pub fn new(
        title: &'static str,
        method: &'static str,
        claims: impl IntoIterator<Item = Claim>,
    ) -> Self {
        let claims = Vec::from_iter(claims);
        let reproduces = claims.iter().all(|claim| claim.holds);
        let cause = (!reproduces).then_some("The cause is not known.");
        Self { title, method, reproduces, cause, claims, chart: None }
    }

    /// Gives the cause that is shown if a claim fails.
    pub fn or_else(self, cause: &'static str) -> Self {
        Self { cause: self.cause.and(Some(cause)), ..self }
    }

    pub fn with(self, chart: Chart) -> Self {
        Self { chart: Some(chart), ..self }
    }
}

impl Claim {
    /// It holds if ours is within `share` of the published value.
    pub fn near(what: impl Into<String>, published: f64, ours: f64, share: f64) -> Self {
        let holds = (ours - published).abs() <= published * share;
        Self { what: what.into(), published: published.to_string(), ours, holds }
    }

    pub fn above(what: impl Into<String>, bound: f64, ours: f64) -> Self {
        Self { what: what.into(), published: format!("> {bound}"), ours, holds: ours > bound }
    }

    pub fn below(what: impl Into<String>, bound: f64, ours: f64) -> Self {
        Self { what: what.into(), published: format!("< {bound}"), ours, holds: ours < bound }
    }
}

/// `text` is a scenario or a preset's name, and `settings` are words as `--set` takes them.
pub fn load(text: &str, settings: &str) -> Scenario {
    let text = presets::text(text).unwrap_or(text.into());
    let settings =
        settings.split_whitespace().map(|it| Setting::parse("--set", it).expect("it has a value"));
    let draft = TomlFile::decode("built-in", text.as_bytes())
        .and_then(|it| Draft::parse(it.with(settings)));
    draft.and_then(|draft| draft.scenario(draft.seed())).expect("built-in scenarios are sound")
}

pub fn run(text: &str, settings: &str) -> Outcome {
    let scenario = load(text, settings);
    simulate(&scenario, scenario.policy.build(&scenario.parameters), &mut ())
}

/// Over seeds from 1, on all cores.
pub fn mean<const N: usize>(
    seeds: u64,
    figures: impl Fn(u64) -> [f64; N] + Send + Sync,
) -> [f64; N] {
    use rayon::prelude::*;
    let all: Vec<_> = (1..=seeds).into_par_iter().map(figures).collect();
    std::array::from_fn(|index| all.iter().map(|it| it[index]).sum::<f64>() / seeds as f64)
}

pub fn percent_less(after: f64, before: f64) -> f64 {
    100.0 * (1.0 - after / before)
}

pub fn percent_more(after: f64, before: f64) -> f64 {
    -percent_less(after, before)
}
