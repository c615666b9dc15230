//! Read-only handles over LLVM's C API. All of the executor's `unsafe` is here.
//!
//! The module is never changed or freed, so a handle stays valid. A method that is named for a
//! kind of value must be called only on that kind.

use crate::scalar::{Scalar, Word};
use anyhow::{Result, bail};
use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::{LLVMAtomicOrdering, LLVMAttributeFunctionIndex, LLVMAttributeReturnIndex};
pub use llvm_sys::{LLVMAtomicRMWBinOp as AtomicOp, LLVMOpcode as Opcode};
pub use llvm_sys::{LLVMIntPredicate as IntPredicate, LLVMValueKind as ValueKind};
use llvm_sys::{LLVMTypeKind as TypeKind, ir_reader::LLVMParseIRInContext2};
use std::ffi::{CStr, CString, c_char};
use std::iter::successors;
use std::ptr::null_mut;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Module(LLVMModuleRef);
#[derive(Clone, Copy)]
pub struct Type(LLVMTypeRef, LLVMTargetDataRef);
/// Any value, basic blocks and metadata included.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(LLVMValueRef, Module);

/// What an instruction asserts; a violation makes its result poison.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub nuw: bool,
    /// Also a GEP's `nusw`.
    pub nsw: bool,
    /// The opcode's own flag: `exact`, `disjoint`, `nneg`, `samesign` or `inbounds`.
    pub strict: bool,
}

unsafe fn read_c_string(start: *const c_char) -> String {
    unsafe { CStr::from_ptr(start).to_string_lossy().into_owned() }
}

unsafe fn read_sized_string(start: *const c_char, length: usize) -> String {
    if length == 0 {
        return String::new();
    }
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start.cast(), length) }).into()
}

impl Module {
    pub fn parse(source: &str) -> Result<Self> {
        let (mut module, mut message) = (null_mut(), null_mut());
        unsafe {
            let (start, name) = (source.as_ptr().cast(), c"module".as_ptr());
            let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(start, source.len(), name);
            let action = LLVMVerifierFailureAction::LLVMReturnStatusAction;
            if LLVMParseIRInContext2(LLVMContextCreate(), buffer, &mut module, &mut message) != 0
                || LLVMVerifyModule(module, action, &mut message) != 0
            {
                bail!("invalid IR: {}", read_c_string(message));
            }
        }
        Ok(Self(module))
    }

    fn value(self, raw: LLVMValueRef) -> Option<Value> {
        (!raw.is_null()).then_some(Value(raw, self))
    }

    fn ty(self, raw: LLVMTypeRef) -> Type {
        Type(raw, unsafe { LLVMGetModuleDataLayout(self.0) })
    }

    fn node(self, metadata: LLVMMetadataRef) -> Option<Value> {
        let wrap = || unsafe { LLVMMetadataAsValue(LLVMGetModuleContext(self.0), metadata) };
        (!metadata.is_null()).then(|| Value(wrap(), self))
    }

    pub fn triple(self) -> String {
        unsafe { read_c_string(LLVMGetTarget(self.0)) }
    }

    pub fn function(self, name: &str) -> Option<Value> {
        self.value(unsafe { LLVMGetNamedFunction(self.0, CString::new(name).ok()?.as_ptr()) })
    }

    pub fn find_variable(self, name: &str) -> Option<Value> {
        self.value(unsafe { LLVMGetNamedGlobal(self.0, CString::new(name).ok()?.as_ptr()) })
    }

    pub fn flag(self, name: &str) -> Option<Word> {
        let flag = unsafe { LLVMGetModuleFlag(self.0, name.as_ptr().cast(), name.len()) };
        self.node(flag)?.operand(0).as_int()
    }
}

impl Type {
    pub fn size(self) -> u64 {
        unsafe { LLVMABISizeOfType(self.1, self.0) }
    }

    pub fn align(self) -> u64 {
        unsafe { LLVMABIAlignmentOfType(self.1, self.0).into() }
    }

