"""The executor computes the right values."""

import pytest
from executor_cases import OPENCL_TARGETS, OUT, compile_cuda, compile_opencl
from releases import needs_opencl_for

from kptools.executor import Buffer, Launch, Local, execute
from kptools.toolchain import ToolError, clang, run


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("target", OPENCL_TARGETS)
def test_opencl(target, level):
    needs_opencl_for(target)
    source = """
    #pragma OPENCL EXTENSION cl_khr_fp16 : enable
    typedef struct { local int *counter; char tag; } View;
    __attribute__((noinline)) int bump(View view) { return atomic_add(view.counter, view.tag); }
    __attribute__((noinline)) int fibonacci(int n) {
      return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
    }
    kernel void k(global const float *in, global int *out, local float *scratch, float scale) {
      local int counter;
      local half halves[8];
      int t = get_local_id(0), size = get_local_size(0);
      if (t == 0) counter = 0;
      vstore4(vload4(get_global_id(0), in) * scale, t, scratch);
      vstore_half(t + 0.5f, t, halves);
      barrier(CLK_LOCAL_MEM_FENCE);
      bump((View){&counter, 2});
      barrier(CLK_LOCAL_MEM_FENCE);
      float4 v = vload4(size - 1 - t, scratch);
      int digits = as_uchar4(0x04030201)[t % 4] + max((uint)-t, 9u) % 10 + min(-t, 0);
      out[get_global_id(0)] = (int)(sqrt(v.x * v.x) + v.w) + 1000 * counter + fibonacci(t) +
                              digits + convert_int_rtp(vload_half(size - 1 - t, halves));
    }"""
    arguments = [Buffer.of("f32", range(52)), Buffer.zeros("i32", 13), Local(128), 2.0]
    result = execute(
        compile_opencl(source, target, level), Launch("k", arguments, block=8, items=13)
    )
    expected = []
    for first, size in ((0, 8), (8, 5)):
        for t in range(size):
            mirror, largest = first + size - 1 - t, (-t) % 2**32 if t else 9
            digits = t % 4 + 1 + largest % 10 - t
            fibonacci = [0, 1, 1, 2, 3, 5, 8, 13][t]
            expected.append(16 * mirror + 6 + 2000 * size + fibonacci + digits + size - t)
    assert (result.faults, result.values(1)) == ([], expected)


ARITHMETIC = """
typedef unsigned U;
typedef U U4 __attribute__((ext_vector_type(4)));
DEVICE U mix(U a) {
  U b = a * 2654435761u, r = 0;
  int s = (int)b;
  long long wide = (long long)s * (int)(b >> 3);
  U4 v = (U4){a, b, a ^ b, ~b};
  U parts[] = {
    (U)(s / 77), (U)(s % 13), b / 1000, b % 97, (U)(s >> 7), b << (a & 31), (U)(wide >> 29),
    (U)(((unsigned __int128)wide * (unsigned long long)wide) >> 70), (U)(signed char)b,
    (U)__builtin_popcount(b), (U)__builtin_clz(b | 1), (U)__builtin_ctz(b | 1u << 31),
    __builtin_bswap32(b), __builtin_bitreverse32(b), __builtin_rotateleft32(b, a),
    __builtin_elementwise_add_sat(b, b), (U)__builtin_elementwise_sub_sat(s, 2000000000),
    (U)__builtin_mul_overflow(s, 2, &s), (U)(s < 5), (U)(int)((float)s / 3.0f),
    (U)((double)b * 0.37), (U)((float)s > 1e9f), __builtin_reduce_xor(v.wzyx * v >> 3), v[a & 3],
    __builtin_bit_cast(U, -(float)b), (U)__builtin_abs(s >> 1),
  };
  for (U part : parts) r = r * 31 + part;
  switch (b % 5) { case 0: return r + 1; case 3: return r ^ a; case 4: r /= 3; }
  return r;
}"""


@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_arithmetic_agrees_with_the_host(level, tmp_path):
    main = 'int main() { for (U a = 0; a < 64; a++) __builtin_printf("%u ", mix(a)); }'
    host = ["-x", "c++", "-DDEVICE=", "-", "-o", tmp_path / "host"]
    clang(*host, stdin=ARITHMETIC + main, plugin=False)
    kernel = "KERNEL void k(U *out) { out[TX] = mix(TX); }"
    module = compile_cuda(ARITHMETIC + kernel, "gfx942", "-DDEVICE=__device__", level)
    result = execute(module, Launch("k", [Buffer.zeros("u32", 64)], 64))
    assert result.values(0) == [int(word) for word in run(tmp_path / "host").stdout.split()]


@pytest.mark.parametrize("version", [4, 5])
def test_group_size_fields(version):
    source = """KERNEL void k(int *out) {
      if (TX + TY == 0)
        out[0] = __builtin_amdgcn_workgroup_size_x() * 100 + __builtin_amdgcn_workgroup_size_y(),
        out[1] = __builtin_amdgcn_grid_size_x();
    }"""
    module = compile_cuda(source, "gfx942", f"-mcode-object-version={version}")
    result = execute(module, Launch("k", [OUT], block=(8, 4), grid=3))
    assert result.values(0)[:2] == [804, 24]


