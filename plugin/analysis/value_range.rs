//! The one source of facts about an integer's value: the bits that may be set, and its maximum.
//!
//! Facts come from LLVM's known bits and scalar evolution, from remainders, from an
//! [`EntryGuard`], and from bounds that hold once some instruction has run. For example, after a
//! store to `tile[x]` in an array of 32, `x` is at most 31 wherever that store dominates.
//!
//! Every fact is proved, so a rewrite may rely on it. A query costs one cached call into LLVM.

use rustc_hash::FxHashMap;

use super::entry_guard::EntryGuard;
use crate::ir::{
    Builder, Function, Instruction, Module, Opcode, ScalarEvolution, ScratchFunction, Value,
};
use crate::model::launch::GUARDED_PITCH_BYTES;

/// For each value, only this many of the tightest conditional bounds are kept.
const MAX_CONDITIONAL_BOUNDS: usize = 8;

/// A scratch copy of a kernel in which a guard's facts are stated, so that LLVM's analyses can use
/// them while the kernel stays as it is.
pub struct GuardedCopy<'m> {
    kernel: Function<'m>,
    scratch: ScratchFunction<'m>,
    copies: FxHashMap<Value<'m>, Value<'m>>,
}

impl<'m> GuardedCopy<'m> {
    pub fn new(kernel: Function<'m>, guard: &EntryGuard<'m>) -> Self {
        let scratch = kernel.clone_to_scratch();
        let mut copies: FxHashMap<_, _> =
            kernel.parameters().zip(scratch.function().parameters()).collect();
        for (original, copy) in kernel.instructions().zip(scratch.function().instructions()) {
            copies.insert(*original, *copy);
            if let Some(max_id) = guard.get_max_id(original) {
                copy.set_range(0, max_id.into());
            }
        }
        for pitch in &guard.pitches {
            let multiple = u64::from(GUARDED_PITCH_BYTES >> pitch.scale_bits).max(1);
            for value in pitch.list_multiples() {
                let Some(copy) = copies.get_mut(&value) else { continue };
                let builder = match copy.as_instruction().and_then(Instruction::next) {
                    Some(next) => Builder::before(next),
                    None => Builder::at_start(scratch.function()),
                };
                let rounded =
                    builder.binary(Opcode::And, *copy, copy.ty().constant(multiple.wrapping_neg()));
                copy.replace_all_uses_with(rounded);
                rounded.as_instruction().expect("a pitch is no constant").set_operand(0, *copy);
                *copy = rounded;
            }
        }
        Self { kernel, scratch, copies }
    }
}

/// For the integers of one function, which must not change meanwhile.
pub struct ValueRanges<'g, 'm> {
    function: Function<'m>,
    guarded: Option<&'g GuardedCopy<'m>>,
    evolution: Option<ScalarEvolution<'m>>,
    possible_ones: FxHashMap<Value<'m>, u32>,
    maxima: FxHashMap<Value<'m>, Option<u32>>,
    /// Bounds, tightest first, each with the instruction from which on it holds.
    conditional: FxHashMap<Value<'m>, Vec<(u32, Instruction<'m>)>>,
}

impl<'g, 'm> ValueRanges<'g, 'm> {
    /// `guarded` applies only if it is a copy of `function`.
    pub fn new(function: Function<'m>, guarded: Option<&'g GuardedCopy<'m>>) -> Self {
        let guarded = guarded.filter(|guarded| guarded.kernel == function);
        let (evolution, possible_ones, maxima, conditional) = Default::default();
        Self { function, guarded, evolution, possible_ones, maxima, conditional }
    }

    /// The value that LLVM is asked about.
    fn resolve(&self, value: Value<'m>) -> Value<'m> {
        self.guarded.and_then(|guarded| guarded.copies.get(&value).copied()).unwrap_or(value)
    }

    fn get_evolution(&mut self) -> &mut ScalarEvolution<'m> {
        let function = self.guarded.map_or(self.function, |guarded| guarded.scratch.function());
        self.evolution.get_or_insert_with(|| ScalarEvolution::new(function))
    }

    /// The low 32 bits that are not known to be zero. All of a pointer's offset may be set, unless
    /// [`Self::set_possible_ones`] says otherwise.
    pub fn get_possible_ones(&mut self, value: Value<'m>) -> u32 {
        let resolved = self.resolve(value);
        *self.possible_ones.entry(value).or_insert_with(|| match value.ty().integer_bits() {
            Some(_) => compute_possible_ones(self.function.module(), resolved),
            None => u32::MAX,
        })
    }

