"""What the manifest says about shared memory, and the HTML page in headless Chromium."""

import html
import json
import os
import re
import shutil
import tempfile

import pytest
from releases import needs_opencl_for
from test_manifest import build, describe

from kptools import synthetic
from kptools.examples import KERNELS
from kptools.manifest import read
from kptools.resources import amdgcn_resources, read_amdgcn_resources
from kptools.toolchain import DEVICE_FLAGS, clang, llvm_major, opt, run

CHROMIUM = shutil.which("chromium")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on the PATH")

# `stuck` keeps a 4-way conflict, as its array's address escapes.
SOURCE = """#include "prelude.h"
KERNEL void clean(float *out) {
  __shared__ float row[64];
  row[TX] = out[TX]; __syncthreads(); out[TX] = row[63 - TX];
}
KERNEL void fixed(float *out) {
  __shared__ float tile[64][32];
  for (int i = 0; i < 32; ++i) tile[TX][i] = out[i * 64 + TX];
  __syncthreads();
  out[TX] = tile[63 - TX][BX];
}
KERNEL void stuck(float *out, float **leak) {
  __shared__ float strided[256];
  *leak = strided;
  strided[4 * TX] = out[TX]; __syncthreads(); out[TX] = strided[4 * (63 - TX)];
}
KERNEL void dynamic(float *out) {
  __shared__ char flags[3];
  extern __shared__ float rest[];
  flags[TX % 3] = TX; rest[TX] = out[TX]; __syncthreads(); out[TX] = rest[63 - TX] + flags[BX];
}
KERNEL void phases(float *out) {
  __shared__ float first[64], second[64];
  first[TX] = out[TX]; __syncthreads(); float x = first[63 - TX]; __syncthreads();
  second[TX] = x; __syncthreads(); out[TX] = second[63 - TX];
}
"""


def variables(kernel):
    return {variable["name"]: variable for variable in kernel["lds"]["variables"]}


@pytest.mark.parametrize(
    ("device", "flags", "options", "is_final"),
    [
        ("sm_90", [], "", False),
        ("gfx942", ["-emit-llvm"], "", False),
        ("gfx942", ["-emit-llvm"], "whole-program", True),
        ("gfx942", [], "", llvm_major() >= 22),
    ],
)
def test_shared_memory_is_described_at_every_stage(tmp_path, device, flags, options, is_final):
    debug = ["-g", "--cuda-noopt-device-debug"]
    flags = [*DEVICE_FLAGS[device], "-O3", *debug, *flags]
    kernels, _ = build(tmp_path, SOURCE, *flags, options=options)
    assert {kernel["lds"]["final"] for kernel in kernels.values()} == {is_final}

    row, tile = variables(kernels["clean"])["row"], variables(kernels["fixed"])["tile"]
    assert (row["line"], row["size"], row["layout"], row["conflict_factor"]) == (
        3,
        256,
        "source",
        1,
    )
    assert row["address"] == (0 if is_final else None)
    assert (tile["line"], tile["source_size"]) == (7, 8192)
    assert tile["layout"] != "source"
    assert tile["conflict_factor"] < 1.5 < tile["source_conflict_factor"]
    assert variables(kernels["stuck"])["strided"]["conflict_factor"] == 4

    assert [name for name, k in kernels.items() if k["lds"]["launch_sized"]] == ["dynamic"]
    rest = variables(kernels["dynamic"])["rest"]
    assert rest["size"] is None
    assert rest["address"] == (kernels["dynamic"]["lds"]["size"] if is_final else None)

    overlaid = variables(kernels["phases"]).values()
    assert [(v["shares_bytes"], v["conflict_factor"]) for v in overlaid] == [(True, 1)] * 2
    assert kernels["phases"]["lds"]["size"] == 256


def test_an_array_with_a_new_layout_keeps_its_name_beside_the_original(tmp_path):
    needs_opencl_for("nvptx64")
    source = """kernel void k(global float *out) {
      local float tile[32][32];
      tile[get_local_id(0)][0] = out[0];
      barrier(CLK_LOCAL_MEM_FENCE);
      out[get_local_id(0)] = tile[31 - get_local_id(0)][get_group_id(0)];
    }"""
    kernels, _ = build(tmp_path, source, "-xcl", "--target=nvptx64--nvidiacl", "-O2")
    assert variables(kernels["k"])["tile"]["layout"] != "source"


