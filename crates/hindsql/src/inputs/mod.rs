//! What some statements read, and whether any of it has changed since.
//!
//! Invariant: if [`Inputs::first_change`] finds nothing, the statements would give the same rows
//! again. So whatever decides an answer is either named here with its version, or makes the whole
//! *unknown*, which always counts as changed. That includes what was looked for and not found:
//! `orders` in a view of `shop.staging` means `shop.main.orders` only while there is no
//! `shop.staging.orders`.

mod files;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::error::Result;
pub(crate) use files::Patience;
use hindsql_sql::TableName;
use hindsql_store::TableState;
use serde::{Deserialize, Serialize};

use crate::catalog::{Address, Catalog};

type ByName<T> = BTreeMap<String, T>;

/// All that decided the answers of some statements, apart from their text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inputs {
    #[serde(skip_serializing_if = "Option::is_none")]
    engine: Option<Engine>,
    /// The last change of each relation, by database, schema and name.
    #[serde(skip_serializing_if = "ByName::is_empty")]
    tables: ByName<ByName<ByName<String>>>,
    /// The relations, and the schemas, that a name would have meant had they existed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    absent: BTreeSet<(String, String, Option<String>)>,
    /// The names that a temporary table would hide.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unqualified: BTreeSet<String>,
    /// The digest of each pattern's files, by the directory that it is relative to, if any.
    #[serde(skip_serializing_if = "ByName::is_empty")]
    files: ByName<ByName<String>>,
    /// The session's directory, if a pattern was relative to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<String>,
    /// Why nothing can be promised.
    #[serde(skip_serializing_if = "Option::is_none")]
    unknown: Option<String>,
}

/// What gives a statement's text its meaning.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Engine {
    release: String,
    /// That of names that give none.
    database: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    settings: String,
}

impl Engine {
    pub fn new(catalog: &Catalog, settings: String) -> Self {
        let release = env!("CARGO_PKG_VERSION").to_owned();
        Self { release, database: catalog.name().to_owned(), settings }
    }

    fn change_to(&self, now: &Self) -> Option<&'static str> {
        match () {
            () if self.release != now.release => Some("hindsql was upgraded"),
            () if self.database != now.database => Some("the database has another name"),
            () => (self.settings != now.settings).then_some("the settings changed"),
        }
    }
}

impl Inputs {
    /// The tables, views and snapshots, by their full names.
    pub fn tables(&self) -> impl Iterator<Item = TableName> {
        self.versions().map(|([database, schema, table], _)| TableName {
            database: Some(database.clone()),
            schema: Some(schema.clone()),
            table: table.clone(),
        })
    }

    fn versions(&self) -> impl Iterator<Item = ([&String; 3], &String)> {
        self.tables.iter().flat_map(|(database, schemas)| {
            schemas.iter().flat_map(move |(schema, tables)| {
                tables.iter().map(move |(table, version)| ([database, schema, table], version))
            })
        })
    }

    fn patterns(&self) -> impl Iterator<Item = (&String, &String, &String)> {
        self.files.iter().flat_map(|(directory, patterns)| {
            patterns.iter().map(move |(pattern, digest)| (directory, pattern, digest))
        })
    }

    pub(crate) fn add_unknown(&mut self, reason: String) {
        self.unknown.get_or_insert(reason);
    }

    pub(crate) fn add_table(&mut self, address: &Address, state: &TableState) {
        let Address { database, schema, unless_schema, .. } = address;
        self.add_version([database, schema, &state.name], state.last_change());
        self.absent.extend(unless_schema.clone().map(|schema| (database.clone(), schema, None)));
    }

    pub(crate) fn add_absent(&mut self, Address { database, schema, .. }: Address, table: &str) {
        self.absent.insert((database, schema, Some(table.to_owned())));
    }

    pub(crate) fn add_unqualified(&mut self, table: &str) {
        self.unqualified.insert(table.to_owned());
    }

    /// Whether there is no file and nothing unknown.
    pub(crate) fn are_only_tables(&self) -> bool {
        self.files.is_empty() && self.unknown.is_none()
    }

