//! LLVM's analyses of integer values: scalar evolution and known bits.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use inkwell::llvm_sys::prelude::*;

use super::{Block, Function, Instruction, Module, Value};

// Defined in plugin/shim/scalar_evolution.cpp.
unsafe extern "C" {
    fn kp_known_zero_bits(module: LLVMModuleRef, value: LLVMValueRef) -> u64;
    fn kp_create_evolution(function: LLVMValueRef) -> *mut c_void;
    fn kp_signed_range(evolution: *mut c_void, value: LLVMValueRef, min: &mut i64, max: &mut i64);
    fn kp_dominates(evolution: *mut c_void, first: LLVMValueRef, second: LLVMValueRef) -> bool;
    fn kp_get_max_trip_count(evolution: *mut c_void, header: LLVMBasicBlockRef) -> u32;
    fn kp_get_trip_multiple(evolution: *mut c_void, header: LLVMBasicBlockRef) -> u32;
    fn kp_get_constant_distance(
        evolution: *mut c_void,
        from: LLVMValueRef,
        to: LLVMValueRef,
        distance: &mut i64,
    ) -> bool;
    fn kp_split_address(
        evolution: *mut c_void,
        pointer: LLVMValueRef,
        header: LLVMBasicBlockRef,
        step: &mut i64,
        trailing_zeros: &mut u32,
    ) -> LLVMValueRef;
    fn kp_unroll_loop(
        evolution: *mut c_void,
        header: LLVMBasicBlockRef,
        count: u32,
        has_remainder: bool,
    ) -> bool;
    fn kp_dispose_evolution(evolution: *mut c_void);
}

/// The function must not change while this lives, except through [`Self::unroll_loop`].
pub struct ScalarEvolution<'m>(*mut c_void, PhantomData<Function<'m>>);

impl<'m> Module<'m> {
    /// The bits that LLVM proves zero in an integer, once it is sign-extended to 64 bits.
    pub fn known_zero_bits(self, integer: Value<'m>) -> u64 {
        assert!(integer.ty().integer_bits().is_some());
        unsafe { kp_known_zero_bits(self.raw(), integer.raw()) }
    }
}

impl<'m> ScalarEvolution<'m> {
    pub fn new(function: Function<'m>) -> Self {
        assert!(!function.is_declaration());
        Self(unsafe { kp_create_evolution(function.raw()) }, PhantomData)
    }

    /// A range that contains every value of `integer`, which has at most 64 bits.
    pub fn signed_range(&mut self, integer: Value<'m>) -> RangeInclusive<i64> {
        assert!(integer.ty().integer_bits().is_some_and(|bits| bits <= 64));
        let (mut min, mut max) = (0, 0);
        unsafe { kp_signed_range(self.0, integer.raw(), &mut min, &mut max) };
        min..=max
    }

    /// Whether `first` dominates `second`. Both must be in the function.
    pub fn dominates(&self, first: Instruction<'m>, second: Instruction<'m>) -> bool {
        unsafe { kp_dominates(self.0, first.raw(), second.raw()) }
    }

    /// A constant bound on how often the loop's `header` runs, each time the loop is entered.
    pub fn get_max_trip_count(&mut self, header: Block<'m>) -> Option<u32> {
        Some(unsafe { kp_get_max_trip_count(self.0, header.raw()) }).filter(|&count| count > 0)
    }

    /// The largest known divisor of the trip count of the loop of `header`.
    pub fn get_trip_multiple(&mut self, header: Block<'m>) -> u32 {
        unsafe { kp_get_trip_multiple(self.0, header.raw()) }
    }

    /// `to - from` in bytes, if it is a constant.
    pub fn get_constant_distance(&mut self, from: Value<'m>, to: Value<'m>) -> Option<i64> {
        let mut distance = 0;
        let is_constant = from.ty() == to.ty()
            && unsafe { kp_get_constant_distance(self.0, from.raw(), to.raw(), &mut distance) };
        is_constant.then_some(distance)
    }

    /// The base of `pointer`, and the known trailing zeros of its offset from that base.
    pub fn split_address(&mut self, pointer: Value<'m>) -> Option<(Value<'m>, u32)> {
        Some(self.split_in_loop(pointer, null_mut())?.1)
    }

    /// The constant bytes by which `pointer` advances in the loop of `header`, and the
    /// [`Self::split_address`] of its first value.
    pub fn split_recurrence(
        &mut self,
        pointer: Value<'m>,
        header: Block<'m>,
    ) -> Option<(i64, (Value<'m>, u32))> {
        self.split_in_loop(pointer, header.raw())
    }

    fn split_in_loop(
        &mut self,
        pointer: Value<'m>,
        header: LLVMBasicBlockRef,
    ) -> Option<(i64, (Value<'m>, u32))> {
        assert!(pointer.ty().address_space().is_some());
        let (mut step, mut zeros) = (0, 0);
        let base =
            unsafe { kp_split_address(self.0, pointer.raw(), header, &mut step, &mut zeros) };
        Some((step, (Value::wrap(base)?, zeros)))
    }

    /// Makes `count` copies of the loop's body, which removes the loop if `count` is its maximum
    /// trip count. Needs LCSSA form, and returns false unless the loop is in simplified form.
    /// With `has_remainder`, a second loop runs the last iterations, so that the copies need no exit
    /// test. The headers of its inner loops become invalid.
    pub fn unroll_loop(&mut self, header: Block<'m>, count: u32, has_remainder: bool) -> bool {
        unsafe { kp_unroll_loop(self.0, header.raw(), count, has_remainder) }
    }
}

impl Drop for ScalarEvolution<'_> {
    fn drop(&mut self) {
        unsafe { kp_dispose_evolution(self.0) }
    }
}
