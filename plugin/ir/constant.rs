//! Constants.

use std::borrow::Cow;

use inkwell::llvm_sys::core::*;

use super::{Function, Type, TypeKind, Value, as_raw_values, borrow_string};

impl<'m> Type<'m> {
    /// An integer of this type, from the low bits of `value`.
    pub fn constant(self, value: u64) -> Value<'m> {
        let bits = self.integer_bits().expect("an integer type");
        let low_bits = value & (u64::MAX >> 64u32.saturating_sub(bits));
        Value::new(unsafe { LLVMConstInt(self.raw(), low_bits, 0) })
    }

    pub fn zero(self) -> Value<'m> {
        Value::new(unsafe { LLVMConstNull(self.raw()) })
    }

    pub fn negative_zero(self) -> Value<'m> {
        Value::new(unsafe { LLVMConstReal(self.raw(), -0.0) })
    }

    pub fn undef(self) -> Value<'m> {
        Value::new(unsafe { LLVMGetUndef(self.raw()) })
    }

    pub fn poison(self) -> Value<'m> {
        Value::new(unsafe { LLVMGetPoison(self.raw()) })
    }

    /// An array of constants of this type.
    pub fn constant_array(self, elements: &[Value<'m>]) -> Value<'m> {
        let count = elements.len() as u64;
        Value::new(unsafe { LLVMConstArray2(self.raw(), as_raw_values(elements), count) })
    }

    /// A vector of these integers, whose elements have this type.
    pub fn constant_vector(self, integers: &[u64]) -> Value<'m> {
        let elements: Vec<_> = integers.iter().map(|&integer| self.constant(integer)).collect();
        Value::new(unsafe { LLVMConstVector(as_raw_values(&elements), elements.len() as u32) })
    }

    /// The constant pointer of this type that holds a 32-bit address.
    pub fn constant_address(self, address: u64) -> Value<'m> {
        assert!(self.address_space().is_some());
        unsafe {
            let word = LLVMInt32TypeInContext(LLVMGetTypeContext(self.raw()));
            Value::new(LLVMConstIntToPtr(LLVMConstInt(word, address, 0), self.raw()))
        }
    }

    /// A constant of this array, vector or struct type.
    pub fn constant_aggregate(self, elements: &[Value<'m>]) -> Value<'m> {
        let (start, count) = (as_raw_values(elements), elements.len() as u32);
        match self.kind() {
            TypeKind::Array { element, .. } => element.constant_array(elements),
            TypeKind::Vector { .. } => Value::new(unsafe { LLVMConstVector(start, count) }),
            _ => Value::new(unsafe { LLVMConstNamedStruct(self.raw(), start, count) }),
        }
    }
}

impl<'m> Value<'m> {
    /// This constant pointer, moved by `bytes` inside its object.
    pub fn constant_offset(self, bytes: u64) -> Value<'m> {
        assert!(self.is_constant());
        unsafe {
            let context = LLVMGetTypeContext(self.ty().raw());
            let mut index = LLVMConstInt(LLVMInt32TypeInContext(context), bytes, 0);
            let byte = LLVMInt8TypeInContext(context);
            Value::new(LLVMConstInBoundsGEP2(byte, self.raw(), &mut index, 1))
        }
    }

    /// An element of a constant array, vector or struct.
    pub fn constant_element(self, index: u32) -> Option<Value<'m>> {
        let aggregate = Value::wrap(unsafe { LLVMIsAConstant(self.raw()) })?;
        Value::wrap(unsafe { LLVMGetAggregateElement(aggregate.raw(), index) })
    }

    /// The text of a constant C string, without its terminator.
    pub fn as_c_string(self) -> Option<Cow<'m, str>> {
        let data = Value::wrap(unsafe { LLVMIsAConstantDataArray(self.raw()) })?;
        let mut length = 0;
        (unsafe { LLVMIsConstantString(data.raw()) } != 0).then(|| unsafe {
            let start = LLVMGetAsString(data.raw(), &mut length);
            borrow_string(start, libc::strnlen(start, length))
        })
    }

    /// The function of a `blockaddress` constant.
    pub fn get_block_address_function(self) -> Option<Function<'m>> {
        let address = Value::wrap(unsafe { LLVMIsABlockAddress(self.raw()) })?;
        Function::wrap(unsafe { LLVMGetBlockAddressFunction(address.raw()) })
    }

    /// This constant pointer or integer, as a pointer of the given type.
    pub fn constant_pointer(self, ty: Type<'m>) -> Value<'m> {
        assert!(self.is_constant());
        Value::new(match self.ty().integer_bits() {
            Some(_) => unsafe { LLVMConstIntToPtr(self.raw(), ty.raw()) },
            None => unsafe { LLVMConstPointerCast(self.raw(), ty.raw()) },
        })
    }
}
