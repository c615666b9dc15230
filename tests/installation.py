"""Installs the plugin under test as `make install` does, without building it again."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from kptools.toolchain import PLUGIN, ROOT, clang, llvm_major, run

COMMAND = Path(os.environ.get("KPASSES_COMMAND", PLUGIN.with_name("kpasses")))
AMDGCN = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-O3"]


def require_tools(*tools: str | Path) -> pytest.MarkDecorator:
    """Skips a test unless each of `tools`, a path or a name on the PATH, is an executable."""
    missing_tools = [str(name) for name in tools if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing_tools), reason=f"requires {', '.join(missing_tools)}")


def generate_transpose_source(name: str) -> str:
    """Returns a kernel with a bank conflict, in C, which every build tool supports."""
    return f"""
__attribute__((amdgpu_kernel, visibility("protected")))
void {name}(const float *in, float *out) {{
  static float tile[32][32] __attribute__((address_space(3), loader_uninitialized));
  unsigned x = __builtin_amdgcn_workitem_id_x(), y = __builtin_amdgcn_workitem_id_y();
  for (int j = 0; j < 32; j += 8) tile[y + j][x] = in[(y + j) * 32 + x];
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  for (int j = 0; j < 32; j += 8) out[(y + j) * 32 + x] = tile[x][y + j];
}}
"""


def stage_plugin(directory: Path, suffix: bytes = b"") -> Path:
    """Fills `directory` as `make` fills STAGE. `suffix` changes the plugin's hash."""
    directory.mkdir(exist_ok=True)
    shutil.copy(COMMAND, directory / "kpasses")
    staged_path = shutil.copyfile(PLUGIN, directory / f"llvm-{llvm_major()}.so")
    with staged_path.open("ab") as plugin:
        plugin.write(suffix)
    return directory


def run_make(
    make_target: str, stage_directory: Path, *settings: str, checkout: Path = ROOT
) -> None:
    run(
        "make",
        "-C",
        checkout,
        make_target,
        f"STAGE={stage_directory}",
        f"LLVM={llvm_major()}",
        *settings,
    )


def query_pkg_config(prefix: Path, flag_kind: str, options: str = "") -> list[str]:
    environment = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    setting = [f"--define-variable=options={options}"] if options else []
    return shlex.split(run("pkg-config", *setting, flag_kind, "kpasses", env=environment).stdout)


def compile_reference_object(source: Path, *, plugin: bool, options: str = "") -> bytes:
    """Compiles `source` with the plugin under test, or with stock clang."""
    output = source.with_suffix(".expected")
    clang(*AMDGCN, "-c", source, "-o", output, plugin=plugin, options=options)
    return output.read_bytes()
