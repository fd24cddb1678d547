//! One job that the servers count I/O for, from its first bytes that no agent explains until it falls quiet.

use std::collections::{BTreeMap, VecDeque};

use ebbtide_core::Seconds;
use ebbtide_wire::{
    Allowances, CallKind, Demand, Demands, MOST_DEMANDS, MOST_STREAMS, Resource, ServerJob,
    ServerLoad, Totals, USAGE_EVERY, Usage, UsageReport, Use,
};

use super::accounts::{Accounts, Amounts, amounts};
use crate::restraint::{Claim, level};
use crate::{ClientId, SMALL_BURST};

/// An agent reports I/O within this time of a server's seeing it.
const AGENTS_LAG: Seconds = Seconds(2.0);
/// It is a job once it has made this many calls, or moved a small burst.
const LEAST_CALLS: f64 = 100.0;
/// It has ended after this much quiet. One with a number carries on as the same job if it is back within the
/// second time.
const QUIET: Seconds = Seconds(10.0);
const REMEMBERED_FOR: Seconds = Seconds(6.0 * 3600.0);
/// What agents govern under the same id is left this much room under a cap.
const HEADROOM: f64 = 1.25;

/// What a job's agent would have said by now.
pub struct Sighting {
    pub job: ServerJob,
    pub started_at: Seconds,
    /// Each with the bytes on each OST.
    pub reports: Vec<(UsageReport, BTreeMap<u32, f64>)>,
    pub totals: Totals,
    pub demands: Demands,
    pub has_ended: bool,
}

struct Arrival {
    at: Seconds,
    collector: ClientId,
    span: Seconds,
    load: ServerLoad,
}

/// The arrivals for one file system that are passed on together.
#[derive(Default)]
struct Batch {
    usage: Usage,
    osts: BTreeMap<u32, f64>,
    spans: BTreeMap<ClientId, Seconds>,
}

#[derive(Default)]
struct OnFilesystem {
    total: Usage,
    reported_at: Seconds,
    /// Bytes and calls a second: its own, and those that agents explain. They hold until the time that follows.
    rates: [[f64; 2]; 2],
    until: Seconds,
}

#[derive(Default)]
pub struct UnseenJob {
    job: ServerJob,
    arrivals: VecDeque<Arrival>,
    /// By file system.
    used: BTreeMap<String, OnFilesystem>,
    /// What each server has last counted of its bytes and calls, and when.
    servers: BTreeMap<ClientId, ([Use; 2], Seconds)>,
    started_at: Option<Seconds>,
    active_at: Seconds,
    is_running: bool,
    /// The bytes that it had read and written when it last ended.
    earlier: [u64; 2],
}

fn rates([read, written, calls]: Amounts, span: Seconds) -> [f64; 2] {
    [read + written, calls].map(|it| it / span.0.max(1e-3))
}

/// Leaves this share of the bytes read, of those written, and of the other calls.
fn scale(usage: &mut Usage, shares: Amounts) {
    let part = |count: &mut u64, share: f64| *count = (*count as f64 * share).round() as u64;
    for totals in &mut usage.calls {
        let share = match totals.kind() {
            CallKind::SmallRead | CallKind::BulkRead => shares[0],
            CallKind::SmallWrite | CallKind::BulkWrite => shares[1],
            _ => shares[2],
        };
        [&mut totals.calls, &mut totals.server_calls].into_iter().for_each(|it| part(it, share));
        [&mut totals.server_s, &mut totals.thread_s, &mut totals.job_s]
            .into_iter()
            .for_each(|it| *it *= share);
    }
    usage.calls.retain(|totals| totals.calls > 0);
    for (transfer, share) in [&mut usage.read, &mut usage.write].into_iter().zip(shares) {
        if let Some(transfer) = transfer {
            [&mut transfer.moved, &mut transfer.stored].into_iter().for_each(|it| part(it, share));
        }
    }
}

