//! Source locations with whole paths.

use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use inkwell::llvm_sys::core::LLVMValueAsMetadata;
use inkwell::llvm_sys::debuginfo::*;
use inkwell::llvm_sys::prelude::*;

use super::{Function, Instruction, Variable, borrow_string, iterate_list};

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct SourceLocation {
    pub path: PathBuf,
    pub line: u32,
    /// 0 if it is unknown.
    pub column: u32,
}

pub(super) fn get_file_path(file: LLVMMetadataRef) -> Option<PathBuf> {
    let file = NonNull::new(file)?;
    let [directory, name] = [LLVMDIFileGetDirectory, LLVMDIFileGetFilename].map(|get| {
        let mut length = 0;
        unsafe { borrow_string(get(file.as_ptr(), &mut length), length as usize) }
    });
    Some(Path::new(&*directory).join(&*name).components().collect())
}

fn make_location(file: LLVMMetadataRef, line: u32, column: u32) -> Option<SourceLocation> {
    (line != 0).then_some(SourceLocation { path: get_file_path(file)?, line, column })
}

impl Instruction<'_> {
    /// Its location, then those of the inlined calls around it. Frames without a line are omitted.
    pub fn list_source_frames(self) -> Vec<SourceLocation> {
        let innermost = unsafe { LLVMInstructionGetDebugLoc(self.raw()) };
        let locate = |frame| unsafe {
            let file = LLVMDIScopeGetFile(LLVMDILocationGetScope(frame));
            make_location(file, LLVMDILocationGetLine(frame), LLVMDILocationGetColumn(frame))
        };
        iterate_list(innermost, LLVMDILocationGetInlinedAt).filter_map(locate).collect()
    }
}

impl Function<'_> {
    pub fn get_source_location(self) -> Option<SourceLocation> {
        let subprogram = NonNull::new(unsafe { LLVMGetSubprogram(self.raw()) })?.as_ptr();
        unsafe {
            make_location(LLVMDIScopeGetFile(subprogram), LLVMDISubprogramGetLine(subprogram), 0)
        }
    }
}

impl Variable<'_> {
    /// Line tables do not have it; full debug info does.
    pub fn get_source_location(self) -> Option<SourceLocation> {
        unsafe {
            let expression = LLVMValueAsMetadata(self.metadata("dbg")?.raw());
            let variable = LLVMDIGlobalVariableExpressionGetVariable(expression);
            make_location(LLVMDIVariableGetFile(variable), LLVMDIVariableGetLine(variable), 0)
        }
    }
}
