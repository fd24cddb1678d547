//! Compares `fair-share` with `auto` or, given `serve`, schedules real jobs by it.

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_core::toml_file::TomlFile;
use ebbtide_live::config::Config;
use ebbtide_live::dirs::ServerDir;
use ebbtide_sim::presets;
use ebbtide_sim::sweep::{Shard, Sweep, summarise};
use own_policy::FairShare;

fn main() -> anyhow::Result<()> {
    if std::env::args().nth(1).as_deref() == Some("serve") {
        let config = Config { policy: FairShare::maker(Seconds(600.0)), ..Config::default() };
        return ebbtide_live::daemon::serve(&ServerDir::from_environment(), config, false);
    }
    let mut policies = vec![PolicyName::Auto.into()];
    policies.extend([60.0, 3600.0].map(|half_life| FairShare::maker(Seconds(half_life))));
    let scenario = presets::text("mira").expect("it is a preset");
    let mut sweep = Sweep::new(&TomlFile::decode("mira", scenario.as_bytes())?, policies, vec![])?;
    sweep.set_seeds(5)?;
    for row in summarise(&sweep.run(Shard::WHOLE, || ())?) {
        let (gain, worst) = (row.figures["efficiency_vs_none"], row.figures["worst_job_vs_none"]);
        println!("{:22} efficiency {:.3}×, worst job {:.3}×", row.policy, gain.mean, worst.most);
    }
    Ok(())
}
