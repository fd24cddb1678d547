//! Whose a job is shows wherever the job does, and jobs can be picked and totalled by it.

use serde_json::Value;

use crate::support::*;

fn column(list: &Value, key: &str) -> String {
    let mut all = Vec::from_iter(
        list.as_array().unwrap().iter().map(|it| it[key].to_string().replace('"', "")),
    );
    all.sort();
    all.join(" ")
}

#[test]
fn running_and_finished_jobs_are_picked_totalled_and_folded_by_their_owners() {
    let site = Site::new("");
    let array = |task| {
        format!(
            "SLURM_ARRAY_JOB_ID=100 SLURM_ARRAY_TASK_ID={task} SLURM_JOB_ID=10{task} SLURM_JOB_ACCOUNT==bio SLURM_JOB_NODELIST=n{task} NAME=scan"
        )
    };
    let model = "SLURM_JOB_ID=200 SLURM_JOB_ACCOUNT=climate SLURM_JOB_NODELIST='n[3-4]' NAME=model";
    let script = "$EBBTIDE run -q --name $NAME -- sh -c 'head -c 1M /dev/zero > $$; until [ -e $AWAY/stop ]; do sleep 0.1; done'";
    let mut jobs = [array(1), array(2), array(3), model.into()]
        .map(|it| Process::start(&mut site.shell(&format!("export {it}; {script}"))).unwrap());
    until("all have written", || {
        column(&site.json("status")["jobs"], "bytes_written") == ["1048576"; 4].join(" ")
    });
    let (user, during) =
        (site.sh("id -un").trim().to_owned(), site.sh("date +@%s.%N").trim().to_owned());
    let check = |command: &str| {
        let ids = |options: &str| {
            column(&site.json(&format!("{command} {options}"))["jobs"], "slurm_job_id")
        };
        assert_eq!(ids(&format!("--user {user}")), "101 102 103 200");
        assert_eq!(
            [ids("--user 54321"), ids("--account climate"), ids("--node n3")],
            ["", "200", "103 200"]
        );
        assert_eq!(
            [ids("--job 100"), ids("--job 100_2"), ids("--job 103")],
            ["101 102 103", "102", "103"]
        );
        let totals =
            |by: &str, key| column(&site.json(&format!("{command} --by {by}"))["totals"], key);
        assert_eq!(
            [totals("account", "name"), totals("job", "jobs"), totals("user", "name")],
            ["=bio climate", "1 3", &user]
        );
        assert_eq!(totals("node", "bytes_written"), "1048576.0 1048576.0 1572864.0 524288.0");
        let table = site.sh(&format!("$EBBTIDE {command}"));
        let lines = Vec::from_iter(table.lines().filter(|line| line.starts_with("scan")));
        assert!(
            lines.len() == 1
                && lines[0].contains("100 (3 tasks)")
                && lines[0].contains(" 3.00 MiB"),
            "{table}"
        );
        assert!(
            table.contains("n[3-4]")
                && site.sh(&format!("$EBBTIDE {command} --job 100")).contains("100_2")
        );
    };
    check("status");
    site.stop_writers();
    jobs.iter_mut().for_each(|job| assert!(job.0.wait().unwrap().success()));
    until("all are on record", || site.json("history")["jobs"][3].is_object());
    check("history");
    assert!(site.sh("$EBBTIDE history --csv").contains(&format!(",{user},'=bio,102,100,2,n2,")));

    site.run("true");
    let count = |options: String| {
        site.json(&format!("history {options}"))["jobs"].as_array().unwrap().len()
    };
    until("a later one is too", || count(format!("--since {during}")) == 5);
    assert_eq!([count(format!("--at {during}")), count(format!("--until {during}"))], [4, 0]);
}
