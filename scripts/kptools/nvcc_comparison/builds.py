"""Build one CUDA source with nvcc, stock clang, and clang with the plugin."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from kptools.measure import measure
from kptools.nvcc_comparison.metrics import KernelMetrics, measure_kernels
from kptools.resources import DEFAULT_BLOCK_SIZE
from kptools.toolchain import (
    INCLUDE,
    PLUGIN,
    Argument,
    cuda_tool,
    get_cuda_header_flags,
    run,
    tool,
)

# What clang's CUDA driver passes to the optimizer and the back end, for an input that is bitcode.
BITCODE_FLAGS = """--target=nvptx64-nvidia-cuda -march=sm_90 --cuda-feature=+ptx88 -O3 -x ir
    -mllvm -enable-memcpyopt-without-libcalls -mllvm -nvptx-fma-level=2"""


@dataclass(frozen=True)
class CudaSource:
    name: str
    path: Path
    flags: Sequence[str] = ()
    """For both compilers."""
    nvcc_flags: Sequence[str] = ()
    clang_flags: Sequence[str] = ()
    block_size: int = DEFAULT_BLOCK_SIZE
    """Threads of the kernels that have no launch bound."""


@dataclass(frozen=True)
class Build:
    kernels: dict[str, KernelMetrics]
    seconds: float
    """CPU time from the source to PTX."""


@cache
def _get_version(compiler: Path) -> str:
    return run(compiler, "--version").stdout


@dataclass(frozen=True)
class Builder:
    cache_directory: Path
    """Entries depend on the source file, the flags and the compiler, but not on headers."""
    reuses_bitcode: bool
    """Parse each source once, and run only clang's optimizer and back end for each build."""

    def build_with_nvcc(self, source: CudaSource) -> Build:
        flags = ["-x", "cu", "-arch=sm_90", "-O3", f"-I{INCLUDE}", *source.flags]
        command: list[Argument] = [*flags, *source.nvcc_flags, "-ptx", source.path]
        return self._measure(source, *self._compile(source, cuda_tool("nvcc"), command, ".ptx"))

    def build_with_clang(self, source: CudaSource, *, plugin: bool) -> Build:
        clang, parse_seconds = tool("clang"), 0.0
        flags = [*get_cuda_header_flags(), "-O3", f"-I{INCLUDE}", *source.flags]
        command: list[Argument] = [*flags, *source.clang_flags, source.path]
        if self.reuses_bitcode:
            command += ["-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c"]
            bitcode, parse_seconds = self._compile(source, clang, command, ".bc")
            command = [*BITCODE_FLAGS.split(), bitcode]
        if plugin:
            with tempfile.NamedTemporaryFile(suffix=".ptx") as output:
                cost = measure(clang, *command, f"-fpass-plugin={PLUGIN}", "-S", "-o", output.name)
                return self._measure(source, Path(output.name), parse_seconds + cost.seconds)
        ptx, seconds = self._compile(source, clang, [*command, "-S"], ".ptx")
        return self._measure(source, ptx, parse_seconds + seconds)

    def _get_entry(self, key: object, suffix: str, write: Callable[[Path], object]) -> Path:
        """`write` creates the entry if it is missing. Concurrent runs may share the cache."""
        entry = self.cache_directory / (
            hashlib.sha256(repr(key).encode()).hexdigest()[:24] + suffix
        )
        if not entry.exists():
            with tempfile.TemporaryDirectory(dir=self.cache_directory) as directory:
                partial = Path(directory, entry.name)
                write(partial)
                for path in sorted(Path(directory).iterdir(), key=lambda path: path == partial):
                    path.rename(self.cache_directory / path.name)
        return entry

    def _compile(
        self, source: CudaSource, compiler: Path, arguments: Sequence[Argument], suffix: str
    ) -> tuple[Path, float]:
        """The output file and the CPU time."""

        def write(output: Path) -> None:
            seconds = measure(compiler, *arguments, "-o", output).seconds
            output.with_suffix(".seconds").write_text(str(seconds), encoding="utf-8")

        key = (_get_version(compiler), source.path.read_bytes(), str(source.path), suffix)
        flags = (source.flags, source.nvcc_flags, source.clang_flags, self.reuses_bitcode)
        output = self._get_entry((key, flags), suffix, write)
        return output, float(output.with_suffix(".seconds").read_bytes())

    def _measure(self, source: CudaSource, ptx_path: Path, seconds: float) -> Build:
        ptx = ptx_path.read_text(encoding="utf-8", errors="replace")

        def write(output: Path) -> None:
            kernels = measure_kernels(ptx, source.block_size)
            output.write_text(json.dumps(kernels, default=asdict), encoding="utf-8")

        key = (_get_version(cuda_tool("ptxas")), ptx, source.block_size)
        kernels = json.loads(self._get_entry(key, ".json", write).read_bytes())
        return Build({name: KernelMetrics(**fields) for name, fields in kernels.items()}, seconds)
