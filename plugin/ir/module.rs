//! The module: its globals, common types, type sizes and serialization.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};

use inkwell::llvm_sys::LLVMModule;
use inkwell::llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::target::*;
use smallvec::SmallVec;

use super::value::{Predicate, call_predicate};
use super::{
    Alias, Function, Global, Linkage, Opcode, Type, TypeKind, Value, Variable, borrow_string,
    iterate_list, take_message, to_c_string,
};

// Defined in plugin/shim/module.cpp.
unsafe extern "C" {
    fn kp_remove_from_used_lists(module: LLVMModuleRef, predicate: Predicate, state: *mut c_void);
    fn kp_append_to_compiler_used(module: LLVMModuleRef, globals: *mut LLVMValueRef, n: usize);
    fn kp_erase_together(globals: *mut LLVMValueRef, count: usize);
}

handle!(Module(LLVMModule));

/// The bytes that a GEP adds to its base: `constant + Σ sext(index) * stride`.
#[derive(Default, Debug)]
pub struct GepOffset<'m> {
    pub constant: i64,
    pub terms: SmallVec<(Value<'m>, i64), 2>,
}

impl<'m> Module<'m> {
    /// # Safety
    /// The host must keep `module` alive and to itself for `'m`.
    pub unsafe fn borrow(module: LLVMModuleRef) -> Self {
        Self::new(module)
    }

    pub(super) fn context(self) -> LLVMContextRef {
        unsafe { LLVMGetModuleContext(self.raw()) }
    }

