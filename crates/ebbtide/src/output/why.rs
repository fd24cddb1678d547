//! A diagnosis in words, as `why`, `report` and the dashboard all put it.

use ebbtide_core::Seconds;
use ebbtide_core::text::{counted, printable};
use ebbtide_history::{Query, Reader};
use ebbtide_host::users::UNKNOWN_USER;
use ebbtide_views::{Block, Table};
use ebbtide_wire::{Diagnosis, LoadRecord, Party, Resource, Subject, Verdict};

use super::jobs::{rate, time};
use super::owners::Users;
use super::{count, date, percent};
use crate::moment::Moment;

/// Of the file systems that are slow, this many are told of in full.
const MOST_TOLD: usize = 2;
const MOST_LISTED: usize = 10;
/// The share of a culprit's bytes, and of its calls, that a suggested limit leaves it.
const SUGGESTED_BYTES: f64 = 0.8;
const SUGGESTED_CALLS: f64 = 0.3;

pub fn name_users(diagnoses: &mut [Diagnosis], users: &mut Users) {
    for party in diagnoses.iter_mut().flat_map(Diagnosis::parties) {
        party.user = party.uid.filter(|uid| *uid != UNKNOWN_USER).map(|uid| users.name(uid));
    }
}

/// From the history, the worst first.
pub fn diagnoses_at(history: &mut Reader, at: Moment) -> anyhow::Result<Vec<Diagnosis>> {
    let records =
        history.sums(Subject::Load, &Query { at_s: Some(at.0), ..Query::default() })?.load;
    let mut all =
        Vec::from_iter(records.into_iter().filter_map(|record: LoadRecord| record.diagnosis));
    Diagnosis::sort(&mut all);
    Ok(all)
}

pub fn json(diagnoses: &[Diagnosis], at: Option<Moment>) -> serde_json::Value {
    serde_json::json!({ "at_s": at.unwrap_or(Moment::now()).0, "filesystems": diagnoses })
}

pub fn who(party: &Party) -> String {
    let user = party.user.as_ref().map_or(String::new(), |user| format!("{user}'s "));
    let jobs =
        if party.jobs > 1 { format!(" ({})", counted(party.jobs, "job")) } else { String::new() };
    format!("{user}{}{jobs}", party.name)
}

/// The answer in a sentence. `at` is for a past moment.
pub fn finding(diagnoses: &[Diagnosis], at: Option<Moment>) -> String {
    let (when, is) = at.map_or((String::new(), "is"), |at| (format!("At {}, ", date(at.0)), "was"));
    let Some(worst) = diagnoses.first() else {
        let none = format!("{when}no job on record was using a file system.");
        return at.map_or("No job has used a file system yet.".into(), |_| none);
    };
    let (path, culprit) = (&worst.path, worst.culprits.first().map_or("other jobs".into(), who));
    match worst.verdict() {
        Verdict::Calm if diagnoses.len() == 1 => format!("{when}{path} {is} calm."),
        Verdict::Calm => {
            format!("{when}{} file system {is} calm.", if at.is_some() { "every" } else { "Every" })
        }
        Verdict::Bandwidth => {
            format!("{when}{path} {is} slow: {culprit} {is} taking its bandwidth.")
        }
        Verdict::Metadata => {
            format!("{when}{path} {is} slow: {culprit} {is} flooding it with small calls.")
        }
        Verdict::Outside => {
            format!("{when}{path} {is} slow, and no job that Ebbtide sees explains it.")
        }
    }
}

fn parties(
    title: String,
    parties: &[Party],
    figures: &[&str],
    cells: impl Fn(&Party) -> Vec<String>,
) -> Block {
    let text = |it: Option<&str>| it.map_or("-".into(), printable);
    let row = |party: &Party| {
        let id = party.slurm_job_id.map(|id| id.to_string());
        let names = [Some(&party.name), party.user.as_ref(), party.account.as_ref(), id.as_ref()];
        let jobs = if party.jobs > 1 { party.jobs.to_string() } else { "-".into() };
        names
            .map(|it| text(it.map(String::as_str)))
            .into_iter()
            .chain([jobs])
            .chain(cells(party))
            .collect()
    };
    let headings = [&["JOB", "USER", "ACCOUNT", "SLURM ID", "JOBS"], figures].concat();
    let links = parties
        .iter()
        .map(|it| it.link.as_ref().map_or(String::new(), |link| format!("/job/{link}")));
    let table =
        Table { links: links.collect(), ..Table::new(&headings, 4, parties.iter().map(row)) };
    Block::Table(title, table.without_empty(&headings[1..5]), String::new())
}

fn load(party: &Party) -> Vec<String> {
    vec![percent(party.share), rate(Some(party.bytes_per_s)), count(party.calls_per_s)]
}

fn advice(diagnosis: &Diagnosis, is_enforcing: bool) -> String {
    let Some(culprit) = diagnosis.culprits.first() else {
        return "Look at the servers and the network, and at clients that don't run under Ebbtide, such as login \
            nodes, backups and transfers."
            .into();
    };
    let owner = culprit.user.as_deref().unwrap_or("its owner");
    let place = culprit
        .directory
        .as_ref()
        .map_or(String::new(), |path| format!(" Most of its calls are in {path}."));
    let remedy = match diagnosis.verdict() {
        Verdict::Metadata => format!(
            "Ask {owner} to keep small files on a node's own disk, or to pack them into one."
        ),
        _ if is_enforcing => format!("Ask {owner} whether it needs to move so much, or so often."),
        _ => format!(
            "With mode = \"enforce\", short bursts would go ahead of it. Or ask {owner} whether it needs to move so much."
        ),
    };
    let subject = culprit
        .slurm_job_id
        .map(|id| format!("--job {id}"))
        .or(culprit.user.as_ref().map(|it| format!("--user {it}")));
    let cap = match diagnosis.verdict() {
        Verdict::Metadata => format!("--ops {:.0}", (culprit.calls_per_s * SUGGESTED_CALLS).ceil()),
        _ => format!("--rate {:.0}MB/s", (culprit.bytes_per_s * SUGGESTED_BYTES / 1e6).ceil()),
    };
    let limit = subject.map(|it| format!(" `ebbtide limit {it} {cap} --for 1h` slows it meanwhile, and protect = true does that by itself."));
    format!("{remedy}{place}{}", limit.unwrap_or_default())
}

