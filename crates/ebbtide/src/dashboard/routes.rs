//! Answers one request.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::MutexGuard;

use ebbtide_wire::{Link, Owned};
use hyper::body::Incoming;
use hyper::http::response::Builder;
use hyper::{Method, Request, Response, header};

use super::access::Viewer;
use super::monitor::Monitor;
use super::past::{Run, Snapshot};
use super::view::{Kind, View};
use super::{Site, job, metrics, overview};
use crate::moment::Moment;
use crate::output::why;

type Reply = hyper::http::Result<Response<String>>;
type Choices<'a> = HashMap<Cow<'a, str>, Cow<'a, str>>;

fn reply(code: u16, kind: &str) -> Builder {
    let headers = [
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        ("referrer-policy", "no-referrer"),
    ];
    let reply = Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"));
    headers.into_iter().fold(reply, |reply, (name, value)| reply.header(name, value))
}

fn say(code: u16, text: &str) -> Reply {
    reply(code, "text/plain").body(format!("{text}\n"))
}

impl Site {
    fn monitor(&self) -> MutexGuard<'_, Monitor> {
        Monitor::first_look(&self.monitor)
    }

    /// `uid` is of the process that asks, if it is on this host.
    pub(super) fn answer(&self, request: &Request<Incoming>, uid: Option<u32>) -> Reply {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return reply(405, "text/plain")
                .header(header::ALLOW, "GET, HEAD")
                .body("The dashboard is read-only.\n".into());
        }
        let (path, is_fresh) = (request.uri().path(), self.monitor().is_fresh());
        if ["/healthz", "/health"].contains(&path) {
            return if is_fresh { say(200, "ok") } else { say(503, "the daemon does not answer") };
        }
        let choices: Choices =
            form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).collect();
        let (linked, admins) =
            (choices.get("token").map(|it| &**it), self.monitor().status.admins.clone());
        let Some(viewer) =
            Viewer::of(request.headers(), linked, &self.tokens, self.address, uid, &admins)
        else {
            let text = "This needs a token. On the daemon's host, `ebbtide dashboard` prints a link with one.\n";
            return reply(401, "text/plain")
                .header(header::WWW_AUTHENTICATE, "Bearer")
                .body(text.into());
        };
        let viewer = if choices.get("view").is_some_and(|it| it == "guest") {
            Viewer::Guest
        } else {
            viewer
        };
        let mut answer = match path {
            "/live.js" => {
                return reply(200, "text/javascript").body(include_str!("live.js").into());
            }
            _ if !is_fresh => return say(503, "The daemon does not answer."),
            _ => self.route(path, viewer, &choices)?,
        };
        if let Some(cookie) = linked.and_then(|token| self.tokens.cookie(token)) {
            answer.headers_mut().insert(header::SET_COOKIE, cookie.try_into()?);
        }
        Ok(answer)
    }

    /// The monitor is not locked meanwhile, since a history's disk can be slow.
    fn ask<T>(&self, ask: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let _turn = self.asking.lock().expect("no holder panics");
        ask()
    }

    /// A job's number names it only while this daemon runs.
    fn link_of(&self, name: &str) -> Option<Link> {
        let Ok(id) = name.parse() else { return name.parse().ok() };
        let link = self.monitor().tracks.get(&id).and_then(|it| it.job.owner().link.parse().ok());
        Some(link.unwrap_or(Link { key: 0, at_ms: 0 }))
    }

    fn route(&self, path: &str, viewer: Viewer, choices: &Choices) -> Reply {
        let at = choices
            .get("at")
            .filter(|it| !it.trim().is_empty() && ["/", "/api/why"].contains(&path));
        let at = match at.map(|text| text.parse::<Moment>()).transpose() {
            Ok(at) => at,
            Err(cause) => return say(400, &format!("That time cannot be used: {cause}.")),
        };
        let snapshot =
            match at.map(|at| self.ask(|| Snapshot::read(&self.dir, at, viewer))).transpose() {
                Ok(snapshot) => snapshot,
                Err(error) => return say(503, &format!("{error:#}")),
            };
        let link = path.strip_prefix("/job/").and_then(|name| self.link_of(name));
        let run = link.and_then(|link| {
            let monitor = self.monitor();
            let is_running = monitor.track_of(link).is_some_and(|it| monitor.is_running(it));
            drop(monitor);
            self.ask(|| Run::read(&self.dir, link, is_running)).ok()?
        });

        let monitor = self.monitor();
        let view =
            View::new(&monitor, viewer, self.savings_cache.latest(&monitor.status.policy), choices);
        let (page, kind) = match (path, snapshot, link) {
            ("/metrics", ..) => {
                return reply(200, "text/plain; version=0.0.4").body(metrics::text(&view));
            }
            ("/api/status", ..) => return reply(200, "application/json").body(view.json()),
            ("/api/why", snapshot, _) => {
                let all = view.diagnoses(
                    snapshot.as_ref().map_or(&monitor.status.diagnoses, |it| &it.diagnoses),
                );
                return reply(200, "application/json").body(why::json(&all, at).to_string());
            }
            ("/", Some(snapshot), _) => (snapshot.page(&view), Kind::Past),
            ("/", None, _) => (overview::page(&view), Kind::Overview),
            (.., Some(link)) => {
                let track = monitor.track_of(link);
                // A job that seems to have ended may be back after a restart, if it has said no farewell.
                let has_ended =
                    track.is_none() && run.as_ref().is_some_and(|it| it.job.exit_code.is_some());
                (
                    job::page(&view, track, run.as_ref()),
                    if has_ended { Kind::Past } else { Kind::RunningJob },
                )
            }
            _ => return say(404, "There is no such page."),
        };
        let address = link.map_or(path.into(), |link| format!("/job/{link}"));
        let is_part = choices.contains_key("part");
        let body = if is_part {
            view.part(&page, kind, &address).0
        } else {
            view.document(&page, kind, &address)
        };
        reply(200, "text/html").body(body)
    }
}
