//! How a drainer keeps in step with those of its job's other nodes.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use ebbtide_core::Seconds;
use rustix::io::Errno;

use super::Buffer;
use super::requests::WAITS_FOR;
use crate::backlog::{Entry, Record, Ticket};
use crate::board::{Board, Mood, root_above};
use crate::messages::Answer;

/// A node that is silent for this long is given up. `recover` does not wait so long, since it can be run again.
const SILENCE: Seconds = Seconds(45.0);
const SILENCE_IN_RECOVERY: Seconds = Seconds(8.0);

impl Buffer {
    pub(super) fn is_wide(&self) -> bool {
        self.memory.is_wide.load(SeqCst) != 0
    }

    /// The index of the board for a real directory, freshly listed. None if the job is on one node, or nothing
    /// can be absorbed there.
    pub(super) fn board_for(
        &mut self,
        now: Seconds,
        since: Seconds,
        dir: &Path,
    ) -> io::Result<Option<usize>> {
        let Some(device) = self.is_wide().then(|| dir.metadata().ok()).flatten().map(|it| it.dev())
        else {
            return Ok(None);
        };
        if let Some(index) =
            self.boards.iter().position(|it| it.device == device && dir.starts_with(&it.root))
        {
            return self.boards[index].look(now, since).map(|()| Some(index));
        }
        let Some(root) = self.is_on_storage(dir, device).then(|| root_above(dir, device)).flatten()
        else {
            return Ok(None);
        };
        let mut board = Board::new(root.clone(), &self.header)?;
        if self.record(Record::Joined(root)).and_then(|()| board.look(now, since)).is_err() {
            return Ok(None);
        }
        self.boards.push(board);
        Ok(Some(self.boards.len() - 1))
    }

    pub(super) fn is_shared(&self, path: &Path) -> bool {
        self.boards.iter().any(|board| path.starts_with(&board.root) && board.is_shared(path))
    }

    pub(super) fn is_pressed_by_others(&self, now: Seconds) -> bool {
        self.boards.iter().any(|board| board.is_pressed_by_others(now))
    }

    /// For an entry at the back, whose real directory is `dir`.
    pub(super) fn new_ticket(
        &mut self,
        now: Seconds,
        entry: &Entry,
        dir: &Path,
    ) -> io::Result<Option<Ticket>> {
        if !self.is_wide() {
            return Ok(None);
        }
        let index = self.board_for(now, now, dir)?.ok_or(Errno::ACCESS)?;
        let own = self.backlog.highest_ticket(self.pending());
        let number = own.max(self.boards[index].highest()) + 1;
        self.boards[index].take_ticket(now, entry, number).map(Some)
    }

    /// An open file keeps its first ticket while it moves back, and is given the right one as it comes to rest. If
    /// the program has just closed or synced it, that is behind all that other nodes have queued.
    pub(super) fn renew_ticket(
        &mut self,
        now: Seconds,
        id: u64,
        is_announced: bool,
    ) -> io::Result<()> {
        let index = self.backlog.position(id).expect("it is pending");
        let entry = self.backlog.entries[index].clone();
        let Some(old) = entry.ticket.clone() else { return Ok(()) };
        let mut number = self.backlog.highest_ticket(index + 1);
        let is_fresh = is_announced && !self.is_relied_on(id);
        let board = self.boards.iter_mut().find(|board| board.root == old.root).ok_or(Errno::IO)?;
        if is_fresh {
            board.look(now, now)?;
            number = number.max(board.highest() + 1);
        }
        if number > old.number {
            let ticket = board.take_ticket(now, &entry, number)?;
            self.record(Record::Ticketed { id, ticket })?;
            self.drop_ticket(&old);
        }
        Ok(())
    }

    pub(super) fn drop_ticket(&mut self, ticket: &Ticket) {
        for board in self.boards.iter_mut().filter(|board| board.root == ticket.root) {
            board.remove(&ticket.marker);
            board.own.remove(&ticket.marker);
        }
    }

    /// Why the tickets of a node on a board may never go.
    pub(super) fn despair(&self, now: Seconds, board: usize, node: &str) -> Option<String> {
        self.boards[board].despair(
            now,
            node,
            if self.circumstances.is_recovery { SILENCE_IN_RECOVERY } else { SILENCE },
        )
    }

    /// For a call that has to wait for another node.
    pub(super) fn await_node(&mut self, now: Seconds, board: usize, node: &str) -> Answer {
        self.presses_until = now + WAITS_FOR;
        let Some(cause) = self.despair(now, board, node) else { return Answer::Wait };
        self.fail(now, cause, &Errno::IO.into(), None);
        Answer::Failed(Errno::IO)
    }

    /// Whether no other node has an earlier change. It is an error if one has, and will not land it.
    pub(super) fn is_first(&self, now: Seconds, entry: &Entry) -> io::Result<bool> {
        let Some(ticket) = &entry.ticket else { return Ok(true) };
        let index =
            self.boards.iter().position(|board| board.root == ticket.root).ok_or(Errno::IO)?;
        let board = &self.boards[index];
        if !board.own.contains(&ticket.marker) && !self.circumstances.forces {
            return Err(io::Error::other("a later run with the same key has taken over"));
        }
        let mut earlier = board.others.iter().filter(|it| it.number < ticket.number).peekable();
        let is_first = earlier.peek().is_none();
        earlier
            .find_map(|it| self.despair(now, index, &it.node))
            .map_or(Ok(is_first), |cause| Err(io::Error::other(cause)))
    }

    /// Lists the boards, gives a sign of life, and removes the tickets that a crash has left.
    pub(super) fn visit_boards(&mut self, now: Seconds) -> io::Result<()> {
        let is_own_trouble = self.loss.is_some()
            || self.trouble.as_ref().is_some_and(|it| it.error != Errno::IO || it.copy.is_some());
        let mood = if is_own_trouble {
            Mood::Failed
        } else if now < self.presses_until {
            Mood::Pressed
        } else {
            Mood::Calm
        };
        let tickets = BTreeSet::from_iter(
            self.backlog.entries.iter().flat_map(|it| &it.ticket).map(|it| &it.marker),
        );
        let is_awaited = !tickets.is_empty() || mood != Mood::Calm;
        for board in &mut self.boards {
            board.beat(now, mood, is_awaited)?;
            if is_awaited || !board.own.is_empty() {
                board.look(now, Seconds(-1.0))?;
                board.own.iter().filter(|it| !tickets.contains(it)).for_each(|it| board.remove(it));
                if !self.circumstances.is_recovery {
                    board.clear_earlier_runs(now);
                }
            }
        }
        Ok(())
    }
}
