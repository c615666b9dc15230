"""AMD's loads straight to LDS permit a padding between waves' blocks, or a swizzle inside them."""

import pytest
from cases import compile_both, compile_case, execute_both, list_remarks

from kptools.executor import Buffer, Launch
from kptools.toolchain import llvm_major

SOURCE = """#include "prelude.h"
#define SPACE(number, pointer) ((__attribute__((address_space(number))) void *)(pointer))
#define UNIFORM __builtin_amdgcn_readfirstlane
#define LOAD(start, size, offset) \\
  __builtin_amdgcn_global_load_lds(SPACE(1, in + i * 256 + lane * 4), \\
                                   SPACE(3, words + (start)), size, offset, 0)
#define LOAD_BUFFER(start, offset) \\
  __builtin_amdgcn_raw_ptr_buffer_load_lds(__builtin_amdgcn_make_buffer_rsrc(in, 0, 1 << 16, 0), \\
      SPACE(3, words + (start)), 4, lane * 4, i * 256, offset, 0)
KERNEL void __attribute__((amdgpu_flat_work_group_size(256, 256))) k(int *in, int *out, int n) {
  DECLARATION;
  int *words = (int *)tile, lane = TX % 64, sum = 0;
  for (int i = UNIFORM(TX / 64); i < 16; i += 4) { STATEMENTS; }
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  __syncthreads();
  _Pragma("unroll 1") for (int i = 0; i < n; i++)
    sum = sum * 3 + tile[lane % 16][i * 4 + lane / 16];
  out[TX] = sum;
}
"""
BUFFERS = [Buffer("u32", 1 << 14), Buffer.zeros("u32", 256)]
# 16 rows leave no room to grow, and 17 do.
STATIC = "__shared__ __attribute__((aligned(16))) int tile[{}][{}]"
DYNAMIC = "extern __shared__ int tile[][64]"
# The device, the words of a row, and the statements.
LOADS = {
    "one_row": ("gfx942", 64, "LOAD(i * 64, 4, 0)"),
    "some_lanes": ("gfx942", 64, "if (lane % 5 || i % 3) LOAD(i * 64, 4, 0)"),
    "uniform_index": ("gfx942", 64, "LOAD(UNIFORM(i * 64), 4, 0)"),
    "immediate": ("gfx942", 64, "if (i % 2 == 0) LOAD(i * 64, 4, 0), LOAD(i * 64, 4, 256)"),
    "wide": ("gfx950", 256, "if (lane % 5 || i % 3) LOAD(i * 256, 16, 0)"),
}
PADDED_ONLY = {
    "halves": "LOAD(i * 64, 2, 0)",
    "buffer": "if (i % 2 == 0) LOAD_BUFFER(i * 64, 0), LOAD_BUFFER(i * 64, 256)",
}
KEPT = {
    "no padding is proved": (STATIC.format(17, 64), "if (i == 0) LOAD(n, 4, 0)"),
    "cannot grow that much": (STATIC.format(16, 64), PADDED_ONLY["halves"]),
    "dynamic shared memory cannot grow": (DYNAMIC, PADDED_ONLY["halves"]),
}


def build_source(declaration, statements):
    return SOURCE.replace("DECLARATION", declaration).replace("STATEMENTS", statements)


def measure_cycle_ratio(source, device="gfx942", dynamic_bytes=4096, block=256):
    launch = Launch("k", [*BUFFERS, 16], block, dynamic_bytes=dynamic_bytes)
    before, after = execute_both(compile_both(source, device), launch)
    return after.cycles / before.cycles


@pytest.mark.parametrize("name", LOADS)
def test_lanes_exchange_their_sources_under_a_swizzle(name):
    device, row_length, statements = LOADS[name]
    source = build_source(
        STATIC.format(16 * (1 + 4 * (device == "gfx950")), row_length), statements
    )
    assert measure_cycle_ratio(source, device) < 0.3
    # LLVM 19's scheduler crashes on these loads.
    if llvm_major() >= 22:
        assembly = compile_case(source, device).stdout
        assert "ds_bpermute" in assembly
        assert "global_load_lds" in assembly


@pytest.mark.parametrize(("dynamic_bytes", "block"), [(4096, 256), (4500, 256), (5000, 230)])
def test_dynamic_memory_of_any_size_and_a_partial_wave(dynamic_bytes, block):
    source = build_source(DYNAMIC, LOADS["immediate"][2].replace("i % 2 == 0", "i % 2"))
    source = source.replace("i * 64", "i * 64 - 64").replace("size(256, 256)", "size(1, 256)")
    assert measure_cycle_ratio(source, dynamic_bytes=dynamic_bytes, block=block) < 0.3


@pytest.mark.parametrize("name", ["immediate", *PADDED_ONLY])
def test_gaps_fall_between_blocks(name):
    if name == "buffer" and llvm_major() < 22:
        pytest.skip("the executor reads only the make.buffer.rsrc of LLVM 22")
    source = build_source(STATIC.format(17, 64), PADDED_ONLY.get(name) or LOADS[name][2])
    assert measure_cycle_ratio(source) < 0.3
    assert "padded by 8 bytes every 256;" in list_remarks(source, "gfx942", "-emit-llvm")[0]


@pytest.mark.parametrize("reason", KEPT)
def test_an_array_that_keeps_its_layout_has_a_reason(reason):
    source = build_source(*KEPT[reason])
    assert measure_cycle_ratio(source) == 1
    (remark,) = list_remarks(source, "gfx942", "-emit-llvm")
    assert reason in remark
    assert ("(conflict factor 1.0" in remark) == ("grow" in reason)
