//! Real jobs that reach their daemon through a slow or broken network, or lose it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::ensure;
use ebbtide_core::Rate;
use ebbtide_core::units::MIB;
use ebbtide_live::client::Connection;
use ebbtide_live::dirs::ServerDir;
use ebbtide_live::net::SERVER_VARIABLE;
use ebbtide_testbed::harness::{Harness, Process, WorkloadSpec, timings};
use ebbtide_testbed::workload::clock;
use rustix::process::Signal;

use crate::{Cases, Figure, LISTENING, contact};

/// A way to `address` that delays each direction, and carries nothing once its flag is set.
fn detour(address: String, delay: Duration) -> anyhow::Result<(String, Arc<AtomicBool>)> {
    let (listener, is_cut) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(AtomicBool::new(false)));
    let own = (listener.local_addr()?.to_string(), is_cut.clone());
    let carry = move |mut from: TcpStream, mut to: TcpStream| {
        let ((post, queue), is_cut) = (mpsc::channel::<(Instant, Vec<u8>)>(), is_cut.clone());
        spawn(move || {
            let mut buffer = [0; 65536];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                let _ = post.send((Instant::now() + delay, buffer[..count].to_vec()));
            }
        });
        spawn(move || {
            let _ = to.set_nodelay(true);
            for (due, bytes) in queue.iter().filter(|_| !is_cut.load(Relaxed)) {
                sleep(due.saturating_duration_since(Instant::now()));
                let _ = to.write_all(&bytes);
            }
            let _ = to.shutdown(std::net::Shutdown::Both);
        });
    };
    spawn(move || {
        for near in listener.incoming() {
            let (near, far) = (near?, TcpStream::connect(&address)?);
            carry(near.try_clone()?, far.try_clone()?);
            carry(far, near);
        }
        std::io::Result::Ok(())
    });
    Ok(own)
}

/// One node's part of a job.
fn part(
    harness: &Harness,
    server: &str,
    job: &str,
    node: u32,
    options: &str,
    origin: f64,
) -> anyhow::Result<Process> {
    let mut command = harness.command();
    command.env(SERVER_VARIABLE, server).env("SLURMD_NODENAME", format!("n{node}"));
    command
        .args(["run", "-q", "--job", job, crate::PROGRAM, "workload", "--json"])
        .arg(harness.data());
    command.arg(format!("--origin={origin}")).args(options.split(' '));
    Process::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
}

fn delayed(program: &Path) -> anyhow::Result<Vec<Figure>> {
    let harness = Harness::on_testbed(program, Rate(100.0 * MIB))?;
    let alone = timings(&mut harness.launch(
        &WorkloadSpec::new("alone", "--size 48MiB"),
        false,
        clock(),
    )?)?
    .io_time_s;
    let _daemon = harness.serve(&format!("{LISTENING}{}", harness.filesystem_table()))?;
    let (server, origin) =
        (detour(contact(&harness).address, Duration::from_millis(5))?.0, clock().0 + 0.6);
    let big = (0..4)
        .map(|node| part(&harness, &server, "big", node, "--processes 2 --size 120MiB", origin));
    let mut big = big.collect::<anyhow::Result<Vec<_>>>()?;
    let small =
        timings(&mut part(&harness, &server, "small", 4, "--size 48MiB --delay 0.5s", origin)?)?;
    let slowest = big
        .iter_mut()
        .try_fold(0.0, |most, part| anyhow::Ok(timings(part)?.io_time_s.max(most)))?;
    Ok(vec![
        ("small / alone", Some(1.6), small.io_time_s / alone),
        ("big / all bytes at 100 MiB/s", None, slowest / 5.28),
    ])
}

fn seconds_until(mut holds: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<f64> {
    let began = Instant::now();
    while !holds()? {
        ensure!(began.elapsed().as_secs() < 60, "it did not happen within a minute");
        sleep(Duration::from_millis(10));
    }
    Ok(began.elapsed().as_secs_f64())
}

/// First the node that has the turn is cut off, and then one that waits.
fn cut_off(program: &Path) -> anyhow::Result<Vec<Figure>> {
    let harness = Harness::on_testbed(program, Rate(100.0 * MIB))?;
    let _daemon = harness.serve(&format!(
        "policy = 'fcfs'\nsharing = 'exclusive'\n{LISTENING}{}",
        harness.filesystem_table()
    ))?;
    let (mut cuts, mut jobs) = (Vec::new(), Vec::new());
    for name in ["first", "second", "third"] {
        let (server, cut) = detour(contact(&harness).address, Duration::ZERO)?;
        jobs.push(part(
            &harness,
            &server,
            name,
            0,
            &format!("--name {name} --size 2GiB"),
            clock().0,
        )?);
        cuts.push(cut);
        sleep(Duration::from_millis(700));
    }
    let until_moving = |cut: usize, name: &str| {
        let size = || harness.data().join(format!("{name}.0")).metadata().map(|facts| facts.len());
        let before = size()?;
        cuts[cut].store(true, Relaxed);
        seconds_until(|| Ok(size()? > before))
    };
    Ok(vec![
        ("until its turn has passed on, s", Some(2.0), until_moving(0, "second")?),
        ("until it runs freely, s", Some(2.0), until_moving(2, "third")?),
    ])
}

/// The first daemon is ended by `signal`. Then it is started again, or else a standby is there.
fn takeover(program: &Path, signal: Signal, has_standby: bool) -> anyhow::Result<Vec<Figure>> {
    let [harness, other] = [(); 2].map(|()| Harness::in_directory(program, &std::env::temp_dir()));
    let (harness, other) = (harness?, other?);
    let mut daemon = harness.serve(LISTENING)?;
    std::fs::create_dir(other.server_dir())?;
    std::fs::copy(harness.server_dir().join("key"), other.server_dir().join("key"))?;
    let (_standby, address) = (other.serve(LISTENING)?, contact(&harness).address);
    let servers = if has_standby {
        format!("{address},{}", contact(&other).address)
    } else {
        address.clone()
    };
    let start = |_| {
        Process::start(
            harness
                .command()
                .env(SERVER_VARIABLE, &servers)
                .args(["run", "-q", "sleep", "100"])
                .stderr(Stdio::null()),
        )
    };
    let mut jobs = (0..200).map(start).collect::<anyhow::Result<Vec<_>>>()?;
    let has_all = |harness: &Harness| {
        Ok(Connection::open(&ServerDir::at(&harness.server_dir()), None)?.status()?.jobs.len()
            == 200)
    };
    seconds_until(|| has_all(&harness))?;
    daemon.signal(signal);
    if !has_standby {
        daemon.0.wait()?;
        sleep(Duration::from_secs(2));
        daemon = harness.serve(&LISTENING.replace("127.0.0.1:0", &address))?;
    }
    let took = seconds_until(|| has_all(if has_standby { &other } else { &harness }))?;
    drop(daemon);
    let failed = jobs.iter_mut().map(Process::has_ended).filter(|has_ended| *has_ended).count();
    Ok(vec![
        ("until all 200 jobs are back, s", Some(5.0), took),
        ("jobs that failed", Some(0.0), failed as f64),
    ])
}

pub fn measure(cases: &Cases, program: &Path) -> anyhow::Result<()> {
    cases.case("delayed-5-ms", || delayed(program))?;
    cases.case("cut-off", || cut_off(program))?;
    cases.case("takeover/restart", || takeover(program, Signal::KILL, false))?;
    cases.case("takeover/killed", || takeover(program, Signal::KILL, true))?;
    cases.case("takeover/frozen", || takeover(program, Signal::STOP, true))
}
