use ebbtide_core::toml_file::{Setting, TomlFile};
use ebbtide_sim::{Draft, Outcome, Scenario, presets, simulate};

/// `text` is a scenario or a preset's name, and `settings` are KEY=VALUE words.
pub fn source(text: &str, settings: &str) -> TomlFile {
    let text = presets::text(text).unwrap_or(text.into());
    let settings = settings.split_whitespace().map(|word| Setting::parse("--set", word).unwrap());
    TomlFile::decode("test.toml", text.as_bytes()).unwrap().with(settings)
}

pub fn load(text: &str, settings: &str) -> Result<Scenario, String> {
    let draft = Draft::parse(source(text, settings));
    draft.and_then(|draft| draft.scenario(draft.seed())).map_err(|error| error.to_string())
}

pub fn play(scenario: &Scenario) -> Outcome {
    simulate(scenario, scenario.policy.build(&scenario.parameters), &mut ())
}

#[track_caller]
pub fn run(text: &str, settings: &str) -> Outcome {
    play(&load(text, settings).unwrap())
}

/// Jobs, as the insides of inline tables, on storage of 1 GB/s.
pub fn jobs(tables: &[&str]) -> String {
    let tables: Vec<String> = tables.iter().map(|table| format!("{{ {table} }}")).collect();
    format!("storage.bandwidth = '1 GB/s'\njob = [{}]\n", tables.join(",\n"))
}

/// One phase of this many GB.
pub fn burst(start: f64, gigabytes: f64, more: &str) -> String {
    let more = if more.is_empty() { String::new() } else { format!(", {more}") };
    format!("start = '{start} s', volume = '{gigabytes} GB', iterations = 1{more}")
}

/// When each job ended, to the microsecond.
#[track_caller]
pub fn ends(text: &str, settings: &str) -> Vec<f64> {
    let jobs = run(text, settings).jobs;
    jobs.iter().map(|job| (job.end_s.unwrap() * 1e6).round() / 1e6).collect()
}

#[track_caller]
pub fn close(got: f64, expected: f64, within: f64) {
    assert!((got - expected).abs() <= within, "{got} is not within {within} of {expected}");
}

/// The rows of a file of expected values. With no outside data the test is reported as skipped, and there
/// are none.
pub fn expected(name: &str) -> Vec<Vec<String>> {
    let Some(dir) = ebbtide_skips::outside_data() else { return Vec::new() };
    let text = std::fs::read_to_string(format!("{dir}/expected/{name}")).unwrap();
    assert!(text.lines().count() > 1, "{name} has no rows");
    text.lines().skip(1).map(|row| row.split(',').map(String::from).collect()).collect()
}
