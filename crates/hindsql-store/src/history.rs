//! A table's past: listing its commits, reading an old version, and going back to one.
//!
//! The past reaches back to the commit that created the table, through any `OR REPLACE` but not
//! through a `DROP`. Its rows can be read only from the retention horizon on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::log::CONCURRENT_READS;
use crate::log::action::{Action, CommitInfo};
use crate::{DataFile, Kind, Table, TableState, Transaction, retention};

/// The version that created a table in a folder where an earlier one had been dropped.
pub(crate) const FIRST_VERSION: &str = "hindsql.firstVersion";

/// What the log says of one commit.
#[derive(Debug, Clone)]
pub struct CommitRecord {
    /// Its number.
    pub version: u64,
    /// Milliseconds since 1970.
    pub time: i64,
    /// Such as `INSERT`.
    pub operation: String,
    /// What it was asked to do, or why.
    pub parameters: BTreeMap<String, String>,
    /// What it counted.
    pub counts: BTreeMap<String, String>,
}

impl CommitRecord {
    fn new(version: u64, info: CommitInfo) -> Self {
        Self {
            version,
            time: info.timestamp,
            operation: info.operation,
            parameters: info.operation_parameters,
            counts: info.operation_metrics,
        }
    }
}

/// The files that one commit wrote and took away.
#[derive(Debug)]
pub struct FileChanges {
    /// The commit.
    pub commit: CommitRecord,
    /// Those that it wrote.
    pub added: Vec<Arc<DataFile>>,
    /// Those that it took away.
    pub removed: Vec<Arc<DataFile>>,
}

impl TableState {
    fn first_version(&self) -> Result<u64> {
        Ok(self.property(FIRST_VERSION)?.unwrap_or(0))
    }

    /// The oldest version whose rows can still be read.
    pub fn oldest_version(&self) -> Result<u64> {
        Ok(retention::horizon(self)?.max(self.first_version()?))
    }
}

impl Table {
    /// Every commit up to `latest`, newest first.
    pub async fn history(&self, latest: &TableState) -> Result<Vec<CommitRecord>> {
        let record = |version| async move {
            Ok(CommitRecord::new(version, self.log().commit_info(version).await?))
        };
        let versions = (latest.first_version()?..=latest.version).rev();
        stream::iter(versions).map(record).buffered(CONCURRENT_READS).try_collect().await
    }

    /// What each commit up to `latest` did to the list of files, oldest first.
    pub async fn file_changes(&self, latest: &TableState) -> Result<Vec<FileChanges>> {
        let first = latest.first_version()?;
        let mut state = match first.checked_sub(1) {
            Some(before) => self.log().load_version(before).await?,
            None => None,
        };
        let mut changes = Vec::new();
        for version in first..=latest.version {
            let actions = self.log().entry(version).await?;
            let Some(Action::CommitInfo(info)) = actions.iter().flatten().next().cloned() else {
                return Err(self.log().gap(version));
            };
            let files = state.iter().flat_map(|state| &state.files);
            let mut gone: BTreeMap<_, _> =
                files.map(|f| (f.path().to_owned(), Arc::clone(f))).collect();
            let next = self.log().apply(state, version, actions)?;
            let added = next.files.iter().filter(|file| gone.remove(file.path()).is_none());
            let (added, commit) = (added.cloned().collect(), CommitRecord::new(version, info));
            changes.push(FileChanges { commit, added, removed: gone.into_values().collect() });
            state = Some(next);
        }
        Ok(changes)
    }

    /// The table as it was at `version`, given its `latest` state.
    pub async fn at_version(
        &self,
        latest: &Arc<TableState>,
        version: u64,
    ) -> Result<Arc<TableState>> {
        let (name, oldest, newest) = (&latest.name, latest.oldest_version()?, latest.version);
        if !(oldest..=newest).contains(&version) {
            let fate = if version > newest { "does not exist" } else { "has been vacuumed away" };
            return plan_err!(
                "version {version} of {name} {fate}; versions {oldest} to {newest} can be read, as DESCRIBE HISTORY shows"
            );
        }
        if version == newest {
            return Ok(Arc::clone(latest));
        }
        let state = self.log().load_version(version).await?;
        let state = state.ok_or_else(|| internal_datafusion_err!("no version {version}"))?;
        if matches!(state.kind, Kind::View | Kind::Dropped) {
            return plan_err!("at version {version}, {name} was not a table");
        }
        Ok(Arc::new(state))
    }
}

impl Transaction {
    /// Gives the table the rows, columns and settings that it had in `past`.
    pub fn restore(&mut self, past: &TableState) {
        self.describe("version", &past.version.to_string());
        let present: HashMap<_, _> =
            self.state.files.iter().map(|file| (file.path(), file)).collect();
        // A file that has not changed stays out of the log entry.
        let file = |old: &Arc<DataFile>| {
            let same = present.get(old.path()).copied().filter(|now| now.is_same_as(old));
            Arc::clone(same.unwrap_or(old))
        };
        self.state.files = past.files.iter().map(file).collect();
        (self.state.kind, self.state.schema) = (past.kind, Arc::clone(&past.schema));
        self.state.take_definition(past);
    }
}
