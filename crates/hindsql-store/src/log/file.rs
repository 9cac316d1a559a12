//! A data file as the log knows it.

use std::sync::Arc;

use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::action::{Add, DeletionVector, Strings};
use crate::{Group, stats};

/// The folder, inside a table's, of files that outside readers must not see.
pub(crate) const PRIVATE_FOLDER: &str = "_hindsql";
const GROUP_TAG: &str = "hindsql.group";
const COLD_TAG: &str = "hindsql.cold";

/// An immutable Parquet file, less the rows that its deletion vector retires.
#[derive(Debug)]
pub struct DataFile {
    pub(crate) add: Add,
    rows: u64,
    pub(crate) footer: Arc<OnceCell<ArrowReaderMetadata>>,
    pub(crate) retired: OnceCell<Arc<RoaringBitmap>>,
}

impl DataFile {
    pub(crate) fn new(
        path: String,
        size: u64,
        now: i64,
        stats: String,
        group: &Group,
    ) -> Option<Self> {
        let tags = group.name.iter().map(|name| (GROUP_TAG.to_owned(), name.to_string()));
        let tags = tags.chain(group.is_cold.then(|| (COLD_TAG.to_owned(), "true".to_owned())));
        Self::from_add(Add {
            path,
            partition_values: Strings::new(),
            size,
            modification_time: now,
            data_change: true,
            stats,
            tags: tags.collect(),
            deletion_vector: None,
        })
    }

    pub(crate) fn from_add(add: Add) -> Option<Self> {
        let rows = stats::row_count(&add.stats)?;
        let file = Self { add, rows, footer: Arc::default(), retired: OnceCell::new() };
        (file.dead_rows() <= rows).then_some(file)
    }

    pub(crate) fn with_deletion_vector(&self, vector: DeletionVector, rows: RoaringBitmap) -> Self {
        Self {
            add: Add { deletion_vector: Some(vector), ..self.add.clone() },
            rows: self.rows,
            footer: Arc::clone(&self.footer),
            retired: OnceCell::from(Arc::new(rows)),
        }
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
