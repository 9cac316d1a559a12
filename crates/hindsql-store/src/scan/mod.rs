//! A table's rows as DataFusion sees them.
//!
//! The scan is our own node rather than DataFusion's Parquet source, so that a deletion vector is
//! part of the plan and cannot be left behind. Filters only prune (files by the log's statistics,
//! row groups by their footers); DataFusion still applies them to the rows.

mod exec;
mod pruning;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, project_schema};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
pub use exec::ScanExec;
use pruning::Pruner;

use crate::{Table, TableState};

/// The name of the column of [`RowId`](crate::RowId)s that [`TableScan::with_row_ids`] adds.
pub const ROW_ID: &str = "_hindsql_row_id";

/// A read-only provider of one version of a table.
#[derive(Debug, Clone)]
pub struct TableScan {
    table: Table,
    state: Arc<TableState>,
    schema: SchemaRef,
}

impl TableScan {
    /// The live rows of `state`.
    pub fn new(table: Table, state: Arc<TableState>) -> Self {
        Self { table, schema: Arc::clone(state.schema.arrow()), state }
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

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut files: Vec<u32> = (0..)
            .zip(&self.state.files)
            .filter(|(_, f)| !f.is_private())
            .map(|(at, _)| at)
            .collect();
        let schema = DFSchema::try_from(Arc::clone(&self.schema))?;
        // A filter that cannot be planned alone, such as one with a subquery, just prunes nothing.
        let plannable =
            |filter: &&Expr| session.create_physical_expr((*filter).clone(), &schema).is_ok();
        if let Some(filter) = conjunction(filters.iter().filter(plannable).cloned())
            && let Some(pruner) =
                Pruner::new(session.create_physical_expr(filter, &schema)?, &self.schema)
        {
            files.retain(|&at| pruner.may_match_file(&self.state.files[at as usize]));
        }
        let columns = project_schema(&self.schema, projection)?;
        let partitions = session.config().target_partitions();
        Ok(Arc::new(ScanExec::new(self.clone(), &files, columns, partitions)))
    }
}
