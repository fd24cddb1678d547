//! What people ask a daemon to do. An error here is an answer, and the connection stays.

use ebbtide_core::Seconds;
use ebbtide_core::policy::PolicyName;
use ebbtide_wire::{Reply, Resize, Switch, Welcome};

use super::{ClientId, Clients};
use crate::background_tasks::BackgroundTask;
use crate::config::Config;

impl Clients {
    pub(super) fn resize(
        &mut self,
        now: Seconds,
        asker: ClientId,
        resize: &Resize,
    ) -> Result<(), String> {
        let uid = self.clients[&asker].uid;
        let own = self.jobs.iter().filter(|(_, job)| job.uid == uid || self.is_admin(uid));
        let mut found = Vec::from_iter(own.clone().filter(|(_, job)| job.info.name == resize.job));
        if found.is_empty() {
            let number = resize.job.parse().ok();
            found.extend(own.filter(|(_, job)| {
                number.is_some()
                    && [Some(job.info.pid.into()), job.info.slurm_job_id].contains(&number)
            }));
        }
        match found[..] {
            [] => {
                Err("no job of yours has that name or number; `ebbtide status` lists them".into())
            }
            [(job, _)] => self.resizing.give(now, asker, *job, resize),
            _ => Err(format!(
                "{} jobs have that name; give a PID from `ebbtide status`",
                found.len()
            )),
        }
    }

    /// A reload is answered once the file has been read.
    pub(super) fn switch(
        &mut self,
        now: Seconds,
        asker: ClientId,
        switch: &Switch,
    ) -> Result<(), String> {
        let uid = self.clients[&asker].uid;
        if !self.is_admin(uid) {
            return Err(format!(
                "only root, user {} and the config's admins may change settings",
                self.identity.owner
            ));
        }
        let policy: Option<PolicyName> = switch.policy.as_deref().map(str::parse).transpose()?;
        let mut config = self.config.clone();
        config.policy = policy.map_or(config.policy, Into::into);
        config.rules.sharing =
            switch.sharing.as_deref().map_or(Ok(config.rules.sharing), str::parse)?;
        let strategy = &mut config.elastic.settings.strategy;
        *strategy = switch.elastic.as_deref().map_or(Ok(*strategy), str::parse)?;
        let Switch { policy, sharing, elastic, paused, reload } = switch;
        tracing::info!(uid, policy, sharing, elastic, paused, reload, "the settings are changed");
        if *reload {
            self.background_tasks.push_back(BackgroundTask::Reload(Some(asker)));
        }
        if let Some(paused) = *paused {
            self.is_paused = paused;
            self.background_tasks.push_back(BackgroundTask::MarkPaused(paused));
        }
        self.config = config;
        self.review_trial(now);
        let acting = self.acting();
        if policy.is_some() || sharing.is_some() || paused.is_some() {
            self.coordinator.switch(now, acting.settings());
            self.review_standings(now);
        }
        if elastic.is_some() || paused.is_some() {
            self.resizing.configure(now, acting.elastic);
        }
        Ok(())
    }

    pub(super) fn replace_failed_policy(&mut self, now: Seconds) {
        let Some(cause) = self.config.policy.failure() else { return };
        tracing::warn!(
            policy = self.config.policy.name(),
            cause,
            "the policy has failed, and auto takes over"
        );
        self.config.policy = PolicyName::Auto.into();
        self.coordinator.switch(now, self.acting().settings());
        self.review_standings(now);
    }

    pub(super) fn reload(&mut self, now: Seconds, mut config: Config) -> Result<(), String> {
        if (&config.listen, &config.http) != (&self.config.listen, &self.config.http) {
            return Err(
                "`listen`, `http` and [auth] change only with a restart, which running jobs survive".into(),
            );
        }
        config.log_warnings();
        if self.config.is_policy_given {
            (config.policy, config.is_policy_given) = (self.config.policy.clone(), true);
        }
        config.http_bound = self.config.http_bound;
        config.file.clone_from(&self.config.file);
        let has_moved =
            config.filesystems != std::mem::replace(&mut self.config, config.clone()).filesystems;
        self.review_trial(now);
        let (acting, ids) = (self.acting(), Vec::from_iter(self.jobs.keys().copied()));
        if has_moved {
            self.coordinator.start_over(acting.settings());
        } else {
            self.coordinator.switch(now, acting.settings());
        }
        self.resizing.configure(now, acting.elastic);
        self.background_tasks.push_back(BackgroundTask::Retain(config.retention));
        self.background_tasks.push_back(BackgroundTask::Probe(config.clone().into()));
        for id in ids.into_iter().filter(|_| has_moved) {
            let job = &self.jobs[&id];
            // Agents take a second welcome as they do the first, and announce their phases again.
            let allowances = Some(job.aggregator.first_allowances());
            let welcome = Welcome {
                allowances,
                ..self.welcome(self.job_key(job.uid, &job.info), job.permits)
            };
            self.replies.extend(
                job.aggregator
                    .agents()
                    .map(|agent| (ClientId(agent), Reply::Welcome(welcome.clone()))),
            );
            self.jobs.get_mut(&id).expect("it is running").aggregator.start_over();
        }
        self.review_standings(now);
        tracing::info!(policy = config.policy.name(), mode = %config.mode, "the config is reloaded");
        Ok(())
    }
}
