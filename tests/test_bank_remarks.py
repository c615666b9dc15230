"""What remarks and manifests say of bank conflicts is true of the device and the machine code."""

import re

import pytest
from cases import CASES, REMARKS, compile_both, compile_case, list_remarks, list_variables

from kptools.examples import merge_accesses
from kptools.executor import Buffer, Launch, assert_same, execute
from kptools.toolchain import clang


def build_kernel(declaration, body):
    return f"""#include "cuda_subset.h"
    typedef float Quad __attribute__((ext_vector_type(4)));
    KERNEL __attribute__((annotate("kpasses.group_size", 32, 1, 1)))
    void k(const float *in, float *out, int n) {{ {declaration}; {body}; }}"""


def test_tile_loads_are_not_called_free_of_conflicts():
    ldmatrix, wmma = list_remarks("remark_tile_loads.cu", "cuda")
    assert "-> 1.0" in ldmatrix
    assert "padded by 16 bytes every 128" in wmma
    variables = list_variables("remark_tile_loads.cu", "cuda")
    assert [variable["conflict_factor"] for variable in variables] == [1.0, 1.0]


def test_an_openmp_tile_is_not_called_free_of_conflicts():
    flags = "-O3 -fopenmp --offload-arch=gfx942 -nogpulib --offload-device-only -S -emit-llvm -o -"
    remarks = clang(*flags.split(), *REMARKS, CASES / "remark_openmp_tile.c", plugin=True).stderr
    assert "no bank conflict" not in remarks
    assert "not analysed" in remarks


def test_an_access_that_no_sampled_warp_runs_is_not_analysed():
    source = """#include "prelude.h"
    KERNEL __attribute__((annotate("kpasses.group_size", 256, 1, 1))) void k(float *out, int n) {
      __shared__ float t[1024];
      for (int j = TX; j < 1024; j += 256) t[j] = j;
      __syncthreads();
      if (TX / 32 == 2) out[TX] = t[TX % 32 * 32];
    }"""
    [remark] = list_remarks(source, "sm_90")
    assert "no bank conflict" not in remark


def test_padding_keeps_asynchronous_copies_aligned():
    [remark] = list_remarks("remark_advice_alignment.cu", "cuda")
    assert "conflict factor 16.5 -> 1.0" in remark
    assert not re.search(r"padded by (4|8) bytes", remark)


@pytest.mark.parametrize(
    "access",
    [
        "*(Quad *)&t[TX * 32] = *(const Quad *)in",
        "__builtin_memcpy(&t[TX * 32], in + TX * 4, 16)",
        "if (TX == 40) *(Quad *)&t[n * 4] = 0; if (n > 99) *(Quad *)&t[n * 4] = 1",
    ],
)
def test_suggested_padding_keeps_vectors_aligned(access):
    body = (
        f"{access}; __syncthreads(); for (int j = 0; j < 32; j++) out[j * 32 + TX] = t[TX * 32 + j]"
    )
    [remark] = list_remarks(build_kernel("extern __shared__ float t[]", body), "sm_90", "-fgpu-rdc")
    assert "a row pitch of 36 in place of 32, so that 4-byte element" in remark


def test_wide_copies_have_no_conflict():
    remarks = list_remarks("remark_wide_copy.cu", "cuda")
    assert len(remarks) == 2
    assert not any("conflict factor" in remark for remark in remarks)
    factors = [v["source_conflict_factor"] for v in list_variables("remark_wide_copy.cu", "cuda")]
    assert factors == [1, 1]


@pytest.mark.parametrize("device", ["sm_90", "gfx942"])
def test_fields_that_the_back_end_merges_have_no_conflict(device):
    declaration = "struct alignas(16) Item { float x, y, z, w; }; extern __shared__ Item t[]"
    body = """t[TX] = {in[0], in[1], in[2], in[3]}; __syncthreads();
    Item item = t[31 - TX]; out[TX] = item.x * item.y + item.z * item.w"""
    [remark] = list_remarks(build_kernel(declaration, body), device)
    assert "no bank conflict was found" in remark
    assert remark.endswith(f"({device}) [-Rpass-analysis=kp-lds-banks]")


def test_a_remark_points_at_the_users_line():
    [remark] = list_remarks("remark_user_line.cu", "cuda")
    assert remark.startswith(f"{CASES}/remark_user_line.cu:7:")
    assert "(sm_90)" in remark


@pytest.mark.parametrize("inlining", ["always_inline", "noinline"])
def test_a_remark_does_not_point_into_a_vendor_header(inlining, tmp_path):
    (tmp_path / "vendor.h").write_text(
        f"__device__ __attribute__(({inlining})) inline float load(float *p) {{ return *p; }}"
    )
    body = "t[TX] = n; __syncthreads(); out[TX] = load(t + TX * 32)"
    source = '#include "prelude.h"\n#include <vendor.h>\n' + build_kernel(
        "__shared__ float t[1024]", body
    )
    [remark] = list_remarks(source, "sm_90", f"-isystem{tmp_path}")
    assert remark.startswith("<stdin>:")


def test_missed_remarks_leave_out_arrays_with_nothing_to_do():
    body = "t[TX] = in[TX]; __syncthreads(); out[TX] = t[31 - TX]"
    source = build_kernel("__shared__ float t[64]", body)
    assert compile_case(source, "sm_90", "-Rpass-missed=kp-").stderr == ""


@pytest.mark.parametrize("device", ["gfx950", "gfx1100"])
def test_amd_read_phases(device):
    def get_factors(pitch, options=""):
        arguments = ("device_amd_read_phases.cu", device, f"-DPITCH={pitch}")
        [variable] = list_variables(*arguments, options=options)
        return variable["source_conflict_factor"], variable["conflict_factor"]

    assert get_factors(18) == (1, 1)
    # The reads, which are half of the phases, are 2-way.
    assert get_factors(17, "banks=off") == (1.5, 1.5)
    assert get_factors(16)[1] == 1
    launch = Launch("k", [Buffer.zeros("f32", 256), Buffer("f32", 1024)], block=64)
    modules = compile_both("device_amd_read_phases.cu", device)
    before, after = (execute(merge_accesses(module), launch) for module in modules)
    assert_same(before, after)
    assert before.cycles > after.cycles == after.ideal_cycles


def test_a_gfx950_layout_suits_both_models():
    launch = Launch("k", [Buffer.zeros("f32", 1024), Buffer("f32", 1024)], block=[32, 8])
    before, after = (execute(m, launch) for m in compile_both("device_gfx950_words.cu", "gfx950"))
    assert_same(before, after)
    assert before.cycles > after.cycles == after.ideal_cycles


def test_paired_lanes_share_a_phase_on_nvidia():
    [variable] = list_variables("device_wide_broadcast.cu", "sm_90")
    assert variable["source_conflict_factor"] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("device", ["sm_90", "gfx1100"])
def test_atomics_on_one_word_are_serialised(device):
    body = "out[TX] = atomicAdd(&t[TX / 8], 1u)"
    source = build_kernel("__shared__ unsigned t[64]", body)
    [remark] = list_remarks(source, device)
    assert "(conflict factor 8.0): atomics on one word are serialised" in remark