    /// Records what is proved of an address's offset, for which the address stands in all later
    /// queries. Returns whether that is a change.
    pub fn set_possible_ones(&mut self, pointer: Value<'m>, ones: u32) -> bool {
        self.maxima.insert(pointer, None);
        self.possible_ones.insert(pointer, ones) != Some(ones)
    }

    /// `None` unless the value is an integer that is never negative.
    pub fn get_maximum(&mut self, value: Value<'m>) -> Option<u32> {
        if !self.maxima.contains_key(&value) {
            let maximum = self.compute_maximum(value);
            self.maxima.insert(value, maximum);
        }
        self.maxima[&value]
    }

    fn compute_maximum(&mut self, value: Value<'m>) -> Option<u32> {
        value.ty().integer_bits().filter(|&bits| bits <= 64)?;
        let narrow = if value.opcode() == Some(Opcode::ZExt) { value.operand(0) } else { value };
        if let Some(divisor) = get_remainder_divisor(narrow) {
            return Some(divisor - 1);
        }
        let resolved = self.resolve(value);
        let range = self.get_evolution().signed_range(resolved);
        if *range.start() < 0 { None } else { u32::try_from(*range.end()).ok() }
    }

    /// Records that `value` lies between 0 and `maximum` whenever `position` is reached.
    pub fn add_bound(&mut self, value: Value<'m>, maximum: u32, position: Instruction<'m>) {
        let bounds = self.conditional.entry(value).or_default();
        match bounds.iter_mut().find(|bound| bound.1 == position) {
            Some(bound) => bound.0 = bound.0.min(maximum),
            None => bounds.push((maximum, position)),
        }
        bounds.sort_by_key(|&(maximum, _)| maximum);
        bounds.truncate(MAX_CONDITIONAL_BOUNDS);
    }

    /// The tightest of those bounds that holds at `position`.
    pub fn get_bound_at(&mut self, value: Value<'m>, position: Instruction<'m>) -> Option<u32> {
        let bounds = self.conditional.get(&value)?.clone();
        let bound = bounds
            .into_iter()
            .find(|&(_, from)| from == position || self.dominates(from, position));
        bound.map(|(maximum, _)| maximum)
    }

    fn dominates(&mut self, first: Instruction<'m>, second: Instruction<'m>) -> bool {
        let [first, second] =
            [first, second].map(|i| self.resolve(*i).as_instruction().expect("a copy"));
        self.get_evolution().dominates(first, second)
    }
}

/// LLVM looks only one instruction past a phi, and not past AMD's `readfirstlane`, so
/// their operands are queried too.
fn compute_possible_ones<'m>(module: Module<'m>, value: Value<'m>) -> u32 {
    let get_ones = |value| !module.known_zero_bits(value) as u32;
    match value.opcode() {
        Some(Opcode::Phi) => get_ones(value) & value.operands().map(get_ones).fold(0, |a, b| a | b),
        Some(Opcode::Call) if is_first_lane_read(value) => get_ones(value.operand(0)),
        _ => get_ones(value),
    }
}

fn is_first_lane_read(value: Value) -> bool {
    let call = value.as_instruction().and_then(Instruction::as_call);
    call.is_some_and(|call| call.callee().name().starts_with("llvm.amdgcn.readfirstlane"))
}

/// The positive constant `c` of an unsigned `x % c`, which LLVM may have made `x - x / c * c`.
pub fn get_remainder_divisor(value: Value) -> Option<u32> {
    fn match_operands(value: Value<'_>, opcode: Opcode) -> Option<(Value<'_>, Value<'_>)> {
        (value.as_instruction()?.opcode() == opcode).then(|| (value.operand(0), value.operand(1)))
    }
    let divisor =
        match_operands(value, Opcode::URem).map(|(_, divisor)| divisor).or_else(|| {
            let (dividend, product) = match_operands(value, Opcode::Sub)?;
            let (quotient, divisor) = match_operands(product, Opcode::Mul)?;
            (match_operands(quotient, Opcode::UDiv)? == (dividend, divisor)).then_some(divisor)
        })?;
    divisor.as_signed()?.try_into().ok().filter(|&divisor| divisor > 0)
}
