//! Evaluates a request.
//!
//! Each term is finished before any set operation sees it: its method finds some nodes, its graph
//! operators add their relatives, and the tests of all those are attached. So `a --exclude b` drops
//! a test that `a` and `b` share, and `a,b` selects only that test.
//!
//! In the cautious and buildable modes a test with an unselected parent is left *pending*. The
//! unions and intersections of a command line look at it again, so `a b` selects the shared test
//! that neither term would alone. Those of `selectors.yml` do not, as in dbt.
//!
//! The kinds that the command acts on are applied last, so that a walk passes through the others.

use foldhash::HashMap;
use indexmap::IndexSet;

use crate::grammar::{Expr, Method, Term, parse_flag};
use crate::methods::Matcher;
use crate::outcome::Outcome;
use crate::pattern::Pattern;
use crate::reason::{Cause, Reasons};
use crate::set::{Id, Set};
use crate::suggest::unmatched;
use crate::{Context, Error, Graph, Request, ResourceType, Result, Selection};

/// The deepest that evaluation nests, through inherited selectors too.
const MAX_DEPTH: usize = 128;
/// A suggestion compares every name in the project, so only this many warnings get one.
const MAX_SUGGESTIONS: usize = 20;

impl<'a> Graph<'a> {
    /// The nodes that a command should run. As in dbt, one whose `raw_code` is blank is not among them.
    ///
    /// # Errors
    ///
    /// If a term is malformed or needs what `context` lacks, selectors inherit in a cycle, or a
    /// `state:` term finds that a versioned model has broken its contract.
    pub fn select(&self, request: &Request, context: &Context) -> Result<Selection<'a>> {
        Evaluator::new(self, request, context, false).run()
    }

    /// As [`select`](Self::select), with the blank nodes too: what `dbt ls` prints.
    ///
    /// # Errors
    ///
    /// Those of [`select`](Self::select).
    pub fn list(&self, request: &Request, context: &Context) -> Result<Selection<'a>> {
        Evaluator::new(self, request, context, true).run()
    }
}

struct Evaluator<'e, 'a> {
    graph: &'e Graph<'a>,
    request: &'e Request,
    context: &'e Context<'e>,
    keep_blank: bool,
    matcher: Matcher<'e, 'a>,
    reasons: Reasons,
    warnings: IndexSet<String>,
    /// Each selector is evaluated once, however many others inherit from it.
    inherited: HashMap<&'e str, Set>,
    inheriting: Vec<&'e str>,
}

impl<'e, 'a> Evaluator<'e, 'a> {
    fn new(
        graph: &'e Graph<'a>,
        request: &'e Request,
        context: &'e Context<'e>,
        keep_blank: bool,
    ) -> Self {
        Self {
            graph,
            request,
            context,
            keep_blank,
            matcher: Matcher::new(graph, context),
            reasons: Reasons::default(),
            warnings: IndexSet::new(),
            inherited: HashMap::default(),
            inheriting: Vec::new(),
        }
    }

