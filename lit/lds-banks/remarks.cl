// What the pass says, on a device that it does not know.

// RUN: %clang --target=spir64 -O2 -S -emit-llvm -Rpass=kp-lds-banks -Rpass-missed=kp-lds-banks \
// RUN:   %s -o %t.ll 2>&1 | FileCheck %s
// RUN: FileCheck %s --check-prefix=IR < %t.ll
// RUN: env KPASSES_OPTIONS=banks=off %clang --target=spir64 -O2 -S -emit-llvm %s -o - \
// RUN:   | not grep kpasses.layout
// RUN: %clang --target=spir64 -O0 -S -emit-llvm -Rpass-missed=kp-lds-banks %s -o %t.ll 2>&1 \
// RUN:   | FileCheck %s --check-prefix=O0

// The array does not grow, and only one variable has the name by which PoCL counts it.
// IR: @transpose.tile = internal addrspace(3) global [4096 x i8]
// IR-NOT: @transpose.
// IR: define
// O0: 'tile' in 'transpose' keeps its layout: not analysed, because 'transpose' is not optimised

kernel void transpose(global float *data) {
  local float tile[32][32];
  int x = get_local_id(0), y = get_local_id(1);
  tile[y][x] = data[y * 32 + x];
  barrier(CLK_LOCAL_MEM_FENCE);
  // CHECK: remarks.cl:[[@LINE+1]]:{{.*}}'tile' in 'transpose': swizzled as {{.*}}; conflict factor 16.5 -> 1.0, 4096 -> 4096 bytes
  data[y * 32 + x] = tile[x][y];
}

kernel void argument(global float *data, local float *scratch) {
  // CHECK: remarks.cl:[[@LINE+1]]:{{.*}}argument 2 in 'argument' keeps its layout (conflict factor 8.5): it is a local pointer argument, whose size a kernel cannot read on this target; suggestion: {{.*}}(conflict factor 1.0
  scratch[get_local_id(0) * 16] = data[get_local_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  data[get_local_id(0)] = scratch[get_local_id(0)];
}

void elsewhere(local float *);

kernel void escapes(global float *data) {
  local float tile[1024];
  // CHECK: remarks.cl:[[@LINE+1]]:{{.*}}'tile' in 'escapes' keeps its layout (conflict factor 32.0): {{.*}}'elsewhere'
  tile[get_local_id(0) * 32] = data[get_local_id(0)];
  elsewhere(tile);
}

// The caller may have padded it already, so no conflict is assumed.
// CHECK: 'tile' in 'pitch' keeps its layout{{.*}}: the best layout depends on the thread block size or a kernel argument
kernel void pitch(global float *data, int pitch) {
  local float tile[2048];
  int x = get_local_id(0), y = get_local_id(1);
  tile[y * pitch + x] = data[y * 32 + x];
  barrier(CLK_LOCAL_MEM_FENCE);
  data[y * 32 + x] = tile[x * pitch + y];
}
