//! Debug info: source names, types and locations.

use std::borrow::Cow;
use std::path::PathBuf;
use std::ptr::{NonNull, null_mut};

use inkwell::llvm_sys::LLVMOpaqueMetadata;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::debuginfo::*;
use inkwell::llvm_sys::prelude::*;
use libc::{c_char, c_uint};

use super::source_location::get_file_path;
use super::{Function, Module, Value, Variable, borrow_string};

// Defined in plugin/shim/debug_info.cpp.
unsafe extern "C" {
    fn kp_debug_name(node: LLVMMetadataRef, length: *mut usize) -> *const c_char;
    fn kp_debug_signature_length(subprogram: LLVMMetadataRef) -> usize;
    fn kp_debug_parameters(function: LLVMValueRef, variables: *mut LLVMMetadataRef, count: usize);
    fn kp_debug_signature_type(subprogram: LLVMMetadataRef, index: c_uint) -> LLVMMetadataRef;
    fn kp_debug_type_fields(node: LLVMMetadataRef) -> TypeFields;
    fn kp_forget_in_debug_info(value: LLVMValueRef);
    fn kp_keep_only_line_tables(module: LLVMModuleRef);
}

pub(super) fn get_scope_directory(scope: LLVMMetadataRef) -> Option<PathBuf> {
    let path = get_file_path(unsafe { LLVMDIScopeGetFile(NonNull::new(scope)?.as_ptr()) })?;
    Some(path.parent()?.to_owned())
}

#[repr(C)]
struct TypeFields {
    base: LLVMMetadataRef,
    scope: LLVMMetadataRef,
    bits: u64,
    encoding: c_uint,
    is_vector: bool,
}

handle!(
    /// A type in debug info, or a scope around one.
    DebugType(LLVMOpaqueMetadata)
);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum DebugTag {
    /// An integer or a character.
    Integer {
        is_signed: bool,
    },
    Pointer,
    Reference,
    Const,
    Volatile,
    Restrict,
    Typedef,
    Enum,
    /// A struct, class or union.
    Record,
    Vector,
    Namespace,
    Other,
}

pub struct DebugParameter<'m> {
    pub name: Option<Cow<'m, str>>,
    pub ty: Option<DebugType<'m>>,
}

pub struct SourceLine<'m> {
    pub file: Cow<'m, str>,
    pub line: u32,
}

/// The name of a variable or a scope.
fn get_debug_name<'m>(node: LLVMMetadataRef) -> Option<Cow<'m, str>> {
    let mut length = 0;
    let name = unsafe { borrow_string(kp_debug_name(node, &mut length), length) };
    (!name.is_empty()).then_some(name)
}

fn make_source_line<'m>(file: LLVMMetadataRef, line: u32) -> Option<SourceLine<'m>> {
    let mut length = 0;
    (!file.is_null() && line != 0).then(|| SourceLine {
        file: unsafe { borrow_string(LLVMDIFileGetFilename(file, &mut length), length as usize) },
        line,
    })
}

impl<'m> Function<'m> {
    /// The directory of the file that defines it; `None` without debug info.
    pub fn get_source_directory(self) -> Option<PathBuf> {
        get_scope_directory(unsafe { LLVMGetSubprogram(self.raw()) })
    }

    fn subprogram(self) -> Option<LLVMMetadataRef> {
        Some(unsafe { LLVMGetSubprogram(self.raw()) }).filter(|subprogram| !subprogram.is_null())
    }

    pub fn source_line(self) -> Option<SourceLine<'m>> {
        let subprogram = self.subprogram()?;
        unsafe {
            make_source_line(LLVMDIScopeGetFile(subprogram), LLVMDISubprogramGetLine(subprogram))
        }
    }

    /// A defined function's parameters in the source, which the IR may have split or dropped.
    pub fn debug_parameters(self) -> Vec<DebugParameter<'m>> {
        let Some(subprogram) = self.subprogram().filter(|_| !self.is_declaration()) else {
            return Vec::new();
        };
        let count = unsafe { kp_debug_signature_length(subprogram) }.saturating_sub(1);
        let mut variables = vec![null_mut(); count];
        unsafe { kp_debug_parameters(self.raw(), variables.as_mut_ptr(), count) };
        let parameter = |(variable, position): (LLVMMetadataRef, _)| DebugParameter {
            name: (!variable.is_null()).then(|| get_debug_name(variable)).flatten(),
            ty: DebugType::wrap(unsafe { kp_debug_signature_type(subprogram, position) }),
        };
        variables.into_iter().zip(1..).map(parameter).collect()
    }
}

impl<'m> DebugType<'m> {
    fn fields(self) -> TypeFields {
        unsafe { kp_debug_type_fields(self.raw()) }
    }

    pub fn name(self) -> Option<Cow<'m, str>> {
        get_debug_name(self.raw())
    }

    /// The pointee, qualified, aliased or element type; `None` also represents `void`.
    pub fn base(self) -> Option<Self> {
        Self::wrap(self.fields().base)
    }

    /// The bytes of a struct, an array or an enum; 0 for any other type.
    pub fn size(self) -> u64 {
        self.fields().bits / 8
    }

    pub fn scope(self) -> Option<Self> {
        Self::wrap(self.fields().scope)
    }

    /// The numbers are DWARF's `DW_TAG_*` and `DW_ATE_*`.
    pub fn tag(self) -> DebugTag {
        let fields = self.fields();
        match (unsafe { LLVMGetDINodeTag(self.raw()) }, fields.encoding) {
            (0x24, 0x05 | 0x06) => DebugTag::Integer { is_signed: true },
            (0x24, 0x02 | 0x07 | 0x08 | 0x10) => DebugTag::Integer { is_signed: false },
            (0x0f, _) => DebugTag::Pointer,
            (0x10 | 0x42, _) => DebugTag::Reference,
            (0x26, _) => DebugTag::Const,
            (0x35, _) => DebugTag::Volatile,
            (0x37, _) => DebugTag::Restrict,
            (0x16, _) => DebugTag::Typedef,
            (0x04, _) => DebugTag::Enum,
            (0x02 | 0x13 | 0x17, _) => DebugTag::Record,
            (0x39, _) => DebugTag::Namespace,
            _ if fields.is_vector => DebugTag::Vector,
            _ => DebugTag::Other,
        }
    }
}

impl<'m> Variable<'m> {
    /// From the debug description that is attached as `kind`.
    pub fn source_line(self, kind: &str) -> Option<SourceLine<'m>> {
        unsafe {
            let expression = LLVMValueAsMetadata(self.metadata(kind)?.raw());
            let variable = LLVMDIGlobalVariableExpressionGetVariable(expression);
            make_source_line(LLVMDIVariableGetFile(variable), LLVMDIVariableGetLine(variable))
        }
    }
}

impl Value<'_> {
    /// Source variables that were described by this value become "optimised out".
    pub fn drop_debug_uses(self) {
        unsafe { kp_forget_in_debug_info(self.raw()) }
    }
}

impl Module<'_> {
    pub fn keep_only_line_tables(self) {
        unsafe { kp_keep_only_line_tables(self.raw()) }
    }
}
