//! From text to [`Statement`]s. sqlparser reads queries, expressions and types; the statements
//! around them are read here, so that nothing is accepted that is not carried out.

mod changes;
mod definitions;
mod dialect;
mod duckdb_forms;
mod files;
mod limits;
mod parameters;
mod snapshots;
mod statement;
mod steps;
pub(crate) mod syntax;
mod tables;
mod tokens;
mod types;
mod upkeep;

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, Query, Setting};
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};
use dialect::Hindsql;
pub(crate) use files::describe_target;
use hindsql_store::suggest;
pub use parameters::{parameter_count, with_parameters};
pub use statement::{
    Alteration, ColumnDefinition, Engine, Existing, Insert, Merge, ObjectKind, Placement,
    SourceQuery, Statement, TableDefinition, TableName, Target,
};
pub(crate) use statement::{Assigned, MergeAction, MergeCase, MergeClause};
pub use types::is_zero;
pub(crate) use types::{TypeNames, ZERO, timestamp};

use crate::settings;

const FIRST_WORDS: [&str; 31] = [
    "SELECT",
    "WITH",
    "FROM",
    "VALUES",
    "CREATE",
    "REFRESH",
    "ALTER",
    "DROP",
    "INSERT",
    "UPDATE",
    "DELETE",
    "MERGE",
    "TRUNCATE",
    "RENAME",
    "OPTIMIZE",
    "RESTORE",
    "VACUUM",
    "CHECK",
    "ATTACH",
    "DETACH",
    "ANALYZE",
    "CHECKPOINT",
    "COPY",
    "EXPLAIN",
    "DESCRIBE",
    "SUMMARIZE",
    "PIVOT",
    "UNPIVOT",
    "SHOW",
    "SET",
    "RESET",
];

/// DuckDB's statements that have no counterpart, and what to know instead.
const REFUSED: [(&str, &str); 4] = [
    ("COMMENT", "give a column its COMMENT in CREATE TABLE"),
    ("PRAGMA", "use SET for a setting, and DESCRIBE or information_schema for a table's columns"),
    ("PREPARE", "a program passes parameters with the statement"),
    ("USE", "name a table outside main as schema.table"),
];

/// The statements of a text, each with its own, parsed one at a time so that those before a mistake can run.
pub struct Script<'a> {
    sql: &'a str,
    parser: Parser<'static>,
    /// The last place whose offset in `sql` was wanted. Places are only ever wanted in order.
    cursor: (Location, usize),
}

impl Iterator for Script<'_> {
    type Item = Result<(Statement, String)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.parser.consume_token(&Token::SemiColon) {}
        if self.at_end() {
            return None;
        }
        let statement = self
            .text_of(Self::statement)
            .and_then(|statement| self.expect_end().map(|()| statement));
        if statement.is_err() {
            while self.parser.next_token() != Token::EOF {}
        }
        Some(statement)
    }
}

/// Parses the text of a stored query.
pub fn parse_query(sql: &str) -> Result<Box<Query>> {
    let mut script = Script::new(sql)?;
    let query = script.parser.parse_query()?;
    script.expect_end().map(|()| query)
}

/// Parses the name of a type.
pub(crate) fn parse_type(sql: &str) -> Result<datafusion::sql::sqlparser::ast::DataType> {
    let mut script = Script::new(sql)?;
    let data_type = script.parser.parse_data_type()?;
    script.expect_end().map(|()| data_type)
}

/// Parses the text of one expression.
pub(crate) fn parse_expression(sql: &str) -> Result<Expr> {
    let mut script = Script::new(sql)?;
    let expression = script.parser.parse_expr()?;
    if script.parser.peek_token() != Token::EOF {
        return script.expected("the end of the expression");
    }
    Ok(expression)
}

impl<'a> Script<'a> {
    /// Fails only if the text cannot be split into tokens, as with an unclosed quote, or is too deep.
    pub fn new(sql: &'a str) -> Result<Self> {
        let tokens =
            Tokenizer::new(&Hindsql, sql).tokenize_with_location().map_err(ParserError::from)?;
        limits::check(&tokens)?;
        let parser = Parser::new(&Hindsql)
            .with_recursion_limit(limits::MAX_NESTING)
            .with_tokens_with_locations(tokens::respell(tokens));
        Ok(Self { sql, parser, cursor: (Location::new(1, 1), 0) })
    }

    /// Whether `sql` is empty or ends in a semicolon, outside any quote or comment.
    pub fn is_complete(sql: &str) -> bool {
        match Tokenizer::new(&Hindsql, sql).tokenize() {
            Ok(tokens) => tokens
                .iter()
                .rfind(|token| !matches!(token, Token::Whitespace(_)))
                .is_none_or(|last| *last == Token::SemiColon),
            Err(cause) => !["Unterminated", "EOF"].iter().any(|word| cause.message.contains(word)),
        }
    }

