//! Making tables: from columns, from a query, as a clone, or by a new name.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use hindsql_replacing::{Definition, ReplacingWrite, Rules};
use hindsql_sql::{
    Engine, Existing, FrontEnd, Insert, TableDefinition, TableName, with_default_meanings,
};
use hindsql_store::{
    Column, Index, Kind, NewTable, PlainWrite, Table, TableSchema, TableState, Transaction,
    WriteMode, merge_age_property, plan_write, same_name,
};

use super::Execution;
use super::builds::built;
use super::rows::check_changeable;
use crate::catalog::{Address, Entry, is_temporary};
use crate::{Built, engine};

impl Execution {
    /// Binds a key as every session must, whatever its settings.
    pub(super) fn bind(&self, definition: &Definition, schema: &TableSchema) -> Result<Rules> {
        let session = with_default_meanings(self.session())?;
        definition.bind(&FrontEnd { session: &session, ..self.front_end() }, schema)
    }

    /// The rules of the table at `state`, if it is a replacing one.
    pub(super) fn rules(&self, state: &TableState) -> Result<Option<Rules>> {
        (state.kind == Kind::Replacing)
            .then(|| self.bind(&Definition::of(state)?, &state.schema))
            .transpose()
    }

    /// Starts to change any table.
    pub(super) fn begin(&self, Entry { table, state }: Entry) -> Result<Transaction> {
        let rules = self.rules(&state)?;
        let transaction = Transaction::begin(&table, state, self.workers());
        Ok(match rules {
            Some(rules) => transaction.sorted_by(rules.sort_key),
            None => transaction,
        })
    }

    /// `None` if the table exists and is to be kept.
    pub(super) async fn plan_create_table(
        &self,
        name: &TableName,
        existing: Existing,
        TableDefinition { mut columns, like, mut keys, mut engine, query }: TableDefinition,
    ) -> Result<Option<LogicalPlan>> {
        let Some((Address { table, .. }, base)) = self.claim(name, existing).await? else {
            return Ok(None);
        };
        let front_end = self.front_end();
        let primary: Vec<_> =
            keys.iter().filter(|key| key.is_primary()).flat_map(|key| &key.columns).collect();
        for column in columns
            .iter_mut()
            .filter(|column| primary.iter().any(|name| same_name(name, &column.name)))
        {
            column.nullable = Some(false);
        }
        let with_data = query.as_ref().is_some_and(|(_, with_data)| *with_data);
        let (schema, mut rows) = match query {
            _ if let Some(like) = &like => {
                let like = check_changeable(like, self.relations.input(like).await?.1)?.state;
                engine = engine.or(engine::of(&like)?);
                (TableSchema::clone(&like.schema), LogicalPlanBuilder::empty(false).build()?)
            }
            Some((query, _)) if columns.is_empty() => {
                let rows = front_end.query(query).await?;
                (schema_of_rows(front_end.columns_of(&rows)?, engine.as_ref())?, rows)
            }
            query => {
                let columns =
                    columns.iter().map(|column| front_end.column(column, engine.is_some()));
                let schema = TableSchema::new(columns.collect::<Result<_>>()?)?;
                front_end.check_defaults(&schema)?;
                let rows = match query {
                    Some((query, _)) => {
                        front_end
                            .insert_rows(
                                &schema,
                                Insert { columns: Vec::new(), by_name: false, query },
                            )
                            .await?
                            .0
                    }
                    None => LogicalPlanBuilder::empty(false).build()?,
                };
                (schema, rows)
            }
        };
        if !with_data {
            rows = LogicalPlanBuilder::new(rows).limit(0, Some(0))?.build()?;
        }

        let definition = engine.as_ref().and_then(engine::definition);
        let rules =
            definition.as_ref().map(|definition| self.bind(definition, &schema)).transpose()?;
        let mut properties: Vec<_> = definition.iter().map(Definition::property).collect();
        keys.iter_mut().try_for_each(|key| super::indexes::bind(key, &schema))?;
        properties.extend((!keys.is_empty()).then(|| (Index::PROPERTY, serde_json::json!(keys))));
        if let Some(engine) = &engine {
            engine::check(engine, &schema, rules.as_ref())?;
            properties.push((engine::PROPERTY, serde_json::json!(engine)));
            properties.push(merge_age_property(engine::merge_age(engine)?));
        }
        let mode = WriteMode::Create(NewTable {
            base,
            name: name.table.clone(),
            schema: Arc::new(schema),
            properties,
        });
        match rules {
            Some(rules) => {
                plan_write(ReplacingWrite { table, mode, rules, kept_columns: Vec::new() }, rows)
            }
            None => {
                plan_write(PlainWrite { table, mode, session: Arc::clone(self.session()) }, rows)
            }
        }
        .map(Some)
    }

