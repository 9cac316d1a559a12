//! Wildcards as Python's `fnmatch` reads them: `*`, `?`, `[a-z]` and `[!a-z]`, with no escapes.

/// A pattern for a whole name. Every text is a valid one.
pub(crate) struct Pattern(Vec<Token>);

enum Token {
    Star,
    Any,
    Char(char),
    Class { negated: bool, ranges: Vec<(char, char)> },
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Self {
        let chars: Vec<_> = text.chars().collect();
        let mut tokens = Vec::new();
        let mut rest = &chars[..];
        while let Some((&first, tail)) = rest.split_first() {
            let (token, tail) = match first {
                '*' => (Token::Star, tail),
                '?' => (Token::Any, tail),
                '[' => class(tail).unwrap_or((Token::Char('['), tail)),
                other => (Token::Char(other), tail),
            };
            if !matches!((&token, tokens.last()), (Token::Star, Some(Token::Star))) {
                tokens.push(token);
            }
            rest = tail;
        }
        Self(tokens)
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        let is_star = |token: &Token| matches!(token, Token::Star);
        wildcard(&self.0, name.chars(), is_star, |token, c| match token {
            Token::Star | Token::Any => true,
            Token::Char(own) => *own == c,
            Token::Class { negated, ranges } => {
                ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != *negated
            }
        })
    }
}

/// Reads what follows a `[`, if that is closed. A `]` that comes first is a member.
fn class(chars: &[char]) -> Option<(Token, &[char])> {
    let negated = chars.first() == Some(&'!');
    let chars = &chars[usize::from(negated)..];
    let end = 1 + chars.get(1..)?.iter().position(|c| *c == ']')?;
    let mut members = &chars[..end];
    let mut ranges = Vec::new();
    loop {
        let (range, rest) = match members {
            [low, '-', high, rest @ ..] => ((*low, *high), rest),
            [one, rest @ ..] => ((*one, *one), rest),
            [] => return Some((Token::Class { negated, ranges }, &chars[end + 1..])),
        };
        ranges.push(range);
        members = rest;
    }
}

/// Whether `items` fit `tokens`, of which a star takes any run and each other takes one item.
///
/// Only the latest star is ever retried, which bounds the work by the product of the lengths.
pub(crate) fn wildcard<T, I: Iterator + Clone>(
    tokens: &[T],
    mut items: I,
    is_star: impl Fn(&T) -> bool,
    takes: impl Fn(&T, I::Item) -> bool,
) -> bool {
    let mut at = 0;
    let mut retry = None;
    loop {
        let token = tokens.get(at);
        at += 1;
        if token.is_some_and(&is_star) {
            if at == tokens.len() {
                return true;
            }
            retry = Some((at, items.clone()));
            continue;
        }
        let Some(item) = items.next() else { return token.is_none() };
        if !token.is_some_and(|token| takes(token, item)) {
            let Some((after_star, rest)) = &mut retry else { return false };
            rest.next();
            (at, items) = (*after_star, rest.clone());
        }
    }
}
