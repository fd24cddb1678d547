//! A period's sums as a page.

use ebbtide_core::text::{counted, printable};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_views::{Block, Page, Table};

use super::sums::{Episode, Report, Row, STEPS, Sums};
use crate::output::export::record;
use crate::output::jobs::time;
use crate::output::why::who;
use crate::output::{count, date, load};

const MOST_ROWS: usize = 15;

/// Against the period before.
fn change(row: &Row, of: impl Fn(&Sums) -> f64) -> String {
    match (of(&row.sums), of(&row.before)) {
        (now, before) if before > 0.0 => format!("{:+.0}%", (now / before - 1.0) * 100.0),
        _ => "-".into(),
    }
}

fn moved(sums: &Sums) -> f64 {
    sums.bytes_written + sums.bytes_read
}

fn table(title: &str, heading: &str, rows: &[Row]) -> Block {
    let row = |row: &Row| {
        let it = &row.sums;
        vec![
            printable(row.name.as_deref().unwrap_or("none")),
            it.jobs.map_or("-".into(), |jobs| count(jobs as f64)),
            Bytes(it.bytes_written).to_string(),
            Bytes(it.bytes_read).to_string(),
            change(row, moved),
            count(it.calls),
            change(row, |it| it.calls),
            time(it.io_s),
            time(it.slow_s),
            Seconds(it.lost_s).to_string(),
            change(row, |it| it.lost_s),
        ]
    };
    let headings = [
        heading, "JOBS", "WRITTEN", "READ", "CHANGE", "CALLS", "CHANGE", "I/O TIME", "SLOW FOR",
        "LOST", "CHANGE",
    ];
    let table = Table::new(&headings, 1, rows.iter().take(MOST_ROWS).map(row))
        .without_empty(&headings[1..]);
    let title = if rows.len() > MOST_ROWS {
        format!("{title}: the first {MOST_ROWS} of {}", rows.len())
    } else {
        title.into()
    };
    Block::Table(title, table, String::new())
}

fn finding(report: &Report) -> String {
    let (period, total) =
        (format!("From {} to {}", date(report.from_s), date(report.to_s)), &report.total.sums);
    let Some(jobs) = total.jobs else { return format!("{period}, no job on record ended.") };
    let worst = report.episodes.first().map_or("No file system was slow.".into(), |it| {
        let cause = it.diagnosis.culprits.first().map_or("a cause outside".into(), who);
        format!("The worst episode cost {}, and came of {cause}.", Seconds(it.diagnosis.lost_s))
    });
    format!(
        "{period}, {} moved {} and lost {} to other jobs. {worst}",
        counted(jobs, "job"),
        Bytes(moved(total)),
        Seconds(total.lost_s)
    )
}

pub fn page(report: &Report) -> Page {
    let (total, sums) = (&report.total, &report.total.sums);
    let figure = |name: &str, value: String, of: &dyn Fn(&Sums) -> f64| {
        let note = Some(change(total, of))
            .filter(|it| it != "-")
            .map(|it| format!("{it} on the period before"));
        [name.into(), value, note.unwrap_or("none in the period before".into())]
    };
    let mut blocks = vec![Block::Figures(vec![
        figure("Jobs", count(sums.jobs.unwrap_or(0) as f64), &|it| it.jobs.unwrap_or(0) as f64),
        figure("Moved", Bytes(moved(sums)).to_string(), &moved),
        figure("Calls", count(sums.calls), &|it| it.calls),
        figure("I/O time", time(sums.io_s), &|it| it.io_s.unwrap_or(0.0)),
        figure("Lost to other jobs", Seconds(sums.lost_s).to_string(), &|it| it.lost_s),
    ])];
    blocks.extend(report.savings.iter().map(|it| {
        let lines = it.trial.iter().map(|trial| trial.finding()).chain([it.finding.clone()]);
        Block::Text("What coordination saves".into(), lines.collect())
    }));
    blocks.extend(load::charts(&report.load, report.from_s..report.to_s, report.from_s, STEPS));
    let episode = |it: &Episode| {
        let names = [&it.diagnosis.culprits, &it.diagnosis.victims]
            .map(|it| it.first().map_or("-".into(), who));
        let texts = [date(it.from_s), it.diagnosis.path.clone(), it.diagnosis.verdict.clone()]
            .into_iter()
            .chain(names);
        let times = [it.to_s - it.from_s, it.diagnosis.lost_s].map(|it| Seconds(it).to_string());
        texts.map(|it| printable(&it)).chain(times).collect()
    };
    let costly = |row: &Row| {
        let names = [&row.name, &row.worst_user].map(|it| printable(it.as_deref().unwrap_or("-")));
        let figures = [
            count(row.sums.jobs.unwrap_or(0) as f64),
            Seconds(row.sums.lost_s).to_string(),
            change(row, |it| it.lost_s),
        ];
        names.into_iter().chain(figures).collect()
    };
    let episodes = ["WHEN", "FILE SYSTEM", "VERDICT", "CAUSED BY", "PAID BY", "FOR", "LOST"];
    let has_accounts = report.accounts.iter().any(|row| row.name.is_some());
    blocks.extend([
        table("By file system", "FILE SYSTEM", &report.filesystems),
        Block::Table(
            "The worst episodes".into(),
            Table::new(&episodes, 5, report.episodes.iter().map(episode)),
            "`ebbtide why --at TIME` tells more of each.".into(),
        ),
        table("By user", "USER", &report.users),
        table("By account", "ACCOUNT", if has_accounts { &report.accounts } else { &[] }),
        Block::Table(
            "The top findings".into(),
            Table::new(
                &["FINDING", "MOST OF ALL FOR", "JOBS", "LOST", "CHANGE"],
                2,
                report.findings.iter().map(costly),
            )
            .without_empty(&["CHANGE"]),
            "Each job counts under its costliest finding.".into(),
        ),
    ]);
    blocks.retain(|block| !matches!(block, Block::Table(_, table, _) if table.rows.is_empty()));
    let record = format!("A change is from the equally long period before. {}", record("Measured"));
    Page { title: "Report".into(), finding: finding(report), blocks, record }
}
