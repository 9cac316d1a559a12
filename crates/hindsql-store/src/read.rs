//! Reading one data file, a row group at a time, in the table's logical types.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowSelection};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;

use crate::deletion_vector::Retired;
use crate::error::damaged;
use crate::footer::Tail;
use crate::sorted::PAGE_ROWS;
use crate::tasks::map_in_parallel;
use crate::write::BATCH_ROWS;
use crate::{DataFile, Table, deletion_vector, types};

/// Where a row is stored: a position in a state's list of files, and a row of that file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    /// The file's position in [`TableState::files`](crate::TableState::files).
    pub file: u32,
    /// The row's position in the file, retired rows counted.
    pub row: u32,
}

impl From<RowId> for u64 {
    #[inline]
    fn from(id: RowId) -> Self {
        (u64::from(id.file) << 32) | u64::from(id.row)
    }
}

impl From<u64> for RowId {
    fn from(id: u64) -> Self {
        Self { file: (id >> 32) as u32, row: id as u32 }
    }
}

/// Which rows of a row group to read.
#[derive(Debug, Clone, Copy)]
pub enum Rows<'a> {
    /// Retired ones too.
    Stored,
    /// Those that the deletion vector leaves.
    Live,
    /// These positions in the file, ascending. [`FileReader::fetch`] is faster for many.
    Only(&'a [u32]),
    /// These ascending stretches of the file, retired rows too. Other pages are not read.
    Within(&'a [Range<u32>]),
}

/// A data file with its footer and deletion vector loaded.
#[derive(Debug)]
pub struct FileReader {
    table: Table,
    file: Arc<DataFile>,
    tail: Arc<Tail>,
    retired: Arc<Retired>,
    row_groups: Vec<Range<u32>>,
}

impl FileReader {
    /// Opens one file of `table`.
    pub async fn open(table: &Table, file: &Arc<DataFile>) -> Result<Self> {
        let tail = file.parsed.tail.get_or_try_init(|| Tail::read(table, file)).await?.clone();
        let mut row_groups = Vec::new();
        let mut rows = 0_u32;
        for group in tail.footer.metadata().row_groups() {
            let end = rows.saturating_add(u32::try_from(group.num_rows()).unwrap_or(u32::MAX));
            row_groups.push(std::mem::replace(&mut rows, end)..end);
        }
        if u64::from(rows) != file.stored_rows() {
            return Err(damaged(table.locate(file.path()), "its row count is not the log's"));
        }
        let retired = deletion_vector::load(table, file).await?;
        Ok(Self { table: table.clone(), file: Arc::clone(file), tail, retired, row_groups })
    }

    /// Opens several files at once.
    pub(crate) async fn open_all(
        table: &Table,
        files: Vec<Arc<DataFile>>,
    ) -> Result<Vec<Arc<Self>>> {
        const CONCURRENT_OPENS: usize = 8;
        let table = table.clone();
        let open = move |file: Arc<DataFile>| {
            let table = table.clone();
            async move { Self::open(&table, &file).await.map(Arc::new) }
        };
        map_in_parallel(files, CONCURRENT_OPENS, open).await
    }

    /// The positions that each row group covers.
    pub fn row_groups(&self) -> &[Range<u32>] {
        &self.row_groups
    }

    pub(crate) fn footer(&self) -> &ArrowReaderMetadata {
        &self.tail.footer
    }

    /// The footer with the place and bounds of every page, loaded when first wanted.
    pub(crate) async fn indexed_footer(&self) -> Result<&ArrowReaderMetadata> {
        let load = || self.tail.with_page_index(&self.table, &self.file);
        self.file.parsed.indexed_footer.get_or_try_init(load).await
    }

    pub(crate) fn file(&self) -> &DataFile {
        &self.file
    }

    pub(crate) fn damaged(&self, cause: &str) -> DataFusionError {
        damaged(self.table.locate(self.file.path()), cause)
    }

    /// The row group that holds this position.
    pub fn group_of(&self, row: u32) -> usize {
        self.row_groups.partition_point(|group| group.end <= row)
    }

    /// The stretches that can be skipped, each with its row group: pages in a sorted file, and
    /// otherwise whole row groups.
    pub(crate) fn zones(&self) -> Vec<(usize, Range<u32>)> {
        let step = if self.file.run().is_some() { PAGE_ROWS as u32 } else { u32::MAX };
        let zones = self.row_groups.iter().enumerate().flat_map(|(group, rows)| {
            let starts = rows.clone().step_by(step as usize);
            starts.map(move |start| (group, start..start.saturating_add(step).min(rows.end)))
        });
        zones.collect()
    }

    /// Whether the file was written with this column. One that it lacks reads as NULL.
    pub(crate) fn has_column(&self, name: &str) -> bool {
        self.tail.footer.schema().index_of(name).is_ok()
    }

    /// A bit for each row of the group, set if it is live; `None` if all are.
    pub(crate) fn live_mask(&self, group: usize) -> Option<BooleanBuffer> {
        self.retired.group_mask(&self.row_groups[group])
    }

    /// The same for some stretches of the group.
    pub(crate) fn live_within(&self, group: usize, ranges: &[Range<u32>]) -> Option<BooleanBuffer> {
        match ranges {
            [whole] if *whole == self.row_groups[group] => self.live_mask(group),
            _ => self.retired.live_mask(ranges),
        }
    }

    /// Drops the pairs whose second half is the position of a retired row.
    pub(crate) fn keep_live(&self, pairs: &mut Vec<(u32, u32)>) {
        if self.file.dead_rows() > 0 {
            pairs.retain(|(_, row)| !self.retired.contains(*row));
        }
    }

    /// About how much memory these columns of the whole file take once decoded.
    pub(crate) fn decoded_bytes(&self, columns: &Schema) -> usize {
        const VIEW_BYTES: usize = 16;
        let leaves = self.tail.footer.parquet_schema();
        let bytes_of = |field: &Arc<Field>| {
            let rows = self.file.stored_rows() as usize;
            if let Some(width) = field.data_type().primitive_width() {
                return rows * width.max(8);
            }
            let own = (0..leaves.num_columns())
                .filter(|&l| leaves.get_column_root(l).name() == field.name());
            let groups = self.tail.footer.metadata().row_groups();
            let chunks = own.flat_map(|leaf| groups.iter().map(move |group| group.column(leaf)));
            let bytes = chunks
                .map(|c| c.uncompressed_size() as usize + c.num_values() as usize * VIEW_BYTES);
            bytes.sum::<usize>().max(rows * VIEW_BYTES)
        };
        columns.fields().iter().map(bytes_of).sum()
    }

    /// The `rows` of one row group, which are positions in the file, ascending.
    pub async fn fetch(
        &self,
        group: usize,
        columns: &SchemaRef,
        rows: &[u32],
    ) -> Result<RecordBatch> {
        // Skipping costs by the gap, so past some density decoding everything is faster. For
        // numbers that comes soon.
        let range = &self.row_groups[group];
        let decodes_all = |column: &usize| {
            let is_number = columns.field(*column).data_type().is_primitive();
            rows.len() * if is_number { 512 } else { 16 } >= range.len()
        };
        let (whole, skipping): (Vec<_>, Vec<_>) =
            (0..columns.fields().len()).partition(decodes_all);
        let mut arrays = Vec::new();
        if !whole.is_empty() {
            let schema = Arc::new(columns.project(&whole)?);
            let (mut start, mut rest, mut parts) = (range.start, rows, Vec::new());
            for batch in self.read(group, &schema, Rows::Stored, BATCH_ROWS).await? {
                let batch = batch?;
                let end = start + batch.num_rows() as u32;
                let (own, later) = rest.split_at(rest.partition_point(|&row| row < end));
                let own = UInt32Array::from_iter_values(own.iter().map(|row| row - start));
                parts.push(take_record_batch(&batch, &own)?);
                (start, rest) = (end, later);
            }
            arrays.extend(whole.into_iter().zip(concat_batches(&schema, &parts)?.into_parts().1));
        }
        if !skipping.is_empty() {
            let schema = Arc::new(columns.project(&skipping)?);
            let parts = self
                .read(group, &schema, Rows::Only(rows), rows.len())
                .await?
                .collect::<Result<Vec<_>>>()?;
            arrays
                .extend(skipping.into_iter().zip(concat_batches(&schema, &parts)?.into_parts().1));
        }
        arrays.sort_unstable_by_key(|(column, _)| *column);
        Ok(RecordBatch::try_new(
            Arc::clone(columns),
            arrays.into_iter().map(|(_, array)| array).collect(),
        )?)
    }

    /// Fetches one row group, to be decoded as `columns` in batches of at most `batch_rows`.
    pub async fn read(
        &self,
        group: usize,
        columns: &SchemaRef,
        rows: Rows<'_>,
        batch_rows: usize,
    ) -> Result<Batches> {
        let stored = self.tail.footer.schema();
        let places: Vec<_> =
            columns.fields().iter().map(|f| stored.index_of(f.name()).ok()).collect();
        let mut roots: Vec<_> = places.iter().flatten().copied().collect();
        roots.sort_unstable();
        roots.dedup();

        let range = &self.row_groups[group];
        let select = |ranges: &mut dyn Iterator<Item = Range<u32>>| {
            let offset = |row: u32| (row - range.start) as usize;
            let ranges = ranges.map(|rows| offset(rows.start)..offset(rows.end));
            RowSelection::from_consecutive_ranges(ranges, range.len())
        };
        let (selection, skips_pages) = match rows {
            Rows::Only(rows) => (
                Some(select(&mut rows.iter().map(|&row| row..row + 1))),
                rows.len() * PAGE_ROWS < range.len(),
            ),
            Rows::Within(ranges) if ranges != std::slice::from_ref(range) => {
                (Some(select(&mut ranges.iter().cloned())), true)
            }
            _ => (None, false),
        };
        let footer = if skips_pages { self.indexed_footer().await? } else { &self.tail.footer };
        let mut decoder = ParquetPushDecoderBuilder::new_with_metadata(footer.clone())
            .with_row_groups(vec![group])
            .with_projection(ProjectionMask::roots(
                self.tail.footer.parquet_schema(),
                roots.clone(),
            ))
            .with_batch_size(batch_rows);
        if let Some(selection) = selection {
            decoder = decoder.with_row_selection(selection);
        }
        let path = self.table.locate(self.file.path());
        let mut decoder = decoder.build().map_err(|cause| damaged(&path, cause))?;
        let reader = loop {
            match decoder.try_next_reader().map_err(|cause| damaged(&path, cause))? {
                DecodeResult::NeedsData(ranges) => {
                    let data = self.tail.read_ranges((&self.table, &self.file), &ranges).await?;
                    decoder.push_ranges(ranges, data)?;
                }
                DecodeResult::Data(reader) => break Some(reader),
                DecodeResult::Finished => break None,
            }
        };
        Ok(Batches {
            reader,
            path,
            columns: Arc::clone(columns),
            sources: places.iter().map(|place| roots.binary_search(&(*place)?).ok()).collect(),
            // Decoding everything and then masking beats skipping scattered rows.
            live: if matches!(rows, Rows::Live) { self.live_mask(group) } else { None },
            decoded: 0,
        })
    }
}

/// The batches of one row group, decoded on demand from bytes already fetched.
pub struct Batches {
    reader: Option<ParquetRecordBatchReader>,
    path: object_store::path::Path,
    columns: SchemaRef,
    /// For each of `columns`, its position in what `reader` returns.
    sources: Vec<Option<usize>>,
    live: Option<BooleanBuffer>,
    decoded: usize,
}

impl Batches {
    fn finish(&mut self, mut stored: RecordBatch) -> Result<RecordBatch> {
        let decoded = stored.num_rows();
        if let Some(live) = &self.live {
            let live = BooleanArray::new(live.slice(self.decoded, decoded), None);
            stored = filter_record_batch(&stored, &live)?;
        }
        self.decoded += decoded;
        let rows = stored.num_rows();
        let arrays =
            self.columns.fields().iter().zip(&self.sources).map(|(field, source)| match source {
                Some(source) => types::from_stored(stored.column(*source), field.data_type()),
                None => Ok(new_null_array(field.data_type(), rows)),
            });
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.columns), arrays, &options)?)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let stored = self.reader.as_mut()?.next()?.map_err(DataFusionError::from);
        Some(
            stored
                .and_then(|stored| self.finish(stored))
                .map_err(|cause| damaged(&self.path, cause)),
        )
    }
}
