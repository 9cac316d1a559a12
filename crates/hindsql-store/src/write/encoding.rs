//! Choosing each column's encoding and compression from a file's first rows.
//!
//! | Values | Stored as |
//! |---|---|
//! | Often repeated | A dictionary |
//! | Whole numbers, times, short decimals | Packed differences, which no compressor improves on |
//! | Text | Lengths, then bytes: LZ4, or zstd where that is far smaller |
//! | The rest | Plain, with LZ4 |
//!
//! LZ4 is the default because fetching scattered rows decompresses every page that they lie in.

use std::collections::HashSet;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::compute::{max_string_view, min_string_view};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::BATCH_ROWS;
use crate::keys::Comparable;

const SAMPLE_ROWS: usize = 2048;
const SAMPLE_BYTES: usize = 128 << 10;
/// zstd is worth its slower decoding if its output is at most this share of LZ4's.
const ZSTD_SHARE: f64 = 0.6;

pub(super) fn choose(sample: &RecordBatch) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_created_by(format!("hindsql version {}", env!("CARGO_PKG_VERSION")))
        .set_coerce_types(true)
        .set_write_batch_size(BATCH_ROWS)
        .set_compression(Compression::LZ4_RAW);
    for (field, array) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        if field.data_type().is_nested() {
            continue;
        }
        let column = ColumnPath::from(field.name().as_str());
        if repeats_often(array)? {
            continue;
        }
        let (encoding, compression) = match field.data_type() {
            DataType::Utf8View => {
                let text = array.as_string_view();
                if is_scattered(text) {
                    properties = properties
                        .set_column_statistics_enabled(column.clone(), EnabledStatistics::None);
                }
                (Encoding::DELTA_LENGTH_BYTE_ARRAY, text_compression(text)?)
            }
            DataType::BinaryView => (Encoding::DELTA_LENGTH_BYTE_ARRAY, Compression::LZ4_RAW),
            DataType::Decimal128(19.., _) => (Encoding::PLAIN, Compression::LZ4_RAW),
            whole if whole.is_integer() || whole.is_temporal() || whole.is_decimal() => {
                (Encoding::DELTA_BINARY_PACKED, Compression::UNCOMPRESSED)
            }
            _ => (Encoding::PLAIN, Compression::LZ4_RAW),
        };
        properties = properties
            .set_column_dictionary_enabled(column.clone(), false)
            .set_column_encoding(column.clone(), encoding)
            .set_column_compression(column, compression);
    }
    Ok(properties.build())
}

/// Whether a dictionary would pay. One number repeated packs to nothing without it.
fn repeats_often(array: &ArrayRef) -> Result<bool> {
    let sample = array.slice(0, array.len().min(SAMPLE_ROWS));
    let hashes = Comparable::new(std::slice::from_ref(&sample))?.hashes();
    let distinct = hashes.into_iter().collect::<HashSet<_, foldhash::fast::FixedState>>().len();
    let is_constant_number =
        distinct == 1 && (array.data_type().is_integer() || array.data_type().is_temporal());
    Ok(!is_constant_number && distinct * 2 <= sample.len() - sample.null_count())
}

/// Whether the first and last rows of a large sample overlap in range, as in unsorted text. Its
/// bounds would then prune nothing, and finding them costs two comparisons a value.
fn is_scattered(text: &StringViewArray) -> bool {
    const END_ROWS: usize = 64;
    if text.len() < SAMPLE_ROWS {
        return false;
    }
    let (first, last) = (text.slice(0, END_ROWS), text.slice(text.len() - END_ROWS, END_ROWS));
    min_string_view(&first) < max_string_view(&last)
        && min_string_view(&last) < max_string_view(&first)
}

fn text_compression(text: &StringViewArray) -> Result<Compression> {
    let mut sample = Vec::new();
    for value in text.iter().flatten() {
        sample.extend_from_slice(&value.as_bytes()[..value.len().min(SAMPLE_BYTES - sample.len())]);
        if sample.len() == SAMPLE_BYTES {
            break;
        }
    }
    let level = ZstdLevel::default();
    let zstd = zstd::bulk::compress(&sample, level.compression_level())?.len();
    let pays = zstd as f64 <= ZSTD_SHARE * lz4_flex::block::compress(&sample).len() as f64;
    Ok(if pays { Compression::ZSTD(level) } else { Compression::LZ4_RAW })
}
