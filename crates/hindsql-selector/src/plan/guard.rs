//! Which nodes wait for which tests in a build.
//!
//! dbt's rule: a model, seed, snapshot or the like waits for a data test if *all* the test's parents
//! are upstream of it. A test of `a` and `b` holds back a child of both, and not a child of `a` alone,
//! which may itself be upstream of `b`.
//!
//! Most tests have one parent, and simply guard its children. The others are taken 128 at a time: a
//! pass down the graph finds what is below the first parent of each, another what is below the
//! second, and a test guards the nodes that are found in every pass.

use super::bridge::{Bridge, Mask, WIDTH};
use crate::set::{Id, Set};
use crate::{Graph, ResourceType};

/// With more tests on one node than this, an edge from each to each child costs more than a sweep.
const CROWD: usize = 16;
/// A test with more parents than this is taken alone, with a bit for each parent.
const FEW_PARENTS: usize = 32;

pub(super) fn add(graph: &Graph, kept: &Set, bridge: &mut Bridge) {
    let is_guard = |id: &Id| graph.kinds[*id] == ResourceType::Test && kept.contains(*id);
    let parents = |test: Id| graph.up.of(test);
    let mut others: Vec<_> =
        kept.iter().filter(|id| is_guard(id) && parents(*id).len() > 1).collect();
    for id in 0..graph.nodes.len() {
        let children = graph.down.of(id).iter().copied();
        let tests = children.clone().filter(|id| is_guard(id) && parents(*id).len() == 1);
        // A child that does not wait, such as a metric, may lead to a model that does.
        let passes_on = |id: Id| !can_wait(graph, id) && !graph.down.of(id).is_empty();
        if tests.clone().count() > CROWD || children.clone().any(passes_on) {
            others.extend(tests);
            continue;
        }
        for test in tests {
            bridge.add(test, children.clone().filter(|&child| can_wait(graph, child)));
        }
    }

    others.sort_unstable_by_key(|&test| (parents(test).len(), test));
    let (few, many) = others.split_at(others.partition_point(|&t| parents(t).len() <= FEW_PARENTS));
    for tests in few.chunks(WIDTH) {
        let passes = tests.last().map_or(0, |&test| parents(test).len());
        let mut guarded = Guarded::new(graph, tests);
        for pass in 0..passes {
            // One that has run out of parents repeats its last.
            let nth = |&test: &Id| parents(test)[pass.min(parents(test).len() - 1)];
            guarded.narrow(&tests.iter().map(nth).collect::<Vec<_>>(), |below| below);
        }
        bridge.sweep(tests, &guarded.candidates);
    }
    for &test in many {
        let mut guarded = Guarded::new(graph, &[test]);
        for some in parents(test).chunks(WIDTH) {
            guarded.narrow(some, |below| Mask::from(below.count_ones() as usize == some.len()));
        }
        bridge.sweep(&[test], &guarded.candidates);
    }
}

fn can_wait(graph: &Graph, id: Id) -> bool {
    graph.kinds[id].is_in_nodes() && graph.kinds[id] != ResourceType::Test
}

/// The nodes that some tests may still guard, ascending, each with a bit for each such test.
struct Guarded<'g, 'a> {
    graph: &'g Graph<'a>,
    candidates: Vec<(Id, Mask)>,
}

impl<'g, 'a> Guarded<'g, 'a> {
    fn new(graph: &'g Graph<'a>, tests: &[Id]) -> Self {
        let later = tests.iter().min().map_or(0, |first| first + 1)..graph.nodes.len();
        let waiting = later.filter(|&id| can_wait(graph, id));
        Self { graph, candidates: waiting.map(|id| (id, Mask::MAX)).collect() }
    }

    /// Finds which of `origins` each node is below, and keeps the bits that `passes` makes of that.
    fn narrow(&mut self, origins: &[Id], passes: impl Fn(Mask) -> Mask) {
        let (Some(&start), Some(&(end, _))) = (origins.iter().min(), self.candidates.last()) else {
            return;
        };
        let mut below: Vec<Mask> = vec![0; self.graph.nodes.len() - start];
        for (bit, &origin) in origins.iter().enumerate() {
            self.graph.down.of(origin).iter().for_each(|child| below[child - start] |= 1 << bit);
        }
        for id in start..end {
            let mask = below[id - start];
            if mask != 0 {
                self.graph.down.of(id).iter().for_each(|child| below[child - start] |= mask);
            }
        }
        self.candidates.retain_mut(|(id, mask)| {
            *mask &= id.checked_sub(start).map_or(0, |at| passes(below[at]));
            *mask != 0
        });
    }
}
