; Run by name, the pass cannot tell a pragma from LLVM's own mark, and obeys both.

; RUN: %opt -passes=kp-promote-arrays -S %s | FileCheck %s

target triple = "nvptx64-nvidia-cuda"

; CHECK-LABEL: @promoted(
; CHECK-NOT: alloca
; CHECK: ret i32 3
define i32 @promoted() {
entry:
  %array = alloca [4 x i32]
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %element = getelementptr i32, ptr %array, i32 %i
  store i32 %i, ptr %element
  %next = add i32 %i, 1
  %done = icmp eq i32 %next, 4
  br i1 %done, label %exit, label %loop
exit:
  %last = getelementptr i32, ptr %array, i32 3
  %value = load i32, ptr %last
  ret i32 %value
}

; CHECK-LABEL: @disabled(
; CHECK: alloca
define i32 @disabled() {
entry:
  %array = alloca [4 x i32]
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %element = getelementptr i32, ptr %array, i32 %i
  store i32 %i, ptr %element
  %next = add i32 %i, 1
  %done = icmp eq i32 %next, 4
  br i1 %done, label %exit, label %loop, !llvm.loop !0
exit:
  %value = load i32, ptr %array
  ret i32 %value
}

; CHECK-LABEL: @not_optimized(
; CHECK: alloca
define i32 @not_optimized() noinline optnone {
  %slot = alloca i32
  store i32 1, ptr %slot
  %value = load i32, ptr %slot
  ret i32 %value
}

!0 = distinct !{!0, !1}
!1 = !{!"llvm.loop.unroll.disable"}

; Both paths compute the same sum, so one register serves them.
; CHECK-LABEL: @equal_phi(
; CHECK-NOT: phi
; CHECK: ret i32
define i32 @equal_phi(i32 %x, i1 %is_taken, ptr %out) {
  %slot = alloca i32
  br i1 %is_taken, label %taken, label %skipped
taken:
  %first = add nsw i32 %x, 192
  store i32 %first, ptr %out
  br label %exit
skipped:
  %second = add i32 %x, 192
  store volatile i16 0, ptr %out
  br label %exit
exit:
  %sum = phi i32 [ %first, %taken ], [ %second, %skipped ]
  ret i32 %sum
}
