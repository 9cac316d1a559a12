//! The environments that all renders share, one for each way of rendering.

use std::sync::OnceLock;

use minijinja::{Environment, State, UndefinedBehavior};

use crate::builtins;
use crate::native::{Conversion, Printed};
use crate::values::text;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Mode {
    /// Whether using an undefined value gives another instead of an error.
    pub is_lenient: bool,
    /// Whether printed values are noted.
    pub is_native: bool,
}

impl Mode {
    pub const STRICT: Self = Self { is_lenient: false, is_native: false };

    /// The mode for a body that is called from `state`.
    pub fn of(state: &State) -> Self {
        let is_lenient = state.undefined_behavior() == UndefinedBehavior::Chainable;
        Self { is_lenient, is_native: false }
    }
}

pub(crate) fn environment(mode: Mode) -> &'static Environment<'static> {
    static SHARED: [[OnceLock<Environment>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    SHARED[usize::from(mode.is_lenient)][usize::from(mode.is_native)].get_or_init(|| build(mode))
}

fn build(mode: Mode) -> Environment<'static> {
    let mut env = Environment::new();
    // Debug information copies a frame's variables into every error, and `return` is one.
    env.set_debug(false);
    if mode.is_lenient {
        env.set_undefined_behavior(UndefinedBehavior::Chainable);
    }
    env.set_formatter(move |out, state, value| {
        if mode.is_native {
            Printed::note(state, value);
        }
        match value.as_str() {
            Some(string) => Ok(out.write_str(string)?),
            None => Ok(out.write_str(&text(value))?),
        }
    });
    for (name, conversion) in [
        ("as_text", Conversion::Text),
        ("as_bool", Conversion::Bool),
        ("as_number", Conversion::Number),
        ("as_native", Conversion::Literal),
    ] {
        env.add_filter(name, move |state: &mut State, value: &minijinja::Value| {
            if mode.is_native { Printed::mark(state, value, conversion) } else { value.clone() }
        });
    }
    builtins::install(&mut env);
    env
}
