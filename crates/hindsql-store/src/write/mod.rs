//! Writing batches as Parquet files.
//!
//! Each task that produces rows has its own [`FileWriter`], so encoding runs on every core and a
//! source's order survives inside each file. A writer holds its first rows back: they choose the
//! encodings, and if no more come they are pooled with its neighbours' into one file.

mod encoding;
mod staging;

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{BatchCoalescer, concat_batches, max};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
pub(crate) use staging::Staging;
use uuid::Uuid;

use crate::checksum::Seal;
use crate::log::PRIVATE_FOLDER;
use crate::sorted::{MarkWriter, SortKey};
use crate::tasks::in_parallel;
use crate::{DataFile, TableSchema, stats, types};

/// A file ends with the row group that takes it past this size. Small files let compaction work
/// in small steps.
pub(crate) const FILE_BYTES: u64 = 24 << 20;
pub(crate) const FILE_ROWS: u64 = 4 << 20;
pub(crate) const ROW_GROUP_ROWS: usize = 128 << 10;
const ROW_GROUP_BYTES: usize = 32 << 20;
/// Rows are encoded in batches of about this many, however they arrive.
pub(crate) const BATCH_ROWS: usize = 8 << 10;
/// Starts the `created_by` of a file's footer.
pub(crate) const SIGNATURE: &str = "hindsql version";
pub(crate) const FILE_NAME: [&str; 2] = ["part-", ".parquet"];

/// Files that hold one kind of row. Compaction never mixes groups.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) private: bool,
    pub(crate) is_cold: bool,
}

impl Group {
    /// Its name, which a plain table's one group lacks.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether it is hidden from queries and outside readers.
    pub fn is_private(&self) -> bool {
        self.private
    }

    /// Rows that queries and outside readers see.
    pub const fn public(name: &'static str) -> Self {
        Self { name: Some(Cow::Borrowed(name)), private: false, is_cold: false }
    }

    /// Rows that only the table's own writer sees. They may leave out columns.
    pub const fn private(name: &'static str) -> Self {
        Self { name: Some(Cow::Borrowed(name)), private: true, is_cold: false }
    }

    /// Public rows that writers seldom read back, and so store in the smallest form.
    pub const fn cold(name: &'static str) -> Self {
        Self { name: Some(Cow::Borrowed(name)), private: false, is_cold: true }
    }
}

/// The path, inside a table's folder, of a new data file.
pub(crate) fn file_path(private: bool, id: Uuid) -> String {
    let folder = if private { format!("{PRIVATE_FOLDER}/") } else { String::new() };
    format!("{folder}{}{id}{}", FILE_NAME[0], FILE_NAME[1])
}

/// Makes a transaction's writers, on any task.
#[derive(Debug, Clone)]
pub struct Writers {
    pub(crate) staging: Arc<Staging>,
    pub(crate) schema: Arc<TableSchema>,
    /// For a sorted table, its key and the run being written.
    pub(crate) sorting: Option<(Arc<SortKey>, String)>,
}

impl Writers {
    pub(crate) fn writer(&self, group: Group) -> FileWriter {
        let Self { staging, schema, sorting } = self.clone();
        FileWriter {
            staging,
            schema,
            sorting,
            group,
            pending: None,
            open: None,
            written: Vec::new(),
        }
    }

    /// Makes files of each batch, for [`Transaction::add_files`](crate::Transaction::add_files).
    /// In a sorted table its keys must ascend.
    pub async fn write_whole(
        &self,
        batches: Vec<(Group, RecordBatch)>,
    ) -> Result<Vec<Arc<DataFile>>> {
        let mut files = Vec::new();
        for (group, rows) in batches {
            let mut writer = self.writer(group);
            writer.write_all(&rows).await?;
            files.extend(writer.finish().await?);
        }
        Ok(files)
    }
}

/// Turns one task's batches into files of a transaction, which takes them with
/// [`Transaction::add`](crate::Transaction::add).
pub struct FileWriter {
    staging: Arc<Staging>,
    schema: Arc<TableSchema>,
    sorting: Option<(Arc<SortKey>, String)>,
    group: Group,
    /// Rows in logical types that are too few to encode yet.
    pending: Option<BatchCoalescer>,
    open: Option<OpenFile>,
    written: Vec<Arc<DataFile>>,
}

struct OpenFile {
    parquet: ArrowWriter<Vec<u8>>,
    stored: SchemaRef,
    marks: Option<MarkWriter>,
    rows: u64,
}

