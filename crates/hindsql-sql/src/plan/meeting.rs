//! The type in which values of different types meet, where DataFusion's choice would lose data.
//!
//! | Meeting | DataFusion | Here |
//! |---|---|---|
//! | A timestamp and text or a date | Nanoseconds, which end in 2262 | Microseconds |
//! | Timestamps of two precisions | The coarser, which cuts the other | Microseconds |
//! | A float and a decimal | A decimal, which rounds the float and has no NaN | The float |
//! | Two spans of time, compared | Months, then days, then the rest | Their lengths |
//! | A boolean and a whole number, compared | An error | 0 or 1 |
//! | A date and a number | Days since 1970 | An error |

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, cast};
use hindsql_store::types::sql_name;

use crate::functions::casts::{self, prepare_cast};
use crate::functions::{self, counts_seconds, is_span};

fn is_nanoseconds(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

fn zone_of(data_type: &DataType) -> Option<Arc<str>> {
    if let DataType::Timestamp(_, zone) = data_type { zone.clone() } else { None }
}

/// Refuses a number beside a date or a time. It is most often a date without its quotes.
pub(super) fn check_times(types: &[DataType]) -> Result<()> {
    match types.iter().find(|each| casts::is_time(each) && !counts_seconds(each)) {
        Some(time) if types.iter().any(DataType::is_numeric) => plan_err!(
            "a number cannot stand for a {}; put a date in quotes, as in '2024-01-31'",
            sql_name(time)
        ),
        _ => Ok(()),
    }
}

/// The type to which some of `types` must be cast before DataFusion sees them together.
pub(super) fn meeting_type(types: &[DataType]) -> Option<DataType> {
    let candidate = |each: &DataType| match each {
        DataType::Timestamp(..) if !types.iter().any(is_nanoseconds) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, types.iter().find_map(zone_of)))
        }
        DataType::Float32 if types.contains(&DataType::Float64) => None,
        DataType::Float32 | DataType::Float64 | DataType::Boolean => Some(each.clone()),
        _ => None,
    };
    let mut known = types.iter().filter(|each| !each.is_null());
    if known.next().is_none_or(|first| known.all(|each| each == first)) {
        return None;
    }
    types.iter().find_map(candidate).filter(|to| types.iter().any(|from| needs_cast(from, to)))
}

pub(super) fn needs_cast(from: &DataType, to: &DataType) -> bool {
    match to {
        DataType::Timestamp(..) => {
            from.is_string()
                || matches!(
                    from,
                    DataType::Date32
                        | DataType::Date64
                        | DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _)
                )
        }
        // `dbt_is_deleted` is text.
        DataType::Boolean => from.is_string(),
        _ => from.is_decimal(),
    }
}

fn types_of(operands: &[&mut Expr], columns: &DFSchema) -> Vec<DataType> {
    // A type that cannot be found is DataFusion's to report.
    operands.iter().map(|operand| operand.get_type(columns).unwrap_or(DataType::Null)).collect()
}

/// Casts `value`, of type `from`, if it needs that to meet `to`.
pub(super) fn meet(value: &mut Expr, from: &DataType, to: &DataType, columns: &DFSchema) {
    if needs_cast(from, to) {
        let to = match (from, to) {
            (DataType::Timestamp(_, zone), DataType::Timestamp(unit, _)) => {
                &DataType::Timestamp(*unit, zone.clone())
            }
            _ => to,
        };
        prepare_cast(value, to, columns);
        let convert = match to {
            _ if functions::is_finer(from, to) => functions::finer,
            DataType::Timestamp(..) if from.is_string() => |text, to| casts::own(text, to, false),
            _ => cast,
        };
        *value = convert(std::mem::take(value), to.clone());
    }
}

/// Prepares operands that must take one type. Says if it changed any.
pub(super) fn align<'a>(
    operands: impl IntoIterator<Item = &'a mut Expr>,
    columns: &DFSchema,
) -> bool {
    let mut operands: Vec<_> = operands.into_iter().collect();
    let mut types = types_of(&operands, columns);
    pin_to_utc(&mut operands, &mut types) | align_typed(operands, &types, columns)
}

