//! What the demo stages.

use ebbtide_core::units::MIB;
use ebbtide_core::{Bytes, Rate, Seconds};

/// The most that a scene writes, in seconds of the storage's bandwidth.
pub const MOST_SECONDS: f64 = 5.3;

#[derive(Clone, Copy)]
pub struct Part {
    pub name: &'static str,
    pub processes: u32,
    pub size: Bytes,
    pub delay: Seconds,
    pub writes_behind: bool,
}

pub struct Scene {
    pub number: u8,
    pub title: &'static str,
    pub parts: Vec<Part>,
}

/// `per_second` scales the sizes: it is a second's worth of `bandwidth`, space allowing.
pub fn all(per_second: Bytes, bandwidth: Rate) -> [Scene; 3] {
    let part = |name, processes, seconds: f64, delay: f64| Part {
        name,
        processes,
        size: Bytes((per_second.0 * seconds / MIB).round() * MIB),
        delay: per_second / bandwidth * delay,
        writes_behind: false,
    };
    [
        Scene {
            number: 1,
            title: "A small job starts inside a big job's burst",
            parts: vec![part("big", 8, 4.8, 0.0), part("small", 1, 0.48, 0.5)],
        },
        Scene {
            number: 2,
            title: "Four equal jobs burst at once",
            parts: ["a", "b", "c", "d"].map(|name| part(name, 2, 1.0, 0.0)).to_vec(),
        },
        Scene {
            number: 4,
            title: "Two jobs checkpoint at once, and write behind",
            parts: ["a", "b"]
                .map(|name| Part { writes_behind: true, ..part(name, 1, 1.0, 0.0) })
                .to_vec(),
        },
    ]
}
