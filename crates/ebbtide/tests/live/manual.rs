//! The manual's examples and links.
//!
//! A block marked `sh` is run as it stands, in a directory with the files that it names. One marked
//! `sh slurm` is run in a cluster. One marked `sh setup` would change the machine, and one marked `text`
//! is a synopsis, so only their flags are checked.
//!
//! The Python package's tests run the blocks that are marked `python`.
//!
//! The `sh` blocks of a tutorial are run as one script, which must print each line of the page's
//! `output` blocks. Output that varies from run to run goes in a block with no mark.

use std::fs;
use std::path::{Path, PathBuf};

use ebbtide_live::config::Config;
use ebbtide_trials::darshan_log::Log;

use crate::need;
use crate::slurm::{SLURM, Slurm};
use crate::support::*;

const FILES: &str = r#"
    printf '#!/bin/sh\nhead -c 5M /dev/zero > out-$$\n' > app
    printf 'program app\nuse ebbtide\nend program\n' > app.f90
    printf 'time_s,bytes_per_s\n0,0\n1,1e9\n2,0\n9,0\n' > bandwidth.csv
    printf '#!/bin/sh\necho "JobIDRaw|Start|Elapsed|NCPUS"; echo "77|2026-03-01T10:00:00|02:40|4"\n' > sacct
    chmod +x app sacct; echo localhost > hosts
    printf 'horizon = "1 h"\n[storage]\nbandwidth = "1 GB/s"\n' > site.toml
    printf '[[job]]\nname = "%s"\ncompute = "1 s"\nvolume = "50 MB"\n' climate ocean >> site.toml
"#;

const MARKS: [&str; 10] =
    ["", "c", "h", "output", "python", "sh", "sh setup", "sh slurm", "text", "toml"];

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CONTRIBUTING.md"].map(|name| root.join(name));
    let paths = docs.filter(|path| path.extension().unwrap() == "md").chain(others);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// With the name of each one's page.
fn blocks(kind: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (path, page) in pages() {
        for (mark, body) in page.split("```").skip(1).step_by(2).flat_map(|it| it.split_once('\n'))
        {
            assert!(MARKS.contains(&mark), "{path:?}: {mark}");
            let name = path.file_name().unwrap().to_str().unwrap();
            found.extend((mark == kind).then(|| (name.into(), body.into())));
        }
    }
    assert!(!found.is_empty());
    found
}

/// All of one page's blocks of a kind, in order.
fn joined(kind: &str, page: &str) -> String {
    blocks(kind).into_iter().filter(|(name, _)| name == page).map(|(_, body)| body).collect()
}

/// `prefix` goes before its shell.
fn run(site: &Site, prefix: &str, (page, example): &(String, String)) {
    let home = tempfile::tempdir_in(site.harness.data()).unwrap().keep();
    fs::create_dir(home.join("darshan-logs")).unwrap();
    fs::write(home.join("darshan-logs/a.darshan"), Log::default().bytes()).unwrap();
    let setting = "export HOME=$PWD EBBTIDE_DIR=$(mktemp -d -p $AWAY) PATH=$PWD:${EBBTIDE%/*}:$PATH
        export OMPI_ALLOW_RUN_AS_ROOT{,_CONFIRM}=1 OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1
        export OMPI_MCA_oob_tcp_if_include=lo
        trap 'status=$?; kill $(jobs -p) 2>&- || true; wait; exit $status' EXIT";
    fs::write(home.join("example"), [FILES, setting, example].join("\n")).unwrap();
    let script = format!("cd {home:?}; exec {prefix} timeout 300 bash -eo pipefail example");
    let status = site.spawn("example", &script).0.wait().unwrap();
    assert!(status.success(), "{page}:\n{example}\n{}", site.log("example"));
}

#[test]
fn its_commands_run() {
    need!(has_fuse() && has("mpicc") && has("gfortran"), "FUSE, MPI and gfortran");
    let site = Site::bare();
    for block in blocks("sh").iter().filter(|(page, _)| !page.starts_with("tutorial-")) {
        run(&site, "", block);
    }
}

