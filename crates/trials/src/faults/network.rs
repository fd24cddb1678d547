//! Connections whose frames arrive in order, or late, twice or never.
//!
//! They are streams, so nothing arrives after a lost frame. Neither end is told until the loss is over.

use std::collections::VecDeque;

use ebbtide_core::Seconds;
use ebbtide_sim::Random;

use super::script::{DAEMONS, chance};

#[derive(Clone)]
pub enum Packet {
    Open,
    Frame(Vec<u8>),
    Close,
}

/// What befalls a node's traffic at present.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub lost: f64,
    pub repeated: f64,
    pub delay: Seconds,
    /// Frames wait until the partition ends.
    pub is_cut: [bool; DAEMONS],
}

#[derive(Default)]
pub struct Pipe {
    packets: VecDeque<(Seconds, Packet)>,
    has_gap: bool,
}

pub struct Connection {
    pub node: usize,
    pub daemon: usize,
    pub up: Pipe,
    pub down: Pipe,
}

pub struct Network {
    pub connections: Vec<Connection>,
    /// For each node.
    pub weather: Vec<Weather>,
    random: Random,
}

impl Pipe {
    pub fn take(&mut self, now: Seconds) -> Option<Packet> {
        self.packets.front().filter(|(due, _)| *due <= now)?;
        self.packets.pop_front().map(|(_, packet)| packet)
    }
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            connections: Vec::new(),
            weather: Vec::new(),
            random: Random::new(seed, "network", ""),
        }
    }

    pub fn open(&mut self, now: Seconds, node: usize, daemon: usize) -> usize {
        self.connections.push(Connection {
            node,
            daemon,
            up: Pipe::default(),
            down: Pipe::default(),
        });
        self.send(now, self.connections.len() - 1, Way::Up, Packet::Open);
        self.connections.len() - 1
    }

    pub fn is_cut(&self, id: usize) -> bool {
        let Connection { node, daemon, .. } = self.connections[id];
        self.weather[node].is_cut[daemon]
    }

    pub fn send(&mut self, now: Seconds, id: usize, way: Way, packet: Packet) {
        let connection = &mut self.connections[id];
        let weather = self.weather[connection.node];
        let is_frame = matches!(packet, Packet::Frame(_));
        let mut happens = |share| is_frame && share > 0.0 && chance(&mut self.random, share);
        let (is_lost, copies) = (happens(weather.lost), 1 + usize::from(happens(weather.repeated)));
        let due = now + weather.delay * self.random.between(0.0, 1.0);
        let pipe = if way == Way::Up { &mut connection.up } else { &mut connection.down };
        pipe.has_gap |= is_lost;
        if !pipe.has_gap {
            pipe.packets.extend(std::iter::repeat_n((due, packet), copies));
        }
    }

    /// Resets the connections that have lost a frame, where packets get through again.
    pub fn find_gaps(&mut self, now: Seconds) {
        for id in 0..self.connections.len() {
            let Connection { node, up, down, .. } = &self.connections[id];
            if (up.has_gap || down.has_gap) && self.weather[*node].lost == 0.0 {
                self.reset(now, id);
            }
        }
    }

    /// Both ends hear of it, and what was on its way is lost.
    pub fn reset(&mut self, now: Seconds, id: usize) {
        let Connection { up, down, .. } = &mut self.connections[id];
        for pipe in [up, down] {
            *pipe = Pipe { packets: [(now, Packet::Close)].into(), has_gap: false };
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Up,
    Down,
}
