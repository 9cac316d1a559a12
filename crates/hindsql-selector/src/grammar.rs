//! The selector language.
//!
//! A term is `[@][n+][method:]value[+n]`. On a command line a space is a union, and a comma, which
//! binds tighter, an intersection: `a b,c` is `a` or else both `b` and `c`. `selectors.yml` spells
//! the same operations out, and can nest them.

use serde_json::Value;

use crate::error::look_up;
use crate::{Error, IndirectSelection, Result};

/// The most terms in one flag or one `selectors.yml`.
pub(crate) const MAX_TERMS: usize = 50_000;
/// The most bytes in one term.
const MAX_LENGTH: usize = 4096;

/// How a term finds its nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Access,
    Config,
    Exposure,
    File,
    Fqn,
    Group,
    Metric,
    Package,
    Path,
    ResourceType,
    Result,
    SavedQuery,
    Selector,
    SemanticModel,
    Source,
    SourceStatus,
    State,
    Tag,
    TestName,
    TestType,
    UnitTest,
    Version,
}

const METHODS: [(&str, Method); 22] = [
    ("access", Method::Access),
    ("config", Method::Config),
    ("exposure", Method::Exposure),
    ("file", Method::File),
    ("fqn", Method::Fqn),
    ("group", Method::Group),
    ("metric", Method::Metric),
    ("package", Method::Package),
    ("path", Method::Path),
    ("resource_type", Method::ResourceType),
    ("result", Method::Result),
    ("saved_query", Method::SavedQuery),
    ("selector", Method::Selector),
    ("semantic_model", Method::SemanticModel),
    ("source", Method::Source),
    ("source_status", Method::SourceStatus),
    ("state", Method::State),
    ("tag", Method::Tag),
    ("test_name", Method::TestName),
    ("test_type", Method::TestType),
    ("unit_test", Method::UnitTest),
    ("version", Method::Version),
];

/// The graph operators of a term. A depth of `usize::MAX` is no limit.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reach {
    /// `@`: the descendants, and the ancestors of all those.
    pub(crate) family: bool,
    pub(crate) parents: Option<usize>,
    pub(crate) children: Option<usize>,
}

#[derive(Debug, Clone)]
pub(crate) struct Term {
    /// As it would be typed.
    pub(crate) text: String,
    pub(crate) method: Method,
    /// The method with its arguments, such as `config.meta.owner`.
    pub(crate) method_name: String,
    pub(crate) value: String,
    /// The value, where YAML gave something other than text.
    pub(crate) typed: Option<Value>,
    pub(crate) reach: Reach,
    /// Overrides the request's.
    pub(crate) indirect: Option<IndirectSelection>,
}

/// A term, or a set operation on several.
#[derive(Debug, Clone)]
pub(crate) enum Expr {
    Term(Term),
    Union(Vec<Expr>),
    Intersection(Vec<Expr>),
    Difference(Box<Expr>, Box<Expr>),
}

impl Term {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        check_length(text)?;
        let mut rest = text.strip_prefix('@').unwrap_or(text);
        let mut reach = Reach { family: rest.len() < text.len(), ..Reach::default() };
        if let Some((digits, tail)) = rest.split_once('+')
            && let Some(depth) = depth(digits)
        {
            (reach.parents, rest) = (Some(depth), tail);
        }
        if let Some((head, digits)) = rest.rsplit_once('+')
            && let Some(depth) = depth(digits)
        {
            (reach.children, rest) = (Some(depth), head);
        }
        let is_method = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '.')
        };
        let term = match rest.split_once(':') {
            Some((method, value)) if is_method(method) => Self::new(Some(method), value, reach),
            _ => Self::new(None, rest, reach),
        };
        term.map_err(|error| error.within(format_args!("in '{text}'")))
    }

    pub(crate) fn new(method: Option<&str>, value: &str, reach: Reach) -> Result<Self> {
        check_length(value)?;
        if reach.family && reach.children.is_some() {
            return Err(Error::new("'@' already selects the children, so it takes no '+' after"));
        }
        let method_name = method.unwrap_or_else(|| implied_method(value));
        check_length(method_name)?;
        let word = method_name.split('.').next().unwrap_or_default();
        let limit = |depth| if depth == usize::MAX { String::new() } else { format!("{depth}") };
        let text = [
            if reach.family { "@" } else { "" },
            &reach.parents.map(|depth| limit(depth) + "+").unwrap_or_default(),
            &method.map(|method| format!("{method}:")).unwrap_or_default(),
            value,
            &reach.children.map(|depth| format!("+{}", limit(depth))).unwrap_or_default(),
        ];
        Ok(Self {
            text: text.concat(),
            method: look_up("method", word, &METHODS)?,
            method_name: method_name.to_owned(),
            value: value.to_owned(),
            typed: None,
            reach,
            indirect: None,
        })
    }
}

/// The values of `--select` or `--exclude`, as a union of intersections.
pub(crate) fn parse_flag(values: &[String]) -> Result<Vec<Vec<Term>>> {
    let words = || values.iter().flat_map(|value| value.split_whitespace());
    if words().flat_map(|word| word.split(',')).nth(MAX_TERMS).is_some() {
        return Err(too_many_terms());
    }
    words().map(|word| word.split(',').map(Term::parse).collect()).collect()
}

pub(crate) fn too_many_terms() -> Error {
    Error::new(format!("more than {MAX_TERMS} selection terms; use a tag, a path or a wildcard"))
}

fn check_length(text: &str) -> Result<()> {
    if text.len() <= MAX_LENGTH {
        return Ok(());
    }
    let start: String = text.chars().take(40).collect();
    Err(Error::new(format!("the term '{start}...' is longer than {MAX_LENGTH} bytes")))
}

/// The depth beside a `+`, if that is only digits. None at all is no limit.
fn depth(digits: &str) -> Option<usize> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().unwrap_or(usize::MAX))
}

fn implied_method(value: &str) -> &'static str {
    let lower = value.to_lowercase();
    if value.contains(std::path::is_separator) {
        "path"
    } else if [".sql", ".py", ".csv"].iter().any(|suffix| lower.ends_with(suffix)) {
        "file"
    } else {
        "fqn"
    }
}
