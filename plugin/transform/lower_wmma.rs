//! Replaces a kernel's WMMA operations by `mma`, `ldmatrix`, loads and stores.
//!
//! Each lane then has its own address, so any layout that keeps those accesses whole is valid. The
//! PTX ISA does not say which lane holds which element of a WMMA fragment, so the replacement is
//! all or nothing: it is one implementation of WMMA, in instructions whose lanes are specified.
//!
//! A [`TentativeLowering`] shows analyses the new accesses, and can still be reverted.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::matrices::get_stride_operand;
use crate::analysis::wmma_operations::{Transfer, WmmaOperations};
use crate::ir::{Builder, Call, Function, Instruction, Module, Opcode, Type, Value};
use crate::target::SHARED_SPACE;
use crate::target::wmma::{BLOCK_ROWS, Fragment, LANES_PER_ROW, Product, REGISTER_BYTES};

const MAX_MATRIX_COUNT: usize = 4;

/// A kernel that has the new accesses beside its WMMA transfers, whose pointers are poison.
pub struct TentativeLowering<'m> {
    pub kernel: Function<'m>,
    operations: WmmaOperations<'m>,
    /// For each transfer, its pointer and the registers that replace its result.
    replacements: Vec<(Value<'m>, Vec<Value<'m>>)>,
    original_instructions: FxHashSet<Instruction<'m>>,
}

impl<'m> TentativeLowering<'m> {
    pub fn new(kernel: Function<'m>, operations: WmmaOperations<'m>) -> Self {
        let original_instructions = kernel.instructions().collect();
        insert_warp_barriers(kernel, &operations);
        let mut lowering = TransferLowering::new(kernel);
        let replace = |transfer: &Transfer<'m>| {
            let (pointer, registers) = (transfer.call.operand(0), lowering.build(transfer));
            transfer.call.set_operand(0, pointer.ty().poison());
            (pointer, registers)
        };
        let replacements = operations.transfers.iter().map(replace).collect();
        Self { kernel, operations, replacements, original_instructions }
    }

    pub fn revert(self) {
        for (transfer, (pointer, _)) in self.operations.transfers.iter().zip(self.replacements) {
            transfer.call.set_operand(0, pointer);
        }
        let added = self.kernel.instructions().filter(|i| !self.original_instructions.contains(i));
        added.collect_vec().into_iter().rev().for_each(Instruction::erase);
    }

    pub fn commit(self) {
        for (transfer, (_, registers)) in self.operations.transfers.iter().zip(self.replacements) {
            replace_call(transfer.call, &registers);
        }
        for (call, product) in &self.operations.products {
            replace_call(*call, &build_product(*call, product));
        }
    }
}

/// A result that has more fields than `registers` repeats them.
fn replace_call<'m>(call: Call<'m>, registers: &[Value<'m>]) {
    if !registers.is_empty() {
        let builder = Builder::before(*call);
        let result = match call.ty().fields().collect_vec()[..] {
            [] => registers[0],
            ref fields => (0..).zip(fields).zip(registers.iter().cycle()).fold(
                call.ty().poison(),
                |result, ((index, &ty), &register)| {
                    builder.insert_value(result, builder.cast(Opcode::BitCast, register, ty), index)
                },
            ),
        };
        call.replace_all_uses_with(result);
    }
    call.erase();
}

/// Calls an intrinsic that returns `count` values of type `result`.
fn call_intrinsic<'m>(
    position: Instruction<'m>,
    name: &str,
    arguments: &[Value<'m>],
    (result, count): (Type<'m>, usize),
) -> Vec<Value<'m>> {
    let (builder, module) = (Builder::before(position), position.function().module());
    let result = if count > 1 { module.struct_type(&vec![result; count]) } else { result };
    let call = *builder.call_declared(name, result, arguments);
    match count {
        1 => vec![call],
        _ => (0..count as u32).map(|index| builder.extract_value(call, index)).collect(),
    }
}

fn build_product<'m>(call: Call<'m>, product: &Product) -> Vec<Value<'m>> {
    let arguments = call.arguments().collect_vec();
    let mut sums = arguments[product.first_accumulator..].to_vec();
    for step in &product.steps {
        let sums = &mut sums[step.accumulators.clone()];
        let multiplicands = step.multiplicands.iter().map(|&index| arguments[index]);
        let inputs = multiplicands.chain(sums.iter().copied()).collect_vec();
        let result = (sums[0].ty(), sums.len());
        sums.copy_from_slice(&call_intrinsic(*call, &product.intrinsic, &inputs, result));
    }
    sums
}

