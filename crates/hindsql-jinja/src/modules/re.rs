//! The `re` module. Each function compiles its pattern and calls the method of the same name.

use std::ops::Range;
use std::sync::Arc;

use fancy_regex::Regex;
use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, State, Value};

use super::pattern::{FLAGS, Groups, Pattern, find, whole};
use crate::arguments::{arguments, exactly, function, function_with_state, integer_or, string};
use crate::failure::{error, unknown_method};
use crate::values::{check_bytes, dict, list, none, text, tuple};

const METHODS: [&str; 8] =
    ["match", "fullmatch", "search", "findall", "finditer", "split", "sub", "subn"];

pub(super) fn module() -> Value {
    let mut members =
        vec![("NOFLAG", 0.into()), ("escape", function(escape)), ("compile", function(compile))];
    members.extend(
        FLAGS
            .into_iter()
            .flat_map(|(name, letter, bit)| [(name, bit.into()), (letter, bit.into())]),
    );
    members.extend(
        METHODS.map(|name| (name, function_with_state(move |state, args| call(state, name, args)))),
    );
    dict(members)
}

fn escape(args: &[Value]) -> Result<Value, Error> {
    let [text] = exactly("escape", args, ["pattern"])?;
    let escape =
        |c| "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(c).then_some('\\').into_iter().chain([c]);
    Ok(string(&text)?.chars().flat_map(escape).collect::<String>().into())
}

fn pattern(source: Option<Value>, flags: Option<Value>) -> Result<Pattern, Error> {
    let source = source.unwrap_or_else(none);
    match source.downcast_object_ref::<Pattern>() {
        Some(compiled) => Ok(compiled.clone()),
        None => Ok(Pattern { source: string(&source)?.to_owned(), flags: integer_or(flags, 0)? }),
    }
}

fn compile(args: &[Value]) -> Result<Value, Error> {
    let [source, flags] = arguments("compile", args, ["pattern", "flags"])?;
    let pattern = pattern(source, flags)?;
    pattern.regex("", "")?;
    Ok(Value::from_object(pattern))
}

fn call(state: &mut State, name: &str, args: &[Value]) -> Result<Value, Error> {
    let [source, replacement, subject, most, flags] = match name {
        "sub" | "subn" => arguments(name, args, ["pattern", "repl", "string", "count", "flags"])?,
        "split" => {
            let [source, subject, most, flags] =
                arguments(name, args, ["pattern", "string", "maxsplit", "flags"])?;
            [source, None, subject, most, flags]
        }
        _ => {
            let [source, subject, flags] = arguments(name, args, ["pattern", "string", "flags"])?;
            [source, None, subject, None, flags]
        }
    };
    run(state, &pattern(source, flags)?, name, [replacement, subject, most])
}

impl Object for Pattern {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (key.as_str()? == "pattern").then(|| self.source.as_str().into())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State,
        name: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        if !METHODS.contains(&name) {
            return unknown_method();
        }
        call(state, name, &[&[Value::from_dyn_object(self.clone())], args].concat())
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "re.compile({:?})", Value::from(self.source.as_str()))
    }
}

fn run(
    state: &mut State,
    pattern: &Pattern,
    name: &str,
    args: [Option<Value>; 3],
) -> Result<Value, Error> {
    let [replacement, subject, most] = args;
    let subject = subject.unwrap_or_else(none);
    let text = string(&subject)?;
    let (regex, most) = match name {
        "match" => (pattern.regex(r"\A", "")?, 1),
        "fullmatch" => (pattern.regex(r"\A", r"\z")?, 1),
        "search" => (pattern.regex("", "")?, 1),
        _ => (pattern.regex("", "")?, integer_or(most, 0)?),
    };
    let most = if most == 0 { usize::MAX } else { most.try_into().unwrap_or(0) };
    let found = find(&regex, text, most)?.into_iter();
    let mut found =
        found.map(|groups| Match { regex: regex.clone(), subject: subject.clone(), groups });
    let mut copied = 0;
    let mut before = |found: &Match| {
        let whole = whole(&found.groups);
        text.get(std::mem::replace(&mut copied, whole.end)..whole.start).unwrap_or_default()
    };
    Ok(match name {
        "finditer" => list(found.map(Value::from_object).collect()),
        "findall" => list(found.map(|found| found.summary()).collect()),
        "split" => {
            let mut parts = Vec::new();
            for found in found {
                parts.push(before(&found).into());
                parts.extend(found.inner(&none()));
            }
            parts.push(text[copied..].into());
            list(parts)
        }
        "sub" | "subn" => {
            let (replacement, count, mut out) =
                (replacement.unwrap_or_else(none), found.len(), String::new());
            for found in found {
                out.push_str(before(&found));
                out.push_str(&match replacement.as_str() {
                    Some(template) => found.expand(template)?,
                    None => self::text(&replacement.call(state, &[Value::from_object(found)])?),
                });
                check_bytes(out.len())?;
            }
            out.push_str(&text[copied..]);
            if name == "sub" { out.into() } else { (out, count).into() }
        }
        _ => found.next().map_or_else(none, Value::from_object),
    })
}

