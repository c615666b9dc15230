//! Call instructions.

use std::borrow::Cow;

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;

use super::function::{get_attribute_index, get_attribute_kind};
use super::{AttributeLoc, Function, Instruction, Opcode, Value, borrow_string};

// Defined in plugin/shim/call.cpp.
unsafe extern "C" {
    fn kp_is_convergent(call: LLVMValueRef) -> bool;
    fn kp_update_overload(call: LLVMValueRef);
}

/// A `call`, `invoke` or `callbr`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Call<'m>(pub(super) Instruction<'m>);

impl<'m> Call<'m> {
    pub fn callee(self) -> Value<'m> {
        Value::new(unsafe { LLVMGetCalledValue(self.raw()) })
    }

    /// The function that a direct call names, through casts and aliases.
    pub fn called_function(self) -> Option<Function<'m>> {
        self.callee().strip_casts_and_aliases().as_function()
    }

    pub fn callee_operand(self) -> u32 {
        self.operand_count() - 1
    }

    pub fn set_callee(self, callee: Function<'m>) {
        self.set_operand(self.callee_operand(), callee.value());
    }

    /// Whether the call passes what `callee` expects.
    pub fn matches_signature_of(self, callee: Function<'m>) -> bool {
        unsafe { LLVMGetCalledFunctionType(self.raw()) == callee.value_type().raw() }
    }

    /// Arguments are the first operands.
    pub fn argument_count(self) -> u32 {
        unsafe { LLVMGetNumArgOperands(self.raw()) }
    }

    pub fn arguments(self) -> impl Iterator<Item = Value<'m>> {
        self.operands().take(self.argument_count() as usize)
    }

    /// The `align` attribute of a pointer argument.
    pub fn argument_alignment(self, argument: u32) -> Option<u64> {
        let index = get_attribute_index(AttributeLoc::Param(argument));
        let found =
            unsafe { LLVMGetCallSiteEnumAttribute(self.raw(), index, get_attribute_kind("align")) };
        (!found.is_null()).then(|| unsafe { LLVMGetEnumAttributeValue(found) })
    }

    pub(super) fn add_enum_attribute_at(self, location: AttributeLoc, name: &str, number: u64) {
        unsafe {
            let context = self.function().module().context();
            let attribute = LLVMCreateEnumAttribute(context, get_attribute_kind(name), number);
            LLVMAddCallSiteAttribute(self.raw(), get_attribute_index(location), attribute);
        }
    }

    /// Sets a pointer argument of an intrinsic that is overloaded on its address space, and calls
    /// the matching overload.
    pub fn set_overloaded_argument(self, argument: u32, pointer: Value<'m>) {
        assert!(self.called_function().is_some_and(Function::is_intrinsic));
        self.set_operand_unchecked(argument, pointer);
        unsafe { kp_update_overload(self.raw()) }
    }

    pub fn remove_enum_attribute_at(self, location: AttributeLoc, name: &str) {
        let index = get_attribute_index(location);
        unsafe { LLVMRemoveCallSiteEnumAttribute(self.raw(), index, get_attribute_kind(name)) }
    }

    pub fn is_variadic(self) -> bool {
        unsafe { LLVMIsFunctionVarArg(LLVMGetCalledFunctionType(self.raw())) != 0 }
    }

    /// The constraints of inline assembly, such as `=v,a,~{a7}`.
    pub fn asm_constraints(self) -> Option<Cow<'m, str>> {
        let (callee, mut length) = (self.callee(), 0);
        callee.is_inline_asm().then(|| unsafe {
            borrow_string(LLVMGetInlineAsmConstraintString(callee.raw(), &mut length), length)
        })
    }

    pub fn is_volatile_asm(self) -> bool {
        let callee = self.callee();
        callee.is_inline_asm() && unsafe { LLVMGetInlineAsmHasSideEffects(callee.raw()) != 0 }
    }

    pub fn asm_text(self) -> Option<Cow<'m, str>> {
        let (callee, mut length) = (self.callee(), 0);
        callee.is_inline_asm().then(|| unsafe {
            borrow_string(LLVMGetInlineAsmAsmString(callee.raw(), &mut length), length)
        })
    }

    /// Makes it an ordinary call with this convention, and no tail call.
    pub fn reset_convention(self, convention: u32) {
        assert!(self.opcode() == Opcode::Call);
        unsafe {
            LLVMSetInstructionCallConv(self.raw(), convention);
            LLVMSetTailCall(self.raw(), 0);
        }
    }

    /// Whether the call itself has a built-in attribute, such as `noinline`.
    pub fn has_enum_attribute(self, name: &str) -> bool {
        let index = get_attribute_index(AttributeLoc::Function);
        unsafe {
            !LLVMGetCallSiteEnumAttribute(self.raw(), index, get_attribute_kind(name)).is_null()
        }
    }

    pub fn is_convergent(self) -> bool {
        unsafe { kp_is_convergent(self.raw()) }
    }

    pub fn set_convergent(self) {
        self.add_enum_attribute_at(AttributeLoc::Function, "convergent", 0);
    }
}

impl<'m> std::ops::Deref for Call<'m> {
    type Target = Instruction<'m>;
    fn deref(&self) -> &Instruction<'m> {
        &self.0
    }
}
