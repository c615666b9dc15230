"""find_package(kpasses) and kpasses_enable, tested by configuring and building projects."""

import shutil
import tomllib
from functools import cache
from pathlib import Path

import pytest
from installation import generate_transpose_source, require_tools, run_make, stage_plugin

from kptools.examples import KERNELS
from kptools.resources import cuda_tool
from kptools.toolchain import ROOT, llvm_major, run, tool

pytestmark = require_tools("cmake")

TRACE_PASSES = "--lto-debug-pass-manager"
PLUGIN_TRACE = "Running pass: kpasses"
BANK_REMARK = "[-Rpass=kp-lds-banks]"
USE_CLANG = f"-DCMAKE_CXX_COMPILER={tool('clang++')}"
AMDGCN_FLAGS = "--target=amdgcn-amd-amdhsa -mcpu=gfx942 -nogpulib -flto"
HIP_FLAGS = "-fgpu-rdc --offload-arch=gfx942 -nogpulib"
HIP_LINK_FLAGS = f"--hip-link {HIP_FLAGS} -no-hip-rt -Xoffload-linker {TRACE_PASSES}"
NEW_DRIVER_LINK_FLAGS = f"{HIP_LINK_FLAGS} -fuse-ld=lld --offload-new-driver"
if llvm_major() == 19:
    # clang-linker-wrapper 19 passes device linker flags to clang.
    NEW_DRIVER_LINK_FLAGS = NEW_DRIVER_LINK_FLAGS.replace(TRACE_PASSES, f"-Wl,{TRACE_PASSES}")
REQUIRE_HIP_TOOLS = require_tools(tool("ld.lld"), tool("clang-offload-bundler"))
# The system's CMake and, if the PATH has another one, that too.
CMAKE_PATHS = sorted({path for path in map(shutil.which, ["/usr/bin/cmake", "cmake"]) if path})
WITH_EACH_CMAKE = pytest.mark.parametrize("cmake", CMAKE_PATHS)


@cache
def get_cmake_version(cmake):
    return tuple(map(int, run(cmake, "--version").stdout.split()[2].split(".")[:2]))


def install_plugin(directory, suffix=b""):
    prefix = directory / "outils d'été"
    run_make("install", stage_plugin(directory / "stage", suffix), f"PREFIX={prefix}")
    return prefix


class Project:
    """A CMake project in the working directory."""

    def __init__(self, cmake, prefix):
        self.cmake, self.prefix = cmake, prefix

    def configure(self, body, *arguments, languages="CXX", check=True):
        Path("CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.20)\nproject(example {languages})\n"
            f"find_package(kpasses REQUIRED)\n{body}"
        )
        search_path = f"-DCMAKE_PREFIX_PATH={self.prefix}"
        result = run(self.cmake, "-B", "build", search_path, *arguments, check=check)
        # CMake wraps the lines of a diagnostic.
        result.stderr = " ".join(result.stderr.split())
        return result

    def build(self, *arguments):
        result = run(self.cmake, "--build", "build", *arguments)
        return result.stdout + result.stderr


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def prefix(install_directory):
    return install_plugin(install_directory)


@pytest.fixture
def cmake():
    return shutil.which("cmake")


