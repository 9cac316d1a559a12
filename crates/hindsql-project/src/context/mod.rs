//! The names that a project's Jinja can use.
//!
//! A node is rendered twice. While the project loads, `execute` is false and nothing touches the
//! database: the pass only finds the node's config and what it refers to. When the node runs, `ref`
//! gives real relations and queries run.
//!
//! Names are looked up when used, so a render costs nothing for those that it leaves alone. Macros
//! see the names of the node that called them, whichever package they are from, as in dbt.

mod adapter;
mod basics;
mod column;
mod config;
mod nodes;
mod references;
mod relation;
mod rows;

use std::fmt;
use std::sync::Arc;

pub(crate) use basics::{Basics, Plain};
pub(crate) use column::columns_value;
use foldhash::HashMap;
use hindsql_jinja::{
    Error, Object, ObjectRepr, Origin, Template, Value, arguments, dict, from_json, function, list,
    text,
};
use hindsql_selector::{Fields, Node};
pub(crate) use nodes::{graph_value, node_value};
use parking_lot::Mutex;
pub(crate) use references::Reference;
pub(crate) use relation::Relation;
pub(crate) use rows::cells;

use crate::connection::Connection;
use crate::error::{Result, origin, refuse};
use crate::settings::{Defined, Settings};
use crate::sql::name_of;

/// What a run gives to the Jinja of its nodes.
pub(crate) trait Links: fmt::Debug + Send + Sync {
    /// What `reference` stands for in `scope`.
    fn relation(&self, scope: &Scope, reference: &Reference) -> Result<Relation>;

    /// Jinja's `graph`.
    fn graph(&self) -> Value;

    /// The unique ids of the selected nodes.
    fn selected(&self) -> Value;
}

#[derive(Debug)]
pub(crate) struct Live {
    pub links: Arc<dyn Links>,
    pub connection: Connection,
}

/// What rendering has come across.
#[derive(Debug, Default)]
pub(crate) struct Found {
    pub configs: Vec<Fields>,
    pub references: Vec<Reference>,
    /// The unique ids of the macros that the node itself names.
    pub macros: Vec<String>,
    /// The unique ids of the ephemeral models that it reads.
    pub ephemerals: Vec<String>,
}

/// One node's Jinja, or that of a macro run alone.
#[derive(Debug)]
pub(crate) struct Scope {
    pub settings: Arc<Settings>,
    pub node: Arc<Node>,
    /// `None` while the project loads.
    pub live: Option<Live>,
    pub found: Mutex<Found>,
    given: Mutex<Vec<(&'static str, Value)>>,
    results: Mutex<HashMap<String, Value>>,
}

impl Scope {
    pub fn new(settings: &Arc<Settings>, node: Arc<Node>, live: Option<Live>) -> Arc<Self> {
        let (found, given, results) = Default::default();
        Arc::new(Self { settings: Arc::clone(settings), node, live, found, given, results })
    }

    /// Adds a name, or replaces its value.
    pub fn give(&self, name: &'static str, value: Value) {
        self.given.lock().insert(0, (name, value));
    }

    pub fn globals(self: &Arc<Self>) -> Value {
        Value::from_object(Globals { scope: Arc::clone(self), is_node: true })
    }

    pub fn render(self: &Arc<Self>, text: &str, origin: &Origin) -> Result<String> {
        if !hindsql_jinja::has_jinja(text) {
            return Ok(text.to_owned());
        }
        let (template, globals) = (Template::compile(text, origin)?, self.globals());
        Ok(if self.live.is_some() {
            template.render(&globals)
        } else {
            template.render_leniently(&globals)
        }?)
    }

    pub fn call(self: &Arc<Self>, defined: &Defined, args: &[Value]) -> Result<Value> {
        Ok(hindsql_jinja::call(&self.bind(defined, true), args)?)
    }

    /// The node as Jinja's `model`.
    pub fn model(&self) -> Value {
        node_value(Arc::clone(&self.node))
    }

    pub fn take_found(&self) -> Found {
        std::mem::take(&mut self.found.lock())
    }

    fn bind(self: &Arc<Self>, defined: &Defined, is_dependency: bool) -> Value {
        if is_dependency && self.live.is_none() {
            let macros = &mut self.found.lock().macros;
            // dbt's manifest has a built-in macro by the name that calls it.
            let id = defined.unique_id.replacen("macro.dbt.default__", "macro.dbt.", 1);
            if !macros.contains(&id) {
                macros.push(id);
            }
        }
        defined.code.bind(Value::from_object(Globals { scope: Arc::clone(self), is_node: false }))
    }

    fn built_in(self: &Arc<Self>, defined: &Defined, name: &str, is_node: bool) -> Value {
        // The manifest has no built-in macros to lead from the node to one that replaces them.
        self.bind(defined, is_node || (!defined.is_built_in() && defined.code.name() != name))
    }

