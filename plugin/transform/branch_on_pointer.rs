//! Replaces accesses through a choice between two pointers by a branch, with accesses in each arm.

use crate::analysis::pointer::uses::Access;
use crate::ir::{Builder, Instruction, Value};
use crate::target::memory_operations::Effect;

/// `choice` is `bases[0]` if `condition` holds, and else `bases[1]`. `accesses` are plain loads or
/// plain stores of one block, in order, through `choice` or one GEP of it. Loads move to the first
/// one and stores to the last. They remain, unused, for the caller to erase.
pub fn branch_on_pointer<'m>(
    choice: Instruction<'m>,
    condition: Value<'m>,
    bases: [Value<'m>; 2],
    accesses: &[Access<'m>],
) {
    let is_load = accesses[0].effect == Effect::Read;
    let position = accesses[if is_load { 0 } else { accesses.len() - 1 }].instruction;

    let arms = position.insert_if_else(condition);
    for access in accesses {
        let old = access.instruction;
        let result = is_load.then(|| Builder::before(position).phi(old.ty()));
        for (arm, base) in arms.into_iter().zip(bases) {
            let (builder, mut pointer) = (Builder::before(arm), base);
            if let Some(gep) = access.pointer().as_instruction().filter(|&gep| gep != choice) {
                let copy = builder.insert_copy(gep);
                copy.set_operand(0, base);
                pointer = *copy;
            }
            if let Some(phi) = result {
                phi.add_incoming(*builder.load(old.ty(), pointer, access.alignment), arm.block());
            } else {
                builder.store(old.operand(0), pointer, access.alignment);
            }
        }
        if let Some(phi) = result {
            old.replace_all_uses_with(*phi);
        }
    }
}
