//! The `ebbtide` command: parses the command line, and prints what the other crates find. The binary and the
//! Python package both run it.

mod commands;
mod dashboard;
pub mod embedding;
mod logs;
mod moment;
mod output;
pub mod policies;
mod savings;
mod source;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{
    advise, agent, behind, calibrate, collect, compare, delta, demo, doctor, forecast, history,
    import, limit, manual, mpicc, plan, profile, report, reproduce, resize, run, scenario, sdk,
    serve, simulate, slurm, status, steer, store, testbed, top, why, workload,
};

/// An I/O scheduler for HPC clusters: jobs take turns at shared storage instead of slowing each
/// other down.
#[derive(Parser)]
#[command(
    name = "ebbtide",
    version,
    after_help = "Start with `ebbtide demo`, then `ebbtide run -- ./app`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command with its I/O scheduled
    Run(run::Options),
    /// Inside a job that writes behind, wait until all that it has written has landed
    #[command(
        after_help = "Outside such a job it returns at once.\n\nExample:\n  ebbtide wait && sbatch analyse.sh"
    )]
    Wait,
    /// Land what a dead job has left on this node's local storage
    Recover(behind::RecoverOptions),
    /// List the running jobs and the storage that they use
    Status(status::Options),
    /// Say whether the storage is slow, who causes that, and who pays
    Why(why::Options),
    /// Sum a period up by file system, user and account
    Report(report::Options),
    /// Watch the jobs and the storage in a terminal
    Top(top::Options),
    /// Print the link to the daemon's dashboard
    Dashboard(commands::dashboard::Options),
    /// List finished jobs, or export them
    History(history::Options),
    /// Run the daemon in the foreground
    Serve(serve::Options),
    /// On a Lustre server, show the daemon every job's I/O, and enforce its limits
    Collect(collect::Options),
    /// Show or switch the policy of a running daemon
    Policy(steer::PolicyOptions),
    /// Cap the bandwidth or the metadata calls of a job, a user or an account
    Limit(limit::Options),
    /// Stop holding jobs back, at once and until `resume`
    #[command(after_help = "Example:\n  ebbtide pause")]
    Pause,
    /// Undo `pause`
    #[command(after_help = "Example:\n  ebbtide resume")]
    Resume,
    /// Have the daemon read its config again
    #[command(
        after_help = "A config with a mistake is refused, and the old one stays.\n\nExample:\n  ebbtide reload"
    )]
    Reload,
    /// Estimate what coordination has saved or, in observe mode, would have
    Savings(commands::savings::Options),
    /// Build the plugin that gives sbatch and srun --ebbtide
    SlurmPlugin(slurm::PluginOptions),
    /// Grow or shrink a malleable job
    Resize(resize::Options),
    /// Time a malleable program at several sizes
    Profile(profile::Options),
    /// Compile an MPI program with the malleability library
    Mpicc(mpicc::Options),
    /// Check the set-up, and say what to mend
    Doctor(doctor::Options),
    /// Watch real processes collide, without Ebbtide and with it
    Demo(demo::Options),
    /// Say what scheduling would save, from a site's logs
    Advise(advise::Options),
    /// Turn Darshan, SWF, sacct or Lustre's job_stats into a scenario
    Import(import::Options),
    /// Simulate a scenario under one policy
    Simulate(simulate::Options),
    /// Simulate policies side by side, over seeds and parameters
    Compare(compare::Options),
    /// Join the shards of a comparison
    Merge(compare::MergeOptions),
    /// Make a periodic plan for a scenario's jobs
    Plan(plan::Options),
    /// Find the rhythm in a list of phases or a series of bandwidths
    Forecast(forecast::Options),
    /// List the preset scenarios, or print one to edit
    Scenario(scenario::Options),
    /// Show how two jobs slow each other, against the delay between them
    Delta(delta::Options),
    /// Compute the papers' main results afresh, beside the published ones
    Reproduce(reproduce::Options),
    /// Measure the storage under a directory, for configs and scenarios
    Calibrate(calibrate::Options),
    /// Write out the headers, libraries and examples for programs that use Ebbtide
    Sdk(sdk::Options),
    /// Mount a file system with a fixed total bandwidth, for experiments
    Testbed(testbed::Options),
    /// Be a job that computes and writes in bursts, for experiments
    Workload(workload::Options),
    /// Print a script with which a shell completes commands and flags
    Completions(manual::CompletionOptions),
    /// Write the man pages
    Manual(manual::ManualOptions),
    #[command(hide = true)]
    Agent(agent::Options),
    #[command(hide = true)]
    Attach(slurm::AttachOptions),
    #[command(hide = true)]
    Drainer(behind::DrainerOptions),
    #[command(hide = true)]
    Depart,
    #[command(hide = true)]
    Store(store::Options),
}

