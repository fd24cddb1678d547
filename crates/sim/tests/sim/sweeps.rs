use ebbtide_core::policy::PolicyName;
use ebbtide_sim::sweep::{Shard, Sweep, merge, summarise};

use crate::support::*;

fn sweep(vary: &[&str]) -> Sweep {
    let policies = vec![PolicyName::None.into(), PolicyName::MinMax.into()];
    let vary = vary.iter().map(|axis| axis.parse().unwrap()).collect();
    let mut sweep = Sweep::new(&source("mixed", "horizon=2h seed=5"), policies, vary).unwrap();
    sweep.set_seeds(3).unwrap();
    sweep
}

#[test]
fn every_combination_runs_on_the_same_seeds() {
    let whole =
        sweep(&["generate.load=0.5, 1.5", "threshold=1,9"]).run(Shard::WHOLE, || ()).unwrap();
    let rows = summarise(&whole);
    assert_eq!(rows.len(), 8);
    assert_eq!((rows[5].policy, &rows[5].values[..]), ("min-max", &["1.5", "1"][..]));
    let by_hand = (5..8).map(|seed| {
        let settings =
            format!("horizon=2h seed={seed} generate.load=1.5 threshold=1 policy=min-max");
        run("mixed", &settings).system_efficiency
    });
    close(rows[5].figures["system_efficiency"].mean, by_hand.sum::<f64>() / 3.0, 1e-9);
    // The threshold means nothing to `none`, and something to `min-max`.
    assert_eq!(rows[4].figures, rows[6].figures);
    assert_ne!(rows[5].figures, rows[7].figures);
}

#[test]
fn shards_merge_into_the_whole_or_say_what_is_wrong() {
    let (this, other) = (sweep(&["sharing=fill,exclusive"]), sweep(&["sharing=fill,disjoint"]));
    let part = |sweep: &Sweep, number| {
        (format!("part{number}"), sweep.run(Shard::new(number, 7).unwrap(), || ()).unwrap())
    };
    let parts: Vec<_> = (1..=7).rev().map(|number| part(&this, number)).collect();
    assert_eq!(merge(parts.clone()).unwrap(), this.run(Shard::WHOLE, || ()).unwrap());

    let with = |more: &[_]| merge([&parts[2..], more].concat()).unwrap_err().to_string();
    assert!(with(&[]).ends_with("missing: 6, 7"));
    assert!(with(&[part(&this, 1)]).contains("both shard 1"));
    assert!(with(&[part(&other, 6)]).contains("different sweeps"));
    let mut damaged = part(&this, 6);
    damaged.1.trials.clear();
    assert!(with(&[damaged]).contains("part6: it is damaged"));
}

#[test]
fn a_bad_value_is_refused_before_anything_runs() {
    let vary = vec!["storage.bandwidth=1TB/s,2TB".parse().unwrap()];
    let error = Sweep::new(&source("mixed", ""), vec![], vary).err().unwrap().to_string();
    assert!(error.starts_with("--vary storage.bandwidth=2TB: "), "{error}");
}
