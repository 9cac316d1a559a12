//! A table at one version, and its translation to and from log actions. No I/O.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::DataFile;
use super::action::{Action, Add, DomainMetadata, Format, MetaData, Protocol, Remove, Strings};
use crate::build::{LAST_CHANGE, RECORD};
use crate::cloning::RENAMING;
use crate::error::damaged;
use crate::history::FIRST_VERSION;
use crate::retention::HORIZON;
use crate::{Group, StoreError, TableSchema};

/// Raised when a release writes something that earlier ones would misread.
const FORMAT_VERSION: u32 = 1;
const FORMAT_KEY: &str = "hindsql.format";
const KIND_KEY: &str = "hindsql.kind";
/// Unknown to every other engine, which therefore refuses to write.
const WRITER_FEATURE: &str = "hindsql";
/// Makes other engines refuse to read a view rather than find it empty.
const VIEW_FEATURE: &str = "hindsqlView";
pub(super) const PRIVATE_FILES: &str = "hindsql.files";
/// The properties that belong to a folder's log rather than to the table in it.
const LOCAL_PROPERTIES: [&str; 5] = [HORIZON, FIRST_VERSION, RENAMING, LAST_CHANGE, RECORD];

/// What a table's folder holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A plain table.
    Table,
    /// A table that keeps the latest row of each key, in sorted files.
    Replacing,
    /// An SCD2 history.
    Snapshot,
    /// A stored query, with no rows of its own.
    View,
    /// Nothing any more. The log stays, so that no stale writer can commit into a gap.
    Dropped,
}

impl Kind {
    /// The word for it in messages, and after `DROP`.
    pub fn noun(self) -> &'static str {
        if self == Self::Replacing { Self::Table.name() } else { self.name() }
    }

    /// The word for it in the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Replacing => "replacing",
            Self::Snapshot => "snapshot",
            Self::View => "view",
            Self::Dropped => "dropped",
        }
    }

    fn parse(name: &str) -> Option<Self> {
        [Self::Table, Self::Replacing, Self::Snapshot, Self::View, Self::Dropped]
            .into_iter()
            .find(|k| k.name() == name)
    }
}

/// A query kept with a table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredQuery {
    /// As it was typed.
    pub sql: String,
    /// What its relative paths are relative to.
    pub directory: PathBuf,
}

impl StoredQuery {
    pub(crate) const PROPERTY: &str = "hindsql.query";
}

/// A table at one version.
#[derive(Debug, Clone)]
pub struct TableState {
    /// The number of the last log entry applied.
    pub version: u64,
    /// Changes when the table is replaced, or dropped and created again.
    pub id: String,
    /// The table's name as first spelt.
    pub name: String,
    /// What it is.
    pub kind: Kind,
    /// Its columns.
    pub schema: Arc<TableSchema>,
    /// Its files, private ones included, oldest first.
    pub files: Vec<Arc<DataFile>>,
    /// That of the last log entry applied.
    pub(crate) commit_id: String,
    pub(crate) created: i64,
    pub(crate) properties: Strings,
}

