//! Jinja as Python runs it, on minijinja.
