//! The rows that feed an `UPDATE`, a `DELETE` or a `MERGE`.
//!
//! | Column | Holds |
//! |---|---|
//! | 0 | The [`RowId`] to retire; NULL for a new row |
//! | 1 | Whether to write the rest as a row; false for a delete |
//! | Then, unless all are deletes | The table's columns |
//! | Then | Whatever old values the table asked for |

use std::collections::HashMap;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::{exec_err, internal_datafusion_err};
use datafusion::error::Result;
use parking_lot::Mutex;

use crate::RowId;
use crate::keys::{Comparable, key_text};

/// The statement that makes the changes, which decides what a row that is changed twice means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// `UPDATE`. With `FROM` a row may come twice, and must then get the same values.
    Update {
        /// Whether other tables are joined.
        is_joined: bool,
    },
    /// `DELETE`.
    Delete {
        /// Whether other tables are joined.
        is_joined: bool,
    },
    /// `MERGE`, in which a row that comes twice is an error.
    Merge {
        /// Whether it both deletes and inserts, and so could do both to one key.
        may_reinsert: bool,
    },
}

impl Change {
    /// The operation that the log records.
    pub fn operation(self) -> &'static str {
        match self {
            Self::Update { .. } => "UPDATE",
            Self::Delete { .. } => "DELETE",
            Self::Merge { .. } => "MERGE",
        }
    }
}

/// Takes the changes of one statement, from any number of tasks.
#[derive(Debug)]
pub struct Changes {
    change: Change,
    seen: Mutex<Seen>,
}

#[derive(Debug, Default)]
struct Seen {
    rows: u64,
    retired: Vec<RowId>,
    /// A hash of each row's new values. It only chooses between an error and keeping the first.
    outcomes: HashMap<u64, u64, foldhash::fast::FixedState>,
}

/// The rows that some changes write.
#[derive(Debug)]
pub struct Written {
    /// The table's columns, and then the old values.
    pub columns: Vec<ArrayRef>,
    /// The id of the row that each replaces, or NULL.
    pub replaced: ArrayRef,
}

impl Changes {
    /// None so far.
    pub fn new(change: Change) -> Self {
        Self { change, seen: Mutex::default() }
    }

    /// Notes the rows that `batch` retires, and returns those that it writes, if any.
    pub fn take(&self, batch: &RecordBatch) -> Result<Option<Written>> {
        let malformed = || internal_datafusion_err!("changes lack their row ids");
        let [ids, writes, values @ ..] = batch.columns() else { return Err(malformed()) };
        let ids = ids.as_primitive_opt::<UInt64Type>().ok_or_else(malformed)?;
        let mut writes = writes.as_boolean_opt().ok_or_else(malformed)?.clone();
        if let Change::Update { is_joined: false } | Change::Delete { is_joined: false } =
            self.change
        {
            let mut seen = self.seen.lock();
            seen.rows += ids.len() as u64;
            seen.retired.extend(ids.values().iter().map(|&id| RowId::from(id)));
        } else {
            let is_first = self.note_once(ids.iter(), values)?;
            writes = BooleanArray::new(writes.values() & is_first.values(), None);
        }
        if writes.true_count() == 0 {
            return Ok(None);
        }
        let mut columns = filter_record_batch(batch, &writes)?.into_parts().1;
        Ok(Some(Written { columns: columns.split_off(2), replaced: columns.swap_remove(0) }))
    }

    fn note_once(
        &self,
        ids: impl Iterator<Item = Option<u64>>,
        values: &[ArrayRef],
    ) -> Result<BooleanArray> {
        let hashes = match self.change {
            Change::Update { .. } => Comparable::new(values)?.hashes(),
            _ => Vec::new(),
        };
        let mut seen = self.seen.lock();
        let mut is_first = Vec::new();
        for (row, id) in ids.enumerate() {
            let outcome = hashes.get(row).copied().unwrap_or_default();
            let earlier = id.and_then(|id| seen.outcomes.insert(id, outcome));
            if earlier.is_some_and(|earlier| {
                earlier != outcome || matches!(self.change, Change::Merge { .. })
            }) {
                const SHOWN_COLUMNS: usize = 4;
                let shown = &values[..values.len().min(SHOWN_COLUMNS)];
                return exec_err!(
                    "{} would change one row twice, since several source rows match it (one gives {}); make the source unique on what it is joined by",
                    self.change.operation(),
                    key_text(shown, row)
                );
            }
            if earlier.is_none() {
                seen.rows += 1;
                seen.retired.extend(id.map(RowId::from));
            }
            is_first.push(earlier.is_none());
        }
        Ok(is_first.into())
    }

    /// How many rows have been changed.
    pub fn count(&self) -> u64 {
        self.seen.lock().rows
    }

    /// The rows to retire, of the changes since this was last called.
    pub fn take_retired(&self) -> Vec<RowId> {
        std::mem::take(&mut self.seen.lock().retired)
    }
}
