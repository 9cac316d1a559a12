//! What a bare name means in a `SELECT`: a column, or else an alias from its own list.

use std::collections::{HashMap, HashSet};

use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{Expr, Function, OneOrManyWithParens, Query, VisitorMut};

use super::from::Scope;
use super::stars::Output;
use crate::parse::syntax::{is_mark, nested};
use crate::plan::walk::{Step, for_each_expression, step, walk};

/// Aliases that each use the last one twice would otherwise double without end.
const MAX_COPIED_NODES: usize = 200_000;

struct Alias {
    value: Expr,
    nodes: usize,
    is_volatile: bool,
}

pub(super) struct Names {
    /// `None` if several tables have it, which DataFusion reports.
    columns: HashMap<String, Option<Expr>>,
    aliases: HashMap<String, Alias>,
    copied_nodes: usize,
}

/// After grouping, the columns that were grouped by. Outside an aggregate, an alias comes before any other.
pub(super) type Grouped<'a> = Option<(&'a HashSet<Expr>, &'a dyn Fn(&Function) -> bool)>;

impl Names {
    pub fn new(scope: &Scope) -> Self {
        let mut columns = HashMap::new();
        for each in scope.shown() {
            let value = || Some(each.value());
            columns
                .entry(each.column.name.clone())
                .and_modify(|known| *known = None)
                .or_insert_with(value);
        }
        Self { columns, aliases: HashMap::new(), copied_nodes: 0 }
    }

    /// Lets what follows use the alias of `output`, if it has one.
    pub fn define(
        &mut self,
        output: &Output,
        is_volatile: impl FnOnce(&Expr) -> Result<bool>,
    ) -> Result<()> {
        if !is_mark(&output.name) {
            let (mut value, mut nodes) = (output.value.clone(), 0);
            for_each_expression(&mut value, |_| nodes += 1)?;
            let is_volatile = is_volatile(&value)?;
            self.aliases.insert(output.name.value.clone(), Alias { value, nodes, is_volatile });
        }
        Ok(())
    }

    /// The value of the alias `name`, unless it is random.
    pub fn steady_alias(&self, name: &str) -> Option<&Expr> {
        self.aliases.get(name).filter(|alias| !alias.is_volatile).map(|alias| &alias.value)
    }

    /// Spells out the names in `value`, but not those in its subqueries.
    pub fn resolve(&mut self, value: &mut Expr, grouped: Grouped) -> Result<()> {
        let mut resolver =
            Resolver { names: self, grouped, queries: 0, aggregates: 0, parameters: Vec::new() };
        walk(value, &mut resolver)
    }
}

struct Resolver<'a> {
    names: &'a mut Names,
    grouped: Grouped<'a>,
    queries: usize,
    aggregates: usize,
    /// Of the lambdas around this point.
    parameters: Vec<Vec<String>>,
}

impl Resolver<'_> {
    fn is_aggregate(&self, part: &Expr) -> bool {
        matches!((part, self.grouped), (Expr::Function(call), Some((_, test))) if test(call))
    }

    fn meaning(&mut self, name: &String) -> Result<Option<Expr>> {
        let Names { columns, aliases, copied_nodes } = self.names;
        let is_usable = |column: &Option<Expr>| match self.grouped {
            Some((keys, _)) if self.aggregates == 0 => {
                column.as_ref().is_some_and(|column| keys.contains(column))
            }
            _ => true,
        };
        match (columns.get(name), aliases.get(name)) {
            (Some(column), alias) if alias.is_none() || is_usable(column) => Ok(column.clone()),
            (_, Some(Alias { is_volatile: true, .. })) => {
                plan_err!(
                    "{name} is random, and would differ in each use; compute it in a subquery"
                )
            }
            (_, Some(alias)) => {
                *copied_nodes += alias.nodes;
                if *copied_nodes > MAX_COPIED_NODES {
                    return plan_err!(
                        "the aliases that this query reuses come to over {MAX_COPIED_NODES} terms; compute them in a subquery"
                    );
                }
                Ok(Some(*nested(alias.value.clone())))
            }
            _ => Ok(None),
        }
    }
}

impl VisitorMut for Resolver<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Step {
        self.queries += 1;
        Step::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Step {
        self.queries -= 1;
        Step::Continue(())
    }

    fn pre_visit_expr(&mut self, part: &mut Expr) -> Step {
        self.aggregates += usize::from(self.is_aggregate(part));
        if let Expr::Lambda(lambda) = part {
            let all: &OneOrManyWithParens<_> = &lambda.params;
            self.parameters.push(all.iter().map(|each| each.name.value.clone()).collect());
        }
        Step::Continue(())
    }

    fn post_visit_expr(&mut self, part: &mut Expr) -> Step {
        self.aggregates -= usize::from(self.is_aggregate(part));
        match part {
            Expr::Lambda(_) => drop(self.parameters.pop()),
            Expr::Identifier(name)
                if self.queries == 0
                    && !self.parameters.iter().any(|own| own.contains(&name.value)) =>
            {
                return step(
                    self.meaning(&name.value.clone())
                        .map(|meaning| meaning.into_iter().for_each(|meaning| *part = meaning)),
                );
            }
            _ => {}
        }
        Step::Continue(())
    }
}
