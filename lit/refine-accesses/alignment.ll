; An array is aligned only if the linker cannot replace it by a less aligned definition.

; RUN: %opt -passes=kp-refine-accesses -S %s | FileCheck %s

target triple = "nvptx64-nvidia-cuda"

; CHECK: @of_kernel = internal {{.*}} align 16
; CHECK: @of_function = linkonce_odr {{.*}} align 2
; CHECK: @exported = {{.*}} align 2
@of_kernel = linkonce_odr addrspace(3) global [64 x i16] undef, align 2
@of_function = linkonce_odr addrspace(3) global [64 x i16] undef, align 2
@exported = addrspace(3) global [64 x i16] undef, align 2

; CHECK-LABEL: @kernel(
; CHECK: store {{.*}} %aligned, align 16
; CHECK: store {{.*}} %unaligned, align 2
; CHECK: store {{.*}} @exported, align 2
define ptx_kernel void @kernel(i32 %i, <4 x i32> %value) {
  %aligned = getelementptr [8 x i16], ptr addrspace(3) @of_kernel, i32 %i
  %unaligned = getelementptr i16, ptr addrspace(3) @of_kernel, i32 %i
  store <4 x i32> %value, ptr addrspace(3) %aligned, align 2
  store <4 x i32> %value, ptr addrspace(3) %unaligned, align 2
  store <4 x i32> %value, ptr addrspace(3) @exported, align 2
  ret void
}

define void @function(<4 x i32> %value) {
  store <4 x i32> %value, ptr addrspace(3) @of_function, align 2
  ret void
}
