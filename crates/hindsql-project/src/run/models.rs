//! Views and tables, and materializations that are macros.

use hindsql::Built;
use hindsql_jinja::from_json;
use hindsql_selector::{Node, ResourceType};

use super::Run;
use super::job::{Job, accumulates};
use super::staleness::Recipe;
use crate::data;
use crate::error::{Error, Result, suggestion};
use crate::settings::{ADAPTERS, Defined};

const OWN: [&str; 5] = ["view", "table", "incremental", "replacing", "ephemeral"];

impl Run {
    /// The macro that builds `node`, if we do not. Only the project may replace one of ours.
    pub(super) fn materialization_macro(&self, node: &Node) -> Option<&Defined> {
        let name = node
            .setting("materialized")
            .as_str()
            .filter(|_| node.resource_type == ResourceType::Model)?;
        let (macros, root) = (&self.settings().macros, &self.settings().root().name);
        ADAPTERS.into_iter().find_map(|adapter| {
            let full_name = format!("materialization_{name}_{adapter}");
            if OWN.contains(&name) {
                macros.own(root, &full_name)
            } else {
                macros.anywhere(root, &full_name)
            }
        })
    }

    /// Finds the mistakes in a node's config that need no database.
    pub(super) fn check_materialization(&self, node: &Node) -> Result<()> {
        let name = data::text(node.setting("materialized"));
        let checked = match node.resource_type {
            ResourceType::Model if self.materialization_macro(node).is_some() => Ok(()),
            ResourceType::Model if accumulates(node) => {
                super::incremental::Rules::of(node).map(drop)
            }
            ResourceType::Model if !OWN.contains(&name.as_str()) => Err(Error::new(format!(
                "there is no materialization {name}{}",
                suggestion(&name, OWN)
            ))),
            _ => Ok(()),
        };
        checked.map_err(|cause| cause.or_at(&self.project.contents.origin_of(node)))
    }
}

impl Job<'_> {
    pub fn build_model(&self, recipe: Recipe) -> Result<Built> {
        if accumulates(self.node) {
            return self.accumulate(recipe);
        }
        let contract = self.contract()?;
        if self.node.setting("materialized") == "view" {
            self.run.settings().check_storable(&self.sql)?;
            return self.commit(
                &format!("create or replace view {} as\n{}", self.target(), self.sql),
                &recipe,
            );
        }
        self.commit(
            &format!(
                "create or replace table {}{} as\n{}",
                self.target(),
                contract.definition,
                contract.query
            ),
            &recipe,
        )
    }

    pub fn call_materialization(&self, materialization: &Defined) -> Result<()> {
        let scope = &self.scope;
        ["sql", "compiled_code"]
            .into_iter()
            .for_each(|name| scope.give(name, self.sql.as_str().into()));
        scope.give("pre_hooks", from_json(self.node.setting("pre-hook")));
        scope.give("post_hooks", from_json(self.node.setting("post-hook")));
        scope.call(materialization, &[]).map(drop)
    }
}
