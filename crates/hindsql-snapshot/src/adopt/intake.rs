//! Checking each key of an adopted history, and writing its rows as mended.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, ArrayRef, RecordBatch, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{is_not_null, take_arrays, take_record_batch};
use datafusion::common::exec_err;
use datafusion::error::Result;
use hindsql_store::keys::{Comparable, Grouped};
use hindsql_store::{FileWriter, Transaction};

use super::layout::Layout;
use super::report::Finding;
use crate::columns::{column, gone_columns, times, to_micros, with_columns};
use crate::ids::{time_text, version_ids};
use crate::mend::{Damage, Span, mend};
use crate::{CLOSED, GONE, OPEN, TOMBSTONES};

const BATCH_ROWS: usize = 8192;
/// An end further ahead than this, at which nothing starts, stands for "never".
const FAR_MICROS: i64 = 3653 * 86_400_000_000;

/// All the rows of some keys.
pub(super) struct Part {
    layout: Arc<Layout>,
    pub rows: Grouped,
    starts: TimestampMicrosecondArray,
    updates: TimestampMicrosecondArray,
    ends: Vec<Option<i64>>,
    tombstones: Vec<bool>,
    /// Set where a row has its key; and where it has the id and update time that others have.
    keyed: Option<NullBuffer>,
    complete: Option<NullBuffer>,
    far: i64,
    values: OnceLock<Option<Comparable>>,
}

impl Part {
    pub fn new(layout: Arc<Layout>, rows: Grouped, now: i64) -> Result<Self> {
        let (meta, batch) = (&layout.meta, &rows.rows);
        let nulls = |name: &String| {
            batch.column_by_name(name).filter(|_| layout.has(name)).and_then(|c| c.logical_nulls())
        };
        Ok(Self {
            starts: to_micros(column(batch, &meta.names.valid_from)?)?,
            updates: to_micros(column(batch, &meta.names.updated_at)?)?,
            ends: meta.ends_in(batch)?,
            tombstones: meta.tombstones_in(batch),
            keyed: if let [key] = &rows.keys[..] { key.logical_nulls() } else { None },
            complete: NullBuffer::union(
                nulls(&meta.names.id).as_ref(),
                nulls(&meta.names.updated_at).as_ref(),
            ),
            far: now.saturating_add(FAR_MICROS).min(meta.open_end.unwrap_or(i64::MAX)),
            values: OnceLock::new(),
            layout,
            rows,
        })
    }

    fn order(&self, a: u32, b: u32) -> Ordering {
        match self.values.get_or_init(|| Comparable::new(self.rows.rows.columns()).ok()) {
            Some(values) => values.order(a as usize, values, b as usize),
            None => a.cmp(&b),
        }
    }

    /// The interval that a row claims, if it can be placed at all.
    fn span(&self, row: u32, note: &mut impl FnMut(u32, Damage)) -> Option<Span> {
        let at = row as usize;
        let lacks =
            |present: &Option<NullBuffer>| present.as_ref().is_some_and(|bits| bits.is_null(at));
        let time = |times: &TimestampMicrosecondArray| times.is_valid(at).then(|| times.value(at));
        if lacks(&self.keyed) {
            note(row, Damage::NullKey);
            return None;
        }
        let from = time(&self.starts).or_else(|| {
            note(row, Damage::NoStart);
            time(&self.updates).or(self.ends[at].filter(|&end| end < self.far))
        })?;
        lacks(&self.complete).then(|| note(row, Damage::Incomplete));
        Some(Span { row, from, to: self.ends[at], is_tombstone: self.tombstones[at] })
    }

    /// Fills `spans` with the sound timeline of `key`, and adds what was wrong to `findings`.
    fn examine(
        &self,
        key: usize,
        spans: &mut Vec<Span>,
        findings: &mut Vec<Finding>,
    ) -> Result<()> {
        let first = findings.len();
        let mut note = |row, damage| findings.push(Finding { row, damage, mended: None });
        spans.clear();
        spans.extend(self.rows.rows_of(key).iter().filter_map(|&row| self.span(row, &mut note)));
        let last_start = spans.iter().map(|span| span.from).max();
        if let Some((start, never)) =
            last_start.zip(self.layout.meta.open_end).filter(|(a, b)| a >= b)
        {
            return exec_err!(
                "a version in the history ({}) starts at {}, which is not before dbt_valid_to_current, {}",
                self.layout
                    .options
                    .some_keys(&self.rows.keys, spans.iter().map(|span| span.row as usize)),
                time_text(start),
                time_text(never)
            );
        }
        for span in
            spans.iter_mut().filter(|span| span.to >= Some(self.far) && span.to > last_start)
        {
            span.to = None;
            note(span.row, Damage::FarEnd);
        }
        mend(spans, |a, b| self.order(a, b), note);

        let own = &mut findings[first..];
        if !own.is_empty() {
            own.sort_by_key(|finding| (finding.row, finding.damage));
            for span in &*spans {
                let first = own.partition_point(|finding| finding.row < span.row);
                let same = own[first..].iter_mut().take_while(|finding| finding.row == span.row);
                same.for_each(|finding| finding.mended = Some(*span));
            }
        }
        Ok(())
    }