def test_asking_for_reports_does_not_change_the_code(tmp_path):
    source = SOURCE.partition("KERNEL void phases")[0]
    flags = [*DEVICE_FLAGS["sm_90"], "-O3", "-emit-llvm", "-fuse-cuid=none"]
    plain = clang(f"-I{KERNELS}", *flags, "-S", "-", "-o", "-", plugin=True, stdin=source).stdout
    assert build(tmp_path, source, *flags)[1] == plain


@pytest.mark.parametrize("shape", ["library", "indirect"])
@pytest.mark.parametrize("before", ["", "kp-lower-lds,", "kp-lower-lds<strategy=table>,"])
def test_variables_and_inputs_are_those_that_a_kernel_reaches(tmp_path, shape, before):
    module = synthetic.build(shape, 8, 40, 30)
    kernels = describe(tmp_path, synthetic.text(module), before)
    for node in module.kernels:
        truth, kernel = synthetic.truth(module, node), kernels[node.name]
        assert sorted(variables(kernel)) == sorted(truth["variables"])
        assert kernel["lds"]["size"] >= truth["lower_bound"]
        inputs = {name.replace(".", "-") for name in truth["inputs"]}
        assert inputs <= set(kernel["implicit_inputs"])
        if shape == "library":
            assert set(kernel["implicit_inputs"]) - inputs <= {"lds-kernel-id"}


def test_size_and_occupancy_are_the_back_ends(tmp_path):
    module = """target triple = "amdgcn-amd-amdhsa"
    @a = internal addrspace(3) global [5000 x float] poison
    @b = internal addrspace(3) global [3 x i8] poison
    define amdgpu_kernel void @k() #0 !reqd_work_group_size !{i32 64, i32 4, i32 1} {
      store volatile i8 1, ptr addrspace(3) @b
      store volatile float 1.0, ptr addrspace(3) @a
      ret void
    }
    attributes #0 = { "target-cpu"="gfx942" "amdgpu-flat-work-group-size"="256,256" }"""
    lds = describe(tmp_path, module, "kp-lower-lds,")["k"]["lds"]
    theirs = amdgcn_resources(opt("kp-lower-lds", module).stdout)["k"]
    # A group's four waves take one slot on each of the four SIMDs.
    assert (lds["size"], lds["occupancy"]["groups"]) == (theirs.lds_bytes, theirs.occupancy)
    assert lds["occupancy"]["groups_without_lds"] == 8


@pytest.mark.parametrize(("before", "factor"), [("", None), ("kp-record-conflicts,", 1)])
def test_a_huge_module_has_only_recorded_conflicts(tmp_path, before, factor):
    module = 'target triple = "amdgcn-amd-amdhsa"\n@a = addrspace(3) global i32 poison\n'
    module += "define amdgpu_kernel void @k() { store i32 0, ptr addrspace(3) @a\nret void }\n"
    module += "".join(f"define amdgpu_kernel void @k{i}() {{ ret void }}\n" for i in range(1000))
    opt(f"{before}kp-kernel-info<out={tmp_path}/k.json>", module, "-disable-output")
    assert variables(read(tmp_path / "k.json")["k"])["a"]["conflict_factor"] == factor


def format_summarised_module(arrays):
    """A kernel whose `arrays`, each a name, a factor and a reason, have recorded summaries."""
    globals_, stores = [], []
    for name, factor, reason in arrays:
        wave = [] if reason and factor == 1 else [4 * factor * lane for lane in range(32)]
        summary = {"layout": None, "source_bytes": 4, "not_analysed": reason}
        summary |= {"factor_before": factor, "factor_after": factor, "is_read": True}
        summary |= {"access_bytes": [4, 4], "wave_before": wave, "wave_after": wave}
        record = json.dumps(summary).replace('"', "\\22")
        globals_.append(
            f'@{name} = addrspace(3) global i32 poison, !kpasses.layout !{{!"{record}"}}'
        )
        stores.append(f"store i32 0, ptr addrspace(3) @{name}")
    kernel = ["define amdgpu_kernel void @k() {", *stores, "ret void }"]
    return "\n".join(['target triple = "amdgcn-amd-amdhsa"', *globals_, *kernel])


