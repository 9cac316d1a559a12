//! `COPY ... TO`: a query's rows as a file or a folder, which appears whole or not at all.

mod formats;
mod partitions;
mod target;

use std::fs::File;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use formats::{Batches, TextForm, write_parquet, write_text};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use hindsql_store::suggest;
use parquet::basic::{Compression, ZstdLevel};
use target::{Existing, Target, staging, upload};

use super::bytes::Packing;
use super::{Format, Items, Options};

const ROW_GROUP_ROWS: usize = 122_880;

/// How `COPY` writes its files.
#[derive(Debug, Clone)]
pub struct CopyOptions {
    layout: Layout,
    partition_by: Vec<String>,
    writes_keys: bool,
    existing: Existing,
}

#[derive(Debug, Clone)]
enum Layout {
    Parquet(Compression, usize),
    Text(TextForm, Packing),
}

impl CopyOptions {
    pub(crate) fn new(path: &str, given: Vec<(String, Items)>) -> Result<Self> {
        let mut options = Options::new("COPY to this format", given);
        let (by_ending, plain) = Packing::of(Path::new(path));
        let ending = plain.extension().map(|ending| ending.to_string_lossy().to_lowercase());
        let name = options.text(&["format"])?.or(ending.clone()).unwrap_or_default();
        let packing = |options: &mut Options| {
            let given = options.text(&["compression"])?.filter(|name| name != "auto");
            given.as_deref().map_or(Ok(by_ending), Packing::named)
        };
        let layout = match Format::named(&name) {
            _ if matches!(ending.as_deref(), Some("bz2" | "xz" | "zip")) => {
                return plan_err!(
                    "COPY compresses only with gzip or zstd; end {path} in .gz or .zst"
                );
            }
            None => {
                return plan_err!(
                    "cannot tell which format to write {path} in; add (FORMAT parquet), csv or json"
                );
            }
            Some(Format::Parquet) if by_ending != Packing::Plain => {
                return plan_err!("Parquet is compressed inside; leave the last ending off {path}");
            }
            Some(Format::Parquet) => {
                let rows = options.parsed(&["row_group_size"], "a number of rows", |rows| {
                    rows.parse::<NonZeroUsize>().ok()
                })?;
                Layout::Parquet(
                    compression(&mut options)?,
                    rows.map_or(ROW_GROUP_ROWS, usize::from),
                )
            }
            Some(Format::Csv) => {
                let usual = if name.eq_ignore_ascii_case("tsv") { b'\t' } else { b',' };
                let form = TextForm::Csv {
                    delimiter: options.delimiter()?.unwrap_or(usual).into(),
                    header: options.flag(&["header"])? != Some(false),
                    null: options.text(&["nullstr", "null"])?.unwrap_or_default(),
                };
                Layout::Text(form, packing(&mut options)?)
            }
            Some(Format::Json) => Layout::Text(
                TextForm::Json { is_list: options.flag(&["array"])? == Some(true) },
                packing(&mut options)?,
            ),
        };
        let partition_by = options.list(&["partition_by"])?.unwrap_or_default();
        let mut modes = Vec::new();
        for (name, mode) in [
            ("overwrite", Existing::Overwrite),
            ("overwrite_or_ignore", Existing::OverwriteOrIgnore),
            ("append", Existing::Append),
        ] {
            modes.extend((options.flag(&[name])? == Some(true)).then_some(mode));
        }
        let existing = match modes[..] {
            [] => Existing::Refuse,
            [Existing::Append] if partition_by.is_empty() => {
                return plan_err!("APPEND needs PARTITION_BY; one file is always replaced whole");
            }
            [only] => only,
            _ => {
                return plan_err!(
                    "COPY takes only one of OVERWRITE, OVERWRITE_OR_IGNORE and APPEND"
                );
            }
        };
        let writes_keys = options.flag(&["write_partition_columns"])? == Some(true);
        options.finish().map(|()| Self { layout, partition_by, writes_keys, existing })
    }

    fn ending(&self) -> String {
        let Layout::Text(form, packing) = &self.layout else { return "parquet".to_owned() };
        let packed = match packing {
            Packing::Plain => "",
            Packing::Gzip => ".gz",
            Packing::Zstd => ".zst",
        };
        format!("{}{packed}", if matches!(form, TextForm::Csv { .. }) { "csv" } else { "json" })
    }
}

fn compression(options: &mut Options) -> Result<Compression> {
    let name = options.text(&["compression", "codec"])?.unwrap_or("snappy".to_owned());
    let level = options.parsed(&["compression_level"], "a number from 1 to 22", |level| {
        ZstdLevel::try_new(level.parse().ok()?).ok()
    })?;
    Ok(match name.to_lowercase().as_str() {
        "zstd" => Compression::ZSTD(level.unwrap_or_default()),
        _ if level.is_some() => return plan_err!("COMPRESSION_LEVEL needs COMPRESSION zstd"),
        "uncompressed" | "none" => Compression::UNCOMPRESSED,
        "snappy" => Compression::SNAPPY,
        "lz4" | "lz4_raw" => Compression::LZ4_RAW,
        "gzip" => Compression::GZIP(Default::default()),
        "brotli" => Compression::BROTLI(Default::default()),
        _ => {
            return plan_err!(
                "unknown compression {name}; {}",
                suggest(&name, ["snappy", "zstd", "lz4", "gzip", "brotli", "uncompressed"])
            );
        }
    })
}

/// Writes `rows` to `path`, which is a URL or starts at `directory`, and returns how many there were.
pub fn copy_to<'a>(
    rows: SendableRecordBatchStream,
    (directory, path): (&'a Path, &'a str),
    options: &'a CopyOptions,
    context: Arc<TaskContext>,
) -> BoxFuture<'a, Result<u64>> {
    Box::pin(async move {
        let target = Target::new(directory, path)?;
        let written = async {
            if !options.partition_by.is_empty() {
                return partitions::write(rows, &target, options, context).await;
            }
            let (schema, workers) = (rows.schema(), context.session_config().target_partitions());
            match &target {
                Target::Local(path) => {
                    let mut staged =
                        staging().make_in(target.staging_folder(), |at| File::create_new(at))?;
                    let count =
                        write_file(rows, schema, staged.as_file_mut(), options, workers).await?;
                    staged.persist(path).map_err(|cause| cause.error)?;
                    Ok(count)
                }
                Target::Remote(url) => {
                    let mut staged = tempfile::tempfile()?;
                    let count = write_file(rows, schema, &mut staged, options, workers).await?;
                    upload(staged, url).await.map(|()| count)
                }
            }
        };
        written.await.map_err(|error| match error {
            DataFusionError::IoError(cause) => {
                let reason = cause.to_string();
                exec_datafusion_err!(
                    "cannot write {target}: {}",
                    reason.split(" at path").next().unwrap_or(&reason)
                )
            }
            other => other,
        })
    })
}

async fn write_file(
    rows: Batches<'_>,
    schema: SchemaRef,
    file: &mut File,
    options: &CopyOptions,
    workers: usize,
) -> Result<u64> {
    let mut count = 0;
    let rows = rows.inspect_ok(|batch| count += batch.num_rows() as u64).boxed();
    match options.layout.clone() {
        Layout::Parquet(compression, size) => {
            write_parquet(rows, schema, (compression, size), file, workers).await?
        }
        Layout::Text(form, packing) => {
            write_text(rows, schema, (form, packing), file, workers).await?
        }
    }
    file.sync_all()?;
    Ok(count)
}
