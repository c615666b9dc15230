//! Finds the kernels whose WMMA operations can all be replaced by `mma` and per-lane accesses.

use rustc_hash::FxHashMap;

use super::kernels::get_device_name;
use super::matrices::get_stride_operand;
use super::pointer::underlying::get_underlying_objects;
use super::scope::KernelScope;
use super::shared_memory::is_shared_pointer;
use crate::ir::{Call, Function, Instruction, Opcode, ScalarEvolution};
use crate::target::device::parse_compute_capability;
use crate::target::wmma::{
    CHUNK_BYTES, Fragment, INTRINSIC_PREFIX, MIN_MMA_CAPABILITY, Product, parse_fragment,
    parse_product,
};

/// A WMMA load or store.
pub struct Transfer<'m> {
    pub call: Call<'m>,
    pub fragment: Fragment,
    /// Whether `ldmatrix` can replace it.
    pub is_matrix_load: bool,
}

/// All WMMA operations of one kernel, in program order.
#[derive(Default)]
pub struct WmmaOperations<'m> {
    pub transfers: Vec<Transfer<'m>>,
    pub products: Vec<(Call<'m>, Product)>,
}

impl<'m> WmmaOperations<'m> {
    /// `None` unless the one kernel of `scope` has such operations, each can be replaced, and no
    /// other code that it runs can interpret a fragment.
    pub fn find_replaceable(scope: &KernelScope<'_, 'm>) -> Option<Self> {
        let kernel = scope.kernels().next()?;
        let capability = parse_compute_capability(&get_device_name(kernel))?;
        if capability < MIN_MMA_CAPABILITY || scope.has_opaque_call() {
            return None;
        }
        let mut operations = Self::default();
        let instructions = scope.functions().flat_map(|function| function.instructions());
        for call in instructions.filter_map(Instruction::as_call) {
            let name = call.callee().name();
            if call.asm_text().is_some_and(|text| text.contains("wmma.")) {
                return None;
            } else if !name.starts_with(INTRINSIC_PREFIX) {
                continue;
            } else if call.function() != kernel || call.opcode() != Opcode::Call {
                return None;
            }
            match parse_fragment(&name) {
                Some(fragment) => operations.transfers.push(Transfer::new(call, fragment)?),
                None => operations.products.push((call, parse_product(&name)?)),
            }
        }
        let is_replaceable =
            !operations.transfers.is_empty() && operations.has_only_whole_warp_loads(kernel);
        is_replaceable.then_some(operations)
    }

    /// LLVM's WMMA loads are not convergent, so one may have been sunk into a branch that only some
    /// lanes take. All lanes execute a load that dominates a product or shares its block, and
    /// likewise an accumulator's load that dominates a store.
    fn has_only_whole_warp_loads(&self, kernel: Function<'m>) -> bool {
        let (stores, loads): (Vec<_>, Vec<_>) =
            self.transfers.iter().partition(|t| t.fragment.is_store);
        // The last of each block stands for the others.
        let by_block = |call: Call<'m>| (call.block(), *call);
        let products: FxHashMap<_, _> =
            self.products.iter().map(|(call, _)| by_block(*call)).collect();
        let stores: FxHashMap<_, _> = stores.iter().map(|store| by_block(store.call)).collect();
        let evolution = ScalarEvolution::new(kernel);
        loads.iter().all(|load| {
            let stores = stores.values().filter(|_| load.fragment.is_accumulator);
            let mut users = products.values().chain(stores);
            products.contains_key(&load.call.block())
                || users.any(|&user| evolution.dominates(*load.call, user))
        })
    }
}

impl<'m> Transfer<'m> {
    /// `None` if per-lane accesses cannot replace the call, or would be more than ptxas makes.
    fn new(call: Call<'m>, fragment: Fragment) -> Option<Self> {
        let Fragment { element_bytes, is_accumulator, is_transposed, .. } = fragment;
        // Such a stride is invalid, but ptxas's generic loads may accept it.
        let stride =
            call.operand(get_stride_operand(call)).as_unsigned().filter(|_| fragment.has_stride);
        if stride.is_some_and(|stride| !stride.is_multiple_of((CHUNK_BYTES / element_bytes).into()))
        {
            return None;
        }
        let pointer = call.operand(0);
        let is_shared =
            is_shared_pointer(pointer) || get_underlying_objects(pointer).all(is_shared_pointer);
        let is_matrix_load = match element_bytes {
            _ if !fragment.has_blocks() => return None,
            1 => is_shared && !is_transposed,
            2 if !is_accumulator && is_transposed && !is_shared => return None,
            2 => is_shared && !is_accumulator,
            _ => false,
        };
        Some(Self { call, fragment, is_matrix_load })
    }
}