    fn run(mut self) -> Result<Selection<'a>> {
        let Request { select, exclude, selector, .. } = self.request;
        let has_flags = !(select.is_empty() && exclude.is_empty());
        let default = self.context.selectors.and_then(|selectors| selectors.default_name());
        let outcome = match selector.as_deref().or(default.filter(|_| !has_flags)) {
            Some(name) => {
                if has_flags {
                    self.warnings.insert("--selector overrides --select and --exclude".into());
                }
                self.selector(name, 0)?
            }
            None => {
                let (included, excluded) = (parse_flag(select)?, parse_flag(exclude)?);
                let mut outcome =
                    if select.is_empty() { self.everything() } else { self.flag(&included)? };
                if !select.is_empty() && included.is_empty() {
                    self.warnings.insert("--select is blank, so it matches nothing".into());
                }
                outcome.subtract(&self.flag(&excluded)?);
                outcome
            }
        };
        let chosen = self.acted_on(&outcome.chosen);
        let nodes = self.reasons.explain(self.graph, &chosen, outcome.causes);
        Ok(Selection { nodes, warnings: self.warnings.into_iter().collect() })
    }

    fn acted_on(&self, chosen: &Set) -> Set {
        let kinds = &self.request.resource_types;
        let is_blank = |id: Id| {
            let (kind, node) = (self.graph.kinds[id], self.graph.nodes[id]);
            kind.is_in_nodes()
                && kind != ResourceType::Seed
                && node.text("raw_code").is_some_and(|code| code.trim_start().is_empty())
        };
        let wanted = |id: &Id| kinds.is_empty() || kinds.contains(&self.graph.kinds[*id]);
        self.graph.set(chosen.iter().filter(wanted).filter(|&id| self.keep_blank || !is_blank(id)))
    }

    fn nothing(&self) -> Outcome {
        Outcome::of(self.graph.set([]))
    }

    fn everything(&mut self) -> Outcome {
        let term = self.reasons.add("everything is selected", HashMap::default());
        let mut outcome = Outcome::of(self.graph.filter(|_| true));
        outcome.causes.extend(outcome.chosen.iter().map(|id| Cause::matched(id, term)));
        outcome
    }

    /// The value of `--select` or `--exclude`.
    fn flag(&mut self, words: &[Vec<Term>]) -> Result<Outcome> {
        let mut union = self.nothing();
        for terms in words {
            let mut common: Option<Outcome> = None;
            let mut each_matched = true;
            for term in terms {
                let outcome = self.term(term, 0)?;
                each_matched &= !outcome.chosen.is_empty();
                match &mut common {
                    Some(common) => common.intersect(outcome),
                    None => common = Some(outcome),
                }
            }
            let Some(mut common) = common else { continue };
            common.settle(self.graph, self.request.indirect);
            if each_matched && common.chosen.is_empty() {
                let texts: Vec<_> = terms.iter().map(|term| term.text.as_str()).collect();
                let word = texts.join(",");
                self.warnings.insert(format!("'{word}' matches nothing: its terms share no node"));
            }
            union.unite(common);
        }
        union.settle(self.graph, self.request.indirect);
        Ok(union)
    }

    fn expr(&mut self, expr: &Expr, depth: usize) -> Result<Outcome> {
        if depth > MAX_DEPTH {
            return Err(Error::new(format!("selectors nest more than {MAX_DEPTH} deep")));
        }
        let (parts, combine): (_, fn(&mut Outcome, Outcome)) = match expr {
            Expr::Term(term) => return self.term(term, depth),
            Expr::Difference(included, excluded) => {
                let mut outcome = self.expr(included, depth + 1)?;
                outcome.subtract(&self.expr(excluded, depth + 1)?);
                return Ok(outcome);
            }
            Expr::Union(parts) => (parts, Outcome::unite),
            Expr::Intersection(parts) => (parts, Outcome::intersect),
        };
        let Some((first, rest)) = parts.split_first() else { return Ok(self.nothing()) };
        let mut outcome = self.expr(first, depth + 1)?;
        for part in rest {
            combine(&mut outcome, self.expr(part, depth + 1)?);
        }
        Ok(outcome)
    }

    fn term(&mut self, term: &Term, depth: usize) -> Result<Outcome> {
        // An inherited selector has its tests already, less any that it excludes.
        if term.method == Method::Selector {
            let matched = self.inherit(&term.value, depth)?;
            let label = self.reasons.add(&term.text, HashMap::default());
            return Ok(Outcome::reaching(self.graph, matched, term.reach, label));
        }
        let found = self.matcher.find(term);
        let found = found.map_err(|error| error.within(format_args!("in '{}'", term.text)))?;
        self.warnings.extend(found.warnings);
        if found.nodes.is_empty() {
            let suggest = self.warnings.len() < MAX_SUGGESTIONS;
            self.warnings.insert(unmatched(self.graph, term, suggest));
        }
        let label = self.reasons.add(&term.text, found.notes);
        let mut outcome = Outcome::reaching(self.graph, found.nodes, term.reach, label);
        outcome.attach_tests(self.graph, term.indirect.unwrap_or(self.request.indirect), label);
        Ok(outcome)
    }

    /// The union of the selectors whose names match.
    fn inherit(&mut self, value: &str, depth: usize) -> Result<Set> {
        let pattern = Pattern::new(value);
        let names: Vec<_> = self.selector_names().filter(|name| pattern.matches(name)).collect();
        if names.is_empty() {
            return Err(Error::unknown("selector", value, self.selector_names()));
        }
        let mut union = self.graph.set([]);
        for name in names {
            if !self.inherited.contains_key(name) {
                let outcome = self.selector(name, depth + 1)?;
                self.inherited.insert(name, self.acted_on(&outcome.chosen));
            }
            self.inherited.get(name).inspect(|chosen| union.unite(chosen));
        }
        Ok(union)
    }

    fn selector(&mut self, name: &'e str, depth: usize) -> Result<Outcome> {
        let definition = self.context.selectors.and_then(|all| all.definitions.get(name));
        let Some(definition) = definition else {
            return Err(Error::unknown("selector", name, self.selector_names()));
        };
        if let Some(start) = self.inheriting.iter().position(|open| *open == name) {
            let path = self.inheriting[start..].join(" -> ");
            return Err(Error::new(format!("selectors inherit in a cycle: {path} -> {name}")));
        }
        self.inheriting.push(name);
        let outcome = self.expr(definition, depth);
        self.inheriting.pop();
        outcome
    }

    fn selector_names(&self) -> impl Iterator<Item = &'e str> + use<'e> {
        let selectors = self.context.selectors.into_iter();
        selectors.flat_map(|selectors| selectors.definitions.keys()).map(String::as_str)
    }
}
