//! A replacing table on any DataFusion session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream_partitioned};
use hindsql_store::{
    Column, Kind, NewTable, Planner, Table, TableScan, TableSchema, TableState, TableWrite,
    WriteMode, in_source_order, keep_source_order, retry_conflicts,
};

use crate::{Definition, ReplacingWrite, Rules};

/// A provider that reads the table's latest version, and takes `INSERT INTO`. If another writer
/// changes its columns, open it again.
#[derive(Debug, Clone)]
pub struct ReplacingTable {
    opened: TableScan,
    rules: Rules,
}

impl ReplacingTable {
    /// Creates an empty table with this name and these columns.
    pub async fn create(
        planner: &dyn Planner,
        table: &Table,
        (name, columns): (&str, &Schema),
        definition: Definition,
    ) -> Result<Self> {
        let column = |field: &Arc<Field>| {
            let mut column = Column::new(field.name(), field.data_type())?;
            column.nullable = field.is_nullable();
            Ok(column)
        };
        let schema = Arc::new(TableSchema::new(
            columns.fields().iter().map(column).collect::<Result<_>>()?,
        )?);
        definition.bind(planner, &schema)?;
        retry_conflicts(|| async {
            let base = table.latest().await?;
            if let Some(base) = base.as_ref().filter(|base| base.kind != Kind::Dropped) {
                return plan_err!("the {} {} already exists", base.kind.noun(), base.name);
            }
            let (schema, properties) = (Arc::clone(&schema), vec![definition.property()]);
            let new = NewTable { base, name: name.to_owned(), schema, properties };
            new.begin(table, Kind::Replacing, 1)?.finish("CREATE TABLE", Ok(())).await
        })
        .await?;
        Self::open(planner, table).await
    }

    /// The replacing table in `table`.
    pub async fn open(planner: &dyn Planner, table: &Table) -> Result<Self> {
        let state = table.latest().await?;
        let state =
            state.ok_or_else(|| plan_datafusion_err!("{} holds no table", table.folder()))?;
        let rules = Definition::of(&state)?.bind(planner, &state.schema)?;
        Ok(Self { opened: TableScan::new(table.clone(), state), rules })
    }

    async fn latest(&self) -> Result<Arc<TableState>> {
        let opened = self.opened.state();
        match self.opened.table().latest().await? {
            Some(now) if now.id == opened.id && now.schema.arrow() == opened.schema.arrow() => {
                Ok(now)
            }
            _ => plan_err!("{} has been altered or replaced; open it again", opened.name),
        }
    }
}

#[async_trait]
impl TableProvider for ReplacingTable {
    fn schema(&self) -> SchemaRef {
        self.opened.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.opened.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = Definition::scan(self.opened.table().clone(), self.latest().await?)?;
        rows.scan(session, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation == InsertOp::Overwrite {
            return not_impl_err!("a replacing table cannot be overwritten by an insert");
        }
        // Optimized here and hidden in a leaf, since the session's own settings would shuffle it.
        let mut options = session.config_options().clone();
        keep_source_order(&mut options);
        let rules = PhysicalOptimizer::new().rules;
        let input = rules.iter().try_fold(input, |plan, rule| rule.optimize(plan, &options))?;
        let count = Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]));
        let insert = Arc::new(Insert { target: self.clone(), input, count: Arc::clone(&count) });
        Ok(Arc::new(StreamingTableExec::try_new(count, vec![insert], None, [], false, None)?))
    }
}

#[derive(Debug, Clone)]
struct Insert {
    target: ReplacingTable,
    input: Arc<dyn ExecutionPlan>,
    count: SchemaRef,
}

impl Insert {
    async fn attempt(&self, context: &Arc<TaskContext>) -> Result<RecordBatch> {
        let write = ReplacingWrite {
            table: self.target.opened.table().clone(),
            mode: WriteMode::Insert { base: self.target.latest().await?, reads_table: false },
            rules: self.target.rules.clone(),
            kept_columns: Vec::new(),
        };
        let rows = execute_stream_partitioned(
            reset_plan_states(Arc::clone(&self.input))?,
            Arc::clone(context),
        )?;
        let counts =
            Arc::new(write).run(rows, Arc::clone(context), ExecutionPlanMetricsSet::new()).await?;
        Ok(RecordBatch::try_new(
            Arc::clone(&self.count),
            vec![Arc::new(UInt64Array::from(counts))],
        )?)
    }
}

impl PartitionStream for Insert {
    fn schema(&self) -> &SchemaRef {
        &self.count
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (insert, context) = (self.clone(), in_source_order(&context));
        let count = async move { retry_conflicts(|| insert.attempt(&context)).await };
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.count),
            futures::stream::once(count),
        ))
    }
}
