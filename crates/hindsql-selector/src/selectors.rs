//! `selectors.yml`: selections with names.
//!
//! A definition is a term as text, `{method: value}`, the long form with `method` and `value`, or a
//! `union` or `intersection` of definitions. One inherits from another by the `selector` method,
//! which is resolved only when it is used: as in dbt, a cycle fails just the selectors that reach it.

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::grammar::{Expr, MAX_TERMS, Reach, Term, too_many_terms};
use crate::values::{field, plain, truthy};
use crate::{Error, Fields, Result};

/// The deepest that one definition may nest.
const MAX_NESTING: usize = 32;

/// A project's named selectors.
#[derive(Debug, Clone, Default)]
pub struct Selectors {
    pub(crate) definitions: IndexMap<String, Expr>,
    default: Option<String>,
    section: Fields,
}

impl Selectors {
    /// Reads the whole of `selectors.yml`, with its Jinja already rendered.
    ///
    /// # Errors
    ///
    /// If a definition is malformed or too large, or two selectors are the default.
    pub fn parse(file: &Value) -> Result<Self> {
        let mut selectors = Self::default();
        if !truthy(file) {
            return Ok(selectors);
        }
        let entries = file["selectors"].as_array();
        let entries = entries.ok_or_else(|| Error::new("expected a list under 'selectors'"))?;
        let mut parser = Parser { terms: 0 };
        for (at, entry) in entries.iter().enumerate() {
            let (Some(fields), Some(name)) = (entry.as_object(), entry["name"].as_str()) else {
                return Err(Error::new(format!("selector number {} has no 'name'", at + 1)));
            };
            let added = selectors.add(name, fields, &mut parser);
            added.map_err(|error| error.within(format_args!("selector '{name}'")))?;
        }
        Ok(selectors)
    }

    /// The name of the one with `default: true`, which applies when a request selects nothing itself.
    pub(crate) fn default_name(&self) -> Option<&str> {
        self.default.as_deref()
    }

    /// The `selectors` section of `manifest.json`.
    pub fn to_manifest(&self) -> Fields {
        self.section.clone()
    }

    fn add(&mut self, name: &str, entry: &Fields, parser: &mut Parser) -> Result<()> {
        const KEYS: [&str; 4] = ["name", "definition", "description", "default"];
        if let Some(key) = entry.keys().find(|key| !KEYS.contains(&key.as_str())) {
            return Err(Error::unknown("key", key, KEYS));
        }
        let definition = entry.get("definition").ok_or_else(|| Error::new("no 'definition'"))?;
        if let Some(fields) = definition.as_object()
            && fields.len() > 1
            && let Some(operator) = operator(fields)
        {
            return Err(Error::new(format!("'{operator}' must be the only key of a definition")));
        }
        self.definitions.insert(name.to_owned(), parser.definition(definition, 0)?);

        let default = field(entry, "default");
        match plain(default).map(|word| word.to_lowercase()).as_deref() {
            Some("true") => {
                if let Some(other) = self.default.replace(name.to_owned()) {
                    return Err(Error::new(format!("'{other}' is already the default")));
                }
            }
            Some("false") => {}
            None if default.is_null() => {}
            _ => return Err(Error::new("'default' must be true or false")),
        }
        let mut entry = entry.clone();
        entry.insert("definition".into(), long_form(definition));
        self.section.insert(name.to_owned(), entry.into());
        Ok(())
    }
}

fn operator(fields: &Fields) -> Option<&'static str> {
    ["union", "intersection"].into_iter().find(|key| fields.contains_key(*key))
}

struct Parser {
    terms: usize,
}

