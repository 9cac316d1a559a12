//! Compaction, done a little at a time by whoever has just written.
//!
//! Two things slow a table down, and each has its rule:
//! - **Dead rows.** Files that are at least a quarter dead are rewritten. A sorted table waits until
//!   30% of all its rows are dead, and then does enough to get back under that. Others do up to a
//!   few times the rows that the commit retired. Either way the cost follows the change, not the
//!   table, and rows are reclaimed as fast as they die.
//! - **Many files.** Eight sorted runs, or eight small files, of one group and about one size
//!   become one, so a row is rewritten a logarithmic number of times.
//!
//! It is a commit of its own that changes no row. If it loses a race it is simply dropped.

mod choice;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;

use crate::{Commit, DataFile, Kind, Transaction};

const MERGE_AGE: &str = "hindsql.mergeAge";
/// The operation that the log records for a compaction.
pub const OPTIMIZE: &str = "OPTIMIZE";

/// How much to compact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// What is due after a write.
    Due {
        /// The rows that it retired.
        retired_rows: u64,
    },
    /// Whatever is cheap or well worn; in a snapshot, every file with a dead row.
    Worthwhile,
    /// Until no row is dead and each group is one run.
    Full,
}

/// The property by which files that are this many seconds old are merged and rid of their dead
/// rows, however little that gains. Zero turns it off.
pub fn merge_age_property(seconds: u64) -> (&'static str, serde_json::Value) {
    (MERGE_AGE, seconds.into())
}

impl Transaction {
    /// Rewrites the files that `effort` calls for. The transaction must change no row.
    pub async fn compact(&mut self, effort: Effort) -> Result<()> {
        self.changes_rows = false;
        let age = self.state.property::<u64>(MERGE_AGE)?.filter(|&seconds| seconds > 0);
        let now = self.table().storage().now_millis();
        let old = age.map(|seconds| now.saturating_sub_unsigned(seconds.saturating_mul(1000)));
        let choice = choice::choose(&self.state, effort, old);
        self.describe(
            "reason",
            match effort {
                _ if choice.is_for_age => "age",
                Effort::Due { .. } if choice.worn.is_empty() => "many files",
                Effort::Due { .. } => "dead rows",
                Effort::Worthwhile => "OPTIMIZE",
                Effort::Full => "OPTIMIZE FINAL",
            },
        );

        let schema = Arc::clone(&self.state.schema);
        if self.state.kind != Kind::Replacing {
            let chosen: HashSet<_> = choice
                .merges
                .iter()
                .flatten()
                .chain(&choice.worn)
                .map(|file| file.path())
                .collect();
            let files = self.state.files.iter().filter(|file| chosen.contains(file.path()));
            return self.rewrite(files.cloned().collect(), schema, |_, batch| Ok(batch)).await;
        }
        for files in choice.merges {
            let (group, run) = (files[0].group(), self.table().storage().ids.next_id());
            self.run = run.simple().to_string();
            let is_sound = |file: &DataFile| file.dead_rows() == 0 && !choice::is_small(file);
            let route = move |rows| Ok(vec![(group.clone(), rows)]);
            self.merge((files, schema.arrow()), is_sound, route).await?;
        }
        self.rewrite_within_runs(&choice.worn, schema.arrow(), |_, batch| Ok(batch)).await
    }

    /// Compacts if that is due, and returns the commit, which may be of nothing.
    pub(crate) async fn commit_compaction(mut self, retired_rows: u64) -> Result<Commit> {
        let work = self.compact(Effort::Due { retired_rows }).await;
        let commit = self.commit_after(OPTIMIZE, work.is_ok()).await;
        work.and(commit)
    }
}
