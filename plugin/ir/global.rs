//! Global values: variables, aliases, comdats, and the properties shared with functions.

use std::ffi::CStr;
use std::ptr::null_mut;

use inkwell::llvm_sys::comdat::{LLVMGetComdat, LLVMSetComdat};
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{LLVMComdat, LLVMVisibility};
use libc::c_char;

use super::{Linkage, Module, Type, Value, take_message, to_c_string};

// Defined in plugin/shim/global.cpp.
unsafe extern "C" {
    fn kp_demangle(symbol: *const c_char) -> *mut c_char;
    fn kp_is_interposable(global: LLVMValueRef) -> bool;
    fn kp_remove_dead_constant_users(constant: LLVMValueRef);
    fn kp_move_variable_before(variable: LLVMValueRef, other: LLVMValueRef);
    fn kp_variable_like(source: LLVMValueRef, ty: LLVMTypeRef, space: u32) -> LLVMValueRef;
    fn kp_erase_alias(alias: LLVMValueRef);
    fn kp_comdat_size(comdat: LLVMComdatRef) -> usize;
}

value_kind!(Global: Value, as_global, LLVMIsAGlobalValue);
value_kind!(Variable: Global, as_variable, LLVMIsAGlobalVariable);
value_kind!(Alias: Global, as_alias, LLVMIsAGlobalAlias);

handle!(Comdat(LLVMComdat));

impl<'m> Global<'m> {
    pub fn module(self) -> Module<'m> {
        Module::new(unsafe { LLVMGetGlobalParent(self.raw()) })
    }

    /// The name as the source spells it.
    pub fn demangled_name(self) -> String {
        match self.name().as_ref() {
            "" => "(unnamed)".to_owned(),
            symbol => unsafe { take_message(kp_demangle(to_c_string(symbol).as_ptr())) },
        }
    }

    /// The type of a variable's contents, or a function's signature.
    pub fn value_type(self) -> Type<'m> {
        Type::new(unsafe { LLVMGlobalGetValueType(self.raw()) })
    }

    pub fn is_declaration(self) -> bool {
        unsafe { LLVMIsDeclaration(self.raw()) != 0 }
    }

    pub fn linkage(self) -> Linkage {
        unsafe { LLVMGetLinkage(self.raw()) }.into()
    }

    pub fn set_linkage(self, linkage: Linkage) {
        unsafe { LLVMSetLinkage(self.raw(), linkage.into()) }
    }

    /// Whether it has internal or private linkage.
    pub fn is_local(self) -> bool {
        matches!(self.linkage(), Linkage::Internal | Linkage::Private)
    }

    /// Whether every module that uses it has its own equivalent definition.
    pub fn is_link_once(self) -> bool {
        self.linkage() == Linkage::LinkOnceODR
    }

    /// Whether the linker may substitute a definition with different semantics.
    pub fn is_interposable(self) -> bool {
        unsafe { kp_is_interposable(self.raw()) }
    }

    /// Makes a function or variable internal, outside any comdat.
    pub fn internalize(self) {
        assert!(self.as_alias().is_none());
        unsafe {
            LLVMSetVisibility(self.raw(), LLVMVisibility::LLVMDefaultVisibility);
            LLVMSetComdat(self.raw(), null_mut());
        }
        self.set_linkage(Linkage::Internal);
    }

    /// Destroys the unused constant expressions that use this global.
    pub fn remove_dead_constant_users(self) {
        unsafe { kp_remove_dead_constant_users(self.raw()) }
    }

    /// Erases a function or variable that nothing uses and no other module relies on.
    pub fn erase_if_dead(self) -> bool {
        self.remove_dead_constant_users();
        let dead = !self.is_used() && (self.is_local() || self.linkage() == Linkage::LinkOnceODR);
        if dead {
            self.erase();
        }
        dead
    }

    /// Erases an unused function or variable.
    pub fn erase(self) {
        self.remove_dead_constant_users();
        assert!(!self.is_used(), "{self:?} is still in use");
        match (self.as_function(), self.as_variable()) {
            (Some(_), _) => unsafe { LLVMDeleteFunction(self.raw()) },
            (_, Some(_)) => unsafe { LLVMDeleteGlobal(self.raw()) },
            _ => panic!("{self:?} is neither a function nor a variable"),
        }
    }

    /// The group that a linker keeps or drops together with this function or variable.
    pub fn comdat(self) -> Option<Comdat<'m>> {
        Value::wrap(unsafe { LLVMIsAGlobalObject(self.raw()) })?;
        let comdat = unsafe { LLVMGetComdat(self.raw()) };
        (!comdat.is_null()).then(|| Comdat::new(comdat))
    }

    pub fn clear_comdat(self) {
        if self.comdat().is_some() {
            unsafe { LLVMSetComdat(self.raw(), null_mut()) }
        }
    }

    pub fn is_ifunc(self) -> bool {
        unsafe { !LLVMIsAGlobalIFunc(self.raw()).is_null() }
    }

    /// Resets the comdat, section and visibility of a function or variable.
    pub fn reset_object_file_properties(self) {
        self.clear_comdat();
        unsafe {
            LLVMSetSection(self.raw(), c"".as_ptr());
            LLVMSetVisibility(self.raw(), LLVMVisibility::LLVMDefaultVisibility);
        }
    }

    pub fn set_protected(self) {
        unsafe { LLVMSetVisibility(self.raw(), LLVMVisibility::LLVMProtectedVisibility) }
    }

    pub fn is_protected(self) -> bool {
        unsafe { LLVMGetVisibility(self.raw()) == LLVMVisibility::LLVMProtectedVisibility }
    }

    /// Whether it lies in the section `llvm.metadata`, which is never emitted.
    pub fn is_in_metadata_section(self) -> bool {
        let section = unsafe { LLVMGetSection(self.raw()) };
        !section.is_null() && unsafe { CStr::from_ptr(section) } == c"llvm.metadata"
    }
}

