"""Tile instructions in the overlay, and the operations whose bytes cannot be moved."""

import pytest
from cases import compile_both, compile_case, execute_both, list_remarks

from kptools.executor import Buffer, Launch

PRELUDE = r"""#include "prelude.h"
#define SHARED __attribute__((address_space(3)))
#define ADDRESS(p) (unsigned)(unsigned long)(SHARED void *)(p)
#define SYNC __syncthreads()
#define COPY(address) \
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(address), "l"(in + 4 * TX))
#define COPY_A COPY(ADDRESS(a) + 16 * TX)
#define COMMIT asm volatile("cp.async.commit_group;")
#define WAIT(count) asm volatile("cp.async.wait_group %0;" :: "n"(count) : "memory")
#define WAIT_ALL asm volatile("cp.async.wait_all;" ::: "memory")
#define LOAD(qualifier) asm qualifier("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" \
  : "=r"(x) : "r"(ADDRESS(a + 4 * TX)))
#define USE_B b[TX] = x + TX; SYNC; x += b[31 - TX]
__device__ __attribute__((noinline)) void copy(unsigned address, const int *in) { COPY(address); }
"""
KERNEL = """KERNEL void k(const int *in, int *out, int n) {{
  __shared__ __attribute__((aligned(128))) int a[128], b[128];
  int x = 0;
  {body};
  out[TX] = x;
}}
"""
FEATURE = "--cuda-feature=+ptx80"
ARRAY_BYTES = 512
# Each kernel's body, and whether its arrays share their bytes.
CASES = {
    "wait_all": ("COPY_A; WAIT_ALL; SYNC; LOAD(volatile); SYNC; USE_B", True),
    "commit_and_wait": ("COPY_A; COMMIT; WAIT(0); SYNC; LOAD(volatile); SYNC; USE_B", True),
    "copy_in_a_callee": ("copy(ADDRESS(a + 4 * TX), in); WAIT_ALL; SYNC; USE_B", True),
    "pending_in_a_callee": ("copy(ADDRESS(a + 4 * TX), in); SYNC; USE_B; WAIT_ALL", False),
    "pending_copy": ("COPY_A; COMMIT; SYNC; USE_B; WAIT(0)", False),
    "wait_without_commit": ("COPY_A; WAIT(0); SYNC; USE_B; WAIT_ALL", False),
    "wait_leaves_a_group": ("COPY_A; COMMIT; WAIT(1); SYNC; USE_B; WAIT(0)", False),
    "wait_after_the_barrier": ("COPY_A; SYNC; WAIT_ALL; USE_B", False),
    "conditional_wait": ("COPY_A; if (n > 5) WAIT_ALL; SYNC; USE_B; WAIT_ALL", False),
    "load_in_the_same_phase": ("COPY_A; WAIT_ALL; SYNC; LOAD(volatile); USE_B", False),
    "movable_load": ("COPY_A; WAIT_ALL; SYNC; LOAD(); SYNC; USE_B", False),
    "compared_address": (
        "COPY_A; WAIT_ALL; x = ADDRESS(a + n) == ADDRESS(b + n); SYNC; USE_B",
        False,
    ),
    "stored_address": ("COPY_A; WAIT_ALL; SYNC; USE_B; if (n > 5) out[32] = ADDRESS(a)", False),
}


@pytest.mark.parametrize("name", CASES)
def test_copies_in_assembly_access_their_array_until_a_wait(name):
    body, is_shared = CASES[name]
    modules = compile_both(PRELUDE + KERNEL.format(body=body), "sm_90", FEATURE)
    launch = Launch("k", [Buffer("u32", 128, high=1 << 20), Buffer.zeros("u32", 32), 3], 32)
    _, after = execute_both(modules, launch)
    assert after.lds_bytes == (ARRAY_BYTES if is_shared else 2 * ARRAY_BYTES)


FIXED_OPERATIONS = {
    "a bulk copy": 'asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;"'
    ' :: "l"(out), "r"(ADDRESS(a)))',
    "a TMA copy": 'asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group'
    ' [%0, {%1}], [%2];" :: "l"(in), "r"(n), "r"(ADDRESS(a)))',
    "an mbarrier": 'asm volatile("mbarrier.init.shared::cta.b64 [%0], 32;" :: "r"(ADDRESS(a)))',
    "a mapa instruction": "x += *(int *)__nvvm_mapa(a, n)",
    "a wgmma instruction": 'asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16'
    ' {%0, %1}, %2, %2, 1, 1, 1, 0, 0;" : "+r"(x), "+r"(n)'
    ' : "l"((ADDRESS(a) & 0x3ffff) >> 4 | 1ul << 62))',
}


@pytest.mark.parametrize("operation", FIXED_OPERATIONS)
def test_fixed_bytes_stay_while_other_arrays_improve(operation):
    body = "__shared__ int t[1024]; for (int j = 0; j < 32; j++) t[TX * 32 + j] = in[j * 32 + TX];"
    body += (
        f"a[TX] = n; SYNC; x = t[TX * 32 + n] + a[n]; {FIXED_OPERATIONS[operation]}; SYNC; USE_B"
    )
    source = PRELUDE + KERNEL.format(body=body)
    reason = f"its address is used by {operation}, whose bytes cannot be moved"
    remarks = list_remarks(source, "sm_90", FEATURE)
    assert any("'a'" in remark and reason in remark for remark in remarks), remarks
    assert any("'t'" in remark and "factor 32.0 -> 1." in remark for remark in remarks), remarks
    stderr = compile_case(source, "sm_90", FEATURE, "-Rpass-missed=kp-lds-overlay").stderr
    assert f"'a' is not overlaid: {reason}" in stderr
