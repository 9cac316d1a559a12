//! Removing files that no version worth keeping needs.
//!
//! The *horizon* is the oldest version whose files are all still there. Now and then a writer
//! moves it to the version that was current one retention period ago, commits that, and only then
//! removes the files that earlier versions alone named. A file that no commit ever named may be a
//! slow writer's, so it stays for a week, which is longer than a writer may run. A *purge*
//! removes those at once, and its commit makes any such writer start again.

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

impl Table {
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
    while replayed.version < state.version {
        let next = replayed.version + 1;
        let actions = table.log().entry(next).await?;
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
    let Vacuum { retention, purges } = asked.unwrap_or_default();
    let now = table.storage().now_millis();
    let cutoff = match retention.unwrap_or(retention_millis(state.kind)) {
        0 => i64::MAX,
        retention => now - retention,
    };
    let Survey { horizon, mut expired, kept, held_a_snapshot } =
        survey(table, &state, cutoff).await?;
    // Before the commit, so that whoever wrote a listed file and has not committed must start again.
    let listing: Vec<_> = table.storage().store.list(Some(table.folder())).try_collect().await?;

    let earlier_purge = state.property::<Horizon>(HORIZON)?.and_then(|horizon| horizon.purged);
    let purged = purges.then_some(state.version + 1).or(earlier_purge);
    // Scrubbing reads the whole log, which upkeep cannot afford.
    let scrubs = asked.is_some() || state.kind == Kind::Dropped && held_a_snapshot;
    let mut transaction = Transaction::begin(table, state, 1);
    transaction.set_property(HORIZON, &Horizon { version: horizon, moved: now, purged })?;
    let commit = transaction.commit_after("VACUUM", true).await?;
    if let Commit::Lost = commit {
        return Ok(commit);
    }

    table.discard(table.log().checkpoints_before(horizon).await?).await?;
    if scrubs {
        expired.extend(table.log().scrub(horizon, &kept).await?);
    }
    let located =
        |paths: &HashSet<String>| paths.iter().map(|p| table.locate(p)).collect::<HashSet<_>>();
    let (expired, kept) = (located(&expired), located(&kept));
    let unwanted = listing.into_iter().filter(|file| {
        let name = file.location.filename().unwrap_or_default();
        let ours = [write::FILE_PREFIX, deletion_vector::FILE_PREFIX, STAGING_PREFIX];
        let abandoned = ours.iter().any(|prefix| name.starts_with(prefix))
            && (purges || file.last_modified.timestamp_millis() < now - UNNAMED_FILE_MILLIS);
        !kept.contains(&file.location) && (abandoned || expired.contains(&file.location))
    });
    table.discard(unwanted.map(|file| file.location).collect()).await?;
    Ok(commit)
}
