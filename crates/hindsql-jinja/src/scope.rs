//! The names that a body finds beyond its own variables.
//!
//! A lookup tries the arguments, then what the body captured, then the scope around its definition
//! or the caller's globals. A `call` block runs at once, so it captures values. A macro inside a
//! model can use names that are set later, its own among them, so from the first such macro on the
//! model also publishes each top-level variable to its scope.

use std::sync::Arc;

use minijinja::value::Object;
use minijinja::{Error, Value};
use parking_lot::Mutex;

use crate::arguments::{split, too_many};
use crate::failure::error;
use crate::macros::Closure;
use crate::values::{dict, tuple};

/// The name under which a body finds its scope.
pub(crate) const ITSELF: &str = "$scope";

/// What a macro takes. As in Jinja2, it takes one of the three special names by using it.
#[derive(Debug, Default)]
pub(crate) struct Signature {
    pub name: &'static str,
    pub parameters: Vec<&'static str>,
    pub takes_caller: bool,
    pub takes_varargs: bool,
    pub takes_kwargs: bool,
}

/// Each parameter's value, or `None` if the call left it out.
type Arguments = Vec<(&'static str, Option<Value>)>;

impl Signature {
    pub fn bind(&self, args: &[Value]) -> Result<Arguments, Error> {
        let (positional, named) = split(args);
        let (given, extra) = positional.split_at(positional.len().min(self.parameters.len()));
        let parameters = self.parameters.iter().enumerate();
        let mut slots: Arguments =
            parameters.map(|(at, &name)| (name, given.get(at).cloned())).collect();
        if self.takes_caller {
            slots.push(("caller", None));
        }
        let mut others = Vec::new();
        for (name, value) in named {
            match slots.iter_mut().find(|slot| name.as_str() == Some(slot.0)) {
                Some((_, slot @ None)) => *slot = Some(value),
                _ if self.takes_kwargs => others.push((name, value)),
                Some(_) => {
                    return Err(error(format!(
                        "{}() got two values for argument '{name}'",
                        self.name
                    )));
                }
                None => {
                    return Err(error(format!(
                        "{}() takes no keyword argument '{name}'",
                        self.name
                    )));
                }
            }
        }
        if self.takes_kwargs {
            slots.push(("kwargs", Some(dict(others))));
        }
        if self.takes_varargs {
            slots.push(("varargs", Some(tuple(extra.to_vec()))));
        } else if !extra.is_empty() {
            return Err(too_many(self.name, given.len(), positional.len()));
        }
        Ok(slots)
    }
}

#[derive(Debug)]
pub(crate) enum Outer {
    Globals(Value),
    Closure(Arc<Closure>),
}

#[derive(Debug)]
pub(crate) struct Scope {
    arguments: Arguments,
    outer: Outer,
    published: Mutex<Vec<(Value, Value)>>,
}

impl Scope {
    pub fn new(arguments: Arguments, outer: Outer) -> Self {
        Self { arguments, outer, published: Mutex::default() }
    }

    pub fn published(&self, name: &str) -> Option<Value> {
        let published = self.published.lock();
        published.iter().find(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value.clone())
    }

    /// Breaks the cycle between a scope and the macros published to it.
    pub fn close(&self) {
        drop(std::mem::take(&mut *self.published.lock()));
    }

    fn argument(&self, name: &str) -> Option<&Option<Value>> {
        self.arguments.iter().find(|slot| slot.0 == name).map(|slot| &slot.1)
    }
}

impl Object for Scope {
    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        if let Some(parameter) = name.strip_prefix('?') {
            return self.argument(parameter).map(|slot| slot.is_none().into());
        }
        if name == ITSELF {
            return Some(Value::from_dyn_object(self.clone()));
        }
        match (self.argument(name), &self.outer) {
            // A `call` block has no caller of its own, and sees that of the macro around it.
            (Some(None), Outer::Closure(closure)) if name == "caller" => closure.lookup(name),
            (Some(slot), _) => Some(slot.clone().unwrap_or_default()),
            (None, Outer::Closure(closure)) => closure.lookup(name),
            (None, Outer::Globals(globals)) => globals.as_object()?.get_value_by_str(name),
        }
    }
}

/// Takes a scope, a name and its new value.
pub(crate) fn publish(args: &[Value]) -> Result<Value, Error> {
    if let [scope, name, value] = args
        && let Some(scope) = scope.downcast_object_ref::<Scope>()
    {
        let mut published = scope.published.lock();
        published.retain(|(key, _)| key != name);
        published.push((name.clone(), value.clone()));
    }
    Ok(Value::UNDEFINED)
}
