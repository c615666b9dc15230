//! The entry points that the host and plugin/shim/host.cpp call. No panic gets past them.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::panic::{self, AssertUnwindSafe};

use inkwell::llvm_sys::prelude::LLVMModuleRef;
use libc::c_char;

use crate::ir::{Error, Module};
use crate::passes::Hook;
use crate::pipeline;

// Only the addresses of these are used, so their C++ parameters are left out.
unsafe extern "C" {
    fn kp_register();
    #[cfg(feature = "llvm22")]
    fn kp_before_codegen();
}

/// LLVM's `PassPluginLibraryInfo`.
#[repr(C)]
struct PluginInfo {
    api_version: u32,
    name: *const c_char,
    version: *const c_char,
    register: unsafe extern "C" fn(),
    #[cfg(feature = "llvm22")]
    before_codegen: unsafe extern "C" fn(),
}

#[unsafe(no_mangle)]
extern "C" fn llvmGetPassPluginInfo() -> PluginInfo {
    PluginInfo {
        api_version: if cfg!(feature = "llvm22") { 2 } else { 1 },
        name: c"kpasses".as_ptr(),
        version: concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast(),
        register: kp_register,
        #[cfg(feature = "llvm22")]
        before_codegen: kp_before_codegen,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kp_is_pass(element: *const c_char) -> bool {
    pipeline::is_pass(&unsafe { CStr::from_ptr(element) }.to_string_lossy())
}

/// Returns whether the IR may have changed.
#[unsafe(no_mangle)]
unsafe extern "C" fn kp_run(
    hook: Hook,
    optimizes: bool,
    element: *const c_char,
    command_line: *const c_char,
    module: LLVMModuleRef,
) -> bool {
    let module = unsafe { Module::borrow(module) };
    // clang carries on after an error; one report of it is enough.
    if module.has_errors() {
        return false;
    }
    let [element, command_line] =
        [element, command_line].map(|text| unsafe { CStr::from_ptr(text) });
    let run = AssertUnwindSafe(|| pipeline::run(hook, optimizes, element, command_line, module));
    let outcome = panic::catch_unwind(run).unwrap_or_else(|_| {
        Err(Error::new("internal error; please report it with the input that caused it"))
    });
    outcome.unwrap_or_else(|error| {
        module.report(&error);
        true
    })
}
