//! Whether what a round left is what its statements, run one at a time, could have.

use std::collections::BTreeSet;

use super::model::{NAMES, Row, Statement, Tables};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Acknowledged,
    /// For a table that does or does not exist.
    Refused,
    /// Whole or absent.
    Failed,
    /// For a version that has been vacuumed, of which the model knows nothing.
    Absent,
}

/// What a statement that was not acknowledged replaced. A power cut may bring it back.
pub type Undo = Vec<(&'static str, Option<Vec<Row>>)>;

pub struct Round<'a> {
    pub statements: &'a [(Statement, Ending)],
    /// A table, and the rows that a query found in it meanwhile.
    pub read: Option<(&'static str, Vec<Row>)>,
    pub after: &'a Tables,
}

impl Round<'_> {
    /// `None` if no order of the statements explains the round. Otherwise all that could then be undone.
    pub fn explain(&self, before: &Tables, undoable: &[Undo]) -> Option<Vec<Undo>> {
        self.search(
            before,
            (0..self.statements.len()).collect(),
            self.read.is_none(),
            undoable.to_vec(),
        )
    }

    fn search(
        &self,
        tables: &Tables,
        left: Vec<usize>,
        was_read: bool,
        undoable: Vec<Undo>,
    ) -> Option<Vec<Undo>> {
        let was_read = was_read
            || self.read.as_ref().is_some_and(|(name, rows)| tables.get(name) == Some(rows));
        let may_be_absent =
            |at: &usize| matches!(self.statements[*at].1, Ending::Failed | Ending::Absent);
        let is_explained = was_read && tables == self.after && left.iter().all(may_be_absent);
        let mut found = Vec::from_iter(is_explained.then(|| undoable.clone()));
        for &at in &left {
            let ((statement, ending), mut undoable) = (&self.statements[at], undoable.clone());
            let next = match (statement.applied(tables), ending) {
                (None, Ending::Refused) => tables.clone(),
                (Some(next), Ending::Acknowledged | Ending::Failed) => next,
                _ => continue,
            };
            let changed = NAMES.into_iter().filter(|name| next.get(name) != tables.get(name));
            let undo: Undo = changed.map(|name| (name, tables.get(name).cloned())).collect();
            match ending {
                Ending::Failed => undoable.push(undo),
                _ => undoable
                    .retain(|older| !older.iter().any(|(a, _)| undo.iter().any(|(b, _)| a == b))),
            }
            let left = left.iter().copied().filter(|&other| other != at).collect();
            found.extend(self.search(&next, left, was_read, undoable));
        }
        let mut seen = BTreeSet::new();
        let all = found.concat().into_iter().filter(|undo| seen.insert(undo.clone()));
        (!found.is_empty()).then(|| all.collect())
    }
}

/// Whether a power cut could turn `live` into `left`.
pub fn may_remain(live: &Tables, undoable: &[Undo], left: &Tables) -> bool {
    let mut possible = BTreeSet::from([live.clone()]);
    for undo in undoable.iter().rev() {
        for mut tables in possible.clone() {
            for (name, rows) in undo {
                tables.remove(name);
                tables.extend(rows.clone().map(|rows| (*name, rows)));
            }
            possible.insert(tables);
        }
    }
    possible.contains(left)
}
