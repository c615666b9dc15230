//! The `alloca`s that are left after LLVM's optimizer, and what keeps each in local memory.
//!
//! SROA turns an `alloca` into registers once every access has a constant offset. For
//! `for (i = 0; i < 8; i++) sum[i] += x`, that takes unrolling the loop over `i`. The answer here
//! only selects what to try: no rewrite relies on it for correctness.

use std::fmt;

use rustc_hash::FxHashSet;

use super::pointer::underlying::get_underlying_objects;
use super::pointer::uses::{Access, Escape, PointerTrace, trace_pointer};
use super::unrolling::{LoopNest, UnrollRefusal, has_unique_assembly, is_optimized_for_speed};
use crate::ir::{AtomicOrdering, Block, Call, Function, Instruction, Opcode, Value};
use crate::support::graph::collect_reachable;
use crate::target::memory_operations::MemoryBuiltin;

const MAX_POINTER_COUNT: u64 = 4;
/// For a loop that has more iterations than its array has bytes, such as the rounds of a hash.
const MAX_REVISITING_TRIP_COUNT: u32 = 128;
/// Inlined code would be compiled with its caller's values of these.
const CODEGEN_ATTRIBUTES: [&str; 7] = [
    "target-features",
    "denormal-fp-math",
    "denormal-fp-math-f32",
    "no-infs-fp-math",
    "no-nans-fp-math",
    "no-signed-zeros-fp-math",
    "unsafe-fp-math",
];

/// An array, struct or scalar in local memory.
pub struct PrivateArray<'m> {
    pub alloca: Instruction<'m>,
    pub bytes: u64,
    pub trace: PointerTrace<'m>,
}

/// Why an array cannot be moved to registers.
#[derive(Clone, Copy)]
pub enum PromotionObstacle<'m> {
    Escapes(Escape<'m>),
    VolatileOrAtomic,
    RuntimeIndex,
    LongLoop,
    Loop(UnrollRefusal),
}

impl fmt::Display for PromotionObstacle<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Escapes(escape) => escape.fmt(formatter),
            Self::VolatileOrAtomic => formatter.write_str("it has a volatile or atomic access"),
            Self::RuntimeIndex => formatter.write_str("an index is known only at run time"),
            Self::LongLoop => formatter.write_str("a loop that indexes it is much longer than it"),
            Self::Loop(refusal) => write!(formatter, "a loop that indexes it {refusal}"),
        }
    }
}

/// The arrays of constant size, in the order of their `alloca`s.
pub fn list_private_arrays(function: Function<'_>) -> Vec<PrivateArray<'_>> {
    let entry = function.blocks().take(1).flat_map(Block::instructions);
    let allocas = entry.filter(|instruction| instruction.opcode() == Opcode::Alloca);
    let arrays = allocas.filter_map(|alloca| {
        let element_bytes = function.module().size_of(alloca.inner_type()?);
        let bytes = element_bytes.checked_mul(alloca.operand(0).as_unsigned()?)?;
        Some(PrivateArray { alloca, bytes, trace: trace_pointer(*alloca, |f| f == function) })
    });
    arrays.filter(|array| array.bytes > 0).collect()
}

impl<'m> PrivateArray<'m> {
    /// Where a remark about the array points.
    pub fn get_site(&self) -> Value<'m> {
        let is_start = |hint: &&Call| hint.callee().name().contains("lifetime.start");
        let declaration = self.trace.hints.iter().find(is_start).map(|hint| **hint);
        let access = self.trace.accesses.last().map(|access| access.instruction);
        *declaration.or(access).unwrap_or(self.alloca)
    }

    /// The calls that must be inlined before [`Self::trace`] is a complete list of plain accesses.
    pub fn list_calls_to_inline(
        &self,
    ) -> Result<Vec<(Call<'m>, Function<'m>)>, PromotionObstacle<'m>> {
        if !self.trace.accesses.iter().all(is_plain_access) {
            return Err(PromotionObstacle::VolatileOrAtomic);
        }
        let passed = self
            .trace
            .calls
            .iter()
            .map(|&(call, _)| (**call, Escape::ToCallee(call.called_function())));
        let uses = self.trace.escapes.iter().copied().chain(passed);
        uses.map(|(site, escape)| {
            find_inlinable_call(site).ok_or(PromotionObstacle::Escapes(escape))
        })
        .collect()
    }

    /// Whether an index with this stride picks one of a few pointers. As selects, they keep their
    /// address space. ptxas itself does this for small arrays of numbers.
    pub fn is_selectable_stride(&self, stride: i64) -> bool {
        let element = self.alloca.inner_type().and_then(|ty| ty.parts().first().copied());
        element.is_some_and(|ty| ty.address_space().is_some())
            && u64::try_from(stride)
                .is_ok_and(|stride| self.bytes <= stride.saturating_mul(MAX_POINTER_COUNT))
    }

    /// The headers of the loops to unroll so that every offset and length becomes a constant.
    pub fn find_index_loops(
        &self,
        nest: &mut LoopNest<'m>,
    ) -> Result<Vec<Block<'m>>, PromotionObstacle<'m>> {
        self.list_calls_to_inline()?;
        let accesses = self.trace.accesses.iter();
        let lengths = accesses.clone().filter(|access| access.bytes.is_none());
        let roots = lengths.map(|access| access.instruction.operand(2));
        let (module, pointers) =
            (self.alloca.function().module(), FxHashSet::from_iter(&self.trace.pointers));
        let (mut headers, mut obstacle) = (Vec::new(), None);
        collect_reachable(accesses.map(Access::pointer).chain(roots), |value| {
            if let Some(offset) = module.gep_offset(value).filter(|_| pointers.contains(&value)) {
                let terms = offset
                    .terms
                    .into_iter()
                    .filter(|&(_, stride)| !self.is_selectable_stride(stride));
                return terms.map(|(index, _)| index).chain([value.operand(0)]).collect();
            }
            let mut inputs =
                list_constant_inputs(value, nest, &mut headers).unwrap_or_else(|found| {
                    obstacle.get_or_insert(found);
                    Vec::new()
                });
            // A choice between this array and other memory may have any index into that memory.
            if pointers.contains(&value) {
                inputs.retain(|input| {
                    input.ty().address_space().is_none() || pointers.contains(input)
                });
            }
            inputs
        });
        let mut is_long = |&header: &Block<'m>| {
            nest.get_full_unroll_count(header).is_ok_and(|count| {
                let is_exact = nest.evolution.get_trip_multiple(header) == count;
                u64::from(count) > self.bytes && !(is_exact && count <= MAX_REVISITING_TRIP_COUNT)
            })
        };
        if obstacle.is_none() && headers.iter().any(&mut is_long) {
            return Err(PromotionObstacle::LongLoop);
        }
        obstacle.map_or(Ok(headers), Err)
    }
}