    pub fn triple(self) -> Cow<'m, str> {
        unsafe { CStr::from_ptr(LLVMGetTarget(self.raw())) }.to_string_lossy()
    }

    pub fn asm_text(self) -> Cow<'m, str> {
        let mut length = 0;
        unsafe { borrow_string(LLVMGetModuleInlineAsm(self.raw(), &mut length), length) }
    }

    pub fn functions(self) -> impl Iterator<Item = Function<'m>> {
        iterate_list(unsafe { LLVMGetFirstFunction(self.raw()) }, LLVMGetNextFunction)
            .map(Function::new)
    }

    pub fn variables(self) -> impl Iterator<Item = Variable<'m>> {
        iterate_list(unsafe { LLVMGetFirstGlobal(self.raw()) }, LLVMGetNextGlobal)
            .map(Variable::new)
    }

    pub fn aliases(self) -> impl Iterator<Item = Alias<'m>> {
        iterate_list(unsafe { LLVMGetFirstGlobalAlias(self.raw()) }, LLVMGetNextGlobalAlias)
            .map(Alias::new)
    }

    pub fn function(self, name: &str) -> Option<Function<'m>> {
        Function::wrap(unsafe { LLVMGetNamedFunction(self.raw(), to_c_string(name).as_ptr()) })
    }

    pub fn variable(self, name: &str) -> Option<Variable<'m>> {
        Variable::wrap(unsafe { LLVMGetNamedGlobal(self.raw(), to_c_string(name).as_ptr()) })
    }

    /// The function of this name, declared if it is missing. Intrinsics get their attributes.
    pub fn declare_function(self, name: &str, signature: Type<'m>) -> Function<'m> {
        self.function(name).unwrap_or_else(|| {
            let name = to_c_string(name);
            Function::new(unsafe { LLVMAddFunction(self.raw(), name.as_ptr(), signature.raw()) })
        })
    }

    /// Adds an internal variable.
    pub fn add_variable(self, name: &str, initializer: Value<'m>, space: u32) -> Variable<'m> {
        let (ty, name) = (initializer.ty().raw(), to_c_string(name));
        let variable = Variable::new(unsafe {
            LLVMAddGlobalInAddressSpace(self.raw(), ty, name.as_ptr(), space)
        });
        variable.set_initializer(initializer);
        variable.set_linkage(Linkage::Internal);
        variable
    }

    /// Removes the globals that `predicate` accepts from `llvm.used` and `llvm.compiler.used`.
    pub fn remove_from_used_lists<F: FnMut(Value<'m>) -> bool>(self, mut predicate: F) {
        unsafe {
            kp_remove_from_used_lists(self.raw(), call_predicate::<F>, (&raw mut predicate).cast())
        }
    }

    pub fn append_to_compiler_used(self, globals: &[Global<'m>]) {
        let start = globals.as_ptr().cast_mut().cast();
        unsafe { kp_append_to_compiler_used(self.raw(), start, globals.len()) }
    }

    pub fn void_type(self) -> Type<'m> {
        Type::new(unsafe { LLVMVoidTypeInContext(self.context()) })
    }

    pub fn integer_type(self, bits: u32) -> Type<'m> {
        Type::new(unsafe { LLVMIntTypeInContext(self.context(), bits) })
    }

    pub fn struct_type(self, fields: &[Type<'m>]) -> Type<'m> {
        let (start, count) = (fields.as_ptr().cast_mut().cast(), fields.len() as u32);
        Type::new(unsafe { LLVMStructTypeInContext(self.context(), start, count, 0) })
    }

    pub fn pointer_type(self, address_space: u32) -> Type<'m> {
        Type::new(unsafe { LLVMPointerTypeInContext(self.context(), address_space) })
    }

    pub(super) fn data_layout(self) -> LLVMTargetDataRef {
        unsafe { LLVMGetModuleDataLayout(self.raw()) }
    }

    /// The distance between array elements of this type; 0 if it has no size.
    pub fn size_of(self, ty: Type<'m>) -> u64 {
        if ty.is_sized() { unsafe { LLVMABISizeOfType(self.data_layout(), ty.raw()) } } else { 0 }
    }

    /// The bytes that a load or store of this type touches.
    pub fn store_size_of(self, ty: Type<'m>) -> u64 {
        if ty.is_sized() { unsafe { LLVMStoreSizeOfType(self.data_layout(), ty.raw()) } } else { 0 }
    }

    pub fn alignment_of(self, ty: Type<'m>) -> u64 {
        if !ty.is_sized() {
            return 1;
        }
        unsafe { LLVMABIAlignmentOfType(self.data_layout(), ty.raw()) }.into()
    }

    pub fn field_offset(self, record: Type<'m>, field: u32) -> u64 {
        assert!(record.fields().nth(field as usize).is_some());
        unsafe { LLVMOffsetOfElement(self.data_layout(), record.raw(), field) }
    }

    /// The offset of a scalar GEP, instruction or constant; `None` for any other value.
    pub fn gep_offset(self, gep: Value<'m>) -> Option<GepOffset<'m>> {
        if gep.opcode() != Some(Opcode::GetElementPtr) || gep.ty().address_space().is_none() {
            return None;
        }
        let mut offset = GepOffset::default();
        // The first index steps over the source type, as if in an array of it.
        let mut outer = Type::new(unsafe { LLVMGetGEPSourceElementType(gep.raw()) });
        for (position, index) in gep.operands().skip(1).enumerate() {
            outer = match outer.kind() {
                _ if position == 0 => outer,
                TypeKind::Array { element, .. } | TypeKind::Vector { element, .. } => element,
                _ => {
                    let field = index.as_unsigned()? as u32;
                    let start = self.field_offset(outer, field) as i64;
                    offset.constant = offset.constant.wrapping_add(start);
                    outer = outer.fields().nth(field as usize)?;
                    continue;
                }
            };
            let stride = self.size_of(outer) as i64;
            match index.as_signed() {
                Some(steps) => {
                    offset.constant = offset.constant.wrapping_add(steps.wrapping_mul(stride));
                }
                None => offset.terms.push((index, stride)),
            }
        }
        Some(offset)
    }

    /// The source file, as the compiler's command line spelt it.
    pub fn source_path(self) -> Cow<'m, str> {
        let mut length = 0;
        unsafe { borrow_string(LLVMGetSourceFileName(self.raw(), &mut length), length) }
    }

    /// Adds an external variable.
    pub fn declare_variable(self, name: &str, ty: Type<'m>, space: u32) -> Variable<'m> {
        let name = to_c_string(name);
        Variable::new(unsafe {
            LLVMAddGlobalInAddressSpace(self.raw(), ty.raw(), name.as_ptr(), space)
        })
    }

    /// Every function, variable, alias and ifunc.
    pub fn globals(self) -> impl Iterator<Item = Global<'m>> {
        let ifuncs =
            iterate_list(unsafe { LLVMGetFirstGlobalIFunc(self.raw()) }, LLVMGetNextGlobalIFunc);
        (self.functions().map(|function| *function))
            .chain(self.variables().map(|variable| *variable))
            .chain(self.aliases().map(|alias| *alias))
            .chain(ifuncs.map(Global::new))
    }

    /// Erases globals that only one another use.
    pub fn erase_globals(self, globals: &[Global<'m>]) {
        unsafe { kp_erase_together(globals.as_ptr().cast_mut().cast(), globals.len()) }
    }

    /// Returns whether there was any file-scope assembly.
    pub fn remove_assembly(self) -> bool {
        let mut length = 0;
        unsafe {
            LLVMGetModuleInlineAsm(self.raw(), &mut length);
            LLVMSetModuleInlineAsm2(self.raw(), c"".as_ptr(), 0);
        }
        length > 0
    }

    pub fn to_text(self) -> String {
        unsafe { take_message(LLVMPrintModuleToString(self.raw())) }
    }

    pub fn to_bitcode(self) -> Vec<u8> {
        unsafe {
            let buffer = LLVMWriteBitcodeToMemoryBuffer(self.raw());
            let (start, length) = (LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
            let bytes = std::slice::from_raw_parts(start.cast(), length).to_vec();
            LLVMDisposeMemoryBuffer(buffer);
            bytes
        }
    }
}
