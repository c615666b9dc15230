"""Runs `kpasses check` with the plugin and the clang under test."""

import json
from pathlib import Path
from typing import Any

from installation import COMMAND

from kptools.toolchain import PLUGIN, Argument, Completed, run, tool

# Without a toolkit's headers, a compile takes a few hundredths of a second.
NO_TOOLKIT = "-nocudainc"
PRELUDE = """
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#ifdef __HIP__
#define X __builtin_amdgcn_workitem_id_x()
#define BARRIER() __asm__ volatile("s_barrier" ::: "memory")
#else
#define X __nvvm_read_ptx_sreg_tid_x()
#define BARRIER() __syncthreads()
#endif
"""


def generate_kernel(name: str = "columns", pitch: int | str = 32, attribute: str = "") -> str:
    """Returns a kernel whose lanes each access one row. A pitch of 32 puts them in one bank."""
    return f"""
__global__ void {name}(float *data) {{
  {attribute} __shared__ float tile[32][{pitch}];
  tile[X % 32][0] = data[X];
  BARRIER();
  data[X] = tile[31 - X % 32][0];
}}
"""


def write_source(path: Argument, *kernels: str) -> Path:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PRELUDE + "".join(kernels or [generate_kernel()]), encoding="utf-8")
    return path


def create_entry(source: Argument, *flags: str) -> dict[str, Any]:
    """Returns an entry of a compilation database in the current directory."""
    arguments = ["nvcc", NO_TOOLKIT, *flags, "-c", str(source)]
    return {"directory": str(Path.cwd()), "file": str(source), "arguments": arguments}


def write_database(*entries: dict[str, Any]) -> None:
    Path("compile_commands.json").write_text(json.dumps(entries))


def run_check(*arguments: Argument, env: dict[str, str] | None = None) -> Completed:
    tools = {"KPASSES_PLUGIN": str(PLUGIN), "KPASSES_CLANG": str(tool("clang"))}
    return run(COMMAND, "check", *arguments, env=tools | (env or {}), check=False)


def get_report(*arguments: Argument) -> Any:
    result = run_check("--format=json", *arguments)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def get_statuses(*arguments: Argument) -> dict[str, str]:
    """Returns the status of each kernel's array. Every file must have been checked."""
    report = get_report(*arguments)
    assert report["unchecked"] == []
    return {finding["kernel"]: finding["status"] for finding in report["findings"]}


def assert_error(result: Completed, *expected_substrings: str) -> None:
    assert result.returncode == 2
    assert all(substring in result.stderr for substring in expected_substrings), result.stderr
