//! Python's calling convention. Keywords travel as one trailing value after the positionals.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ObjectRepr};
use minijinja::{Error, State, Value};

use crate::environment::{Mode, environment};
use crate::failure::{Failure, error};
use crate::values::{pairs, text, type_name};

type Body = dyn Fn(&mut State, &[Value]) -> Result<Value, Error> + Send + Sync;

pub(crate) struct Function(Box<Body>);

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<function>")
    }
}

impl Object for Function {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, state: &mut State, args: &[Value]) -> Result<Value, Error> {
        (self.0)(state, args)
    }

    fn custom_cmp(
        self: &Arc<Self>,
        other: &minijinja::value::DynObject,
    ) -> Option<std::cmp::Ordering> {
        Some(Arc::as_ptr(self).cmp(&std::ptr::from_ref(other.downcast_ref::<Self>()?)))
    }
}

/// A callable value.
pub fn function(f: impl Fn(&[Value]) -> Result<Value, Error> + Send + Sync + 'static) -> Value {
    function_with_state(move |_, args| f(args))
}

pub(crate) fn function_with_state(
    f: impl Fn(&mut State, &[Value]) -> Result<Value, Error> + Send + Sync + 'static,
) -> Value {
    Value::from_object(Function(Box::new(f)))
}

/// Calls a value from outside any render. A trailing [`keywords`] value holds the keywords.
pub fn call(callable: &Value, args: &[Value]) -> Result<Value, Failure> {
    Ok(callable.call(&mut environment(Mode::STRICT).empty_state(), args)?)
}

/// The trailing value that holds a call's keywords.
pub fn keywords(pairs: impl IntoIterator<Item = (String, Value)>) -> Value {
    Kwargs::from_iter(pairs).into()
}

/// A call's positional arguments, and its keywords in the order written.
pub fn split_keywords(args: &[Value]) -> (&[Value], Vec<(String, Value)>) {
    let (positional, named) = split(args);
    (positional, named.map(|(name, value)| (text(&name), value)).collect())
}

pub(crate) fn split(args: &[Value]) -> (&[Value], impl Iterator<Item = (Value, Value)>) {
    let (positional, named) = match args.split_last() {
        Some((last, rest)) if last.is_kwargs() => (rest, Some(pairs(last))),
        _ => (args, None),
    };
    (positional, named.into_iter().flatten())
}

/// Binds arguments to `names` as Python does. One that is missing, none or undefined is `None`.
pub fn arguments<const N: usize>(
    function: &str,
    args: &[Value],
    names: [&str; N],
) -> Result<[Option<Value>; N], Error> {
    let bound = bind(function, args, names)?;
    Ok(bound.map(|slot| slot.filter(|value| !value.is_none() && !value.is_undefined())))
}

/// As [`arguments`], where none and undefined are values like any other.
pub(crate) fn bind<const N: usize>(
    function: &str,
    args: &[Value],
    names: [&str; N],
) -> Result<[Option<Value>; N], Error> {
    let (positional, named) = split(args);
    if positional.len() > N {
        return Err(too_many(function, N, positional.len()));
    }
    let mut slots: [_; N] = std::array::from_fn(|at| positional.get(at).cloned());
    for (name, value) in named {
        let Some(at) = names.iter().position(|known| name.as_str() == Some(known)) else {
            return Err(error(format!("{function}() takes no keyword argument '{name}'")));
        };
        if slots[at].replace(value).is_some() {
            return Err(error(format!("{function}() got two values for argument '{name}'")));
        }
    }
    Ok(slots)
}

/// As [`bind`], where every argument must be given.
pub(crate) fn exactly<const N: usize>(
    function: &str,
    args: &[Value],
    names: [&str; N],
) -> Result<[Value; N], Error> {
    let slots = bind(function, args, names)?;
    match slots.iter().position(Option::is_none) {
        Some(at) => Err(missing(function, names[at])),
        None => Ok(slots.map(Option::unwrap_or_default)),
    }
}

pub(crate) fn too_many(function: &str, most: usize, given: usize) -> Error {
    let plural = if most == 1 { "" } else { "s" };
    error(format!("{function}() takes at most {most} argument{plural}, and was given {given}"))
}

pub(crate) fn missing(function: &str, name: &str) -> Error {
    error(format!("{function}() is missing the argument '{name}'"))
}

pub(crate) fn integer(value: &Value) -> Result<i64, Error> {
    let is_whole = value.is_integer() || value.kind() == minijinja::value::ValueKind::Bool;
    match value.as_i64() {
        Some(number) if is_whole => Ok(number),
        _ if is_whole => Err(error(format!("the integer {value} is too large"))),
        _ => Err(error(format!("expected an integer, not '{}'", type_name(value)))),
    }
}

pub(crate) fn integer_or(value: Option<Value>, default: i64) -> Result<i64, Error> {
    value.filter(|value| !value.is_none()).map_or(Ok(default), |value| integer(&value))
}

pub(crate) fn string(value: &Value) -> Result<&str, Error> {
    value.as_str().ok_or_else(|| error(format!("expected a string, not '{}'", type_name(value))))
}

pub(crate) fn flag(value: Option<Value>) -> bool {
    value.is_some_and(|value| value.is_true())
}
