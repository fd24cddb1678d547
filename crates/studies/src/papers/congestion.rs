//! The online policies of Gainaru et al. (2015).

use ebbtide_views::{Axis, Chart, Colour, Mark, Series, Shape, Unit};

use super::exhibit::{Claim, Exhibit, Paper, mean, percent_less, percent_more, run};

pub const POLICIES: [&str; 4] = ["round-robin", "min-dilation", "max-syseff", "min-max"];

/// System efficiency and the worst dilation.
fn congested(policy: &str, more: &str) -> [f64; 2] {
    mean(40, |seed| {
        let outcome = run(
            "intrepid",
            &format!("generate.speed=16 horizon=5d seed={seed} policy={policy} {more}"),
        );
        [outcome.system_efficiency, outcome.max_dilation.min(1e3)]
    })
}

pub fn paper() -> Paper {
    let [plain, kept, varied] = ["", "keep_started=true", "compute_variation=0.3"]
        .map(|more| POLICIES.map(|policy| congested(policy, more)));
    let [_, fair, efficient, between] = plain;
    let most_change = |others: [[f64; 2]; 4]| {
        plain.iter().zip(others).map(|(a, b)| percent_more(b[0], a[0]).abs()).fold(0.0, f64::max)
    };
    let dots = |name, colour, shape, all: [[f64; 2]; 4], is_named: bool| {
        let mark = |(it, policy): (&[f64; 2], &str)| {
            Mark::at(it[1], it[0]).named(if is_named { policy } else { "" })
        };
        Series::new(name, colour, shape, all.iter().zip(POLICIES).map(mark))
    };
    let chart = Chart::new(
        "online-policies",
        "The online policies on a congested Intrepid",
        Axis::new("Worst dilation, × the time alone", Unit::Plain),
        Axis::new("System efficiency, share of node time", Unit::Plain),
        [
            dots("plain", Colour::Blue, Shape::Dots, plain, true),
            dots("Priority", Colour::Orange, Shape::Rings, kept, false),
        ],
    );
    let [uncoordinated, buffered] =
        [congested("none", ""), congested("min-max", "buffer.capacity=20TB")];
    let exhibits = vec![
        Exhibit::new(
            "Figure 5: the policies' trade-off",
            "Means of 40 random mixes of large jobs on Intrepid, computing 16 times as fast so that it is \
             congested. MaxSysEff is misprinted, and favours the highest nodes × compute ÷ volume here.",
            [
                Claim::above("Efficiency, MaxSysEff ÷ MinDilation", 1.0, efficient[0] / fair[0]),
                Claim::above("Dilation, MaxSysEff ÷ MinDilation", 1.0, efficient[1] / fair[1]),
                Claim::above("Efficiency, MinMax ÷ MinDilation", 1.0, between[0] / fair[0]),
                Claim::below("Dilation, MinMax ÷ MaxSysEff", 1.0, between[1] / efficient[1]),
                Claim::below("Priority changes efficiency by, %", 10.0, most_change(kept)),
            ],
        )
        .or_else(
            "The paper does not list its mixes. In these, phases differ widely in length, and under Priority a long \
             one keeps out the short ones from which MaxSysEff and MinMax gain.",
        )
        .with(chart),
        Exhibit::new(
            "Figure 6: jobs need not be periodic",
            "The same mixes, with a sensibility of 30%.",
            [Claim::below("That changes efficiency by, %", 3.0, most_change(varied))],
        ),
        Exhibit::new(
            "Figures 7 and 8: gains at congested moments",
            "The same mixes, against plain sharing; within a quarter. The buffer holds 20 TB.",
            [
                Claim::near("MinMax's gain in efficiency, %", 12.58, percent_more(between[0], uncoordinated[0]), 0.25),
                Claim::near("MinMax's gain in dilation, %", 35.44, percent_less(between[1], uncoordinated[1]), 0.25),
                Claim::near("Gain with burst buffers, %", 12.0, percent_more(buffered[0], uncoordinated[0]), 0.25),
            ],
        )
        .or_else(
            "The paper replays moments from logs of Intrepid and Mira, which it does not list, and compares with \
             what those machines then lost. Generated jobs stand in, on storage that loses nothing to sharing.",
        ),
    ];
    Paper {
        citation: "Gainaru, Aupy, Benoit, Cappello, Robert and Snir: Scheduling the I/O of HPC applications under congestion (2015)",
        exhibits,
        left_out: "Figures 9 to 11 were measured on Vesta.",
    }
}