impl UnseenJob {
    pub fn take(&mut self, now: Seconds, collector: ClientId, span: Seconds, load: ServerLoad) {
        let (Some(job), Some(usage)) = (&load.job, &load.usage) else { return };
        self.job = ServerJob { uid: job.uid.or(self.job.uid), ..job.clone() };
        let ([bytes, calls], (uses, at)) =
            (rates(amounts(usage), span), self.servers.entry(collector).or_default());
        // A server's loads on several file systems come together.
        let before = uses.map(|it| if now - *at < span / 2.0 { it.per_s } else { 0.0 });
        *uses = [
            Use { per_s: before[0] + bytes, presses: load.presses_bytes },
            Use { per_s: before[1] + calls, presses: load.presses_calls },
        ];
        *at = now;
        self.arrivals.push_back(Arrival { at: now, collector, span, load });
    }

    /// With the accounts, what has arrived is passed on.
    pub fn step(&mut self, now: Seconds, accounts: Option<&mut Accounts>) -> Option<Sighting> {
        let reports = accounts
            .filter(|_| !self.arrivals.is_empty())
            .map_or(Vec::new(), |it| self.pass_on(now, it));
        let [read, written, calls] = self.sum();
        let is_enough = read + written >= SMALL_BURST as f64 || calls >= LEAST_CALLS;
        self.is_running |= is_enough && !reports.is_empty();
        if !self.is_running {
            return None;
        }
        let [earlier_bytes_read, earlier_bytes_written] = self.earlier;
        let (bytes_read, bytes_written) = (read as u64, written as u64);
        let has_ended = now - self.active_at > QUIET;
        if has_ended {
            (self.is_running, self.earlier) = (false, [bytes_read, bytes_written]);
            self.servers.clear();
        }
        Some(Sighting {
            job: self.job.clone(),
            started_at: self.started_at.unwrap_or(now),
            reports,
            totals: Totals {
                bytes_read,
                bytes_written,
                earlier_bytes_read,
                earlier_bytes_written,
                ..Totals::default()
            },
            demands: self.demands(now),
            has_ended,
        })
    }

    fn sum(&self) -> Amounts {
        self.used
            .values()
            .map(|it| amounts(&it.total))
            .fold([0.0; 3], |sum, own| [0, 1, 2].map(|it| sum[it] + own[it]))
    }

    pub fn is_forgotten(&mut self, now: Seconds) -> bool {
        let has_ended = !self.is_running && now - self.active_at > QUIET;
        let may_be_back = self.job.number.is_some() && now - self.active_at < REMEMBERED_FOR;
        if has_ended && !may_be_back {
            (self.used, self.started_at, self.earlier) = Default::default();
        }
        self.used.is_empty() && self.arrivals.is_empty()
    }

    fn pass_on(
        &mut self,
        now: Seconds,
        accounts: &mut Accounts,
    ) -> Vec<(UsageReport, BTreeMap<u32, f64>)> {
        let lag = if accounts.may_explain(&self.job) { AGENTS_LAG } else { Seconds::ZERO };
        let mut batches = BTreeMap::<String, Batch>::new();
        let due = self.arrivals.partition_point(|it| now - it.at >= lag);
        for Arrival { collector, span, load, .. } in self.arrivals.drain(..due) {
            let usage = load.usage.unwrap_or_default();
            let batch = batches.entry(usage.filesystem.clone()).or_default();
            batch.usage.add_after(&usage);
            *batch.spans.entry(collector).or_default() += span;
            load.osts
                .iter()
                .zip(load.ost_bytes)
                .for_each(|(ost, bytes)| *batch.osts.entry(*ost).or_default() += bytes as f64);
        }
        let report = |(path, batch)| self.report(now, accounts, path, batch);
        batches.into_iter().filter_map(report).collect()
    }

