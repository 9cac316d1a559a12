//! One database's store: its folders, and the small files beside them.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::{Kind, Storage, Table, same_name};
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use parking_lot::Mutex;

use super::{DEFAULT_SCHEMA, Entry};
use crate::system;

/// File systems refuse longer names.
const MAX_FOLDER_BYTES: usize = 255;
const CONCURRENT_READS: usize = 16;
pub(super) const PRIVATE_FOLDER: &str = "_hindsql";

pub(crate) struct Root {
    pub name: String,
    pub storage: Storage,
    /// Those that `ATTACH` was given in this process, by the URL that it stored.
    pub passwords: Mutex<HashMap<String, String>>,
    /// Kept so that each table's log is read only as far as it has grown.
    tables: Mutex<HashMap<String, Table>>,
}

impl std::fmt::Debug for Root {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Root").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The folder for a name: in lower case, with anything that a path or a URL could misread as `~`
/// and its bytes in hex.
pub(super) fn folder_name(name: &str) -> Result<String> {
    let lower = name.to_lowercase();
    let is_reserved = lower.starts_with(PRIVATE_FOLDER) || lower.starts_with("_delta_log");
    let mut folder = String::with_capacity(lower.len());
    for (position, character) in lower.char_indices() {
        if (character.is_alphanumeric() || matches!(character, '_' | '-'))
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

/// Its presence makes a folder a schema; it holds the name as first spelt.
fn schema_marker(folder: Path) -> Path {
    folder.join(PRIVATE_FOLDER).join("schema.json")
}

/// Where a small document of this kind is.
fn document(kind: &str, name: &str) -> Result<Path> {
    Ok(Path::parse(format!("{PRIVATE_FOLDER}/{kind}/{}", folder_name(name)?))?)
}

/// What `table` holds now, if anything.
pub(super) async fn live_entry(table: Table) -> Result<Option<Entry>> {
    let state = table.latest().await?.filter(|state| state.kind != Kind::Dropped);
    Ok(state.map(|state| Entry { table, state }))
}

impl Root {
    pub(super) fn new(name: &str, storage: Storage) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            storage,
            passwords: Mutex::default(),
            tables: Mutex::default(),
        })
    }

    /// The folder of `schema.table`, which need not hold anything.
    pub fn table_of(&self, schema: &str, table: &str) -> Result<Table> {
        self.table_in([folder_name(schema)?, folder_name(table)?].join("/"))
    }

    pub(super) fn table_in(&self, folder: String) -> Result<Table> {
        let mut tables = self.tables.lock();
        if let Some(table) = tables.get(&folder) {
            return Ok(table.clone());
        }
        let table = Table::new(self.storage.clone(), Path::parse(&folder)?);
        tables.insert(folder, table.clone());
        Ok(table)
    }

    /// The handle on `folder`, if one was ever asked for.
    pub(super) fn known_table(&self, folder: impl FnOnce() -> Result<String>) -> Option<Table> {
        let tables = self.tables.lock();
        if tables.is_empty() { None } else { tables.get(&folder().ok()?).cloned() }
    }

    /// Everything in `schema`, by name.
    pub async fn entries(&self, schema: &str) -> Result<Vec<Entry>> {
        self.entries_in(schema_folder(schema)?).await
    }

    pub(super) async fn entries_in(&self, folder: Path) -> Result<Vec<Entry>> {
        let mut folders =
            self.storage.store.list_with_delimiter(Some(&folder)).await?.common_prefixes;
        folders.sort();
        let entries = stream::iter(folders)
            .map(|folder| async { live_entry(self.table_in(folder.into())?).await })
            .buffered(CONCURRENT_READS);
        Ok(entries.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Every folder that a name could stand for, in dropped schemas too.
    pub async fn all_folders(&self) -> Result<Vec<Table>> {
        let inside = async |folder: Option<&Path>| {
            let mut folders = self.storage.store.list_with_delimiter(folder).await?.common_prefixes;
            let is_ours = |name: &str| {
                folder_name(&name.replace('~', "-"))
                    .is_ok_and(|plain| plain == name.replace('~', "-"))
            };
            folders.retain(|folder| folder.filename().is_some_and(is_ours));
            Result::<_>::Ok(folders)
        };
        let mut tables = Vec::new();
        for schema in inside(None).await? {
            for folder in inside(Some(&schema)).await? {
                tables.push(self.table_in(folder.into())?);
            }
        }
        Ok(tables)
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

    async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        match self.storage.store.get(path).await {
            Ok(found) => Ok(Some(found.bytes().await?.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(cause.into()),
        }
    }

    async fn schema_name(&self, folder: Path) -> Result<Option<String>> {
        let marker = schema_marker(folder);
        let Some(bytes) = self.read(&marker).await? else { return Ok(None) };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let name = json["name"].as_str().map(|name| Some(name.to_owned()));
        name.ok_or_else(|| plan_datafusion_err!("the file {marker} is damaged"))
    }

    pub async fn has_schema(&self, schema: &str) -> Result<bool> {
        Ok(same_name(schema, DEFAULT_SCHEMA)
            || self.schema_name(schema_folder(schema)?).await?.is_some())
    }

    pub async fn require_schema(&self, schema: &str) -> Result<()> {
        if self.has_schema(schema).await? {
            return Ok(());
        }
        if self.attachment(schema).await?.is_some() {
            return plan_err!("{schema} is an attached database, whose tables can only be queried");
        }
        let schemas = self.schemas().await?;
        let hint = hindsql_store::suggest(schema, schemas.iter().map(String::as_str));
        plan_err!("there is no schema {schema} (CREATE SCHEMA makes one); {hint}")
    }

    /// Returns false if another writer has made it first.
    pub async fn create_schema(&self, schema: &str) -> Result<bool> {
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

    /// The URL that is attached under this name.
    pub async fn attachment(&self, name: &str) -> Result<Option<String>> {
        let url = self.read(&document("attached", name)?).await?;
        Ok(url.map(|url| String::from_utf8_lossy(&url).into_owned()))
    }

    pub async fn set_attachment(&self, name: &str, url: Option<String>) -> Result<()> {
        let (store, path) = (&self.storage.store, document("attached", name)?);
        match url {
            Some(url) => Ok(store.put(&path, url.into()).await.map(drop)?),
            None => Ok(store.delete(&path).await?),
        }
    }

    pub async fn note(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(&document("notes", name)?).await
    }

    pub async fn set_note(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.storage.store.put(&document("notes", name)?, bytes.into()).await?;
        Ok(())
    }
}
