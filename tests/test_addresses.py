"""Shared addresses that pass through integers, inline assembly and tile instructions."""

import re
from functools import cache

import pytest
from cases import CASES, compile_both, compile_case, execute_both, find_remark, list_remarks

from kptools.executor import Buffer, Launch, assert_same, execute
from kptools.resources import assemble
from kptools.sass import disassemble_kernel, find_hottest_loops
from kptools.toolchain import llvm_major

INTEGERS = CASES.parent / "integer_addresses.cu"
TILES = CASES.parent / "tile_accesses.cu"
each_device = pytest.mark.parametrize("device", ["sm_90", "gfx942"])
get_modules = cache(compile_both)


def run_both(modules, kernel, argument=3, element="f32"):
    inputs = Buffer(element, 2048, high=1 << 30)
    launch = Launch(kernel, [inputs, Buffer.zeros(element, 1024), argument], block=32)
    return execute_both(modules, launch)


@each_device
@pytest.mark.parametrize(
    "kernel",
    [
        "shared_address",
        "generic_address",
        "loop_with_distance",
        "selected_address",
        "aligned_up",
        "aligned_within_alignment",
        "aligned_by_remainder",
        "aligned_by_builtin",
        "double_buffered",
        "partly_swizzled",
        "integer_parameters",
        "view_with_braces",
    ],
)
def test_an_integer_address_is_remapped(kernel, device):
    for argument in 0, 3, 130:
        before, after = run_both(get_modules(INTEGERS, device), kernel, argument)
        assert after.cycles < before.cycles / 3


@each_device
def test_an_untracked_integer_blocks_the_rewrite(device):
    remarks = list_remarks(INTEGERS, device)
    for kernel, reason in [
        ("two_arrays", "keeps its layout"),
        ("shared_or_global", "turned into an integer"),
        ("stored_address", "turned into an integer"),
        ("toggled_above_alignment", "in bits above its alignment"),
        ("scaled_address", "absolute address"),
    ]:
        assert reason in find_remark(remarks, kernel)
        if kernel != "toggled_above_alignment":
            before, after = run_both(get_modules(INTEGERS, device), kernel)
            assert after.cycles == before.cycles, kernel


@pytest.mark.parametrize(
    "kernel",
    [
        "shared_operand",
        "generic_operand",
        "long_operand",
        "immediate_offset",
        "inline_conversion",
        "separate_conversion",
        "ignored_lanes",
        "plain_load",
        "intrinsic",
        "paired_lanes",
        "predicated_copy",
        "matrix_store",
    ],
)
def test_a_tile_access_is_remapped(kernel):
    before, after = run_both(get_modules(TILES, "sm_90"), kernel, element="i32")
    padded = get_modules(TILES, "sm_90", "-DPITCH=36")[0]
    _, tuned = run_both([padded, padded], kernel, element="i32")
    assert after.cycles <= 1.25 * tuned.cycles < before.cycles


def test_an_8_bit_matrix_load_is_remapped():
    modules = get_modules(TILES, "sm_90", "-DBYTE_MATRIX")
    before, after = run_both(modules, "byte_matrix", element="i32")
    assert after.cycles == after.ideal_cycles < before.cycles


def test_a_padded_tile_is_unchanged():
    remarks = list_remarks(TILES, "sm_90", "-DPITCH=36")
    for kernel in "shared_operand", "ignored_lanes", "paired_lanes", "matrix_store":
        assert "no bank conflict was found" in find_remark(remarks, kernel)


def test_an_unknown_template_blocks_the_rewrite():
    before, after = run_both(get_modules(TILES, "sm_90"), "unknown_template", element="i32")
    assert after.cycles == before.cycles
    assert "inline assembly" in find_remark(list_remarks(TILES, "sm_90"), "unknown_template")


@pytest.mark.parametrize(("register", "is_rewritten"), [("1", True), ("end", False)])
def test_the_drivers_reserved_bytes_overlap_no_array(register, is_rewritten):
    source = f"""#include "prelude.h"
    KERNEL void __launch_bounds__(32) k(const int *in, int *out, int n) {{
      __shared__ int tile[32][32];
      int *scratch;
      asm("{{ .reg .u32 start; .reg .u64 wide; mov.u32 start, %%reserved_smem_offset_{register};"
          "cvt.u64.u32 wide, start; cvta.shared.u64 %0, wide; }}" : "=l"(scratch));
      if (n < 0) scratch[TX] = n;
      for (int i = 0; i < 32; i++) tile[i][TX] = in[i * 32 + TX];
      __syncthreads();
      for (int i = 0; i < 32; i++) out[i * 32 + TX] = tile[TX][i ^ n];
    }}"""
    assemble(compile_case(source, "sm_90").stdout, 90)
    if is_rewritten:
        before, after = run_both(compile_both(source, "sm_90"), "k", element="i32")
        assert after.cycles == after.ideal_cycles < before.cycles
    else:
        assert "absolute address" in list_remarks(source, "sm_90")[0]


def test_a_padding_keeps_the_implied_alignment_of_the_next_array():
    source = """#include "prelude.h"
    KERNEL void __launch_bounds__(256) k(const int *in, int *out, int n) {
      __shared__ int tile[32][32];
      __shared__ short rows[8][72];
      for (int i = TX; i < 1024; i += 32) tile[i / 32][i % 32] = in[i];
      for (int i = TX; i < 576; i += 32) rows[i / 72][i % 72] = in[i];
      __syncthreads();
      int sum;
      asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(sum) : "l"(rows[TX % 8]));
      _Pragma("unroll 1") for (int i = 0; i < 32; i++) sum += tile[TX % 32][i];
      out[TX] = sum;
    }"""
    before, after = run_both(compile_both(source, "sm_90"), "k", element="i32")
    assert after.lds_bytes > before.lds_bytes


