//! Numbers with a decimal point or a decimal comma, and perhaps with marks between their thousands.

use crate::Fault;

const DECIMAL_MARKS: [char; 2] = ['.', ','];
const THOUSANDS_MARKS: [char; 7] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// How one file writes them. A number such as `2.048` takes its meaning from the others.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    /// Whether some number makes sense only with a decimal point, and some only with a comma.
    shown: [bool; 2],
    /// Unless the file shows otherwise.
    has_decimal_point: bool,
}

/// The value, if this is the decimal mark.
fn reading(text: &str, decimal: char) -> Option<f64> {
    let is_digits = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, part) = text.split_once(decimal).unwrap_or((text, "0"));
    let mut groups = whole.trim_start_matches('-').split(THOUSANDS_MARKS);
    let first = groups.next().filter(|first| is_digits(first) && is_digits(part))?;
    let may_lead = first.len() <= 3 && !first.starts_with('0');
    let is_grouped = groups.all(|group| may_lead && group.len() == 3 && is_digits(group));
    is_grouped.then(|| format!("{}.{part}", whole.replace(THOUSANDS_MARKS, "")).parse().ok())?
}

impl Numbers {
    /// A file with semicolons may come from a place that writes a decimal comma.
    pub fn separated_by(separator: char) -> Self {
        Self { has_decimal_point: separator != ';', ..Self::default() }
    }

    pub fn learn(&mut self, text: &str) {
        if text.contains(DECIMAL_MARKS) {
            let [point, comma] = DECIMAL_MARKS.map(|mark| reading(text, mark).is_some());
            self.shown[0] |= point && !comma;
            self.shown[1] |= comma && !point;
        }
    }

    /// None if it is no number.
    pub fn read(&self, text: &str) -> Result<Option<f64>, Fault> {
        let plain = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        if !text.contains(THOUSANDS_MARKS) {
            return Ok(plain(text));
        }
        let number = match (DECIMAL_MARKS.map(|mark| reading(text, mark)), self.shown) {
            ([None, None], _) => plain(&text.replace(',', ".")),
            ([only, None] | [None, only], _) => only,
            ([point, comma], shown) if point == comma || shown == [true, false] => point,
            ([_, comma], [false, true]) => comma,
            ([point, _], _) if self.has_decimal_point && text.contains('.') => point,
            _ => {
                return Err(Fault::File(format!(
                    "nothing tells whether the mark in {text:?} is for thousands or for decimals; \
                     save numbers without marks for thousands"
                )));
            }
        };
        Ok(number.filter(|number| number.is_finite()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubtful_mark_takes_its_meaning_from_the_rest_of_the_file() {
        for (separator, other, text, expected) in [
            (';', "", "2.048", None),
            (',', "", "2,048", None),
            (',', "", "2.048", Some(2.048)),
            (';', "0.500", "2.048", Some(2.048)),
            (';', "1,5", "2.048", Some(2048.0)),
            ('\t', "1.234.567", "2,048", Some(2.048)),
            (',', "1.5", "2,048", Some(2048.0)),
            (';', "", "-1.234,5", Some(-1234.5)),
            (';', "", "2\u{a0}048", Some(2048.0)),
            (';', "", "1,5E+03", Some(1500.0)),
        ] {
            let mut numbers = Numbers::separated_by(separator);
            numbers.learn(other);
            assert_eq!(numbers.read(text).ok(), expected.map(Some), "{text} beside {other}");
        }
    }
}
