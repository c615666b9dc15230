//! Creation of instructions and control flow. Operations on constants are folded.

use std::ffi::CStr;
use std::ptr::null_mut;

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::debuginfo::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAttributeFunctionIndex, LLVMInlineAsmDialect};
use libc::c_char;

use super::function::get_attribute_kind;
use super::{
    AtomicOrdering, Block, Function, Instruction, IntPredicate, Module, Opcode, Type, TypeKind,
    Value, as_raw_values, to_c_string,
};

// Defined in plugin/shim/builder.cpp.
unsafe extern "C" {
    fn kp_as_instruction(expression: LLVMValueRef) -> LLVMValueRef;
    fn kp_build_fence(builder: LLVMBuilderRef, ordering: LLVMAtomicOrdering, scope: *const c_char);
    fn kp_insert_dead_end(condition: LLVMValueRef, before: LLVMValueRef) -> LLVMValueRef;
    fn kp_insert_loop(
        count: LLVMValueRef,
        before: LLVMValueRef,
        index: *mut LLVMValueRef,
    ) -> LLVMValueRef;
    fn kp_insert_if_else(condition: LLVMValueRef, before: LLVMValueRef, arms: *mut LLVMValueRef);
    fn kp_insert_if(condition: LLVMValueRef, before: LLVMValueRef) -> LLVMValueRef;
}

pub(super) const UNNAMED: &CStr = c"";

/// Inserts before one instruction, with that instruction's source location.
pub struct Builder<'m> {
    pub(super) raw: LLVMBuilderRef,
    pub(super) module: Module<'m>,
}

impl<'m> Builder<'m> {
    pub fn before(position: Instruction<'m>) -> Self {
        let module = position.function().module();
        let raw = unsafe { LLVMCreateBuilderInContext(module.context()) };
        unsafe { LLVMPositionBuilderBefore(raw, position.raw()) };
        Self { raw, module }
    }

