//! Names to folders.
//!
//! There is no list of tables to keep in step with them: `schema.name` is the folder
//! `schema/name/`, and its log says whether it holds a table, a snapshot or a view. So two writers
//! that create one name race for one log entry, and only one wins.
//!
//! Invariant: a folder has one [`Table`] among all the sessions of a database, so handles are equal
//! exactly when they are the same table.

mod root;
mod siblings;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use hindsql_sql::TableName;
use hindsql_store::remote::Url;
use hindsql_store::{Storage, Table, TableState, same_name, suggest};
use parking_lot::Mutex;
pub(crate) use root::Root;
use root::{folder_name, live_entry};
use siblings::Siblings;

use crate::system::QueryLog;

pub(crate) const DEFAULT_SCHEMA: &str = "main";
/// Where temporary tables are in their own store. No schema's folder can be named so.
const TEMPORARY_FOLDER: &str = "temp.main";

/// A table, view or snapshot at one version.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub table: Table,
    pub state: Arc<TableState>,
}

/// The folder that a name stands for, which may be empty.
#[derive(Debug, Clone)]
pub(crate) struct Address {
    pub table: Table,
    pub database: String,
    pub schema: String,
    /// A schema that the name would be in instead, if it existed.
    pub unless_schema: Option<String>,
}

/// What all the sessions of a database share.
#[derive(Debug)]
struct Shared {
    own: Arc<Root>,
    siblings: Option<Siblings>,
    query_log: Arc<QueryLog>,
    /// The versions that queries read in place of the latest. Writes never start from them.
    pins: Mutex<HashMap<Table, Arc<TableState>>>,
}

/// The names that one session knows.
#[derive(Debug, Clone)]
pub(crate) struct Catalog {
    shared: Arc<Shared>,
    /// The database of names that give none.
    home: Arc<Root>,
    /// Temporary tables and views, in memory. They hide others of their names, except from a sibling.
    temporary: Option<Arc<Root>>,
    /// Whether only `home` may be reached.
    pub is_confined: bool,
}

pub(crate) fn is_temporary(table: &Table) -> bool {
    table.folder().as_ref().starts_with(TEMPORARY_FOLDER)
}

fn temporary_folder(table: &str) -> Result<String> {
    Ok(format!("{TEMPORARY_FOLDER}/{}", folder_name(table)?))
}

impl Catalog {
    pub fn new(name: &str, storage: Storage) -> Self {
        Self::with_siblings(Root::new(name, storage), None)
    }

    /// That of the database in `folder`, which is created if it is missing.
    pub fn open(folder: &std::path::Path) -> Result<Self> {
        if let Some(url) = Url::parse(&folder.to_string_lossy())? {
            let name = siblings::name_of(url.to_string().as_ref());
            return Ok(Self::new(&name, Storage::remote(&url)?));
        }
        let (storage, folder) = (Storage::local(folder)?, folder.canonicalize()?);
        // A folder that cannot be written can still be read.
        siblings::mark(&folder).ok();
        let own = Root::new(&siblings::name_of(&folder), storage);
        Ok(Self::with_siblings(own, Some(Siblings::of(folder))))
    }

    fn with_siblings(own: Arc<Root>, siblings: Option<Siblings>) -> Self {
        let (home, pins) = (Arc::clone(&own), Mutex::default());
        let shared = Arc::new(Shared { own, siblings, query_log: Arc::default(), pins });
        Self { shared, home, temporary: None, is_confined: false }.for_new_session()
    }

    /// The same, with no temporary tables.
    pub fn for_new_session(&self) -> Self {
        let store = Arc::new(object_store::memory::InMemory::new());
        let storage = Storage { store, folder: None, ..self.storage().clone() };
        Self { temporary: Some(Root::new(TableName::TEMPORARY, storage)), ..self.clone() }
    }

    pub fn name(&self) -> &str {
        &self.home.name
    }

    pub fn home(&self) -> &Root {
        &self.home
    }

    pub fn query_log(&self) -> &Arc<QueryLog> {
        &self.shared.query_log
    }

    pub fn storage(&self) -> &Storage {
        &self.home.storage
    }

