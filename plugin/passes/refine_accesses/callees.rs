//! Tells a function that was not inlined the address spaces of its pointer arguments.
//!
//! A call that passes global or shared pointers goes to a copy of its callee, in which those
//! parameters are cast to their spaces. Calls with the same spaces share one copy.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::address_spaces::assume_address_space;
use crate::analysis::address_spaces::{AddressSpaces, Spaces, is_generic};
use crate::analysis::loaded_pointers::is_generic_address_use;
use crate::analysis::unrolling::{is_duplicable, is_optimized_for_speed};
use crate::ir::{Call, Function, Instruction, Value};
use crate::passes::Context;
use crate::target::SHARED_SPACE;

const MAX_COPY_COUNT: usize = 4;

/// For each parameter, the address space to assume.
type Signature = Vec<Option<u32>>;

#[derive(Default)]
pub struct CalleeCopies<'m> {
    by_callee: IndexMap<Function<'m>, Vec<(Signature, Function<'m>)>>,
    /// For each copy, the source's function that it descends from.
    originals: FxHashMap<Function<'m>, Function<'m>>,
    /// For each function of the source.
    counts: FxHashMap<Function<'m>, usize>,
}

impl<'m> CalleeCopies<'m> {
    /// Returns whether a call changed. New copies are added to `created`.
    pub fn specialize_calls(
        &mut self,
        context: &Context<'m, '_>,
        caller: Function<'m>,
        spaces: &AddressSpaces<'m>,
        created: &mut Vec<Function<'m>>,
    ) -> bool {
        let mut is_changed = false;
        for call in caller.instructions().filter_map(Instruction::as_call).collect_vec() {
            let Some((callee, signature)) = find_signature(call, spaces) else { continue };
            let copies = self.by_callee.entry(callee).or_default();
            let original = self.originals.get(&callee).copied().unwrap_or(callee);
            let count = self.counts.entry(original).or_default();
            let mut copy =
                copies.iter().find(|(other, _)| *other == signature).map(|found| found.1);
            if copy.is_none() && *count < MAX_COPY_COUNT && is_duplicable(callee) {
                let new = create_copy(callee, &signature);
                copies.push((signature, new));
                created.push(new);
                self.originals.insert(new, original);
                *count += 1;
                copy = Some(new);
            }
            let Some(copy) = copy else { continue };
            context.report_applied(**call, c"CalleeSpecialized", || {
                let (callee, caller) = (callee.demangled_name(), caller.demangled_name());
                format!("call of '{callee}' in '{caller}': its pointers keep their address spaces")
            });
            call.set_callee(copy);
            is_changed = true;
        }
        is_changed
    }

    /// A copy that has replaced its original takes that function's name.
    pub fn erase_unused_originals(self) {
        for (original, copies) in self.by_callee {
            let name = original.name().into_owned();
            if let Some((_, copy)) = copies.first()
                && original.is_local()
                && original.erase_if_dead()
            {
                copy.set_name(&name);
            }
        }
    }
}

/// `None` unless the callee has a use for the space of some argument.
fn find_signature<'m>(
    call: Call<'m>,
    spaces: &AddressSpaces<'m>,
) -> Option<(Function<'m>, Signature)> {
    let callee = call.callee().as_function().filter(|&callee| {
        is_optimized_for_speed(callee)
            && !callee.is_interposable()
            && call.matches_signature_of(callee)
    })?;
    let get_space = |(index, (argument, parameter)): (u32, (Value<'m>, Value<'m>))| {
        let found = spaces.get(argument);
        // A null pointer would not survive the cast to shared memory and back.
        let is_exact = |&space: &u32| space != SHARED_SPACE || !found.intersects(Spaces::NULL);
        let is_used = is_generic(parameter)
            && callee.parameter_by_value_type(index).is_none()
            && parameter.uses().any(is_generic_address_use);
        found.get_single_space().filter(|space| is_used && is_exact(space))
    };
    let signature =
        (0..).zip(call.arguments().zip(callee.parameters())).map(get_space).collect_vec();
    signature.iter().any(Option::is_some).then_some((callee, signature))
}

fn create_copy<'m>(callee: Function<'m>, signature: &Signature) -> Function<'m> {
    let copy = callee.clone_internal();
    let start = copy.blocks().next().expect("a defined function").insertion_point();
    for (parameter, space) in copy.parameters().zip(signature) {
        if let Some(space) = *space {
            assume_address_space(parameter, space, start);
        }
    }
    copy
}
