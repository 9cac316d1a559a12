//! The small steps that every statement is read with: words, names, lists, and the text of a part.

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::{Script, SourceQuery, TableName};
use crate::settings;

impl Script<'_> {
    pub(super) fn starts_query(&self) -> bool {
        let mut tokens = (0..).map(|ahead| &self.parser.peek_nth_token_ref(ahead).token);
        let first = tokens.find(|token| **token != Token::LParen);
        matches!(first, Some(Token::Word(word)) if [K::SELECT, K::WITH, K::FROM, K::VALUES].contains(&word.keyword))
    }

    pub(super) fn source_query(&mut self) -> Result<SourceQuery> {
        let (query, sql) = self.text_of(|script| Ok(script.parser.parse_query()?))?;
        Ok(SourceQuery { sql, query })
    }

    pub(super) fn table_name(&mut self) -> Result<TableName> {
        TableName::new(&self.parser.parse_object_name(false)?)
    }

    pub(super) fn name(&mut self) -> Result<String> {
        Ok(self.parser.parse_identifier()?.value)
    }

    /// A word, a number or quoted text.
    pub(super) fn plain_value(&mut self) -> Result<String> {
        settings::text_of(&self.parser.parse_expr()?)
    }

    /// `item, item`.
    pub(super) fn separated<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn skip_parentheses(&mut self) -> Result<()> {
        self.parser.expect_token(&Token::LParen)?;
        let mut depth = 1;
        while depth > 0 {
            if self.at_end() {
                return self.expected(")");
            }
            let token = self.parser.next_token().token;
            depth += i32::from(token == Token::LParen) - i32::from(token == Token::RParen);
        }
        Ok(())
    }

    /// `(item, item)`, with or without a last comma.
    pub(super) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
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
    pub(super) fn word(&mut self, expected: &str) -> bool {
        self.words(&[expected])
    }

    /// Takes all of these words, or none.
    pub(super) fn words(&mut self, expected: &[&str]) -> bool {
        let found = expected.iter().enumerate().all(|(ahead, expected)| {
            let next = &self.parser.peek_nth_token_ref(ahead).token;
            matches!(next, Token::Word(w) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(expected))
        });
        if found {
            expected.iter().for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub(super) fn expect_word(&mut self, expected: &str) -> Result<()> {
        if self.word(expected) { Ok(()) } else { self.expected(expected) }
    }

    pub(super) fn at_end(&self) -> bool {
        matches!(self.parser.peek_token_ref().token, Token::EOF | Token::SemiColon)
    }

    pub(super) fn expect_end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { self.expected("the end of the statement") }
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T> {
        self.parser
            .expected_ref(what, self.parser.peek_token_ref())
            .map_err(|e: ParserError| DataFusionError::from(e))
    }

    /// What `parse` returns, and the text that it consumed.
    pub(super) fn text_of<T>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, String)> {
        let start = self.offset(self.parser.peek_token_ref().span.start);
        let parsed = parse(self)?;
        self.parser.prev_token();
        let last = self.parser.next_token();
        let end = self.offset(last.span.end);
        Ok((parsed, self.sql[start..end].to_owned()))
    }

    pub(super) fn offset(&mut self, wanted: Location) -> usize {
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
