"""scripts/bench_sass.py, on kernels whose machine code is known for each compiler."""

import json
import sys

import pytest

from kptools.toolchain import FIRST_LLVM_WITH_CUDA_13, ROOT, llvm_major, run

# `STOCK` selects worse code for both of clang's builds, which the plugin cannot improve.
SOURCE = """
#include "cuda_subset.h"
#ifdef __NVCC__
#define STOCK 0
#else
#define STOCK 1
#endif
KERNEL void same(float *data) { data[TX] = data[TX + 32]; }
KERNEL void local_array(float *data, int n) {
#if STOCK
  float values[256];
  for (int i = 0; i < n; i++) values[i] = data[i];
  data[TX] = values[TX];
#endif
}
KERNEL void generic_pointer(float **data) {
#if STOCK
  asm volatile("st.f32 [%0], 0f00000000;" ::"l"(data[TX]));
#endif
}
KERNEL void narrow_global(float4 *data, float4 value) {
  if (STOCK) ((volatile float *)data)[TX] = value.x;
  else data[TX] = value;
}
KERNEL void column(float *data) {
  __shared__ float tile[32][32];
  tile[TY][TX] = data[TY * 32 + TX];
  __syncthreads();
  data[TY * 32 + TX] = tile[TX][TY];
}
"""


def run_benchmark(*arguments):
    return run(sys.executable, ROOT / "scripts/bench_sass.py", *arguments, check=False)


@pytest.mark.skipif(llvm_major() < FIRST_LLVM_WITH_CUDA_13, reason="needs CUDA 13")
def test_each_kernel_is_classified(tmp_path):
    (tmp_path / "kernels.cu").write_text(SOURCE)
    entry = {"name": "case", "path": "kernels.cu", "clang_flags": ["-nocudainc", "-nocudalib"]}
    (tmp_path / "list.json").write_text(json.dumps([entry]))
    done = run_benchmark(
        *["--list", tmp_path / "list.json", f"--flags=-I{ROOT}/examples/kernels"],
        *["--cache", tmp_path / "cache", "--json", tmp_path / "kernels.json"],
    )
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("case:")] == [
        "case: column [changed]",
        "case: generic_pointer [gap:generic]",
        "case: local_array [gap:local]",
        "case: narrow_global [gap:global]",
    ]
    kernels = {each["name"]: each for each in json.loads((tmp_path / "kernels.json").read_bytes())}
    builds = ("nvcc", "stock", "plugin")
    assert [kernels["narrow_global"][build]["global_width"] for build in builds] == [16, 4, 4]
    assert [kernels["same"][build]["resident_blocks"] for build in builds] == [8, 8, 8]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ('[{"name": "a"}]', "is not a list of sources"),
        ('[{"name": "a", "path": "missing.cu"}]', "missing.cu is not a file"),
        ("[]", "no source is selected"),
    ],
)
def test_a_bad_list_is_an_error(contents, message, tmp_path):
    (tmp_path / "list.json").write_text(contents)
    done = run_benchmark("--list", tmp_path / "list.json")
    assert done.returncode == 2
    assert message in done.stderr
