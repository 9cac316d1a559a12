//! Finding the tables and files that a query reads.

use datafusion::common::{Span, not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, Spanned,
    TableFactor, TableVersion, VisitorMut, With,
};
use hindsql_snapshot::time_of;
use hindsql_store::{Planner, same_name};

use super::walk::{Step, step, walk};
use crate::files::{FileSet, Format, items_of};
use crate::parse::syntax::{self, table_alias};
use crate::{TableName, settings};

/// Which rows of a table a query asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    /// Those that a snapshot held at this time, in microseconds since 1970.
    pub as_of: Option<i64>,
    /// Not its rows, but what differs between those that a snapshot held at two times.
    pub diff: Option<[i64; 2]>,
    /// Those that the table had after this commit.
    pub version: Option<u64>,
    /// False for all that a replacing table stores, superseded rows and tombstones too.
    pub is_final: bool,
}

impl Reading {
    /// What a table's name alone asks for.
    pub fn plain(is_final: bool) -> Self {
        Self { as_of: None, diff: None, version: None, is_final }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Relation {
    Table(TableName, Reading),
    Files(FileSet),
}

/// How one common table expression is used.
#[derive(Debug, Default)]
pub(super) struct CteUses {
    pub count: usize,
    /// How many tables it reads, counting each use of another such expression in full.
    pub tables: usize,
    /// What `[NOT] MATERIALIZED` says.
    pub is_materialized: Option<bool>,
}

/// A relation, its name in the tree, and where that first stands.
pub(super) type Named = (Vec<String>, Relation, Option<Span>);

/// Each relation once, with its name in the tree in lower case. Those that are more than a plain
/// name (files, past states) are given one, and an alias. A use of a common table expression is
/// given that one's number, as its hint.
pub(super) fn collect(
    query: &mut Box<Query>,
    planner: &dyn Planner,
    is_final: bool,
) -> Result<(Vec<Named>, Vec<CteUses>)> {
    let plain = Reading::plain(is_final);
    let mut relations = Relations {
        planner,
        plain,
        found: Vec::new(),
        ctes: Vec::new(),
        in_scope: Vec::new(),
        tables: 0,
        set_aside: Vec::new(),
        finality: Vec::new(),
    };
    walk(query, &mut relations)?;
    Ok((relations.found, relations.ctes))
}

struct Relations<'a> {
    planner: &'a dyn Planner,
    /// What a table's name alone asks for.
    plain: Reading,
    found: Vec<Named>,
    ctes: Vec<CteUses>,
    /// The common table expressions at this point of the walk: each one's name as typed and as
    /// planned, and its number.
    in_scope: Vec<(String, Ident, usize)>,
    /// Those read so far by the common table expression being walked.
    tables: usize,
    /// For each query being walked, its `WITH`, which has been walked already.
    set_aside: Vec<Option<With>>,
    /// For each, what its `SETTINGS` say of `final`.
    finality: Vec<Option<bool>>,
}

impl VisitorMut for Relations<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Step {
        let finality = settings::finality(&query.settings.take().unwrap_or_default());
        step(finality.map(|is_final| self.finality.push(is_final)))?;
        let (mut with, outer) = (query.with.take(), self.in_scope.len());
        let recursive = with.as_ref().is_some_and(|with| with.recursive);
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let (typed, number) = (cte.alias.name.value.clone(), self.ctes.len());
            // DataFusion refuses a name that an outer query has too.
            if self.in_scope[..outer].iter().any(|(other, ..)| same_name(other, &typed)) {
                cte.alias.name.value = format!("{typed}#{number}");
            }
            let said = cte
                .query
                .settings
                .as_mut()
                .and_then(|all| all.pop_if(|last| syntax::is_mark(&last.key)));
            let is_materialized = said.map(|said| said.value == syntax::number(1));
            self.ctes.push(CteUses { is_materialized, ..CteUses::default() });
            let (entry, before) =
                ((typed, cte.alias.name.clone(), number), std::mem::take(&mut self.tables));
            // In `WITH t AS (SELECT * FROM t)` the inner name is still the table.
            self.in_scope.extend(recursive.then(|| entry.clone()));
            step(walk(&mut cte.query, self))?;
            self.in_scope.extend((!recursive).then_some(entry));
            self.ctes[number].tables = std::mem::replace(&mut self.tables, before);
        }
        self.set_aside.push(with);
        Step::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Step {
        self.finality.pop();
        query.with = self.set_aside.pop().flatten();
        self.in_scope.truncate(
            self.in_scope.len() - query.with.as_ref().map_or(0, |with| with.cte_tables.len()),
        );
        Step::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Step {
        step(self.note(factor))
    }
}

impl Relations<'_> {
    fn note(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, alias, args, version, with_hints, .. } = factor else {
            return Ok(());
        };
        let (table, place) = (TableName::new(name)?, Span::try_from_sqlparser_span(name.span()));
        let says_final = match &std::mem::take(with_hints)[..] {
            [] => false,
            [hint] if hint.to_string().eq_ignore_ascii_case(settings::FINAL) => true,
            _ => return not_impl_err!("a table hint is not supported"),
        };
        let is_final =
            self.finality.iter().rev().find_map(|set| *set).unwrap_or(self.plain.is_final);
        let mut reading = Reading { is_final: is_final || says_final, ..self.plain };
        let clause = match version.take() {
            None => says_final.then_some("FINAL needs a table or a view"),
            Some(TableVersion::ForSystemTimeAsOf(time)) => {
                let time = time_of(self.planner, &time.to_string());
                reading.as_of = Some(time.map_err(|cause| cause.context("FOR SYSTEM_TIME AS OF"))?);
                Some("FOR SYSTEM_TIME AS OF needs a snapshot")
            }
            Some(TableVersion::VersionAsOf(number))
                if let Ok(number) = number.to_string().parse() =>
            {
                reading.version = Some(number);
                Some("VERSION AS OF needs a table")
            }
            Some(other) => {
                return not_impl_err!(
                    "{other} is not supported; a table takes VERSION AS OF and a whole number, and a snapshot also FOR SYSTEM_TIME AS OF"
                );
            }
        };
        let cte = self.in_scope.iter().rfind(|(typed, ..)| {
            table.schema.is_none() && args.is_none() && same_name(typed, &table.table)
        });
        let is_cte = cte.is_some();
        self.tables =
            self.tables.saturating_add(cte.map_or(1, |cte| self.ctes[cte.2].tables.max(1)));
        if let Some((typed, planned, number)) = cte {
            self.ctes[*number].count += 1;
            with_hints.push(syntax::number(*number));
            if planned.value != *typed {
                *name = vec![planned.clone()].into();
                alias.get_or_insert(table_alias(table.table.as_str()));
            }
        }
        let relation = match args {
            Some(arguments) if same_name(&table.table, DIFF) && reading.as_of.is_none() => {
                let (snapshot, times) = diff_arguments(self.planner, &arguments.args)?;
                reading.diff = Some(times);
                Some(Relation::Table(snapshot, reading))
            }
            Some(arguments) => reader(&table.table, &arguments.args)?.map(Relation::Files),
            None if is_cte => None,
            None if is_path(name) => Some(Relation::Files(FileSet::new(vec![table.table.clone()]))),
            None => Some(Relation::Table(table.clone(), reading)),
        };
        if let Some(clause) = clause.filter(|_| !matches!(relation, Some(Relation::Table(..)))) {
            return plan_err!("{clause}, and {table} is not one");
        }
        let Some(relation) = relation else { return Ok(()) };

