//! A data file as the log knows it.

use std::sync::{Arc, OnceLock};

use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use tokio::sync::OnceCell;

use super::action::{Add, DeletionVector, Strings};
use crate::checksum::Seal;
use crate::deletion_vector::Retired;
use crate::footer::Tail;
use crate::sorted::Pages;
use crate::zones::KnownZones;
use crate::{Group, stats};

/// The folder, inside a table's, of files that outside readers must not see.
pub(crate) const PRIVATE_FOLDER: &str = "_hindsql";
const GROUP_TAG: &str = "hindsql.group";
const RUN_TAG: &str = "hindsql.run";
const SEAL_TAG: &str = "hindsql.checksum";
const COLD_TAG: &str = "hindsql.cold";

/// An immutable Parquet file, less the rows that its deletion vector retires.
#[derive(Debug)]
pub struct DataFile {
    pub(crate) add: Add,
    rows: u64,
    seal: Seal,
    pub(crate) parsed: Arc<Parsed>,
    pub(crate) retired: OnceCell<Arc<Retired>>,
}

/// What has been read of a file, which stays true whatever its deletion vector.
#[derive(Debug, Default)]
pub(crate) struct Parsed {
    pub tail: OnceCell<Arc<Tail>>,
    pub indexed_footer: OnceCell<ArrowReaderMetadata>,
    pub file_zones: KnownZones,
    pub inner_zones: KnownZones,
    pub pages: OnceLock<Arc<Pages>>,
}

impl DataFile {
    pub(crate) fn new(
        path: String,
        (size, seal): (u64, Seal),
        now: i64,
        stats: String,
        (group, run): (&Group, Option<&str>),
    ) -> Option<Self> {
        let tags = group.name.iter().map(|name| (GROUP_TAG.to_owned(), name.to_string()));
        let tags = tags.chain(group.is_cold.then(|| (COLD_TAG.to_owned(), "true".to_owned())));
        let tags = tags.chain(run.map(|run| (RUN_TAG.to_owned(), run.to_owned())));
        Self::from_add(Add {
            path,
            partition_values: Strings::new(),
            size,
            modification_time: now,
            data_change: true,
            stats,
            tags: tags.chain([(SEAL_TAG.to_owned(), seal.to_string())]).collect(),
            deletion_vector: None,
        })
    }

    pub(crate) fn from_add(add: Add) -> Option<Self> {
        let (rows, seal) = (stats::row_count(&add.stats)?, Seal::parse(add.tags.get(SEAL_TAG)?)?);
        let file = Self { add, rows, seal, parsed: Arc::default(), retired: OnceCell::new() };
        (file.dead_rows() <= rows).then_some(file)
    }

    pub(crate) fn with_deletion_vector(&self, vector: DeletionVector, rows: Retired) -> Self {
        Self {
            add: Add { deletion_vector: Some(vector), ..self.add.clone() },
            rows: self.rows,
            seal: self.seal,
            parsed: Arc::clone(&self.parsed),
            retired: OnceCell::from(Arc::new(rows)),
        }
    }

    pub(crate) fn in_run(&self, run: &str) -> Self {
        let mut add = self.add.clone();
        add.tags.insert(RUN_TAG.to_owned(), run.to_owned());
        Self {
            add,
            rows: self.rows,
            seal: self.seal,
            parsed: Arc::clone(&self.parsed),
            retired: self.retired.clone(),
        }
    }

    /// Whether both are one file, with one deletion vector and in one run.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.identity() == other.identity() && self.add.tags == other.add.tags
    }

    pub(crate) fn seal(&self) -> Seal {
        self.seal
    }

    /// What Delta knows a file by.
    pub(crate) fn identity(&self) -> (&str, Option<&DeletionVector>) {
        (self.path(), self.add.deletion_vector.as_ref())
    }

    /// The name that a sorted file shares with those of its run.
    pub fn run(&self) -> Option<&str> {
        self.add.tags.get(RUN_TAG).map(String::as_str)
    }

    /// When it was written, in milliseconds since 1970.
    pub fn written(&self) -> i64 {
        self.add.modification_time
    }

    /// The path inside the table's folder.
    pub fn path(&self) -> &str {
        &self.add.path
    }

    /// The size on disk.
    pub fn bytes(&self) -> u64 {
        self.add.size
    }

    /// The rows stored, retired ones included.
    pub fn stored_rows(&self) -> u64 {
        self.rows
    }

    /// The rows that the deletion vector retires.
    pub fn dead_rows(&self) -> u64 {
        self.add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    /// The rows that a reader sees.
    pub fn live_rows(&self) -> u64 {
        self.rows - self.dead_rows()
    }

    /// Whether the file is hidden from queries and outside readers.
    pub fn is_private(&self) -> bool {
        self.add.path.starts_with(PRIVATE_FOLDER)
    }

    /// The group that the file was written in.
    pub fn group(&self) -> Group {
        let name = self.add.tags.get(GROUP_TAG).map(|name| name.clone().into());
        Group { name, private: self.is_private(), is_cold: self.add.tags.contains_key(COLD_TAG) }
    }
}
