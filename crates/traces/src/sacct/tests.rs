use super::*;

const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
const HEADER: &str = "JobID|Start|Elapsed|NNodes|NCPUS";
const RUN: &str = "2025-03-03T10:00:00|00:10:00|2|64";
/// The start of that run, in Berlin.
const START: f64 = 1_740_992_400.0;

macro_rules! case {
    ($name:literal) => {
        include_str!(concat!("../../cases/sacct-", $name))
    };
}

fn import_in(zone: &str, text: &str, names: &str) -> Result<Import, String> {
    let mut reader = Reader { zone: TimeZone::posix(zone).unwrap(), ..Reader::default() };
    let names = Vec::from_iter(names.split_terminator('|').map(String::from));
    let mut import = Import::default();
    let read = reader.read("f", text, &names, &mut import);
    read.and_then(|()| import.finish("f")).map_err(|error| error.to_string())
}

#[track_caller]
fn import(text: &str) -> Import {
    import_in(BERLIN, text, "").unwrap()
}

#[track_caller]
fn refused(text: &str, cause: &str) {
    let error = import_in(BERLIN, text, "").unwrap_err();
    assert!(error.contains(cause), "{error}");
}

#[track_caller]
fn each<T>(text: &str, value: impl Fn(&crate::LoggedJob) -> T) -> Vec<T> {
    import(text).jobs.iter().map(value).collect()
}

#[test]
fn cut_cells_refuse_the_file_only_where_they_are_needed() {
    refused(case!("cut-ids.txt"), "f:4: sacct has cut cells of `JobID` short");
    refused(case!("cut-tres.txt"), "f:4: sacct has cut cells of `TRESUsageInTot` short");
    let text = Vec::from_iter(case!("cut-ids.txt").lines().take(5)).join("\n");
    let text = text.replace("4100000_101+", "4100000.bat+").replace("_101", "    ");
    assert_eq!(each(&text, |job| job.bytes[1]), [Some(5 << 30)]);
}

#[test]
fn a_duration_may_be_wider_than_its_column() {
    let text = "JobID   Elapsed      Start NCPUS\n------ -------- ---------- -----\n\
                7      10-00:00:01 1740992400    64";
    assert_eq!(each(text, |job| (job.run_time.0, job.processes)), [(864_001.0, 64)]);
}

#[test]
fn one_id_may_be_on_two_clusters() {
    let text = case!("two-clusters.txt");
    let nameless = text.replace("Cluster", "Account");
    for (text, warning) in [(text, "several clusters"), (&nameless, "add the column Cluster")] {
        assert_eq!(each(text, |job| job.bytes[1]), [Some(1 << 30), Some(50 << 30)]);
        assert!(import(text).warnings[0].contains(warning));
    }
}

#[test]
fn steps_find_their_run_in_any_order_and_count_once() {
    let later = RUN.replace("T10", "T11");
    let mut rows = vec![
        format!("7|{RUN}|"),
        format!("7.0|{RUN}|fs/disk=1"),
        format!("7|{later}|"),
        format!("7.0|{later}|fs/disk=2"),
        format!("7.1|{later}|fs/disk=2"),
    ];
    rows.extend(rows.clone());
    for order in [|_: &mut [String]| (), <[String]>::reverse, <[String]>::sort] {
        order(&mut rows);
        let text = format!("{HEADER}|TRESUsageOutTot\n{}", rows.join("\n"));
        assert_eq!(each(&text, |job| job.bytes[1]), [Some(1), Some(4)]);
        assert_eq!(import(&text).skipped.iter().map(|it| it.count).sum::<u64>(), 8);
    }
}

#[test]
fn a_run_that_two_exports_hold_has_its_full_length() {
    let text = format!("{HEADER}\n7|{RUN}\n{HEADER}\n7|{}", RUN.replace(":10:", ":20:"));
    assert_eq!(each(&text, |job| job.run_time.0), [1200.0]);
    refused(&format!("{text}\nJobID|Start|Elapsed|NCPUS|NNodes"), "f:5: this header differs");
}

#[test]
fn a_change_of_the_clocks_is_resolved_or_named() {
    let text = case!("autumn-clock-change.txt");
    assert_eq!(each(text, |job| job.run_time.0), [1200.0; 2]);
    assert!(import(text).warnings.is_empty());
    assert!(import_in("UTC0", text, "").unwrap().skipped[0].reason.contains("set TZ"));
    assert!(import(&text.replace("26T02:50", "26T01:50")).warnings[0].contains("clocks repeat"));
    let row = |elapsed| {
        format!(
            "JobID|Start|End|Elapsed|NCPUS\n1|2025-10-26T02:50:00|2025-10-26T03:10:00|{elapsed}|1"
        )
    };
    let [first, second] = [4800, 1200].map(|elapsed| import(&row(elapsed)).jobs[0].start);
    assert_eq!((second - first).0, 3600.0);
}

#[test]
fn marks_for_thousands_are_read_or_refused() {
    let text = case!("thousands-point.csv");
    refused(text, "f:2: nothing tells whether the mark in \"2.048\"");
    refused(&text.replace('.', ","), "f:2: nothing tells whether the mark in \"2,048\"");
    for text in [text.replace("2025-03-03T10:00:00", "1.740.992.400"), text.replace('.', " ")] {
        assert_eq!(each(&text, |job| (job.processes, job.start.0)), [(2048, START)]);
    }
    refused(&text.replace("2.048", "2.5"), "`NCPUS` is not a count");
}

