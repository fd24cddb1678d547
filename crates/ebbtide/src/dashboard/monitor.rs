//! The daemon's latest status, and what each job has done lately.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use ebbtide_client::{Connection, Route};
use ebbtide_core::Seconds;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::{now, wall_clock};
use ebbtide_wire::status::{JobStatus, Status};
use ebbtide_wire::{Link, Owned};

use crate::output::jobs::Reason;
use crate::output::owners::Users;
use crate::output::why::name_users;

pub const MEMORY: f64 = 600.0;
/// The pause between two looks: at least, and as a multiple of the time that one takes, so that a
/// daemon with thousands of jobs is asked less often.
const PAUSE: (f64, f64) = (0.2, 25.0);
/// A job's age is known only to within this.
pub const LINK_LEEWAY: f64 = 3.0;
const MOST_SPANS: usize = 400;
const MOST_ENDED: usize = 2000;

/// A stretch of waiting, which has a reason, or of I/O at about one rate.
pub struct Span {
    pub time: Range<f64>,
    pub rate: f64,
    pub reason: Option<Reason>,
    /// The part of the job's own count of its waits that fell to it.
    pub waited: f64,
}

#[derive(Default)]
pub struct JobTimeline {
    pub job: JobStatus,
    /// From when it was first seen to when it last was.
    pub life: Range<f64>,
    pub spans: VecDeque<Span>,
    /// When, and to what size.
    pub resizes: VecDeque<(f64, u32)>,
}

#[derive(Default)]
pub struct Monitor {
    /// Without its jobs, which are in the tracks.
    pub status: Status,
    pub at: f64,
    pub pause: f64,
    pub tracks: BTreeMap<u64, JobTimeline>,
}

impl Monitor {
    pub fn start(dir: ServerDir) -> std::io::Result<Arc<Mutex<Self>>> {
        let monitor = Arc::new(Mutex::new(Self::default()));
        let (own, mut daemon, mut users) = (monitor.clone(), None::<Connection>, Users::default());
        thread::Builder::new().name("monitor".into()).spawn(move || {
            loop {
                let began = now();
                let asked =
                    daemon.take().map_or_else(|| Connection::by(&dir, &Route::Local, None), Ok);
                let Ok(mut status) =
                    asked.and_then(|mut it| it.status().inspect(|_| daemon = Some(it)))
                else {
                    thread::sleep(Duration::from_millis(50));
                    continue;
                };
                let pause = ((now() - began).0 * PAUSE.1).clamp(PAUSE.0, 5.0);
                // Before the lock is taken, since a directory of users can be slow.
                status.jobs.iter_mut().for_each(|job| users.fill(job));
                name_users(&mut status.diagnoses, &mut users);
                own.lock().expect("no holder panics").take(now().0, pause, status);
                thread::sleep(Seconds(pause).duration());
            }
        })?;
        Ok(monitor)
    }

    /// Just after the start, it waits a little for there to be something to show.
    pub fn first_look(monitor: &Mutex<Self>) -> MutexGuard<'_, Self> {
        let lock = || monitor.lock().expect("no holder panics");
        for _ in (0..100).take_while(|_| lock().at == 0.0) {
            thread::sleep(Duration::from_millis(20));
        }
        lock()
    }

    pub fn is_fresh(&self) -> bool {
        self.at > 0.0 && now().0 - self.at < self.pause + 3.0
    }

    pub fn is_running(&self, track: &JobTimeline) -> bool {
        track.life.end == self.at
    }

    /// The run with the link's key that was under way at the link's moment, or that has given the link out.
    pub fn track_of(&self, link: Link) -> Option<&JobTimeline> {
        let alike =
            self.tracks.values().filter(|it| Link::key_of(&it.job.owner().link) == Some(link.key));
        let (moment, text) = (link.at_s() - (wall_clock() - now()).0, link.to_string());
        let covers = |track: &&JobTimeline| {
            let times = track.job.times();
            let age = times.compute_s + times.communication_s + times.io_s;
            (track.life.end - age - LINK_LEEWAY..track.life.end + LINK_LEEWAY).contains(&moment)
        };
        let own = alike.clone().find(|it| it.job.owner().link == text);
        // A job that has lost its connection for a moment has a second track.
        own.filter(|it| self.is_running(it)).or(alike.rev().find(covers)).or(own)
    }

    fn take(&mut self, at: f64, pause: f64, mut status: Status) {
        let since = if self.at > 0.0 { self.at } else { at };
        for job in std::mem::take(&mut status.jobs) {
            let track = self
                .tracks
                .entry(job.id)
                .or_insert_with(|| JobTimeline { life: since..at, ..JobTimeline::default() });
            track.take(since..at, Reason::of(&job, &status), job);
        }
        let mut ended = self.tracks.values().filter(|track| track.life.end < at).count();
        self.tracks.retain(|_, track| {
            let is_kept =
                track.life.end == at || (at - track.life.end < MEMORY && ended <= MOST_ENDED);
            ended -= usize::from(!is_kept);
            is_kept
        });
        (self.status, self.at, self.pause) = (status, at, pause);
    }
}

impl JobTimeline {
    fn take(&mut self, time: Range<f64>, reason: Option<Reason>, job: JobStatus) {
        let (rate, size) = (job.bytes_per_s, job.malleable.map(|it| it.size));
        let resized = size.filter(|size| self.job.malleable.is_some_and(|old| old.size != *size));
        self.resizes.extend(resized.map(|size| (time.end, size)));
        let is_like = |last: &&mut Span| {
            last.time.end == time.start
                && last.reason == reason
                && (last.rate - rate).abs() <= rate * 0.1
        };
        match self.spans.back_mut().filter(is_like) {
            _ if job.state == "computing" => {}
            Some(last) => last.time.end = time.end,
            None => self.spans.push_back(Span { time: time.clone(), rate, reason, waited: 0.0 }),
        }
        if let Some(wait) = self.spans.iter_mut().rev().take(4).find(|span| span.reason.is_some()) {
            // What it waited before it was first seen falls to no span.
            wait.waited +=
                (job.wait_s - self.job.wait_s).max(0.0) * f64::from(self.job.id == job.id);
        }
        self.spans.drain(..self.spans.len().saturating_sub(MOST_SPANS));
        self.resizes.drain(..self.resizes.len().saturating_sub(MOST_SPANS));
        (self.job, self.life.end) = (job, time.end);
    }
}
