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

use std::ops::RangeInclusive;
use std::sync::Arc;

use action::{Action, CommitInfo};
use bytes::Bytes;
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
pub use file::DataFile;
pub(crate) use file::PRIVATE_FOLDER;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
pub use state::{Kind, StoredQuery, TableState};

use crate::error::{damaged, message_of};
use crate::local::UNSYNCED;
use crate::{Storage, StoreError, checksum};

const CHECKPOINT_INTERVAL: u64 = 10;
const ENTRY: &str = "json";
const CHECKPOINT: &str = "checkpoint.parquet";
const LAST_CHECKPOINT: &str = "_last_checkpoint";
const FIRST_LINE_BYTES: u64 = 4096;
const COMMIT_TRIES: usize = 4;
const ALTERED: &str = "it is cut short, or has been altered";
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
    is_local: bool,
}

impl Log {
    pub fn new(storage: &Storage, table: &Path) -> Self {
        let (store, is_local) = (Arc::clone(&storage.store), storage.folder.is_some());
        Self { store, folder: table.clone().join("_delta_log"), is_local }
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
        if !checksum::is_whole_entry(version, &lines) {
            state::refuse_other_formats(&lines, path.as_ref())?;
            return Err(damaged(path, ALTERED));
        }
        action::from_lines(&lines).map(Some).map_err(|cause| {
            let newer = state::refuse_other_formats(&lines, path.as_ref());
            newer.err().unwrap_or_else(|| damaged(path, cause))
        })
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

    /// The last entry, counting on from `known`. A folder can be listed only whole, which would cost
    /// by the length of the log, so there this asks for the next few numbers until there is none.
    async fn last_from(&self, mut known: u64) -> Result<u64> {
        if !self.is_local {
            return Ok(self.versions(ENTRY, known).await?.into_iter().fold(known, u64::max));
        }
        let mut next = known + 1;
        while next <= known + 2 * CHECKPOINT_INTERVAL {
            match self.store.head(&self.path(next, ENTRY)).await {
                Ok(_) => known = next,
                Err(Error::NotFound { .. }) => {}
                Err(cause) => return Err(cause.into()),
            }
            next += 1;
        }
        Ok(known)
    }

    /// The numbers, from `first` on, of the files with this extension.
    async fn versions(&self, extension: &str, first: u64) -> Result<Vec<u64>> {
        let files = match first {
            0 => self.store.list(Some(&self.folder)),
            _ => self.store.list_with_offset(Some(&self.folder), &self.path(first, "")),
        };
        let version = |file: object_store::ObjectMeta| {
            let number = file.location.filename()?.split_once('.')?.0.parse().ok()?;
            (file.location == self.path(number, extension)).then_some(number)
        };
        Ok(files.try_collect::<Vec<_>>().await?.into_iter().filter_map(version).collect())
    }

    /// The newest state, or `None` if the log is empty.
    pub async fn load_latest(&self) -> Result<Option<TableState>> {
        // Only a hint: without it the entries give the same answer.
        let hint = self.get(&self.folder.clone().join(LAST_CHECKPOINT)).await?;
        let hint = hint.and_then(|json| serde_json::from_slice::<LastCheckpoint>(&json).ok());
        if let Some(LastCheckpoint { version, .. }) = hint
            && let (Some(state), latest) =
                futures::try_join!(self.at_checkpoint(version), self.last_from(version))?
        {
            return self.replay(Some(state), latest).await;
        }
        match self.versions(ENTRY, 0).await?.into_iter().max() {
            Some(latest) => self.load_version(latest).await,
            None => Ok(None),
        }
    }

    /// The state at `version`, which must exist.
    pub async fn load_version(&self, version: u64) -> Result<Option<TableState>> {
        for number in (1..=version / CHECKPOINT_INTERVAL).rev() {
            if let Some(state) = self.at_checkpoint(number * CHECKPOINT_INTERVAL).await? {
                return self.replay(Some(state), version).await;
            }
        }
        self.replay(None, version).await
    }

    /// The state that a checkpoint holds, if there is one, but for its commit's id.
    pub async fn at_checkpoint(&self, version: u64) -> Result<Option<TableState>> {
        let (actions, path) =
            (self.read_checkpoint(version).await?, self.path(version, CHECKPOINT));
        actions.map(|actions| TableState::apply(None, version, actions, path.as_ref())).transpose()
    }

    async fn replay(&self, mut state: Option<TableState>, last: u64) -> Result<Option<TableState>> {
        if let Some(state) = state.as_mut().filter(|state| state.version == last) {
            state.commit_id = self.commit_info(last).await?.txn_id;
        }
        let mut entries = self.entries(state.as_ref().map_or(0, |state| state.version + 1)..=last);
        while let Some((version, actions)) = entries.next().await {
            state = Some(self.apply(state, version, actions?)?);
        }
        Ok(state)
    }

    /// The actions of each of these entries, read several at a time.
    pub fn entries(
        &self,
        versions: RangeInclusive<u64>,
    ) -> BoxStream<'_, (u64, Result<Option<Vec<Action>>>)> {
        let read = move |version| async move { (version, self.entry(version).await) };
        stream::iter(versions).map(read).buffered(CONCURRENT_READS).boxed()
    }