@pytest.mark.parametrize(
    ("factor", "reason", "expected_factor", "expected_badge"),
    [
        (1, None, 1, "no conflict"),
        (1, "it escapes", None, "not analysed"),
        (4, "it escapes", 4, "4\u00d7"),
    ],
)
def test_not_analysed_differs_from_no_conflict(
    tmp_path, factor, reason, expected_factor, expected_badge
):
    module = format_summarised_module([("clean", 1, None), ("tile", factor, reason)])
    page = tmp_path / "k.html"
    tile = variables(describe(tmp_path, module, f"kp-kernel-info<html={page}>,")["k"])["tile"]
    assert tile["not_analysed"] == reason
    assert tile["conflict_factor"] == tile["source_conflict_factor"] == expected_factor
    heading, _, rows = page.read_text("utf-8").partition("</summary>")
    assert heading.rstrip().endswith(f">{expected_badge}</span>")
    assert ("not analysed" in rows.lower() and "it escapes" in rows) == (reason is not None)


def test_an_array_without_a_summary_is_not_analysed(tmp_path):
    page = tmp_path / "k.html"
    kernels, _ = build(tmp_path, SOURCE, *DEVICE_FLAGS["gfx942"], "-O0", options=f"html={page}")
    row = variables(kernels["clean"])["row"]
    assert row["conflict_factor"] is None
    assert row["not_analysed"]
    assert "badge clean" not in page.read_text("utf-8")


