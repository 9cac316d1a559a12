//! A statement as a build, whose commit holds its record; and planning a query without running it.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::Query;
use hindsql_sql::{Catalog, Reading, Statement, TableName};
use hindsql_store::{Build, Column, fixes_order};

use super::{Execution, Work, counts_of};
use crate::catalog::is_temporary;
use crate::inputs::Patience;
use crate::{Built, Record};

impl Execution {
    pub fn for_build(&mut self, recipe: serde_json::Value) -> &Self {
        (self.recipe, self.relations.patience) = (Some(recipe), Patience::Wait);
        self
    }

    /// What makes a commit a build's, if the statement is one. It must have been planned by now.
    pub(super) fn as_build(&self, in_order: bool) -> Result<Option<Arc<Build>>> {
        let Some(recipe) = self.recipe.clone() else { return Ok(None) };
        let mut inputs = self.owner.inputs.lock().clone();
        inputs.merge(&self.inputs());
        let record = serde_json::to_string(&Record { recipe, inputs });
        let record = record.map_err(|cause| DataFusionError::External(cause.into()))?;
        Ok(Some(Build::new(record, in_order, self.meter.memory())))
    }

    pub async fn build(&self, statement: Statement) -> Result<Built> {
        match statement {
            Statement::CreateView { name, existing, source } => {
                self.create_view(&name, existing, source).await
            }
            Statement::CloneTable { name, existing, origin, version } => {
                self.clone_table((&name, existing), &origin, version).await
            }
            Statement::CreateTable { .. }
            | Statement::Insert { .. }
            | Statement::Merge(..)
            | Statement::CreateSnapshot { .. }
            | Statement::RefreshSnapshot { .. } => {
                // A merge's rows are stored in whatever order they come.
                let is_merge = matches!(statement, Statement::Merge(..));
                let Work::Write { plan, .. } = self.plan(statement).await? else {
                    return Ok(Built::default());
                };
                let build = self.as_build(!is_merge && fixes_order(&plan))?;
                let (_, counts) = self.collect(&plan, build.clone()).await?;
                // A snapshot's fourth count is of the rows that it left alone.
                Ok(built(counts_of(&counts).take(3).sum(), build))
            }
            _ => plan_err!(
                "a build is CREATE TABLE, CREATE VIEW, INSERT, MERGE, CREATE SNAPSHOT or REFRESH SNAPSHOT"
            ),
        }
    }

    pub async fn columns_of(&self, query: Box<Query>) -> Result<Vec<Column>> {
        let rows = self.front_end().query(query).await?;
        let fields = rows.schema().fields().iter();
        fields.map(|field| Column::new(field.name(), field.data_type())).collect()
    }

    pub async fn pin(&self, name: &TableName) -> Result<()> {
        self.relations.table(name, Reading::plain(true)).await?;
        let lasting = self.relations.read().into_iter().filter(|one| !is_temporary(&one.table));
        lasting.for_each(|entry| self.catalog().pin(entry));
        Ok(())
    }
}

pub(super) fn built(rows: u64, build: Option<Arc<Build>>) -> Built {
    Built { rows, changed: build.is_none_or(|build| build.changed()) }
}