    async fn read_checkpoint(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let path = self.path(version, CHECKPOINT);
        let decode = |bytes: Bytes| match checksum::is_whole_checkpoint(version, &bytes) {
            true => checkpoint::decode(bytes).map_err(|cause| damaged(&path, cause)),
            false => Err(damaged(&path, format!("{ALTERED}, and can be deleted"))),
        };
        self.get(&path).await?.map(decode).transpose()
    }

    /// The first line of an entry that must exist.
    pub async fn commit_info(&self, version: u64) -> Result<CommitInfo> {
        match self.entry(version).await?.into_iter().flatten().next() {
            Some(Action::CommitInfo(info)) => Ok(info),
            _ => Err(self.gap(version)),
        }
    }

    /// The id of the commit in an entry, from its start alone. `None` if there is no such entry.
    async fn peek_commit_id(&self, version: u64) -> Result<Option<String>> {
        let options = GetOptions::new().with_range(Some(0..FIRST_LINE_BYTES));
        let start = match self.store.get_opts(&self.path(version, ENTRY), options).await {
            Err(Error::NotFound { .. }) => return Ok(None),
            found => found?.bytes().await?,
        };
        match serde_json::Deserializer::from_slice(&start).into_iter().next() {
            Some(Ok(Action::CommitInfo(info))) => Ok(Some(info.txn_id)),
            _ => Ok(Some(self.commit_info(version).await?.txn_id)),
        }
    }

    /// The newest state, reading only what came after `known`.
    pub async fn catch_up(&self, known: Arc<TableState>) -> Result<Option<Arc<TableState>>> {
        let (id, last) =
            futures::try_join!(self.peek_commit_id(known.version), self.last_from(known.version))?;
        // Someone may have removed the folder, or put another table in its place.
        let is_same_log = id.is_some_and(|id| id == known.commit_id);
        let state = match last - known.version {
            0 if is_same_log => return Ok(Some(known)),
            // On a disk the entries cost little, and what is known of the files is kept.
            behind if is_same_log && (self.is_local || behind <= 2 * CHECKPOINT_INTERVAL) => {
                self.replay(Some(Arc::unwrap_or_clone(known)), last).await?
            }
            _ => self.load_latest().await?,
        };
        Ok(state.map(Arc::new))
    }

    /// Tries to create entry `version` for the commit `id`, and says whether it is ours. After
    /// [`StoreError::Undecided`] it may exist; after any other error it does not.
    pub async fn append(&self, version: u64, id: &str, actions: &[Action]) -> Result<bool> {
        let (path, lines) =
            (self.path(version, ENTRY), Bytes::from(encode_entry(version, actions)?));
        let mut tries = 0;
        loop {
            tries += 1;
            let put = self.store.put_opts(&path, lines.clone().into(), PutMode::Create.into());
            let Err(cause) = put.await else { return Ok(true) };
            let undecided = || Err(StoreError::Undecided(message_of(&cause)).into());
            let is_refused =
                matches!(cause, Error::PermissionDenied { .. } | Error::NotSupported { .. });
            // The put may have landed and only its answer been lost. Or it may land yet.
            match self.peek_commit_id(version).await {
                Ok(Some(found)) if found != id => return Ok(false),
                Ok(Some(_)) if !matches!(cause, Error::Generic { store: UNSYNCED, .. }) => {
                    return Ok(true);
                }
                Ok(None) if self.is_local || is_refused && tries == 1 => return Err(cause.into()),
                Ok(None) if tries < COMMIT_TRIES => {}
                _ => return undecided(),
            }
        }
    }

    /// Returns once an entry that another writer has just made is durable.
    pub async fn settle(&self, version: u64) -> Result<()> {
        let path = self.path(version, ENTRY);
        let lines = self.get(&path).await?.ok_or_else(|| self.gap(version))?;
        match self.store.put_opts(&path, lines.into(), PutMode::Create.into()).await {
            Ok(_) | Err(Error::AlreadyExists { .. }) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Writes a checkpoint of `state` if one is due.
    pub async fn checkpoint(&self, state: &TableState) -> Result<()> {
        if !is_checkpointed(state.version) {
            return Ok(());
        }
        let actions = state.actions_since(None, 0, false)?;
        let parquet = checkpoint::encode(state.version, &actions)?;
        self.store.put(&self.path(state.version, CHECKPOINT), parquet.into()).await?;
        let hint = LastCheckpoint { version: state.version, size: actions.len() };
        self.store
            .put(&self.folder.clone().join(LAST_CHECKPOINT), state::to_json(&hint)?.into())
            .await?;
        Ok(())
    }

    /// The checkpoints that are no longer read once the oldest version has moved from `old` to `new`.
    pub async fn checkpoints_between(&self, old: u64, new: u64) -> Result<Vec<Path>> {
        let mut versions =
            self.versions(CHECKPOINT, old.saturating_sub(2 * CHECKPOINT_INTERVAL)).await?;
        versions.retain(|&version| version <= new);
        versions.sort_unstable();
        versions.pop();
        Ok(versions.into_iter().map(|version| self.path(version, CHECKPOINT)).collect())
    }
}

/// Whether a checkpoint is due at `version`.
pub(crate) fn is_checkpointed(version: u64) -> bool {
    version > 0 && version.is_multiple_of(CHECKPOINT_INTERVAL)
}

fn encode_entry(version: u64, actions: &[Action]) -> Result<Vec<u8>> {
    checksum::seal_entry(version, &action::to_lines(actions)?)
        .ok_or_else(|| internal_datafusion_err!("an entry must start with its commitInfo"))
}
