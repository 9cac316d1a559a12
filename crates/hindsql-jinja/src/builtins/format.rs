//! `%` and `str.format`. Fields are picked here, and minijinja formats each one, so that a value
//! can first be turned into the text or the kind of number that its field asks for.

use minijinja::formatting::{FormatStyle, format};
use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use crate::arguments::split;
use crate::failure::error;
use crate::modules;
use crate::values::{Number, check_bytes, repr, text};

fn field(style: FormatStyle, template: &str, value: Value) -> Result<String, Error> {
    for width in template.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()) {
        check_bytes(width.parse().unwrap_or(usize::MAX))?;
    }
    format(style, template, &[value])
}

pub(super) fn percent(template: &str, args: &[Value]) -> Result<Value, Error> {
    let (mut out, mut rest, mut unused) = (String::new(), template, args.iter());
    let incomplete = || error("the format string ends inside a field");
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        let (key, after) = match after.strip_prefix('(') {
            Some(keyed) => keyed
                .split_once(')')
                .map(|(key, after)| (Some(key), after))
                .ok_or_else(incomplete)?,
            None => (None, after),
        };
        let (at, kind) = after
            .char_indices()
            .find(|(_, c)| !"#0123456789.+- ".contains(*c))
            .ok_or_else(incomplete)?;
        rest = &after[at + kind.len_utf8()..];
        if kind == '%' {
            out.push('%');
            continue;
        }
        let value = match key {
            Some(key) => {
                (args.first().and_then(|mapping| mapping.as_object()?.get_value_by_str(key)))
                    .ok_or_else(|| error(format!("there is no key '{key}' to format")))?
            }
            None => unused
                .next()
                .ok_or_else(|| error("too few arguments for the format string"))?
                .clone(),
        };
        let (kind, value) = match (kind, Number::of(&value)) {
            ('s', _) => ('s', text(&value).into()),
            ('r' | 'a', _) => ('s', repr(&value).into()),
            ('d' | 'i' | 'u', Some(number)) => {
                ('d', number.to_integer().map_or(value, Value::from))
            }
            ('e' | 'E' | 'f' | 'F' | 'g' | 'G', Some(number)) => (kind, number.to_float().into()),
            _ => (kind, value),
        };
        out.push_str(&field(FormatStyle::Printf, &format!("%{}{kind}", &after[..at]), value)?);
        check_bytes(out.len())?;
    }
    if unused.any(|arg| args.len() > 1 || !matches!(arg.kind(), ValueKind::Map | ValueKind::Seq)) {
        return Err(error("too many arguments for the format string"));
    }
    Ok((out + rest).into())
}

pub(super) fn braces(template: &str, args: &[Value]) -> Result<Value, Error> {
    let (positional, named) = split(args);
    Fields { positional, named: named.collect(), next: 0 }.fill(template, true).map(Value::from)
}

struct Fields<'a> {
    positional: &'a [Value],
    named: Vec<(Value, Value)>,
    next: usize,
}

impl Fields<'_> {
    fn fill(&mut self, template: &str, may_nest: bool) -> Result<String, Error> {
        let (mut out, mut rest) = (String::new(), template);
        while let Some(at) = rest.find(['{', '}']) {
            out.push_str(&rest[..at]);
            rest = &rest[at..];
            if rest.starts_with("{{") || rest.starts_with("}}") {
                out.push_str(&rest[..1]);
                rest = &rest[2..];
                continue;
            }
            let mut depth = 0;
            let end = rest.find(|c| {
                depth += i32::from(c == '{') - i32::from(c == '}');
                depth <= 0
            });
            let end = end
                .filter(|&end| end > 0)
                .ok_or_else(|| error("the format string has a single brace"))?;
            out.push_str(&self.field(&rest[1..end], may_nest)?);
            check_bytes(out.len())?;
            rest = &rest[end + 1..];
        }
        Ok(out + rest)
    }

    fn field(&mut self, code: &str, may_nest: bool) -> Result<String, Error> {
        let (path, spec) = code.split_once(':').unwrap_or((code, ""));
        let value = match path.split_once('!') {
            Some((path, "s")) => text(&self.pick(path)?).into(),
            Some((path, _)) => repr(&self.pick(path)?).into(),
            None => self.pick(path)?,
        };
        let spec = if may_nest { self.fill(spec, false)? } else { spec.to_owned() };
        if spec.is_empty() {
            return Ok(text(&value));
        }
        if let Some(formatted) = modules::strftime(&value, &spec) {
            return Ok(formatted);
        }
        let value = match Number::of(&value) {
            Some(number) if let Some(spec) = spec.strip_suffix('%') => {
                let template = format!("{{:{spec}f}}%");
                return field(
                    FormatStyle::StrFormat,
                    &template,
                    (number.to_float() * 100.0).into(),
                );
            }
            Some(Number::Decimal(decimal)) => decimal.to_float().into(),
            _ => value,
        };
        field(FormatStyle::StrFormat, &format!("{{:{spec}}}"), value)
    }

    /// The value of a path such as `0`, `name.attribute` or `[1]`.
    fn pick(&mut self, path: &str) -> Result<Value, Error> {
        let mut steps = path.split(['.', '[']).map(|step| step.trim_end_matches(']'));
        let name = steps.next().unwrap_or_default();
        let found = match name.parse::<usize>() {
            Ok(at) => self.positional.get(at),
            Err(_) if name.is_empty() => {
                self.next += 1;
                self.positional.get(self.next - 1)
            }
            Err(_) => {
                self.named.iter().find(|(key, _)| key.as_str() == Some(name)).map(|pair| &pair.1)
            }
        };
        let found =
            found.ok_or_else(|| error(format!("format() has no argument for {{{path}}}")))?;
        steps.try_fold(found.clone(), |value, step| match step.parse() {
            Ok(at) => value.get_item_by_index(at),
            Err(_) => value.get_attr(step),
        })
    }
}
