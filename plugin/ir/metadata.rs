//! Metadata nodes and attachments.

use std::borrow::Cow;
use std::ptr::null_mut;

use inkwell::llvm_sys::LLVMValue;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use libc::c_char;

use super::{Global, Instruction, Module, Value, borrow_string, iterate_list, to_c_string};

// Defined in plugin/shim/metadata.cpp.
unsafe extern "C" {
    fn kp_erase_named_metadata(node: LLVMNamedMDNodeRef);
    fn kp_edit_loop_id(
        id: LLVMMetadataRef,
        property: *const c_char,
        is_present: bool,
    ) -> LLVMMetadataRef;
    fn kp_create_distinct_node(context: LLVMContextRef) -> LLVMMetadataRef;
    fn kp_new_alias_scopes(context: LLVMContextRef, scopes: *mut LLVMMetadataRef, count: usize);
}

handle!(
    /// A metadata node, in the value wrapper through which the C API reads it.
    Node(LLVMValue)
);

/// An operand of a node.
#[derive(Clone, PartialEq, Eq)]
pub enum Metadata<'m> {
    Null,
    String(Cow<'m, str>),
    Constant(Value<'m>),
    Node(Node<'m>),
}

impl<'m> Instruction<'m> {
    /// Attaches `!range` metadata for `min..=max` to this load or call.
    pub fn set_range(self, min: u64, max: u64) {
        let bounds = [min, max + 1].map(|n| Metadata::Constant(self.ty().constant(n)));
        self.set_metadata("range", Some(self.function().module().node(&bounds)));
    }

    pub fn metadata(self, kind: &str) -> Option<Node<'m>> {
        let kind = self.function().module().metadata_kind(kind);
        Node::wrap(unsafe { LLVMGetMetadata(self.raw(), kind) })
    }

    pub fn set_metadata(self, kind: &str, node: Option<Node<'m>>) {
        let kind = self.function().module().metadata_kind(kind);
        unsafe { LLVMSetMetadata(self.raw(), kind, node.map_or(null_mut(), Node::raw)) }
    }
}

impl<'m> Metadata<'m> {
    fn from_raw(raw: LLVMValueRef) -> Self {
        let Some(value) = Value::wrap(raw) else { return Self::Null };
        let mut length = 0;
        if value.is_constant() {
            Self::Constant(value)
        } else if unsafe { !LLVMIsAMDString(raw).is_null() } {
            Self::String(unsafe {
                borrow_string(LLVMGetMDString(raw, &mut length), length as usize)
            })
        } else {
            Node::wrap(unsafe { LLVMIsAMDNode(raw) }).map_or(Self::Null, Self::Node)
        }
    }

    fn to_raw(&self, context: LLVMContextRef) -> LLVMMetadataRef {
        unsafe {
            match self {
                Self::Null => null_mut(),
                Self::String(s) => LLVMMDStringInContext2(context, s.as_ptr().cast(), s.len()),
                Self::Constant(value) => LLVMValueAsMetadata(value.raw()),
                Self::Node(node) => node.as_metadata(),
            }
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(string) = self { Some(string) } else { None }
    }

    pub fn as_constant(&self) -> Option<Value<'m>> {
        if let Self::Constant(value) = self { Some(*value) } else { None }
    }

    pub fn as_unsigned(&self) -> Option<u64> {
        self.as_constant()?.as_unsigned()
    }

    pub fn as_node(&self) -> Option<Node<'m>> {
        if let Self::Node(node) = self { Some(*node) } else { None }
    }
}

impl<'m> Node<'m> {
    /// The wrapper of a node that holds just one constant is that of the constant itself.
    fn as_metadata(self) -> LLVMMetadataRef {
        unsafe {
            let mut wrapped = LLVMValueAsMetadata(self.raw());
            if LLVMIsAValueAsMetadata(self.raw()).is_null() {
                return wrapped;
            }
            LLVMMDNodeInContext2(LLVMGetTypeContext(LLVMTypeOf(self.raw())), &mut wrapped, 1)
        }
    }

    /// The names of the properties of an `!llvm.loop` node.
    pub fn list_property_names(self) -> Vec<Cow<'m, str>> {
        let properties = self.operands().into_iter().skip(1).filter_map(|part| part.as_node());
        let names =
            properties.filter_map(|property| match property.operands().into_iter().next()? {
                Metadata::String(name) => Some(name),
                _ => None,
            });
        names.collect()
    }

    pub fn operands(self) -> Vec<Metadata<'m>> {
        let mut raw = vec![null_mut(); unsafe { LLVMGetMDNodeNumOperands(self.raw()) } as usize];
        unsafe { LLVMGetMDNodeOperands(self.raw(), raw.as_mut_ptr()) };
        raw.into_iter().map(Metadata::from_raw).collect()
    }
}