@pytest.fixture
def project(cmake, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("main.cpp").write_text("int main() {}")
    return Project(cmake, prefix)


@WITH_EACH_CMAKE
def test_find_package_honours_minimum_versions_ranges_and_exact(project):
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    expected_results = {
        "": True,
        "0.0.1": True,
        version: True,
        "99": False,
        f"{version} EXACT": True,
        "0.0.1 EXACT": False,
        "99 EXACT": False,
        "0.0.1...99": True,
        f"{version}...<99": True,
        f"0.0.1...{version}": True,
        f"0.0.1...<{version}": False,
        "0.0.1...0.0.2": False,
        "98...99": False,
    }
    body = "".join(
        f'find_package(kpasses {request} QUIET)\nmessage(STATUS "[{request}] ${{kpasses_FOUND}}")\n'
        for request in expected_results
    )
    log = project.configure(body, languages="NONE").stdout
    assert {request: f"[{request}] 1" in log for request in expected_results} == expected_results


# Each case is (target kind, commands before the target, commands after the call, uses lld).
# `@` stands for the target's name.
LINKER_FLAG_CASES = [
    ("SHARED", "", "", False),
    ("EXE", "set(CMAKE_EXE_LINKER_FLAGS -fuse-ld=lld)", "", True),
    ("SHARED", "set(CMAKE_EXE_LINKER_FLAGS -fuse-ld=lld)", "", False),
    ("SHARED", "", "set(CMAKE_SHARED_LINKER_FLAGS -fuse-ld=lld)", True),
    ("MODULE", "set(CMAKE_SHARED_LINKER_FLAGS -fuse-ld=lld)", "", False),
    ("MODULE", "set(CMAKE_MODULE_LINKER_FLAGS_RELEASE -fuse-ld=lld)", "", True),
    ("EXE", "set(CMAKE_EXE_LINKER_FLAGS_DEBUG -fuse-ld=lld)", "", False),
    ("EXE", "", "target_link_options(@ PRIVATE $<$<CONFIG:Release>:-fuse-ld=lld>)", True),
    ("EXE", "add_link_options($<$<CONFIG:Debug>:-fuse-ld=lld>)", "", False),
    ("EXE", "add_link_options(-fuse-ld=lld)", "target_link_options(@ PRIVATE -fuse-ld=bfd)", False),
    ("SHARED", "", "target_link_libraries(@ PRIVATE lld_interface)", True),
    ("SHARED", "", f"set_property(TARGET @ PROPERTY LINK_FLAGS --ld-path={tool('ld.lld')})", True),
]
LINKER_TYPE_CASES = [
    ("EXE", "set(CMAKE_LINKER_TYPE LLD)", "", True),
    ("SHARED", "", "set_property(TARGET @ PROPERTY LINKER_TYPE LLD)", True),
    ("MODULE", "", "set_property(TARGET @ PROPERTY LINKER_TYPE $<$<CONFIG:Release>:LLD>)", True),
    ("EXE", "set(CMAKE_LINKER_TYPE LLD)", "set_property(TARGET @ PROPERTY LINKER_TYPE BFD)", False),
    ("EXE", "set(CMAKE_CXX_USING_LINKER_own -fuse-ld=lld)\nset(CMAKE_LINKER_TYPE own)", "", True),
]


@require_tools(tool("ld.lld"))
@pytest.mark.parametrize("cases", [LINKER_FLAG_CASES, LINKER_TYPE_CASES], ids=["flags", "type"])
@WITH_EACH_CMAKE
def test_the_link_loads_the_plugin_exactly_when_the_linker_is_lld(project, cases):
    if cases is LINKER_TYPE_CASES and get_cmake_version(project.cmake) < (3, 29):
        pytest.skip("LINKER_TYPE requires CMake 3.29")
    body = "add_library(lld_interface INTERFACE)\n"
    body += "target_link_options(lld_interface INTERFACE -fuse-ld=lld)\n"
    for index, (kind, prologue, epilogue, uses_lld) in enumerate(cases):
        definition = "add_executable(@" if kind == "EXE" else f"add_library(@ {kind}"
        commands = [prologue, f"{definition} ../main.cpp)", "kpasses_enable(@)", epilogue]
        if uses_lld:
            commands.append("target_compile_options(@ PRIVATE -flto)")
            commands.append(f"target_link_options(@ PRIVATE -flto -Wl,{TRACE_PASSES})")
        name = f"case{index}"
        Path(name).mkdir()
        Path(name, "CMakeLists.txt").write_text("\n".join(commands).replace("@", name))
        body += f"add_subdirectory({name})\n"
    assert not project.configure(body, USE_CLANG, "-DCMAKE_BUILD_TYPE=Release").stderr
    for index, case in enumerate(cases):
        log = project.build("--target", f"case{index}")
        assert (PLUGIN_TRACE in log) == case[-1], case
        assert "warning" not in log, case


@require_tools(tool("ld.lld"), "ninja")
def test_each_configuration_of_a_multi_config_build_has_its_own_linker(project):
    body = f"""
        add_executable(main main.cpp)
        kpasses_enable(main OPTIONS fold=off overlay=off)
        string(APPEND CMAKE_CXX_FLAGS_RELEASE " -flto")
        set(CMAKE_EXE_LINKER_FLAGS_RELEASE "-fuse-ld=lld -Wl,{TRACE_PASSES}")
    """
    project.configure(body, USE_CLANG, "-GNinja Multi-Config")
    for configuration in ("Debug", "Release"):
        log = project.build("--config", configuration)
        assert (PLUGIN_TRACE in log) == (configuration == "Release")
        run(f"build/{configuration}/main")


@pytest.mark.parametrize(
    ("compile_flags", "link_flags"),
    [
        pytest.param(
            AMDGCN_FLAGS, f"{AMDGCN_FLAGS} -Wl,{TRACE_PASSES}", marks=require_tools(tool("ld.lld"))
        ),
        pytest.param(f"-x hip -nogpuinc {HIP_FLAGS}", HIP_LINK_FLAGS, marks=REQUIRE_HIP_TOOLS),
        pytest.param(
            f"-x hip -nogpuinc {HIP_FLAGS}",
            f"{HIP_LINK_FLAGS} -fuse-ld=lld",
            marks=REQUIRE_HIP_TOOLS,
        ),
        pytest.param(
            f"-x hip -nogpuinc {HIP_FLAGS} --offload-new-driver",
            NEW_DRIVER_LINK_FLAGS,
            marks=require_tools(tool("ld.lld"), tool("clang-linker-wrapper")),
        ),
    ],
    ids=["amdgcn", "hip-rdc", "hip-rdc-lld", "hip-new-driver-lld"],
)
def test_one_call_covers_compiling_and_linking_device_code(project, compile_flags, link_flags):
    hip_source = (
        'extern "C" int hipLaunchKernel(const void *, struct dim3, struct dim3, void **,'
        " unsigned long, void *);\nstruct dim3 { unsigned x, y, z; };\n"
        f'#include "{KERNELS}/transpose.cu"\n'
    )
    source = hip_source if "hip" in compile_flags else generate_transpose_source("transpose")
    Path("kernel.cpp").write_text(f"#include <kpasses.h>\n{source}")
    body = f"""
        add_library(kernel SHARED kernel.cpp)
        kpasses_enable(kernel OPTIONS "overlay=off;fold=off" [[html=a, "b">.html]])
        target_compile_options(kernel PRIVATE -O3 -Rpass=kp-lds-banks {compile_flags})
        target_link_options(kernel PRIVATE "SHELL:{link_flags}")
    """
    project.configure(body, USE_CLANG)
    log = project.build()
    assert BANK_REMARK in log
    # clang-linker-wrapper 19 runs LTO itself, so lld receives no bitcode.
    lld_runs_lto = llvm_major() > 19 or link_flags != NEW_DRIVER_LINK_FLAGS
    assert (PLUGIN_TRACE in log) == lld_runs_lto
    assert Path('build/a, "b">.html').exists()


@require_tools(tool("ld.lld"))
@pytest.mark.parametrize("kind", ["STATIC", "OBJECT"])
def test_a_library_is_transformed_and_does_not_export_its_options(project, kind):
    Path("kernel.cpp").write_text(generate_transpose_source("transpose"))
    Path("empty.cpp").touch()
    body = f"""
        add_compile_options(-O3 -Rpass=kp-lds-banks {AMDGCN_FLAGS})
        add_link_options({AMDGCN_FLAGS} -Wl,{TRACE_PASSES})
        add_library(kernel {kind} kernel.cpp)
        add_library(example::kernel ALIAS kernel)
        kpasses_enable(example::kernel OPTIONS banks=off)
        kpasses_enable(kernel OPTIONS banks=on)
        foreach(name stock enabled)
          add_library(${{name}} SHARED empty.cpp)
          target_link_libraries(${{name}} PRIVATE kernel)
        endforeach()
        kpasses_enable(enabled)
    """
    project.configure(body, USE_CLANG)
    assert BANK_REMARK in project.build("--target", "kernel")
    assert PLUGIN_TRACE not in project.build("--target", "stock")
    assert PLUGIN_TRACE in project.build("--target", "enabled")


def test_a_change_of_options_or_plugin_recompiles(project, install_directory, tmp_path):
    Path("kernel.cpp").write_text(generate_transpose_source("transpose"))
    body = f"""
        add_library(kernel OBJECT kernel.cpp)
        target_compile_options(kernel PRIVATE -O3 -Rpass=kp-lds-banks {AMDGCN_FLAGS})
        kpasses_enable(kernel OPTIONS banks=${{BANKS}})
    """
    project.configure(body, USE_CLANG, "-DBANKS=on")
    assert BANK_REMARK in project.build()
    assert "Building" not in project.build()

    install_plugin(install_directory, bytes(tmp_path))
    assert BANK_REMARK in project.build()

    project.configure(body, "-DBANKS=off")
    log = project.build()
    assert "Building" in log
    assert BANK_REMARK not in log


@require_tools(tool("ld.lld"))
def test_the_projects_own_launchers_run_once(project):
    Path("launcher").write_text('#!/bin/sh\necho "$1" >>../launches\nshift\nexec "$@"\n')
    Path("launcher").chmod(0o755)
    body = f"""
        add_executable(main main.cpp)
        kpasses_enable(main)
        target_compile_options(main PRIVATE -flto)
        target_link_options(main PRIVATE -flto -fuse-ld=lld -Wl,{TRACE_PASSES})
        set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK "${{CMAKE_SOURCE_DIR}}/launcher rule")
        set_property(TARGET main PROPERTY CXX_LINKER_LAUNCHER ${{CMAKE_SOURCE_DIR}}/launcher linker)
    """
    project.configure(body, USE_CLANG)
    assert PLUGIN_TRACE in project.build()
    assert Path("launches").read_text().split() == ["rule", "linker"]


OTHER_LLD = Path(f"/usr/lib/llvm-{19 if llvm_major() == 22 else 22}/bin/ld.lld")


@require_tools(OTHER_LLD)
def test_an_lld_that_cannot_load_the_plugin_links_with_a_warning(project):
    body = "add_executable(main main.cpp)\nkpasses_enable(main)"
    project.configure(body, USE_CLANG, f"-DCMAKE_EXE_LINKER_FLAGS=--ld-path={OTHER_LLD}")
    assert f"warning: kpasses: linking without the plugin, which {OTHER_LLD}" in project.build()
    run("build/main")


@require_tools("g++")
def test_nvcc_sources_are_reported(project):
    nvcc = cuda_tool("nvcc")
    Path("kernel.cu").write_text("__global__ void kernel() {}")
    body = """
        add_library(mixed STATIC main.cpp)
        add_library(host_only STATIC main.cpp)
        kpasses_enable(mixed)
        kpasses_enable(host_only)
        enable_language(CUDA)
        target_sources(mixed PRIVATE kernel.cu)
        set_property(TARGET mixed PROPERTY CUDA_ARCHITECTURES 90)
    """
    cuda_flags = [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_FLAGS=-L{nvcc.parents[1]}/lib"]
    warnings = project.configure(body, USE_CLANG, *cuda_flags).stderr
    assert "(mixed): CUDA sources, such as kernel.cu, are compiled without kpasses" in warnings
    assert "their compiler is NVIDIA" in warnings
    assert "(host_only)" not in warnings
    project.build()


@require_tools("gcc")
@WITH_EACH_CMAKE
def test_gcc_sources_are_reported_however_they_are_added(project):
    for name in ("helper.c", "by_property.inc", "compiled_as_cxx.c"):
        Path(name).write_text("int helper;")
    body = """
        add_library(with_sources INTERFACE)
        target_sources(with_sources INTERFACE helper.c)
        add_library(indirect INTERFACE)
        target_link_libraries(indirect INTERFACE with_sources)
        foreach(name plain conditional inherited overridden unaffected)
          add_library(${name} STATIC main.cpp)
          kpasses_enable(${name})
        endforeach()
        target_sources(plain PRIVATE helper.c)
        target_sources(conditional PRIVATE $<$<NOT:$<CONFIG:Debug>>:helper.c>)
        target_link_libraries(inherited PRIVATE indirect)
        target_sources(overridden PRIVATE by_property.inc)
        set_source_files_properties(by_property.inc PROPERTIES LANGUAGE C)
        target_sources(unaffected PRIVATE compiled_as_cxx.c)
        set_source_files_properties(compiled_as_cxx.c PROPERTIES LANGUAGE CXX)
    """
    result = project.configure(body, USE_CLANG, "-DCMAKE_C_COMPILER=gcc", languages="C CXX")
    for name in ("plain", "conditional", "inherited", "overridden"):
        assert f"kpasses_enable({name}): C sources" in result.stderr
    assert "(unaffected)" not in result.stderr
    project.build()


@require_tools("g++")
def test_a_project_without_clang_is_an_error(project):
    body = "add_library(kernel main.cpp)\nkpasses_enable(kernel)"
    result = project.configure(body, "-DCMAKE_CXX_COMPILER=g++", check=False)
    assert result.returncode != 0
    assert "only clang can load kpasses" in result.stderr


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("kpasses_enable(kernel)", "there is no target with this name"),
        ("add_library(kernel INTERFACE)\nkpasses_enable(kernel)", "expected an executable or"),
        ("kpasses_enable(kernel banks=off)", "expected OPTIONS before 'banks=off'"),
    ],
    ids=["undefined", "interface", "keyword"],
)
def test_invalid_arguments_are_errors(project, body, expected_message):
    result = project.configure(body, languages="NONE", check=False)
    assert result.returncode != 0
    assert expected_message in result.stderr
