//! Claiming a name, creating schemas and views, and dropping anything.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_sql::{Existing, ObjectKind, SourceQuery, TableName};
use hindsql_store::{Kind, TableSchema, TableState, Transaction, same_name};

use super::Execution;
use super::builds::built;
use crate::Built;
use crate::catalog::{Address, DEFAULT_SCHEMA, Entry, Root, is_temporary};

/// A folder to create something in, and its last state.
pub(super) type Place = (Address, Option<Arc<TableState>>);

impl Execution {
    /// Where to create `name`; `None` if it exists and is to be kept.
    pub(super) async fn claim(
        &self,
        name: &TableName,
        existing: Existing,
    ) -> Result<Option<Place>> {
        let (address, state) = self.catalog().place_for(name).await?;
        match (state.as_ref().map_or(Kind::Dropped, |state| state.kind), existing) {
            (Kind::Dropped, _)
            | (Kind::Table | Kind::Replacing | Kind::View, Existing::Replace) => {
                self.will_write(name, &address.table, state.as_ref())?;
                Ok(Some((address, state)))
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
        let root = self.database_of_schema(name)?;
        if !root.has_schema(&name.table).await? {
            self.owner.check_writable(name)?;
            if root.attachment(&name.table).await?.is_some() {
                return plan_err!("{name} is the name of an attached database; choose another");
            }
            if root.create_schema(&name.table).await? {
                return Ok(());
            }
        }
        if existing == Existing::Fail {
            return plan_err!("the schema {name} already exists");
        }
        Ok(())
    }

    fn database_of_schema(&self, name: &TableName) -> Result<Arc<Root>> {
        if name.database.is_some() {
            return plan_err!("{name} is not a schema's name: write schema or database.schema");
        }
        self.catalog().root(name.schema.as_ref())
    }

    pub(super) async fn create_view(
        &self,
        name: &TableName,
        existing: Existing,
        source: SourceQuery,
    ) -> Result<Built> {
        let Some((address, base)) = self.claim(name, existing).await? else {
            return Ok(Built::default());
        };
        let query = self.to_store(&source);
        let (plan, table) =
            (self.relations.plan_view(&address, query.clone()).await?, address.table);
        if let Some(source) = self.relations.temporary_read().filter(|_| !is_temporary(&table)) {
            return plan_err!(
                "the view {name} would outlive {source}, which is temporary; use CREATE TEMP VIEW"
            );
        }
        let schema = Arc::new(TableSchema::for_rows(plan.schema().as_arrow())?);
        let (identity, build) = ((&*name.table, Kind::View), self.as_build(true)?);
        let mut transaction =
            Transaction::create(&table, base, identity, schema, 1).for_build(build.clone());
        let work = transaction.set_query(&query);
        transaction.finish("CREATE VIEW", work).await.map(|()| built(0, build))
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
                return self.drop_schema(name, if_exists, cascade).await;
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
                self.drop_entry(entry).await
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

    async fn drop_entry(&self, Entry { table, state }: Entry) -> Result<()> {
        self.will_write(&state.name, &table, Some(&state))?;
        table.drop_table(state).await
    }

    async fn drop_schema(&self, name: &TableName, if_exists: bool, cascade: bool) -> Result<()> {
        let (root, schema) = (self.database_of_schema(name)?, &name.table);
        if same_name(schema, DEFAULT_SCHEMA) {
            return plan_err!("the schema {DEFAULT_SCHEMA} cannot be dropped");
        }
        if if_exists && !root.has_schema(schema).await? {
            return Ok(());
        }
        root.require_schema(schema).await?;
        self.owner.check_writable(name)?;
        let entries = root.entries(schema).await?;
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
            self.drop_entry(entry).await?;
        }
        root.drop_schema(schema).await
    }
}
