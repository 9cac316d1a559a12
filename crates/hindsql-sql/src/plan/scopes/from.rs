//! A `FROM` clause, planned a join at a time.
//!
//! The column that `USING` shares is the left side's, the right side's in a right join, and
//! whichever is not NULL in a full join. DataFusion always takes the left one, so an outer join
//! would lose its keys.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, TableFactor, TableWithJoins,
};

use super::series::Series;
use super::{Binder, asof, sample};
use crate::parse::syntax::{all_of, and, binary, call, derived, last_name, query_of};
use crate::plan::walk::for_own_expressions;

/// A column of one of a `FROM`'s tables.
#[derive(Clone)]
pub(super) struct Visible {
    pub column: Column,
    pub data_type: DataType,
    /// What its name means, if a join shares it.
    pub shared: Option<Expr>,
    /// Whether a column to its left stands for it.
    pub hidden: bool,
    /// Whether it is there only for a query that names it.
    pub is_implicit: bool,
}

impl Visible {
    pub fn own_value(&self) -> Expr {
        let table = self.column.relation.iter().flat_map(|table| table.to_vec());
        match table.chain([self.column.name.clone()]).map(Ident::new).collect::<Vec<_>>() {
            mut alone if alone.len() == 1 => Expr::Identifier(alone.remove(0)),
            path => Expr::CompoundIdentifier(path),
        }
    }

    pub fn value(&self) -> Expr {
        self.shared.clone().unwrap_or_else(|| self.own_value())
    }
}

/// Some tables, joined.
#[derive(Clone)]
pub(super) struct Scope {
    pub plan: LogicalPlan,
    pub visible: Vec<Visible>,
}

impl Scope {
    pub fn new(plan: LogicalPlan) -> Self {
        Self { visible: Vec::new(), plan: LogicalPlan::default() }.grown_to(plan)
    }

    /// With `plan`, whose columns are these and then more.
    fn grown_to(mut self, plan: LogicalPlan) -> Self {
        let added = plan.schema().iter().skip(self.visible.len());
        self.visible.extend(added.map(|(table, field)| Visible {
            column: Column::from((table, field)),
            data_type: field.data_type().clone(),
            shared: None,
            hidden: false,
            is_implicit: false,
        }));
        Self { plan, ..self }
    }

    /// The columns that `*` stands for.
    pub fn shown(&self) -> impl Iterator<Item = &Visible> {
        self.visible.iter().filter(|each| !each.hidden)
    }
}

/// Which sides of a join give it rows and columns.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::plan) enum Keeps {
    Left,
    Right,
    Both,
    OnlyLeft,
    OnlyRight,
}

pub(in crate::plan) fn constraint(
    operator: &mut JoinOperator,
) -> Option<(&mut JoinConstraint, Keeps)> {
    use JoinOperator::*;
    Some(match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | CrossJoin(on) => (on, Keeps::Left),
        Right(on) | RightOuter(on) => (on, Keeps::Right),
        FullOuter(on) => (on, Keeps::Both),
        Semi(on) | LeftSemi(on) | Anti(on) | LeftAnti(on) => (on, Keeps::OnlyLeft),
        RightSemi(on) | RightAnti(on) => (on, Keeps::OnlyRight),
        _ => return None,
    })
}

fn cross_join(relation: TableFactor) -> Join {
    Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) }
}

fn is_lateral(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::Derived { lateral: true, .. }) || Series::of(factor).is_some()
}