@pytest.mark.parametrize("is_promoted", [True, False])
def test_a_size_that_promote_alloca_can_raise_is_incomplete(tmp_path, is_promoted):
    source = """kernel __attribute__((reqd_work_group_size(64, 1, 1)))
    void k(global const int *in, global float *out) {
      int t = __builtin_amdgcn_workitem_id_x();
      struct { float a; short b; } own[5];
      for (int i = 0; i < 5; i++) own[i].a = out[i], own[i].b = in[i];
      out[t] = own[INDEX(1)].a + own[INDEX(2)].b;
    }"""
    flags = ["-xcl", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1100", "-nogpulib", "-O2"]
    flags.append("-DINDEX(i)=in[t + i]" if is_promoted else "-DINDEX(i)=i")
    kernels, assembly = build(tmp_path, source, *flags)
    lds, actual_bytes = kernels["k"]["lds"], read_amdgcn_resources(assembly)["k"].lds_bytes
    assert (actual_bytes > lds["size"]) == is_promoted
    assert lds["complete"] == (not is_promoted)


def in_chromium(page, script):
    """What the body of a JavaScript function returns, once the page has loaded."""
    probe = f"""<script>
      const all = (selector, within = document) => [...within.querySelectorAll(selector)];
      const answer = JSON.stringify((() => {{ {script} }})());
      document.documentElement.replaceChildren("ANSWER" + answer + "ANSWER");
    </script>"""
    probed = page.with_name("probed.html")
    probed.write_text(page.read_text(encoding="utf-8") + probe, encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        dom = run(CHROMIUM, *flags, f"--user-data-dir={profile}", probed.as_uri()).stdout
    return json.loads(html.unescape(dom.split("ANSWER")[1]))


@needs_chromium
def test_the_page_draws_the_worst_conflicts_first(tmp_path):
    page = tmp_path / "k.html"
    build(tmp_path, SOURCE, *DEVICE_FLAGS["sm_90"], "-O3", options=f"html={page}")
    assert not re.search(r"""(src|href)=["'](?!#)|url\(|@import""", page.read_text("utf-8"))
    sections = in_chromium(
        page,
        """return all(".kernel").map((section) => ({
          name: section.querySelector(".name").textContent,
          bars: all(".track div", section).map((b) => b.offsetWidth / b.parentNode.offsetWidth),
          drawn: all("use", section).every((use) => use.getBoundingClientRect().height > 0),
          collide: all("use", section).map((use) =>
            !!document.querySelector(use.getAttribute("href") + " .colliding").getAttribute("d")),
        }));""",
    )
    stuck, fixed = sections[:2]
    assert (stuck["name"], stuck["collide"]) == ("stuck", [True, True])
    assert (fixed["name"], fixed["collide"]) == ("fixed", [True, False])
    assert all(section["drawn"] for section in sections)
    assert [section["bars"] for section in sections if section["name"] == "phases"] == [[1, 1]]


def write_page(tmp_path, source, options="check"):
    """The page of a source file, with lines."""
    path, page = tmp_path / "k.cu", tmp_path / "k.html"
    path.write_text(f'#include "prelude.h"\n{source}', encoding="utf-8")
    flags = [
        *DEVICE_FLAGS["sm_90"],
        "-O3",
        "-gline-tables-only",
        f"-I{KERNELS}",
        "-emit-llvm",
        "-S",
    ]
    clang(*flags, path, "-o", "-", plugin=True, options=f"{options};html={page}")
    return page


def test_a_negligible_factor_is_no_conflict_and_occupancy_follows_the_block_size(tmp_path):
    source = """KERNEL void k(float *out) {
      __shared__ float t[2048];
      for (int j = 0; j < 8; j++) t[j * 256 + TX] = out[j];
      __syncthreads();
      for (int j = 0; j < 8; j++) out[j * 256 + TX] = t[j * 256 + 255 - TX];
      out[-TX] = t[2 * TX];
    }"""
    text = write_page(tmp_path, source, "banks=off").read_text("utf-8")
    assert "0 with conflicts" in text
    assert not re.search("badge (conflict|mild)", text)
    assert "at most 8 resident blocks" in text


@pytest.mark.parametrize("options", ["check", "banks"])
def test_a_picture_of_ldmatrix_has_a_phase_for_each_8_lanes(tmp_path, options):
    # Paired lanes would merge the phases of an ordinary load, and make this conflict 8-way.
    source = """KERNEL void k(unsigned *out) {
      __shared__ __attribute__((aligned(16))) unsigned t[16][32];
      unsigned a, b, c, d;
      for (int j = 0; j < 16; j++) t[j][TX] = out[j];
      __syncthreads();
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(t[TX / 2]));
      out[TX] = a + b + c + d;
    }"""
    text = write_page(tmp_path, source, options).read_text("utf-8")
    assert re.findall(r"(\d+)-way</figcaption>", text) == ["4"]


@needs_chromium
def test_source_lines_are_shown_as_text(tmp_path):
    markup = "</code><img src=x onerror=alert(1)>`<b>"
    source = f"""KERNEL void k(float *out) {{
      __shared__ float größe[32][sizeof("{markup}") * 0 + 32];
      größe[TY][TX] = out[TX]; __syncthreads(); // {markup}
      out[TX] = größe[TX][TY];
    }}"""
    found = in_chromium(
        write_page(tmp_path, source),
        """const getText = (selector) => all(selector).map((node) => node.textContent.trim());
        const texts = [".source", ".factor", "figcaption"].map(getText);
        return [all("img, code b").length, ...texts];""",
    )
    injected_count, lines, factors, captions = found
    assert injected_count == 0
    assert lines == [source.split("\n")[index].strip() for index in (1, 3, 2)]
    assert (factors, captions) == (["32\u00d7", "1\u00d7"], ["line 5 load: 32-way"])


@needs_chromium
def test_a_page_of_1000_kernels_filters_and_keeps_names_as_text(tmp_path):
    name = "</script><img src=x onerror=alert(1)> \"größe\" & 'co'"
    quoted = '"' + name.replace('"', "\\22") + '"'
    module = synthetic.text(synthetic.build("chain", 1000, 8, 8, depth=1))
    module = re.sub(r"@k7\b", lambda _: f"@{quoted}", module)
    module = re.sub(r"@v7\b", lambda _: '@"<img src=y>"', module)
    page = tmp_path / "k.html"
    opt(f"kp-kernel-info<html={page}>", f"source_filename = {quoted}\n{module}", "-disable-output")
    found = in_chromium(
        page,
        """const shown = () => all(".kernel").filter((section) => section.offsetHeight > 0);
        const before = shown().length, filter = document.getElementById("filter");
        filter.value = " GRÖßE";
        filter.dispatchEvent(new Event("input"));
        const names = shown().map((section) => section.querySelector(".name").textContent);
        return [before, names, all("img").length, document.title];""",
    )
    assert found == [1000, [name], 0, f"Shared memory of {name}"]
