use hindsql_selector::{Context, Manifest};
use serde_json::{Value, json};

use crate::project::*;

fn against(state: &Manifest) -> Context<'_> {
    Context { state: Some(state), ..Context::default() }
}

/// The selectors that see a change from one set of fields to another. Null is no node at all.
fn seen_by(kind: &str, old: &Value, new: &Value) -> String {
    let [old, new] = [old, new]
        .map(|fields| manifest(fields.is_object().then(|| node(kind, "n", &[], fields.clone()))));
    let sees = |name: &str| {
        !select(&new, &against(&old), &format!("state:{name}")).unwrap().nodes.is_empty()
    };
    assert_ne!(sees("modified"), sees("unmodified"));
    assert_ne!(sees("new"), sees("old"));
    let aspects = ["body", "configs", "persisted_descriptions", "relation", "contract"];
    let aspects = aspects.into_iter().filter(|aspect| sees(&format!("modified.{aspect}")));
    sees("modified").then_some("modified").into_iter().chain(aspects).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_change_is_seen_by_its_own_selectors() {
    let written = |config| json!({"unrendered_config": config});
    let persisted =
        |text| json!({"config": {"persist_docs": {"relation": true}}, "description": text});
    let digest = |text| json!({"checksum": {"name": "sha256", "checksum": text}});
    let rows = |digest, id| json!({"checksum": digest, "expect": {"rows": [{"id": id}]}});
    let generic = |code| json!({"test_metadata": {"name": "unique"}, "raw_code": code});
    let nothing = || json!({});
    for (kind, old, new, expected) in [
        ("model", json!({"raw_code": "a"}), json!({"raw_code": "b"}), "modified body"),
        ("model", nothing(), written(json!({"materialized": "table"})), "modified configs"),
        ("model", nothing(), written(json!({"schema": "x"})), "modified relation"),
        ("model", nothing(), written(json!({"tags": ["x"], "group": "g", "sort": null})), ""),
        ("model", nothing(), json!({"schema": "prod", "description": "x"}), ""),
        ("model", persisted("a"), persisted("b"), "modified persisted_descriptions"),
        ("model", nothing(), json!({"contract": {"enforced": true}}), "modified contract"),
        ("model", nothing(), json!({"access": "protected", "latest_version": null}), ""),
        ("model", nothing(), json!({"access": "public"}), "modified"),
        ("model", nothing(), json!({"fqn": ["shop", "moved", "n"]}), "modified"),
        (
            "model",
            json!({"deprecation_date": "2030-01-01T00:00:00+02:00"}),
            json!({"deprecation_date": "2030-01-01"}),
            "",
        ),
        ("seed", digest("a"), digest("b"), "modified body"),
        ("test", generic("a"), generic("b"), "body"),
        ("test", nothing(), written(json!({"where": "x"})), "modified configs"),
        ("test", nothing(), written(json!({"meta": {"a": 1}})), ""),
        ("unit_test", rows("a", 1), rows("b", 1), ""),
        ("unit_test", rows("a", 1), rows("b", 2), "modified"),
        ("source", nothing(), json!({"freshness": {"warn_after": {"count": null}}}), ""),
        ("source", nothing(), json!({"freshness": {"warn_after": {"count": 1}}}), "modified"),
        ("source", nothing(), json!({"identifier": "x"}), "modified relation"),
        ("exposure", nothing(), json!({"owner": {"name": "x"}}), "modified"),
        ("source", Value::Null, nothing(), "configs relation"),
        ("unit_test", Value::Null, nothing(), "modified"),
        (
            "seed",
            Value::Null,
            nothing(),
            "modified body configs persisted_descriptions relation contract",
        ),
    ] {
        assert_eq!(seen_by(kind, &old, &new), expected, "{kind}: {old} to {new}");
    }
}

#[test]
fn what_an_older_dbt_recorded_differently_is_no_change() {
    let project = |written: &str, source| {
        let config = json!({"config": {"materialized": "table"},
                            "unrendered_config": {"materialized": written}});
        manifest([node("model", "a", &[], config), node("source", "s", &[], source)])
    };
    let mut old = project("table", json!({"schema": "raw", "tags": ["x"]}));
    let new = project(
        "var('kind')",
        json!({"schema": "raw", "unrendered_schema": "raw", "tags": ["x"],
               "unrendered_config": {"tags": ["x"], "meta": {}}}),
    );
    check(&new, &against(&old), &[("state:modified", "a")]);
    old.metadata.insert("dbt_version".into(), "1.7.4".into());
    check(&new, &against(&old), &[("state:modified", "")]);

    let warns = |severity| {
        let config = json!({"severity": severity});
        manifest([node("test", "t", &[], json!({"config": config, "unrendered_config": config}))])
    };
    old.nodes = warns("WARN").nodes;
    check(&warns("warn"), &against(&old), &[("state:modified", "")]);
    check(&warns("error"), &against(&old), &[("state:modified", "t")]);
}

#[test]
fn a_changed_macro_reaches_its_callers_unless_it_is_built_in() {
    let project = |text: &str| {
        let calls = |name, id| node("model", name, &[], json!({"depends_on": {"macros": [id]}}));
        let mut project =
            manifest([calls("a", "outer"), calls("b", "builtin"), model("c", &["a"])]);
        project.macros = serde_json::from_value(json!({
            "outer": {"package_name": "shop", "depends_on": {"macros": ["inner", "outer"]}},
            "inner": {"package_name": "kit", "name": "cents", "macro_sql": text},
            "builtin": {"package_name": "dbt", "macro_sql": text},
        }))
        .unwrap();
        project
    };
    let (old, new) = (project("old"), project("new"));
    check(&new, &against(&old), &[("state:modified.macros", "a")]);
    assert_eq!(
        reasons(&select(&new, &against(&old), "state:modified+").unwrap()),
        [
            "a: state:modified+: the macro cents changed",
            "c: downstream of a (state:modified+: the macro cents changed)"
        ]
    );
}

#[test]
fn a_broken_contract_warns_and_with_versions_fails() {
    let project = |data_type: &str, version: Option<u32>| {
        let fields = json!({"contract": {"enforced": true, "checksum": data_type}, "version": version,
                            "columns": {"id": {"data_type": data_type}}});
        manifest([node("model", "a", &[], fields)])
    };
    let (old, new) = (project("int", None), project("text", None));
    assert_eq!(
        select(&new, &against(&old), "state:modified").unwrap().warnings,
        ["a (models/a.sql) breaks its contract: the column id went from int to text"]
    );

    let mut old = project("varchar(5)", Some(1));
    check(&project("VARCHAR(9)", Some(1)), &against(&old), &[("state:modified.contract", "a")]);
    refuse(&project("int", Some(1)), &against(&old), &[("state:modified", "a new version")]);

    old.nodes["a"].details.insert("deprecation_date".into(), "2030-01-01".into());
    let mut without = manifest([]);
    without.metadata.insert("generated_at".into(), "2029-12-31T00:00:00Z".into());
    refuse(&without, &against(&old), &[("state:modified", "deleted or renamed")]);
    without.metadata.insert("generated_at".into(), "2030-01-02T00:00:00Z".into());
    check(&without, &against(&old), &[("state:modified", "")]);
}