/// A WMMA transfer synchronizes its warp, as `ldmatrix` does and a load or store does not. Loads
/// with no side effect between them share their two barriers.
fn insert_warp_barriers<'m>(kernel: Function<'m>, operations: &WmmaOperations<'m>) {
    let module = kernel.module();
    let insert_barrier = |position| {
        let all_lanes = module.integer_type(32).constant(u32::MAX.into());
        call_intrinsic(position, "llvm.nvvm.bar.warp.sync", &[all_lanes], (module.void_type(), 0));
    };
    let transfers: FxHashMap<_, _> = operations.transfers.iter().map(|t| (*t.call, t)).collect();
    let products: FxHashSet<_> = operations.products.iter().map(|(call, _)| **call).collect();
    let mut has_pending_loads = false;
    for instruction in kernel.instructions().collect_vec() {
        match transfers.get(&instruction) {
            Some(transfer) if transfer.is_matrix_load => {}
            Some(transfer) if transfer.fragment.is_store => {
                insert_barrier(instruction);
                insert_barrier(instruction.next().expect("a call is no terminator"));
                has_pending_loads = false;
            }
            Some(_) if !has_pending_loads => {
                insert_barrier(instruction);
                has_pending_loads = true;
            }
            None if has_pending_loads
                && !products.contains(&instruction)
                && (instruction.has_side_effects() || instruction.next().is_none()) =>
            {
                insert_barrier(instruction);
                has_pending_loads = false;
            }
            _ => {}
        }
    }
}

/// The bits `mask` of the lane's number, shifted right by `shift`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LaneField {
    shift: u32,
    mask: u32,
}

/// A line of a matrix in memory, and the index of an element in that line.
type Position = (u32, u32);

struct TransferLowering<'m> {
    module: Module<'m>,
    entry: Builder<'m>,
    lane: Value<'m>,
    fields: FxHashMap<LaneField, Value<'m>>,
}

impl<'m> TransferLowering<'m> {
    fn new(kernel: Function<'m>) -> Self {
        let entry = Builder::before(kernel.blocks().next().expect("a body").insertion_point());
        let module = kernel.module();
        let lane = *entry.call_intrinsic("llvm.nvvm.read.ptx.sreg.laneid", module.integer_type(32));
        Self { module, entry, lane, fields: FxHashMap::default() }
    }

    /// Returns the registers of a load, as 32-bit integers.
    fn build(&mut self, transfer: &Transfer<'m>) -> Vec<Value<'m>> {
        let &Transfer { call, fragment, is_matrix_load } = transfer;
        let blocks = fragment.list_blocks();
        if is_matrix_load {
            let groups = blocks.chunks(MAX_MATRIX_COUNT);
            return groups
                .flat_map(|group| self.build_matrix_load(call, fragment, group))
                .collect();
        }
        let (builder, run_length) = (Builder::before(*call), fragment.get_run_length());
        let (row_bits, word) = (LANES_PER_ROW.ilog2(), self.module.integer_type(32));
        let steps = [
            (LaneField { shift: row_bits, mask: BLOCK_ROWS - 1 }, fragment.orient(1, 0)),
            (LaneField { shift: 0, mask: LANES_PER_ROW - 1 }, fragment.orient(0, run_length)),
        ];
        let start = self.offset_by_lane(call, fragment, call.operand(0), &steps);
        // A run is one access, or if it is transposed one for each element.
        let run_bytes = run_length * fragment.element_bytes;
        let piece_count = if fragment.is_transposed { run_length } else { 1 };
        let (piece_bytes, register_count) = (run_bytes / piece_count, run_bytes / REGISTER_BYTES);
        let piece_type = match piece_bytes {
            ..=REGISTER_BYTES => self.module.integer_type(8 * piece_bytes),
            _ => word.vector_of(register_count),
        };
        let (mut data, mut registers) = (call.arguments().skip(1), Vec::new());
        for (row, column) in blocks {
            let pointers = (0..piece_count).map(|piece| {
                let position = fragment.orient(row, column + piece);
                builder.offset_bytes(start, self.build_offset(call, fragment, position))
            });
            let pointers = pointers.collect_vec();
            if fragment.is_store {
                let run = data.by_ref().take(register_count as usize).collect_vec();
                let pieces = repack_values(&builder, &run, piece_type, piece_count);
                for (piece, pointer) in pieces.into_iter().zip(pointers) {
                    builder.store(piece, pointer, piece_bytes.into());
                }
            } else {
                let load = |pointer| *builder.load(piece_type, pointer, piece_bytes.into());
                let pieces = pointers.into_iter().map(load).collect_vec();
                registers.extend(repack_values(&builder, &pieces, word, register_count));
            }
        }
        registers
    }

    /// Lanes `8i` to `8i + 7` address the lines of block `i`, whose position is linear in the bits
    /// of `i`.
    fn build_matrix_load(
        &mut self,
        call: Call<'m>,
        fragment: Fragment,
        blocks: &[(u32, u32)],
    ) -> Vec<Value<'m>> {
        let (builder, (row, column)) = (Builder::before(*call), blocks[0]);
        let mut steps = vec![(LaneField { shift: 0, mask: BLOCK_ROWS - 1 }, (1, 0))];
        for bit in 0..blocks.len().ilog2() {
            let (next_row, next_column) = blocks[1 << bit];
            let field = LaneField { shift: BLOCK_ROWS.ilog2() + bit, mask: 1 };
            steps.push((field, fragment.orient(next_row - row, next_column - column)));
        }
        let shared = self.module.pointer_type(SHARED_SPACE);
        let base = builder.cast(Opcode::AddrSpaceCast, call.operand(0), shared);
        let start = self.offset_by_lane(call, fragment, base, &steps);
        let offset = self.build_offset(call, fragment, fragment.orient(row, column));
        let (count, order) = (blocks.len(), if fragment.is_transposed { ".trans" } else { "" });
        let name = format!("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x{count}{order}.b16.p3");
        let pointer = builder.offset_bytes(start, offset);
        call_intrinsic(*call, &name, &[pointer], (self.module.integer_type(32), count))
    }

