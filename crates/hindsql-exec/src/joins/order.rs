//! Joining a cluster's inputs two at a time, always the two whose result is smallest.
//!
//! Keys that are equal to one another form a *class*, so that `a = b AND b = c` can also join `a` to
//! `c`. Each equality is applied at the first join that has its columns, unless earlier ones imply it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExecBuilder, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;

use super::graph::{Graph, renumbered};
use super::mode_for;
use super::size::{FILTERED, Size, joined_rows};
use crate::{Expression, Plan};

/// A bit for each input.
type Inputs = u64;

/// Some of the inputs, joined.
struct Part {
    plan: Plan,
    inputs: Inputs,
    columns: Vec<usize>,
    rows: f64,
    source_rows: f64,
}

struct Term {
    expression: Expression,
    columns: Vec<usize>,
    inputs: Inputs,
}

struct Key {
    term: Term,
    /// The same for keys that are equal in the end.
    class: usize,
    /// The same for keys that the joins so far have made equal.
    equated: usize,
}

struct Ordering {
    keys: Vec<Key>,
    /// Pairs of keys that are still to be equated, and other conditions still to be applied.
    pairs: Vec<[usize; 2]>,
    others: Vec<Term>,
    /// For each class, about how many values its keys share.
    class_values: Vec<f64>,
    output: Vec<usize>,
}

pub(super) fn join_all(
    graph: Graph,
    inputs: Vec<(Plan, Size)>,
    schema: &Schema,
    options: &ConfigOptions,
) -> Result<(Plan, Size)> {
    let values: Vec<_> = inputs.iter().flat_map(|(_, size)| size.values.clone()).collect();
    let part = |(input, (plan, size)): (usize, (Plan, Size))| Part {
        plan,
        inputs: 1 << input,
        columns: (0..graph.owners.len()).filter(|&column| graph.owners[column] == input).collect(),
        rows: size.rows,
        source_rows: size.source_rows,
    };
    let mut parts: Vec<_> = inputs.into_iter().enumerate().map(part).collect();
    let mut ordering = Ordering::new(graph, &values);
    while let Some((first, second, rows)) = ordering.best_pair(&parts) {
        let (b, a) = (parts.remove(second), parts.remove(first));
        let (build, probe) = if a.rows <= b.rows { (a, b) } else { (b, a) };
        parts.insert(first, ordering.join(build, probe, rows, options)?);
    }
    let whole = parts.pop().ok_or_else(|| internal_datafusion_err!("a join of nothing"))?;
    let named = ordering.output.iter().zip(schema.fields());
    let named = named
        .map(|(&column, field)| (Arc::new(whole.find(column)) as Expression, field.name().clone()));
    let plan = ProjectionExec::try_new(named.collect::<Vec<_>>(), whole.plan)?;
    let values = ordering.output.iter().map(|&column| values[column]).collect();
    Ok((Arc::new(plan), Size { rows: whole.rows, source_rows: whole.source_rows, values }))
}

impl Part {
    fn place_of(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|&own| own == column)
    }

    /// A column that it has, as its plan knows it.
    fn find(&self, column: usize) -> Column {
        let place = self.place_of(column).unwrap_or_default();
        Column::new(self.plan.schema().field(place).name(), place)
    }

    fn has(&self, term: &Term) -> bool {
        term.inputs & !self.inputs == 0
    }
}

impl Ordering {
    fn new(graph: Graph, values: &[f64]) -> Self {
        let term = |expression: Expression| {
            let columns: Vec<_> = collect_columns(&expression).iter().map(Column::index).collect();
            let inputs =
                columns.iter().fold(0, |inputs, &column| inputs | 1 << graph.owners[column]);
            Term { expression, columns, inputs }
        };
        let mut keys: Vec<Key> = Vec::new();
        let mut pairs = Vec::new();
        for sides in graph.equalities {
            let [a, b] = sides.map(|side| {
                keys.iter().position(|key| *key.term.expression == *side).unwrap_or_else(|| {
                    keys.push(Key { term: term(side), class: keys.len(), equated: keys.len() });
                    keys.len() - 1
                })
            });
            let (kept, gone) = (keys[a].class, keys[b].class);
            keys.iter_mut().filter(|key| key.class == gone).for_each(|key| key.class = kept);
            pairs.push([a, b]);
        }
        let mut class_values = vec![f64::MAX; keys.len()];
        for (a, key) in keys.iter().enumerate() {
            let own = key.term.columns.iter().map(|&column| values[column]).fold(1.0, f64::max);
            class_values[key.class] = class_values[key.class].min(own);
            let is_implied = |&b: &usize| {
                keys[b].class == key.class && keys[b].term.inputs & key.term.inputs == 0
            };
            pairs.extend((0..a).filter(is_implied).map(|b| [a, b]));
        }
        let others = graph.others.into_iter().map(term).collect();
        Self { keys, pairs, others, class_values, output: graph.output }
    }

    /// `pair` in the order of the parts, if each has one of its keys.
    fn split(&self, pair: [usize; 2], a: &Part, b: &Part) -> Option<[usize; 2]> {
        let fits = |[x, y]: &[usize; 2]| a.has(&self.keys[*x].term) && b.has(&self.keys[*y].term);
        [pair, [pair[1], pair[0]]].into_iter().find(fits)
    }