#[test]
fn a_counter_that_cannot_be_true_leaves_its_job_s_bytes_unknown() {
    for counter in ["17592186044416.00M", "18446744073709551614", "4P", "1x"] {
        let text = case!("wrapped-counter.txt").replace("17592186044416.00M", counter);
        assert_eq!(each(&text, |job| job.bytes[1]), [None, Some(2 << 30)]);
        assert!(import(&text).warnings[0].starts_with("f:3 (job 7): "));
    }
}

#[test]
fn any_delimiter_reads_with_a_header_or_without() {
    let text = case!("caret-delimiter.txt");
    let clean = import(&text.replace("^|^", "|")).jobs;
    assert_eq!(clean.len(), 2);
    for delimiter in ["^|^", "||", "@", "~", "\u{1f}", " | ", ", ", "\t", "   "] {
        let text = text.replace("^|^", delimiter);
        assert_eq!(import(&format!("Columns: x,JobID,Start\n{text}")).jobs, clean, "{delimiter}");
        let body = text.split_once('\n').unwrap().1;
        assert_eq!(import_in(BERLIN, body, HEADER).unwrap().jobs, clean, "{delimiter}");
        let error = crate::Kind::of_head("f", body.as_bytes()).unwrap_err();
        assert!(error.to_string().contains("--columns"));
    }
}

#[test]
fn times_are_read_in_any_complete_format() {
    assert_eq!(each(case!("time-formats.txt"), |job| job.start.0), [START; 3]);
    let text = |time: &str| format!("{HEADER}\n1|{time}|600|2|64");
    for time in [
        "2025-03-03T09:00:00Z",
        "2025-03-03T04:00:00.000-05:00",
        "Mon, 03 Mar 2025 10:00:00 +0100",
        "Mon Mar  3 09:00:00 UTC 2025",
        "March 3, 2025, 10:00 AM",
        "03-Mar-25 10:00",
        "3/3/25 9:00 GMT",
        "2025/03/03-10:00:00",
    ] {
        assert_eq!(each(&text(time), |job| job.start.0), [START], "{time}");
    }
    let eastern = import_in("EST5EDT,M3.2.0,M11.1.0", &text("2025-03-03 04:00:00 EST"), "");
    assert_eq!(eastern.unwrap().jobs[0].start.0, START);
    for (time, cause) in [
        ("2025-03-03 10:00:00 CST", "names a time zone"),
        ("2025-03-30T02:30:00", "the clocks skip"),
        ("3 Mar 10:00", "SLURM_TIME_FORMAT"),
        ("Ystday 10:00", "SLURM_TIME_FORMAT"),
        ("45719.42", "saved it as days"),
        ("1.74E+09", "a spreadsheet has rounded `Start`"),
        ("6 Jun 2012", "SLURM_TIME_FORMAT"),
        ("Mon 03/02/2025 10:00", "the day or the month first"),
    ] {
        refused(&text(time), cause);
    }
}

#[test]
fn several_columns_of_text_may_hold_the_separator() {
    let text = case!("pipe-in-two-columns.txt");
    assert_eq!(
        each(text, |job| (job.title.clone().unwrap(), job.processes)),
        [("a|b".into(), 64), ("ok".into(), 64)]
    );
    let unclear = "JobID|Start|Elapsed|JobName|NCPUS|Comment\n1|1740992400|60|a|2|4|b";
    refused(unclear, "nothing tells which of them hold the separator");
}

#[test]
fn a_quote_in_a_name_swallows_no_rows() {
    let text = format!("JobName|{HEADER}\n\"a|1|{RUN}\n#b|2|{RUN}\nc\"|3|{RUN}");
    for separator in ["|", ","] {
        assert_eq!(each(&text.replace('|', separator), |job| job.number), [1, 2, 3].map(Some));
    }
}

#[test]
fn skipped_rows_are_weighed_by_their_processor_time() {
    for (row, share) in [
        ("2|soon|00:30:00|2|64", 0.75),
        ("2|2025-03-03T10:00:00", 0.5),
        ("2|None|00:00:00|2|64", 0.0),
        ("Total||00:10:00|2|64", 0.0),
        ("Exported by dave", 0.0),
    ] {
        let import = import(&format!("{HEADER}\n1|{RUN}\n{row}"));
        assert_eq!((import.skipped_share(), import.skipped[0].count), (share, 1), "{row}");
    }
}

#[test]
fn bytes_that_are_only_one_tasks_get_a_warning() {
    for (columns, cells, bytes, is_doubted) in [
        ("AveDiskWrite", "1K", 1024, true),
        ("NTasks|MaxDiskWrite", "4|1K", 1024, true),
        ("NTasks|AveDiskWrite", "4|1K", 4096, false),
        ("TRESUsageOutTot|MaxDiskWrite", "fs/disk=3K|1K", 3072, false),
    ] {
        let import = import(&format!("{HEADER}|{columns}\n7|{RUN}|{cells}\n"));
        assert_eq!(import.jobs[0].bytes[1], Some(bytes), "{columns}");
        assert_eq!(import.warnings.concat().contains("one task"), is_doubted, "{columns}");
    }
}
