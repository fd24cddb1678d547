//! Helpers for text that people type and read.

/// Makes users' text safe to print: control and direction characters become visible escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// "1 job", or "2 jobs".
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// FNV-1a, which unlike the standard library's hashes is the same in every release.
pub fn stable_hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// Finds `word` among named choices, whatever its letter case, or says what could be meant.
pub fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let wanted = word.trim().to_lowercase().replace(['_', ' '], "-");
    if let Some((_, value)) = choices.iter().find(|(name, _)| *name == wanted) {
        return Ok(*value);
    }
    let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
    let shown: String = word.chars().take(40).collect();
    let hint =
        closest(&wanted, &names).map_or(String::new(), |name| format!(" (did you mean {name:?}?)"));
    Err(format!("unknown {what} {shown:?}{hint}; choose from {}", names.join(", ")))
}

/// The name that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, names: &[&'a str]) -> Option<&'a str> {
    names
        .iter()
        .map(|name| (strsim::jaro_winkler(word, name), *name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Gives an enum with a `CHOICES` table its name, parsing and serde forms.
#[macro_export]
macro_rules! named_choices {
    ($type:ty, $what:literal) => {
        impl ::std::fmt::Display for $type {
            fn fmt(&self, f: &mut ::std::fmt::Formatter) -> ::std::fmt::Result {
                let choice = Self::CHOICES.iter().find(|(_, value)| value == self);
                f.pad(choice.expect("every value is among the choices").0)
            }
        }

        impl ::std::str::FromStr for $type {
            type Err = String;
            fn from_str(word: &str) -> Result<Self, String> {
                $crate::text::choose($what, word, Self::CHOICES)
            }
        }

        $crate::serde_as_text!($type);
    };
}

/// Serialises a type as it prints, and deserialises it as it parses.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl ::serde::Serialize for $type {
            fn serialize<S: ::serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $type {
            fn deserialize<D: ::serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                <String as ::serde::Deserialize>::deserialize(input)?
                    .parse()
                    .map_err(::serde::de::Error::custom)
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_cannot_reach_a_terminal() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn a_slip_gets_a_suggestion() {
        let choices = [("fill", 1), ("one-by-one", 2)];
        assert_eq!(choose("way", " One_by_ONE ", &choices), Ok(2));
        assert!(choose("way", "fil", &choices).unwrap_err().contains("did you mean \"fill\""));
    }
}
