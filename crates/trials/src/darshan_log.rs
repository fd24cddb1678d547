//! Writes Darshan logs, field by field as Darshan's headers declare them.

use std::io::Write;

#[derive(Clone)]
pub struct Log {
    pub minor: u32,
    pub is_big_endian: bool,
    /// zlib, bzip2, or none.
    pub compression: u8,
    pub id: u64,
    pub start: u64,
    pub length: u64,
    /// Of POSIX, MPI-IO, STDIO and DXT.
    pub versions: [u32; 4],
    /// From and to when, and how many bytes.
    pub writes: Vec<(f64, f64, u64)>,
    /// Counters of a further POSIX record, of all processes: each one's index and its bits.
    pub shared_file: Vec<(usize, u64)>,
    /// Of the file that is written. `/scratch` is on Lustre, but for `/scratch/ssd`.
    pub path: &'static str,
    pub has_dxt: bool,
    pub has_heatmap: bool,
    pub is_partial: bool,
}

const MOUNTS: &str = "\next4\t/\nlustre\t/scratch\nxfs\t/scratch/ssd";
/// The id of the file that is written.
const WRITTEN: u64 = 9;
pub const READ: u64 = 7000;
pub const STDIO: [u64; 2] = [11, 13];

impl Default for Log {
    /// Four processes, that write 1 GB for 2 s of every 20.
    fn default() -> Self {
        let writes =
            (0..8).map(|it| 15.0 + 20.0 * f64::from(it)).map(|at| (at, at + 2.0, 1_000_000_000));
        Self {
            minor: 41,
            is_big_endian: false,
            compression: 0,
            id: 77,
            start: 1_700_000_000,
            length: 160,
            versions: [4, 3, 2, 1],
            writes: writes.collect(),
            shared_file: Vec::new(),
            path: "/scratch/out",
            has_dxt: false,
            has_heatmap: false,
            is_partial: false,
        }
    }
}

impl Log {
    fn words(&self, words: &[u64]) -> Vec<u8> {
        let bytes =
            |word: &u64| if self.is_big_endian { word.to_be_bytes() } else { word.to_le_bytes() };
        words.iter().flat_map(bytes).collect()
    }

    fn half(&self, value: u32) -> [u8; 4] {
        if self.is_big_endian { value.to_be_bytes() } else { value.to_le_bytes() }
    }

    pub fn pack(&self, bytes: &[u8]) -> Vec<u8> {
        match self.compression {
            0 => {
                let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
                packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
            }
            1 => {
                let mut packer = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
                packer.write_all(bytes).and_then(|()| packer.finish()).unwrap()
            }
            _ => bytes.into(),
        }
    }

    /// The counters that are not named hold −1.
    fn record(
        &self,
        id: u64,
        size: usize,
        counters: impl IntoIterator<Item = (usize, u64)>,
    ) -> Vec<u8> {
        let mut words = vec![u64::MAX; size / 8];
        words[0] = id;
        counters.into_iter().for_each(|(index, value)| words[2 + index] = value);
        self.pack(&self.words(&words))
    }

    fn modules(&self) -> Vec<(usize, u32, Vec<u8>)> {
        let [posix, mpiio, stdio, dxt] = self.versions;
        let shift = [0, 1, 2][usize::from(self.minor < 41) + usize::from(self.minor < 20)];
        let written: u64 = self.writes.iter().map(|it| it.2).sum();
        let (size, at) = [(680, 13), (648, 9), (664, 9), (704, 14)][(posix as usize - 1).min(3)];
        let files = [
            self.record(1, size, [(at, READ), (at + 1, 0)]),
            self.record(WRITTEN, size, [(at, 0), (at + 1, written)]),
            self.record(2, size, self.shared_file.clone()),
        ];
        let stream = stdio as usize - 1;
        let mut modules = vec![
            (1, posix, files.concat()),
            (2, mpiio, self.record(3, if mpiio < 3 { 544 } else { 560 }, [(14, 1), (15, 2)])),
            (3, 1, self.pack(b"a module that is skipped")),
            (
                9 - shift,
                stdio,
                self.record(4, 240 + 8 * stream, [(6 + stream, STDIO[0]), (5 + stream, STDIO[1])]),
            ),
        ];
        if self.has_dxt {
            let mut words = [&[WRITTEN][..], &[0; 10], &[self.writes.len() as u64, 0]].concat();
            for (from, to, bytes) in &self.writes {
                words.extend(
                    [0, *bytes, from.to_bits(), to.to_bits()]
                        .into_iter()
                        .chain((dxt > 1).then_some(9)),
                );
            }
            modules.push((10 - shift, dxt, self.pack(&self.words(&words))));
        }
        if self.has_heatmap {
            let mut bins = vec![0; 2 * self.length as usize];
            self.writes.iter().for_each(|(from, _, bytes)| bins[*from as usize] += bytes);
            let map = |id, bins: &[u64]| {
                self.pack(
                    &self.words(&[&[id, 0, 1f64.to_bits(), self.length, 0, 0], bins].concat()),
                )
            };
            modules.push((
                15 - shift,
                1,
                [map(5, &bins), map(6, &vec![1 << 40; bins.len()])].concat(),
            ));
        }
        modules
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.with(self.modules())
    }

    /// Each module is a slot, a version and packed records.
    pub fn with(&self, modules: Vec<(usize, u32, Vec<u8>)>) -> Vec<u8> {
        let (is_new, end) = (self.minor >= 41, self.start + self.length);
        let (size, slots) = if is_new { (1328, 64) } else { (360, 16) };
        let times = if is_new { vec![self.start, 0, end, 0] } else { vec![self.start, end - 1] };
        let job = [
            self.words(&[&[1234][..], &times, &[4, self.id]].concat()),
            vec![0; 1024],
            format!("/home/secret/solver -v{MOUNTS}").into(),
        ];
        let names = [(5, "heatmap:POSIX"), (6, "heatmap:MPIIO"), (WRITTEN, self.path)];
        let names = names.map(|(id, name)| match self.minor {
            0 => [&self.words(&[id])[..], &self.half(name.len() as u32), name.as_bytes()].concat(),
            _ => [&self.words(&[id]), name.as_bytes(), &[0]].concat(),
        });
        let (mut body, mut map, mut versions) =
            (self.pack(&job.concat()), vec![0; 2 + 2 * slots], vec![0; slots]);
        let mut place = |index: usize, bytes: &[u8]| {
            map[2 * index..][..2]
                .copy_from_slice(&[(size + body.len()) as u64, bytes.len() as u64]);
            body.extend(bytes);
        };
        place(0, &self.pack(&names.concat()));
        for (slot, version, bytes) in modules {
            place(slot + 1, &bytes);
            versions[slot] = version;
        }
        let flags = u32::from(self.is_partial) << 1;
        let flags = if is_new {
            [vec![0; 4], self.words(&[flags.into()])].concat()
        } else {
            self.half(flags).into()
        };
        let versions = Vec::from_iter(versions.into_iter().flat_map(|it| self.half(it)));
        let version = format!("3.{:02}\0\0\0\0", self.minor).into();
        [
            version,
            self.words(&[6_567_223]),
            vec![self.compression, 0, 0, 0],
            flags,
            self.words(&map),
            versions,
            body,
        ]
        .concat()
    }
}
