//! Deciding which source rows become versions, and when each starts.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::{take, take_arrays, take_record_batch};
use datafusion::error::Result;
use hindsql_store::keys::{MatchHandler, Matches, Slot};
use hindsql_store::memory::compacted;
use hindsql_store::{FileWriter, RowId};

use super::close::{End, Ending};
use super::{Change, Counts, GONE_SIDE, LIVE_SIDE, Run, TOMBSTONE_SIDE};
use crate::columns::{Opening, times, to_micros, with_columns};
use crate::ids::version_ids;
use crate::timeline::{self, Past};

/// One task's share of a run.
pub(super) struct Decider {
    run: Arc<Run>,
    pub writer: FileWriter,
    /// The open versions and tombstones that do not stay as they are.
    pub endings: Vec<Ending>,
    /// The new values of those that are overwritten.
    pub overwrites: Vec<RecordBatch>,
    /// The gone rows of keys that have returned.
    pub returned: Vec<RowId>,
    pub counts: Counts,
}

/// A source row that becomes a version.
struct Version {
    row: u32,
    /// `None` for a key never seen before.
    after: Option<(usize, Slot, Past)>,
}

impl Decider {
    pub fn new(run: Arc<Run>, writer: FileWriter) -> Self {
        Self {
            run,
            writer,
            endings: Vec::new(),
            overwrites: Vec::new(),
            returned: Vec::new(),
            counts: Counts::default(),
        }
    }

    /// For each live pair, whether the source row makes no new version.
    fn unchanged(
        &self,
        batch: &RecordBatch,
        dates: &TimestampMicrosecondArray,
        matches: &Matches,
    ) -> Result<Vec<bool>> {
        let pairs = matches.pairs(LIVE_SIDE);
        match &self.run.plan.change {
            _ if pairs.is_empty() => Ok(Vec::new()),
            Change::LaterUpdatedAt => {
                let not_later = |(&(row, _), stored): (&(u32, Slot), i64)| {
                    dates.value(row as usize) <= stored || dates.is_null(row as usize)
                };
                Ok(pairs.iter().zip(matches.stored_words(LIVE_SIDE, 0)).map(not_later).collect())
            }
            Change::DiffersIn(checks) => {
                matches.equal_values((LIVE_SIDE, 0), &checks.evaluate(batch)?)
            }
            Change::Always => Ok(vec![false; pairs.len()]),
        }
    }

    fn changed(&self, matches: &Matches, unchanged: &[bool]) -> Vec<Version> {
        let version = |(&(row, slot), _)| {
            let boundary = matches.stored_word(slot, self.run.plan.start_value);
            Version {
                row,
                after: Some((LIVE_SIDE, slot, Past { boundary, live_at_boundary: true })),
            }
        };
        let pairs = matches.pairs(LIVE_SIDE).iter().zip(unchanged);
        pairs.filter(|(_, unchanged)| !**unchanged).map(version).collect()
    }

    /// Notes the versions that stay open, and whose overwritten columns the source has changed.
    fn overwrite(
        &mut self,
        batch: &RecordBatch,
        dates: &TimestampMicrosecondArray,
        (matches, unchanged): (&Matches, &[bool]),
    ) -> Result<()> {
        let plan = &self.run.plan;
        if plan.overwritten.fields().is_empty() || unchanged.is_empty() {
            return Ok(());
        }
        let values = with_columns(&plan.overwritten, batch, &[])?;
        let is_current =
            matches.equal_values((LIVE_SIDE, plan.start_value + 1), values.columns())?;
        let is_outdated = |row: usize, slot| {
            matches!(plan.change, Change::LaterUpdatedAt)
                && dates.is_valid(row)
                && dates.value(row) < matches.stored_word(slot, 0)
        };
        let mut rows = Vec::new();
        for (at, &(row, slot)) in matches.pairs(LIVE_SIDE).iter().enumerate() {
            if unchanged[at] && !is_current[at] && !is_outdated(row as usize, slot) {
                let end = End::Overwritten(self.overwrites.len() as u32, rows.len() as u32);
                self.endings.push((matches.row_id(slot), end));
                rows.push(row);
            }
        }
        if !rows.is_empty() {
            let rows = UInt32Array::from(rows);
            self.run.admit_change(|| Ok(take_arrays(&matches.keys, &rows, None)?), rows.len())?;
            self.overwrites.push(compacted(&take_record_batch(&values, &rows)?)?);
        }
        Ok(())
    }

