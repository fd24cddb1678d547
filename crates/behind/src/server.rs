//! The drainer's process: a socket, a thread for each call that is put to it, and threads for its chores.
//!
//! It lives for as long as any of the job's `run`s on this node, and then until all has landed or cannot.

use std::ffi::{CString, c_char, c_int};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::Duration;

use ebbtide_core::Seconds;
use ebbtide_host::{JOB_VARIABLE, dirs, now, procfs as own, slurm};
use ebbtide_native::behind::*;
use ebbtide_native::layout::{
    Job, MISSED_MPI, MISSED_SLURM, STEP_BETWEEN, STEP_NONE, STEP_WORKING,
};
use ebbtide_native::{BehindMemory, JobMemory};
use rustix::io::Errno;
use rustix::net::{SocketAddrUnix, SocketFlags, sockopt};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::buffer::{Buffer, MEMBERS, put};
use crate::chore::Chore;
use crate::messages::{self, Answer, Request, receive_request, send_answer, socket_of};
use crate::settings::{Settings, local_root};

const TICK: Duration = Duration::from_millis(20);
const AT_REST: Duration = Duration::from_millis(500);
/// For the `run`s to call, after it has been started.
const MEMBERS_COME_WITHIN: Seconds = Seconds(5.0);
/// A process that is stopped in the middle of a `chmod` or an `open` holds the backlog up for no longer than this.
const LONGEST_CHANGE: Duration = Duration::from_secs(5);
/// A smaller drain takes no turn.
const LEAST_ANNOUNCED: u64 = 1 << 20;

struct State {
    buffer: Buffer,
    members: usize,
    /// Since when there has been none.
    alone_since: Seconds,
    is_closed: bool,
    has_news: bool,
}

struct Drainer {
    state: Mutex<State>,
    /// For the thread that ticks, and for the calls that wait.
    news: Condvar,
    ticked: Condvar,
}

/// The memory of the last drainer, if the job that it served is still there.
fn inherited(place: &Path) -> Option<(BehindMemory, PathBuf)> {
    let memory = BehindMemory::open(place).ok().filter(|it| it.is_over.load(SeqCst) == 0)?;
    let dir = memory.local_dir();
    fs::File::open(dir.join(MEMBERS)).ok()?.try_lock().is_err().then_some((memory, dir))
}

fn take_over(place: &Path, settings: Settings) -> anyhow::Result<Buffer> {
    if let Some((memory, dir)) = inherited(place) {
        return Buffer::resume(now(), &dir, memory);
    }
    let _ = fs::remove_file(place);
    let (root, memory) = (local_root(settings.local.as_deref())?, BehindMemory::create(place)?);
    put(&memory.socket, socket_of(place).as_os_str().as_encoded_bytes());
    Buffer::create(now(), &root, settings, &slurm::node_name(), memory)
        .inspect_err(|_| drop(fs::remove_file(place)))
}

/// `place` is where the job's processes on this node look for it. Its standard input holds the lock on that.
pub fn serve(place: &Path, settings: Settings) -> anyhow::Result<()> {
    own::detach();
    let limit = getrlimit(Resource::Nofile);
    let _ =
        setrlimit(Resource::Nofile, rustix::process::Rlimit { current: limit.maximum, ..limit });
    let buffer = take_over(place, settings)?;
    let _ = std::env::set_current_dir("/");
    let (listener, _) = (messages::socket()?, fs::remove_file(socket_of(place)));
    rustix::net::bind(&listener, &SocketAddrUnix::new(socket_of(place))?)?;
    rustix::net::listen(&listener, 4096)?;
    let state = State {
        buffer,
        members: 0,
        alone_since: now() + MEMBERS_COME_WITHIN,
        is_closed: false,
        has_news: false,
    };
    let drainer =
        Arc::new(Drainer { state: state.into(), news: Condvar::new(), ticked: Condvar::new() });
    let (accepting, watching) = (drainer.clone(), drainer.clone());
    thread::Builder::new().spawn(move || accepting.accept(&listener))?;
    if slurm::job_id().is_some() {
        let tell = move |at| watching.lock().buffer.circumstances.ends_at = Some(at);
        thread::Builder::new()
            .spawn(move || ebbtide_host::time_limit::watch(&mpsc::channel().1, tell))?;
    }
    drainer.work()?;
    [place.into(), socket_of(place), place.with_extension("lock")]
        .iter()
        .for_each(|path: &PathBuf| drop(fs::remove_file(path)));
    Ok(())
}

