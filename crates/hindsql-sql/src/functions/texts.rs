//! Functions on text.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, ListBuilder, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{ScalarValue, exec_err, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::{string, unicode};
use datafusion::functions_nested::expr_fn::{array_has, array_length, cardinality};
use datafusion::logical_expr::{Expr, cast, lit};
use sha1::Digest;

use super::casts::to_text;
use super::kernels::{failing, kernel};
use super::overloads::{Call, Definition};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("contains", 2..=2, |call| match call.types[0].is_nested() {
        true => Ok(array_has(call.value(0), call.value(1))),
        false => Ok(string::contains().call(vec![call.text(0)?, call.text(1)?])),
    }),
    ("error", 1..=1, |call| Ok(failing().call(vec![call.text(0)?]))),
    ("hex", 1..=1, hex),
    ("length", 1..=1, |call| {
        let length = match &call.types[0] {
            List(_) | LargeList(_) | FixedSizeList(..) => array_length(call.value(0)),
            Map(..) => cardinality(call.value(0)),
            bytes if bytes.is_binary() => return octet_length(call),
            _ => unicode::character_length().call(vec![call.text(0)?]),
        };
        Ok(cast(length, Int64))
    }),
    ("#like_pattern", 2..=2, like_pattern),
    ("octet_length", 1..=1, octet_length),
    ("replace", 3..=3, |call| {
        let arguments = vec![call.text(0)?, call.text(1)?, call.text(2)?];
        Ok(kernel("replace", arguments, Utf8View, |values| {
            let [texts, olds, news] = [0, 1, 2].map(|at| values[at].as_string_view().iter());
            let replace = |((text, old), new): ((Option<&str>, Option<&str>), Option<&str>)| {
                let (text, old, new) = (text?, old?, new?);
                Some(if old.is_empty() { text.to_owned() } else { text.replace(old, new) })
            };
            Ok(Arc::new(texts.zip(olds).zip(news).map(replace).collect::<StringViewArray>()))
        }))
    }),
    ("sha1", 1..=1, |call| of_bytes(call, |bytes| hex::encode(sha1::Sha1::digest(bytes)))),
    ("sha256", 1..=1, |call| {
        let digest = datafusion::functions::crypto::sha256().call(vec![call.value(0)]);
        Ok(datafusion::functions::encoding::encode().call(vec![digest, lit("hex")]))
    }),
    ("split_part", 3..=3, split_part),
    ("string_split", 2..=2, string_split),
    ("substr", 2..=3, |call| {
        substr(call, call.integer(1)?, call.has(2).then(|| call.integer(2)).transpose()?)
    }),
    ("to_base64", 1..=1, |call| {
        use base64::Engine;
        of_bytes(call, |bytes| base64::engine::general_purpose::STANDARD.encode(bytes))
    }),
    ("#bytes", 1..=1, |call| Ok(raw(bytes(call)?, Binary))),
    ("array_to_string", 2..=2, |call| join(call, Some(""))),
    ("#string_agg", 2..=2, |call| join(call, None)),
    ("#untyped", 1..=1, |call| {
        Ok(kernel(UNTYPED, vec![call.value(0)], Null, |_| internal_err!("text was left untyped")))
    }),
    ("#utf8", 1..=1, |call| Ok(raw(call.value(0), Utf8View))),
];

/// Text in quotes whose type DataFusion must not take for that of its `CASE`.
const UNTYPED: &str = "untyped";

/// Makes it plain text again.
pub(crate) fn unwrap_untyped(value: &mut Expr) {
    if let Expr::ScalarFunction(call) = value
        && call.name() == UNTYPED
    {
        *value = call.args.pop().unwrap_or_default();
    }
}

pub(super) fn list_of_text() -> DataType {
    DataType::new_list(Utf8View, true)
}

