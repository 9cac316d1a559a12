//! A snapshot's own rules, for `CHECK TABLE`.

use datafusion::common::exec_err;
use datafusion::error::Result;
use hindsql_store::{DataFile, Planner};

use crate::columns::{column, to_micros};
use crate::mend::{Span, mend};
use crate::{GONE, OPEN, Snapshot, TOMBSTONES};

impl Snapshot {
    /// Fails if the history is unsound, or if a run would find a key's end in two places.
    pub async fn check(&self, planner: &dyn Planner) -> Result<()> {
        let (key, state) = (self.derived_key(planner)?, self.rows.state());
        let holds_ends = |file: &DataFile| [OPEN, TOMBSTONES, GONE].contains(&file.group());
        self.rows
            .table()
            .check_distinct((state, &key), holds_ends, &planner.session().task_ctx())
            .await?;
        if self.options.keep_backdated {
            return Ok(());
        }
        let (all, mut spans) = (self.intervals_by(planner, &key).await?, Vec::new());
        while let Some(versions) = all.next().await? {
            let starts = to_micros(column(&versions.rows, &self.options.meta.valid_from)?)?;
            let ends = self.meta().ends_in(&versions.rows)?;
            let span = |&row: &u32| Span {
                row,
                from: starts.value(row as usize),
                to: ends[row as usize],
                is_tombstone: false,
            };
            for key in 0..versions.key_count() {
                let mut found = None;
                spans.clear();
                spans.extend(versions.rows_of(key).iter().map(span));
                mend(
                    &mut spans,
                    |a, b| a.cmp(&b),
                    |row, damage| found = Some((row as usize, damage)),
                );
                if let Some((row, damage)) = found {
                    let key = self.options.some_keys(&versions.keys, [row].into_iter());
                    return exec_err!("its history is unsound: {} ({key})", damage.name());
                }
            }
        }
        Ok(())
    }
}
