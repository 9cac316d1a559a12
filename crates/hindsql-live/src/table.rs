//! A server's table as a provider, and its scan.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use hindsql_store::memory::used_bytes;
use hindsql_store::tasks::spawn;

use crate::columns::{Column, Texts};
use crate::{Reading, filters};

/// A whole table, or with `sql` a query, the scan of one.
#[derive(Clone)]
pub(crate) struct LiveTable {
    reading: Arc<Reading>,
    sql: String,
    columns: Vec<Column>,
    schema: SchemaRef,
}

impl LiveTable {
    pub fn new(reading: Arc<Reading>, sql: String, columns: Vec<Column>) -> Self {
        let fields =
            columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        Self { reading, sql, schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns }
    }

    fn parse(&self, texts: &[ArrayRef]) -> Result<RecordBatch> {
        let arrays = self.columns.iter().zip(texts).map(|(column, texts)| column.parse(texts));
        let options = RecordBatchOptions::new().with_row_count(Some(texts[0].len()));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            arrays.collect::<Result<_>>()?,
            &options,
        )?)
    }
}

impl fmt::Debug for LiveTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

#[async_trait]
impl TableProvider for LiveTable {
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
        let support = |filter: &&Expr| match filters::to_sql(filter, &self.columns) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.map_or(self.columns.clone(), |kept| {
            kept.iter().map(|&at| self.columns[at].clone()).collect()
        });
        let values =
            columns.iter().map(|column| &*column.sql).chain(columns.is_empty().then_some("1"));
        let mut sql = format!("SELECT {} FROM {}", values.collect::<Vec<_>>().join(", "), self.sql);
        for (at, filter) in
            filters.iter().filter_map(|filter| filters::to_sql(filter, &self.columns)).enumerate()
        {
            sql.extend([if at == 0 { " WHERE " } else { " AND " }, &filter]);
        }
        sql.extend(limit.map(|rows| format!(" LIMIT {rows}")));
        self.reading.scans.fetch_add(1, Relaxed);
        let scan = Self::new(Arc::clone(&self.reading), sql, columns);
        Ok(Arc::new(StreamingTableExec::try_new(
            Arc::clone(&scan.schema),
            vec![Arc::new(scan)],
            None,
            [],
            false,
            limit,
        )?))
    }
}

impl PartitionStream for LiveTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let ((sender, mut receiver), scan) = (tokio::sync::mpsc::channel(2), self.clone());
        let reader = spawn(async move {
            let mut rows = Texts::new(scan.columns.len().max(1), sender);
            let read = scan.reading.connection.lock().await.read(&scan.sql, &mut rows).await;
            read.map_err(|cause| {
                cause.context(format!(
                    "reading {}",
                    scan.sql.rsplit(" FROM ").next().unwrap_or_default()
                ))
            })?;
            rows.flush().await
        });
        let scan = self.clone();
        let rows = stream::poll_fn(move |task| receiver.poll_recv(task))
            .map(move |texts| scan.parse(&texts?));
        // The end of the rows counts only once the reader has said that they were all.
        let rows = rows.chain(reader.map_ok(|()| stream::empty()).try_flatten_stream());
        let schema = Arc::clone(&self.schema);
        if self.reading.scans.load(Relaxed) == 1 {
            return Box::pin(RecordBatchStreamAdapter::new(schema, rows));
        }
        // They share a connection, so one that waited for its consumer could hold up another for ever.
        let memory = MemoryConsumer::new("several tables of one attached database")
            .register(context.memory_pool());
        let held = spawn(async move {
            let hold = |rows: Result<RecordBatch>| {
                rows.and_then(|rows| memory.try_grow(used_bytes(rows.columns())).map(|()| rows))
            };
            let all: Vec<_> = rows.map(hold).try_collect().await?;
            Ok(stream::iter(all)
                .inspect(move |rows| memory.shrink(used_bytes(rows.columns())))
                .map(Ok))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, held.try_flatten_stream()))
    }
}
