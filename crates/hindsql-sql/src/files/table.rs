//! Files of any format as a table: their own columns, and then those that their paths give.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::parquet::ParquetFiles;

/// Some columns of some rows, and how many rows those are.
pub(super) type Columns = (Vec<ArrayRef>, usize);

/// CSV or JSON files whose columns' types have been found.
pub(super) trait TextFiles: Debug + Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// The `columns` of one file, in order, parsed on up to `workers` tasks.
    fn read(
        self: Arc<Self>,
        file: usize,
        columns: Vec<usize>,
        workers: usize,
    ) -> Result<BoxStream<'static, Result<Columns>>>;
}

#[derive(Debug)]
pub(super) enum Source {
    Parquet(ParquetFiles),
    Text(Arc<dyn TextFiles>),
}

impl Source {
    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::Parquet(files) => files.schema(),
            Self::Text(files) => files.schema(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct FileTable {
    source: Source,
    /// A row a file.
    of_paths: RecordBatch,
    schema: SchemaRef,
}

impl FileTable {
    pub(super) fn new(
        source: Source,
        files: usize,
        of_paths: Vec<(String, ArrayRef)>,
    ) -> Result<Self> {
        let field = |(name, values): (String, ArrayRef)| {
            (Arc::new(Field::new(name, values.data_type().clone(), true)), values)
        };
        let (fields, values): (Vec<_>, Vec<_>) = of_paths.into_iter().map(field).unzip();
        let schema = Arc::new(Schema::new([&source.schema().fields()[..], &fields].concat()));
        let rows = RecordBatchOptions::new().with_row_count(Some(files));
        Ok(Self {
            source,
            of_paths: RecordBatch::try_new_with_options(
                Arc::new(Schema::new(fields)),
                values,
                &rows,
            )?,
            schema,
        })
    }

    fn is_about_paths(&self, filter: &Expr) -> bool {
        let used = filter.column_refs();
        !used.is_empty()
            && !filter.is_volatile()
            && used.iter().all(|column| self.of_paths.column_by_name(&column.name).is_some())
    }

    /// The files that `filters` let through, each with what its path gives.
    fn chosen(
        &self,
        session: &dyn Session,
        filters: &[Expr],
    ) -> Result<Vec<(usize, Vec<ScalarValue>)>> {
        let (mut files, named): (Vec<_>, _) =
            ((0..self.of_paths.num_rows()).collect(), DFSchema::try_from(self.of_paths.schema())?);
        for filter in filters.iter().filter(|filter| self.is_about_paths(filter)) {
            let test = session.create_physical_expr(filter.clone(), &named);
            // One that fails here may never meet that value among the rows.
            if let Ok(passes) = test.and_then(|test| {
                test.evaluate(&self.of_paths)?.into_array(self.of_paths.num_rows())
            }) && let Some(passes) = passes.as_boolean_opt()
            {
                files.retain(|&file| {
                    datafusion::arrow::array::Array::is_valid(passes, file) && passes.value(file)
                });
            }
        }
        let values = |file| {
            self.of_paths
                .columns()
                .iter()
                .map(|column| ScalarValue::try_from_array(column, file))
                .collect::<Result<_>>()
        };
        files.into_iter().map(|file| Ok((file, values(file)?))).collect()
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    // Other filters reach a Parquet scan through the physical optimizer.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters
            .iter()
            .map(|filter| if self.is_about_paths(filter) { Inexact } else { Unsupported })
            .collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let (files, schema) =
            (self.chosen(session, filters)?, Arc::new(self.schema.project(&wanted)?));
        if files.is_empty() {
            return Ok(Arc::new(datafusion::physical_plan::empty::EmptyExec::new(schema)));
        }
        // In the order given, which decides ties in a replacing table.
        let groups = files.chunks(files.len().div_ceil(session.config().target_partitions()));
        match &self.source {
            Source::Parquet(parquet) => {
                parquet.scan(session, groups.collect(), self.of_paths.schema(), wanted, limit).await
            }
            Source::Text(text) => {
                let partition = |files: &[_]| {
                    Arc::new(TextPartition {
                        text: Arc::clone(text),
                        files: files.to_vec(),
                        wanted: wanted.clone(),
                        schema: Arc::clone(&schema),
                    }) as _
                };
                Ok(Arc::new(StreamingTableExec::try_new(
                    Arc::clone(&schema),
                    groups.map(partition).collect(),
                    None,
                    [],
                    false,
                    limit,
                )?))
            }
        }
    }
}

#[derive(Debug, Clone)]
struct TextPartition {
    text: Arc<dyn TextFiles>,
    files: Vec<(usize, Vec<ScalarValue>)>,
    wanted: Vec<usize>,
    schema: SchemaRef,
}

impl PartitionStream for TextPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (Self { text, files, wanted, schema }, workers) =
            (self.clone(), context.session_config().target_partitions());
        let stored = text.schema().fields().len();
        let read = move |(file, of_path): (usize, Vec<ScalarValue>)| {
            let (wanted, schema) = (wanted.clone(), Arc::clone(&schema));
            let own = wanted.iter().copied().filter(|&column| column < stored).collect();
            let complete = move |(own, rows): Columns| {
                let mut own = own.into_iter();
                let column = |&at: &usize| match at.checked_sub(stored) {
                    Some(at) => Some(of_path[at].to_array_of_size(rows)),
                    None => own.next().map(Ok),
                };
                let columns = wanted.iter().filter_map(column).collect::<Result<_>>()?;
                let rows = RecordBatchOptions::new().with_row_count(Some(rows));
                Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &rows)?)
            };
            Result::<_>::Ok(
                Arc::clone(&text).read(file, own, workers)?.map(move |columns| complete(columns?)),
            )
        };
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            stream::iter(files).map(read).try_flatten(),
        ))
    }
}