impl Parser {
    fn definition(&mut self, definition: &Value, depth: usize) -> Result<Expr> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(too_many_terms());
        }
        if depth > MAX_NESTING {
            return Err(Error::new(format!("it nests more than {MAX_NESTING} deep")));
        }
        let fields = match definition {
            Value::String(text) => return Ok(Expr::Term(Term::parse(text)?)),
            Value::Object(fields) => fields,
            _ => return Err(Error::new("a definition must be text or a mapping")),
        };
        let Some(operator) = operator(fields) else {
            let term = Expr::Term(term(fields)?);
            return Ok(without(term, self.exclusion(fields, depth)?));
        };
        let (mut parts, mut excluded) = (Vec::new(), None);
        for item in list(fields, operator)? {
            // dbt reads nothing else of an item that has an `exclude`.
            match item.as_object().filter(|item| item.contains_key("exclude")) {
                Some(_) if excluded.is_some() => {
                    return Err(Error::new(format!("one '{operator}' takes only one 'exclude'")));
                }
                Some(item) => excluded = self.exclusion(item, depth)?,
                None => parts.push(self.definition(item, depth + 1)?),
            }
        }
        let combine = if operator == "union" { Expr::Union } else { Expr::Intersection };
        Ok(without(combine(parts), excluded))
    }

    fn exclusion(&mut self, fields: &Fields, depth: usize) -> Result<Option<Expr>> {
        if !fields.contains_key("exclude") {
            return Ok(None);
        }
        let parts = list(fields, "exclude")?.iter().map(|item| self.definition(item, depth + 1));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok((!parts.is_empty()).then_some(Expr::Union(parts)))
    }
}

fn without(included: Expr, excluded: Option<Expr>) -> Expr {
    match excluded {
        Some(excluded) => Expr::Difference(Box::new(included), Box::new(excluded)),
        None => included,
    }
}

fn list<'v>(fields: &'v Fields, key: &str) -> Result<&'v Vec<Value>> {
    field(fields, key).as_array().ok_or_else(|| Error::new(format!("'{key}' must be a list")))
}

fn term(fields: &Fields) -> Result<Term> {
    let (method, value, reach) = match (fields.iter().next(), fields.get("method")) {
        (Some((key, _)), _) if fields.len() == 1 && key == "exclude" => {
            return Err(Error::new("'exclude' belongs in a 'union' or an 'intersection'"));
        }
        (Some((method, value)), _) if fields.len() == 1 => {
            (Some(method.as_str()), value, Reach::default())
        }
        (_, Some(method)) if fields.contains_key("value") => {
            let reach = Reach {
                family: truthy(field(fields, "childrens_parents")),
                parents: depth(fields, "parents")?,
                children: depth(fields, "children")?,
            };
            (method.as_str(), field(fields, "value"), reach)
        }
        _ => return Err(Error::new("expected one key, or both 'method' and 'value'")),
    };
    let text = plain(value);
    let text = text.ok_or_else(|| Error::new("a value must be text, a number or a boolean"))?;
    let mut term = Term::new(method, &text, reach)?;
    term.typed = (!value.is_string()).then(|| value.clone());
    term.indirect =
        plain(field(fields, "indirect_selection")).map(|mode| mode.parse()).transpose()?;
    Ok(term)
}

/// How far a term reaches in one direction. To dbt the number 0 is no limit, and the text "0" is 0.
fn depth(fields: &Fields, direction: &str) -> Result<Option<usize>> {
    let key = format!("{direction}_depth");
    let limit = field(fields, &key);
    let depth = match plain(limit).and_then(|text| text.trim().parse::<i64>().ok()) {
        _ if !truthy(limit) => usize::MAX,
        Some(depth) => usize::try_from(depth).unwrap_or(0),
        None => return Err(Error::new(format!("'{key}' must be a whole number"))),
    };
    Ok(truthy(field(fields, direction)).then_some(depth))
}

/// A definition that has been parsed, with its short forms spelled out.
fn long_form(definition: &Value) -> Value {
    if let Some(Ok(term)) = definition.as_str().map(Term::parse) {
        let mut fields = Fields::new();
        fields.insert("method".into(), term.method_name.into());
        fields.insert("value".into(), term.value.into());
        if term.reach.family {
            fields.insert("childrens_parents".into(), true.into());
        }
        for (key, depth) in [("parents", term.reach.parents), ("children", term.reach.children)] {
            fields.extend(depth.map(|_| (key.to_owned(), true.into())));
            let limit = depth.filter(|depth| *depth != usize::MAX);
            fields.extend(limit.map(|depth| (format!("{key}_depth"), depth.to_string().into())));
        }
        return fields.into();
    }
    let Some(fields) = definition.as_object() else { return definition.clone() };
    match fields.iter().next() {
        Some((key, Value::Array(items))) if fields.len() == 1 => {
            json!({ key: items.iter().map(long_form).collect::<Value>() })
        }
        Some((method, value)) if fields.len() == 1 => json!({ "method": method, "value": value }),
        _ => definition.clone(),
    }
}
