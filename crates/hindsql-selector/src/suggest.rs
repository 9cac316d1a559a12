//! The near name for a term that matches nothing.

use std::collections::BTreeSet;

use crate::grammar::{Method, Term};
use crate::methods::{self, path};
use crate::{Graph, Node, ResourceType};

/// The name that `name` is most likely a misspelling of, if any is close. Case is ignored, and the
/// first of equally close names wins.
///
/// ```
/// assert_eq!(hindsql_selector::nearest("odrers", ["customers", "orders"]), Some("orders"));
/// assert_eq!(hindsql_selector::nearest("visits", ["customers", "orders"]), None);
/// ```
pub fn nearest<'n>(name: &str, among: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
    let name = name.to_lowercase();
    let length = name.chars().count();
    let mut bound = (length / 3).clamp(1, 6) + 1;
    let mut best = None;
    for other in among {
        if other.chars().count().abs_diff(length) < bound {
            let distance = strsim::osa_distance(&name, &other.to_lowercase());
            if distance < bound.min(length) {
                (bound, best) = (distance, Some(other));
            }
        }
    }
    best
}

/// The warning for a term that matches nothing.
pub(crate) fn unmatched(graph: &Graph, term: &Term, suggest: bool) -> String {
    let hint = suggest.then(|| hint(graph, term)).flatten().unwrap_or_default();
    format!("'{}' matches nothing{hint}", term.text)
}

fn hint(graph: &Graph, term: &Term) -> Option<String> {
    let value = term.value.as_str();
    let propose = |method: &str, name: &str| format!("; did you mean '{method}{name}'?");
    if term.method != Method::Fqn {
        let names = names(graph, term.method);
        let near = nearest(value.trim_end_matches('/'), names.iter().map(String::as_str))?;
        return (near != value).then(|| propose(&format!("{}:", term.method_name), near));
    }
    if graph.manifest.disabled.values().flatten().any(|node| node.name == value) {
        return Some(": it is disabled".into());
    }
    // The right name with its method left off is likelier than a misspelling.
    for (prefix, method) in [("source:", Method::Source), ("tag:", Method::Tag)] {
        if names(graph, method).contains(value) {
            return Some(propose(prefix, value));
        }
    }
    let names = if value.contains('.') { dotted_names(graph) } else { names(graph, Method::Fqn) };
    nearest(value, names.iter().map(String::as_str)).map(|near| propose("", near))
}

/// The values for which a method matches something.
fn names(graph: &Graph, method: Method) -> BTreeSet<String> {
    let fixed: &[&str] = match method {
        Method::Path => return path::entries(graph).into_keys().map(str::to_owned).collect(),
        Method::Access => &["private", "protected", "public"],
        Method::SourceStatus => &["fresher"],
        Method::Result => &["error", "fail", "pass", "skipped", "success", "warn"],
        _ => return graph.nodes.iter().flat_map(|node| names_of(node, method)).collect(),
    };
    fixed.iter().map(|&name| name.to_owned()).collect()
}

fn names_of(node: &Node, method: Method) -> Vec<String> {
    let is_source = node.resource_type == ResourceType::Source;
    let names = match method {
        Method::Fqn if !is_source => {
            node.fqn.iter().take(2).chain([&node.name]).map(String::as_str).collect()
        }
        Method::Source if is_source => return vec![node.source_name().into(), node.search_name()],
        Method::Tag => methods::tags(node).collect(),
        Method::Group => Vec::from_iter(methods::group(node)),
        Method::TestName => Vec::from_iter(methods::test_name(node)),
        Method::Package => vec![node.package_name.as_str()],
        Method::File => path::name_and_stem(node).into(),
        _ if methods::named_kind(method) == Some(node.resource_type) => vec![node.name.as_str()],
        _ => Vec::new(),
    };
    names.into_iter().map(str::to_owned).collect()
}

/// Every start of a qualified name, with and without its package, and the names of versions.
fn dotted_names(graph: &Graph) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for node in graph.nodes.iter().filter(|node| node.resource_type != ResourceType::Source) {
        names.insert(node.search_name());
        for end in 2..=node.fqn.len() {
            names.extend([node.fqn[..end].join("."), node.fqn[1..end].join(".")]);
        }
    }
    names
}
