"""WMMA accesses permit a padding by their stride, which is rewritten with it."""

from dataclasses import replace

import pytest
from cases import compile_both, compile_case, execute_both, list_remarks

from kptools.executor import Buffer, Launch

SOURCE = """#include "prelude.h"
#define LOAD(name, row, column, stride, is_column_major) \\
  __hmma_m16n16k16_ld_##name(x, (const int *)&tile[row][column], stride, is_column_major); \\
  for (int j = 0; j < 8; j++) sum[j] += x[j] & 0x3fff
#define STORE(row, column, condition) __syncthreads(); \\
  if (condition) __hmma_m16n16k16_st_c_f32((float *)&tile[row][column], sum, PITCH / 2, 0)
KERNEL void __launch_bounds__(128) k(const int *in, float *out, int n) {
  __shared__ __attribute__((aligned(32))) short tile[64][PITCH];
  int *words = (int *)tile, x[8], warp = TX / 32;
  float sum[8] = {};
  asm volatile("// Assembly that mentions wmma.mma keeps mma.sync from replacing WMMA.");
  for (int i = TX; i < 32 * PITCH; i += 128) words[i] = in[i];
  __syncthreads();
  for (int i = 0; i < n; i++) { STATEMENTS; __syncthreads(); }
  for (int j = 0; j < 8; j++) out[TX * 9 + j] = sum[j];
  out[TX * 9 + 8] = words[TX + 128 * n] & 0xffffff;
}
"""
FEATURE = "--cuda-feature=+ptx80"
LAUNCH = Launch("k", [Buffer("u32", 8192, high=1 << 30), Buffer.zeros("f32", 128 * 9), 4], 128)
# The pitch in halves, the statements, and the most cycles as a fraction of the source's.
PADDED = {
    "rows": (64, "LOAD(a, warp * 16, i % 4 * 16, PITCH, 0)", 0.3),
    "columns": (64, "LOAD(b, (i & 3) * 16, warp % 4 * 16, PITCH, 1)", 0.4),
    "pitch_is_no_power_of_two": (96, "LOAD(a, (i & 3) * 16, 32, PITCH, 0)", 0.6),
    # A gap of 16 bytes would misalign the odd rows.
    "odd_rows": (64, "LOAD(a, warp + i, 16, PITCH, 0)", 0.5),
    "accumulators": (64, "LOAD(a, warp * 16, 0, PITCH, 0); STORE(warp * 16, 32, true)", 0.5),
}
KEPT = {
    "two_strides": "LOAD(a, warp * 16, 0, PITCH, 0); LOAD(b, 0, 0, 2 * PITCH, 0)",
    "run_time_stride": "LOAD(a, warp * 16, 0, 16 * n, 0)",
    "row_crosses_the_stride": "LOAD(a, 0, 0, PITCH, 0); STORE(0, 48, warp == 0)",
}


def build_source(pitch, statements):
    return SOURCE.replace("STATEMENTS", statements).replace("PITCH", str(pitch))


def run_both(source, launch=LAUNCH):
    return execute_both(compile_both(source, "sm_90", FEATURE), launch)


@pytest.mark.parametrize("name", PADDED)
def test_rows_are_padded_and_the_stride_follows(name):
    pitch, statements, max_fraction = PADDED[name]
    source = build_source(pitch, statements)
    before, after = run_both(source)
    assert after.cycles <= max_fraction * before.cycles
    assert "wmma.load" in compile_case(source, "sm_90", FEATURE).stdout


@pytest.mark.parametrize("name", KEPT)
def test_matrices_that_no_padding_preserves_keep_their_layout(name):
    source = build_source(64, KEPT[name])
    before, after = run_both(source)
    assert after.lds_bytes == before.lds_bytes
    (remark,) = list_remarks(source, "sm_90", FEATURE)
    assert "wmma" in remark.lower()
    assert "in the source" not in remark


def test_a_padded_tile_is_unchanged_and_has_no_conflict():
    source = build_source(72, PADDED["rows"][1])
    before, after = run_both(source)
    assert (after.cycles, after.lds_bytes) == (before.cycles, before.lds_bytes)
    assert "no bank conflict was found" in list_remarks(source, "sm_90", FEATURE)[0]


def test_dynamic_shared_memory_is_not_swizzled_under_a_matrix():
    source = build_source(64, PADDED["rows"][1]).replace("tile[64][", "tile[][")
    source = source.replace("__shared__", "extern __shared__")
    before, after = run_both(source, replace(LAUNCH, dynamic_bytes=8192))
    assert after.cycles == before.cycles
    assert "keeps its layout (conflict factor" in list_remarks(source, "sm_90", FEATURE)[0]