    /// Two parts and the size of their join. Those with a key between them go first.
    fn best_pair(&self, parts: &[Part]) -> Option<(usize, usize, f64)> {
        let judge = |(first, second): (usize, usize)| {
            let (a, b) = (&parts[first], &parts[second]);
            let shared = self.pairs.iter().filter_map(|&pair| self.split(pair, a, b));
            let classes: BTreeSet<_> = shared.map(|[key, _]| self.keys[key].class).collect();
            let values: Vec<_> = classes.iter().map(|&class| self.class_values[class]).collect();
            let is_filtered =
                self.others.iter().any(|other| other.inputs & !(a.inputs | b.inputs) == 0);
            let rows = joined_rows([a.rows, b.rows], a.source_rows.min(b.source_rows), &values);
            let rows = if is_filtered { rows * FILTERED } else { rows };
            (classes.is_empty(), (first, second, rows))
        };
        let all = (0..parts.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let best = all.map(judge).min_by(|a, b| a.0.cmp(&b.0).then(a.1.2.total_cmp(&b.1.2)));
        best.map(|(_, choice)| choice)
    }

    /// Whether the keys were not yet known to be equal.
    fn equate(&mut self, [a, b]: [usize; 2]) -> bool {
        let (kept, gone) = (self.keys[a].equated, self.keys[b].equated);
        self.keys.iter_mut().filter(|key| key.equated == gone).for_each(|key| key.equated = kept);
        kept != gone
    }

    fn join(
        &mut self,
        build: Part,
        probe: Part,
        rows: f64,
        options: &ConfigOptions,
    ) -> Result<Part> {
        let inputs = build.inputs | probe.inputs;
        let is_due = |term: &Term| term.inputs & !inputs == 0;
        let mut conditions: Vec<_> =
            self.others.extract_if(.., |term| is_due(term)).map(|term| term.expression).collect();
        let keys = &self.keys;
        let mut due: Vec<_> = self
            .pairs
            .extract_if(.., |pair| pair.iter().all(|&key| is_due(&keys[key].term)))
            .collect();
        due.sort_by_key(|&pair| self.split(pair, &build, &probe).is_none());
        let mut on = Vec::new();
        for pair in due {
            if !self.equate(pair) {
                continue;
            }
            let key = |key: usize| Arc::clone(&self.keys[key].term.expression);
            match self.split(pair, &build, &probe) {
                Some([a, b]) => on.push((
                    renumbered(&key(a), |at| build.find(at))?,
                    renumbered(&key(b), |at| probe.find(at))?,
                )),
                None => conditions.push(Arc::new(BinaryExpr::new(
                    key(pair[0]),
                    Operator::Eq,
                    key(pair[1]),
                ))),
            }
        }
        let filter =
            conjunction_opt(conditions).map(|all| join_filter(&all, &build, &probe)).transpose()?;
        let (left, right) = (Arc::clone(&build.plan), Arc::clone(&probe.plan));
        let plan: Plan = match (on.is_empty(), filter) {
            (true, None) => Arc::new(CrossJoinExec::new(left, right)),
            (true, filter) => {
                Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &JoinType::Inner, None)?)
            }
            (false, filter) => HashJoinExecBuilder::new(left, right, on, JoinType::Inner)
                .with_filter(filter)
                .with_partition_mode(mode_for(build.rows, probe.rows, options))
                .build_exec()?,
        };
        let source_rows = build.source_rows.max(probe.source_rows);
        self.narrowed(Part {
            plan,
            inputs,
            columns: [build.columns, probe.columns].concat(),
            rows,
            source_rows,
        })
    }

    /// `part` without the columns that nothing needs any more.
    fn narrowed(&mut self, mut part: Part) -> Result<Part> {
        let (keys, mut seen) = (&self.keys, HashSet::new());
        self.pairs.retain(|pair| {
            let [a, b] = pair.map(|key| keys[key].equated);
            a != b && seen.insert((a.min(b), a.max(b)))
        });
        let terms = self.pairs.iter().flatten().map(|&key| &keys[key].term).chain(&self.others);
        let needed: HashSet<_> = terms.flat_map(|term| &term.columns).chain(&self.output).collect();
        let columns: Vec<_> =
            part.columns.iter().copied().filter(|column| needed.contains(column)).collect();
        let kept = columns.iter().map(|&column| part.find(column));
        let kept: Vec<_> = kept
            .map(|column| (Arc::new(column.clone()) as Expression, column.name().to_owned()))
            .collect();
        (part.plan, part.columns) = (Arc::new(ProjectionExec::try_new(kept, part.plan)?), columns);
        Ok(part)
    }
}

fn join_filter(condition: &Expression, build: &Part, probe: &Part) -> Result<JoinFilter> {
    let used: HashSet<_> = collect_columns(condition).iter().map(Column::index).collect();
    let (mut columns, mut places, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for (side, part) in [(JoinSide::Left, build), (JoinSide::Right, probe)] {
        for (index, column) in
            part.columns.iter().enumerate().filter(|(_, column)| used.contains(column))
        {
            columns.push(*column);
            places.push(ColumnIndex { index, side });
            fields.push(part.plan.schema().field(index).clone());
        }
    }
    let find = |column| {
        let place = columns.iter().position(|&own| own == column).unwrap_or_default();
        Column::new(fields[place].name(), place)
    };
    Ok(JoinFilter::new(renumbered(condition, find)?, places, Arc::new(Schema::new(fields))))
}
