use hindsql_selector::{Context, Freshness, Manifest, RunResults};
use serde_json::json;

use crate::project::*;

fn project() -> Manifest {
    let version = |v: u32| {
        let fqn = ["shop", "marts", "dim", &format!("v{v}")];
        let fields = json!({"name": "dim", "version": v, "latest_version": 2, "fqn": fqn});
        node("model", &format!("dim{v}"), &[], fields)
    };
    let orders = json!({
        "fqn": ["shop", "marts", "orders"],
        "original_file_path": "models/marts/orders.sql",
        "patch_path": "shop://docs/marts.yml",
        "tags": ["daily"],
        "access": "public",
        "config": {"group": "sales", "unique_key": ["id"], "lookback": 1, "meta": {"pii": true}},
    });
    let days = json!({
        "package_name": "kit",
        "fqn": ["kit", "util", "all.days"],
        "original_file_path": "models/util/all.days.sql",
    });
    let unique = json!({"test_metadata": {"name": "unique"}, "config": {"severity": "WARN"}});
    manifest([
        version(1),
        version(2),
        version(10),
        node("model", "orders", &[], orders),
        node("model", "days", &[], days),
        node("source", "visits", &[], json!({"source_name": "web", "tags": ["raw"]})),
        node("exposure", "board", &[], json!({"config": {"group": "sales"}})),
        node("unit_test", "unit", &[], json!({"config": {"tags": "daily"}})),
        node("test", "generic", &[], unique),
        test("singular", &[]),
    ])
}

#[test]
fn names_match_by_leaf_prefix_version_or_wildcard() {
    let cases = [
        ("orders", "orders"),
        ("marts", "dim1 dim10 dim2 orders"),
        ("shop.marts.orders", "orders"),
        ("mart", ""),
        ("visits", ""),
        ("dim", "dim1 dim10 dim2"),
        ("dim.v1", "dim1"),
        ("dim_v10", "dim10"),
        ("v1", ""),
        ("all.days", "days"),
        ("util.all", "days"),
        ("ord*", "orders"),
        ("*.dim.v?", "dim1 dim2"),
        ("[!b-n]rders", "orders"),
        ("orders[", ""),
    ];
    check(&project(), &Context::default(), &cases);
    // After enough names, the rest are found through an index.
    for (name, expected) in cases {
        check(&project(), &Context::default(), &[(&("none ".repeat(20) + name), expected)]);
    }
}

#[test]
fn paths_are_expanded_in_the_root_project() {
    let cases = [
        ("models/marts", "orders"),
        ("./models//marts/", "orders"),
        ("models/marts/orders.sql/", ""),
        ("models/**/o*.sql", "orders"),
        ("docs/marts.yml", "orders"),
        ("path:docs", ""),
        ("path:models,package:kit", "days"),
        ("path:./,package:kit", "days"),
        ("models/util", ""),
        ("orders.sql", "orders"),
        ("file:all.days", "days"),
    ];
    check(&project(), &Context::default(), &cases);
}

#[test]
fn each_method_looks_at_its_own_kinds() {
    let cases = [
        ("tag:d*", "orders unit"),
        ("tag:raw", "visits"),
        ("group:sales", "orders"),
        ("access:public", "orders"),
        ("access:protected,package:kit", "days"),
        ("package:this,d*", "dim1 dim10 dim2"),
        ("source:web source:other.web.*", "visits"),
        ("source:visits", ""),
        ("exposure:shop.b*", "board"),
        ("unit_test:*", "unit"),
        ("config.group:sales", "orders"),
        ("config.unique_key:id", "orders"),
        ("config.meta.pii:True", "orders"),
        ("config.lookback:1", ""),
        ("config.severity:warn", "generic"),
        ("resource_type:source resource_type:macro", "visits"),
        ("test_type:data", "generic singular"),
        ("test_type:singular", "singular"),
        ("test_name:uni*", "generic unit"),
        ("version:old", "dim1"),
        ("version:latest", "dim2"),
        ("version:prerelease", "dim10"),
        ("version:none", "days orders"),
    ];
    check(&project(), &Context::default(), &cases);
}