        let known = self.found.iter().position(|(_, known, _)| *known == relation);
        let short_name = match &relation {
            Relation::Table(..) if reading == self.plain => None,
            Relation::Table(..) => Some(table.table.clone()),
            Relation::Files(files) => Some(files.stem()),
        };
        let mut key: Vec<_> = table.parts().map(|part| part.to_lowercase()).collect();
        if let Some(short_name) = short_name {
            key = vec![format!(
                "{}#{}",
                short_name.to_lowercase(),
                known.unwrap_or(self.found.len())
            )];
            (*name, *args) = (ObjectName::from(vec![Ident::new(&key[0])]), None);
            alias.get_or_insert(table_alias(Ident::new(short_name)));
        }
        if self.found.iter().all(|(known, ..)| *known != key) {
            self.found.push((key, relation, place));
        }
        Ok(())
    }
}

const DIFF: &str = "snapshot_diff";

fn diff_arguments(
    planner: &dyn Planner,
    arguments: &[FunctionArg],
) -> Result<(TableName, [i64; 2])> {
    let usage = || {
        plan_err!(
            "{DIFF} takes a snapshot's name and two times, as in {DIFF}('history', DATE '2026-01-01', now())"
        )
    };
    let Some(&[name, from, to]) = crate::parse::syntax::plain_values(arguments).as_deref() else {
        return usage();
    };
    let name = match name {
        Expr::Value(text) if let Some(text) = text.value.clone().into_string() => text,
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => name.to_string(),
        _ => return usage(),
    };
    let time =
        |time: &Expr| time_of(planner, &time.to_string()).map_err(|cause| cause.context(DIFF));
    Ok((TableName::parse(&name)?, [time(from)?, time(to)?]))
}

/// Text in single quotes is a path; so, as in DuckDB, is a quoted name that ends like a data file's.
fn is_path(name: &ObjectName) -> bool {
    let [part] = &name.0[..] else { return false };
    part.as_ident().is_some_and(|ident| match ident.quote_style {
        Some('\'') => true,
        Some(_) => Format::of(&ident.value).is_some(),
        None => false,
    })
}

/// The files that a call of `read_parquet`, `read_csv` or `read_json` names; `None` for any other function.
fn reader(function: &str, arguments: &[FunctionArg]) -> Result<Option<FileSet>> {
    let Some(format) = Format::read_by(function) else { return Ok(None) };
    let mut files = FileSet { format: Some(format), ..FileSet::new(Vec::new()) };
    for argument in arguments {
        match argument {
            // Not a named argument to the parser, or `if(a = 1, ...)` would be one too.
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            })) if let Expr::Identifier(name) = &**left => {
                files.options.push((name.value.to_lowercase(), items_of(right)?));
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(paths)) if files.patterns.is_empty() => {
                files.patterns = items_of(paths)?.into_iter().map(|(_, path)| path).collect();
            }
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                files.options.push((name.value.to_lowercase(), items_of(value)?));
            }
            other => {
                return plan_err!(
                    "{function} takes a path and then name = value options, not {other}"
                );
            }
        }
    }
    if files.patterns.is_empty() {
        return plan_err!("{function} needs a path, such as {function}('folder/*')");
    }
    Ok(Some(files))
}
