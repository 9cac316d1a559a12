//! The order of a build, and what each step waits for.
//!
//! A step must wait for every selected node upstream of it, through unselected ones too, and in a
//! build for the tests that guard it (see `guard`). dbt adds an edge for each such pair. Here an edge
//! is mostly left out where a path already implies it, so a runner must pass a failure on: a skipped
//! step skips those after it. For `a -> b -> c -> d` with `b` unselected and a test `t` of `a`:
//!
//! ```text
//! a       t after a       c after t       d after c
//! ```
//!
//! Steps keep the graph's order, in which a test comes before all that it guards.

mod bridge;
mod guard;
mod mermaid;

use self::bridge::bridge;
use crate::set::Id;
use crate::{Graph, Node, ResourceType, Selected, Selection};

/// The selected nodes, in an order in which they can run.
#[derive(Debug, Clone, Default)]
pub struct Plan<'a> {
    /// One for each selected node. The same graph and selection give the same order.
    pub steps: Vec<Step<'a>>,
}

/// One node of a [`Plan`].
#[derive(Debug, Clone)]
pub struct Step<'a> {
    /// What to run.
    pub node: &'a Node,
    /// Why it was selected.
    pub reason: String,
    /// The earlier steps that it waits for, ascending. It is skipped if one fails or is skipped for
    /// a failure; steps that those wait for in turn need not be listed.
    pub after: Vec<usize>,
}

impl<'a> Graph<'a> {
    /// Orders a selection.
    ///
    /// With `tests_guard`, as in `dbt build`, a node also waits for each selected data test whose
    /// parents are all upstream of it, and a model comes after its own selected unit tests.
    pub fn plan(&self, selection: &Selection<'a>, tests_guard: bool) -> Plan<'a> {
        let mut selected = vec![None; self.nodes.len()];
        let mut plan = Plan::default();
        for one in &selection.nodes {
            match self.id(&one.node.unique_id) {
                Some(id) => selected[id] = Some(one),
                None => _ = plan.push(one, Vec::new()),
            }
        }
        let kept = self.set((0..selected.len()).filter(|&id| selected[id].is_some()));
        let guarded = tests_guard.then(|| guard::with_tests(self, &kept));
        let waits = bridge(guarded.as_ref().unwrap_or(&self.up), &kept);

        // A unit test comes before its model in a build, though the graph has it after.
        let precedes = |test: Id, model: Id| {
            tests_guard
                && self.kinds[test] == ResourceType::UnitTest
                && self.nodes[test].depends_on.nodes.first() == Some(&self.nodes[model].unique_id)
        };
        let mut places = vec![None; selected.len()];
        for id in kept.iter() {
            let (Some(one), None) = (selected[id], places[id]) else { continue };
            let mut after: Vec<_> = waits.of(id).iter().filter_map(|&id| places[id]).collect();
            after.sort_unstable();
            let mut unit_tests = Vec::new();
            for &test in self.down.of(id).iter().filter(|test| precedes(**test, id)) {
                places[test] = selected[test].map(|test| plan.push(test, after.clone()));
                unit_tests.extend(places[test]);
            }
            after.extend(unit_tests);
            places[id] = Some(plan.push(one, after));
        }
        plan
    }
}

impl<'a> Plan<'a> {
    fn push(&mut self, selected: &Selected<'a>, after: Vec<usize>) -> usize {
        self.steps.push(Step { node: selected.node, reason: selected.reason.clone(), after });
        self.steps.len() - 1
    }
}
