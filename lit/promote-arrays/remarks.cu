// RUN: %clang %sm_90 -O3 -S -Rpass=kp-promote -Rpass-missed=kp-promote %s -o %t.ptx 2>&1 | grep remark: | FileCheck %s
// RUN: env KPASSES_OPTIONS=promote=off %clang %sm_90 -O3 -S -Rpass=kp-promote %s -o %t.ptx 2>&1 | count 0
// RUN: %clang %gfx942 -O3 -S -Rpass=kp-promote -Rpass-missed=kp-promote %s -o %t.s 2>&1 | count 0

#define KERNEL extern "C" __attribute__((global)) void
#define FOR(i, count) for (int i = 0; i < (count); i++)
struct Table { float values[40]; };
__attribute__((device)) void fill(float *);

KERNEL accumulate(float *data, int n) {
  // CHECK: [[@LINE+1]]:{{.*}}private variable of 192 bytes in 'accumulate': moved to registers
  float sum[48] = {};
  FOR(k, n) FOR(i, 48) sum[i] += data[k * n + i] * data[k];
  FOR(i, 48) data[i * n] = sum[i];
}

KERNEL look_up(float *data, int n, Table table) {
  // CHECK: [[@LINE+1]]:{{.*}}160 bytes in 'look_up': replaced by the by-value parameter that it copies
  Table copy = table;
  *data = copy.values[n];
}

KERNEL escape(float *data) {
  // CHECK: [[@LINE+1]]:{{.*}}stays in local memory, because its address is passed to 'fill(float*)'
  float values[4];
  fill(values);
  *data = values[1];
}

KERNEL too_long(float *data, int n) {
  // CHECK: [[@LINE+1]]:{{.*}}because unrolling and inlining would add more than {{[0-9]+}} instructions
  float values[64];
  FOR(i, 64) values[i] = data[i];
  FOR(i, 64) FOR(j, 64) values[i] += values[j] * data[i * n + j];
  FOR(i, 64) data[i] = values[i];
}

#ifdef __NVPTX__
KERNEL declares(int *data, int n) {
  // CHECK: [[@LINE+1]]:{{.*}}has assembly that defines a name outside braces
  int values[48];
  FOR(i, 48) values[i] = data[i * n];
  FOR(i, 48) {
    FOR(j, 12) values[i] = values[i] * data[i + j] + (values[i] >> 3);
    asm volatile(".reg .pred p; setp.lt.s32 p, %0, 0; @p neg.s32 %0, %0;" : "+r"(values[i]));
  }
  FOR(i, 48) data[i * n] = values[i];
}
#endif

KERNEL ring(float *data, int n) {
  // CHECK: [[@LINE+1]]:{{.*}}a loop that indexes it is much longer than it
  float sum[4] = {};
  FOR(i, 700) sum[i % 3] += data[i * n] / data[i];
  FOR(i, 4) data[i * n] = sum[i];
}

__attribute__((device)) void exported(float *data, int n) {
  // CHECK: [[@LINE+1]]:{{.*}}registers, and the limit is 64
  float sum[80] = {};
  FOR(k, n) FOR(i, 80) sum[i] += data[k * n + i] * data[k];
  FOR(i, 80) data[i * n] = sum[i];
}
