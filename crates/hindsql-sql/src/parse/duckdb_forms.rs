//! DuckDB's forms that sqlparser cannot read, respelt as tokens that it can. Each `#name` is a
//! [mark](super::mark), which `plan::scopes` acts on.
//!
//! | Typed | Parsed as |
//! |---|---|
//! | `a ** b`, `x IN [1, 2]` | `a ^ b`, `x IN (1, 2)` |
//! | `list_filter(l, x -> y)` | `list_filter(l, lambda x: y)`, which leaves `->` to JSON |
//! | `sum(a) FILTER (b)` | `sum(a) FILTER (WHERE b)` |
//! | `FROM t` with no `SELECT` | `SELECT * FROM t` |
//! | `AS [NOT] MATERIALIZED (query)` | `AS (query SETTINGS #materialized = 1)`, or 0 |
//! | `ASOF [LEFT] JOIN` | `GLOBAL [LEFT] JOIN`; ClickHouse's own `GLOBAL` is a hint, and goes |
//! | `TABLESAMPLE size` | `TABLESAMPLE (#sample(size, unit, seed))` |
//! | `FROM t USING SAMPLE size` | `FROM #sample(size, unit, seed), t` |
//! | `PIVOT t ON a USING b` | `FROM t SELECT #pivot, a, #using, b` |
//! | `UNPIVOT t ON a INTO NAME n VALUE v` | `FROM t SELECT #unpivot, a, #using, n, v` |
//! | `DESCRIBE query`, `SUMMARIZE t` | `SELECT #describe FROM (query)`, `SELECT #summarize FROM t` |

use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::{MARK_QUOTE, Text};
use crate::functions::macros::usual_name;

fn mark(name: &str) -> Token {
    Token::make_word(name, Some(MARK_QUOTE))
}

fn keyword(word: &str) -> Token {
    Token::make_keyword(word)
}

/// What has been seen of a statement, or inside a pair of brackets.
#[derive(Default)]
struct Level {
    first: usize,
    from: Option<usize>,
    /// Whether a word has come that a later `FROM` would belong to.
    has_head: bool,
}