    fn add_version(&mut self, [database, schema, table]: [&String; 3], version: &str) {
        let schemas = self.tables.entry(database.clone()).or_default();
        let tables = schemas.entry(schema.clone()).or_default();
        if tables.entry(table.clone()).or_insert_with(|| version.to_owned()) != version {
            self.add_unknown(format!("{table} changed while it was read"));
        }
    }

    fn add_digest(&mut self, directory: &str, pattern: &str, digest: &str) {
        let patterns = self.files.entry(directory.to_owned()).or_default();
        if patterns.entry(pattern.to_owned()).or_insert_with(|| digest.to_owned()) != digest {
            self.add_unknown(format!("{pattern} changed while it was read"));
        }
    }

    /// These, as those of one statement that `engine` ran in `directory`.
    pub(crate) fn ran_by(self, engine: Engine, directory: &Path) -> Self {
        let directory = Some(directory.to_string_lossy().into_owned());
        let directory = directory.filter(|directory| self.files.contains_key(directory));
        Self { engine: Some(engine), directory, ..self }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        fn agree<T: Clone + PartialEq>(own: &mut Option<T>, other: &Option<T>) -> bool {
            other.as_ref().is_none_or(|other| own.get_or_insert_with(|| other.clone()) == other)
        }
        other.unknown.iter().for_each(|reason| self.add_unknown(reason.clone()));
        if !(agree(&mut self.engine, &other.engine) & agree(&mut self.directory, &other.directory))
        {
            self.add_unknown("its statements ran with different settings".to_owned());
        }
        other.versions().for_each(|(name, version)| self.add_version(name, version));
        other.patterns().for_each(|(at, pattern, digest)| self.add_digest(at, pattern, digest));
        self.absent.extend(other.absent.iter().cloned());
        self.unqualified.extend(other.unqualified.iter().cloned());
    }

    /// Why `engine`, in `directory`, might answer differently.
    pub(crate) async fn first_change(
        &self,
        catalog: &Catalog,
        engine: &Engine,
        directory: impl FnOnce() -> Result<PathBuf>,
    ) -> Result<Option<String>> {
        let change = self.engine.as_ref().and_then(|then| then.change_to(engine));
        if let Some(change) = change.or(self.unknown.as_deref()) {
            return Ok(Some(change.to_owned()));
        }
        // Its files are still in the old place, if it was copied, and so is what its views read.
        if let Some(then) = &self.directory
            && Path::new(then) != directory()?
        {
            return Ok(Some(format!("it read its files in {then}")));
        }
        let versions: Vec<_> = self.versions().collect();
        for ([database, schema, table], version) in versions {
            match find(catalog, [database, schema, table]).await? {
                None => return Ok(Some(format!("{table} was dropped"))),
                // A damaged log can leave a commit without its id.
                Some(state) if !version.is_empty() && state.last_change() == version => {}
                Some(_) => return Ok(Some(format!("{table} changed"))),
            }
        }
        if let Some(change) = self.first_change_of_meaning(catalog).await? {
            return Ok(Some(change));
        }
        let mut patterns = self.patterns();
        let changed =
            patterns.find(|(at, pattern, digest)| !files::still_match(at, pattern, digest));
        Ok(changed.map(|(_, pattern, _)| format!("{pattern} changed")))
    }

    /// The first name that would now stand for another relation.
    pub(crate) async fn first_change_of_meaning(
        &self,
        catalog: &Catalog,
    ) -> Result<Option<String>> {
        for table in &self.unqualified {
            if catalog.is_hidden(table).await? {
                return Ok(Some(format!("{table} is now a temporary table")));
            }
        }
        for (database, schema, table) in &self.absent {
            match (table, catalog.database(database)?) {
                (Some(table), _) if find(catalog, [database, schema, table]).await?.is_some() => {
                    return Ok(Some(format!("{table} now means {schema}.{table}")));
                }
                (None, Some(root)) if root.has_schema(schema).await? => {
                    return Ok(Some(format!("there is now a schema {schema}")));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

async fn find(
    catalog: &Catalog,
    [database, schema, table]: [&String; 3],
) -> Result<Option<Arc<TableState>>> {
    match catalog.database(database)? {
        Some(root) => catalog.readable(&root.table_of(schema, table)?).await,
        None => Ok(None),
    }
}