def test_reading_one_lane():
    source = "KERNEL void k(int *out) { out[TX] = __builtin_amdgcn_readlane(10 * TX, 5); }"
    assert (
        execute(compile_cuda(source, "gfx942"), Launch("k", [OUT], 64)).values(0)[:64] == [50] * 64
    )


def test_shuffles_and_warp_barriers():
    source = """KERNEL void k(int *out) {
      __shared__ int s[64];
      s[TX] = __nvvm_shfl_sync_down_i32(-1, TX, 1, 31);
      SYNC;
      out[TX] = s[TX ^ PARTNER];
    }"""

    def run_with(sync, partner):
        module = compile_cuda(source, "sm_90", f"-DSYNC={sync}", f"-DPARTNER={partner}")
        return execute(module, Launch("k", [OUT], 64))

    sound = run_with("__nvvm_bar_warp_sync(-1)", 1)
    assert (sound.faults, sound.values(0)[28:34]) == ([], [30, 29, 31, 31, 34, 33])
    assert run_with("", 1).fault_kinds == {"race"}
    assert run_with("__nvvm_bar_warp_sync(-1)", 32).fault_kinds == {"race"}


def run_assembly(device, statement):
    """Run `statement`, which sets `value`, between barriers on `tile[i] == i`."""
    source = f"""__shared__ __attribute__((aligned(16))) int tile[64];
    KERNEL void k(int *out) {{
      tile[TX] = TX;
      __syncthreads();
      auto pointer = (__attribute__((address_space(3))) int *)&tile[TX];
      unsigned address = (unsigned long)pointer;
      int value = 0, other;
      asm volatile({statement} : "memory");
      __syncthreads();
      out[TX] = value + 100 * tile[TX];
    }}"""
    return execute(compile_cuda(source, device), Launch("k", [OUT], 4))


@pytest.mark.parametrize(
    ("device", "statement", "expected"),
    [
        ("sm_90", '"ld.shared.u32 %0, [tile+8];" : "=r"(value) :', 102),
        ("sm_90", '"ld.shared.u32 %0, [1036];" : "=r"(value) :', 103),
        ("sm_90", '"ld.shared.v2.b32 {%0, %1}, [tile + 8];" : "=r"(other), "=r"(value) :', 103),
        ("sm_90", '"ld.volatile.shared.u32 %0, [%1+0];" : "=r"(value) : "r"(address)', 101),
        ("sm_90", '"st.shared.u32 [%0], %1;" :: "r"(address), "r"(7)', 700),
        (
            "sm_90",
            '"{ .reg .u32 a; mov.u32 a, tile; add.u32 a, a, 16; ld.shared.u32 %0, [a+-8]; }"'
            ' : "=r"(value) :',
            102,
        ),
        ("gfx942", '"ds_read_b32 %0, %1 offset:8" : "=v"(value) : "v"(4)', 103),
        ("gfx942", '"ds_read_b32 %0, %1\\ns_waitcnt lgkmcnt(0)" : "=v"(value) : "v"(pointer)', 101),
        ("gfx942", '"ds_write_b32 %0, %1" :: "v"(4 * TX), "v"(7)', 700),
        (
            "gfx942",
            '"v_mov_b32 %0, tile@abs32@lo\\nds_read_b32 %0, %0 offset:0xc" : "=v"(value) :',
            103,
        ),
    ],
)
def test_inline_assembly(device, statement, expected):
    result = run_assembly(device, statement)
    assert (result.faults, result.values(0)[1]) == ([], expected)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("ld.shared.u32 %0, [missing];", "undefined name missing"),
        ("ld.shared.u32 %0, [tile;", "unclosed"),
        ("popc.b32 %0, 1;", "popc.b32 with 2 operands is not supported"),
    ],
)
def test_assembly_errors_name_their_cause(template, message):
    with pytest.raises(ToolError, match=message):
        run_assembly("sm_90", f'"{template}" : "=r"(value) :')


def test_frexp_gives_the_mantissa_and_the_exponent():
    module = """
    target triple = "amdgcn-amd-amdhsa"
    define amdgpu_kernel void @k(ptr addrspace(1) %out, float %value) {
      %parts = call { float, i32 } @llvm.frexp.f32.i32(float %value)
      store { float, i32 } %parts, ptr addrspace(1) %out
      ret void
    }"""
    for value, mantissa, exponent in [(8.0, 0.5, 4), (-0.1875, -0.75, -2), (0.0, 0.0, 0)]:
        as_floats, as_integers = (
            execute(module, Launch("k", [Buffer(element, 2), value])).values(0)
            for element in ("f32", "i32")
        )
        assert (as_floats[0], as_integers[1]) == (mantissa, exponent)
