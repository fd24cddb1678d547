//! How each job is to be treated, by the config's rules, the limits, its owner's wishes and its time limit.

use ebbtide_control::restraint::{Cap, CapId, Protection, Share, Standing};
use ebbtide_control::streams::Privileges;
use ebbtide_core::Seconds;
use ebbtide_wire::{LEAST_BYTES_PER_S, Permits, Reply, Resource};

use super::jobs::Job;
use super::{ClientId, Clients};
use crate::background_tasks::BackgroundTask;
use crate::config::Rule;
use crate::identities::{Credentials, Question};

/// Slurm is asked about a job this often, until it has answered.
const ASK_AGAIN_AFTER: Seconds = Seconds(60.0);

impl Job {
    /// Its account, QOS and partition, once Slurm has told them.
    fn known_place(&self) -> Option<[&str; 3]> {
        self.credentials.slurm.as_ref().map(|it| [&*it.account, &it.qos, &it.partition])
    }

    /// Slurm's word, or else the job's own. That can bring a job under a cap, and can gain it nothing.
    pub fn likely_place(&self) -> [&str; 3] {
        let claimed = [&self.info.account, &self.info.qos, &self.info.partition];
        self.known_place().unwrap_or(claimed.map(|it| it.as_deref().unwrap_or_default()))
    }
}

impl Clients {
    /// With its index in the config.
    fn rule(&self, job: &Job, place: [&str; 3]) -> Option<(usize, &Rule)> {
        let mut rules = self.config.job_rules.iter().enumerate();
        rules.find(|(_, it)| it.matches(job.uid, &job.info.name, &job.credentials.groups, place))
    }

    fn own_rule(&self, job: &Job) -> Option<(usize, &Rule)> {
        self.rule(job, job.known_place().unwrap_or_default())
    }

    pub(super) fn weight(&self, job: &Job) -> f64 {
        self.own_rule(job).map_or(1.0, |(_, rule)| rule.weight)
    }

    fn is_near_its_end(&self, job: &Job) -> bool {
        job.totals.time_left_s.is_some_and(|left| left <= self.config.time_limit_margin.0)
    }

    pub(super) fn privileges(&self, id: ClientId) -> Privileges {
        let job = &self.jobs[&id];
        Privileges {
            is_exempt: self.is_near_its_end(job)
                || self.own_rule(job).is_some_and(|(_, rule)| rule.exempt),
            nodes: job.totals.nodes.clamp(1, 1 << 20),
        }
    }

    pub(super) fn permits(&self, privileges: Privileges) -> Permits {
        let permits = self.coordinator.permits(privileges);
        Permits { splits: permits.splits && self.config.split, ..permits }
    }

    fn standing(&self, id: ClientId) -> Standing {
        let job = &self.jobs[&id];
        let mut standing = Standing { is_exempt: true, ..Standing::plain(job.identity.clone()) };
        if self.is_paused || self.is_near_its_end(job) {
            return standing;
        }
        standing.caps.extend(self.limits.caps(job));
        standing.caps.extend(
            job.info.limit_bytes_per_s.filter(|it| (LEAST_BYTES_PER_S..1e15).contains(it)).map(
                |rate| {
                    let rates = [Some(rate), None];
                    Cap {
                        id: CapId::Own(id),
                        rates,
                        why: format!("its own --limit is {}", Resource::describe(rates)),
                    }
                },
            ),
        );
        let own = self.own_rule(job);
        standing.is_background = job.info.is_background;
        standing.is_exempt = own.is_some_and(|(_, it)| it.exempt) && !job.info.is_background;
        if !self.observes() {
            let claimed =
                self.rule(job, job.likely_place()).filter(|it| Some(it.0) != own.map(|own| own.0));
            for (index, rule) in
                own.into_iter().chain(claimed).filter(|(_, it)| it.rates != [None; 2])
            {
                let why = format!(
                    "a rule of the site caps {} at {}",
                    rule.subject,
                    Resource::describe(rule.rates)
                );
                standing.caps.push(Cap { id: CapId::Rule(index), rates: rule.rates, why });
            }
            standing.weight = self.weight(job);
            standing.share = own.and_then(|(rule, it)| Some(Share { rule, fraction: it.share? }));
        }
        standing
    }

    pub(super) fn review_standing(&mut self, now: Seconds, id: ClientId) {
        self.restraint.stand(now, id, self.standing(id));
    }

    /// After a change to the config or the limits.
    pub(super) fn review_standings(&mut self, now: Seconds) {
        self.configure_restraint();
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            self.review_privileges(now, id);
            self.review_standing(now, id);
        }
    }

    pub(super) fn configure_restraint(&mut self) {
        let protection = match self.config.protect {
            false => Protection::Off,
            true if self.observes() => Protection::Observing,
            true => Protection::On,
        };
        let permits = Permits {
            splits: self.config.split,
            writes_back: self.config.flush,
            spares_cached: true,
        };
        self.restraint.configure(permits, protection);
    }

    pub(super) fn review_privileges(&mut self, now: Seconds, id: ClientId) {
        self.ask_who_it_is(now, id);
        let privileges = self.privileges(id);
        let (permits, is_near_its_end) =
            (self.permits(privileges), self.is_near_its_end(&self.jobs[&id]));
        let job = self.jobs.get_mut(&id).expect("it is running");
        if self.coordinator.enforces() && !job.info.is_seen_by_servers {
            job.enforced_under =
                Some((self.config.policy.name().into(), self.config.rules.max_wait));
        }
        if std::mem::replace(&mut job.privileges, privileges) != privileges {
            self.coordinator.stand(now, id, privileges);
        }
        self.resizing.count(now, id, job.totals.ranks, &job.aggregator.hosts());
        let has_changed =
            std::mem::replace(&mut job.is_near_its_end, is_near_its_end) != is_near_its_end;
        if job.permits.replace(permits) != Some(permits) {
            self.tell_job(now, id, Reply::Permits(permits));
        }
        if has_changed {
            self.review_standing(now, id);
        }
    }

    /// Only if some rule or limit would go by the answer.
    fn ask_who_it_is(&mut self, now: Seconds, id: ClientId) {
        let (rules, job) = (&self.config.job_rules, self.jobs.get_mut(&id).expect("it is running"));
        let asks_slurm =
            || self.limits.asks_for_accounts() || rules.iter().any(Rule::goes_by_slurm);
        let slurm_job_id =
            job.info.slurm_job_id.filter(|_| job.credentials.slurm.is_none() && asks_slurm());
        let [groups_at, slurm_at] = &mut job.asked_at;
        let is_due = (groups_at.is_none() && rules.iter().any(|it| it.group.is_some()))
            || (slurm_job_id.is_some() && slurm_at.is_none_or(|at| now - at > ASK_AGAIN_AFTER));
        if is_due {
            (*groups_at, *slurm_at) = (Some(now), slurm_job_id.map(|_| now).or(*slurm_at));
            self.background_tasks.push_back(BackgroundTask::Identify(Question {
                job: id,
                uid: Some(job.uid),
                slurm_job_id,
            }));
        }
    }

    pub(super) fn identified(
        &mut self,
        now: Seconds,
        id: ClientId,
        Credentials { groups, slurm }: Credentials,
    ) {
        self.identified_unseen(now, id, slurm.as_ref());
        if let Some(job) = self.jobs.get_mut(&id) {
            job.credentials = Credentials { groups, slurm: slurm.or(job.credentials.slurm.take()) };
            self.review_privileges(now, id);
            self.review_standing(now, id);
        }
    }
}