#[test]
fn a_bad_term_is_named() {
    let cases = [
        ("tga:x", "in 'tga:x': unknown method 'tga'; did you mean 'tag'?"),
        ("@orders+", "'@' already selects the children"),
        ("source:a.b.c.d", "PACKAGE.SOURCE.TABLE"),
        ("exposure:a.b.c", "PACKAGE.NAME"),
        ("resource_type:modle", "did you mean 'model'?"),
        ("test_type:odd", "expected one of generic, singular"),
        ("version:9", "unknown version '9'"),
        ("/models", "relative"),
        ("models/a**", "'**'"),
        ("state:new", "--state"),
        ("result:error", "run_results.json"),
        ("source_status:fresher", "sources.json"),
        (&"a".repeat(5000), "longer than 4096 bytes"),
        (&"a,".repeat(60_000), "more than 50000 selection terms"),
    ];
    refuse(&project(), &Context::default(), &cases);
}

#[test]
fn a_term_that_matches_nothing_suggests_the_near_name() {
    let mut project = project();
    project.disabled.insert("retired".into(), vec![model("retired", &[])]);
    for (term, rest) in [
        ("odrers+", "; did you mean 'orders'?"),
        ("marts.order", "; did you mean 'marts.orders'?"),
        ("daily", "; did you mean 'tag:daily'?"),
        ("web.visits", "; did you mean 'source:web.visits'?"),
        ("tag:dayly", "; did you mean 'tag:daily'?"),
        ("source:web.visit", "; did you mean 'source:web.visits'?"),
        ("models/mart/", "; did you mean 'path:models/marts'?"),
        ("group:Sales", "; did you mean 'group:sales'?"),
        ("retired", ": it is disabled"),
        ("orders,dim", ": its terms share no node"),
        ("zebra", ""),
    ] {
        let warnings = select(&project, &Context::default(), term).unwrap().warnings;
        assert_eq!(warnings, [format!("'{term}' matches nothing{rest}")]);
    }
}

#[test]
fn result_reads_the_earlier_statuses() {
    let results: RunResults = serde_json::from_value(json!({"results": [
        {"unique_id": "orders", "status": "error"},
        {"unique_id": "deleted", "status": "error"},
        {"unique_id": "days", "status": "success"},
    ]}))
    .unwrap();
    let context = Context { results: Some(&results), ..Context::default() };
    check(&project(), &context, &[("result:error", "orders")]);
}

#[test]
fn fresher_compares_instants_and_names_what_it_cannot_judge() {
    let names = ["failed", "first", "later", "unruled", "zoned"];
    let project =
        manifest(names.map(|name| node("source", name, &[], json!({"source_name": "s"}))));
    let freshness = |times: &[(&str, Option<&str>)]| -> Freshness {
        let results = times.iter().map(|(id, at)| json!({"unique_id": id, "max_loaded_at": at}));
        serde_json::from_value(json!({"results": results.collect::<Vec<_>>()})).unwrap()
    };
    let noon = Some("2024-01-01T12:00:00+00:00");
    let earlier = freshness(&[("failed", noon), ("later", noon), ("zoned", noon)]);
    let current = freshness(&[
        ("failed", None),
        ("first", noon),
        ("later", Some("2024-01-01T12:00:00.001Z")),
        ("zoned", Some("2024-01-01T14:00:00+02:00")),
    ]);
    let context = Context {
        earlier_freshness: Some(&earlier),
        freshness: Some(&current),
        ..Context::default()
    };
    let selection =
        select(&project, &context, "source_status:fresher source_status:fresher+").unwrap();
    assert_eq!(ids(&selection), "first later");
    assert_eq!(selection.warnings.len(), 1);
    assert!(selection.warnings[0].ends_with("no result: s.failed, s.unruled"));
}
