//! One partition of a scan, at work: from file to row group to batch.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, BooleanArray, RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};

use super::exec::Slice;
use super::{DynamicPruner, Filter, Pruner, Reading};
use crate::read::Batches;
use crate::sorted::PAGE_ROWS;
use crate::{FileReader, RowId, Rows};

const PROBED_ROWS: usize = 4 * PAGE_ROWS;
/// Matches are rare if no more than one row in this many is one.
const RARE: usize = 1024;

pub(super) struct Cursor {
    reading: Arc<Reading>,
    slices: std::vec::IntoIter<Slice>,
    dynamic: Option<DynamicPruner>,
    batch_rows: usize,
    /// Whether matches are rare, as far as the filter or the last row group tells.
    are_rare: bool,
    file: Option<OpenFile>,
    group: Option<OpenGroup>,
    row_groups_read: Count,
    row_groups_pruned: Count,
    rows_decoded: Count,
}

struct OpenFile {
    position: u32,
    reader: FileReader,
    groups: Range<usize>,
    zones: Vec<(usize, Range<u32>)>,
    may_match: Vec<bool>,
    /// The generation of the dynamic filters that `may_match` has heard from.
    generation: Option<u64>,
}

struct OpenGroup {
    batches: Batches,
    live: Option<BooleanBuffer>,
    ids: Option<UInt64Array>,
    decoded: usize,
}

impl OpenFile {
    async fn prune(&mut self, pruner: Option<&Pruner>) -> Result<()> {
        if let Some(pruner) = pruner {
            let verdicts = pruner.zones(&self.reader, &self.zones).await?;
            self.may_match.iter_mut().zip(verdicts).for_each(|(so_far, now)| *so_far &= now);
        }
        Ok(())
    }

    /// The rows of `group` that may match.
    fn ranges(&self, group: usize) -> Vec<Range<u32>> {
        let mut ranges: Vec<Range<u32>> = Vec::new();
        let zones = self.zones.iter().zip(&self.may_match);
        for ((_, rows), _) in zones.filter(|((own, _), may_match)| *own == group && **may_match) {
            match ranges.last_mut() {
                Some(last) if last.end == rows.start => last.end = rows.end,
                _ => ranges.push(rows.clone()),
            }
        }
        ranges
    }
}

