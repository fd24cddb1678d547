//! Lustre's job ids: whose each one is, and how a TBF rule can name all of a job's.

use std::str::FromStr;

use ebbtide_wire::ServerJob;

/// A client cuts an id to this many bytes.
const LONGEST_ID: usize = 31;
/// More would not fit in an id, and could take long to match.
const MOST_FIELDS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Letter(u8),
    /// By the letter after its percent sign.
    Field(u8),
}

/// A form of ids, as Lustre's `jobid_name` gives it. One with a choice in it is several.
#[derive(Clone, Debug)]
pub struct IdPattern(Vec<Vec<Part>>);

impl FromStr for IdPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.replace(char::is_whitespace, "");
        let choices = match text.split_once("%j?") {
            Some((before, after)) if after.starts_with("%h") || after.starts_with("%H") => {
                vec![format!("{before}%j{}", &after[2..]), format!("{before}{after}")]
            }
            _ => vec![text],
        };
        choices.iter().map(|text| parts(text)).collect::<Result<_, _>>().map(Self)
    }
}

fn parts(text: &str) -> Result<Vec<Part>, String> {
    let (mut bytes, mut parts) = (text.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        // A width, as in `%6h`, only makes a field shorter.
        parts.push(match (byte == b'%').then(|| bytes.find(|it| !it.is_ascii_digit())) {
            None => Part::Letter(byte),
            Some(_) if matches!(parts.last(), Some(Part::Field(_))) => {
                return Err("two fields with nothing between them cannot be told apart".into());
            }
            Some(Some(field @ (b'j' | b'e' | b'u' | b'g' | b'p' | b'h' | b'H'))) => {
                Part::Field(field)
            }
            Some(_) => return Err("the fields are %j, %e, %u, %g, %p, %h and %H".into()),
        });
    }
    let fields = parts.iter().filter(|it| matches!(it, Part::Field(_))).count();
    (1..=MOST_FIELDS)
        .contains(&fields)
        .then_some(parts)
        .ok_or(format!("it must have from 1 to {MOST_FIELDS} fields, such as %j"))
}

/// The text of each part, as far as the id goes if it `is_cut`.
fn split<'a>(parts: &[Part], id: &'a str, is_cut: bool) -> Option<Vec<&'a str>> {
    let Some((part, rest)) = parts.split_first().filter(|_| !(is_cut && id.is_empty())) else {
        return id.is_empty().then(Vec::new);
    };
    let digits = id.bytes().take_while(u8::is_ascii_digit).count();
    let lengths = match part {
        Part::Letter(letter) => 1..usize::from(id.as_bytes().first() == Some(letter)) + 1,
        Part::Field(b'j') => 0..digits + 1,
        Part::Field(b'u' | b'g' | b'p') => 1..digits + 1,
        Part::Field(_) => 1..id.len() + 1,
    };
    lengths.rev().find_map(|length| {
        let (own, after) = id.split_at_checked(length)?;
        Some([vec![own], split(rest, after, is_cut)?].concat())
    })
}

/// Whose an id is.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub job: ServerJob,
    /// What matches the ids of that job in a rule. There is none if it has a letter that means something there.
    pub matcher: Option<String>,
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-:@/+".contains(&it))
}

/// An id that fits no pattern is a job by itself.
pub fn owner(patterns: &[IdPattern], id: &str) -> Owner {
    let forms =
        || patterns.iter().flat_map(|pattern| &pattern.0).filter(|_| id.len() <= LONGEST_ID + 1);
    let fitting =
        |is_cut| forms().find_map(move |parts| owner_by(parts, split(parts, id, is_cut)?, is_cut));
    fitting(false).or_else(|| fitting(id.len() >= LONGEST_ID)).unwrap_or_else(|| Owner {
        job: ServerJob { name: id.chars().take(2 * LONGEST_ID).collect(), ..ServerJob::default() },
        matcher: (is_plain(id) && id.len() <= LONGEST_ID).then(|| id.into()),
    })
}

fn owner_by(parts: &[Part], texts: Vec<&str>, is_cut: bool) -> Option<Owner> {
    // A number at the cut may have lost digits.
    let whole = texts.len() - usize::from(is_cut);
    let field = |letters: &[u8], most: usize| {
        let index =
            parts.iter().position(|it| matches!(it, Part::Field(own) if letters.contains(own)))?;
        (index < most).then_some(index)
    };
    let number = field(b"j", whole).filter(|it| !texts[*it].is_empty());
    let (user, name) = (field(b"u", whole), field(b"e", texts.len()).or(field(b"hH", texts.len())));
    let telling = if number.is_some() { [number, None] } else { [Some(name?), user] };
    let mut matcher = String::new();
    for (index, (part, text)) in parts.iter().zip(&texts).enumerate() {
        let is_kept =
            telling.contains(&Some(index)) || matches!(part, Part::Letter(_)) || text.is_empty();
        matcher += if is_kept { text } else { "*" };
        // The rest may have been cut off in the job's other ids.
        if !is_kept && telling.iter().flatten().all(|it| *it < index) {
            break;
        }
    }
    let kept = telling.iter().flatten().map(|index| texts[*index]);
    let letters =
        parts.iter().zip(&texts).filter(|it| matches!(it.0, Part::Letter(_))).map(|it| *it.1);
    Some(Owner {
        job: ServerJob {
            number: number.map(|it| texts[it].parse()).transpose().ok()?,
            uid: user.and_then(|it| texts[it].parse().ok()),
            name: name.filter(|_| number.is_none()).map_or("", |it| texts[it]).into(),
        },
        matcher: kept.chain(letters).all(is_plain).then_some(matcher),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_put_down_to_their_jobs_and_matched_without_any_other() {
        let long = "a-very-long-host-name-1234";
        for (pattern, id, number, uid, name, matcher) in [
            ("%j", "812", Some(812), None, "", Some("812")),
            ("%e.%u", "python3.11.1000", None, Some(1000), "python3.11", Some("python3.11.1000")),
            ("%j:%u:%H", "812:1000:n07", Some(812), Some(1000), "", Some("812:*")),
            ("%j:%u:%6h", ":1000:login1", None, Some(1000), "login1", Some(":1000:login1")),
            ("%j?%H:%u", "812:7", Some(812), Some(7), "", Some("812:*")),
            ("%j?%H:%u", "login1:7", None, Some(7), "login1", Some("login1:7")),
            ("%e.%p.%u", "cp.4711.7", None, Some(7), "cp", Some("cp.*.7")),
            ("%j:%h:%u", &format!("8123:{long}"), Some(8123), None, "", Some("8123:*")),
            ("%j:%u:%H", "812:n07", None, None, "812:n07", Some("812:n07")),
            (
                "%j",
                "99999999999999999999999",
                None,
                None,
                "99999999999999999999999",
                Some("99999999999999999999999"),
            ),
            ("%e.%u", "*.0", None, Some(0), "*", None),
            ("%j", "x} rate=1", None, None, "x} rate=1", None),
            ("%j", "é", None, None, "é", None),
        ] {
            let (job, matcher) =
                (ServerJob { number, uid, name: name.into() }, matcher.map(String::from));
            assert_eq!(owner(&[pattern.parse().unwrap()], id), Owner { job, matcher }, "{id}");
        }
    }

    #[test]
    fn patterns_that_cannot_be_read_back_are_refused() {
        for (pattern, cause) in
            [("%j%u", "told apart"), ("%q", "fields are"), ("%", "fields are"), ("job", "from 1")]
        {
            assert!(pattern.parse::<IdPattern>().unwrap_err().contains(cause), "{pattern}");
        }
    }
}
