//! Removing files that no version worth keeping needs.
//!
//! The *horizon* is the oldest version whose files are all still there. Now and then a writer
//! moves it to the version that was current one retention period ago, commits that, and only then
//! removes the files that earlier versions alone named. A file that no commit ever named may be a
//! slow writer's, so it stays for a week, which is longer than a writer may run. A *purge*
//! removes those at once, and its commit makes any such writer start again.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use futures::StreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::disk::STAGING_PREFIX;
use crate::log::PRIVATE_FOLDER;
use crate::log::action::{Action, Strings};
use crate::{
    Column, Commit, Kind, StoreError, Table, TableSchema, TableState, Transaction, deletion_vector,
    write,
};

pub(crate) const HORIZON: &str = "hindsql.horizon";
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
pub(crate) const UNNAMED_FILE_MILLIS: i64 = 7 * DAY_MILLIS;

#[derive(Serialize, Deserialize)]
struct Horizon {
    version: u64,
    /// When it was last moved.
    moved: i64,
    /// The commit of the last purge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    purged: Option<u64>,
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
    let first =
        || serde_json::json!(Horizon { version: 0, moved: old.created, purged: None }).to_string();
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

/// Whether a purge between two states may have removed the files of a writer that began at the first.
pub(crate) fn is_purged(earlier: &TableState, later: &TableState) -> bool {
    let purged = later.property::<Horizon>(HORIZON).map(|horizon| horizon?.purged);
    purged.map_or(true, |version| version > Some(earlier.version))
}

/// What a `VACUUM` removes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Vacuum {
    /// Versions superseded this many milliseconds ago expire. By default, the table's own period.
    pub retention: Option<i64>,
    /// Whether files that no commit names go too, however new they are.
    pub purges: bool,
}

impl TableState {
    /// Whether files that a statement found at `self`, or has written since, may be gone by `later`.
    pub fn is_swept_by(&self, later: &Self) -> bool {
        horizon(later).is_ok_and(|oldest| oldest > self.version) || is_purged(self, later)
    }
}

impl Vacuum {
    /// Whether this file goes if no version names it.
    fn takes_unnamed(self, file: &ObjectMeta, now: i64) -> bool {
        let name = file.location.filename().unwrap_or_default();
        let is_like = |[start, end]: [&str; 2]| {
            let id = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
            id.is_some_and(|id| Uuid::try_parse(id).is_ok_and(|uuid| uuid.to_string() == id))
        };
        (name.starts_with(STAGING_PREFIX)
            || is_like(write::FILE_NAME)
            || is_like(deletion_vector::FILE_NAME))
            && (self.purges || file.last_modified.timestamp_millis() < now - UNNAMED_FILE_MILLIS)
    }
}

impl Table {
    /// The files in the folders that we write to. Any other folder in the table's is someone else's.
    async fn listing(&self) -> Result<Vec<ObjectMeta>> {
        let mut folders = vec![self.folder().clone(), self.locate(PRIVATE_FOLDER)];
        // Only on a disk can a put leave something behind.
        folders.extend(self.storage().folder.as_ref().map(|_| self.log().folder().clone()));
        let mut files = Vec::new();
        for folder in folders {
            files.extend(self.storage().store.list_with_delimiter(Some(&folder)).await?.objects);
        }
        Ok(files)
    }

