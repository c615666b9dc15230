"""Sources for nvcc, with the real CUDA headers: kpasses_nvcc.h, and what `kpasses check` adds."""

import re
from pathlib import Path

import pytest
from checker import (
    NO_TOOLKIT,
    generate_kernel,
    get_report,
    get_statuses,
    write_database,
    write_source,
)

from kptools.toolchain import (
    FIRST_LLVM_WITH_CUDA_13,
    clang,
    cuda_tool,
    get_cuda_header_flags,
    llvm_major,
    run,
)

NVCC_ONLY_SOURCE = """
__global__ void builtins(float *f, float4 *v, char *c, short *s, double *d, int *i) {
  __stcs(f, __ldca(f + 1) + __ldlu(f + 2));
  __stcg(v, __ldca(v + 1));
  __stwb(c, __ldca(c + 1));
  __stcs(s, __ldca(s + 1));
  __stcs(d, __ldlu(d + 1));
  int old = __nv_atomic_fetch_add(i, 1, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
  __nv_atomic_store_n(i + 1, old, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_BLOCK);
  f[5] = __shfl_down(f[4], 1);
}
int main() {
  float nan = nanf("");
  return !(min(-1, 2u) == 2 && max(-1, 2) == 2 && max(1.0f, 2.5) == 2.5 && min(nan, 1.0f) == 1 &&
           max(1.0f, nan) == 1 && min(size_t(3), size_t(4)) == 3 && isnan(nan) && !isfinite(nan));
}
"""

# Clang rejects each of the three __shared__ declarations.
CONSTRUCTOR_SOURCE = """#include <vector>
struct Sum { float value; __device__ Sum() : value(0) {} };
template <int N> __global__ void sums(float *data, int stride) {
  static __shared__ Sum first, tile[N][32];
  __shared__ alignas(16) Sum
      row[N];
  tile[threadIdx.y][threadIdx.x].value = data[threadIdx.x];
  row[threadIdx.x].value = first.value = data[0];
  __syncthreads();
  data[threadIdx.x] = tile[0][threadIdx.x * stride].value + row[threadIdx.y].value + first.value;
}
void launch(float *data, int count) { sums<32><<<max(count, 1), dim3(32, 8)>>>(data, 32); }
"""

LENIENT_SYNTAX = r"""
#define STORE(pointer, value) asm("st.global.u32 [%1], %0;" : : "r"(value) \
                                  "l"(pointer))
struct Pair {
  using Type = int;
  template <int N> __attribute__((device)) int get() { return N; }
};
template <class T> __global__ void lenient(int *data, T pair) {
  T::Type lane, warp;
  asm("mov.u32 %0, %laneid; mov.u32 %1, %warpid;" : "=r"(lane), "=r"(warp));
  STORE(data, pair.get<1>() + lane + warp);
}
template __global__ void lenient(int *, Pair);
"""


def test_syntax_that_only_nvcc_accepts_is_checked(tmp_path):
    source = write_source(tmp_path / "k.cu", LENIENT_SYNTAX, generate_kernel())
    assert get_statuses(source, "--", NO_TOOLKIT, "-std=c++17") == {"columns": "conflict"}


@pytest.mark.skipif(llvm_major() < FIRST_LLVM_WITH_CUDA_13, reason="needs CUDA 13's headers")
def test_the_header_gives_clang_the_builtins_of_nvcc(tmp_path):
    source, ptx, program = tmp_path / "k.cu", tmp_path / "k.ptx", tmp_path / "program"
    source.write_text(NVCC_ONLY_SOURCE)
    flags = [*get_cuda_header_flags(), "-O2", "-include", "kpasses_nvcc.h", source]
    clang(*flags, "-S", "-o", ptx, plugin=True)
    run(cuda_tool("ptxas"), "-arch=sm_90", ptx, "-o", tmp_path / "k.cubin")
    assert re.findall(r"\bst\.global\.(\w\w\.\S+)", ptx.read_text()) == [
        "cs.u32", "cg.v4.u32", "wb.u8", "cs.u16", "cs.v2.u32",
    ]  # fmt: skip
    assert re.search(r"atom\.\S*add.*membar\.cta.*shfl\.sync\.down", ptx.read_text(), re.DOTALL)

    clang(*flags, "--cuda-host-only", "-c", "-o", f"{program}.o", plugin=False)
    libraries = [cuda_tool("nvcc").parents[1] / "lib/libcudart_static.a", "-ldl", "-lrt"]
    run("c++", f"{program}.o", *libraries, "-pthread", "-o", program)
    assert run(program, check=False).returncode == 0


def test_shared_objects_with_constructors_are_analysed_with_their_launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text(CONSTRUCTOR_SOURCE)
    Path("host.cu").write_text("#include <vector>\nstd::vector<int> values;\n")
    nvcc = cuda_tool("nvcc")
    write_database(*({"file": f, "command": f"{nvcc} -c {f}"} for f in ("k.cu", "host.cu")))
    report = get_report()
    assert (report["unchecked"], report["checked_file_count"]) == ([], 2)
    findings = {finding["array"]: finding["worst"] for finding in report["findings"]}
    assert (findings["tile"]["verdict"], findings["row"]["verdict"]) == ("conflict", "no_conflict")
    assert (findings["tile"]["bytes"], findings["tile"]["location"]["line"]) == (4096, 4)
    assumptions = findings["tile"]["assumptions"]
    assert (assumptions["block"], assumptions["block_origin"]) == ([32, 8, 1], "launch")
    assert assumptions["arguments"] == [{"name": "stride", "value": 32, "origin": "launch"}]
    assert Path("k.cu").read_text() == CONSTRUCTOR_SOURCE
