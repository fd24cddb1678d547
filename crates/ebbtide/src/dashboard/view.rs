//! What one viewer is shown, and the parts that all pages have.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use ebbtide_core::Seconds;
use ebbtide_views::{Axis, Block, Chart, Colour, Mark, Page, Series, Shape, frame};
use ebbtide_wire::status::{JobStatus, Status};
use ebbtide_wire::{Diagnosis, Limit, LimitStatus, Owned, Owner};
use maud::{Markup, html};

use super::access::Viewer;
use super::monitor::{JobTimeline, Monitor};
use crate::output::charts::{bandwidth, spread, states};
use crate::output::jobs::{Order, Reason, settings, total_capacity};
use crate::savings::RecentSavings;

const WINDOWS: [(&str, f64); 3] =
    [("30 s", 30.0), ("2 min", 120.0), ("10 min", super::monitor::MEMORY)];
const STEPS: usize = 150;

pub struct View<'a> {
    pub monitor: &'a Monitor,
    pub viewer: Viewer,
    pub recent_savings: Option<Arc<RecentSavings>>,
    pub filter: String,
    pub order: Order,
    /// The seconds that charts look back.
    pub window: f64,
    /// As it was typed.
    at: String,
    /// Each name, and how many jobs that are shown have it.
    names: HashMap<&'a str, u32>,
}

/// What a page offers to choose.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Overview,
    RunningJob,
    /// It no longer changes.
    Past,
}

impl<'a> View<'a> {
    pub fn new(
        monitor: &'a Monitor,
        viewer: Viewer,
        recent_savings: Option<Arc<RecentSavings>>,
        query: &HashMap<Cow<str>, Cow<str>>,
    ) -> Self {
        let given = |name: &str| query.get(name).map_or("", |it| it.trim());
        let window =
            WINDOWS.into_iter().find(|(name, _)| *name == given("last")).unwrap_or(WINDOWS[0]).1;
        let mut names = HashMap::new();
        let known = monitor.tracks.values().filter(|it| viewer.knows(it.job.uid));
        known.for_each(|track| *names.entry(&*track.job.name).or_default() += 1);
        Self {
            at: given("at").into(),
            names,
            monitor,
            viewer,
            recent_savings,
            filter: given("filter").into(),
            order: given("sort").parse().unwrap_or_default(),
            window,
        }
    }

    /// A name that several jobs have is followed by a number that tells them apart.
    pub fn name(&self, job: &JobStatus) -> String {
        match self.names.get(&*job.name).filter(|_| self.viewer.knows(job.uid)) {
            None => format!("job {}", job.id),
            Some(1) => job.name.clone(),
            Some(_) => format!("{} #{}", job.name, job.slurm_id().unwrap_or(job.id.to_string())),
        }
    }

    /// With no more than the viewer may know.
    pub fn shown(&self, job: &JobStatus) -> JobStatus {
        if self.viewer.knows(job.uid) {
            return job.clone();
        }
        let owner = Some(Owner { link: job.owner().link.clone(), ..Owner::default() });
        JobStatus {
            name: self.name(job),
            uid: u32::MAX,
            pid: 0,
            slurm_job_id: None,
            limits: Vec::new(),
            owner,
            ..job.clone()
        }
    }

    /// Those that the viewer may know of.
    pub fn limits(&self) -> Vec<LimitStatus> {
        let knows = |it: &Limit| {
            self.viewer.knows(it.set_by_uid) || it.uid.is_some_and(|uid| self.viewer.knows(uid))
        };
        self.monitor
            .status
            .limits
            .iter()
            .filter(|it| it.limit.as_ref().is_some_and(knows))
            .cloned()
            .collect()
    }

    pub fn diagnoses(&self, all: &[Diagnosis]) -> Vec<Diagnosis> {
        let mut all = all.to_vec();
        all.iter_mut().for_each(|it| it.hide_others(|uid| self.viewer.knows(uid)));
        all
    }

    pub fn reason(&self, reason: &Reason) -> String {
        let name =
            |id| self.monitor.tracks.get(&id).map_or(format!("job {id}"), |it| self.name(&it.job));
        match reason.words(name) {
            (words, path) if path.is_empty() || self.monitor.status.filesystems.len() == 1 => words,
            (words, path) => format!("{words} on {path}"),
        }
    }

