//! Reads a kernel's by-value parameter in place of a private copy of it.
//!
//! The copy and the parameter hold the same bytes if one `memcpy` from the parameter is the copy's
//! only write, and nothing writes the parameter. A read before that `memcpy`, or outside its
//! bytes, had no defined value.

use crate::analysis::pointer::underlying::resolve_constant_offsets;
use crate::analysis::pointer::uses::{PointerTrace, trace_pointer};
use crate::analysis::private_arrays::{PrivateArray, is_plain_access};
use crate::ir::{Builder, Call, Function, Instruction, Opcode, Value};
use crate::target::memory_operations::{Effect, MemoryBuiltin};

/// The `memcpy` that fills an array from `parameter`, starting at byte `offset`.
pub struct ParameterCopy<'m> {
    copy: Instruction<'m>,
    parameter: Value<'m>,
    offset: u64,
    alignment: u64,
}

/// Whether `trace` has every access, and its address is never observed.
fn is_closed(trace: &PointerTrace) -> bool {
    trace.escapes.is_empty() && trace.calls.is_empty() && trace.accesses.iter().all(is_plain_access)
}

pub fn find_parameter_copy<'m>(
    kernel: Function<'m>,
    array: &PrivateArray<'m>,
) -> Option<ParameterCopy<'m>> {
    let (module, trace) = (kernel.module(), &array.trace);
    let mut writes = trace.accesses.iter().filter(|access| access.effect != Effect::Read);
    let write = writes.next().filter(|write| {
        matches!(write.builtin, Some(MemoryBuiltin::Copy { .. }))
            && write.pointer() == *array.alloca
    })?;
    let is_simple =
        |pointer: &Value| matches!(pointer.opcode(), Some(Opcode::Alloca | Opcode::GetElementPtr));
    let is_lifetime_marker = |hint: &Call| hint.callee().name().contains(".lifetime.");
    if writes.next().is_some()
        || !is_closed(trace)
        || !trace.comparisons.is_empty()
        || !trace.pointers.iter().all(is_simple)
        || !trace.hints.iter().all(is_lifetime_marker)
    {
        return None;
    }

    let source = write.instruction.operand(1);
    let sources =
        resolve_constant_offsets(module, source, |object, offset| Some((object, offset)))?;
    let [(parameter, offset)] = sources[..] else { return None };
    let index = kernel.parameters().position(|candidate| candidate == parameter)? as u32;
    let (ty, offset) = (kernel.parameter_by_value_type(index)?, u64::try_from(offset).ok()?);
    let uses = trace_pointer(parameter, |function| function == kernel);
    let is_read_only = uses.accesses.iter().all(|access| access.effect == Effect::Read);
    let is_inside = offset.checked_add(array.bytes)? <= module.size_of(ty);
    if !(is_closed(&uses) && is_read_only && is_inside && parameter.ty() == array.alloca.ty()) {
        return None;
    }
    let declared = kernel.parameter_attribute_value(index, "align").unwrap_or(1);
    let alignment = 1 << (declared | offset).trailing_zeros();
    Some(ParameterCopy { copy: write.instruction, parameter, offset, alignment })
}

/// Erases `array`.
pub fn forward_parameter<'m>(array: &PrivateArray<'m>, found: &ParameterCopy<'m>) {
    // The copy may have been more aligned than its source.
    for read in array.trace.accesses.iter().filter(|access| access.alignment > found.alignment) {
        read.instruction.set_operand_alignment(read.operand, found.alignment);
    }
    let offset = array.alloca.function().module().integer_type(64).constant(found.offset);
    let source = Builder::before(array.alloca).offset_bytes(found.parameter, offset);
    array.trace.hints.iter().for_each(|hint| hint.erase());
    found.copy.erase();
    array.alloca.replace_all_uses_with(source);
    array.alloca.erase();
}