fn octet_length(call: &Call) -> Result<Expr> {
    Ok(kernel("octet_length", vec![bytes(call)?], Int64, |values| {
        Ok(datafusion::arrow::compute::cast(
            &datafusion::arrow::compute::kernels::length::length(&values[0])?,
            &Int64,
        )?)
    }))
}

fn bytes(call: &Call) -> Result<Expr> {
    Ok(raw(if call.types[0].is_binary() { call.value(0) } else { call.text(0)? }, BinaryView))
}

/// The same bytes as another type, with no escapes written or read.
fn raw(value: Expr, to: DataType) -> Expr {
    super::convert(value, to, false)
}

/// A list's items that are not NULL, as text. If all are NULL, so is it.
fn join(call: &Call, if_empty: Option<&'static str>) -> Result<Expr> {
    let arguments = vec![super::lists::list(call)?.0, call.text(1)?];
    Ok(kernel(call.name.trim_start_matches('#'), arguments, Utf8View, move |values| {
        let (_, offsets, items, nulls) = values[0].as_list::<i32>().clone().into_parts();
        let items = to_text(&items)?;
        let join = |(row, separator): (usize, Option<&str>)| {
            let own =
                (offsets[row] as usize..offsets[row + 1] as usize).filter(|&at| items.is_valid(at));
            let own: Vec<_> = own.map(|at| items.as_string_view().value(at)).collect();
            let separator = separator.filter(|_| nulls.as_ref().is_none_or(|n| n.is_valid(row)))?;
            match offsets[row] == offsets[row + 1] {
                true => if_empty.map(str::to_owned),
                false => (!own.is_empty()).then(|| own.join(separator)),
            }
        };
        Ok(Arc::new(
            values[1].as_string_view().iter().enumerate().map(join).collect::<StringViewArray>(),
        ))
    }))
}

fn of_bytes(call: &Call, write: fn(&[u8]) -> String) -> Result<Expr> {
    Ok(kernel(call.name, vec![bytes(call)?], Utf8View, move |values| {
        let texts = values[0].as_binary_view().iter().map(|bytes| bytes.map(write));
        Ok(Arc::new(texts.collect::<StringViewArray>()))
    }))
}

fn hex(call: &Call) -> Result<Expr> {
    match call.types[0].is_integer() {
        true => Ok(string::upper().call(vec![string::to_hex().call(vec![call.value(0)])])),
        false => of_bytes(call, |bytes| hex::encode_upper(bytes)),
    }
}

/// The pattern as Arrow reads it, which always takes a backslash for the escape.
fn like_pattern(call: &Call) -> Result<Expr> {
    let mut given = call.constant(1)?.chars();
    let (escape, None) = (given.next(), given.next()) else {
        return plan_err!("ESCAPE takes one character");
    };
    Ok(kernel(format!("like_pattern_{escape:?}"), vec![call.text(0)?], Utf8View, move |values| {
        let translate = |pattern: &str| {
            let (mut characters, mut translated) = (pattern.chars(), String::new());
            while let Some(character) = characters.next() {
                match character {
                    _ if Some(character) == escape => match characters.next() {
                        Some(literal) => write!(translated, "\\{literal}")?,
                        None => return exec_err!("the pattern '{pattern}' ends in its escape"),
                    },
                    '\\' => translated.push_str(r"\\"),
                    plain => translated.push(plain),
                }
            }
            Ok(translated)
        };
        let patterns =
            values[0].as_string_view().iter().map(|each| each.map(translate).transpose());
        Ok(Arc::new(patterns.collect::<Result<StringViewArray>>()?))
    }))
}

