//! Loading a data file's tail, its index of pages, and through their checksums any part of it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, ParquetMetaDataReader,
};

use crate::checksum::Blocks;
use crate::error::damaged;
use crate::{DataFile, Table};

/// A file's footer, and the checksums of the rest of it.
#[derive(Debug)]
pub(crate) struct Tail {
    pub footer: ArrowReaderMetadata,
    blocks: Blocks,
}

impl Tail {
    pub async fn read(table: &Table, file: &DataFile) -> Result<Arc<Self>> {
        let (path, seal) = (table.locate(file.path()), file.seal());
        let range = seal.tail_start..file.bytes();
        let tail = table.read_ranges(file.path(), std::slice::from_ref(&range)).await?.pop();
        let opened = tail.and_then(|tail| seal.open(tail));
        let (blocks, footer) =
            opened.ok_or_else(|| damaged(&path, "its footer has been altered"))?;
        let footer = &footer[..footer.len().saturating_sub(FOOTER_SIZE)];
        let footer = ParquetMetaDataReader::decode_metadata(footer).and_then(for_arrow);
        Ok(Arc::new(Self { footer: footer.map_err(|cause| damaged(&path, cause))?, blocks }))
    }

    /// Parts of the file before its tail, as they were written or not at all.
    pub async fn read_ranges(
        &self,
        (table, file): (&Table, &DataFile),
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        let stretches = self.blocks.covering(ranges);
        let parts = table.read_ranges(file.path(), &stretches).await?;
        let broken = |cause: String| damaged(table.locate(file.path()), cause);
        let mut all = stretches.iter().zip(&parts);
        if let Some(at) =
            all.find_map(|(range, bytes)| self.blocks.first_altered(range.start, bytes))
        {
            return Err(broken(format!("its block at byte {at} has been altered")));
        }
        let cut = |range: &Range<u64>| {
            let at = stretches.partition_point(|stretch| stretch.start <= range.start) - 1;
            let [start, end] =
                [range.start, range.end].map(|to| (to - stretches[at].start) as usize);
            let part = (end <= parts[at].len()).then(|| parts[at].slice(start..end));
            part.ok_or_else(|| broken("its footer points past its pages".to_owned()))
        };
        ranges.iter().map(cut).collect()
    }

    /// The footer with the place and bounds of every page.
    pub async fn with_page_index(
        &self,
        table: &Table,
        file: &DataFile,
    ) -> Result<ArrowReaderMetadata> {
        let broken = |cause| damaged(table.locate(file.path()), cause);
        let metadata = ParquetMetaData::clone(self.footer.metadata());
        let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(file.bytes(), metadata);
        let mut decoder =
            decoder.map_err(broken)?.with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            match decoder.try_decode().map_err(broken)? {
                DecodeResult::NeedsData(ranges) => {
                    let data = self.read_ranges((table, file), &ranges).await?;
                    decoder.push_ranges(ranges, data).map_err(broken)?;
                }
                DecodeResult::Data(metadata) => return for_arrow(metadata).map_err(broken),
                DecodeResult::Finished => return Ok(self.footer.clone()),
            }
        }
    }
}

fn for_arrow(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata, ParquetError> {
    let plain = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?;
    let with_views = plain.fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 => Field::clone(field).with_data_type(DataType::Utf8View),
        DataType::Binary => Field::clone(field).with_data_type(DataType::BinaryView),
        _ => Field::clone(field),
    });
    let options = ArrowReaderOptions::new()
        .with_schema(Arc::new(Schema::new(with_views.collect::<Vec<_>>())));
    ArrowReaderMetadata::try_new(Arc::new(metadata), options)
}
