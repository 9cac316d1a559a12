//! Scanning Parquet files, decoding as little as the query allows.
//!
//! Statistics rule out row groups. In the rest, conditions narrow a *window* of rows one after
//! another, and a column is read only when a condition or the result needs it, and only for the rows
//! that are left. A dictionary-encoded column stays as codes until then, so a condition on it is
//! worked out once for each distinct value. Turning bytes into values is the `parquet` crate's work.
//!
//! Invariants: the partitions, one after another, hold the rows in the files' order; and a condition
//! applied here cannot fail, so the order of conditions changes nothing but time.

mod bounds;
mod chunk;
mod codes;
mod column;
mod conditions;
mod cursor;
mod dictionary;
mod exec;
mod files;
mod footer;
mod runs;
mod struct_fields;
mod thrift;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use conditions::{Condition, Test};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
pub(crate) use exec::ParquetScanExec;
pub use exec::ROWS_SCANNED;
pub use files::ParquetFiles;
use hindsql_store::{Filter, Pruner, cannot_fail};
pub(crate) use struct_fields::read_fewer_fields;

use crate::Plan;

#[derive(Debug, Clone, Copy)]
struct RowGroup {
    file: usize,
    number: usize,
}

/// What one scan reads and returns.
#[derive(Debug, Clone)]
struct Reading {
    files: ParquetFiles,
    of_paths: RecordBatch,
    /// The files' columns, and then those of their paths.
    table: SchemaRef,
    /// Which of `table`'s are read: those of `output`, and then any others that conditions need.
    columns: Vec<usize>,
    output: SchemaRef,
}

impl Reading {
    fn rows_in(&self, group: RowGroup) -> usize {
        self.files.footers[group.file].rows_in(group.number)
    }

    /// A value for each file, if `column` comes from their paths.
    fn of_path(&self, column: usize) -> Option<&ArrayRef> {
        Some(self.of_paths.column(column.checked_sub(self.files.schema.fields().len())?))
    }
}

impl ParquetFiles {
    /// Reads some `columns` of the `chosen` files on up to `workers` tasks. After the files' own
    /// columns come those in `of_paths`, which has a row for each file. All `filters` prune, and
    /// those that [`cannot_fail`] are applied.
    pub fn scan(
        &self,
        session: &dyn Session,
        (chosen, of_paths): (&[usize], &RecordBatch),
        mut columns: Vec<usize>,
        filters: &[Expr],
        workers: usize,
    ) -> Result<Plan> {
        let table = Arc::new(Schema::new(
            [&self.schema.fields()[..], of_paths.schema_ref().fields()].concat(),
        ));
        let output = Arc::new(table.project(&columns)?);
        let mut by_columns: BTreeMap<BTreeSet<&str>, Vec<Expr>> = BTreeMap::new();
        for filter in filters.iter().filter(|filter| cannot_fail(filter)) {
            let used = filter.column_refs().into_iter().map(|column| column.name()).collect();
            by_columns.entry(used).or_default().push(filter.clone());
        }
        let mut conditions = Vec::new();
        for filters in by_columns.values() {
            let Some(filter) = Filter::plan(session, &table, filters)? else { continue };
            let mut places = Vec::new();
            for field in filter.columns.fields() {
                let column = table.index_of(field.name())?;
                places.push(columns.iter().position(|&each| each == column).unwrap_or_else(|| {
                    columns.push(column);
                    columns.len() - 1
                }));
            }
            conditions.push(Condition::new(Test::Filter(Arc::new(filter)), places));
        }

        let pruner = Pruner::plan(session, &table, filters)?;
        let reading =
            Reading { files: self.clone(), of_paths: of_paths.clone(), table, columns, output };
        let groups_of = |&file: &usize| {
            let numbers = 0..self.footers[file].metadata.num_row_groups();
            let may_match =
                pruner.as_ref().map(|pruner| reading.may_match(pruner, file, numbers.clone()));
            let numbers =
                numbers.filter(move |&number| may_match.as_ref().is_none_or(|each| each[number]));
            numbers.map(move |number| RowGroup { file, number })
        };
        let groups =
            chosen.iter().flat_map(groups_of).filter(|group| reading.rows_in(*group) > 0).collect();
        Ok(Arc::new(ParquetScanExec::new(reading, groups, conditions, workers)))
    }
}
