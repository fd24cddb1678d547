use super::*;

const MIB: u64 = 1 << 20;

/// A cache on a link of 100 MiB/s, in virtual time.
struct Rig {
    cache: Cache<&'static str>,
    now: Seconds,
    answered: HashMap<&'static str, Seconds>,
}

impl Rig {
    fn new(cache: u64, commit: f64) -> Self {
        let options = TestbedOptions {
            cache: cache.into(),
            commit: Seconds(commit),
            ..TestbedOptions::new(Rate(100.0 * MIB as f64))
        };
        Self { cache: Cache::new(&options), now: Seconds::ZERO, answered: HashMap::new() }
    }

    fn write(&mut self, file: u64, bytes: u64, name: &'static str) {
        self.cache.write(self.now, file, bytes, name);
    }

    fn wait(&mut self, file: u64, wait: Wait, name: &'static str) {
        self.cache.wait(self.now, file, wait, name);
    }

    /// Lets time pass until this request has been answered, and returns when that was.
    fn until(&mut self, name: &str) -> f64 {
        loop {
            let answers = self.cache.answers(self.now);
            self.answered.extend(answers.into_iter().map(|name| (name, self.now)));
            match self.answered.remove(name) {
                Some(time) => return time.0,
                None => self.now = self.cache.deadline().expect("it is never answered"),
            }
        }
    }

    /// Writes 4 MiB and syncs, 25 times over, with a pause before each call.
    fn write_and_sync(&mut self, pause: f64) -> f64 {
        for _ in 0..25 {
            for _ in 0..4 {
                self.now += Seconds(pause);
                self.write(1, MIB, "write");
                self.until("write");
            }
            self.now += Seconds(pause);
            self.wait(1, Wait::Sync, "sync");
            self.until("sync");
        }
        self.now.0
    }
}

#[track_caller]
fn assert_near(time: f64, expected: f64) {
    assert!((time - expected).abs() <= 2.0 * SLICE.0, "{time} s is not {expected} s");
}

#[test]
fn a_write_that_fits_is_answered_at_once_and_drains_from_then() {
    let mut rig = Rig::new(100 * MIB, 0.0);
    rig.write(1, 50 * MIB, "write");
    assert_eq!(rig.until("write"), 0.0);
    rig.now = Seconds(0.3);
    assert_near(rig.cache.backlog(rig.now, 1) as f64 / (100 * MIB) as f64, 0.2);
    rig.wait(1, Wait::Close, "close");
    assert_near(rig.until("close"), 0.5);
    assert!(rig.cache.files.is_empty() && rig.cache.deadline().is_none());
    assert_eq!(rig.cache.room, 100 * MIB);
}

#[test]
fn room_is_given_in_order_of_arrival() {
    let mut rig = Rig::new(50 * MIB, 0.0);
    rig.write(1, 50 * MIB, "fills");
    rig.write(1, 20 * MIB, "large");
    rig.write(2, MIB, "small");
    assert_near(rig.until("large"), 0.2);
    assert_near(rig.until("small"), 0.21);
}

#[test]
fn writes_of_nothing_and_of_more_than_the_cache_get_through() {
    let mut rig = Rig::new(1000, 0.0);
    rig.write(1, 10 * MIB, "large");
    rig.write(2, 0, "empty");
    rig.wait(1, Wait::Sync, "sync");
    assert_eq!(rig.until("empty"), 0.0);
    assert_near(rig.until("large"), 0.1);
    assert_near(rig.until("sync"), 0.1);
}

#[test]
fn files_and_reads_share_the_link_equally() {
    let mut rig = Rig::new(200 * MIB, 0.0);
    rig.write(1, 100 * MIB, "big");
    rig.write(2, 10 * MIB, "small");
    rig.cache.read(rig.now, 5 * MIB, "read");
    rig.wait(1, Wait::Sync, "big sync");
    rig.wait(2, Wait::Sync, "small sync");
    assert_near(rig.until("read"), 0.15);
    assert_near(rig.until("small sync"), 0.25);
    assert_near(rig.until("big sync"), 1.15);
}

#[test]
fn a_sync_waits_neither_for_later_writes_nor_for_other_files() {
    let mut rig = Rig::new(200 * MIB, 0.0);
    rig.write(1, 10 * MIB, "before");
    rig.wait(1, Wait::Sync, "sync");
    rig.write(1, 90 * MIB, "after");
    rig.wait(2, Wait::Sync, "clean");
    assert_eq!(rig.until("clean"), 0.0);
    assert_near(rig.until("sync"), 0.1);
}

#[test]
fn only_a_sync_waits_for_the_commit() {
    let mut rig = Rig::new(100 * MIB, 0.25);
    rig.write(1, 10 * MIB, "write");
    rig.wait(1, Wait::Sync, "sync");
    rig.wait(1, Wait::Close, "close");
    rig.wait(2, Wait::Sync, "clean");
    assert_near(rig.until("close"), 0.1);
    assert_near(rig.until("clean"), 0.25);
    assert_near(rig.until("sync"), 0.35);
}

#[test]
fn a_writer_that_syncs_often_gets_the_whole_bandwidth_but_pays_for_its_commits() {
    assert_near(Rig::new(100 * MIB, 0.0).write_and_sync(0.003), 0.003 + 1.0);
    assert_near(Rig::new(100 * MIB, 0.01).write_and_sync(0.003), 0.003 + 1.0 + 25.0 * 0.01);
}

#[test]
fn a_long_pause_earns_nothing_and_a_late_call_loses_nothing() {
    let mut rig = Rig::new(100 * MIB, 0.0);
    rig.write(1, MIB, "first");
    rig.now = Seconds(5.0);
    rig.write(1, 100 * MIB, "second");
    rig.now = Seconds(5.9);
    rig.wait(1, Wait::Close, "close");
    assert_near(rig.until("close"), 6.0);
}