    /// The text between semicolons, without the comments around it.
    pub fn split(mut self) -> Vec<&'a str> {
        let (mut texts, mut current) = (Vec::new(), None);
        loop {
            let next = self.parser.next_token();
            if !matches!(next.token, Token::SemiColon | Token::EOF) {
                current =
                    Some((current.map_or(next.span.start, |(start, _)| start), next.span.end));
                continue;
            }
            if let Some((start, end)) = current.take() {
                texts.push(&self.sql[self.offset(start)..self.offset(end)]);
            }
            if next.token == Token::EOF {
                return texts;
            }
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.parser.peek_keyword(K::WITH) {
            return self.after_with();
        }
        if self.starts_query() {
            return Ok(Statement::Query(self.parser.parse_query()?));
        }
        let Token::Word(word) = self.parser.peek_token().token else {
            return self.expected("a statement");
        };
        self.parser.next_token();
        match word.value.to_uppercase().as_str() {
            "CREATE" => self.create(),
            "DROP" => self.drop(),
            "REFRESH" => self.refresh_snapshot(),
            "ALTER" => self.alter(),
            "RENAME" => self.rename(),
            "OPTIMIZE" => self.optimize(),
            "RESTORE" => self.restore(),
            "VACUUM" => self.vacuum(),
            "CHECK" => self.check(),
            "ATTACH" => self.attach(),
            "DETACH" => self.detach(),
            "ANALYZE" => self.analyze(),
            "CHECKPOINT" => self.checkpoint(),
            "FORCE" => self.expect_word("CHECKPOINT").and_then(|()| self.checkpoint()),
            "MERGE" => self.merge(),
            "INSERT" => self.insert(),
            "UPDATE" => self.update(),
            "DELETE" => self.delete(),
            "TRUNCATE" => self.truncate(),
            "COPY" => self.copy(),
            "EXPLAIN" => self.explain(),
            "DESCRIBE" | "DESC" if self.word("HISTORY") => {
                self.table_name().map(Statement::DescribeHistory)
            }
            "PIVOT" | "UNPIVOT" => self.expected("a table, and then ON and its columns"),
            "SYSTEM" if self.words(&["FLUSH", "LOGS"]) => Ok(Statement::Hint(None)),
            "SYSTEM" => not_impl_err!(
                "there are no background merges or caches to control; OPTIMIZE TABLE merges now"
            ),
            "SHOW" => {
                self.word("ALL");
                self.expect_word("TABLES").map(|()| Statement::ShowTables)
            }
            "RESET" => Ok(Statement::Set { name: self.name()?, value: None }),
            "SET" => self.set(),
            // All before it is committed already, and there are no extensions to load.
            "COMMIT" => Ok(Statement::Hint(None)),
            "INSTALL" | "LOAD" => self.name().map(|_| Statement::Hint(None)),
            "BEGIN" | "START" | "ROLLBACK" | "END" | "ABORT" => {
                not_impl_err!(
                    "there are no transactions: each statement commits on its own, whole or not at all; RESTORE TABLE undoes one"
                )
            }
            known if let Some((_, why)) = REFUSED.iter().find(|(own, _)| *own == known) => {
                not_impl_err!("{known} is not supported; {why}")
            }
            _ => plan_err!(
                "no statement starts with {}; {}",
                word.value,
                suggest(&word.value, FIRST_WORDS)
            ),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let (analyze, verbose) = (self.word("ANALYZE"), self.word("VERBOSE"));
        if self.parser.peek_keyword(K::EXPLAIN) {
            return self.expected("a statement to explain");
        }
        Ok(Statement::Explain { analyze, verbose, statement: Box::new(self.statement()?) })
    }

    fn set(&mut self) -> Result<Statement> {
        if self.words(&["TIME", "ZONE"]) {
            return Ok(Statement::Set {
                name: "timezone".to_owned(),
                value: Some(self.plain_value()?),
            });
        }
        let name = self.parser.parse_object_name(false)?.to_string();
        if !self.word("TO") {
            self.parser.expect_token(&Token::Eq)?;
        }
        Ok(Statement::Set { name, value: Some(self.plain_value()?) })
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.word("TABLE");
        let (if_exists, name) = (self.words(&["IF", "EXISTS"]), self.table_name()?);
        self.on_cluster()?;
        let statement = Statement::Truncate(name.clone());
        Ok(if if_exists { Statement::IfExists(name, Box::new(statement)) } else { statement })
    }

    /// `name = value, ...`
    fn settings(&mut self) -> Result<Vec<Setting>> {
        self.separated(|script| {
            let key = script.parser.parse_identifier()?;
            script.parser.expect_token(&Token::Eq)?;
            Ok(Setting { key, value: script.parser.parse_expr()? })
        })
    }

    /// The same as text, with the names in lower case.
    fn assigned_settings(&mut self) -> Result<Vec<(String, String)>> {
        let text =
            |Setting { key, value }| Ok((key.value.to_lowercase(), settings::text_of(&value)?));
        self.settings()?.into_iter().map(text).collect()
    }

    /// The `SETTINGS` of a statement that has none of its own.
    fn trailing_hints(&mut self) -> Result<()> {
        let hints = if self.word("SETTINGS") { self.assigned_settings()? } else { Vec::new() };
        hints.iter().try_for_each(|(name, value)| settings::check_hint(name, value, &[]))
    }
}
