//! Aligns shared arrays to 16 bytes, and tells the back end what that proves of each access.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::analysis::address_spaces::AddressSpaces;
use crate::analysis::adjacent_accesses::{
    get_offset_alignment, has_neighbour, is_self_loop, list_plain_accesses, list_shared_accesses,
};
use crate::analysis::call_graph::CallGraph;
use crate::analysis::group_size::GroupSizes;
use crate::analysis::kernels::get_device;
use crate::analysis::pointer::uses::Access;
use crate::analysis::reach::{Reach, SharedVariable};
use crate::analysis::shared_memory::is_dynamic;
use crate::ir::{Function, ScalarEvolution, Variable};
use crate::passes::Context;
use crate::plan::banks::{Allocation, GrowthBudget};
use crate::records::bank_summary::is_processed;
use crate::records::members::get_source_name;
use crate::target::Arch;
use crate::target::banks::MAX_ACCESS_BYTES;

const ALIGNMENT: u64 = MAX_ACCESS_BYTES as u64;
/// ptxas merges this many neighbouring accesses by itself, whatever their declared alignment,
/// except in a loop over dynamic shared memory.
const PTXAS_MERGE_COUNT: u64 = 4;

pub struct Aligner<'c, 'm> {
    context: &'c Context<'m, 'c>,
    kernels: FxHashSet<Function<'m>>,
    /// Arrays that the linker may replace, or whose padding could cost a kernel resident blocks or
    /// exceed its limit.
    fixed: FxHashSet<Variable<'m>>,
    /// These all start at one address, so they get one alignment.
    dynamic: Vec<Variable<'m>>,
}

