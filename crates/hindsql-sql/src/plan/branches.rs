//! Values of which a row takes one, as in `CASE` and `coalesce`, and which so need one type.
//!
//! Text in quotes takes the type of the others: `CASE ... THEN '7' ELSE n END` is a number.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::type_coercion::binary::type_union_coercion;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::literals::adapt;
use super::meeting::{align, check_times, meeting_type, needs_cast};
use crate::functions::{self, casts};

/// The type that can hold a value of each of `types`.
pub(crate) fn common_type(types: &[DataType]) -> Option<DataType> {
    if let Some(exact) = exact_type(types) {
        return Some(exact);
    }
    let met = meeting_type(types);
    let mut types =
        types.iter().map(|own| met.as_ref().filter(|to| needs_cast(own, to)).unwrap_or(own));
    types.try_fold(DataType::Null, |all, one| {
        if all == *one { Some(all) } else { type_union_coercion(&all, one) }
    })
}

/// The same for exact numbers and booleans, where DataFusion has another type or none.
fn exact_type(types: &[DataType]) -> Option<DataType> {
    let numbers = || types.iter().filter(|each| !each.is_null() && **each != DataType::Boolean);
    let digits = numbers().map(functions::digits).collect::<Option<Vec<_>>>()?;
    if !numbers().any(DataType::is_decimal) {
        let integers =
            || numbers().cloned().reduce(|a, b| type_union_coercion(&a, &b).unwrap_or(a));
        return types.contains(&DataType::Boolean).then(integers).flatten();
    }
    let scale = digits.iter().map(|own| own.1).max()?;
    let precision = digits.iter().map(|own| own.0 + (scale - own.1).cast_unsigned()).max()?;
    (precision <= DECIMAL128_MAX_PRECISION).then_some(DataType::Decimal128(precision, scale))
}

/// The type of a `UNION`'s column, where DataFusion would choose another. Here text stays text.
pub(super) fn union_type(types: &[DataType]) -> Option<DataType> {
    if types.iter().any(DataType::is_string) {
        let is_other = |own: &DataType| !own.is_string() && !own.is_null() && !own.is_binary();
        return types.iter().any(is_other).then_some(DataType::Utf8View);
    }
    exact_type(types).or_else(|| meeting_type(types).and_then(|_| common_type(types)))
}

pub(super) fn is_text_literal(value: &Expr) -> bool {
    value.as_literal().is_some_and(|literal| literal.try_as_str().flatten().is_some())
}

/// The type that text in quotes takes beside values of `others`, unless it stays text.
pub(super) fn type_for_text(others: &[DataType]) -> Option<DataType> {
    common_type(others).filter(|to| !to.is_string() && !to.is_null())
}

/// Prepares the branches to meet. Says if it changed any.
pub(super) fn align_branches<'a>(
    branches: impl IntoIterator<Item = &'a mut Expr>,
    columns: &DFSchema,
) -> Result<bool> {
    let mut branches: Vec<_> = branches.into_iter().collect();
    let typed = branches.iter_mut().filter(|branch| !is_text_literal(branch));
    let is_adapted = adapt(typed.map(|branch| &mut **branch), |_| true, columns);
    // A type that cannot be found is DataFusion's to report.
    let others = branches.iter().filter(|branch| !is_text_literal(branch));
    let others: Vec<_> =
        others.map(|each| each.get_type(columns).unwrap_or(DataType::Null)).collect();
    check_times(&others)?;
    let to = (others.len() < branches.len()).then(|| type_for_text(&others)).flatten();
    if let Some(to) = &to {
        for text in branches.iter_mut().filter(|branch| is_text_literal(branch)) {
            **text = casts::implicit(std::mem::take(*text), to, columns)?;
        }
    }
    let exact = exact_type(&others).filter(|exact| others.iter().any(|own| own != exact));
    if let Some(exact) = &exact {
        for branch in &mut branches {
            **branch = casts::implicit(std::mem::take(*branch), exact, columns)?;
        }
    }
    Ok(align(branches, columns) | is_adapted | to.is_some() | exact.is_some())
}

/// The same for the results of a `CASE`, which DataFusion takes to have the type of the first.
pub(super) fn align_results(mut results: Vec<&mut Expr>, columns: &DFSchema) -> Result<()> {
    results.iter_mut().for_each(|result| functions::unwrap_untyped(result));
    align_branches(results.iter_mut().map(|result| &mut **result), columns)?;
    let types =
        results.iter().map(|result| result.get_type(columns)).collect::<Result<Vec<_>>>()?;
    if let Some(to) = common_type(&types) {
        for (result, _) in results.into_iter().zip(types).filter(|(_, own)| *own != to) {
            *result = casts::implicit(std::mem::take(result), &to, columns)?;
        }
    }
    Ok(())
}
