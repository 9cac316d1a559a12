//! Splitting files, and what is known of a macro without running it.

use hindsql_jinja::{BlockKind, Call, Macro, blocks, has_jinja};

use crate::origin;

#[test]
fn finds_blocks_outside_comments_raw_and_strings() {
    let file = "{# {% macro a() %} #}{% raw %}{% macro b() %}{% endraw %} it's\n\
        {%- macro c(x='%}') -%}\n {{ '{% endmacro %}' }} {%- endmacro -%} \n\
        {%- docs d %}\n{% macro e() %}{% enddocs %}\n\
        {% snapshot f %}{{ {'a': {'b': 1}} }}{% endsnapshot %}";
    let found = blocks(file, &origin("f")).unwrap();
    let summary: Vec<_> =
        found.iter().map(|b| (b.kind, b.name, b.body, b.origin.line, b.body_origin.line)).collect();
    assert_eq!(
        summary,
        [
            (BlockKind::Macro, "c", "{{ '{% endmacro %}' }}", 2, 3),
            (BlockKind::Docs, "d", "\n{% macro e() %}", 4, 4),
            (BlockKind::Snapshot, "f", "{{ {'a': {'b': 1}} }}", 6, 6),
        ]
    );
    assert_eq!(
        found[0].text,
        "\n{%- macro c(x='%}') -%}\n {{ '{% endmacro %}' }} {%- endmacro -%} \n"
    );
}

#[test]
fn an_expression_does_not_own_the_whitespace_that_it_trims() {
    let found = blocks(
        "{% docs a %}{{ 1 -}} {% enddocs %}{% docs b %}{{ 1 -}} {%- enddocs %}",
        &origin("f"),
    );
    let bodies: Vec<_> = found.unwrap().iter().map(|block| block.body).collect();
    assert_eq!(bodies, ["{{ 1 -}} ", "{{ 1 -}}"]);
}

#[test]
fn refuses_a_malformed_file_at_the_line_to_fix() {
    for (file, expected) in [
        ("\n{% macro a() %}", "f:2: this macro has no {% endmacro %}"),
        (
            "{% macro a() %}\n{% test b() %}",
            "f:2: a test starts before the {% endmacro %} above it",
        ),
        ("{% if a %}\n{% macro a() %}", "f:2: a macro cannot be inside an if or a for"),
        ("{% endif %}", "f:1: this endif closes nothing"),
        ("{% docs %}", "f:1: this docs has no name"),
        ("\n\n{{ 'a }}", "f:3: the file ends where a quote is expected"),
        ("{# a", "f:1: the file ends where #} is expected"),
    ] {
        assert_eq!(blocks(file, &origin("f")).unwrap_err().to_string(), expected);
    }
}

#[test]
fn names_each_kind_of_macro_as_dbt_does() {
    let file = "{% test t(model, n=1) %}{% endtest %}
        {% materialization m, default %}{% endmaterialization %}
        {% materialization m, adapter='x', supported_languages=['sql', 'python'] %}{% endmaterialization %}";
    let found = blocks(file, &origin("f")).unwrap();
    let macros: Vec<_> = found.iter().map(|block| Macro::compile(block).unwrap()).collect();
    let names: Vec<_> = macros.iter().map(|each| each.name()).collect();
    assert_eq!(names, ["test_t", "materialization_m_default", "materialization_m_x"]);
    assert_eq!(macros[0].parameters(), ["model", "n"]);
}

#[test]
fn lists_what_a_macro_calls() {
    let file = "{% macro m(a=f()) %}{{ adapter.dispatch('d', macro_namespace='p')(ref('x'), f()) }}
        {% call g() %}{{ p.h(adapter.quote(a.b.c())) }}{% endcall %}{% endmacro %}";
    let compiled = Macro::compile(&blocks(file, &origin("f")).unwrap()[0]).unwrap();
    assert_eq!(
        compiled.calls(),
        [
            Call::Plain("f".into()),
            Call::Dispatch { name: "d".into(), namespace: Some("p".into()) },
            Call::Qualified { package: "p".into(), name: "h".into() },
            Call::Plain("g".into()),
        ]
    );
}

#[test]
fn any_delimiter_is_jinja() {
    assert!(["{{", "a {% b", "{#", "#}", "%}", "}}"].into_iter().all(has_jinja));
    assert!(!has_jinja("select {'a': '100%'} # {"));
}