impl TableState {
    /// The value that [`Transaction::set_property`](crate::Transaction::set_property) stored.
    pub fn property<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.properties.get(name).map(|json| serde_json::from_str(json));
        value.transpose().map_err(|cause| damaged(format!("{}/_delta_log", self.name), cause))
    }

    /// The query that defines a view, or that feeds a snapshot.
    pub fn query(&self) -> Result<Option<StoredQuery>> {
        self.property(StoredQuery::PROPERTY)
    }

    pub(crate) fn set_property(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.properties.insert(name.to_owned(), to_json(value)?);
        Ok(())
    }

    /// The properties that a clone or a restore carries over.
    pub(crate) fn definition(&self) -> impl Iterator<Item = (&String, &String)> {
        self.properties.iter().filter(|(name, _)| !LOCAL_PROPERTIES.contains(&name.as_str()))
    }

    /// Takes the properties that define `other`, and keeps those that belong to this folder's log.
    pub(crate) fn take_definition(&mut self, other: &Self) {
        self.properties.retain(|name, _| LOCAL_PROPERTIES.contains(&name.as_str()));
        self.properties.extend(other.definition().map(|(name, json)| (name.clone(), json.clone())));
    }

    /// How many rows queries see.
    pub fn rows(&self) -> u64 {
        self.public_files().map(|file| file.live_rows()).sum()
    }

    /// How many live rows the files of one group have.
    pub fn rows_in(&self, group: &Group) -> u64 {
        self.files.iter().filter(|file| file.group() == *group).map(|file| file.live_rows()).sum()
    }

    /// The files whose rows queries see.
    pub(crate) fn public_files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.files.iter().filter(|file| !file.is_private())
    }

    fn protocol(&self) -> Protocol {
        let mut features = vec!["deletionVectors".to_owned(), "timestampNtz".to_owned()];
        features.extend((self.kind == Kind::View).then(|| VIEW_FEATURE.to_owned()));
        let reader_features = features.clone();
        features.extend(["domainMetadata", WRITER_FEATURE].map(str::to_owned));
        Protocol {
            min_reader_version: 3,
            min_writer_version: 7,
            reader_features,
            writer_features: features,
        }
    }

    fn metadata(&self) -> MetaData {
        let configuration = [
            (FORMAT_KEY, FORMAT_VERSION.to_string()),
            (KIND_KEY, self.kind.name().to_owned()),
            ("delta.enableDeletionVectors", "true".to_owned()),
        ];
        MetaData {
            id: self.id.clone(),
            name: Some(self.name.clone()),
            format: Format { provider: "parquet".to_owned(), options: Strings::new() },
            schema_string: self.schema.to_delta(),
            partition_columns: Vec::new(),
            created_time: Some(self.created),
            configuration: configuration.map(|(key, value)| (key.to_owned(), value)).into(),
        }
    }

    fn domains(&self) -> Result<Strings> {
        let mut domains = self.properties.clone();
        let private: Vec<_> =
            self.files.iter().filter(|f| f.is_private()).map(|f| &f.add).collect();
        if !private.is_empty() {
            domains.insert(PRIVATE_FILES.to_owned(), to_json(&private)?);
        }
        Ok(domains)
    }

    /// The actions that turn `before` into this state. With no `before`, that is a checkpoint.
    pub(crate) fn actions_since(
        &self,
        before: Option<&Self>,
        now: i64,
        data_change: bool,
    ) -> Result<Vec<Action>> {
        let mut actions = Vec::new();
        if before.map(Self::protocol) != Some(self.protocol()) {
            actions.push(Action::Protocol(self.protocol()));
        }
        let same_metadata = |b: &Self| {
            (&b.id, &b.name, b.kind, &b.schema) == (&self.id, &self.name, self.kind, &self.schema)
        };
        if !before.is_some_and(same_metadata) {
            actions.push(Action::MetaData(self.metadata()));
        }

        let mut old_domains = before.map(Self::domains).transpose()?.unwrap_or_default();
        for (domain, configuration) in self.domains()? {
            if old_domains.remove(&domain).as_ref() != Some(&configuration) {
                actions.push(Action::DomainMetadata(DomainMetadata {
                    domain,
                    configuration,
                    removed: false,
                }));
            }
        }
        for domain in old_domains.into_keys() {
            actions.push(Action::DomainMetadata(DomainMetadata {
                domain,
                // The old value may hold the bounds of rows that are being erased.
                configuration: String::new(),
                removed: true,
            }));
        }

        let old_files = || before.into_iter().flat_map(Self::public_files);
        let old: HashSet<_> = old_files().map(Arc::as_ptr).collect();
        // A file that only changes its tags is added again, and must not be removed as well.
        let new: HashSet<_> = self.public_files().map(|file| file.identity()).collect();
        for file in old_files().filter(|file| !new.contains(&file.identity())) {
            actions.push(Action::Remove(Remove {
                path: file.add.path.clone(),
                deletion_timestamp: Some(now),
                data_change,
                deletion_vector: file.add.deletion_vector.clone(),
            }));
        }
        for file in self.public_files().filter(|file| !old.contains(&Arc::as_ptr(file))) {
            let mut add = Add { data_change, ..file.add.clone() };
            if add.deletion_vector.is_some() {
                add.stats = crate::stats::loosened(&add.stats);
            }
            actions.push(Action::Add(add));
        }
        Ok(actions)
    }

    /// The state after the entry or checkpoint named `source`, which holds `actions`.
    pub(crate) fn apply(
        before: Option<Self>,
        version: u64,
        actions: Vec<Action>,
        source: &str,
    ) -> Result<Self> {
        let metadata = actions.iter().find_map(|action| match action {
            Action::MetaData(metadata) => Some(metadata),
            _ => None,
        });
        let mut state = match (metadata, before) {
            (None, None) => return Err(damaged(source, "it does not describe the table")),
            (None, Some(before)) => before,
            (Some(metadata), None) => Self::described_by(metadata, source)?,
            (Some(metadata), Some(Self { files, properties, .. })) => {
                Self { files, properties, ..Self::described_by(metadata, source)? }
            }
        };
        state.version = version;

        let (mut removed, mut added) = (HashSet::new(), Vec::new());
        for action in actions {
            match action {
                Action::DomainMetadata(domain) if domain.domain == PRIVATE_FILES => {
                    let private = state.files.iter().filter(|file| file.is_private());
                    removed.extend(private.map(|file| file.add.path.clone()));
                    if !domain.removed {
                        let files = serde_json::from_str::<Vec<Add>>(&domain.configuration);
                        added.extend(files.map_err(|cause| damaged(source, cause))?);
                    }
                }
                Action::DomainMetadata(domain) if domain.removed => {
                    state.properties.remove(&domain.domain);
                }
                Action::DomainMetadata(domain) => {
                    state.properties.insert(domain.domain, domain.configuration);
                }
                Action::Remove(remove) => {
                    removed.insert(remove.path);
                }
                Action::Add(add) => added.push(add),
                Action::CommitInfo(info) => state.commit_id = info.txn_id,
                Action::Protocol(_) | Action::MetaData(_) => {}
            }
        }

        // A file that returns with a new deletion vector keeps its place, and so do its rows.
        let places = state.files.iter().enumerate();
        let places: HashMap<_, _> = places.map(|(place, f)| (f.add.path.clone(), place)).collect();
        for add in added {
            removed.remove(&add.path);
            let mut file = DataFile::from_add(add)
                .ok_or_else(|| damaged(source, "a file in it lacks its row count or checksum"))?;
            match places.get(file.path()) {
                Some(&place) if state.files[place].is_same_as(&file) => {}
                Some(&place) => {
                    file.parsed = Arc::clone(&state.files[place].parsed);
                    state.files[place] = Arc::new(file);
                }
                None => state.files.push(Arc::new(file)),
            }
        }
        state.files.retain(|file| !removed.contains(file.path()));
        Ok(state)
    }

    fn described_by(metadata: &MetaData, source: &str) -> Result<Self> {
        check_format(metadata.configuration.get(FORMAT_KEY).map(String::as_str), source)?;
        let Some(kind) = metadata.configuration.get(KIND_KEY).and_then(|k| Kind::parse(k)) else {
            return unknown(source, "holds a newer kind of table; upgrade hindsql to open it");
        };
        let schema = TableSchema::from_delta(&metadata.schema_string);
        Ok(Self {
            version: 0,
            commit_id: String::new(),
            id: metadata.id.clone(),
            name: metadata.name.clone().unwrap_or_default(),
            kind,
            schema: Arc::new(schema.ok_or_else(|| damaged(source, "its schema cannot be read"))?),
            files: Vec::new(),
            created: metadata.created_time.unwrap_or_default(),
            properties: Strings::new(),
        })
    }
}

fn unknown<T>(source: &str, reason: &str) -> Result<T> {
    Err(StoreError::UnknownFormat(format!("{source} {reason}")).into())
}

fn check_format(version: Option<&str>, source: &str) -> Result<()> {
    match version.map(str::parse::<u32>) {
        None => unknown(source, "belongs to a Delta table that hindsql did not write"),
        Some(Ok(version)) if version <= FORMAT_VERSION => Ok(()),
        Some(_) => unknown(source, "is in a newer format; upgrade hindsql to open it"),
    }
}

/// For an entry that cannot be read: fails if that is because it is not in our format.
pub(super) fn refuse_other_formats(lines: &[u8], source: &str) -> Result<()> {
    let actions = serde_json::Deserializer::from_slice(lines).into_iter::<serde_json::Value>();
    let mut actions = actions.map_while(Result::ok);
    let Some(action) = actions.find(|action| action["metaData"].is_object()) else { return Ok(()) };
    let version = action["metaData"]["configuration"][FORMAT_KEY].as_str();
    let is_ours = memchr::memmem::find(lines, WRITER_FEATURE.as_bytes()).is_some();
    if version.is_none() && is_ours { Ok(()) } else { check_format(version, source) }
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| DataFusionError::External(cause.into()))
}