/// Each task, and its commands in the order in which `--help` lists them.
const TASKS: [(&str, &str); 7] = [
    ("Run jobs", "run wait recover demo doctor"),
    ("Watch them", "why status top dashboard history report savings"),
    ("Operate a daemon", "serve collect limit policy pause resume reload slurm-plugin"),
    ("Learn from a site's logs", "advise import forecast"),
    ("Simulate and plan", "scenario simulate compare merge plan delta reproduce"),
    ("Experiment and develop", "testbed workload calibrate sdk mpicc resize profile"),
    ("Install", "completions manual"),
];

/// Clap has one list of commands, so the groups are written into its template.
fn parse(arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    let command = Cli::command();
    let (header, literal) =
        (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut groups = String::new();
    for (task, names) in TASKS {
        groups += &format!("{header}{task}:{header:#}\n");
        for found in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let (name, about) = (found.get_name(), found.get_about().cloned().unwrap_or_default());
            groups += &format!("  {literal}{name:13}{literal:#} {about}\n");
        }
        groups.push('\n');
    }
    let template = format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{groups}{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    let words = [OsString::from("ebbtide")].into_iter().chain(arguments);
    Cli::from_arg_matches(&command.help_template(template).try_get_matches_from(words)?)
}

pub fn main() -> ExitCode {
    execute(parse(ebbtide_host::own_arguments()).unwrap_or_else(|error| error.exit()))
}

fn execute(cli: Cli) -> ExitCode {
    let result = match cli.command {
        Command::Run(options) => run::main(options),
        Command::Wait => Ok(behind::wait()),
        Command::Recover(options) => behind::recover(&options),
        Command::Drainer(options) => behind::drainer(&options),
        Command::Status(options) => status::main(&options),
        Command::Why(options) => why::main(&options),
        Command::Report(options) => report::main(&options),
        Command::Top(options) => top::main(&options),
        Command::Dashboard(options) => commands::dashboard::main(&options),
        Command::Completions(options) => manual::completions(&options, &Cli::command()),
        Command::Manual(options) => manual::manual(&options, Cli::command()),
        Command::History(options) => history::main(&options),
        Command::Plan(options) => plan::main(&options),
        Command::Forecast(options) => forecast::main(&options),
        Command::Policy(options) => steer::policy(&options),
        Command::Limit(options) => limit::main(&options),
        Command::Pause => steer::pause(true),
        Command::Resume => steer::pause(false),
        Command::Reload => steer::reload(),
        Command::Savings(options) => commands::savings::main(&options),
        Command::SlurmPlugin(options) => slurm::build_plugin(&options),
        Command::Attach(options) => slurm::attach_to(&options),
        Command::Depart => Ok(ExitCode::from(u8::from(ebbtide_node::run::depart().is_err()))),
        Command::Store(options) => store::main(&options),
        Command::Resize(options) => resize::main(&options),
        Command::Profile(options) => profile::main(options),
        Command::Mpicc(options) => mpicc::main(&options),
        Command::Serve(options) => serve::main(&options),
        Command::Collect(options) => collect::main(options),
        Command::Doctor(options) => doctor::main(&options),
        Command::Demo(options) => demo::main(&options),
        Command::Advise(options) => advise::main(&options),
        Command::Import(options) => import::main(&options),
        Command::Simulate(options) => simulate::main(&options),
        Command::Compare(options) => compare::main(&options),
        Command::Merge(options) => compare::merge(&options),
        Command::Scenario(options) => scenario::main(&options),
        Command::Delta(options) => delta::main(&options),
        Command::Reproduce(options) => reproduce::main(&options),
        Command::Calibrate(options) => calibrate::main(&options),
        Command::Sdk(options) => sdk::main(&options),
        Command::Testbed(options) => testbed::main(&options),
        Command::Workload(options) => workload::main(&options),
        Command::Agent(options) => agent::main(&options),
    };
    result.unwrap_or_else(|error| output::fail(2, format_args!("{error:#}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_listed_under_one_task() {
        let command = Cli::command();
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
        let mut all = Vec::from_iter(shown.map(clap::Command::get_name));
        let mut listed = Vec::from_iter(TASKS.iter().flat_map(|(_, names)| names.split(' ')));
        all.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, all);
    }
}
