//! Forces on a job whatever an agent might: holds, pieces, write-back and probes, at random.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use ebbtide_native::layout::{self, GATE_LIMITED, GATE_PAUSED};
use ebbtide_native::{JobMemory, monotonic_ns};
use ebbtide_sim::Random;

use crate::support::*;

/// `EBBTIDE_TEST_SEEDS` asks for more than the usual few.
pub fn seeds() -> usize {
    std::env::var("EBBTIDE_TEST_SEEDS").map_or(4, |count| count.parse().unwrap())
}

fn meddle(job: &layout::Job, random: &mut Random) {
    job.lease_until.store(monotonic_ns() + 1_000_000_000, SeqCst);
    for gate in &job.gates {
        let flags = [0, GATE_LIMITED, GATE_LIMITED | GATE_PAUSED];
        gate.flags.store(flags[random.whole(0, 2) as usize], SeqCst);
        gate.budget.store((random.whole(0, 1) * random.whole(0, 8 * MIB)) as i64, SeqCst);
        gate.piece.store(random.whole(1, 2) * MIB, SeqCst);
        gate.wake();
    }
    job.agent_until.store(monotonic_ns() + 1_000_000_000, SeqCst);
    for cache in &job.caches {
        cache.flags.store(random.whole(0, 31) as u32, SeqCst);
        for size in [&cache.chunk, &cache.page_window, &cache.client_window, &cache.probe_at] {
            size.store(random.whole(0, 1) * random.whole(0, 4 * MIB), SeqCst);
        }
    }
}

pub fn meddle_until_end(process: &mut Process, job: &layout::Job, seed: u64) {
    let random = &mut Random::new(seed, "gates", "");
    let deadline = Instant::now() + Duration::from_secs(550);
    while !process.has_ended() {
        assert!(Instant::now() < deadline, "seed {seed} hangs");
        meddle(job, random);
        std::thread::sleep(Duration::from_millis(3));
    }
}

pub fn was_held(job: &layout::Job) -> bool {
    job.thread_counters.iter().any(|thread_counter| thread_counter.waited_ns.load(SeqCst) > 0)
}

impl Site {
    /// Runs a script as a job, with the test's settings on top of its agent's. Also returns whether any
    /// call was held.
    pub fn meddled(&self, script: &str, seed: u64) -> (Outcome, bool) {
        let (name, go) = (self.harness.home().join("memory"), self.harness.home().join("meddling"));
        let _ = [&name, &go].map(std::fs::remove_file);
        let meet =
            "ln -s $EBBTIDE_JOB $AWAY/memory; until [ -e $AWAY/meddling ]; do sleep 0.01; done";
        let mut job = self.start("job", &format!("{meet}\n{script}"));
        until("the job has started", || name.exists());
        let memory = JobMemory::open(&name.read_link().unwrap()).unwrap();
        std::fs::write(go, "").unwrap();
        meddle_until_end(&mut job.process, &memory, seed);
        (job.finish(), was_held(&memory))
    }
}
