//! The OSTs that each channel's phase is using, from the layouts that the shim has sampled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_core::Seconds;
use ebbtide_host::lustre::osts_at;
use ebbtide_native::layout::{CLEAR_FILES, Channel, Job};
use ebbtide_wire::{Clearance, MOST_OSTS, Spread};

/// A file in use is sampled ten times a second. One that has been free to move for this long without that is
/// done with, as is the earlier part of a progressive file.
const UNUSED_AFTER: Seconds = Seconds(0.4);
const MOST_FILES: usize = 4096;

#[derive(Default)]
struct Footprint {
    /// By file and OSTs, how long that part of it has gone unused.
    parts: BTreeMap<(u64, Vec<u16>), Seconds>,
    has_changed: bool,
    /// As the daemon was last told, and what it has answered.
    told: Spread,
    clear: Vec<u32>,
}

#[derive(Default)]
pub struct Footprints {
    channels: BTreeMap<Channel, Footprint>,
    /// As the shim has been told.
    clear_files: Vec<u64>,
}

fn is_clear(clear: &[u32], osts: &[u16]) -> bool {
    osts.iter().all(|ost| clear.binary_search(&u32::from(*ost)).is_ok())
}

impl Footprints {
    pub fn read(&mut self, job: &Job) {
        job.take_layouts(|sample, layout| {
            let Some(channel) = Channel::from_index(sample.channel.load(Relaxed) as usize) else {
                return;
            };
            let footprint = self.channels.entry(channel).or_default();
            let mut osts = osts_at(layout, sample.offset.load(Relaxed), channel.writes());
            osts.sort_unstable();
            osts.dedup();
            if !osts.is_empty() && footprint.parts.len() < MOST_FILES {
                let part = (sample.file.load(Relaxed), osts);
                footprint.has_changed |= footprint.parts.insert(part, Seconds::ZERO).is_none();
            }
        });
    }

    /// To be called at each step. The last parts to be used stay for as long as the burst does.
    pub fn age(&mut self, channel: Channel, elapsed: Seconds, is_in_burst: bool, is_held: bool) {
        let Some(Footprint { parts, has_changed, clear, .. }) = self.channels.get_mut(&channel)
        else {
            return;
        };
        for (_, unused) in
            parts.iter_mut().filter(|((_, osts), _)| !is_held || is_clear(clear, osts))
        {
            *unused += elapsed.min(UNUSED_AFTER / 4.0);
        }
        let least = parts.values().copied().fold(Seconds::UNLIMITED, Seconds::min);
        let (count, most) =
            (parts.len(), if is_in_burst { least + UNUSED_AFTER } else { UNUSED_AFTER / 2.0 });
        parts.retain(|_, unused| *unused <= most);
        *has_changed |= parts.len() < count;
    }

    /// Of its widest file.
    pub fn stripes(&self, channel: Channel) -> usize {
        let parts = self.channels.get(&channel).into_iter().flat_map(|it| it.parts.keys());
        parts.map(|(_, osts)| osts.len()).max().unwrap_or(0)
    }

    /// What the daemon has yet to hear of a phase on Lustre.
    pub fn news(&mut self, channel: Channel, phase: u64) -> Option<Spread> {
        let footprint = self.channels.entry(channel).or_default();
        if footprint.told.phase != phase {
            footprint.clear.clear();
        } else if !std::mem::take(&mut footprint.has_changed) {
            return None;
        }
        let lists = || footprint.parts.keys().map(|(_, osts)| osts);
        let osts = BTreeSet::from_iter(lists().flatten().map(|ost| u32::from(*ost)));
        let runs_ahead =
            lists().all(|osts| osts.len() == 1) && footprint.parts.len() <= CLEAR_FILES;
        let spread = Spread { phase, osts: osts.into_iter().take(MOST_OSTS).collect(), runs_ahead };
        (spread != footprint.told).then(|| {
            footprint.told.clone_from(&spread);
            spread
        })
    }

    pub fn hear(&mut self, clearance: Clearance) {
        if let Some(footprint) =
            self.channels.values_mut().find(|it| it.told.phase == clearance.phase)
        {
            footprint.clear = clearance.osts;
        }
    }

    /// Lets the files through whose OSTs are clear.
    pub fn set_gates(&mut self, job: &Job) {
        let cleared = || self.channels.iter().filter(|(_, it)| !it.clear.is_empty());
        let parts = cleared()
            .flat_map(|(_, it)| it.parts.keys().filter(|(_, osts)| is_clear(&it.clear, osts)));
        let files = Vec::from_iter(parts.map(|(file, _)| *file).take(CLEAR_FILES));
        if files != self.clear_files {
            let list = files.iter().chain([&0]);
            job.clear_files.iter().zip(list).for_each(|(place, file)| place.store(*file, SeqCst));
            cleared().for_each(|(channel, _)| job.gates[channel.index()].wake());
            self.clear_files = files;
        }
    }
}
