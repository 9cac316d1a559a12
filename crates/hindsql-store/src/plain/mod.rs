//! Plain tables: a bag of rows, with no key.

mod write;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
pub use write::{PlainWrite, WriteMode};

use crate::TableScan;
use crate::operator::WriteExec;

/// A provider of one version of a plain table, which also takes inserts.
///
/// It leaves `delete_from` and `update` unimplemented on purpose: DataFusion hands them no filter
/// for some predicates, which would hit every row. Select the rows through
/// [`TableScan::with_row_ids`] and give them to a [`PlainWrite`] instead.
#[derive(Debug, Clone)]
pub struct PlainTable {
    rows: TableScan,
    defaults: HashMap<String, Expr>,
}

impl PlainTable {
    /// The table that `rows` reads, with the planned defaults of its columns by name.
    pub fn new(rows: TableScan, defaults: HashMap<String, Expr>) -> Self {
        Self { rows, defaults }
    }
}

#[async_trait]
impl TableProvider for PlainTable {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.rows.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.rows.scan(session, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation != InsertOp::Append {
            return not_impl_err!("{operation} is not supported; use CREATE OR REPLACE TABLE");
        }
        let mode = WriteMode::Insert(Arc::clone(self.rows.state()));
        Ok(Arc::new(WriteExec::new(
            Arc::new(PlainWrite { table: self.rows.table().clone(), mode }),
            input,
        )))
    }
}