fn follow(tutorial: &str) {
    let (site, script) = (Site::bare(), joined("sh", tutorial));
    assert!(!script.is_empty(), "{tutorial} has no commands");
    run(&site, "", &(tutorial.into(), script));
    let printed = site.log("example");
    for line in joined("output", tutorial).lines() {
        assert!(printed.contains(line), "{tutorial}: {line:?} is not in:\n{printed}");
    }
}

#[test]
fn its_tutorial_for_users_works() {
    need!(has_fuse(), FUSE);
    follow("tutorial-user.md");
}

#[test]
fn its_tutorial_for_admins_works() {
    need!(has_fuse(), FUSE);
    follow("tutorial-admin.md");
}

#[test]
fn its_tutorial_for_researchers_works() {
    need!(has("jq"), "jq");
    follow("tutorial-researcher.md");
}

#[test]
fn its_commands_for_a_cluster_run() {
    let Some(slurm) = Slurm::start("") else { return ebbtide_skips::skip(SLURM) };
    blocks("sh slurm").iter().for_each(|block| run(&slurm.site, &slurm.inside, block));
}

#[test]
fn its_other_commands_have_the_flags_that_it_names() {
    let site = Site::bare();
    for (page, block) in [blocks("sh setup"), blocks("text")].concat() {
        let joined = block.replace("\n    ", " ");
        for (_, rest) in joined.lines().filter_map(|line| line.split_once("ebbtide ")) {
            let mut words = rest.split([' ', '[', ']']).take_while(|it| !["--", "#"].contains(it));
            let Some(command) = words.next().filter(|it| !it.is_empty()) else { continue };
            let help = site.sh(&format!("$EBBTIDE {command} --help"));
            for flag in words.filter(|word| word.starts_with('-')) {
                assert!(help.split([' ', ',', '.', '\n']).any(|it| it == flag), "{page}: {flag}");
            }
        }
    }
}

#[test]
fn its_configs_and_scenarios_are_read() {
    let (site, mut scenario) = (Site::bare(), String::new());
    let file = site.harness.data().join("example.toml");
    for (page, block) in blocks("toml") {
        if page == "scenarios.md" {
            scenario += &block;
            fs::write(&file, &scenario).unwrap();
            site.sh("$EBBTIDE simulate example.toml");
        } else {
            let block = block.replace("/scratch", "/").replace("\"climate\"", "\"root\"");
            fs::write(&file, block).unwrap();
            Config::load(&file).unwrap_or_else(|error| panic!("{page}: {error:#}"));
        }
    }
}

#[test]
fn its_c_compiles() {
    need!(has("mpicc"), "MPI");
    let site = Site::bare();
    for (_, block) in blocks("c") {
        let (includes, body) = block.split_once("\n\n").unwrap();
        let source = format!(
            "{includes}\nvoid fill(), compute(), exchange(); double *matrix, *x; int n;
            int main(int argc, char **argv) {{ {body} }}"
        );
        fs::write(site.harness.data().join("example.c"), source).unwrap();
        site.sh("$EBBTIDE sdk .; mpicc -Iinclude -Wall -Werror -fsyntax-only example.c");
    }
}

#[test]
fn its_links_lead_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    for (path, page) in pages() {
        for link in page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_part =
                |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == part);
            let is_there = target.exists()
                && (part.is_empty() || has_part(fs::read_to_string(target).unwrap()));
            assert!(is_there, "{path:?}: {link}");
        }
    }
}

/// mdBook leaves out a page that is not in its table of contents, and any file outside `docs`.
#[test]
fn its_site_has_every_page_that_it_links_to() {
    let mut docs = pages();
    docs.retain(|(path, _)| path.parent().unwrap().ends_with("docs"));
    let (_, contents) = docs.iter().find(|(path, _)| path.ends_with("SUMMARY.md")).unwrap();
    for (path, page) in &docs {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(name == "SUMMARY.md" || contents.contains(&format!("]({name})")), "{name}");
        assert!(!page.contains("](../"), "{name} links to a file outside the site");
    }
}
