//! The Delta log: numbered entries, each the difference from the version before.
//!
//! ```text
//! _delta_log/00000000000000000000.json   protocol, metaData, add a.parquet
//! _delta_log/00000000000000000001.json   remove a.parquet, add a.parquet with a deletion vector,
//!                                        add b.parquet
//! ```
//!
//! Invariants:
//! - An entry is created by put-if-absent, after every file that it names is durable. That
//!   put is the commit: whoever creates entry `n` has seen all of `0..n`.
//! - Numbers have no gaps and are never freed. Only `scrub` changes an entry, and not what it means.
//! - A checkpoint only repeats what the entries say, so failing to write one loses nothing.

pub(crate) mod action;
mod checkpoint;
mod file;
mod scrub;
mod state;

use std::sync::Arc;

use action::{Action, CommitInfo};
use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
pub use file::DataFile;
pub(crate) use file::PRIVATE_FOLDER;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
pub use state::{Kind, StoredQuery, TableState};

use crate::error::damaged;
use crate::local::UNSYNCED;

const CHECKPOINT_INTERVAL: u64 = 10;
const ENTRY: &str = "json";
const CHECKPOINT: &str = "checkpoint.parquet";
const LAST_CHECKPOINT: &str = "_last_checkpoint";
const FIRST_LINE_BYTES: u64 = 4096;
pub(crate) const CONCURRENT_READS: usize = 16;

#[derive(Serialize, Deserialize)]
struct LastCheckpoint {
    version: u64,
    size: usize,
}

#[derive(Debug)]
pub(crate) struct Log {
    store: Arc<dyn ObjectStore>,
    folder: Path,
}

impl Log {
    pub fn new(store: Arc<dyn ObjectStore>, table: &Path) -> Self {
        Self { store, folder: table.clone().join("_delta_log") }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn path(&self, version: u64, extension: &str) -> Path {
        self.folder.clone().join(format!("{version:020}.{extension}"))
    }

    async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.store.get(path).await {
            Ok(found) => Ok(Some(found.bytes().await?)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(cause.into()),
        }
    }

    /// The actions of one entry, if it exists.
    pub async fn entry(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let path = self.path(version, ENTRY);
        let Some(lines) = self.get(&path).await? else { return Ok(None) };
        if !lines.ends_with(b"\n") {
            return Err(damaged(path, "it is cut short"));
        }
        action::from_lines(&lines).map(Some).map_err(|cause| damaged(path, cause))
    }

    /// The state after the entry `version`, which must exist and hold `actions`.
    pub fn apply(
        &self,
        before: Option<TableState>,
        version: u64,
        actions: Option<Vec<Action>>,
    ) -> Result<TableState> {
        let path = self.path(version, ENTRY);
        TableState::apply(before, version, actions.ok_or_else(|| self.gap(version))?, path.as_ref())
    }

    pub fn gap(&self, version: u64) -> DataFusionError {
        damaged(self.path(version, ENTRY), "the log has a gap here")
    }

    /// The last entry, counting on from `known`. Listing would cost by the length of the log, so
    /// this asks for the next few numbers, until there is none among them.
    async fn last_from(&self, mut known: u64) -> Result<u64> {
        loop {
            let exists = |version| async move {
                match self.store.head(&self.path(version, ENTRY)).await {
                    Ok(_) => Ok(Some(version)),
                    Err(Error::NotFound { .. }) => Ok(None),
                    Err(cause) => Err(cause),
                }
            };
            let next = stream::iter(known + 1..=known + 2 * CHECKPOINT_INTERVAL).map(exists);
            let found: Vec<_> = next.buffered(CONCURRENT_READS).try_collect().await?;
            match found.into_iter().flatten().max() {
                Some(last) if last > known + CHECKPOINT_INTERVAL => known = last,
                last => return Ok(last.unwrap_or(known)),
            }
        }
    }

    /// The numbers of the files with this extension.
    async fn versions(&self, extension: &str) -> Result<Vec<u64>> {
        let files: Vec<_> = self.store.list(Some(&self.folder)).try_collect().await?;
        let version = |file: &object_store::ObjectMeta| {
            let (number, rest) = file.location.filename()?.split_once('.')?;
            number.parse().ok().filter(|_| rest == extension)
        };
        Ok(files.iter().filter_map(version).collect())
    }

    /// The newest state, or `None` if the log is empty.
    pub async fn load_latest(&self) -> Result<Option<TableState>> {
        // Only a hint: without it the entries give the same answer.
        let hint = self.get(&self.folder.clone().join(LAST_CHECKPOINT)).await?;
        let checkpoint = hint.and_then(|json| serde_json::from_slice::<LastCheckpoint>(&json).ok());
        let checkpoint = checkpoint.map(|last| last.version);
        let latest = match checkpoint {
            Some(checkpoint) => Some(self.last_from(checkpoint).await?),
            None => self.versions(ENTRY).await?.into_iter().max(),
        };
        match latest {
            Some(latest) => self.replay(checkpoint, latest).await,
            None => Ok(None),
        }
    }

    /// The state at `version`, which must exist.
    pub async fn load_version(&self, version: u64) -> Result<Option<TableState>> {
        let checkpoints = self.versions(CHECKPOINT).await?;
        self.replay(checkpoints.into_iter().filter(|&at| at <= version).max(), version).await
    }

    async fn replay(&self, checkpoint: Option<u64>, last: u64) -> Result<Option<TableState>> {
        let mut state = None;
        if let Some(version) = checkpoint {
            let path = self.path(version, CHECKPOINT);
            if let Some(actions) = self.read_checkpoint(version).await? {
                let mut loaded = TableState::apply(None, version, actions, path.as_ref())?;
                if version == last {
                    loaded.commit_id = self.commit_id(version).await?.unwrap_or_default();
                }
                state = Some(loaded);
            }
        }
        let first = state.as_ref().map_or(0, |state| state.version + 1);
        let mut entries = stream::iter(first..=last)
            .map(|version| async move { (version, self.entry(version).await) })
            .buffered(CONCURRENT_READS);
        while let Some((version, actions)) = entries.next().await {
            state = Some(self.apply(state, version, actions?)?);
        }
        Ok(state)
    }

    async fn read_checkpoint(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let path = self.path(version, CHECKPOINT);
        let decode = |bytes| checkpoint::decode(bytes).map_err(|cause| damaged(&path, cause));
        self.get(&path).await?.map(decode).transpose()
    }

    async fn commit_id(&self, version: u64) -> Result<Option<String>> {
        Ok(self.commit_info(version).await?.map(|info| info.txn_id))
    }

    /// An entry's first line, which is all that this reads.
    pub async fn commit_info(&self, version: u64) -> Result<Option<CommitInfo>> {
        let options = GetOptions::new().with_range(Some(0..FIRST_LINE_BYTES));
        let start = match self.store.get_opts(&self.path(version, ENTRY), options).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            found => found?.bytes().await?,
        };
        Ok(match serde_json::Deserializer::from_slice(&start).into_iter().next() {
            Some(Ok(Action::CommitInfo(info))) => Some(info),
            _ => None,
        })
    }

