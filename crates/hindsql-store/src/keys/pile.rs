//! Rows kept until all have come, so that those of one key can be seen together.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::index::BYTES_PER_KEY;
use super::spill::{MAX_PARTS, Spill};
use crate::memory::used_bytes;
use crate::write::BATCH_ROWS;

/// Batches whose first columns are their key. Past a budget they are split on disk by its hash.
pub(super) struct Pile {
    context: Arc<TaskContext>,
    metrics: SpillMetrics,
    memory: MemoryReservation,
    budget: usize,
    key_parts: usize,
    held: Mutex<Held>,
}

struct Held {
    incomplete: BatchCoalescer,
    batches: Vec<RecordBatch>,
    spill: Option<Arc<Spill>>,
    parts_taken: usize,
}

fn bytes_of(batch: &RecordBatch) -> usize {
    used_bytes(batch.columns()) + batch.num_rows() * BYTES_PER_KEY
}

impl Pile {
    pub fn new(
        (context, metrics): (&Arc<TaskContext>, &SpillMetrics),
        (schema, key_parts): (SchemaRef, usize),
        budget: usize,
    ) -> Self {
        let incomplete = BatchCoalescer::new(schema, BATCH_ROWS)
            .with_biggest_coalesce_batch_size(Some(BATCH_ROWS / 4));
        Self {
            context: Arc::clone(context),
            metrics: metrics.clone(),
            memory: MemoryConsumer::new("incoming keys")
                .with_can_spill(true)
                .register(context.memory_pool()),
            budget,
            key_parts,
            held: Mutex::new(Held { incomplete, batches: Vec::new(), spill: None, parts_taken: 0 }),
        }
    }

    pub fn schema(&self) -> SchemaRef {
        self.held.lock().incomplete.schema()
    }

    /// Any number of tasks may add rows at once.
    pub fn push(&self, rows: RecordBatch) -> Result<()> {
        let mut held = self.held.lock();
        held.incomplete.push_batch(rows)?;
        while let Some(batch) = held.incomplete.next_completed_batch() {
            let bytes = bytes_of(&batch);
            held.batches.push(batch);
            if held.spill.is_none()
                && (self.memory.size() + bytes > self.budget
                    || self.memory.try_grow(bytes).is_err())
            {
                let (runtime, schema) = (self.context.runtime_env(), held.incomplete.schema());
                held.spill =
                    Some(Arc::new(Spill::new(&runtime, &self.metrics, schema, MAX_PARTS)?));
                self.memory.free();
            }
        }
        let Some(spill) = held.spill.clone() else { return Ok(()) };
        let batches = std::mem::take(&mut held.batches);
        drop(held);
        self.write(&spill, &batches)
    }

    fn write(&self, spill: &Spill, batches: &[RecordBatch]) -> Result<()> {
        batches.iter().try_for_each(|batch| spill.push(&batch.columns()[..self.key_parts], batch))
    }

    /// Every row of some of the keys, about a budget's worth; none once all have been taken.
    pub async fn take(&self) -> Result<Vec<RecordBatch>> {
        let (mut batches, spill) = {
            let mut held = self.held.lock();
            held.incomplete.finish_buffered_batch()?;
            let last = held.incomplete.next_completed_batch();
            held.batches.extend(last);
            (std::mem::take(&mut held.batches), held.spill.clone())
        };
        let Some(spill) = spill else { return Ok(batches) };
        self.write(&spill, &std::mem::take(&mut batches))?;
        let (mut part, mut bytes) = (self.held.lock().parts_taken, 0);
        while part < spill.parts() && bytes <= self.budget / 2 {
            let read: Vec<_> = spill.read(part, BATCH_ROWS)?.try_collect().await?;
            bytes += read.iter().map(bytes_of).sum::<usize>();
            batches.extend(read);
            part += 1;
        }
        self.held.lock().parts_taken = part;
        Ok(batches)
    }
}
