//! A node's Jinja to its SQL: what `ref` gives during a run, and the inlining of ephemeral models.

use std::sync::Arc;

use foldhash::HashSet;
use hindsql_jinja::{Value, list};
use hindsql_selector::{Node, ResourceType};

use super::Run;
use crate::connection::Connection;
use crate::context::{Links, Live, Reference, Relation, Scope, graph_value};
use crate::error::{Result, origin, refuse};
use crate::load::{Body, reads_files, render_test};
use crate::{Outcome, Status, sql};

#[derive(Debug)]
pub(super) struct Ephemeral {
    /// `name as (query)`.
    table: String,
    /// The unique ids of the ephemeral models that it reads.
    parents: Vec<String>,
}

impl Links for Run {
    fn relation(&self, scope: &Scope, reference: &Reference) -> Result<Relation> {
        let (contents, reader) = (&self.project.contents, &scope.node);
        let id =
            &contents.names.resolve(reference, self.settings(), &reader.package_name)?.unique_id;
        let is_ordered = reader.resource_type != ResourceType::Operation
            && contents.code.contains_key(&reader.unique_id);
        if is_ordered && !reader.depends_on.nodes.contains(id) && reader.unique_id != *id {
            refuse!(
                "{reference} is reached only while {} runs, so it may not be built yet; add this line to the file: -- depends_on: {{{{ {reference} }}}}",
                reader.name
            );
        }
        let Some(parent) = contents.manifest.get(id) else { refuse!("{reference} is disabled") };
        let mut relation = Relation::of_node(self.place_of(parent)?, parent, self.settings());
        if parent.is_ephemeral() {
            scope.found.lock().ephemerals.push(id.clone());
            relation = Relation::ephemeral(&sql::name_of(parent).table);
        } else if parent.resource_type == ResourceType::Source && reads_files(parent) {
            relation.external = parent.text("relation_name").map(str::to_owned);
        }
        if reader.resource_type != ResourceType::Operation {
            relation.restriction = self.trial.as_ref().and_then(|trial| trial.restriction(parent));
        }
        Ok(relation)
    }

    fn graph(&self) -> Value {
        let contents = &self.project.contents;
        self.graph.get_or_init(|| graph_value(&contents.manifest, &contents.groups)).clone()
    }

    fn selected(&self) -> Value {
        let mut ids: Vec<_> = self.selected.iter().collect();
        ids.sort();
        list(ids.into_iter().map(Value::from).collect())
    }
}

impl Run {
    pub(super) fn scope(self: &Arc<Self>, node: &Node, connection: &Connection) -> Arc<Scope> {
        let live = Live { links: Arc::clone(self) as _, connection: connection.clone() };
        Scope::new(self.settings(), Arc::new(node.clone()), Some(live))
    }

    fn render(&self, scope: &Arc<Scope>) -> Result<String> {
        let Some(code) = self.project.contents.code.get(&scope.node.unique_id) else {
            return Ok(String::new());
        };
        match &code.body {
            Body::Sql(template) => Ok(template.render(&scope.globals())?),
            Body::GenericTest => render_test(scope, &code.origin),
            Body::Seed(_) | Body::Python | Body::None => Ok(String::new()),
        }
    }

    /// The SQL of the node whose scope this is.
    pub(super) fn compile(
        self: &Arc<Self>,
        scope: &Arc<Scope>,
        connection: &Connection,
    ) -> Result<String> {
        let query = self.render(scope)?;
        self.with_ephemerals(&query, scope, connection)
    }

    /// `query`, after the ephemeral models that `scope` has come across, each after its own.
    pub(super) fn with_ephemerals(
        self: &Arc<Self>,
        query: &str,
        scope: &Scope,
        connection: &Connection,
    ) -> Result<String> {
        let (mut seen, mut ordered) = (HashSet::default(), Vec::new());
        // Each is met twice: to stack its parents, and to follow them.
        let mut waiting: Vec<_> = std::mem::take(&mut scope.found.lock().ephemerals)
            .into_iter()
            .rev()
            .map(|id| (id, None))
            .collect();
        while let Some((id, rendered)) = waiting.pop() {
            if let Some(ephemeral) = rendered {
                ordered.push(ephemeral);
            } else if seen.insert(id.clone()) {
                let ephemeral = self.ephemeral(&id, connection)?;
                waiting.push((id, Some(Arc::clone(&ephemeral))));
                waiting.extend(ephemeral.parents.iter().rev().map(|parent| (parent.clone(), None)));
            }
        }
        Ok(sql::with_tables(
            query,
            &ordered.iter().map(|each| each.table.as_str()).collect::<Vec<_>>(),
        ))
    }

    fn ephemeral(self: &Arc<Self>, id: &str, connection: &Connection) -> Result<Arc<Ephemeral>> {
        if let Some(known) = self.ephemerals.lock().get(id) {
            return Ok(Arc::clone(known));
        }
        let node = &self.project.manifest().nodes[id];
        if node.is_python() {
            refuse!("{} is a Python model, which hindsql does not run", node.name);
        }
        let (scope, name) =
            (self.scope(node, connection), Relation::ephemeral(&sql::name_of(node).table));
        let table = format!("{name} as (\n{}\n)", self.render(&scope)?);
        let ephemeral = Arc::new(Ephemeral { table, parents: scope.take_found().ephemerals });
        // One whose Jinja writes must do so for each reader, which then has to run.
        if !connection.has_written() {
            self.ephemerals.lock().insert(id.to_owned(), Arc::clone(&ephemeral));
        }
        Ok(ephemeral)
    }

    /// A node that stands for Jinja from the command line.
    pub(super) fn loose_node(
        &self,
        unique_id: &str,
        name: &str,
        package: &str,
        kind: ResourceType,
    ) -> Node {
        let target = &self.settings().target;
        Node {
            unique_id: unique_id.to_owned(),
            name: name.to_owned(),
            resource_type: kind,
            package_name: package.to_owned(),
            details: crate::data::fields(
                serde_json::json!({"database": target.database, "schema": target.schema}),
            ),
            ..Node::default()
        }
    }

    pub fn compile_inline(self: &Arc<Self>, text: &str) -> Outcome {
        let package = &self.settings().root().name;
        let node = self.loose_node(
            &format!("sql_operation.{package}.inline_query"),
            "inline_query",
            package,
            ResourceType::Analysis,
        );
        self.attempt(&node, |outcome| {
            let scope = self.scope(&node, &self.connection);
            let query = scope.render(text, &origin("--inline", 1))?;
            outcome.compiled = Some(self.with_ephemerals(&query, &scope, &self.connection)?);
            Ok(Status::Success.with(""))
        })
    }
}