/// Whether the process finds the same files at the same paths, and its umask.
fn examine(line: &OwnedFd, request: &mut Request) {
    let pid = sockopt::socket_peercred(line).map_or(0, |peer| peer.pid.as_raw_nonzero().get());
    let view = |pid: &str| {
        ["ns/mnt", "root"]
            .map(|link| rustix::fs::readlink(format!("/proc/{pid}/{link}"), Vec::new()).ok())
    };
    request.is_foreign = view(&pid.to_string()) != view("self");
    // A directory can be too deep to have a path.
    request.is_foreign |= request
        .paths
        .iter()
        .flat_map(|it| &it.1)
        .any(|dir| fs::read_link(crate::local::path_of(dir)).is_err());
    if matches!(request.question.kind, ASK_OPEN | ASK_MKDIR) {
        let umask = own::process(pid as u32).and_then(|it| it.status().ok()?.umask);
        (request.umask, request.is_foreign) =
            (umask.unwrap_or(0o077), request.is_foreign || umask.is_none());
    }
}

impl Drainer {
    /// A panic ends the process, so that the next drainer starts from the journal.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|_| std::process::abort())
    }

    fn wait<'a>(
        on: &Condvar,
        state: MutexGuard<'a, State>,
        time: Duration,
    ) -> MutexGuard<'a, State> {
        on.wait_timeout(state, time).unwrap_or_else(|_| std::process::abort()).0
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        state.has_news = true;
        self.news.notify_one();
    }

    fn accept(self: Arc<Self>, listener: &OwnedFd) {
        loop {
            let (line, drainer) =
                (rustix::net::accept_with(listener, SocketFlags::CLOEXEC), self.clone());
            let is_own = |line: &OwnedFd| {
                sockopt::socket_peercred(line).is_ok_and(|it| it.uid == rustix::process::geteuid())
            };
            let attend = |line| thread::Builder::new().spawn(move || drainer.attend(&line)).ok();
            if line.ok().filter(is_own).and_then(attend).is_none() {
                thread::sleep(TICK);
            }
        }
    }

    fn attend(&self, line: &OwnedFd) -> Option<()> {
        let mut request = receive_request(line)?;
        if request.question.kind == ASK_JOIN {
            return self.attend_member(line);
        }
        examine(line, &mut request);
        let (answer, mut state) = self.answer(&mut request)?;
        let is_changing = matches!(request.question.kind, ASK_CHANGE | ASK_OPEN)
            && matches!(answer, Answer::Elsewhere(_));
        state.buffer.circumstances.changers += usize::from(is_changing);
        let has_failed = request.question.kind == ASK_WAIT && matches!(answer, Answer::Failed(_));
        let text =
            if has_failed { state.buffer.account(true).failure.join("\n") } else { String::new() };
        drop((state, request));
        let _ = send_answer(line, &answer, &text);
        drop(answer);
        if is_changing {
            let _ = sockopt::set_socket_timeout(line, sockopt::Timeout::Recv, Some(LONGEST_CHANGE));
            receive_request(line);
            self.change(|state| state.buffer.circumstances.changers -= 1);
        }
        Some(())
    }

    /// None if the drainer has closed meanwhile.
    fn answer(&self, request: &mut Request) -> Option<(Answer, MutexGuard<'_, State>)> {
        let (mut state, mut is_first) = (self.lock(), true);
        while !state.is_closed {
            let is_ours = request.question.token == state.buffer.token();
            let answer = if is_ours {
                state.buffer.answer(now(), request)
            } else {
                Answer::Failed(Errno::IO)
            };
            let is_waiting = matches!(answer, Answer::Wait);
            if (is_waiting && std::mem::take(&mut is_first))
                || matches!(answer, Answer::Done | Answer::Opened(_))
            {
                state.has_news = true;
                self.news.notify_one();
            }
            if !is_waiting {
                return Some((answer, state));
            }
            state = Self::wait(&self.ticked, state, TICK);
        }
        None
    }

    /// A `run` that hangs up with no word has been killed.
    fn attend_member(&self, line: &OwnedFd) -> Option<()> {
        let dir = Some(self.lock()).filter(|state| !state.is_closed).map(|mut state| {
            state.members += 1;
            state.buffer.dir().to_string_lossy().into_owned()
        })?;
        let mut end =
            send_answer(line, &Answer::Done, &dir).ok().and_then(|()| receive_request(line));
        if end.as_ref().is_none_or(|it| it.question.flags != 0) {
            self.change(|state| state.buffer.circumstances.failed_at = Some(now()));
        }
        let mut account = end
            .as_mut()
            .and_then(|request| self.answer(request))
            .map(|(answer, mut state)| state.buffer.account(matches!(answer, Answer::Failed(_))));
        self.change(|state| (state.members, state.alone_since) = (state.members - 1, now()));
        // The last to leave is answered once nothing is left, unless something is in no hurry to go.
        let (mut state, until) = (self.lock(), now() + Seconds(1.0));
        while account.is_some() && state.members == 0 && !state.is_closed && now() < until {
            state = Self::wait(&self.ticked, state, TICK);
        }
        let text = serde_json::to_string(&account.take()?).ok()?;
        send_answer(line, &Answer::Done, &text).ok()
    }

    fn work(self: &Arc<Self>) -> std::io::Result<()> {
        let job = dirs::variable(JOB_VARIABLE).and_then(|path| JobMemory::open(&path).ok());
        let (drains, inbox) = mpsc::channel();
        let draining = self.clone();
        thread::Builder::new().spawn(move || draining.drain(&inbox))?;
        let mut state = self.lock();
        loop {
            let (now, since) = (now(), state.alone_since);
            let is_alone = state.members == 0 && now >= since;
            state.buffer.circumstances.absorbs_no_more =
                is_alone || job.as_deref().is_some_and(|job| is_ending(now, job));
            if is_alone {
                state.buffer.answer(
                    now,
                    &mut Request::new(
                        Question { kind: ASK_WAIT, ..Question::default() },
                        ["".as_ref(); 2],
                    ),
                );
            }
            let chores = state.buffer.tick(now);
            job.iter().for_each(|job| tell_agent(now, job, &state.buffer));
            for mut chore in chores {
                let drainer = self.clone();
                match chore.announcement() {
                    Some(_) => drop(drains.send(chore)),
                    None => drop(thread::Builder::new().spawn(move || {
                        chore.run();
                        drainer.change(|state| state.buffer.finish(ebbtide_host::now(), chore));
                    })?),
                }
            }
            if is_alone && (!state.buffer.is_busy() || state.buffer.has_failed_since(Seconds::ZERO))
            {
                state.buffer.close(now);
                state.is_closed = true;
                self.ticked.notify_all();
                // So that the last `run` gets its answer.
                drop(Self::wait(&self.news, state, TICK * 5));
                return Ok(());
            }
            self.ticked.notify_all();
            let pause = if state.buffer.is_busy() || state.members == 0 { TICK } else { AT_REST };
            state = if std::mem::take(&mut state.has_news) {
                state
            } else {
                Self::wait(&self.news, state, pause)
            };
            state.has_news = false;
        }
    }

    /// One thread makes all the drains, and those that follow each other are one phase.
    fn drain(&self, inbox: &mpsc::Receiver<Chore>) {
        let (mut next, mut is_announced) = (inbox.recv().ok(), false);
        while let Some(mut chore) = next {
            let (path, bytes) = chore.announcement().expect("it is a drain");
            is_announced |= bytes >= LEAST_ANNOUNCED;
            if is_announced {
                announce(path, bytes);
            }
            chore.run();
            step(if is_announced { STEP_BETWEEN } else { STEP_NONE });
            self.change(|state| state.buffer.finish(now(), chore));
            next = inbox.recv_timeout(TICK * 5).ok().or_else(|| {
                is_announced = false;
                step(STEP_NONE);
                inbox.recv().ok()
            });
        }
    }
}

