//! Filters that make text. Each first turns its input into text as Python's `str()` does.

use minijinja::{Environment, Error, State, Value};

use super::format::percent;
use super::{add_filter, strings};
use crate::arguments::{arguments, bind, flag, integer, integer_or, missing, split, string};
use crate::failure::error;
use crate::values::{check_bytes, dict, dumps, pairs, repr, text};

pub(super) fn install(env: &mut Environment<'static>) {
    env.add_filter("string", text);
    env.add_filter("safe", text);
    env.add_filter("pprint", repr);
    env.add_filter("escape", escape);
    env.add_filter("e", escape);
    env.add_filter("forceescape", escape);
    env.add_filter("urlencode", urlencode);
    env.add_filter("title", |value: &Value| {
        strings::capitalize_after(&text(value), |c| c.is_whitespace() || "-({[<".contains(c))
    });
    env.add_filter("wordcount", |value: &Value| {
        text(value)
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .count()
    });
    add_filter(env, "indent", indent);
    add_filter(env, "truncate", truncate);
    add_filter(env, "wordwrap", wordwrap);
    add_filter(env, "tojson", tojson);
    add_filter(env, "trim", |_, value, args| {
        Ok(match arguments("trim", args, ["chars"])? {
            [Some(chars)] => {
                let chars = string(&chars)?;
                text(value).trim_matches(|c| chars.contains(c)).into()
            }
            [None] => text(value).trim().into(),
        })
    });
    add_filter(env, "replace", |_, value, args| {
        let [old, new, count] = bind("replace", args, ["old", "new", "count"])?;
        let new = new.ok_or_else(|| missing("replace", "new"))?;
        strings::replace(&text(value), &text(&old.unwrap_or_default()), &text(&new), count)
    });
    add_filter(env, "center", |_, value, args| {
        let [width] = arguments("center", args, ["width"])?;
        strings::pad(&text(value), "center", integer_or(width, 80)?, " ")
    });
    add_filter(env, "format", |_, value, args| match split(args) {
        ([], named) => percent(&text(value), &[dict(named)]),
        (positional, _) => percent(&text(value), positional),
    });
}

fn escape(value: &Value) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('\'', "&#39;"), ('"', "&#34;")];
    entities.into_iter().fold(text(value), |text, (c, entity)| text.replace(c, entity))
}

fn urlencode(value: &Value) -> String {
    let quote = |value: &Value, is_path: bool| -> String {
        let quote = |byte: u8| match byte {
            b' ' if !is_path => "+".to_owned(),
            b'/' if is_path => "/".to_owned(),
            _ if byte.is_ascii_alphanumeric() || b"_.-~".contains(&byte) => char::from(byte).into(),
            _ => format!("%{byte:02X}"),
        };
        text(value).bytes().map(quote).collect()
    };
    if value.kind() != minijinja::value::ValueKind::Map {
        return quote(value, true);
    }
    let fields =
        pairs(value).map(|(key, value)| format!("{}={}", quote(&key, false), quote(&value, false)));
    fields.collect::<Vec<_>>().join("&")
}

/// An indentation that is given as a width or as the text itself.
fn margin(width: &Value) -> Result<String, Error> {
    match width.as_str() {
        Some(margin) => Ok(margin.to_owned()),
        None => Ok(" ".repeat(check_bytes(integer(width)?.try_into().unwrap_or(0))?)),
    }
}

fn indent(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [width, first, blank] = arguments("indent", args, ["width", "first", "blank"])?;
    let (margin, first, blank) = (margin(&width.unwrap_or(4.into()))?, flag(first), flag(blank));
    let (input, mut out) = (text(value) + "\n", String::new());
    for (at, line) in strings::lines(&input, false).into_iter().enumerate() {
        let is_indented = if at == 0 { first } else { blank || !line.is_empty() };
        out.extend([if at > 0 { "\n" } else { "" }, if is_indented { &margin } else { "" }, line]);
        check_bytes(out.len())?;
    }
    Ok(out.into())
}

fn truncate(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [length, cuts_words, end, leeway] =
        arguments("truncate", args, ["length", "killwords", "end", "leeway"])?;
    let (input, length) = (text(value), integer_or(length, 255)?);
    let end = end.as_ref().map_or(Ok("..."), string)?;
    let room = usize::try_from(length.saturating_sub(end.chars().count() as i64))
        .map_err(|_| error("truncate() needs a length no shorter than its end"))?;
    if input.chars().count() as i64 <= length.saturating_add(integer_or(leeway, 5)?) {
        return Ok(input.into());
    }
    let kept: String = input.chars().take(room).collect();
    let whole_words = kept.rsplit_once(' ').filter(|_| !flag(cuts_words));
    Ok([whole_words.map_or(kept.as_str(), |(words, _)| words), end].concat().into())
}

fn wordwrap(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let names = ["width", "break_long_words", "wrapstring", "break_on_hyphens"];
    let [width, cuts_words, separator, at_hyphens] = arguments("wordwrap", args, names)?;
    let width = usize::try_from(integer_or(width, 79)?).ok().filter(|&width| width > 0);
    let width = width.ok_or_else(|| error("wordwrap() needs a width above zero"))?;
    let [cuts_words, at_hyphens] =
        [cuts_words, at_hyphens].map(|on| on.is_none_or(|on| on.is_true()));
    let length = |text: &str| text.chars().count();
    let mut lines = Vec::new();
    for paragraph in strings::lines(&text(value), false) {
        let mut line = String::new();
        for word in paragraph.split_inclusive(|c| c == ' ' || at_hyphens && c == '-') {
            let is_cut = cuts_words && length(word.trim_end()) > width;
            if !is_cut && !line.is_empty() && length(&line) + length(word.trim_end()) > width {
                lines.push(Value::from(std::mem::take(&mut line).trim_end()));
            }
            for c in word.chars() {
                if is_cut && c != ' ' && length(&line) >= width {
                    lines.push(std::mem::take(&mut line).trim_end().into());
                }
                line.push(c);
            }
        }
        lines.push(line.trim_end().into());
    }
    strings::join(separator.as_ref().map_or(Ok("\n"), string)?, &lines)
}

/// Unlike the global of the same name, the filter sorts keys and is safe inside HTML.
fn tojson(_: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let [indent] = arguments("tojson", args, ["indent"])?;
    let json = dumps(value, true, indent.as_ref().map(margin).transpose()?.as_deref());
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    Ok("<>&'".chars().fold(json, escape).into())
}