    /// Refuses to reach `place`, which is outside the database, if the session is confined.
    pub fn check_may_leave(&self, place: &dyn std::fmt::Display) -> Result<()> {
        if self.is_confined {
            return plan_err!(
                "{place} cannot be used here, where only the tables and views of {} can",
                self.name()
            );
        }
        Ok(())
    }

    /// The database of this name, if there is one.
    pub fn database(&self, name: &str) -> Result<Option<Arc<Root>>> {
        let known = [&self.home, &self.shared.own].into_iter().find(|r| same_name(name, &r.name));
        match (known, &self.shared.siblings) {
            (None, Some(siblings)) => self
                .check_may_leave(&format_args!("the database {name}"))
                .and_then(|()| siblings.find(name)),
            (known, _) => Ok(known.cloned()),
        }
    }

    pub fn create_database(&self, name: &str) -> Result<()> {
        match &self.shared.siblings {
            _ if same_name(name, &self.shared.own.name) => Ok(()),
            Some(siblings) => siblings.create(name),
            None => plan_err!(
                "the database {name} would be a folder beside {}, which is not in a folder",
                self.name()
            ),
        }
    }

    /// The database that a name gives, or else the one at home.
    pub fn root(&self, database: Option<&String>) -> Result<Arc<Root>> {
        let Some(name) = database else { return Ok(Arc::clone(&self.home)) };
        self.database(name)?.ok_or_else(|| {
            plan_datafusion_err!("there is no database {name}; this one is {}", self.name())
        })
    }

    /// The names as they are seen from that database. Temporary tables count as this one's.
    pub fn within(&self, database: Option<&String>) -> Result<Self> {
        if database.is_some_and(|name| same_name(name, TableName::TEMPORARY)) {
            return Ok(self.clone());
        }
        let home = self.root(database)?;
        let temporary = self.temporary.clone().filter(|_| Arc::ptr_eq(&home, &self.home));
        Ok(Self {
            shared: Arc::clone(&self.shared),
            home,
            temporary,
            is_confined: self.is_confined,
        })
    }

    /// `name` as a new one for the table `old`, which stays in its database unless that says otherwise.
    pub fn beside(&self, old: &Address, name: &TableName) -> TableName {
        let mut name = name.clone();
        if is_temporary(&old.table) {
            (name.database, name.schema) = (Some(old.database.clone()), Some(old.schema.clone()));
        } else if name.database.is_none() && old.database != self.name() {
            name.database = Some(old.database.clone());
            name.schema.get_or_insert_with(|| old.schema.clone());
        }
        name
    }

    /// The temporary tables, if `name` is `temp.main.t`, or `temp.t` with no schema of that name.
    async fn temporary_root(&self, name: &TableName) -> Result<Option<&Arc<Root>>> {
        let says_so = |part: &String| same_name(part, TableName::TEMPORARY);
        let is_temporary = match (&name.database, &name.schema) {
            (Some(database), Some(schema)) => {
                says_so(database) && same_name(schema, DEFAULT_SCHEMA)
            }
            (None, Some(schema)) => {
                says_so(schema)
                    && !same_name(schema, self.name())
                    && !self.home.has_schema(schema).await?
            }
            _ => false,
        };
        Ok(self.temporary.as_ref().filter(|_| is_temporary))
    }

    /// Whether an unqualified `table` means a temporary one.
    pub async fn is_hidden(&self, table: &str) -> Result<bool> {
        let root = self.temporary.as_ref();
        match root.and_then(|root| root.known_table(|| temporary_folder(table))) {
            Some(table) => Ok(live_entry(table).await?.is_some()),
            None => Ok(false),
        }
    }

    fn temporary_address(root: &Root, name: &TableName) -> Result<Address> {
        Ok(Address {
            table: root.table_in(temporary_folder(&name.table)?)?,
            database: root.name.clone(),
            schema: DEFAULT_SCHEMA.to_owned(),
            unless_schema: None,
        })
    }

