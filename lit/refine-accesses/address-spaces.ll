; A pointer gets an address space only if every value that it can have is in that space.

; RUN: %opt -passes=kp-refine-accesses -S %s -o %t.ll -pass-remarks-missed=kp- 2>&1 | FileCheck %s --check-prefix=MISSED
; RUN: FileCheck %s < %t.ll
; RUN: llc -mcpu=sm_90 -mattr=+ptx80 %t.ll -o /dev/null

target triple = "nvptx64-nvidia-cuda"

@tile = internal addrspace(3) global [512 x i32] undef, align 32

declare void @llvm.nvvm.wmma.m8n8k32.store.d.row.stride.s32.p0(ptr, i32, i32, i32)
declare i32 @llvm.nvvm.wmma.m8n8k32.load.a.row.stride.s4.p0(ptr, i32)
declare void @elsewhere()

; CHECK-LABEL: @matrices(
; CHECK: stride.s32.p1(
; CHECK: stride.s32.p3(
; CHECK: stride.s32.p0(
define ptx_kernel void @matrices(ptr %out, i1 %is_shared) {
  %shared = addrspacecast ptr addrspace(3) @tile to ptr
  %either = select i1 %is_shared, ptr %shared, ptr %out
  call void @llvm.nvvm.wmma.m8n8k32.store.d.row.stride.s32.p0(ptr %out, i32 1, i32 2, i32 8)
  call void @llvm.nvvm.wmma.m8n8k32.store.d.row.stride.s32.p0(ptr %shared, i32 1, i32 2, i32 8)
  call void @llvm.nvvm.wmma.m8n8k32.store.d.row.stride.s32.p0(ptr %either, i32 1, i32 2, i32 8)
  ret void
}

; CHECK-LABEL: @loaded(
; CHECK: addrspacecast ptr %row to ptr addrspace(1)
define ptx_kernel void @loaded(ptr %rows) {
  %row = load ptr, ptr %rows
  store i32 0, ptr %row
  ret void
}

; MISSED: 'after_unknown_call' loads from memory: stay generic
; CHECK-LABEL: @after_unknown_call(
; CHECK: store i32 0, ptr %row
define ptx_kernel void @after_unknown_call(ptr %rows) {
  call void @elsewhere()
  %row = load ptr, ptr %rows
  store i32 0, ptr %row
  ret void
}

; CHECK-LABEL: @after_integer_store(
; CHECK: store i32 0, ptr %row
define ptx_kernel void @after_integer_store(ptr %rows) {
  store i64 ptrtoint (ptr addrspacecast (ptr addrspace(3) @tile to ptr) to i64), ptr %rows
  %row = load ptr, ptr %rows
  store i32 0, ptr %row
  ret void
}

; CHECK-LABEL: @after_constant_store(
; CHECK: store i32 0, ptr %row
define ptx_kernel void @after_constant_store(ptr %rows) {
  store ptr inttoptr (i64 add (i64 ptrtoint (ptr addrspacecast (ptr addrspace(3) @tile to ptr) to i64), i64 128) to ptr), ptr %rows
  %row = load ptr, ptr %rows
  store i32 0, ptr %row
  ret void
}

; CHECK-LABEL: @load_in_a_branch(
; CHECK: load.a.row.stride.s4.p0(
define ptx_kernel void @load_in_a_branch(ptr %out, i1 %is_active) {
  br i1 %is_active, label %active, label %exit
active:
  %word = call i32 @llvm.nvvm.wmma.m8n8k32.load.a.row.stride.s4.p0(ptr addrspacecast (ptr addrspace(3) @tile to ptr), i32 32)
  store i32 %word, ptr %out
  br label %exit
exit:
  ret void
}

; CHECK-LABEL: @after_private_store(
; CHECK: store i32 0, ptr %row
define ptx_kernel void @after_private_store(ptr %rows) {
  %slot = alloca i32
  store ptr %slot, ptr %rows
  %row = load ptr, ptr %rows
  store i32 0, ptr %row
  ret void
}

; CHECK-LABEL: @passes_shared_or_null(
; CHECK: call void @clear(
define ptx_kernel void @passes_shared_or_null(i1 %is_shared) {
  %shared = addrspacecast ptr addrspace(3) @tile to ptr
  %optional = select i1 %is_shared, ptr %shared, ptr null
  call void @clear(ptr %optional)
  ret void
}

define void @clear(ptr %word) noinline {
  store i32 0, ptr %word
  ret void
}

; MISSED: matrix loads and stores in 'matrices': 1 left generic
