//! Choosing each column's encoding and compression from a file's first rows.
//!
//! | Values | Stored as |
//! |---|---|
//! | Often repeated | A dictionary |
//! | Whole numbers, times, short decimals | Packed differences, which no compressor improves on |
//! | Text | Lengths, then bytes: LZ4, or zstd |
//! | The rest | Plain, with LZ4 |
//!
//! Fetching scattered rows decompresses every page that they lie in, and zstd takes three times as
//! long at that as LZ4. So it goes only to as many columns as it takes to halve a file's text,
//! starting where it saves most: on hashes and UUIDs, which LZ4 cannot shrink at all.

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
use crate::sorted::PAGE_ROWS;

const SAMPLE_ROWS: usize = 2048;
const SAMPLE_BYTES: usize = 128 << 10;
/// The share of its size that sampled text should shrink to. A whole file does a little worse.
const TEXT_SHARE: f64 = 0.45;

/// A file that `is_cold` is seldom read, so all its text gets zstd.
pub(super) fn choose(
    sample: &RecordBatch,
    is_cold: bool,
    is_sorted: bool,
) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_created_by(format!("{} {}", super::SIGNATURE, env!("CARGO_PKG_VERSION")))
        .set_coerce_types(true)
        .set_write_batch_size(BATCH_ROWS)
        .set_compression(Compression::LZ4_RAW);
    if is_sorted {
        properties =
            properties.set_write_batch_size(PAGE_ROWS).set_data_page_row_count_limit(PAGE_ROWS);
    }
    let mut texts = Vec::new();
    for (field, array) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        let column = ColumnPath::from(field.name().as_str());
        if array.as_string_view_opt().is_some_and(is_scattered) {
            properties =
                properties.set_column_statistics_enabled(column.clone(), EnabledStatistics::None);
        }
        if field.data_type().is_nested() || repeats_often(array)? {
            continue;
        }
        let (encoding, compression) = match field.data_type() {
            DataType::Utf8View => {
                texts.push((column.clone(), TextSizes::of(array.as_string_view())?));
                (Encoding::DELTA_LENGTH_BYTE_ARRAY, Compression::LZ4_RAW)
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

    let mut excess: f64 = texts.iter().map(|(_, sizes)| sizes.lz4 - sizes.plain * TEXT_SHARE).sum();
    texts.sort_by(|(_, a), (_, b)| b.saving().total_cmp(&a.saving()));
    for (column, sizes) in texts {
        if (is_cold || excess > 0.0) && sizes.saving() > 0.0 {
            properties =
                properties.set_column_compression(column, Compression::ZSTD(ZstdLevel::default()));
            excess -= sizes.saving();
        }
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

/// The bytes that a text column takes for each row.
struct TextSizes {
    plain: f64,
    lz4: f64,
    zstd: f64,
}

impl TextSizes {
    fn of(text: &StringViewArray) -> Result<Self> {
        let (mut sample, mut rows) = (Vec::new(), 0_u32);
        for value in text.iter().map(Option::unwrap_or_default).map(str::as_bytes) {
            sample.extend_from_slice(&value[..value.len().min(SAMPLE_BYTES)]);
            rows += 1;
            if sample.len() >= SAMPLE_BYTES {
                break;
            }
        }
        let per_row = |bytes: &[u8]| bytes.len() as f64 / f64::from(rows);
        Ok(Self {
            plain: per_row(&sample),
            lz4: per_row(&lz4_flex::block::compress(&sample)),
            zstd: per_row(&zstd::bulk::compress(
                &sample,
                ZstdLevel::default().compression_level(),
            )?),
        })
    }

    fn saving(&self) -> f64 {
        self.lz4 - self.zstd
    }
}
