"""Where padding cannot serve WMMA, `mma.sync` and per-lane accesses replace it."""

import itertools
import re
from collections import Counter

import pytest
from cases import compile_both, compile_case, list_remarks

from kptools.executor import Buffer, Launch, assert_same, execute_all
from kptools.sass import disassemble, parse_instructions
from kptools.toolchain import cuda_tool, opt, run

FEATURE = "--cuda-feature=+ptx80"
# `tiles` is two operands and a result, each of 32 rows of 128 bytes.
KERNEL = """KERNEL void __launch_bounds__(32) {name}(const int *in, int *out, int pitch) {{
  extern __shared__ __attribute__((aligned(128))) int tiles[];
  int a[8], b[8];
  {sum_type} c[8], *result = ({sum_type} *)(tiles + 2048);
  _Pragma("unroll 8") for (int i = TX; i < 3072; i += 32) tiles[i] = in[i] & {mask};
  __syncthreads();
  _Pragma("unroll 1") for (int step = 0; step < 8; step++) {{
    {prefix}_ld_a(a, {a}, {stride}, {a_order});
    {prefix}_ld_b(b, {b}, {stride}, {b_order});
    {load_sum}(c, result, {sum_stride}, {sum_order});
    {multiply}(c, a, b, c, 2 * {a_order} + {b_order}{saturation});
    {store_sum}(result, c, {sum_stride}, {sum_order});
    __syncthreads();
  }}
  {store_sum}(({sum_type} *)out + 1024, c, 2 * pitch, {sum_order});
  for (int i = TX; i < 1024; i += 32) out[i] = tiles[2048 + i];
}}
"""
SHAPES = ["m16n16k16", "m32n8k16", "m8n32k16"]
# The builtins' prefix, the accumulator's and the product's suffix, and the element's bytes.
TYPES = {
    "f16": ("__hmma_{}", "__hmma_{}_X_c_f32", "_mma_f32f32", 2),
    "f16_sums": ("__hmma_{}", "__hmma_{}_X_c_f16", "_mma_f16f16", 2),
    "bf16": ("__mma_bf16_{}", "__hmma_{}_X_c_f32", "_mma_f32", 2),
    "s8": ("__imma_{}", "__imma_{}_X_c", "_mma_s8", 1),
    "tf32": ("__mma_tf32_{}", "__mma_tf32_{}_X_c", "_mma_f32", 4),
}


def build_kernel(name, element="f16", shape=SHAPES[0], orders=(0, 1, 0), **overrides):
    prefix, sums, multiply, element_bytes = TYPES[element]
    prefix, sums = prefix.format(shape), sums.format(shape)
    parts = {
        "name": name,
        "prefix": prefix,
        "a": "tiles",
        "b": "tiles + 1024",
        "mask": "0x2fff2fff",
        "stride": 128 // element_bytes,
        "sum_type": "int" if element in ("f16_sums", "s8") else "float",
        "sum_stride": 64 if element == "f16_sums" else 32,
        "load_sum": sums.replace("X", "ld"),
        "store_sum": sums.replace("X", "st"),
        "multiply": prefix + multiply,
        "saturation": ", 0",
        **dict(zip(("a_order", "b_order", "sum_order"), orders, strict=True)),
    }
    if element == "s8":
        parts |= {"store_sum": parts["store_sum"] + "_i32", "saturation": f", {orders[2]}"}
    elif element == "tf32":
        parts["store_sum"] = "__mma_m16n16k8_st_c_f32"
    text = KERNEL.format(**parts | overrides)
    return re.sub(r"_ld_[ab]\b", r"\g<0>_s8", text) if element == "s8" else text


def build_source(*kernels):
    return '#include "prelude.h"\n' + "".join(kernels)


def run_both(source, names, pitch=32):
    buffers = [Buffer("u32", 4096, high=1 << 32), Buffer.zeros("u32", 4096), pitch]
    launches = [Launch(name, buffers, 32, dynamic_bytes=12288) for name in names]
    modules = compile_both(source, "sm_90", FEATURE)
    results = list(zip(*(execute_all(module, launches) for module in modules), strict=True))
    for before, after in results:
        assert_same(before, after)
    return modules[1], results


def build_variants(element, all_orders):
    shapes = ["m16n16k8"] if element == "tf32" else SHAPES
    return {
        f"{element}_{shape}_{index}": build_kernel(
            f"{element}_{shape}_{index}", element, shape, orders
        )
        for shape, (index, orders) in itertools.product(shapes, enumerate(all_orders))
    }