impl Text<'_> {
    pub(super) fn respell_duckdb(&mut self) {
        let (mut level, mut outer) = (Level::default(), Vec::new());
        for at in 0..self.places.len() {
            let has_head = level.has_head;
            level.has_head |=
                matches!(self.keyword(at), K::SELECT | K::FROM | K::UPDATE | K::DELETE);
            match (self.token(at), self.keyword(at)) {
                (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                    outer.push(std::mem::replace(
                        &mut level,
                        Level { first: at + 1, ..Level::default() },
                    ));
                }
                (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                    level = outer.pop().unwrap_or_default()
                }
                (Token::SemiColon, _) => level = Level { first: at + 1, ..Level::default() },
                (Token::EscapedStringLiteral(text), _) => {
                    *self.change(at) = vec![Token::SingleQuotedString(text.clone())]
                }
                (_, K::MATERIALIZED) if *self.token(at + 1) == Token::LParen => {
                    self.materialized(at)
                }
                (Token::Mul, _) if *self.token(at + 1) == Token::Mul => {
                    (*self.change(at), *self.change(at + 1)) = (vec![Token::Caret], Vec::new());
                }
                (Token::Comma, _) if level.first > 0 => self.lambda(level.first - 1, at + 1),
                (_, K::IN)
                    if *self.token(at + 1) == Token::LBracket
                        && self.keyword(at.saturating_sub(2)) != K::FOR =>
                {
                    *self.change(self.closers[at + 1]) = vec![Token::RParen];
                    *self.change(at + 1) = vec![Token::LParen];
                }
                (_, K::FROM) if self.keyword(at.saturating_sub(1)) != K::DISTINCT => {
                    level.from = Some(at);
                    self.select_all(
                        at,
                        !has_head && matches!(self.keyword(level.first), K::WITH | K::INSERT),
                    );
                }
                (_, K::FILTER)
                    if *self.token(at.saturating_sub(1)) == Token::RParen
                        && *self.token(at + 1) == Token::LParen
                        && self.keyword(at + 2) != K::WHERE =>
                {
                    self.change(at + 1).push(keyword("WHERE"));
                }
                (_, K::ASOF | K::GLOBAL) => self.join_prefix(at),
                (_, K::TABLESAMPLE) if let Some(call) = self.take_sample(at + 1) => {
                    self.change(at)
                        .extend([vec![Token::LParen], call, vec![Token::RParen]].concat());
                }
                (_, K::USING)
                    if let Some(from) =
                        level.from.filter(|_| self.keyword(at + 1) == K::SAMPLE)
                        && let Some(call) = self.take_sample(at + 2) =>
                {
                    (*self.change(at), *self.change(at + 1)) = (Vec::new(), Vec::new());
                    self.change(from).extend(call.into_iter().chain([Token::Comma]));
                }
                (_, K::PIVOT | K::UNPIVOT) if self.may_start_query(at) => self.pivot(at),
                (Token::Word(_), _) if self.may_start_query(at) => self.summary(at),
                _ => {}
            }
        }
    }

    fn says(&self, at: usize, word: &str) -> bool {
        matches!(self.token(at), Token::Word(w) if w.quote_style.is_none() && w.value.eq_ignore_ascii_case(word))
    }

    fn starts_statement(&self, at: usize) -> bool {
        at == 0 || *self.token(at - 1) == Token::SemiColon
    }

    fn may_start_query(&self, at: usize) -> bool {
        self.starts_statement(at)
            || matches!(self.token(at - 1), Token::LParen | Token::RParen)
            || matches!(self.keyword(at - 1), K::AS | K::EXPLAIN | K::ANALYZE | K::DESCRIBE)
    }

    fn ends_query(&self, at: usize) -> bool {
        matches!(self.token(at), Token::EOF | Token::SemiColon | Token::RParen)
    }

    /// The positions from `first` to the end of its query that are not in brackets.
    fn outermost(&self, first: usize) -> impl Iterator<Item = usize> {
        let next = |&at: &usize| self.closers.get(at).map(|closer| closer + 1);
        std::iter::successors(Some(first), next).take_while(|&at| !self.ends_query(at))
    }

    /// sqlparser reads nothing after a `FROM` that has no `SELECT`.
    fn select_all(&mut self, from: usize, follows_with_or_insert: bool) {
        let is_operator = |word| matches!(word, K::UNION | K::EXCEPT | K::INTERSECT);
        let starts_query = follows_with_or_insert
            || self.may_start_query(from) && (from == 0 || *self.token(from - 1) != Token::RParen)
            || is_operator(self.keyword(from - 1))
            || from > 1 && self.keyword(from - 1) == K::ALL && is_operator(self.keyword(from - 2))
            || self.says(from.saturating_sub(1), "summarize");
        let has_select = || {
            let own = self.outermost(from + 1).map(|at| self.keyword(at));
            own.take_while(|&word| !is_operator(word) && word != K::FROM)
                .any(|word| word == K::SELECT)
        };
        if starts_query && !has_select() {
            self.change(from).splice(..0, [keyword("SELECT"), Token::Mul]);
        }
    }

    fn materialized(&mut self, at: usize) {
        let first = at - usize::from(at > 0 && self.keyword(at - 1) == K::NOT);
        if first > 0 && self.keyword(first - 1) == K::AS {
            (first..=at).for_each(|taken| self.change(taken).clear());
            let flag = Token::Number(u8::from(first == at).to_string(), false);
            self.change(self.closers[at + 1])
                .splice(..0, [keyword("SETTINGS"), mark("#materialized"), Token::Eq, flag]);
        }
    }

    fn lambda(&mut self, opener: usize, first: usize) {
        let last = self.closers.get(first).copied().unwrap_or(first);
        let (Token::Arrow, Token::Word(function)) =
            (self.token(last + 1), self.token(opener.saturating_sub(1)))
        else {
            return;
        };
        let name = function.value.to_lowercase();
        let action = usual_name(&name).trim_start_matches("list_").trim_start_matches("array_");
        if ["transform", "filter", "any_match", "reduce"].contains(&action) {
            if last > first {
                (*self.change(first), *self.change(last)) = (Vec::new(), Vec::new());
            }
            self.change(first).insert(0, keyword("LAMBDA"));
            *self.change(last + 1) = vec![Token::Colon];
        }
    }

    fn join_prefix(&mut self, at: usize) {
        let is_kind =
            |word| matches!(word, K::LEFT | K::RIGHT | K::FULL | K::INNER | K::OUTER | K::CROSS);
        let kinds = (1..=2).take_while(|ahead| is_kind(self.keyword(at + ahead))).count();
        if self.keyword(at + kinds + 1) == K::JOIN {
            self.change(at).clear();
            if self.keyword(at) == K::ASOF {
                let first = at - usize::from(at > 0 && is_kind(self.keyword(at - 1)));
                self.change(first).insert(0, keyword("GLOBAL"));
            }
        }
    }

    /// Removes `[method](size unit) [(method, seed)] [REPEATABLE (seed)]`, and returns it as a call.
    fn take_sample(&mut self, first: usize) -> Option<Vec<Token>> {
        let is_method = |at| ["reservoir", "bernoulli", "system"].iter().any(|m| self.says(at, m));
        let (mut at, mut is_exact, mut seed) =
            (first, self.says(first, "reservoir"), keyword("NULL"));
        at += usize::from(is_method(at));
        let is_enclosed = *self.token(at) == Token::LParen;
        at += usize::from(is_enclosed);
        let size @ Token::Number(..) = self.token(at).clone() else { return None };
        let is_percent = *self.token(at + 1) == Token::Mod || self.keyword(at + 1) == K::PERCENT;
        at += 1 + usize::from(is_percent || self.keyword(at + 1) == K::ROWS);
        if is_enclosed {
            at = (*self.token(at) == Token::RParen).then_some(at + 1)?;
        }
        if *self.token(at) == Token::LParen && is_method(at + 1) {
            is_exact = self.says(at + 1, "reservoir");
            match self.closers[at] - at {
                2 => {}
                4 => seed = self.token(at + 3).clone(),
                _ => return None,
            }
            at = self.closers[at] + 1;
        }
        if self.keyword(at) == K::REPEATABLE && self.closers.get(at + 1) == Some(&(at + 3)) {
            (seed, at) = (self.token(at + 2).clone(), at + 4);
        }
        (first..at).for_each(|taken| self.change(taken).clear());
        let unit = match (is_percent, is_exact) {
            (false, _) => "rows",
            (true, true) => "share",
            (true, false) => "chance",
        };
        let unit = Token::SingleQuotedString(unit.to_owned());
        let arguments = [size, Token::Comma, unit, Token::Comma, seed, Token::RParen];
        Some([mark("#sample"), Token::LParen].into_iter().chain(arguments).collect())
    }

    fn pivot(&mut self, at: usize) {
        let ends = [K::FROM, K::PIVOT, K::UNPIVOT, K::JOIN, K::SELECT];
        let own: Vec<_> =
            self.outermost(at + 1).take_while(|&at| !ends.contains(&self.keyword(at))).collect();
        let find = |word| own.iter().copied().find(|&at| self.keyword(at) == word);
        // `t PIVOT (sum(a) FOR b IN (...))` is the standard form, which sqlparser reads.
        let is_standard = own.iter().take(3).any(|&at| {
            *self.token(at) == Token::LParen
                && self.outermost(at + 1).any(|at| self.keyword(at) == K::FOR)
                && !matches!(self.keyword(at + 1), K::SELECT | K::FROM | K::WITH)
        });
        let (on, using, into) = (find(K::ON), find(K::USING), find(K::INTO));
        let Some(first) = on.or(using).filter(|_| !is_standard) else { return };
        let kind = if self.keyword(at) == K::PIVOT { "#pivot" } else { "#unpivot" };
        *self.change(at) = vec![keyword("FROM")];
        *self.change(first) = vec![keyword("SELECT"), mark(kind), Token::Comma];
        if let Some(using) = using {
            let tokens = self.change(using);
            if on.is_some() {
                *tokens = vec![Token::Comma];
            }
            tokens.extend([mark("#using"), Token::Comma]);
        } else if let Some(into) =
            into.filter(|&at| self.says(at + 1, "name") && self.says(at + 3, "value"))
        {
            *self.change(into) = vec![Token::Comma, mark("#using")];
            (*self.change(into + 1), *self.change(into + 3)) =
                (vec![Token::Comma], vec![Token::Comma]);
        }
    }

    fn summary(&mut self, at: usize) {
        let is_first = self.starts_statement(at);
        let kind = match () {
            () if self.says(at, "summarize") => "#summarize",
            () if self.says(at, "describe") || is_first && self.says(at, "desc") => "#describe",
            () => return,
        };
        // A table may itself be named `history`.
        if self.says(at + 1, "history") && self.is_word(at + 2) {
            return;
        }
        let first = at + 1 + usize::from(self.keyword(at + 1) == K::TABLE);
        let words = [K::SELECT, K::WITH, K::FROM, K::VALUES, K::PIVOT, K::UNPIVOT];
        let is_query = words.contains(&self.keyword(first)) || *self.token(first) == Token::LParen;
        let is_table = matches!(self.token(first), Token::Word(_) | Token::SingleQuotedString(_))
            && (self.ends_query(first + 1)
                || matches!(self.token(first + 1), Token::Period | Token::LParen));
        let follows_bracket = !is_first && *self.token(at - 1) == Token::LParen;
        // In `trim(x FROM y)` or a select list, the word before `FROM` is a column.
        let heads_query = is_query
            && (self.keyword(first) != K::FROM
                || follows_bracket
                    && matches!(self.keyword(at.saturating_sub(2)), K::FROM | K::JOIN | K::AS));
        if !(is_first || follows_bracket && is_table || heads_query) {
            return;
        }
        (at..first).for_each(|taken| self.change(taken).clear());
        self.change(at).extend([keyword("SELECT"), mark(kind), keyword("FROM")]);
        if let Some(last) = self.outermost(first).last().filter(|_| is_query) {
            self.change(at).push(Token::LParen);
            self.closings.push(self.closers[last]);
        }
    }
}
