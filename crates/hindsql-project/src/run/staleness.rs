//! Whether a node has to run.
//!
//! The commit that built a relation holds a record: a recipe, which is ours, and the versions of the
//! tables and files that were read, which the database keeps. The database withholds the record
//! once anything else has changed the relation. A node is skipped only if it has a record, the
//! recipe is the same, and no input has changed. Whatever cannot be known means that it runs.
//!
//! An incremental model that reads `this` is one of its own inputs. So after a run that changed
//! it, it runs once more, and rests only when a run has changed nothing.

use hindsql::Record;
use hindsql_selector::{Node, ResourceType};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Run;
use super::incremental::Rules;
use super::job::Job;
use crate::{Result, data};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Recipe {
    /// A digest of the rendered SQL.
    sql: String,
    /// One of the config.
    config: String,
    /// Whether it holds only what `--empty` or `--sample` let through.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// Whether it is an incremental model that has not yet been added to.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_first: bool,
    /// Why running it again would add rows, even from the same inputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<String>,
}

impl Recipe {
    pub fn of(job: &Job) -> Self {
        let node = job.node;
        let digest = |bytes: &[u8]| data::sha256(bytes)[..32].to_owned();
        let mut config = serde_json::to_vec(&node.config).unwrap_or_default();
        if super::contracts::is_enforced(node) {
            config.extend(
                json!([node.detail("columns"), node.detail("constraints")]).to_string().bytes(),
            );
        }
        // A seed has no SQL, and one that has moved still has its old file among its inputs.
        let file = job.origin().file;
        let sql = if node.resource_type == ResourceType::Seed { &file } else { job.sql.as_str() };
        Self { sql: digest(sql.as_bytes()), config: digest(&config), ..Self::default() }
    }

    pub fn recorded(record: &Record) -> Self {
        Self::deserialize(&record.recipe).unwrap_or_default()
    }
}

impl Run {
    /// What `node` runs beside its query, whose effects cannot be known.
    pub(super) fn unknown_work(&self, node: &Node) -> Option<&'static str> {
        if ["pre-hook", "post-hook", "sql_header"]
            .into_iter()
            .any(|name| data::is_true(node.setting(name)))
        {
            return Some("it has a hook");
        }
        self.materialization_macro(node).map(|_| "its materialization is a macro")
    }
}

impl Job<'_> {
    /// Why it has to run; `None` if it need not.
    pub fn staleness(&self, recipe: &Recipe, record: Option<&Record>) -> Result<Option<String>> {
        let (run, kind) = (self.run, self.node.resource_type);
        let Some(record) = record else {
            return Ok(Some(
                match (&self.existing, kind) {
                    (_, ResourceType::Test) => "it has no pass on record",
                    (None, _) => "it does not exist",
                    (Some(_), _) => "something other than a build last wrote it",
                }
                .to_owned(),
            ));
        };
        let before = Recipe::recorded(record);
        let reason = match () {
            () if run.flags().force => "--force",
            () if run.refreshes_fully(self.node)
                && run.flags().full_refresh
                && matches!(kind, ResourceType::Model | ResourceType::Seed) =>
            {
                "--full-refresh"
            }
            () if run.is_trial() => "--empty or --sample",
            () if before.is_partial => "it was built from --empty or --sample",
            () if self.has_side_effects => "its Jinja writes to the database",
            () if let Some(reason) = run.unknown_work(self.node) => reason,
            () if before.config != recipe.config => "its config changed",
            () if before.sql != recipe.sql => "its SQL changed",
            () if let Some(reason) = &before.repeats => reason,
            () if before.is_first
                && self.adds
                && let Some(reason) = self.repeats(
                    &Rules::of(self.node)?,
                    Some(&self.target()),
                    &self.connection.fresh(),
                )? =>
            {
                reason
            }
            () => {
                return Ok(self
                    .connection
                    .wait(self.connection.database.first_change(&record.inputs))?);
            }
        };
        Ok(Some(reason.to_owned()))
    }
}
