//! `ebbtide limit`.

use std::process::ExitCode;

use anyhow::ensure;
use clap::ArgGroup;
use ebbtide_client::{ConnectError, Connection};
use ebbtide_core::text::{counted, printable};
use ebbtide_core::{Rate, Seconds};
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::{say, users};
use ebbtide_wire::status::Status;
use ebbtide_wire::{Answer, LEAST_BYTES_PER_S, LONGEST_NAME, Limit, LimitOrder, Resource};

use super::steer::on_every_daemon;
use crate::output::{date, fail, limits, print, print_json, show};

#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("subject").args(["job", "name", "user", "account"]).requires("cap")),
    group(ArgGroup::new("cap").args(["rate", "ops"]).multiple(true).requires("subject")),
    after_help = "All the jobs that match share the cap, on all their nodes, and so do those that start later. \
    It acts in observe mode too. Only admins may limit other people's jobs.\n\n\
    Examples:\n  ebbtide limit --job 1234 --ops 500 --for 2h\n  ebbtide limit --user ada --rate 200MiB/s\n  \
    ebbtide limit\n  ebbtide limit --lift 3"
)]
pub struct Options {
    /// A Slurm job or array, such as 1234 or 1230_4, or the PID of a running job in `status`
    #[arg(long, value_name = "ID", value_parser = job_id)]
    job: Option<String>,
    /// The jobs with this name, in which * stands for any text and ? for any letter
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    name: Option<String>,
    /// The jobs of this user
    #[arg(long, value_parser = user)]
    user: Option<u32>,
    /// The jobs of this Slurm account
    #[arg(long, value_parser = word)]
    account: Option<String>,
    /// What they may read and write together, such as 100MiB/s
    #[arg(long, value_parser = rate, allow_hyphen_values = true)]
    rate: Option<Rate>,
    /// How many metadata calls and syncs they may make each second, together
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = clap::value_parser!(u32).range(1..))]
    ops: Option<u32>,
    /// End the limit after this long, such as 2h [default: when it is lifted]
    #[arg(long = "for", value_name = "TIME", value_parser = Seconds::positive, allow_hyphen_values = true, requires = "subject")]
    time: Option<Seconds>,
    /// End the limit with this number
    #[arg(long, value_name = "N", conflicts_with_all = ["subject", "cap", "time"])]
    lift: Option<u64>,
    /// Print one JSON object, in seconds and bytes
    #[arg(long)]
    json: bool,
}

/// Also that of `run --limit`.
pub fn rate(text: &str) -> Result<Rate, String> {
    let rate: Rate = text.parse().map_err(|error| format!("{error}"))?;
    let is_sound = (LEAST_BYTES_PER_S..1e15).contains(&rate.0);
    is_sound
        .then_some(rate)
        .ok_or("a cap is from 1 kB/s to 1 PB/s; `scontrol suspend` stops a job altogether".into())
}

fn word(text: &str) -> Result<String, String> {
    let is_sound = (1..=LONGEST_NAME).contains(&text.trim().len());
    is_sound
        .then(|| text.trim().into())
        .ok_or(format!("it must have from 1 to {LONGEST_NAME} bytes"))
}

/// One that was meant as a class of letters would match nothing, in silence.
fn pattern(text: &str) -> Result<String, String> {
    match text.contains(['[', ']']) {
        true => {
            Err("only * and ? are special in a pattern; write ? for a bracket in a name".into())
        }
        false => word(text),
    }
}

fn job_id(text: &str) -> Result<String, &'static str> {
    crate::output::owners::slurm_id(text).map(|_| text.trim().into())
}

fn user(text: &str) -> Result<u32, &'static str> {
    users::uid_of(text).ok_or("there is no such user")
}

impl Options {
    fn order(&self) -> Option<LimitOrder> {
        let set = (self.rate.is_some() || self.ops.is_some()).then(|| Limit {
            job: self.job.clone(),
            name: self.name.clone(),
            uid: self.user,
            user: self.user.map(users::name_of),
            account: self.account.clone(),
            bytes_per_s: self.rate.map(|rate| rate.0),
            calls_per_s: self.ops.map(f64::from),
            set_by: users::name_of(rustix::process::geteuid().as_raw()),
            ..Limit::default()
        });
        let for_s = self.time.map(|time| time.0);
        (set.is_some() || self.lift.is_some()).then_some(LimitOrder { set, for_s, lift: self.lift })
    }
}

pub fn main(options: &Options) -> anyhow::Result<ExitCode> {
    let dir = ServerDir::from_environment();
    let Some(mut order) = options.order() else {
        return match Connection::open(&dir, None).and_then(|mut daemon| daemon.status()) {
            Ok(status) => list(&status, options.json),
            Err(error) => Ok(fail(1, format_args!("{:?}: {error}", dir.path()))),
        };
    };
    let answers = on_every_daemon(&dir, |daemon| {
        if !daemon.welcome.takes_limits {
            return Err(ConnectError::Refused(
                "it is of an older release, which has no limits; restart it".into(),
            ));
        }
        let answer = daemon.order_limit(order.clone())?;
        order.set.iter_mut().for_each(|limit| limit.id = answer.limit.unwrap_or(limit.id));
        Ok((answer, daemon.status()?))
    });
    let Some(((first, status), others)) = answers.split_first() else {
        return Ok(ExitCode::FAILURE);
    };
    let Answer { refusal, limit: id, warning } = first;
    ensure!(refusal.is_none(), "{}", printable(refusal.as_deref().unwrap_or_default()));
    warning.iter().for_each(|warning| say(&format!("warning: {}", printable(warning))));
    for (answer, status) in others.iter().filter(|(answer, _)| answer != first) {
        let own = answer.limit.map(|id| format!("there it is limit {id}"));
        let cause = answer.refusal.clone().or(answer.warning.clone()).or(own).unwrap_or_default();
        say(&printable(&format!("warning: the daemon on {}: {cause}", status.host)));
    }
    if status.paused {
        say("warning: the daemon is paused, and no limit acts until `ebbtide resume`");
    }
    if options.lift.is_none()
        && !status.collectors.is_empty()
        && status.collectors.iter().all(|it| !it.enforces)
    {
        say(
            "warning: no collector runs with --enforce, so the limit holds only for programs under Ebbtide",
        );
    }
    report(id.unwrap_or_default(), options, status)
}

fn report(id: u64, options: &Options, status: &Status) -> anyhow::Result<ExitCode> {
    let set =
        status.limits.iter().find_map(|it| Some((it.limit.as_ref().filter(|it| it.id == id)?, it)));
    match set {
        Some((_, it)) if options.json => print_json(it),
        None if options.json => print_json(&serde_json::json!({ "id": id })),
        Some((limit, it)) => {
            let until = limit.until_s.map_or("it is lifted".into(), date);
            let matched = match it.jobs {
                0 => "No running job matches it yet.".into(),
                jobs => format!("It applies to {} now.", counted(jobs, "running job")),
            };
            let (subject, rates) = (limit.subject(), Resource::describe(limit.rates()));
            print(printable(&format!(
                "Limit {id} caps {subject} at {rates}, until {until}. {matched}"
            )))
        }
        None => print(format!("Limit {id} has ended.")),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn list(status: &Status, json: bool) -> anyhow::Result<ExitCode> {
    match &status.limits[..] {
        all if json => print_json(&serde_json::json!({ "limits": all })),
        [] => print("No limits are set."),
        all => print(show(&limits::table(all))),
    }?;
    Ok(ExitCode::SUCCESS)
}
