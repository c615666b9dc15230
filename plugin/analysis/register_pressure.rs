//! Estimates the 32-bit registers that one thread needs for a function.
//!
//! Each value has one live interval over the block order of [`Loops`], as in linear-scan allocation.
//! A use inside a loop keeps a value from outside live to that loop's end. Three kinds of value take
//! no register: predicates; uniform values, which live in scalar registers or the constant bank; and
//! casts and constant offsets, which fold into their users and keep their operand live instead.
//!
//! The cost is linear in the operands, times the loop depth. Callees are not counted.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::loops::Loops;
use crate::ir::{Call, Function, Instruction, Opcode, TypeKind, Value};
use crate::support::graph::collect_reachable;
use crate::target::uniform_builtins::is_uniform_builtin;
use crate::target::{AMDGCN_CONSTANT_SPACE, SHARED_SPACE};

const REGISTER_BYTES: u32 = 4;
/// A scheduler delays loads that would hold more registers than this between two boundaries.
const MAX_TEMPORARY_REGISTERS: u32 = 40;
/// The stack pointer, and the temporaries of instructions that the back end expands.
const RESERVED_REGISTERS: u32 = 6;

/// The peak number of registers that are live at once.
#[derive(Clone, Copy, Debug)]
pub struct RegisterPressure {
    /// At the end of a block or at a barrier, where scheduling has little freedom.
    pub at_boundaries: u32,
    /// Anywhere, with the instructions in the IR's order.
    pub in_order: u32,
}

impl RegisterPressure {
    /// What the back end needs to avoid spills. It may take more, to overlap loads.
    pub fn estimate_registers(self) -> u32 {
        let max_scheduled = self.at_boundaries.saturating_add(MAX_TEMPORARY_REGISTERS);
        self.in_order.min(max_scheduled).saturating_add(RESERVED_REGISTERS)
    }
}

pub fn measure_register_pressure(function: Function) -> RegisterPressure {
    let loops = Loops::new(function);
    let divergent = find_divergent_values(function);
    let mut intervals = LiveIntervals::new(&loops);
    for (block, ordered) in loops.blocks().iter().enumerate() {
        for instruction in ordered.block.instructions() {
            intervals.add_instruction(instruction, block, divergent.contains(&*instruction));
        }
    }
    let phis = function.instructions().filter(|instruction| instruction.opcode() == Opcode::Phi);
    for (value, source) in phis.flat_map(Instruction::incoming) {
        if let Some(block) = loops.get_index(source) {
            intervals.add_use(value, block, intervals.block_ends[block]);
        }
    }
    intervals.find_peaks()
}

/// The values that depend on a thread's index or on its private memory.
fn find_divergent_values(function: Function<'_>) -> FxHashSet<Value<'_>> {
    let is_source = |instruction: &Instruction| match instruction.as_call() {
        Some(call) => !preserves_uniformity(call),
        // A uniform load from mutable memory still fills a register in each thread.
        None if instruction.opcode() == Opcode::Load => {
            instruction.operand(0).ty().address_space() != Some(AMDGCN_CONSTANT_SPACE)
        }
        None => matches!(
            instruction.opcode(),
            Opcode::Alloca | Opcode::AtomicRMW | Opcode::AtomicCmpXchg
        ),
    };
    let sources = function.instructions().filter(is_source).map(|source| *source);
    let parameters = function.parameters().filter(|_| !function.has_kernel_convention());
    collect_reachable(sources.chain(parameters), |value| value.uses().map(|used| used.user))
        .into_iter()
        .collect()
}

fn preserves_uniformity(call: Call) -> bool {
    const BLOCK_QUERIES: [&str; 3] = ["ctaid.", ".ntid.", ".workgroup.id."];
    call.called_function().is_some_and(|callee| {
        let name = callee.name();
        is_uniform_builtin(&name, false) || BLOCK_QUERIES.iter().any(|query| name.contains(query))
    })
}

struct Interval {
    block: usize,
    start: usize,
    /// Exclusive, so that an instruction may reuse its operand's registers.
    end: usize,
    bytes: u32,
}

struct LiveIntervals<'m> {
    intervals: Vec<Interval>,
    /// For each value, the interval that its uses extend.
    indices: FxHashMap<Value<'m>, usize>,
    /// The pointers that hold a 32-bit shared address, whatever their type.
    shared_pointers: FxHashSet<Value<'m>>,
    position: usize,
    barriers: Vec<usize>,
    /// The position after each block.
    block_ends: Vec<usize>,
    /// For each block, the block ranges of the loops that contain it, outermost first.
    loop_nests: Vec<Vec<Range<usize>>>,
}

