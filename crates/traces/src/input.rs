//! Opens logs, plain or compressed, within limits.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use ebbtide_core::text::printable;
use ebbtide_core::toml_file::decode_lossily;

use crate::ReadError;

pub(crate) const LARGEST: u64 = 256 << 20;
/// Data may expand to the first number of bytes, and the second for each compressed byte.
const EXPANSION: (u64, u64) = (32 << 20, 400);

/// A decoder that is stopped once it gives far more than it takes.
pub(crate) struct Bounded<'a> {
    decoder: Box<dyn Read + 'a>,
    taken: std::rc::Rc<std::cell::Cell<u64>>,
    given: u64,
}

/// What a [`Bounded`] decoder reads from.
pub(crate) struct Counted<R>(R, std::rc::Rc<std::cell::Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.set(self.1.get() + *count as u64))
    }
}

impl<'a> Bounded<'a> {
    pub fn new<R: Read>(
        source: R,
        decoder: impl FnOnce(BufReader<Counted<R>>) -> io::Result<Box<dyn Read + 'a>>,
    ) -> io::Result<Self> {
        let taken = std::rc::Rc::default();
        let source = BufReader::with_capacity(1 << 15, Counted(source, std::rc::Rc::clone(&taken)));
        Ok(Self { decoder: decoder(source)?, taken, given: 0 })
    }
}

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)?;
        self.given += count as u64;
        if self.given > EXPANSION.0 + EXPANSION.1 * self.taken.get() {
            let cause = format!("it expands more than {}-fold, as no real log does", EXPANSION.1);
            return Err(io::Error::other(cause));
        }
        Ok(count)
    }
}

pub(crate) fn is_compressed(head: &[u8]) -> bool {
    matches!(
        head,
        [0x1f, 0x8b, ..]
            | [b'B', b'Z', b'h', ..]
            | [0xfd, b'7', b'z', b'X', b'Z', ..]
            | [0x28, 0xb5, 0x2f, 0xfd, ..]
            | [b'P', b'K', 3, 4, ..]
    )
}

/// What a file holds, whatever it is compressed with. A zip archive is unpacked at once, to `most` bytes.
pub(crate) fn open(path: &Path, most: u64) -> io::Result<impl Read + use<>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    Bounded::new(source, |mut source| {
        let head = source.fill_buf()?;
        Ok(match head.first().filter(|_| is_compressed(head)) {
            None => Box::new(source),
            Some(0x1f) => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Some(b'B') => Box::new(bzip2::bufread::MultiBzDecoder::new(source)),
            Some(0xfd) => Box::new(lzma_rust2::XzReader::new(source, true)),
            Some(0x28) => {
                Box::new(ruzstd::decoding::StreamingDecoder::new(source).map_err(io::Error::other)?)
            }
            Some(_) => Box::new(Cursor::new(unzip(source, most)?)),
        })
    })
}

/// Up to `most` bytes of that.
fn unpack(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path, most)?.take(most).read_to_end(&mut bytes).map(|_| bytes)
}

fn unzip(source: impl Read, most: u64) -> io::Result<Vec<u8>> {
    let (mut packed, mut bytes) = (Vec::new(), Vec::new());
    source.take(LARGEST).read_to_end(&mut packed)?;
    let allowed = EXPANSION.0 + EXPANSION.1 * packed.len() as u64;
    let mut archive = zip::ZipArchive::new(Cursor::new(packed))?;
    let is_file = |name: &&str| !name.ends_with('/') && !name.starts_with("__MACOSX");
    let names = Vec::from_iter(archive.file_names().filter(is_file).map(String::from));
    let [name] = &names[..] else {
        return Err(io::Error::other(format!("it holds {} files; unpack it first", names.len())));
    };
    let file = archive.by_name(name)?;
    // An entry's stated size may be false, so it only serves to refuse early.
    if file.size() > allowed {
        return Err(io::Error::other(format!("it expands more than {}-fold", EXPANSION.1)));
    }
    let size = file.size();
    file.take(most.min(size + 1)).read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn name(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        printable(&path.to_string_lossy())
    }
}

/// The start of what a file holds.
pub(crate) fn head(path: &Path) -> Result<Vec<u8>, ReadError> {
    unpack(path, 1 << 16).map_err(|cause| ReadError::new(name(path), explain(&cause)))
}

pub(crate) fn whole(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = unpack(path, LARGEST + 1)?;
    if bytes.len() as u64 > LARGEST {
        return Err(io::Error::other(
            "a file may hold 256 MiB at most; split it, and give all parts",
        ));
    }
    Ok(bytes)
}

pub(crate) fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "it is cut short".into(),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
            format!("it is damaged: {error}")
        }
        _ => error.to_string(),
    }
}

/// A file's name for messages, and its text. `-` is standard input.
pub fn text(path: &Path) -> Result<(String, String), ReadError> {
    let name = name(path);
    let bytes = whole(path).map_err(|cause| ReadError::new(&name, explain(&cause)))?;
    if crate::darshan::version(&bytes).is_some() {
        return Err(ReadError::new(name, "this is a Darshan log; use `ebbtide import darshan`"));
    }
    // A job's name in another encoding is no reason to refuse a log.
    Ok((name, decode_lossily(&bytes).0))
}
