//! What people ask a daemon to do. An error here is an answer, and the connection stays.

use ebbtide_core::Seconds;
use ebbtide_core::elastic::Settings;
use ebbtide_core::policy::PolicyName;

use super::{ClientId, Clients};
use crate::config::Mode;
use crate::wire::{Resize, Switch};

impl Clients {
    pub(super) fn resize(
        &mut self,
        now: Seconds,
        asker: ClientId,
        resize: &Resize,
    ) -> Result<(), String> {
        let uid = self.clients[&asker].uid;
        let own = self.clients.iter().filter(|(_, client)| client.uid == uid || self.is_admin(uid));
        let own = own.filter_map(|(id, client)| Some((*id, client.job.as_ref()?)));
        let mut found = Vec::from_iter(own.clone().filter(|(_, job)| job.name == resize.job));
        if found.is_empty() {
            found.extend(own.filter(|(_, job)| resize.job.parse() == Ok(job.pid)));
        }
        match found[..] {
            [] => Err("no job of yours has that name or PID; `ebbtide status` lists them".into()),
            [(job, _)] => self.resizing.give(now, asker, job, resize),
            _ => Err(format!(
                "{} jobs have that name; give a PID from `ebbtide status`",
                found.len()
            )),
        }
    }

    pub(super) fn switch(
        &mut self,
        now: Seconds,
        asker: ClientId,
        switch: &Switch,
    ) -> Result<(), String> {
        let uid = self.clients[&asker].uid;
        if !self.is_admin(uid) {
            return Err(format!(
                "only user {} and root may change the daemon's settings",
                self.owner
            ));
        }
        let policy: Option<PolicyName> = switch.policy.as_deref().map(str::parse).transpose()?;
        let sharing = switch.sharing.as_deref().map(str::parse).transpose()?;
        let strategy = switch.elastic.as_deref().map(str::parse).transpose()?;
        tracing::info!("user {uid} has switched: {switch:?}");
        if policy.is_some() || sharing.is_some() {
            self.config.policy = policy.map_or(self.config.policy.clone(), Into::into);
            self.config.rules.sharing = sharing.unwrap_or(self.config.rules.sharing);
            self.coordinator.switch(now, &self.config);
        }
        if let Some(strategy) = strategy.filter(|_| self.config.mode == Mode::Enforce) {
            self.resizing.configure(now, Settings { strategy, ..self.resizing.settings() });
        }
        Ok(())
    }
}
