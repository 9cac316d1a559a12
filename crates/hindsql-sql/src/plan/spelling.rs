//! Making identifiers match in any case.
//!
//! DataFusion matches names exactly. So within one query, all identifiers that differ only in case
//! are rewritten to one spelling, and so are the columns of its tables. Any one spelling would give
//! the right rows; the choice only decides how the result's columns are spelt. The query's own
//! output names come first, then its other aliases, then its tables' columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::Span;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{LogicalPlanBuilder, ident};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, ObjectName, ObjectNamePart,
    OneOrManyWithParens, Query, RenameSelectItem, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut,
    WildcardAdditionalOptions,
};

use super::walk::{Step, walk};
use crate::files::Mentions;
use crate::parse::syntax::{is_mark, last_name};

#[derive(Debug, Default)]
pub(super) struct Spellings {
    /// The spelling of each name in lower case; `None` if one table tells two of its spellings apart.
    chosen: HashMap<String, Option<String>>,
    /// Where each spelling stands; `None` if in several places.
    places: HashMap<String, Option<Span>>,
}

impl Spellings {
    /// Chooses the spellings for `tree`, which reads `tables`, and rewrites it with them.
    pub fn unify<'a>(
        tree: &mut impl VisitMut,
        tables: impl IntoIterator<Item = &'a Schema>,
    ) -> Result<Self> {
        let mut aliases = Vec::new();
        for_each_identifier(tree, |identifier, role| {
            if let Role::Alias { depth } = role {
                aliases.push((depth, identifier.value.clone()));
            }
        })?;
        aliases.sort_by_key(|(depth, _)| *depth);

        let mut spellings = Self::default();
        aliases.iter().for_each(|(_, alias)| spellings.offer(alias));
        let tables: Vec<_> = tables.into_iter().collect();
        tables.iter().for_each(|table| spellings.offer_fields(table.fields()));
        tables.iter().for_each(|table| spellings.offer_nested(table.fields()));
        for_each_identifier(tree, |identifier, _| {
            spellings.offer(&identifier.value);
            let chosen = spellings.of(&identifier.value);
            if chosen != identifier.value {
                identifier.value = chosen.to_owned();
            }
            if let Some(place) = Span::try_from_sqlparser_span(identifier.span) {
                let known = spellings.places.entry(identifier.value.clone()).or_insert(Some(place));
                known.take_if(|known| *known != place);
            }
        })?;
        Ok(spellings)
    }

    fn offer(&mut self, name: &str) {
        self.chosen.entry(name.to_lowercase()).or_insert_with(|| Some(name.to_owned()));
    }

    fn offer_fields(&mut self, fields: &Fields) {
        let mut own = HashSet::new();
        for field in fields {
            self.offer(field.name());
            if !own.insert(field.name().to_lowercase()) {
                self.chosen.insert(field.name().to_lowercase(), None);
            }
        }
    }

    fn offer_nested(&mut self, fields: &Fields) {
        for field in fields {
            let mut data_type = field.data_type();
            while let DataType::List(item) | DataType::LargeList(item) = data_type {
                data_type = item.data_type();
            }
            if let DataType::Struct(inner) = data_type {
                self.offer_fields(inner);
                self.offer_nested(inner);
            }
        }
    }

    pub fn of<'a>(&'a self, name: &'a str) -> &'a str {
        self.chosen.get(&name.to_lowercase()).and_then(Option::as_deref).unwrap_or(name)
    }

    /// Where the query says `name`, if it does so just once.
    pub fn only_place(&self, name: &str) -> Option<Span> {
        *self.places.get(name)?
    }

    /// `table` with its columns spelt as the query now spells them.
    pub fn respell_columns(&self, table: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
        let schema = table.schema();
        let names = || schema.fields().iter().map(|field| field.name());
        if names().all(|name| self.of(name) == name) {
            return Ok(table);
        }
        let rows = LogicalPlanBuilder::scan("stored", provider_as_source(table), None)?;
        let respelt = rows.project(names().map(|name| ident(name).alias(self.of(name))))?;
        Ok(Arc::new(ViewTable::new(respelt.build()?, None)))
    }
}

/// What `tree` might use of any table.
pub(super) fn mentions(tree: &mut impl VisitMut) -> Result<Mentions> {
    let mut mentions = Mentions::default();
    for_each_identifier(tree, |identifier, role| {
        mentions.takes_all |= matches!(role, Role::Unnamed)
            || is_mark(identifier) && identifier.value.starts_with('#');
        mentions.names.insert(identifier.value.to_lowercase());
    })?;
    Ok(mentions)
}

