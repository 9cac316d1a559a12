//! Why a graph or a selection is refused.

use std::fmt;

use crate::nearest;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A mistake in the project or the request. The message names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    message: String,
    cycle: Vec<String>,
}

impl Error {
    /// The unique ids round a cycle, each once: each depends on the next, and the last on the
    /// first. Empty for any other error.
    pub fn cycle(&self) -> &[String] {
        &self.cycle
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), cycle: Vec::new() }
    }

    pub(crate) fn of_cycle(cycle: Vec<String>) -> Self {
        const SHOWN: usize = 12;
        let mut path: Vec<_> = cycle.iter().take(SHOWN).cloned().collect();
        if cycle.len() > SHOWN {
            path.push(format!("({} more)", cycle.len() - SHOWN));
        }
        path.extend(cycle.first().cloned());
        let message = format!("found a cycle, each depending on the next: {}", path.join(" -> "));
        Self { message, cycle }
    }

    /// `word` is none of the `known` words for `what`.
    pub(crate) fn unknown<'k>(
        what: &str,
        word: &str,
        known: impl IntoIterator<Item = &'k str>,
    ) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        Self::new(match nearest(word, known.iter().copied()) {
            Some(near) => format!("unknown {what} '{word}'; did you mean '{near}'?"),
            None if known.is_empty() => format!("unknown {what} '{word}'; none is defined"),
            None => format!("unknown {what} '{word}'; expected one of {}", known.join(", ")),
        })
    }

    /// Says where it happened.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// The meaning of `word` in a table of the words for `what`.
pub(crate) fn look_up<T: Copy>(what: &str, word: &str, table: &[(&str, T)]) -> Result<T> {
    let found = table.iter().find(|(name, _)| *name == word).map(|(_, meaning)| *meaning);
    found.ok_or_else(|| Error::unknown(what, word, table.iter().map(|(name, _)| *name)))
}
