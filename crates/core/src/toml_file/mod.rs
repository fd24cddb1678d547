//! Reads TOML as people save it, and points at the place of every error.

mod setting;

use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
pub use setting::Setting;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::text::{closest, printable};

const MOST_VALUES: usize = 12_000_000;
/// The bytes that parsing takes for each value, and for each table or array.
const ROOM_FOR: (usize, usize) = (400, 1400);

/// A fault in a file, ready to print: name, line, column, cause and an excerpt.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct FileError(String);

/// The decoded text of a file, kept so that later checks can point into it.
#[derive(Clone)]
pub struct TomlFile {
    name: String,
    text: Arc<str>,
    /// Their spans lie past the end of the text, one byte each.
    settings: Vec<Setting>,
}

/// Accepts UTF-8, or UTF-16 with a byte order mark, and any line endings. Also returns whether any bytes
/// were no text, which then stand as U+FFFD.
pub fn decode_lossily(bytes: &[u8]) -> (String, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (text.replace("\r\n", "\n").replace('\r', "\n"), is_damaged)
}

/// As [`decode_lossily`], but bytes that are no text are an error. `name` is for that.
pub fn decode_text(name: &str, bytes: &[u8]) -> Result<String, FileError> {
    let (text, is_damaged) = decode_lossily(bytes);
    let Some((good, _)) = is_damaged.then(|| text.split_once('\u{fffd}')).flatten() else {
        return Ok(text);
    };
    let line = 1 + good.matches('\n').count();
    Err(FileError(format!("{name}:{line}: this is not UTF-8 text; save the file as UTF-8")))
}

/// The parser needs a hundred times a file's size, and aborts the process if it cannot have that.
fn check_room(name: &str, bytes: &[u8]) -> Result<(), FileError> {
    let count = |marks: &[u8]| bytes.iter().filter(|byte| marks.contains(byte)).count();
    let values = count(b",=\n");
    let need = bytes.len() * 4 + values * ROOM_FOR.0 + count(b"{[") * ROOM_FOR.1;
    if values > MOST_VALUES {
        Err(FileError(format!(
            "{name}: it has {values} lines and values, and a file may have {MOST_VALUES} at most"
        )))
    } else if std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(need).is_err() {
        Err(FileError(format!(
            "{name}: reading it would take about {} MB of memory, which this process may not have; make it smaller",
            need / 1_000_000
        )))
    } else {
        Ok(())
    }
}

