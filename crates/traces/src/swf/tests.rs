use super::*;

const REST: &str = "-1 -1 8 900 -1 1 1 1 1 1 1 -1 -1";

fn import(text: &str) -> Result<Import, ReadError> {
    let mut import = Import::default();
    read("f", text, &mut import)?;
    import.finish("f")
}

/// Each job's processes and run time, and the number of rows skipped.
fn summary(text: &str) -> (Vec<(u32, f64)>, u64) {
    let import = import(text).unwrap();
    let jobs = import.jobs.iter().map(|job| (job.processes, job.run_time.0));
    (jobs.collect(), import.skipped.iter().map(|it| it.count).sum())
}

#[test]
fn separators_in_a_further_column_change_nothing() {
    let text = include_str!("../../cases/swf-comma-list.swf");
    for mark in [",", ";", "|"] {
        let expected = (vec![(18, 600.0), (2, 600.0), (18, 600.0)], 0);
        assert_eq!(summary(&text.replace(',', mark)), expected, "{mark}");
    }
}

#[test]
fn a_job_s_partial_runs_count_once() {
    let lines = Vec::from_iter(include_str!("../../cases/swf-partial-runs.swf").lines());
    for rows in [&[2, 3, 4][..], &[3, 4, 2], &[3, 4]] {
        let text = Vec::from_iter(rows.iter().map(|it| lines[*it])).join("\n");
        assert_eq!(summary(&text), (vec![(16, 600.0)], rows.len() as u64 - 1));
        assert_eq!(import(&text).unwrap().skipped_share(), 0.0);
    }
}

#[test]
fn the_header_is_read_however_it_is_spaced() {
    let text = include_str!("../../cases/swf-tab-header.swf");
    for text in [
        text.into(),
        text.replace('\t', "").replace("; Max", ";Max").to_lowercase(),
        text.replace([' ', '\t'], ";"),
        text.replace([' ', '\t'], "\t"),
        text.replace([' ', '\t'], "|"),
        text.replace("; ", "\";").replace('\t', "\",").replace(' ', ","),
    ] {
        let job = &import(&text).unwrap().jobs[0];
        assert_eq!((job.nodes, job.start), (Some(2), Seconds(1e9)), "{text}");
    }
    let warnings = import(&text.replace("64", "1,024")).unwrap().warnings;
    assert!(warnings[0].starts_with("f:2: the header's value \"1,024\""), "{warnings:?}");
}

#[test]
fn a_damaged_first_row_is_no_title() {
    for first in [format!("x 0 0 600 8 {REST}"), "1 0 0".into(), format!("1 0 0 600 2.5 {REST}")] {
        let text = format!("Jobs of 2024\n{first}\n2 0 0 600 8 {REST}\nTotal 1200");
        assert_eq!(summary(&text), (vec![(8, 600.0)], 2), "{first}");
    }
}

#[test]
fn a_doubtful_mark_refuses_the_file() {
    let text = format!("1 0 0 7.200 8 {REST}");
    assert_eq!(summary(&text).0, [(8, 7.2)]);
    let error = import(&text.replace(' ', ";")).unwrap_err().to_string();
    assert!(error.starts_with("f:1: nothing tells whether the mark in \"7.200\""), "{error}");
}

#[test]
fn skipped_rows_are_weighed_by_their_processor_time() {
    for (row, share) in [("2 0 0 300 -1", 0.75), ("2 0 0 0 8", 0.0), ("2 0 0 x 8", 0.5)] {
        let import = import(&format!("1 0 0 100 8 {REST}\n{row} {REST}")).unwrap();
        assert_eq!(import.skipped_share(), share, "{row}");
    }
}
