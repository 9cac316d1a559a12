//! Names to folders.
//!
//! There is no list of tables to keep in step with them: `schema.name` is the folder
//! `schema/name/`, and its log says whether it holds a table, a snapshot or a view. So two writers
//! that create one name race for one log entry, and only one wins.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_sql::TableName;
use hindsql_store::{Kind, Storage, Table, TableState, same_name, suggest};
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use parking_lot::Mutex;

use crate::system::{self, QueryLog};

pub(crate) const DEFAULT_SCHEMA: &str = "main";
/// File systems refuse longer names.
const MAX_FOLDER_BYTES: usize = 255;
/// Where temporary tables are in their own store. No schema's folder can be named so.
const TEMPORARY_FOLDER: &str = "temp.main";
const CONCURRENT_READS: usize = 16;

/// A table, view or snapshot at one version.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub table: Table,
    pub state: Arc<TableState>,
}

#[derive(Debug)]
pub(crate) struct Catalog {
    name: String,
    storage: Storage,
    /// Kept so that each table's log is read only as far as it has grown.
    tables: Mutex<HashMap<Path, Table>>,
    query_log: Arc<QueryLog>,
    /// Temporary tables and views, in memory. They hide others of their names.
    temporary: Storage,
}

/// The folder for a name: in lower case, with anything that a path or a URL could misread as `~`
/// and its bytes in hex.
fn folder_name(name: &str) -> Result<String> {
    let lower = name.to_lowercase();
    let is_reserved = lower.starts_with("_hindsql") || lower.starts_with("_delta_log");
    let mut folder = String::new();
    for (position, character) in lower.char_indices() {
        if (character.is_alphanumeric() || "_-".contains(character))
            && !(is_reserved && position == 0)
        {
            folder.push(character);
        } else {
            character
                .encode_utf8(&mut [0; 4])
                .bytes()
                .try_for_each(|byte| write!(folder, "~{byte:02x}"))?;
        }
    }
    if folder.is_empty() || folder.len() > MAX_FOLDER_BYTES {
        return plan_err!(
            "the name \"{name}\" is empty or too long: its folder's name must have 1 to {MAX_FOLDER_BYTES} bytes"
        );
    }
    Ok(folder)
}

fn schema_folder(schema: &str) -> Result<Path> {
    if system::is_own(schema) {
        return plan_err!("the schema {schema} is the database's own, and can only be queried");
    }
    Ok(Path::parse(folder_name(schema)?)?)
}

pub(crate) fn is_temporary(table: &Table) -> bool {
    is_temporary_folder(table.folder())
}

fn is_temporary_folder(folder: &Path) -> bool {
    folder.as_ref().starts_with(TEMPORARY_FOLDER)
}

/// Its presence makes a folder a schema; it holds the name as first spelt.
fn schema_marker(folder: Path) -> Path {
    folder.join("_hindsql").join("schema.json")
}