    /// Whether all that is here could have been left by our own `CREATE`, going by the files' footers.
    async fn holds_only_first_files(&self) -> Result<bool> {
        const SIGNED_BYTES: u64 = 64 << 10;
        for file in self.listing().await? {
            if file.location.filename().is_some_and(|name| name.starts_with(STAGING_PREFIX)) {
                continue;
            }
            let end = file.size.saturating_sub(SIGNED_BYTES)..file.size;
            if end.is_empty() {
                return Ok(false);
            }
            let end = self.storage().store.get_range(&file.location, end).await?;
            if memchr::memmem::find(&end, write::SIGNATURE.as_bytes()).is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// [`Self::vacuum`] whatever the folder holds: also a dropped table, or one that was never finished.
    pub async fn vacuum_folder(&self, vacuum: Vacuum) -> Result<()> {
        let (state, now) = (self.latest().await?, self.storage().now_millis());
        if state.as_ref().is_none_or(|state| matches!(state.kind, Kind::Dropped | Kind::View)) {
            let all = Vacuum { purges: vacuum.purges || state.is_some(), ..vacuum };
            if !self.listing().await?.iter().any(|file| all.takes_unnamed(file, now)) {
                return Ok(());
            }
        }
        match state {
            Some(state) => self.vacuum(state, vacuum).await,
            // With no log, the files may be all that is left of a table.
            None if !vacuum.purges || !self.holds_only_first_files().await? => Ok(()),
            None => {
                let columns =
                    Arc::new(TableSchema::new(vec![Column::new("none", &DataType::Boolean)?])?);
                let fence = Transaction::create(self, None, ("", Kind::Dropped), columns, 1);
                self.vacuum(fence.commit_after("DROP", true).await?.or_conflict()?, vacuum).await
            }
        }
    }

    /// Removes the files that only expired versions need, and their statistics from the log.
    pub async fn vacuum(&self, state: Arc<TableState>, vacuum: Vacuum) -> Result<()> {
        sweep(self, state, Some(vacuum)).await?.or_conflict().map(drop)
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
    sweep(table, state, None).await.map(drop)
}

/// The versions from the old horizon on, split at the new one.
#[derive(Default)]
struct Survey {
    horizon: u64,
    expired: HashSet<String>,
    kept: HashSet<String>,
    held_a_snapshot: bool,
}

/// Versions that were superseded by `cutoff` expire.
async fn survey(table: &Table, state: &TableState, cutoff: i64) -> Result<Survey> {
    let mut survey = Survey { horizon: horizon(state)?, ..Survey::default() };
    let oldest = table.log().load_version(survey.horizon).await?;
    let mut replayed = oldest.ok_or_else(|| table.log().gap(survey.horizon))?;
    let mut entries = table.log().entries(replayed.version + 1..=state.version);
    while let Some((next, actions)) = entries.next().await {
        let actions = actions?;
        let is_old = |action: &Action| matches!(action, Action::CommitInfo(info) if info.timestamp <= cutoff);
        if survey.horizon == replayed.version && actions.iter().flatten().any(is_old) {
            survey.expired.extend(named_files(&replayed));
            survey.horizon = next;
        } else {
            survey.kept.extend(named_files(&replayed));
        }
        survey.held_a_snapshot |= replayed.kind == Kind::Snapshot;
        replayed = table.log().apply(Some(replayed), next, actions)?;
    }
    survey.kept.extend(named_files(state));
    Ok(survey)
}

async fn sweep(table: &Table, state: Arc<TableState>, asked: Option<Vacuum>) -> Result<Commit> {
    let retention = asked.and_then(|vacuum| vacuum.retention);
    let now = table.storage().now_millis();
    let cutoff = match retention.unwrap_or(retention_millis(state.kind)) {
        0 => i64::MAX,
        retention => now - retention,
    };
    let (mut vacuum, mut is_readable) = (asked.unwrap_or_default(), true);
    let Survey { horizon, mut expired, kept, held_a_snapshot } =
        match survey(table, &state, cutoff).await {
            // A dropped table keeps nothing, so its files can go by their names.
            Err(cause) if state.kind == Kind::Dropped && StoreError::find(&cause).is_some() => {
                (vacuum.purges, is_readable) = (true, false);
                Survey { horizon: state.version, ..Survey::default() }
            }
            survey => survey?,
        };
    // Before the commit, so that whoever wrote a listed file and has not committed must start again.
    let (listing, old_horizon) = (table.listing().await?, self::horizon(&state)?);

    let earlier_purge = state.property::<Horizon>(HORIZON)?.and_then(|horizon| horizon.purged);
    let purged = vacuum.purges.then_some(state.version + 1).or(earlier_purge);
    // Scrubbing reads the whole log, which upkeep cannot afford.
    let scrubs = is_readable && (asked.is_some() || state.kind == Kind::Dropped && held_a_snapshot);
    let mut transaction = Transaction::begin(table, state, 1);
    transaction.set_property(HORIZON, &Horizon { version: horizon, moved: now, purged })?;
    let commit = transaction.commit_after("VACUUM", true).await?;
    if let Commit::Lost = commit {
        return Ok(commit);
    }

    table.discard(table.log().checkpoints_between(old_horizon, horizon).await?).await?;
    if scrubs {
        expired.extend(table.log().scrub(horizon, &kept).await?);
    }
    let located =
        |paths: &HashSet<String>| paths.iter().map(|p| table.locate(p)).collect::<HashSet<_>>();
    let (expired, kept) = (located(&expired), located(&kept));
    let unwanted = listing.into_iter().filter(|file| {
        let abandoned = vacuum.takes_unnamed(file, now);
        !kept.contains(&file.location) && (abandoned || expired.contains(&file.location))
    });
    table.discard(unwanted.map(|file| file.location).collect()).await?;
    Ok(commit)
}
