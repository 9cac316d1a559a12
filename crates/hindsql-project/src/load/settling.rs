//! The last steps of loading a node with Jinja: its own calls of `config()`, what its hooks refer
//! to, and where it lands.

use std::sync::Arc;

use hindsql_jinja::{Origin, from_json};
use hindsql_selector::{Fields, Node, ResourceType};
use serde_json::json;

use super::config;
use super::nodes::set;
use crate::context::{Found, Reference, Relation, Scope};
use crate::data;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::sql::name_of;

/// Runs `work` in the scope of `node`, and gives the node back with what was found.
fn in_scope<T>(
    settings: &Arc<Settings>,
    node: Node,
    work: impl FnOnce(&Arc<Scope>) -> Result<T>,
) -> Result<(Node, Found, T)> {
    let scope = Scope::new(settings, Arc::new(node), None);
    let result = work(&scope)?;
    let (node, found) = (Arc::clone(&scope.node), scope.take_found());
    drop(scope);
    Ok((Arc::unwrap_or_clone(node), found, result))
}

/// Renders a node that has the first layers of its config, and settles the rest and where it lands.
/// `written` is its call of `config()` before Jinja.
pub(super) fn finish(
    settings: &Arc<Settings>,
    mut node: Node,
    written: Option<Fields>,
    render: impl FnOnce(&Arc<Scope>) -> Result<()>,
    origin: &Origin,
) -> Result<(Node, Vec<Reference>)> {
    let (target, alias) = (&settings.target, node.name.clone());
    set(&mut node, json!({"database": target.database, "schema": target.schema, "alias": alias}));
    let (mut node, mut found, ()) = in_scope(settings, node, render)?;
    for called in found.configs {
        let written = written.clone().unwrap_or_else(|| called.clone());
        config::add(&mut node, called, written);
    }
    config::end(&mut node, settings);

    let (mut node, in_hooks, ()) = in_scope(settings, node, |scope| {
        let hooks = ["pre-hook", "post-hook"]
            .into_iter()
            .flat_map(|when| data::items(scope.node.setting(when)));
        hooks
            .map(|hook| data::text(&hook["sql"]))
            .try_for_each(|hook| scope.render(&hook, origin).map(drop))
    })?;
    found.references.extend(in_hooks.references);
    found.macros.extend(
        in_hooks.macros.into_iter().filter(|each| !found.macros.contains(each)).collect::<Vec<_>>(),
    );
    node.depends_on.macros = found.macros;
    Ok((land(settings, node)?, found.references))
}

/// Settles the node's database, schema and alias, by the macros for them.
fn land(settings: &Arc<Settings>, node: Node) -> Result<Node> {
    const PARTS: [[&str; 3]; 3] = [
        ["database", "generate_database_name", "target_database"],
        ["schema", "generate_schema_name", "target_schema"],
        ["alias", "generate_alias_name", ""],
    ];
    let (mut node, _, names) = in_scope(settings, node, |scope| {
        let node = &scope.node;
        let generate = |[part, generator, fixed]: [&str; 3]| {
            let fixed = node
                .setting(fixed)
                .as_str()
                .filter(|_| node.resource_type == ResourceType::Snapshot);
            let generated = match (fixed, settings.macros.plain(&node.package_name, generator)) {
                (None, Some(generator)) => {
                    scope.call(generator, &[from_json(node.setting(part)), scope.model()])?
                }
                (fixed, _) => fixed.into(),
            };
            let name = hindsql_jinja::text(&generated).trim().to_owned();
            match (name.is_empty() || generated.is_none(), part) {
                (false, _) => Ok(name),
                (true, "database") => Ok(settings.target.database.clone()),
                (true, _) => Err(Error::new(format!("{generator} gives {} no {part}", node.name))),
            }
        };
        PARTS.into_iter().map(generate).collect::<Result<Vec<_>>>()
    })?;
    node.details.extend(
        PARTS.into_iter().zip(names).map(|([part, ..], name)| (part.to_owned(), name.into())),
    );
    let is_stored = match node.resource_type {
        ResourceType::Test => data::is_true(node.setting("store_failures")),
        ResourceType::Analysis | ResourceType::Operation => false,
        _ => !node.is_ephemeral(),
    };
    let relation = is_stored.then(|| Relation::of_node(name_of(&node), &node, settings).place());
    node.details.insert("relation_name".into(), relation.into());
    Ok(node)
}
