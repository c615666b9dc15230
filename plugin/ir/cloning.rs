//! Cloning of modules, functions, blocks and calls.

use std::ffi::c_void;

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use libc::c_uint;

use super::value::{Predicate, call_predicate};
use super::{
    Block, Builder, Call, Function, Global, Instruction, Module, Opcode, Type, Value,
    as_raw_values, iterate_list,
};

// Defined in plugin/shim/cloning.cpp.
unsafe extern "C" {
    fn kp_clone_function(function: LLVMValueRef) -> LLVMValueRef;
    fn kp_remap_globals(
        function: LLVMValueRef,
        from: *const LLVMValueRef,
        to: *const LLVMValueRef,
        count: usize,
    );
    fn kp_clone_with_signature(function: LLVMValueRef, signature: LLVMTypeRef) -> LLVMValueRef;
    fn kp_clone_to_scratch(function: LLVMValueRef) -> LLVMValueRef;
    fn kp_clone_for_trial(function: LLVMValueRef) -> LLVMValueRef;
    fn kp_replace_body(function: LLVMValueRef, source: LLVMValueRef);
    fn kp_clone_module(
        module: LLVMModuleRef,
        defines: Predicate,
        state: *mut c_void,
    ) -> LLVMModuleRef;
    fn kp_inline_call(call: LLVMValueRef) -> bool;
    fn kp_resists_copying(instruction: LLVMValueRef) -> bool;
    fn kp_clone_blocks(
        blocks: *mut LLVMBasicBlockRef,
        block_count: usize,
        from: *mut LLVMValueRef,
        to: *mut LLVMValueRef,
        count: usize,
    ) -> LLVMBasicBlockRef;
    fn kp_call_like(
        source: LLVMValueRef,
        callee: LLVMValueRef,
        arguments: *mut LLVMValueRef,
        count: c_uint,
    ) -> LLVMValueRef;
}

/// An owned module in the host's context.
pub struct ModuleCopy<'m>(Module<'m>);

/// Owns a copy of a function, in a private module of the same context.
///
/// The copy shares globals and metadata nodes with the original module, so its instructions are in
/// those globals' use lists until it is dropped. Edit only its own instructions and parameters: a
/// constant expression built from a global belongs to the context, and outlives the copy.
pub struct ScratchFunction<'m>(Function<'m>);

/// Owns a copy of a function in the same module, on which a transform can be tried. Dropping it
/// erases the copy, and the unused declarations that were added after it.
pub struct TrialFunction<'m> {
    original: Function<'m>,
    copy: Function<'m>,
}

impl<'m> TrialFunction<'m> {
    /// No block of `original` may have its address taken.
    pub fn new(original: Function<'m>) -> Self {
        assert!(!original.is_declaration());
        Self { original, copy: Function::new(unsafe { kp_clone_for_trial(original.raw()) }) }
    }

    pub fn function(&self) -> Function<'m> {
        self.copy
    }

    /// Gives the original the copy's body. Handles into the original's body become invalid.
    pub fn commit(self) {
        unsafe { kp_replace_body(self.original.raw(), self.copy.raw()) }
    }
}

impl Drop for TrialFunction<'_> {
    fn drop(&mut self) {
        let added: Vec<_> = iterate_list(self.copy.raw(), LLVMGetNextFunction).skip(1).collect();
        self.copy.erase();
        for function in added.into_iter().map(Function::new) {
            if function.is_declaration() && !function.is_used() {
                function.erase();
            }
        }
    }
}

