//! Loading a data file's footer, and its index of pages.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};

use crate::error::damaged;
use crate::{DataFile, Table};

/// Covers the footer of most files in one request.
const FOOTER_GUESS: u64 = 32 << 10;

pub(crate) async fn read(table: &Table, file: &DataFile) -> Result<ArrowReaderMetadata> {
    let decoder = ParquetMetaDataPushDecoder::try_new(file.bytes())
        .map(|decoder| decoder.with_page_index_policy(PageIndexPolicy::Skip));
    let tail = file.bytes().saturating_sub(FOOTER_GUESS)..file.bytes();
    decode(table, file, decoder, vec![tail]).await
}

/// `footer` with the place and bounds of every page.
pub(crate) async fn with_page_index(
    table: &Table,
    file: &DataFile,
    footer: &ArrowReaderMetadata,
) -> Result<ArrowReaderMetadata> {
    let metadata = ParquetMetaData::clone(footer.metadata());
    let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(file.bytes(), metadata)
        .map(|decoder| decoder.with_page_index_policy(PageIndexPolicy::Optional));
    decode(table, file, decoder, Vec::new()).await
}

async fn decode(
    table: &Table,
    file: &DataFile,
    decoder: Result<ParquetMetaDataPushDecoder, ParquetError>,
    mut ranges: Vec<Range<u64>>,
) -> Result<ArrowReaderMetadata> {
    let broken = |cause| damaged(table.locate(file.path()), cause);
    let mut decoder = decoder.map_err(broken)?;
    let metadata = loop {
        if !ranges.is_empty() {
            let data = table.read_ranges(file.path(), &ranges).await?;
            decoder.push_ranges(ranges, data).map_err(broken)?;
        }
        match decoder.try_decode().map_err(broken)? {
            DecodeResult::NeedsData(more) => ranges = more,
            DecodeResult::Data(metadata) => break metadata,
            DecodeResult::Finished => {
                return Err(damaged(table.locate(file.path()), "it has no footer"));
            }
        }
    };
    let plain =
        parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None).map_err(broken)?;
    let with_views = plain.fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 => Field::clone(field).with_data_type(DataType::Utf8View),
        DataType::Binary => Field::clone(field).with_data_type(DataType::BinaryView),
        _ => Field::clone(field),
    });
    let options = ArrowReaderOptions::new()
        .with_schema(Arc::new(Schema::new(with_views.collect::<Vec<_>>())));
    ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(broken)
}
