//! Slices a function to the values that its shared addresses and branches depend on.

use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::LimitExceeded;
use super::arithmetic::Arithmetic;
use super::guesses::is_shift_count;
use crate::analysis::loops::{Loops, OrderedBlock};
use crate::analysis::pointer::assembly::{get_assembly_access, is_assembly_conversion};
use crate::analysis::pointer::derivation::{is_pointer_mask, list_propagating_operands};
use crate::analysis::pointer::uses::{Access, PointerUse, classify_use};
use crate::analysis::shared_memory::is_dynamic;
use crate::analysis::size_queries::get_query;
use crate::ir::{Block, Call, Function, Instruction, Module, Opcode, Use, Value};
use crate::support::graph::collect_reachable;
use crate::target::SHARED_SPACE;
use crate::target::barriers::classify_synchronization;
use crate::target::builtins::{WaveBuiltin, get_integer_builtin, get_wave_builtin};
use crate::target::group_queries::Query;

/// The maximum number of values in the slice of one function.
pub const MAX_REGISTERS: usize = 20_000;
/// Each array has an address range of this many bits, which also covers out-of-bounds indices. An
/// address keeps the bits above them, which identify its array, even in a 32-bit value.
pub const ARRAY_SHIFT: u32 = 46;

pub type Register = usize;
/// Always holds zero.
pub const ZERO: Register = 0;

pub enum Operation<'m> {
    /// With the width of the first operand.
    Compute(Arithmetic, u32),
    GroupQuery(Query, usize),
    WaveQuery(WaveBuiltin),
    /// Reads memory at the first operand.
    Load,
    /// The same, for a value that is used as a shift count.
    LoadShiftCount,
    /// Converts a float to an integer, which is assumed to be a small index.
    FloatToInteger,
    Unknown,
    Call(Function<'m>, Vec<Register>),
    /// Indexes [`ProgramCache::accesses`]. The address is `operands[0] + operands[1] * bytes`.
    Access(usize),
    Barrier,
}

pub struct Step<'m> {
    pub operation: Operation<'m>,
    pub operands: [Register; 3],
    pub result: Register,
    pub bit_width: u32,
}

pub struct Edge {
    pub target: usize,
    /// Taken if the condition has this value. The last edge has none.
    pub case: Option<i64>,
    /// The incoming value of each of the target's phis.
    pub values: Vec<Register>,
}

#[derive(Default)]
pub struct BasicBlock<'m> {
    /// See [`OrderedBlock::loop_end`].
    pub loop_end: Option<usize>,
    /// See [`OrderedBlock::irreducible_end`].
    pub irreducible_end: Option<usize>,
    /// Each phi's register, and the register that holds its next value.
    pub phis: Vec<(Register, Register)>,
    pub steps: Vec<Step<'m>>,
    pub condition: Register,
    /// The operands of the condition, if it is a comparison.
    pub comparison_operands: Option<[Register; 2]>,
    pub edges: Vec<Edge>,
    pub return_value: Option<Register>,
}

pub struct Program<'m> {
    pub register_count: usize,
    pub constants: Vec<(Register, i64)>,
    /// By parameter; [`ZERO`] for one outside the slice.
    pub parameters: Vec<Register>,
    /// In the order of [`Loops::blocks`].
    pub blocks: Vec<BasicBlock<'m>>,
}

pub struct ProgramCache<'m> {
    module: Module<'m>,
    users: FxHashSet<Function<'m>>,
    programs: FxHashMap<Function<'m>, Result<Rc<Program<'m>>, LimitExceeded>>,
    /// Each with its size, if that is known.
    arrays: IndexMap<Value<'m>, Option<u64>>,
    pub accesses: Vec<Access<'m>>,
}

impl<'m> ProgramCache<'m> {
    pub fn new(module: Module<'m>, users: impl IntoIterator<Item = Function<'m>>) -> Self {
        Self {
            module,
            users: users.into_iter().collect(),
            programs: FxHashMap::default(),
            arrays: IndexMap::new(),
            accesses: Vec::new(),
        }
    }