    fn revived(matches: &Matches) -> Result<Vec<Version>> {
        let mut versions = Vec::new();
        for &(row, slot) in matches.pairs(GONE_SIDE) {
            let (last_start, boundary) =
                (matches.stored_word(slot, 0), matches.stored_word(slot, 1));
            let past = Past {
                boundary: boundary.max(last_start),
                live_at_boundary: last_start >= boundary,
            };
            versions.push(Version { row, after: Some((GONE_SIDE, slot, past)) });
        }

        let pairs = matches.pairs(TOMBSTONE_SIDE);
        if !pairs.is_empty() {
            // A tombstone's id is made from the id of the version before it, and so tells whether
            // that version began where the tombstone does. No closed file need be opened.
            let keys = take_arrays(
                &matches.keys,
                &pairs.iter().map(|(row, _)| *row).collect::<UInt32Array>(),
                None,
            )?;
            let boundaries = matches.stored_words(TOMBSTONE_SIDE, 0);
            let ids_if_so = version_ids(&[version_ids(&keys, &boundaries)?], &boundaries)?;
            for ((&(row, slot), boundary), id) in
                pairs.iter().zip(boundaries).zip(ids_if_so.as_string_view().bytes_iter())
            {
                let past = Past { boundary, live_at_boundary: id == matches.stored_bytes(slot, 1) };
                versions.push(Version { row, after: Some((TOMBSTONE_SIDE, slot, past)) });
            }
        }
        Ok(versions)
    }

    /// The new versions that `batch` gives, if any.
    fn decide(&mut self, batch: &RecordBatch, matches: &Matches) -> Result<Option<RecordBatch>> {
        let run = Arc::clone(&self.run);
        run.check_keys(&matches.keys)?;
        let dates = run.dates(batch)?;
        let unchanged = self.unchanged(batch, &dates, matches)?;
        self.overwrite(batch, &dates, (matches, &unchanged))?;
        let mut versions = self.changed(matches, &unchanged);
        self.counts.updated += versions.len() as u64;
        self.counts.unchanged += (matches.pairs(LIVE_SIDE).len() - versions.len()) as u64;
        self.counts.inserted += (batch.num_rows() - matches.pairs(LIVE_SIDE).len()) as u64;

        let (rows, keys, dates, starts) = if matches.unmatched.len() == batch.num_rows() {
            (batch.clone(), matches.keys.clone(), Arc::new(dates) as ArrayRef, None)
        } else {
            versions.extend(Self::revived(matches)?);
            versions.extend(matches.unmatched.iter().map(|&row| Version { row, after: None }));
            if versions.is_empty() {
                return Ok(None);
            }
            versions.sort_by_key(|version| version.row);
            let starts = versions
                .iter()
                .map(|v| self.start(v, dates.value(v.row as usize), matches))
                .collect();
            let chosen: UInt32Array = versions.iter().map(|version| version.row).collect();
            let dates = take(&dates, &chosen, None)?;
            (
                take_record_batch(batch, &chosen)?,
                take_arrays(&matches.keys, &chosen, None)?,
                dates,
                Some(times(starts)),
            )
        };
        run.check_dated(&keys, &dates)?;

        let valid_from = starts.unwrap_or_else(|| Arc::clone(&dates));
        let starts = to_micros(&valid_from)?;
        run.admit(|| Ok(keys.clone()), starts.values())?;
        let opening = Opening {
            ids: version_ids(&keys, starts.values())?,
            updated_at: dates,
            valid_from,
            is_deleted: false,
        };
        run.plan.meta.open(&run.plan.schema, &rows, opening).map(Some)
    }

    /// When `version` starts, noting that the row before it ends then.
    fn start(&mut self, version: &Version, date: i64, matches: &Matches) -> i64 {
        let Some((side, slot, past)) = version.after else { return date };
        let start = if self.run.plan.options.keep_backdated {
            date
        } else {
            timeline::start(date, self.run.at, past)
        };
        match side {
            GONE_SIDE => self.returned.push(matches.row_id(slot)),
            _ => self.endings.push((matches.row_id(slot), End::Superseded(start))),
        }
        start
    }
}

impl MatchHandler for Decider {
    async fn handle(&mut self, batch: &RecordBatch, matches: &Matches<'_>) -> Result<()> {
        match self.decide(batch, matches)? {
            Some(versions) => self.writer.write(&versions).await,
            None => Ok(()),
        }
    }
}
