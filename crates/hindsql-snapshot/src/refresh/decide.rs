//! Deciding which source rows become versions, and when each starts.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::{take, take_arrays, take_record_batch};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use hindsql_store::keys::{MatchHandler, Matches, Slot};
use hindsql_store::{FileWriter, RowId};

use super::{Change, Counts, GONE_SIDE, LIVE_SIDE, Run, TOMBSTONE_SIDE};
use crate::columns::{Opening, times, to_micros};
use crate::ids::version_ids;
use crate::timeline::{self, Past};

/// One task's share of a run.
pub(super) struct Decider {
    run: Arc<Run>,
    pub writer: FileWriter,
    /// The open versions and tombstones that a new version ends, and when.
    pub superseded: Vec<(RowId, i64)>,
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
            superseded: Vec::new(),
            returned: Vec::new(),
            counts: Counts::default(),
        }
    }

    /// Each row's time by rule 1.
    fn dates(&self, batch: &RecordBatch) -> Result<TimestampMicrosecondArray> {
        let (Some(updated_at), Some(name)) =
            (&self.run.plan.updated_at, &self.run.plan.options.updated_at)
        else {
            return Ok(TimestampMicrosecondArray::from_value(self.run.at, batch.num_rows()));
        };
        to_micros(&updated_at.evaluate(batch)?[0]).map_err(|cause| {
            exec_datafusion_err!("updated_at ({name}) holds something that is no time: {}; correct it, or convert it in the query", cause.message())
        })
    }

    fn changed(
        &self,
        batch: &RecordBatch,
        dates: &TimestampMicrosecondArray,
        matches: &Matches,
    ) -> Result<Vec<Version>> {
        let pairs = matches.pairs(LIVE_SIDE);
        let (unchanged, compared) = match &self.run.plan.change {
            _ if pairs.is_empty() => return Ok(Vec::new()),
            Change::LaterUpdatedAt => {
                let not_later = |(&(row, _), stored): (&(u32, Slot), i64)| {
                    dates.value(row as usize) <= stored || dates.is_null(row as usize)
                };
                (pairs.iter().zip(matches.stored_words(LIVE_SIDE, 0)).map(not_later).collect(), 1)
            }
            Change::DiffersIn(checks) => {
                let checked = checks.evaluate(batch)?;
                (matches.equal_values(LIVE_SIDE, &checked)?, checked.len())
            }
            Change::Always => (vec![false; pairs.len()], 0),
        };
        let version = |(&(row, slot), _)| {
            let past =
                Past { boundary: matches.stored_word(slot, compared), live_at_boundary: true };
            Version { row, after: Some((LIVE_SIDE, slot, past)) }
        };
        Ok(pairs.iter().zip(unchanged).filter(|(_, unchanged)| !unchanged).map(version).collect())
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
        if matches!(&matches.keys[..], [key] if key.logical_null_count() > 0) {
            return exec_err!(
                "unique_key ({}) is NULL in some source rows; leave them out of the query, or give them a key",
                run.plan.key_name()
            );
        }
        let dates = self.dates(batch)?;
        let mut versions = self.changed(batch, &dates, matches)?;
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
        if let Some(nulls) = dates.nulls().filter(|nulls| nulls.null_count() > 0) {
            return exec_err!(
                "updated_at ({}) is NULL for {}, so the version cannot be dated; fill it in the query, for instance with coalesce",
                run.plan.options.updated_at.as_deref().unwrap_or_default(),
                run.some_keys(&keys, (0..nulls.len()).filter(|&row| nulls.is_null(row)))
            );
        }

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
            _ => self.superseded.push((matches.row_id(slot), start)),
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
