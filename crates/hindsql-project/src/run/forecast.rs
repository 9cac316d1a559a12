//! `plan`: what a build would do, decided as a build decides it but with nothing written.

use std::sync::Arc;

use foldhash::HashMap;
use hindsql_selector::{Node, Plan, ResourceType};

use super::job::Job;
use super::places::has_relation;
use super::staleness::Recipe;
use super::{NO_PYTHON, NO_UNIT_TESTS, Run};
use crate::outcome::UNCHANGED;
use crate::sql::identity;
use crate::{Result, Verdict};

impl Run {
    pub fn forecast(self: &Arc<Self>, plan: &Plan) -> Result<Vec<(Verdict, String)>> {
        // The names of the nodes whose relations may change, by relation.
        let mut changing = HashMap::default();
        let mut verdicts = Vec::new();
        for node in plan.steps.iter().map(|step| step.node) {
            let (verdict, reason) = self.foresee(node, &changing).unwrap_or_else(|cause| {
                (
                    Verdict::Run,
                    format!(
                        "it cannot be rendered beforehand: {}",
                        cause.to_string().lines().next().unwrap_or_default()
                    ),
                )
            });
            if verdict != Verdict::Skip && has_relation(node) {
                changing.insert(identity(&self.place_of(node)?), node.search_name());
            }
            verdicts.push((verdict, self.settings().host().hide_secrets(&reason)));
        }
        Ok(verdicts)
    }

    fn foresee(
        self: &Arc<Self>,
        node: &Node,
        changing: &HashMap<String, String>,
    ) -> Result<(Verdict, String)> {
        if node.resource_type == ResourceType::UnitTest {
            return Ok((Verdict::Skip, NO_UNIT_TESTS.to_owned()));
        } else if node.is_python() {
            return Ok((Verdict::Skip, NO_PYTHON.to_owned()));
        } else if has_relation(node) && self.connection.relation(&self.place_of(node)?)?.is_none() {
            return Ok((Verdict::Run, "it does not exist".to_owned()));
        }
        let job = Job::prepare(self, node, false)?;
        let recipe = Recipe::of(&job);
        let (record, reason) = match &job.existing {
            Some(existing) => {
                (existing.record.as_ref(), job.staleness(&recipe, existing.record.as_ref())?)
            }
            None => (self.passed.record_of(&node.unique_id), job.test_staleness(&recipe)?),
        };
        // Its Jinja may have read a parent that its SQL does not.
        let parents = self
            .stored_parents(node, &mut Default::default())
            .into_iter()
            .map(|parent| self.place_of(parent));
        let mut read = parents.collect::<Result<Vec<_>>>()?;
        read.extend(record.into_iter().flat_map(|record| record.inputs.tables()));
        Ok(match (reason, read.iter().find_map(|name| changing.get(&identity(name)))) {
            (Some(reason), _) => (Verdict::Run, reason),
            (None, Some(parent)) => (Verdict::Maybe, format!("if {parent} changes")),
            (None, None) => (Verdict::Skip, UNCHANGED.to_owned()),
        })
    }
}