impl Cursor {
    pub fn new(
        (reading, slices): (Arc<Reading>, Vec<Slice>),
        dynamic: Option<Arc<dyn PhysicalExpr>>,
        batch_rows: usize,
        (metrics, partition): (&ExecutionPlanMetricsSet, usize),
    ) -> Self {
        let counter = |name| MetricBuilder::new(metrics).counter(name, partition);
        Self {
            slices: slices.into_iter(),
            dynamic: dynamic.map(|filter| DynamicPruner::new(filter, Arc::clone(&reading.output))),
            are_rare: reading.filter.as_ref().is_some_and(Filter::has_equality),
            reading,
            batch_rows,
            file: None,
            group: None,
            row_groups_read: counter("row_groups_read"),
            row_groups_pruned: counter("row_groups_pruned"),
            rows_decoded: counter("rows_decoded"),
        }
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(group) = &mut self.group {
                match group.batches.next().transpose()? {
                    Some(stored) => match group.select(&self.reading, stored)? {
                        rows if rows.num_rows() > 0 => {
                            if self.reading.is_lookup {
                                (self.group, self.file, self.slices) = Default::default();
                            }
                            return Ok(Some(rows));
                        }
                        _ => {}
                    },
                    None => self.group = None,
                }
                continue;
            }
            // A selective filter could otherwise hold the thread for the whole scan.
            if !self.reading.is_lookup {
                crate::tasks::give_way().await;
            }
            if let Some(group) = self.file.as_mut().and_then(|file| file.groups.next()) {
                self.open_group(group).await?;
            } else if let Some(slice) = self.slices.next() {
                self.open_file(slice).await?;
            } else {
                return Ok(None);
            }
        }
    }

    async fn open_file(&mut self, slice: Slice) -> Result<()> {
        let source = &self.reading.source;
        let file = &source.state.files[slice.file as usize];
        let dynamic = self.dynamic.as_mut().and_then(DynamicPruner::current);
        if dynamic.is_some_and(|pruner| pruner.files(&[file]) == [false]) {
            return Ok(());
        }
        let reader = FileReader::open(&source.table, file).await?;
        let started_before =
            |row| reader.row_groups().partition_point(|g| u64::from(g.start) < row);
        let groups = started_before(slice.rows.start)..started_before(slice.rows.end);
        let zones = reader.zones();
        let may_match = vec![true; zones.len()];
        let mut file =
            OpenFile { position: slice.file, reader, groups, zones, may_match, generation: None };
        file.prune(self.reading.pruner.as_ref()).await?;
        self.file = Some(file);
        Ok(())
    }

    async fn open_group(&mut self, group: usize) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        if let Some(dynamic) = &mut self.dynamic {
            let pruner = dynamic.current().cloned();
            if std::mem::replace(&mut file.generation, dynamic.generation()) != dynamic.generation()
            {
                file.prune(pruner.as_ref()).await?;
            }
        }
        let mut ranges = file.ranges(group);
        if ranges.is_empty() {
            self.row_groups_pruned.add(1);
            return Ok(());
        }
        self.row_groups_read.add(1);
        let (reading, reader) = (&self.reading, &file.reader);
        let live_within = |ranges: &[_]| {
            reader.live_within(group, ranges).filter(|_| !reading.source.with_retired)
        };
        let rows = ranges.iter().map(Range::len).sum();
        self.rows_decoded.add(rows);
        // A lookup leaves a page in each run, or a whole row group, and wants one row of it. So the
        // filter's columns are read first, and the others only where it passes.
        let has_others =
            |filter: &&Filter| filter.columns.fields().len() < reading.stored.fields().len();
        if let Some(filter) = reading
            .filter
            .as_ref()
            .filter(has_others)
            .filter(|_| self.are_rare || rows <= PROBED_ROWS)
        {
            let tested =
                reader.read(group, &filter.columns, Rows::Within(&ranges), rows).await?.next();
            let Some(tested) = tested.transpose()? else { return Ok(()) };
            let passes = filter.passes(&tested, live_within(&ranges))?;
            self.are_rare = passes.count_set_bits() * RARE <= rows;
            ranges = narrowed(&ranges, &passes, self.are_rare);
            if ranges.is_empty() {
                return Ok(());
            }
        }
        let id = |row| u64::from(RowId { file: file.position, row });
        let ids = || UInt64Array::from_iter_values(ranges.iter().cloned().flatten().map(id));
        self.group = Some(OpenGroup {
            batches: reader
                .read(group, &reading.stored, Rows::Within(&ranges), self.batch_rows)
                .await?,
            live: live_within(&ranges),
            ids: reading.sources.contains(&None).then(ids),
            decoded: 0,
        });
        Ok(())
    }
}

/// The parts of `ranges` that pass, `exactly` or else each from its first such row to its last. `passes`
/// has a bit for each row.
fn narrowed(ranges: &[Range<u32>], passes: &BooleanBuffer, exactly: bool) -> Vec<Range<u32>> {
    let (mut offset, mut parts) = (0, Vec::new());
    for range in ranges {
        let own = passes.slice(offset, range.len());
        offset += range.len();
        let runs =
            own.set_slices().map(|(from, to)| range.start + from as u32..range.start + to as u32);
        match exactly {
            true => parts.extend(runs),
            false => parts.extend(runs.reduce(|first, last| first.start..last.end)),
        }
    }
    parts
}

impl OpenGroup {
    /// The output columns of the rows that are live and pass the filter, copied once.
    fn select(&mut self, reading: &Reading, stored: RecordBatch) -> Result<RecordBatch> {
        let (first, rows) = (self.decoded, stored.num_rows());
        self.decoded += rows;
        let mut wanted = self.live.as_ref().map(|live| live.slice(first, rows));
        if let Some(filter) = &reading.filter {
            wanted = Some(filter.passes(&stored, wanted)?);
        }
        let column = |source: &Option<usize>| match source {
            Some(source) => Some(Arc::clone(stored.column(*source))),
            None => self.ids.as_ref().map(|ids| Array::slice(ids, first, rows)),
        };
        let output = RecordBatch::try_new_with_options(
            Arc::clone(&reading.output),
            reading.sources.iter().filter_map(column).collect(),
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        Ok(match wanted {
            Some(wanted) => filter_record_batch(&output, &BooleanArray::new(wanted, None))?,
            None => output,
        })
    }
}
