//! Using a join's keys to drop, as early as can be, rows that will find no match.
//!
//! A hash join reads all of its build side before any of its probe side. A [`KeysExec`] notes the
//! build side's keys in a [`KeySet`], and the probe side's key column is followed down to where it
//! comes from: through projections, groupings, and other joins and their equalities.
//!
//! Invariants: a row is only ever dropped if the join would drop it and all that is made from it. A
//! filter may let anything through, and nothing waits for one.

mod node;
mod set;

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use hindsql_store::ScanExec;
use node::{KeysExec, Role};
pub(crate) use set::{KeySet, Tally};

use crate::parquet::ParquetScanExec;
use crate::{Expression, Plan};

pub(crate) fn add_filters(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    with_filters(plan, &mut 0)
}

fn with_filters(plan: Plan, count: &mut usize) -> Result<Plan> {
    // Its joins run again and again, on other keys.
    if plan.is::<RecursiveQueryExec>() {
        return Ok(plan);
    }
    let children = plan.children().into_iter().map(|child| with_filters(Arc::clone(child), count));
    let mut children: Vec<_> = children.collect::<Result<_>>()?;
    if let (Some(join), [build, probe]) = (plan.downcast_ref::<HashJoinExec>(), &mut children[..]) {
        let mut collected = Vec::new();
        for (build_key, probe_key) in join.on().iter().filter(|_| drops_unmatched_probes(join)) {
            let key_type = build_key.data_type(&build.schema())?;
            let Some(column) = column_under(probe_key, probe).filter(|_| !key_type.is_nested())
            else {
                continue;
            };
            *count += 1;
            let null_matches = join.null_equality() == NullEquality::NullEqualsNull;
            let parts = build.output_partitioning().partition_count();
            let keys = Arc::new(KeySet::new(*count, key_type, null_matches, parts));
            let filtered = push(Arc::clone(probe), column, &keys, false)?;
            if !Arc::ptr_eq(&filtered, probe) {
                *probe = filtered;
                collected.push((Arc::clone(build_key), keys));
            }
        }
        *build = Arc::new(KeysExec::new(Arc::clone(build), Role::Collect(collected)));
    }
    replace_children_if_necessary(plan, children)
}

fn drops_unmatched_probes(join: &HashJoinExec) -> bool {
    use JoinType::*;
    !join.null_aware
        && matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi)
}

fn index_of(expression: &Expression) -> Option<usize> {
    expression.downcast_ref::<Column>().map(Column::index)
}

/// The column that `key` is, perhaps as another kind of integer.
fn column_under(key: &Expression, rows: &Plan) -> Option<usize> {
    let Some(cast) = key.downcast_ref::<CastExpr>() else { return index_of(key) };
    let is_integer = |&column: &usize| rows.schema().field(column).data_type().is_integer();
    index_of(cast.expr()).filter(|column| is_integer(column) && cast.cast_type().is_integer())
}

/// `plan`, filtered as far down as can be. `saves_work` says that something costly lies between it
/// and the join, without which a filter of its own would only repeat the join's lookup.
fn push(mut plan: Plan, column: usize, keys: &Arc<KeySet>, saves_work: bool) -> Result<Plan> {
    if let Some(scan) = plan.downcast_ref::<ParquetScanExec>() {
        return Ok(Arc::new(scan.with_keys(column, keys)));
    }
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        plan = Arc::new(scan.pruned_by(keys.bounds_on(plan.schema().field(column), column)));
    }
    let sources = if plan.fetch().is_none() { sources_of(&plan, column) } else { None };
    let Some(sources) = sources else {
        let filter = Role::Filter(column, Arc::clone(keys));
        return Ok(if saves_work { Arc::new(KeysExec::new(plan, filter)) } else { plan });
    };
    let is_costly = plan.is::<HashJoinExec>()
        || plan.is::<AggregateExec>()
        || plan.downcast_ref::<RepartitionExec>().is_some_and(|node| {
            matches!(node.partitioning(), datafusion::physical_plan::Partitioning::Hash(..))
        });
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    for (child, column) in sources {
        children[child] =
            push(Arc::clone(&children[child]), column, keys, saves_work || is_costly)?;
    }
    replace_children_if_necessary(plan, children)
}

/// The children, each with a column, whose rows only make rows of `plan` with that value in `column`.
fn sources_of(plan: &Plan, column: usize) -> Option<Vec<(usize, usize)>> {
    let passes_rows_on = plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<KeysExec>()
        || plan.is::<UnionExec>()
        || plan.is::<InterleaveExec>();
    if passes_rows_on {
        return Some((0..plan.children().len()).map(|child| (child, column)).collect());
    }
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        return sources_in_join(join, column);
    }
    let source = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        filter.projection().as_ref().map_or(column, |kept| kept[column])
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        index_of(&projection.expr()[column].expr)?
    } else {
        let groups = plan.downcast_ref::<AggregateExec>()?.group_expr();
        index_of(&groups.expr().get(column).filter(|_| groups.is_single())?.0)?
    };
    Some(vec![(0, source)])
}

fn sources_in_join(join: &HashJoinExec, column: usize) -> Option<Vec<(usize, usize)>> {
    use JoinType::*;
    let column = join.projection.as_ref().map_or(column, |kept| kept[column]);
    let [left, right] = [join.left(), join.right()].map(|side| side.schema().fields().len());
    let (side, column) = match join.join_type() {
        Inner | Left | LeftSemi | LeftAnti | LeftMark if column < left => (0, column),
        Inner | Right if column >= left => (1, column - left),
        RightSemi | RightAnti | RightMark if column < right => (1, column),
        _ => return None,
    };
    let needs_a_match = matches!(join.join_type(), Inner | LeftSemi | RightSemi);
    let keys = join.on().iter().map(|(left, right)| [index_of(left), index_of(right)]);
    let equal =
        keys.filter(|key| needs_a_match && key[side] == Some(column)).find_map(|key| key[1 - side]);
    Some([(side, column)].into_iter().chain(equal.map(|equal| (1 - side, equal))).collect())
}
