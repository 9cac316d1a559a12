//! The string methods that minijinja-contrib lacks, or has without some of Python's arguments.

use minijinja::{Error, Value};

use super::format::braces;
use crate::arguments::{arguments, bind, exactly, flag, integer, integer_or, missing, string};
use crate::failure::{error, unknown_method};
use crate::values::{check_bytes, items, list, pairs, text};

pub(super) fn call(this: &str, name: &str, args: &[Value]) -> Result<Value, Error> {
    Ok(match name {
        "format" => braces(this, args)?,
        "format_map" => {
            let [mapping] = exactly(name, args, ["mapping"])?;
            braces(
                this,
                &[crate::keywords(pairs(&mapping).map(|(key, value)| (text(&key), value)))],
            )?
        }
        "join" => join(this, &items(&exactly(name, args, ["iterable"])?[0])?)?,
        "split" | "rsplit" => {
            let [separator, most] = arguments(name, args, ["sep", "maxsplit"])?;
            let parts = usize::try_from(integer_or(most, -1)?).map_or(usize::MAX, |most| most + 1);
            let separator = separator.as_ref().map(string).transpose()?;
            strings(split(this, separator, parts, name == "rsplit")?)
        }
        "splitlines" => {
            let [keep_ends] = arguments(name, args, ["keepends"])?;
            strings(lines(this, flag(keep_ends)))
        }
        "partition" | "rpartition" => {
            let [separator] = exactly(name, args, ["sep"])?;
            let separator = string(&separator)?;
            let (found, otherwise) = match name {
                "partition" => (this.split_once(separator), (this, "", "")),
                _ => (this.rsplit_once(separator), ("", "", this)),
            };
            found.map_or(otherwise, |(before, after)| (before, separator, after)).into()
        }
        "replace" => {
            let [old, new, count] = bind(name, args, ["old", "new", "count"])?;
            replace(
                this,
                string(&old.unwrap_or_default())?,
                string(&new.unwrap_or_default())?,
                count,
            )?
        }
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => {
            search(this, name, args)?
        }
        "removeprefix" => {
            this.strip_prefix(string(&exactly(name, args, ["prefix"])?[0])?).unwrap_or(this).into()
        }
        "removesuffix" => {
            this.strip_suffix(string(&exactly(name, args, ["suffix"])?[0])?).unwrap_or(this).into()
        }
        "ljust" | "rjust" | "center" | "zfill" => {
            let [width, fill] = arguments(name, args, ["width", "fillchar"])?;
            let fill = fill.as_ref().map_or(Ok(" "), string)?;
            pad(this, name, integer(&width.ok_or_else(|| missing(name, "width"))?)?, fill)?
        }
        "title" => title(this).into(),
        "istitle" => (this.chars().any(is_cased) && title(this) == this).into(),
        "casefold" => this.to_lowercase().replace('ß', "ss").into(),
        "swapcase" => {
            let swap = |c: char| {
                if c.is_uppercase() {
                    c.to_lowercase().to_string()
                } else {
                    c.to_uppercase().to_string()
                }
            };
            this.chars().map(swap).collect::<String>().into()
        }
        "isdecimal" => (!this.is_empty() && this.chars().all(|c| c.is_ascii_digit())).into(),
        "isidentifier" => {
            let starts_well = this.starts_with(|c: char| c.is_alphabetic() || c == '_');
            (starts_well && this.chars().all(|c| c.is_alphanumeric() || c == '_')).into()
        }
        _ => return unknown_method(),
    })
}

fn strings(parts: Vec<&str>) -> Value {
    list(parts.into_iter().map(Value::from).collect())
}

pub(super) fn join(separator: &str, items: &[Value]) -> Result<Value, Error> {
    let mut out = String::new();
    for (at, item) in items.iter().enumerate() {
        out.push_str(if at > 0 { separator } else { "" });
        match item.as_str() {
            Some(string) => out.push_str(string),
            None => out.push_str(&text(item)),
        }
        check_bytes(out.len())?;
    }
    Ok(out.into())
}

pub(super) fn replace(
    this: &str,
    old: &str,
    new: &str,
    count: Option<Value>,
) -> Result<Value, Error> {
    let count = usize::try_from(integer_or(count, -1)?).unwrap_or(usize::MAX);
    if new.len() > old.len() {
        check_bytes(
            this.len()
                + this.matches(old).take(count).count().saturating_mul(new.len() - old.len()),
        )?;
    }
    Ok(this.replacen(old, new, count).into())
}

