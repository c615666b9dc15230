//! Replaces a block operation by the loads and stores of its [`Expansion`].

use std::iter::repeat_n;

use crate::analysis::adjacent_accesses::list_plain_accesses;
use crate::analysis::bank_conflicts::sites::may_hold_wide_scalars;
use crate::analysis::expansion::Expansion;
use crate::analysis::pointer::uses::Access;
use crate::ir::{Builder, Call, Instruction, IntPredicate, Module, Opcode, Type, Value};
use crate::target::banks::MAX_ACCESS_BYTES;
use crate::target::memory_operations::MemoryBuiltin::{self, Fill, VectorLoad};

#[derive(Default)]
pub struct Expanded<'m> {
    /// By chunk.
    pub loads: Vec<Instruction<'m>>,
    pub stores: Vec<Instruction<'m>>,
    pub loop_counter: Option<Value<'m>>,
    /// What replaces the call's result.
    pub result: Option<Value<'m>>,
}

/// Replaces a plain copy or fill by a loop over chunks of `loop_chunk_bytes`, which must divide its
/// length, or else by the loads and then the stores of its constant length.
pub fn expand_in_place(access: &Access, loop_chunk_bytes: Option<u32>) {
    let expansion = match loop_chunk_bytes {
        Some(chunk_bytes) => Expansion::Loop { chunk_bytes },
        None => {
            let length = access.bytes.expect("a constant length") as u32;
            let whole = repeat_n(MAX_ACCESS_BYTES, (length / MAX_ACCESS_BYTES) as usize);
            let powers = (0..MAX_ACCESS_BYTES.ilog2()).rev().map(|bit| 1 << bit);
            let chunk_sizes = whole.chain(powers.filter(|bytes| length & bytes != 0)).collect();
            Expansion::Inline { chunk_sizes, loads_first: true }
        }
    };
    // A later change of layout may split a vector into its lanes, and must not tear a scalar.
    let has_wide_lanes = list_plain_accesses(access.instruction)
        .any(|side| side.alignment >= 8 && may_hold_wide_scalars(&side));
    let Expanded { loads, stores, .. } =
        expand_to_lanes(access, &expansion, if has_wide_lanes { 8 } else { 4 });
    // The first chunk may merge with its neighbours, even if it is smaller than its alignment.
    for side in list_plain_accesses(access.instruction).filter(|_| loop_chunk_bytes.is_none()) {
        let parts = if side.operand == 0 { &stores } else { &loads };
        parts.first().into_iter().for_each(|first| first.set_alignment(side.alignment));
    }
    for kind in ["alias.scope", "noalias"] {
        let scopes = access.instruction.metadata(kind);
        loads.iter().chain(&stores).for_each(|part| part.set_metadata(kind, scopes));
    }
    access.instruction.erase();
}

/// The call remains, unused, for the caller to erase.
pub fn expand_block_operation<'m>(access: &Access<'m>, expansion: &Expansion) -> Expanded<'m> {
    expand_to_lanes(access, expansion, 4)
}

