//! Joining lists, and comparing a value with each item of one.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, ListArray, make_comparator};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, interleave};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::string;
use datafusion::logical_expr::Expr;
use hindsql_store::types::sql_name;

use super::casts::{self, prepare_cast};
use super::kernels::kernel;
use super::lists::list;
use super::overloads::{Call, Definition, MANY};
use crate::plan::common_type;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("concat", 1..=MANY, |call| {
        if call.types.iter().any(DataType::is_list) {
            return concatenate(call, false);
        }
        let mut parts = call.arguments.to_vec();
        for part in &mut parts {
            prepare_cast(part, &DataType::Utf8, call.columns);
        }
        Ok(string::concat().call(parts))
    }),
    ("list_concat", 1..=MANY, |call| concatenate(call, false)),
    ("#||", 2..=2, |call| concatenate(call, true)),
    ("#any", 3..=3, holds_for_any),
];

fn shared_type(call: &Call, types: &[DataType]) -> Result<DataType> {
    let names = || types.iter().map(sql_name).collect::<Vec<_>>().join(" and ");
    let name = call.name.trim_start_matches('#');
    common_type(types).map_or_else(|| plan_err!("{name} cannot mix {}; add a cast", names()), Ok)
}

/// A NULL list makes the result NULL if `is_strict`, and is otherwise empty.
fn concatenate(call: &Call, is_strict: bool) -> Result<Expr> {
    let item_type = |(at, own): (usize, &DataType)| match own {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Ok(item.data_type().clone())
        }
        DataType::Null => Ok(DataType::Null),
        _ => call.mistyped(at, "only lists beside a list"),
    };
    let items = call.types.iter().enumerate().map(item_type).collect::<Result<Vec<_>>>()?;
    let item = Arc::new(Field::new_list_field(shared_type(call, &items)?, true));
    let to = DataType::List(Arc::clone(&item));
    let lists = (0..items.len()).map(|at| call.cast(at, &to)).collect::<Result<_>>()?;
    let name = if is_strict { "list_concat_strict" } else { "list_concat" };
    Ok(kernel(name, lists, to, move |values| {
        let lists: Vec<_> = values.iter().map(|lists| lists.as_list::<i32>()).collect();
        let (mut places, mut lengths) = (Vec::new(), Vec::new());
        for row in 0..lists[0].len() {
            let before = places.len();
            for (part, list) in lists.iter().enumerate().filter(|(_, list)| list.is_valid(row)) {
                let own = list.value_offsets()[row]..list.value_offsets()[row + 1];
                places.extend(own.map(|at| (part, at as usize)));
            }
            lengths.push(places.len() - before);
        }
        if i32::try_from(places.len()).is_err() {
            return exec_err!("the joined lists are too long");
        }
        let offsets = OffsetBuffer::from_lengths(lengths);
        let items: Vec<_> = lists.iter().map(|list| list.values().as_ref()).collect();
        let strict = lists.iter().filter(|_| is_strict);
        let nulls = strict.fold(None, |all, list| NullBuffer::union(all.as_ref(), list.nulls()));
        let items = interleave(&items, &places)?;
        Ok(Arc::new(ListArray::try_new(Arc::clone(&item), offsets, items, nulls)?))
    }))
}

/// `value operator ANY (list)`, given as the list, the value and the operator. As with a subquery,
/// it is unknown rather than false if a comparison is.
fn holds_for_any(call: &Call) -> Result<Expr> {
    let operator = call.constant(2)?;
    let holds: fn(Ordering) -> bool = match operator {
        "=" => Ordering::is_eq,
        "<>" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        _ => Ordering::is_ge,
    };
    let (lists, item) = list(call)?;
    let to = match call.arguments[1].as_literal() {
        Some(_) if call.types[1].is_string() && !item.is_null() => item,
        _ => shared_type(call, &[call.types[1].clone(), item])?,
    };
    let lists = casts::implicit(lists, &DataType::new_list(to.clone(), true), call.columns)?;
    let arguments = vec![lists, call.cast(1, &to)?];
    Ok(kernel(format!("{operator} any"), arguments, DataType::Boolean, move |values| {
        let (lists, sought) = (values[0].as_list::<i32>(), &values[1]);
        let compare = make_comparator(sought, lists.values(), SortOptions::default())?;
        let nulls = [sought.logical_nulls(), lists.values().logical_nulls()];
        let is_known = |side: usize, at| nulls[side].as_ref().is_none_or(|n| n.is_valid(at));
        let answer = |row: usize| {
            let own = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
            let mut answer = Some(false);
            for at in own.filter(|_| lists.is_valid(row)) {
                if !(is_known(0, row) && is_known(1, at)) {
                    answer = None;
                } else if holds(compare(row, at)) {
                    return Some(true);
                }
            }
            answer
        };
        Ok(Arc::new((0..lists.len()).map(answer).collect::<BooleanArray>()))
    }))
}