fn split<'a>(
    this: &'a str,
    separator: Option<&str>,
    most: usize,
    from_end: bool,
) -> Result<Vec<&'a str>, Error> {
    let mut parts: Vec<_> = match separator {
        Some("") => return Err(error("the separator is empty")),
        Some(separator) if from_end => this.rsplitn(most, separator).collect(),
        Some(separator) => this.splitn(most, separator).collect(),
        None => {
            let (mut parts, mut rest) = (Vec::new(), this);
            loop {
                rest = if from_end { rest.trim_end() } else { rest.trim_start() };
                if rest.is_empty() {
                    break parts;
                }
                let cut = match from_end {
                    true => {
                        rest.rsplit_once(char::is_whitespace).map(|(others, part)| (part, others))
                    }
                    false => rest.split_once(char::is_whitespace),
                };
                let (part, others) = cut.filter(|_| parts.len() + 1 < most).unwrap_or((rest, ""));
                parts.push(part);
                rest = others;
            }
        }
    };
    if from_end {
        parts.reverse();
    }
    Ok(parts)
}

pub(super) fn lines(this: &str, keep_ends: bool) -> Vec<&str> {
    let (mut lines, mut rest) = (Vec::new(), this);
    while let Some(at) = rest.find(['\n', '\r', '\x0b', '\x0c']) {
        let end = at + if rest[at..].starts_with("\r\n") { 2 } else { 1 };
        lines.push(&rest[..if keep_ends { end } else { at }]);
        rest = &rest[end..];
    }
    lines.extend(Some(rest).filter(|rest| !rest.is_empty()));
    lines
}

/// An index that may count from the end, brought within a length.
pub(super) fn clamp(index: i64, length: usize) -> usize {
    (if index < 0 { index + length as i64 } else { index }).clamp(0, length as i64) as usize
}

fn search(this: &str, name: &str, args: &[Value]) -> Result<Value, Error> {
    let [wanted, start, end] = bind(name, args, ["sub", "start", "end"])?;
    let wanted = wanted.ok_or_else(|| missing(name, "sub"))?;
    let offset = |index: Option<Value>, default: usize| match index.filter(|index| !index.is_none())
    {
        Some(index) => {
            let at = clamp(integer(&index)?, this.chars().count());
            Ok::<_, Error>(this.char_indices().nth(at).map_or(this.len(), |(offset, _)| offset))
        }
        None => Ok(default),
    };
    let (start, end) = (offset(start, 0)?, offset(end, this.len())?);
    let part = &this[start..end.max(start)];
    let found = match name {
        "startswith" | "endswith" => {
            let choices = if wanted.as_str().is_some() { vec![wanted] } else { items(&wanted)? };
            let choices = choices.iter().map(string).collect::<Result<Vec<_>, _>>()?;
            let fits = |choice| {
                if name == "startswith" { part.starts_with(choice) } else { part.ends_with(choice) }
            };
            return Ok(choices.into_iter().any(fits).into());
        }
        "count" => return Ok(part.matches(string(&wanted)?).count().into()),
        "find" | "index" => part.find(string(&wanted)?),
        _ => part.rfind(string(&wanted)?),
    };
    match found {
        Some(at) => Ok(this[..start + at].chars().count().into()),
        None if name.ends_with("find") => Ok((-1).into()),
        None => Err(error(format!("{wanted:?} is not in the string"))),
    }
}

pub(super) fn pad(this: &str, how: &str, width: i64, fill: &str) -> Result<Value, Error> {
    let width = usize::try_from(width).unwrap_or(0);
    let room = width.saturating_sub(this.chars().count());
    check_bytes(room.saturating_mul(fill.len().max(1)))?;
    let before = match how {
        "ljust" => 0,
        "center" => room / 2 + (room & width & 1),
        "zfill" => {
            let (sign, digits) = this.split_at(usize::from(this.starts_with(['+', '-'])));
            return Ok([sign, &"0".repeat(room), digits].concat().into());
        }
        _ => room,
    };
    Ok([&fill.repeat(before), this, &fill.repeat(room - before)].concat().into())
}

fn is_cased(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase()
}

fn title(this: &str) -> String {
    capitalize_after(this, |c| !is_cased(c))
}

/// Upper case at the start and after each boundary, and lower case elsewhere.
pub(super) fn capitalize_after(this: &str, is_boundary: impl Fn(char) -> bool) -> String {
    let (mut out, mut starts_word) = (String::with_capacity(this.len()), true);
    for c in this.chars() {
        if starts_word {
            out.extend(c.to_uppercase())
        } else {
            out.extend(c.to_lowercase())
        }
        starts_word = is_boundary(c);
    }
    out
}