    fn kind(self) -> TypeKind {
        unsafe { LLVMGetTypeKind(self.0) }
    }

    pub fn is_struct(self) -> bool {
        self.kind() == TypeKind::LLVMStructTypeKind
    }

    pub fn as_scalar(self) -> Option<Scalar> {
        Some(match self.kind() {
            TypeKind::LLVMHalfTypeKind => Scalar::Half,
            TypeKind::LLVMBFloatTypeKind => Scalar::BFloat,
            TypeKind::LLVMFloatTypeKind => Scalar::Float,
            TypeKind::LLVMDoubleTypeKind => Scalar::Double,
            TypeKind::LLVMIntegerTypeKind => Scalar::Int(unsafe { LLVMGetIntTypeWidth(self.0) }),
            TypeKind::LLVMPointerTypeKind => {
                let space = unsafe { LLVMGetPointerAddressSpace(self.0) };
                Scalar::Pointer { space, bits: self.size() as u32 * 8 }
            }
            _ => return None,
        })
    }

    /// The number of members of an aggregate or vector; 0 for any other type.
    pub fn member_count(self) -> u64 {
        unsafe {
            match self.kind() {
                TypeKind::LLVMStructTypeKind => LLVMCountStructElementTypes(self.0).into(),
                TypeKind::LLVMArrayTypeKind => LLVMGetArrayLength2(self.0),
                TypeKind::LLVMVectorTypeKind => LLVMGetVectorSize(self.0).into(),
                _ => 0,
            }
        }
    }

    /// The offset and type of a member.
    pub fn member(self, index: u64) -> (u64, Type) {
        unsafe {
            if self.is_struct() {
                let member = Type(LLVMStructGetTypeAtIndex(self.0, index as u32), self.1);
                return (LLVMOffsetOfElement(self.1, self.0, index as u32), member);
            }
            let member = Type(LLVMGetElementType(self.0), self.1);
            (index * member.size(), member)
        }
    }

    /// The scalars of the type with their offsets; none for void, tokens and metadata.
    pub fn leaves(self) -> Vec<(u64, Scalar)> {
        let (mut leaves, mut pending) = (Vec::new(), vec![(0, self)]);
        while let Some((start, ty)) = pending.pop() {
            leaves.extend(ty.as_scalar().map(|scalar| (start, scalar)));
            let members = (0..ty.member_count()).rev().map(|index| ty.member(index));
            pending.extend(members.map(|(offset, member)| (start + offset, member)));
        }
        leaves
    }
}

impl Value {
    fn other(self, raw: LLVMValueRef) -> Value {
        Value(raw, self.1)
    }

    fn block(self, raw: LLVMBasicBlockRef) -> Value {
        self.other(unsafe { LLVMBasicBlockAsValue(raw) })
    }

    pub fn kind(self) -> ValueKind {
        unsafe { LLVMGetValueKind(self.0) }
    }

    pub fn name(self) -> String {
        let mut length = 0;
        unsafe { read_sized_string(LLVMGetValueName2(self.0, &mut length), length) }
    }

    pub fn print(self) -> String {
        unsafe {
            let message = LLVMPrintValueToString(self.0);
            let printed = read_c_string(message);
            LLVMDisposeMessage(message);
            printed.trim().into()
        }
    }

    pub fn ty(self) -> Type {
        self.1.ty(unsafe { LLVMTypeOf(self.0) })
    }

    pub fn operand(self, index: usize) -> Value {
        self.other(unsafe { LLVMGetOperand(self.0, index as u32) })
    }

    pub fn operands(self) -> Vec<Value> {
        let count = unsafe { LLVMGetNumOperands(self.0) } as usize;
        (0..count).map(|index| self.operand(index)).collect()
    }

    pub fn is_constant(self) -> bool {
        unsafe { LLVMIsConstant(self.0) != 0 }
    }

