"""What the option `check` reports: verdicts, assumed launches, and the limits of suggestions."""

import json

import pytest
from test_manifest import checked

from kptools.examples import KERNELS
from kptools.toolchain import DEVICE_FLAGS, clang

HEADERS = '#include "cuda_subset.h"\n#include <kpasses.h>\n'
FLAGS = [
    "-gline-tables-only",
    "-fno-discard-value-names",
    f"-I{KERNELS}",
    "-emit-llvm",
    "-S",
    "-o-",
]
TRANSPOSE = "t[TY][TX] = in[TX]; __syncthreads(); out[TX] = t[TX][TY]"


@pytest.fixture
def inspect(tmp_path):
    def list_findings(source, options="", *flags, device="sm_90"):
        """By kernel."""
        path, manifest = tmp_path / "k.cu", tmp_path / "k.json"
        path.write_text(HEADERS + source)
        options = f"check;out={manifest};{options}"
        clang(*DEVICE_FLAGS[device], "-O3", *FLAGS, *flags, path, plugin=True, options=options)
        return {k["demangled_name"]: k["findings"] for k in checked(manifest).values()}

    return list_findings


@pytest.fixture
def inspect_array(inspect):
    def get_finding(declaration, body, helpers="", device="sm_90"):
        """The finding for `t`, whose declaration is in line 4 and whose body is in line 5."""
        source = f"""{helpers} KERNEL void k(const float *in, float *out, int n) {{
          {declaration};
          {body}; }}"""
        findings = inspect(source, "assume-block=32x32", device=device)["k"]
        return next(f for f in findings if f["array"] == "t")

    return get_finding


def test_a_finding_has_the_declaration_each_access_and_an_edit(inspect_array):
    finding = inspect_array("constexpr int N = 16; __shared__ float u[9], t[32][N << 1]", TRANSPOSE)
    assert (finding["declaration"], finding["location"]["line"]) == ("float t[32][N << 1]", 4)
    rows = [
        (a["location"]["line"], a["kind"], a["wavefronts"], a["ideal_wavefronts"])
        for a in finding["accesses"]
    ]
    assert rows == [(5, "load", 32, 1), (5, "store", 1, 1)]
    suggestion = finding["suggestion"]
    assert [(e["old_text"], e["new_text"]) for e in suggestion["edits"]] == [
        ("N << 1", "(N << 1) + 1")
    ]
    assert (suggestion["factor"], suggestion["extra_bytes"], suggestion["resident_blocks"]) == (
        1,
        128,
        2,
    )


@pytest.mark.parametrize(
    ("access", "helpers"),
    [
        ("(&t[0][0])[TY * 32 + TX] = 1", ""),
        ("t[0][TY * 32 + TX] = 1", ""),
        ("t[TY / 2 * 2][TY % 2 * 32 + TX] = 1", ""),
        ("((float *)t)[TX + 32] = 1", ""),
        ("float (*rows)[32] = t; rows[TY][TX] = 1", ""),
        ("set(t[TY / 2], 32)", "__device__ void set(float *p, int s) { p[TY % 2 * s + TX] = 1; }"),
        ("set(t)", "__device__ void set(float (&p)[32][32]) { p[TY][TX] = 1; }"),
        ("float *p = t[0] + TX; for (int j = 0; j < n; j++, p++) *p += 1", ""),
        ("if (TX + TY == 0) __builtin_memset(t, 0, 256)", ""),
    ],
)
def test_a_declaration_alone_is_not_suggested_if_code_relies_on_its_pitch(
    inspect_array, access, helpers
):
    body = f"{access}; __syncthreads(); out[TX] = t[TX][TY] + t[TX][31 - TY]"
    suggestion = inspect_array("__shared__ float t[32][32]", body, helpers)["suggestion"]
    assert suggestion["change"]["kind"] != "dimension"
    assert suggestion["edits"] == []


@pytest.mark.parametrize(
    ("access", "expected_length"),
    [
        ("t[0][TX] = 1", 33),
        ("float *row = t[TY]; row[TX & 31] = 1", 33),
        ("*(float2 *)&t[TY][TX % 16 * 2] = *(const float2 *)in", 34),
        ("*(float4 *)&t[TY][TX % 8 * 4] = *(const float4 *)in", 36),
        ("float4 v = *(float4 *)&t[TY][TX % 8 * 4]; out[-1] = v.x + v.w", 36),
        ("float4 v = *(float4 *)&t[3][4]; out[-1] = v.x + v.y + v.z + v.w", 36),
        ("out[-1] = ((float4 *)&t[TY][TX % 8 * 4])->y + ((float4 *)&t[TY][TX % 8 * 4])->x", 36),
    ],
)
def test_a_new_dimension_keeps_vectors_aligned(inspect_array, access, expected_length):
    body = f"t[TY][TX] = n; __syncthreads(); {access}; __syncthreads(); out[TX] = t[TX][TY]"
    change = inspect_array("__shared__ float t[32][32]", body)["suggestion"]["change"]
    assert (change["kind"], change["new_length"]) == ("dimension", expected_length)


