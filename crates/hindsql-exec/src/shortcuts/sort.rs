//! A sort that fits in memory: all its keys at once, by their bits. DataFusion sorts each batch
//! and then merges hundreds of them, at a comparison for each row and level. Ties keep their order.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::{SortColumn, concat_batches, is_not_null, take_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use hindsql_store::keys::Comparable;
use hindsql_store::memory::{compacted, used_bytes, without_spare_text};

use super::{Batches, Room, Shortcut, Start, Step};
use crate::Plan;

/// Lists and plain text are placed by 31-bit offsets, and all rows become one batch.
const MOST_BYTES: usize = 1 << 30;
/// The order, and the digits that it is found from.
const WORKING_BYTES_A_ROW: usize = 24;

pub(super) fn start(node: &Plan) -> Option<Start> {
    let sort = node.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none())?;
    let (keys, schema) = (sort.expr().clone(), sort.schema());
    let is_sorted = sort.input().equivalence_properties().ordering_satisfy(keys.clone()).ok()?;
    // Dictionaries of different batches may together have more values than their keys can number.
    let has_dictionary = schema
        .flattened_fields()
        .iter()
        .any(|field| matches!(field.data_type(), DataType::Dictionary(..)));
    let can_encode = |key: &PhysicalSortExpr| {
        key.expr
            .data_type(&schema)
            .is_ok_and(|of| RowConverter::supports_fields(&[SortField::new(of)]))
    };
    if is_sorted || has_dictionary || schema.fields().is_empty() || !keys.iter().all(can_encode) {
        return None;
    }
    Some(Arc::new(move |room| {
        let (keys, schema) = (keys.clone(), Arc::clone(&schema));
        Ok(Box::new(Sort { keys, schema, room, held: Vec::new(), bytes: 0 }))
    }))
}

struct Sort {
    keys: LexOrdering,
    schema: SchemaRef,
    room: Room,
    held: Vec<RecordBatch>,
    bytes: usize,
}

impl Shortcut for Sort {
    fn push(&mut self, rows: RecordBatch) -> Result<Step> {
        let rows = without_spare_text(rows)?;
        let (mut bytes, working) =
            (used_bytes(rows.columns()), rows.num_rows() * WORKING_BYTES_A_ROW);
        // A key of no fixed width may be computed, and may be encoded.
        for key in &self.keys {
            let is_as_stored = key.expr.is::<Column>() && !key.options.descending;
            let kind = key.expr.data_type(&self.schema)?;
            if !(kind.is_primitive() || is_as_stored && kind == DataType::Utf8View) {
                bytes += used_bytes(&[key.evaluate_to_sort_column(&rows)?.values]);
            }
        }
        self.bytes += bytes;
        self.held.push(rows);
        // The rows are copied once.
        if self.bytes <= MOST_BYTES && self.room.memory.try_grow(2 * bytes + working).is_ok() {
            return Ok(Step::nothing_yet());
        }
        Ok(Step::HandOver(std::mem::take(&mut self.held)))
    }

    fn finish(self: Box<Self>) -> Result<Batches> {
        let Self { keys, schema, room, held, bytes } = *self;
        if held.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let rows = concat_batches(&schema, &held)?;
        drop(held);
        let mut columns = Vec::new();
        for key in &keys {
            columns.extend(ascending(key.evaluate_to_sort_column(&rows)?)?);
        }
        let order = UInt32Array::from(Comparable::new(&columns)?.sorted_rows());
        room.memory.resize(bytes + order.get_buffer_memory_size());
        let starts = (0..order.len()).step_by(room.batch_rows);
        Ok(Box::new(starts.map(move |start| {
            // The memory stays reserved for as long as the rows are held.
            let room = &room;
            let part = order.slice(start, (order.len() - start).min(room.batch_rows));
            compacted(&take_record_batch(&rows, &part)?)
        })))
    }
}

/// Columns whose order as keys, ascending and with NULL last, is the one that `key` asks for.
fn ascending(key: SortColumn) -> Result<Vec<ArrayRef>> {
    use DataType::{Date32, Decimal128, Timestamp, Utf8View};
    let (values, options) = (key.values, key.options.unwrap_or_default());
    let kind = values.data_type();
    let is_whole = kind.is_integer() || matches!(kind, Date32 | Timestamp(..) | Decimal128(..));
    let own = match options.descending {
        false if is_whole || *kind == Utf8View => Arc::clone(&values),
        true if is_whole => inverted(&values)?,
        _ => {
            let converter =
                RowConverter::new(vec![SortField::new_with_options(kind.clone(), options)])?;
            return Ok(vec![Arc::new(converter.convert_columns(&[values])?.try_into_binary()?)]);
        }
    };
    Ok(match options.nulls_first && values.null_count() > 0 {
        true => vec![Arc::new(is_not_null(&values)?), own],
        false => vec![own],
    })
}

/// Whole numbers with every bit flipped, which reverses their order, signed or not.
fn inverted(numbers: &ArrayRef) -> Result<ArrayRef> {
    let data = numbers.to_data();
    let bits: Vec<u8> = data.buffers()[0].iter().map(|byte| !byte).collect();
    let flipped = data.into_builder().buffers(vec![Buffer::from_vec(bits)]).align_buffers(true);
    Ok(make_array(flipped.build()?))
}
