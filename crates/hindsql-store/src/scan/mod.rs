//! A table's rows as DataFusion sees them.
//!
//! The scan is our own node rather than DataFusion's Parquet source, so that a deletion vector is
//! part of the plan and cannot be left behind. Every filter prunes: files by the log's statistics,
//! row groups and pages by their footers. A filter that cannot fail is also applied here, together
//! with the deletion vector, so that rows are copied once. Any other is left to DataFusion, since it
//! must never be evaluated on a retired row.

mod cursor;
mod exec;
mod filter;
mod pruning;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, project_schema};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
pub use exec::ScanExec;
pub use filter::{Filter, cannot_fail};
pub use pruning::{DynamicPruner, Pruner};

use crate::{Table, TableState};

/// The name of the column of [`RowId`](crate::RowId)s that [`TableScan::with_row_ids`] adds.
pub const ROW_ID: &str = "_hindsql_row_id";

/// A read-only provider of one version of a table.
#[derive(Debug, Clone)]
pub struct TableScan {
    table: Table,
    state: Arc<TableState>,
    schema: SchemaRef,
    with_retired: bool,
    with_private: bool,
    unique_key: Vec<String>,
}

/// What one scan reads and returns.
#[derive(Debug)]
struct Reading {
    source: TableScan,
    /// The columns to decode: `filter`'s, and then the others that are returned.
    stored: SchemaRef,
    filter: Option<Filter>,
    pruner: Option<Pruner>,
    /// Whether at most one row can pass.
    is_lookup: bool,
    output: SchemaRef,
    /// For each column of `output`, its place in `stored`; `None` for the row id.
    sources: Vec<Option<usize>>,
}

impl TableScan {
    /// The live rows of `state`.
    pub fn new(table: Table, state: Arc<TableState>) -> Self {
        Self {
            table,
            schema: Arc::clone(state.schema.arrow()),
            state,
            with_retired: false,
            with_private: false,
            unique_key: Vec::new(),
        }
    }

    /// Promises that no two rows agree in these columns, so that a lookup can stop at its row.
    #[must_use]
    pub fn with_unique_key(self, unique_key: Vec<String>) -> Self {
        Self { unique_key, ..self }
    }

    /// Every row that the files store, retired and private ones too.
    #[must_use]
    pub fn with_retired_rows(self) -> Self {
        Self { with_retired: true, with_private: true, ..self }
    }

    /// Only these `columns`, which every file must have, of the live rows of private files too.
    #[must_use]
    pub fn with_private_rows(self, columns: SchemaRef) -> Self {
        Self { with_private: true, schema: columns, ..self }
    }

    /// The same rows with a last column, [`ROW_ID`], that says where each is stored.
    #[must_use]
    pub fn with_row_ids(self) -> Self {
        let row_id = Arc::new(Field::new(ROW_ID, DataType::UInt64, false));
        let fields: Vec<_> = self.schema.fields().iter().cloned().chain([row_id]).collect();
        Self { schema: Arc::new(Schema::new(fields)), ..self }
    }

    /// The table that is read.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The version that is read.
    pub fn state(&self) -> &Arc<TableState> {
        &self.state
    }
}

#[async_trait]
impl TableProvider for TableScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows: u64 = self.state.files.iter().map(|file| file.stored_rows()).sum();
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(rows as usize)))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Inexact};
        Ok(filters.iter().map(|filter| if cannot_fail(filter) { Exact } else { Inexact }).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let pruner = Pruner::plan(session, &self.schema, filters)?;

        let files =
            (0..).zip(&self.state.files).filter(|(_, f)| self.with_private || !f.is_private());
        let (mut positions, files): (Vec<u32>, Vec<_>) = files.map(|(at, f)| (at, &**f)).unzip();
        if let Some(pruner) = &pruner {
            let mut may_match = pruner.files(&files).into_iter();
            positions.retain(|_| may_match.next() != Some(false));
        }

        let output = project_schema(&self.schema, projection)?;
        let filter = Filter::plan(session, &self.schema, filters)?;
        let tested =
            filter.as_ref().map(|filter| filter.columns.fields().clone()).unwrap_or_default();
        let others = output
            .fields()
            .iter()
            .filter(|field| field.name() != ROW_ID && tested.find(field.name()).is_none());
        let stored =
            Arc::new(Schema::new(tested.iter().chain(others).cloned().collect::<Vec<_>>()));
        let is_given =
            |name: &String| filters.iter().any(|filter| filter::is_constant_under(filter, name));
        let is_lookup = !self.with_retired
            && !self.unique_key.is_empty()
            && self.unique_key.iter().all(is_given);
        let partitions = if is_lookup { 1 } else { session.config().target_partitions() };
        let reading = Reading {
            is_lookup,
            source: self.clone(),
            filter,
            sources: output
                .fields()
                .iter()
                .map(|field| stored.index_of(field.name()).ok())
                .collect(),
            output: Arc::clone(&output),
            stored,
            pruner,
        };
        Ok(Arc::new(ScanExec::new(reading, &positions, partitions)))
    }
}