#[derive(Debug)]
struct Match {
    regex: Arc<Regex>,
    subject: Value,
    groups: Groups,
}

impl Match {
    fn subject(&self) -> &str {
        self.subject.as_str().unwrap_or_default()
    }

    /// The bytes of the group with this number or name.
    fn range(&self, group: &Value) -> Result<Option<Range<usize>>, Error> {
        let at = match group.as_str() {
            Some(name) => self.regex.capture_names().position(|known| known == Some(name)),
            None => group.as_usize(),
        };
        let range = at.and_then(|at| self.groups.get(at)).cloned();
        range.ok_or_else(|| error(format!("there is no group {group:?}")))
    }

    fn text(&self, range: Option<Range<usize>>, default: &Value) -> Value {
        range.map_or_else(|| default.clone(), |range| self.subject()[range].into())
    }

    fn group(&self, group: &Value, default: &Value) -> Result<Value, Error> {
        Ok(self.text(self.range(group)?, default))
    }

    fn inner(&self, default: &Value) -> Vec<Value> {
        self.groups.iter().skip(1).map(|range| self.text(range.clone(), default)).collect()
    }

    /// What `findall` gives for it.
    fn summary(&self) -> Value {
        match &self.inner(&"".into())[..] {
            [] => self.subject()[whole(&self.groups)].into(),
            [only] => only.clone(),
            several => tuple(several.to_vec()),
        }
    }

    /// In characters.
    fn span(&self, group: &Value) -> Result<(i64, i64), Error> {
        let count = |offset: usize| self.subject()[..offset].chars().count() as i64;
        Ok(self.range(group)?.map_or((-1, -1), |range| (count(range.start), count(range.end))))
    }

    fn expand(&self, template: &str) -> Result<String, Error> {
        let (mut out, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once('\\') {
            out.push_str(before);
            let digits = after.bytes().take(2).take_while(u8::is_ascii_digit).count();
            let named = after.strip_prefix("g<").and_then(|after| after.split_once('>'));
            if let Some((group, after)) = named.or((digits > 0).then(|| after.split_at(digits))) {
                let group = group.parse::<usize>().map_or_else(|_| group.into(), Value::from);
                out.push_str(&text(&self.group(&group, &"".into())?));
                rest = after;
                continue;
            }
            let mut chars = after.chars();
            match chars.next() {
                Some('n') => out.push('\n'),
                Some('t') => out.push('\t'),
                Some('r') => out.push('\r'),
                Some('\\') => out.push('\\'),
                Some(c) if !c.is_ascii_alphabetic() => out.extend(['\\', c]),
                _ => return Err(error(format!("the replacement '{template}' has a bad escape"))),
            }
            rest = chars.as_str();
        }
        Ok(out + rest)
    }
}

impl Object for Match {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.group(key, &none())
            .ok()
            .or_else(|| (key.as_str()? == "string").then(|| self.subject.clone()))
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State,
        name: &str,
        args: &[Value],
    ) -> Result<Value, Error> {
        let first = args.first().cloned().unwrap_or(0.into());
        let default =
            || arguments(name, args, ["default"]).map(|[default]| default.unwrap_or_else(none));
        Ok(match name {
            "group" if args.len() > 1 => tuple(
                args.iter().map(|group| self.group(group, &none())).collect::<Result<_, _>>()?,
            ),
            "group" => self.group(&first, &none())?,
            "groups" => tuple(self.inner(&default()?)),
            "groupdict" => {
                let groups = self.regex.capture_names().skip(1).zip(self.inner(&default()?));
                dict(groups.filter_map(|(name, value)| Some((name?, value))))
            }
            "start" => self.span(&first)?.0.into(),
            "end" => self.span(&first)?.1.into(),
            "span" => self.span(&first)?.into(),
            "expand" => self.expand(string(&first)?)?.into(),
            _ => return unknown_method(),
        })
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (span, text) =
            (self.span(&0.into()).unwrap_or_default(), &self.subject()[whole(&self.groups)]);
        write!(f, "<re.Match object; span={span:?}, match={:?}>", Value::from(text))
    }
}