impl Binder<'_> {
    pub(super) fn from(&mut self, mut tables: Vec<TableWithJoins>) -> Result<Scope> {
        if let Some(TableFactor::Table { name, args: Some(given), .. }) =
            tables.first().map(|t| &t.relation)
            && last_name(name) == "#sample"
        {
            let given = given.args.clone();
            let all = self.from(tables.split_off(1))?;
            let plan = sample::sampled(all.plan, &given, self.context.context_provider())?;
            return Ok(Scope { plan, ..all });
        }
        let mut tables = tables.into_iter();
        let Some(first) = tables.next() else {
            return Ok(Scope::new(LogicalPlanBuilder::empty(true).build()?));
        };
        let mut all = self.joined(first)?;
        for table in tables {
            all = if is_lateral(&table.relation) {
                let mut joins = [cross_join(table.relation)].into_iter().chain(table.joins);
                joins.try_fold(all, |left, join| self.join(left, join))?
            } else {
                let right = self.joined(table)?;
                let plan = LogicalPlanBuilder::new(all.plan).cross_join(right.plan)?.build()?;
                Scope { plan, visible: [all.visible, right.visible].concat() }
            };
        }
        Ok(all)
    }

    fn joined(&mut self, table: TableWithJoins) -> Result<Scope> {
        let first = self.table(table.relation)?;
        table.joins.into_iter().try_fold(first, |left, join| self.join(left, join))
    }

    /// Each of its columns has a table's name, so that no alias can be taken for it.
    fn table(&mut self, factor: TableFactor) -> Result<Scope> {
        let plan = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joined(*table_with_joins);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let rows = all_of(TableFactor::NestedJoin { table_with_joins, alias: None });
                let rows = self.select(query_of(rows))?;
                self.context.plan(derived(query_of(all_of(self.planned(rows))), alias))?
            }
            TableFactor::Derived { alias: None, .. } => {
                let rows = self.context.plan(factor)?;
                // Each planned table adds one, so it is unique.
                let number = self.scopes.progress().planned.len();
                self.scopes.progress().planned.push(None);
                LogicalPlanBuilder::new(rows).alias(format!("#{number}"))?.build()?
            }
            TableFactor::Table { ref name, .. }
                if self.scopes.with_hidden_column.contains(&last_name(name)) =>
            {
                let mut scope = Scope::new(self.context.plan(factor)?);
                scope
                    .visible
                    .last_mut()
                    .into_iter()
                    .for_each(|last| (last.hidden, last.is_implicit) = (true, true));
                return Ok(scope);
            }
            other => self.context.plan(other)?,
        };
        Ok(Scope::new(plan))
    }

    /// DataFusion's plan of `left` and `join`.
    fn plan_join(&mut self, left: LogicalPlan, join: Join) -> Result<LogicalPlan> {
        let table_with_joins =
            Box::new(TableWithJoins { relation: self.planned(left), joins: vec![join] });
        self.context.plan(TableFactor::NestedJoin { table_with_joins, alias: None })
    }

    fn join(&mut self, mut left: Scope, mut join: Join) -> Result<Scope> {
        let is_outer =
            matches!(join.join_operator, JoinOperator::Left(_) | JoinOperator::LeftOuter(_));
        let Some((condition, keeps)) = constraint(&mut join.join_operator) else {
            return not_impl_err!("{join} is not supported");
        };
        let is_on = matches!(condition, JoinConstraint::On(_) | JoinConstraint::None);
        if let Some(series) = Series::of(&join.relation).filter(|series| series.uses_columns()) {
            if keeps != Keeps::Left || !is_on {
                return not_impl_err!(
                    "a table function that uses the tables before it takes only CROSS, INNER or LEFT JOIN, with ON"
                );
            }
            let on = if let JoinConstraint::On(on) = condition { Some(on.clone()) } else { None };
            let plan = self.joined_series(left.plan.clone(), series, is_outer, on)?;
            return Ok(left.grown_to(plan));
        }
        if let TableFactor::Derived { lateral: true, .. } = join.relation {
            if keeps != Keeps::Left || !is_on || join.global {
                return not_impl_err!("LATERAL takes only CROSS, INNER or LEFT JOIN, with ON");
            }
            let plan = self.plan_join(left.plan.clone(), join)?;
            return Ok(left.grown_to(plan));
        }

        let mut right = self.table(join.relation)?;
        let names: Vec<_> = match condition {
            JoinConstraint::Using(names) => names
                .iter()
                .filter_map(|name| Some(name.0.last()?.as_ident()?.value.clone()))
                .collect(),
            JoinConstraint::Natural => {
                let is_common =
                    |name: &String| left.shown().any(|other| other.column.name == *name);
                right.shown().map(|each| each.column.name.clone()).filter(is_common).collect()
            }
            _ => Vec::new(),
        };
        let mut tests = None;
        for (at, name) in names.iter().enumerate() {
            let (a, b) =
                share(find(&mut left.visible, name)?, find(&mut right.visible, name)?, keeps);
            let is_time = join.global && at + 1 == names.len();
            tests = Some(and(
                tests,
                binary(a, if is_time { BinaryOperator::GtEq } else { BinaryOperator::Eq }, b),
            ));
        }
        match (tests, &mut *condition) {
            (Some(tests), _) => *condition = JoinConstraint::On(tests),
            (None, JoinConstraint::Natural) => {
                return plan_err!("a NATURAL JOIN's tables have no column in common");
            }
            (None, JoinConstraint::On(on)) => {
                resolve_shared(on, left.shown().chain(right.shown()))?
            }
            _ => {}
        }
        let plan = match condition {
            JoinConstraint::On(on) if join.global && keeps == Keeps::Left => {
                let both = left.plan.schema().join(right.plan.schema())?;
                asof::join(
                    left.plan,
                    right.plan,
                    self.context.sql_to_expr(on.clone(), &both)?,
                    is_outer,
                )?
            }
            _ if join.global => {
                return not_impl_err!("ASOF takes only JOIN or LEFT JOIN, with ON or USING");
            }
            _ => {
                let relation = self.planned(right.plan);
                self.plan_join(
                    left.plan,
                    Join { relation, global: false, join_operator: join.join_operator },
                )?
            }
        };
        let visible = match keeps {
            Keeps::OnlyLeft => left.visible,
            Keeps::OnlyRight => right.visible,
            _ => [left.visible, right.visible].concat(),
        };
        Ok(Scope { plan, visible })
    }
}

fn find<'a>(side: &'a mut [Visible], name: &str) -> Result<&'a mut Visible> {
    let mut found = side.iter_mut().filter(|each| !each.hidden && each.column.name == name);
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        _ => plan_err!(
            "each side of a join must have exactly one column {name} to be joined on it; use ON"
        ),
    }
}

/// Makes `left` stand for both columns, and returns what each stood for.
fn share(left: &mut Visible, right: &mut Visible, keeps: Keeps) -> (Expr, Expr) {
    let (a, b) = (left.value(), right.value());
    left.shared = Some(match keeps {
        Keeps::Left | Keeps::OnlyLeft | Keeps::OnlyRight => a.clone(),
        Keeps::Right => b.clone(),
        Keeps::Both => call("coalesce", vec![a.clone(), b.clone()]),
    });
    right.hidden = keeps != Keeps::OnlyRight;
    (a, b)
}

fn resolve_shared<'a>(
    condition: &mut Expr,
    shown: impl Iterator<Item = &'a Visible>,
) -> Result<()> {
    let shown: Vec<_> = shown.collect();
    for_own_expressions(condition, |part| {
        if let Expr::Identifier(name) = part {
            // A name that another table also has stays, for DataFusion to call ambiguous.
            let mut named = shown.iter().filter(|each| each.column.name == name.value);
            if let (Some(Visible { shared: Some(value), .. }), None) = (named.next(), named.next())
            {
                part.clone_from(value);
            }
        }
        Ok(())
    })
}