    pub fn state(&self, track: &JobTimeline) -> String {
        match Reason::of(&track.job, &self.monitor.status) {
            _ if !self.monitor.is_running(track) => "ended".into(),
            Some(reason) => format!("waiting {}", self.reason(&reason)),
            None => crate::output::limits::state(&track.job),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &'a JobTimeline> {
        self.monitor.tracks.values().filter(|track| self.monitor.is_running(track))
    }

    /// As `status --json` has it, but with all jobs, and no more names than the viewer may know.
    pub fn json(&self) -> String {
        let jobs = self.running().map(|track| self.shown(&track.job));
        let mut status =
            Status { jobs: jobs.collect(), limits: self.limits(), ..self.monitor.status.clone() };
        for collision in status.collisions.iter_mut().filter(|_| self.viewer != Viewer::Admin) {
            collision.others += std::mem::take(&mut collision.jobs).len() as u32;
        }
        serde_json::to_string(&status).expect("a status has a JSON form")
    }

    pub fn bandwidth(&self, tracks: &[&JobTimeline]) -> Block {
        let (now, time) = (self.monitor.at, -self.window..0.0);
        let rates = tracks.iter().filter_map(|track| {
            let mut rates = vec![0.0; STEPS];
            for span in track.spans.iter().rev().take_while(|it| it.time.end - now > time.start) {
                spread(&mut rates, &time, span.time.start - now..span.time.end - now, span.rate);
            }
            rates.iter().any(|rate| *rate > 0.0).then(|| (self.name(&track.job), rates))
        });
        let (rates, title) = (Vec::from_iter(rates), "Bandwidth by job");
        if rates.is_empty() {
            return Block::Text(
                title.into(),
                vec![format!("Nothing has moved in the last {}.", Seconds(self.window))],
            );
        }
        let limit = total_capacity(&self.monitor.status).filter(|it| it.1).map(|it| it.0);
        Block::Chart(bandwidth("bandwidth", title, self.axis(), rates, limit), String::new())
    }

    fn axis(&self) -> Axis {
        Axis::time("Time from now", -self.window..0.0)
    }

    pub fn timeline(&self, tracks: &[&JobTimeline], note: String) -> Block {
        let (now, ahead) = (self.monitor.at, self.window / 2.0);
        let (mut marks, mut expected, mut resizes) =
            ([Vec::new(), Vec::new(), Vec::new()], Vec::new(), Vec::new());
        for (track, lane) in tracks.iter().zip((0..).map(f64::from)) {
            let mark = |from: f64, to: f64| {
                (to > -self.window && from < ahead)
                    .then(|| Mark::over(from.max(-self.window)..to.min(ahead), lane))
            };
            marks[0].extend(mark(track.life.start - now, track.life.end - now));
            let spans = Vec::from_iter(&track.spans);
            for run in spans.chunk_by(|a, b| a.time.end == b.time.start && a.reason == b.reason) {
                let (shown, reason) = (
                    mark(run[0].time.start - now, run[run.len() - 1].time.end - now),
                    run[0].reason.as_ref(),
                );
                let label =
                    reason.map_or(String::new(), |it| format!("waiting {}", self.reason(it)));
                marks[1 + usize::from(reason.is_none())].extend(shown.map(|it| it.named(label)));
            }
            let next = track
                .job
                .forecast()
                .next_phases
                .iter()
                .filter(|it| it.start_s > 0.0 && self.monitor.is_running(track));
            expected.extend(next.filter_map(|it| mark(it.start_s, it.end_s)));
            resizes.extend(track.resizes.iter().filter_map(|(at, size)| {
                Some(mark(at - now, at - now)?.named(format!("to {size}")))
            }));
        }
        let series = states(marks).into_iter().chain([
            Series::new("forecast", Colour::Blue, Shape::Outlines, expected),
            Series::new("resized", Colour::Pink, Shape::Dots, resizes),
            Series::bound("now", Shape::Upright, 0.0),
        ]);
        let (x, y) = (
            Axis { covers: Some(-self.window..ahead), ..self.axis() },
            Axis::lanes(tracks.iter().map(|it| self.name(&it.job))),
        );
        Block::Chart(Chart::new("timeline", "Timeline", x, y, series), note)
    }

    pub fn page(&self, finding: String, blocks: Vec<Block>) -> Page {
        let (status, pause) = (&self.monitor.status, Seconds(self.monitor.pause));
        let hidden = if self.viewer == Viewer::Admin {
            ""
        } else {
            " Other users' names are hidden from you."
        };
        let record = format!(
            "Ebbtide {}: {}. Sampled every {pause}, so briefer phases may not show.{hidden}",
            status.version,
            settings(status)
        );
        Page { title: status.host.clone(), finding, blocks, record }
    }

    /// That nobody is being held back, and why.
    fn notice(&self) -> &'static str {
        match &self.monitor.status {
            status if status.paused => "Paused. No job is held back until `ebbtide resume`.",
            status if !status.is_enforcing() => "Only observing. No job is held back.",
            _ => "",
        }
    }

    /// What the script fetches. `address` is the one that stays right for this page.
    pub fn part(&self, page: &Page, kind: Kind, address: &str) -> Markup {
        let is_final = (kind == Kind::Past).then_some("");
        html! { main.live data-address=(address) data-notice=(self.notice()) data-final=[is_final] { (page.content()) } }
    }

    /// The controls stay outside `main`, which the script keeps up to date.
    pub fn document(&self, page: &Page, kind: Kind, address: &str) -> String {
        let body = html! {
            header {
                b { a href="/" { "Ebbtide" } }
                span { (page.title) }
                form {
                    // The guest's link stays one, in a browser that could see more.
                    @if self.viewer == Viewer::Guest { input type="hidden" name="view" value="guest"; }
                    @if kind == Kind::Overview {
                        label { "Filter " input type="search" name="filter" size="14" value=(self.filter); }
                        label { "Sort " select name="sort" {
                            @for (name, order) in Order::CHOICES { option selected[*order == self.order] { (name) } }
                        } }
                    }
                    @if kind != Kind::Past {
                        label { "Last " select name="last" {
                            @for (name, window) in WINDOWS { option selected[window == self.window] { (name) } }
                        } }
                        label { input #still type="checkbox"; " Hold still" }
                    }
                    label { "Go to " input name="at" size="14" placeholder="03:00" value=(self.at); }
                }
            }
            #notice.mild role="alert" { (self.notice()) }
            (self.part(page, kind, address))
            script src="/live.js" {}
        };
        frame(&page.title, body)
    }
}
