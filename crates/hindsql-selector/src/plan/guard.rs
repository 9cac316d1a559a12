//! Which nodes wait for which tests in a build.
//!
//! dbt's rule: a model, seed, snapshot or the like waits for a data test if *all* the test's parents
//! are upstream of it. A test of `a` and `b` holds back a child of both, and not a child of `a` alone,
//! which may itself be upstream of `b`. Only the topmost such nodes need an edge from the test.
//!
//! Most tests have one parent, and simply guard its children. The others are taken 128 at a time: a
//! pass down the graph finds what is below the first parent of each, another what is below the
//! second, and a test guards the nodes that are found in every pass.

use super::bridge::{Mask, WIDTH};
use crate::edges::Edges;
use crate::set::{Id, Set, bits};
use crate::{Graph, ResourceType};

/// With more tests on one node than this, an edge from each to each child costs more than a pass.
const CROWD: usize = 16;
/// A test with more parents than this is taken alone, with a bit for each parent.
const FEW_PARENTS: usize = 32;

/// Each node's parents, and the kept tests that guard it.
pub(super) fn with_tests(graph: &Graph, kept: &Set) -> Edges {
    let parents = |id: Id| graph.up.of(id);
    let mut lists: Vec<_> = (0..graph.nodes.len()).map(|id| parents(id).to_vec()).collect();
    let is_guard = |id: &Id| graph.kinds[*id] == ResourceType::Test && kept.contains(*id);
    let mut others: Vec<_> =
        kept.iter().filter(|id| is_guard(id) && parents(*id).len() > 1).collect();
    for id in 0..graph.nodes.len() {
        let children = graph.down.of(id).iter().copied();
        let tests: Vec<_> =
            children.clone().filter(|id| is_guard(id) && parents(*id).len() == 1).collect();
        // A child that does not wait, such as a metric, may lead to a model that does.
        let passes_on = |id: Id| !can_wait(graph, id) && !graph.down.of(id).is_empty();
        if tests.len() > CROWD || children.clone().any(passes_on) {
            others.extend(tests);
        } else {
            children.filter(|&id| can_wait(graph, id)).for_each(|id| lists[id].extend(&tests));
        }
    }

    others.sort_unstable_by_key(|&test| (parents(test).len(), test));
    let (few, many) = others.split_at(others.partition_point(|&t| parents(t).len() <= FEW_PARENTS));
    let mut guarded = Guarded::new(graph);
    for tests in few.chunks(WIDTH) {
        for pass in 0..tests.last().map_or(0, |&test| parents(test).len()) {
            // One that has run out of parents repeats its last.
            let nth = |&test: &Id| parents(test)[pass.min(parents(test).len() - 1)];
            guarded.narrow(&tests.iter().map(nth).collect::<Vec<_>>(), |below| below);
        }
        guarded.finish(tests, &mut lists);
    }
    for &test in many {
        for some in parents(test).chunks(WIDTH) {
            guarded.narrow(some, |below| Mask::from(below.count_ones() as usize == some.len()));
        }
        guarded.finish(&[test], &mut lists);
    }
    Edges::new(lists)
}

fn can_wait(graph: &Graph, id: Id) -> bool {
    graph.kinds[id].is_in_nodes() && graph.kinds[id] != ResourceType::Test
}

/// The nodes that a batch of tests may still guard.
struct Guarded<'g, 'a> {
    graph: &'g Graph<'a>,
    /// The nodes that can wait or have children, ascending. A pass visits no other.
    inner: Vec<Id>,
    /// Ascending, with a bit for each test. None before the batch's first pass.
    candidates: Option<Vec<(Id, Mask)>>,
    /// One for each node; all zero between calls.
    masks: Vec<Mask>,
}

impl<'g, 'a> Guarded<'g, 'a> {
    fn new(graph: &'g Graph<'a>) -> Self {
        let size = graph.nodes.len();
        let inner = (0..size).filter(|&id| can_wait(graph, id) || !graph.down.of(id).is_empty());
        Self { graph, inner: inner.collect(), candidates: None, masks: vec![0; size] }
    }

    /// Finds which of `origins` each node is below, and keeps the bits that `passes` makes of that.
    fn narrow(&mut self, origins: &[Id], passes: impl Fn(Mask) -> Mask) {
        let Self { graph, masks, .. } = self;
        let first = origins.iter().min().copied().unwrap_or_default();
        let inner = &self.inner[self.inner.partition_point(|id| *id < first)..];
        for (bit, &origin) in origins.iter().enumerate() {
            masks[origin] |= 1 << bit;
        }
        let mut found = Vec::new();
        for &id in inner {
            let below = graph.up.of(id).iter().fold(0, |mask, &parent| mask | masks[parent]);
            masks[id] |= below;
            if passes(below) != 0 && can_wait(graph, id) {
                found.push((id, passes(below)));
            }
        }
        inner.iter().for_each(|&id| masks[id] = 0);

        if let Some(earlier) = self.candidates.take() {
            earlier.iter().for_each(|&(id, mask)| masks[id] = mask);
            found.retain_mut(|(id, mask)| {
                *mask &= masks[*id];
                *mask != 0
            });
            earlier.iter().for_each(|&(id, _)| masks[id] = 0);
        }
        self.candidates = Some(found);
    }

    /// Adds each test to the lists of the topmost nodes that it guards, and ends the batch.
    fn finish(&mut self, tests: &[Id], lists: &mut [Vec<Id>]) {
        let guarded = self.candidates.take().unwrap_or_default();
        for &(id, mask) in &guarded {
            let above =
                self.graph.up.of(id).iter().fold(0, |mask, &parent| mask | self.masks[parent]);
            lists[id].extend(bits(mask & !above).map(|bit| tests[bit]));
            self.masks[id] = mask;
        }
        guarded.iter().for_each(|&(id, _)| self.masks[id] = 0);
    }
}
