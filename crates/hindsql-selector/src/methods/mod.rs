//! The methods: which nodes a term's value matches, before any graph operator or test.
//!
//! Each looks at the kinds of node that dbt's does and no others. `fqn` never matches a source, for
//! instance, and `config` never an exposure.

mod config;
mod fqn;
mod fresher;
pub(crate) mod path;

use foldhash::HashMap;
use serde_json::Value;

use crate::error::look_up;
use crate::grammar::{Method, Term};
use crate::pattern::Pattern;
use crate::set::{Id, Set};
use crate::values::{equal, items, plain, truthy};
use crate::{Context, Error, Graph, Node, ResourceType, Result, state};

/// What a method found.
pub(crate) struct Found {
    pub(crate) nodes: Set,
    /// Why a node matched, where the term alone does not say.
    pub(crate) notes: HashMap<Id, String>,
    pub(crate) warnings: Vec<String>,
}

impl From<Set> for Found {
    fn from(nodes: Set) -> Self {
        Self { nodes, notes: HashMap::default(), warnings: Vec::new() }
    }
}

/// Runs the methods of one request, keeping the indexes that its terms can share.
pub(crate) struct Matcher<'e, 'a> {
    graph: &'e Graph<'a>,
    context: &'e Context<'e>,
    names: fqn::Names<'a>,
    entries: Option<path::Entries<'a>>,
}

impl<'e, 'a> Matcher<'e, 'a> {
    pub(crate) fn new(graph: &'e Graph<'a>, context: &'e Context<'e>) -> Self {
        Self { graph, context, names: fqn::Names::default(), entries: None }
    }

    pub(crate) fn find(&mut self, term: &Term) -> Result<Found> {
        let (graph, value) = (self.graph, term.value.as_str());
        let pattern = Pattern::new(value);
        let fits = |name: &str| pattern.matches(name);
        let nodes = match term.method {
            Method::State => return state::find(graph, self.context, value),
            Method::SourceStatus => return fresher::find(graph, self.context, value),
            Method::Fqn => self.names.find(graph, value),
            Method::Path => {
                path::find(graph, self.entries.get_or_insert_with(|| path::entries(graph)), value)?
            }
            Method::File => graph.filter(|node| path::name_and_stem(node).into_iter().any(fits)),
            Method::Tag => graph.filter(|node| tags(node).any(fits)),
            Method::Group => graph.filter(|node| group(node).is_some_and(fits)),
            Method::TestName => graph.filter(|node| test_name(node).is_some_and(fits)),
            Method::Config => config::find(graph, term),
            Method::Access => graph.filter(|node| is_model(node) && node.access() == value),
            Method::Package => match graph.manifest.project_name() {
                Some(own) if value == "this" => graph.filter(|node| node.package_name == own),
                _ => graph.filter(|node| fits(&node.package_name)),
            },
            Method::ResourceType => resource_type(graph, value)?,
            Method::TestType => graph.filter(test_type(value)?),
            Method::Version => version(graph, value)?,
            Method::Result => result(graph, self.context, value)?,
            Method::Source => source(graph, value)?,
            Method::Exposure
            | Method::Metric
            | Method::SavedQuery
            | Method::SemanticModel
            | Method::UnitTest => named(graph, term)?,
            // It is the evaluator that follows one selector to another.
            Method::Selector => graph.set([]),
        };
        Ok(nodes.into())
    }
}

/// A unit test has its tags in its config only.
pub(crate) fn tags(node: &Node) -> impl Iterator<Item = &str> {
    let is_unit_test = node.resource_type == ResourceType::UnitTest;
    let configured = if is_unit_test { node.setting("tags") } else { &Value::Null };
    let configured = items(configured).iter().chain([configured]).filter_map(Value::as_str);
    node.tags.iter().map(String::as_str).chain(configured)
}

pub(crate) fn group(node: &Node) -> Option<&str> {
    let has_group = node.resource_type.is_in_nodes() || node.resource_type == ResourceType::Metric;
    node.setting("group").as_str().filter(|group| has_group && !group.is_empty())
}

pub(crate) fn test_name(node: &Node) -> Option<&str> {
    match node.resource_type {
        ResourceType::Test => node.detail("test_metadata")["name"].as_str(),
        ResourceType::UnitTest => Some(&node.name),
        _ => None,
    }
}

