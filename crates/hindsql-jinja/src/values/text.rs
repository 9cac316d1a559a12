//! Python's `str()` and `repr()`.

use std::cell::RefCell;
use std::fmt::Write;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{DEEPEST, Decimal, Dict, List, MOST_BYTES, Number, Set, is, items, pairs};

thread_local! {
    /// The containers being printed. They can be reached again through a foreign object's printing.
    static OPEN: RefCell<Vec<Option<usize>>> = const { RefCell::new(Vec::new()) };
}

/// Python's `str()`. An undefined value is empty.
pub fn text(value: &Value) -> String {
    match (value.as_str(), Number::of(value)) {
        (Some(string), _) => string.to_owned(),
        (_, Some(Number::Float(float))) => float_text(float),
        _ if value.is_tuple() => repr(value),
        _ => value.to_string(),
    }
}

pub(crate) fn repr(value: &Value) -> String {
    let mut out = String::new();
    write_repr(value, &mut out);
    out
}

/// What tells one mutable container from another.
pub(super) fn address(value: &Value) -> Option<usize> {
    let list = value.downcast_object_ref::<List>().map(|list| std::ptr::from_ref(list).addr());
    list.or_else(|| value.downcast_object_ref::<Dict>().map(|dict| std::ptr::from_ref(dict).addr()))
}

fn write_repr(value: &Value, out: &mut String) {
    let (open, close) = match value.kind() {
        ValueKind::Undefined => return out.push_str("Undefined"),
        ValueKind::String => return write!(out, "{value:?}").unwrap_or_default(),
        _ if is::<Decimal>(value) => return write!(out, "Decimal('{value}')").unwrap_or_default(),
        _ if is::<Set>(value) && value.len() == Some(0) => return out.push_str("set()"),
        _ if is::<List>(value) => ("[", "]"),
        _ if is::<Dict>(value) || is::<Set>(value) => ("{", "}"),
        _ if value.is_tuple() => ("(", if value.len() == Some(1) { ",)" } else { ")" }),
        _ => return out.push_str(&crate::modules::repr(value).unwrap_or_else(|| text(value))),
    };
    let address = address(value);
    let is_new =
        |open: &Vec<_>| open.len() < DEEPEST && (address.is_none() || !open.contains(&address));
    out.push_str(open);
    if out.len() < MOST_BYTES && OPEN.with_borrow(is_new) {
        OPEN.with_borrow_mut(|open| open.push(address));
        super::with_stack(|| write_items(value, out));
        OPEN.with_borrow_mut(Vec::pop);
    } else {
        out.push_str("...");
    }
    out.push_str(close);
}

fn write_items(container: &Value, out: &mut String) {
    let separator = |at| if at > 0 { ", " } else { "" };
    if is::<Dict>(container) {
        for (at, (key, value)) in pairs(container).enumerate() {
            out.push_str(separator(at));
            write_repr(&key, out);
            out.push_str(": ");
            write_repr(&value, out);
        }
    } else {
        for (at, item) in items(container).unwrap_or_default().iter().enumerate() {
            out.push_str(separator(at));
            write_repr(item, out);
        }
    }
}

/// Rust turns to an exponent at the same sizes as Python, and spells it differently.
pub(super) fn float_text(float: f64) -> String {
    let shortest = format!("{float:?}").to_lowercase();
    match shortest.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        Some((digits, Ok(power))) => format!("{digits}e{power:+03}"),
        _ => shortest,
    }
}
