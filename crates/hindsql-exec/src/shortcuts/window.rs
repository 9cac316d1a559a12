//! Calls over a window, for many whole partitions at once. DataFusion keeps a state for each partition,
//! and makes a value of its own for each row.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat_batches, partition};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use hindsql_store::memory::used_bytes;

use super::window_calls::Call;
use super::{Batches, Room, Shortcut, Start, Step, in_batches};
use crate::{Expression, Plan};

/// A larger partition is left to the operator, which may not need to hold it.
const MOST_BYTES: usize = 256 << 20;

struct Calls {
    partition_by: Vec<Expression>,
    calls: Vec<Call>,
    input: SchemaRef,
    output: SchemaRef,
}

pub(super) fn start(node: &Plan) -> Option<Start> {
    let all = match node.downcast_ref::<BoundedWindowAggExec>() {
        Some(bounded) if bounded.input_order_mode != InputOrderMode::Sorted => return None,
        Some(bounded) => bounded.window_expr(),
        None => node.downcast_ref::<WindowAggExec>()?.window_expr(),
    };
    let partition_by = all.first()?.partition_by().to_vec();
    if partition_by.is_empty() || all.iter().any(|call| call.partition_by() != partition_by) {
        return None;
    }
    let input = node.children()[0].schema();
    let calls = Arc::new(Calls {
        partition_by,
        calls: all.iter().map(|call| Call::of(call, &input)).collect::<Option<_>>()?,
        input,
        output: node.schema(),
    });
    Some(Arc::new(move |room| {
        Ok(Box::new(Window { calls: Arc::clone(&calls), room, held: Vec::new() }))
    }))
}

impl Calls {
    fn partitions(&self, rows: &RecordBatch) -> Result<Vec<Range<usize>>> {
        Ok(partition(&evaluate_expressions_to_arrays(&self.partition_by, rows)?)?.ranges())
    }

    /// `batches` are whole partitions.
    fn evaluate(&self, batches: &[RecordBatch], batch_rows: usize) -> Result<Batches> {
        let rows = concat_batches(&self.input, batches)?;
        if rows.num_rows() == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let (partitions, mut columns) = (self.partitions(&rows)?, rows.columns().to_vec());
        for call in &self.calls {
            columns.push(call.evaluate(&rows, &partitions)?);
        }
        Ok(in_batches(RecordBatch::try_new(Arc::clone(&self.output), columns)?, batch_rows))
    }
}

struct Window {
    calls: Arc<Calls>,
    room: Room,
    /// They start with a partition's first row, and the last may go on.
    held: Vec<RecordBatch>,
}

impl Shortcut for Window {
    fn push(&mut self, rows: RecordBatch) -> Result<Step> {
        if let [_, .., last] = &self.calls.partitions(&rows)?[..] {
            let mut whole =
                std::mem::replace(&mut self.held, vec![rows.slice(last.start, last.len())]);
            whole.push(rows.slice(0, last.start));
            self.room.memory.free();
            return self.calls.evaluate(&whole, self.room.batch_rows).map(Step::Return);
        }
        // They will be copied once.
        let fits = self.room.memory.try_grow(2 * used_bytes(rows.columns())).is_ok();
        self.held.push(rows);
        Ok(match fits && self.room.memory.size() <= 2 * MOST_BYTES {
            true => Step::nothing_yet(),
            false => Step::HandOver(std::mem::take(&mut self.held)),
        })
    }

    fn finish(self: Box<Self>) -> Result<Batches> {
        self.calls.evaluate(&self.held, self.room.batch_rows)
    }
}
