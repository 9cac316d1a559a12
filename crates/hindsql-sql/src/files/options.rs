//! The named options of a reader, or of `COPY`. Each must be taken by something, or it is refused.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator};
use hindsql_store::suggest;

use crate::parse::syntax::{arguments_of, last_name, plain_values};
use crate::plan::type_named;
use crate::settings::text_of;

/// An option's value: one item, a list of them, or pairs of a name and an item.
pub(crate) type Items = Vec<(Option<String>, String)>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Options {
    owner: String,
    given: Vec<(String, Items)>,
    known: Vec<&'static str>,
}

pub(crate) fn items_of(value: &Expr) -> Result<Items> {
    let all =
        |values: Vec<&Expr>| values.into_iter().map(|value| Ok((None, text_of(value)?))).collect();
    match value {
        Expr::Nested(inner) => items_of(inner),
        Expr::Tuple(values) => all(values.iter().collect()),
        Expr::Array(list) => all(list.elem.iter().collect()),
        Expr::Function(list) if last_name(&list.name) == "make_array" => {
            all(plain_values(arguments_of(list)).unwrap_or_default())
        }
        Expr::Dictionary(pairs) => pairs
            .iter()
            .map(|pair| Ok((Some(pair.key.value.clone()), text_of(&pair.value)?)))
            .collect(),
        Expr::UnaryOp { op: UnaryOperator::Minus, .. } => Ok(vec![(None, value.to_string())]),
        other => all(vec![other]),
    }
}

impl Options {
    pub fn new(owner: impl Into<String>, given: Vec<(String, Items)>) -> Self {
        Self { owner: owner.into(), given, known: Vec::new() }
    }

    /// The option with any of these names, the first of which is its usual one.
    fn items(&mut self, names: &[&'static str]) -> Result<Option<Items>> {
        self.known.push(names[0]);
        let mut found =
            self.given.extract_if(.., |(name, _)| names.contains(&name.to_lowercase().as_str()));
        match (found.next(), found.next()) {
            (_, Some((name, _))) => plan_err!("the option {name} is given twice"),
            (only, None) => Ok(only.map(|(_, items)| items)),
        }
    }

    pub fn list(&mut self, names: &[&'static str]) -> Result<Option<Vec<String>>> {
        match self.items(names)? {
            Some(items) if items.iter().any(|(key, _)| key.is_some()) => {
                plan_err!("{} takes no pairs", names[0])
            }
            items => Ok(items.map(|items| items.into_iter().map(|(_, value)| value).collect())),
        }
    }

    pub fn text(&mut self, names: &[&'static str]) -> Result<Option<String>> {
        match self.list(names)? {
            Some(values) if values.len() != 1 => plan_err!("{} takes one value", names[0]),
            values => Ok(values.and_then(|mut values| values.pop())),
        }
    }

    pub fn parsed<T>(
        &mut self,
        names: &[&'static str],
        takes: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |value: String| {
            parse(&value)
                .ok_or_else(|| plan_datafusion_err!("{} takes {takes}, not '{value}'", names[0]))
        };
        self.text(names)?.map(parse).transpose()
    }

    pub fn flag(&mut self, names: &[&'static str]) -> Result<Option<bool>> {
        self.text(names)?.map(|value| crate::flag(names[0], &value)).transpose()
    }

    /// One ASCII character, or with `''` none.
    pub fn character(&mut self, names: &[&'static str]) -> Result<Option<Option<u8>>> {
        self.parsed(names, "one ASCII character", |value| match value.as_bytes() {
            [] => Some(None),
            br"\t" => Some(Some(b'\t')),
            [single] if !b"\r\n".contains(single) => Some(Some(*single)),
            _ => None,
        })
    }

    pub fn delimiter(&mut self) -> Result<Option<u8>> {
        match self.character(&["delim", "sep", "delimiter"])? {
            Some(None | Some(b'"')) => {
                plan_err!("the delimiter must be one ASCII character, and not a quote")
            }
            given => Ok(given.flatten()),
        }
    }

    /// Types by column name or, in a list, by position.
    pub fn types(&mut self, names: &[&'static str]) -> Result<Vec<(Option<String>, DataType)>> {
        self.items(names)?
            .into_iter()
            .flatten()
            .map(|(column, name)| Ok((column, type_named(&name)?)))
            .collect()
    }

    /// Accepts options that cannot change an answer.
    pub fn hints(&mut self, names: &[&str]) {
        self.given.retain(|(name, _)| !names.contains(&name.to_lowercase().as_str()));
    }

    pub fn finish(&self) -> Result<()> {
        match self.given.first() {
            Some((name, _)) => plan_err!(
                "{} has no option {name}; {}",
                self.owner,
                suggest(name, self.known.iter().copied().filter(|known| !known.starts_with('#')))
            ),
            None => Ok(()),
        }
    }
}
