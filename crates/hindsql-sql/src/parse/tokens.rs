//! ClickHouse forms that sqlparser cannot read, respelt as tokens that it can.
//!
//! | Typed | Parsed as |
//! |---|---|
//! | `FROM t [AS a] FINAL` | The table hint `WITH (FINAL)` |
//! | `t.1`, which lexes as `t` and `.1` | `t`, `.` and a word `1` |
//! | `WITH expr AS name` | `WITH [name] AS (SELECT expr)`, a quoting that no text can give |
//! | `CAST(x, 'T')` | `CAST(x AS T)` |
//! | `Nullable(T)`, `LowCardinality(T)`, `Array(T)` and `DateTime('zone')` in a cast | `T`, `T`, `T[]` and `DateTime64(0, 'zone')` |
//!
//! `duckdb_forms` has DuckDB's. New tokens keep the place of the one that they stand for, so a statement's text is unchanged.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::keywords::{Keyword as K, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Hindsql;

/// Quotes a name that no text can give, such as that of a named value.
pub(super) const MARK_QUOTE: char = '[';

/// The words after which a comma no longer separates tables.
const ENDS_FROM: [K; 10] = [
    K::SELECT,
    K::WHERE,
    K::PREWHERE,
    K::GROUP,
    K::ORDER,
    K::LIMIT,
    K::WINDOW,
    K::SET,
    K::SETTINGS,
    K::VALUES,
];

pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_significant = |&at: &usize| !matches!(tokens[at].token, Token::Whitespace(_));
    let places = (0..tokens.len()).filter(is_significant).collect();
    let mut text = Text {
        tokens: &tokens,
        places,
        closers: Vec::new(),
        closings: Vec::new(),
        changes: BTreeMap::new(),
    };
    text.pair_brackets();
    text.respell_clickhouse();
    text.respell_duckdb();
    for last in std::mem::take(&mut text.closings) {
        text.change(last).push(Token::RParen);
    }
    let mut changes = text.changes;
    if changes.is_empty() {
        return tokens;
    }
    let mut respelt = Vec::with_capacity(tokens.len());
    for (at, token) in tokens.into_iter().enumerate() {
        match changes.remove(&at) {
            Some(new) => {
                respelt.extend(new.into_iter().map(|new| TokenWithSpan::new(new, token.span)))
            }
            None => respelt.push(token),
        }
    }
    respelt
}

/// Positions count only the tokens that are not white space.
pub(super) struct Text<'a> {
    tokens: &'a [TokenWithSpan],
    pub places: Vec<usize>,
    /// For a bracket that opens, the position of the one that closes it; for the rest, their own.
    pub closers: Vec<usize>,
    /// The positions after which a bracket is to be closed, once all else is done.
    pub closings: Vec<usize>,
    changes: BTreeMap<usize, Vec<Token>>,
}

