//! Python's comparisons. minijinja orders any two values; Python refuses `none < 1`.

use std::cell::Cell;
use std::cmp::Ordering;

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::{DEEPEST, Dict, List, Number, Set, is, is_sequence, items, pairs, position, type_name};
use crate::failure::error;
use crate::modules;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Compares the insides of two containers, unless that has gone too deep already.
fn inside<T>(compare: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    if DEPTH.get() >= DEEPEST {
        return Err(error("the values are nested too deeply to compare"));
    }
    DEPTH.set(DEPTH.get() + 1);
    let result = super::with_stack(compare);
    DEPTH.set(DEPTH.get() - 1);
    result
}

/// Bounds the depth of minijinja's own comparison, which cannot fail.
pub(super) fn total_order(compare: impl FnOnce() -> Ordering) -> Ordering {
    inside(|| Ok(compare())).unwrap_or(Ordering::Less)
}

fn is_same(left: &Value, right: &Value) -> bool {
    super::text::address(left).is_some_and(|address| super::text::address(right) == Some(address))
}

pub(crate) fn equal(left: &Value, right: &Value) -> Result<bool, Error> {
    if let (Some(left), Some(right)) = (left.as_str(), right.as_str()) {
        return Ok(left == right);
    }
    if let (Some(left), Some(right)) = (Number::of(left), Number::of(right)) {
        return Ok(left.order(right) == Some(Ordering::Equal));
    }
    if is_same(left, right) {
        return Ok(true);
    }
    if is::<Set>(left) || is::<Set>(right) {
        let members = |value: &Value| value.downcast_object_ref().map(Set::members);
        return Ok(members(left) == members(right));
    }
    if is_sequence(left) && is_sequence(right) && left.is_tuple() == right.is_tuple() {
        let (left, right) = (items(left)?, items(right)?);
        return Ok(left.len() == right.len() && first_difference(&left, &right)?.is_none());
    }
    if is::<Dict>(left) && is::<Dict>(right) && left.len() == right.len() {
        return inside(|| {
            for (key, value) in pairs(left) {
                match right.as_object().and_then(|right| right.get_value(&key)) {
                    Some(other) if equal(&value, &other)? => {}
                    _ => return Ok(false),
                }
            }
            Ok(true)
        });
    }
    match modules::type_name(left).or(modules::type_name(right)) {
        Some(_) if let Some(order) = modules::order(left, right) => Ok(order.is_eq()),
        _ => Ok(modules::type_name(left) == modules::type_name(right) && left == right),
    }
}

fn first_difference(left: &[Value], right: &[Value]) -> Result<Option<usize>, Error> {
    inside(|| {
        for (at, (left, right)) in left.iter().zip(right).enumerate() {
            if !equal(left, right)? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    })
}

/// `None` where neither is the greater, as with NaN or two sets that overlap.
fn order(left: &Value, right: &Value) -> Result<Option<Ordering>, Error> {
    if let (Some(left), Some(right)) = (left.as_str(), right.as_str()) {
        return Ok(Some(left.cmp(right)));
    }
    if let (Some(left), Some(right)) = (Number::of(left), Number::of(right)) {
        return Ok(left.order(right));
    }
    if is_sequence(left) && is_sequence(right) {
        let (left, right) = (items(left)?, items(right)?);
        return match first_difference(&left, &right)? {
            Some(at) => inside(|| order(&left[at], &right[at])),
            None => Ok(Some(left.len().cmp(&right.len()))),
        };
    }
    if let [Some(left), Some(right)] =
        [left, right].map(|set| set.downcast_object_ref().map(Set::members))
    {
        let is_nested = left.is_subset(&right) || right.is_subset(&left);
        return Ok(is_nested.then(|| left.len().cmp(&right.len())));
    }
    modules::order(left, right).map(Some).ok_or_else(|| {
        error(format!("cannot compare '{}' with '{}'", type_name(left), type_name(right)))
    })
}

pub(crate) fn less(left: &Value, right: &Value) -> Result<bool, Error> {
    Ok(order(left, right)?.is_some_and(Ordering::is_lt))
}

pub(crate) fn at_most(left: &Value, right: &Value) -> Result<bool, Error> {
    Ok(order(left, right)?.is_some_and(Ordering::is_le))
}

pub(crate) fn greater(left: &Value, right: &Value) -> Result<bool, Error> {
    Ok(order(left, right)?.is_some_and(Ordering::is_gt))
}

pub(crate) fn at_least(left: &Value, right: &Value) -> Result<bool, Error> {
    Ok(order(left, right)?.is_some_and(Ordering::is_ge))
}

pub(crate) fn is_in(item: &Value, container: &Value) -> Result<bool, Error> {
    if let Some(list) = container.downcast_object::<List>() {
        return list
            .live()
            .map(|other| equal(&other, item))
            .find(|is| !matches!(is, Ok(false)))
            .unwrap_or(Ok(false));
    }
    if let Some(set) = container.downcast_object_ref::<Set>() {
        return Ok(set.contains(item));
    }
    match (container.as_str(), container.as_object()) {
        (Some(text), _) => Ok(text.contains(crate::arguments::string(item)?)),
        (_, Some(object)) if matches!(container.kind(), ValueKind::Map | ValueKind::Plain) => {
            Ok(object.get_value(item).is_some())
        }
        _ => Ok(position(&items(container)?, item)?.is_some()),
    }
}

/// A stable sort. The standard library's may panic on an order that fails or is not total.
pub(super) fn sorted(
    items: Vec<Value>,
    mut key: impl FnMut(&Value) -> Result<Value, Error>,
    reverse: bool,
) -> Result<Vec<Value>, Error> {
    let keys = items.iter().map(&mut key).collect::<Result<Vec<_>, _>>()?;
    let precedes = if reverse { greater } else { less };
    let mut places: Vec<usize> = Vec::with_capacity(items.len());
    for (at, key) in keys.iter().enumerate() {
        let mut failure = None;
        let place = places.partition_point(|&other| {
            !precedes(key, &keys[other]).unwrap_or_else(|error| failure.replace(error).is_some())
        });
        failure.map_or(Ok(()), Err)?;
        places.insert(place, at);
    }
    Ok(places.into_iter().map(|at| items[at].clone()).collect())
}
