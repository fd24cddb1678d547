//! How a Lustre client sends a file: in requests of what size and, by its attribute `lustre.lov`, to which OSTs.

use std::fs;

use ebbtide_core::Bytes;

const PLAIN_1: u32 = 0x0bd1_0bd0;
const PLAIN_3: u32 = 0x0bd3_0bd0;
const CHOSEN: u32 = 0x0bd5_0bd0;
const COMPOSITE: u32 = 0x0bd6_0bd0;
/// Patterns whose data is on the MDT, elsewhere or in an archive.
const WITHOUT_OBJECTS: u64 = 0x100 | 0x400 | 0x8000_0000;
/// Flags of a component.
const STALE: u64 = 0x1;
const PREFERRED: [u64; 2] = [0x2, 0x4];
const INSTANTIATED: u64 = 0x10;
const PARITY: u64 = 0x80;

#[derive(Clone, Copy)]
struct Fields<'a> {
    bytes: &'a [u8],
    is_big_endian: bool,
}

impl<'a> Fields<'a> {
    /// With its magic number, which shows the order of bytes.
    fn of(bytes: &'a [u8]) -> Option<(u32, Self)> {
        let magic = u32::from_le_bytes(*bytes.first_chunk()?);
        let is_big_endian = magic & 0xffff != 0x0bd0;
        Some((
            if is_big_endian { magic.swap_bytes() } else { magic },
            Self { bytes, is_big_endian },
        ))
    }

    fn get(self, at: usize, size: usize) -> Option<u64> {
        let (bytes, add) =
            (self.bytes.get(at..at + size)?.iter(), |sum, byte: &u8| sum << 8 | u64::from(*byte));
        Some(if self.is_big_endian { bytes.fold(0, add) } else { bytes.rev().fold(0, add) })
    }
}

/// That of a full write to an OST of the file system with this name. It is zero if the client does not say.
pub fn request_size(name: &str) -> Bytes {
    let places = ["/sys/fs/lustre/osc", "/proc/fs/lustre/osc"]
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let mut own =
        places.filter(|it| it.file_name().to_string_lossy().starts_with(&format!("{name}-OST")));
    let pages = own.find_map(|it| {
        fs::read_to_string(it.path().join("max_pages_per_rpc")).ok()?.trim().parse::<u32>().ok()
    });
    Bytes(f64::from(pages.unwrap_or(0)) * rustix::param::page_size() as f64)
}

/// The OSTs over which the file is striped around this byte, with one twice if it has two stripes. There are none
/// if that part is not on OSTs or not there yet, or if the layout is of no known kind.
pub fn osts_at(layout: &[u8], offset: u64, writes: bool) -> Vec<u16> {
    let plain = match Fields::of(layout) {
        Some((COMPOSITE, fields)) => component(fields, offset, writes),
        _ => Some(layout),
    };
    plain.and_then(objects).unwrap_or_default()
}

/// Of the mirrors that are up to date, a client takes a preferred one. Without that, the first is a guess.
fn component(fields: Fields<'_>, offset: u64, writes: bool) -> Option<&[u8]> {
    let covering = (0..fields.get(14, 2)? as usize).filter_map(|index| {
        let field = |at: usize, size| fields.get(32 + 48 * index + at, size);
        let (flags, start, size) = (field(4, 4)?, field(24, 4)? as usize, field(28, 4)? as usize);
        let is_usable = flags & (INSTANTIATED | STALE | PARITY) == INSTANTIATED;
        let plain = fields.bytes.get(start..start + size)?;
        (is_usable && (field(8, 8)?..field(16, 8)?).contains(&offset)).then_some((flags, plain))
    });
    Some(covering.min_by_key(|(flags, _)| flags & PREFERRED[usize::from(writes)] == 0)?.1)
}

fn objects(plain: &[u8]) -> Option<Vec<u16>> {
    let (start, fields) = match Fields::of(plain)? {
        (PLAIN_1, fields) => (32, fields),
        (PLAIN_3 | CHOSEN, fields) => (48, fields),
        _ => return None,
    };
    let count = fields
        .get(28, 2)
        .filter(|_| fields.get(4, 4).is_some_and(|it| it & WITHOUT_OBJECTS == 0))?;
    (0..count as usize)
        .map(|index| fields.get(start + 24 * index + 20, 4)?.try_into().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn captured(name: &str) -> Vec<u8> {
        std::fs::read(format!("../ebbtide/tests/fixtures/lustre/{name}.lov")).unwrap()
    }

    #[test]
    fn each_kind_of_layout_gives_the_osts_that_lfs_shows() {
        for (name, offset, osts) in [
            ("one-stripe", 0, &[2][..]),
            ("three-stripes", 9 * MIB, &[1, 2, 3]),
            ("pool", 0, &[3, 1]),
            ("overstriped", 0, &[0, 1, 2, 3, 0, 1]),
            ("progressive-new", 4 * MIB - 1, &[2]),
            ("progressive-new", 4 * MIB, &[]),
            ("progressive-grown", 4 * MIB, &[0, 1]),
            ("progressive-grown", 1 << 50, &[3, 0, 1, 2]),
            ("mirrored", 0, &[3]),
            ("self-extending", 0, &[3]),
            ("self-extending", 64 * MIB, &[]),
            ("data-on-mdt", 0, &[]),
            ("directory-template", 0, &[]),
        ] {
            assert_eq!(osts_at(&captured(name), offset, true), osts, "{name} at {offset}");
        }
    }

    #[test]
    fn a_stale_mirror_is_passed_over_and_a_preferred_one_is_taken() {
        for (entry, flag, writes, osts) in
            [(0, 0x1, true, &[1, 2][..]), (1, 0x2, false, &[1, 2]), (1, 0x2, true, &[3])]
        {
            let mut layout = captured("mirrored");
            layout[32 + 48 * entry + 4] |= flag;
            assert_eq!(osts_at(&layout, 0, writes), osts);
        }
    }

    #[test]
    fn the_other_byte_order_reads_the_same() {
        let mut layout = captured("one-stripe");
        let osts = osts_at(&layout, 0, true);
        [0..4, 4..8, 28..30, 52..56].into_iter().for_each(|field| layout[field].reverse());
        assert_eq!(osts_at(&layout, 0, true), osts);
    }

    #[test]
    fn a_layout_that_is_cut_short_or_scribbled_on_gives_no_more_osts_than_it_has_room_for() {
        let whole = captured("progressive-grown");
        for index in 0..whole.len() {
            assert!(osts_at(&whole[..index], 20 * MIB, true).is_empty());
            let mut layout = whole.clone();
            layout[index] = 0xff;
            assert!(osts_at(&layout, 20 * MIB, true).len() <= whole.len() / 24);
        }
    }
}
