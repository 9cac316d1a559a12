//! Refusing SQL that is too deep to plan, before any tree is built.
//!
//! The parser bounds its own recursion, but it reads `a + b + c` in a loop, and builds a tree as
//! deep as the chain is long.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword as K;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// Of brackets, and of whatever else the parser recurses into.
pub(super) const MAX_NESTING: usize = 400;
/// Operators and joins, one applied to the result of another.
const MAX_CHAIN: usize = 2_000;
/// `AND`, `OR` and `UNION`, which are regrouped to be shallow.
const MAX_BRANCHES: usize = 10_000;

/// What has been seen inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// Operators since the last comma or condition.
    operators: usize,
    joins: usize,
    branches: usize,
    /// The longest chain in brackets, since the last comma or condition.
    inner: usize,
    longest: usize,
}

pub(super) fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut level, mut outer) = (Level::default(), Vec::new());
    for TokenWithSpan { token, span } in tokens {
        let word = if let Token::Word(word) = token { word.keyword } else { K::NoKeyword };
        match (token, word) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => {
                level.operators += usize::from(*token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.inner = level.inner.max(closed.longest);
            }
            (Token::SemiColon, _) => (level, outer) = Default::default(),
            (_, K::AND | K::OR | K::UNION) => {
                (level.operators, level.inner, level.branches) = (0, 0, level.branches + 1);
            }
            (Token::Comma, _) | (_, K::WHEN | K::THEN) => (level.operators, level.inner) = (0, 0),
            (_, K::JOIN | K::EXCEPT | K::INTERSECT | K::PIVOT | K::UNPIVOT) => level.joins += 1,
            (
                _,
                K::IS | K::IN | K::LIKE | K::ILIKE | K::SIMILAR | K::BETWEEN | K::AT | K::NOTNULL,
            ) => {
                level.operators += 1;
            }
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_), _) => {}
            (Token::Whitespace(_) | Token::Period, _) => continue,
            _ => level.operators += 1,
        }
        level.longest = level.longest.max(level.operators + level.joins + level.inner);
        let (what, limit) = match () {
            () if outer.len() > MAX_NESTING => ("brackets inside one another", MAX_NESTING),
            () if level.longest > MAX_CHAIN => ("operators or joins in a row", MAX_CHAIN),
            () if level.branches > MAX_BRANCHES => ("ANDs, ORs or UNIONs in a row", MAX_BRANCHES),
            () => continue,
        };
        let line = span.start.line;
        return plan_err!(
            "the statement has over {limit} {what}, by line {line}; split it, or put the values in a table"
        );
    }
    Ok(())
}
