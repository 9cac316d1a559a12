//! Incoming rows in the order of their keys, for work that needs all the rows of a key at once.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take_arrays};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::pile::Pile;
use super::{Comparable, Derived};
use crate::memory::share_of_limit;
use crate::tasks::{in_parallel, map_in_parallel};

/// Bounds a part when there is no memory limit, so that its rows can be numbered in 32 bits.
const MOST_BYTES: usize = 4 << 30;

/// Rows that wait to be taken, some keys at a time. They spill under the memory limit.
pub struct Grouping {
    pile: Arc<Pile>,
    schema: SchemaRef,
    workers: usize,
}

/// All the rows of some keys. The keys are numbered in their order.
#[derive(Debug)]
pub struct Grouped {
    /// In any order.
    pub rows: RecordBatch,
    /// The key of each row.
    pub keys: Vec<ArrayRef>,
    order: Vec<u32>,
    /// Where each key starts in `order`, and then its length.
    starts: Vec<u32>,
}

impl Grouping {
    /// Reads `input`, whose batches have `schema`, to its end.
    pub async fn of(
        input: Vec<BoxStream<'static, Result<RecordBatch>>>,
        (schema, key): (&SchemaRef, &Derived),
        context: &Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let mut fields = key.outputs()?;
        let key_parts = fields.len();
        fields.extend(schema.fields().iter().map(|field| Field::clone(field)));
        // A part is held twice while it is joined, beside what it is matched with.
        let budget = share_of_limit(context, 6).min(MOST_BYTES);
        let keyed = (Arc::new(Schema::new(fields)), key_parts);
        let pile = Arc::new(Pile::new((context, &SpillMetrics::new(metrics, 0)), keyed, budget));
        let read = |mut rows: BoxStream<'static, Result<RecordBatch>>| {
            let (pile, key) = (Arc::clone(&pile), key.clone());
            async move {
                while let Some(batch) = rows.try_next().await? {
                    let columns = [&key.evaluate(&batch)?, batch.columns()].concat();
                    pile.push(RecordBatch::try_new(pile.schema(), columns)?)?;
                }
                Ok(())
            }
        };
        in_parallel(input.into_iter().map(read).collect()).await?;
        let workers = context.session_config().target_partitions();
        Ok(Self { pile, schema: Arc::clone(schema), workers })
    }

    /// The rows of some more keys.
    pub async fn next(&self) -> Result<Option<Grouped>> {
        let batches = self.pile.take().await?;
        let Some(columns) = batches.first().map(RecordBatch::num_columns) else { return Ok(None) };
        let pieces = |at| batches.iter().map(|batch| Arc::clone(batch.column(at))).collect();
        let pieces: Vec<Vec<ArrayRef>> = (0..columns).map(pieces).collect();
        drop(batches);
        let join = |pieces: Vec<ArrayRef>| async move {
            Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        };
        let mut keys = map_in_parallel(pieces, self.workers, join).await?;
        let rows = keys.split_off(columns - self.schema.fields().len());
        Grouped::new(RecordBatch::try_new(Arc::clone(&self.schema), rows)?, keys).map(Some)
    }
}

impl Grouped {
    /// Groups `rows` by their `keys`.
    pub fn new(rows: RecordBatch, keys: Vec<ArrayRef>) -> Result<Self> {
        let mut order = Comparable::new(&keys)?.sort();
        order.repeats.sort_unstable_by_key(|repeat| repeat.start);
        let (mut starts, mut next) = (Vec::new(), 0);
        for repeat in order.repeats.into_iter().filter(|repeat| !repeat.is_empty()) {
            starts.extend(next..=repeat.start as u32);
            next = repeat.end as u32;
        }
        starts.extend(next..=order.rows.len() as u32);
        Ok(Self { rows, keys, order: order.rows, starts })
    }

    /// How many keys there are.
    pub fn key_count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The rows that have this key.
    pub fn rows_of(&self, key: usize) -> &[u32] {
        &self.order[self.starts[key] as usize..self.starts[key + 1] as usize]
    }

    /// The values of these keys.
    pub fn values_of(&self, keys: impl Iterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        let rows: UInt32Array = keys.map(|key| self.rows_of(key)[0]).collect();
        Ok(take_arrays(&self.keys, &rows, None)?)
    }

    /// The keys in at most `count` stretches of about as many rows, but no more than is worth a task.
    pub fn shares(&self, count: usize) -> Vec<Range<usize>> {
        let count = count.min(self.order.len() / crate::write::BATCH_ROWS).max(1);
        let first_key = |share: usize| {
            self.starts
                .partition_point(|&start| (start as usize) < self.order.len() * share / count)
        };
        (0..count).map(|share| first_key(share)..first_key(share + 1)).collect()
    }
}
