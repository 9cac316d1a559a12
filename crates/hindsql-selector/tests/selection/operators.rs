use hindsql_selector::{Context, Manifest};
use serde_json::json;

use crate::project::*;

/// `raw -> a -> b -> c <- x`, with tests named after their parents.
pub fn project() -> Manifest {
    manifest([
        node("source", "raw", &[], json!({"source_name": "s"})),
        node("model", "a", &["raw"], json!({"tags": ["daily"]})),
        model("b", &["a"]),
        model("c", &["b", "x"]),
        model("x", &[]),
        test("t_a", &["a"]),
        test("t_ab", &["a", "b"]),
        test("t_raw_x", &["raw", "x"]),
    ])
}

#[test]
fn graph_operators_reach_as_far_as_they_say() {
    let cases = [
        ("b+ --indirect empty", "b c t_ab"),
        ("+b --indirect empty", "a b raw"),
        ("1+b+0 --indirect empty", "a b"),
        ("a+1 --type model", "a b"),
        ("@b --indirect empty", "a b c raw t_ab x"),
        ("+c --type source", "raw"),
    ];
    check(&project(), &Context::default(), &cases);
}

#[test]
fn tests_attach_to_each_term_before_the_set_operations() {
    let cases = [
        ("a", "a t_a t_ab"),
        ("a,b", "t_ab"),
        ("a --exclude b", "a t_a"),
        ("--exclude a+", "raw t_raw_x x"),
        (" ", ""),
    ];
    check(&project(), &Context::default(), &cases);
}

#[test]
fn a_test_of_several_nodes_depends_on_the_mode() {
    let cases = [
        ("a --indirect cautious", "a t_a"),
        ("a b --indirect cautious", "a b t_a t_ab"),
        ("a b --exclude b --indirect cautious", "a t_a t_ab"),
        ("a --indirect buildable", "a t_a"),
        ("b --indirect buildable", "b t_ab"),
        ("x --indirect buildable", "t_raw_x x"),
        ("a b --indirect empty", "a b"),
    ];
    check(&project(), &Context::default(), &cases);
}

#[test]
fn a_reason_comes_from_the_terms_that_kept_the_node() {
    let project = project();
    let explain = |line| reasons(&select(&project, &Context::default(), line).unwrap());
    assert_eq!(explain("tag:daily"), ["a: tag:daily", "t_a: tests a", "t_ab: tests a"]);
    assert_eq!(
        explain("tag:daily+,+b c --type model"),
        ["a: tag:daily+ and upstream of b (+b)", "b: downstream of a (tag:daily+) and +b", "c: c"]
    );
}
