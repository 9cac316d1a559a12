//! A text that is compiled once and rendered many times.

use minijinja::Value;

use crate::environment::Mode;
use crate::failure::{Failure, Origin};
use crate::macros::returned;
use crate::program::{Body, Output, compile};
use crate::scope::{Outer, Scope};

/// Whether a text holds a Jinja delimiter. One that does not is rendered exactly as it is.
pub fn has_jinja(text: &str) -> bool {
    text.match_indices('{').any(|(at, _)| text[at + 1..].starts_with(['{', '%', '#']))
        || text.match_indices('}').any(|(at, _)| text[..at].ends_with(['}', '%', '#']))
}

/// A compiled model, hook or YAML value.
#[derive(Debug)]
pub struct Template(Content);

#[derive(Debug)]
enum Content {
    Plain(String),
    Code(Body),
}

impl Template {
    /// Compiles a text that starts at `origin`.
    pub fn compile(text: &str, origin: &Origin) -> Result<Self, Failure> {
        if !has_jinja(text) {
            return Ok(Self(Content::Plain(text.to_owned())));
        }
        let body = compile(text, origin, |lowering, statements| lowering.template(statements))?;
        Ok(Self(Content::Code(body)))
    }

    /// Its text. A name that it does not set is looked up in `globals`, then among the built-ins.
    pub fn render(&self, globals: &Value) -> Result<String, Failure> {
        Ok(self.run(globals, Mode::STRICT)?.text)
    }

    /// As [`render`](Self::render) for dbt's parse pass, where an attribute, an item or a call of
    /// an undefined value is undefined too. A macro is lenient only if it is given such a value.
    pub fn render_leniently(&self, globals: &Value) -> Result<String, Failure> {
        Ok(self.run(globals, Mode { is_lenient: true, is_native: false })?.text)
    }

    /// The value of a lone `{{ ... }}`, and otherwise its text. A string stays a string unless
    /// `as_bool`, `as_number` or `as_native` was applied to it. As in dbt, an expression of
    /// nothing but literals counts as text.
    pub fn render_native(&self, globals: &Value) -> Result<Value, Failure> {
        let mode = Mode { is_native: true, ..Mode::STRICT };
        let Output { text, printed } = self.run(globals, mode)?;
        match &self.0 {
            Content::Plain(_) => {
                let text = text.replace("\r\n", "\n");
                Ok(text.strip_suffix('\n').unwrap_or(&text).into())
            }
            Content::Code(body) => {
                printed.unwrap_or_default().value(text).map_err(|e| body.failure(e))
            }
        }
    }

    fn run(&self, globals: &Value, mode: Mode) -> Result<Output, Failure> {
        match &self.0 {
            Content::Plain(text) => Ok(Output { text: text.clone(), printed: None }),
            Content::Code(body) => {
                let scope = Scope::new(Vec::new(), Outer::Globals(globals.clone()));
                body.run(scope, mode).map_err(|error| match returned(&error) {
                    Some(_) => body.failure(error),
                    None => error.into(),
                })
            }
        }
    }
}