impl<'m> LiveIntervals<'m> {
    fn new(loops: &Loops<'m>) -> Self {
        let (mut block_ends, mut loop_nests) = (Vec::new(), Vec::new());
        let (mut position, mut nest) = (0, Vec::<Range<usize>>::new());
        for (index, ordered) in loops.blocks().iter().enumerate() {
            position += ordered.block.instructions().count();
            block_ends.push(position);
            nest.retain(|blocks| blocks.contains(&index));
            nest.extend(ordered.loop_end.map(|end| index..end));
            loop_nests.push(nest.clone());
        }
        let (intervals, indices, shared_pointers, barriers) = Default::default();
        Self { intervals, indices, shared_pointers, barriers, position: 0, block_ends, loop_nests }
    }

    fn add_instruction(&mut self, instruction: Instruction<'m>, block: usize, is_divergent: bool) {
        let position = self.position;
        self.position += 1;
        let callee = instruction.as_call().and_then(Call::called_function);
        if callee.is_some_and(|callee| callee.name().contains(".barrier")) {
            self.barriers.push(position);
        }
        let is_shared_pointer = instruction.ty().address_space().is_some()
            && instruction.as_call().is_none()
            && instruction.opcode() != Opcode::Load
            && instruction.operands().any(|operand| self.is_shared_pointer(operand));
        if is_shared_pointer {
            self.shared_pointers.insert(*instruction);
        }
        if !is_divergent {
            return;
        }
        if let Some(&index) = find_folded_operand(instruction).and_then(|o| self.indices.get(&o)) {
            self.indices.insert(*instruction, index);
            return;
        }
        if instruction.opcode() != Opcode::Phi {
            instruction.operands().for_each(|operand| self.add_use(operand, block, position));
        }
        let bytes =
            if is_shared_pointer { REGISTER_BYTES } else { count_register_bytes(instruction) };
        self.indices.insert(*instruction, self.intervals.len());
        self.intervals.push(Interval { block, start: position, end: position, bytes });
    }

    fn is_shared_pointer(&self, value: Value<'m>) -> bool {
        let mut base = value;
        while base.is_constant_expression() && base.ty().address_space() != Some(SHARED_SPACE) {
            base = base.operand(0);
        }
        base.ty().address_space() == Some(SHARED_SPACE) || self.shared_pointers.contains(&value)
    }

    fn add_use(&mut self, value: Value<'m>, block: usize, position: usize) {
        let Some(&index) = self.indices.get(&value) else { return };
        let interval = &mut self.intervals[index];
        let outermost = self.loop_nests[block].iter().find(|blocks| interval.block < blocks.start);
        let end = outermost.map_or(position, |blocks| self.block_ends[blocks.end - 1]);
        interval.end = interval.end.max(end);
    }

    fn find_peaks(&self) -> RegisterPressure {
        let mut changes = vec![0i64; self.position + 1];
        for interval in &self.intervals {
            changes[interval.start] += i64::from(interval.bytes);
            changes[interval.end] -= i64::from(interval.bytes);
        }
        let counts = changes.into_iter().scan(0, |count, change| {
            *count += change;
            Some(u32::try_from(*count / i64::from(REGISTER_BYTES)).unwrap_or(u32::MAX))
        });
        let counts: Vec<_> = counts.collect();
        let boundaries =
            self.block_ends.iter().map(|end| end - 1).chain(self.barriers.iter().copied());
        RegisterPressure {
            at_boundaries: boundaries.map(|position| counts[position]).fold(0, u32::max),
            in_order: counts.into_iter().fold(0, u32::max),
        }
    }
}

/// The operand whose registers serve the users of `instruction`.
fn find_folded_operand(instruction: Instruction<'_>) -> Option<Value<'_>> {
    use Opcode::*;
    let adds_constant = || instruction.operands().skip(1).all(Value::is_constant);
    let is_folded = match instruction.opcode() {
        ZExt | SExt => instruction.operand(0).ty().integer_bits() > Some(1),
        BitCast | AddrSpaceCast | Freeze | PtrToInt | IntToPtr | FNeg => true,
        Add | GetElementPtr => adds_constant(),
        Or => instruction.is_disjoint_or() && adds_constant(),
        _ => false,
    };
    is_folded.then(|| instruction.operand(0))
}

/// Two 16-bit floats can share a register.
fn count_register_bytes(instruction: Instruction) -> u32 {
    let ty = instruction.ty();
    if !ty.is_sized() || ty.integer_bits() == Some(1) || instruction.opcode() == Opcode::Alloca {
        return 0;
    }
    let bytes = instruction.function().module().store_size_of(ty).min(u16::MAX.into()) as u32;
    if matches!(ty.kind(), TypeKind::Float) {
        bytes
    } else {
        bytes.next_multiple_of(REGISTER_BYTES)
    }
}
