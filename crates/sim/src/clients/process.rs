//! One process in a phase, with the shim inside it. It does what `native/shim` does with a setting,
//! and keeps the counts that the shim keeps.

use ebbtide_control::node::{Cache, CacheCounts, Counts, Doing, GateState, Probe, Setting};
use ebbtide_core::{Bytes, Seconds};

use super::limit::Limit;
use super::link::{CRUMB, Link};
use crate::random::Random;
use crate::scenario::{CacheKind, Client, Io};

/// What a call that waits for nothing takes.
const SYSTEM_CALL: Seconds = Seconds(2e-5);

/// What a job's processes share with their agent.
#[derive(Default)]
pub struct Shared {
    pub setting: Setting,
    pub budget: i64,
    pub limit: Limit,
    pub probe_at: Option<Bytes>,
    pub counts: CacheCounts,
    /// Written, and not yet confirmed by storage.
    pub cached: Bytes,
    /// Processes that are copying into the cache.
    pub copying: u32,
}

/// All that a process touches in a step.
pub struct Context<'a, 'l> {
    pub now: Seconds,
    pub client: &'a Client,
    pub io: Io,
    pub link: &'a mut Link<'l>,
    pub shared: &'a mut Shared,
    pub random: &'a mut Random,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    /// A read or a write of this size.
    Move(Bytes),
    /// The shim's: write back a piece of the page cache, sync a client's cache, or probe the mount.
    Push,
    Drain,
    Probe,
    /// The program's own sync or close.
    Finish,
}

/// A call that is waiting for storage.
#[derive(Clone, Copy)]
struct Wait {
    call: Call,
    began: Seconds,
    /// It ends this long after storage has confirmed `mark`.
    mark: Bytes,
    then: Seconds,
    confirmed_at: Option<Seconds>,
    /// What it shows to have been stored.
    stored: Bytes,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Done,
    AtGate(Call),
    AtLimit,
    Copying {
        size: Bytes,
        began: Seconds,
        until: Seconds,
    },
    Waiting(Wait),
}

#[derive(Default)]
pub struct Process {
    pub counts: Counts,
    flow: usize,
    state: State,
    /// Of this phase.
    pub left: Bytes,
    /// In the page cache, and not on its way yet.
    dirty: Bytes,
    /// The piece of the page cache that is on its way: its mark, its size and when it left.
    flight: Option<(Bytes, Bytes, Seconds)>,
    /// Handed to a client since the last sync, and the part of that which is not counted as stored.
    unsynced: Bytes,
    uncounted: Bytes,
    /// Since the program last waited for the file.
    written: Bytes,
    /// The part of a window after which it next syncs.
    stagger: f64,
    /// Its last write found the page cache full.
    is_throttled: bool,
    /// On the job's limit, by its last call.
    claim: Bytes,
}

