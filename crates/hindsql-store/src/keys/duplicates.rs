//! Finding keys that come more than once.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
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
use super::{Comparable, KeyIndex, Keys};
use crate::memory::used_bytes;
use crate::types::text_at;
use crate::write::BATCH_ROWS;

const EXAMPLES: usize = 5;

/// One row's key as text, for a message.
pub fn key_text(parts: &[ArrayRef], row: usize) -> String {
    let texts: Vec<_> = parts.iter().map(|part| text_at(part, row)).collect();
    if texts.len() == 1 { texts.concat() } else { format!("({})", texts.join(", ")) }
}

/// The rows whose key an earlier row had.
#[derive(Debug, Default)]
pub struct Duplicates {
    /// How many there are.
    pub rows: u64,
    /// A few of their keys.
    pub examples: BTreeSet<String>,
}

impl Duplicates {
    pub(super) fn note(&mut self, keys: &[ArrayRef], row: usize) {
        // Stop looking for new examples at some point: every row may have the same key.
        if self.examples.len() < EXAMPLES && self.rows < 1000 {
            self.examples.insert(key_text(keys, row));
        }
        self.rows += 1;
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        let room = EXAMPLES.saturating_sub(self.examples.len());
        self.examples.extend(other.examples.into_iter().take(room));
    }
}

/// The incoming keys that match no stored row, kept so as to find duplicates among them.
pub(super) struct NewKeys {
    context: Arc<TaskContext>,
    metrics: SpillMetrics,
    memory: MemoryReservation,
    budget: usize,
    held: Mutex<Held>,
}

struct Held {
    incomplete: BatchCoalescer,
    batches: Vec<RecordBatch>,
    spill: Option<Arc<Spill>>,
}

impl NewKeys {
    /// Keys of this schema, which go to disk once they take more than `budget` bytes.
    pub fn new(
        context: &Arc<TaskContext>,
        metrics: &SpillMetrics,
        schema: SchemaRef,
        budget: usize,
    ) -> Self {
        let incomplete = BatchCoalescer::new(schema, BATCH_ROWS)
            .with_biggest_coalesce_batch_size(Some(BATCH_ROWS / 4));
        Self {
            context: Arc::clone(context),
            metrics: metrics.clone(),
            memory: MemoryConsumer::new("new keys")
                .with_can_spill(true)
                .register(context.memory_pool()),
            budget,
            held: Mutex::new(Held { incomplete, batches: Vec::new(), spill: None }),
        }
    }

    pub fn push(&self, keys: Vec<ArrayRef>) -> Result<()> {
        let mut held = self.held.lock();
        let schema = held.incomplete.schema();
        held.incomplete.push_batch(RecordBatch::try_new(Arc::clone(&schema), keys)?)?;
        while let Some(batch) = held.incomplete.next_completed_batch() {
            let bytes = used_bytes(batch.columns()) + batch.num_rows() * BYTES_PER_KEY;
            held.batches.push(batch);
            if held.spill.is_none()
                && (self.memory.size() + bytes > self.budget
                    || self.memory.try_grow(bytes).is_err())
            {
                let runtime = self.context.runtime_env();
                held.spill = Some(Arc::new(Spill::new(
                    &runtime,
                    &self.metrics,
                    Arc::clone(&schema),
                    MAX_PARTS / 4,
                )?));
                self.memory.free();
            }
        }
        let Some(spill) = held.spill.clone() else { return Ok(()) };
        let batches = std::mem::take(&mut held.batches);
        drop(held);
        batches.iter().try_for_each(|batch| spill.push(batch.columns(), batch))
    }

    pub async fn duplicates(&self) -> Result<Duplicates> {
        let (batches, spill) = {
            let mut held = self.held.lock();
            held.incomplete.finish_buffered_batch()?;
            let last = held.incomplete.next_completed_batch();
            held.batches.extend(last);
            (std::mem::take(&mut held.batches), held.spill.take())
        };
        let Some(spill) = spill else { return self.duplicates_in(&batches).await };
        batches.iter().try_for_each(|batch| spill.push(batch.columns(), batch))?;
        let mut duplicates = Duplicates::default();
        for part in 0..spill.parts() {
            let batches: Vec<_> = spill.read(part, BATCH_ROWS)?.try_collect().await?;
            duplicates.merge(self.duplicates_in(&batches).await?);
        }
        Ok(duplicates)
    }

    async fn duplicates_in(&self, batches: &[RecordBatch]) -> Result<Duplicates> {
        let segments = batches
            .iter()
            .map(|batch| Ok(Keys { values: Comparable::new(batch.columns())?, live: None }));
        let workers = self.context.session_config().target_partitions();
        let (_, repeated) = KeyIndex::build(segments.collect::<Result<_>>()?, workers).await?;
        let mut duplicates = Duplicates::default();
        repeated
            .iter()
            .for_each(|slot| duplicates.note(batches[slot.segment()].columns(), slot.row()));
        Ok(duplicates)
    }
}