    /// The newest state, reading only what came after `known`.
    pub async fn catch_up(&self, known: Arc<TableState>) -> Result<Option<Arc<TableState>>> {
        // Someone may have removed the folder, or put another table in its place.
        if self.commit_id(known.version).await?.is_none_or(|id| id != known.commit_id) {
            return Ok(self.load_latest().await?.map(Arc::new));
        }
        let mut state = known;
        while let Some(actions) = self.entry(state.version + 1).await? {
            let version = state.version + 1;
            state =
                Arc::new(self.apply(Some(Arc::unwrap_or_clone(state)), version, Some(actions))?);
        }
        Ok(Some(state))
    }

    /// Tries to create entry `version`, and says whether it is ours. After an error it may or may
    /// not exist.
    pub async fn append(&self, version: u64, actions: &[Action]) -> Result<bool> {
        let path = self.path(version, ENTRY);
        let lines = Bytes::from(action::to_lines(actions)?);
        let put = self.store.put_opts(&path, lines.clone().into(), PutMode::Create.into()).await;
        let cause = match put {
            Ok(_) => return Ok(true),
            Err(cause @ Error::Generic { store: UNSYNCED, .. }) => return Err(cause.into()),
            Err(cause) => cause,
        };
        // The put may have landed and only its answer been lost.
        match self.get(&path).await? {
            // Only the first line, which has the commit's id: the rest may have been scrubbed.
            Some(found) => Ok(first_line(&found) == first_line(&lines)),
            None => Err(cause.into()),
        }
    }

    /// Writes a checkpoint of `state` if one is due.
    pub async fn checkpoint(&self, state: &TableState) -> Result<()> {
        if state.version == 0 || !state.version.is_multiple_of(CHECKPOINT_INTERVAL) {
            return Ok(());
        }
        let actions = state.actions_since(None, 0, false)?;
        let parquet = checkpoint::encode(&actions)?;
        self.store.put(&self.path(state.version, CHECKPOINT), parquet.into()).await?;
        let hint = LastCheckpoint { version: state.version, size: actions.len() };
        let hint = serde_json::to_vec(&hint).map_err(|e| DataFusionError::External(e.into()))?;
        self.store.put(&self.folder.clone().join(LAST_CHECKPOINT), hint.into()).await?;
        Ok(())
    }

    /// The checkpoints that no version from `oldest` on is read from.
    pub async fn checkpoints_before(&self, oldest: u64) -> Result<Vec<Path>> {
        let mut versions = self.versions(CHECKPOINT).await?;
        versions.retain(|&version| version <= oldest);
        versions.sort_unstable();
        versions.pop();
        Ok(versions.into_iter().map(|version| self.path(version, CHECKPOINT)).collect())
    }
}

fn first_line(lines: &[u8]) -> Option<&[u8]> {
    lines.split(|&byte| byte == b'\n').next()
}
