"""A layout has to beat what the back end emits for the source, at every pitch that runs it."""

import pytest
from cases import compile_both, compile_case

from kptools.examples import merge_accesses
from kptools.executor import Buffer, Launch, assert_same, execute_all
from kptools.resources import sm_90_resources

# The four reads conflict as scalars, but not as the one vector that the back end makes of them.
MERGED_READS = """
#include "cuda_subset.h"
KERNEL void kernel(float *data) {
  __shared__ float4 vectors[256];
  for (int i = 0; i < 4; i++) ((float *)vectors)[TX + 256 * i] = data[TX + 256 * i];
  __syncthreads();
  float4 value = vectors[TX];
  data[TX] = value.x * value.y / (value.z - value.w);
}
"""

# The copy has no conflict at any pitch, and the column read has few at a padded one.
PITCHED_TILE = """
#include "cuda_subset.h"
extern __shared__ float4 pool[];
KERNEL void __launch_bounds__(64) kernel(float *data, int pitch) {
  float *tile = (float *)pool, sum = 0;
  float4 value = ((float4 *)data)[TX];
  for (int i = TX; i < 32 * pitch / 4; i += 64) pool[i] = value;
  __syncthreads();
  for (int column = 0; column < 16; column++) sum += tile[TX % 32 * pitch + column * 2];
  __syncthreads();
  data[TX] = sum;
}
"""

# Two rows share a warp and its banks. With `TX` unbounded, a layout needs many addresses.
MILD_CONFLICT = """
#include "cuda_subset.h"
KERNEL void kernel(float *data) {
  __shared__ float rows[4][160];
  asm volatile("");  // prevents kernel versioning
#pragma unroll
  for (int i = 0; i < 10; i++) rows[TY][TX + 16 * i] = data[TY * 160 + TX + 16 * i];
  __syncthreads();
#pragma unroll
  for (int i = 1; i < 9; i++) {
    float sum = 0;
#pragma unroll
    for (int j = -8; j <= 8; j++) sum = sum * 0.5f + rows[TY][TX + 16 * i + j];
    data[1024 + TY * 160 + TX + 16 * i] = sum;
  }
}
"""


@pytest.mark.parametrize("device", ["sm_90", "gfx942"])
def test_accesses_that_the_back_end_merges_are_unchanged(device):
    stock, plugin = compile_both(MERGED_READS, device)
    launch = Launch("kernel", [Buffer("f32", 1024)], [256])
    [result] = execute_all(merge_accesses(stock), [launch])
    assert result.cycles == result.ideal_cycles
    assert "!kpasses.layout" not in plugin


@pytest.mark.parametrize("device", ["sm_90", "gfx942"])
def test_no_pitch_takes_more_cycles(device):
    launches = [
        Launch("kernel", [Buffer("f32", 256), pitch], [64], dynamic_bytes=128 * pitch)
        for pitch in range(32, 129, 4)
    ]
    modules = compile_both(PITCHED_TILE, device)
    stock, plugin = (execute_all(merge_accesses(module), launches) for module in modules)
    for before, after in zip(stock, plugin, strict=True):
        assert_same(before, after)
        assert after.cycles <= before.cycles, before.launch.arguments[1]
    assert plugin[0].cycles <= stock[0].cycles / 2


def test_a_mild_conflict_costs_no_resident_block():
    builds = (compile_case(MILD_CONFLICT, "sm_90", plugin=plugin) for plugin in (False, True))
    stock, plugin = (sm_90_resources(build.stdout, 64)["kernel"] for build in builds)
    assert plugin.occupancy >= stock.occupancy
