//! Where hundreds of jobs that their nodes cap run at once.

use std::collections::BTreeMap;

use ebbtide_core::policy::PolicyName;
use ebbtide_core::{JobId, Rate, Seconds};
use ebbtide_sim::engine::Run;
use ebbtide_sim::scenario::{Job, Step};
use ebbtide_sim::{Observer, PhaseRecord, Random, Scenario, simulate};

const BANDWIDTH: Rate = Rate(400e9);

fn crowd() -> Scenario {
    let mut random = Random::new(1, "crowd", "");
    let job = |number: u32| {
        let nodes = random.whole(1, 8) as u32;
        let demand = Rate(1e9 * f64::from(nodes));
        let step = Step {
            compute: Seconds(random.between(20.0, 200.0)),
            volume: demand * Seconds(random.between(5.0, 60.0)),
        };
        Job {
            nodes,
            processes: nodes,
            demand,
            iterations: Some(8),
            ..Job::plain(number.to_string(), [step].into())
        }
    };
    let mut scenario = Scenario::of(BANDWIDTH, (0..400).map(job).collect());
    scenario.hints = true;
    scenario
}

struct Checker<'a> {
    scenario: &'a Scenario,
    /// Of the phases in progress, when each began and the bytes that it has moved.
    phases: BTreeMap<JobId, (Seconds, f64)>,
    policy: PolicyName,
    most_running: usize,
}

impl Observer for Checker<'_> {
    fn phase(&mut self, record: &PhaseRecord) {
        self.phases.remove(&record.job);
    }

    fn interval(&mut self, from: Seconds, to: Seconds, run: &Run) {
        let (mut total, mut running, mut last_served, mut first_short) =
            (0.0, 0, 0.0, f64::INFINITY);
        for (id, rate) in run.phases() {
            let (job, (began, moved)) =
                (&self.scenario.jobs()[id.index()], self.phases.entry(id).or_insert((from, 0.0)));
            let key = match self.policy {
                PolicyName::Fcfs => began.0,
                PolicyName::Srpt => (job.steps[0].volume.0 - *moved) / job.demand.0,
                _ => 0.0,
            };
            if rate.0 > 0.0 {
                (running, last_served) = (running + 1, key.max(last_served));
            } else {
                first_short = key.min(first_short);
            }
            (total, *moved) = (total + rate.0, *moved + (rate * (to - from)).0);
        }
        assert!(
            first_short.is_infinite() || total > BANDWIDTH.0 * 0.999_999,
            "{} idles at {from}",
            self.policy
        );
        // A capped phase falls behind between two decisions, by up to the time between them.
        assert!(last_served <= first_short + 1.0, "{} is out of order at {from}", self.policy);
        self.most_running = self.most_running.max(running);
    }
}

#[test]
fn no_bandwidth_idles_while_a_phase_waits_and_the_order_holds() {
    let scenario = crowd();
    for &(_, policy) in PolicyName::CHOICES.iter().filter(|it| it.1 != PolicyName::Periodic) {
        let mut checker =
            Checker { scenario: &scenario, phases: BTreeMap::new(), policy, most_running: 0 };
        let outcome = simulate(&scenario, policy.build(&scenario.parameters), &mut checker);
        assert!(checker.most_running > 64 && outcome.phases == 3200, "{policy}");
        assert_eq!(outcome.total_wait_s > 0.0, policy != PolicyName::None, "{policy}");
    }
}

#[test]
fn auto_harms_nobody() {
    let scenario = crowd();
    let [plain, ordered] = [PolicyName::None, PolicyName::Auto]
        .map(|it| simulate(&scenario, it.build(&scenario.parameters), &mut ()));
    assert!(ordered.worst_against(&plain) < 1.01, "{}", ordered.worst_against(&plain));
}