    pub fn is_undefined(self) -> bool {
        unsafe { LLVMIsUndef(self.0) != 0 }
    }

    pub fn as_int(self) -> Option<Word> {
        if self.kind() != ValueKind::LLVMConstantIntValueKind {
            return None;
        }
        let bits = self.ty().as_scalar()?.bits();
        if bits <= 64 {
            return Some(unsafe { LLVMConstIntGetZExtValue(self.0) }.into());
        }
        let value: i128 = self.print().split(' ').next_back()?.parse().ok()?;
        Some(value as Word & crate::scalar::mask(bits.min(Word::BITS)))
    }

    /// The bits of a floating-point constant.
    pub fn float_bits(self, bits: u32) -> Option<Word> {
        unsafe {
            let integer = LLVMIntTypeInContext(LLVMGetModuleContext(self.1.0), bits);
            self.other(LLVMConstBitCast(self.0, integer)).as_int()
        }
    }

    /// A member of an aggregate constant.
    pub fn element(self, index: u64) -> Option<Value> {
        self.1.value(unsafe { LLVMGetAggregateElement(self.0, index as u32) })
    }

    /// The operands of a metadata attachment of an instruction or a global, as integers.
    pub fn metadata(self, name: &str) -> Option<Vec<Word>> {
        let node = unsafe {
            let context = LLVMGetModuleContext(self.1.0);
            let kind = LLVMGetMDKindIDInContext(context, name.as_ptr().cast(), name.len() as u32);
            if self.kind() == ValueKind::LLVMInstructionValueKind {
                self.1.value(LLVMGetMetadata(self.0, kind))
            } else {
                let mut count = 0;
                let entries = LLVMGlobalCopyAllMetadata(self.0, &mut count);
                let found = (0..count as u32)
                    .find(|&index| LLVMValueMetadataEntriesGetKind(entries, index) == kind)
                    .map(|index| LLVMValueMetadataEntriesGetMetadata(entries, index));
                LLVMDisposeValueMetadataEntries(entries);
                self.1.node(found?)
            }
        };
        node?.operands().into_iter().map(Value::as_int).collect()
    }

    pub fn align(self) -> u64 {
        unsafe { LLVMGetAlignment(self.0).into() }
    }
}

/// Globals and functions.
impl Value {
    pub fn is_declaration(self) -> bool {
        unsafe { LLVMIsDeclaration(self.0) != 0 }
    }

    pub fn global_type(self) -> Type {
        self.1.ty(unsafe { LLVMGlobalGetValueType(self.0) })
    }

    pub fn initializer(self) -> Option<Value> {
        self.1.value(unsafe { LLVMGetInitializer(self.0) })
    }

    pub fn attribute(self, name: &str) -> Option<String> {
        let (start, mut length) = (name.as_ptr().cast(), name.len() as u32);
        unsafe {
            let found =
                LLVMGetStringAttributeAtIndex(self.0, LLVMAttributeFunctionIndex, start, length);
            (!found.is_null()).then(|| {
                read_sized_string(LLVMGetStringAttributeValue(found, &mut length), length as usize)
            })
        }
    }

    pub fn parameters(self) -> Vec<Value> {
        let indices = 0..unsafe { LLVMCountParams(self.0) };
        indices.map(|index| self.other(unsafe { LLVMGetParam(self.0, index) })).collect()
    }

    pub fn entry_block(self) -> Value {
        self.block(unsafe { LLVMGetEntryBasicBlock(self.0) })
    }

    pub fn get_parameter_align(self, parameter: usize) -> Option<u64> {
        unsafe {
            let kind = LLVMGetEnumAttributeKindForName(c"align".as_ptr(), "align".len());
            let found = LLVMGetEnumAttributeAtIndex(self.0, parameter as u32 + 1, kind);
            (!found.is_null()).then(|| LLVMGetEnumAttributeValue(found))
        }
    }

