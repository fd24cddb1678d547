use ebbtide_wire::{Allowance, JobInfo, ServerLoad, Transfer, Usage};

use super::*;

const MB: u64 = 1_000_000;

fn written(bytes: u64) -> Usage {
    Usage {
        write: Some(Transfer { moved: bytes, stored: bytes, ..Transfer::default() }),
        ..Usage::named("/fs")
    }
}

fn reading(job: &ServerJob, bytes: u64, presses_bytes: bool) -> ServerReading {
    let load = ServerLoad {
        job: Some(job.clone()),
        usage: Some(written(bytes)),
        presses_bytes,
        ..ServerLoad::default()
    };
    ServerReading {
        enforces: true,
        span_s: 1.0,
        loads: Vec::from_iter((bytes > 0).then_some(load)),
        ..ServerReading::default()
    }
}

fn program(name: &str, uid: u32) -> ServerJob {
    ServerJob { name: name.into(), uid: Some(uid), number: None }
}

/// Slurm's job 7, of user 5, runs `dd` under an agent. Each list has the MB that are counted in each second.
/// Returns the MB of each job that ends.
fn play(job: &ServerJob, by_agent: &[u64], by_server: &[u64]) -> Vec<u64> {
    let (mut servers, mut ends, agent) = (Servers::default(), Vec::new(), ClientId(1));
    let info = JobInfo { slurm_job_id: Some(7), ..JobInfo::default() };
    servers.agent_joined(agent, &Identity { uid: 5, info, link: String::new() }, "n1");
    for second in 0..90 {
        let (now, count) =
            (Seconds(second as f64 + 100.0), |list: &[u64]| list.get(second).map(|it| it * MB));
        servers.read(now, ClientId(2), reading(job, count(by_server).unwrap_or(0), false));
        match count(by_agent) {
            Some(bytes) => {
                let report = UsageReport {
                    recent: Some(written(bytes)),
                    programs: vec!["dd".into()],
                    ..UsageReport::default()
                };
                servers.agent_counted(agent, &report);
            }
            None if second == by_agent.len() => servers.job_left(now, agent),
            None => {}
        }
        ends.extend(
            servers
                .tick(now)
                .iter()
                .filter(|it| it.has_ended)
                .map(|it| it.totals.bytes_written / MB),
        );
    }
    ends
}

#[test]
fn what_an_agent_counts_is_not_counted_again_whichever_hears_of_it_first() {
    let numbered = ServerJob { number: Some(7), ..ServerJob::default() };
    for job in [numbered, program("dd", 5), program("n1", 5)] {
        assert_eq!(play(&job, &[0, 100, 100], &[100, 100]), [], "{job:?}");
        assert_eq!(
            play(&job, &[300], &[10; 30]),
            [],
            "{job:?}: a cache drains after the job's end"
        );
        assert_eq!(
            play(&job, &[100], &[100, 0, 0, 0, 500]),
            [490],
            "{job:?}: a static program follows"
        );
    }
}

#[test]
fn other_programs_users_and_jobs_are_counted_whole() {
    for job in
        [ServerJob { number: Some(8), ..ServerJob::default() }, program("cp", 5), program("dd", 6)]
    {
        assert_eq!(play(&job, &[900, 900], &[100, 100]), [200], "{job:?}");
    }
    assert_eq!(play(&program("ls", 5), &[], &[1]), []);
}

#[test]
fn only_a_numbered_job_carries_on_after_a_long_pause() {
    let bursts = [&[50][..], &[0; 30], &[20]].concat();
    assert_eq!(
        play(&ServerJob { number: Some(8), ..ServerJob::default() }, &[], &bursts),
        [50, 70]
    );
    assert_eq!(play(&program("cp", 5), &[], &bursts), [50, 20]);
}

#[test]
fn a_cap_is_divided_among_the_servers_by_need_and_ends_with_its_allowance() {
    let (mut servers, job, now) = (Servers::default(), program("cp", 5), Seconds(100.0));
    for (collector, bytes, presses) in [(1, 10, false), (2, 80, true), (3, 80, true)] {
        servers.read(now, ClientId(collector), reading(&job, bytes * MB, presses));
    }
    assert!(servers.tick(now)[0].demands.each[0].presses());
    let each = vec![Allowance { bytes_per_s: Some(110e6), ..Allowance::default() }];
    servers.allow(now, &job, &Allowances { each, ..Allowances::default() });
    let cap = |servers: &mut Servers, id| {
        servers.read(now, ClientId(id), reading(&job, 0, false)).each.pop().map(|it| it.bytes_per_s)
    };
    assert_eq!([2, 4].map(|id| cap(&mut servers, id)), [Some(Some(50e6)), None]);
    servers.tick(now + Seconds(0.5));
    assert_eq!(cap(&mut servers, 2), None);
}