    pub fn get_or_translate(
        &mut self,
        function: Function<'m>,
    ) -> Result<Rc<Program<'m>>, LimitExceeded> {
        if !self.programs.contains_key(&function) {
            let program = Translator::translate(self, function).map(Rc::new);
            self.programs.insert(function, program);
        }
        self.programs[&function].clone()
    }

    /// The synthetic address of a shared variable or a `local` argument.
    pub fn get_base_address(&mut self, array: Value<'m>) -> i64 {
        let size = || array.as_variable().filter(|&v| !is_dynamic(v)).map(|v| v.size());
        let entry = self.arrays.entry(array);
        let index = entry.index();
        entry.or_insert_with(size);
        (index as i64 + 1) << ARRAY_SHIFT
    }

    pub fn find_array(&self, address: i64) -> Option<usize> {
        let nearest = address.wrapping_add(1 << (ARRAY_SHIFT - 1)) >> ARRAY_SHIFT;
        usize::try_from(nearest - 1).ok().filter(|&index| index < self.arrays.len())
    }

    pub fn get_array(&self, index: usize) -> (Value<'m>, Option<u64>) {
        let (&array, &size) = self.arrays.get_index(index).expect("a known array");
        (array, size)
    }
}

impl Step<'_> {
    /// Whether its result may be an address in a 32-bit integer.
    pub fn may_yield_short_address(&self) -> bool {
        use {
            Arithmetic::{Binary, Copy, Select},
            Opcode::{Add, And, Or, Sub, Xor},
        };
        let operations = [Add, Sub, And, Or, Xor];
        self.bit_width == 32
            && match self.operation {
                Operation::Compute(Binary(opcode), _) => operations.contains(&opcode),
                Operation::Compute(arithmetic, _) => matches!(arithmetic, Copy | Select),
                _ => false,
            }
    }
}

/// A value, and which element of it if it is a vector.
type ValueElement<'m> = (Value<'m>, u32);

struct Translator<'p, 'm> {
    programs: &'p mut ProgramCache<'m>,
    /// A register's number is its index here, plus one.
    elements: indexmap::IndexSet<ValueElement<'m>, rustc_hash::FxBuildHasher>,
    constants: Vec<(Register, i64)>,
    steps: FxHashMap<Instruction<'m>, Vec<Step<'m>>>,
    phis: FxHashMap<Block<'m>, Vec<(Instruction<'m>, u32)>>,
}

impl<'p, 'm> Translator<'p, 'm> {
    fn translate(
        programs: &'p mut ProgramCache<'m>,
        function: Function<'m>,
    ) -> Result<Program<'m>, LimitExceeded> {
        let loops = Loops::try_new(function).ok_or(LimitExceeded::LoopDepth)?;
        let (elements, steps, phis) = Default::default();
        let mut translator = Self { programs, elements, constants: Vec::new(), steps, phis };
        let mut blocks = Vec::new();
        for &OrderedBlock { block, loop_end, irreducible_end, .. } in loops.blocks() {
            block.instructions().for_each(|instruction| translator.translate_effects(instruction));
            blocks.push(BasicBlock {
                loop_end,
                irreducible_end,
                ..translator.translate_terminator(block.terminator())
            });
        }
        let mut defined = 0;
        while let Some(&element) = translator.elements.get_index(defined) {
            defined += 1;
            translator.define_register(element, defined);
            if defined > MAX_REGISTERS {
                return Err(LimitExceeded::Values);
            }
        }

