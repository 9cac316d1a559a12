//! How much memory rows take, and making it no more than they need.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryLimit;

use crate::types::map_leaves;

/// One of so many `parts` of the memory limit, if there is one.
pub(crate) fn share_of_limit(context: &TaskContext, parts: usize) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => limit / parts,
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}

/// The memory that `arrays` use, not counting the rest of pages that they share with others.
pub fn used_bytes(arrays: &[ArrayRef]) -> usize {
    const VIEW_BYTES: usize = 16;
    let of_items = |offsets: &[i32], items: &dyn Array| {
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        size_of_val(offsets) + used_bytes(&[items.slice(first, last - first)])
    };
    let bytes = |array: &ArrayRef| match array.data_type() {
        DataType::Utf8View if array.as_string_view().data_buffers().is_empty() => {
            array.len() * VIEW_BYTES
        }
        DataType::Utf8View => {
            array.len() * VIEW_BYTES + array.as_string_view().total_buffer_bytes_used()
        }
        DataType::BinaryView => {
            array.len() * VIEW_BYTES + array.as_binary_view().total_buffer_bytes_used()
        }
        DataType::Struct(_) => used_bytes(array.as_struct().columns()),
        DataType::List(_) => {
            of_items(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())
        }
        DataType::Map(..) => of_items(array.as_map().offsets(), array.as_map().entries()),
        _ => array.to_data().get_slice_memory_size().unwrap_or(array.get_array_memory_size()),
    };
    arrays.iter().map(bytes).sum()
}

/// `rows` with their text copied out of the pages that it came in, in row order.
pub fn compacted(rows: &RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compacted_array).collect())?)
}

/// The same, only for columns that use less than half of their pages.
pub fn without_spare_text(rows: RecordBatch) -> Result<RecordBatch> {
    let tighten = |array: &ArrayRef| match array.get_buffer_memory_size()
        > 2 * used_bytes(std::slice::from_ref(array))
    {
        true => compacted_array(array),
        false => Arc::clone(array),
    };
    Ok(RecordBatch::try_new(rows.schema(), rows.columns().iter().map(tighten).collect())?)
}

/// [`compacted`] for one column.
pub fn compacted_array(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested @ (DataType::Struct(_) | DataType::List(_) | DataType::Map(..)) => {
            let compacted = map_leaves(array, nested, &|leaf, _| Ok(compacted_array(leaf)));
            // It fails for what no table stores, such as a dictionary inside a list.
            compacted.unwrap_or_else(|_| Arc::clone(array))
        }
        _ => Arc::clone(array),
    }
}
