//! Splitting rows into files by the hash of their key, so that each part fits in memory.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{BatchCoalescer, take_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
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

/// Each part is an open file while it is written.
pub(super) const MAX_PARTS: usize = 256;

/// Appends a batch to one part's file, or with `None` ends the file. A closure, because DataFusion
/// does not export the file's type.
type PartFile = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

/// Rows on disk in a fixed number of parts. Equal keys are in the same part. Tasks may add rows at
/// once; a part can then be read once, and its file goes when that ends.
pub(super) struct Spill {
    manager: SpillManager,
    parts: Vec<Mutex<Option<PartFile>>>,
}

impl Spill {
    pub fn new(
        runtime: &Arc<RuntimeEnv>,
        metrics: &SpillMetrics,
        schema: SchemaRef,
        parts: usize,
    ) -> Result<Self> {
        let manager = SpillManager::new(Arc::clone(runtime), metrics.clone(), schema);
        let part = |_| {
            let mut file = manager.create_in_progress_file("key matching")?;
            let file: PartFile = Box::new(move |batch| match batch {
                Some(batch) => file.append_batch(batch).map(|_| None),
                None => file.finish(),
            });
            Ok(Mutex::new(Some(file)))
        };
        Ok(Self { parts: (0..parts).map(part).collect::<Result<_>>()?, manager })
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// Adds `rows`, whose keys are `keys`.
    pub fn push(&self, keys: &[ArrayRef], rows: &RecordBatch) -> Result<()> {
        let mut members = vec![Vec::new(); self.parts.len()];
        for (row, hash) in (0_u32..).zip(Comparable::new(keys)?.hashes()) {
            // Mixed again, so that a part's keys still spread over the whole of its index.
            members[(mix(self.parts.len() as u64, hash) % self.parts.len() as u64) as usize]
                .push(row);
        }
        for (part, members) in
            self.parts.iter().zip(members).filter(|(_, members)| !members.is_empty())
        {
            let rows = take_record_batch(rows, &UInt32Array::from(members))?;
            if let Some(file) = part.lock().as_mut() {
                file(Some(&rows))?;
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
        let pieces = self.manager.read_spill_as_stream_unbuffered(file, None)?.fuse();
        let batches = BatchCoalescer::new(Arc::clone(self.manager.schema()), batch_rows);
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
