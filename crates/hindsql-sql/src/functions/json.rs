//! Functions on JSON, which is text here.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListBuilder, StringViewArray,
    StringViewBuilder,
};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::Field;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};

use super::kernels::kernel;
use super::overloads::{Call, Definition, MANY};
use super::texts::list_of_text;
use crate::json::{self, Json, Kind, MAX_DEPTH, Path};
use crate::text;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("from_json", 2..=2, |call| {
        let to = described(Json::parse(call.constant(1)?)?, 0)?;
        Ok(kernel("from_json", vec![call.text(0)?], to.clone(), move |values| {
            let texts = values[0].as_string_view().iter();
            let values = texts.map(|text| text.map(Json::parse).transpose());
            json::to_array(&values.collect::<Result<Vec<_>>>()?, &to, true)
        }))
    }),
    ("json", 1..=1, |call| {
        of_found(call, Utf8View, |found| texts(found, |json| Some(json.minified())))
    }),
    ("json_array", 1..=MANY, |call| enclosed(call, false)),
    ("json_array_length", 1..=2, |call| {
        of_found(call, Int64, |found| {
            let length = |json: &Option<Json>| json.map(|json| json.items().len() as i64);
            Arc::new(found.iter().map(length).collect::<Int64Array>())
        })
    }),
    ("json_exists", 2..=2, |call| {
        let exists = of_found(call, Boolean, |found| {
            Arc::new(found.iter().map(|json| Some(json.is_some())).collect::<BooleanArray>())
        });
        datafusion::logical_expr::when(call.value(0).is_not_null(), exists?).end()
    }),
    ("json_extract", 2..=2, |call| extract(call, false)),
    ("json_extract_string", 2..=2, |call| extract(call, true)),
    ("json_keys", 1..=2, |call| {
        of_found(call, list_of_text(), |found| {
            let mut lists = ListBuilder::new(StringViewBuilder::new());
            let keys = |json: Json| {
                json.members()
                    .into_iter()
                    .map(|(key, _)| Some(key.into_owned()))
                    .collect::<Vec<_>>()
            };
            lists.extend(found.iter().map(|json| json.map(keys)));
            Arc::new(lists.finish())
        })
    }),
    ("json_object", 2..=MANY, |call| enclosed(call, true)),
    ("json_type", 1..=2, |call| of_found(call, Utf8View, |found| texts(found, type_name))),
    ("json_valid", 1..=1, |call| {
        Ok(kernel("is_json", vec![call.text(0)?], Boolean, |values| {
            let texts = values[0].as_string_view().iter();
            Ok(Arc::new(
                texts.map(|text| Some(Json::parse(text?).is_ok())).collect::<BooleanArray>(),
            ))
        }))
    }),
    ("to_json", 1..=1, |call| to_json(call, 0)),
    ("#as_json", 1..=1, |call| cast_to_json(call, false)),
    ("#try_as_json", 1..=1, |call| cast_to_json(call, true)),
];

/// Starts the name of each function that returns JSON, whose result is not quoted again.
const GIVES_JSON: &str = "json:";

fn texts<T: AsRef<str>>(found: &[Option<Json>], write: impl Fn(Json) -> Option<T>) -> ArrayRef {
    Arc::new(found.iter().map(|json| write((*json)?)).collect::<StringViewArray>())
}

fn type_name(json: Json) -> Option<&'static str> {
    Some(match json.kind() {
        Kind::Null => "NULL",
        Kind::Boolean => "BOOLEAN",
        Kind::Number if json.raw().parse::<u64>().is_ok() => "UBIGINT",
        Kind::Number if json.raw().parse::<i64>().is_ok() => "BIGINT",
        Kind::Number => "DOUBLE",
        Kind::Text => "VARCHAR",
        Kind::List => "ARRAY",
        Kind::Object => "OBJECT",
    })
}