impl<'m> Function<'m> {
    /// An internal copy, with the same parameters and instructions in the same order.
    pub fn clone_internal(self) -> Function<'m> {
        let copy = Function::new(unsafe { kp_clone_function(self.raw()) });
        copy.internalize();
        copy
    }

    /// In this function alone, replaces each global by its constant, also inside expressions.
    pub fn replace_globals(self, replacements: &[(Global<'m>, Value<'m>)]) {
        let (from, to): (Vec<_>, Vec<_>) =
            replacements.iter().map(|(from, to)| (from.value(), *to)).unzip();
        unsafe { kp_remap_globals(self.raw(), as_raw_values(&from), as_raw_values(&to), to.len()) }
    }

    /// An internal copy with `extra` parameters appended.
    pub fn clone_with_parameters(self, extra: &[Type<'m>]) -> Function<'m> {
        let types: Vec<_> = self.parameters().map(Value::ty).chain(extra.iter().copied()).collect();
        let result = Type::new(unsafe { LLVMGetReturnType(self.value_type().raw()) });
        let signature = result.function_of(&types).raw();
        let copy = Function::new(unsafe { kp_clone_with_signature(self.raw(), signature) });
        copy.internalize();
        copy
    }

    /// Copies a defined function, with its parameters, blocks and instructions in the same order.
    pub fn clone_to_scratch(self) -> ScratchFunction<'m> {
        assert!(!self.is_declaration());
        ScratchFunction(Function::new(unsafe { kp_clone_to_scratch(self.raw()) }))
    }
}

impl ModuleCopy<'_> {
    pub fn module(&self) -> Module<'_> {
        self.0
    }
}

impl<'m> Module<'m> {
    /// A copy in which the globals that `defines` rejects are declarations.
    pub fn copy<F: FnMut(Value<'m>) -> bool>(self, mut defines: F) -> ModuleCopy<'m> {
        let state = (&raw mut defines).cast();
        ModuleCopy(Module::new(unsafe { kp_clone_module(self.raw(), call_predicate::<F>, state) }))
    }
}

impl<'m> Instruction<'m> {
    /// Whether it is `noduplicate`, yields a token, or lies in a block whose address is taken.
    pub fn is_non_duplicable(self) -> bool {
        unsafe { kp_resists_copying(self.raw()) }
    }

    /// Replaces this `unreachable` by a branch to a copy of `blocks`, in which each global is
    /// replaced. The blocks may be entered only at the first, which has no phi, and never left.
    pub fn branch_to_clone(self, blocks: &[Block<'m>], replacements: &[(Global<'m>, Value<'m>)]) {
        assert!(self.opcode() == Opcode::Unreachable && !blocks.is_empty());
        let mut blocks: Vec<_> = blocks.iter().map(|block| block.raw()).collect();
        let (from, to): (Vec<_>, Vec<_>) =
            replacements.iter().map(|(from, to)| (from.value(), *to)).unzip();
        unsafe {
            let (start, count) = (blocks.as_mut_ptr(), blocks.len());
            let copy =
                kp_clone_blocks(start, count, as_raw_values(&from), as_raw_values(&to), to.len());
            LLVMBuildBr(Builder::before(self).raw, copy);
        }
        self.erase();
    }
}

impl<'m> Call<'m> {
    /// Replaces the call by its callee's body, unless LLVM cannot.
    pub fn inline(self) -> bool {
        unsafe { kp_inline_call(self.raw()) }
    }

    /// Inserts a call like this one, to a [`Function::clone_with_parameters`] of its callee.
    pub fn clone_with_arguments(self, callee: Function<'m>, extra: &[Value<'m>]) -> Call<'m> {
        assert!(self.opcode() == Opcode::Call);
        let arguments: Vec<_> = self.arguments().chain(extra.iter().copied()).collect();
        let (start, count) = (as_raw_values(&arguments), arguments.len() as u32);
        let call =
            Instruction::new(unsafe { kp_call_like(self.raw(), callee.raw(), start, count) });
        call.as_call().expect("a call")
    }
}

impl<'m> ScratchFunction<'m> {
    /// Handles into the copy, and analyses of it, must not be used after `self` is dropped.
    pub fn function(&self) -> Function<'m> {
        self.0
    }
}

impl Drop for ModuleCopy<'_> {
    fn drop(&mut self) {
        unsafe { LLVMDisposeModule(self.0.raw()) }
    }
}

impl Drop for ScratchFunction<'_> {
    fn drop(&mut self) {
        unsafe { LLVMDisposeModule(self.0.module().raw()) }
    }
}