#[derive(Clone, Copy)]
enum Role {
    /// It stands for columns that are used without being named, as by `*`.
    Unnamed,
    /// It names a column that a query returns, this many queries down.
    Alias {
        depth: usize,
    },
    Other,
}

fn for_each_identifier(
    tree: &mut impl VisitMut,
    mut visit: impl FnMut(&mut Ident, Role),
) -> Result<()> {
    walk(tree, &mut Identifiers { visit: &mut visit, depth: 0 })
}

/// sqlparser's visitor has no hook for identifiers, so this one knows where they are.
struct Identifiers<'a> {
    visit: &'a mut dyn FnMut(&mut Ident, Role),
    depth: usize,
}

impl Identifiers<'_> {
    fn other(&mut self, identifier: &mut Ident) {
        (self.visit)(identifier, Role::Other);
    }

    fn unnamed(&mut self) {
        (self.visit)(&mut Ident::new("*"), Role::Unnamed);
    }

    fn object(&mut self, name: &mut ObjectName) {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(identifier) = part {
                self.other(identifier);
            }
        }
    }

    fn table_alias(&mut self, alias: &mut TableAlias) {
        self.other(&mut alias.name);
        for column in &mut alias.columns {
            self.unnamed();
            (self.visit)(&mut column.name, Role::Alias { depth: self.depth + 1 });
        }
    }

    fn wildcard(&mut self, options: &mut WildcardAdditionalOptions) {
        self.unnamed();
        match &mut options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => self.object(name),
            Some(ExcludeSelectItem::Multiple(names)) => {
                names.iter_mut().for_each(|name| self.object(name))
            }
            None => {}
        }
        if let Some(except) = &mut options.opt_except {
            self.other(&mut except.first_element);
            except.additional_elements.iter_mut().for_each(|name| self.other(name));
        }
        for replacement in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
            self.other(&mut replacement.column_name);
        }
        let renamed = match &mut options.opt_rename {
            Some(RenameSelectItem::Single(one)) => std::slice::from_mut(one),
            Some(RenameSelectItem::Multiple(several)) => several,
            None => &mut [],
        };
        renamed
            .iter_mut()
            .for_each(|each| (self.visit)(&mut each.alias, Role::Alias { depth: self.depth }));
    }

    fn joins(&mut self, table: &mut TableWithJoins) {
        for join in &mut table.joins {
            match super::scopes::constraint(&mut join.join_operator) {
                Some((JoinConstraint::Using(columns), _)) => {
                    columns.iter_mut().for_each(|column| self.object(column))
                }
                Some((JoinConstraint::Natural, _)) => self.unnamed(),
                _ => {}
            }
        }
    }
}

impl VisitorMut for Identifiers<'_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Step {
        self.depth += 1;
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.table_alias(&mut cte.alias);
        }
        Step::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> Step {
        self.depth -= 1;
        Step::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Step {
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    (self.visit)(alias, Role::Alias { depth: self.depth })
                }
                SelectItem::Wildcard(options) => self.wildcard(options),
                SelectItem::QualifiedWildcard(qualifier, options) => {
                    if let SelectItemQualifiedWildcardKind::ObjectName(name) = qualifier {
                        self.object(name);
                    }
                    self.wildcard(options);
                }
                SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAliases { .. } => {}
            }
        }
        select.from.iter_mut().for_each(|table| self.joins(table));
        Step::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> Step {
        self.object(name);
        Step::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Step {
        use TableFactor::*;
        if let NestedJoin { table_with_joins, .. } = factor {
            self.joins(table_with_joins);
        }
        if let Table { alias: Some(alias), .. }
        | Derived { alias: Some(alias), .. }
        | Function { alias: Some(alias), .. }
        | UNNEST { alias: Some(alias), .. }
        | NestedJoin { alias: Some(alias), .. } = factor
        {
            self.table_alias(alias);
        }
        Step::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> Step {
        match expression {
            Expr::Identifier(name) => self.other(name),
            Expr::CompoundIdentifier(names) => names.iter_mut().for_each(|name| self.other(name)),
            Expr::QualifiedWildcard(name, _) => self.object(name),
            Expr::Dictionary(fields) => fields
                .iter_mut()
                .for_each(|field| (self.visit)(&mut field.key, Role::Alias { depth: usize::MAX })),
            Expr::Lambda(lambda) => match &mut lambda.params {
                OneOrManyWithParens::One(parameter) => self.other(&mut parameter.name),
                OneOrManyWithParens::Many(parameters) => {
                    parameters.iter_mut().for_each(|p| self.other(&mut p.name))
                }
            },
            Expr::Function(call) if last_name(&call.name) == "columns" => self.unnamed(),
            _ => {}
        }
        Step::Continue(())
    }
}
