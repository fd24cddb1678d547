//! Reports, charts, traces and the command line's own help.

use serde_json::{Value, json};

use crate::browser::*;
use crate::need;
use crate::support::*;

pub const HOSTILE: &str = "=<img src=x onerror=alert(1)>\"'\n\u{1b}[2J";
pub const SHOWN: &str = r#"=<img src=x onerror=alert(1)>"'\n\u{1b}[2J"#;

fn site() -> Site {
    let (site, name) = (Site::bare(), json!(HOSTILE));
    let scenario = format!(
        "storage.bandwidth = '1 GB/s'\njob = [
        {{ name = {name}, nodes = 9, compute = '5 s', volume = '6 GB', iterations = 5 }},
        {{ name = 'small', compute = '6 s', volume = '1 GB', iterations = 8 }}]"
    );
    std::fs::write(site.harness.data().join("two.toml"), scenario).unwrap();
    site
}

#[track_caller]
fn same(cell: &str, value: &Value) {
    let digits = cell.trim_end_matches('×');
    let decimals = digits.split_once('.').map_or(0, |(_, part)| part.len());
    assert_eq!(digits, format!("{:.decimals$}", value.as_f64().unwrap()));
}

#[test]
fn each_report_stands_alone_and_has_the_numbers_of_the_json() {
    need!(has_browser(), BROWSER);
    let site = site();
    let browser = Browser::start(&site);
    let open = |command: &str| {
        let result = site.sh(&format!("$EBBTIDE {command} --json --html report.html"));
        browser.open(&format!("file://{}/report.html", site.harness.data().display()));
        let loaded = "performance.getEntriesByType('resource').length + document.querySelectorAll('img, script').length";
        assert_eq!(
            (browser.complaints(), browser.value(loaded)),
            (json!([]), json!(0)),
            "{command}"
        );
        assert!(
            browser.text("h1").ends_with('.') && browser.text("svg").contains('('),
            "{command}"
        );
        serde_json::from_str::<Value>(&result).unwrap()
    };
    let run = open("simulate two.toml");
    same(&browser.text(".figures b"), &run["system_efficiency"]);
    same(&browser.rows("Jobs")[1][3], &run["jobs"][1]["dilation"]);
    assert_eq!(browser.rows("Jobs")[0][0], SHOWN);
    let ink = |scheme| {
        (
            browser.prefer(scheme),
            browser.value("getComputedStyle(document.querySelector('svg text')).fill"),
        )
            .1
    };
    assert_eq!([ink("light"), ink("dark")], ["rgb(28, 37, 48)", "rgb(230, 235, 240)"]);

    let sweep = open("compare two.toml");
    same(&browser.rows("Policies")[2][1], &sweep["results"][2]["system_efficiency"]);
    let plan = open("plan two.toml");
    same(&browser.rows("Jobs")[1][3], &plan["jobs"][1]["dilation"]);
    let advice = open("advise two.toml");
    same(&browser.text(".figures b"), &advice["node_hours_lost"]);
    assert_eq!(browser.text("h1"), advice["finding"]);
    let graph = open("delta two.toml --points 1 --from 0s");
    same(&browser.rows("Slowdown")[0][2], &graph["curves"][0]["points"][0]["slowdown"][1]);
    need!(has_fuse(), FUSE);
    let demo = open("demo --scenes 1");
    let cell = &browser.rows(demo["scenes"][0]["title"].as_str().unwrap())[0][3];
    same(cell.trim_end_matches(" s"), &demo["scenes"][0]["jobs"][0]["alone_s"]);
}

#[test]
fn a_large_report_aggregates_and_says_so() {
    let site = site();
    site.sh("$EBBTIDE simulate mixed --set generate.jobs=3000 --horizon 3h --html report.html");
    assert!(site.size("report.html") < MIB);
    site.sh("grep -q 'phases of 3000 jobs, aggregated' report.html");
}

#[test]
fn charts_export_as_svg_with_their_data_and_phases_as_a_trace() {
    need!(has("python3"), "python3");
    let site = site();
    site.sh("$EBBTIDE simulate two.toml --svg charts --trace trace.json; ! $EBBTIDE compare two.toml --html two.toml");
    let parsed = "import sys, xml.etree.ElementTree as x; print(sum('(' in ''.join(x.parse(it).getroot().itertext()) for it in sys.argv[1:]))";
    assert_eq!(
        site.sh(&format!("python3 -c \"{parsed}\" charts/{{bandwidth,timeline-*}}.svg")),
        "3\n"
    );
    let mut rows =
        csv::Reader::from_path(site.harness.data().join("charts/bandwidth.csv")).unwrap();
    assert_eq!(
        rows.headers().unwrap(),
        vec!["series", "label", "time_s", "until_time_s", "bandwidth_bytes_per_s"]
    );
    let own = rows.records().flatten().filter(|row| row[0] == format!("'{SHOWN}"));
    let bytes: f64 = own
        .map(|row| [2, 3, 4].map(|it| row[it].parse::<f64>().unwrap()))
        .map(|[from, to, rate]| (to - from) * rate)
        .sum();
    assert!((bytes / 30e9 - 1.0).abs() < 0.02, "{bytes}");
    let trace: Value = serde_json::from_str(&site.sh("cat trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events.iter().filter(|it| it["ph"] == "X" && it["name"] == "I/O").count(), 13);
    assert!(events.iter().any(|it| it["args"]["name"] == HOSTILE));
}

#[test]
fn every_command_has_an_example_a_man_page_and_completions() {
    let site = Site::bare();
    let help = site.sh("$EBBTIDE manual man; COLUMNS=200 $EBBTIDE --help");
    let listed =
        help.lines().take_while(|line| *line != "Options:").filter(|line| line.starts_with("  "));
    let commands = Vec::from_iter(
        listed
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next()),
    );
    assert!(commands.len() > 25);
    for command in commands.into_iter().filter(|it| *it != "help") {
        site.sh(&format!("grep -q 'Example' man/ebbtide-{command}.1 && grep -q 'ebbtide {command}' <($EBBTIDE help {command} | sed -n '/Example/,$p')"));
    }
    let complete = "set +u; . <($EBBTIDE completions bash); COMP_WORDS=(ebbtide a); COMP_CWORD=1; _ebbtide ebbtide a ebbtide; echo ${COMPREPLY[@]}";
    assert_eq!(site.sh(complete), "advise\n");
}
