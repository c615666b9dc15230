// Each kernel's name starts with what the plugin improves: the width of its `global_` or `shared_`
// accesses, or their address space (`generic_`). It leaves an `unchanged_` kernel as it is.
#include "cuda_subset.h"
#define TEST(name) KERNEL void name(const float *__restrict__ in, float *out, int n)
#define FOR(i, count) for (int i = 0; i < (count); i++)

struct Row { float values[40]; };
struct alignas(16) Block { float values[68]; };
struct Triple { float x, y, z; };

TEST(global_vector_copy) { ((float4 *)out)[TX] = ((const float4 *)in)[TX + n]; }
TEST(global_struct_copy) { ((Row *)out)[TX] = ((const Row *)in)[TX + n]; }
TEST(global_struct_fill) { ((Block *)out)[TX] = {}; }
TEST(global_run_time_length) { memcpy((float4 *)out + TX * 8, (const float4 *)in + TX, n * 16); }

TEST(global_overlapping_move) {
  float4 *row = (float4 *)out + TX * 32;
  __builtin_memmove(row + TX % 3, row + 1, 160);
}

TEST(global_load_with_conditional_use) {
  float4 v = ((const float4 *)in)[TX];
  if (TX < n) out[TX + 32] = v.x;
  out[TX] = v.y + v.z + v.w;
}

TEST(global_pair_with_conditional_use) {
  float2 v = ((const float2 *)in)[TX];
  if (v.y > 0.7f) out[TX] = v.x;
}

KERNEL void global_store_in_two_branches(float4 *in, float4 *out, int n) {
  float x = in[TX].x;
  float4 first = {x, x * 2, x * 3, x * 4}, second = {x + 1, x + 2, x + 3, x + 5};
  if (x > 0.7f) out[TX] = first;
  else in[TX + n * 32] = second;
}

TEST(global_copy_with_a_changed_field) {
  float4 v = ((const float4 *)in)[TX];
  v.w *= 2;
  ((float4 *)out)[TX] = v;
}

TEST(shared_vector_in_short_array) {
  __shared__ short tile[32][8];
  *(float4 *)tile[TX] = ((const float4 *)in)[TX];
  __syncthreads();
  ((float4 *)out)[TX] = *(float4 *)tile[TX ^ 1];
}

#define DISTANCES(count)                                                                           \
  __shared__ float points[3][32];                                                                  \
  FOR(axis, 3) points[axis][TX] = in[axis * 32 + TX];                                              \
  __syncthreads();                                                                                 \
  float x = in[TX + 96], sum = 0;                                                                  \
  FOR(i, count) {                                                                                  \
    float a = points[0][i] - x, b = points[1][i] - x, c = points[2][i] - x;                        \
    float r = a * a + b * b + c * c;                                                               \
    sum += a * r * r * (r + 2) * (r + 3) * (b + 4) * (c + 5) * (b - r), x += 0.001f * b;           \
  }                                                                                                \
  out[TX] = sum

TEST(shared_constant_loop) { DISTANCES(32); }
TEST(shared_run_time_loop) { DISTANCES(n); }

TEST(generic_matrix) {
  __shared__ __attribute__((aligned(32))) short tile[16][24];
  FOR(i, 6) ((int *)tile)[i * 32 + TX] = i * TX;
  __syncthreads();
  int fragment[8];
  float sum[8];
  __hmma_m16n16k16_ld_a(fragment, (const int *)tile, 24, 0);
  FOR(i, 8) sum[i] = fragment[i];
  __hmma_m16n16k16_st_c_f32(out, sum, 16, 0);
}

TEST(generic_choice) {
  __shared__ float tile[32];
  tile[TX] = in[TX];
  __syncthreads();
  out[TX] = TX < 31 ? tile[TX + 1] : in[n];
}

TEST(generic_vector_choice) {
  __shared__ float4 tile[32];
  tile[TX] = ((const float4 *)in)[TX];
  __syncthreads();
  float4 v = TX < 31 ? tile[TX + 1] : ((const float4 *)in)[n];
  out[TX] = v.x * v.y + v.z * v.w;
}

__device__ __attribute__((noinline)) void add_pair(const float *pair, float *sum) {
  if (pair) *sum += pair[0] + pair[1];
}

TEST(generic_callee) {
  __shared__ float tile[32];
  tile[TX] = in[TX];
  __syncthreads();
  add_pair(tile + TX / 2, out + TX);
  add_pair(TX < n ? in + TX : nullptr, out + TX);
}

// Another thread reads the pointer that each one stores.
KERNEL void generic_loaded_pointer(const float *in, float *out, int n) {
  const float **rows = (const float **)out + 32;
  rows[TX] = in + TX * n;
  __syncthreads();
  out[TX] = rows[TX ^ 1][1];
  __syncthreads();
  rows[TX] = nullptr;
}

TEST(unchanged_loaded_shared_pointer) {
  __shared__ float tile[32];
  const float **rows = (const float **)out + 32;
  tile[TX] = in[TX], rows[TX] = tile + TX;
  __syncthreads();
  out[TX] = *rows[TX ^ 1];
  __syncthreads();
  rows[TX] = nullptr;
}

TEST(unchanged_unaligned_copy) { ((Triple *)(out + 1))[TX] = ((const Triple *)(in + n))[TX]; }

TEST(unchanged_unaligned_rows) {
  __shared__ short tile[32][9];
  FOR(i, 8) tile[TX][i] = in[i * n];
  __syncthreads();
  out[TX] = tile[TX ^ 1][2] * tile[TX ^ 1][3];
}

TEST(unchanged_rolled_loop) {
  __shared__ float tile[32];
  tile[TX] = in[TX];
  __syncthreads();
  float sum = 0;
#pragma unroll 1
  FOR(i, 32) sum += tile[i] * TX;
  out[TX] = sum;
}

// With padding before `tile`, the arrays would not fit in 48 KiB.
TEST(unchanged_at_the_limit) {
  __shared__ short first[1], tile[3071][8], last[7];
  if (TX == 0) first[0] = n, last[n] = 1;
  FOR(i, 8) tile[TX][i] = in[i * n];
  __syncthreads();
  out[TX] = tile[n][TX % 8] + first[0] + last[n + TX / 32];
}
