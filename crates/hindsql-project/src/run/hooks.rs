//! Users' own statements: a node's hooks, the project's, and `run-operation`.

use std::collections::BTreeSet;
use std::sync::Arc;

use hindsql_jinja::{Origin, Value, dict, from_json, function, keywords, list};
use hindsql_selector::{Fields, Node, Plan, ResourceType};

use super::Run;
use super::job::Job;
use super::places::has_relation;
use crate::context::{Scope, node_value};
use crate::error::{Error, Result, suggestion};
use crate::{Outcome, Status, artifacts, data};

impl Run {
    fn run_hook(
        self: &Arc<Self>,
        scope: &Arc<Scope>,
        text: &str,
        origin: &Origin,
    ) -> Result<String> {
        let Some(connection) = scope.live.as_ref().map(|live| &live.connection) else {
            return Ok(String::new());
        };
        let rendered = scope.render(text, origin)?;
        // `after_commit()` and its like give JSON.
        let wrapped = serde_json::from_str::<Fields>(&rendered)
            .ok()
            .and_then(|hook| hook.get("sql").map(data::text));
        let statements = wrapped.unwrap_or(rendered);
        connection.run_quoting(&statements)?;
        Ok(statements)
    }

    /// Runs `on-run-start` or `on-run-end`: the packages', then the project's, until one fails.
    pub(super) fn project_hooks(
        self: &Arc<Self>,
        when: &str,
        plan: &Plan,
        results: &[Outcome],
    ) -> Result<Vec<Outcome>> {
        let (manifest, root) = (self.project.manifest(), &self.settings().root().name);
        let is_hook = |node: &&Node| {
            node.resource_type == ResourceType::Operation && node.tags.iter().any(|tag| tag == when)
        };
        let mut hooks: Vec<_> = manifest.nodes.values().filter(is_hook).collect();
        hooks.sort_by_key(|hook| (hook.package_name == *root, &hook.package_name));
        let mut outcomes: Vec<Outcome> = Vec::new();
        for hook in hooks {
            let has_failed = outcomes.iter().any(|outcome| outcome.status.is_failure());
            outcomes.push(self.attempt(hook, |outcome| {
                if has_failed {
                    return Ok(Status::Skipped.with("the hook before it failed"));
                }
                // As in dbt, a hook may count on the schemas of the selected nodes.
                for step in plan
                    .steps
                    .iter()
                    .filter(|step| self.project.command().writes() && has_relation(step.node))
                {
                    self.make_room_for(&self.place_of(step.node)?)?;
                }
                let scope = self.scope(hook, &self.connection);
                self.give_results(&scope, results);
                let origin = self.project.contents.origin_of(hook);
                outcome.compiled = Some(self.run_hook(
                    &scope,
                    hook.text("raw_code").unwrap_or_default(),
                    &origin,
                )?);
                Ok(Status::Success.with("OK"))
            }));
        }
        Ok(outcomes)
    }

    fn give_results(&self, scope: &Scope, outcomes: &[Outcome]) {
        let (mut results, mut places) = (Vec::new(), BTreeSet::new());
        for (outcome, node) in outcomes
            .iter()
            .filter_map(|outcome| Some((outcome, self.project.manifest().get(&outcome.unique_id)?)))
        {
            let fields = artifacts::result(outcome).into_iter().chain(outcome.freshness.clone());
            let fields = fields.map(|(name, value)| (name, from_json(&value)));
            let fields: Vec<_> =
                fields.chain([("node".to_owned(), node_value(Arc::new(node.clone())))]).collect();
            let plain = dict(fields.clone());
            let to_dict = function(move |_| Ok(plain.clone()));
            results.push(dict(fields.into_iter().chain([("to_dict".to_owned(), to_dict)])));
            places.extend(
                (has_relation(node) && !outcome.status.is_failure())
                    .then(|| [node.text("database"), node.text("schema")]),
            );
        }
        let schemas: BTreeSet<_> = places.iter().map(|[_, schema]| *schema).collect();
        scope.give("results", list(results));
        scope.give("schemas", list(schemas.into_iter().map(Value::from).collect()));
        scope.give(
            "database_schemas",
            list(places.into_iter().map(|place| list(place.map(Value::from).into())).collect()),
        );
    }

    pub fn call_macro(self: &Arc<Self>, name: &str, arguments: &Fields) -> Result<Outcome> {
        let (macros, root) = (&self.settings().macros, self.settings().root().name.as_str());
        let (package, own_name) =
            name.split_once('.').map_or((None, name), |(package, name)| (Some(package), name));
        let found = package.map_or_else(
            || macros.anywhere(root, own_name),
            |package| macros.qualified(package, own_name),
        );
        let near = || suggestion(own_name, macros.names_in(package.unwrap_or(root)));
        let found =
            found.ok_or_else(|| Error::new(format!("there is no macro {name}{}", near())))?;
        let node = self.loose_node(&found.unique_id, name, &found.package, ResourceType::Operation);
        let arguments =
            keywords(arguments.iter().map(|(name, value)| (name.clone(), from_json(value))));
        Ok(self.attempt(&node, |_| {
            self.scope(&node, &self.connection).call(found, &[arguments])?;
            Ok(Status::Success.with("OK"))
        }))
    }
}

impl Job<'_> {
    /// Runs its `pre-hook` or `post-hook`, and says if there was any. There are no transactions, so
    /// a hook that is to be outside one comes first before the model and last after it.
    pub fn run_hooks(&self, when: &str) -> Result<bool> {
        let (is_before, origin) = (when == "pre-hook", self.origin());
        let mut hooks: Vec<_> = data::items(self.node.setting(when)).iter().collect();
        hooks.sort_by_key(|hook| data::is_true(&hook["transaction"]) == is_before);
        // `set_sql_header` gives it again as the node runs, with real relations in it.
        let given = self
            .scope
            .take_found()
            .configs
            .into_iter()
            .find_map(|mut config| config.remove("sql_header"));
        let header = given
            .as_ref()
            .unwrap_or(self.node.setting("sql_header"))
            .as_str()
            .filter(|_| is_before);
        let texts: Vec<_> =
            hooks.into_iter().filter_map(|hook| hook["sql"].as_str()).chain(header).collect();
        for text in &texts {
            let ran = self.run.run_hook(&self.scope, text, &origin);
            ran.map_err(|cause| cause.reworded(|message| format!("{when}: {message}")))?;
        }
        Ok(!texts.is_empty())
    }
}