    /// The rows of `spans`, each of which comes with the start of the one before it.
    fn rows_of(&self, spans: &[(Span, i64)]) -> Result<RecordBatch> {
        let Layout { meta, schema, .. } = &*self.layout;
        let chosen: UInt32Array = spans.iter().map(|(span, _)| span.row).collect();
        let rows = take_record_batch(&self.rows.rows, &chosen)?;
        let starts: Vec<_> = spans.iter().map(|(span, _)| span.from).collect();
        let filled = |given: &ArrayRef, made: ArrayRef| zip(&is_not_null(given)?, given, &made);
        let mut ids = Arc::clone(column(&rows, &meta.names.id)?);
        if ids.null_count() > 0 {
            let keys = take_arrays(&self.rows.keys, &chosen, None)?;
            let before: Vec<_> = spans.iter().map(|(_, before)| *before).collect();
            let is_tombstone = spans.iter().map(|(span, _)| Some(span.is_tombstone)).collect();
            let of_tombstones = version_ids(&[version_ids(&keys, &before)?], &starts)?;
            ids = filled(&ids, zip(&is_tombstone, &of_tombstones, &version_ids(&keys, &starts)?)?)?;
        }
        let (starts, names) = (times(starts), &meta.names);
        let given = [
            (&names.id, ids),
            (&names.updated_at, filled(column(&rows, &names.updated_at)?, Arc::clone(&starts))?),
            (&names.valid_from, starts),
            (&names.valid_to, meta.ends(spans.iter().map(|(span, _)| span.to))),
        ];
        with_columns(schema.arrow(), &rows, &given)
    }
}

/// One task's writers, of open, tombstone, closed and gone rows, each with the rows that wait for it.
pub(super) struct Intake {
    outputs: [(FileWriter, Vec<(Span, i64)>); 4],
    /// The last time at which a version starts or ends.
    pub latest: Option<i64>,
}

impl Intake {
    const CLOSED: usize = 2;
    const GONE: usize = 3;

    pub fn new(transaction: &Transaction) -> Self {
        let output = |group| (transaction.writer(group), Vec::new());
        Self { outputs: [OPEN, TOMBSTONES, CLOSED, GONE].map(output), latest: None }
    }

    pub async fn take(
        mut self,
        part: Arc<Part>,
        keys: Range<usize>,
    ) -> Result<(Self, Vec<Finding>)> {
        let (mut spans, mut findings) = (Vec::new(), Vec::new());
        for key in keys {
            part.examine(key, &mut spans, &mut findings)?;
            let Some(&last) = spans.last() else { continue };
            let mut before = spans[0].from;
            for span in &spans {
                let output = span.to.map_or(usize::from(span.is_tombstone), |_| Self::CLOSED);
                self.outputs[output].1.push((*span, std::mem::replace(&mut before, span.from)));
            }
            self.outputs[Self::GONE].1.extend(last.to.map(|_| (last, before)));
            self.latest = self.latest.max(last.to.or(Some(last.from)));
            if self.outputs.iter().any(|(_, waiting)| waiting.len() >= BATCH_ROWS) {
                self.write(&part, BATCH_ROWS).await?;
            }
        }
        self.write(&part, 1).await?;
        Ok((self, findings))
    }

    /// Writes the lists that hold at least so many rows.
    async fn write(&mut self, part: &Part, least: usize) -> Result<()> {
        let Layout { meta, schema, key, .. } = &*part.layout;
        for (output, (writer, waiting)) in self.outputs.iter_mut().enumerate() {
            if waiting.len() >= least {
                let mut rows = part.rows_of(&std::mem::take(waiting))?;
                if output == Self::GONE {
                    rows =
                        with_columns(&gone_columns(schema, key.inputs(), &meta.names), &rows, &[])?;
                }
                writer.write_all(&rows).await?;
            }
        }
        Ok(())
    }

    pub fn into_writers(self) -> [FileWriter; 4] {
        self.outputs.map(|(writer, _)| writer)
    }
}
