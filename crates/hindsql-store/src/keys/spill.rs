//! Splitting rows into files by the hash of their key, so that each part fits in memory.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{BatchCoalescer, cast, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::Comparable;
use super::comparable::mix;
use crate::memory::used_bytes;

/// Each part holds a buffer while it is written.
pub(super) const MAX_PARTS: usize = 256;

/// Appends a batch to one part's file, or with `None` ends the file. A closure, because DataFusion
/// does not export the file's type.
type PartFile = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

/// Rows on disk in a fixed number of parts. Equal keys are in the same part. Tasks may add rows at
/// once; a part can then be read once, and its file goes when that ends.
pub(super) struct Spill {
    manager: SpillManager,
    schema: SchemaRef,
    parts: Vec<Mutex<Option<PartFile>>>,
}

fn in_types(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type()));
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?)?)
}

impl Spill {
    pub fn new(
        runtime: &Arc<RuntimeEnv>,
        metrics: &SpillMetrics,
        schema: SchemaRef,
        parts: usize,
    ) -> Result<Self> {
        // A view takes 16 bytes beside its text, and each would be validated on its own.
        let packed = schema.fields().iter().map(|field| match field.data_type() {
            DataType::Utf8View => Field::clone(field).with_data_type(DataType::Utf8),
            _ => Field::clone(field),
        });
        let packed = Arc::new(Schema::new(packed.collect::<Vec<_>>()));
        let manager = SpillManager::new(Arc::clone(runtime), metrics.clone(), packed);
        let part = |_| {
            let mut file = manager.create_in_progress_file("key matching")?;
            let file: PartFile = Box::new(move |batch| match batch {
                Some(batch) => file.append_batch(batch).map(|_| None),
                None => file.finish(),
            });
            Ok(Mutex::new(Some(file)))
        };
        Ok(Self { parts: (0..parts).map(part).collect::<Result<_>>()?, manager, schema })
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// Adds `rows`, whose keys are `keys`.
    pub fn push(&self, keys: &[ArrayRef], rows: &RecordBatch) -> Result<()> {
        // Packed text is placed by 31-bit offsets.
        let is_huge =
            rows.columns().iter().any(|column| used_bytes(std::slice::from_ref(column)) > 1 << 30);
        let most_rows = if is_huge { 1 } else { usize::MAX };
        let mut members = vec![Vec::new(); self.parts.len()];
        for (row, hash) in (0_u32..).zip(Comparable::new(keys)?.hashes()) {
            // Mixed again, so that a part's keys still spread over the whole of its index.
            members[(mix(self.parts.len() as u64, hash) % self.parts.len() as u64) as usize]
                .push(row);
        }
        for (part, members) in
            self.parts.iter().zip(members).filter(|(_, members)| !members.is_empty())
        {
            for members in members.chunks(most_rows) {
                let rows = take_record_batch(rows, &UInt32Array::from(members.to_vec()))?;
                let rows = in_types(&rows, self.manager.schema())?;
                if let Some(file) = part.lock().as_mut() {
                    file(Some(&rows))?;
                }
            }
        }
        Ok(())
    }

    /// The rows of one part, in batches of `batch_rows`.
    pub fn read(
        &self,
        part: usize,
        batch_rows: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let file = self.parts[part].lock().take().map(|mut file| file(None)).transpose()?;
        let Some(file) = file.flatten() else { return Ok(stream::empty().boxed()) };
        let (schema, pieces) =
            (Arc::clone(&self.schema), self.manager.read_spill_as_stream_unbuffered(file, None)?);
        let pieces = pieces.map(move |piece| in_types(&piece?, &schema)).fuse();
        let batches = BatchCoalescer::new(Arc::clone(&self.schema), batch_rows);
        let next = stream::try_unfold((pieces, batches), |(mut pieces, mut batches)| async move {
            while !batches.has_completed_batch() {
                let Some(piece) = pieces.try_next().await? else {
                    batches.finish_buffered_batch()?;
                    break;
                };
                batches.push_batch(piece)?;
            }
            Ok(batches.next_completed_batch().map(|batch| (batch, (pieces, batches))))
        });
        Ok(next.boxed())
    }
}