fn find_inlinable_call(site: Value<'_>) -> Option<(Call<'_>, Function<'_>)> {
    let call = site.as_instruction()?.as_call().filter(|call| call.opcode() == Opcode::Call)?;
    let callee = call.callee().as_function()?;
    let is_recursive = || {
        callee
            .instructions()
            .filter_map(Instruction::as_call)
            .any(|inner| inner.callee() == callee.value())
    };
    let is_inlinable = is_optimized_for_speed(callee)
        && !callee.has_enum_attribute("noinline")
        && !call.has_enum_attribute("noinline")
        && !callee.is_interposable()
        && !callee.is_variadic()
        && call.matches_signature_of(callee)
        && !callee.has_enum_attribute("strictfp")
        && CODEGEN_ATTRIBUTES
            .iter()
            .all(|key| callee.attribute(key) == call.function().attribute(key))
        && !is_recursive()
        && !callee.blocks().any(has_unique_assembly);
    is_inlinable.then_some((call, callee))
}

/// Whether it is a load, store, copy or fill that is neither volatile nor atomic.
pub fn is_plain_access(access: &Access) -> bool {
    let instruction = access.instruction;
    match access.builtin {
        None => {
            instruction.ordering() == Some(AtomicOrdering::NotAtomic) && !instruction.is_volatile()
        }
        Some(MemoryBuiltin::Copy { .. } | MemoryBuiltin::Fill) => instruction.operand(3).is_null(),
        Some(_) => false,
    }
}

/// The values that must become constants for `value` to become one. If `value` changes with each
/// iteration of a loop, that loop is added to `headers`.
fn list_constant_inputs<'m>(
    value: Value<'m>,
    nest: &mut LoopNest<'m>,
    headers: &mut Vec<Block<'m>>,
) -> Result<Vec<Value<'m>>, PromotionObstacle<'m>> {
    use PromotionObstacle::{Loop, RuntimeIndex};
    let Some(instruction) = value.as_instruction() else {
        return if value.is_constant() { Ok(Vec::new()) } else { Err(RuntimeIndex) };
    };
    let is_table = |object: Value| {
        object.opcode() == Some(Opcode::Alloca)
            || object.as_variable().is_some_and(|table| table.definitive_initializer().is_some())
    };
    let block = instruction.block();
    match instruction.opcode() {
        Opcode::Alloca => Ok(Vec::new()),
        Opcode::Phi if nest.is_header(block) => {
            let mut inputs: Vec<_> = value.operands().collect();
            if !headers.contains(&block) {
                headers.push(block);
                match nest.get_full_unroll_count(block) {
                    Ok(_) => {}
                    // As in `for (j = 0; j < i; j++)`, unrolling an outer loop may give it one.
                    Err(UnrollRefusal::RuntimeTripCount) if nest.has_parent(block) => {
                        inputs.extend(nest.list_exit_conditions(block));
                    }
                    Err(refusal) => return Err(Loop(refusal)),
                }
            }
            Ok(inputs)
        }
        // SROA loads from both pointers, and selects between the values.
        Opcode::Select if value.ty().address_space().is_some() => {
            Ok(value.operands().skip(1).collect())
        }
        Opcode::Load if get_underlying_objects(value.operand(0)).all(is_table) => {
            Ok(vec![value.operand(0)])
        }
        _ if instruction.has_side_effects() => Err(RuntimeIndex),
        Opcode::Call if value.operand_count() == 1 => Err(RuntimeIndex),
        _ => Ok(value.operands().collect()),
    }
}
