//! Random graphs and requests, against the rules written in the plainest way.

use std::collections::BTreeSet;

use fastrand::Rng;
use hindsql_selector::{Context, Graph, Manifest};
use serde_json::json;

use crate::project::*;

type Nodes = BTreeSet<usize>;

/// Node `i` is named `n{i}`, and its parents have lower numbers.
#[derive(Default)]
struct Model {
    kinds: Vec<&'static str>,
    tags: Vec<usize>,
    parents: Vec<Nodes>,
    ancestors: Vec<Nodes>,
}

impl Model {
    fn random(rng: &mut Rng, size: usize) -> Self {
        const KINDS: [&str; 8] =
            ["source", "metric", "model", "model", "model", "test", "test", "test"];
        let mut model = Self::default();
        let mut others = Vec::new();
        for id in 0..size {
            let kind = if id == 0 { "model" } else { KINDS[rng.usize(..KINDS.len())] };
            let count = if id == 0 || kind == "source" { 0 } else { rng.usize(1..4) };
            // The first node is a hub, with a crowd of tests in a large graph.
            let mut pick = || if rng.u8(..3) == 0 { 0 } else { others[rng.usize(..others.len())] };
            let parents: Nodes = (0..count).map(|_| pick()).collect();
            let above = parents.iter().flat_map(|&parent| &model.ancestors[parent]);
            model.ancestors.push(above.chain(&parents).copied().collect());
            model.parents.push(parents);
            model.kinds.push(kind);
            model.tags.push(rng.usize(..6));
            others.extend((kind != "test").then_some(id));
        }
        model
    }

    fn manifest(&self, rng: &mut Rng) -> Manifest {
        let mut order = Vec::from_iter(0..self.kinds.len());
        rng.shuffle(&mut order);
        manifest(order.into_iter().map(|id| {
            let tags = json!({"tags": [self.tags[id].to_string()]});
            let mut node = node(self.kinds[id], &format!("n{id}"), &[], tags);
            node.depends_on.nodes = self.parents[id].iter().map(|id| format!("n{id}")).collect();
            node
        }))
    }

    fn filter(&self, test: impl Fn(usize) -> bool) -> Nodes {
        (0..self.kinds.len()).filter(|&id| test(id)).collect()
    }

    fn with_ancestors(&self, nodes: &Nodes) -> Nodes {
        nodes.iter().flat_map(|&id| &self.ancestors[id]).chain(nodes).copied().collect()
    }

    fn with_children(&self, nodes: &Nodes, edges: &[Nodes]) -> Nodes {
        nodes | &self.filter(|id| !edges[id].is_disjoint(nodes))
    }

    /// A random term: its text, what it chooses, and that with its pending tests.
    fn term(&self, rng: &mut Rng, mode: &str) -> (String, Nodes, Nodes) {
        let tag = rng.usize(..6);
        let own = self.filter(|id| self.tags[id] == tag);
        let (form, nodes) = match rng.u8(..8) {
            0 => ("_+", self.with_children(&own, &self.ancestors)),
            1 => ("_+1", self.with_children(&own, &self.parents)),
            2 => ("+_", self.with_ancestors(&own)),
            3 => ("@_", self.with_ancestors(&self.with_children(&own, &self.ancestors))),
            _ => ("_", own),
        };
        let tests = self.filter(|id| {
            mode != "empty" && self.kinds[id] == "test" && !self.parents[id].is_disjoint(&nodes)
        });
        let available = match mode {
            "cautious" => nodes.clone(),
            "buildable" => {
                &self.with_ancestors(&nodes) | &self.filter(|id| self.kinds[id] == "source")
            }
            _ => self.filter(|_| true),
        };
        let ready = self.filter(|id| tests.contains(&id) && self.parents[id].is_subset(&available));
        (form.replace('_', &format!("tag:{tag}")), &nodes | &ready, &nodes | &tests)
    }

    fn settle(&self, chosen: &Nodes, possible: &Nodes, mode: &str) -> Nodes {
        let available = if mode == "buildable" { &self.with_ancestors(chosen) } else { chosen };
        chosen | &self.filter(|id| possible.contains(&id) && self.parents[id].is_subset(available))
    }

    /// A random value of a flag, and what it selects.
    fn flag(&self, rng: &mut Rng, mode: &str, words: usize) -> (String, Nodes) {
        let (mut line, mut all_chosen, mut all_possible) =
            (String::new(), Nodes::new(), Nodes::new());
        for _ in 0..words {
            let (mut word, mut chosen, mut possible) = self.term(rng, mode);
            if rng.bool() {
                let other = self.term(rng, mode);
                word = format!("{word},{}", other.0);
                (chosen, possible) = (&chosen & &other.1, &possible & &other.2);
            }
            line += &format!("{word} ");
            all_chosen.extend(self.settle(&chosen, &possible, mode));
            all_possible.extend(possible);
        }
        (line, self.settle(&all_chosen, &all_possible, mode))
    }

    /// All that must end before a node starts.
    fn waits(&self, id: usize, selected: &Nodes, tests_guard: bool) -> Nodes {
        let models =
            self.ancestors[id].iter().chain([&id]).filter(|id| self.kinds[**id] == "model");
        let guards = |test: usize| {
            models.clone().any(|&model| self.parents[test].is_subset(&self.ancestors[model]))
        };
        let is_earlier = |other: &usize| {
            self.ancestors[id].contains(other)
                || tests_guard && self.kinds[*other] == "test" && guards(*other)
        };
        selected.iter().copied().filter(is_earlier).collect()
    }
}

#[test]
fn selections_and_plans_agree_with_the_model() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        // A few are large enough to need several sweeps.
        let size = if seed % 50 == 0 { 900 } else { rng.usize(2..40) };
        let model = Model::random(&mut rng, size);
        let mode = ["eager", "cautious", "buildable", "empty"][rng.usize(..4)];
        let (select, included) = model.flag(&mut rng, mode, 3);
        let (exclude, excluded) = model.flag(&mut rng, mode, 1);
        let (line, expected) = match seed % 3 {
            0 => (format!("{select}--exclude {exclude}--indirect {mode}"), &included - &excluded),
            _ => (format!("{select}--indirect {mode}"), included),
        };

        let tests_guard = rng.u8(..4) > 0;
        let [steps, shuffled] = [(); 2].map(|()| {
            let project = model.manifest(&mut rng);
            let graph = Graph::new(&project).unwrap();
            let selection = graph.select(&request(&line), &Context::default()).unwrap();
            assert!(selection.nodes.is_sorted_by_key(|one| &one.node.unique_id), "seed {seed}");
            let steps = graph.plan(&selection, tests_guard).steps.into_iter();
            let steps = steps.map(|s| (s.node.name[1..].parse().unwrap(), s.reason, s.after));
            steps.collect::<Vec<(usize, _, _)>>()
        });
        assert_eq!(steps, shuffled, "seed {seed}");
        assert_eq!(steps.iter().map(|step| step.0).collect::<Nodes>(), expected, "seed {seed}");

        let mut closures: Vec<Nodes> = Vec::new();
        for (id, reason, after) in &steps {
            let earlier = after.iter().flat_map(|&at| closures[at].iter().chain([&steps[at].0]));
            let closure: Nodes = earlier.copied().collect();
            assert_eq!(closure, model.waits(*id, &expected, tests_guard), "seed {seed}, n{id}");
            assert!(!reason.is_empty(), "seed {seed}, n{id}");
            closures.push(closure);
        }
    }
}
