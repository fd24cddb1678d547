//! Values from the command line that stand in for a file's own.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::folded;

/// `key` is a dotted path. A repeated section is picked by its `name`, its number from 1, or `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub key: String,
    pub value: String,
    /// The flag that gave it, for errors.
    pub origin: String,
}

impl Setting {
    /// Reads `KEY=VALUE` as given to `flag`.
    pub fn parse(flag: &str, text: &str) -> Result<Self, String> {
        let (key, value) = text
            .split_once('=')
            .filter(|(key, value)| !key.trim().is_empty() && !value.trim().is_empty())
            .ok_or("write KEY=VALUE, such as storage.bandwidth=3GB/s")?;
        if key.matches('.').count() > 16 {
            return Err("a key may have 16 dots at most".into());
        }
        let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
        Ok(Self { origin: format!("{flag} {key}={value}"), key, value })
    }

    /// Everything that it adds to the table gets `span`.
    pub(super) fn apply<'i>(
        &'i self,
        table: &mut DeTable<'i>,
        span: Range<usize>,
    ) -> Result<(), String> {
        let value = match DeValue::parse(&self.value).map(Spanned::into_inner) {
            Ok(DeValue::Array(_) | DeValue::Table(_) | DeValue::Datetime(_)) | Err(_) => {
                DeValue::String(self.value.as_str().into())
            }
            Ok(value) => value,
        };
        set(table, &self.key, &Spanned::new(span, value))
    }
}

fn set<'i>(
    table: &mut DeTable<'i>,
    path: &str,
    value: &Spanned<DeValue<'i>>,
) -> Result<(), String> {
    let key = |word: &str| Spanned::new(value.span(), folded(word).into());
    let Some((section, rest)) = path.split_once('.') else {
        table.insert(key(path), value.clone());
        return Ok(());
    };
    let picks_a_row = rest.starts_with(|c: char| c == '*' || c.is_ascii_digit());
    if picks_a_row && !table.contains_key(&key(section)) {
        return Err(format!("there is no [[{section}]] to change; add one to the file"));
    }
    let empty = Spanned::new(value.span(), DeValue::Table(DeTable::new()));
    let rows = match table.entry(key(section)).or_insert(empty).get_mut() {
        DeValue::Table(inner) => return set(inner, rest, value),
        DeValue::Array(rows) => rows,
        _ => return Err(format!("`{section}` is a value, not a section")),
    };
    let mut found = false;
    for (row, number) in rows.iter_mut().zip(1..) {
        let name = row.get_ref().get("name").and_then(|name| name.get_ref().as_str());
        let labels = [name.unwrap_or("*").trim().to_owned(), number.to_string(), "*".into()];
        let key = labels.iter().find_map(|label| rest.strip_prefix(label)?.strip_prefix('.'));
        if let (Some(key), DeValue::Table(row)) = (key, row.get_mut()) {
            set(row, key, value)?;
            found = true;
        }
    }
    found.then_some(()).ok_or_else(|| {
        format!("no such [[{section}]]; write {section}.NAME.KEY, with a name, a number or *")
    })
}