    pub(super) async fn clone_table(
        &self,
        (name, existing): (&TableName, Existing),
        origin: &TableName,
        version: Option<u64>,
    ) -> Result<Built> {
        let Some((Address { table, .. }, base)) = self.claim(name, existing).await? else {
            return Ok(Built::default());
        };
        let Entry { table: origin, mut state } =
            check_stored(origin, self.relations.input(origin).await?.1, "cloned")?;
        check_lasts_alike(&origin, &table)?;
        if let Some(version) = version {
            state = origin.at_version(&state, version).await?;
        }
        let (identity, schema) = ((&*name.table, state.kind), Arc::clone(&state.schema));
        let build = self.as_build(true)?;
        let mut transaction = Transaction::create(&table, base, identity, schema, self.workers())
            .for_build(build.clone());
        let work = transaction.copy_from(&origin, &state).await;
        transaction.finish("CLONE", work).await.map(|()| built(state.rows(), build))
    }

    pub(super) async fn rename_table(&self, name: &TableName, new_name: &TableName) -> Result<()> {
        let Entry { table, state } = self.target(name).await?;
        if state.kind == Kind::Snapshot {
            return plan_err!(
                "{name} is a snapshot, which cannot be renamed; CREATE TABLE {new_name} CLONE {name} copies it"
            );
        }
        let old = self.catalog().resolve(name).await?;
        let new_name = &self.catalog().beside(&old, new_name);
        let (new, vacant) = self.catalog().place_for(new_name).await?;
        if let Some(other) =
            vacant.as_ref().filter(|other| other.kind != Kind::Dropped && other.id != state.id)
        {
            return plan_err!("the {} {new_name} already exists", other.kind.noun());
        }
        check_lasts_alike(&table, &new.table)?;
        if old.database != new.database {
            return plan_err!(
                "{name} cannot be renamed into another database; CREATE TABLE {new_name} CLONE {name} copies it"
            );
        }
        self.will_write(new_name, &new.table, vacant.as_ref())?;
        table.rename(state, (&new.table, vacant), &new_name.table).await
    }

    /// The table or snapshot of this name, which is about to be written, and so `treated`.
    pub(super) async fn stored(&self, name: &TableName, treated: &str) -> Result<Entry> {
        check_stored(name, self.target(name).await?, treated)
    }
}

pub(super) fn check_stored(name: &TableName, entry: Entry, treated: &str) -> Result<Entry> {
    if entry.state.kind == Kind::View {
        return plan_err!("{name} is a view, which has no rows of its own to be {treated}");
    }
    Ok(entry)
}

fn check_lasts_alike(from: &Table, to: &Table) -> Result<()> {
    if is_temporary(from) == is_temporary(to) {
        return Ok(());
    }
    plan_err!(
        "a temporary table and a lasting one cannot share files; use CREATE TABLE ... AS SELECT"
    )
}

/// A query's columns are nullable, except those that a replacing table cannot do without.
fn schema_of_rows(mut columns: Vec<Column>, engine: Option<&Engine>) -> Result<TableSchema> {
    let Some(engine) = engine.filter(|engine| engine.replaces) else {
        return TableSchema::new(columns);
    };
    let mut required: Vec<_> = engine.version.iter().chain(&engine.marker).cloned().collect();
    for part in
        engine.order_by.iter().filter(|_| !matches!(engine::allows_nullable_key(engine), Ok(true)))
    {
        required.extend(hindsql_sql::names_in(part)?);
    }
    for column in &mut columns {
        column.nullable = !required.iter().any(|name| same_name(name, &column.name));
    }
    TableSchema::new(columns)
}
