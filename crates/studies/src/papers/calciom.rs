//! The pairs of jobs of Dorier et al. (2014).

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName::{self, Calciom, Fcfs, Interrupt};
use ebbtide_sim::delta::Pair;
use ebbtide_views::{Axis, Chart, Colour, Mark, Series, Shape, Unit};

use super::exhibit::{Claim, Exhibit, Paper, load};

const STEPS: u32 = 200;

/// Each job's cores and megabytes for each core.
fn pair(jobs: [(u32, u32); 2]) -> Pair {
    let [a, b] = jobs.map(|(cores, each)| {
        format!("{{ nodes = {cores}, volume = '{} MB', iterations = 1 }}", cores * each)
    });
    Pair::of(&load(&format!("storage.bandwidth = '1 GB/s'\njob = [{a}, {b}]"), ""))
        .expect("they are two")
}

/// For each delay while A is writing, the two jobs' I/O times.
fn graph(pair: &Pair, policy: PolicyName) -> Vec<(Seconds, [Seconds; 2])> {
    let delays =
        (1..STEPS).map(|step| pair.times_alone()[0] * (f64::from(step) / f64::from(STEPS)));
    delays.map(|delay| (delay, pair.times(delay, policy.build(&Default::default())))).collect()
}

fn worst(pair: &Pair, policy: PolicyName, job: usize) -> f64 {
    graph(pair, policy)
        .iter()
        .map(|(_, times)| times[job] / pair.times_alone()[job])
        .fold(0.0, f64::max)
}

pub fn paper() -> Paper {
    let (uneven, even, files) =
        (pair([(744, 8), (24, 8)]), pair([(384, 8), (384, 8)]), pair([(2048, 16), (2048, 4)]));
    let policies = [PolicyName::None, Fcfs, Interrupt, Calciom];
    let costs = policies.map(|policy| {
        Vec::from_iter(
            graph(&files, policy)
                .iter()
                .map(|(delay, [a, b])| Mark::at(delay.0, (*a + *b).0 / 2.0)),
        )
    });
    let [shared, serial, interrupted, chosen] = &costs;
    let against = |best: &dyn Fn(usize) -> f64| {
        (0..chosen.len()).map(|at| chosen[at].y / best(at)).fold(0.0, f64::max)
    };
    let looks = [
        (Colour::Grey, Shape::Line),
        (Colour::Orange, Shape::Line),
        (Colour::Sky, Shape::Line),
        (Colour::Ink, Shape::Dashes),
    ];
    let series = policies.iter().zip(looks).zip(&costs);
    let chart = Chart::new(
        "calciom",
        "Time lost to I/O, when B writes a quarter as much as A",
        Axis::new("Delay, from A's start to B's", Unit::Seconds),
        Axis::new("I/O time of a core", Unit::Seconds),
        series.map(|((policy, (colour, shape)), marks)| {
            Series::new(&policy.to_string(), colour, shape, marks.clone())
        }),
    );
    let exhibits = vec![
        Exhibit::new(
            "Figure 6: a small job suffers most",
            "24 cores beside 744, sharing in proportion to processes; within a quarter.",
            [Claim::near("The small job's worst slowdown", 14.0, worst(&uneven, PolicyName::None, 1), 0.25)],
        )
        .or_else(
            "Here 24 cores alone fill the storage. On Grid'5000 they probably did not, which leaves less to lose; \
             the paper does not give their bandwidth.",
        ),
        Exhibit::new(
            "Figure 9: neither serialising nor interrupting is always right",
            "The worst slowdown over all delays, of 24 cores beside 744 and of 384 beside 384.",
            [
                Claim::above("Small job, serialised", 10.0, worst(&uneven, Fcfs, 1)),
                Claim::below("Small job, interrupting", 1.1, worst(&uneven, Interrupt, 1)),
                Claim::below("Big job, interrupted", 1.1, worst(&uneven, Interrupt, 0)),
                Claim::below("First of two equals, serialised", 1.1, worst(&even, Fcfs, 0)),
                Claim::above("First of two equals, interrupted", 1.9, worst(&even, Interrupt, 0)),
            ],
        ),
        Exhibit::new(
            "Figure 11: the dynamic choice",
            "Four files against one on 2,048 cores each: CALCioM's cost at the worst delay.",
            [
                Claim::below("÷ the better of the two policies", 1.001, against(&|at| serial[at].y.min(interrupted[at].y))),
                Claim::below("÷ interfering", 1.0, against(&|at| shared[at].y)),
            ],
        )
        .with(chart),
    ];
    Paper {
        citation: "Dorier, Antoniu, Ross, Kimpe and Ibrahim: CALCioM (2014)",
        exhibits,
        left_out: "Figures 3, 7, 8 and 12 show the caches and networks of real machines. `ebbtide delta` measures yours.",
    }
}