fn expand_to_lanes<'m>(
    access: &Access<'m>,
    expansion: &Expansion,
    lane_bytes: u64,
) -> Expanded<'m> {
    let call = access.instruction.as_call().expect("a call of a builtin");
    let builtin = access.builtin.expect("a builtin");
    let builder = Builder::before(*call);
    let mut expanded = Expanded::default();
    match *expansion {
        Expansion::Vector => {
            let (index, bytes) = access.vector_index().zip(access.bytes).expect("a vector access");
            let vector = call.function().module().integer_type(8).array_of(bytes);
            let pointer = builder.gep(vector, access.pointer(), &[index]);
            if builtin == VectorLoad {
                let load = builder.load(call.ty(), pointer, access.alignment);
                call.replace_all_uses_with(*load);
                (expanded.loads, expanded.result) = (vec![load], Some(*load));
            } else {
                expanded.stores.push(builder.store(call.operand(0), pointer, access.alignment));
            }
        }
        Expansion::Inline { ref chunk_sizes, loads_first } => {
            let (mut chunks, mut start) = (Vec::new(), 0);
            for bytes in chunk_sizes.iter().copied().map(u64::from) {
                chunks.push(Chunk {
                    call,
                    start: call.operand(2).ty().constant(start),
                    bytes,
                    lane_bytes,
                });
                start += bytes;
            }
            for batch in chunks.chunks(if loads_first { usize::MAX } else { 1 }) {
                expanded.add_batch(&builder, batch, builtin);
            }
        }
        Expansion::Loop { chunk_bytes } => {
            let length = call.operand(2);
            let shift = length.ty().constant(chunk_bytes.ilog2().into());
            let (counter, body) = call.insert_loop(builder.binary(Opcode::LShr, length, shift));
            let builder = Builder::before(body);
            let mut start = builder.binary(Opcode::Shl, counter, shift);
            if builtin == (MemoryBuiltin::Copy { may_overlap: true }) {
                start = order_move(&builder, call, start, chunk_bytes);
            }
            expanded.add_batch(
                &builder,
                &[Chunk { call, start, bytes: chunk_bytes.into(), lane_bytes }],
                builtin,
            );
            expanded.loop_counter = Some(counter);
        }
    }
    expanded
}

/// The start of the chunk that a move handles in place of the one at `start`. A move to a higher
/// address begins with its last chunk, so that it overwrites no byte before reading it.
fn order_move<'m>(
    builder: &Builder<'m>,
    call: Call<'m>,
    start: Value<'m>,
    chunk_bytes: u32,
) -> Value<'m> {
    let (length, generic) = (call.operand(2), call.function().module().pointer_type(0));
    let [destination, source] =
        [0, 1].map(|index| builder.cast(Opcode::AddrSpaceCast, call.operand(index), generic));
    let last = builder.binary(Opcode::Sub, length, length.ty().constant(chunk_bytes.into()));
    let is_backward = builder.compare(IntPredicate::UGT, destination, source);
    builder.select(is_backward, builder.binary(Opcode::Sub, last, start), start)
}

impl<'m> Expanded<'m> {
    /// Reads all of `chunks`, and then writes them.
    fn add_batch(&mut self, builder: &Builder<'m>, chunks: &[Chunk<'m>], builtin: MemoryBuiltin) {
        let values: Vec<_> =
            chunks.iter().map(|chunk| chunk.build_value(builder, builtin)).collect();
        if builtin != Fill {
            self.loads.extend(values.iter().filter_map(|value| value.as_instruction()));
        }
        for (chunk, value) in chunks.iter().zip(values) {
            let (destination, alignment) = chunk.build_pointer(builder, 0);
            self.stores.push(builder.store(value, destination, alignment));
        }
    }
}

/// Part of a copy or fill. It starts at a multiple of its size, a power of two.
struct Chunk<'m> {
    call: Call<'m>,
    start: Value<'m>,
    bytes: u64,
    lane_bytes: u64,
}

impl<'m> Chunk<'m> {
    fn build_value(&self, builder: &Builder<'m>, builtin: MemoryBuiltin) -> Value<'m> {
        let ty = self.get_type(self.call.function().module());
        if builtin != Fill {
            let (source, alignment) = self.build_pointer(builder, 1);
            return *builder.load(ty, source, alignment);
        }
        let (word, count) = ty.elements();
        let byte = builder.cast(Opcode::ZExt, self.call.operand(1), word);
        let filled = builder.binary(Opcode::Mul, byte, word.constant(0x0101_0101_0101_0101));
        builder.vector(&vec![filled; count as usize])
    }

    fn build_pointer(&self, builder: &Builder<'m>, argument: u32) -> (Value<'m>, u64) {
        let alignment = self.call.argument_alignment(argument).unwrap_or(1).min(self.bytes);
        (builder.offset_bytes(self.call.operand(argument), self.start), alignment)
    }

    fn get_type(&self, module: Module<'m>) -> Type<'m> {
        // Two words already count as one scalar, and merge with neighbouring words.
        let lane_bytes = if self.bytes > 8 { self.lane_bytes } else { self.bytes.min(4) };
        module.integer_type(8 * lane_bytes as u32).repeated((self.bytes / lane_bytes) as u32)
    }
}
