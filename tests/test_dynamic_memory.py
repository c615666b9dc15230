"""Swizzles of dynamic shared memory, and swizzles that follow a run-time pitch."""

from functools import cache

import pytest
from cases import (
    CASES,
    compile_both,
    compile_case,
    execute_both,
    find_remark,
    list_remarks,
    list_variables,
)

from kptools.executor import Buffer, Launch, assert_same, execute, execute_all
from kptools.resources import assemble

SOURCE = CASES.parent / "dynamic_memory.cu"
each_device = pytest.mark.parametrize("device", ["sm_90", "gfx942"])
get_modules = cache(compile_both)


def build_launch(kernel, pitch=32, float_count=1024):
    arguments = [Buffer("f32", 16384), Buffer.zeros("f32", 16384), pitch, float_count]
    return Launch(kernel, arguments, block=32, dynamic_bytes=4 * float_count)


@each_device
def test_every_pitch_and_size_keeps_its_results(device):
    pitches = [1, 7, 8, 24, 32, 33, 40, 48, 64, 96, 128, 256, 300]
    cases = [(pitch, 32 * pitch + extra) for pitch in pitches for extra in (0, 1, 13, 31)]
    launches = [build_launch("any_pitch", *case) for case in cases]
    results = (execute_all(module, launches) for module in get_modules(SOURCE, device))
    for (pitch, float_count), before, after in zip(cases, *results, strict=True):
        assert_same(before, after)
        assert after.highest_dynamic_byte < 4 * float_count
        assert after.cycles <= before.cycles, pitch
        if pitch in (32, 64, 128):
            assert after.cycles <= 1.25 * after.ideal_cycles, pitch


@each_device
def test_two_names_share_one_swizzle(device):
    launch = build_launch("variable_template")
    before, after = execute_both(get_modules(SOURCE, device), launch)
    assert after.cycles < before.cycles / 4


def test_the_back_ends_accept_the_result():
    assemble(compile_case(SOURCE, "sm_90").stdout, 90)
    assert "hidden_dynamic_lds_size" in compile_case(SOURCE, "gfx942").stdout


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [("named_in_assembly", "inline assembly names it"), ("unequal_alignments", "in alignment")],
)
def test_another_name_blocks_the_swizzle(kernel, reason):
    launch = build_launch(kernel)
    before, after = execute_both(get_modules(SOURCE, "sm_90"), launch)
    assert after.cycles == before.cycles
    remark = find_remark(list_remarks(SOURCE, "sm_90"), kernel)
    assert reason in remark
    assert "in the source" not in remark


@each_device
def test_relocatable_code_keeps_a_name_that_another_file_may_define(device):
    remarks = list_remarks(SOURCE, device, "-fgpu-rdc")
    assert "another translation unit" in find_remark(remarks, "any_pitch")


def test_a_user_function_with_the_name_of_a_query_is_no_pitch():
    source = """#include "cuda_subset.h"
    __device__ int get_group_id(int axis);
    KERNEL void k(float *data, int n) {
      __shared__ float tile[4096];
      int pitch = n << get_group_id(0);
      for (int x = 0; x < 2048; x += 32) tile[x + TX] = data[x + TX];
      __syncthreads();
      for (int x = 0; x < n; x++) data[TX] += tile[TX * pitch + x];
    }"""
    before, after = compile_both(source, "sm_90", "-fgpu-rdc")
    assert after.count("@_Z12get_group_idi(") == before.count("@_Z12get_group_idi(")


def test_the_manifest_gives_no_size():
    variables = list_variables(SOURCE, "gfx942")
    assert {(variable["size"], variable["source_size"]) for variable in variables} == {(None, None)}
    assert all("swizzled" in variable["layout"] for variable in variables)


@each_device
def test_a_pitch_from_the_block_size_suits_every_width(device):
    source = """#include "cuda_subset.h"
    KERNEL void k(const float *in, float *out, int n) {
      extern __shared__ float rows[];
      const int pitch = blockDim.x;
      for (int row = 0; row < 32; row++) rows[row * pitch + TX] = in[row * pitch + TX];
      __syncthreads();
      for (int i = 0; i < n; i++) out[TX] += rows[TX % 32 * pitch + i];
    }"""
    widths, buffers = [32, 33, 50, 64, 128, 256], [Buffer("f32", 8192), Buffer.zeros("f32", 256)]
    launches = [Launch("k", [*buffers, 32], block=w, dynamic_bytes=128 * w) for w in widths]
    results = (execute_all(module, launches) for module in compile_both(source, device))
    for width, before, after in zip(widths, *results, strict=True):
        assert_same(before, after)
        assert after.cycles <= (before.cycles if width % 32 else 1.25 * after.ideal_cycles), width


@each_device
@pytest.mark.parametrize(
    "kernel", ["shifted", "clamped", "quotient", "named_in_helper", "views_in_helpers"]
)
def test_a_computed_or_forwarded_pitch_is_followed(device, kernel):
    if (device, kernel) == ("gfx942", "views_in_helpers"):
        pytest.skip("kp-promote-arrays runs only on NVPTX")
    cases = [(2, 1), (32, 1), (33, 1), (64, -1), (128, 12), (32, 0)]
    buffers = [Buffer("f32", 4096), Buffer.zeros("f32", 64)]
    shifts = [(pitch - 1).bit_length() for pitch, _ in cases]
    launches = [
        Launch(kernel, [*buffers, n, shift, n * count, count], 64, dynamic_bytes=(128 << shift) + 4)
        for (n, count), shift in zip(cases, shifts, strict=True)
    ]
    modules = get_modules(CASES.parent / "pitches.cu", device)
    results = (execute_all(module, launches) for module in modules)
    for (pitch, _), before, after in zip(cases, *results, strict=True):
        assert_same(before, after)
        assert after.cycles <= (before.cycles if pitch % 32 else 1.25 * after.ideal_cycles), pitch


def test_a_view_that_the_callee_changes_keeps_its_results():
    buffers = [Buffer("f32", 4096), Buffer.zeros("f32", 64)]
    launch = Launch("aliased_view", [*buffers, 32, 5, 32, 1], 64, dynamic_bytes=4096)
    modules = get_modules(CASES.parent / "pitches.cu", "sm_90")
    assert_same(*(execute(module, launch) for module in modules))
