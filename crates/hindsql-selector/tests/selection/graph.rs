use hindsql_selector::{Context, Graph, Manifest, Node};
use serde_json::json;

use crate::project::*;

fn names(nodes: Vec<&Node>) -> Vec<&str> {
    nodes.into_iter().map(|node| node.name.as_str()).collect()
}

#[test]
fn relatives_come_parents_first() {
    let project = manifest([model("a", &["b", "b"]), model("b", &["c"]), model("c", &[])]);
    let graph = Graph::new(&project).unwrap();
    assert_eq!(names(graph.parents("a")), ["b"]);
    assert_eq!(names(graph.children("c")), ["b"]);
    assert_eq!(names(graph.ancestors("a")), ["c", "b"]);
    assert!(graph.ancestors("unknown").is_empty());
    std::thread::scope(|scope| scope.spawn(|| assert!(graph.parents("c").is_empty())).join())
        .unwrap();
}

#[test]
fn a_cycle_names_only_its_own_nodes() {
    let project = manifest([model("a", &["b"]), model("b", &["c"]), model("c", &["b"])]);
    let error = Graph::new(&project).unwrap_err();
    assert_eq!(error.cycle(), ["b", "c"]);
    assert!(error.to_string().ends_with("b -> c -> b"));
    assert_eq!(Graph::new(&manifest([model("a", &["a"])])).unwrap_err().cycle(), ["a"]);
}

#[test]
fn a_missing_parent_is_refused_unless_its_child_is_disabled() {
    let error = Graph::new(&manifest([model("a", &["gone"])])).unwrap_err();
    assert_eq!(error.to_string(), "a depends on gone, which does not exist");
    assert!(error.cycle().is_empty());

    let off = node("test", "t", &["a", "gone"], json!({"config": {"enabled": false}}));
    check(&manifest([model("a", &[]), off]), &Context::default(), &[("a+", "a")]);
}

#[test]
fn a_blank_model_is_listed_but_not_run() {
    let blank = |kind, name| node(kind, name, &[], json!({"raw_code": " \n"}));
    let project = manifest([blank("model", "a"), blank("seed", "b"), model("c", &["a"])]);
    check(&project, &Context::default(), &[("a+ b", "b c")]);
    let listed = Graph::new(&project).unwrap().list(&request("a+"), &Context::default());
    assert_eq!(ids(&listed.unwrap()), "a c");
}

#[test]
fn nodes_are_named_as_ls_prints_them() {
    for (kind, fields, selector, search) in [
        ("model", json!({"version": 2, "fqn": ["shop", "a", "v2"]}), "shop.a.v2", "a.v2"),
        ("source", json!({"source_name": "raw"}), "source:shop.raw.a", "raw.a"),
        ("unit_test", json!({"version": "x"}), "unit_test:shop.a_vx", "a"),
        ("saved_query", json!({}), "saved_query:shop.a", "a"),
    ] {
        let node = node(kind, "a", &[], fields);
        assert_eq!((&*node.selector_name(), &*node.search_name()), (selector, search));
    }
}

#[test]
fn the_other_forms_that_dbt_writes_are_read() {
    let unit_test = json!({"checksum": "ab12", "tags": "x", "unrendered_config": null});
    let read: Manifest =
        serde_json::from_value(json!({"unit_tests": {"u": unit_test}, "disabled": null})).unwrap();
    assert_eq!(read.unit_tests["u"].tags, ["x"]);
    assert_eq!(serde_json::to_value(&read).unwrap()["unit_tests"]["u"]["checksum"], "ab12");
}
