//! The patterns that pick the files to absorb.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use ebbtide_native::behind::KEY_BYTES;
use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

const MOST_PATTERNS: usize = 64;
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// Each is for a name, or else for a whole path with no link in its fixed part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(into = "Vec<String>", try_from = "Vec<String>")]
pub struct Patterns(Vec<Pattern>);

impl From<Patterns> for Vec<String> {
    fn from(patterns: Patterns) -> Self {
        patterns.0.iter().map(Pattern::to_string).collect()
    }
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = glob::PatternError;

    fn try_from(texts: Vec<String>) -> Result<Self, Self::Error> {
        texts.iter().map(|text| Pattern::new(text)).collect::<Result<_, _>>().map(Self)
    }
}

fn is_wild(part: Component) -> bool {
    part.as_os_str().to_string_lossy().contains(['*', '?', '['])
}

/// A directory stands for all that is under it.
fn anchored(text: &str, here: &Path) -> anyhow::Result<String> {
    let parts = Vec::from_iter(Path::new(text).components());
    let fixed = parts.iter().take_while(|part| !is_wild(**part)).count();
    let is_directory = text.ends_with('/') || (fixed == parts.len() && here.join(text).is_dir());
    let existing =
        (0..=fixed.min(parts.len() - usize::from(!is_directory))).rev().find_map(|count| {
            Some((here.join(PathBuf::from_iter(&parts[..count])).canonicalize().ok()?, count))
        });
    let (start, count) = existing.context("the working directory is gone")?;
    ensure!(
        !parts[count..].contains(&Component::ParentDir),
        "it has `..` after a name that is not known yet"
    );
    let mut path =
        PathBuf::from(Pattern::escape(start.to_str().context("its directory is not in UTF-8")?));
    path.extend(parts[count..].iter().filter(|part| **part != Component::CurDir));
    path.extend(is_directory.then_some("**"));
    Ok(path.to_string_lossy().into_owned())
}

impl Patterns {
    /// One with a `/` starts from `here`, unless it is absolute.
    pub fn new(texts: &[String], here: &Path) -> anyhow::Result<Self> {
        ensure!(texts.len() <= MOST_PATTERNS, "a job may have {MOST_PATTERNS} patterns at most");
        let compile = |text: &String| {
            ensure!(!text.is_empty(), "it is empty");
            ensure!(
                !text.split_once('{').is_some_and(|it| it.1.contains(',') && it.1.contains('}')),
                "braces are not special here; give the option once for each pattern"
            );
            let whole = if text.contains('/') { anchored(text, here)? } else { text.clone() };
            Pattern::new(&whole).map_err(|error| anyhow::Error::msg(error.msg))
        };
        let each = texts
            .iter()
            .map(|text| compile(text).with_context(|| format!("cannot use the pattern {text:?}")));
        let patterns = Self(each.collect::<Result<_, _>>()?);
        ensure!(
            patterns.keys().len() < KEY_BYTES,
            "the patterns may come to {KEY_BYTES} bytes at most"
        );
        Ok(patterns)
    }

    /// Of an absolute path with no link in it.
    pub(crate) fn matches(&self, path: &Path) -> bool {
        let name = path.file_name().map_or(path, Path::new);
        self.0.iter().any(|it| {
            it.matches_path_with(if it.as_str().starts_with('/') { path } else { name }, OPTIONS)
        })
    }

    /// Whether it matches, or is a directory all of whose files do.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        let takes_all = |it: &&Pattern| it.as_str().ends_with("/*") || it.as_str().ends_with("/**");
        self.matches(path)
            || self
                .0
                .iter()
                .filter(takes_all)
                .any(|it| it.matches_path_with(&path.join("any"), OPTIONS))
    }

    /// For the shim, which knows only `*`. They fit the name of every file that matches.
    pub(crate) fn keys(&self) -> Vec<u8> {
        let key = |pattern: &Pattern| {
            let name = pattern.as_str().rsplit('/').next().unwrap_or_default().replace('?', "*");
            match name.find('[').zip(name.rfind(']')).filter(|(open, close)| open < close) {
                Some((open, close)) => format!("{}*{}\0", &name[..open], &name[close + 1..]),
                None => name + "\0",
            }
        };
        String::from_iter(self.0.iter().map(key)).into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> anyhow::Result<Patterns> {
        Patterns::new(&[text.into()], Path::new("/usr"))
    }

    #[test]
    fn a_pattern_is_for_a_name_unless_it_has_a_slash() {
        for (text, path, matches) in [
            ("ckpt*", "/a/ckpt.1", true),
            ("ckpt*", "/a/ckpt.1/shard", false),
            ("*.cp[t0-9]", "/a/.b.cp7", true),
            ("./run?/*", "/usr/run1/shard", true),
            ("./run?/*", "/usr/run1/deep/shard", false),
            ("run1/", "/usr/run1/deep/shard", true),
            ("./lib", "/usr/lib/file", true),
            ("../usr/new/**/*.h5", "/usr/new/a/b/c.h5", true),
            ("/usr/x*", "/usr/y/x", false),
        ] {
            assert_eq!(of(text).unwrap().matches(path.as_ref()), matches, "{text} on {path}");
        }
        assert!(of("run*/*").unwrap().covers("/usr/run7".as_ref()));
        assert_eq!(of("a/b?[0-9].h5").unwrap().keys(), b"b**.h5\0");
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_cause() {
        for (text, cause) in
            [("", "empty"), ("a[", "range"), ("*.{a,b}", "braces"), ("*/../a", "`..`")]
        {
            let said = format!("{:#}", of(text).unwrap_err());
            assert!(said.contains(cause) && said.contains(&format!("{text:?}")), "{said}");
        }
    }
}
