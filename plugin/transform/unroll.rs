//! Unrolls loops and inlines calls in a copy of a function, which replaces the function only if it is committed.

use std::cmp::Reverse;
use std::ffi::CStr;

use itertools::Itertools;

use super::preserve_rounding::{insert_fences, remove_fences};
use crate::analysis::unrolling::{LoopNest, UnrollCounts};
use crate::ir::{Call, Function, Machine, TrialFunction};

const CANONICALIZE: &CStr = c"loop-simplify,lcssa";
/// None of these hoists code out of loops, which would lengthen live ranges.
const SIMPLIFY: &CStr = c"instsimplify,simplifycfg,sroa<modify-cfg>,early-cse<memssa>,\
    instcombine<no-verify-fixpoint>,simplifycfg,sroa<modify-cfg>,adce";

pub struct UnrollTrial<'t, 'm> {
    trial: TrialFunction<'m>,
    machine: &'t Machine,
}

impl<'t, 'm> UnrollTrial<'t, 'm> {
    /// `function` must be duplicable.
    pub fn new(function: Function<'m>, machine: &'t Machine) -> Self {
        let trial = TrialFunction::new(function);
        insert_fences(trial.function());
        Self { trial, machine }
    }

    pub fn function(&self) -> Function<'m> {
        self.trial.function()
    }

    /// Puts the copy's loops in the form that [`Self::unroll`] needs.
    pub fn analyze_loops(&self) -> LoopNest<'m> {
        self.machine.run_function_passes(CANONICALIZE, self.function());
        LoopNest::new(self.function())
    }

    /// Unrolls, then folds constants and moves arrays to registers. Returns whether LLVM unrolled
    /// every loop.
    pub fn unroll(&self, mut nest: LoopNest<'m>, counts: &UnrollCounts<'m>) -> bool {
        // Inner loops come first: unrolling a loop replaces the loops inside it by copies.
        let headers = self.function().blocks().filter(|block| counts.contains_key(block));
        let headers = headers.sorted_by_key(|&h| Reverse(nest.list_enclosing_headers(h).count()));
        let plans = headers.map(|h| (h, nest.needs_remainder(h, counts[&h]))).collect_vec();
        let is_complete = plans.into_iter().all(|(header, has_remainder)| {
            nest.evolution.unroll_loop(header, counts[&header], has_remainder)
        });
        drop(nest);
        self.simplify();
        is_complete
    }

    /// `call` is in the copy, and `callee` is duplicable. Returns whether LLVM inlined it.
    pub fn inline(&self, call: Call<'m>, callee: Function<'m>) -> bool {
        let fenced = Self::new(callee, self.machine);
        call.set_callee(fenced.function());
        let is_inlined = call.inline();
        if !is_inlined {
            call.set_callee(callee);
        }
        is_inlined
    }

    pub fn simplify(&self) {
        self.machine.run_function_passes(SIMPLIFY, self.function());
    }

    /// The copy in its final form, to be measured, and then committed or dropped.
    pub fn finish(self) -> TrialFunction<'m> {
        remove_fences(self.function());
        self.trial
    }
}
