//! Applying one slice of sorted rows: match them, drop the late ones, and write the rest.

use std::sync::Arc;

use datafusion::arrow::array::{Array, BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, interleave};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use hindsql_store::sorted::{Finder, Found, Sorted};
use hindsql_store::{DataFile, FileReader, RowId, Table, Transaction, Writers};

use crate::Rules;

/// What one statement's slices share.
pub(crate) struct Applier {
    pub rules: Rules,
    table: Table,
    files: Vec<Arc<DataFile>>,
    finder: Finder,
    writers: Writers,
    /// The columns that a partial update takes from the row that it replaces.
    kept: SchemaRef,
}

/// What a slice leaves for the transaction.
pub(crate) struct Applied {
    pub files: Vec<Arc<DataFile>>,
    pub superseded: Vec<RowId>,
}

impl Applier {
    pub fn new(transaction: &Transaction, rules: Rules, kept: &[usize]) -> Result<Self> {
        let (table, state) = (transaction.table(), transaction.state());
        Ok(Self {
            finder: Finder::new(table, state, Arc::clone(&rules.sort_key)),
            rules,
            table: table.clone(),
            files: state.files.clone(),
            writers: transaction.writers(),
            kept: Arc::new(state.schema.arrow().project(kept)?),
        })
    }

    pub async fn apply(&self, incoming: Sorted) -> Result<Applied> {
        let mut found = self.finder.find(&incoming).await?;
        let mut rows = incoming.into_rows();
        let mut wins = BooleanBufferBuilder::new(rows.num_rows());
        wins.append_n(rows.num_rows(), true);
        found
            .extract_if(.., |found| found.is_newer)
            .for_each(|late| wins.set_bit(late.row as usize, false));
        if !self.kept.fields().is_empty() {
            rows = self.with_kept_columns(rows, &found).await?;
        }
        let winners = filter_record_batch(&rows, &BooleanArray::new(wins.finish(), None))?;
        drop(rows);
        Ok(Applied {
            files: self.writers.write_whole(self.rules.route(winners)?).await?,
            superseded: found.iter().map(|found| found.stored).collect(),
        })
    }

    /// A key that is new, or was deleted, keeps the defaults that it came with.
    async fn with_kept_columns(&self, rows: RecordBatch, found: &[Found]) -> Result<RecordBatch> {
        let mut sources: Vec<_> = (0..rows.num_rows()).map(|row| (0, row)).collect();
        let mut fetched = Vec::new();
        for found in found.chunk_by(|a, b| a.stored.file == b.stored.file) {
            let file = &self.files[found[0].stored.file as usize];
            if file.is_private() {
                continue;
            }
            let reader = FileReader::open(&self.table, file).await?;
            let group_of = |found: &Found| reader.group_of(found.stored.row);
            for found in found.chunk_by(|a, b| group_of(a) == group_of(b)) {
                let positions: Vec<_> = found.iter().map(|found| found.stored.row).collect();
                fetched.push(reader.fetch(group_of(&found[0]), &self.kept, &positions).await?);
                for (at, found) in found.iter().enumerate() {
                    sources[found.row as usize] = (fetched.len(), at);
                }
            }
        }
        let (schema, mut columns, _) = rows.into_parts();
        for (kept, field) in self.kept.fields().iter().enumerate() {
            let column = &mut columns[schema.index_of(field.name())?];
            let stored = fetched.iter().map(|batch| batch.column(kept).as_ref());
            let arrays: Vec<&dyn Array> = [column.as_ref()].into_iter().chain(stored).collect();
            *column = interleave(&arrays, &sources)?;
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}
