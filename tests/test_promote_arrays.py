"""Private arrays and structs move to registers where they can, and results stay the same."""

import re

import pytest
from cases import compile_both, compile_case
from kernel_file import KernelFile

from kptools.executor import Buffer, Launch, assert_same, execute
from kptools.nvcc_comparison.metrics import measure_kernels
from kptools.random_kernels.definitions import Definitions
from kptools.toolchain import llvm_major, opt

FILE = KernelFile("private_arrays.cu")
PROMOTED, KEPT = FILE.list_names("promoted_"), FILE.list_names("kept_")


def has_alloca(module, name):
    return " = alloca " in Definitions(module).texts[f"@{name}"]


@pytest.mark.parametrize("name", PROMOTED)
def test_local_memory_is_removed(name):
    assert_same(FILE.run(False)[name], FILE.run(True)[name])
    assert FILE.run(True)[name].changed_bytes > 0
    before, after = FILE.measure(False)[name], FILE.measure(True)[name]
    # Older releases leave other variables in local memory, and reach some through generic accesses.
    assert before.local_access_count > 0 or llvm_major() < 22
    assert (after.local_access_count, after.generic_access_count) == (0, 0)


@pytest.mark.parametrize("name", KEPT)
def test_an_array_is_kept_with_its_reason(name):
    assert_same(FILE.run(False)[name], FILE.run(True)[name])
    assert FILE.measure(True)[name].spill_bytes == 0
    reason = re.search(rf"// (.*)\n.*\b{name}\b", FILE.text)[1]
    assert re.search(
        f"in '{name}': stays in local memory, because {reason}", FILE.build(True).stderr
    )


def test_a_register_tile_has_no_local_memory():
    path = FILE.path.with_name("registertile.cu")
    launch = Launch("registertile", [Buffer("f32", 1 << 15), Buffer("f32", 1 << 14), 128], 256)
    assert_same(*(execute(module, launch) for module in compile_both(path, "sm_90")))
    kernel = measure_kernels(compile_case(path, "sm_90").stdout, 256)["registertile"]
    assert (kernel.local_access_count, kernel.resident_blocks) == (0, 2)


@pytest.mark.parametrize("pipeline", ["default<O3>", "lto-pre-link<O3>,lto<O3>"])
def test_opt_and_lto_promote_the_same_arrays(pipeline):
    unoptimized = FILE.compile("-Xclang", "-disable-llvm-passes", plugin=False).stdout
    module = opt(pipeline, unoptimized).stdout
    assert "kpasses." not in module
    assert [name for name in PROMOTED if has_alloca(module, name)] == []
    assert has_alloca(module, "kept_unroll_1")
    for name, result in FILE.execute(module).items():
        assert_same(FILE.run(False)[name], result)


def test_a_second_run_changes_nothing():
    module = FILE.build(True).stdout
    assert (
        opt("kp-promote-arrays,kp-refine-accesses", module).stdout == opt("verify", module).stdout
    )


@pytest.mark.parametrize(
    ("flag", "options"), [("-O0", ""), ("-Os", ""), ("-O2", "promote=off;refine=off")]
)
def test_opting_out_gives_the_stock_module(flag, options):
    assert FILE.compile(flag, options=options).stdout == FILE.compile(flag, plugin=False).stdout


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffp-contract=on"])
def test_floating_point_flags_change_no_result(flag):
    source = """#include "prelude.h"
KERNEL void k(const float *in, float *out, int n) {
  float values[48], sum = 0;
  for (int i = 0; i < 48; i++) values[i] = in[i * n + TX] * in[i];
  for (int i = 0; i < 48; i++) {
    out[i * n + TX] = i * 0.1f + values[i];
    sum = (sum + values[i] * __builtin_sqrtf(i)) * 0.9f;
  }
  out[TX] = sum;
}
"""
    modules = compile_both(source, "sm_90", flag)
    assert [has_alloca(module, "k") for module in modules] == [True, False]
    launch = Launch("k", [Buffer("f32", 2048), Buffer("f32", 2048), 32], 32)
    assert_same(*(execute(module, launch) for module in modules))
