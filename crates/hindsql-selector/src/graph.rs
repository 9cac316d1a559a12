//! The nodes of a manifest, linked.
//!
//! Nodes are numbered once, and everything else works on the numbers. The numbering has three
//! invariants:
//!
//! - a parent comes before its children, so one pass in order sees every ancestor first;
//! - only tests come between a test and its last parent, so a test precedes whatever it guards;
//! - it depends on the unique ids and edges alone, not on the order of the manifest.
//!
//! For `a -> b` with a test of each, the order is `a`, its test, `b`, its test. Nothing here
//! recurses, so a graph may be as deep as it is large.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::edges::Edges;
use crate::set::{Id, Set};
use crate::{Error, Manifest, Node, ResourceType, Result};

/// A project's enabled nodes and what each depends on.
#[derive(Debug)]
pub struct Graph<'a> {
    pub(crate) manifest: &'a Manifest,
    pub(crate) nodes: Vec<&'a Node>,
    /// Apart from the nodes, so that walks do not have to visit them.
    pub(crate) kinds: Vec<ResourceType>,
    /// In order of unique id.
    pub(crate) sorted: Vec<Id>,
    pub(crate) up: Edges,
    pub(crate) down: Edges,
    ids: HashMap<&'a str, Id>,
}

impl<'a> Graph<'a> {
    /// Links the nodes of [`Manifest::all`], less any whose config has `enabled: false`: dbt keeps
    /// the tests of a disabled model among the others, marked so.
    ///
    /// # Errors
    ///
    /// On a cycle (see [`Error::cycle`]), or a parent that the manifest lacks.
    pub fn new(manifest: &'a Manifest) -> Result<Self> {
        let mut nodes: Vec<_> =
            manifest.all().filter(|node| node.setting("enabled") != false).collect();
        nodes.sort_by(|a, b| a.unique_id.cmp(&b.unique_id));
        nodes.dedup_by(|a, b| a.unique_id == b.unique_id);
        let mut ids: HashMap<_, _> =
            nodes.iter().enumerate().map(|(id, node)| (node.unique_id.as_str(), id)).collect();

        let up = link(manifest, &nodes, &ids)?;
        let order = order(&nodes, &up)?;
        let mut sorted = vec![0; nodes.len()];
        for (place, &id) in order.iter().enumerate() {
            sorted[id] = place;
        }
        ids.values_mut().for_each(|id| *id = sorted[*id]);
        let up = Edges::new(order.iter().map(|&id| up.of(id).iter().map(|&parent| sorted[parent])));
        let nodes: Vec<_> = order.iter().map(|&id| nodes[id]).collect();
        let kinds = nodes.iter().map(|node| node.resource_type).collect();
        Ok(Self { manifest, nodes, kinds, sorted, down: up.reversed(), up, ids })
    }

    /// What a node depends on directly, parents first. Nothing for an unknown id.
    pub fn parents(&self, unique_id: &str) -> Vec<&'a Node> {
        self.neighbours(unique_id, &self.up)
    }

    /// What depends on a node directly, parents first. Nothing for an unknown id.
    pub fn children(&self, unique_id: &str) -> Vec<&'a Node> {
        self.neighbours(unique_id, &self.down)
    }

    /// All that a node depends on, at any distance, parents first. Nothing for an unknown id.
    pub fn ancestors(&self, unique_id: &str) -> Vec<&'a Node> {
        let mut found = self.up.walk(&self.set(self.id(unique_id)), usize::MAX);
        found.sort_unstable();
        found.into_iter().map(|(id, _)| self.nodes[id]).collect()
    }

    pub(crate) fn id(&self, unique_id: &str) -> Option<Id> {
        self.ids.get(unique_id).copied()
    }

    pub(crate) fn set(&self, ids: impl IntoIterator<Item = Id>) -> Set {
        Set::of(self.nodes.len(), ids)
    }

    /// The nodes that pass a test.
    pub(crate) fn filter(&self, mut test: impl FnMut(&'a Node) -> bool) -> Set {
        self.set((0..self.nodes.len()).filter(|&id| test(self.nodes[id])))
    }

    fn neighbours(&self, unique_id: &str, edges: &Edges) -> Vec<&'a Node> {
        let ids = self.id(unique_id).map_or(&[][..], |id| edges.of(id));
        ids.iter().map(|&id| self.nodes[id]).collect()
    }
}

/// Each node's parents.
fn link(manifest: &Manifest, nodes: &[&Node], ids: &HashMap<&str, Id>) -> Result<Edges> {
    let mut lists = Vec::with_capacity(nodes.len());
    for node in nodes {
        let mut parents = Vec::new();
        for parent in &node.depends_on.nodes {
            match ids.get(parent.as_str()) {
                Some(&id) => parents.push(id),
                None if manifest.get(parent).is_some() => {}
                None => {
                    let child = &node.unique_id;
                    let message = format!("{child} depends on {parent}, which does not exist");
                    return Err(Error::new(message));
                }
            }
        }
        lists.push(parents);
    }
    Ok(Edges::new(lists))
}

/// Kahn's algorithm, with tests jumping the queue.
fn order(nodes: &[&Node], up: &Edges) -> Result<Vec<Id>> {
    let down = up.reversed();
    let mut waiting: Vec<_> = (0..nodes.len()).map(|id| up.of(id).len()).collect();
    let mut ready: VecDeque<_> = (0..nodes.len()).filter(|&id| waiting[id] == 0).collect();
    let mut tests = VecDeque::new();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(id) = tests.pop_front().or_else(|| ready.pop_front()) {
        order.push(id);
        for &child in down.of(id) {
            waiting[child] -= 1;
            if waiting[child] == 0 {
                let is_test = nodes[child].resource_type.is_test();
                if is_test { tests.push_back(child) } else { ready.push_back(child) }
            }
        }
    }
    if order.len() == nodes.len() {
        return Ok(order);
    }
    let cycle = cycle(up, &waiting).into_iter().map(|id| nodes[id].unique_id.clone());
    Err(Error::of_cycle(cycle.collect()))
}

/// Every node that still waits has a parent that does, so following them must come round.
fn cycle(up: &Edges, waiting: &[usize]) -> Vec<Id> {
    let mut seen = Set::new(waiting.len());
    let mut path = Vec::new();
    let mut next = waiting.iter().position(|count| *count > 0);
    while let Some(id) = next.filter(|id| seen.insert(*id)) {
        path.push(id);
        next = up.of(id).iter().copied().find(|&parent| waiting[parent] > 0);
    }
    path.into_iter().skip_while(|id| Some(*id) != next).collect()
}
