//! The Standard Workload Format: a job a line, in eighteen columns, with no I/O.

use std::borrow::Cow;

use ebbtide_core::Seconds;

use crate::{Import, LoggedJob};

const COLUMNS: usize = 18;
/// No time is this large, nor any count of processors.
const MOST: (f64, f64) = (1e11, 1e8);

/// A spreadsheet may have saved it with separators.
fn cells(line: &str) -> Vec<Cow<'_, str>> {
    let count = |separator: char| line.matches(separator).count();
    let cells: Vec<Cow<str>> = match [';', ','].into_iter().find(|it| count(*it) >= COLUMNS - 1) {
        Some(';') => line.split(';').map(|cell| cell.trim().replace(',', ".").into()).collect(),
        Some(_) => line.split(',').map(|cell| cell.trim().into()).collect(),
        None => {
            line.split(';').next().unwrap_or_default().split_whitespace().map(Cow::from).collect()
        }
    };
    if cells.iter().all(|cell| cell.is_empty()) { Vec::new() } else { cells }
}

fn number(cell: &str) -> Option<f64> {
    cell.trim_matches('"').parse().ok().filter(|number: &f64| number.is_finite())
}

pub(crate) fn has_rows(text: &str) -> bool {
    let is_row = |cells: Vec<Cow<str>>| cells.iter().filter_map(|it| number(it)).count() >= COLUMNS;
    text.lines().map(cells).any(is_row) || text.contains("; MaxProcs:")
}

/// Adds a file's jobs. A job starts when its wait ends.
pub fn read(name: &str, text: &str, import: &mut Import) {
    let (mut origin, mut nodes, mut processors, mut has_begun) = (0.0, None, None, false);
    for (line, at) in text.lines().map(str::trim).zip(1..) {
        if let Some(comment) = line.trim_start_matches('"').strip_prefix([';', '#']) {
            let (key, value) = comment.split_once(':').unwrap_or_default();
            let value = value.split([' ', ',', ';']).find_map(number);
            let count = value.filter(|count| (1.0..MOST.1).contains(count));
            match key.trim().to_lowercase().as_str() {
                "unixstarttime" => origin = value.filter(|it| it.abs() < MOST.0).unwrap_or(0.0),
                "maxnodes" => nodes = count,
                "maxprocs" => processors = count,
                _ => {}
            }
            continue;
        }
        let (cells, place) = (cells(line), format_args!("{name}:{at}"));
        // Before the first job, there may be a title or the columns' names.
        has_begun |= cells.len() > 4 && number(&cells[0]).is_some();
        if cells.is_empty() || !has_begun {
            continue;
        } else if cells.len() < COLUMNS {
            import.reject("the row has fewer than 18 columns", place);
            continue;
        }
        let [Some(id), Some(submit), Some(wait), Some(run_time), Some(processes)] =
            [0, 1, 2, 3, 4].map(|column| number(&cells[column]))
        else {
            import.reject("one of the first five columns is not a number", place);
            continue;
        };
        if submit.max(wait).max(run_time) > MOST.0 || processes > MOST.1 {
            import.reject("a time or a count is too large to be true", place);
        } else if run_time <= 0.0 {
            import.pass_over("no run time");
        } else if processes < 1.0 {
            import.pass_over("no allocated processors");
        } else if submit < 0.0 {
            import.pass_over("no submit time");
        } else {
            let share = nodes.zip(processors).map(|(nodes, processors)| nodes / processors);
            let known = |column: usize| number(&cells[column]).filter(|it| *it >= 0.0);
            import.jobs.push(LoggedJob {
                id: id.to_string(),
                number: Some(id as u64),
                user: known(11).map(|user| format!("user{user}")),
                title: known(13).map(|program| format!("program{program}")),
                processes: processes as u32,
                nodes: share
                    .map(|share| (processes * share.min(1.0) - 1e-9).ceil().max(1.0) as u32),
                start: Seconds(origin + submit + wait.max(0.0)),
                run_time: Seconds(run_time),
                ..LoggedJob::default()
            });
        }
    }
    import.nodes = import.nodes.max(nodes.map(|nodes| nodes as u32));
    if !has_begun && !text.trim().is_empty() && !has_rows(text) {
        import.reject("no line is a job in the Standard Workload Format: 18 numbers", name);
    }
}
