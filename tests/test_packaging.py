"""An installation works outside the checkout, and a mismatched LLVM gets a clear error."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from installation import (
    AMDGCN,
    compile_reference_object,
    generate_transpose_source,
    require_tools,
    run_make,
    stage_plugin,
)

from kptools.toolchain import LLVM_BIN, PLUGIN, ROOT, cuda_tool, llvm_major, opt, run, tool

OTHER_MAJOR = 19 if llvm_major() == 22 else 22
OTHER_BIN = Path(f"/usr/lib/llvm-{OTHER_MAJOR}/bin")

NVCC_PROJECT = {
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.20)
set(CMAKE_CUDA_ARCHITECTURES 75 86)
project(example CUDA)
add_library(example launch.cu)
target_include_directories(example PRIVATE include)
target_compile_definitions(example PRIVATE TILE=32)
target_compile_options(example PRIVATE -Xcompiler=-Wall,-fPIC --use_fast_math -G)
""",
    "include/transpose.cuh": """__global__ void transpose(float *data) {
  __shared__ float tile[TILE][TILE];
  tile[threadIdx.y][threadIdx.x] = data[threadIdx.y * TILE + threadIdx.x];
  __syncthreads();
  __stcs(&data[threadIdx.y * TILE + threadIdx.x], tile[threadIdx.x][threadIdx.y]);
}
""",
    "launch.cu": """#include "transpose.cuh"
void launch(float *data, int count) { transpose<<<min(count, 1), dim3(TILE, TILE)>>>(data); }
""",
}


@pytest.fixture(scope="module")
def stage_directory(tmp_path_factory):
    return stage_plugin(tmp_path_factory.mktemp("stage"))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory, stage_directory):
    prefix = tmp_path_factory.mktemp("install") / "outils d'été"
    run_make("install", stage_directory, f"PREFIX={prefix}")
    return prefix


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kernel.c").write_text(generate_transpose_source("transpose"))
    return Path("kernel.c")


def assert_bare_name_works(libdir, source):
    environment = {"LD_LIBRARY_PATH": str(libdir)}
    run(tool("clang"), *AMDGCN, "-fpass-plugin=libkpasses.so", "-c", source, env=environment)
    object_bytes = source.with_suffix(".o").read_bytes()
    assert object_bytes == compile_reference_object(source, plugin=True)
    assert object_bytes != compile_reference_object(source, plugin=False)

    load_flags = [
        "-load-pass-plugin=libkpasses.so",
        "-passes=kpasses",
        "-kpasses-options=banks=off",
    ]
    run(tool("opt"), *load_flags, "-disable-output", stdin="", env=environment)


@pytest.fixture(scope="module")
def nvcc_project(tmp_path_factory):
    """A CMake project that is configured with nvcc, in its directory `build`."""
    project = tmp_path_factory.mktemp("projet d'été")
    for name, text in NVCC_PROJECT.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    nvcc = cuda_tool("nvcc")
    settings = [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_FLAGS=-L{nvcc.parents[1]}/lib"]
    settings += ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_CUDA_COMPILER_WORKS=ON"]
    run("cmake", "-S", project, "-B", project / "build", *settings)
    return project


def assert_command_checks_project(prefix, project):
    """The command gets no option and no variable that names clang, the plugin or CUDA."""
    files_before = {path: path.stat().st_mtime_ns for path in project.rglob("*")}
    environment = ["env", "-i", "-C", project, f"PATH={prefix}/bin:{LLVM_BIN}:/usr/bin"]
    result = run(*environment, "kpasses", "check", "-p", "build", "--format=json", check=False)
    assert result.returncode == 1, result.stderr
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["file"], list(finding["factors"])) == ("include/transpose.cuh", ["sm_86"])
    assert finding["worst"]["suggestion"]["declaration"].endswith("tile[TILE][TILE + 1]")
    assert finding["worst"]["assumptions"]["block"] == [32, 32, 1]
    assert {path: path.stat().st_mtime_ns for path in project.rglob("*")} == files_before


def assert_load_error(result, *expected_substrings):
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert all(substring in result.stderr for substring in expected_substrings), result.stderr


def test_the_installed_loader_finds_the_build(prefix, source):
    assert_bare_name_works(prefix / "lib", source)


def test_the_loader_works_through_a_symlink(prefix, source, tmp_path):
    Path("libkpasses.so").symlink_to(prefix / "lib/libkpasses.so")
    assert_bare_name_works(tmp_path, source)


