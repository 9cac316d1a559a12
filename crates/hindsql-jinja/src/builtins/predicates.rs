//! Jinja2's tests, where minijinja's answer differently.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, Value};

use crate::arguments::Function;
use crate::macros::{Bound, Closure};
use crate::modules::Class;
use crate::values::{Number, Set, compare, is};

type Relation = fn(&Value, &Value) -> Result<bool, Error>;

pub(super) fn install(env: &mut Environment<'static>) {
    let relations: [(&[_], Relation); 7] = [
        (&["==", "eq", "equalto"], compare::equal),
        (&["!=", "ne"], |left, right| Ok(!compare::equal(left, right)?)),
        (&["<", "lt", "lessthan"], compare::less),
        (&["<=", "le"], compare::at_most),
        (&[">", "gt", "greaterthan"], compare::greater),
        (&[">=", "ge"], compare::at_least),
        (&["in"], compare::is_in),
    ];
    for (names, relation) in relations {
        for name in names {
            env.add_test(*name, move |left: &Value, right: &Value| relation(left, right));
        }
    }
    env.add_test("number", |value: &Value| Number::of(value).is_some());
    env.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    env.add_test("sequence", |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Iterable | Map | Seq | String | Undefined) && !is::<Set>(value)
    });
    env.add_test("callable", |value: &Value| {
        is::<Function>(value)
            || is::<Bound>(value)
            || is::<Closure>(value)
            || is::<Class>(value)
            || value.is_undefined()
    });
}
