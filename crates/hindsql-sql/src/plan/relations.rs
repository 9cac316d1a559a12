//! Finding the tables and files that a query reads.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, TableAlias,
    TableFactor, TableVersion, VisitorMut, With,
};
use hindsql_snapshot::time_of;
use hindsql_store::{Planner, same_name};

use super::walk::{Step, step, walk};
use crate::files::{FileSet, Format};
use crate::{TableName, settings};

/// Which rows of a table a query asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    /// Those that a snapshot held at this time, in microseconds since 1970.
    pub as_of: Option<i64>,
    /// Those that the table had after this commit.
    pub version: Option<u64>,
    /// False for all that a replacing table stores, superseded rows and tombstones too.
    pub is_final: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Relation {
    Table(TableName, Reading),
    Files(FileSet),
}

/// Each relation once, with its name in the tree in lower case. Those that are more than a plain
/// name (files, past states) are given one, and an alias.
pub(super) fn collect(
    query: &mut Box<Query>,
    planner: &dyn Planner,
    is_final: bool,
) -> Result<Vec<(Vec<String>, Relation)>> {
    let plain = Reading { as_of: None, version: None, is_final };
    let mut relations = Relations {
        planner,
        plain,
        found: Vec::new(),
        ctes: Vec::new(),
        set_aside: Vec::new(),
        finality: Vec::new(),
    };
    walk(query, &mut relations)?;
    Ok(relations.found)
}

struct Relations<'a> {
    planner: &'a dyn Planner,
    /// What a table's name alone asks for.
    plain: Reading,
    found: Vec<(Vec<String>, Relation)>,
    /// The names that stand for a common table expression at this point of the walk.
    ctes: Vec<String>,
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
        let mut with = query.with.take();
        let recursive = with.as_ref().is_some_and(|with| with.recursive);
        // In `WITH t AS (SELECT * FROM t)` the inner name is still the table.
        for cte in with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.ctes.extend(recursive.then(|| cte.alias.name.value.clone()));
            step(walk(&mut cte.query, self))?;
            self.ctes.extend((!recursive).then(|| cte.alias.name.value.clone()));
        }
        self.set_aside.push(with);
        Step::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Step {
        self.finality.pop();
        query.with = self.set_aside.pop().flatten();
        self.ctes.truncate(
            self.ctes.len() - query.with.as_ref().map_or(0, |with| with.cte_tables.len()),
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
        let table = TableName::new(name)?;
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
        let is_cte =
            table.schema.is_none() && self.ctes.iter().any(|cte| same_name(cte, &table.table));
        let relation = match args {
            Some(arguments) => reader(&table.table, &arguments.args)?.map(Relation::Files),
            None if is_cte => None,
            None if is_path(name) => Some(Relation::Files(FileSet::new(vec![table.table.clone()]))),
            None => Some(Relation::Table(table.clone(), reading)),
        };
        if let Some(clause) = clause.filter(|_| !matches!(relation, Some(Relation::Table(..)))) {
            return plan_err!("{clause}, and {table} is not one");
        }
        let Some(relation) = relation else { return Ok(()) };

        let known = self.found.iter().position(|(_, known)| *known == relation);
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
            alias.get_or_insert(table_alias(short_name));
        }
        if self.found.iter().all(|(known, _)| *known != key) {
            self.found.push((key, relation));
        }
        Ok(())
    }
}

pub(super) fn table_alias(name: String) -> TableAlias {
    TableAlias { explicit: true, name: Ident::new(name), columns: Vec::new(), at: None }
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

/// The files that a call of `read_parquet` or `read_csv` names; `None` for any other function.
fn reader(function: &str, arguments: &[FunctionArg]) -> Result<Option<FileSet>> {
    let format = match function.to_lowercase().as_str() {
        "read_parquet" => Format::Parquet,
        "read_csv" | "read_csv_auto" => Format::Csv,
        _ => return Ok(None),
    };
    let text = |value: &Expr| match value {
        Expr::Value(literal) => {
            Ok(literal.value.clone().into_string().unwrap_or_else(|| literal.to_string()))
        }
        other => plan_err!("{function} takes plain values, not {other}"),
    };
    let mut files = FileSet { format: Some(format), ..FileSet::new(Vec::new()) };
    for argument in arguments {
        match argument {
            // Not a named argument to the parser, or `if(a = 1, ...)` would be one too.
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            })) if let Expr::Identifier(name) = &**left => {
                files.options.push((name.value.to_lowercase(), text(right)?));
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(paths)) if files.patterns.is_empty() => {
                let paths = if let Expr::Array(list) = paths {
                    &list.elem[..]
                } else {
                    std::slice::from_ref(paths)
                };
                files.patterns = paths.iter().map(text).collect::<Result<_>>()?;
            }
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
                files.options.push((name.value.to_lowercase(), text(value)?));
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
