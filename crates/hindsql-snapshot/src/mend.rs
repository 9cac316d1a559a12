//! Finding what is unsound in one key's versions, and mending it. No I/O. Times are microseconds.
//!
//! Invariants: the result is sound, a sound key is left as it is, and the version that dbt would
//! take for current stays open.

use std::cmp::Ordering;

/// What can be wrong with a row of an adopted history, in the order in which it is mended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Damage {
    NullKey,
    NoStart,
    Incomplete,
    FarEnd,
    Inverted,
    Duplicate,
    SeveralOpen,
    Overlap,
}

impl Damage {
    pub fn name(self) -> &'static str {
        match self {
            Self::NullKey => "NULL key",
            Self::NoStart => "NULL start",
            Self::Incomplete => "NULL id or update time",
            Self::FarEnd => "end in the far future",
            Self::Inverted => "inverted interval",
            Self::Duplicate => "duplicate",
            Self::SeveralOpen => "several open versions",
            Self::Overlap => "overlap",
        }
    }
}

/// A row's interval.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    pub row: u32,
    pub from: i64,
    /// `None` if it is open.
    pub to: Option<i64>,
    pub is_tombstone: bool,
}

impl Span {
    fn end(&self) -> i64 {
        self.to.unwrap_or(i64::MAX)
    }

    fn is_empty(&self) -> bool {
        self.to == Some(self.from)
    }

    /// A tombstone comes before a version that revives its key at once.
    pub fn place_in_time(&self) -> (i64, i64, bool) {
        (self.from, self.end(), !self.is_tombstone)
    }
}

/// Makes `spans` sound and puts them in order, telling `note` of each row that is moved or removed.
/// `values` orders rows by all their columns, so that the outcome does not depend on their order.
pub(crate) fn mend(
    spans: &mut Vec<Span>,
    values: impl Fn(u32, u32) -> Ordering,
    mut note: impl FnMut(u32, Damage),
) {
    for span in spans.iter_mut().filter(|span| span.end() < span.from) {
        span.to = Some(span.from);
        note(span.row, Damage::Inverted);
    }
    if spans.len() < 2 {
        return;
    }

    let by_start = |span: &Span| (span.from, span.is_tombstone, span.end());
    spans.sort_by(|a, b| by_start(a).cmp(&by_start(b)).then_with(|| values(a.row, b.row)));
    spans.dedup_by(|later, earlier| {
        let is_duplicate = (earlier.from, earlier.is_tombstone) == (later.from, later.is_tombstone)
            && (!earlier.is_empty() || values(earlier.row, later.row).is_eq());
        if is_duplicate {
            note(earlier.row, Damage::Duplicate);
            earlier.to.is_none().then(|| note(earlier.row, Damage::SeveralOpen));
            *earlier = *later;
        }
        is_duplicate
    });

    spans.sort_by_key(Span::place_in_time);
    let mut is_backdated = false;
    if let Some(current) = spans.iter().rposition(|span| span.to.is_none()) {
        is_backdated = current + 1 < spans.len();
        spans[current..].rotate_left(1);
    }
    for next in 1..spans.len() {
        let (before, is_current) = (spans[next - 1], is_backdated && next + 1 == spans.len());
        if is_current {
            spans[next].from = before.end();
            note(spans[next].row, Damage::Overlap);
        } else if before.end() > spans[next].from {
            spans[next - 1].to = Some(spans[next].from);
            note(
                before.row,
                if before.to.is_none() { Damage::SeveralOpen } else { Damage::Overlap },
            );
        }
    }
}
