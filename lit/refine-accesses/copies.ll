; Each side of a copy keeps its own alignment, and a volatile or unaligned copy stays.

; RUN: %opt -passes=kp-refine-accesses -S %s -pass-remarks=kp- 2>%t.remarks | FileCheck %s
; RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

target triple = "nvptx64-nvidia-cuda"

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; REMARK: copy of 16 bytes in 'one_side': expanded to accesses of up to 16 bytes
; CHECK-LABEL: @one_side(
; CHECK: load {{.*}} align 16
; CHECK: store {{.*}} align 2
define void @one_side(ptr %to, ptr %from) {
  call void @llvm.memcpy.p0.p0.i64(ptr align 2 %to, ptr align 16 %from, i64 16, i1 false)
  ret void
}

; CHECK-LABEL: @kept(
; CHECK-COUNT-4: call void @llvm.memcpy
define void @kept(ptr %to, ptr %from, i64 %length) {
  call void @llvm.memcpy.p0.p0.i64(ptr align 16 %to, ptr align 16 %from, i64 16, i1 true)
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 256, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr align 8 %to, ptr align 8 %from, i64 32, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr align 16 %to, ptr align 16 %from, i64 %length, i1 false)
  ret void
}
