//! Python's regular expressions, translated for fancy-regex and cached.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fancy_regex::Regex;
use minijinja::Error;
use parking_lot::Mutex;

use crate::failure::error;

/// The long name, letter and bit of each flag.
pub(super) const FLAGS: [(&str, &str, i64); 6] = [
    ("IGNORECASE", "I", 2),
    ("MULTILINE", "M", 8),
    ("DOTALL", "S", 16),
    ("UNICODE", "U", 32),
    ("VERBOSE", "X", 64),
    ("ASCII", "A", 256),
];
const MOST_CACHED: usize = 512;

static CACHE: Mutex<BTreeMap<String, Arc<Regex>>> = Mutex::new(BTreeMap::new());

/// The bytes that each group matched.
pub(super) type Groups = Vec<Option<Range<usize>>>;

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    pub source: String,
    pub flags: i64,
}

impl Pattern {
    fn has(&self, letter: &str) -> bool {
        let mut groups = self.source.split_inclusive(')').map_while(|group| {
            let letters = group.strip_prefix("(?")?.strip_suffix(')')?;
            letters.chars().all(|c| c.is_ascii_lowercase()).then_some(letters)
        });
        FLAGS.iter().any(|flag| flag.1.eq_ignore_ascii_case(letter) && self.flags & flag.2 != 0)
            || groups.any(|letters| letters.contains(letter))
    }

    /// Compiles the pattern between two anchors, either of which may be empty.
    pub fn regex(&self, before: &str, after: &str) -> Result<Arc<Regex>, Error> {
        let flags =
            ["i", "m", "s", "x"].into_iter().filter(|letter| self.has(letter)).collect::<String>();
        // The newline ends a trailing comment.
        let end = if self.has("x") { "\n" } else { "" };
        let translated = format!("{before}(?{flags}:{}{end}){after}", self.translated());
        if let Some(regex) = CACHE.lock().get(&translated) {
            return Ok(regex.clone());
        }
        let invalid =
            |cause| error(format!("invalid regular expression '{}': {cause}", self.source));
        let regex = Arc::new(Regex::new(&translated).map_err(invalid)?);
        let mut cache = CACHE.lock();
        if cache.len() >= MOST_CACHED {
            cache.clear();
        }
        cache.insert(translated, regex.clone());
        Ok(regex)
    }

    fn translated(&self) -> String {
        let (is_ascii, is_multiline) = (self.has("a"), self.has("m"));
        let source = self.source.strip_prefix("(?a)").unwrap_or(&self.source);
        let (mut out, mut chars) = (String::new(), source.chars());
        // Where the open character class began in `out`.
        let mut class = None;
        while let Some(c) = chars.next() {
            match (c, class) {
                ('\\', _) => match chars.next() {
                    Some('Z') => out.push_str(r"\z"),
                    Some(plain @ ('<' | '>')) => out.push(plain),
                    Some(c) if is_ascii && let Some(class) = ascii_class(c) => out.push_str(class),
                    next => out.extend(['\\'].into_iter().chain(next)),
                },
                ('[', None) => {
                    out.push('[');
                    class = Some(out.len());
                }
                (']', Some(start)) if !matches!(&out[start..], "" | "^") => {
                    out.push(']');
                    class = None;
                }
                ('[' | ']' | '&' | '~' | '#' | ' ', Some(_)) => {
                    out.push_str(&format!("\\x{:02x}", u32::from(c)))
                }
                ('$', None) if !is_multiline => out.push_str(r"(?=\n?\z)"),
                _ => out.push(c),
            }
        }
        out
    }
}

fn ascii_class(letter: char) -> Option<&'static str> {
    Some(match letter {
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        'd' => "[0-9]",
        'D' => "[^0-9]",
        _ => return None,
    })
}

/// The first `most` matches. As in Python, an empty match may follow right after another match.
pub(super) fn find(regex: &Regex, text: &str, most: usize) -> Result<Vec<Groups>, Error> {
    let (mut found, mut at) = (Vec::new(), 0);
    while found.len() < most && at <= text.len() {
        let gave_up = |cause| error(format!("the regular expression failed: {cause}"));
        let Some(captures) = regex.captures_from_pos(text, at).map_err(gave_up)? else { break };
        let groups: Groups =
            (0..captures.len()).map(|at| captures.get(at).map(|group| group.range())).collect();
        let whole = whole(&groups);
        let step = text[whole.end..].chars().next().map_or(1, char::len_utf8);
        at = whole.end + if whole.is_empty() { step } else { 0 };
        found.push(groups);
    }
    Ok(found)
}

pub(super) fn whole(groups: &Groups) -> Range<usize> {
    groups.first().cloned().flatten().unwrap_or_default()
}
