//! Describes WMMA loads and stores, and AMD's loads straight to LDS, as [`Matrix`] accesses.

use super::kernels::{get_device, get_device_name};
use crate::ir::{Call, Instruction};
use crate::model::matrix::{Matrix, PhaseRows};
use crate::target::Arch;
use crate::target::banks::{MAX_ACCESS_BYTES, WORD_BYTES};
use crate::target::memory_operations::{MemoryBuiltin, get_memory_builtin};
use crate::target::wmma::{CHUNK_BYTES, Fragment, REGISTER_BYTES, parse_fragment};

/// In elements. A matrix with this stride exceeds the shared memory of every device.
const MAX_STRIDE: u64 = 1 << 16;
/// The operand of a load straight to LDS that holds each lane's size.
const LANE_SIZE_OPERAND: u32 = 2;
/// The bit of its last operand that is only a hint.
const NON_TEMPORAL_FLAG: u64 = 2;
/// Every processor that has such loads can run waves of this size, and none runs larger ones.
const MAX_WAVE_SIZE: u32 = 64;

/// `None` for any other instruction.
pub fn get_matrix(instruction: Instruction) -> Option<Matrix> {
    let call = instruction.as_call()?;
    let name = call.called_function()?.name();
    match get_memory_builtin(&name, false)? {
        MemoryBuiltin::Fragment { .. } => describe_fragment(call, parse_fragment(&name)?),
        MemoryBuiltin::LoadToLds => describe_wave_block(call),
        _ => None,
    }
}

/// `None` in a wave of 32 lanes, since the back end can still be told to double it.
fn describe_wave_block(call: Call) -> Option<Matrix> {
    let lane_bytes = call.operand(LANE_SIZE_OPERAND).as_unsigned()?;
    let element_bytes = match lane_bytes {
        1 | 2 | 4 => WORD_BYTES,
        12 | 16 => MAX_ACCESS_BYTES,
        _ => return None,
    };
    let wave_size = get_device(call.function(), Arch::Amdgcn).banks.wave_size;
    let row_bytes = wave_size * element_bytes;
    let phase_rows = PhaseRows::One;
    // A plain load must be able to replace it, so it has one 64-bit pointer and no cache scope.
    // On later processors, `ds_bpermute` does not span 64 lanes.
    let is_permutable = get_device_name(call.function()).starts_with("gfx9")
        && matches!(call.operand(0).ty().address_space(), Some(0 | 1))
        && lane_bytes == u64::from(element_bytes)
        && call.operand(call.argument_count() - 1).as_unsigned()? & !NON_TEMPORAL_FLAG == 0;
    let block = Matrix {
        row_count: 1,
        row_bytes,
        stride_bytes: row_bytes,
        element_bytes,
        phase_rows,
        is_permutable,
    };
    (wave_size == MAX_WAVE_SIZE).then_some(block)
}

/// `None` unless its rows and its constant stride are whole chunks.
fn describe_fragment(call: Call, fragment: Fragment) -> Option<Matrix> {
    let stride = call.operand(get_stride_operand(call)).as_unsigned()?;
    let (row_count, row_bytes) = fragment.get_lines();
    if !(1..=MAX_STRIDE).contains(&stride) || row_bytes < CHUNK_BYTES {
        return None;
    }
    let Fragment { element_bytes, is_accumulator, is_transposed, .. } = fragment;
    let phase_rows = match (element_bytes, is_accumulator, is_transposed) {
        (1, _, true) => PhaseRows::EveryFourth,
        (..REGISTER_BYTES, ..) | (REGISTER_BYTES, false, false) => PhaseRows::Eight,
        (_, true, true) => PhaseRows::Alternate,
        _ => PhaseRows::Four,
    };
    let stride_bytes = stride as u32 * element_bytes;
    let matrix = Matrix {
        row_count,
        row_bytes,
        stride_bytes,
        element_bytes,
        phase_rows,
        is_permutable: false,
    };
    stride_bytes.is_multiple_of(CHUNK_BYTES).then_some(matrix)
}

pub fn get_stride_operand(call: Call) -> u32 {
    call.argument_count() - 1
}
