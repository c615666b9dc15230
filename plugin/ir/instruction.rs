//! Instructions.

use std::borrow::Cow;

use inkwell::llvm_sys::LLVMTailCallKind;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use libc::{c_char, c_uint};

use super::{
    AtomicOrdering, AttributeLoc, Block, Call, Function, IntPredicate, Opcode, Type, Value,
    borrow_string,
};

// Defined in plugin/shim/instruction.cpp.
unsafe extern "C" {
    fn kp_erase_with_dead_operands(unused: *mut LLVMValueRef, count: usize);
    fn kp_may_name_data(instruction: LLVMValueRef) -> bool;
    fn kp_make_unreachable(instruction: LLVMValueRef);
    fn kp_fence_scope(fence: LLVMValueRef, length: *mut usize) -> *const c_char;
    fn kp_may_write_memory(instruction: LLVMValueRef) -> bool;
    fn kp_has_effects(instruction: LLVMValueRef) -> bool;
    fn kp_switch_case_value(switch: LLVMValueRef, case: c_uint) -> LLVMValueRef;
    fn kp_set_inner_type(instruction: LLVMValueRef, ty: LLVMTypeRef);
}

value_kind!(Instruction: Value, as_instruction, LLVMIsAInstruction);

/// Erases distinct, unused instructions, and the computations that only they used.
pub fn erase_with_dead_operands(unused: &[Instruction]) {
    assert!(unused.iter().all(|instruction| !instruction.is_used()));
    unsafe { kp_erase_with_dead_operands(unused.as_ptr().cast_mut().cast(), unused.len()) }
}

pub struct Fence<'m> {
    pub ordering: AtomicOrdering,
    /// Empty for the whole system.
    pub scope: Cow<'m, str>,
}

impl<'m> Instruction<'m> {
    pub fn opcode(self) -> Opcode {
        unsafe { LLVMGetInstructionOpcode(self.raw()) }.into()
    }

