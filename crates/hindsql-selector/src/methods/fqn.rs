//! `fqn:`, the method of a bare name.
//!
//! The model `shop.marts.orders` is matched by its own name, by any start of its qualified name that
//! ends at a dot, with or without the package (`shop`, `marts`, `marts.orders`), and by a wildcard
//! for any of the three forms (`ord*`, `marts.*`, `shop.*.orders`). Its version 2 is also matched by
//! `orders.v2` and `orders_v2`.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::pattern::Pattern;
use crate::set::{Id, Set};
use crate::{Graph, Node, ResourceType};

/// After this many scans of every node, an index is the cheaper way to find names.
const SCANS_BEFORE_INDEX: usize = 8;

#[derive(Default)]
pub(super) struct Names<'a> {
    scans: usize,
    /// The nodes that have a word anywhere in their qualified name, or as `name_version`.
    index: Option<HashMap<Cow<'a, str>, Vec<Id>>>,
}

impl<'a> Names<'a> {
    pub(super) fn find(&mut self, graph: &Graph<'a>, value: &str) -> Set {
        let mut name = Name::new(value);
        self.scans += 1;
        if name.pattern.is_some() || self.scans <= SCANS_BEFORE_INDEX {
            return graph.filter(|node| name.matches(node));
        }
        let index = self.index.get_or_insert_with(|| index(graph));
        let words = [value.rsplit('.').next().unwrap_or(value), &name.versioned];
        let candidates = words.map(|word| index.get(word)).into_iter().flatten().flatten();
        graph.set(candidates.copied().filter(|&id| name.matches(graph.nodes[id])))
    }
}

fn index<'a>(graph: &Graph<'a>) -> HashMap<Cow<'a, str>, Vec<Id>> {
    let mut index = HashMap::<_, Vec<_>>::default();
    for (id, node) in graph.nodes.iter().enumerate() {
        let words = node.fqn.iter().flat_map(|part| part.split('.')).map(Cow::Borrowed);
        let versioned = node.fqn.last_chunk::<2>().filter(|_| node.is_versioned());
        for word in words.chain(versioned.map(|parts| parts.join("_").into())) {
            index.entry(word).or_default().push(id);
        }
    }
    index
}

struct Name<'v> {
    value: &'v str,
    dots: usize,
    /// The last two parts of the value, joined as `name_version`.
    versioned: String,
    pattern: Option<Pattern>,
    /// The qualified name in hand, kept to save an allocation a node.
    qualified: String,
}

impl<'v> Name<'v> {
    fn new(value: &'v str) -> Self {
        let parts: Vec<_> = value.split('.').collect();
        Self {
            value,
            dots: parts.len() - 1,
            versioned: parts[parts.len().saturating_sub(2)..].join("_"),
            pattern: value.contains(['*', '?', '[', ']']).then(|| Pattern::new(value)),
            qualified: String::new(),
        }
    }

    fn matches(&mut self, node: &Node) -> bool {
        if node.resource_type == ResourceType::Source {
            return false;
        }
        let (own, version) = match &node.fqn[..] {
            [.., own, version] if node.is_versioned() => (own, Some(version)),
            [.., own] => (own, None),
            [] => return false,
        };
        let after_own = self.versioned.strip_prefix(own.as_str());
        if own == self.value
            || version.is_some_and(|v| after_own.and_then(|rest| rest.strip_prefix('_')) == Some(v))
            || self.dots == 0 && self.pattern.as_ref().is_some_and(|pattern| pattern.matches(own))
        {
            return true;
        }
        self.qualified.clear();
        for part in &node.fqn {
            self.qualified.extend([".", part]);
        }
        let scoped = &self.qualified[1..];
        let unscoped = scoped.get(node.fqn[0].len() + 1..);
        self.fits(scoped) || unscoped.is_some_and(|name| self.fits(name))
    }

    fn fits(&self, qualified: &str) -> bool {
        match &self.pattern {
            // A dot between brackets still counts as a part to dbt.
            Some(pattern) => {
                pattern.matches(qualified) && qualified.split('.').nth(self.dots).is_some()
            }
            None => {
                let rest = qualified.strip_prefix(self.value);
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }
        }
    }
}