    pub fn binary(&self, opcode: Opcode, left: Value<'m>, right: Value<'m>) -> Value<'m> {
        assert!(left.ty() == right.ty(), "{left:?} and {right:?} differ in type");
        let (left, right) = (left.raw(), right.raw());
        Value::new(unsafe {
            LLVMBuildBinOp(self.raw, opcode.into(), left, right, UNNAMED.as_ptr())
        })
    }

    pub fn compare(&self, predicate: IntPredicate, left: Value<'m>, right: Value<'m>) -> Value<'m> {
        let (predicate, left, right) = (predicate.into(), left.raw(), right.raw());
        Value::new(unsafe { LLVMBuildICmp(self.raw, predicate, left, right, UNNAMED.as_ptr()) })
    }

    pub fn select(&self, condition: Value<'m>, then: Value<'m>, otherwise: Value<'m>) -> Value<'m> {
        let (condition, then, otherwise) = (condition.raw(), then.raw(), otherwise.raw());
        Value::new(unsafe {
            LLVMBuildSelect(self.raw, condition, then, otherwise, UNNAMED.as_ptr())
        })
    }

    /// Returns `value` unchanged if it already has the type `to`.
    pub fn cast(&self, opcode: Opcode, value: Value<'m>, to: Type<'m>) -> Value<'m> {
        let (opcode, value) = (opcode.into(), value.raw());
        Value::new(unsafe { LLVMBuildCast(self.raw, opcode, value, to.raw(), UNNAMED.as_ptr()) })
    }

    /// Truncates an integer, or widens it with `extension`: `ZExt` or `SExt`.
    pub fn resize(&self, extension: Opcode, integer: Value<'m>, to: Type<'m>) -> Value<'m> {
        let narrows = integer.ty().integer_bits() > to.integer_bits();
        self.cast(if narrows { Opcode::Trunc } else { extension }, integer, to)
    }

    /// A GEP with no flags.
    pub fn gep(&self, element: Type<'m>, base: Value<'m>, indices: &[Value<'m>]) -> Value<'m> {
        let (start, count) = (as_raw_values(indices), indices.len() as u32);
        Value::new(unsafe {
            LLVMBuildGEP2(self.raw, element.raw(), base.raw(), start, count, UNNAMED.as_ptr())
        })
    }

    pub fn offset_bytes(&self, base: Value<'m>, bytes: Value<'m>) -> Value<'m> {
        // LLVM's address space inference can miss a constant GEP of a constant GEP.
        let inner = if base.is_constant() { self.module.gep_offset(base) } else { None };
        if let (Some(inner), Some(added)) =
            (inner.filter(|inner| inner.terms.is_empty()), bytes.as_signed())
        {
            let sum = bytes.ty().constant(inner.constant.wrapping_add(added) as u64);
            return self.offset_bytes(base.operand(0), sum);
        }
        self.gep(self.module.integer_type(8), base, &[bytes])
    }

    pub fn load(&self, ty: Type<'m>, pointer: Value<'m>, alignment: u64) -> Instruction<'m> {
        let raw = unsafe { LLVMBuildLoad2(self.raw, ty.raw(), pointer.raw(), UNNAMED.as_ptr()) };
        let load = Instruction::new(raw);
        load.set_alignment(alignment);
        load
    }

    pub fn store(&self, value: Value<'m>, pointer: Value<'m>, alignment: u64) -> Instruction<'m> {
        let store =
            Instruction::new(unsafe { LLVMBuildStore(self.raw, value.raw(), pointer.raw()) });
        store.set_alignment(alignment);
        store
    }

    /// A call with the callee's calling convention.
    pub fn call(&self, callee: Function<'m>, arguments: &[Value<'m>]) -> Instruction<'m> {
        let (start, count) = (as_raw_values(arguments), arguments.len() as u32);
        let signature = callee.value_type().raw();
        unsafe {
            let call =
                LLVMBuildCall2(self.raw, signature, callee.raw(), start, count, UNNAMED.as_ptr());
            LLVMSetInstructionCallConv(call, LLVMGetFunctionCallConv(callee.raw()));
            Instruction::new(call)
        }
    }

    /// A phi with no incoming values. The insertion point must be among its block's phis.
    pub fn phi(&self, ty: Type<'m>) -> Instruction<'m> {
        let phi = Instruction::new(unsafe { LLVMBuildPhi(self.raw, ty.raw(), UNNAMED.as_ptr()) });
        unsafe { LLVMInstructionSetDebugLoc(phi.raw(), null_mut()) };
        phi
    }

    pub fn extract_element(&self, vector: Value<'m>, index: u32) -> Value<'m> {
        let index = self.module.integer_type(32).constant(index.into()).raw();
        Value::new(unsafe {
            LLVMBuildExtractElement(self.raw, vector.raw(), index, UNNAMED.as_ptr())
        })
    }

    pub fn insert_element(&self, vector: Value<'m>, element: Value<'m>, index: u32) -> Value<'m> {
        let index = self.module.integer_type(32).constant(index.into()).raw();
        Value::new(unsafe {
            LLVMBuildInsertElement(self.raw, vector.raw(), element.raw(), index, UNNAMED.as_ptr())
        })
    }

    /// A vector of the elements, or the element itself if there is one.
    pub fn vector(&self, elements: &[Value<'m>]) -> Value<'m> {
        let [first, _, ..] = elements else { return elements[0] };
        let empty = first.ty().vector_of(elements.len() as u32).poison();
        (0..)
            .zip(elements)
            .fold(empty, |vector, (i, &element)| self.insert_element(vector, element, i))
    }

    /// The instruction that computes a constant expression from the same operands.
    pub fn expand(&self, expression: Value<'m>) -> Instruction<'m> {
        assert!(expression.is_constant_expression());
        let instruction = Instruction::new(unsafe { kp_as_instruction(expression.raw()) });
        unsafe { LLVMInsertIntoBuilder(self.raw, instruction.raw()) };
        instruction
    }

    /// Inserts before everything else in a defined function.
    pub fn at_start(function: Function<'m>) -> Self {
        Self::before(function.instructions().next().expect("a defined function"))
    }

    /// A field of a struct.
    pub fn extract_value(&self, aggregate: Value<'m>, index: u32) -> Value<'m> {
        let aggregate = aggregate.raw();
        Value::new(unsafe { LLVMBuildExtractValue(self.raw, aggregate, index, UNNAMED.as_ptr()) })
    }

    /// Sets an element of a vector, array or struct.
    pub fn insert_value(&self, aggregate: Value<'m>, part: Value<'m>, index: u32) -> Value<'m> {
        if matches!(aggregate.ty().kind(), TypeKind::Vector { .. }) {
            return self.insert_element(aggregate, part, index);
        }
        let (aggregate, part) = (aggregate.raw(), part.raw());
        Value::new(unsafe {
            LLVMBuildInsertValue(self.raw, aggregate, part, index, UNNAMED.as_ptr())
        })
    }

    /// Calls a function whose parameters have the types of `arguments`, and declares it if need be.
    pub fn call_declared(
        &self,
        name: &str,
        result: Type<'m>,
        arguments: &[Value<'m>],
    ) -> Instruction<'m> {
        let parameters: Vec<_> = arguments.iter().map(|argument| argument.ty()).collect();
        self.call(self.module.declare_function(name, result.function_of(&parameters)), arguments)
    }

    /// Calls an intrinsic that takes no arguments.
    pub fn call_intrinsic(&self, name: &str, result: Type<'m>) -> Instruction<'m> {
        self.call(self.module.declare_function(name, result.function_of(&[])), &[])
    }

    /// Calls an intrinsic that is overloaded on the one type `overload`.
    pub fn call_overloaded(
        &self,
        name: &str,
        overload: Type<'m>,
        arguments: &[Value<'m>],
    ) -> Instruction<'m> {
        let callee = Function::new(unsafe {
            let id = LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len());
            LLVMGetIntrinsicDeclaration(self.module.raw(), id, &mut overload.raw(), 1)
        });
        self.call(callee, arguments)
    }

    /// Calls assembly that has no effect but its result, which is in a register.
    pub fn read_by_assembly(&self, template: &str, result: Type<'m>) -> Instruction<'m> {
        self.call_pure_assembly(template, c"=r", result, &[])
    }

    /// Calls assembly that has no effect but its result.
    pub fn call_pure_assembly(
        &self,
        template: &str,
        constraints: &CStr,
        result: Type<'m>,
        arguments: &[Value<'m>],
    ) -> Instruction<'m> {
        let parameters: Vec<_> = arguments.iter().map(|argument| argument.ty()).collect();
        let signature = result.function_of(&parameters).raw();
        let (start, count) = (as_raw_values(arguments), arguments.len() as u32);
        unsafe {
            let assembly = LLVMGetInlineAsm(
                signature,
                template.as_ptr().cast(),
                template.len(),
                constraints.as_ptr(),
                constraints.count_bytes(),
                0,
                0,
                LLVMInlineAsmDialect::LLVMInlineAsmDialectATT,
                0,
            );
            let call =
                LLVMBuildCall2(self.raw, signature, assembly, start, count, UNNAMED.as_ptr());
            // The value 0 of `memory` is `memory(none)`.
            for name in ["memory", "nounwind", "willreturn"] {
                let kind = get_attribute_kind(name);
                let attribute = LLVMCreateEnumAttribute(self.module.context(), kind, 0);
                LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, attribute);
            }
            Instruction::new(call)
        }
    }

    /// Inserts a no-op call that keeps `values` in use through an `ExplicitUse` operand bundle.
    pub fn explicit_use(&self, values: &[Value<'m>]) {
        let (tag, signature) = (c"ExplicitUse", self.module.void_type().function_of(&[]));
        let callee = self.module.declare_function("llvm.donothing", signature).raw();
        let (start, count) = (as_raw_values(values), values.len() as u32);
        unsafe {
            let mut bundle = LLVMCreateOperandBundle(tag.as_ptr(), tag.count_bytes(), start, count);
            let (signature, name) = (signature.raw(), UNNAMED.as_ptr());
            let none = null_mut();
            LLVMBuildCallWithOperandBundles(
                self.raw,
                signature,
                callee,
                none,
                0,
                &mut bundle,
                1,
                name,
            );
            LLVMDisposeOperandBundle(bundle);
        }
    }

    /// Inserts an instruction like `original`, with its operands and no source location.
    pub fn insert_copy(&self, original: Instruction<'m>) -> Instruction<'m> {
        let copy = Instruction::new(unsafe { LLVMInstructionClone(original.raw()) });
        unsafe {
            LLVMInsertIntoBuilder(self.raw, copy.raw());
            LLVMInstructionSetDebugLoc(copy.raw(), std::ptr::null_mut());
        }
        copy
    }

    pub fn freeze(&self, value: Value<'m>) -> Instruction<'m> {
        Instruction::new(unsafe { LLVMBuildFreeze(self.raw, value.raw(), UNNAMED.as_ptr()) })
    }

    pub fn alloca(&self, ty: Type<'m>, alignment: u64) -> Value<'m> {
        unsafe {
            let slot = LLVMBuildAlloca(self.raw, ty.raw(), UNNAMED.as_ptr());
            LLVMSetAlignment(slot, alignment as u32);
            Value::new(slot)
        }
    }

    /// Each pointer comes with its alignment.
    pub fn memcpy(
        &self,
        to: (Value<'m>, u64),
        from: (Value<'m>, u64),
        bytes: u64,
    ) -> Instruction<'m> {
        let length = self.module.integer_type(64).constant(bytes).raw();
        Instruction::new(unsafe {
            LLVMBuildMemCpy(self.raw, to.0.raw(), to.1 as u32, from.0.raw(), from.1 as u32, length)
        })
    }

    pub fn scoped_fence(&self, ordering: AtomicOrdering, scope: &str) {
        unsafe { kp_build_fence(self.raw, ordering.into(), to_c_string(scope).as_ptr()) }
    }

    pub fn switch(&self, integer: Value<'m>, default: Block<'m>, cases: &[(u64, Block<'m>)]) {
        unsafe {
            let switch =
                LLVMBuildSwitch(self.raw, integer.raw(), default.raw(), cases.len() as u32);
            for &(case, block) in cases {
                LLVMAddCase(switch, integer.ty().constant(case).raw(), block.raw());
            }
        }
    }

    /// Returns a call's result, or nothing if it has none.
    pub fn return_result(&self, call: Instruction<'m>) {
        match call.ty().kind() {
            TypeKind::Void => unsafe { LLVMBuildRetVoid(self.raw) },
            _ => unsafe { LLVMBuildRet(self.raw, call.raw()) },
        };
    }
}

impl<'m> Instruction<'m> {
    /// Splits the block before this instruction, and branches to a new block if `condition` holds.
    /// Returns that block's only instruction, an `unreachable`.
    pub fn insert_unreachable_if(self, condition: Value<'m>) -> Instruction<'m> {
        Instruction::new(unsafe { kp_insert_dead_end(condition.raw(), self.raw()) })
    }

    /// Splits the block before this instruction, and inserts two arms that `condition` selects from.
    /// Returns the terminators of the arms, first the one for true.
    pub fn insert_if_else(self, condition: Value<'m>) -> [Instruction<'m>; 2] {
        let mut arms = [null_mut(); 2];
        unsafe { kp_insert_if_else(condition.raw(), self.raw(), arms.as_mut_ptr()) };
        arms.map(Instruction::new)
    }

    /// Inserts a loop before this instruction that runs `count` times, perhaps none. Returns its
    /// counter, and the instruction that its body goes before.
    pub fn insert_loop(self, count: Value<'m>) -> (Value<'m>, Instruction<'m>) {
        let runs = Builder::before(self).compare(IntPredicate::NE, count, count.ty().zero());
        let mut counter = null_mut();
        let body = unsafe {
            kp_insert_loop(count.raw(), kp_insert_if(runs.raw(), self.raw()), &mut counter)
        };
        (Value::new(counter), Instruction::new(body))
    }

    /// Inserts, before this instruction, a block that runs if `condition` holds. Returns its
    /// terminator.
    pub fn insert_if(self, condition: Value<'m>) -> Instruction<'m> {
        Instruction::new(unsafe { kp_insert_if(condition.raw(), self.raw()) })
    }

    /// It takes the source location of `position`.
    pub fn move_before(self, position: Instruction<'m>) {
        let builder = Builder::before(position);
        unsafe {
            LLVMInstructionRemoveFromParent(self.raw());
            LLVMInsertIntoBuilder(builder.raw, self.raw());
        }
    }
}

impl<'m> Function<'m> {
    /// Appends a block, and returns its only instruction, an `unreachable`.
    pub fn append_block(self) -> Instruction<'m> {
        let context = self.module().context();
        unsafe {
            let builder =
                Builder { raw: LLVMCreateBuilderInContext(context), module: self.module() };
            let block = LLVMAppendBasicBlockInContext(context, self.raw(), UNNAMED.as_ptr());
            LLVMPositionBuilderAtEnd(builder.raw, block);
            Instruction::new(LLVMBuildUnreachable(builder.raw))
        }
    }
}

impl Drop for Builder<'_> {
    fn drop(&mut self) {
        unsafe { LLVMDisposeBuilder(self.raw) }
    }
}
