//! Filters on sequences and numbers. Most are minijinja's, given Jinja2's arguments and made to
//! return lists that can be changed.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value, filters};

use super::{add_filter, operators, strings};
use crate::arguments::{arguments, bind, flag, integer, integer_or, keywords, missing};
use crate::failure::error;
use crate::values::{Number, check_items, compare, is_sequence, items, list, text, type_name};

pub(super) fn install(env: &mut Environment<'static>) {
    macro_rules! library {
        ($name:ident) => {
            (stringify!($name), Value::from_function(filters::$name))
        };
    }
    for (name, filter) in [
        library!(map),
        library!(select),
        library!(reject),
        library!(selectattr),
        library!(rejectattr),
        library!(items),
        library!(reverse),
    ] {
        add_filter(env, name, move |state, value, args| {
            operators::own(&[filter.call(state, &[std::slice::from_ref(value), args].concat())?])
        });
    }
    by_keyword(env, library!(sort), ["reverse", "case_sensitive", "attribute"]);
    by_keyword(env, library!(dictsort), ["case_sensitive", "by", "reverse"]);
    by_keyword(env, library!(unique), ["case_sensitive", "attribute"]);
    by_keyword(env, library!(groupby), ["attribute", "default", "case_sensitive"]);
    by_keyword(env, library!(min), ["case_sensitive", "attribute"]);
    by_keyword(env, library!(max), ["case_sensitive", "attribute"]);
    in_groups(env, library!(batch), "linecount");
    in_groups(env, library!(slice), "slices");

    env.add_filter("list", |value: &Value| items(value).map(list));
    env.add_filter("is_list", |value: &Value| is_sequence(value) && !value.is_tuple());
    env.add_filter("length", length);
    env.add_filter("count", length);
    env.add_filter("abs", |value: &Value| match compare::less(value, &0.into())? {
        true => operators::negate(std::slice::from_ref(value)),
        false => Ok(value.clone()),
    });
    add_filter(env, "default", default);
    add_filter(env, "d", default);
    add_filter(env, "int", int);
    add_filter(env, "float", float);
    add_filter(env, "round", round);
    add_filter(env, "join", |_, value, args| {
        let [separator, attribute] = arguments("join", args, ["d", "attribute"])?;
        strings::join(&text(&separator.unwrap_or_default()), &pluck(value, attribute)?)
    });
    add_filter(env, "sum", |_, value, args| {
        let [attribute, start] = arguments("sum", args, ["attribute", "start"])?;
        let start = start.unwrap_or(0.into());
        pluck(value, attribute)?.iter().try_fold(start, |sum, item| operators::add(&sum, item))
    });
}

/// Adds a filter whose options minijinja takes only as keywords, and only of exact types.
fn by_keyword<const N: usize>(
    env: &mut Environment<'static>,
    (name, filter): (&'static str, Value),
    options: [&'static str; N],
) {
    add_filter(env, name, move |state, value, args| {
        let given = options.into_iter().zip(arguments(name, args, options)?);
        let given = given.filter_map(|(option, value)| {
            let value = match option {
                "attribute" => text(&value?).into(),
                "reverse" | "case_sensitive" => value?.is_true().into(),
                _ => value?,
            };
            Some((option.to_owned(), value))
        });
        let result = filter.call(state, &[value.clone(), keywords(given)])?;
        if matches!(name, "min" | "max") { Ok(result) } else { operators::own(&[result]) }
    });
}

fn in_groups(
    env: &mut Environment<'static>,
    (name, filter): (&'static str, Value),
    size: &'static str,
) {
    add_filter(env, name, move |state, value, args| {
        let [count, fill] = arguments(name, args, [size, "fill_with"])?;
        let count = count.ok_or_else(|| missing(name, size))?;
        check_items(integer(&count)?.try_into().unwrap_or(0))?;
        let args: Vec<_> = [value.clone(), count].into_iter().chain(fill).collect();
        let groups = items(&filter.call(state, &args)?)?;
        groups.iter().map(|group| items(group).map(list)).collect::<Result<_, _>>().map(list)
    });
}

fn pluck(value: &Value, attribute: Option<Value>) -> Result<Vec<Value>, Error> {
    let Some(path) = attribute.as_ref().map(text) else { return items(value) };
    let step = |item: Value, step: &str| match step.parse() {
        Ok(at) => item.get_item_by_index(at),
        Err(_) => item.get_attr(step),
    };
    items(value)?.into_iter().map(|item| path.split('.').try_fold(item, step)).collect()
}

fn length(value: &Value) -> Result<usize, Error> {
    match value.len() {
        Some(length) => Ok(length),
        None if value.is_undefined() || is_sequence(value) => Ok(items(value)?.len()),
        None => Err(error(format!("'{}' has no length", type_name(value)))),
    }
}

fn default(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [default, if_false] = bind("default", args, ["default_value", "boolean"])?;
    let is_absent = value.is_undefined() || flag(if_false) && !value.is_true();
    Ok(if is_absent { default.unwrap_or("".into()) } else { value.clone() })
}

fn to_float(value: &Value) -> Result<Option<f64>, Error> {
    match value.kind() {
        ValueKind::Undefined => Err(error("an undefined value is not a number")),
        ValueKind::String => Ok(text(value).trim().replace('_', "").parse().ok()),
        _ => Ok(Number::of(value).map(Number::to_float)),
    }
}

fn int(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [default, base] = bind("int", args, ["default", "base"])?;
    let exact = match (value.as_str(), integer_or(base, 10)?) {
        (Some(digits), base @ 2..=36) => {
            let prefix =
                [(2, "0b"), (8, "0o"), (16, "0x")].into_iter().find(|known| known.0 == base);
            let digits = digits.trim().to_lowercase().replace('_', "");
            let digits = digits.trim_start_matches(prefix.map_or(" ", |known| known.1));
            i128::from_str_radix(digits, base as u32).ok()
        }
        _ => Number::of(value).and_then(Number::to_integer),
    };
    let int = exact.or(to_float(value)?.and_then(|float| Number::Float(float).to_integer()));
    Ok(int.map(|int| Number::Int(int).into()).or(default).unwrap_or(0.into()))
}

fn float(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [default] = bind("float", args, ["default"])?;
    Ok(to_float(value)?.map(Value::from).or(default).unwrap_or(0.0.into()))
}

fn round(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [precision, method] = arguments("round", args, ["precision", "method"])?;
    let precision = integer_or(precision, 0)?.clamp(-400, 400) as i32;
    let method = method.as_ref().and_then(Value::as_str).unwrap_or("common");
    let value = match Number::of(value) {
        Some(Number::Decimal(decimal))
            if method == "common"
                && let Some(rounded) =
                    precision.try_into().ok().and_then(|scale| decimal.rounded(scale)) =>
        {
            return Ok(Value::from_object(rounded));
        }
        Some(int @ Number::Int(_)) if method == "common" => int.into(),
        Some(number) => number.to_float().into(),
        None => value.clone(),
    };
    filters::round(
        value,
        Some(precision),
        Some(method),
        Vec::<(String, Value)>::new().into_iter().collect(),
    )
}
