//! The periodic plans of Gainaru, Le Fèvre and Pallez (2019).

use ebbtide_core::Seconds;
use ebbtide_core::plan::persched::{self, Goal, Settings};
use ebbtide_core::plan::{Figures, Problem};
use ebbtide_views::{Axis, Chart, Colour, Mark, Series, Shape, Unit};

use super::congestion::POLICIES;
use super::exhibit::{Claim, Exhibit, Paper, load, mean, percent_more, run};

const TABLE_3: [(usize, f64); 6] =
    [(1, 0.064561), (2, 0.250105), (3, 0.439038), (4, 0.610826), (6, 0.621977), (10, 0.98547)];
/// The least dilation, PerSched's dilation and efficiency, and the online policies' best of each.
const TABLE_4: [[f64; 5]; 10] = [
    [1.777, 1.896, 0.0973, 2.091, 0.0825],
    [1.422, 1.429, 0.290, 1.658, 0.271],
    [1.079, 1.087, 0.480, 1.291, 0.442],
    [1.014, 1.014, 0.647, 1.029, 0.640],
    [1.010, 1.024, 0.815, 1.039, 0.810],
    [1.005, 1.005, 0.814, 1.035, 0.761],
    [1.007, 1.007, 0.824, 1.012, 0.818],
    [1.005, 1.005, 0.976, 1.005, 0.976],
    [1.000, 1.000, 0.979, 1.004, 0.978],
    [1.009, 1.009, 0.986, 1.015, 0.985],
];
/// The authors' program starts from these, in seconds. The paper does not give them.
const MIN_PERIODS: [f64; 10] = [900.0, 16e3, 16e3, 16e3, 495e3, 16e3, 4544.0, 495e3, 16e3, 16e3];

fn plan(problem: &Problem, min_period: f64, goal: Goal) -> Option<Figures> {
    let settings = Settings { min_period: Seconds(min_period), goal, ..Settings::default() };
    Some(persched::plan(problem, &settings).ok()?.plan?.figures(problem))
}

/// The best dilation and the best efficiency that any of them reaches.
fn online(preset: &str, settings: &str) -> [f64; 2] {
    let outcomes = POLICIES.map(|policy| run(preset, &format!("policy={policy} {settings}")));
    let best = |[least, most]: [f64; 2], it: &ebbtide_sim::Outcome| {
        [least.min(it.max_dilation), most.max(it.system_efficiency)]
    };
    outcomes.iter().fold([f64::MAX, 0.0], best)
}

/// A row of Table 4.
fn row(index: usize) -> [f64; 5] {
    let preset = format!("jupiter-{}", index + 1);
    let problem = load(&preset, "").problem();
    let [fairest, best] = [Goal::Dilation, Goal::Efficiency]
        .map(|goal| plan(&problem, MIN_PERIODS[index], goal).expect("each set has a plan"));
    let [dilation, efficiency] = online(&preset, "");
    [fairest.max_dilation, best.max_dilation, best.system_efficiency, dilation, efficiency]
}

fn mean_gain(preset: &str) -> f64 {
    let [sum, count] = mean(100, |seed| {
        let settings = format!("seed={seed}");
        let planned = plan(&load(preset, &settings).problem(), 0.0, Goal::Efficiency);
        planned.map_or([0.0; 2], |it| {
            [percent_more(it.system_efficiency, online(preset, &settings)[1]), 1.0]
        })
    });
    sum / count
}

pub fn paper() -> Paper {
    let ours: [[f64; 5]; 10] = std::array::from_fn(row);
    let column = |at: usize, name: &'static str, share| {
        (0..10).map(move |set| {
            Claim::near(format!("Set {}, {name}", set + 1), TABLE_4[set][at], ours[set][at], share)
        })
    };
    let series = |name, colour, shape, rows: &[[f64; 5]; 10], at: usize| {
        Series::new(
            name,
            colour,
            shape,
            rows.iter().zip(1..).map(|(row, set)| Mark::at(f64::from(set), row[at])),
        )
    };
    let chart = Chart::new(
        "jupiter",
        "Dilation on Jupiter's ten sets",
        Axis::new("Set, by its number", Unit::Plain),
        Axis::new("Worst dilation, × the time alone", Unit::Plain),
        [
            series("PerSched, published", Colour::Blue, Shape::Rings, &TABLE_4, 1),
            series("PerSched, ours", Colour::Blue, Shape::Line, &ours, 1),
            series("online, published", Colour::Orange, Shape::Dots, &TABLE_4, 3),
            series("online, ours", Colour::Orange, Shape::Dashes, &ours, 3),
        ],
    );
    let measured = TABLE_3.map(|(set, published)| {
        let outcome = run(&format!("jupiter-{set}"), "policy=none storage.interference=0.05");
        Claim::near(format!("Set {set}, efficiency"), published, outcome.system_efficiency, 0.05)
    });
    let exhibits = vec![
        Exhibit::new(
            "Table 3: Jupiter with no scheduler",
            "Plain sharing, with an interference of 0.05 that is fitted to this table; within 5%.",
            measured,
        )
        .or_else("On set 6 the real machine lost far more than one level of interference can explain."),
        Exhibit::new(
            "Table 4: PerSched",
            "From the shortest periods that the authors' program uses; within 0.5%.",
            column(2, "efficiency", 0.005).chain(column(1, "dilation", 0.005)),
        ),
        Exhibit::new("Table 4: the least dilation", "The same search, for dilation; within 1%.", column(0, "dilation", 0.01)),
        Exhibit::new(
            "Table 4: the online policies",
            "The best of the four policies of 2015, for each figure; within 2%.",
            column(4, "efficiency", 0.02).chain(column(3, "dilation", 0.02)),
        )
        .or_else(
            "As they are described, the online policies do better than published, and often better than PerSched. \
             The misprint in MaxSysEff may be in the paper's runs too.",
        )
        .with(chart),
        Exhibit::new(
            "Figures 7 and 8: PerSched against online policies",
            "The mean gain in efficiency over 100 random sets by the paper's recipe; within a quarter.",
            [("Intrepid", 16.0), ("Mira", 32.0)].map(|(name, gain)| Claim::near(format!("On {name}, %"), gain, mean_gain(name), 0.25)),
        )
        .or_else("As in Table 4, the online policies do far better than published, which leaves nothing to gain."),
    ];
    Paper {
        citation: "Gainaru, Le Fèvre and Pallez: I/O scheduling strategy for periodic applications (2019)",
        exhibits,
        left_out: "Figure 6 was measured on Jupiter. Figures 9 to 11 and Table 6 are not computed.",
    }
}
