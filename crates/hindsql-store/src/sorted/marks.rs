//! A sorted file's marks in its footer: a CRC-32 and an Arrow IPC stream of the keys, in Z85.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::MetadataVersion;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::error::Result;
use parquet::file::metadata::KeyValue;

use super::{PAGE_ROWS, SortKey};
use crate::types::cast_exactly;
use crate::{FileReader, memory};

const FOOTER_KEY: &str = "hindsql.marks";

/// Collects the marks of one file as it is written.
pub(crate) struct MarkWriter {
    key: Arc<SortKey>,
    schema: SchemaRef,
    firsts: Vec<RecordBatch>,
    last: Option<RecordBatch>,
}

impl MarkWriter {
    pub fn new(key: Arc<SortKey>) -> Result<Self> {
        let schema = Arc::new(Schema::new(key.key.outputs()?));
        Ok(Self { key, schema, firsts: Vec::new(), last: None })
    }

    /// Takes the file's next rows, which start a page.
    pub fn note(&mut self, rows: &RecordBatch) -> Result<()> {
        let count = rows.num_rows() as u32;
        let marked: UInt32Array = (0..count).step_by(PAGE_ROWS).chain([count - 1]).collect();
        let marks = self.key.key.evaluate(&take_record_batch(rows, &marked)?)?;
        let marks = RecordBatch::try_new(Arc::clone(&self.schema), marks)?;
        self.firsts.push(marks.slice(0, marked.len() - 1));
        self.last = Some(marks.slice(marked.len() - 1, 1));
        Ok(())
    }

    pub fn finish(self) -> Result<KeyValue> {
        let marks = concat_batches(&self.schema, self.firsts.iter().chain(&self.last))?;
        let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let mut stream = StreamWriter::try_new_with_options(Vec::new(), &self.schema, options)?;
        stream.write(&memory::compacted(&marks)?)?;
        let stream = stream.into_inner()?;
        let bytes = [&crc32fast::hash(&stream).to_be_bytes()[..], &stream].concat();
        Ok(KeyValue::new(FOOTER_KEY.to_owned(), z85::encode(bytes)))
    }
}

/// The parts of a file's marks, if it has the right number and they are whole.
pub(super) fn read(key: &SortKey, file: &FileReader) -> Option<Vec<ArrayRef>> {
    let entries = file.footer().metadata().file_metadata().key_value_metadata()?;
    let text = entries.iter().find(|entry| entry.key == FOOTER_KEY)?.value.as_ref()?;
    let bytes = z85::decode(text).ok()?;
    let (checksum, stream) = bytes.split_first_chunk()?;
    if crc32fast::hash(stream) != u32::from_be_bytes(*checksum) {
        return None;
    }
    let marks = StreamReader::try_new(stream, None).ok()?.next()?.ok()?;
    let (fields, pages) =
        (key.key.outputs().ok()?, file.file().stored_rows().div_ceil(PAGE_ROWS as u64));
    if marks.num_columns() != fields.len() || marks.num_rows() as u64 != pages + 1 {
        return None;
    }
    let typed = marks.columns().iter().zip(fields);
    typed.map(|(part, field)| cast_exactly(part, field.data_type()).ok()).collect()
}
