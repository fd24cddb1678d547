//! Each file system's load and diagnosis over time, in steps that grow with age.

use std::collections::BTreeMap;

use ebbtide_core::Seconds;
use ebbtide_wire::LoadRecord;
use prost::Message;
use rusqlite::OptionalExtension;

use super::{Result, Store, StoreError};
use crate::{Query, Retention};

const DAY: Seconds = Seconds(86_400.0);
/// Each step in seconds, and for how long its records are kept at most.
const STEPS: [(i64, Seconds); 3] =
    [(5, Seconds(2.0 * DAY.0)), (60, Seconds(14.0 * DAY.0)), (600, Seconds::UNLIMITED)];
const EPISODE: i64 = 0;
/// Of the steps that a period is summed in, and of the episodes in an answer.
const MOST_PARTS: u32 = 500;

fn decode(bytes: &[u8]) -> Result<LoadRecord> {
    LoadRecord::decode(bytes).map_err(|error| StoreError::Damaged(error.to_string()))
}

fn add_to<K: Ord>(sums: &mut BTreeMap<K, LoadRecord>, key: K, record: LoadRecord) {
    match sums.get_mut(&key) {
        Some(sum) => sum.add(record),
        None => drop(sums.insert(key, record)),
    }
}

fn start_of(step: i64, time: f64) -> i64 {
    (time as i64).div_euclid(step).saturating_mul(step)
}

impl Store {
    pub(super) fn add_load(&self, records: &[LoadRecord]) -> Result<()> {
        let mut sums = BTreeMap::new();
        for record in records {
            let steps = STEPS.map(|(step, _)| (step, start_of(step, record.from_s)));
            let episode = record.slow_since().map(|since| (EPISODE, since as i64));
            for (step, from) in steps.into_iter().chain(episode) {
                add_to(&mut sums, (step, from, record.path()), record.clone());
            }
        }
        let mut select = self
            .0
            .prepare("SELECT record FROM load WHERE step_s = ? AND from_s = ? AND path = ?")?;
        for (key, mut record) in sums {
            if let Some(earlier) =
                select.query_row(key, |row| row.get::<_, Vec<u8>>(0)).optional()?
            {
                let later = std::mem::replace(&mut record, decode(&earlier)?);
                record.add(later);
            }
            self.0.execute(
                "INSERT INTO load VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record",
                (key.0, key.1, key.2, record.encode_to_vec()),
            )?;
        }
        Ok(())
    }

    pub(super) fn forget_load(&self, keep: Retention, now: Seconds) -> Result<()> {
        for (step, age) in STEPS.into_iter().chain([(EPISODE, keep.age)]) {
            let oldest = (now - age.min(keep.age)).0 - step as f64;
            self.0.execute("DELETE FROM load WHERE step_s = ? AND from_s < ?", (step, oldest))?;
        }
        Ok(())
    }

    /// In the order of their starts, which are from `from` and before `to`.
    fn each_record(
        &self,
        step: i64,
        from: i64,
        to: f64,
        mut take: impl FnMut(LoadRecord),
    ) -> Result<()> {
        let ask = "SELECT record FROM load WHERE step_s = ? AND from_s >= ? AND from_s < ? ORDER BY from_s";
        let mut select = self.0.prepare_cached(ask)?;
        let mut rows = select.query((step, from, to))?;
        while let Some(row) = rows.next()? {
            take(decode(&row.get::<_, Vec<u8>>(0)?)?);
        }
        Ok(())
    }

    pub(super) fn load(&self, query: &Query, now: Seconds) -> Result<Vec<LoadRecord>> {
        let from = query.at_s.or(query.since_s).unwrap_or(0.0);
        let kept =
            STEPS.into_iter().filter(|(_, age)| now - Seconds(from) < *age).map(|(step, _)| step);
        let finest = kept.clone().next().unwrap_or(STEPS[2].0);
        let mut sums = BTreeMap::new();
        if query.at_s.is_some() {
            let start = start_of(finest, from);
            self.each_record(finest, start, start as f64 + 1.0, |it| {
                add_to(&mut sums, (0, it.path().to_owned()), it)
            })?;
        } else {
            let to = query.until_s.unwrap_or(now.0);
            let part = (to - from) / f64::from(query.most.clamp(1, MOST_PARTS));
            // The period's ends are rounded to a step, which is to be small beside it.
            let step = kept
                .rev()
                .find(|step| *step as f64 <= (to - from) / f64::from(MOST_PARTS))
                .unwrap_or(finest);
            self.each_record(step, start_of(step, from), to, |it| {
                add_to(&mut sums, (((it.from_s - from) / part) as u32, it.path().to_owned()), it)
            })?;
        }
        Ok(sums.into_values().collect())
    }

    pub(super) fn episodes(&self, query: &Query) -> Result<Vec<LoadRecord>> {
        let (mut worst, most) = (Vec::<LoadRecord>::new(), query.most.min(MOST_PARTS) as usize);
        let from = query.since_s.unwrap_or(0.0) as i64;
        self.each_record(EPISODE, from, query.until_s.unwrap_or(f64::MAX), |episode| {
            worst.insert(worst.partition_point(|other| other.lost_s >= episode.lost_s), episode);
            worst.truncate(most);
        })?;
        Ok(worst)
    }
}