impl<'a> Text<'a> {
    pub fn token(&self, at: usize) -> &'a Token {
        self.places.get(at).map_or(&Token::EOF, |&place| &self.tokens[place].token)
    }

    pub fn keyword(&self, at: usize) -> K {
        if let Token::Word(word) = self.token(at) { word.keyword } else { K::NoKeyword }
    }

    pub fn is_word(&self, at: usize) -> bool {
        matches!(self.token(at), Token::Word(_))
    }

    pub fn change(&mut self, at: usize) -> &mut Vec<Token> {
        let token = self.token(at);
        self.changes.entry(self.places[at]).or_insert_with(|| vec![token.clone()])
    }

    fn pair_brackets(&mut self) {
        self.closers = (0..self.places.len()).collect();
        let mut open = Vec::new();
        for at in 0..self.places.len() {
            match self.token(at) {
                Token::LParen | Token::LBracket | Token::LBrace => open.push(at),
                Token::RParen | Token::RBracket | Token::RBrace => {
                    open.pop().into_iter().for_each(|opener| self.closers[opener] = at);
                }
                _ => {}
            }
        }
    }

    fn respell_clickhouse(&mut self) {
        let (mut in_from, mut outer, mut table_is_next) = (false, Vec::new(), false);
        for at in 0..self.places.len() {
            let starts_table = std::mem::take(&mut table_is_next);
            match (self.token(at), self.keyword(at)) {
                (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                    outer.push(std::mem::replace(&mut in_from, starts_table));
                    table_is_next = starts_table;
                }
                (Token::RParen | Token::RBracket | Token::RBrace | Token::SemiColon, _) => {
                    in_from = outer.pop().unwrap_or(false);
                }
                (Token::Comma, _) => table_is_next = in_from,
                (Token::Number(digits, _), _) if let Some(position) = digits.strip_prefix('.') => {
                    self.field_position(at, position);
                }
                (Token::DoubleColon, _) => self.cast_type(at + 1),
                (_, K::CAST | K::TRY_CAST) if *self.token(at + 1) == Token::LParen => {
                    self.cast(at + 1)
                }
                (_, K::WITH) => {
                    in_from &= !starts_table;
                    self.named_values(at + 1);
                }
                (_, K::FROM) if self.keyword(at.saturating_sub(1)) == K::DISTINCT => {}
                (_, K::FROM | K::JOIN | K::USING) => (in_from, table_is_next) = (true, true),
                (_, word)
                    if ENDS_FROM.contains(&word) && !(starts_table && word == K::SETTINGS) =>
                {
                    in_from = false
                }
                (Token::Word(_), _) if starts_table => self.final_after(at),
                _ => {}
            }
        }
    }

    fn final_after(&mut self, mut at: usize) {
        while *self.token(at + 1) == Token::Period {
            at += 2;
        }
        at += if [1, 2, 3].map(|ahead| self.keyword(at + ahead)) == [K::VERSION, K::AS, K::OF] {
            5
        } else {
            1
        };
        match self.keyword(at) {
            K::FINAL => {}
            K::AS => at += 2,
            word if self.is_word(at) && !RESERVED_FOR_TABLE_ALIAS.contains(&word) => at += 1,
            _ => return,
        }
        if self.keyword(at) == K::FINAL {
            let hint = self.change(at);
            hint.splice(..0, [Token::make_keyword("WITH"), Token::LParen]);
            hint.push(Token::RParen);
        }
    }

    fn cast(&mut self, opener: usize) {
        let (mut at, closer) = (opener + 1, self.closers[opener]);
        while at < closer && self.keyword(at) != K::AS && *self.token(at) != Token::Comma {
            at = self.closers[at] + 1;
        }
        match (self.token(at), self.token(at + 1)) {
            (Token::Comma, Token::SingleQuotedString(name)) if at + 2 == closer => {
                let Ok(tokens) =
                    Tokenizer::new(&Hindsql, &format!("::{name}")).tokenize_with_location()
                else {
                    return;
                };
                let tokens: Vec<_> =
                    respell(tokens).into_iter().skip(1).map(|token| token.token).collect();
                let mut depth = 0;
                let stays_inside = |token: &Token| {
                    depth +=
                        i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
                    depth >= 0
                };
                if tokens.iter().all(stays_inside) && depth == 0 {
                    (*self.change(at), *self.change(at + 1)) =
                        (vec![Token::make_keyword("AS")], tokens);
                }
            }
            _ if at < closer => self.cast_type(at + 1),
            _ => {}
        }
    }

    fn cast_type(&mut self, mut at: usize) {
        while *self.token(at + 1) == Token::LParen && self.closers[at + 1] > at + 1 {
            let closing = match self.keyword(at) {
                K::NULLABLE | K::LOWCARDINALITY => Vec::new(),
                K::ARRAY => vec![Token::LBracket, Token::RBracket],
                K::DATETIME if matches!(self.token(at + 2), Token::SingleQuotedString(_)) => {
                    *self.change(at) = vec![Token::make_keyword("DATETIME64")];
                    return self
                        .change(at + 1)
                        .extend([Token::Number("0".into(), false), Token::Comma]);
                }
                _ => return,
            };
            (*self.change(at), *self.change(at + 1)) = (Vec::new(), Vec::new());
            *self.change(self.closers[at + 1]) = closing;
            at += 2;
        }
    }

    fn field_position(&mut self, at: usize, position: &str) {
        let Some(before) = at.checked_sub(1).filter(|&b| self.places[b] + 1 == self.places[at])
        else {
            return;
        };
        let follows_value = match self.token(before) {
            Token::Word(word) => {
                ![K::SELECT, K::AND, K::OR, K::THEN, K::ELSE].contains(&word.keyword)
            }
            Token::Number(..) => self.changes.contains_key(&self.places[before]),
            other => matches!(other, Token::RParen | Token::RBracket),
        };
        if follows_value && position.bytes().all(|digit| digit.is_ascii_digit()) {
            *self.change(at) = vec![Token::Period, Token::make_word(position, None)];
        }
    }

    /// Respells the values in the list that starts at `first`, if it is a query's `WITH` list.
    fn named_values(&mut self, mut first: usize) {
        let (mut values, mut at) = (Vec::new(), first);
        loop {
            let is_last = self.keyword(at) == K::SELECT;
            match self.token(at) {
                _ if matches!(self.keyword(at), K::WITH | K::FROM) => return,
                Token::EOF | Token::SemiColon | Token::RParen => return,
                token if is_last || *token == Token::Comma => {
                    if at > first + 2 && self.keyword(at - 2) == K::AS && self.is_word(at - 1) {
                        values.push((first, at - 1));
                    } else if *self.token(at - 1) != Token::RParen {
                        return;
                    }
                    if is_last {
                        break;
                    }
                    first = at + 1;
                }
                _ => {}
            }
            at = self.closers[at] + 1;
        }
        for (first, name) in values {
            let Token::Word(word) = self.token(name) else { continue };
            let quoted = Token::make_word(&word.value, Some(MARK_QUOTE));
            let opening =
                [quoted, Token::make_keyword("AS"), Token::LParen, Token::make_keyword("SELECT")];
            self.change(first).splice(..0, opening);
            self.change(name).push(Token::RParen);
        }
    }
}
