//! From text to [`Statement`]s. sqlparser reads queries, expressions and types; the statements
//! around them are read here, so that nothing is accepted that is not carried out.

mod definitions;
mod dialect;
mod snapshots;
mod statement;

use datafusion::common::{not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, Value};
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use dialect::Hindsql;
use hindsql_store::suggest;
pub use statement::{ColumnDefinition, Existing, ObjectKind, SourceQuery, Statement, TableName};

use crate::CopyOptions;

const MAX_NESTING: usize = 200;
const FIRST_WORDS: [&str; 16] = [
    "SELECT", "WITH", "FROM", "VALUES", "CREATE", "REFRESH", "ALTER", "DROP", "INSERT", "UPDATE",
    "DELETE", "TRUNCATE", "COPY", "EXPLAIN", "DESCRIBE", "SET",
];

/// The statements of a text, parsed one at a time so that those before a mistake can run.
pub struct Script<'a> {
    sql: &'a str,
    parser: Parser<'static>,
    /// The last place whose offset in `sql` was wanted. Places are only ever wanted in order.
    cursor: (Location, usize),
}

impl Iterator for Script<'_> {
    type Item = Result<Statement>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.parser.consume_token(&Token::SemiColon) {}
        if self.at_end() {
            return None;
        }
        let statement =
            self.statement().and_then(|statement| self.expect_end().map(|()| statement));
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
    /// Fails only if the text cannot be split into tokens, as with an unclosed quote.
    pub fn new(sql: &'a str) -> Result<Self> {
        let parser = Parser::new(&Hindsql).with_recursion_limit(MAX_NESTING).try_with_sql(sql)?;
        Ok(Self { sql, parser, cursor: (Location::new(1, 1), 0) })
    }

    fn statement(&mut self) -> Result<Statement> {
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
            "ALTER" => self.alter_snapshot(),
            "INSERT" => self.insert(),
            "UPDATE" => self.update(),
            "DELETE" => self.delete(),
            "TRUNCATE" => {
                self.word("TABLE");
                Ok(Statement::Delete { table: self.table_name()?, alias: None, filter: None })
            }
            "COPY" => self.copy(),
            "EXPLAIN" => self.explain(),
            "DESCRIBE" | "DESC" => Ok(Statement::Describe(self.query_or_table()?)),
            "SHOW" => self.expect_word("TABLES").map(|()| Statement::ShowTables),
            "SET" => self.set(),
            "BEGIN" | "START" | "COMMIT" | "ROLLBACK" => {
                not_impl_err!(
                    "there are no transactions: each statement commits on its own, whole or not at all"
                )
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
        let name = self.parser.parse_object_name(false)?.to_string();
        if !self.word("TO") {
            self.parser.expect_token(&Token::Eq)?;
        }
        Ok(Statement::Set { name, value: self.plain_value()? })
    }

    fn insert(&mut self) -> Result<Statement> {
        self.expect_word("INTO")?;
        let table = self.table_name()?;
        let by_name = self.parser.parse_keywords(&[K::BY, K::NAME]);
        let columns =
            if by_name || self.starts_query() { Vec::new() } else { self.list(Self::name)? };
        Ok(Statement::Insert { table, columns, by_name, query: self.parser.parse_query()? })
    }

    fn update(&mut self) -> Result<Statement> {
        let (table, alias) = (self.table_name()?, self.alias(K::SET)?);
        self.expect_word("SET")?;
        let mut assignments = Vec::new();
        while assignments.is_empty() || self.parser.consume_token(&Token::Comma) {
            let column = self.name()?;
            self.parser.expect_token(&Token::Eq)?;
            assignments.push((column, self.parser.parse_expr()?));
        }
        Ok(Statement::Update { table, alias, assignments, filter: self.filter()? })
    }

    fn delete(&mut self) -> Result<Statement> {
        self.expect_word("FROM")?;
        let (table, alias) = (self.table_name()?, self.alias(K::WHERE)?);
        Ok(Statement::Delete { table, alias, filter: self.filter()? })
    }

    fn copy(&mut self) -> Result<Statement> {
        let query = if self.parser.consume_token(&Token::LParen) {
            let query = self.parser.parse_query()?;
            self.parser.expect_token(&Token::RParen).map(|_| query)?
        } else {
            self.query_or_table()?
        };
        if self.parser.peek_keyword(K::FROM) {
            return not_impl_err!(
                "COPY only writes files; to load one, use INSERT INTO t SELECT * FROM 'file'"
            );
        }
        self.expect_word("TO")?;
        let path = self.parser.parse_literal_string()?;
        self.word("WITH");
        let option = |script: &mut Self| {
            let name = script.name()?;
            let _ = script.parser.consume_token(&Token::Eq);
            let is_bare = matches!(script.parser.peek_token().token, Token::Comma | Token::RParen);
            Ok((name, if is_bare { "true".to_owned() } else { script.plain_value()? }))
        };
        let options = if self.at_end() { Vec::new() } else { self.list(option)? };
        Ok(Statement::Copy { query, options: CopyOptions::new(&path, &options)?, path })
    }

    /// A query, or a table's name standing for all its rows.
    fn query_or_table(&mut self) -> Result<Box<Query>> {
        if self.starts_query() {
            return Ok(self.parser.parse_query()?);
        }
        parse_query(&format!(
            "SELECT * FROM {}",
            self.text_of(|script| Ok(script.parser.parse_object_name(false)?))?.1
        ))
    }

    fn starts_query(&self) -> bool {
        let mut tokens = (0..).map(|ahead| &self.parser.peek_nth_token_ref(ahead).token);
        let first = tokens.find(|token| **token != Token::LParen);
        matches!(first, Some(Token::Word(word)) if [K::SELECT, K::WITH, K::FROM, K::VALUES].contains(&word.keyword))
    }

    fn source_query(&mut self) -> Result<SourceQuery> {
        let (query, sql) = self.text_of(|script| Ok(script.parser.parse_query()?))?;
        Ok(SourceQuery { sql, query })
    }

    fn filter(&mut self) -> Result<Option<Box<Expr>>> {
        Ok(if self.word("WHERE") { Some(Box::new(self.parser.parse_expr()?)) } else { None })
    }

    fn alias(&mut self, next: K) -> Result<Option<Ident>> {
        Ok(self.parser.parse_optional_alias(&[next, K::USING, K::RETURNING, K::LIMIT])?)
    }

    fn table_name(&mut self) -> Result<TableName> {
        TableName::new(&self.parser.parse_object_name(false)?)
    }

    fn name(&mut self) -> Result<String> {
        Ok(self.parser.parse_identifier()?.value)
    }

    /// A word, a number or quoted text.
    fn plain_value(&mut self) -> Result<String> {
        match self.parser.parse_expr()? {
            Expr::Identifier(word) => Ok(word.value),
            Expr::Value(value) if value.value != Value::Null => {
                Ok(value.value.clone().into_string().unwrap_or_else(|| value.to_string()))
            }
            other => Err(plan_datafusion_err!(
                "expected a word, a number or text in quotes, found {other}"
            )),
        }
    }

    /// `(item, item)`, with or without a last comma.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) && self.parser.peek_token() != Token::RParen
        {
            items.push(item(self)?);
        }
        self.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// Takes the next token if it is this word, unquoted. It need not be one of sqlparser's keywords.
    fn word(&mut self, expected: &str) -> bool {
        let next = &self.parser.peek_token_ref().token;
        let found = matches!(next, Token::Word(w) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(expected));
        if found {
            self.parser.advance_token();
        }
        found
    }

    fn expect_word(&mut self, expected: &str) -> Result<()> {
        if self.word(expected) { Ok(()) } else { self.expected(expected) }
    }

    fn at_end(&self) -> bool {
        matches!(self.parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
    }

    fn expect_end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { self.expected("the end of the statement") }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        self.parser
            .expected_ref(what, self.parser.peek_token_ref())
            .map_err(|e: ParserError| DataFusionError::from(e))
    }

    /// What `parse` returns, and the text that it consumed.
    fn text_of<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let start = self.offset(self.parser.peek_token_ref().span.start);
        let parsed = parse(self)?;
        self.parser.prev_token();
        let last = self.parser.next_token();
        let end = self.offset(last.span.end);
        Ok((parsed, self.sql[start..end].to_owned()))
    }

    fn offset(&mut self, wanted: Location) -> usize {
        let (place, offset) = &mut self.cursor;
        for character in self.sql[*offset..].chars() {
            if *place >= wanted {
                break;
            }
            *place = if character == '\n' {
                Location::new(place.line + 1, 1)
            } else {
                Location::new(place.line, place.column + 1)
            };
            *offset += character.len_utf8();
        }
        *offset
    }
}
