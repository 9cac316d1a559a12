//! `JOIN ... USING` and `NATURAL JOIN`, rewritten to `ON`.
//!
//! The column that such a join shares is the left side's, the right side's in a right join, and
//! whichever is not NULL in a full join. DataFusion instead takes the left one, or for `*` that of
//! the table first in the alphabet, so an outer join loses its keys:
//!
//! ```text
//! SELECT * FROM z FULL JOIN a USING (id) WHERE id > 1
//! SELECT z.* REPLACE (coalesce(z.id, a.id) AS id), a.* EXCLUDE (id)
//! FROM z FULL JOIN a ON z.id = a.id WHERE coalesce(z.id, a.id) > 1
//! ```
//!
//! The rewrite needs each table's columns, which only planning gives. So the tables are marked, and
//! a trial planning runs just until a [`Probe`] has seen one whole `FROM`; then the next.

mod probe;
mod rewrite;

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    JoinConstraint, JoinOperator, Query, TableFactor, TableWithJoins,
};
pub(super) use probe::Probe;
use probe::{LAST, Marker, Unjoiner};
use rewrite::Rewriter;

use super::walk::walk;

/// Rewrites every such join in `query`. `plan` is DataFusion's planner, set to call `probe`.
pub(super) fn spell_out<T>(
    query: &mut Box<Query>,
    probe: &Probe,
    plan: impl Fn(Box<Query>) -> Result<T>,
) -> Result<()> {
    let mut marker = Marker::default();
    walk(query, &mut marker)?;
    while marker.selects > 0 {
        let mut trial = query.clone();
        walk(&mut trial, &mut Unjoiner)?;
        let outcome = plan(trial);
        let columns = probe.take();
        // More than one if they are in different branches of a UNION.
        let seen = columns.keys().filter(|mark| mark.ends_with(LAST)).count();
        if seen == 0 {
            return outcome.and(not_impl_err!("a join with USING is not supported here; use ON"));
        }
        walk(query, &mut Rewriter { columns })?;
        marker.selects -= seen;
    }
    Ok(())
}

/// A join's constraint, and which of its sides give it rows and columns.
pub(super) fn constraint(operator: &mut JoinOperator) -> Option<(&mut JoinConstraint, Keeps)> {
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeps {
    Left,
    Right,
    Both,
    OnlyLeft,
    OnlyRight,
}

fn shares_columns(table: &mut TableWithJoins) -> bool {
    let nested = |factor: &mut TableFactor| matches!(factor, TableFactor::NestedJoin { table_with_joins, .. } if shares_columns(&mut table_with_joins.clone()));
    nested(&mut table.relation)
        || table.joins.iter_mut().any(|join| {
            nested(&mut join.relation)
                || matches!(
                    constraint(&mut join.join_operator),
                    Some((JoinConstraint::Using(_) | JoinConstraint::Natural, _))
                )
        })
}

/// The tables of a `FROM`, left to right, through parentheses.
fn tables<'a>(from: impl IntoIterator<Item = &'a mut TableWithJoins>) -> Vec<&'a mut TableFactor> {
    let factors = from.into_iter().flat_map(|table| {
        [&mut table.relation]
            .into_iter()
            .chain(table.joins.iter_mut().map(|join| &mut join.relation))
    });
    let flatten = |factor: &'a mut TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, alias: None } => {
            tables([&mut **table_with_joins])
        }
        other => vec![other],
    };
    factors.flat_map(flatten).collect()
}
