//! What a project's runner needs in order to rebuild only what can have changed.
//!
//! It builds each relation in a [session](Database::session) of its own, with [`Database::build`].
//! Next time, if the [`Relation`] still has that [`Record`], the recipe is the same and
//! [`Database::first_change`] finds nothing, building it again would give the rows that it has.

use std::sync::Arc;

use futures::future::BoxFuture;
use hindsql_replacing::Definition;
use hindsql_sql::TableName;
use hindsql_sql::text::type_name;
use hindsql_store::{Column, Kind, TableSchema, TableState};
use serde::{Deserialize, Serialize};

use crate::database::Statement;
use crate::inputs::Engine;
use crate::stack::polled_with_room;
use crate::{Database, Inputs, Result};

/// A table, a view or a snapshot.
#[derive(Debug, Clone)]
pub struct Relation {
    /// As first spelt.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// How many it stores, so none for a view.
    pub rows: u64,
    /// The number of its last commit, as `RESTORE` takes it.
    pub version: u64,
    /// That of its last build, if its rows, columns and definition are still those that that left.
    pub record: Option<Record>,
    /// The key, version and marker, if it is a replacing table.
    pub replacing: Option<Definition>,
    schema: Arc<TableSchema>,
}

impl Relation {
    fn of(state: &TableState) -> Self {
        Self {
            name: state.name.clone(),
            kind: state.kind,
            rows: state.rows(),
            version: state.version,
            // One that another release wrote in another form only means a rebuild.
            record: state.record().and_then(|json| serde_json::from_str(json).ok()),
            replacing: (state.kind == Kind::Replacing)
                .then(|| Definition::of(state).ok())
                .flatten(),
            schema: Arc::clone(&state.schema),
        }
    }

    /// Its columns, in Arrow's types.
    pub fn schema(&self) -> datafusion::arrow::datatypes::SchemaRef {
        Arc::clone(self.schema.arrow())
    }

    /// Its columns, in order.
    pub fn columns(&self) -> Vec<ColumnType> {
        self.schema.columns().iter().map(ColumnType::of).collect()
    }
}

/// A column of a relation or a query.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnType {
    /// As first spelt.
    pub name: String,
    /// As `information_schema` spells it, and as `CAST` takes it.
    pub data_type: String,
}

impl ColumnType {
    fn of(column: &Column) -> Self {
        Self { name: column.name.clone(), data_type: type_name(column.data_type()) }
    }
}

/// How a relation was built.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// What its builder said.
    pub recipe: serde_json::Value,
    /// What the builder's session had read.
    pub inputs: Inputs,
}

/// What a build did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Built {
    /// The rows written; for a snapshot, the keys inserted, updated or deleted.
    pub rows: u64,
    /// False if the relation is as it was, so that whatever read it need not be built again.
    pub changed: bool,
}

impl Database {
    /// Runs one statement that writes a relation: `CREATE TABLE`, `CREATE VIEW`, `INSERT`, `MERGE`,
    /// `CREATE SNAPSHOT` or `REFRESH SNAPSHOT`.
    ///
    /// Its commit also holds a [`Record`] of `recipe` and this session's [inputs](Self::inputs). If
    /// the relation comes out as it was, the record is all that is committed.
    pub fn build<'a>(
        &'a self,
        sql: &'a str,
        recipe: serde_json::Value,
    ) -> BoxFuture<'a, Result<Built>> {
        polled_with_room(async move {
            let statement = Statement::parse_one(sql)?;
            let mut recording = self.recording(&statement.sql);
            let built = self.attempt(&recording.meter, |execution| {
                Box::pin(execution.for_build(recipe.clone()).build(statement.parsed.clone()))
            });
            let built = built.await;
            match &built {
                Ok(built) => recording.record.written_rows = built.rows,
                Err(error) => recording.record.error = Some(error.to_string()),
            }
            built
        })
    }

    /// All that this session's statements have read so far.
    pub fn inputs(&self) -> Inputs {
        self.session.inputs.lock().clone()
    }

    /// Why a statement that read `inputs` might give other rows now, in words for people. `None` if
    /// it cannot.
    pub fn first_change<'a>(&'a self, inputs: &'a Inputs) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move {
            let catalog = &self.session.catalog;
            let engine = Engine::new(catalog, hindsql_sql::answer_settings(&self.settings.read()));
            Ok(inputs.first_change(catalog, &engine, || self.session.directory()).await?)
        })
    }

    /// The relation of this name, as a query would read it. `None` also if its schema or its
    /// database does not exist.
    pub fn relation<'a>(&'a self, name: &'a TableName) -> BoxFuture<'a, Result<Option<Relation>>> {
        Box::pin(async move {
            let catalog = &self.session.catalog;
            let table = match catalog.resolve(name).await {
                Ok(address) => address.table,
                Err(cause) => match &name.database {
                    Some(database) if catalog.database(database)?.is_none() => return Ok(None),
                    _ => return Err(cause.into()),
                },
            };
            Ok(catalog.readable(&table).await?.map(|state| Relation::of(&state)))
        })
    }

    /// The relations of a schema, by name. None if it or its database does not exist.
    pub fn relations<'a>(
        &'a self,
        database: &'a str,
        schema: &'a str,
    ) -> BoxFuture<'a, Result<Vec<Relation>>> {
        Box::pin(async move {
            let catalog = &self.session.catalog;
            let Some(root) = catalog.database(database)? else { return Ok(Vec::new()) };
            let entries = root.entries(schema).await?.into_iter();
            Ok(entries
                .map(|one| Relation::of(&catalog.pinned(&one.table).unwrap_or(one.state)))
                .collect())
        })
    }

    /// The schemas of a database, the default first. None if it does not exist.
    pub async fn schemas(&self, database: &str) -> Result<Vec<String>> {
        match self.session.catalog.database(database)? {
            Some(root) => Ok(root.schemas().await?),
            None => Ok(Vec::new()),
        }
    }

    /// The columns that a table made of `query` would have. It is planned, and not run.
    pub fn columns_of<'a>(&'a self, query: &'a str) -> BoxFuture<'a, Result<Vec<ColumnType>>> {
        polled_with_room(async move {
            let (query, meter) = (hindsql_sql::parse_query(query)?, self.meter());
            let columns =
                self.attempt(&meter, |execution| Box::pin(execution.columns_of(query.clone())));
            Ok(columns.await?.iter().map(ColumnType::of).collect())
        })
    }

    /// From now on this database and all its sessions read `name` at its present version, and for a
    /// view everything beneath it too. Writing a table unpins it.
    pub fn pin<'a>(&'a self, name: &'a TableName) -> BoxFuture<'a, Result<()>> {
        polled_with_room(async move { Ok(self.execution(&self.meter())?.pin(name).await?) })
    }

    /// The small document that [`Self::set_note`] last kept under `name`.
    pub async fn note(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.session.catalog.home().note(name).await?)
    }

    /// Keeps a small document with the database, in place of any other of this name, atomically.
    pub async fn set_note(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.session.check_writable(&format!("the note {name}"))?;
        Ok(self.session.catalog.home().set_note(name, bytes).await?)
    }
}