    /// Where `CREATE` would put `name`. `database.table`, as in DuckDB, and `default.table`, as in
    /// ClickHouse, are in the default schema, unless there is a schema of that name.
    pub async fn locate(&self, name: &TableName) -> Result<Address> {
        if let Some(root) = self.temporary_root(name).await? {
            return Self::temporary_address(root, name);
        }
        let root = self.root(name.database.as_ref())?;
        let (schema, unless_schema) = match name.schema.as_deref() {
            Some(schema)
                if name.database.is_none()
                    && (same_name(schema, &root.name) || same_name(schema, "default"))
                    && !root.has_schema(schema).await? =>
            {
                (DEFAULT_SCHEMA, name.schema.clone())
            }
            schema => (schema.unwrap_or(DEFAULT_SCHEMA), None),
        };
        let table = root.table_of(schema, &name.table)?;
        Ok(Address { table, database: root.name.clone(), schema: schema.to_owned(), unless_schema })
    }

    /// Where every other statement looks for `name`.
    pub async fn resolve(&self, name: &TableName) -> Result<Address> {
        match &self.temporary {
            Some(root) if name.schema.is_none() && self.is_hidden(&name.table).await? => {
                Self::temporary_address(root, name)
            }
            _ => self.locate(name).await,
        }
    }

    /// The folder in which to create `name`, and its last state, which may be a dropped table's.
    pub async fn place_for(&self, name: &TableName) -> Result<(Address, Option<Arc<TableState>>)> {
        let address = self.locate(name).await?;
        if !is_temporary(&address.table) {
            self.root(name.database.as_ref())?.require_schema(&address.schema).await?;
        }
        let state = address.table.latest().await?;
        Ok((address, state))
    }

    /// The latest version of `name`.
    pub async fn find(&self, name: &TableName) -> Result<Option<Entry>> {
        live_entry(self.resolve(name).await?.table).await
    }

    pub async fn get(&self, name: &TableName) -> Result<Entry> {
        match self.find(name).await? {
            Some(entry) => Ok(entry),
            None => self.missing(name).await,
        }
    }

    /// Fails, saying why there is no `name`.
    pub async fn missing<T>(&self, name: &TableName) -> Result<T> {
        let Address { table, schema, .. } = self.locate(name).await?;
        if is_temporary(&table) {
            return plan_err!("there is no temporary table {}", name.table);
        }
        if ["parquet", "csv", "json"].iter().any(|ending| same_name(&name.table, ending)) {
            return plan_err!(
                "there is no table {name}; to read a file, put its path in single quotes: '{name}'"
            );
        }
        let root = self.root(name.database.as_ref())?;
        root.require_schema(&schema).await?;
        // Only a hint, so a damaged neighbour must not hide the real error.
        let neighbours = root.entries(&schema).await.unwrap_or_default();
        plan_err!(
            "there is no table {name}; {}",
            suggest(&name.table, neighbours.iter().map(|entry| entry.state.name.as_str()))
        )
    }

    /// Everything in the database, each with its schema's name.
    pub async fn everything(&self) -> Result<Vec<(String, Entry)>> {
        let mut all = Vec::new();
        for schema in self.home.schemas().await? {
            let entries = self.home.entries(&schema).await?;
            all.extend(entries.into_iter().map(|entry| (schema.clone(), entry)));
        }
        if let Some(root) = &self.temporary {
            let entries = root.entries_in(TEMPORARY_FOLDER.into()).await?;
            all.extend(entries.into_iter().map(|entry| (root.name.clone(), entry)));
        }
        Ok(all)
    }

    /// The version of `table` that a query would read now, if it holds anything.
    pub async fn readable(&self, table: &Table) -> Result<Option<Arc<TableState>>> {
        match self.pinned(table) {
            Some(state) => Ok(Some(state)),
            None => Ok(live_entry(table.clone()).await?.map(|entry| entry.state)),
        }
    }

    pub fn pinned(&self, table: &Table) -> Option<Arc<TableState>> {
        self.shared.pins.lock().get(table).cloned()
    }

    /// A table that is pinned already stays as it is.
    pub fn pin(&self, Entry { table, state }: Entry) {
        self.shared.pins.lock().entry(table).or_insert(state);
    }

    pub fn unpin(&self, table: &Table) {
        self.shared.pins.lock().remove(table);
    }
}
