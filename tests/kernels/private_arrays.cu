// Stock clang leaves local memory in each of these kernels. The prefix of its name says whether the
// plugin removes it; the comment before a `kept_` kernel is the reason that its remark gives.
#include "cuda_subset.h"
#define PARAMETERS const float *in, float *out, int n
#define TEST(name) KERNEL void name(PARAMETERS)
#define FOR(i, count) for (int i = 0; i < (count); i++)
#define ACCUMULATE(count) FOR(k, n) FOR(i, count) sum[i] += in[k * n + i + TX] * in[k]
#define STORE(count) FOR(i, count) out[i * 32 + TX * n % 32] = sum[i]

struct Row { float values[48]; };
struct Table { int bias; Row row; };
__device__ inline float get_value(Table table, int index) { return table.row.values[index]; }
__device__ inline float get_value(Row row, int index) { return row.values[index]; }

TEST(promoted_accumulators) {
  float sum[48] = {};
  ACCUMULATE(48);
  STORE(48);
}

TEST(promoted_triangle) {
  float sum[12][12] = {};
  FOR(k, n) FOR(i, 12) FOR(j, i + 1) sum[i][j] += in[k * n + i + TX] / in[k * n + j];
  FOR(i, 12) FOR(j, i + 1) out[(i * 12 + j) * 32 + TX] = sum[i][j];
}

TEST(promoted_inside_a_rolled_loop) {
  float sum[48] = {};
#pragma unroll 1
  FOR(k, 4) FOR(i, 48) sum[i] += in[k * n + i + TX] * in[k];
  STORE(48);
}

TEST(promoted_early_exit) {
  float sum[24];
  FOR(i, 24) { if (i >= n) break; sum[i] = in[i * n + TX]; }
  __syncthreads();
  FOR(i, 24) { if (i >= n) break; out[i * 32 + TX] = sum[i]; }
}

TEST(promoted_pointer_table) {
  __shared__ float even[32], odd[32];
  float *stages[2];
  stages[0] = even, stages[1] = odd, even[TX] = in[TX];
  FOR(k, n) {
    __syncthreads();
    stages[~k & 1][TX] = stages[k & 1][TX ^ 1] + in[k];
  }
  out[TX] = stages[n & 1][TX];
}

TEST(promoted_insertion) {
  float best[8];
  FOR(i, 8) best[i] = 2;
  FOR(k, n * 3) {
    float value = in[k * 32 + TX];
    int j = 7;
    if (value >= best[7]) continue;
    for (; j > 0 && best[j - 1] > value; j--) best[j] = best[j - 1];
    best[j] = value;
  }
  FOR(i, 8) out[i * 32 + TX] = best[i];
}

TEST(promoted_default_value) {
  __shared__ float2 tile[32];
  tile[TX] = ((const float2 *)in)[TX];
  __syncthreads();
  float2 fallback = {in[0], in[n]};
  ((float2 *)out)[TX] = TX < n ? tile[TX + 1] : fallback;
}

// Too large for LLVM's inliner.
__device__ void mix_state(float *state, const float *in) {
#pragma unroll
  FOR(i, 200) state[i % 8] = state[(i + 1) % 8] * state[(i + 5) % 8] * 0.01f + in[i] * in[i + 1];
}

TEST(promoted_through_a_call) {
  float state[8];
  FOR(i, 8) state[i] = in[TX + i];
  mix_state(state, in + n), mix_state(state, in + TX);
  FOR(i, 8) out[i * 32 + TX] = state[i];
}

TEST(promoted_vector_swap) {
  float4 *pair = (float4 *)out + TX, first = pair[0];
  pair[0] = pair[n * 32], pair[n * 32] = first;
}

TEST(promoted_struct_swap) {
  Row *pair = (Row *)out + TX, first = pair[0];
  pair[0] = pair[n * 32], pair[n * 32] = first;
}

KERNEL void promoted_parameter(PARAMETERS, Table table) { out[TX] = get_value(table, TX); }
KERNEL void promoted_parameter_field(PARAMETERS, Table table) { out[TX] = get_value(table.row, TX); }

// an index is known only at run time
KERNEL void kept_written_parameter(PARAMETERS, Table table) {
  Row row = table.row;
  table.row.values[n] = in[TX];
  out[TX] = row.values[TX] + table.row.values[TX];
}

// an index is known only at run time
TEST(kept_run_time_index) {
  float sum[48] = {};
  ACCUMULATE(48);
  out[TX] = sum[TX];
}

// a loop that indexes it has its unrolling limited by a pragma
TEST(kept_unroll_1) {
  float sum[48] = {};
  ACCUMULATE(48);
#pragma unroll 1
  STORE(48);
}

// a loop that indexes it has its unrolling limited by a pragma
TEST(kept_unroll_4) {
  float sum[48] = {};
  ACCUMULATE(48);
#pragma unroll 4
  STORE(48);
}

// it would take about \d+ registers, and the limit is 64
KERNEL void __launch_bounds__(1024) kept_launch_bound(PARAMETERS) {
  float sum[62] = {};
  ACCUMULATE(62);
  STORE(62);
}

// it would take about \d+ registers, and the limit is 40
KERNEL void __attribute__((launch_bounds(256, 6))) kept_resident_blocks(PARAMETERS) {
  float sum[48] = {};
  ACCUMULATE(48);
  STORE(48);
}

// it has a volatile or atomic access
TEST(kept_volatile) {
  volatile float sum[48];
  FOR(i, 48) sum[i] = in[i];
  out[TX] = sum[TX];
}