    /// The type that a function's parameter copies, if it is `byval`.
    pub fn by_value_type(self, parameter: usize) -> Option<Type> {
        unsafe {
            let kind = LLVMGetEnumAttributeKindForName(c"byval".as_ptr(), "byval".len());
            let found = LLVMGetEnumAttributeAtIndex(self.0, parameter as u32 + 1, kind);
            (!found.is_null()).then(|| self.1.ty(LLVMGetTypeAttributeValue(found)))
        }
    }
}

/// Blocks and instructions.
impl Value {
    pub fn instructions(self) -> impl Iterator<Item = Value> {
        let first = unsafe { LLVMGetFirstInstruction(LLVMValueAsBasicBlock(self.0)) };
        successors(self.1.value(first), |at| at.1.value(unsafe { LLVMGetNextInstruction(at.0) }))
    }

    /// A block's successors. The first is a branch's true side or a switch's default.
    pub fn successors(self) -> Vec<Value> {
        unsafe {
            let last = LLVMGetBasicBlockTerminator(LLVMValueAsBasicBlock(self.0));
            let indices = 0..LLVMGetNumSuccessors(last);
            indices.map(|index| self.block(LLVMGetSuccessor(last, index))).collect()
        }
    }

    /// Also for a constant expression.
    pub fn opcode(self) -> Opcode {
        let get = if self.is_constant() { LLVMGetConstOpcode } else { LLVMGetInstructionOpcode };
        unsafe { get(self.0) }
    }

    pub fn flags(self) -> Flags {
        use Opcode::*;
        let has = |get: unsafe extern "C" fn(LLVMValueRef) -> LLVMBool| unsafe { get(self.0) != 0 };
        let strict = match self.opcode() {
            LLVMAdd | LLVMSub | LLVMMul | LLVMShl | LLVMTrunc => {
                return Flags { nuw: has(LLVMGetNUW), nsw: has(LLVMGetNSW), strict: false };
            }
            LLVMGetElementPtr => {
                let bits = unsafe { LLVMGEPGetNoWrapFlags(self.0) };
                return Flags {
                    nuw: bits & llvm_sys::LLVMGEPFlagNUW != 0,
                    nsw: bits & llvm_sys::LLVMGEPFlagNUSW != 0,
                    strict: bits & llvm_sys::LLVMGEPFlagInBounds != 0,
                };
            }
            LLVMUDiv | LLVMSDiv | LLVMLShr | LLVMAShr => has(LLVMGetExact),
            LLVMOr => has(LLVMGetIsDisjoint),
            LLVMZExt | LLVMUIToFP => has(LLVMGetNNeg),
            LLVMICmp => has(LLVMGetICmpSameSign),
            _ => false,
        };
        Flags { strict, ..Flags::default() }
    }

    /// The bounds of the half-open, wrapping ranges that a load or call promises for its result.
    pub fn range(self) -> Option<Vec<Word>> {
        let has_attribute = self.opcode() == Opcode::LLVMCall
            && unsafe {
                let kind = LLVMGetEnumAttributeKindForName(c"range".as_ptr(), "range".len());
                !LLVMGetCallSiteEnumAttribute(self.0, LLVMAttributeReturnIndex, kind).is_null()
            };
        if !has_attribute {
            return self.metadata("range");
        }
        // The C API has no getter for the bounds, which print as `range(i32 0, 1024)`.
        let printed = self.print();
        let bounds = printed.split_once("range(")?.1.split_once(')')?.0.split_once(' ')?.1;
        bounds.split(", ").map(|bound| Some(bound.parse::<i128>().ok()? as Word)).collect()
    }

    pub fn incoming(self, from: Value) -> Option<Value> {
        unsafe {
            (0..LLVMCountIncoming(self.0))
                .find(|&index| self.block(LLVMGetIncomingBlock(self.0, index)) == from)
                .map(|index| self.other(LLVMGetIncomingValue(self.0, index)))
        }
    }

