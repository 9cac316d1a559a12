use hindsql_selector::{Context, Selectors};
use serde_json::{Value, json};

use crate::operators::project;
use crate::project::*;

fn parse(definitions: Value) -> hindsql_selector::Result<Selectors> {
    let entries = definitions.as_object().unwrap().iter().map(|(name, definition)| {
        json!({"name": name, "definition": definition, "default": name.starts_with("usual")})
    });
    Selectors::parse(&json!({"selectors": entries.collect::<Value>()}))
}

fn context(selectors: &Selectors) -> Context<'_> {
    Context { selectors: Some(selectors), ..Context::default() }
}

#[test]
fn every_form_of_definition_selects() {
    let selectors = parse(json!({
        "usual": {"union": [{"tag": "daily"}, {"exclude": ["t_ab"]}]},
        "near": {"method": "fqn", "value": "c", "parents": true, "parents_depth": 1,
                 "indirect_selection": "empty", "exclude": ["x"]},
        "both": {"intersection": ["a+", "+b"]},
        "pair": {"union": ["a", "b"]},
        "heir": {"method": "selector", "value": "usu*"},
    }))
    .unwrap();
    let cases = [
        ("", "a t_a"),
        ("c", "c"),
        ("--exclude a+", "raw t_raw_x x"),
        ("--selector near", "b c"),
        ("--selector both --type model", "a b"),
        // Unlike on a command line, a union does not bring in the shared test.
        ("--selector pair --indirect cautious", "a b t_a"),
        // Nor does an heir bring back the test that was excluded.
        ("--selector heir", "a t_a"),
        ("selector:near+", "b c t_ab"),
    ];
    check(&project(), &context(&selectors), &cases);
    refuse(&project(), &context(&selectors), &[("--selector pairs", "did you mean 'pair'?")]);
    let warnings = select(&project(), &context(&selectors), "c --selector pair").unwrap().warnings;
    assert_eq!(warnings, ["--selector overrides --select and --exclude"]);
}

#[test]
fn a_cycle_fails_only_the_selectors_that_reach_it() {
    let selectors = parse(json!({"p": "selector:q", "q": "selector:p", "r": "c"})).unwrap();
    refuse(&project(), &context(&selectors), &[("--selector p", "cycle: p -> q -> p")]);
    check(&project(), &context(&selectors), &[("--selector r", "c")]);
}

#[test]
fn inheritance_is_evaluated_once_and_bounded_in_depth() {
    let mut definitions = json!({"s0": "c"});
    for level in 1..1000 {
        let below = format!("selector:s{}", level - 1);
        definitions[format!("s{level}")] = json!({"union": [below, below]});
    }
    let selectors = parse(definitions).unwrap();
    check(&project(), &context(&selectors), &[("--selector s60", "c")]);
    refuse(&project(), &context(&selectors), &[("--selector s999", "nest more than")]);
}

#[test]
fn a_malformed_file_names_the_selector() {
    let deep = (0..100).fold(json!("a"), |inner, _| json!({"union": [inner]}));
    for (definition, words) in [
        (json!(["a"]), "text or a mapping"),
        (json!({"union": "a"}), "'union' must be a list"),
        (json!({"union": [], "exclude": []}), "the only key"),
        (json!({"union": [{"exclude": ["a"]}, {"exclude": ["b"]}]}), "only one 'exclude'"),
        (json!({"method": "tag", "parents": true}), "both 'method' and 'value'"),
        (json!({"method": "tag", "value": "a", "parents_depth": "far"}), "whole number"),
        (json!({"tags": "a"}), "did you mean 'tag'?"),
        (deep, "nests more than"),
    ] {
        let message = parse(json!({"bad": definition})).unwrap_err().to_string();
        assert!(message.starts_with("selector 'bad': ") && message.contains(words), "{message}");
    }
    let twice = parse(json!({"usual": "a", "usual_too": "b"})).unwrap_err();
    assert_eq!(twice.to_string(), "selector 'usual_too': 'usual' is already the default");
}

#[test]
fn the_manifest_has_the_long_forms() {
    let selectors = parse(json!({"s": {"union": ["2+a", {"exclude": [{"tag": "x"}]}]}})).unwrap();
    let long = json!({"union": [
        {"method": "fqn", "value": "a", "parents": true, "parents_depth": "2"},
        {"exclude": [{"method": "tag", "value": "x"}]},
    ]});
    assert_eq!(selectors.to_manifest()["s"]["definition"], long);
}
