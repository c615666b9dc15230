//! A condition on a launch that a kernel can test at its entry, and then assume in one of two
//! versions of its body.
//!
//! With the thread block's size bounded, `tile[x][y + 8]` provably stays in its row, so its
//! constant passes through a layout. With the pitch `n` a multiple of 8, `pool[x * n + i]` and its
//! next seven floats share one swizzle. A condition is uniform over the thread block, so all of a
//! block's accesses use one layout.

use std::fmt;

use itertools::Itertools;

use super::pitches::Pitch;
use super::size_queries::get_query;
use crate::ir::{Function, Instruction, Opcode};
use crate::model::launch::GUARDED_PITCH_BYTES;
use crate::target::Arch;
use crate::target::group_queries::{AXIS_NAMES, Query};

/// A longer kernel takes too long to compile twice.
const MAX_INSTRUCTION_COUNT: usize = 4000;
const MAX_PITCH_MULTIPLE: u32 = 128;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EntryGuard<'m> {
    /// The largest size of the thread block along each axis that is bounded.
    pub max_extents: [Option<u32>; 3],
    /// Each is a multiple of `pitch_multiple` bytes.
    pub pitches: Vec<Pitch<'m>>,
    /// A power of two, and at least [`GUARDED_PITCH_BYTES`].
    pub pitch_multiple: u32,
}

impl<'m> EntryGuard<'m> {
    /// `None` if the kernel cannot be versioned.
    pub fn from_pitches(kernel: Function<'m>, pitches: &[Pitch<'m>]) -> Option<Self> {
        can_be_versioned(kernel).then(|| Self {
            max_extents: [None; 3],
            pitches: pitches.to_vec(),
            pitch_multiple: GUARDED_PITCH_BYTES,
        })
    }

    /// A guard for blocks that fit `shape`. `None` if the kernel cannot be versioned, or if its
    /// ids are bounded already. Only on NVPTX does reading the size need no further input.
    pub fn from_shape(kernel: Function, arch: Arch, shape: [u32; 3]) -> Option<Self> {
        if arch != Arch::Nvptx || !can_be_versioned(kernel) {
            return None;
        }
        let mut max_extents = [None; 3];
        for (id, axis) in kernel.instructions().filter_map(match_thread_id) {
            if shape[axis] > 1 && !kernel.module().known_zero_bits(*id) >= shape[axis].into() {
                max_extents[axis] = Some(shape[axis]);
            }
        }
        max_extents.iter().any(Option::is_some).then_some(Self {
            max_extents,
            pitches: Vec::new(),
            pitch_multiple: GUARDED_PITCH_BYTES,
        })
    }

    /// Makes the guard fail for a pitch of `bytes`, unless that is a multiple of a row of banks.
    pub fn exclude_pitch(&mut self, bytes: u32) {
        if !bytes.is_multiple_of(MAX_PITCH_MULTIPLE) {
            self.pitch_multiple = self.pitch_multiple.max(2 << bytes.trailing_zeros());
        }
    }

    pub fn list_bounded_axes(&self) -> impl Iterator<Item = (char, u32)> {
        let axes = AXIS_NAMES.into_iter().zip(self.max_extents);
        axes.filter_map(|(axis, extent)| Some((axis, extent?)))
    }

    /// The largest value of `instruction` under the guard, if it reads a bounded thread id.
    pub fn get_max_id(&self, instruction: Instruction) -> Option<u32> {
        let (_, axis) = match_thread_id(instruction)?;
        Some(self.max_extents[axis]? - 1)
    }
}

impl fmt::Display for EntryGuard<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if !self.pitches.is_empty() {
            return write!(
                formatter,
                "if the pitch is a multiple of {} bytes",
                self.pitch_multiple
            );
        }
        let limits = self.list_bounded_axes().map(|(axis, size)| format!("{size} along {axis}"));
        write!(formatter, "in thread blocks of at most {}", limits.format(" and "))
    }
}

/// A read of a thread's id from its register, with the axis.
fn match_thread_id(instruction: Instruction<'_>) -> Option<(Instruction<'_>, usize)> {
    instruction.as_call()?.called_function().filter(|callee| callee.is_intrinsic())?;
    let (query, axis) = get_query(instruction)?;
    (query == Query::LocalId).then_some((instruction, axis as usize))
}

fn can_be_versioned(kernel: Function) -> bool {
    // An alloca is static only in the entry block, and assembly may define labels.
    let mut body = kernel.instructions().skip_while(|i| i.opcode() == Opcode::Alloca);
    let is_unique = |instruction: Instruction| {
        instruction.opcode() == Opcode::Alloca
            || instruction.is_non_duplicable()
            || instruction.as_call().is_some_and(|call| call.callee().is_inline_asm())
    };
    kernel.instructions().nth(MAX_INSTRUCTION_COUNT).is_none()
        && !["optsize", "minsize"].iter().any(|flag| kernel.has_enum_attribute(flag))
        && !body.any(is_unique)
}
