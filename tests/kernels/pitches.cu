// Ways to compute a run-time pitch, and to get it to an access.
// It is `n`, or `1 << shift`, or `total / count`.
#include "cuda_subset.h"

#define DEFINE_KERNEL(name) \
  KERNEL void name(const float *in, float *out, int n, int shift, int total, int count)
#define NOINLINE __attribute__((noinline))

extern __shared__ float pool[];

template <class Index> __device__ void fill(const float *in, int n, Index index) {
#pragma unroll 1
  for (int row = 0; row < 32; row++)
    for (int column = TX; column < n; column += 64) pool[index(row) + column] = in[row * n + column];
  __syncthreads();
}

template <class Index> __device__ float sum_row(int n, Index index) {
  float sum = 0;
  for (int column = 0; column < n; column++) sum += pool[index(TX % 32) + column];
  return sum;
}

template <class Index> __device__ void run(const float *in, float *out, int n, Index index) {
  fill(in, n, index);
  out[TX] = sum_row(n, index);
}

DEFINE_KERNEL(shifted) {
  run(in, out, 1 << shift, [&](int row) { return row << shift; });
}

DEFINE_KERNEL(clamped) {
  run(in, out, n, [&](int row) { return row * min(n, 256); });
}

// The kernel's entry must not divide by zero.
DEFINE_KERNEL(quotient) {
  out[TX] = 1;
  if (count != 0) run(in, out, total / count, [&](int row) { return row * (total / count); });
}

__device__ NOINLINE float sum_in_helper(int n) {
  return sum_row(n, [&](int row) { return row * n; });
}

__device__ NOINLINE float sum_in_nested_helper(int n) { return 2 * sum_in_helper(n); }

DEFINE_KERNEL(named_in_helper) {
  fill(in, n, [&](int row) { return row * n; });
  out[TX] = sum_in_nested_helper(n) + sum_in_helper(n);
}

struct View {
  float *data;
  int pitch;
};

template <class V> __device__ NOINLINE float sum_view(V view, V other) {
  float sum = 0;
  for (int column = 0; column < other.pitch; column++) sum += view.data[TX % 32 * view.pitch + column];
  return sum;
}

DEFINE_KERNEL(views_in_helpers) {
  View view{pool, n}, shorter{pool + 1, n - 1};
  fill(in, n, [&](int row) { return row * n; });
  out[TX] = sum_view<View>(view, shorter) + sum_view<const View &>(view, shorter);
}

__device__ NOINLINE float advance_and_read(const View &view, View &alias) {
  alias.data += 1;
  return view.data[TX % 32 * view.pitch];
}

// The callee changes the view through another parameter.
DEFINE_KERNEL(aliased_view) {
  View view{pool, n};
  fill(in, n, [&](int row) { return row * n; });
  out[TX] = advance_and_read(view, view);
}
