//! Compiles a text and runs one compiled body: a template, a macro or a `call` block.
//!
//! Every run is a fresh evaluation in a shared environment, so nothing but a thread's depth
//! counter ties a macro to its caller.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use minijinja::machinery::{self, Instructions, ast};
use minijinja::{AutoEscape, Error, ErrorKind, Value};

use crate::environment::{Mode, environment};
use crate::failure::{Failure, Origin, error};
use crate::macros::returned;
use crate::native::Printed;
use crate::scope::{Scope, Signature};
use crate::syntax::{Lowering, respell};

const DEEPEST_CALL: usize = 200;
/// The stack that is left for one body and the callables that it uses.
const STACK_PER_CALL: usize = 512 << 10;
/// minijinja's parser can recurse once for each byte, as in `-----1`.
const STACK_PER_BYTE: usize = if cfg!(debug_assertions) { 4096 } else { 512 };

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// The text that was parsed, which messages quote.
pub(crate) struct Source {
    text: String,
    origin: Origin,
}

pub(crate) struct Body {
    pub instructions: Instructions<'static>,
    pub signature: Signature,
    pub source: Arc<Source>,
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<code at {}>", self.source.origin)
    }
}

/// Parses `text` and hands its statements to `lower`.
pub(crate) fn compile<T>(
    text: &str,
    origin: &Origin,
    lower: impl Fn(&mut Lowering, &[ast::Stmt]) -> Result<T, Error>,
) -> Result<T, Failure> {
    let attempt = |text: String| {
        let source = Arc::new(Source { text, origin: origin.clone() });
        let tree = machinery::parse(&source.text, "", Default::default())
            .map_err(|error| Failure::leaving(error, origin))?;
        let statements = match &tree {
            ast::Stmt::Template(template) => &template.children[..],
            other => std::slice::from_ref(other),
        };
        let mut lowering = Lowering::new(&source);
        lower(&mut lowering, statements).map_err(|error| {
            Failure::leaving(error, &origin.down(usize::from(lowering.line.saturating_sub(1))))
        })
    };
    let text = match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.to_owned(),
    };
    let stack = STACK_PER_CALL + text.len().min(256 << 10) * STACK_PER_BYTE;
    stacker::maybe_grow(stack, stack, || {
        // Most texts need no respelling, and only an escape changes meaning without an error.
        if !text.contains('\\')
            && let Ok(compiled) = attempt(text.clone())
        {
            return Ok(compiled);
        }
        attempt(respell(&text))
    })
}

/// What a body printed.
pub(crate) struct Output {
    pub text: String,
    /// The values behind the text, in a native render.
    pub printed: Option<Printed>,
}

impl Body {
    /// An error is either a `return` on its way to a macro, or holds a [`Failure`].
    pub fn run(&self, scope: Scope, mode: Mode) -> Result<Output, Error> {
        let level = Level::enter()?;
        let (scope, mut text, blocks) = (Arc::new(scope), String::new(), BTreeMap::new());
        let printed = stacker::maybe_grow(STACK_PER_CALL, 8 * STACK_PER_CALL, || {
            let root = Value::from_dyn_object(scope.clone());
            let out = &mut machinery::make_string_output(&mut text);
            machinery::eval(
                environment(mode),
                &self.instructions,
                root,
                &blocks,
                out,
                AutoEscape::None,
            )
            .map(|(_, mut state)| state.get_extension_mut().map(std::mem::take))
        });
        scope.close();
        drop(level);
        match printed {
            Ok(printed) => Ok(Output { text, printed }),
            Err(error) if returned(&error).is_some() => Err(error),
            Err(error) => Err(self.failure(error).into()),
        }
    }

    pub fn failure(&self, error: Error) -> Failure {
        let subject = error.range().and_then(|range| self.source.text.get(range));
        let undefined = subject
            .filter(|subject| error.kind() == ErrorKind::UndefinedError && !subject.is_empty())
            .filter(|_| error.detail().is_none());
        let mut failure = Failure::leaving(error, &self.source.origin);
        if let Some(subject) = undefined {
            failure.message = format!("'{subject}' is undefined");
        }
        failure
    }
}

/// One level of calls on this thread.
struct Level;

impl Level {
    fn enter() -> Result<Self, Error> {
        if DEPTH.get() >= DEEPEST_CALL {
            return Err(error(format!(
                "endless recursion: macros are nested more than {DEEPEST_CALL} calls deep"
            )));
        }
        DEPTH.set(DEPTH.get() + 1);
        Ok(Self)
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}
