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
use hindsql_exec::ParquetFiles;
use hindsql_store::cannot_fail;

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

    /// The files that `filters` let through.
    fn chosen(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<usize>> {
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
        Ok(files)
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

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Inexact};
        let is_applied = |filter| matches!(self.source, Source::Parquet(_)) && cannot_fail(filter);
        Ok(filters.iter().map(|filter| if is_applied(filter) { Exact } else { Inexact }).collect())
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
        // The first rows of a file are what someone who asks for a few of them expects.
        let is_peek = limit.is_some() && filters.is_empty();
        let workers = if is_peek { 1 } else { session.config().target_partitions() };
        match &self.source {
            Source::Parquet(parquet) => {
                parquet.scan(session, (&files, &self.of_paths), wanted, filters, workers)
            }
            Source::Text(text) => {
                let partition = |files: &[_]| {
                    Arc::new(TextPartition {
                        text: Arc::clone(text),
                        files: files.to_vec(),
                        of_paths: self.of_paths.clone(),
                        wanted: wanted.clone(),
                        schema: Arc::clone(&schema),
                    }) as _
                };
                Ok(Arc::new(StreamingTableExec::try_new(
                    Arc::clone(&schema),
                    // In the order given, which decides ties in a replacing table.
                    files.chunks(files.len().div_ceil(workers)).map(partition).collect(),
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
    files: Vec<usize>,
    of_paths: RecordBatch,
    wanted: Vec<usize>,
    schema: SchemaRef,
}

impl PartitionStream for TextPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (Self { text, files, of_paths, wanted, schema }, workers) =
            (self.clone(), context.session_config().target_partitions());
        let stored = text.schema().fields().len();
        let read = move |file: usize| {
            let of_path =
                of_paths.columns().iter().map(|values| ScalarValue::try_from_array(values, file));
            let of_path: Vec<_> = of_path.collect::<Result<_>>()?;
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
