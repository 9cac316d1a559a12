//! Views and tables, and materializations that are macros.

use hindsql::Built;
use hindsql_jinja::from_json;
use hindsql_selector::{Node, ResourceType};

use super::Run;
use super::job::{Job, accumulates};
use super::staleness::Recipe;
use crate::data;
use crate::error::{Error, Result, refuse, suggestion};
use crate::settings::{ADAPTERS, Defined};

const OWN: [&str; 5] = ["view", "table", "incremental", "replacing", "ephemeral"];

/// dbt builds with these, and a project may replace them there. We call none of them.
const NOT_CALLED: [&str; 10] = [
    "create_table_as",
    "create_view_as",
    "create_csv_table",
    "load_csv_rows",
    "get_merge_sql",
    "get_delete_insert_merge_sql",
    "snapshot_merge_sql",
    "snapshot_staging_table",
    "snapshot_hash_arguments",
    "get_test_sql",
];

impl Run {
    pub(super) fn warn_of_unused_macros(&self) -> Result<()> {
        let (macros, root) = (&self.settings().macros, &self.settings().root().name);
        let names = NOT_CALLED.into_iter().flat_map(|name| {
            ADAPTERS
                .map(|adapter| format!("{adapter}__{name}"))
                .into_iter()
                .chain([name.to_owned()])
        });
        names.filter_map(|name| macros.own(root, &name)).try_for_each(|own| {
            self.settings().warn(&Error::at(
                &own.origin,
                format!("dbt would build with {}, and hindsql does not", own.code.name()),
            ))
        })
    }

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
}

impl Job<'_> {
    pub fn build_model(&self, recipe: Recipe) -> Result<Built> {
        let name = data::text(self.node.setting("materialized"));
        if !OWN.contains(&name.as_str()) && self.run.materialization_macro(self.node).is_none() {
            refuse!("there is no materialization {name}{}", suggestion(&name, OWN));
        } else if accumulates(self.node) {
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
