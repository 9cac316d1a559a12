//! The statements that write a plain table's rows.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query};
use hindsql_sql::{Existing, TableName};
use hindsql_store::{Kind, PlainWrite, TableScan, TableSchema, WriteMode, plan_write};

use super::Execution;
use crate::catalog::Entry;

impl Execution {
    pub(super) async fn plan_create_table(
        &self,
        name: &TableName,
        existing: Existing,
        query: Box<Query>,
        with_data: bool,
    ) -> Result<Option<LogicalPlan>> {
        let Some((table, base)) = self.claim(name, existing).await? else { return Ok(None) };
        let mut rows = self.front_end().query(query).await?;
        if !with_data {
            rows = LogicalPlanBuilder::new(rows).limit(0, Some(0))?.build()?;
        }
        let schema = Arc::new(TableSchema::for_rows(rows.schema().as_arrow())?);
        plan_write(
            PlainWrite {
                table,
                mode: WriteMode::Create { base, name: name.table.clone(), schema },
            },
            rows,
        )
        .map(Some)
    }

    pub(super) async fn plan_insert(
        &self,
        name: &TableName,
        columns: &[String],
        by_name: bool,
        query: Box<Query>,
    ) -> Result<LogicalPlan> {
        let Entry { table, state } = self.plain_table(name).await?;
        let rows = self.front_end().insert_rows(&state.schema, columns, by_name, query).await?;
        let mode = WriteMode::Insert { base: state, reads_table: self.relations.is_read(&table) };
        plan_write(PlainWrite { table, mode }, rows)
    }

    pub(super) async fn plan_update(
        &self,
        name: &TableName,
        alias: Option<Ident>,
        assignments: Vec<(String, Expr)>,
        filter: Option<Box<Expr>>,
    ) -> Result<LogicalPlan> {
        let Entry { table, state } = self.plain_table(name).await?;
        let rows = self
            .front_end()
            .updated_rows(
                TableScan::new(table.clone(), Arc::clone(&state)),
                alias,
                assignments,
                filter,
            )
            .await?;
        plan_write(PlainWrite { table, mode: WriteMode::Update(state) }, rows)
    }

    pub(super) async fn plan_delete(
        &self,
        name: &TableName,
        alias: Option<Ident>,
        filter: Option<Box<Expr>>,
    ) -> Result<LogicalPlan> {
        let Entry { table, state } = self.plain_table(name).await?;
        let rows = self
            .front_end()
            .deleted_rows(TableScan::new(table.clone(), Arc::clone(&state)), alias, filter)
            .await?;
        plan_write(PlainWrite { table, mode: WriteMode::Delete(state) }, rows)
    }

    async fn plain_table(&self, name: &TableName) -> Result<Entry> {
        let entry = self.relations.get(name).await?;
        match entry.state.kind {
            Kind::Table => Ok(entry),
            Kind::Snapshot => {
                plan_err!("{name} is a snapshot, whose rows only REFRESH SNAPSHOT changes")
            }
            other => {
                plan_err!("{name} is a {}, which has no rows of its own to change", other.name())
            }
        }
    }
}
