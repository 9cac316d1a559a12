//! Choosing each column's encoding and compression from a file's first rows.

use std::collections::HashSet;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;

use crate::keys::Comparable;

const SAMPLE_ROWS: usize = 2048;

pub(super) fn choose(sample: &RecordBatch) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_created_by(format!("hindsql version {}", env!("CARGO_PKG_VERSION")))
        .set_coerce_types(true)
        .set_write_batch_size(super::BATCH_ROWS)
        .set_compression(Compression::LZ4_RAW);
    for (field, array) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        if field.data_type().is_nested() || repeats_often(array)? {
            continue;
        }
        let column = ColumnPath::from(field.name().as_str());
        let (encoding, compression) = match field.data_type() {
            DataType::Utf8View | DataType::BinaryView => {
                (Encoding::DELTA_LENGTH_BYTE_ARRAY, Compression::ZSTD(ZstdLevel::default()))
            }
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

/// Whether a dictionary would pay.
fn repeats_often(array: &ArrayRef) -> Result<bool> {
    let sample = array.slice(0, array.len().min(SAMPLE_ROWS));
    let hashes = Comparable::new(std::slice::from_ref(&sample))?.hashes();
    let distinct = hashes.into_iter().collect::<HashSet<_, foldhash::fast::FixedState>>().len();
    Ok(distinct > 1 && distinct * 2 <= sample.len() - sample.null_count())
}