@pytest.mark.parametrize("element", TYPES)
def test_every_shape_and_order_keeps_its_results_in_dynamic_memory(element):
    kernels = build_variants(element, [(0, 1, 0), (1, 0, 1)])
    module, results = run_both(build_source(*kernels.values()), kernels)
    assert not re.search(r"call .*wmma", module)
    for before, after in results:
        assert after.cycles <= 0.6 * before.cycles, after.launch.kernel


def test_ptxas_selects_the_same_products(tmp_path):
    device = "sm_90"
    variants = (build_variants(element, [(0, 1, 0)]).values() for element in TYPES)
    source = build_source(*(list(kernels)[-1] for kernels in variants))

    def count_products(plugin):
        ptx, cubin = tmp_path / "kernels.ptx", tmp_path / "kernels.cubin"
        ptx.write_text(compile_case(source, device, FEATURE, plugin=plugin).stdout)
        assert ("wmma." in ptx.read_text()) != plugin
        run(cuda_tool("ptxas"), f"-arch={device}", ptx, "-o", cubin)
        return {
            name: Counter(
                opcode + operands.split()[0]
                for _, opcode, operands in parse_instructions(listing)
                if opcode.endswith("MMA")
            )
            for name, listing in disassemble(cubin.read_bytes()).items()
        }

    expected = count_products(False)
    assert all(expected.values())
    assert count_products(True) == expected


@pytest.mark.parametrize("pitch", [16, 32, 40, 64])
def test_a_run_time_stride_gets_a_run_time_swizzle(pitch):
    _, [(before, after)] = run_both(build_source(build_kernel("k", stride="pitch")), ["k"], pitch)
    assert after.cycles <= (0.6 if pitch == 64 else 1) * before.cycles


def test_transposed_bytes_conflict_as_single_loads():
    source = build_source(build_kernel("k", "s8", orders=(1, 0, 0), stride=80, sum_stride=40))
    _, [(before, after)] = run_both(source, ["k"])
    assert after.cycles == after.ideal_cycles == before.ideal_cycles < before.cycles


def test_an_operand_may_be_in_global_memory():
    source = build_source(build_kernel("k", "s8", b="in"))
    _, [(before, after)] = run_both(source, ["k"])
    assert after.cycles <= 0.6 * before.cycles


LOOP = """KERNEL void __launch_bounds__(32) k(int *out, int n) {{
  extern __shared__ __attribute__((aligned(128))) int tiles[];
  int r[8];
  _Pragma("unroll 1") for (int i = 0; i < 64; i++) {{ {}; __syncthreads(); }}
}}
"""
SUNK_LOAD = "__hmma_m16n16k16_ld_a(r, tiles + i % 4 * 8, 64, 0); if (TX < n) out[TX] = r[0] ^ r[3]"
SMALL_COPY = "__imma_m8n8k32_ld_c(r, tiles + 512, 32, 0); __imma_m8n8k32_st_c_i32(tiles, r, 32, 0)"
KEPT = {
    "load_that_only_some_lanes_use": ("sm_90", LOOP.format(SUNK_LOAD)),
    "accumulator_of_8_rows": ("sm_90", LOOP.format(SMALL_COPY)),
    "no_mma_on_the_device": ("sm_75", build_kernel("k")),
    "no_conflict": ("sm_90", build_kernel("k", stride=72, sum_stride=40)),
    "stride_of_4_bytes": ("sm_90", build_kernel("k", stride=66)),
    "transposed_global_operand": ("sm_90", build_kernel("k", orders=(0, 0, 0), b="in")),
    "wmma_in_assembly": ("sm_90", build_kernel("k", a='(({ asm volatile("// wmma."); tiles; }))')),
    # The lowering is tried, and reverted because the buffer cannot be rewritten.
    "address_escapes": ("sm_90", build_kernel("k", a="(*(int **)(out + 2048) = tiles)")),
}


@pytest.mark.parametrize("name", KEPT)
def test_wmma_stays_unless_all_of_it_can_be_replaced_with_a_gain(name):
    device, kernel = KEPT[name]
    module = compile_case(build_source(kernel), device, FEATURE, "-emit-llvm", plugin=False).stdout
    assert opt("kp-lds-banks", module).stdout == opt("verify", module).stdout


def test_debug_information_stays_valid_and_a_second_run_changes_nothing():
    module = compile_case(
        build_source(build_kernel("k")), "sm_90", FEATURE, "-g", "-emit-llvm"
    ).stdout
    assert "llvm.nvvm.mma" in module
    assert opt("kp-lds-banks", module).stdout == opt("verify", module).stdout


def test_a_remark_names_the_replacement():
    remarks = list_remarks(build_source(build_kernel("k")), "sm_90", FEATURE)
    assert "WMMA in 'k' is replaced by mma.sync" in remarks[0]
    assert "swizzled in place" in remarks[1]