impl<'c, 'm> Aligner<'c, 'm> {
    pub fn new(
        context: &'c Context<'m, 'c>,
        graph: &CallGraph<'m>,
        reach: &Reach<'_, 'm>,
        sizes: &GroupSizes<'m>,
    ) -> Self {
        let has_opaque_call = |&function: &Function<'m>| {
            graph.node(function).is_some_and(|node| graph.get_opaque_call(node).is_some())
        };
        let open: FxHashSet<_> = reach
            .ancestors(context.module.functions().filter(has_opaque_call))
            .into_iter()
            .collect();
        let kernels: FxHashSet<_> = graph.kernels().iter().copied().collect();
        // Another module's kernel can call these, and its shared memory has unknown room for padding.
        let is_exported =
            |f: &Function<'m>| !f.is_declaration() && !f.is_local() && !kernels.contains(f);
        let exported =
            FxHashSet::from_iter(reach.descendants(context.module.functions().filter(is_exported)));
        // The linker may choose another module's definition, with that module's alignment. A variable of
        // a template can become internal instead, if no other module's code runs beside its users.
        let is_replaceable = |shared: &&SharedVariable<'m>| {
            let array = shared.variable;
            let is_closed = |user| kernels.contains(user) && !open.contains(user);
            shared.users.iter().any(|user| exported.contains(user))
                || !(array.is_local()
                    || is_dynamic(array)
                    || array.is_link_once()
                        && shared.holders.is_empty()
                        && shared.users.iter().all(is_closed))
        };
        let mut fixed: FxHashSet<_> =
            reach.variables.iter().filter(is_replaceable).map(|shared| shared.variable).collect();
        for (kernel, reached) in reach.kernels() {
            let arrays = reached.iter().map(|r| reach.variables[r.variable].variable).collect_vec();
            let allocations = arrays.iter().map(|array| Allocation {
                bytes: array.size().min(u32::MAX.into()),
                alignment: array.alignment(),
            });
            let required = sizes.get_size(kernel).required;
            let min_size = required.map_or(1, |size| size.into_iter().fold(1, u32::saturating_mul));
            let group_size = if open.contains(&kernel) || arrays.iter().copied().any(is_dynamic) {
                None
            } else {
                Some(min_size)
            };
            let device = get_device(kernel, Arch::Nvptx);
            let budget =
                GrowthBudget::new(Arch::Nvptx, device, &allocations.collect_vec(), group_size);
            if budget.get_free_alignment() < MAX_ACCESS_BYTES {
                fixed.extend(arrays);
            }
        }
        let arrays = reach.variables.iter().map(|shared| shared.variable);
        let dynamic = arrays.filter(|&array| is_dynamic(array)).collect_vec();
        if dynamic.iter().any(|array| fixed.contains(array)) {
            fixed.extend(&dynamic);
        }
        Self { context, kernels, fixed, dynamic }
    }

    fn can_raise(&self, array: Variable<'m>) -> bool {
        !self.fixed.contains(&array) && !is_processed(array)
    }

    /// After unrolling, `merges_all` also aligns the accesses that ptxas could merge, so that later
    /// passes see their width.
    pub fn raise_alignments(&self, function: Function<'m>, merges_all: bool) -> bool {
        let spaces = AddressSpaces::new(function, false);
        let mut evolution = ScalarEvolution::new(function);
        let (mut raisable, mut selected) = (Vec::new(), IndexSet::new());
        for block in function.blocks() {
            let accesses = list_shared_accesses(block, &spaces);
            for (index, &access) in accesses.iter().enumerate() {
                let Some(found) = get_offset_alignment(&access, &mut evolution) else { continue };
                let is_reachable = |&array: &Variable<'m>| {
                    // Another module's kernel may call a function with its own dynamic shared memory.
                    (!is_dynamic(array) || self.kernels.contains(&function))
                        && (array.alignment() >= found.bytes || self.can_raise(array))
                };
                if found.bytes <= access.alignment || !found.arrays.iter().all(is_reachable) {
                    continue;
                }
                let bytes = get_max_width(&access);
                // The back end splits an access into parts of its alignment.
                let merged_bytes = bytes.min(access.alignment)
                    * if merges_all
                        || is_self_loop(block) && found.arrays.iter().copied().any(is_dynamic)
                    {
                        1
                    } else {
                        PTXAS_MERGE_COUNT
                    };
                let is_long_run = merged_bytes < found.bytes
                    && (bytes > merged_bytes
                        || has_neighbour(&accesses, index, merged_bytes, &mut evolution));
                let narrows_copy = bytes > access.alignment
                    && list_plain_accesses(access.instruction)
                        .any(|side| side.alignment > access.alignment);
                if is_long_run || narrows_copy {
                    selected.extend(found.arrays.iter().copied());
                }
                if is_long_run || bytes > access.alignment {
                    raisable.push((access, found));
                }
            }
        }
        drop(evolution);

        for &array in &selected {
            self.raise_array(array);
            self.context.report_applied(function.value(), c"Aligned", || {
                let (array, function) = (get_source_name(array), function.demangled_name());
                format!("'{array}' in '{function}': alignment raised, for wider accesses")
            });
        }
        for (access, found) in raisable {
            if found.arrays.iter().all(|array| selected.contains(array)) {
                access.instruction.set_operand_alignment(access.operand, found.bytes);
            }
        }
        !selected.is_empty()
    }

    fn raise_array(&self, array: Variable<'m>) {
        let aliases = if is_dynamic(array) { &self.dynamic[..] } else { &[array] };
        for &alias in aliases.iter().filter(|&&alias| self.can_raise(alias)) {
            if alias.alignment() < ALIGNMENT {
                alias.set_alignment(ALIGNMENT);
                if alias.is_link_once() {
                    alias.internalize();
                }
            }
        }
    }
}

/// The size of an access, or the largest power of two that divides its run-time length.
fn get_max_width(access: &Access) -> u64 {
    access.bytes.unwrap_or_else(|| {
        let zeros =
            access.instruction.function().module().known_zero_bits(access.instruction.operand(2));
        1 << (!zeros | ALIGNMENT).trailing_zeros()
    })
}
