//! Names and text as SQL.

use hindsql::TableName;
pub(crate) use hindsql::{quoted_name as quoted, quoted_text as literal};
use hindsql_selector::Node;

pub(crate) fn joined<T>(items: impl IntoIterator<Item = T>, each: impl Fn(T) -> String) -> String {
    items.into_iter().map(each).collect::<Vec<_>>().join(", ")
}

/// Where a node's relation is, by its manifest.
pub(crate) fn name_of(node: &Node) -> TableName {
    let part = |name| node.text(name).filter(|part| !part.is_empty()).map(str::to_owned);
    let table = part("alias").or_else(|| part("identifier")).unwrap_or_else(|| node.name.clone());
    TableName { database: part("database"), schema: part("schema"), table }
}

/// The same for names that differ only in case.
pub(crate) fn identity(name: &TableName) -> String {
    name.to_sql().to_lowercase()
}

/// `query`, fit to stand inside another statement.
pub(crate) fn without_end(query: &str) -> &str {
    query.trim_end().trim_end_matches(';')
}

/// `query` with `tables`, each `name as (...)`, before any of its own.
pub(crate) fn with_tables(query: &str, tables: &[&str]) -> String {
    if tables.is_empty() {
        return query.to_owned();
    }
    let tables = tables.join(", ");
    match after_word(query, "with") {
        Some(rest) => {
            let rest = after_word(rest, "recursive").unwrap_or(rest);
            format!("{} {tables},{rest}", &query[..query.len() - rest.len()])
        }
        None => format!("with {tables} {query}"),
    }
}

/// What follows `word`, if that comes first but for comments.
fn after_word<'a>(mut sql: &'a str, word: &str) -> Option<&'a str> {
    loop {
        sql = sql.trim_start();
        sql = match (sql.strip_prefix("--"), sql.strip_prefix("/*")) {
            (Some(comment), _) => comment.split_once('\n')?.1,
            (_, Some(comment)) => comment.split_once("*/")?.1,
            _ => break,
        };
    }
    let (first, rest) = sql.split_at_checked(word.len())?;
    let goes_on = rest.starts_with(|next: char| next.is_alphanumeric() || next == '_');
    (first.eq_ignore_ascii_case(word) && !goes_on).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::with_tables;

    #[test]
    fn tables_join_a_query_s_own() {
        for (query, expected) in [
            ("select 1", "with a as (x) select 1"),
            ("-- with\nWITH b as (y) from b", "-- with\nWITH a as (x), b as (y) from b"),
            ("/* c */ with recursive b as (y)", "/* c */ with recursive a as (x), b as (y)"),
            ("with recursive_b as (y)", "with a as (x), recursive_b as (y)"),
        ] {
            assert_eq!(with_tables(query, &["a as (x)"]), expected);
        }
    }
}
