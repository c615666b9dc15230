//! Which loops the source asks not to unroll fully.
//!
//! LLVM marks a loop that it has partly unrolled just as clang marks `#pragma unroll 1`. So before
//! LLVM's unroller runs, each loop with a pragma gets one more property, which is removed again
//! after its last reader.

use rustc_hash::FxHashMap;

use crate::ir::{Instruction, Module, Node};

/// The loop property, and the named metadata that says that the module's loops have been marked.
const MARK: &str = "kpasses.unroll_pragma";
const LOOP_ID: &str = "llvm.loop";
const NO_REMAINDER: &str = "llvm.loop.unroll.runtime.disable";
const LIMITS: [&str; 3] =
    ["llvm.loop.unroll.disable", "llvm.loop.unroll.count", "llvm.loop.disable_nonforced"];

#[derive(Clone, Copy)]
pub struct UnrollPragmas {
    is_marked: bool,
}

impl UnrollPragmas {
    pub fn new(module: Module) -> Self {
        Self { is_marked: !module.named_metadata(MARK).is_empty() }
    }

    /// `latch` is a branch back to a loop's header.
    pub fn limits_unrolling(self, latch: Instruction) -> bool {
        let properties: &[&str] = if self.is_marked { &[MARK] } else { &LIMITS };
        latch.metadata(LOOP_ID).is_some_and(|id| has_property(id, properties))
    }
}

pub fn mark_unroll_pragmas(module: Module) {
    if !UnrollPragmas::new(module).is_marked {
        set_marks(module, &LIMITS, true);
        module.append_named_metadata(MARK, module.node(&[]));
    }
}

pub fn unmark_unroll_pragmas(module: Module) {
    if UnrollPragmas::new(module).is_marked {
        set_marks(module, &[MARK], false);
        module.erase_named_metadata(|name| name == MARK);
    }
}

/// Keeps LLVM from unrolling the loop of `latch` with a remainder loop.
pub fn forbid_remainder_loop(latch: Instruction) {
    if let Some(id) = latch.metadata(LOOP_ID) {
        let id = latch.function().module().edit_loop_id(id, NO_REMAINDER, true);
        latch.set_metadata(LOOP_ID, Some(id));
    }
}

/// Adds or removes the mark of each loop that has one of `properties`.
fn set_marks(module: Module, properties: &[&str], is_present: bool) {
    // The latches of one loop must keep sharing one node.
    let mut edited = FxHashMap::default();
    for latch in module.functions().flat_map(|f| f.blocks()).map(|block| block.terminator()) {
        if let Some(id) = latch.metadata(LOOP_ID).filter(|&id| has_property(id, properties)) {
            let edit = || module.edit_loop_id(id, MARK, is_present);
            latch.set_metadata(LOOP_ID, Some(*edited.entry(id).or_insert_with(edit)));
        }
    }
}

fn has_property(id: Node, names: &[&str]) -> bool {
    id.list_property_names().iter().any(|name| names.contains(&name.as_ref()))
}
