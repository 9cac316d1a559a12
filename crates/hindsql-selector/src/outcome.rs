//! A partial selection: how it grows along the graph, gains tests and combines with others.
//!
//! `chosen` is always within `possible`, and every cause is of a chosen node.

use crate::edges::Edges;
use crate::grammar::Reach;
use crate::reason::{Cause, Route};
use crate::set::{Id, Set};
use crate::{Graph, IndirectSelection, ResourceType};

/// What an expression selects.
pub(crate) struct Outcome {
    pub(crate) chosen: Set,
    /// The chosen nodes and the pending tests.
    possible: Set,
    pub(crate) causes: Vec<Cause>,
}

impl Outcome {
    pub(crate) fn of(chosen: Set) -> Self {
        Self { possible: chosen.clone(), chosen, causes: Vec::new() }
    }

    pub(crate) fn unite(&mut self, other: Self) {
        let new = other.causes.into_iter().filter(|cause| !self.chosen.contains(cause.id));
        self.causes.extend(new);
        self.chosen.unite(&other.chosen);
        self.possible.unite(&other.possible);
    }

    pub(crate) fn intersect(&mut self, other: Self) {
        self.chosen.intersect(&other.chosen);
        self.possible.intersect(&other.possible);
        // A few causes a node are enough to read.
        if self.causes.len() < 3 * other.causes.len() {
            self.causes.extend(other.causes);
        }
        self.causes.retain(|cause| self.chosen.contains(cause.id));
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.chosen.subtract(&other.chosen);
        self.possible.subtract(&other.possible);
        self.causes.retain(|cause| self.chosen.contains(cause.id));
    }

    /// The nodes that a term matched, and the relatives that it asks for.
    pub(crate) fn reaching(graph: &Graph, matched: Set, reach: Reach, term: usize) -> Self {
        let mut outcome = Self::of(matched.clone());
        outcome.causes.extend(matched.iter().map(|id| Cause::matched(id, term)));
        if let Some(depth) = if reach.family { Some(usize::MAX) } else { reach.children } {
            outcome.walk(&graph.down, &matched, depth, term, Route::Downstream);
        }
        if reach.family {
            let descendants = outcome.chosen.clone();
            outcome.walk(&graph.up, &descendants, usize::MAX, term, Route::Upstream);
        } else if let Some(depth) = reach.parents {
            outcome.walk(&graph.up, &matched, depth, term, Route::Upstream);
        }
        outcome
    }

    /// Chooses the tests of the chosen nodes, or leaves them pending.
    pub(crate) fn attach_tests(&mut self, graph: &Graph, mode: IndirectSelection, term: usize) {
        if mode == IndirectSelection::Empty {
            return;
        }
        let tested = self.chosen.clone();
        let mut upstream = None;
        for parent in tested.iter() {
            for &test in graph.down.of(parent) {
                if !graph.kinds[test].is_test() || !self.possible.insert(test) {
                    continue;
                }
                let mut is_available = |id: Id| {
                    tested.contains(id)
                        || mode == IndirectSelection::Buildable
                            && (graph.kinds[id] == ResourceType::Source
                                || upstream
                                    .get_or_insert_with(|| above(graph, &tested))
                                    .contains(id))
                };
                if mode == IndirectSelection::Eager
                    || graph.up.of(test).iter().all(|&id| is_available(id))
                {
                    self.choose(Cause { id: test, term, route: Route::Tests, origin: parent });
                }
            }
        }
    }

    /// Chooses the pending data tests whose parents have all turned up. Here, unlike within a term,
    /// dbt does not take every source as buildable.
    pub(crate) fn settle(&mut self, graph: &Graph, mode: IndirectSelection) {
        let mut pending = self.possible.clone();
        pending.subtract(&self.chosen);
        if pending.is_empty() {
            return;
        }
        let mut available = self.chosen.clone();
        if mode == IndirectSelection::Buildable {
            available.unite(&above(graph, &self.chosen));
        }
        for test in pending.iter().filter(|&id| graph.kinds[id] == ResourceType::Test) {
            let parents = graph.up.of(test);
            if let Some(&origin) = parents.last()
                && parents.iter().all(|&id| available.contains(id))
            {
                self.choose(Cause { id: test, term: 0, route: Route::Tests, origin });
            }
        }
    }

    fn walk(&mut self, edges: &Edges, origins: &Set, depth: usize, term: usize, route: Route) {
        for (id, origin) in edges.walk(origins, depth) {
            self.choose(Cause { id, term, route, origin });
        }
    }

    fn choose(&mut self, cause: Cause) {
        self.possible.insert(cause.id);
        if self.chosen.insert(cause.id) {
            self.causes.push(cause);
        }
    }
}

/// The ancestors of some nodes, apart from those nodes.
fn above(graph: &Graph, nodes: &Set) -> Set {
    graph.set(graph.up.walk(nodes, usize::MAX).into_iter().map(|(id, _)| id))
}
