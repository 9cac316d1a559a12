//! Python's operators on numbers, strings, containers and times.

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::format::percent;
use crate::failure::error;
use crate::modules;
use crate::values::{
    Arithmetic, Number, Set, check_bytes, check_items, checked_dict, is_sequence, items, list,
    text, tuple, type_name,
};

static UNDEFINED: Value = Value::UNDEFINED;

pub(crate) fn operands(args: &[Value]) -> (&Value, &Value) {
    (args.first().unwrap_or(&UNDEFINED), args.get(1).unwrap_or(&UNDEFINED))
}

/// The items of the only operand.
pub(crate) fn unpack(args: &[Value]) -> Result<Vec<Value>, Error> {
    items(operands(args).0)
}

/// Takes one tuple in which keys and values alternate.
pub(crate) fn dict_literal(args: &[Value]) -> Result<Value, Error> {
    let mut parts = unpack(args)?.into_iter();
    checked_dict(std::iter::from_fn(|| parts.next().zip(parts.next())))
}

/// Turns a sequence from minijinja, which may be a lazy view, into a list of its own.
pub(crate) fn own(args: &[Value]) -> Result<Value, Error> {
    match operands(args).0 {
        value if is_sequence(value) && !value.is_tuple() => Ok(list(items(value)?)),
        value => Ok(value.clone()),
    }
}

fn like(model: &Value, items: Vec<Value>) -> Value {
    if model.is_tuple() { tuple(items) } else { list(items) }
}

fn compute(op: Arithmetic, left: &Value, right: &Value) -> Result<Value, Error> {
    if let (Some(left), Some(right)) = (Number::of(left), Number::of(right)) {
        return op.apply(left, right).map(Value::from);
    }
    modules::compute(op, left, right).unwrap_or_else(|| {
        let (symbol, left, right) = (op.symbol(), type_name(left), type_name(right));
        Err(error(format!("cannot apply {symbol} to '{left}' and '{right}'")))
    })
}

pub(crate) fn negate(args: &[Value]) -> Result<Value, Error> {
    let operand = operands(args).0;
    compute(Arithmetic::Multiply, operand, &Value::from(-1))
        .map_err(|_| error(format!("cannot negate '{}'", type_name(operand))))
}

pub(crate) fn concatenate(left: &Value, right: &Value) -> Result<Value, Error> {
    let join = |left: &str, right: &str| {
        check_bytes(left.len() + right.len()).map(|_| [left, right].concat().into())
    };
    match (left.as_str(), right.as_str()) {
        (Some(left), Some(right)) => join(left, right),
        _ => join(&text(left), &text(right)),
    }
}

pub(crate) fn add(left: &Value, right: &Value) -> Result<Value, Error> {
    if left.kind() == ValueKind::String && right.kind() == ValueKind::String {
        return concatenate(left, right);
    }
    if is_sequence(left) && is_sequence(right) {
        let (mut all, more) = (items(left)?, items(right)?);
        check_items(all.len() + more.len())?;
        all.extend(more);
        return Ok(like(left, all));
    }
    compute(Arithmetic::Add, left, right)
}

pub(crate) fn subtract(left: &Value, right: &Value) -> Result<Value, Error> {
    match (left.downcast_object_ref::<Set>(), right.downcast_object_ref()) {
        (Some(left), Some(right)) => Ok(left.difference(right)),
        _ => compute(Arithmetic::Subtract, left, right),
    }
}

pub(crate) fn multiply(left: &Value, right: &Value) -> Result<Value, Error> {
    for (repeated, times) in [(left, right), (right, left)] {
        let Some(Number::Int(times)) = Number::of(times) else { continue };
        let times = usize::try_from(times.max(0)).unwrap_or(usize::MAX);
        if let Some(string) = repeated.as_str() {
            check_bytes(string.len().saturating_mul(times))?;
            return Ok(string.repeat(times).into());
        }
        if is_sequence(repeated) {
            let once = items(repeated)?;
            let count = check_items(once.len().saturating_mul(times))?;
            return Ok(like(repeated, once.into_iter().cycle().take(count).collect()));
        }
    }
    compute(Arithmetic::Multiply, left, right)
}

pub(crate) fn divide(left: &Value, right: &Value) -> Result<Value, Error> {
    compute(Arithmetic::Divide, left, right)
}

pub(crate) fn floor_divide(left: &Value, right: &Value) -> Result<Value, Error> {
    compute(Arithmetic::FloorDivide, left, right)
}

pub(crate) fn remainder(left: &Value, right: &Value) -> Result<Value, Error> {
    match left.as_str() {
        Some(template) if right.is_tuple() => percent(template, &items(right)?),
        Some(template) => percent(template, std::slice::from_ref(right)),
        None => compute(Arithmetic::Remainder, left, right),
    }
}

pub(crate) fn power(left: &Value, right: &Value) -> Result<Value, Error> {
    compute(Arithmetic::Power, left, right)
}
