//! Compaction, done a little at a time by whoever has just written.
//!
//! Two things slow a table down, and each has its rule:
//! - **Dead rows.** Files that are at least a quarter dead are rewritten, the deadest first, up to a
//!   few times the rows that the commit retired. So the cost follows the change, not the table,
//!   and still reclaims rows as fast as they die.
//! - **Small files.** Eight small files of one group and about one size become one, so a row is
//!   rewritten a logarithmic number of times.
//!
//! It is a commit of its own that changes no row. If it loses a race it is simply dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;

use crate::write::{FILE_BYTES, FILE_ROWS};
use crate::{Commit, DataFile, Table, TableState, Transaction};

const DEAD_SHARE: f64 = 0.25;
/// A file this dead is rewritten whatever the budget.
const URGENT_DEAD_SHARE: f64 = 0.5;
/// Stored rows to rewrite for each row retired.
const BUDGET: u64 = 4;
const MERGE_WIDTH: usize = 8;
/// Files below this size are all in the first tier.
const FIRST_TIER_BYTES: u64 = 64 << 10;

/// Compacts `state` if that is due, and returns the table's state afterwards.
pub(crate) async fn run(
    table: &Table,
    state: Arc<TableState>,
    retired_rows: u64,
    workers: usize,
) -> Result<Arc<TableState>> {
    let files = choose(&state.files, retired_rows);
    if files.is_empty() {
        return Ok(state);
    }
    let mut transaction = Transaction::begin(table, Arc::clone(&state), workers);
    transaction.changes_rows = false;
    transaction.record("filesRewritten", files.len() as u64);
    let work = transaction.rewrite(files, Arc::clone(&state.schema), |_, batch| Ok(batch)).await;
    let commit = transaction.commit_after("OPTIMIZE", work.is_ok()).await;
    work?;
    Ok(match commit? {
        Commit::Done(compacted) => compacted,
        Commit::Lost => state,
    })
}

fn dead_share(file: &DataFile) -> f64 {
    file.dead_rows() as f64 / file.stored_rows().max(1) as f64
}

/// The files to rewrite, in the table's order.
fn choose(files: &[Arc<DataFile>], retired_rows: u64) -> Vec<Arc<DataFile>> {
    let mut chosen = vec![false; files.len()];

    let mut worn: Vec<_> =
        (0..files.len()).filter(|&at| dead_share(&files[at]) >= DEAD_SHARE).collect();
    worn.sort_by(|&a, &b| dead_share(&files[b]).total_cmp(&dead_share(&files[a])));
    let mut spent = 0;
    for at in worn {
        let cost = files[at].stored_rows();
        // The first is taken even if it is over budget, or small changes would never reclaim a large file.
        if spent == 0
            || spent + cost <= retired_rows * BUDGET
            || dead_share(&files[at]) >= URGENT_DEAD_SHARE
        {
            chosen[at] = true;
            spent += cost;
        }
    }

    let width = MERGE_WIDTH as u64;
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for (at, file) in files.iter().enumerate() {
        if !chosen[at]
            && file.bytes() < FILE_BYTES / width
            && file.stored_rows() < FILE_ROWS / width
        {
            let tier = (file.bytes() / FIRST_TIER_BYTES).checked_ilog(width);
            tiers.entry((file.group(), tier)).or_default().push(at);
        }
    }
    tiers
        .into_values()
        .filter(|tier| tier.len() >= MERGE_WIDTH)
        .flatten()
        .for_each(|at| chosen[at] = true);

    files
        .iter()
        .zip(chosen)
        .filter(|(_, chosen)| *chosen)
        .map(|(file, _)| Arc::clone(file))
        .collect()
}
