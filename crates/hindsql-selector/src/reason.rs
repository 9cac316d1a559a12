//! Why each node is selected. Causes stay numbers until the selection is final.

use foldhash::HashMap;

use crate::set::{Id, Set};
use crate::{Graph, Selected};

/// How a term got from what it matched to a node.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    Matched,
    Downstream,
    Upstream,
    Tests,
}

#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub(crate) id: Id,
    /// From [`Reasons::add`]. Unused for [`Route::Tests`].
    pub(crate) term: usize,
    pub(crate) route: Route,
    pub(crate) origin: Id,
}

impl Cause {
    pub(crate) fn matched(id: Id, term: usize) -> Self {
        Self { id, term, route: Route::Matched, origin: id }
    }
}

/// The text of each term evaluated so far, and what it noted of the nodes that it matched.
#[derive(Default)]
pub(crate) struct Reasons(Vec<(String, HashMap<Id, String>)>);

impl Reasons {
    /// Returns the number by which causes name the term.
    pub(crate) fn add(&mut self, text: &str, notes: HashMap<Id, String>) -> usize {
        self.0.push((text.to_owned(), notes));
        self.0.len() - 1
    }

    /// The chosen nodes by unique id, each with its causes in words.
    pub(crate) fn explain<'a>(
        &self,
        graph: &Graph<'a>,
        chosen: &Set,
        causes: Vec<Cause>,
    ) -> Vec<Selected<'a>> {
        const AND: &str = " and ";
        let mut reasons = vec![String::new(); graph.nodes.len()];
        for cause in causes.into_iter().filter(|cause| chosen.contains(cause.id)) {
            let (reason, words) = (&mut reasons[cause.id], self.words(graph, cause));
            if reason.is_empty() {
                *reason = words;
            } else if !reason.split(AND).any(|said| said == words) {
                reason.extend([AND, &words]);
            }
        }
        let ids = graph.sorted.iter().filter(|id| chosen.contains(**id));
        ids.map(|&id| Selected { node: graph.nodes[id], reason: std::mem::take(&mut reasons[id]) })
            .collect()
    }

    fn words(&self, graph: &Graph, cause: Cause) -> String {
        let origin = || graph.nodes[cause.origin].search_name();
        let term = || {
            let (text, notes) = &self.0[cause.term];
            notes.get(&cause.origin).map_or_else(|| text.clone(), |note| format!("{text}: {note}"))
        };
        match cause.route {
            Route::Matched => term(),
            Route::Downstream => format!("downstream of {} ({})", origin(), term()),
            Route::Upstream => format!("upstream of {} ({})", origin(), term()),
            Route::Tests => format!("tests {}", origin()),
        }
    }
}
