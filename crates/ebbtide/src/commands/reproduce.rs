//! `ebbtide reproduce`: the papers' main results, computed afresh beside the published ones.

use std::process::ExitCode;

use ebbtide_studies::papers::{
    Exhibit, Paper, buffers, calciom, congestion, finding, malleability, persched,
};
use ebbtide_views::{Block, Page, Table};

use crate::output::export::{Export, record};
use crate::output::{print, print_json, progress, show, wrapped};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    Congestion,
    Persched,
    Calciom,
    BurstBuffers,
    Malleability,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide reproduce --html papers.html")]
pub struct Options {
    /// Only these [default: all five]
    #[arg(value_name = "PAPER", ignore_case = true)]
    papers: Vec<Name>,
    /// Print one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
    #[command(flatten)]
    export: Export,
}

fn compute(name: Name) -> Paper {
    match name {
        Name::Congestion => congestion::paper(),
        Name::Persched => persched::paper(),
        Name::Calciom => calciom::paper(),
        Name::BurstBuffers => buffers::paper(),
        Name::Malleability => malleability::paper(),
    }
}

fn text(papers: &[Paper]) -> String {
    let mut parts = Vec::new();
    for paper in papers {
        parts.push(console::style(wrapped("== ", paper.citation)).bold().to_string());
        let exhibit = |it: &Exhibit| {
            [wrapped("", &it.heading()), wrapped("", &it.remark()), show(&it.table())].join("\n")
        };
        parts.extend(paper.exhibits.iter().map(exhibit));
        parts.push(wrapped("Left out: ", paper.left_out));
    }
    parts.push(wrapped("", &finding(papers)));
    parts.join("\n\n")
}

fn page(papers: &[Paper]) -> Page {
    let row = |paper: &Paper, it: &Exhibit| {
        let first_author = paper.citation.split([',', ' ']).next().unwrap_or_default();
        let year = paper.citation.rsplit(' ').next().unwrap_or_default();
        vec![format!("{first_author} {year}"), it.title.into(), it.verdict().into()]
    };
    let rows = papers.iter().flat_map(|paper| paper.exhibits.iter().map(move |it| row(paper, it)));
    let note =
        "Where a paper makes a claim in words or in a plot, the bound that stands for it is ours.";
    let mut blocks = vec![Block::Table(
        "At a glance".into(),
        Table::new(&["PAPER", "RESULT", "VERDICT"], 3, rows),
        note.into(),
    )];
    for paper in papers {
        blocks.push(Block::Text(
            paper.citation.into(),
            vec![format!("Left out: {}", paper.left_out)],
        ));
        for exhibit in &paper.exhibits {
            blocks.push(Block::Table(exhibit.heading(), exhibit.table(), exhibit.remark()));
            blocks.extend(exhibit.chart.clone().map(|chart| Block::Chart(chart, String::new())));
        }
    }
    Page {
        title: "The papers, reproduced".into(),
        finding: finding(papers),
        blocks,
        record: record("Simulated"),
    }
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    options.export.check([])?;
    let names = if options.papers.is_empty() {
        clap::ValueEnum::value_variants()
    } else {
        &options.papers[..]
    };
    let papers = Vec::from_iter(
        progress(names.len() as u64, "simulating").wrap_iter(names.iter().copied().map(compute)),
    );
    if options.json {
        print_json(&serde_json::json!({ "finding": finding(&papers), "papers": papers }))?;
    } else {
        print(text(&papers))?;
    }
    options.export.write(|| page(&papers))?;
    Ok(ExitCode::SUCCESS)
}
