//! The operators, methods, filters, tests and globals where minijinja's are absent or differ.

mod filters;
mod format;
mod globals;
mod methods;
pub(crate) mod operators;
mod predicates;
mod strings;
mod text_filters;

use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value};

pub(crate) use self::methods::{invoke, sliceable};

pub(crate) fn install(env: &mut Environment<'static>) {
    env.set_unknown_method_callback(methods::call);
    filters::install(env);
    text_filters::install(env);
    predicates::install(env);
    globals::install(env);
}

/// Adds a filter that binds its own arguments.
fn add_filter(
    env: &mut Environment<'static>,
    name: &'static str,
    filter: impl Fn(&mut State, &Value, &[Value]) -> Result<Value, Error> + Send + Sync + 'static,
) {
    env.add_filter(name, move |state: &mut State, value: &Value, args: Rest<ValueOrKwargs>| {
        filter(state, value, &args.into_values())
    });
}
