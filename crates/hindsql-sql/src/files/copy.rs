//! `COPY ... TO`: a query's rows as one file, which appears whole or not at all.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, StreamExt, TryStreamExt};
use hindsql_store::suggest;
use hindsql_store::types::strict_cast;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::{in_order, parse_delimiter};
use crate::text;

/// Batches in a Parquet row group: about 120,000 rows.
const ROW_GROUP_BATCHES: usize = 15;

/// How `COPY` writes its file.
#[derive(Debug, Clone)]
pub struct CopyOptions(Layout);

#[derive(Debug, Clone, Copy)]
enum Layout {
    Parquet(Compression),
    Csv {
        delimiter: u8,
        header: bool,
    },
    /// An object a line.
    Json,
}

impl CopyOptions {
    pub(crate) fn new(path: &str, options: &[(String, String)]) -> Result<Self> {
        if [".gz", ".zst", ".bz2", ".xz"].iter().any(|ending| path.to_lowercase().ends_with(ending))
        {
            return plan_err!(
                "COPY does not compress whole files; leave the last ending off {path}, or write Parquet"
            );
        }
        let given = options
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case("format"))
            .map(|(_, format)| format.as_str());
        let format = given.or_else(|| Path::new(path).extension()?.to_str()).unwrap_or_default();
        let (mut layout, known): (_, &[&str]) = match format.to_lowercase().as_str() {
            "parquet" | "pq" => (Layout::Parquet(Compression::SNAPPY), &["FORMAT", "COMPRESSION"]),
            "csv" => {
                (Layout::Csv { delimiter: b',', header: true }, &["FORMAT", "HEADER", "DELIMITER"])
            }
            "tsv" => {
                (Layout::Csv { delimiter: b'\t', header: true }, &["FORMAT", "HEADER", "DELIMITER"])
            }
            "json" | "jsonl" | "ndjson" => (Layout::Json, &["FORMAT"]),
            _ => {
                return plan_err!(
                    "cannot tell which format to write {path} in; add (FORMAT parquet), csv or json"
                );
            }
        };
        for (name, value) in options {
            match (name.to_lowercase().as_str(), &mut layout) {
                ("format", _) => {}
                ("header", Layout::Csv { header, .. }) => *header = crate::flag(name, value)?,
                ("delimiter" | "delim" | "sep", Layout::Csv { delimiter, .. }) => {
                    *delimiter = parse_delimiter(value)?
                }
                ("compression", Layout::Parquet(compression)) => {
                    *compression = parse_compression(value)?
                }
                _ => {
                    return plan_err!(
                        "COPY to {format} has no option {name}; {}",
                        suggest(name, known.iter().copied())
                    );
                }
            }
        }
        Ok(Self(layout))
    }
}

fn parse_compression(name: &str) -> Result<Compression> {
    Ok(match name.to_lowercase().as_str() {
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        "snappy" => Compression::SNAPPY,
        "lz4" => Compression::LZ4_RAW,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        _ => {
            return plan_err!(
                "unknown compression {name}; {}",
                suggest(name, ["snappy", "zstd", "lz4", "gzip", "uncompressed"])
            );
        }
    })
}

/// Writes `rows` to `path` on up to `workers` tasks, and returns how many there were.
pub async fn copy_to(
    rows: SendableRecordBatchStream,
    path: &Path,
    options: &CopyOptions,
    workers: usize,
) -> Result<u64> {
    let failed = |cause: std::io::Error| {
        exec_datafusion_err!("cannot write {}: {}", path.display(), cause.kind())
    };
    let folder = path.parent().unwrap_or(path);
    if !folder.is_dir() {
        return plan_err!(
            "cannot write {}: its folder does not exist; create it first",
            path.display()
        );
    }
    let mut staged = tempfile::Builder::new()
        .prefix(".hindsql-copy-")
        .make_in(folder, |at| File::create_new(at))
        .map_err(failed)?;

    let (schema, mut count) = (rows.schema(), 0);
    let rows = rows.inspect_ok(|batch| count += batch.num_rows() as u64);
    let written = match options.0 {
        Layout::Parquet(compression) => {
            write_parquet(rows, schema, compression, staged.as_file_mut(), workers).await
        }
        text => write_text(rows, schema, text, staged.as_file_mut(), workers).await,
    };
    written.map_err(|error| {
        if let DataFusionError::IoError(cause) = error { failed(cause) } else { error }
    })?;
    staged.as_file().sync_all().map_err(failed)?;
    staged.persist(path).map_err(|cause| failed(cause.error))?;
    Ok(count)
}