impl Process {
    pub fn new(flow: usize) -> Self {
        let counts = Counts { tid: flow as u32 + 1, ..Counts::default() };
        Self { counts, flow, stagger: 1.0, ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    pub fn is_held(&self) -> bool {
        self.counts.doing == Doing::Waiting
    }

    pub fn is_copying(&self) -> bool {
        matches!(self.state, State::Copying { .. })
    }

    pub fn cached(&self, link: &Link) -> Bytes {
        self.dirty + link.flows[self.flow].sent - link.flows[self.flow].confirmed
    }

    pub fn begin(&mut self, bytes: Bytes, cx: &mut Context) {
        self.left = bytes;
        self.next(cx);
    }

    /// Goes on for as long as nothing keeps it waiting.
    pub fn advance(&mut self, step: Seconds, cx: &mut Context) {
        self.counts.waited += step * f64::from(self.counts.doing == Doing::Waiting);
        loop {
            let state = self.state;
            match state {
                State::AtGate(call) if self.passes_gate(call, cx) => self.start(call, cx.now, cx),
                State::AtLimit if cx.shared.limit.is_earned(self.claim) => self.next(cx),
                State::Copying { size, began, until } if until <= cx.now => {
                    self.copied(size, began, until, cx)
                }
                State::Waiting(wait) if self.has_ended(wait, cx) => self.waited(wait, cx),
                _ => return,
            }
        }
    }

    fn has_ended(&mut self, mut wait: Wait, cx: &Context) -> bool {
        if cx.link.flows[self.flow].confirmed > wait.mark - CRUMB {
            wait.confirmed_at.get_or_insert(cx.now);
        }
        self.state = State::Waiting(wait);
        wait.confirmed_at.is_some_and(|at| at + wait.then <= cx.now)
    }

    fn next_call(&self, cx: &mut Context) -> Option<Call> {
        let (cache, is_page) = (cx.shared.setting.cache, cx.client.cache == CacheKind::Page);
        let is_over = |backlog: Bytes, window: Option<Bytes>| {
            cache.writes_back && window.is_some_and(|it| backlog >= it)
        };
        let waits = cx.io == Io::WriteFsync || (cx.io == Io::WriteClose && self.close_is_sure(cx));
        if is_page && is_over(self.dirty, cache.page_window.map(|it| it + cache.chunk)) {
            Some(Call::Push)
        } else if is_over(self.unsynced, cx.shared.probe_at) {
            cx.shared.probe_at = None;
            Some(Call::Probe)
        } else if is_over(self.unsynced, cache.client_window.map(|it| it * self.stagger)) {
            Some(Call::Drain)
        } else if self.left >= CRUMB {
            let piece = Some(cx.shared.setting.piece)
                .filter(|it| *it > 0)
                .map_or(Bytes::UNLIMITED, Bytes::from);
            let piece = piece.min(cx.shared.limit.setting.piece.unwrap_or(piece));
            Some(Call::Move(self.left.min(cx.client.call_size).min(piece)))
        } else if waits && cache.writes_back && self.dirty > cache.chunk {
            Some(Call::Push)
        } else {
            (self.written > Bytes::ZERO && matches!(cx.io, Io::WriteClose | Io::WriteFsync))
                .then_some(Call::Finish)
        }
    }

    /// Whether the shim has been told that `close` waits.
    fn close_is_sure(&self, cx: &Context) -> bool {
        let cache = cx.shared.setting.cache;
        if cx.client.cache == CacheKind::Page {
            cache.pages_at_close
        } else {
            cache.client_at_close
        }
    }

    fn next(&mut self, cx: &mut Context) {
        (self.counts.pending, self.counts.doing) = (0, Doing::Moving);
        self.state = match cx.shared.limit.is_earned(self.claim) {
            true => self.next_call(cx).map_or(State::Done, State::AtGate),
            false => State::AtLimit,
        };
    }

    fn passes_gate(&mut self, call: Call, cx: &mut Context) -> bool {
        let (setting, is_page) =
            (cx.shared.setting, cx.client.cache == CacheKind::Page && cx.io != Io::Read);
        let is_spared = f64::from(setting.cache.spares_cached);
        let charge = match call {
            Call::Move(_) if is_page && setting.cache.spares_cached && !self.is_throttled => None,
            Call::Move(size) => Some(size),
            Call::Push => Some(setting.cache.chunk * is_spared),
            Call::Finish if cx.io == Io::WriteFsync || self.close_is_sure(cx) => {
                (self.dirty >= CRUMB).then_some(self.dirty * is_spared)
            }
            Call::Finish | Call::Drain | Call::Probe => None,
        };
        match charge.filter(|_| setting.gate != GateState::Open) {
            Some(charge) if cx.shared.budget > 0 => cx.shared.budget -= charge.0 as i64,
            Some(_) => {
                self.settle(cx);
                return false;
            }
            None => {}
        }
        true
    }

    /// Before a pause it waits for what it has on its way.
    fn settle(&mut self, cx: &mut Context) {
        let setting = cx.shared.setting;
        let may_settle = setting.gate == GateState::Paused && setting.cache.writes_back;
        self.counts.doing = Doing::Waiting;
        if let Some((mark, bytes, _)) = self.flight.take_if(|_| may_settle) {
            self.sync(Call::Push, mark, Seconds::ZERO, bytes, cx);
        } else if may_settle
            && self.uncounted > Bytes::ZERO
            && setting.cache.client_window.is_some()
        {
            self.start(Call::Drain, cx.now, cx);
        }
    }

    fn wait(&mut self, call: Call, mark: Bytes, then: Seconds, stored: Bytes, began: Seconds) {
        self.state = State::Waiting(Wait { call, began, mark, then, confirmed_at: None, stored });
    }

    fn sync(&mut self, call: Call, mark: Bytes, then: Seconds, stored: Bytes, cx: &Context) {
        self.counts.pending = stored.0 as u64 + 1;
        self.counts.doing = if stored > Bytes::ZERO { Doing::Syncing } else { Doing::Moving };
        self.wait(call, mark, then, stored, cx.now);
    }

    /// A copy starts `at` the end of the last, which may be within the step.
    fn start(&mut self, call: Call, at: Seconds, cx: &mut Context) {
        let (client, sent) = (cx.client, cx.link.flows[self.flow].sent);
        match call {
            Call::Move(size) => {
                (self.counts.pending, self.counts.doing) = (size.0 as u64, Doing::Moving);
                if cx.io == Io::Read || client.cache == CacheKind::None {
                    self.wait(call, cx.link.send(self.flow, size), Seconds::ZERO, size, cx.now);
                } else {
                    let until =
                        at + size / client.cache_bandwidth * f64::from(cx.shared.copying.max(1));
                    self.state = State::Copying { size, began: at, until };
                }
            }
            Call::Push => {
                let piece = self.dirty.min(cx.shared.setting.cache.chunk);
                self.dirty -= piece;
                let last = self.flight.replace((cx.link.send(self.flow, piece), piece, cx.now));
                let (mark, bytes, began) = last.unwrap_or_default();
                let took = Some(cx.now - began + client.latency).filter(|_| last.is_some());
                cx.shared.counts.quickest =
                    took.into_iter().chain(cx.shared.counts.quickest).reduce(Seconds::min);
                self.sync(call, mark, Seconds::ZERO, bytes, cx);
                self.counts.pending += piece.0 as u64;
            }
            Call::Drain | Call::Probe => {
                let syncs = if call == Call::Probe {
                    client.commit * 2.0 + client.latency
                } else {
                    client.commit
                };
                let stored = std::mem::take(&mut self.uncounted);
                self.sync(call, sent, syncs, stored, cx);
            }
            Call::Finish => self.finish(cx),
        }
    }

    fn finish(&mut self, cx: &mut Context) {
        let is_sync = cx.io == Io::WriteFsync;
        let backlog =
            self.dirty + self.uncounted + self.flight.take().map_or(Bytes::ZERO, |it| it.1);
        let is_sure = is_sync || self.close_is_sure(cx);
        let mark = match is_sync || cx.client.close_waits {
            true => cx.link.send(self.flow, std::mem::take(&mut self.dirty)),
            false => Bytes::ZERO,
        };
        self.sync(
            Call::Finish,
            mark,
            cx.client.commit * f64::from(is_sync),
            backlog * f64::from(is_sure && mark > Bytes::ZERO),
            cx,
        );
        cx.shared.counts.awaited += if is_sure { self.written.0 as u64 } else { 0 };
        if !is_sync {
            let found = if backlog > Bytes::ZERO { backlog } else { self.written };
            self.counts.pending = found.0 as u64;
        }
        (self.uncounted, self.unsynced, self.written) = Default::default();
    }

    fn copied(&mut self, size: Bytes, began: Seconds, until: Seconds, cx: &mut Context) {
        let (client, confirmed) = (cx.client, cx.link.flows[self.flow].confirmed);
        cx.shared.cached += size;
        // The kernel begins to write back by itself once its cache is half full.
        let is_sent =
            client.cache == CacheKind::Client || cx.shared.cached > client.cache_size / 2.0;
        let sent = cx.link.send(self.flow, size * f64::from(is_sent));
        self.dirty += size * f64::from(!is_sent);
        self.is_throttled = cx.shared.cached > client.cache_size;
        if self.is_throttled {
            return self.wait(
                Call::Move(size),
                sent.min(confirmed + size),
                Seconds::ZERO,
                size,
                began,
            );
        }
        self.moved(size, began, until, cx);
        if let State::AtGate(call @ Call::Move(_)) = self.state
            && self.passes_gate(call, cx)
        {
            self.start(call, until, cx);
        }
    }

    /// A read or a write has returned, and the shim works out where its bytes are.
    fn moved(&mut self, size: Bytes, began: Seconds, at: Seconds, cx: &mut Context) {
        self.left -= size;
        self.claim = cx.shared.limit.pay(size, at - began);
        self.counts.moved += size.0 as u64;
        if cx.io == Io::Read {
            self.stored(size, began, at);
        } else if cx.client.cache == CacheKind::Page {
            cx.shared.counts.latest = Some(Cache::Pages);
            self.written += size;
            if self.is_throttled {
                self.stored(size, began, at);
            }
        } else {
            cx.shared.counts.latest = Some(Cache::Client);
            let is_fast =
                cx.shared.setting.cache.cached_from.is_some_and(|rate| size >= rate * (at - began));
            (self.written, self.unsynced) = (self.written + size, self.unsynced + size);
            self.uncounted += size * f64::from(is_fast);
            self.stored(size * f64::from(!is_fast), began, at);
        }
        self.next(cx);
    }

    fn stored(&mut self, bytes: Bytes, began: Seconds, at: Seconds) {
        self.counts.stalled += at - began;
        if bytes > Bytes::ZERO {
            (self.counts.stored, self.counts.stored_at) = (self.counts.stored + bytes.0 as u64, at);
        }
    }

    fn waited(&mut self, wait: Wait, cx: &mut Context) {
        let counts = &mut cx.shared.counts;
        match wait.call {
            Call::Move(size) => return self.moved(size, wait.began, cx.now, cx),
            Call::Probe => {
                let drained = (cx.now - wait.began - wait.then).max(Seconds::ZERO);
                let at_close = drained * f64::from(cx.client.close_waits);
                let (round_trip, commit) =
                    (cx.client.latency + SYSTEM_CALL, cx.client.commit + SYSTEM_CALL);
                let (close, sync) =
                    ([round_trip + at_close, round_trip], [commit + drained - at_close, commit]);
                (counts.probes, counts.probe) =
                    (counts.probes + 1, Probe { bytes: self.unsynced, close: Some(close), sync });
            }
            Call::Finish if cx.io == Io::WriteClose => {
                counts.closed = (
                    counts.closed.0 + self.counts.pending,
                    counts.closed.1 + (cx.now - wait.began),
                );
            }
            Call::Finish | Call::Push | Call::Drain => {}
        }
        if wait.call != Call::Push {
            let stagger = if wait.call == Call::Drain { cx.random.between(0.5, 1.5) } else { 1.0 };
            (self.unsynced, self.stagger) = (Bytes::ZERO, stagger);
        }
        if wait.stored > Bytes::ZERO {
            counts.synced_at = cx.now;
        }
        self.stored(wait.stored, wait.began, cx.now);
        self.next(cx);
    }
}
