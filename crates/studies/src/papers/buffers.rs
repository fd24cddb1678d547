//! The burst buffer workloads of Thapaliya et al. (2016).

use ebbtide_sim::presets::shuffled_buffer_workload;
use ebbtide_views::{Axis, Chart, Colour, Mark, Series, Shape, Unit};

use super::exhibit::{Claim, Exhibit, Paper, mean, percent_less, run};

const SCHEDULES: [(&str, &str); 4] = [
    ("Sys-FCFS", "policy=fcfs sharing=exclusive"),
    ("Sys-SJF", "policy=sjf sharing=exclusive"),
    ("SA-FCFS", "policy=fcfs sharing=disjoint"),
    ("SA-SJF", "policy=sjf sharing=disjoint"),
];

/// The I/O time that each schedule saves, in percent.
fn gains(workload: usize) -> [f64; 4] {
    let [none, scheduled @ ..] = mean(300, |seed| {
        let text = shuffled_buffer_workload(workload, seed);
        let [a, b, c, d] = SCHEDULES.map(|(_, settings)| settings);
        ["policy=none", a, b, c, d].map(|settings| run(&text, settings).total_io_time_s)
    });
    scheduled.map(|time| percent_less(time, none))
}

pub fn paper() -> Paper {
    let all = Vec::from_iter((1..=12).map(gains));
    let (full, partial) = all.split_at(6);
    let least =
        |rows: &[[f64; 4]], at: usize| rows.iter().map(|row| row[at]).fold(f64::MAX, f64::min);
    let most =
        |rows: &[[f64; 4]], at: usize| rows.iter().map(|row| row[at]).fold(f64::MIN, f64::max);
    let shapes = [Shape::Rings, Shape::Dots].into_iter().cycle();
    let series = SCHEDULES.iter().zip(Colour::TURNS).zip(shapes).enumerate().map(
        |(at, (((name, _), colour), shape))| {
            let marks = all
                .iter()
                .zip(1..)
                .map(|(row, number)| Mark::at(f64::from(number), 1.0 - row[at] / 100.0));
            Series::new(name, colour, shape, marks)
        },
    );
    let chart = Chart::new(
        "burst-buffers",
        "Total I/O time of W1 to W12",
        Axis::new("Workload, by its number", Unit::Plain),
        Axis::new("I/O time, × that with no scheduling", Unit::Plain),
        series.chain([Series::bound("no scheduling", Shape::Level, 1.0)]),
    );
    let exhibits = vec![
        Exhibit::new(
            "Figure 11: full striping",
            "I/O time saved on W1 to W6, waits included, over 300 random orders of arrival; within a tenth.",
            [
                Claim::above("FCFS, at the least, %", 0.0, least(full, 0)),
                Claim::above("SJF, at the least, %", 0.0, least(full, 1)),
                Claim::near("SJF on W1, %", 62.0, full[0][1], 0.1),
            ],
        )
        .or_else(
            "W1's three jobs take 6.4, 12.8 and 12.8 s alone. In the best order that is 57.6 s with waits, against \
             77.6 s when they share. No reading that agrees with the paper's text gives 62%.",
        ),
        Exhibit::new(
            "Figure 12: partial striping",
            "The same on W7 to W12.",
            [
                Claim::below("System-wide SJF, at the most, %", 0.0, most(partial, 1)),
                Claim::above("Sharing-aware FCFS, at the least, %", 0.0, least(partial, 2)),
                Claim::above("Sharing-aware SJF, at the least, %", 0.0, least(partial, 3)),
                Claim::near("Sharing-aware SJF on W8, %", 36.0, partial[1][3], 0.1),
            ],
        )
        .with(chart),
    ];
    Paper {
        citation: "Thapaliya, Bangalore, Lofstead, Mohror and Moody: Managing I/O interference in a shared burst buffer system (2016)",
        exhibits,
        left_out: "Figures 4 to 6 and 10 were measured on Catalyst. Figures 1 and 3 are not computed.",
    }
}
