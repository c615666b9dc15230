"""Swizzles of OpenCL's `local` pointer arguments, on AMDGPU."""

import json
import re
from functools import cache

import pytest
from cases import CASES

from kptools.executor import Buffer, Launch, Local, assert_same, execute_all
from kptools.toolchain import clang, opt

SOURCE = CASES.parent / "local_arguments.cl"
FLAGS = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-O3"]


@cache
def compile_source(*flags, plugin=True, options=""):
    return clang(*FLAGS, *flags, "-S", "-o", "-", SOURCE, plugin=plugin, options=options).stdout


def build_launch(kernel, pitch, float_count):
    tile = Local(4 * float_count)
    tiles = [tile, Local(4 * 2051)] if kernel == "two_tiles" else [Local(67), tile, Local(64)]
    buffers = [Buffer("f32", 16384), Buffer.zeros("f32", 64)]
    return Launch(kernel, [*buffers, pitch, float_count, *tiles], block=64)


def run_launches(launches):
    modules = (compile_source("-emit-llvm", plugin=plugin) for plugin in (False, True))
    return zip(*(execute_all(module, launches) for module in modules), strict=True)


@pytest.mark.parametrize("kernel", ["any_pitch", "fixed_pitch", "through_call", "two_tiles"])
def test_every_pitch_and_size_keeps_its_results(kernel):
    pitches = [32] if kernel == "fixed_pitch" else [1, 8, 32, 33, 64, 96, 128]
    cases = [(pitch, 64 * pitch + extra) for pitch in pitches for extra in (0, 1, 13, 31)]
    results = run_launches([build_launch(kernel, *case) for case in cases])
    for (pitch, _), (before, after) in zip(cases, results, strict=True):
        assert_same(before, after)
        assert after.cycles <= before.cycles, pitch
        if pitch in (32, 64, 128):
            assert after.cycles <= before.cycles / 8, pitch


def test_the_back_end_provides_the_dispatch_packet():
    assert compile_source().count(".amdhsa_user_sgpr_dispatch_ptr 1") == 4


def test_the_last_argument_after_static_arrays_keeps_its_layout():
    remarks = clang(*FLAGS, "-Rpass-missed=kp-lds-banks", "-S", "-o", "-", SOURCE, plugin=True)
    assert re.search(r"argument 3 in 'last_argument' keeps .*runtimes differ", remarks.stderr)


def test_a_second_run_changes_nothing():
    once = opt("kp-lds-banks", compile_source("-emit-llvm", plugin=False)).stdout
    assert "kpasses.layout" in once
    assert opt("kp-lds-banks", once).stdout == opt("verify", once).stdout


def test_the_manifest_gives_the_layout(tmp_path):
    compile_source(options=f"out={tmp_path}/manifest.json")
    kernels = json.loads((tmp_path / "manifest.json").read_text())["kernels"]
    [variables] = [
        kernel["lds"]["variables"] for kernel in kernels if kernel["name"] == "two_tiles"
    ]
    assert ["swizzled" in variable["layout"] for variable in variables] == [True, True]
