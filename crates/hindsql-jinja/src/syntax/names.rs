//! Identifiers that live as long as the process.
//!
//! minijinja's instructions borrow their names. Interning them, and keeping all other text in
//! constants, frees a compiled template from its source. Each distinct name is kept once.

use std::collections::BTreeSet;

use parking_lot::RwLock;

static NAMES: RwLock<BTreeSet<&'static str>> = RwLock::new(BTreeSet::new());

pub(super) fn intern(name: &str) -> &'static str {
    if let Some(known) = NAMES.read().get(name) {
        return known;
    }
    let mut names = NAMES.write();
    let kept = names.get(name).copied().unwrap_or_else(|| Box::leak(name.into()));
    names.insert(kept);
    kept
}