impl FileWriter {
    /// Appends rows. Columns are matched by name, and a value that does not fit its column is an
    /// error. Every batch must have the same columns.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = self.schema.conform(batch)?;
        if self.staging.is_dry {
            return Ok(());
        }
        // Only whole batches keep a sorted file's pages regular.
        let least_uncopied = if self.sorting.is_some() { BATCH_ROWS - 1 } else { BATCH_ROWS / 4 };
        // The coalescer also copies sparse text, so that a few rows do not pin whole source pages.
        let pending = self.pending.get_or_insert_with(|| {
            BatchCoalescer::new(batch.schema(), BATCH_ROWS)
                .with_biggest_coalesce_batch_size(Some(least_uncopied))
        });
        pending.push_batch(batch)?;
        self.encode_completed().await
    }

    /// [`Self::write`] for any number of rows.
    pub async fn write_all(&mut self, rows: &RecordBatch) -> Result<()> {
        for start in (0..rows.num_rows()).step_by(BATCH_ROWS) {
            self.write(&rows.slice(start, BATCH_ROWS.min(rows.num_rows() - start))).await?;
        }
        Ok(())
    }

    async fn encode_completed(&mut self) -> Result<()> {
        while let Some(batch) = self.pending.as_mut().and_then(BatchCoalescer::next_completed_batch)
        {
            self.widen_unsigned(&batch).await?;
            let mut open = match self.open.take() {
                Some(open) => open,
                None => self.start_file(&batch)?,
            };
            open.parquet.write(&in_stored_types(&batch, &open.stored)?)?;
            open.marks.as_mut().map_or(Ok(()), |marks| marks.note(&batch))?;
            open.rows += batch.num_rows() as u64;
            // Cutting between batches spares the next group a ragged start.
            let group_is_full = open.parquet.in_progress_rows() + BATCH_ROWS > ROW_GROUP_ROWS
                || open.parquet.in_progress_size() >= ROW_GROUP_BYTES;
            if group_is_full {
                open.parquet.flush()?;
            }
            let is_full =
                open.parquet.bytes_written() as u64 >= FILE_BYTES || open.rows >= FILE_ROWS;
            self.open = Some(open);
            if group_is_full && is_full {
                self.end_file().await?;
            }
        }
        Ok(())
    }

    /// Moves to the wide stored form of each `UInt64` column that has outgrown `long`.
    async fn widen_unsigned(&mut self, batch: &RecordBatch) -> Result<()> {
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let Some(values) = array.as_primitive_opt::<UInt64Type>() else { continue };
            let narrow =
                self.schema.column(field.name()).is_some_and(|c| c.stored == DataType::Int64);
            if narrow && max(values).is_some_and(|max| i64::try_from(max).is_err()) {
                self.end_file().await?;
                self.schema = Arc::new(self.schema.with_wide_unsigned(field.name()));
                self.staging.note_widened(field.name());
            }
        }
        Ok(())
    }

    fn start_file(&self, sample: &RecordBatch) -> Result<OpenFile> {
        let columns =
            sample.schema_ref().fields().iter().filter_map(|f| self.schema.column(f.name()));
        let fields =
            columns.map(|column| Field::new(&column.name, column.stored.clone(), column.nullable));
        let stored = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = ArrowWriterOptions::new()
            .with_properties(encoding::choose(
                &in_stored_types(sample, &stored)?,
                self.group.is_cold,
                self.sorting.is_some(),
            )?)
            .with_skip_arrow_metadata(true);
        // A writer that has filled one file will probably fill another.
        let buffer =
            Vec::with_capacity(self.written.last().map_or(0, |last| last.bytes() as usize * 9 / 8));
        let parquet = ArrowWriter::try_new_with_options(buffer, Arc::clone(&stored), options)?;
        let marks = self.sorting.as_ref().map(|(key, _)| MarkWriter::new(Arc::clone(key)));
        Ok(OpenFile { parquet, stored, marks: marks.transpose()?, rows: 0 })
    }

    async fn end_file(&mut self) -> Result<()> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        if let Some(marks) = open.marks {
            open.parquet.append_key_value_metadata(marks.finish()?);
        }
        let footer = open.parquet.finish()?;
        let mut bytes = std::mem::take(open.parquet.inner_mut());
        let seal = Seal::apply(&mut bytes).ok_or_else(|| internal_datafusion_err!("no footer"))?;
        let storage = self.staging.table().storage();
        let path = file_path(self.group.private, storage.ids.next_id());
        let stats = stats::collect(&self.schema, &open.stored, &footer)?;
        let file = DataFile::new(
            path.clone(),
            (bytes.len() as u64, seal),
            storage.now_millis(),
            stats,
            (&self.group, self.sorting.as_ref().map(|(_, run)| run.as_str())),
        );
        self.written
            .push(Arc::new(file.ok_or_else(|| internal_datafusion_err!("unreadable statistics"))?));
        self.staging.put(path, bytes).await
    }

    fn is_unstarted(&self) -> bool {
        self.open.is_none() && self.written.is_empty()
    }

    fn take_pending(&mut self) -> Result<Option<RecordBatch>> {
        let Some(mut pending) = self.pending.take() else { return Ok(None) };
        pending.finish_buffered_batch()?;
        let batches: Vec<_> = std::iter::from_fn(|| pending.next_completed_batch()).collect();
        Ok(Some(concat_batches(&pending.schema(), &batches)?))
    }

    async fn finish(mut self) -> Result<Vec<Arc<DataFile>>> {
        if let Some(pending) = &mut self.pending {
            pending.finish_buffered_batch()?;
        }
        self.encode_completed().await?;
        self.end_file().await?;
        Ok(self.written)
    }

    /// Ends `writers`, pooling the rows of neighbours that have too few for a file each.
    pub(crate) async fn finish_all(mut writers: Vec<Self>) -> Result<Vec<Arc<DataFile>>> {
        writers.sort_by(|a, b| a.group.cmp(&b.group));
        let mut kept: Vec<Self> = Vec::new();
        for mut writer in writers {
            match kept.last_mut() {
                Some(last) if last.group == writer.group && writer.is_unstarted() => {
                    if let Some(rows) = writer.take_pending()? {
                        last.write(&rows).await?;
                    }
                }
                _ => kept.push(writer),
            }
        }
        let files = in_parallel(kept.into_iter().map(Self::finish).collect()).await?;
        Ok(files.into_iter().flatten().collect())
    }
}

fn in_stored_types(batch: &RecordBatch, stored: &SchemaRef) -> Result<RecordBatch> {
    let arrays = stored.fields().iter().zip(batch.columns()).map(|(field, array)| {
        types::to_stored(array, field.data_type())
            .map_err(|e| e.context(format!("column {}", field.name())))
    });
    Ok(RecordBatch::try_new(Arc::clone(stored), arrays.collect::<Result<_>>()?)?)
}
