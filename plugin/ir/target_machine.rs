//! Target machines, data layouts and optimization pipelines.

use std::ffi::CStr;
use std::ptr::null_mut;

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::target::*;
use inkwell::llvm_sys::target_machine::*;
use libc::c_char;

use super::{Function, Module, Type, Value, take_message, to_c_string};

// Defined in plugin/shim/target_machine.cpp.
unsafe extern "C" {
    fn kp_knows_processor(machine: LLVMTargetMachineRef, name: *const c_char) -> bool;
    fn kp_reinterpret(
        constant: LLVMValueRef,
        ty: LLVMTypeRef,
        layout: LLVMTargetDataRef,
    ) -> LLVMValueRef;
    fn kp_optimize(module: LLVMModuleRef, machine: LLVMTargetMachineRef, with_plugin: bool);
    fn kp_run_function_passes(
        pipeline: *const c_char,
        machine: LLVMTargetMachineRef,
        functions: *mut LLVMValueRef,
        count: usize,
    );
}

pub struct Machine(LLVMTargetMachineRef);

/// Sizes and alignments, apart from any module.
pub struct DataLayout(LLVMTargetDataRef);

/// The major version of the host's LLVM.
pub fn llvm_major() -> u32 {
    let mut major = 0;
    unsafe { LLVMGetVersion(&mut major, null_mut(), null_mut()) };
    major
}

impl Machine {
    /// `None` if the host has no such back end. An empty `processor` is the generic one.
    pub fn new(triple: &str, processor: &str) -> Option<Self> {
        let (triple, processor, mut target) =
            (to_c_string(triple), to_c_string(processor), null_mut());
        unsafe {
            (LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, null_mut()) == 0)
                .then_some(())?;
            let machine = LLVMCreateTargetMachine(
                target,
                triple.as_ptr(),
                processor.as_ptr(),
                c"".as_ptr(),
                LLVMCodeGenOptLevel::LLVMCodeGenLevelAggressive,
                LLVMRelocMode::LLVMRelocDefault,
                LLVMCodeModel::LLVMCodeModelDefault,
            );
            (!machine.is_null()).then(|| Self(machine))
        }
    }

    pub fn supports_processor(&self, name: &str) -> bool {
        unsafe { kp_knows_processor(self.0, to_c_string(name).as_ptr()) }
    }

    /// Runs a pipeline of LLVM's function passes, with this target's costs and alias analysis.
    pub fn run_function_passes(&self, pipeline: &CStr, function: Function) {
        unsafe { kp_run_function_passes(pipeline.as_ptr(), self.0, &mut function.raw(), 1) }
    }

    pub fn layout_text(&self) -> String {
        let layout = DataLayout(unsafe { LLVMCreateTargetDataLayout(self.0) });
        unsafe { take_message(LLVMCopyStringRepOfTargetData(layout.0)) }
    }
}

impl DataLayout {
    pub fn from_module(module: Module) -> Self {
        Self(unsafe { LLVMCreateTargetData(LLVMGetDataLayoutStr(module.raw())) })
    }

    pub fn parse(text: &str) -> Self {
        Self(unsafe { LLVMCreateTargetData(to_c_string(text).as_ptr()) })
    }

    pub fn is_little_endian(&self) -> bool {
        unsafe { LLVMByteOrder(self.0) == LLVMByteOrdering::LLVMLittleEndian }
    }

    /// The size and alignment of a sized type.
    pub fn extent(&self, ty: Type) -> (u64, u64) {
        assert!(ty.is_sized());
        unsafe {
            (LLVMABISizeOfType(self.0, ty.raw()), LLVMABIAlignmentOfType(self.0, ty.raw()).into())
        }
    }

    /// A constant's bytes, read as another type.
    pub fn reinterpret<'m>(&self, constant: Value<'m>, ty: Type<'m>) -> Option<Value<'m>> {
        assert!(constant.is_constant());
        Value::wrap(unsafe { kp_reinterpret(constant.raw(), ty.raw(), self.0) })
    }
}

impl<'m> Module<'m> {
    pub fn set_target(self, triple: &str, layout: &str) {
        unsafe {
            LLVMSetTarget(self.raw(), to_c_string(triple).as_ptr());
            LLVMSetDataLayout(self.raw(), to_c_string(layout).as_ptr());
        }
    }

    /// Runs LLVM's `-O3` pipeline, after which no older handle into the module is valid.
    pub fn optimize(self, machine: Option<&Machine>, with_plugin: bool) {
        unsafe { kp_optimize(self.raw(), machine.map_or(null_mut(), |m| m.0), with_plugin) }
    }

    /// Runs a pipeline of LLVM's function passes on `functions`, including `optnone` ones.
    pub fn run_function_passes(self, pipeline: &CStr, functions: &[Function<'m>]) {
        let start = functions.as_ptr().cast_mut().cast();
        unsafe { kp_run_function_passes(pipeline.as_ptr(), null_mut(), start, functions.len()) }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        unsafe { LLVMDisposeTargetMachine(self.0) }
    }
}

impl Drop for DataLayout {
    fn drop(&mut self) {
        unsafe { LLVMDisposeTargetData(self.0) }
    }
}
