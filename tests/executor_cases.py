"""Builds the small kernels that test the executor itself."""

from kptools.examples import KERNELS
from kptools.executor import Buffer, Launch, execute
from kptools.toolchain import DEVICE_FLAGS, clang

OPENCL_TARGETS = {
    "amdgcn": ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib"],
    "nvptx64": ["--target=nvptx64--nvidiacl", "-Xclang", "-cl-ext=+cl_khr_fp16"],
    "spir": ["--target=spir"],
    "spir64": ["--target=spir64"],
}
TO_IR = ["-S", "-emit-llvm", "-o", "-", "-"]
OUT = Buffer.zeros("i32", 64)


def compile_opencl(source, target="amdgcn", level="-O2"):
    flags = ["-x", "cl", "-cl-std=CL2.0", *OPENCL_TARGETS[target], level]
    return clang(*flags, *TO_IR, stdin=source, plugin=False).stdout


def compile_cuda(source, device="sm_90", *flags):
    prelude = ["-include", KERNELS / "prelude.h"]
    command = [*DEVICE_FLAGS[device], "-O2", *prelude, *flags, *TO_IR]
    return clang(*command, stdin=source, plugin=False).stdout


def create_kernel_ir(body, top="", attributes="", cpu="gfx942"):
    """A kernel with a 256-byte array `@s`, the thread id `%t` and its output slot `%slot`."""
    return f"""
    target triple = "amdgcn-amd-amdhsa"
    @s = internal addrspace(3) global [64 x i32] poison, align 16
    {top}
    define amdgpu_kernel void @k(ptr addrspace(1) %out) "target-cpu"="{cpu}" {attributes} {{
      %t = call i32 @llvm.amdgcn.workitem.id.x()
      %slot = getelementptr i32, ptr addrspace(1) %out, i32 %t
      {body}
      ret void
    }}"""


def get_fault_kinds(body, block=1, **parts):
    return execute(create_kernel_ir(body, **parts), Launch("k", [OUT], block)).fault_kinds
