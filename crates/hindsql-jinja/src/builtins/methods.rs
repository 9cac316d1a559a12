//! Calls, and the read-only methods that every string, mapping and sequence has.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

use super::strings;
use crate::arguments::{bind, integer_or, missing};
use crate::environment::Mode;
use crate::failure::{error, unknown_method};
use crate::values::{dict, items, list, none, pairs, position, repr, type_name};

/// The render names the undefined value, from the span of the instruction.
fn on_undefined(state: &State) -> Result<Value, Error> {
    if Mode::of(state).is_lenient {
        Ok(Value::UNDEFINED)
    } else {
        Err(ErrorKind::UndefinedError.into())
    }
}

/// Calls the first value with the rest.
pub(crate) fn invoke(state: &mut State, args: &[Value]) -> Result<Value, Error> {
    match args.split_first() {
        Some((callee, args)) if callee.as_object().is_some() => callee.call(state, args),
        Some((callee, _)) if !callee.is_undefined() => {
            Err(error(format!("'{}' is not callable", type_name(callee))))
        }
        _ => on_undefined(state),
    }
}

/// The subject of a slice. minijinja would slice an undefined one into an empty list, which prints.
pub(crate) fn sliceable(state: &mut State, args: &[Value]) -> Result<Value, Error> {
    match args {
        [subject] if !subject.is_undefined() => Ok(subject.clone()),
        _ => on_undefined(state).map(|_| "".into()),
    }
}

/// Calls a method that the value itself does not know.
pub(super) fn call(
    state: &mut State,
    value: &Value,
    name: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let is_unknown = |error: &Error| error.kind() == ErrorKind::UnknownMethod;
    let result = match value.kind() {
        ValueKind::Undefined => return on_undefined(state),
        ValueKind::String => strings::call(value.as_str().unwrap_or_default(), name, args),
        ValueKind::Map => of_mapping(value, name, args),
        ValueKind::Seq | ValueKind::Iterable => of_sequence(value, name, args),
        _ => unknown_method(),
    };
    let result = match result {
        Err(error) if is_unknown(&error) => {
            pycompat::unknown_method_callback(state, value, name, args)
        }
        result => return result,
    };
    if !result.as_ref().is_err_and(is_unknown) {
        return result;
    }
    match value.get_attr(name)? {
        member if !member.is_undefined() => member.call(state, args),
        _ => on_undefined(state).map_err(|_| {
            let owner = if value.kind() == ValueKind::Map { "object" } else { type_name(value) };
            error(format!("this {owner} has no method or macro named '{name}'"))
        }),
    }
}

fn of_mapping(mapping: &Value, name: &str, args: &[Value]) -> Result<Value, Error> {
    Ok(match name {
        "get" => {
            let [key, default] = bind(name, args, ["key", "default"])?;
            let key = key.ok_or_else(|| missing(name, "key"))?;
            let found = mapping.as_object().and_then(|object| object.get_value(&key));
            found.or(default).unwrap_or_else(none)
        }
        "keys" => list(items(mapping)?),
        "values" => list(pairs(mapping).map(|(_, value)| value).collect()),
        "items" => list(pairs(mapping).map(Value::from).collect()),
        "copy" => dict(pairs(mapping)),
        _ => return unknown_method(),
    })
}

fn of_sequence(sequence: &Value, name: &str, args: &[Value]) -> Result<Value, Error> {
    match name {
        "index" => {
            let [item, start] = bind(name, args, ["value", "start"])?;
            let (item, items) = (item.ok_or_else(|| missing(name, "value"))?, items(sequence)?);
            let start = strings::clamp(integer_or(start, 0)?, items.len());
            let absent = || error(format!("{} is not in the list", repr(&item)));
            Ok((start + position(&items[start..], &item)?.ok_or_else(absent)?).into())
        }
        "copy" => Ok(list(items(sequence)?)),
        _ => unknown_method(),
    }
}
