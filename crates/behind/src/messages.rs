//! The shim's questions and the drainer's answers, as they cross a socket.

use std::ffi::OsStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ebbtide_core::Seconds;
use ebbtide_native::behind::*;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

const LONGEST: usize = 1 << 16;

/// One call of the program's. It is put to the buffer again and again until it no longer has to wait.
#[derive(Default)]
pub struct Request {
    pub question: Question,
    /// Each with the directory that it starts from, unless it is absolute.
    pub paths: [(PathBuf, Option<OwnedFd>); 2],
    pub umask: u32,
    /// Its process has other mounts or another root, so its paths mean nothing here.
    pub is_foreign: bool,
    /// When it was first put.
    pub asked_at: Option<Seconds>,
    /// The last place, and the highest ticket on each board, that it is waiting for.
    pub(crate) barrier: Option<(u64, Vec<u64>)>,
    pub(crate) fences: u32,
}

#[derive(Debug)]
pub enum Answer {
    /// The program's own call is to be made.
    Direct,
    Done,
    Failed(Errno),
    Opened(OwnedFd),
    /// The call is to be made on this file.
    Elsewhere(OwnedFd),
    Wait,
}

impl Request {
    pub fn new(question: Question, paths: [&Path; 2]) -> Self {
        Self {
            question,
            paths: paths.map(|path| (path.into(), None)),
            umask: 0o022,
            ..Self::default()
        }
    }
}

pub fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub fn socket_of(memory: &Path) -> PathBuf {
    memory.with_extension("sock")
}

pub fn connect(memory: &Path) -> io::Result<OwnedFd> {
    let line = socket()?;
    net::connect(&line, &SocketAddrUnix::new(socket_of(memory))?)?;
    Ok(line)
}

fn send(line: impl AsFd, bytes: &[u8], fd: Option<&OwnedFd>) -> io::Result<()> {
    let (mut space, fds) = (
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
        Vec::from_iter(fd.map(AsFd::as_fd)),
    );
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        rights.push(SendAncillaryMessage::ScmRights(&fds));
    }
    let bytes = &bytes[..bytes.len().min(LONGEST)];
    Ok(retry_on_intr(|| {
        net::sendmsg(&line, &[IoSlice::new(bytes)], &mut rights, SendFlags::NOSIGNAL)
    })
    .map(drop)?)
}

/// None once the other end has hung up.
fn receive(line: impl AsFd) -> Option<(Vec<u8>, Vec<OwnedFd>)> {
    let (mut bytes, mut space) =
        (vec![0; LONGEST], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        net::recvmsg(
            &line,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut rights,
            RecvFlags::CMSG_CLOEXEC,
        )
    });
    bytes.truncate(received.ok()?.bytes);
    let fds = rights.drain().filter_map(|it| {
        if let RecvAncillaryMessage::ScmRights(fds) = it { Some(fds) } else { None }
    });
    let fds = fds.flatten().collect();
    (!bytes.is_empty()).then_some((bytes, fds))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

pub fn receive_request(line: impl AsFd) -> Option<Request> {
    let (bytes, fds) = receive(line)?;
    let (rest, mut fds) = (&mut &bytes[..], fds.into_iter());
    let [token, id, inode, size] =
        [take(rest)?, take(rest)?, take(rest)?, take(rest)?].map(u64::from_ne_bytes);
    let [kind, flags, mode, is_shared] =
        [take(rest)?, take(rest)?, take(rest)?, take(rest)?].map(u32::from_ne_bytes);
    let mut paths =
        rest.split(|byte| *byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path)));
    let paths = [paths.next()?, paths.next()?].map(|path| {
        let dir = path.is_relative().then(|| fds.next()).flatten();
        (path, dir)
    });
    Some(Request {
        question: Question { token, id, inode, size, kind, flags, mode, is_shared },
        paths,
        ..Request::default()
    })
}

pub fn send_answer(line: impl AsFd, answer: &Answer, text: &str) -> io::Result<()> {
    let (verdict, error, fd) = match answer {
        Answer::Direct | Answer::Wait => (VERDICT_DIRECT, 0, None),
        Answer::Done => (VERDICT_DONE, 0, None),
        Answer::Failed(error) => (VERDICT_FAILED, error.raw_os_error(), None),
        Answer::Opened(fd) => (VERDICT_OPENED, 0, Some(fd)),
        Answer::Elsewhere(fd) => (VERDICT_ELSEWHERE, 0, Some(fd)),
    };
    send(line, &[&verdict.to_ne_bytes(), &error.to_ne_bytes(), text.as_bytes()].concat(), fd)
}

/// For those that have no path.
pub fn send_question(
    line: impl AsFd,
    token: u64,
    kind: u32,
    flags: u32,
    here: Option<&OwnedFd>,
) -> io::Result<()> {
    let (long, short) =
        ([token, 0, 0, 0].map(u64::to_ne_bytes), [kind, flags, 0, 0].map(u32::to_ne_bytes));
    send(line, &[long.as_flattened(), short.as_flattened(), &[0; 2]].concat(), here)
}

/// The text that follows an answer.
pub fn receive_text(line: impl AsFd) -> Option<String> {
    Some(String::from_utf8_lossy(receive(line)?.0.get(size_of::<Response>()..)?).into_owned())
}
