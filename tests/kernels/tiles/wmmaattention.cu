// launch: grid=16x256 block=128x1 n=1024 kind=conflict
// dynamic_shared_bytes=55296
// devices=sm_90
// Attention with squared scores in place of softmax, through the WMMA API on dynamic shared memory. Scores are stored to
// a float tile and converted by plain accesses. Needs CUDA's headers. The tuned variant adds 8 elements to each row.
#include <mma.h>
#ifndef TUNED
#define TUNED 0
#endif
using namespace nvcuda;
constexpr int PITCH = 64 + 8 * TUNED;
__device__ inline void load_tile(half *tile, const float *source) {
  for (int i = threadIdx.x; i < 64 * 32; i += blockDim.x)
    *(half2 *)&tile[i / 32 * PITCH + i % 32 * 2] = __float22half2_rn(((const float2 *)source)[i]);
}
extern "C" __global__ void __launch_bounds__(128) wmmaattention(const float *in, float *out, int n) {
  extern __shared__ __align__(128) half smem[];
  half *queries = smem, *keys = queries + 64 * PITCH, *values = keys + 64 * PITCH, *weights = values + 64 * PITCH;
  float *scores = reinterpret_cast<float *>(weights + 64 * PITCH);
  const float *head = in + blockIdx.y * 3 * n * 64;
  const int top = threadIdx.x / 32 * 16;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> key;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> value;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> score[4], result[4];
  for (int j = 0; j < 4; j++) wmma::fill_fragment(result[j], 0.0f);
  load_tile(queries, head + blockIdx.x * 64 * 64);
  for (int first = 0; first < n; first += 64) {
    load_tile(keys, head + (n + first) * 64);
    load_tile(values, head + (2 * n + first) * 64);
    __syncthreads();
    for (int j = 0; j < 4; j++) wmma::fill_fragment(score[j], 0.0f);
    for (int d = 0; d < 64; d += 16) {
      wmma::load_matrix_sync(a, queries + top * PITCH + d, PITCH);
      for (int j = 0; j < 4; j++) {
        wmma::load_matrix_sync(key, keys + j * 16 * PITCH + d, PITCH);
        wmma::mma_sync(score[j], a, key, score[j]);
      }
    }
    for (int j = 0; j < 4; j++) wmma::store_matrix_sync(scores + top * PITCH + j * 16, score[j], PITCH, wmma::mem_row_major);
    __syncthreads();
    for (int i = threadIdx.x; i < 64 * 64; i += blockDim.x) {
      const float s = scores[i / 64 * PITCH + i % 64] / 64;
      weights[i / 64 * PITCH + i % 64] = __float2half(s * s);
    }
    __syncthreads();
    for (int k = 0; k < 64; k += 16) {
      wmma::load_matrix_sync(a, weights + top * PITCH + k, PITCH);
      for (int j = 0; j < 4; j++) {
        wmma::load_matrix_sync(value, values + k * PITCH + j * 16, PITCH);
        wmma::mma_sync(result[j], a, value, result[j]);
      }
    }
    __syncthreads();
  }
  for (int j = 0; j < 4; j++) wmma::store_matrix_sync(out + (blockIdx.y * n + blockIdx.x * 64 + top) * 64 + j * 16, result[j], 64, wmma::mem_row_major);
}