/// The document, and the path into it as text. A number stands for that item of a list.
fn document_and_path(call: &Call) -> Result<Vec<Expr>> {
    let path = match call.types.get(1) {
        None => lit(datafusion::common::ScalarValue::new_utf8view("$")),
        Some(list) if list.is_nested() => call.cast(1, &list_of_text())?,
        Some(number) if number.is_integer() => {
            kernel("item_path", vec![call.text(1)?], Utf8View, |values| {
                let paths = values[0].as_string_view().iter().map(|at| Some(format!("$[{}]", at?)));
                Ok(Arc::new(paths.collect::<StringViewArray>()))
            })
        }
        Some(_) => call.text(1)?,
    };
    let document = if call.types[0].is_nested() { to_json(call, 0)? } else { call.text(0)? };
    Ok(vec![document, path])
}

/// Gives `visit` what each row's path finds. With a list of paths, each has a place, found or not.
fn search<'a>(
    values: &'a [ArrayRef],
    mut visit: impl FnMut(Option<&[Option<Json<'a>>]>),
) -> Result<()> {
    let lists = values[1].as_list_opt::<i32>();
    let paths = lists.map_or(&values[1], |lists| lists.values()).as_string_view();
    let (mut last, mut found) = (("$", Path::parse("$")?), Vec::new());
    for (row, text) in values[0].as_string_view().iter().enumerate() {
        let Some(text) = text.filter(|_| values[1].is_valid(row)) else {
            visit(None);
            continue;
        };
        let (document, offsets) = (Json::parse(text)?, lists.map(|lists| lists.value_offsets()));
        found.clear();
        for at in offsets.map_or(row..row + 1, |at| at[row] as usize..at[row + 1] as usize) {
            if paths.value(at) != last.0 {
                last = (paths.value(at), Path::parse(paths.value(at))?);
            }
            let before = found.len();
            last.1.find(document, &mut |json| found.push(Some(json)));
            if lists.is_some() {
                found.resize(before + 1, None);
            }
        }
        visit(Some(&found));
    }
    Ok(())
}

/// `build` of the one value that each row's path finds.
fn of_found(
    call: &Call,
    returns: DataType,
    build: fn(&[Option<Json>]) -> ArrayRef,
) -> Result<Expr> {
    let is_json = matches!(call.name, "json" | "json_extract" | "list_extract");
    let name = format!("{}{}", if is_json { GIVES_JSON } else { "" }, call.name);
    Ok(kernel(name, document_and_path(call)?, returns, move |values| {
        let mut firsts = Vec::new();
        search(values, |found| firsts.push(found.and_then(|found| *found.first()?)))?;
        Ok(build(&firsts))
    }))
}

/// What a path finds, as JSON or `as_text`. A path with `*`, or a list of paths, gives a list.
pub(super) fn extract(call: &Call, as_text: bool) -> Result<Expr> {
    let finds_many = match call.constant(1) {
        Ok(path) => Path::parse(path)?.has_wildcard(),
        Err(_) => call.types[1].is_nested(),
    };
    match (finds_many, as_text) {
        (false, true) => {
            of_found(call, Utf8View, |found| texts(found, |json| json.text().map(String::from)))
        }
        (false, false) => {
            of_found(call, Utf8View, |found| texts(found, |json| Some(json.minified())))
        }
        _ => Ok(kernel(call.name, document_and_path(call)?, list_of_text(), move |values| {
            let write = |json: Json| {
                if as_text { json.text().map(String::from) } else { Some(json.minified()) }
            };
            let mut lists = ListBuilder::new(StringViewBuilder::new());
            search(values, |found| {
                lists.append_option(found.map(|found| found.iter().map(|json| write((*json)?))));
            })?;
            Ok(Arc::new(lists.finish()))
        })),
    }
}

fn to_json(call: &Call, at: usize) -> Result<Expr> {
    let value = call.value(at).unalias();
    if is_json(&value) {
        return Ok(value);
    }
    Ok(kernel(format!("{GIVES_JSON}to_json"), vec![value], Utf8View, |values| {
        Ok(Arc::new(text::json_values(&values[0])?))
    }))
}

/// Text must be JSON already. Anything else becomes it.
fn cast_to_json(call: &Call, tries: bool) -> Result<Expr> {
    if !call.types[0].is_string() {
        return to_json(call, 0);
    }
    Ok(kernel(
        format!("{GIVES_JSON}{}", &call.name[1..]),
        vec![call.text(0)?],
        Utf8View,
        move |values| Ok(Arc::new(checked(values[0].as_string_view(), tries)?)),
    ))
}

/// Text that is not JSON is an error or, if it `tries`, NULL.
pub(super) fn checked(texts: &StringViewArray, tries: bool) -> Result<StringViewArray> {
    let check = |text| match Json::parse(text) {
        Err(_) if tries => Ok(None),
        checked => checked.map(|_| Some(text)),
    };
    texts.iter().map(|text| text.map_or(Ok(None), check)).collect()
}

/// Whether the function of this name returns JSON, before or after its call is resolved.
pub(crate) fn gives_json(name: &str) -> bool {
    name.starts_with(GIVES_JSON)
        || takes_json(name)
        || ["json", "json_extract", "#as_json", "#try_as_json"].contains(&name)
}

/// Whether it nests an argument that is JSON, where it would quote text.
pub(crate) fn takes_json(name: &str) -> bool {
    ["json_array", "json_object", "to_json"].contains(&name)
}

/// Text from a JSON column, marked as what it is.
pub(crate) fn known_json(value: Expr) -> Expr {
    kernel(format!("{GIVES_JSON}column"), vec![value], Utf8View, |values| {
        hindsql_store::types::strict_cast(&values[0], &Utf8View)
    })
}

fn is_json(value: &Expr) -> bool {
    match value {
        Expr::Alias(alias) => is_json(&alias.expr),
        other => matches!(other, Expr::ScalarFunction(call) if call.name().starts_with(GIVES_JSON)),
    }
}

/// The cast of `value`, if it is JSON: a string loses its quotes, and `null` is NULL.
pub(super) fn cast_from_json(value: &Expr, to: &DataType, tries: bool) -> Option<Expr> {
    let (name, target) = (if tries { "try_cast_json" } else { "cast_json" }, to.clone());
    (is_json(value) && !to.is_string()).then(|| {
        kernel(name, vec![value.clone()], to.clone(), move |values| {
            json::read_nested(values[0].as_string_view(), &target, tries)
        })
    })
}

/// A list of the arguments, or an object of them in pairs.
fn enclosed(call: &Call, is_object: bool) -> Result<Expr> {
    let is_key = move |at: usize| is_object && at.is_multiple_of(2);
    if is_key(call.arguments.len() - 1) {
        return plan_err!("json_object takes a value for each key");
    }
    let part = |at| if is_key(at) { call.text(at) } else { to_json(call, at) };
    let parts = (0..call.arguments.len()).map(part).collect::<Result<_>>()?;
    Ok(kernel(format!("{GIVES_JSON}{}", call.name), parts, Utf8View, move |values| {
        let write = |row: usize| {
            let mut text = String::from(if is_object { '{' } else { '[' });
            for (at, part) in values.iter().map(|part| part.as_string_view()).enumerate() {
                text.extend((at > 0).then_some(if is_object && !is_key(at) { ':' } else { ',' }));
                match part.is_valid(row).then(|| part.value(row)) {
                    key if is_key(at) => text.push_str(&serde_json::Value::from(key?).to_string()),
                    value => text.push_str(value.unwrap_or("null")),
                }
            }
            text.push(if is_object { '}' } else { ']' });
            Some(text)
        };
        Ok(Arc::new((0..values[0].len()).map(write).collect::<StringViewArray>()))
    }))
}

/// The type that `{"a": "INTEGER", "b": ["VARCHAR"]}` describes.
fn described(structure: Json, depth: usize) -> Result<DataType> {
    if depth > MAX_DEPTH {
        return plan_err!("from_json takes a structure nested at most {MAX_DEPTH} deep");
    }
    Ok(match (structure.kind(), &structure.items()[..]) {
        (Kind::List, [item]) => DataType::new_list(described(*item, depth + 1)?, true),
        (Kind::Object, _) => {
            let field = |(name, json): (std::borrow::Cow<str>, _)| {
                Ok(Field::new(name, described(json, depth + 1)?, true))
            };
            Struct(structure.members().into_iter().map(field).collect::<Result<_>>()?)
        }
        (Kind::Text, _) => crate::plan::type_named(&structure.text().unwrap_or_default())?,
        _ => return plan_err!("{} does not describe a type", structure.raw()),
    })
}