async fn write_text(
    rows: impl Stream<Item = Result<RecordBatch>> + Unpin,
    schema: SchemaRef,
    layout: Layout,
    file: &mut File,
    workers: usize,
) -> Result<()> {
    let mut header = String::new();
    if let Layout::Csv { delimiter, header: true } = layout {
        text::write_csv_header(&schema, delimiter.into(), &mut header);
    }
    file.write_all(header.as_bytes())?;
    let mut chunks = in_order(rows, workers, move |batch: RecordBatch| {
        let mut lines = String::new();
        if let Layout::Csv { delimiter, .. } = layout {
            // A lone NULL would be a blank line, which readers skip.
            let lone_null = if batch.num_columns() == 1 { "\"\"" } else { "" };
            text::write_csv_with_null(&batch, delimiter.into(), lone_null, &mut lines)?;
        } else if batch.num_rows() > 0 {
            text::write_json(&batch, "\n", &mut lines)?;
            lines.push('\n');
        }
        Ok(lines)
    });
    while let Some(lines) = chunks.try_next().await? {
        file.write_all(lines.as_bytes())?;
    }
    Ok(())
}

async fn write_parquet(
    rows: impl Stream<Item = Result<RecordBatch>> + Unpin,
    schema: SchemaRef,
    compression: Compression,
    file: &mut File,
    workers: usize,
) -> Result<()> {
    // Parquet has no unit for seconds, and other readers would see plain numbers.
    let in_millis = |field: &FieldRef| match field.data_type() {
        DataType::Timestamp(TimeUnit::Second, zone) => Field::clone(field)
            .with_data_type(DataType::Timestamp(TimeUnit::Millisecond, zone.clone())),
        _ => Field::clone(field),
    };
    let schema = Arc::new(Schema::new(schema.fields().iter().map(in_millis).collect::<Vec<_>>()));
    let properties = WriterProperties::builder().set_compression(compression).build();
    let (mut file, groups) = ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties))?
        .into_serialized_writer()?;
    let groups = Arc::new(groups);
    let batches = rows.chunks(ROW_GROUP_BATCHES).enumerate();
    let batches = batches
        .map(|(group, batches)| Ok((group, batches.into_iter().collect::<Result<Vec<_>>>()?)));
    let mut row_groups =
        in_order(batches, workers, move |(group, batches): (usize, Vec<RecordBatch>)| {
            let mut writers = groups.create_column_writers(group)?;
            for batch in batches {
                let leaves = schema.fields().iter().zip(batch.columns()).map(|(field, column)| {
                    Ok(compute_leaves(field, &strict_cast(column, field.data_type())?)?)
                });
                let leaves = leaves.collect::<Result<Vec<_>>>()?;
                writers
                    .iter_mut()
                    .zip(leaves.iter().flatten())
                    .try_for_each(|(writer, leaf)| writer.write(leaf))?;
            }
            Ok(writers.into_iter().map(|writer| writer.close()).collect::<Result<Vec<_>, _>>()?)
        });
    while let Some(columns) = row_groups.try_next().await? {
        let mut group = file.next_row_group()?;
        columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
        group.close()?;
    }
    file.close()?;
    Ok(())
}
