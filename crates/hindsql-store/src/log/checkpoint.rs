//! Checkpoints: the actions that make up one version, as Parquet.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::json::{LineDelimitedWriter, ReaderBuilder};
use datafusion::common::internal_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::action::{self, Action};
use crate::checksum;

fn schema() -> Schema {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let field = |name: &str, data_type| Field::new(name, data_type, true);
    let record = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let texts = |name: &str| Field::new_list(name, field("element", Utf8), true);
    let map = |name: &str| {
        Field::new_map(
            name,
            "key_value",
            Field::new("key", Utf8, false),
            field("value", Utf8),
            false,
            true,
        )
    };
    let deletion_vector = record(
        "deletionVector",
        vec![
            field("storageType", Utf8),
            field("pathOrInlineDv", Utf8),
            field("offset", Int32),
            field("sizeInBytes", Int32),
            field("cardinality", Int64),
        ],
    );
    Schema::new(vec![
        record(
            "protocol",
            vec![
                field("minReaderVersion", Int32),
                field("minWriterVersion", Int32),
                texts("readerFeatures"),
                texts("writerFeatures"),
            ],
        ),
        record(
            "metaData",
            vec![
                field("id", Utf8),
                field("name", Utf8),
                record("format", vec![field("provider", Utf8), map("options")]),
                field("schemaString", Utf8),
                texts("partitionColumns"),
                field("createdTime", Int64),
                map("configuration"),
            ],
        ),
        record(
            "domainMetadata",
            vec![field("domain", Utf8), field("configuration", Utf8), field("removed", Boolean)],
        ),
        record(
            "add",
            vec![
                field("path", Utf8),
                map("partitionValues"),
                field("size", Int64),
                field("modificationTime", Int64),
                field("dataChange", Boolean),
                field("stats", Utf8),
                map("tags"),
                deletion_vector.clone(),
            ],
        ),
        // Always NULL: we find superseded files from the entries. Some readers want the column.
        record(
            "remove",
            vec![
                field("path", Utf8),
                field("deletionTimestamp", Int64),
                field("dataChange", Boolean),
                deletion_vector,
            ],
        ),
    ])
}

pub(super) fn encode(version: u64, actions: &[Action]) -> Result<Vec<u8>> {
    let schema = Arc::new(schema());
    let lines = action::to_lines(actions)?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), Arc::clone(&schema), Some(properties.build()))?;
    for batch in ReaderBuilder::new(schema).build(lines.as_slice())? {
        writer.write(&batch?)?;
    }
    checksum::seal_checkpoint(version, writer.into_inner()?)
        .ok_or_else(|| internal_datafusion_err!("a checkpoint has no footer"))
}

pub(super) fn decode(checkpoint: Bytes) -> Result<Vec<Action>> {
    let mut lines = LineDelimitedWriter::new(Vec::new());
    for batch in ParquetRecordBatchReaderBuilder::try_new(checkpoint)?.build()? {
        lines.write(&batch?)?;
    }
    lines.finish()?;
    action::from_lines(&lines.into_inner()).map_err(|e| DataFusionError::External(e.into()))
}