impl TomlFile {
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let name = printable(name);
        check_room(&name, bytes)?;
        Ok(Self {
            text: fold_headers(decode_text(&name, bytes)?).into(),
            name,
            settings: Vec::new(),
        })
    }

    /// Those at the very top, without their `#`.
    pub fn comments(&self) -> Vec<String> {
        self.text.lines().map_while(|line| Some(line.strip_prefix('#')?.trim().into())).collect()
    }

    /// The same file with these values in place of its own. Later settings win.
    #[must_use]
    pub fn with(&self, settings: impl IntoIterator<Item = Setting>) -> Self {
        let mut file = self.clone();
        file.settings.extend(settings);
        file
    }

    /// Keys match whatever their letter case, with `-` standing for `_`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        let explain = |error: toml::de::Error| {
            self.error(error.span().unwrap_or(0..0), &reword(error.message()))
        };
        let mut table = DeTable::parse(&self.text).map_err(explain)?;
        self.fold_keys(table.get_mut())?;
        for (setting, at) in self.settings.iter().zip(self.text.len() + 1..) {
            let span = at..at + 1;
            setting.apply(table.get_mut(), span.clone()).map_err(|why| self.error(span, &why))?;
        }
        T::deserialize(toml::de::Deserializer::from(table)).map_err(explain)
    }

    fn fold_keys(&self, table: &mut DeTable) -> Result<(), FileError> {
        for (key, mut value) in std::mem::take(table) {
            self.fold_value(value.get_mut())?;
            let folded = Spanned::new(key.span(), folded(key.get_ref()).into());
            match (table.get_mut(&folded).map(Spanned::get_mut), value.get_ref()) {
                (None, _) => drop(table.insert(folded, value)),
                (Some(DeValue::Array(rows)), DeValue::Array(more))
                    if more.iter().all(|row| row.get_ref().is_table()) =>
                {
                    more.iter().for_each(|row| rows.push(row.clone()));
                    rows.sort_by_key(|row| row.span().start);
                }
                _ => return Err(self.error(key.span(), "this key is given twice")),
            }
        }
        Ok(())
    }

    fn fold_value(&self, value: &mut DeValue) -> Result<(), FileError> {
        match value {
            DeValue::Table(table) => self.fold_keys(table),
            DeValue::Array(items) => {
                items.iter_mut().try_for_each(|item| self.fold_value(item.get_mut()))
            }
            _ => Ok(()),
        }
    }

    /// An error about the text at `span`, a range of bytes.
    pub fn error(&self, span: Range<usize>, cause: &str) -> FileError {
        const WIDTH: usize = 100;
        let setting = span.start.checked_sub(self.text.len() + 1);
        if let Some(setting) = setting.and_then(|index| self.settings.get(index)) {
            return FileError(printable(&format!("{}: {cause}", setting.origin)));
        }
        let before = self.text.get(..span.start).unwrap_or(&self.text);
        let start = before.rfind('\n').map_or(0, |i| i + 1);
        let line = 1 + before.matches('\n').count();
        let column = 1 + before[start..].chars().count();
        let place = format!("{}:{line}:{column}: {}", self.name, printable(cause));
        let source = self.text[start..].lines().next().unwrap_or("");
        if source.trim().is_empty() {
            return FileError(place);
        }
        // Tabs are shown as spaces, and each part is escaped apart so that the marks stay in place.
        let from = before.len() - start;
        let to = (from + span.len()).min(source.len());
        let [before, marked, after] = [source.get(..from), source.get(from..to), source.get(to..)]
            .map(|part| printable(&part.unwrap_or("").replace('\t', " ")));
        let mark = AnnotationKind::Primary.span(before.len()..before.len() + marked.len());
        let snippet = Snippet::source(before + &marked + &after).line_start(line).annotation(mark);
        let excerpt = Renderer::plain()
            .term_width(WIDTH)
            .render(&[Group::with_level(Level::ERROR).element(snippet)]);
        FileError(format!("{place}\n{excerpt}"))
    }
}

/// Which `[[job]]` a `[Job.part]` belongs to is settled by the parser, so it must see one spelling.
fn fold_headers(text: String) -> String {
    // Inside a string of several lines, a line may only look like a header.
    if text.contains("'''") || text.contains(r#"""""#) {
        return text;
    }
    let is_plain = |c: char| c.is_ascii_alphabetic() || "[]._ \t\n".contains(c);
    let fold = |line: &str| {
        let code = line.split('#').next().unwrap_or(line);
        let is_header = code.trim_start().starts_with('[') && code.chars().all(is_plain);
        if is_header { line.to_ascii_lowercase() } else { line.to_owned() }
    };
    text.split_inclusive('\n').map(fold).collect()
}

fn folded(key: &str) -> String {
    key.trim().to_lowercase().replace('-', "_")
}

/// Puts serde's words into a file author's, and suggests the key that was probably meant.
fn reword(message: &str) -> String {
    let message = message
        .trim_end()
        .replace("unknown field", "unknown key")
        .replace("missing field", "missing key")
        .replace("expected f64", "expected a number, without quotes");
    if message.contains("expected a sequence") {
        return format!(
            "{message}; a section that can repeat takes double brackets, [[like_this]]"
        );
    }
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((key, known)) if message.starts_with("unknown key") => match closest(key, known) {
            Some(meant) => format!("unknown key `{key}`; did you mean `{meant}`?"),
            None => message.clone(),
        },
        _ => message.clone(),
    }
}