impl<'m> Variable<'m> {
    pub fn address_space(self) -> u32 {
        unsafe { LLVMGetPointerAddressSpace(self.ty().raw()) }
    }

    pub fn size(self) -> u64 {
        self.module().size_of(self.value_type())
    }

    /// The stated alignment, or else its type's.
    pub fn alignment(self) -> u64 {
        match unsafe { LLVMGetAlignment(self.raw()) } {
            0 => self.module().alignment_of(self.value_type()),
            stated => stated.into(),
        }
    }

    pub fn set_alignment(self, bytes: u64) {
        unsafe { LLVMSetAlignment(self.raw(), bytes as u32) }
    }

    pub fn initializer(self) -> Option<Value<'m>> {
        Value::wrap(unsafe { LLVMGetInitializer(self.raw()) })
    }

    pub fn set_initializer(self, initializer: Value<'m>) {
        unsafe { LLVMSetInitializer(self.raw(), initializer.raw()) }
    }

    /// Moves it in the module's list, in whose order the NVPTX back end allocates variables.
    pub fn move_before(self, other: Variable<'m>) {
        unsafe { kp_move_variable_before(self.raw(), other.raw()) }
    }

    pub fn set_read_only(self) {
        unsafe { LLVMSetGlobalConstant(self.raw(), 1) }
    }

    /// The contents of a read-only variable, if they are the same whatever is linked in.
    pub fn definitive_initializer(self) -> Option<Value<'m>> {
        let read_only = unsafe {
            LLVMIsGlobalConstant(self.raw()) != 0 && LLVMIsExternallyInitialized(self.raw()) == 0
        };
        self.initializer().filter(|_| read_only && !self.is_interposable())
    }

    pub fn is_thread_local(self) -> bool {
        unsafe { LLVMIsThreadLocal(self.raw()) != 0 }
    }

    pub fn is_read_only(self) -> bool {
        unsafe { LLVMIsGlobalConstant(self.raw()) != 0 }
    }

    /// A variable like this one but for its type and address space, with no name or initializer.
    pub fn clone_declaration(self, ty: Type<'m>, address_space: u32) -> Variable<'m> {
        Variable::new(unsafe { kp_variable_like(self.raw(), ty.raw(), address_space) })
    }

    /// Replaces one of LLVM's appending lists, or erases it if no entries are left.
    pub fn replace_list(self, entries: &[Value<'m>]) {
        if let Some(first) = entries.first() {
            let contents = first.ty().constant_array(entries);
            let list = self.clone_declaration(contents.ty(), self.address_space());
            list.set_initializer(contents);
            list.take_name(self.value());
        }
        self.erase();
    }
}

impl<'m> Alias<'m> {
    pub fn aliasee(self) -> Value<'m> {
        Value::new(unsafe { LLVMAliasGetAliasee(self.raw()) })
    }

    /// Replaces its uses with the aliasee, and erases it.
    pub fn replace_with_aliasee(self) {
        self.replace_all_uses_with(self.aliasee());
        unsafe { kp_erase_alias(self.raw()) }
    }
}

impl Comdat<'_> {
    pub fn member_count(self) -> usize {
        unsafe { kp_comdat_size(self.raw()) }
    }
}