impl Catalog {
    pub fn new(name: &str, storage: Storage) -> Self {
        let temporary =
            Storage { store: Arc::new(object_store::memory::InMemory::new()), ..storage.clone() };
        Self {
            name: name.to_owned(),
            storage,
            temporary,
            tables: Mutex::default(),
            query_log: Arc::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn query_log(&self) -> &Arc<QueryLog> {
        &self.query_log
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Refuses the name of another database.
    pub fn check_database(&self, database: Option<&String>) -> Result<()> {
        match database.filter(|database| !same_name(database, &self.name)) {
            Some(other) => plan_err!("there is no database {other}; this one is {}", self.name),
            None => Ok(()),
        }
    }

    fn storage_of(&self, folder: &Path) -> &Storage {
        if is_temporary_folder(folder) { &self.temporary } else { &self.storage }
    }

    /// Whether `name` is `temp.main.t`, or `temp.t` with no schema of that name.
    async fn is_temporary(&self, name: &TableName) -> Result<bool> {
        let says_so = |part: &String| same_name(part, TableName::TEMPORARY);
        Ok(match (&name.database, &name.schema) {
            (Some(database), Some(schema)) => {
                says_so(database) && same_name(schema, DEFAULT_SCHEMA)
            }
            (None, Some(schema)) => {
                says_so(schema)
                    && !same_name(schema, &self.name)
                    && !self.has_schema(schema).await?
            }
            _ => false,
        })
    }

    fn temporary_folder(name: &TableName) -> Result<Path> {
        Ok(Path::parse(format!("{TEMPORARY_FOLDER}/{}", folder_name(&name.table)?))?)
    }

    /// `name` as a new one for `table`, which stays temporary if it is.
    pub fn beside(&self, table: &Table, name: &TableName) -> TableName {
        let [database, schema] =
            [TableName::TEMPORARY, DEFAULT_SCHEMA].map(|part| Some(part.to_owned()));
        match is_temporary(table) {
            true => TableName { database, schema, ..name.clone() },
            false => name.clone(),
        }
    }

    fn table_in(&self, folder: Path) -> Table {
        let (mut tables, storage) = (self.tables.lock(), self.storage_of(&folder));
        tables.entry(folder.clone()).or_insert_with(|| Table::new(storage.clone(), folder)).clone()
    }

    /// The schema that `name` is in. `database.table`, as in DuckDB, and `default.table`, as in
    /// ClickHouse, mean the default one, unless there is a schema of that name.
    async fn schema_of<'a>(&self, name: &'a TableName) -> Result<&'a str> {
        self.check_database(name.database.as_ref())?;
        Ok(match &name.schema {
            Some(schema)
                if !(same_name(schema, &self.name) || same_name(schema, "default"))
                    || name.database.is_some()
                    || self.has_schema(schema).await? =>
            {
                schema
            }
            _ => DEFAULT_SCHEMA,
        })
    }

    async fn locate(&self, name: &TableName) -> Result<Table> {
        if self.is_temporary(name).await? {
            return Ok(self.table_in(Self::temporary_folder(name)?));
        }
        let (schema, table) =
            (folder_name(self.schema_of(name).await?)?, folder_name(&name.table)?);
        Ok(self.table_in(Path::parse(format!("{schema}/{table}"))?))
    }

    /// The folder in which to create `name`, and its last state, which may be a dropped table's.
    pub async fn place_for(&self, name: &TableName) -> Result<(Table, Option<Arc<TableState>>)> {
        if !self.is_temporary(name).await? {
            self.require_schema(self.schema_of(name).await?).await?;
        }
        let table = self.locate(name).await?;
        let state = table.latest().await?;
        Ok((table, state))
    }

    pub async fn find(&self, name: &TableName) -> Result<Option<Entry>> {
        let temporary = self.tables.lock().get(&Self::temporary_folder(name)?).cloned();
        if let Some(table) = temporary.filter(|_| name.schema.is_none())
            && let Some(entry) = live_entry(table).await?
        {
            return Ok(Some(entry));
        }
        live_entry(self.locate(name).await?).await
    }

    pub async fn get(&self, name: &TableName) -> Result<Entry> {
        if let Some(entry) = self.find(name).await? {
            return Ok(entry);
        }
        if self.is_temporary(name).await? {
            return plan_err!("there is no temporary table {}", name.table);
        }
        let schema = self.schema_of(name).await?;
        if ["parquet", "csv", "json"].iter().any(|ending| same_name(&name.table, ending)) {
            return plan_err!(
                "there is no table {name}; to read a file, put its path in single quotes: '{name}'"
            );
        }
        self.require_schema(schema).await?;
        // Only a hint, so a damaged neighbour must not hide the real error.
        let neighbours = self.entries(schema).await.unwrap_or_default();
        plan_err!(
            "there is no table {name}; {}",
            suggest(&name.table, neighbours.iter().map(|entry| entry.state.name.as_str()))
        )
    }

    /// Everything in `schema`, by name.
    pub async fn entries(&self, schema: &str) -> Result<Vec<Entry>> {
        self.entries_in(schema_folder(schema)?).await
    }

    async fn entries_in(&self, folder: Path) -> Result<Vec<Entry>> {
        let mut folders = self
            .storage_of(&folder)
            .store
            .list_with_delimiter(Some(&folder))
            .await?
            .common_prefixes;
        folders.sort();
        let entries = stream::iter(folders)
            .map(|folder| live_entry(self.table_in(folder)))
            .buffered(CONCURRENT_READS);
        Ok(entries.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Everything in the database, each with its schema's name.
    pub async fn everything(&self) -> Result<Vec<(String, Entry)>> {
        let mut all = Vec::new();
        for schema in self.schemas().await? {
            all.extend(
                self.entries(&schema).await?.into_iter().map(|entry| (schema.clone(), entry)),
            );
        }
        let temporary = self.entries_in(TEMPORARY_FOLDER.into()).await?;
        all.extend(temporary.into_iter().map(|entry| (TableName::TEMPORARY.to_owned(), entry)));
        Ok(all)
    }

    /// The names of the schemas, the default first.
    pub async fn schemas(&self) -> Result<Vec<String>> {
        let mut folders = self.storage.store.list_with_delimiter(None).await?.common_prefixes;
        folders.sort();
        let mut names = vec![DEFAULT_SCHEMA.to_owned()];
        for folder in folders {
            names.extend(self.schema_name(folder).await?);
        }
        Ok(names)
    }

    async fn schema_name(&self, folder: Path) -> Result<Option<String>> {
        let marker = schema_marker(folder);
        match self.storage.store.get(&marker).await {
            Ok(found) => {
                let json: serde_json::Value =
                    serde_json::from_slice(&found.bytes().await?).unwrap_or_default();
                json["name"]
                    .as_str()
                    .map(|name| Some(name.to_owned()))
                    .ok_or_else(|| plan_datafusion_err!("the file {marker} is damaged"))
            }
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(cause.into()),
        }
    }

    pub async fn has_schema(&self, schema: &str) -> Result<bool> {
        Ok(same_name(schema, DEFAULT_SCHEMA)
            || self.schema_name(schema_folder(schema)?).await?.is_some())
    }

    pub async fn require_schema(&self, schema: &str) -> Result<()> {
        if self.has_schema(schema).await? {
            return Ok(());
        }
        let hint = suggest(schema, self.schemas().await?.iter().map(String::as_str));
        plan_err!("there is no schema {schema} (CREATE SCHEMA makes one); {hint}")
    }

    /// Returns false if the schema exists already.
    pub async fn create_schema(&self, schema: &str) -> Result<bool> {
        if same_name(schema, DEFAULT_SCHEMA) {
            return Ok(false);
        }
        let (marker, json) = (
            schema_marker(schema_folder(schema)?),
            serde_json::json!({"name": schema}).to_string(),
        );
        match self.storage.store.put_opts(&marker, json.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Removes a schema that has nothing left in it.
    pub async fn drop_schema(&self, schema: &str) -> Result<()> {
        Ok(self.storage.store.delete(&schema_marker(schema_folder(schema)?)).await?)
    }
}

async fn live_entry(table: Table) -> Result<Option<Entry>> {
    let state = table.latest().await?.filter(|state| state.kind != Kind::Dropped);
    Ok(state.map(|state| Entry { table, state }))
}