    pub fn case_value(self, successor: usize) -> Value {
        self.other(unsafe { LLVMGetSwitchCaseValue(self.0, successor as u32) })
    }

    /// The line and column of an instruction, then those of each call that it is inlined at.
    pub fn list_debug_frames(self) -> Vec<[u32; 2]> {
        let check = |location: LLVMMetadataRef| (!location.is_null()).then_some(location);
        unsafe {
            let first = check(LLVMInstructionGetDebugLoc(self.0));
            successors(first, |&location| check(LLVMDILocationGetInlinedAt(location)))
                .map(|at| [LLVMDILocationGetLine(at), LLVMDILocationGetColumn(at)])
                .collect()
        }
    }

    pub fn int_predicate(self) -> IntPredicate {
        unsafe { LLVMGetICmpPredicate(self.0) }
    }

    /// One bit each for equal, greater, less and unordered.
    pub fn float_predicate(self) -> u32 {
        unsafe { LLVMGetFCmpPredicate(self.0) as u32 }
    }

    pub fn atomic_op(self) -> AtomicOp {
        unsafe { LLVMGetAtomicRMWBinOp(self.0) }
    }

    pub fn is_atomic(self) -> bool {
        unsafe { LLVMGetOrdering(self.0) != LLVMAtomicOrdering::LLVMAtomicOrderingNotAtomic }
    }

    pub fn allocated_type(self) -> Type {
        self.1.ty(unsafe { LLVMGetAllocatedType(self.0) })
    }

    /// A GEP as `(index, bytes per step)` terms. A struct field is an offset with no index.
    pub fn gep_terms(self) -> Vec<(Option<Value>, u64)> {
        let mut ty = self.1.ty(unsafe { LLVMGetGEPSourceElementType(self.0) });
        let mut terms = Vec::new();
        for index in self.operands().into_iter().skip(1) {
            if terms.is_empty() {
                terms.push((Some(index), ty.size()));
            } else if ty.is_struct() {
                let field = index.as_int().or_else(|| index.element(0)?.as_int());
                let (offset, member) = ty.member(field.unwrap_or(0) as u64);
                terms.push((None, offset));
                ty = member;
            } else {
                ty = ty.member(0).1;
                terms.push((Some(index), ty.size()));
            }
        }
        terms
    }

    /// The path of an `extractvalue` or `insertvalue`.
    pub fn indices(self) -> Vec<u32> {
        unsafe {
            let count = LLVMGetNumIndices(self.0) as usize;
            std::slice::from_raw_parts(LLVMGetIndices(self.0), count).to_vec()
        }
    }

    pub fn shuffle_mask(self) -> Vec<i32> {
        let indices = 0..unsafe { LLVMGetNumMaskElements(self.0) };
        indices.map(|index| unsafe { LLVMGetMaskValue(self.0, index) }).collect()
    }

    pub fn callee(self) -> Value {
        self.other(unsafe { LLVMGetCalledValue(self.0) })
    }

    /// The template and the constraints of inline assembly.
    pub fn get_assembly(self) -> (String, String) {
        let mut length = 0;
        unsafe {
            let template =
                read_sized_string(LLVMGetInlineAsmAsmString(self.0, &mut length), length);
            (
                template,
                read_sized_string(LLVMGetInlineAsmConstraintString(self.0, &mut length), length),
            )
        }
    }

    pub fn arguments(self) -> Vec<Value> {
        let count = unsafe { LLVMGetNumArgOperands(self.0) } as usize;
        (0..count).map(|index| self.operand(index)).collect()
    }

    pub fn argument_align(self, argument: usize) -> u64 {
        unsafe {
            let kind = LLVMGetEnumAttributeKindForName(c"align".as_ptr(), "align".len());
            let found = LLVMGetCallSiteEnumAttribute(self.0, argument as u32 + 1, kind);
            if found.is_null() { 1 } else { LLVMGetEnumAttributeValue(found) }
        }
    }
}
