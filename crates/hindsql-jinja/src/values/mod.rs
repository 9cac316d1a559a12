//! Python's values, where minijinja has none like them.
//!
//! Lists, dicts and sets are shared and mutable, so they can hold themselves. No lock is held while
//! an item is compared or printed, and everything that walks into a container bounds its depth.

pub(crate) mod compare;
mod decimal;
mod dict;
mod json;
mod list;
mod number;
mod set;
mod text;

use minijinja::value::{Tuple, ValueKind};
use minijinja::{Error, Value};

pub(crate) use self::decimal::Decimal;
pub use self::decimal::decimal;
pub use self::dict::dict;
pub(crate) use self::dict::{Dict, checked_dict, entries};
pub(crate) use self::json::dumps;
pub use self::json::{from_json, to_json};
pub use self::list::list;
pub(crate) use self::list::{List, position};
pub(crate) use self::number::{Arithmetic, Number};
pub(crate) use self::set::{Set, set};
pub(crate) use self::text::repr;
pub use self::text::text;
use crate::failure::error;

pub(crate) const MOST_ITEMS: usize = 10_000_000;
const MOST_BYTES: usize = 256 << 20;
/// How far comparing, printing and converting go into containers.
const DEEPEST: usize = 100;

pub(crate) fn check_items(count: usize) -> Result<usize, Error> {
    let too_long = || error(format!("a list cannot have more than {MOST_ITEMS} items"));
    if count > MOST_ITEMS { Err(too_long()) } else { Ok(count) }
}

pub(crate) fn check_bytes(count: usize) -> Result<usize, Error> {
    let too_long = || error(format!("a string cannot be longer than {} MB", MOST_BYTES >> 20));
    if count > MOST_BYTES { Err(too_long()) } else { Ok(count) }
}

/// Python's tuple.
pub fn tuple(items: Vec<Value>) -> Value {
    Tuple::new(items).into()
}

pub(crate) fn none() -> Value {
    Value::from(())
}

/// What iterating over a value gives.
pub(crate) fn items(value: &Value) -> Result<Vec<Value>, Error> {
    if let Some(list) = value.downcast_object_ref::<List>() {
        return Ok(list.items());
    }
    let iterator = value.try_iter().ok().filter(|_| !value.is_none());
    let iterator =
        iterator.ok_or_else(|| error(format!("'{}' is not iterable", type_name(value))))?;
    let items = iterator.checked().take(MOST_ITEMS + 1).collect::<Result<Vec<_>, _>>()?;
    check_items(items.len())?;
    Ok(items)
}

/// A mapping's keys and values.
pub(crate) fn pairs(value: &Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    value.as_object().and_then(|object| object.try_iter_pairs()).into_iter().flatten()
}

/// Whether a value is a list, a tuple or something else that stands for one.
pub(crate) fn is_sequence(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) && !is::<Set>(value)
}

pub(crate) fn is<T: 'static>(value: &Value) -> bool {
    value.downcast_object_ref::<T>().is_some()
}

pub(crate) fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::Undefined => "Undefined",
        ValueKind::None => "NoneType",
        ValueKind::Bool => "bool",
        ValueKind::Number if value.is_integer() => "int",
        ValueKind::Number => "float",
        ValueKind::String => "str",
        ValueKind::Map => "dict",
        _ if value.is_tuple() => "tuple",
        _ if is::<Set>(value) => "set",
        _ if is::<Decimal>(value) => "Decimal",
        ValueKind::Seq | ValueKind::Iterable => "list",
        _ => crate::modules::type_name(value).unwrap_or("object"),
    }
}

/// Whether a value can be a key. Hashing a mutable container would take its lock.
fn is_hashable(value: &Value) -> bool {
    match value.downcast_object_ref::<Tuple>() {
        Some(tuple) => with_stack(|| tuple.iter().all(is_hashable)),
        None => !is::<List>(value) && !is::<Dict>(value) && !is::<Set>(value),
    }
}

fn hashable(value: Value) -> Result<Value, Error> {
    let refuse = |value| error(format!("a {} cannot be a key or a set's member", type_name(value)));
    if is_hashable(&value) { Ok(value) } else { Err(refuse(&value)) }
}

/// Runs one step of a recursion whose depth a template decides.
fn with_stack<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, step)
}
