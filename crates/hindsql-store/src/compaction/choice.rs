//! Which files are worth rewriting. No I/O.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::Effort;
use crate::write::{FILE_BYTES, FILE_ROWS};
use crate::{DataFile, Group, Kind, TableState};

type Files = Vec<Arc<DataFile>>;

/// A writer rewrites no file that is less dead than this.
const WORN: f64 = 0.25;
/// The same for `OPTIMIZE`.
const WORN_WHEN_ASKED: f64 = 0.1;
/// A file this dead is rewritten whatever the budget.
const URGENT: f64 = 0.5;
/// Stored rows to rewrite for each row retired.
const BUDGET: u64 = 4;
/// A sorted table is left alone until this share of all its rows is dead.
const SORTED_TABLE_WORN: f64 = 0.3;
/// It is then rewritten in steps of at least this many rows, so that its files stay large.
const SORTED_STEP_ROWS: u64 = 2 << 20;
const MERGE_WIDTH: usize = 8;
/// Anything below this size is in the first tier.
const FIRST_TIER_BYTES: u64 = 64 << 10;

/// The work that one compaction is to do.
#[derive(Default)]
pub(super) struct Choice {
    /// Files of one group to make into one run.
    pub merges: Vec<Files>,
    /// Other files, to rewrite without their dead rows.
    pub worn: Files,
    /// Whether some were chosen only for their age.
    pub is_for_age: bool,
}

fn dead_share(file: &DataFile) -> f64 {
    file.dead_rows() as f64 / file.stored_rows().max(1) as f64
}

pub(super) fn is_small(file: &DataFile) -> bool {
    let width = MERGE_WIDTH as u64;
    let rows = if file.run().is_some() { crate::sorted::SLICE_ROWS as u64 } else { FILE_ROWS };
    file.bytes() < FILE_BYTES / width && file.stored_rows() < rows / width
}

fn tier(files: &[Arc<DataFile>]) -> Option<u32> {
    let live_bytes = files.iter().map(|file| file.bytes() as f64 * (1.0 - dead_share(file)));
    (live_bytes.sum::<f64>() as u64 / FIRST_TIER_BYTES).checked_ilog(MERGE_WIDTH as u64)
}

/// For each group, what merges as a whole: each run of sorted files, and each other small file.
fn units(state: &TableState) -> BTreeMap<Group, Vec<Files>> {
    let mut runs = BTreeMap::<_, Files>::new();
    for file in state.files.iter().filter(|file| file.run().is_some() || is_small(file)) {
        let name = file.run().unwrap_or(file.path());
        runs.entry((file.group(), name)).or_default().push(Arc::clone(file));
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    runs.into_iter().for_each(|((group, _), files)| groups.entry(group).or_default().push(files));
    groups
}

/// Files written at or before `old` are merged and rid of dead rows, however few.
pub(super) fn choose(state: &TableState, effort: Effort, old: Option<i64>) -> Choice {
    let is_old = |file: &Arc<DataFile>| old.is_some_and(|old| file.written() <= old);
    let is_forced = |file: &Arc<DataFile>| effort == Effort::Full || is_old(file);
    let mut choice = Choice::default();
    for mut units in units(state).into_values() {
        if units.iter().filter(|unit| unit.iter().all(is_forced)).count() > 1 {
            choice.is_for_age = true;
            let forced = units.extract_if(.., |unit| unit.iter().all(is_forced));
            choice.merges.push(forced.flatten().collect());
        }
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        units.into_iter().for_each(|unit| tiers.entry(tier(&unit)).or_default().push(unit));
        for (tier, units) in tiers {
            let is_cheap = effort == Effort::Worthwhile && tier <= Some(1);
            if units.len() >= if is_cheap { 2 } else { MERGE_WIDTH } {
                choice.merges.push(units.concat());
            }
        }
    }

    let merged: HashSet<_> = choice.merges.iter().flatten().map(|file| file.path()).collect();
    let others = state.files.iter().filter(|file| !merged.contains(file.path()));
    let (forced, others): (Files, Files) =
        others.filter(|file| file.dead_rows() > 0).cloned().partition(is_forced);
    choice.is_for_age = effort != Effort::Full && (choice.is_for_age || !forced.is_empty());
    choice.worn = match effort {
        // Any dead row may be the old copy of a version that has since been erased.
        Effort::Worthwhile if state.kind == Kind::Snapshot => others,
        Effort::Due { .. } if state.kind == Kind::Replacing => {
            until_mostly_live(others, state.files.iter().map(|file| file.live_rows()).sum())
        }
        Effort::Due { retired_rows } => within_budget(others, retired_rows),
        _ => others.into_iter().filter(|file| dead_share(file) >= WORN_WHEN_ASKED).collect(),
    };
    choice.worn.extend(forced);
    choice
}

/// The deadest of `files`, up to a few times the rows just retired.
fn within_budget(mut files: Files, retired_rows: u64) -> Files {
    files.retain(|file| dead_share(file) >= WORN);
    files.sort_by(|a, b| dead_share(b).total_cmp(&dead_share(a)));
    let mut spent = 0;
    files.retain(|file| {
        // The first is taken even if it is over budget, or small changes would never reclaim a large file.
        let is_taken = spent == 0
            || spent + file.stored_rows() <= retired_rows * BUDGET
            || dead_share(file) >= URGENT;
        spent += if is_taken { file.stored_rows() } else { 0 };
        is_taken
    });
    files
}

/// Enough of `files`, which hold all the table's dead rows, to bring it under its limit. They are
/// taken in order, so that neighbours in a run fill new files together.
fn until_mostly_live(mut files: Files, live_rows: u64) -> Files {
    let is_over = |dead: u64| dead as f64 >= SORTED_TABLE_WORN * (dead + live_rows) as f64;
    let mut dead: u64 = files.iter().map(|file| file.dead_rows()).sum();
    let mut step = if is_over(dead) { SORTED_STEP_ROWS } else { 0 };
    files.retain(|file| {
        let is_taken = dead_share(file) >= WORN && (is_over(dead) || step > 0);
        if is_taken {
            (dead, step) = (dead - file.dead_rows(), step.saturating_sub(file.stored_rows()));
        }
        is_taken
    });
    files
}