    pub fn block(self) -> Block<'m> {
        Block::new(unsafe { LLVMGetInstructionParent(self.raw()) })
    }

    pub fn function(self) -> Function<'m> {
        self.block().function()
    }

    pub fn next(self) -> Option<Instruction<'m>> {
        Instruction::wrap(unsafe { LLVMGetNextInstruction(self.raw()) })
    }

    pub fn previous(self) -> Option<Instruction<'m>> {
        Instruction::wrap(unsafe { LLVMGetPreviousInstruction(self.raw()) })
    }

    pub fn as_call(self) -> Option<Call<'m>> {
        matches!(self.opcode(), Opcode::Call | Opcode::Invoke | Opcode::CallBr)
            .then_some(Call(self))
    }

    pub fn set_operand(self, index: u32, value: Value<'m>) {
        assert!(self.operand(index).ty() == value.ty(), "{value:?} does not fit {self:?}");
        unsafe { LLVMSetOperand(self.raw(), index, value.raw()) }
    }

    pub fn erase(self) {
        assert!(!self.is_used(), "{self:?} is still in use");
        unsafe { LLVMInstructionEraseFromParent(self.raw()) }
    }

    fn is_memory_access(self) -> bool {
        use Opcode::*;
        matches!(self.opcode(), Load | Store | AtomicRMW | AtomicCmpXchg)
    }

    /// The alignment of a load, store or atomic.
    pub fn alignment(self) -> Option<u64> {
        self.is_memory_access().then(|| unsafe { LLVMGetAlignment(self.raw()) }.into())
    }

    pub fn set_alignment(self, bytes: u64) {
        assert!(self.is_memory_access());
        unsafe { LLVMSetAlignment(self.raw(), bytes as u32) }
    }

    /// Sets the alignment of the pointer `operand` of a memory access or a call.
    pub fn set_operand_alignment(self, operand: u32, bytes: u64) {
        match self.as_call() {
            Some(call) => call.add_enum_attribute_at(AttributeLoc::Param(operand), "align", bytes),
            None => self.set_alignment(bytes),
        }
    }

    pub fn is_arithmetic_fence(self) -> bool {
        let callee = self.as_call().and_then(|call| call.callee().as_function());
        callee.is_some_and(|callee| callee.name().starts_with("llvm.arithmetic.fence."))
    }

    pub fn is_volatile(self) -> bool {
        self.is_memory_access() && unsafe { LLVMGetVolatile(self.raw()) != 0 }
    }

    /// The ordering of a load, store or `atomicrmw`.
    pub fn ordering(self) -> Option<AtomicOrdering> {
        matches!(self.opcode(), Opcode::Load | Opcode::Store | Opcode::AtomicRMW)
            .then(|| unsafe { LLVMGetOrdering(self.raw()) }.into())
    }

    pub fn integer_predicate(self) -> Option<IntPredicate> {
        (self.opcode() == Opcode::ICmp).then(|| unsafe { LLVMGetICmpPredicate(self.raw()) }.into())
    }

    /// A phi's values, in operand order, with their blocks; nothing for other instructions.
    pub fn incoming(self) -> impl Iterator<Item = (Value<'m>, Block<'m>)> {
        let count = if self.opcode() == Opcode::Phi { self.operand_count() } else { 0 };
        (0..count).map(move |index| {
            (self.operand(index), Block::new(unsafe { LLVMGetIncomingBlock(self.raw(), index) }))
        })
    }

    pub fn add_incoming(self, value: Value<'m>, block: Block<'m>) {
        assert!(self.opcode() == Opcode::Phi);
        unsafe { LLVMAddIncoming(self.raw(), &mut value.raw(), &mut block.raw(), 1) }
    }

    /// Whether an operand is a variable, an alias, or a constant made of other constants.
    pub fn may_reference_variable(self) -> bool {
        unsafe { kp_may_name_data(self.raw()) }
    }

    pub fn make_load_volatile(self) {
        assert!(self.opcode() == Opcode::Load);
        unsafe { LLVMSetVolatile(self.raw(), 1) }
    }

    /// Ends the block after this instruction, and erases what followed.
    pub fn insert_unreachable_after(self) {
        unsafe { kp_make_unreachable(self.next().expect("no terminator").raw()) }
    }

    pub fn as_fence(self) -> Option<Fence<'m>> {
        let mut length = 0;
        (self.opcode() == Opcode::Fence).then(|| unsafe {
            let scope = borrow_string(kp_fence_scope(self.raw(), &mut length), length);
            Fence { ordering: LLVMGetOrdering(self.raw()).into(), scope }
        })
    }

    pub fn get_alloca_alignment(self) -> u64 {
        assert!(self.opcode() == Opcode::Alloca);
        unsafe { LLVMGetAlignment(self.raw()) }.into()
    }

    pub fn set_alloca_alignment(self, bytes: u64) {
        assert!(self.opcode() == Opcode::Alloca);
        unsafe { LLVMSetAlignment(self.raw(), bytes as u32) }
    }

    pub fn is_disjoint_or(self) -> bool {
        self.opcode() == Opcode::Or && unsafe { LLVMGetIsDisjoint(self.raw()) != 0 }
    }

    /// Whether it touches memory, has another effect, or may not return.
    pub fn has_side_effects(self) -> bool {
        unsafe { kp_has_effects(self.raw()) }
    }

    /// Barriers, fences and volatile or ordered loads count as writes.
    pub fn may_write_memory(self) -> bool {
        unsafe { kp_may_write_memory(self.raw()) }
    }

    /// Sets the pointer operand of a load, store or atomic, in any address space.
    pub fn set_pointer(self, pointer: Value<'m>, alignment: u64) {
        assert!(pointer.ty().address_space().is_some());
        self.set_alignment(alignment);
        unsafe {
            LLVMSetOperand(self.raw(), (self.opcode() == Opcode::Store).into(), pointer.raw())
        }
    }

    pub fn is_musttail_call(self) -> bool {
        self.opcode() == Opcode::Call
            && unsafe { LLVMGetTailCallKind(self.raw()) }
                == LLVMTailCallKind::LLVMTailCallKindMustTail
    }

    /// The condition of a conditional branch or a switch.
    pub fn condition(self) -> Option<Value<'m>> {
        let is_conditional = self.opcode() == Opcode::Br && self.operand_count() == 3;
        (is_conditional || self.opcode() == Opcode::Switch).then(|| self.operand(0))
    }

    /// A terminator's successors, each with the sign-extended condition that leads there. The
    /// default, which has none, comes last.
    pub fn cases(self) -> Vec<(Block<'m>, Option<i64>)> {
        let case = |successor: u32| match (self.opcode(), successor) {
            (Opcode::Switch, 1..) => {
                Value::new(unsafe { kp_switch_case_value(self.raw(), successor - 1) }).as_signed()
            }
            (Opcode::Br, 0) => self.condition().map(|_| -1),
            _ => None,
        };
        let mut cases: Vec<_> = self.block().successors().zip((0..).map(case)).collect();
        cases.sort_by_key(|(_, case)| case.is_none());
        cases
    }

    /// The source value and index of one result element of an extraction, insertion or shuffle.
    pub fn source_of_element(self, element: u32) -> Option<(Value<'m>, u32)> {
        let index = |operand| self.operand(operand).as_unsigned().map(|index| index as u32);
        match self.opcode() {
            Opcode::ExtractElement => Some((self.operand(0), index(1)?)),
            Opcode::InsertElement if index(2)? == element => Some((self.operand(1), 0)),
            Opcode::InsertElement => Some((self.operand(0), element)),
            Opcode::ShuffleVector if element < self.ty().elements().1 => {
                let mask_index =
                    u32::try_from(unsafe { LLVMGetMaskValue(self.raw(), element) }).ok()?;
                let length = self.operand(0).ty().elements().1;
                Some((self.operand(mask_index / length), mask_index % length))
            }
            _ => None,
        }
    }

    /// Sets what [`Value::inner_type`] reads.
    pub fn set_inner_type(self, ty: Type<'m>) {
        assert!(self.inner_type().is_some());
        unsafe { kp_set_inner_type(self.raw(), ty.raw()) }
    }

    /// Sets an operand to a value of any type. The instruction must be changed to match.
    pub fn set_operand_unchecked(self, index: u32, value: Value<'m>) {
        assert!(index < self.operand_count());
        unsafe { LLVMSetOperand(self.raw(), index, value.raw()) }
    }
}