        let phis = std::mem::take(&mut translator.phis);
        let phis_of = |block| phis.get(&block).into_iter().flatten().copied();
        let mut free_registers = translator.elements.len() + 1..;
        for (&OrderedBlock { block, .. }, basic_block) in loops.blocks().iter().zip(&mut blocks) {
            basic_block.steps = block
                .instructions()
                .filter_map(|i| translator.steps.remove(&i))
                .flatten()
                .collect();
            let registers =
                phis_of(block).map(|(phi, element)| translator.get_register(*phi, element));
            basic_block.phis = registers.zip(&mut free_registers).collect();
            for (successor, case) in block.terminator().cases() {
                let incoming = |(phi, element): (Instruction<'m>, u32)| {
                    let value = phi.incoming().find(|&(_, from)| from == block);
                    value.map_or(ZERO, |(value, _)| translator.get_register(value, element))
                };
                let values = phis_of(successor).map(incoming).collect();
                let target = loops.get_index(successor).expect("a successor is reachable");
                basic_block.edges.push(Edge { target, case, values });
            }
        }
        let register =
            |parameter| translator.elements.get_index_of(&(parameter, 0)).map_or(ZERO, |i| i + 1);
        let parameters = function.parameters().map(register).collect();
        Ok(Program {
            register_count: free_registers.start,
            constants: translator.constants,
            parameters,
            blocks,
        })
    }

    /// Allocates a register on first use; [`Self::define_register`] translates its value later.
    fn get_register(&mut self, value: Value<'m>, element: u32) -> Register {
        self.elements.insert_full((value, element)).0 + 1
    }

    fn add_step(
        &mut self,
        instruction: Instruction<'m>,
        operation: Operation<'m>,
        operands: &[Register],
        result: Register,
    ) {
        let operands = [0, 1, 2].map(|index| operands.get(index).copied().unwrap_or(ZERO));
        let step = Step { operation, operands, result, bit_width: get_bit_width(*instruction) };
        self.steps.entry(instruction).or_default().push(step);
    }

    /// Adds the roots of the slice: shared accesses, barriers and calls that may contain accesses.
    fn translate_effects(&mut self, instruction: Instruction<'m>) {
        use Opcode::*;
        if !matches!(instruction.opcode(), Load | Store | AtomicRMW | AtomicCmpXchg | Call) {
            return;
        }
        let call = instruction.as_call();
        if let Some((access, _)) = call.and_then(get_assembly_access) {
            return self.add_access(access);
        }
        let mut is_passed = call.is_some_and(|call| self.passes_integer_address(call));
        for operand in
            (0..instruction.operand_count()).filter(|&i| may_be_shared(instruction.operand(i)))
        {
            match classify_use(Use { user: *instruction, operand }) {
                PointerUse::Accesses(access) => self.add_access(access),
                PointerUse::Passes(..) => is_passed = true,
                _ => {}
            }
        }
        match call.and_then(|call| call.called_function()) {
            Some(callee) if is_passed || self.programs.users.contains(&callee) => {
                self.get_register(*instruction, 0);
            }
            Some(callee) if classify_synchronization(&callee.name(), true, |_| None).is_some() => {
                self.add_step(instruction, Operation::Barrier, &[], ZERO)
            }
            _ => {}
        }
    }

    fn add_access(&mut self, access: Access<'m>) {
        let index = access.vector_index().map_or(ZERO, |index| self.get_register(index, 0));
        let operands = [self.get_register(access.pointer(), 0), index];
        let operation = Operation::Access(self.programs.accesses.len());
        self.add_step(access.instruction, operation, &operands, ZERO);
        self.programs.accesses.push(access);
    }

    /// Whether a defined callee may receive a shared address as an integer. A heuristic filter.
    fn passes_integer_address(&self, call: Call<'m>) -> bool {
        const MAX_VISITED_VALUES: usize = 64;
        if call.called_function().is_none_or(|callee| callee.is_declaration()) {
            return false;
        }
        let is_integer = |value: &Value| value.ty().integer_bits().is_some();
        let mut visited_count = 0;
        let sources = collect_reachable(call.arguments().filter(is_integer), |value| {
            visited_count += 1;
            let is_expanded = is_integer(&value) && visited_count <= MAX_VISITED_VALUES;
            list_propagating_operands(value).take(if is_expanded { MAX_VISITED_VALUES } else { 0 })
        });
        // A helper that names no shared variable is translated only if it receives an address.
        let receives_address =
            |f: Function<'m>| !f.has_kernel_convention() && !self.programs.users.contains(&f);
        let is_address =
            |v: Value<'m>| may_be_shared(v) || v.parent_function().is_some_and(receives_address);
        sources.into_iter().any(is_address)
    }

    fn translate_terminator(&mut self, terminator: Instruction<'m>) -> BasicBlock<'m> {
        let mut basic_block = BasicBlock::default();
        if let Some(condition) = terminator.condition() {
            basic_block.condition = self.get_register(condition, 0);
            if condition.as_instruction().is_some_and(|i| i.opcode() == Opcode::ICmp) {
                basic_block.comparison_operands =
                    Some([0, 1].map(|side| self.get_register(condition.operand(side), 0)));
            }
        } else if terminator.opcode() == Opcode::Return {
            basic_block.return_value =
                terminator.operands().next().map(|value| self.get_register(value, 0));
        }
        basic_block
    }

    fn define_register(&mut self, (value, element): ValueElement<'m>, result: Register) {
        use Opcode::*;
        let Some(instruction) = value.as_instruction() else {
            if value.is_constant() {
                let mut constant = self.evaluate_constant(value, element);
                if !value.is_constant_expression() {
                    let unused_bits = 64 - get_bit_width(value);
                    constant = constant << unused_bits >> unused_bits;
                }
                self.constants.push((result, constant));
            }
            return;
        };
        let compute = |arithmetic| Operation::Compute(arithmetic, get_bit_width(value.operand(0)));
        let mut operands = |count| {
            (0..count).map(|i| self.get_register(value.operand(i), element)).collect::<Vec<_>>()
        };
        let (operation, operands) = match (instruction.opcode(), get_query(instruction)) {
            (_, Some((query, axis))) => (Operation::GroupQuery(query, axis as usize), Vec::new()),
            (Phi, _) => {
                operands(value.operand_count());
                return self
                    .phis
                    .entry(instruction.block())
                    .or_default()
                    .push((instruction, element));
            }
            (GetElementPtr, _) => return self.translate_gep(instruction, result),
            (And, _) if value.operand(1).as_signed().is_some_and(|mask| mask >> 16 == 0xffff) => {
                // A truncation and a zero extension, each of which keeps an address's array.
                let mask = value.operand(1).as_signed().expect("a constant");
                let mask = self.programs.module.integer_type(32).constant(mask as u64);
                let operands = [value.operand(0), mask].map(|v| self.get_register(v, 0));
                let operation = Operation::Compute(Arithmetic::Binary(And), 32);
                self.add_step(instruction, operation, &operands, result);
                self.steps.entry(instruction).or_default().last_mut().expect("a step").bit_width =
                    32;
                (Operation::Compute(Arithmetic::ZeroExtend, 32), vec![result])
            }
            (Call, _) if is_pointer_mask(value) => (compute(Arithmetic::Binary(And)), operands(2)),
            (Call, _) if is_assembly_conversion(value) => (compute(Arithmetic::Copy), operands(1)),
            (opcode @ (Add | Sub | Mul | And | Or | Xor | Shl | LShr | AShr), _)
            | (opcode @ (UDiv | SDiv | URem | SRem), _) => {
                (compute(Arithmetic::Binary(opcode)), operands(2))
            }
            (ICmp, _) => {
                let predicate = instruction.integer_predicate().expect("a comparison");
                (compute(Arithmetic::Compare(predicate)), operands(2))
            }
            (Select, _) => (compute(Arithmetic::Select), operands(3)),
            (ZExt, _) => (compute(Arithmetic::ZeroExtend), operands(1)),
            (SExt | Trunc | Freeze | AddrSpaceCast | PtrToInt | IntToPtr, _) => {
                (compute(Arithmetic::Copy), operands(1))
            }
            (FPToSI | FPToUI, _) => (Operation::FloatToInteger, Vec::new()),
            (Load, _) if is_shift_count(value) => {
                (Operation::LoadShiftCount, vec![self.get_register(value.operand(0), 0)])
            }
            (Load, _) => (Operation::Load, vec![self.get_register(value.operand(0), 0)]),
            (Call, _) => self.translate_call(instruction.as_call().expect("a call"), element),
            _ => match instruction.source_of_element(element) {
                Some((value, element)) => {
                    (compute(Arithmetic::Copy), vec![self.get_register(value, element)])
                }
                None => (Operation::Unknown, Vec::new()),
            },
        };
        self.add_step(instruction, operation, &operands, result);
    }

    fn translate_gep(&mut self, gep: Instruction<'m>, result: Register) {
        let Some(offset) = self.programs.module.gep_offset(*gep) else {
            return self.add_step(gep, Operation::Unknown, &[], result);
        };
        let (mut base, mut constant) = (self.get_register(gep.operand(0), 0), offset.constant);
        let terms =
            offset.terms.iter().map(|&(index, stride)| (self.get_register(index, 0), stride));
        let terms: Vec<_> = terms.chain(offset.terms.is_empty().then_some((ZERO, 0))).collect();
        for (index, stride) in terms {
            let operation = Operation::Compute(Arithmetic::Offset { stride, constant }, 64);
            self.add_step(gep, operation, &[base, index], result);
            (base, constant) = (result, 0);
        }
    }

    fn translate_call(&mut self, call: Call<'m>, element: u32) -> (Operation<'m>, Vec<Register>) {
        let Some(callee) = call.called_function().filter(|&f| call.matches_signature_of(f)) else {
            return (Operation::Unknown, Vec::new());
        };
        let mut arguments =
            || call.arguments().map(|argument| self.get_register(argument, element)).collect();
        if !callee.is_declaration() && element == 0 {
            (Operation::Call(callee, arguments()), Vec::new())
        } else if let Some(builtin) = get_integer_builtin(&callee.name()) {
            (Operation::Compute(Arithmetic::Builtin(builtin), get_bit_width(**call)), arguments())
        } else if let Some(builtin) = get_wave_builtin(&callee.name()) {
            (Operation::WaveQuery(builtin), arguments())
        } else if call.argument_count() == 0 {
            (Operation::Load, Vec::new())
        } else {
            (Operation::Unknown, Vec::new())
        }
    }

    fn evaluate_constant(&mut self, mut constant: Value<'m>, element: u32) -> i64 {
        if let Some(integer) = constant.constant_element(element).unwrap_or(constant).as_signed() {
            return integer;
        }
        let mut offset = 0i64;
        while let Some(opcode) = constant.opcode() {
            let step = match opcode {
                Opcode::Add | Opcode::Xor => constant.operand(1).as_signed(),
                _ => self.programs.module.gep_offset(constant).map(|step| step.constant),
            };
            (constant, offset) = (constant.operand(0), offset.wrapping_add(step.unwrap_or(0)));
        }
        let variable = constant.as_variable();
        let array = variable.filter(|variable| variable.address_space() == SHARED_SPACE);
        array.map_or(0, |array| self.programs.get_base_address(array.value()).wrapping_add(offset))
    }
}

/// The width that a value or its elements are computed at.
fn get_bit_width(value: Value) -> u32 {
    value.ty().elements().0.integer_bits().unwrap_or(64).min(64)
}

/// Whether `value` may point to shared memory. A heuristic filter, which stops at phis and selects.
fn may_be_shared(value: Value) -> bool {
    /// Unreachable code may derive a pointer from itself.
    const MAX_CHAIN_LENGTH: usize = 64;
    let mut pointer = value;
    for _ in 0..MAX_CHAIN_LENGTH {
        match (pointer.ty().address_space(), pointer.opcode()) {
            (Some(SHARED_SPACE), _) => return true,
            (Some(0 | 4), Some(Opcode::GetElementPtr | Opcode::AddrSpaceCast)) => {
                pointer = pointer.operand(0)
            }
            (Some(0 | 4), Some(opcode)) => {
                return matches!(
                    opcode,
                    Opcode::Phi | Opcode::Select | Opcode::Freeze | Opcode::IntToPtr
                ) || is_pointer_mask(pointer);
            }
            (Some(0 | 4), None) => {
                return pointer.parent_function().is_some_and(|f| !f.has_kernel_convention());
            }
            _ => return false,
        }
    }
    true
}
