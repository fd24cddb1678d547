//! The collector's rules in a server's token bucket filter (TBF). It knows its own by their names.

use std::collections::BTreeMap;
use std::io::{self, Write};

use ebbtide_core::text::stable_hash;

use crate::lctl;

/// With seven hex digits, a name has the 15 letters that it may.
const PREFIX: &str = "ebbtide_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Objects,
    Metadata,
}

impl Service {
    pub const ALL: [Self; 2] = [Self::Objects, Self::Metadata];

    pub fn parameter(self, name: &str) -> String {
        format!("{}.{name}", ["ost.OSS.ost_io", "mds.MDS.mdt"][self as usize])
    }

    /// Whether TBF is on. None if this server lacks the service.
    pub fn has_tbf(self) -> Option<bool> {
        let policies = lctl::get(&self.parameter("nrs_policies")).ok()?;
        let mut lines =
            regular(&policies).map(str::trim).skip_while(|line| !line.starts_with("- name: tbf"));
        Some(lines.nth(1) == Some("state: started"))
    }

    pub fn tbf_command(self) -> String {
        format!("lctl set_param {}=\"tbf jobid\"", self.parameter("nrs_policies"))
    }

    /// The rates of the collector's rules there, by name.
    pub fn own_rules(self) -> BTreeMap<String, u32> {
        let rule = |line: &str| {
            let (name, rate) =
                (line.split(' ').next()?, line.rsplit_once(", ref")?.0.rsplit(' ').next()?);
            let digits = name.strip_prefix(PREFIX)?;
            let is_own = digits.len() == 7 && digits.bytes().all(|it| it.is_ascii_hexdigit());
            Some((is_own.then(|| name.into())?, rate.parse().ok()?))
        };
        regular(&lctl::get(&self.parameter("nrs_tbf_rule")).unwrap_or_default())
            .filter_map(rule)
            .collect()
    }
}

/// The other queue carries I/O that a lock is waiting for, and is never limited.
fn regular(listing: &str) -> impl Iterator<Item = &str> {
    listing.lines().take_while(|line| !line.starts_with("high_priority_requests"))
}

/// By service and the ids that it matches, a rule's rate.
pub type Wanted = BTreeMap<(Service, String), u32>;

#[derive(Default)]
pub struct Rules {
    /// Commands are printed, and not run.
    is_dry: bool,
    /// By service and name, as they are believed to be.
    present: BTreeMap<(Service, String), u32>,
    /// Of the services that have refused a rule since the last look, and the last complaint that was logged.
    refused: [bool; 2],
    complaint: String,
}

fn name_of(ids: &str) -> String {
    format!("{PREFIX}{:07x}", stable_hash(ids.bytes()) % 0x0fff_ffc7)
}

impl Rules {
    /// Starts from those that an earlier collector has left.
    pub fn new(is_dry: bool) -> Self {
        let mut rules = Self::default();
        rules.look();
        Self { is_dry, ..rules }
    }

    /// Rules go when a service restarts, and when the watchdog or an admin removes them.
    pub fn look(&mut self) {
        if !self.is_dry {
            let own = |service: Service| {
                service.own_rules().into_iter().map(move |(name, rate)| ((service, name), rate))
            };
            (self.present, self.refused) =
                (Service::ALL.into_iter().flat_map(own).collect(), [false; 2]);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    pub fn is_in_force(&self, service: Service, ids: &str) -> bool {
        !self.is_dry && self.present.contains_key(&(service, name_of(ids)))
    }

    /// Makes these the only rules of the collector's. `between` is called before each command.
    pub fn keep(&mut self, wanted: &Wanted, mut between: impl FnMut()) {
        let named = BTreeMap::from_iter(
            wanted.iter().map(|((service, ids), rate)| ((*service, name_of(ids)), (ids, *rate))),
        );
        for key in Vec::from_iter(self.present.keys().filter(|it| !named.contains_key(it)).cloned())
        {
            between();
            if self.order(key.0, &format!("stop {}", key.1)) {
                self.present.remove(&key);
            }
        }
        for (key, (ids, rate)) in named {
            let order = match self.present.get(&key) {
                _ if self.refused[key.0 as usize] => continue,
                Some(old) if *old == rate => continue,
                Some(_) => format!("change {} rate={rate}", key.1),
                // Just before the default, so that an admin's own rule for the job still comes first.
                None => format!("start {} jobid={{{ids}}} rate={rate} rank=default", key.1),
            };
            between();
            if self.order(key.0, &order) {
                self.present.insert(key, rate);
            }
        }
    }

    fn order(&mut self, service: Service, order: &str) -> bool {
        let (parameter, value) = (service.parameter("nrs_tbf_rule"), format!("reg {order}"));
        if self.is_dry {
            let _ = writeln!(io::stdout(), "lctl set_param {parameter}='{value}'");
            return true;
        }
        let Err(error) = lctl::set(&parameter, &value) else {
            match order.starts_with("change") {
                true => tracing::debug!(parameter, order, "a rule is changed"),
                false => tracing::info!(parameter, order, "a rule is changed"),
            }
            return true;
        };
        self.refused[service as usize] = true;
        let complaint = match service.has_tbf() {
            Some(false) => format!(
                "TBF is off, so no limit holds here; turn it on with `{}`",
                service.tbf_command()
            ),
            _ => format!("a rule is refused; the policy must be `tbf jobid` or `tbf`: {error}"),
        };
        if std::mem::replace(&mut self.complaint, complaint) != self.complaint {
            tracing::warn!(cause = ?self.complaint, "cannot keep a job to its cap");
        }
        false
    }
}