fn restrained(diagnosis: &Diagnosis) -> Option<Block> {
    let line = |party: &Party| {
        let rates =
            [party.bytes_per_s, party.calls_per_s].map(|it| Some(it).filter(|it| *it >= 1.0));
        let pace = Some(Resource::describe(rates)).filter(|it| !it.is_empty());
        let pace = pace.map_or(String::new(), |it| format!(", at {it}"));
        let why = party.restraint.as_ref().map_or(String::new(), |why| format!(": {why}"));
        printable(&format!("{}{pace}{why}.", who(party)))
    };
    let lines = Vec::from_iter(diagnosis.restrained.iter().map(line));
    (!lines.is_empty())
        .then(|| Block::Text(format!("Who is restrained on {}", diagnosis.path), lines))
}

fn hot_ost(diagnosis: &Diagnosis) -> Option<Block> {
    let ost = diagnosis.busiest_ost.as_ref()?;
    let title = format!(
        "{} OST is {} (OST{1:04x}), with {} of the bytes",
        if diagnosis.is_slow() { "The hot" } else { "The busiest" },
        ost.index,
        percent(ost.share)
    );
    Some(parties(title, &ost.parties, &["SHARE", "RATE"], |party| load(party)[..2].to_vec()))
}

fn slow(diagnosis: &Diagnosis, is_enforcing: bool) -> Vec<Block> {
    let normally = |text: String| {
        if text == "-" { "normally next to none".into() } else { format!("normally {text}") }
    };
    let since = diagnosis.slow_since_s.map_or(String::new(), |at| format!("since {}", date(at)));
    let figures = [
        (
            "Slowdown",
            diagnosis
                .slowdown
                .map_or("-".into(), |it| format!("{it:.0$}×", usize::from(it < 10.0))),
            "of those who pay, against their normal".into(),
        ),
        ("Time lost", Seconds(diagnosis.lost_s).to_string(), since),
        (
            "Reaching storage",
            rate(Some(diagnosis.bytes_per_s)),
            normally(rate(diagnosis.normal_bytes_per_s)),
        ),
        (
            "A small call takes",
            time(diagnosis.latency_s),
            normally(time(diagnosis.normal_latency_s)),
        ),
    ];
    let figures = figures
        .into_iter()
        .filter(|it| it.1 != "-")
        .map(|(name, value, note)| [name.into(), value, note]);
    let loss = |party: &Party| vec![Seconds(party.lost_s).to_string()];
    let mut blocks = vec![Block::Figures(figures.collect())];
    blocks.extend((!diagnosis.culprits.is_empty()).then(|| {
        parties("Who causes it".into(), &diagnosis.culprits, &["SHARE", "RATE", "CALLS/S"], load)
    }));
    blocks.push(parties("Who pays".into(), &diagnosis.victims, &["LOST"], loss));
    blocks.extend(hot_ost(diagnosis));
    blocks.push(Block::Text("What to do".into(), vec![advice(diagnosis, is_enforcing)]));
    blocks
}

/// What bears [`finding`] out.
pub fn blocks(diagnoses: &[Diagnosis], at: Option<Moment>, is_enforcing: bool) -> Vec<Block> {
    let mut blocks = Vec::new();
    let slow_ones = diagnoses.iter().take_while(|it| it.is_slow()).take(MOST_TOLD);
    for (index, diagnosis) in slow_ones.enumerate() {
        blocks.extend(
            (index > 0)
                .then(|| Block::Text("Also slow".into(), vec![finding(&diagnoses[index..], at)])),
        );
        blocks.extend(slow(diagnosis, is_enforcing));
    }
    let is_calm = blocks.is_empty();
    blocks.extend(diagnoses.iter().filter_map(restrained).take(MOST_LISTED));
    if diagnoses.len() > usize::from(!is_calm) {
        let row = |it: &Diagnosis| {
            let figures = [
                rate(Some(it.bytes_per_s)),
                count(it.calls_per_s),
                time(it.latency_s),
                time(it.normal_latency_s),
            ];
            [printable(&it.path), printable(&it.verdict)].into_iter().chain(figures).collect()
        };
        let headings = ["FILE SYSTEM", "VERDICT", "RATE", "CALLS/S", "LATENCY", "NORMALLY"];
        let table = Table::new(&headings, 2, diagnoses.iter().take(MOST_LISTED).map(row));
        blocks.push(Block::Table("File systems".into(), table, String::new()));
    }
    let busiest = diagnoses.first().filter(|it| is_calm && !it.busiest.is_empty());
    blocks.extend(busiest.map(|it| {
        parties(format!("Busiest on {}", it.path), &it.busiest, &["SHARE", "RATE", "CALLS/S"], load)
    }));
    blocks.extend(busiest.and_then(hot_ost));
    blocks
}
