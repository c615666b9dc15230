"""Valid kernels that a change of layout could break, or could keep from building."""

import re

import pytest
from cases import CASES, compile_both, compile_case, execute_both, list_remarks

from kptools.executor import Buffer, Launch, execute
from kptools.resources import assemble
from kptools.toolchain import llc

each_device = pytest.mark.parametrize("device", ["sm_90", "gfx942"])


def run_both(modules, kernel="k", argument=0, block=32):
    launch = Launch(kernel, [Buffer("f32", 8192), Buffer.zeros("f32", 1024), argument], block)
    return execute_both(modules, launch)


@each_device
def test_a_discarded_load_stays_near_its_array(device):
    before, after = run_both(compile_both("banks_discarded_load.cu", device))
    assert after.cycles < before.cycles / 2


@each_device
def test_an_aligned_scalar_store_stays_whole(device):
    modules = compile_both("banks_scalar_store.cu", device)
    assert "kpasses.layout" in modules[1]
    after = execute(modules[1], Launch("k", [Buffer.zeros("i32", 32), 0], block=128))
    assert after.faults == []
    assert after.values(0) == [0] * 32


@each_device
@pytest.mark.parametrize("variant", [1, 2, 3])
def test_merged_scalar_stores_stay_whole(device, variant):
    _, module = compile_both("banks_merged_scalars.cu", device, f"-DVARIANT={variant}")
    assert "kpasses.layout" in module
    stores = re.findall(r"store (\S+(?: x \S+)?) .*addrspace\(3\)", module)
    assert stores
    assert not {"i32", "i16", "i8"} & set(stores)


def test_assembly_reads_the_array_that_it_names():
    _, after = run_both(compile_both("banks_assembly_names_array.cu", "sm_90"), argument=3)
    assert after.changed_bytes > 0
    assert "inline assembly names it" in list_remarks("banks_assembly_names_array.cu", "sm_90")[0]


@each_device
def test_hidden_accesses_block_layouts_and_overlays(device):
    modules = compile_both(CASES.parent / "hidden_accesses.cu", device)
    for kernel in "absolute_register", "absolute_in_helper", "absolute_pointer":
        before, after = run_both(modules, kernel, argument=3)
        assert (after.cycles, after.lds_bytes) == (before.cycles, before.lds_bytes), kernel
    # These block only the array that they access.
    for kernel in ["named", "named_in_move"] if device == "sm_90" else ["relative_register"]:
        before, after = run_both(modules, kernel, argument=3)
        assert before.cycles / 3 < after.cycles < before.cycles, kernel


def test_joined_arrays_fit_the_limit():
    assemble(compile_case("banks_joined_arrays_at_limit.cu", "sm_90").stdout, 90)
    modules = compile_both("banks_joined_arrays_at_limit.cu", "sm_90")
    for argument in 0, 1:
        before, after = run_both(modules, argument=argument)
        assert after.cycles < before.cycles / 4


@pytest.mark.parametrize(
    "declarations",
    [
        "__shared__ float t[11776], x[1]; __shared__ __attribute__((aligned(1024))) float y[255];",
        "__shared__ float x[1], t[12031]; __shared__ __attribute__((aligned(1024))) float y[256];",
        "__shared__ float x[1], t[12286], y[1];",
    ],
)
def test_a_rewritten_array_adds_no_padding_at_the_limit(declarations):
    source = f"""#include "prelude.h"
    KERNEL void k(const float *in, float *out, int n) {{
      {declarations}
      volatile float *first = x, *second = y;
      if (TX == 0) first[n] = 1, second[n] = 2;
      for (int j = 0; j < 32; j++) t[TX * 32 + j] = in[j * 32 + TX];
      __syncthreads();
      out[TX] = t[TX * 32 + n] + first[0] + second[0];
    }}"""
    sizes = []
    for plugin in False, True:
        _, log = assemble(compile_case(source, "sm_90", plugin=plugin).stdout, 90)
        sizes.append(int(re.search(r"(\d+) bytes smem", log)[1]))
    assert sizes[1] <= sizes[0] <= 49152
    before, after = run_both(compile_both(source, "sm_90"))
    assert after.cycles < before.cycles / 4


@pytest.mark.parametrize("array_count", [8, 64])
def test_clones_for_many_arrays_are_bounded(array_count):
    arguments = ("banks_many_arrays_through_calls.cu", "sm_90", f"-DN={array_count}")
    stock, processed = (compile_case(*arguments, plugin=plugin).stdout for plugin in (False, True))
    assert len(processed) <= 3 * len(stock)
    assert any("exceed the limit of 256 clones" in remark for remark in list_remarks(*arguments))
    before, after = run_both(compile_both(*arguments))
    assert after.cycles < before.cycles


@each_device
def test_many_variable_offsets_do_not_share_one_pointer(device):
    modules = compile_both("banks_many_variable_indices.cu", device, "-DN=512")
    assert len(re.findall(r"getelementptr i8, ptr addrspace\(3\) @\w+, i32 %", modules[1])) < 400
    before, after = run_both(modules, argument=5, block=64)
    assert after.cycles < before.cycles / 8
    assert llc(modules[1], f"-mcpu={device}", "-o", "-").stderr == ""
