"""The executor runs lowered modules, with their absolute addresses and tables."""

import pytest
from executor_cases import OUT, compile_cuda, create_kernel_ir, get_fault_kinds

from kptools.executor import Launch, assert_same, execute
from kptools.toolchain import run, tool


def test_stock_lowering_keeps_results():
    source = """
    __shared__ int common[64], rare[64];
    extern __shared__ int sized[];
    __device__ __attribute__((noinline)) int both(int t) { return common[t] + sized[t]; }
    __device__ __attribute__((noinline)) int twice(int t) { return 2 * rare[t]; }
    __device__ __attribute__((noinline)) int thrice(int t) { return 3 * rare[t]; }
    KERNEL void k(int *out) {
      __shared__ short own[64];
      common[TX] = TX, rare[TX] = 100, sized[TX] = 1000, own[TX] = 10000;
      __syncthreads();
      int (*volatile scaled)(int) = TX % 2 ? thrice : twice;
      out[TX] = both(63 - TX) + scaled(63 - TX) + own[TX ^ 1];
    }
    KERNEL void other(int *out) { out[0] = both(TX) + twice(TX); }"""
    # LLVM 19's lowering does not always remove this attribute where it makes it false.
    module = compile_cuda(source, "gfx942").replace('"amdgpu-no-lds-kernel-id"', "")
    launch = Launch("k", [OUT], 64, dynamic_bytes=256)
    before = execute(module, launch)
    assert before.values(0)[:2] == [11263, 11362]
    for strategy in ("module", "table", "hybrid"):
        flags = ["-passes=amdgpu-lower-module-lds", f"-amdgpu-lower-module-lds-strategy={strategy}"]
        lowered = run(tool("opt"), "-S", *flags, stdin=module).stdout
        assert_same(before, execute(lowered, launch))
    assert execute(lowered, Launch("k", [OUT], 64, dynamic_bytes=252)).fault_kinds == {"bounds"}


@pytest.mark.parametrize(
    "address",
    [
        "@absolute",
        "getelementptr (i8, ptr addrspace(3) @llvm.amdgcn.module.lds, i32 16)",
        "inttoptr (i32 16 to ptr addrspace(3))",
    ],
)
def test_absolute_addresses_overlap_and_end_with_the_frame(address):
    top = """@absolute = addrspace(3) global i32 poison, !absolute_symbol !{i32 16, i32 17}
      @alias = addrspace(3) global i32 poison, !absolute_symbol !{i32 16, i32 17}
      @llvm.amdgcn.module.lds = addrspace(3) global i8 poison, !absolute_symbol !{i32 0, i32 1}"""
    body = f"""store i32 7, ptr addrspace(3) {address}
      %v = load i32, ptr addrspace(3) @alias
      store i32 %v, ptr addrspace(1) %slot"""
    result = execute(create_kernel_ir(body, top, '"amdgpu-lds-size"="20"'), Launch("k", [OUT]))
    assert (result.faults, result.values(0)[0], result.lds_bytes) == ([], 7, 20)
    assert get_fault_kinds(body, top=top, attributes='"amdgpu-lds-size"="19"') == {"bounds"}
