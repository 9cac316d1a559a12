//! `COPY ... (PARTITION_BY ...)`: a folder for each key, as `year=2026/data_0.parquet`.
//!
//! The rows are sorted by key, spilling if they must, so one file is open at a time. The whole tree
//! is written under a hidden name, and moved into place at the end.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::partition;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan};
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::{IdSource, RandomIds, same_name, suggest};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::target::{Existing, Target, staging};
use super::{CopyOptions, write_file};
use crate::files::paths::HIVE_NULL;
use crate::text;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

struct Once(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("rows")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.1.lock().unwrap_or_else(PoisonError::into_inner).take();
        rows.unwrap_or_else(|| Box::pin(EmptyRecordBatchStream::new(Arc::clone(&self.0))))
    }
}

/// `rows` by `keys` and otherwise as they came, with a last column that is their position.
fn sorted(
    rows: SendableRecordBatchStream,
    keys: &[usize],
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let position = Arc::new(Field::new("#position", DataType::UInt64, false));
    let schema = Arc::new(Schema::new([&rows.schema().fields()[..], &[position]].concat()));
    let (numbered_schema, mut next) = (Arc::clone(&schema), 0);
    let numbered = rows.map(move |batch| {
        let (_, mut columns, count) = batch?.into_parts();
        columns.push(Arc::new(UInt64Array::from_iter_values(next..next + count as u64)));
        next += count as u64;
        Ok(RecordBatch::try_new(Arc::clone(&numbered_schema), columns)?)
    });
    let numbered = Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), numbered));
    let source = Arc::new(Once(Arc::clone(&schema), Mutex::new(Some(numbered))));
    let by = keys.iter().copied().chain([schema.fields().len() - 1]);
    let order = LexOrdering::new(by.map(|at| {
        PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(at).name(), at)))
    }));
    let input =
        StreamingTableExec::try_new(Arc::clone(&schema), vec![source], None, [], false, None)?;
    SortExec::new(
        order.ok_or_else(|| plan_datafusion_err!("PARTITION_BY needs a column"))?,
        Arc::new(input),
    )
    .execute(0, context)
}

/// Each run of rows with one key, and its folder.
fn runs(
    batch: &RecordBatch,
    keys: &[usize],
    kept: &[usize],
) -> Result<Vec<(PathBuf, RecordBatch)>> {
    let (keys, kept) = (batch.project(keys)?, batch.project(kept)?);
    let run = |rows: std::ops::Range<usize>| {
        let mut folder = PathBuf::new();
        for (field, values) in keys.schema_ref().fields().iter().zip(keys.columns()) {
            let value = match values.logical_nulls().is_some_and(|nulls| nulls.is_null(rows.start))
            {
                true => HIVE_NULL.to_owned(),
                // The word itself would be read back as no value.
                false => match text::formatter(values)?.value(rows.start).try_to_string()? {
                    word if word == "NULL" => "%4EULL".to_owned(),
                    other => utf8_percent_encode(&other, ESCAPED).to_string(),
                },
            };
            folder.push(format!(
                "{}={value}",
                utf8_percent_encode(field.name(), ESCAPED).to_string().replace('.', "%2E")
            ));
        }
        Ok((folder, kept.slice(rows.start, rows.len())))
    };
    partition(keys.columns())?.ranges().into_iter().map(run).collect()
}

pub(super) async fn write(
    rows: SendableRecordBatchStream,
    target: &Target,
    options: &CopyOptions,
    context: Arc<TaskContext>,
) -> Result<u64> {
    let (schema, workers) = (rows.schema(), context.session_config().target_partitions());
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let place = |key: &String| {
        let place = names().position(|name| same_name(name, key));
        place.ok_or_else(|| {
            plan_datafusion_err!(
                "there is no column {key} to partition by; {}",
                suggest(key, names())
            )
        })
    };
    let keys = options.partition_by.iter().map(place).collect::<Result<Vec<_>>>()?;
    let kept: Vec<_> =
        (0..schema.fields().len()).filter(|at| options.writes_keys || !keys.contains(at)).collect();
    if kept.is_empty() {
        return plan_err!("every column is in PARTITION_BY, which leaves none to write");
    }
    target.check_folder(options.existing).await?;

    let staged = staging().tempdir_in(target.staging_folder())?;
    let (tree, schema) = (staged.path().join("new"), Arc::new(schema.project(&kept)?));
    fs::create_dir(&tree)?;
    let number = if options.existing == Existing::Append {
        RandomIds.next_id().to_string()
    } else {
        "0".to_owned()
    };
    let name = format!("data_{number}.{}", options.ending());
    let pieces = sorted(rows, &keys, context)?
        .map(|batch| Result::<_>::Ok(stream::iter(runs(&batch?, &keys, &kept)?).map(Ok)));
    let (mut pieces, mut files, mut count) = (pieces.try_flatten().boxed(), Vec::new(), 0);
    let mut next: Option<(PathBuf, RecordBatch)> = pieces.try_next().await?;
    while let Some((folder, first)) = next.take() {
        let own =
            stream::unfold((&mut pieces, &mut next, &folder), async |(pieces, next, folder)| {
                match pieces.try_next().await {
                    Ok(Some((own, rows))) if own == *folder => {
                        Some((Ok(rows), (pieces, next, folder)))
                    }
                    Ok(other) => {
                        *next = other;
                        None
                    }
                    Err(cause) => Some((Err(cause), (pieces, next, folder))),
                }
            });
        fs::create_dir_all(tree.join(&folder))?;
        files.push(folder.join(&name));
        let mut file = File::create_new(tree.join(&folder).join(&name))?;
        count += write_file(
            stream::iter([Ok(first)]).chain(own).boxed(),
            Arc::clone(&schema),
            &mut file,
            options,
            workers,
        )
        .await?;
    }

    target.publish((staged.path(), &tree), files, options.existing).await.map(|()| count)
}
