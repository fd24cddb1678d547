//! Clients that ask for the dashboard as its script does. One of them never reads.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use ebbtide_testbed::harness::{Harness, Process};

use crate::Figure;

const PAUSE: Duration = Duration::from_millis(400);

pub struct Audience {
    /// Each page, with when it came and how long it took.
    pages: Receiver<(String, Instant, Duration)>,
    _stalled: TcpStream,
}

fn fetch(address: &str) -> io::Result<String> {
    let (mut stream, mut page) = (TcpStream::connect(address)?, String::new());
    stream.write_all(b"GET /?part&sort=name HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page).map(|_| page)
}

impl Audience {
    pub fn gather(harness: &Harness, count: usize) -> anyhow::Result<Self> {
        let link = String::from_utf8(harness.command().arg("dashboard").output()?.stdout)?;
        let address = link.trim().trim_start_matches("http://").trim_end_matches('/');
        let (tell, pages) = mpsc::channel();
        for _ in 1..count {
            let (tell, address) = (tell.clone(), address.to_owned());
            thread::spawn(move || {
                let mut began = Instant::now();
                while fetch(&address)
                    .is_ok_and(|page| tell.send((page, Instant::now(), began.elapsed())).is_ok())
                {
                    thread::sleep(PAUSE);
                    began = Instant::now();
                }
            });
        }
        let mut stalled = TcpStream::connect(address)?;
        stalled.write_all(&b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(200))?;
        Ok(Self { pages, _stalled: stalled })
    }

    pub fn figures(self, harness: &Harness) -> anyhow::Result<Vec<Figure>> {
        let mut times = Vec::from_iter(self.pages.try_iter().map(|(.., took)| took));
        times.sort();
        let began = Instant::now();
        let _job = Process::start(harness.command().args([
            "run",
            "-q",
            "--name",
            "a-newcomer",
            "sleep",
            "5",
        ]))?;
        // Until the last of the browsers that lacked it has asked again.
        let pages = self.pages.iter().take_while(|_| began.elapsed() < Duration::from_secs(3));
        let stale = pages
            .filter(|(page, ..)| !page.contains("a-newcomer"))
            .map(|(_, at, took)| at + PAUSE + took)
            .max();
        Ok(vec![
            ("a page, median ms", None, times[times.len() / 2].as_secs_f64() * 1e3),
            (
                "until all show a new job, s",
                Some(1.0),
                stale.map_or(0.0, |at| (at - began).as_secs_f64()),
            ),
        ])
    }
}
