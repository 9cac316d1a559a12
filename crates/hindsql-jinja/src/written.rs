//! A call's keyword arguments as they are written, which is what dbt compares of `config()`.

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};
use serde_json::{Map, Value};

use crate::values::{from_json, repr};

/// A token, and its text.
type Word<'a> = (Token<'a>, &'a str);

/// The keywords of the first call of `function` in `text`. A literal is its value, and any other
/// expression its text, evenly spaced.
pub fn written_keywords(text: &str, function: &str) -> Option<Map<String, Value>> {
    if !text.contains(&format!("{function}(")) {
        return None;
    }
    let tokens = tokenize(text, false, Default::default()).map_while(Result::ok);
    let words: Vec<_> = tokens
        .map(|(token, span)| {
            (
                token,
                text.get(span.start_offset as usize..span.end_offset as usize).unwrap_or_default(),
            )
        })
        .collect();
    let is_call = |near: &[Word]| matches!(near, [(before, _), (Token::Ident(name), _), (Token::ParenOpen, _)] if *name == function && !matches!(before, Token::Dot));
    let call = &words[words.windows(3).position(is_call)? + 2..];
    let keywords = parts(&call[inside(call)?], ",").filter_map(|part| match part {
        [(Token::Ident(name), _), (Token::Assign, _), rest @ ..] => {
            Some((name.to_string(), value(rest, 0)))
        }
        _ => None,
    });
    Some(keywords.collect::<Map<_, _>>()).filter(|keywords| !keywords.is_empty())
}

fn step((token, _): &Word) -> isize {
    match token {
        Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => 1,
        Token::ParenClose | Token::BracketClose | Token::BraceClose => -1,
        _ => 0,
    }
}

/// What the bracket that starts `words` holds.
fn inside(words: &[Word]) -> Option<Range<usize>> {
    let mut depth = 0;
    let end = words.iter().position(|word| {
        depth += step(word);
        depth == 0
    });
    end.filter(|&end| end > 0).map(|end| 1..end)
}

fn parts<'a, 'b>(
    words: &'a [Word<'b>],
    separator: &'a str,
) -> impl Iterator<Item = &'a [Word<'b>]> {
    let mut depth = 0;
    let is_separator = move |word: &Word| {
        depth += step(word);
        depth == 0 && word.1 == separator
    };
    words.split(is_separator).filter(|part| !part.is_empty())
}

fn literal((token, text): &Word) -> Option<Value> {
    match (token, *text) {
        (Token::Str(text), _) => Some((*text).into()),
        (Token::String(text), _) => Some((**text).into()),
        (Token::Int(number), _) => Some((*number).into()),
        (Token::Float(number), _) => Some((*number).into()),
        (_, "true" | "True") => Some(true.into()),
        (_, "false" | "False") => Some(false.into()),
        (_, "none" | "None") => Some(Value::Null),
        _ => None,
    }
}

fn value(words: &[Word], depth: usize) -> Value {
    const MAX_DEPTH: usize = 64;
    let held = inside(words).filter(|held| held.end + 1 == words.len() && depth < MAX_DEPTH);
    let items = parts(held.clone().map_or(&[], |held| &words[held]), ",");
    match words {
        [lone] if let Some(literal) = literal(lone) => literal,
        [(Token::Minus, _), (Token::Int(_) | Token::Float(_), digits)]
            if let Ok(number) = format!("-{digits}").parse() =>
        {
            Value::Number(number)
        }
        [(Token::BracketOpen, _), ..] if held.is_some() => {
            items.map(|item| value(item, depth + 1)).collect()
        }
        [(Token::BraceOpen, _), ..] if held.is_some() => items
            .filter_map(|item| {
                let mut sides = parts(item, ":").map(|side| value(side, depth + 1));
                Some((crate::text(&from_json(&sides.next()?)), sides.next()?))
            })
            .collect(),
        _ => spaced(words).into(),
    }
}

fn spaced(words: &[Word]) -> String {
    let (mut text, mut before) = (String::new(), "(");
    for word in words {
        let is_after_operand = before
            .ends_with(|last: char| last.is_alphanumeric() || "_)]".contains(last))
            && !["not", "and", "or", "in"].contains(&before);
        let is_tight = ["(", "[", "{", ".", "="].contains(&before)
            || [")", "]", "}", ".", "=", ",", ":"].contains(&word.1)
            || (["(", "["].contains(&word.1) && is_after_operand);
        text.push_str(if is_tight { "" } else { " " });
        text.push_str(
            &literal(word).map_or(word.1.to_owned(), |literal| repr(&from_json(&literal))),
        );
        before = word.1;
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::written_keywords;

    #[test]
    fn literals_are_values_and_the_rest_is_text() {
        let text = r#"{# config(no=1) #} {{ a.config(no=1) }} {{ config(
            a = "x", b=[1, -2, none, var( "v",true )], c={'k': target.name=="prod"}, d=(1, 2)[0] ~ 'e') }}"#;
        assert_eq!(
            json!(written_keywords(text, "config")),
            json!({"a": "x", "b": [1, -2, null, "var('v', True)"], "c": {"k": "target.name == 'prod'"}, "d": "(1, 2)[0] ~ 'e'"})
        );
    }
}
