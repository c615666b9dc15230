// Column filters whose stores suggest groups of 16x8. Taller groups are valid too: they store some
// values twice, and index past the end of a row.
#include "cuda_subset.h"

#define FILTER(strip)                                                                              \
  _Pragma("unroll") for (int i = 0; i < 10; i++) strip[TX][TY + 8 * i] = in[TX * 80 + TY + 8 * i]; \
  __syncthreads();                                                                                 \
  _Pragma("unroll") for (int i = 0; i < 8; i++) {                                                  \
    float sum = 0;                                                                                 \
    _Pragma("unroll") for (int j = 0; j <= 16; j++) sum += strip[TX][TY + 8 * i + j] * j;          \
    out[(TY * 8 + i) * 16 + TX] += sum;                                                            \
  }                                                                                                \
  __syncthreads()

KERNEL void plain(const float *in, float *out, int n) {
  __shared__ float strip[16][80];
  FILTER(strip);
}

KERNEL void with_stack_and_loop(const float *in, float *out, int n) {
  __shared__ float strip[16][80];
  volatile int rounds[2] = {1, 2};
#pragma nounroll
  for (int round = 0; round < rounds[n & 1]; round++) in += n;
  FILTER(strip);
}

KERNEL void two_stages(const float *in, float *out, int n) {
  __shared__ float first[16][80], second[16][80];
  FILTER(first);
  FILTER(second);
}

__device__ __attribute__((noinline)) float corner(const float *strip) { return strip[85]; }

KERNEL void passes_it_on(const float *in, float *out, int n) {
  __shared__ float strip[16][80];
  FILTER(strip);
  out[TY * 128 + TX] += corner(strip[TX / 4]);
}

#ifdef WITH_ASSEMBLY
KERNEL void defines_a_label(const float *in, float *out, int n) {
  __shared__ float strip[16][80];
  asm volatile("only_once:");
  FILTER(strip);
}
#endif
