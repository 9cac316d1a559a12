//! The globals that need nothing from a project.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use minijinja::value::{Object, ObjectRepr};
use minijinja::{Environment, Error, State, Value, functions};

use crate::arguments::{
    arguments, bind, exactly, flag, function, function_with_state, keywords, missing, split, string,
};
use crate::failure::{error, unknown_method};
use crate::macros::raise_return;
use crate::values::{dict, dumps, entries, from_json, items, list, none, set, text, tuple};

pub(super) fn install(env: &mut Environment<'static>) {
    env.remove_global("debug");
    let range = Value::from_function(functions::range);
    env.add_global("range", function_with_state(move |state, args| range.call(state, args)));
    let namespace = Value::from_function(functions::namespace);
    env.add_global(
        "namespace",
        function_with_state(move |state, args| {
            let entries = entries("namespace", args)?.into_iter();
            namespace.call(state, &[keywords(entries.map(|(key, value)| (text(&key), value)))])
        }),
    );
    let mut add = |name: &'static str, body: fn(&[Value]) -> Result<Value, Error>| {
        env.add_global(name, function(body));
    };
    add("return", raise_return);
    add("dict", |args| entries("dict", args).map(dict));
    add("tojson", |args| {
        let [value, _, sort_keys] = bind("tojson", args, ["value", "default", "sort_keys"])?;
        Ok(dumps(&value.ok_or_else(|| missing("tojson", "value"))?, flag(sort_keys), None).into())
    });
    add("fromjson", |args| {
        let [json, default] = bind("fromjson", args, ["string", "default"])?;
        let parsed = serde_json::from_str(string(&json.unwrap_or_default())?);
        Ok(parsed.map(|json| from_json(&json)).ok().or(default).unwrap_or_else(none))
    });
    add("set", |args| {
        let [value, default] = bind("set", args, ["value", "default"])?;
        let value = value.ok_or_else(|| missing("set", "value"))?;
        Ok(set(&value).ok().or(default).unwrap_or_else(none))
    });
    add("set_strict", |args| set(&exactly("set_strict", args, ["value"])?[0]));
    add("zip", |args| {
        let (iterables, _) = split(args);
        let [default] = bind("zip", &args[iterables.len()..], ["default"])?;
        Ok(zip(iterables).ok().or(default).unwrap_or_else(none))
    });
    add("zip_strict", zip);
    add("cycler", |args| match args {
        [] => Err(error("cycler() needs at least one item")),
        _ => Ok(Value::from_object(Cycler { items: args.to_vec(), turns: AtomicUsize::new(0) })),
    });
    add("joiner", |args| {
        let [separator] = arguments("joiner", args, ["sep"])?;
        let (separator, is_used) = (separator.unwrap_or(", ".into()), AtomicBool::new(false));
        Ok(function(move |_| {
            Ok(if is_used.swap(true, Ordering::Relaxed) { separator.clone() } else { "".into() })
        }))
    });
}

fn zip(iterables: &[Value]) -> Result<Value, Error> {
    let columns = iterables.iter().map(items).collect::<Result<Vec<_>, _>>()?;
    let row = |at: usize| tuple(columns.iter().map(|column| column[at].clone()).collect());
    Ok(list((0..columns.iter().map(Vec::len).min().unwrap_or(0)).map(row).collect()))
}

#[derive(Debug)]
struct Cycler {
    items: Vec<Value>,
    turns: AtomicUsize,
}

impl Object for Cycler {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let at = self.turns.load(Ordering::Relaxed) % self.items.len();
        (key.as_str()? == "current").then(|| self.items[at].clone())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State,
        name: &str,
        _: &[Value],
    ) -> Result<Value, Error> {
        match name {
            "next" => {
                Ok(self.items[self.turns.fetch_add(1, Ordering::Relaxed) % self.items.len()]
                    .clone())
            }
            "reset" => {
                self.turns.store(0, Ordering::Relaxed);
                Ok(none())
            }
            _ => unknown_method(),
        }
    }
}
