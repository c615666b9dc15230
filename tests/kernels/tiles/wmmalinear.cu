// launch: grid=32x32 block=128x1 n=2048 kind=conflict
// devices=sm_90
// A linear layer with bias and ReLU through the WMMA builtins. The cp.async builtin fills two static stages, and the
// accumulators go through a shared tile. The tuned variant adds 16 bytes to each operand row and 32 to each result row,
// and copies input rows 4 apart together.
#include "tile_subset.h"
#ifdef __clang__
#define COPY_ASYNC(target, source) \
  __nvvm_cp_async_cg_shared_global_16((__attribute__((address_space(3))) void *)(target), (__attribute__((address_space(1))) const void *)(source))
#define WAIT_FOR_COPIES() __nvvm_cp_async_wait_all()
#else
#include <mma.h>
#define COPY_ASYNC(target, source) \
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(target)), "l"(source) : "memory")
#define WAIT_FOR_COPIES() asm volatile("cp.async.wait_all;" ::: "memory")
#endif
constexpr int A_PITCH = 32 + 8 * TUNED, B_PITCH = 64 + 8 * TUNED, C_PITCH = 64 + 8 * TUNED, ROW_MAJOR = 0;
KERNEL void __launch_bounds__(128) wmmalinear(const float *in, float *out, int n) {
  __shared__ __attribute__((aligned(32))) unsigned short inputs[2][64][A_PITCH], weights[2][32][B_PITCH];
  __shared__ __attribute__((aligned(32))) float results[64][C_PITCH];
  const unsigned short *a = (const unsigned short *)in + blockIdx.y * 64 * n, *b = (const unsigned short *)in + n * n + blockIdx.x * 64;
  const int t = threadIdx.x, top = t / 64 * 32, left = t / 32 % 2 * 32;
  auto prefetch = [&](int stage, int k) {
    for (int i = t; i < 256; i += 128) {
      const int row = TUNED ? i / 32 * 8 + i / 8 % 4 + i / 4 % 2 * 4 : i / 4;
      COPY_ASYNC(&inputs[stage][row][i % 4 * 8], a + row * n + k + i % 4 * 8);
      COPY_ASYNC(&weights[stage][i / 8][i % 8 * 8], b + (k + i / 8) * n + i % 8 * 8);
    }
  };
  float sum[4][8] = {};
  prefetch(0, 0);
  for (int k = 0; k < n; k += 32) {
    const int stage = k / 32 % 2;
    WAIT_FOR_COPIES();
    __syncthreads();
    if (k + 32 < n) prefetch(1 - stage, k + 32);
#pragma unroll
    for (int step = 0; step < 32; step += 16) {
      int x[2][8], y[2][8];
#pragma unroll
      for (int i = 0; i < 2; i++) {
        __hmma_m16n16k16_ld_a(x[i], (const int *)&inputs[stage][top + i * 16][step], A_PITCH, ROW_MAJOR);
        __hmma_m16n16k16_ld_b(y[i], (const int *)&weights[stage][step][left + i * 16], B_PITCH, ROW_MAJOR);
#pragma unroll
        for (int j = 0; j < 8; j++) x[i][j] &= FINITE_HALVES, y[i][j] &= FINITE_HALVES;
      }
#pragma unroll
      for (int i = 0; i < 4; i++) __hmma_m16n16k16_mma_f32f32(sum[i], x[i / 2], y[i % 2], sum[i], 0, 0);
    }
  }
#pragma unroll
  for (int i = 0; i < 4; i++) __hmma_m16n16k16_st_c_f32(&results[top + i / 2 * 16][left + i % 2 * 16], sum[i], C_PITCH, ROW_MAJOR);
  __syncthreads();
  for (int i = t; i < 64 * 64; i += 128)
    out[(blockIdx.y * 64 + i / 64) * n + blockIdx.x * 64 + i % 64] = max(results[i / 64][i % 64] - in[blockIdx.x * 64 + i % 64], 0.0f);
}