    /// `base`, displaced by each field's value times its position.
    fn offset_by_lane(
        &mut self,
        call: Call<'m>,
        fragment: Fragment,
        base: Value<'m>,
        steps: &[(LaneField, Position)],
    ) -> Value<'m> {
        let builder = Builder::before(*call);
        let parts = steps.iter().map(|&(field, position)| {
            let step = self.build_offset(call, fragment, position);
            builder.binary(Opcode::Mul, self.build_field(field), step)
        });
        let sum = parts.reduce(|sum, part| builder.binary(Opcode::Add, sum, part));
        builder.offset_bytes(base, sum.expect("a step"))
    }

    fn build_field(&mut self, field: LaneField) -> Value<'m> {
        *self.fields.entry(field).or_insert_with(|| {
            let (builder, ty) = (&self.entry, self.lane.ty());
            let shifted = builder.binary(Opcode::LShr, self.lane, ty.constant(field.shift.into()));
            let bits = builder.binary(Opcode::And, shifted, ty.constant(field.mask.into()));
            builder.resize(Opcode::ZExt, bits, self.module.integer_type(64))
        })
    }

    /// The byte offset of a position, in 64 bits.
    fn build_offset(&self, call: Call<'m>, fragment: Fragment, position: Position) -> Value<'m> {
        let (builder, ty) = (Builder::before(*call), self.module.integer_type(64));
        let scale = |count: u32| ty.constant((count * fragment.element_bytes).into());
        let line_offset = match position.0 {
            0 => ty.zero(),
            line if fragment.has_stride => {
                let stride = call.operand(get_stride_operand(call));
                builder.binary(Opcode::Mul, builder.resize(Opcode::ZExt, stride, ty), scale(line))
            }
            line => ty.constant((line * fragment.get_lines().1).into()),
        };
        match position.1 {
            0 => line_offset,
            index => builder.binary(Opcode::Add, line_offset, scale(index)),
        }
    }
}

/// The bits of `values`, as `count` values of type `ty`. Either side has one value, or both have
/// equally many.
fn repack_values<'m>(
    builder: &Builder<'m>,
    values: &[Value<'m>],
    ty: Type<'m>,
    count: u32,
) -> Vec<Value<'m>> {
    let cast = |value, ty| builder.cast(Opcode::BitCast, value, ty);
    match *values {
        _ if values.len() == count as usize => values.iter().map(|&v| cast(v, ty)).collect(),
        [value] => {
            let vector = cast(value, ty.vector_of(count));
            (0..count).map(|index| builder.extract_element(vector, index)).collect()
        }
        _ => vec![cast(builder.vector(values), ty)],
    }
}
