//! The statements on snapshots.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Query, TableWithJoins};
use hindsql_snapshot::{Adoption, Definition, RunOptions, Setting, Snapshot, time_of};
use hindsql_sql::{Changed, Existing, FrontEnd, SourceQuery, TableName, Target};
use hindsql_store::{Kind, StoredQuery, TableScan};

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
        let (definition, rows) = self.define_snapshot(name, settings, source).await?;
        Snapshot::plan_create(&self.front_end(), (&table, base), definition, rows, with_data)
            .map(Some)
    }

    /// Returns the rows that were repaired, if that was asked for.
    pub(super) async fn adopt(
        &self,
        (name, existing): (&TableName, Existing),
        settings: Vec<(String, Setting)>,
        history: Box<Query>,
        (source, with_data): (SourceQuery, bool),
    ) -> Result<Option<RecordBatch>> {
        let Some((Address { table, .. }, base)) = self.claim(name, existing).await? else {
            return Ok(None);
        };
        let history = self.front_end().query(history).await?;
        let (definition, source) = self.define_snapshot(name, settings, source).await?;
        let adoption = Adoption { history, source, with_data };
        let report = Snapshot::adopt(&self.front_end(), (&table, base), definition, adoption).await;
        report.map_err(|error| self.relations.name_files(error))
    }

    async fn define_snapshot(
        &self,
        name: &TableName,
        settings: Vec<(String, Setting)>,
        source: SourceQuery,
    ) -> Result<(Definition, LogicalPlan)> {
        let definition =
            Definition { name: name.table.clone(), settings, query: Some(self.to_store(&source)) };
        // As its later runs will, whichever database they are started from.
        let catalog = &self.relations.within(name.database.as_ref())?;
        Ok((definition, FrontEnd { catalog, ..self.front_end() }.query(source.query).await?))
    }

    pub(super) async fn plan_refresh(
        &self,
        name: &TableName,
        at: Option<String>,
        query: Option<Box<Query>>,
        run: RunOptions,
    ) -> Result<LogicalPlan> {
        let entry = match run.is_dry {
            true => self.relations.input(name).await?.1,
            false => self.target(name).await?,
        };
        let (snapshot, stored) = as_snapshot(name, entry)?;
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
        snapshot.plan_refresh(&self.front_end(), rows, &RunOptions { at, ..run })
    }

    pub(super) async fn alter_snapshot(
        &self,
        name: &TableName,
        settings: &[(String, Setting)],
        source: Option<SourceQuery>,
    ) -> Result<()> {
        let (snapshot, stored) = as_snapshot(name, self.target(name).await?)?;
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

    /// `DELETE` on the snapshot in `entry`.
    pub(super) async fn plan_erase(
        &self,
        (target, entry): (&Target, Entry),
        using: Vec<TableWithJoins>,
        filter: Option<Box<Expr>>,
    ) -> Result<LogicalPlan> {
        if filter.is_none() {
            return plan_err!(
                "DELETE without WHERE would discard the history in {}; only DROP SNAPSHOT does that",
                target.table
            );
        }
        let (front_end, all) =
            (self.front_end(), TableScan::new(entry.table.clone(), entry.state.clone()));
        let (snapshot, _) = as_snapshot(&target.table, entry)?;
        let deletes = async |rows| {
            let (alias, with) = (target.name().to_owned(), target.with.clone());
            let changed = Changed { rows, alias, with, old_columns: Vec::new() };
            front_end.deleted_rows(&changed, using.clone(), filter.clone()).await
        };
        let mut plan = deletes(all).await?;
        if let Some(keys) = snapshot.keys_if_enough(&front_end, &plan)? {
            plan = deletes(keys).await?;
        }
        snapshot.plan_erase(&front_end, plan)
    }

    pub async fn key_history(
        &self,
        name: &TableName,
        key: &[Option<String>],
    ) -> Result<RecordBatch> {
        let (snapshot, _) = as_snapshot(name, self.relations.input(name).await?.1)?;
        snapshot.key_history(&self.front_end(), key).await
    }
}

fn as_snapshot(
    name: &TableName,
    Entry { table, state }: Entry,
) -> Result<(Snapshot, Option<StoredQuery>)> {
    if state.kind != Kind::Snapshot {
        return plan_err!("{name} is a {}, not a snapshot", state.kind.noun());
    }
    let query = state.query()?;
    Ok((Snapshot::new(&table, state)?, query))
}
