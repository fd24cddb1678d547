//! Verdicts on file systems, and what of them each user may see.

use crate::{Diagnosis, LoadRecord, Party};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Calm,
    /// Jobs are slowed by others that fill the bandwidth.
    Bandwidth,
    /// Jobs are slowed by others' metadata calls, or their small reads and writes.
    Metadata,
    /// Jobs are slowed, and no known job explains it.
    Outside,
}

impl Verdict {
    pub const CHOICES: &[(&str, Self)] = &[
        ("calm", Self::Calm),
        ("bandwidth", Self::Bandwidth),
        ("metadata", Self::Metadata),
        ("outside", Self::Outside),
    ];

    pub fn blames_jobs(self) -> bool {
        matches!(self, Self::Bandwidth | Self::Metadata)
    }
}

ebbtide_core::named_choices!(Verdict, "verdict");

impl Diagnosis {
    pub fn calm(path: &str) -> Self {
        Self { path: path.into(), verdict: Verdict::Calm.to_string(), ..Self::default() }
    }

    /// One that only a newer daemon knows counts as a cause that is not understood.
    pub fn verdict(&self) -> Verdict {
        self.verdict.parse().unwrap_or(Verdict::Outside)
    }

    pub fn is_slow(&self) -> bool {
        self.verdict() != Verdict::Calm
    }

    pub fn parties(&mut self) -> impl Iterator<Item = &mut Party> {
        let Self { culprits, victims, busiest, restrained, busiest_ost, .. } = self;
        let on_ost = busiest_ost.as_mut().map(|it| &mut it.parties);
        [culprits, victims, busiest, restrained].into_iter().chain(on_ost).flatten()
    }

    /// Leaves only the figures of the jobs of users whom `knows` denies.
    pub fn hide_others(&mut self, knows: impl Fn(u32) -> bool) {
        for party in self.parties().filter(|party| party.uid.is_some_and(|uid| !knows(uid))) {
            let Party { jobs, share, lost_s, bytes_per_s, calls_per_s, .. } = *party;
            let name = "another user's job".into();
            *party =
                Party { name, jobs, share, lost_s, bytes_per_s, calls_per_s, ..Party::default() };
        }
    }

    /// Sorts the slow ones first, by what they have cost, and then the busy ones.
    pub fn sort(all: &mut [Self]) {
        let key = |it: &Self| (it.is_slow(), it.lost_s, it.bytes_per_s, it.calls_per_s);
        all.sort_by(|a, b| key(b).partial_cmp(&key(a)).unwrap_or(std::cmp::Ordering::Equal));
    }
}

impl LoadRecord {
    pub fn path(&self) -> &str {
        self.diagnosis.as_ref().map_or("", |diagnosis| &diagnosis.path)
    }

    pub fn slow_since(&self) -> Option<f64> {
        self.diagnosis.as_ref()?.slow_since_s
    }

    /// Adds a later stretch. An episode is told best by its end, and a calm time by its busiest part.
    pub fn add(&mut self, later: Self) {
        let load = |record: &Self| {
            record.diagnosis.as_ref().map(|it| (it.bytes_per_s, it.server_calls_per_s))
        };
        if later.slow_since().is_some()
            || (self.slow_since().is_none() && load(&later) >= load(self))
        {
            self.diagnosis = later.diagnosis;
        }
        (self.from_s, self.to_s) = (self.from_s.min(later.from_s), self.to_s.max(later.to_s));
        self.bytes_read += later.bytes_read;
        self.bytes_written += later.bytes_written;
        self.calls += later.calls;
        self.server_calls += later.server_calls;
        self.server_s += later.server_s;
        self.lost_s += later.lost_s;
        self.slow_s += later.slow_s;
    }
}
