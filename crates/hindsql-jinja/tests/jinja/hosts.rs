//! What a host's own values and callables can rely on.

use std::collections::BTreeMap;

use chrono::NaiveDate;
use hindsql_jinja::{
    Template, Value, arguments, call, date, datetime, decimal, dict, function, keywords, list,
    split_keywords, text,
};

use crate::{globals, origin, render};

fn render_with(values: Value, template: &str) -> Result<String, hindsql_jinja::Failure> {
    Template::compile(template, &origin("model.sql"))?.render(&globals("", values)?)
}

#[test]
fn binds_arguments_as_python_does() {
    let show = function(|args| Ok(format!("{:?}", arguments("f", args, ["a", "b"])?).into()));
    let outcome = |code: &str| {
        render_with(dict([("f", show.clone())]), code).unwrap_or_else(|failure| failure.message)
    };
    assert_eq!(outcome("{{ f(none, b=2) }}"), "[None, Some(2)]");
    assert_eq!(outcome("{{ f(1, 2, 3) }}"), "f() takes at most 2 arguments, and was given 3");
    assert_eq!(outcome("{{ f(c=1) }}"), "f() takes no keyword argument 'c'");
    assert_eq!(outcome("{{ f(1, a=1) }}"), "f() got two values for argument 'a'");
}

#[test]
fn calls_a_macro_from_rust() {
    let macros = "{% macro m(a, b) %}{% do a.append(b) %}{{ return(a) }}{% endmacro %}";
    let callable = globals(macros, Value::UNDEFINED).unwrap().get_attr("m").unwrap();
    let args = [list(vec![]), keywords([("b".to_owned(), 1.into())])];
    assert_eq!(text(&call(&callable, &args).unwrap()), "[1]");
    assert_eq!(split_keywords(&args), (&args[..1], vec![("b".to_owned(), 1.into())]));
}

#[test]
fn keeps_the_trace_of_a_render_inside_a_render() {
    let inner = function(|_| {
        Ok(Template::compile("\n{{ a.b }}", &origin("hook.sql"))?.render(&Value::UNDEFINED)?.into())
    });
    let failure = render_with(dict([("inner", inner)]), "{{ inner() }}").unwrap_err();
    assert_eq!(failure.to_string(), "hook.sql:2: 'a' is undefined\n  called from model.sql:1");
}

#[test]
fn a_native_render_gives_the_object_itself() {
    let relation = Value::from_object(BTreeMap::from([("name".to_owned(), Value::from("t"))]));
    let values = dict([("ref", function(move |_| Ok(relation.clone())))]);
    let template = Template::compile("{{ ref('t') }}", &origin("schema.yml")).unwrap();
    let result = template.render_native(&values).unwrap();
    assert!(result.downcast_object_ref::<BTreeMap<String, Value>>().is_some());
}

#[test]
fn foreign_containers_get_the_read_only_methods() {
    let values = dict([("m", Value::from_pairs([("a", 1)])), ("s", Value::from(vec![4, 5]))]);
    let template = "{{ m.get('a') }} {{ m.items() }} {{ m.keys() }} {{ s.index(5) }} {{ s + [6] }}";
    assert_eq!(render_with(values, template).unwrap(), "1 [('a', 1)] ['a'] 1 [4, 5, 6]");
}

#[test]
fn a_decimal_prints_as_given_and_is_a_number() {
    let values = dict([("a", decimal("1.50")), ("b", decimal("-0.05"))]);
    let template = "{{ a }} {{ a + b }} {{ a * 2 }} {{ a > 1 }} {{ a == 1.5 }} {{ a is number }} \
        {{ a | int }} {{ a | round(0) }} {{ [a, b] | sum }} {{ [a, b] | min }} {{ '%.1f' % a }} {{ [b] }}";
    let expected = "1.50 1.45 3.00 True True True 1 2 1.45 -0.05 1.5 [Decimal('-0.05')]";
    assert_eq!(render_with(values, template).unwrap(), expected);
}

#[test]
fn times_come_from_the_host() {
    let day = NaiveDate::from_ymd_opt(2024, 3, 4).unwrap();
    let values = dict([("day", date(day)), ("at", datetime(day.into(), true))]);
    let template = "{% set dt = modules.datetime %}{{ dt.datetime.now() }} {{ dt.date.today() - day }} \
        {{ dt.datetime.now(dt.timezone.utc) - at }} {{ at }}";
    let expected = "2024-03-05 06:07:08 1 day, 0:00:00 1 day, 6:07:08 2024-03-04 00:00:00+00:00";
    assert_eq!(render_with(values, template).unwrap(), expected);
}

/// dbt renames such macros and so cannot call them; the answer is plain Jinja2's.
#[test]
fn a_model_can_define_macros() {
    let template = "{% set a = 1 %}{% macro f(k) %}{{ g() }}{{ f(k - 1) if k }}{% endmacro %}\
        {% macro g() %}{{ a }}{{ b }}{% endmacro %}{% set b = 2 %}{{ f(1) }}{% set a = 3 %}{{ g() }}";
    assert_eq!(render("", template).unwrap(), "121232");
}
