//! Tells from a log's mount table whether a file is on storage that nodes share.

/// Types of file system on a node's own disks.
const DISKS: [&str; 11] =
    ["ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "jfs", "reiserfs", "vfat", "exfat"];
/// Those in its memory or in its system image.
const MEMORY: [&str; 9] =
    ["tmpfs", "ramfs", "devtmpfs", "rootfs", "overlay", "overlayfs", "aufs", "squashfs", "erofs"];
/// A table with none of these is of a machine with no shared storage. Each may have a suffix.
const NETWORK: [&str; 14] = [
    "lustre",
    "gpfs",
    "nfs",
    "dvs",
    "beegfs",
    "ceph",
    "panfs",
    "wekafs",
    "pvfs",
    "cifs",
    "smb",
    "dwfs",
    "fuse.daos",
    "fuse.gluster",
];
/// Darshan leaves tmpfs out of the table, so these are a node's own unless it lists them.
const TEMPORARY: [&str; 7] = ["/tmp", "/var/tmp", "/dev", "/run", "/proc", "/sys", "/local"];
/// Darshan drops entries that find no room, and none is longer than this.
const LONGEST_ENTRY: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    Shared,
    /// Darshan does not follow links, and its table may be incomplete.
    Unknown,
    /// By the table, though a link could lead from there to shared storage.
    RootDisk,
    /// The standard streams too.
    Local,
}

impl Storage {
    /// Whether scenarios have its bytes.
    pub fn counts(self) -> bool {
        matches!(self, Self::Shared | Self::Unknown)
    }

    /// For a log that has much of its I/O there.
    pub fn remark(self) -> Option<&'static str> {
        match self {
            Self::Shared => None,
            Self::Unknown => Some(
                "its mount table does not say where much of its I/O went, as when a path goes \
                 through a link; scenarios count that I/O as shared",
            ),
            Self::RootDisk => Some(
                "by its mount table much of its I/O went to a node's root disk, and scenarios \
                 leave it out; that is wrong if its paths are links to shared storage",
            ),
            Self::Local => Some(
                "much of its I/O went to a node's own storage or to the standard streams, and \
                 scenarios leave it out",
            ),
        }
    }
}

pub struct Mounts {
    /// Mount points other than the root, the longest first.
    points: Vec<(String, Storage)>,
    root: Storage,
}

fn is_under(path: &[u8], folder: &str) -> bool {
    path.strip_prefix(folder.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

impl Mounts {
    /// The text is a command line and then lines of a type, a tab and a path, with `room` bytes to spare.
    pub fn of(text: &[u8], room: usize) -> Self {
        let text = String::from_utf8_lossy(text);
        let entries = text.lines().skip(1).filter_map(|line| line.split_once('\t'));
        // Of two on one point, the later hides the earlier.
        let mut entries = Vec::from_iter(entries.filter(|(_, point)| point.starts_with('/')));
        entries.reverse();
        let is_network = |kind: &str| NETWORK.iter().any(|it| kind.starts_with(it));
        let is_local = |kind: &str| DISKS.contains(&kind) || MEMORY.contains(&kind);
        let root = match entries.iter().find(|(_, point)| *point == "/") {
            Some((kind, _)) if is_network(kind) => Storage::Shared,
            Some((kind, _)) if room > LONGEST_ENTRY && DISKS.contains(kind) => {
                let has_network = entries.iter().any(|(kind, _)| is_network(kind));
                if has_network { Storage::RootDisk } else { Storage::Local }
            }
            // A node that runs from an image keeps no files there, only links.
            _ => Storage::Unknown,
        };
        let listed = entries.iter().map(|(kind, point)| {
            let storage = if is_local(kind) { Storage::Local } else { Storage::Shared };
            (point.trim_end_matches('/').to_owned(), storage)
        });
        let temporary = TEMPORARY.map(|point| (point.to_owned(), Storage::Local));
        let mut points = Vec::from_iter(listed.filter(|it| !it.0.is_empty()).chain(temporary));
        points.sort_by_key(|(point, _)| std::cmp::Reverse(point.len()));
        Self { points, root }
    }

    pub fn storage(&self, name: &[u8]) -> Storage {
        match name {
            b"<STDIN>" | b"<STDOUT>" | b"<STDERR>" => Storage::Local,
            [b'/', ..] => self
                .points
                .iter()
                .find(|(point, _)| is_under(name, point))
                .map_or(self.root, |it| it.1),
            _ => Storage::Unknown,
        }
    }
}
