//! From a file's text to minijinja's instructions.

mod blocks;
mod expressions;
mod lowering;
mod names;
mod nodes;
mod respell;
mod statements;
mod tags;

pub use self::blocks::{Block, BlockKind, blocks};
pub(crate) use self::lowering::Lowering;
pub(crate) use self::respell::respell;
