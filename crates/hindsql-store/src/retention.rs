//! Removing files that no version worth keeping needs.
//!
//! The *horizon* is the oldest version whose files are all still there. Now and then a writer
//! moves it to the version that was current one retention period ago, commits that, and only then
//! removes the files that earlier versions alone named. A file that no commit ever named may be a
//! slow writer's, so it stays for a week, which is longer than a writer may run.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::local::STAGING_PREFIX;
use crate::log::action::{Action, Strings};
use crate::{Commit, Kind, Table, TableState, Transaction, deletion_vector, write};

pub(crate) const HORIZON: &str = "hindsql.horizon";
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
pub(crate) const UNNAMED_FILE_MILLIS: i64 = 7 * DAY_MILLIS;

#[derive(Serialize, Deserialize)]
struct Horizon {
    version: u64,
    /// When it was last moved.
    moved: i64,
}

fn retention_millis(kind: Kind) -> i64 {
    match kind {
        Kind::Snapshot => 7 * DAY_MILLIS,
        Kind::Table | Kind::Replacing | Kind::View => DAY_MILLIS,
        Kind::Dropped => 0,
    }
}

/// The properties of a table that replaces `old`, whose files it must sweep in time.
pub(crate) fn inherited(old: &TableState) -> Strings {
    let first = || serde_json::json!(Horizon { version: 0, moved: old.created }).to_string();
    Strings::from([(
        HORIZON.to_owned(),
        old.properties.get(HORIZON).cloned().unwrap_or_else(first),
    )])
}

/// The data files and deletion vectors that `state` needs.
pub(crate) fn named_files(state: &TableState) -> impl Iterator<Item = String> {
    state.files.iter().flat_map(|file| {
        let vector = file.add.deletion_vector.as_ref().and_then(|vector| vector.path());
        vector.into_iter().chain([file.path().to_owned()])
    })
}

/// The oldest version whose files are all still there.
pub(crate) fn horizon(state: &TableState) -> Result<u64> {
    Ok(state.property::<Horizon>(HORIZON)?.map_or(0, |horizon| horizon.version))
}

impl Table {
    /// Removes the files that only versions superseded `retention` milliseconds ago need, by default
    /// the table's own period.
    pub async fn vacuum(&self, state: Arc<TableState>, retention: Option<i64>) -> Result<()> {
        let retention = retention.unwrap_or(retention_millis(state.kind));
        sweep(self, state, retention).await?.or_conflict().map(drop)
    }
}

/// Moves the horizon and sweeps, if that is due.
pub(crate) async fn run(table: &Table, state: Arc<TableState>) -> Result<()> {
    let (now, retention) = (table.storage().now_millis(), retention_millis(state.kind));
    let horizon = state.property::<Horizon>(HORIZON)?;
    let due = horizon.as_ref().map_or(state.created + retention, |old| old.moved + retention / 4);
    if now < due && retention > 0 {
        return Ok(());
    }
    sweep(table, state, retention).await.map(drop)
}

async fn sweep(table: &Table, state: Arc<TableState>, retention: i64) -> Result<Commit> {
    let (now, first) = (table.storage().now_millis(), horizon(&state)?);
    let Some(mut replayed) = table.log().load_version(first).await? else {
        return Ok(Commit::Done(state));
    };
    let (mut version, mut expired, mut kept) = (first, HashSet::new(), HashSet::new());
    while replayed.version < state.version {
        let next = replayed.version + 1;
        let actions = table.log().entry(next).await?;
        let is_old = |action: &Action| matches!(action, Action::CommitInfo(info) if retention == 0 || info.timestamp <= now - retention);
        if version == replayed.version && actions.iter().flatten().any(is_old) {
            expired.extend(named_files(&replayed));
            version = next;
        } else {
            kept.extend(named_files(&replayed));
        }
        replayed = table.log().apply(Some(replayed), next, actions)?;
    }
    kept.extend(named_files(&state));

    let mut transaction = Transaction::begin(table, state, 1);
    transaction.set_property(HORIZON, &Horizon { version, moved: now })?;
    let commit = transaction.commit_after("VACUUM", true).await?;
    if let Commit::Lost = commit {
        return Ok(commit);
    }

    let located =
        |paths: &HashSet<String>| paths.iter().map(|p| table.locate(p)).collect::<HashSet<_>>();
    let (expired, kept) = (located(&expired), located(&kept));
    let mut unwanted = table.log().checkpoints_before(version).await?;
    let mut listing = table.storage().store.list(Some(table.folder()));
    while let Some(file) = listing.try_next().await? {
        let name = file.location.filename().unwrap_or_default();
        let ours = [write::FILE_PREFIX, deletion_vector::FILE_PREFIX, STAGING_PREFIX];
        let abandoned = ours.iter().any(|prefix| name.starts_with(prefix))
            && file.last_modified.timestamp_millis() < now - UNNAMED_FILE_MILLIS;
        if !kept.contains(&file.location) && (abandoned || expired.contains(&file.location)) {
            unwanted.push(file.location);
        }
    }
    table.discard(unwanted).await;
    Ok(commit)
}