def test_the_back_ends_accept_the_rewrites():
    for source in INTEGERS, TILES:
        assemble(compile_case(source, "sm_90").stdout, 90)
    assert "s_endpgm" in compile_case(INTEGERS, "gfx942").stdout


def test_a_transposing_read_is_remapped():
    if llvm_major() < 20:
        pytest.skip("gfx950 needs LLVM 20")
    source = """#include "cuda_subset.h"
    typedef short Quad __attribute__((ext_vector_type(4)));
    KERNEL void __launch_bounds__(64) k(const Quad *in, Quad *out) {
      __shared__ Quad tile[64][32];
      for (int i = TX; i < 2048; i += 64) tile[i / 32][i % 32] = in[i];
      __syncthreads();
      for (int i = 0; i < 32; i++)
        out[i * 64 + TX] = __builtin_amdgcn_ds_read_tr16_b64_v4i16(
            (__attribute__((address_space(3))) Quad *)&tile[TX][i]);
    }"""
    launch = Launch("k", [Buffer("i32", 4096, high=1 << 30), Buffer.zeros("i32", 4096)], block=64)
    before, after = execute_both(compile_both(source, "gfx950"), launch)
    assert after.cycles < before.cycles / 8


def test_a_staged_product_matches_its_tuned_variant():
    source = CASES.parent / "staged_product.cu"
    buffers = [Buffer("f32", 128 * 128), Buffer.zeros("f32", 128 * 128)]
    launch = Launch("staged_product", [*buffers, 128], block=256)
    results, instruction_counts = [], []
    for flags, plugin in ([], True), (["-DTUNED"], False):
        module = compile_case(source, "sm_90", "-emit-llvm", *flags, plugin=plugin).stdout
        results.append(execute(module, launch))
        cubin, _ = assemble(compile_case(source, "sm_90", *flags, plugin=plugin).stdout, 90)
        [loop] = find_hottest_loops(disassemble_kernel(cubin, launch.kernel))
        instruction_counts.append(loop.instruction_count)
    rewritten, tuned = results
    assert_same(tuned, rewritten)
    assert rewritten.cycles <= 1.25 * tuned.cycles
    assert instruction_counts[0] <= 1.1 * instruction_counts[1]
    tuned_before, tuned_after = compile_both(source, "sm_90", "-DTUNED")
    assert tuned_after == tuned_before


@each_device
def test_a_bump_allocator_over_dynamic_memory_is_remapped(device):
    source = """#include "cuda_subset.h"
    __device__ inline float *allocate(unsigned long &next, int bytes) {
      const unsigned long address = (next + 255) & ~255ul;
      next = address + bytes;
      return (float *)address;
    }
    KERNEL void k(const float *in, float *out, int n) {
      extern __shared__ char pool[];
      unsigned long next = (unsigned long)pool + 4;
      float *bias = allocate(next, 128 + n), *tile = allocate(next, 4096);
      bias[TX] = in[1024 + TX];
      for (int i = 0; i < 32; i++) tile[i * 32 + TX] = in[i * 32 + TX];
      __syncthreads();
      for (int i = 0; i < 32; i++) out[i * 32 + TX] = tile[TX * 32 + i] + bias[i];
    }"""
    modules = compile_both(source, device)
    for argument in 0, 200:
        buffers = [Buffer("f32", 2048), Buffer.zeros("f32", 1024)]
        launch = Launch("k", [*buffers, argument], block=32, dynamic_bytes=5120)
        before, after = (execute(module, launch) for module in modules)
        assert_same(before, after)
        assert after.cycles < before.cycles / 2


SIX_BIT_READ = """#include "prelude.h"
typedef int int3 __attribute__((ext_vector_type(3)));
__device__ int3 read(__attribute__((address_space(3))) int *)
    asm("llvm.amdgcn.ds.read.tr6.b96.v3i32");
KERNEL void k(const int *in, int *out, int n) {
  __shared__ __attribute__((aligned(16))) int tile[32][64];
  for (int i = TX; i < 2048; i += 32) tile[i / 64][i % 64] = in[i];
  __syncthreads();
  _Pragma("unroll 1") for (int i = 0; i < 8; i++) {
    int3 words = read((__attribute__((address_space(3))) int *)&tile[TX][i * STEP]);
    out[TX * 8 + i] = words.x + 3 * words.y + 5 * words.z;
  }
}
"""
# The executor lacks the exchange between lanes, which does not depend on the layout.
SIX_BIT_LOAD = """define <3 x i32> @read(ptr addrspace(3) %p) {
  %words = load <3 x i32>, ptr addrspace(3) %p, align 4
  ret <3 x i32> %words
}"""


@pytest.mark.parametrize(("step", "is_rewritten"), [(4, True), (3, False)])
def test_a_12_byte_read_must_lie_within_16_bytes(step, is_rewritten):
    if llvm_major() < 20:
        pytest.skip("ds.read.tr6 needs LLVM 20")
    name = re.escape("@llvm.amdgcn.ds.read.tr6.b96.v3i32")
    modules = compile_both(SIX_BIT_READ, "gfx950", f"-DSTEP={step}")
    modules = [
        re.sub(name, "@read", re.sub(f"declare .*{name}.*", SIX_BIT_LOAD, m)) for m in modules
    ]
    before, after = run_both(modules, "k", element="u32")
    assert (after.cycles < before.cycles / 2) == is_rewritten
