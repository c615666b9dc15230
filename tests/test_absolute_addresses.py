"""A shared address is relative only if it is a displaced pointer that may be shared."""

import pytest
from cases import compile_both, execute_both, list_remarks

from kptools.executor import Buffer, Launch

SOURCE = r"""#include "prelude.h"
#define SHARED __attribute__((address_space(3)))
#define ADDRESS(p) (unsigned)(unsigned long)(SHARED void *)(p)
#ifdef __HIP__
#define READ(a) asm volatile("ds_read_b32 %0, %1\ns_waitcnt lgkmcnt(0)" : "=v"(x) : "v"(a))
#else
#define READ(a) asm volatile("ld.shared.f32 %0, [%1];" : "=f"(x) : "r"(a))
#endif
KERNEL void k(const float *in, float *out, int n) {
  __shared__ float t[1024], other[32];
  for (int j = 0; j < 32; j++) t[TX * 32 + j] = in[j * 32 + TX];
  other[TX] = in[TX];
  __syncthreads();
  float x;
  unsigned a;
  STATEMENTS;
  out[TX] = x + t[TX * 32 + n] + other[31 - TX];
}
"""
MISALIGNMENT = "a = ((unsigned long)in & 12) + TX * 64 + 1536"
ABSOLUTE = {
    "global_pointer_bits": f"{MISALIGNMENT}; READ(a)",
    "global_pointer_bits_in_a_pointer": f"{MISALIGNMENT}; x = *(SHARED float *)a",
    "shared_pointer_bits": "READ((ADDRESS(other + n) & 12) + TX * 64 + 1536)",
}
ABSOLUTE_SPELLINGS = [
    ("sm_90", 'asm("ld.global.u32 %0, [%1];" : "=r"(a) : "l"(in)); READ(a)'),
    ("sm_90", 'asm volatile("ld .shared.f32 %0, [%1];" : "=f"(x) : "r"(TX * 128))'),
    (
        "sm_90",
        'asm volatile("{ .reg .u32 a; .reg .pred p; setp.ne.u64 p, %1, 0;'
        ' selp.u32 a, 128, 256, p; ld.shared.f32 %0, [a]; }" : "=f"(x) : "l"(other))',
    ),
    ("sm_90", "READ((unsigned)(unsigned long)in)"),
    ("gfx942", 'asm volatile("DS_READ_B32 %0, %1" : "=v"(x) : "v"(TX * 128))'),
]
RELATIVE = [
    "READ((ADDRESS(other) + 4 * TX + n & ~3) ^ 4)",
    "READ(__nvvm_shfl_sync_idx_i32(-1, ADDRESS(other + TX), 0, 31))",
    'asm("{ .reg .u64 a; cvta.to.shared.u64 a, %1; cvt.u32.u64 %0, a; }"'
    ' : "=r"(a) : "l"(other + TX)); READ(a)',
    'asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;"'
    ' :: "r"(ADDRESS(other + TX)), "l"(in) : "memory"); x = 0',
]


def get_tile_remark(statements, device, *flags):
    remarks = list_remarks(SOURCE.replace("STATEMENTS", statements), device, *flags)
    return next(remark for remark in remarks if "'t'" in remark)


@pytest.mark.parametrize("device", ["sm_90", "gfx942"])
@pytest.mark.parametrize("name", ABSOLUTE)
def test_an_absolute_address_reads_the_same_bytes(name, device):
    modules = compile_both(SOURCE.replace("STATEMENTS", ABSOLUTE[name]), device)
    launch = Launch("k", [Buffer("f32", 1024), Buffer.zeros("f32", 32), 3], 32)
    before, after = execute_both(modules, launch)
    assert after.cycles == before.cycles


@pytest.mark.parametrize(("device", "statements"), ABSOLUTE_SPELLINGS)
def test_an_absolute_address_is_found_in_any_spelling(device, statements):
    assert "at an absolute address" in get_tile_remark(statements, device)


@pytest.mark.parametrize("statements", RELATIVE)
def test_a_relative_address_does_not_block_other_arrays(statements):
    assert " -> " in get_tile_remark(statements, "sm_90", "--cuda-feature=+ptx80")