def test_the_alignment_of_an_array_does_not_constrain_its_scalars(inspect_array):
    body = f"t[TX][0] = 1; __syncthreads(); {TRANSPOSE}"
    finding = inspect_array("alignas(16) __shared__ float t[32][31 + 1]", body, device="gfx942")
    assert finding["suggestion"]["declaration"] == "alignas(16) float t[32][31 + 2]"


def test_growth_keeps_the_next_array_aligned(inspect_array):
    body = """t[TY][TX] = n; *(float4 *)&u[TX * 4] = *(const float4 *)in; __syncthreads();
      out[TX] = t[TX][TY] + u[n]"""
    suggestion = inspect_array("__shared__ float t[33][32], u[128]", body)["suggestion"]
    assert suggestion["extra_bytes"] % 16 == 0


def test_an_array_at_the_limit_does_not_grow(inspect_array):
    suggestion = inspect_array("__shared__ float t[384][32]", TRANSPOSE)["suggestion"]
    assert (suggestion["change"]["kind"], suggestion["extra_bytes"]) == ("swizzle", 0)


@pytest.mark.parametrize(
    ("declaration", "body", "expected_verdict"),
    [
        ("KP_KEEP_LAYOUT __shared__ float t[32][32]", TRANSPOSE, "silenced"),
        ("__shared__ float t[32][33]", TRANSPOSE, "no_conflict"),
        ("__shared__ float t[32][33]", f"*(void **)in = t; {TRANSPOSE}", "not_analysed"),
        ("__shared__ int t[2]", "*(void **)in = t; out[TX] = t[TX % 2]", "no_conflict"),
        (
            "__shared__ unsigned t[256]",
            "out[TX] = atomicAdd(&t[((int *)in)[TX] & 255], 1u)",
            "data_dependent",
        ),
        ("__shared__ unsigned t[256]", "out[TX] = atomicAdd(&t[TY], 1u)", "data_dependent"),
    ],
)
def test_verdicts(inspect_array, declaration, body, expected_verdict):
    finding = inspect_array(declaration, body)
    assert finding["verdict"] == expected_verdict
    assert bool(finding["not_analysed"]) == (expected_verdict == "not_analysed")
    if expected_verdict == "data_dependent":
        assert finding["avoidable_factor"] == 1 < 2 < finding["factor"]


def test_an_access_behind_a_condition_on_data_is_an_upper_bound(inspect_array):
    body = "t[TY][TX] = n; __syncthreads(); if (in[TX] > 0) out[TX] = t[TX][TY]"
    accesses = inspect_array("__shared__ float t[32][32]", body)["accesses"]
    assert [(a["kind"], a["is_upper_bound"]) for a in accesses] == [
        ("load", True),
        ("store", False),
    ]


@pytest.mark.parametrize(
    ("before", "declaration", "expected_edits"),
    [
        (
            "",
            "\n#if 1\n__shared__ float t[32][32];\n#else\n__shared__ float t[32][33];\n#endif\n",
            ["33"],
        ),
        (
            "enum { A = 32, B };",
            "\n#if 1\n__shared__ float t[A][A];\n#else\n__shared__ float t[A][B];\n#endif\n",
            [],
        ),
        (
            "KERNEL void f() { __shared__ float t[32][32]; }\n"
            "#define T __shared__ float t[32][32]\n",
            "T",
            [],
        ),
        ("\n#define W 1 << 5\n", "__shared__ float t[32][W]", ["(W) + 1"]),
        ("", "__shared__ float t[32][32]; out[-1] = sizeof(t[0])", []),
    ],
)
def test_an_edit_is_given_only_if_the_text_is_certain(
    inspect_array, before, declaration, expected_edits
):
    suggestion = inspect_array(declaration, TRANSPOSE, before)["suggestion"]
    assert [edit["new_text"] for edit in suggestion["edits"]] == expected_edits


