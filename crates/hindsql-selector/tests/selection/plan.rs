use hindsql_selector::{Context, Graph, Manifest, Plan};
use serde_json::json;

use crate::project::*;

fn plan<'a>(project: &'a Manifest, line: &str, tests_guard: bool) -> Plan<'a> {
    let graph = Graph::new(project).unwrap();
    graph.plan(&graph.select(&request(line), &Context::default()).unwrap(), tests_guard)
}

/// Each step as `name(the steps that it waits for)`.
fn show(plan: &Plan) -> String {
    let steps = plan.steps.iter().map(|step| {
        let after: Vec<_> = step.after.iter().map(|&at| &*plan.steps[at].node.name).collect();
        format!("{}({})", step.node.name, after.join(" "))
    });
    steps.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_test_guards_what_is_below_all_its_parents() {
    let project = manifest([
        model("a", &[]),
        model("b", &["a"]),
        model("c", &["b"]),
        model("d", &["c"]),
        test("t_a", &["a"]),
        test("t_ab", &["a", "b"]),
    ]);
    assert_eq!(show(&plan(&project, "", true)), "a() t_a(a) b(a t_a) t_ab(a b) c(b t_ab) d(c)");
    assert_eq!(show(&plan(&project, "", false)), "a() t_a(a) b(a) t_ab(a b) c(b) d(c)");
    assert_eq!(show(&plan(&project, "t_a d", true)), "t_a() d(t_a)");
}

#[test]
fn a_unit_test_comes_before_its_model_in_a_build() {
    let unit = node("unit_test", "u", &["b"], json!({}));
    let project = manifest([model("a", &[]), model("b", &["a"]), unit]);
    assert_eq!(show(&plan(&project, "", true)), "a() u(a) b(a u)");
    assert_eq!(show(&plan(&project, "", false)), "a() b(a) u(b)");
    assert_eq!(show(&plan(&project, "u", true)), "u()");
}

#[test]
fn a_long_chain_has_few_edges() {
    const LENGTH: usize = 20_000;
    let nodes = (0..LENGTH).flat_map(|at| {
        let (own, before) = (format!("m{at}"), at.checked_sub(1).map(|at| format!("m{at}")));
        [model(&own, &Vec::from_iter(before.as_deref())), test(&format!("t{at}"), &[&own])]
    });
    let project = manifest(nodes);
    for (line, steps) in [("@m0", 2 * LENGTH), ("t*", LENGTH), ("t* m*[05]", LENGTH + LENGTH / 5)] {
        let plan = plan(&project, line, true);
        assert_eq!(plan.steps.len(), steps);
        assert!(plan.steps.iter().map(|step| step.after.len()).sum::<usize>() < 3 * LENGTH);
    }
}

#[test]
fn a_test_of_hundreds_of_models_guards_only_a_child_of_them_all() {
    let names: Vec<_> = (0..300).map(|at| format!("m{at}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let others = [test("t", &names), model("all", &names), model("most", &names[1..])];
    let project = manifest(names.iter().map(|name| model(name, &[])).chain(others));
    assert_eq!(show(&plan(&project, "t all most", true)), "t() all(t) most()");
}

#[test]
fn mermaid_keeps_names_as_text_and_draws_round_what_is_left_out() {
    let odd = node("model", "c", &["b"], json!({"name": "_x\"] --> <b>#1;\n"}));
    let project = manifest([model("stg_a", &[]), model("b", &["stg_a"]), odd]);
    let notes = [Some(("tag:daily".into(), true)), None, Some((String::new(), false))];
    let drawing = plan(&project, "", true).to_mermaid(|at| notes[at].clone());
    assert_eq!(
        drawing.lines().take(4).map(str::trim).collect::<Vec<_>>(),
        [
            "flowchart LR",
            r#"n0["stg_a<br/>tag:daily"]:::run"#,
            r##"n2["#95;x#34;#93; --#62; #60;b#62;#35;1#59;#32;"]:::skip"##,
            "n0 --> n2",
        ]
    );
}
