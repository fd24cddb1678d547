use ebbtide_core::Seconds;
use ebbtide_core::plan::*;
use ebbtide_core::toml_file::{Setting, TomlFile};
use ebbtide_sim::*;
fn load(name: &str, settings: &str) -> Problem {
    let settings = settings.split_whitespace().map(|word| Setting::parse("--set", word).unwrap());
    let f = TomlFile::decode("t", presets::text(name).unwrap().as_bytes()).unwrap().with(settings);
    Draft::parse(f).unwrap().scenario_without_end().unwrap().problem()
}
fn main() {
    let args: Vec<String> = std::env::args().collect();
    let span = std::env::var("SPAN").ok().map(|s| s.parse().unwrap());
    let one = |name: &str, set: &str| {
        let p = load(name, set);
        let t = std::time::Instant::now();
        let f = search::plan(
            &p,
            &search::Settings {
                span,
                max_dilation: std::env::var("D").ok().map(|d| d.parse().unwrap()),
                ..Default::default()
            },
        )
        .unwrap();
        let plan = f.plan.unwrap();
        check(&p, &plan).unwrap();
        let g = plan.figures(&p);
        let b = p.efficiency_bound(f.max_dilation);
        let gain = f.persched.map(|q| g.system_efficiency / q.system_efficiency);
        println!(
            "{name} {set} K={} eff {:.5} gain {:.4?} ofbound {:.4} dil {:.4}/{:.4} floor {:.3} span {:.1} n={} {:.2?}",
            p.jobs.len(),
            g.system_efficiency,
            gain,
            g.system_efficiency / b,
            g.max_dilation,
            f.max_dilation,
            p.dilation_floor(),
            plan.period / p.shortest_period(),
            plan.instances.iter().map(Vec::len).sum::<usize>(),
            t.elapsed()
        );
        gain
    };
    match args[1].as_str() {
        "persched" => {
            let t = std::time::Instant::now();
            for (i, m) in
                [900., 16000., 16000., 16000., 495000., 16000., 4544., 495000., 16000., 16000.]
                    .into_iter()
                    .enumerate()
            {
                let p = load(&format!("jupiter-{}", i + 1), "");
                let plan = persched::plan(
                    &p,
                    &persched::Settings { min_period: Seconds(m), ..Default::default() },
                )
                .unwrap()
                .plan
                .unwrap();
                println!(
                    "{:?} {:?} {} {}",
                    plan.figures(&p),
                    check(&p, &plan),
                    p.efficiency_bound(f64::INFINITY),
                    p.dilation_floor()
                );
            }
            println!("{:?}", t.elapsed());
        }
        "jupiter" => {
            for i in 1..=10 {
                one(&format!("jupiter-{i}"), "");
            }
        }
        "mira" => {
            for speed in [1, 8] {
                let g: Vec<f64> = (1..=12)
                    .filter_map(|s| one("mira", &format!("seed={s} generate.speed={speed}")))
                    .collect();
                println!("MEAN {}", g.iter().sum::<f64>() / g.len() as f64);
            }
        }
        n => {
            one(n, &args[2]);
        }
    }
}
