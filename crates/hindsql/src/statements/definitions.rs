//! Claiming a name, creating schemas and views, and dropping anything.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_sql::{Existing, ObjectKind, SourceQuery, TableName};
use hindsql_store::{Kind, Table, TableSchema, TableState, Transaction, same_name};

use super::Execution;
use crate::catalog::{DEFAULT_SCHEMA, is_temporary};

/// A folder to create something in, and its last state.
pub(super) type Place = (Table, Option<Arc<TableState>>);

impl Execution {
    /// Where to create `name`; `None` if it exists and is to be kept.
    pub(super) async fn claim(
        &self,
        name: &TableName,
        existing: Existing,
    ) -> Result<Option<Place>> {
        let (table, state) = self.catalog().place_for(name).await?;
        match (state.as_ref().map_or(Kind::Dropped, |state| state.kind), existing) {
            (Kind::Dropped, _)
            | (Kind::Table | Kind::Replacing | Kind::View, Existing::Replace) => {
                Ok(Some((table, state)))
            }
            (_, Existing::Keep) => Ok(None),
            (Kind::Snapshot, Existing::Replace) => {
                plan_err!(
                    "{name} is a snapshot, and replacing it would discard its history; only DROP SNAPSHOT does that"
                )
            }
            (kind, Existing::Fail) => plan_err!("the {} {name} already exists", kind.noun()),
        }
    }

    pub(super) async fn create_schema(&self, name: &TableName, existing: Existing) -> Result<()> {
        if !self.catalog().create_schema(self.schema_name(name)?).await?
            && existing == Existing::Fail
        {
            return plan_err!("the schema {name} already exists");
        }
        Ok(())
    }

    fn schema_name<'a>(&self, name: &'a TableName) -> Result<&'a str> {
        if name.database.is_some() {
            return plan_err!("{name} is not a schema's name: write schema or database.schema");
        }
        self.catalog().check_database(name.schema.as_ref()).map(|()| name.table.as_str())
    }

    pub(super) async fn create_view(
        &self,
        name: &TableName,
        existing: Existing,
        source: SourceQuery,
    ) -> Result<()> {
        let Some((table, base)) = self.claim(name, existing).await? else { return Ok(()) };
        let query = self.to_store(&source);
        let plan = self.relations.plan_view((name, &table), query.clone()).await?;
        if let Some(source) = self.relations.temporary_read().filter(|_| !is_temporary(&table)) {
            return plan_err!(
                "the view {name} would outlive {source}, which is temporary; use CREATE TEMP VIEW"
            );
        }
        let schema = Arc::new(TableSchema::for_rows(plan.schema().as_arrow())?);
        let mut transaction =
            Transaction::create(&table, base, (&name.table, Kind::View), schema, 1);
        let work = transaction.set_query(&query);
        transaction.finish("CREATE VIEW", work).await
    }

    pub(super) async fn drop(
        &self,
        kind: ObjectKind,
        name: &TableName,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let expected = match kind {
            ObjectKind::Schema => {
                return self.drop_schema(self.schema_name(name)?, if_exists, cascade).await;
            }
            ObjectKind::Table => Kind::Table,
            ObjectKind::View => Kind::View,
            ObjectKind::Snapshot => Kind::Snapshot,
        };
        let entry = if if_exists {
            self.catalog().find(name).await?
        } else {
            Some(self.catalog().get(name).await?)
        };
        match entry {
            None => Ok(()),
            Some(entry) if entry.state.kind.noun() == expected.noun() => {
                entry.table.drop_table(entry.state).await
            }
            Some(entry) => {
                let kind = entry.state.kind.noun();
                plan_err!(
                    "{name} is a {kind}, not a {}; only DROP {} removes it",
                    expected.name(),
                    kind.to_uppercase()
                )
            }
        }
    }

    async fn drop_schema(&self, schema: &str, if_exists: bool, cascade: bool) -> Result<()> {
        if same_name(schema, DEFAULT_SCHEMA) {
            return plan_err!("the schema {DEFAULT_SCHEMA} cannot be dropped");
        }
        if if_exists && !self.catalog().has_schema(schema).await? {
            return Ok(());
        }
        self.catalog().require_schema(schema).await?;
        let entries = self.catalog().entries(schema).await?;
        if let Some(snapshot) = entries.iter().find(|entry| entry.state.kind == Kind::Snapshot) {
            return plan_err!(
                "the schema {schema} holds the snapshot {}, whose history only DROP SNAPSHOT discards",
                snapshot.state.name
            );
        }
        if let Some(entry) = entries.first().filter(|_| !cascade) {
            return plan_err!(
                "the schema {schema} still holds {}; add CASCADE to drop everything in it",
                entry.state.name
            );
        }
        for entry in entries {
            entry.table.drop_table(entry.state).await?;
        }
        self.catalog().drop_schema(schema).await
    }
}
