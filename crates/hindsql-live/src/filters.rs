//! The conditions that a server can be trusted to keep every row of, in SQL that both dialects read.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;
use hindsql_store::quoted_text;

use crate::columns::{Column, timestamp};

/// `None` if the server might compare it otherwise than we do, as it does floats.
fn literal(value: &ScalarValue, column: &Column, is_equality: bool) -> Option<String> {
    let text =
        |value: &ScalarValue| value.cast_to(&DataType::Utf8).ok()?.try_as_str()?.map(str::to_owned);
    let is_plain = |each: char| (' '..='~').contains(&each) && each != '\\';
    match &column.data_type {
        // A collation can only make more texts equal, but orders them its own way.
        DataType::Utf8View => {
            let text =
                value.try_as_str()?.filter(|text| is_equality && text.chars().all(is_plain))?;
            Some(quoted_text(text))
        }
        other if *other != value.data_type() => None,
        number if number.is_integer() || number.is_decimal() || *number == DataType::Boolean => {
            text(value)
        }
        DataType::Date32 | DataType::Timestamp(..) => {
            let time = text(&value.cast_to(&timestamp(false)).ok()?)?.replace('T', " ");
            let time =
                if column.data_type == DataType::Date32 { time.split(' ').next()? } else { &time };
            (time.find('-') == Some(4) && time >= "1000").then(|| format!("'{time}'"))
        }
        _ => None,
    }
}

pub(crate) fn to_sql(filter: &Expr, columns: &[Column]) -> Option<String> {
    let column = |side: &Expr| {
        let name = &side.try_as_col()?.name;
        columns.iter().find(|column| column.name == *name)
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            Some(format!("({} {op} {})", to_sql(left, columns)?, to_sql(right, columns)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
            let (column, op, value) = match (column(left), column(right)) {
                (Some(column), _) => (column, *op, right),
                (_, column) => (column?, op.swap()?, left),
            };
            let value = literal(value.as_literal()?, column, op == Eq)?;
            matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
                .then(|| format!("{} {op} {value}", column.sql))
        }
        Expr::InList(list) if !list.negated && !list.list.is_empty() => {
            let column = column(&list.expr)?;
            let values = list.list.iter().map(|value| literal(value.as_literal()?, column, true));
            Some(format!("{} IN ({})", column.sql, values.collect::<Option<Vec<_>>>()?.join(", ")))
        }
        Expr::IsNull(value) => Some(format!("{} IS NULL", column(value)?.sql)),
        Expr::IsNotNull(value) => Some(format!("{} IS NOT NULL", column(value)?.sql)),
        Expr::Column(_) => Some(column(filter)?.sql.clone()),
        _ => None,
    }
}
