//! Messages, traces and limits.

use crate::render;

fn on_a_small_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, work).ok()?.join().ok())
}

#[test]
fn says_what_is_wrong_and_where() {
    for (template, expected) in [
        ("\n{{ nope.a }}", "model.sql:2: 'nope' is undefined"),
        ("{{ 1 ~ nope(\n1,\n2) }}", "model.sql:1: 'nope' is undefined"),
        ("{{ nope.a(1) }}", "model.sql:1: 'nope' is undefined"),
        ("{% set d = {} %}{{ d.a['b'].c }}", "model.sql:1: 'd.a' is undefined"),
        ("{{ modules.nope() }}", "model.sql:1: this object has no method or macro named 'nope'"),
        ("\r\n{% do 1 %}\r\n{{ 1 + }}", "model.sql:3: unexpected end of variable block"),
        ("{{ 'a' + 1 }}", "model.sql:1: cannot apply + to 'str' and 'int'"),
        ("\n{{ return(1) }}", "model.sql:2: return() was called outside a macro"),
        (
            "\n{% include 'a' %}",
            "model.sql:2: include, import, extends, block and autoescape are not supported",
        ),
        (
            "{% for a in [1] %}{% with %}\n{% break %}{% endwith %}{% endfor %}",
            "model.sql:2: break and continue must be in a loop, and not in a block within it",
        ),
    ] {
        assert_eq!(render("", template).unwrap_err().to_string(), expected);
    }
}

#[test]
fn traces_each_frame() {
    let macros = "\n{%- macro outer() %}\n{{ caller() }}{% endmacro %}\n{% test t() %}\n{{ 1 / 0 }}{% endtest %}";
    let failure =
        render(macros, "\n{% call outer() %}\n\n{{ test_t() }}{% endcall %}").unwrap_err();
    let trace: Vec<_> = failure.trace.iter().map(ToString::to_string).collect();
    assert_eq!(trace, ["macros.sql:5", "model.sql:4", "macros.sql:3", "model.sql:2"]);
}

#[test]
fn stops_endless_recursion() {
    let macros = "{% macro a() %}{{ b() }}{% endmacro %}\n{% macro b() %}{{ a() }}{% endmacro %}";
    let failure = on_a_small_stack(|| render(macros, "{{ a() }}")).unwrap().unwrap_err();
    assert!(failure.message.starts_with("endless recursion"), "{failure}");
    assert_eq!(failure.trace.len(), 3);
    assert_eq!(
        render(macros, "{% macro c() %}{{ c() }}{% endmacro %}{{ c() }}").unwrap_err().trace.len(),
        1
    );
}

#[test]
fn refuses_absurd_sizes() {
    for expression in [
        "range(10**10)",
        "'x' * 10**12",
        "[1] * 10**12",
        "10 ** (10**10)",
        "'x'.zfill(10**12)",
        "'a' | indent(10**12)",
        "'%999999999999d' % 1",
        "'{:999999999999}'.format(1)",
        "[1] | batch(10**12, 0)",
        "('x' * 100000).replace('x', 'x' * 100000)",
        "modules.itertools.product(range(100), repeat=9)",
    ] {
        assert!(render("", &format!("{{{{ {expression} }}}}")).is_err(), "{expression}");
    }
}

#[test]
fn survives_deep_code_and_deep_values() {
    let nested = "{% set ns = namespace(a=[], b=[]) %}
        {%- for i in range(20000) %}{% set ns.a = [ns.a] %}{% set ns.b = {'k': ns.b} %}{% endfor -%}";
    let cyclic = "{% set a = [] %}{% set b = [] %}{% do a.append(a) %}{% do b.append(b) %}";
    for (template, succeeds) in [
        (format!("{{{{ {}1 }}}}", "-".repeat(20_000)), false),
        (format!("{{{{ 1{} }}}}", "+1".repeat(20_000)), false),
        (format!("{{{{ 1{} }}}}", "+1".repeat(900)), true),
        (format!("{{{{ {}1 }}}}", "(".repeat(20_000)), false),
        (format!("{nested}{{{{ ns.a }}}}{{{{ tojson(ns.b) }}}}"), true),
        (format!("{cyclic}{{{{ tojson(a) }}}}{{{{ [a, b] | unique | length }}}}"), true),
        (format!("{cyclic}{{{{ a == b }}}}"), false),
    ] {
        let result = on_a_small_stack(|| render("", &template)).unwrap();
        assert_eq!(result.is_ok(), succeeds, "{}", &template[..60]);
    }
}
