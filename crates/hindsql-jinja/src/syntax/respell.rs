//! Respells what dbt's Jinja accepts and minijinja's parser does not, keeping every line in place.
//!
//! | Written | Becomes |
//! |---|---|
//! | `{% do a or b %}` | `{% set __do = a or b %}` |
//! | `{% else: %}` | `{% else %}` |
//! | `{{ a, b }}`, `{% for x in a, b %}` | `{{ (a, b) }}`, `{% for x in (a, b) %}` |
//! | `{% test t(a: str) %}` | `{% macro test_t(a) %}` |
//! | `{% materialization m, adapter='a' %}` | `{% macro materialization_m_a(supported_languages=['sql']) %}` |
//! | `+1`, `'\/'` | `1`, `'\\/'` |

use super::tags::{Tag, Tags, string_end, word};

pub(crate) fn respell(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 64);
    let (mut tags, mut copied) = (Tags::new(text), 0);
    // An unclosed tag is left for the parser to report.
    while let Ok(Some(tag)) = tags.next() {
        out.push_str(&text[copied..tag.code_start]);
        let code = literals(&statement(&tag));
        out.push_str(&code);
        let lost = tag.code.matches('\n').count().saturating_sub(code.matches('\n').count());
        out.push_str(&"\n".repeat(lost));
        copied = tag.code_start + tag.code.len();
    }
    out + &text[copied..]
}

fn statement(tag: &Tag) -> String {
    let (keyword, rest) = tag.keyword();
    let lead = &tag.code[..tag.code.len() - rest.len() - keyword.len()];
    let rest = rest.trim_end().strip_suffix(':').filter(|_| tag.is_statement).unwrap_or(rest);
    match keyword {
        "" if !tag.is_statement => tuple(rest),
        "do" => format!("{lead}set __do = {rest} "),
        "for" => format!("{lead}for{} ", loop_head(rest)),
        "macro" => format!("{lead}macro{} ", untyped(rest)),
        "test" | "data_test" => format!("{lead}macro test_{} ", untyped(rest.trim_start())),
        "materialization" => format!("{lead}macro {} ", materialization(rest)),
        "endtest" | "enddata_test" | "endmaterialization" => format!("{lead}endmacro{rest}"),
        _ => format!("{lead}{keyword}{rest}"),
    }
}

/// The offset and value of each byte outside strings, with the number of brackets around it.
fn outside_strings(code: &str) -> impl Iterator<Item = (usize, u8, usize)> {
    let (bytes, mut at, mut depth) = (code.as_bytes(), 0, 0usize);
    std::iter::from_fn(move || {
        while matches!(bytes.get(at)?, b'\'' | b'"') {
            at = string_end(bytes, at)?;
        }
        let (byte, around) = (bytes[at], depth);
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
        Some((at - 1, byte, around))
    })
}

fn commas(code: &str) -> impl Iterator<Item = usize> {
    outside_strings(code).filter(|&(_, byte, depth)| byte == b',' && depth == 0).map(|(at, ..)| at)
}

fn tuple(code: &str) -> String {
    if commas(code).next().is_some() { format!("({code})") } else { code.to_owned() }
}

fn find_word(code: &str, wanted: &str) -> Option<usize> {
    outside_strings(code)
        .find(|&(at, byte, depth)| {
            depth == 0 && byte.is_ascii_whitespace() && word(&code[at..]).0 == wanted
        })
        .map(|(at, ..)| code.len() - code[at..].trim_start().len())
}

fn loop_head(code: &str) -> String {
    let Some(at) = find_word(code, "in") else { return code.to_owned() };
    let (target, rest) = code.split_at(at + 2);
    let end = find_word(rest, "if").or_else(|| find_word(rest, "recursive"));
    let (items, rest) = rest.split_at(end.unwrap_or(rest.len()));
    format!("{target}{}{rest}", tuple(items))
}

fn untyped(signature: &str) -> String {
    let (mut out, mut copied, mut in_type) = (String::new(), 0, false);
    for (at, byte, _) in outside_strings(signature).filter(|&(.., depth)| depth == 1) {
        if byte == b':' && !in_type {
            out.push_str(&signature[copied..at]);
            (copied, in_type) = (at, true);
        } else if in_type && matches!(byte, b',' | b'=' | b')') {
            (copied, in_type) = (at, false);
        }
    }
    out + &signature[copied..]
}

fn materialization(head: &str) -> String {
    let (name, options) = word(head);
    let (mut adapter, mut languages) = ("default", "['sql']");
    let cuts: Vec<_> = commas(options).chain([options.len()]).collect();
    for cut in cuts.windows(2) {
        let (option, value) = word(&options[cut[0] + 1..cut[1]]);
        match (option, value.trim().strip_prefix('=').map(str::trim)) {
            ("default", None) => {}
            ("adapter", Some(value)) => adapter = value.trim_matches(['\'', '"']),
            ("supported_languages", Some(value)) => languages = value,
            // The parser then reports the option as unexpected.
            _ => return head.to_owned(),
        }
    }
    format!("materialization_{name}_{adapter}(supported_languages={languages})")
}

/// Drops unary plus, and rewrites the escapes that the two languages read differently.
fn literals(code: &str) -> String {
    let mut out = String::with_capacity(code.len());
    let (mut chars, mut quote) = (code.chars(), None);
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', Some(_)) => escape(&mut chars, &mut out),
            ('+', None) if expects_operand(&out) => out.push(' '),
            _ => {
                if quote == Some(c) {
                    quote = None;
                } else if quote.is_none() && matches!(c, '\'' | '"') {
                    quote = Some(c);
                }
                out.push(c);
            }
        }
    }
    out
}

fn expects_operand(before: &str) -> bool {
    before.trim_end().chars().next_back().is_none_or(|c| "([{,:=+-*/%<>~".contains(c))
}

fn escape(chars: &mut std::str::Chars, out: &mut String) {
    match chars.next() {
        Some('\n') | None => {}
        Some('/') => out.push_str(r"\\/"),
        Some('a') => out.push('\x07'),
        Some('v') => out.push('\x0b'),
        Some('U') => {
            let code = chars.as_str().get(..8).and_then(|hex| u32::from_str_radix(hex, 16).ok());
            match code.and_then(char::from_u32) {
                Some(c) => {
                    chars.nth(7);
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        out.push_str(&format!("\\u{unit:04x}"));
                    }
                }
                None => out.push_str(r"\U"),
            }
        }
        Some(other) => out.extend(['\\', other]),
    }
}
