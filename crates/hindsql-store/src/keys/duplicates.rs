//! Finding keys that come more than once.

use std::collections::BTreeSet;

use datafusion::arrow::array::ArrayRef;
use datafusion::error::Result;

use super::pile::Pile;
use super::{Comparable, KeyIndex, Keys};
use crate::types::text_at;

const EXAMPLES: usize = 5;

/// One row's key as text, for a message.
pub fn key_text(parts: &[ArrayRef], row: usize) -> String {
    let texts: Vec<_> = parts.iter().map(|part| text_at(part, row)).collect();
    if texts.len() == 1 { texts.concat() } else { format!("({})", texts.join(", ")) }
}

/// The rows whose key an earlier row had.
#[derive(Debug, Default)]
pub struct Duplicates {
    /// How many there are.
    pub rows: u64,
    /// A few of their keys.
    pub examples: BTreeSet<String>,
}

impl Duplicates {
    pub(super) fn note(&mut self, keys: &[ArrayRef], row: usize) {
        // Stop looking for new examples at some point: every row may have the same key.
        if self.examples.len() < EXAMPLES && self.rows < 1000 {
            self.examples.insert(key_text(keys, row));
        }
        self.rows += 1;
    }

    /// Notes the duplicates among `keys`, whose every column is a part of the key.
    pub(super) async fn note_among(&mut self, keys: &Pile, workers: usize) -> Result<()> {
        loop {
            let batches = keys.take().await?;
            if batches.is_empty() {
                return Ok(());
            }
            let segments = batches
                .iter()
                .map(|batch| Ok(Keys { values: Comparable::new(batch.columns())?, live: None }));
            let (_, repeated) = KeyIndex::build(segments.collect::<Result<_>>()?, workers).await?;
            repeated
                .iter()
                .for_each(|slot| self.note(batches[slot.segment()].columns(), slot.row()));
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        let room = EXAMPLES.saturating_sub(self.examples.len());
        self.examples.extend(other.examples.into_iter().take(room));
    }
}
