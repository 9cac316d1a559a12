//! Expressions over a table's columns, such as the parts of a key.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

/// Expressions with the few columns that they read. They apply to any batch that has those columns
/// by name, so one definition serves incoming and stored rows.
#[derive(Debug, Clone)]
pub struct Derived {
    inputs: SchemaRef,
    expressions: Vec<Arc<dyn PhysicalExpr>>,
}

impl Derived {
    /// Plans `expressions`, which name columns of `schema` without a qualifier.
    pub fn plan(session: &dyn Session, schema: &Schema, expressions: Vec<Expr>) -> Result<Self> {
        let used: HashSet<_> =
            expressions.iter().flat_map(Expr::column_refs).map(|c| c.name()).collect();
        let fields = schema.fields().iter().filter(|field| used.contains(field.name().as_str()));
        let inputs = Arc::new(Schema::new(
            fields.map(|f| Field::clone(f).with_nullable(true)).collect::<Vec<_>>(),
        ));
        let columns = Arc::new(DFSchema::try_from(Arc::clone(&inputs))?);
        // Functions such as `coalesce` and `now` exist only until they are simplified away.
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_schema(Arc::clone(&columns))
                .with_config_options(Arc::clone(session.config().options()))
                .with_query_execution_start_time(
                    session.execution_props().query_execution_start_time,
                )
                .build(),
        );
        let plan = |expression: Expr| {
            let expression = match expression {
                column @ Expr::Column(_) => column,
                other => simplifier.simplify(simplifier.coerce(other, &columns)?)?,
            };
            session.create_physical_expr(expression, &columns)
        };
        Ok(Self { expressions: expressions.into_iter().map(plan).collect::<Result<_>>()?, inputs })
    }

    /// The columns that the expressions read.
    pub fn inputs(&self) -> &SchemaRef {
        &self.inputs
    }

    /// The column that the first expression is, if it is no more than one.
    pub(crate) fn leading_column(&self) -> Option<&Field> {
        Some(self.inputs.field(self.expressions.first()?.downcast_ref::<Column>()?.index()))
    }

    pub(crate) fn is_plain_columns(&self) -> bool {
        self.expressions.iter().all(|expression| expression.downcast_ref::<Column>().is_some())
    }

    /// A field for each expression, named by its position.
    pub fn outputs(&self) -> Result<Vec<Field>> {
        let field = |(position, expression): (usize, &Arc<dyn PhysicalExpr>)| {
            Ok(Field::new(position.to_string(), expression.data_type(&self.inputs)?, true))
        };
        self.expressions.iter().enumerate().map(field).collect()
    }

    /// The value of each expression for every row of `batch`.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.evaluate_live(batch, None)
    }

    /// As `evaluate`, but a row that is not `live` gets any value, and cannot cause an error.
    pub fn evaluate_live(
        &self,
        batch: &RecordBatch,
        live: Option<BooleanBuffer>,
    ) -> Result<Vec<ArrayRef>> {
        let column = |field: &Arc<Field>| {
            let column = batch.column_by_name(field.name()).cloned();
            column.ok_or_else(|| {
                internal_datafusion_err!("a batch lacks the column {}", field.name())
            })
        };
        let columns = self.inputs.fields().iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let inputs =
            RecordBatch::try_new_with_options(Arc::clone(&self.inputs), columns, &options)?;
        let live = live.map(BooleanArray::from);
        let value = |expression: &Arc<dyn PhysicalExpr>| match &live {
            Some(live) if !expression.children().is_empty() => {
                expression.evaluate_selection(&inputs, live)
            }
            _ => expression.evaluate(&inputs),
        };
        self.expressions
            .iter()
            .map(|expression| value(expression)?.into_array(batch.num_rows()))
            .collect()
    }
}
