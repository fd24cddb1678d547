//! The malleable jobs of Singh and Carretero (2019).

use ebbtide_views::{Axis, Chart, Colour, Mark, Series, Shape, Unit};

use super::exhibit::{Claim, Exhibit, Paper, percent_less, percent_more, run};

const NODES: [u32; 4] = [36, 82, 135, 210];
const STRATEGIES: [&str; 3] = ["fair", "speedup", "io"];

pub fn paper() -> Paper {
    let [shared, shifted] =
        ["policy=none", "elastic=phase-shift"].map(|it| run("malleable-c", it).jobs);
    let saved = |job: usize| percent_less(shifted[job].io_time_s, shared[job].io_time_s);
    let [blocking, shifting, coupling] = ["none", "phase-shift", "period-couple"]
        .map(|it| run("malleable-d", &format!("elastic={it} compute_variation=0.05")).total_wait_s);
    let all = STRATEGIES.map(|strategy| {
        NODES.map(|nodes| {
            run("malleable-four", &format!("elastic={strategy} platform.nodes={nodes} horizon=24h"))
        })
    });
    let series =
        STRATEGIES.iter().zip(&all).zip(Colour::TURNS).map(|((name, outcomes), colour)| {
            let marks = NODES
                .iter()
                .zip(outcomes)
                .map(|(nodes, it)| Mark::at(f64::from(*nodes), it.work_per_s));
            Series::new(name, colour, Shape::Line, marks)
        });
    let chart = Chart::new(
        "malleability",
        "Work done by Table 2's four jobs",
        Axis::new("Platform, in nodes", Unit::Plain),
        Axis::new("Work, in node-seconds a second", Unit::Plain),
        series,
    );
    let gain = |strategy: usize| {
        let gains = all[strategy]
            .iter()
            .zip(&all[0])
            .map(|(it, fair)| percent_more(it.work_per_s, fair.work_per_s));
        gains.fold(f64::MIN, f64::max)
    };
    let [fair, speedup, io] =
        all.each_ref().map(|all| all.iter().map(|it| it.total_wait_s).sum::<f64>());
    let exhibits = vec![
        Exhibit::new(
            "Figure 14: shifting the phases of equal jobs",
            "I/O time saved against plain sharing; within a quarter. Speed-up curves are assumed throughout.",
            [Claim::near("Application 1, %", 49.0, saved(0), 0.25), Claim::near("Application 2, %", 41.0, saved(1), 0.25)],
        ),
        Exhibit::new(
            "Figure 15: jobs of different periods",
            "Waiting that is avoided, against blocking alone, with compute times that vary by 5%; within a quarter.",
            [
                Claim::near("By phase shifting, %", 56.0, percent_less(shifting, blocking), 0.25),
                Claim::near("By period coupling, %", 97.0, percent_less(coupling, blocking), 0.25),
            ],
        )
        .or_else("Simulated forecasts and resizes are more exact than real ones, so more collisions are avoided."),
        Exhibit::new(
            "Figures 18 and 19: sharing out idle nodes",
            "Against the fair strategy, on 36 to 210 nodes for a day; within a quarter.",
            [
                Claim::below("Waits under speedup ÷ under fair", 1.0, speedup / fair),
                Claim::below("Waits under io ÷ under speedup", 1.0, io / speedup),
                Claim::above("Most work gained by speedup, %", 0.0, gain(1)),
                Claim::near("Most work gained by io, %", 10.0, gain(2), 0.25),
            ],
        )
        .or_else("The paper gives no speed-up curves, and does not define its rule of balance.")
        .with(chart),
    ];
    Paper {
        citation: "Singh and Carretero: Combining malleability and I/O control mechanisms (2019)",
        exhibits,
        left_out: "Figures 13, 16 and 17 rest on the speed-up curves of the authors' program.",
    }
}
