//! Small manifests, built in code.

use hindsql_selector::{Context, Graph, Manifest, Node, Request, Result, Selection};
use serde_json::{Value, json};

/// A node of the project `shop`, whose unique id is its name. `fields` override the rest.
pub fn node(kind: &str, name: &str, parents: &[&str], fields: Value) -> Node {
    let mut node = json!({
        "unique_id": name,
        "name": name,
        "resource_type": kind,
        "package_name": "shop",
        "fqn": ["shop", name],
        "original_file_path": format!("models/{name}.sql"),
        "depends_on": { "nodes": parents },
    });
    for (key, value) in fields.as_object().unwrap() {
        node[key] = value.clone();
    }
    serde_json::from_value(node).unwrap()
}

pub fn model(name: &str, parents: &[&str]) -> Node {
    node("model", name, parents, json!({}))
}

pub fn test(name: &str, parents: &[&str]) -> Node {
    node("test", name, parents, json!({}))
}

pub fn manifest(nodes: impl IntoIterator<Item = Node>) -> Manifest {
    let mut manifest = Manifest::default();
    manifest.metadata.insert("project_name".into(), "shop".into());
    manifest.nodes.extend(nodes.into_iter().map(|node| (node.unique_id.clone(), node)));
    manifest
}

/// Reads `TERMS [--exclude TERMS] [--selector NAME] [--indirect MODE] [--type KIND]`.
pub fn request(line: &str) -> Request {
    let mut request = Request::default();
    let mut parts = line.split("--");
    request.select.extend(parts.next().filter(|terms| !terms.is_empty()).map(str::to_owned));
    for (flag, value) in parts.map(|part| part.trim().split_once(' ').unwrap()) {
        match flag {
            "exclude" => request.exclude.push(value.into()),
            "selector" => request.selector = Some(value.into()),
            "indirect" => request.indirect = value.parse().unwrap(),
            "type" => request.resource_types.push(value.parse().unwrap()),
            _ => panic!("no flag {flag}"),
        }
    }
    request
}

pub fn select<'a>(manifest: &'a Manifest, context: &Context, line: &str) -> Result<Selection<'a>> {
    Graph::new(manifest)?.select(&request(line), context)
}

pub fn ids(selection: &Selection) -> String {
    selection.nodes.iter().map(|one| &*one.node.unique_id).collect::<Vec<_>>().join(" ")
}

/// Each line selects the nodes beside it.
#[track_caller]
pub fn check(manifest: &Manifest, context: &Context, cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        assert_eq!(ids(&select(manifest, context, line).unwrap()), *expected, "{line}");
    }
}

/// Each line is refused, with the words beside it.
#[track_caller]
pub fn refuse(manifest: &Manifest, context: &Context, cases: &[(&str, &str)]) {
    for (line, words) in cases {
        let message = select(manifest, context, line).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

pub fn reasons(selection: &Selection) -> Vec<String> {
    selection.nodes.iter().map(|one| format!("{}: {}", one.node.unique_id, one.reason)).collect()
}