def test_unknown_flags_and_fields_and_cast_buffers(inspect):
    kernels = inspect(
        """KERNEL void flag(float *out, bool is_direct) {
          __shared__ float t[1024];
          t[TY * 32 + TX] = 1; __syncthreads(); out[TX] = t[is_direct ? 31 - TX : TX * 32];
        }
        struct Shape { int pitch, rows, columns; };
        KERNEL void field(float *out, Shape s) {
          __shared__ float t[2048];
          t[TY * s.pitch + TX] = 1; __syncthreads(); out[TX] = t[TX * s.pitch + TY];
        }
        KERNEL void cast(double *out) {
          extern __shared__ int raw[];
          double *t = (double *)raw;
          t[TY * 32 + TX] = 1; __syncthreads(); out[TX] = t[TX * 32 + TY];
        }""",
        "assume-block=32x32",
    )
    [flag], [field], [cast] = (kernels[name] for name in ("flag", "field", "cast"))
    assert (flag["factor"], flag["assumptions"]["arguments"][0]["value"]) == (16.5, 0)
    assert field["verdict"] == "not_analysed"
    assert "is 16.5 if a value in a struct argument" in field["not_analysed"]
    change = cast["suggestion"]["change"]
    assert (change["element_bytes"], change["pitch"], change["new_pitch"]) == (8, 32, 33)


LAUNCHES = """
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern "C" {
unsigned __cudaPushCallConfiguration(dim3, dim3, unsigned long = 0, void * = 0);
int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
}
struct Pair { int a; long b; };
namespace v2 {
template <int Id> __global__ void k(float *out, Pair, int pitch) {
  extern __shared__ float t[];
  t[TY * pitch + TX] = Id; __syncthreads(); out[TX] = t[TX * pitch + TY];
}
}
using v2::k;
#define WIDTH 16
constexpr int twice(int x) { return 2 * x; }
template <int Rows> void launch_rows(float *p) {
  k<1><<<1, dim3(WIDTH, Rows), 4096>>>(p, {}, twice(Rows));
}
__attribute__((noinline)) void launch_with(float *p, int width) {
  k<2><<<1, width>>>(p, {}, width + 1);
}
void run(float *p, int n) {
  launch_rows<8>(p);
  launch_with(p, 64);
  dim3 block;
  block.x = 8, block.y = 4;
  (n ? k<3> : k<4>)<<<n, block>>>(p, {n, n}, n);
  k<5><<<1, n>>>(p, {}, 33);
  k<6><<<1, 32>>>(p, {}, 33);
  k<6><<<1, n>>>(p, {}, 64);
}
"""


def test_launches_come_from_host_code_and_options_override_them(inspect, tmp_path):
    path, launches = tmp_path / "k.cu", tmp_path / "launches.json"
    path.write_text(HEADERS + LAUNCHES)
    version = ["-Xclang", "-target-sdk-version=12.0"]
    flags = ["--cuda-host-only", "-nocudainc", "-nocudalib", "-O1", *version, *FLAGS]
    clang(*flags, path, plugin=True, options=f"launches-out={launches}")
    assert len(json.loads(launches.read_text())) == 7

    def list_assumptions(options):
        kernels = inspect(LAUNCHES, f"launches={launches};{options}", *version)
        return [findings[0]["assumptions"] for _, findings in sorted(kernels.items())]

    def summarize(assumed):
        [pitch] = assumed["arguments"]
        return assumed["block"], assumed["block_origin"], pitch["value"], pitch["origin"]

    assumptions = list_assumptions("")
    assert list(map(summarize, assumptions)) == [
        ([16, 8, 1], "launch", 16, "launch"),
        ([64, 1, 1], "launch", 65, "launch"),
        ([8, 4, 1], "launch", 32, "guessed"),
        ([8, 4, 1], "launch", 32, "guessed"),
        ([256, 1, 1], "guessed", 33, "launch"),
        ([32, 1, 1], "guessed", 64, "launch"),
    ]
    assert (assumptions[0]["dynamic_bytes"], assumptions[0]["launch"]["line"]) == (4096, 23)
    options = "assume-block=k:4x4;assume-block=2;assume-argument=v2::k:pitch=7;assume-block=v2:9"
    assert summarize(list_assumptions(options)[0]) == ([4, 4, 1], "option", 7, "option")


def test_assumptions_do_not_change_the_code(tmp_path):
    def compile_with(options):
        flags = [*DEVICE_FLAGS["sm_90"], "-O3", "-fuse-cuid=none", *FLAGS, KERNELS / "attention.cu"]
        return clang(*flags, plugin=True, options=f"out={tmp_path}/;{options}").stdout

    assert compile_with("assume-block=1;assume-argument=n=1") == compile_with("")


def test_an_unreadable_launch_file_is_an_error(tmp_path):
    (tmp_path / "l.json").write_text("{")
    flags = [*DEVICE_FLAGS["sm_90"], "-O1", *FLAGS, KERNELS / "transpose.cu"]
    options = f"check;out={tmp_path}/;launches={tmp_path}/l.json"
    done = clang(*flags, plugin=True, options=options, check=False)
    assert done.returncode == 1
    assert "cannot read the launches" in done.stderr
