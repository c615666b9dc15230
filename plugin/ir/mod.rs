//! Typed handles over LLVM's C API.
//!
//! A handle is a copyable, non-null pointer into a module that is borrowed for `'m`. Erasing a
//! value leaves its other handles dangling, so a pass erases last. inkwell supplies the bindings
//! and the enums; its own value wrappers panic on valid GPU IR, so these replace them.
//!
//! Each file covers one LLVM concept, and declares the functions of the C++ file of the same name
//! in plugin/shim, if it needs any.
#![allow(unsafe_code)]

/// Declares a handle that wraps one of LLVM's pointers.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($pointee:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name<'m>(std::ptr::NonNull<$pointee>, std::marker::PhantomData<&'m ()>);

        impl $name<'_> {
            pub(in crate::ir) fn wrap(raw: *mut $pointee) -> Option<Self> {
                std::ptr::NonNull::new(raw).map(|raw| Self(raw, std::marker::PhantomData))
            }

            #[allow(dead_code, reason = "some handles are always optional")]
            pub(in crate::ir) fn new(raw: *mut $pointee) -> Self {
                Self::wrap(raw).expect(concat!("LLVM returned a null ", stringify!($name)))
            }

            pub(in crate::ir) fn raw(self) -> *mut $pointee {
                self.0.as_ptr()
            }
        }
    };
}

/// Declares a kind of value, which derefs to the more general `$parent`.
macro_rules! value_kind {
    ($(#[$doc:meta])* $name:ident: $parent:ident, $cast:ident, $is:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
        #[repr(transparent)]
        pub struct $name<'m>($parent<'m>);

        impl<'m> $name<'m> {
            pub(in crate::ir) fn wrap(raw: inkwell::llvm_sys::prelude::LLVMValueRef) -> Option<Self> {
                $parent::wrap(raw).map(Self)
            }

            pub(in crate::ir) fn new(raw: inkwell::llvm_sys::prelude::LLVMValueRef) -> Self {
                Self::wrap(raw).expect(concat!("LLVM returned a null ", stringify!($name)))
            }
        }

        impl<'m> std::ops::Deref for $name<'m> {
            type Target = $parent<'m>;
            fn deref(&self) -> &$parent<'m> {
                &self.0
            }
        }

        impl<'m> crate::ir::Value<'m> {
            pub fn $cast(self) -> Option<$name<'m>> {
                $name::wrap(unsafe { $is(self.raw()) })
            }
        }
    };
}

mod basic_block;
mod builder;
mod call;
mod cloning;
mod constant;
mod debug_info;
mod diagnostic;
mod function;
mod global;
mod instruction;
mod loop_info;
mod metadata;
mod module;
mod scalar_evolution;
mod source_location;
mod target_machine;
mod types;
mod value;

use std::borrow::Cow;
use std::ffi::{CStr, CString};

pub use inkwell::attributes::AttributeLoc;
use inkwell::llvm_sys::core::LLVMDisposeMessage;
pub use inkwell::module::Linkage;
pub use inkwell::values::InstructionOpcode as Opcode;
pub use inkwell::{AtomicOrdering, IntPredicate};
use libc::c_char;

pub use self::{
    basic_block::*, builder::*, call::*, cloning::*, debug_info::*, diagnostic::*, function::*,
    global::*, instruction::*, loop_info::*, metadata::*, module::*, scalar_evolution::*,
    source_location::SourceLocation, target_machine::*, types::*, value::*,
};

/// Text for LLVM, which ends a C string at the first NUL.
fn to_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\00")).expect("every NUL was replaced")
}

/// Borrows text that LLVM owns.
unsafe fn borrow_string<'a>(start: *const c_char, length: usize) -> Cow<'a, str> {
    if length == 0 {
        return Cow::Borrowed("");
    }
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start.cast(), length) })
}

/// Copies and frees a string that LLVM allocated.
unsafe fn take_message(message: *mut c_char) -> String {
    let owned = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    unsafe { LLVMDisposeMessage(message) };
    owned
}

/// Walks one of LLVM's linked lists. The item last yielded may be erased.
fn iterate_list<T>(
    first: *mut T,
    next: unsafe extern "C" fn(*mut T) -> *mut T,
) -> impl Iterator<Item = *mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    std::iter::successors(present(first), move |&item| present(unsafe { next(item) }))
}

/// Handles as the array of pointers that the C API takes. LLVM does not write to it.
fn as_raw_values(values: &[Value]) -> *mut inkwell::llvm_sys::prelude::LLVMValueRef {
    values.as_ptr().cast_mut().cast()
}