impl<'m> Module<'m> {
    pub fn node(self, operands: &[Metadata<'m>]) -> Node<'m> {
        let context = self.context();
        let mut raw: Vec<_> = operands.iter().map(|operand| operand.to_raw(context)).collect();
        self.wrap_node(unsafe { LLVMMDNodeInContext2(context, raw.as_mut_ptr(), raw.len()) })
    }

    /// An empty node that equals no other.
    pub fn create_distinct_node(self) -> Node<'m> {
        self.wrap_node(unsafe { kp_create_distinct_node(self.context()) })
    }

    /// A node of `i32` constants.
    pub fn integer_node(self, integers: &[u64]) -> Node<'m> {
        let ty = self.integer_type(32);
        let constants = integers.iter().map(|&integer| Metadata::Constant(ty.constant(integer)));
        self.node(&constants.collect::<Vec<_>>())
    }

    pub(super) fn wrap_node(self, node: LLVMMetadataRef) -> Node<'m> {
        Node::new(unsafe { LLVMMetadataAsValue(self.context(), node) })
    }

    pub fn named_metadata(self, name: &str) -> Vec<Node<'m>> {
        let name = to_c_string(name);
        let count = unsafe { LLVMGetNamedMetadataNumOperands(self.raw(), name.as_ptr()) };
        let mut raw = vec![null_mut(); count as usize];
        unsafe { LLVMGetNamedMetadataOperands(self.raw(), name.as_ptr(), raw.as_mut_ptr()) };
        raw.into_iter().map(Node::new).collect()
    }

    pub fn append_named_metadata(self, name: &str, node: Node<'m>) {
        unsafe { LLVMAddNamedMetadataOperand(self.raw(), to_c_string(name).as_ptr(), node.raw()) }
    }

    /// Erases the named metadata whose name `predicate` accepts.
    pub fn erase_named_metadata(self, predicate: impl Fn(&str) -> bool) {
        for list in
            iterate_list(unsafe { LLVMGetFirstNamedMetadata(self.raw()) }, LLVMGetNextNamedMetadata)
        {
            let mut length = 0;
            if predicate(&unsafe {
                borrow_string(LLVMGetNamedMetadataName(list, &mut length), length)
            }) {
                unsafe { kp_erase_named_metadata(list) }
            }
        }
    }

    /// The value of an integer module flag.
    pub fn flag(self, key: &str) -> Option<u64> {
        let flag = unsafe { LLVMGetModuleFlag(self.raw(), key.as_ptr().cast(), key.len()) };
        let wrapped = (!flag.is_null()).then(|| self.wrap_node(flag))?;
        Value::wrap(unsafe { LLVMIsAValueAsMetadata(wrapped.raw()) })?;
        wrapped.operands().first()?.as_unsigned()
    }

    fn metadata_kind(self, name: &str) -> u32 {
        unsafe { LLVMGetMDKindIDInContext(self.context(), name.as_ptr().cast(), name.len() as u32) }
    }

    /// A new `!llvm.loop` node like `id`, with or without a `property` that has no value.
    pub fn edit_loop_id(self, id: Node<'m>, property: &str, is_present: bool) -> Node<'m> {
        let property = to_c_string(property);
        self.wrap_node(unsafe { kp_edit_loop_id(id.as_metadata(), property.as_ptr(), is_present) })
    }

    /// Alias scopes of one new domain.
    pub fn new_alias_scopes(self, count: usize) -> Vec<Node<'m>> {
        let mut scopes = vec![null_mut(); count];
        unsafe { kp_new_alias_scopes(self.context(), scopes.as_mut_ptr(), count) };
        scopes.into_iter().map(|scope| self.wrap_node(scope)).collect()
    }
}

impl<'m> Global<'m> {
    pub fn metadata(self, kind: &str) -> Option<Node<'m>> {
        Value::wrap(unsafe { LLVMIsAGlobalObject(self.raw()) })?;
        let (module, mut count) = (self.module(), 0);
        let kind = module.metadata_kind(kind);
        unsafe {
            let entries = LLVMGlobalCopyAllMetadata(self.raw(), &mut count);
            let found = (0..count as u32)
                .find(|&entry| LLVMValueMetadataEntriesGetKind(entries, entry) == kind)
                .map(|entry| module.wrap_node(LLVMValueMetadataEntriesGetMetadata(entries, entry)));
            LLVMDisposeValueMetadataEntries(entries);
            found
        }
    }

    pub fn set_metadata(self, kind: &str, node: Option<Node<'m>>) {
        assert!(self.as_alias().is_none());
        let kind = self.module().metadata_kind(kind);
        match node {
            Some(node) => unsafe { LLVMGlobalSetMetadata(self.raw(), kind, node.as_metadata()) },
            None => unsafe { LLVMGlobalEraseMetadata(self.raw(), kind) },
        }
    }
}

impl<'m> Value<'m> {
    /// The operands of the metadata node that a call takes as an argument.
    pub fn metadata_operands(self) -> Vec<Metadata<'m>> {
        Node::wrap(unsafe { LLVMIsAMDNode(self.raw()) }).map_or_else(Vec::new, Node::operands)
    }
}