/// An empty separator stands between all characters, and a negative position counts from the end.
fn split_part(call: &Call) -> Result<Expr> {
    fn part<'a>(text: &'a str, separator: &str, position: i64) -> Option<&'a str> {
        let mut at = usize::try_from(position.unsigned_abs()).ok()?.checked_sub(1)?;
        if position < 0 {
            let count = match separator {
                "" => text.chars().count(),
                _ => text.split(separator).count(),
            };
            at = count.checked_sub(at + 1)?;
        }
        match separator.as_bytes() {
            [] => text.split_inclusive(|_| true).nth(at),
            &[only] => text.split(char::from(only)).nth(at),
            _ => text.split(separator).nth(at),
        }
    }
    let arguments = vec![call.text(0)?, call.text(1)?, call.integer(2)?];
    Ok(kernel("split_part", arguments, Utf8View, |values| {
        let [texts, separators] = [0, 1].map(|at| values[at].as_string_view());
        let rows = texts.iter().zip(separators).zip(values[2].as_primitive::<Int64Type>());
        let parts = rows.map(|((text, by), at)| Some(part(text?, by?, at?).unwrap_or_default()));
        Ok(Arc::new(parts.collect::<StringViewArray>()))
    }))
}

fn string_split(call: &Call) -> Result<Expr> {
    Ok(kernel("string_split", vec![call.text(0)?, call.text(1)?], list_of_text(), |values| {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for (text, separator) in values[0].as_string_view().iter().zip(values[1].as_string_view()) {
            match (text, separator) {
                (None, _) => lists.append_null(),
                (Some(text), None) | (Some(text @ ""), _) => lists.append_value([Some(text)]),
                (Some(text), Some("")) => {
                    lists.append_value(text.split_inclusive(|_| true).map(Some))
                }
                (Some(text), Some(separator)) => {
                    lists.append_value(text.split(separator).map(Some))
                }
            }
        }
        Ok(Arc::new(lists.finish()))
    }))
}

/// The characters from the 0-based `first` up to `end`, as far as there are any.
fn characters(text: &str, first: i64, end: i64) -> &str {
    let offset = |position: i64| match usize::try_from(position) {
        Ok(at) if text.is_ascii() => at.min(text.len()),
        Ok(at) => text.char_indices().nth(at).map_or(text.len(), |(offset, _)| offset),
        Err(_) => 0,
    };
    text.get(offset(first)..offset(end)).unwrap_or_default()
}

/// The 0-based place of a position that counts from 1 or, if negative, from the end.
fn place(text: &str, position: i64) -> i64 {
    if position < 0 { text.chars().count() as i64 + position } else { position - 1 }
}

fn cut(name: &'static str, arguments: Vec<Expr>, part: fn(&str, i64, i64) -> &str) -> Expr {
    kernel(name, arguments, Utf8View, move |values: &[ArrayRef]| {
        let [a, b] = [1, 2].map(|at| values[at].as_primitive::<Int64Type>());
        let rows = values[0].as_string_view().iter().zip(a).zip(b);
        Ok(Arc::new(
            rows.map(|((text, a), b)| Some(part(text?, a?, b?))).collect::<StringViewArray>(),
        ))
    })
}

/// A negative `length` counts back from `start`.
pub(super) fn substr(call: &Call, start: Expr, length: Option<Expr>) -> Result<Expr> {
    let is_positive =
        |value: &Expr| matches!(value.as_literal(), Some(ScalarValue::Int64(Some(1..))));
    if is_positive(&start) && length.iter().all(is_positive) {
        let arguments = [call.text(0)?, start].into_iter().chain(length);
        return Ok(unicode::substr().call(arguments.collect()));
    }
    let arguments = vec![call.text(0)?, start, length.unwrap_or(lit(i64::MAX))];
    Ok(cut("substring", arguments, |text, start, length| {
        let start = place(text, start);
        let other = start.saturating_add(length);
        characters(text, start.min(other), start.max(other))
    }))
}

/// `text[first:last]`.
pub(super) fn slice(call: &Call) -> Result<Expr> {
    let arguments = vec![call.text(0)?, call.integer(1)?, call.integer(2)?];
    Ok(cut("slice_text", arguments, |text, first, last| {
        characters(text, place(text, first), place(text, last) + 1)
    }))
}