fn is_ending(now: Seconds, job: &Job) -> bool {
    now.nanos() < job.unhindered_until.load(SeqCst)
        || job.missed.load(SeqCst) & (MISSED_MPI | MISSED_SLURM) != 0
}

fn tell_agent(now: Seconds, job: &Job, buffer: &Buffer) {
    job.pending_bytes.store(buffer.pending_bytes(), SeqCst);
    job.absorbed_bytes.store(buffer.absorbed_bytes(), SeqCst);
    if buffer.is_draining() {
        job.drain_due_at.store(buffer.due_at(now).max(Seconds::ZERO).nanos(), SeqCst);
        job.drains_until.store((now + Seconds(1.0)).nanos(), SeqCst);
    }
}

/// One of the functions through which `ebbtide.h` reaches the shim, if this process has one.
///
/// # Safety
///
/// `F` must be the function's type.
unsafe fn of_shim<F>(name: &std::ffi::CStr) -> Option<F> {
    // SAFETY: the name ends in a zero, and the caller vouches for the type.
    unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}

fn step(step: u32) {
    // SAFETY: the name ends in the version of its contract, in which it has this type.
    unsafe { of_shim::<extern "C" fn(c_int)>(c"ebbtide_shim_step_1") }
        .inspect(|call| call(step as c_int));
}

/// States the bytes that are to go to a file, and waits for their turn.
fn announce(path: PathBuf, bytes: u64) {
    type Inform = extern "C" fn(c_int, u64, *const c_char);
    type Ask = extern "C" fn(c_int, c_int) -> c_int;
    // SAFETY: the names end in the version of their contract, in which they have these types.
    let calls = unsafe {
        of_shim::<Inform>(c"ebbtide_shim_inform_1").zip(of_shim::<Ask>(c"ebbtide_shim_ask_1"))
    };
    if let Some(((inform, ask), path)) =
        calls.zip(CString::new(path.into_os_string().into_vec()).ok())
    {
        inform(1, bytes, path.as_ptr());
        ask(1, STEP_WORKING as c_int);
    }
}