@require_tools(OTHER_BIN / "opt")
def test_the_loader_reports_the_missing_build(prefix):
    load_flags = f"-load-pass-plugin={prefix}/lib/libkpasses.so"
    result = run(OTHER_BIN / "opt", load_flags, "-passes=kpasses", stdin="", check=False)
    assert_load_error(result, "kpasses", f"no build for LLVM {OTHER_MAJOR}")


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(command, id=command[0], marks=require_tools(OTHER_BIN / command[0]))
        for command in (
            ["opt", f"-load-pass-plugin={PLUGIN}", "-passes=kpasses"],
            ["clang", f"-fpass-plugin={PLUGIN}", *AMDGCN, "-c", "kernel.c"],
            ["ld.lld", "-mllvm", f"-load={PLUGIN}", "kernel.c"],
        )
    ],
)
def test_a_mismatched_llvm_is_reported_and_leaves_no_file(command, source):
    result = run(OTHER_BIN / command[0], *command[1:], stdin="", check=False)
    assert_load_error(result, "kpasses", f"LLVM {OTHER_MAJOR}", f"LLVM {llvm_major()}")
    assert list(Path().iterdir()) == [source]


MOCK_HOST = """
#include <dlfcn.h>
#include <stdio.h>
#ifdef MAJOR
void LLVMGetVersion(unsigned *major, unsigned *minor, unsigned *patch) {
  *major = MAJOR, *minor = 1, *patch = 0;
}
#endif
int main(int argc, char **argv) { return dlopen(argv[1], RTLD_LAZY) ? 0 : (puts(dlerror()), 2); }
"""


@pytest.mark.parametrize(
    ("definitions", "expected_message"),
    [
        (["-DMAJOR=23"], "LLVM 23, which is newer than the supported versions, LLVM 19 to 22"),
        (["-DMAJOR=18"], "LLVM 18, which is older than the supported versions, LLVM 19 to 22"),
        # A statically linked host, of any version, that omits the C API.
        ([], "does not export LLVMGetVersion, so its LLVM version is unknown"),
    ],
    ids=["newer", "older", "unknown"],
)
def test_an_unsupported_host_is_described_correctly(
    prefix, tmp_path, definitions, expected_message
):
    host = tmp_path / "host"
    run("cc", "-rdynamic", *definitions, "-x", "c", "-", "-ldl", "-o", host, stdin=MOCK_HOST)
    assert_load_error(run(host, prefix / "lib/libkpasses.so", check=False), expected_message)


def test_uninstall_removes_every_file_of_every_build_and_no_other(tmp_path):
    root = tmp_path / "root"
    settings = [f"DESTDIR={root}", "PREFIX=/opt/gpu"]
    for build in (b"old", b"new"):
        run_make("install", stage_plugin(tmp_path / "stage", build), *settings)
    assert len(list(root.rglob("llvm-*.so"))) == 1
    unrelated_file = root / "opt/gpu/include/other.h"
    unrelated_file.touch()
    run_make("uninstall", tmp_path / "stage", *settings)
    assert [path for path in root.rglob("*") if not path.is_dir()] == [unrelated_file]


@require_tools("git", "cmake")
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_an_install_from_a_git_url_outlives_its_clone(tmp_path, source, nvcc_project):
    clone = tmp_path / "clone"
    run("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    run_make("install", stage_plugin(clone / "stage"), f"PREFIX={tmp_path}/prefix", checkout=clone)
    shutil.rmtree(clone)
    assert_bare_name_works(tmp_path / "prefix/lib", source)
    assert_command_checks_project(tmp_path / "prefix", nvcc_project)


@require_tools("dpkg-buildpackage", "dh", "lintian", "cmake")
@pytest.mark.skipif(llvm_major() != 22, reason="packaging is the same for each LLVM")
def test_the_debian_package_passes_lintian_and_works(tmp_path, source, nvcc_project):
    settings = {"STAGE": str(stage_plugin(tmp_path / "stage")), "LLVM": str(llvm_major())}
    run(ROOT / "scripts/build-deb", tmp_path, env=settings)
    root = tmp_path / "root"
    run("dpkg-deb", "--extract", next(tmp_path.glob("*.deb")), root)
    assert_bare_name_works(next(root.glob("usr/lib/*-linux-gnu")), source)
    names = {path.name for path in root.rglob("*")}
    assert names >= {"kpasses.h", "manifest.schema.json", "kpasses.7.gz", "copyright"}
    assert names >= {"kpasses.pc", "kpassesConfig.cmake", "kpassesCheckCompilers.cmake"}
    assert names >= {"kpasses_nvcc.h", "kpasses-check.1.gz", "kpasses.fish", "_kpasses"}
    assert "--baseline" in (root / "usr/share/bash-completion/completions/kpasses").read_text()
    assert_command_checks_project(root / "usr", nvcc_project)
    assert os.access(next(root.rglob("link-launcher")), os.X_OK)


def test_the_man_page_names_every_option(prefix):
    page = (prefix / "share/man/man7/kpasses.7").read_text().replace("\\-", "-")
    error = opt("kpasses<no-such-option>", "", check=False).stderr
    options = error.partition("expected one of ")[2].strip().split(", ")
    assert len(options) > 1
    options_section = page[page.index(".SH OPTIONS") : page.index(".SH BUILD SYSTEMS")]
    assert [name for name in options if not re.search(rf"{name}\b", options_section)] == []