/// The kind that a method finds by `[package.]name`.
pub(crate) fn named_kind(method: Method) -> Option<ResourceType> {
    match method {
        Method::Exposure => Some(ResourceType::Exposure),
        Method::Metric => Some(ResourceType::Metric),
        Method::SavedQuery => Some(ResourceType::SavedQuery),
        Method::SemanticModel => Some(ResourceType::SemanticModel),
        Method::UnitTest => Some(ResourceType::UnitTest),
        _ => None,
    }
}

fn is_model(node: &Node) -> bool {
    node.resource_type == ResourceType::Model
}

fn named(graph: &Graph, term: &Term) -> Result<Set> {
    let [package, name] = match term.value.split('.').collect::<Vec<_>>()[..] {
        [name] => ["*", name],
        [package, name] => [package, name],
        _ => return Err(Error::new("expected NAME or PACKAGE.NAME")),
    }
    .map(Pattern::new);
    Ok(graph.filter(|node| {
        Some(node.resource_type) == named_kind(term.method)
            && package.matches(&node.package_name)
            && name.matches(&node.name)
    }))
}

fn source(graph: &Graph, value: &str) -> Result<Set> {
    let [package, source, table] = match value.split('.').collect::<Vec<_>>()[..] {
        [source] => ["*", source, "*"],
        [source, table] => ["*", source, table],
        [package, source, table] => [package, source, table],
        _ => return Err(Error::new("expected SOURCE, SOURCE.TABLE or PACKAGE.SOURCE.TABLE")),
    }
    .map(Pattern::new);
    Ok(graph.filter(|node| {
        node.resource_type == ResourceType::Source
            && package.matches(&node.package_name)
            && source.matches(node.source_name())
            && table.matches(&node.name)
    }))
}

fn resource_type(graph: &Graph, value: &str) -> Result<Set> {
    // dbt accepts these, though no node of a graph is one.
    if ["doc", "fixture", "group", "macro", "rpc", "sql_operation"].contains(&value) {
        return Ok(graph.set([]));
    }
    let kind = value.parse()?;
    Ok(graph.filter(|node| node.resource_type == kind))
}

fn test_type(value: &str) -> Result<fn(&Node) -> bool> {
    // dbt takes any part of the last three words for the word.
    Ok(match value {
        "generic" | "schema" => Node::is_generic_test,
        _ if "data".contains(value) => |node| node.resource_type == ResourceType::Test,
        _ if "singular".contains(value) => {
            |node| node.resource_type == ResourceType::Test && !node.is_generic_test()
        }
        _ if "unit".contains(value) => |node| node.resource_type == ResourceType::UnitTest,
        _ => {
            return Err(Error::unknown(
                "test type",
                value,
                ["generic", "singular", "unit", "data"],
            ));
        }
    })
}

fn version(graph: &Graph, value: &str) -> Result<Set> {
    type Test = fn(&Value, &Value) -> bool;
    let tests: [(&str, Test); 4] = [
        ("latest", |own, latest| !own.is_null() && equal(own, latest)),
        ("prerelease", |own, latest| is_earlier(latest, own)),
        ("old", is_earlier),
        ("none", |own, _| own.is_null()),
    ];
    let test = look_up("version", value, &tests)?;
    Ok(graph.filter(|node| {
        is_model(node) && test(node.detail("version"), node.detail("latest_version"))
    }))
}

/// Versions compare as numbers if both are, else as text. To dbt, version 0 is in no order.
fn is_earlier(a: &Value, b: &Value) -> bool {
    let text = |version| plain(version).filter(|_| truthy(version));
    text(a).zip(text(b)).is_some_and(|(a, b)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => a < b,
        _ => a < b,
    })
}

fn result(graph: &Graph, context: &Context, status: &str) -> Result<Set> {
    let missing = || Error::new("it needs --state, with the run_results.json of an earlier run");
    let results = context.results.ok_or_else(missing)?.results.iter();
    let matching = results.filter(|result| result.status == status);
    Ok(graph.set(matching.filter_map(|result| graph.id(&result.unique_id))))
}
