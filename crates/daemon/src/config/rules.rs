//! The `[[rule]]` sections, which pick jobs and say how they are to be treated.

use ebbtide_core::Rate;
use ebbtide_core::toml_file::{FileError, TomlFile};
use ebbtide_core::written::{Count, Number};
use ebbtide_host::users;
use ebbtide_wire::LEAST_BYTES_PER_S;
use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

use super::site::{self, User};

/// Of a weight, and of its inverse.
const HEAVIEST: u32 = 100;

/// It applies to a job that matches all that it gives.
#[derive(Clone, Debug)]
pub struct Rule {
    uid: Option<u32>,
    name: Option<WildMatch>,
    pub(crate) group: Option<u32>,
    /// The account, the QOS and the partition, in lower case.
    of_slurm: [Option<WildMatch>; 3],
    /// The jobs that it picks, in words.
    pub subject: String,
    pub exempt: bool,
    pub weight: f64,
    /// Of bytes and of calls, for all its jobs together.
    pub rates: [Option<f64>; 2],
    pub share: Option<f64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = r#"a share such as 0.3 or "30%""#)]
enum WrittenShare {
    Fraction(f64),
    Percent(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rule]] section")]
pub(super) struct RuleTable {
    user: Option<Spanned<User>>,
    group: Option<Spanned<User>>,
    name: Option<String>,
    account: Option<Spanned<String>>,
    qos: Option<Spanned<String>>,
    partition: Option<Spanned<String>>,
    exempt: Option<bool>,
    weight: Option<Spanned<Number<HEAVIEST>>>,
    rate: Option<Spanned<Rate>>,
    ops: Option<Count<1_000_000_000>>,
    share: Option<Spanned<WrittenShare>>,
}

impl Rule {
    pub(crate) fn matches(
        &self,
        uid: u32,
        name: &str,
        groups: &[u32],
        of_slurm: [&str; 3],
    ) -> bool {
        let mut of_slurm = self.of_slurm.iter().zip(of_slurm);
        self.uid.is_none_or(|it| it == uid)
            && self.name.as_ref().is_none_or(|it| it.matches(name))
            && self.group.is_none_or(|it| groups.contains(&it))
            && of_slurm.all(|(pattern, text)| {
                pattern
                    .as_ref()
                    .is_none_or(|it| !text.is_empty() && it.matches(&text.to_lowercase()))
            })
    }

    pub(crate) fn goes_by_slurm(&self) -> bool {
        self.of_slurm.iter().any(Option::is_some)
    }
}

impl WrittenShare {
    fn fraction(&self) -> Option<f64> {
        let fraction = match self {
            Self::Fraction(fraction) => *fraction,
            Self::Percent(text) => {
                text.trim().strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0
            }
        };
        (fraction > 0.0 && fraction <= 1.0).then_some(fraction)
    }
}

impl RuleTable {
    fn check(&self, file: &TomlFile) -> Result<(), FileError> {
        let light = self.weight.as_ref().filter(|it| it.get_ref().0 * f64::from(HEAVIEST) < 1.0);
        let slow = self.rate.as_ref().filter(|it| it.get_ref().0 < LEAST_BYTES_PER_S);
        let odd = self.share.as_ref().filter(|it| it.get_ref().fraction().is_none());
        let empty = [&self.account, &self.qos, &self.partition]
            .into_iter()
            .flatten()
            .find(|it| it.get_ref().trim().is_empty());
        let faults = [
            (light.map(Spanned::span), "a weight is from 0.01 to 100"),
            (slow.map(Spanned::span), "a cap is 1 kB/s or more"),
            (odd.map(Spanned::span), r#"a share is a part of the whole, such as 0.3 or "30%""#),
            (empty.map(Spanned::span), "this is empty; leave it out to match every job"),
        ];
        faults
            .into_iter()
            .find_map(|(span, cause)| Some(file.error(span?, cause)))
            .map_or(Ok(()), Err)
    }

    fn subject(&self) -> String {
        let [user, group] = [&self.user, &self.group].map(|given| {
            given.as_ref().map(|it| match it.get_ref() {
                User::Number(number) => number.to_string(),
                User::Name(name) => name.clone(),
            })
        });
        let [account, qos, partition] = [&self.account, &self.qos, &self.partition]
            .map(|it| it.clone().map(Spanned::into_inner));
        let given = [user, group, account, qos, partition, self.name.clone()];
        let nouns =
            ["user", "group", "account", "QOS", "partition", "the name"].into_iter().zip(given);
        let parts =
            Vec::from_iter(nouns.filter_map(|(noun, it)| Some(format!("{noun} {}", it?.trim()))));
        if parts.is_empty() {
            "all jobs".into()
        } else {
            format!("the jobs of {}", parts.join(" and "))
        }
    }

    /// None if its user or group does not exist.
    fn resolve(self, file: &TomlFile, warnings: &mut Vec<String>) -> Option<Rule> {
        let uid = self.user.as_ref().map(|it| site::uid(file, it, warnings));
        let group = self
            .group
            .as_ref()
            .map(|it| site::number(file, it, ("group", users::gid_of), warnings));
        let pattern = |it: &Spanned<String>| WildMatch::new(&it.get_ref().trim().to_lowercase());
        (uid != Some(None) && group != Some(None)).then(|| Rule {
            subject: self.subject(),
            uid: uid.flatten(),
            group: group.flatten(),
            of_slurm: [&self.account, &self.qos, &self.partition]
                .map(|it| it.as_ref().map(pattern)),
            name: self.name.map(|pattern| WildMatch::new(pattern.trim())),
            exempt: self.exempt.unwrap_or(false),
            weight: self.weight.map_or(1.0, |weight| weight.get_ref().0),
            rates: [self.rate.map(|it| it.get_ref().0), self.ops.map(|it| it.0 as f64)],
            share: self.share.and_then(|it| it.get_ref().fraction()),
        })
    }
}

pub(super) fn resolve(
    tables: Vec<RuleTable>,
    file: &TomlFile,
    warnings: &mut Vec<String>,
) -> Result<Vec<Rule>, FileError> {
    let (mut rules, mut promised) = (Vec::new(), 0.0);
    for table in tables {
        table.check(file)?;
        if let Some(share) = &table.share {
            promised += share.get_ref().fraction().unwrap_or_default();
            if promised > 1.0 + 1e-9 {
                return Err(
                    file.error(share.span(), "with this, the shares come to more than the whole")
                );
            }
        }
        rules.extend(table.resolve(file, warnings));
    }
    Ok(rules)
}