    fn report(
        &mut self,
        now: Seconds,
        accounts: &mut Accounts,
        path: String,
        batch: Batch,
    ) -> Option<(UsageReport, BTreeMap<u32, f64>)> {
        let Batch { mut usage, osts, spans } = batch;
        let all = amounts(&usage);
        let own = accounts.explain(&self.job, &path, all);
        if own.iter().all(|it| *it < 1.0)
            || (self.used.len() == MOST_STREAMS && !self.used.contains_key(&path))
        {
            return None;
        }
        scale(&mut usage, [0, 1, 2].map(|it| own[it] / all[it].max(1.0)));
        usage.filesystem.clone_from(&path);
        let used = self.used.entry(path).or_insert_with_key(|path| OnFilesystem {
            total: Usage::named(path),
            ..OnFilesystem::default()
        });
        // Where servers are read in turn, each batch has only some of them.
        let longest = spans.into_values().fold(Seconds::ZERO, Seconds::max);
        let span =
            longest.min(now - std::mem::replace(&mut used.reported_at, now) + USAGE_EVERY / 2.0);
        // Requests are served side by side, and the job has waited no longer than the time that has passed.
        usage.calls.iter_mut().for_each(|totals| totals.job_s = totals.job_s.min(span.0));
        for (transfer, kind) in
            [(&mut usage.read, CallKind::BulkRead), (&mut usage.write, CallKind::BulkWrite)]
        {
            let time = usage.calls.iter().find(|it| it.kind() == kind).map_or(0.0, |it| it.job_s);
            transfer.iter_mut().for_each(|transfer| transfer.stalled_s = time);
        }
        used.total.add_after(&usage);
        used.rates = [rates(own, span), rates([0, 1, 2].map(|it| all[it] - own[it]), span)];
        used.until = now + span + USAGE_EVERY * 2.0;
        self.started_at.get_or_insert(now - span);
        self.active_at = now;
        Some((
            UsageReport {
                total: Some(used.total.clone()),
                recent: Some(usage),
                span_s: span.0,
                programs: Vec::new(),
            },
            osts,
        ))
    }

    fn in_use(&self, now: Seconds) -> impl Iterator<Item = (&String, &OnFilesystem)> {
        self.used.iter().filter(move |(_, it)| now < it.until).take(MOST_DEMANDS)
    }

    fn recent_servers(&self, now: Seconds) -> impl Iterator<Item = (ClientId, [Use; 2])> {
        self.servers
            .iter()
            .filter(move |(_, (_, at))| now - *at < QUIET)
            .map(|(id, (uses, _))| (*id, *uses))
    }

    fn demands(&self, now: Seconds) -> Demands {
        let demand = |(path, used): (&String, &OnFilesystem)| {
            let [bytes, calls] = [0, 1].map(|it| {
                Some(Use {
                    per_s: used.rates[0][it],
                    presses: self.recent_servers(now).any(|(_, uses)| uses[it].presses),
                })
            });
            Demand {
                filesystem: path.clone(),
                bytes,
                calls,
                stored_bytes_per_s: used.rates[0][0],
                ..Demand::default()
            }
        };
        Demands { each: self.in_use(now).map(demand).collect() }
    }

    /// The servers that it uses, and the bytes and calls a second that it may have on each.
    pub fn divide(
        &self,
        now: Seconds,
        allowances: &Allowances,
    ) -> (Vec<ClientId>, [Option<f64>; 2]) {
        let levels = Resource::ALL.map(|resource| resource as usize).map(|it| {
            let allowed = |(path, used): (&String, &OnFilesystem)| {
                Some(allowances.on(path)?.rates()[it]? + used.rates[1][it] * HEADROOM)
            };
            // A rule is for all of a server's file systems, so one that is not restrained there is left its own.
            let is_any = self.used.iter().any(|used| allowed(used).is_some());
            let each = self.used.iter().filter(|(_, used)| now - used.until < QUIET);
            let all: f64 =
                each.map(|used| allowed(used).unwrap_or(used.1.rates[0][it] * HEADROOM)).sum();
            let claims = self
                .recent_servers(now)
                .map(|(_, uses)| Claim { weight: 1.0, want: uses[it].want() });
            (is_any && all > 0.0).then(|| level(all, claims))
        });
        (self.recent_servers(now).map(|(id, _)| id).collect(), levels)
    }
}