/// Beside a timestamp in another zone, one with none is in the session's, which is UTC.
fn pin_to_utc(operands: &mut [&mut Expr], types: &mut [DataType]) -> bool {
    let has_zone = types
        .iter()
        .any(|each| matches!(each, DataType::Timestamp(_, Some(zone)) if &**zone != "UTC"));
    let mut changed = false;
    for (operand, own) in operands.iter_mut().zip(types).filter(|_| has_zone) {
        if let DataType::Timestamp(unit, None) = *own {
            *own = DataType::Timestamp(unit, Some("UTC".into()));
            (**operand, changed) = (cast(std::mem::take(*operand), own.clone()), true);
        }
    }
    changed
}

/// The same, and a whole number that is compared with a `DateTime` is seconds since 1970.
fn pin_times(operands: &mut [&mut Expr], types: &mut [DataType]) -> bool {
    let time = types.iter().find(|each| counts_seconds(each)).cloned();
    let mut changed = false;
    for (operand, own) in operands.iter_mut().zip(&mut *types).filter(|(_, own)| own.is_integer()) {
        let Some(time) = &time else { break };
        **operand = functions::since_1970(std::mem::take(*operand), time);
        (*own, changed) = (time.clone(), true);
    }
    pin_to_utc(operands, types) | changed
}

fn align_typed(operands: Vec<&mut Expr>, types: &[DataType], columns: &DFSchema) -> bool {
    let Some(to) = meeting_type(types) else { return false };
    operands.into_iter().zip(types).for_each(|(operand, from)| meet(operand, from, &to, columns));
    true
}

/// As [`align`], for operands that are only compared, so that they need only keep their order.
pub(super) fn align_compared<'a>(
    operands: impl IntoIterator<Item = &'a mut Expr>,
    columns: &DFSchema,
) -> Result<bool> {
    let mut operands: Vec<_> = operands.into_iter().collect();
    let mut types = types_of(&operands, columns);
    check_times(&types)?;
    let is_pinned = pin_times(&mut operands, &mut types);
    let is_interval = |each: &DataType| matches!(each, DataType::Interval(_));
    let may_be_far = |each: &DataType| {
        !is_nanoseconds(each)
            && (each.is_string() || matches!(each, DataType::Timestamp(..) | DataType::Date32))
    };
    if types.iter().any(is_interval)
        && types.iter().all(|each| is_span(each) || each.is_string() || each.is_null())
    {
        operands
            .into_iter()
            .for_each(|operand| *operand = functions::span_length(std::mem::take(operand)));
    } else if let Some(fine) =
        types.iter().find(|each| is_nanoseconds(each) && types.iter().any(may_be_far))
    {
        for (operand, _) in operands.into_iter().zip(&types).filter(|(_, each)| may_be_far(each)) {
            *operand = functions::clamp_to_nanoseconds(std::mem::take(operand), fine.clone());
        }
    } else if types.contains(&DataType::Boolean) && types.iter().any(DataType::is_integer) {
        for (flag, _) in
            operands.into_iter().zip(&types).filter(|(_, each)| **each == DataType::Boolean)
        {
            *flag = cast(std::mem::take(flag), DataType::UInt8);
        }
    } else {
        return Ok(align_typed(operands, &types, columns) | is_pinned);
    }
    Ok(true)
}

/// `rows`, with each column cast to its entry in `types`, if it has one.
pub(super) fn cast_columns(
    rows: &Arc<LogicalPlan>,
    types: &[Option<DataType>],
) -> Result<Arc<LogicalPlan>> {
    let mut columns: Vec<_> = rows.schema().iter().map(Expr::from).collect();
    let mut changed = false;
    for ((column, (table, field)), to) in columns.iter_mut().zip(rows.schema().iter()).zip(types) {
        if let Some(to) = to.as_ref().filter(|to| field.data_type() != *to) {
            *column = casts::implicit(std::mem::take(column), to, rows.schema())?
                .alias_qualified(table.cloned(), field.name());
            changed = true;
        }
    }
    if !changed {
        return Ok(Arc::clone(rows));
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(rows))?)))
}
