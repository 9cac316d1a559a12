//! What the line editor asks of us: whether a statement is finished, and how a word could end.

use std::collections::BTreeSet;

use hindsql::Statement;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

const KEYWORDS: &str = "ALTER AND ASOF BETWEEN CASE COPY CREATE CROSS DELETE DESCRIBE DISTINCT DROP \
    ELSE EXCEPT EXCLUDE EXISTS EXPLAIN FILTER FROM FULL GROUP HAVING HISTORY INSERT INTERSECT INTERVAL INTO \
    JOIN LEFT LIKE LIMIT MERGE NULL OPTIMIZE ORDER OVER PARTITION PIVOT QUALIFY REFRESH REPLACE RESTORE SELECT \
    SHOW SNAPSHOT SUMMARIZE TABLE TABLES THEN TRUNCATE UNION UNPIVOT UPDATE USING VACUUM VALUES VIEW WHEN WHERE WITH";

/// Lists the tables, each with its columns. It is asked each time, so that it is never stale.
type Tables = Box<dyn Fn() -> Vec<(String, Vec<String>)>>;

pub(super) struct Assistant {
    pub tables: Tables,
    pub functions: Vec<String>,
    pub files: FilenameCompleter,
}

fn is_name_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn as_typed(name: &str) -> String {
    match name.chars().all(is_name_part) && !name.starts_with(|first: char| first.is_ascii_digit())
    {
        true => name.to_owned(),
        false => hindsql::quoted_name(name),
    }
}

impl Assistant {
    /// The words that could stand after `before`, the likeliest kind first.
    fn choices(&self, before: &str, line: &str) -> [Vec<String>; 2] {
        let words = |text: &str| {
            text.split(|each| !is_name_part(each))
                .filter(|word| !word.is_empty())
                .map(str::to_lowercase)
                .collect::<Vec<_>>()
        };
        let (tables, named) = ((self.tables)(), words(line));
        let names = || tables.iter().map(|(name, _)| as_typed(name));
        let wants_table = [
            "from",
            "join",
            "into",
            "table",
            "update",
            "describe",
            "summarize",
            "snapshot",
            "view",
        ];
        if words(before).last().is_some_and(|last| wants_table.contains(&last.as_str())) {
            return [names().collect(), Vec::new()];
        }
        let is_named = |table: &&(String, _)| named.contains(&table.0.to_lowercase());
        let any_is_named = tables.iter().any(|table| is_named(&table));
        let columns = tables
            .iter()
            .filter(|table| !any_is_named || is_named(table))
            .flat_map(|(_, columns)| columns);
        let own = columns.map(|name| as_typed(name)).chain(names()).collect();
        let is_lower =
            line.chars().find(|each| each.is_alphabetic()).is_some_and(char::is_lowercase);
        let keywords = KEYWORDS
            .split(' ')
            .map(|word| if is_lower { word.to_lowercase() } else { word.to_owned() });
        [
            own,
            keywords
                .chain(self.functions.iter().cloned())
                .filter(|_| !before.ends_with('.'))
                .collect(),
        ]
    }
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        if line[..cursor].matches('\'').count() % 2 == 1 {
            return self.files.complete_path(line, cursor);
        }
        let quote =
            line[..cursor].rfind('"').filter(|_| line[..cursor].matches('"').count() % 2 == 1);
        let start = quote.unwrap_or(line[..cursor].trim_end_matches(is_name_part).len());
        let typed = line[start..cursor].trim_start_matches('"').to_lowercase();
        let fitting = |words: Vec<String>| {
            words
                .into_iter()
                .filter(|word| word.trim_start_matches('"').to_lowercase().starts_with(&typed))
                .collect::<BTreeSet<_>>()
        };
        let words = self
            .choices(&line[..start], line)
            .into_iter()
            .map(fitting)
            .find(|words| !words.is_empty());
        Ok((
            start,
            words
                .into_iter()
                .flatten()
                .map(|word| Pair { display: word.clone(), replacement: word })
                .collect(),
        ))
    }
}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let typed = context.input().trim();
        let is_done =
            typed.starts_with('.') || super::is_farewell(typed) || Statement::is_complete(typed);
        Ok(if is_done { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Assistant {
    type Hint = String;
}

impl Highlighter for Assistant {}

impl Helper for Assistant {}
