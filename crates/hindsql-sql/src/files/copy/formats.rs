//! Writing rows as text or as Parquet, encoded on every core.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::types::strict_cast;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::files::bytes::Packing;
use crate::files::in_order;
use crate::text;

pub(super) type Batches<'a> = BoxStream<'a, Result<RecordBatch>>;

#[derive(Debug, Clone)]
pub(super) enum TextForm {
    Csv {
        delimiter: char,
        header: bool,
        null: String,
    },
    /// An object a line, or one list of them.
    Json {
        is_list: bool,
    },
}

/// Pieces that are packed apart, one after another, are a valid file.
fn packed(text: String, packing: Packing) -> Result<Vec<u8>> {
    Ok(match packing {
        Packing::Plain => text.into_bytes(),
        Packing::Zstd => zstd::encode_all(text.as_bytes(), 0)?,
        Packing::Gzip => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(text.as_bytes())?;
            encoder.finish()?
        }
    })
}

pub(super) async fn write_text(
    rows: Batches<'_>,
    schema: SchemaRef,
    (form, packing): (TextForm, Packing),
    file: &mut File,
    workers: usize,
) -> Result<()> {
    let (mut head, is_list) = (String::new(), matches!(form, TextForm::Json { is_list: true }));
    match form {
        TextForm::Csv { delimiter, header: true, .. } => {
            text::write_csv_header(&schema, delimiter, &mut head)
        }
        _ => head.extend(is_list.then_some('[')),
    }
    file.write_all(&packed(head, packing)?)?;
    let rows = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).enumerate();
    let rows = rows.map(|(number, batch)| Ok((number, batch?)));
    let mut pieces = in_order(rows, workers, move |(number, batch): (usize, RecordBatch)| {
        let mut lines = String::new();
        match &form {
            TextForm::Csv { delimiter, null, .. } => {
                // A lone NULL would be a blank line, which readers skip.
                let null = if batch.num_columns() == 1 && null.is_empty() { "\"\"" } else { null };
                text::write_csv_with_null(&batch, *delimiter, null, &mut lines)?;
            }
            TextForm::Json { is_list: true } => {
                lines.push_str(if number == 0 { "\n" } else { ",\n" });
                text::write_json(&batch, ",\n", &mut lines)?;
            }
            TextForm::Json { is_list: false } => {
                text::write_json(&batch, "\n", &mut lines)?;
                lines.push('\n');
            }
        }
        packed(lines, packing)
    });
    while let Some(piece) = pieces.try_next().await? {
        file.write_all(&piece)?;
    }
    if is_list {
        file.write_all(&packed("\n]\n".to_owned(), packing)?)?;
    }
    Ok(())
}

/// `rows` in groups of `size`, and then the rest.
fn row_groups(rows: Batches<'_>, size: usize) -> BoxStream<'_, Result<Vec<RecordBatch>>> {
    let next = move |(mut rows, mut spare): (_, Option<RecordBatch>)| async move {
        let (mut group, mut room) = (Vec::new(), size);
        while room > 0 {
            let batch = if spare.is_some() {
                spare.take()
            } else {
                TryStreamExt::try_next(&mut rows).await?
            };
            let Some(batch) = batch else { break };
            let taken = batch.num_rows().min(room);
            spare =
                (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            group.push(batch.slice(0, taken));
            room -= taken;
        }
        Ok((room < size).then_some((group, (rows, spare))))
    };
    stream::try_unfold((rows.fuse(), None), next).boxed()
}

pub(super) async fn write_parquet(
    rows: Batches<'_>,
    schema: SchemaRef,
    (compression, group_rows): (Compression, usize),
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
    let batches =
        row_groups(rows, group_rows).enumerate().map(|(group, batches)| Ok((group, batches?)));
    let mut encoded =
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
    while let Some(columns) = encoded.try_next().await? {
        let mut group = file.next_row_group()?;
        columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
        group.close()?;
    }
    file.close()?;
    Ok(())
}
