//! The filters that a scan applies itself: those that cannot fail, and so may see retired rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, MAX_INLINE_VIEW_LEN, RecordBatch, make_view};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;

use crate::ROW_ID;

/// Whether `filter` only compares stored columns and constants.
pub fn cannot_fail(filter: &Expr) -> bool {
    use Operator::*;
    let may_fail = |part: &Expr| {
        Ok(match part {
            Expr::Column(column) => column.name == ROW_ID,
            Expr::BinaryExpr(binary) => !matches!(
                binary.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | And | Or
            ),
            Expr::Like(like) => !matches!(*like.pattern, Expr::Literal(..)),
            Expr::Literal(..)
            | Expr::Not(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::InList(_)
            | Expr::Between(_) => false,
            _ => true,
        })
    };
    matches!(filter.exists(may_fail), Ok(false))
}

/// Whether `filter` is `column = constant`.
pub(super) fn is_constant_under(filter: &Expr, column: &str) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = filter else {
        return false;
    };
    left.try_as_col().is_some_and(|own| own.name == column) && right.as_literal().is_some()
}

/// Conditions that must all hold. It applies to any batch that starts with its columns.
#[derive(Debug)]
pub struct Filter {
    /// All of them, for `EXPLAIN`.
    pub whole: Expr,
    /// The columns that they use, in the table's order.
    pub columns: SchemaRef,
    short_texts: Vec<ShortTexts>,
    rest: Option<Arc<dyn PhysicalExpr>>,
}

/// A text column that must be, or must not be, one of a few values that fit in a view.
///
/// Arrow's kernel branches on each row, and on a column such as a status guesses wrong so often that
/// it takes half of a scan's time.
#[derive(Debug)]
struct ShortTexts {
    column: usize,
    views: Vec<u128>,
    is_negated: bool,
}

impl ShortTexts {
    /// The optimizer has spelt a short `IN` list out with `OR`.
    fn of(condition: &Expr, columns: &Schema) -> Option<Self> {
        let mut tests = split_binary(condition, Operator::Or).into_iter().map(|test| {
            let Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Eq | Operator::NotEq),
                right,
            }) = test
            else {
                return None;
            };
            let (Expr::Column(column), Expr::Literal(ScalarValue::Utf8View(Some(text)), _)) =
                (&**left, &**right)
            else {
                return None;
            };
            let view = (text.len() <= MAX_INLINE_VIEW_LEN as usize)
                .then(|| make_view(text.as_bytes(), 0, 0))?;
            let column = columns.index_of(&column.name).ok()?;
            Some(Self { column, views: vec![view], is_negated: *op == Operator::NotEq })
        });
        let first = tests.next()??;
        tests.try_fold(first, |mut all, next| {
            let next = next
                .filter(|next| next.column == all.column && !next.is_negated && !all.is_negated)?;
            all.views.extend(next.views);
            Some(all)
        })
    }

    fn passes(&self, rows: &RecordBatch) -> BooleanBuffer {
        let texts = rows.column(self.column).as_string_view();
        let views = &texts.views()[..];
        let equal =
            |&wanted: &u128| BooleanBuffer::collect_bool(views.len(), |row| views[row] == wanted);
        let found = self.views.iter().map(equal).reduce(|a, b| &a | &b);
        let found = found.unwrap_or_else(|| BooleanBuffer::new_unset(views.len()));
        where_known(if self.is_negated { !&found } else { found }, texts)
    }
}

fn where_known(passes: BooleanBuffer, values: &dyn Array) -> BooleanBuffer {
    values.nulls().map_or(passes.clone(), |known| &passes & known.inner())
}

impl Filter {
    /// Of those `filters` that [`cannot_fail`], if there are any.
    pub fn plan(session: &dyn Session, table: &Schema, filters: &[Expr]) -> Result<Option<Self>> {
        let conditions = || filters.iter().filter(|filter| cannot_fail(filter));
        let Some(whole) = conjunction(conditions().cloned()) else { return Ok(None) };
        let used = whole.column_refs();
        let fields = table
            .fields()
            .iter()
            .filter(|field| used.iter().any(|column| column.name == *field.name()));
        let columns = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()));
        let (mut short_texts, mut rest) = (Vec::new(), Vec::new());
        for condition in conditions() {
            match ShortTexts::of(condition, &columns) {
                Some(test) => short_texts.push(test),
                None => rest.push(condition.clone()),
            }
        }
        let named = DFSchema::try_from(Arc::clone(&columns))?;
        let rest =
            conjunction(rest).map(|rest| session.create_physical_expr(rest, &named)).transpose()?;
        Ok(Some(Self { whole, columns, short_texts, rest }))
    }

    /// Whether it asks for certain values, and so may pass very few rows.
    pub(super) fn has_equality(&self) -> bool {
        let is_equality = |test: &&Expr| match test {
            Expr::BinaryExpr(binary) => binary.op == Operator::Eq,
            Expr::InList(list) => !list.negated,
            _ => false,
        };
        let conditions = split_conjunction(&self.whole);
        conditions.into_iter().any(|each| split_binary(each, Operator::Or).iter().all(is_equality))
    }

    /// A guess at one in how many rows pass, by which a join's sides are chosen.
    pub(super) fn rows_a_match(&self) -> usize {
        let of_one = |condition: &Expr| match condition {
            Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }) => 10,
            _ => 3,
        };
        split_conjunction(&self.whole)
            .into_iter()
            .map(of_one)
            .fold(1, usize::saturating_mul)
            .min(1000)
    }

    /// A bit for each of `rows`, set if it is `live` and passes.
    pub fn passes(&self, rows: &RecordBatch, live: Option<BooleanBuffer>) -> Result<BooleanBuffer> {
        let rest = self
            .rest
            .as_ref()
            .map(|rest| rest.evaluate(rows)?.into_array(rows.num_rows()))
            .transpose()?;
        let rest = rest.map(|rest| where_known(rest.as_boolean().values().clone(), &rest));
        let all = self.short_texts.iter().map(|test| test.passes(rows)).chain(rest).chain(live);
        Ok(all.reduce(|a, b| &a & &b).unwrap_or_else(|| BooleanBuffer::new_set(rows.num_rows())))
    }
}
