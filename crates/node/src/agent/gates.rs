//! Carries a channel's setting to the job's memory, and what the shim has seen of its caches back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ebbtide_control::node::{
    Cache, CacheCounts, CacheSetting, GateState, Probe, Reading, SMALLEST_PIECE, Setting,
};
use ebbtide_core::{Bytes, Seconds};
use ebbtide_native::layout::*;
use ebbtide_wire::Permits;

/// No true count comes near this, and sums of such stay finite.
const LARGEST: u64 = 1 << 60;

pub fn cache_counts(control: &CacheControl, stripes: usize) -> CacheCounts {
    let count = |place: &AtomicU64| place.load(SeqCst).min(LARGEST);
    let time = |place: &AtomicU64| Seconds::from_nanos(count(place));
    let (probes, close) =
        (count(&control.probe.count), control.probe.close_ns.each_ref().map(time));
    CacheCounts {
        latest: match control.latest.load(Relaxed) {
            CACHE_PAGES => Some(Cache::Pages),
            CACHE_CLIENT => Some(Cache::Client),
            _ => None,
        },
        awaited: count(&control.awaited),
        stripes,
        has_layouts: control.layouts.load(Relaxed) == LAYOUTS_FOUND,
        synced_at: time(&control.synced_at),
        quickest: Some(time(&control.quickest_ns)).filter(|time| *time > Seconds::ZERO),
        closed: (count(&control.closed_bytes), time(&control.closed_ns)),
        is_probe_pending: count(&control.probe_at) > 0,
        probes,
        probe: Probe {
            bytes: count(&control.probe.bytes).into(),
            close: Some(close).filter(|times| !times.contains(&Seconds::ZERO)),
            sync: control.probe.sync_ns.each_ref().map(time),
        },
    }
}

/// The job's threads read these on their data path, so an unchanged one is not written.
fn put(place: &AtomicU64, value: u64) {
    if place.load(Relaxed) != value {
        place.store(value, Relaxed);
    }
}

/// For a channel whose first burst may be over before the agent has seen it.
pub fn prepare(job: &Job, channel: Channel, permits: Permits) {
    put(&job.gates[channel.index()].piece, SMALLEST_PIECE * u64::from(permits.splits));
    let flags = (CACHE_WRITES_BACK * u32::from(permits.writes_back))
        | (CACHE_SPARED * u32::from(permits.spares_cached));
    job.caches[channel.index()].flags.store(flags | CACHE_UNSEEN, Relaxed);
}

pub fn apply(job: &Job, channel: Channel, setting: &Setting, reading: &Reading) {
    let gate = &job.gates[channel.index()];
    if channel.writes() {
        set_caches(&job.caches[channel.index()], &setting.cache);
    }
    put(&gate.piece, setting.piece);
    let _ = gate.budget.fetch_update(SeqCst, SeqCst, |budget| setting.refill.applied_to(budget));
    let flags = match setting.gate {
        GateState::Open => 0,
        GateState::Limited => GATE_LIMITED,
        GateState::Paused => GATE_LIMITED | GATE_PAUSED,
    };
    let changed = gate.flags.load(Relaxed) != flags && gate.flags.swap(flags, SeqCst) != flags;
    if changed || (reading.waiting > 0 && gate.budget.load(SeqCst) > 0) {
        gate.wake();
    }
}

fn set_caches(control: &CacheControl, setting: &CacheSetting) {
    let bytes = |size: Option<Bytes>| size.map_or(0, |size| (size.0 as u64).min(LARGEST));
    put(&control.chunk, bytes(Some(setting.chunk)));
    put(&control.page_window, bytes(setting.page_window));
    put(&control.client_window, bytes(setting.client_window));
    put(&control.cached_from, setting.cached_from.map_or(0, |rate| rate.0 as u64));
    if setting.probe_at.is_some() {
        put(&control.probe_at, bytes(setting.probe_at));
    }
    let flags = [
        (setting.writes_back, CACHE_WRITES_BACK),
        (setting.spares_cached, CACHE_SPARED),
        (setting.sends_at_once, CACHE_SENDS_AT_ONCE),
        (setting.one_piece, CACHE_ONE_PIECE),
        (setting.pages_at_close, CACHE_PAGES_AT_CLOSE),
        (setting.client_at_close, CACHE_CLIENT_AT_CLOSE),
    ];
    control.flags.store(flags.iter().filter(|it| it.0).map(|it| it.1).sum(), SeqCst);
}