    fn var(self: &Arc<Self>) -> Value {
        let scope = Arc::clone(self);
        let settings = Arc::clone(&self.settings);
        let package = self.node.package_name.clone();
        let find = move |name: &str| settings.var(settings.package(&package), name).cloned();
        basics::var(Arc::new(find), move |name, value| match value {
            Some(serde_json::Value::String(text)) => {
                Ok(scope.render(&text, &origin(format!("the variable {name}"), 0))?.into())
            }
            Some(value) => Ok(from_json(&value)),
            // A model that is not selected may need a variable that this run does not give.
            None if scope.live.is_none() => Ok(Value::from(())),
            None => Err(basics::missing_var(name)),
        })
    }

    /// The names that are neither macros nor given.
    fn member(self: &Arc<Self>, name: &str, is_node: bool) -> Option<Value> {
        let (scope, settings) = (Arc::clone(self), &self.settings);
        let links = self.live.as_ref().map(|live| &live.links);
        Some(match name {
            "ref" => function(move |args| references::follow(&scope, Reference::of_ref(args)?)),
            "source" => {
                function(move |args| references::follow(&scope, Reference::of_source(args)?))
            }
            "config" => Value::from_object(config::Config(scope)),
            "var" => self.var(),
            "execute" => self.live.is_some().into(),
            "target" => settings.target.value(),
            "this" => Relation::of_node(name_of(&self.node), &self.node, settings).into(),
            "model" => self.model(),
            "schema" | "database" => from_json(self.node.detail(name)),
            "project_name" => settings.root().name.as_str().into(),
            "adapter" => adapter::adapter(scope, is_node),
            "api" => namespace("api", adapter::class),
            "graph" => links.map_or_else(
                || graph_value(&Default::default(), &Fields::new()),
                |links| links.graph(),
            ),
            "selected_resources" => {
                links.map_or_else(|| list(Vec::new()), |links| links.selected())
            }
            "builtins" => namespace("builtins", move |name| scope.member(name, is_node)),
            "context" => Value::from_object(Globals { scope, is_node }),
            "render" => function(move |args| {
                let [template] = required("render", args, ["string"])?;
                Ok(scope.render(&text(&template), &origin("render()", 0))?.into())
            }),
            "load_result" => function(move |args| {
                let [name] = required("load_result", args, ["name"])?;
                Ok(scope.results.lock().get(&text(&name)).cloned().unwrap_or(Value::from(())))
            }),
            "store_result" => function(move |args| {
                let names = ["name", "response", "agate_table"];
                let [name, response, table] =
                    arguments("store_result", args, names)?.map(Option::unwrap_or_default);
                let data = table.get_attr("rows").unwrap_or_default();
                let result = dict([("response", response), ("data", data), ("table", table)]);
                scope.results.lock().insert(text(&name), result);
                Ok("".into())
            }),
            _ => return settings.basics.member(name, false),
        })
    }
}

#[derive(Debug)]
struct Globals {
    scope: Arc<Scope>,
    /// False inside a macro.
    is_node: bool,
}

impl Object for Globals {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        let (scope, is_node) = (&self.scope, self.is_node);
        let (macros, package) = (&scope.settings.macros, scope.node.package_name.as_str());
        if let Some(defined) = macros.own(package, name) {
            return Some(scope.bind(defined, is_node));
        }
        if let Some((_, value)) = scope.given.lock().iter().find(|(given, _)| *given == name) {
            return Some(value.clone());
        }
        if let Some(member) = scope.member(name, is_node) {
            return Some(member);
        }
        if macros.has_package(name) {
            let (scope, package) = (Arc::clone(scope), name.to_owned());
            return Some(namespace(name, move |name| {
                Some(scope.built_in(
                    scope.settings.macros.qualified(&package, name)?,
                    name,
                    is_node,
                ))
            }));
        }
        Some(scope.built_in(macros.plain(package, name)?, name, is_node))
    }
}

/// An object whose attributes are found when asked for.
fn namespace(name: &str, find: impl Fn(&str) -> Option<Value> + Send + Sync + 'static) -> Value {
    Value::from_object(Namespace(name.to_owned(), Box::new(find)))
}

type Finder<T> = dyn Fn(&str) -> Option<T> + Send + Sync;

struct Namespace(String, Box<Finder<Value>>);

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Object for Namespace {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.1(key.as_str()?)
    }
}

/// Arguments that must all be given.
fn required<const N: usize>(
    function: &str,
    args: &[Value],
    names: [&str; N],
) -> Result<[Value; N], Error> {
    let values = arguments(function, args, names)?;
    if let Some(missing) = values.iter().position(Option::is_none) {
        refuse!("{function}() needs its argument {}", names[missing]);
    }
    Ok(values.map(Option::unwrap_or_default))
}
