//! The statements on snapshots.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use hindsql_snapshot::{Definition, Setting, Snapshot, time_of};
use hindsql_sql::{Existing, FrontEnd, SourceQuery, TableName};
use hindsql_store::{Kind, StoredQuery};

use super::Execution;
use crate::catalog::{Address, Entry};

impl Execution {
    pub(super) async fn plan_create_snapshot(
        &self,
        name: &TableName,
        existing: Existing,
        settings: Vec<(String, Setting)>,
        source: SourceQuery,
        with_data: bool,
    ) -> Result<Option<LogicalPlan>> {
        let Some((Address { table, .. }, base)) = self.claim(name, existing).await? else {
            return Ok(None);
        };
        let definition =
            Definition { name: name.table.clone(), settings, query: Some(self.to_store(&source)) };
        // As its later runs will, whichever database they are started from.
        let catalog = &self.relations.within(name.database.as_ref())?;
        let rows = FrontEnd { catalog, ..self.front_end() }.query(source.query).await?;
        Snapshot::plan_create(&self.front_end(), (&table, base), definition, rows, with_data)
            .map(Some)
    }

    pub(super) async fn plan_refresh(
        &self,
        name: &TableName,
        at: Option<String>,
        query: Option<Box<Query>>,
    ) -> Result<LogicalPlan> {
        let (snapshot, stored) = self.snapshot(name).await?;
        let relations = self.relations.within(name.database.as_ref())?;
        let at = at
            .map(|at| time_of(&self.front_end(), &at).map_err(|cause| cause.context("AT")))
            .transpose()?;
        let rows = match (query, stored) {
            (Some(query), _) => self.front_end().query(query).await?,
            (None, Some(stored)) => relations.plan_stored(&stored).await?,
            (None, None) => {
                return plan_err!("{name} has no stored query; give one with FROM (query)");
            }
        };
        snapshot.plan_refresh(&self.front_end(), rows, at)
    }

    pub(super) async fn alter_snapshot(
        &self,
        name: &TableName,
        settings: &[(String, Setting)],
        source: Option<SourceQuery>,
    ) -> Result<()> {
        let (snapshot, stored) = self.snapshot(name).await?;
        let query = source.as_ref().map(|source| self.to_store(source));
        let relations = self.relations.within(name.database.as_ref())?;
        let rows = match (&query, stored) {
            (Some(query), _) => Some(relations.plan_stored(query).await?),
            // Those who name each run's file with FROM may have deleted the first one long ago.
            (None, Some(stored)) => relations.plan_stored(&stored).await.ok(),
            (None, None) => None,
        };
        snapshot
            .alter(
                &self.front_end(),
                settings,
                query.as_ref(),
                rows.as_ref().map(|rows| rows.schema().as_arrow()),
            )
            .await
    }

    async fn snapshot(&self, name: &TableName) -> Result<(Snapshot, Option<StoredQuery>)> {
        let Entry { table, state } = self.target(name).await?;
        if state.kind != Kind::Snapshot {
            return plan_err!("{name} is a {}, not a snapshot", state.kind.noun());
        }
        let query = state.query()?;
        Ok((Snapshot::new(&table, state)?, query))
    }
}
