// launch: grid=4096x1 block=128x1 n=200 kind=conflict
// Walks an implicit tree with a stack for each thread. The data decides how deep each stack is.
#include "cuda_subset.h"
constexpr int THREADS = 128, DEPTH = 32;
KERNEL void traversal(const float *in, float *out, int n) {
  __shared__ int stacks[THREADS * DEPTH];
  auto slot = [](int level) -> int & {
    return stacks[TUNED ? level * THREADS + TX : TX * DEPTH + level];
  };
  int height = 0;
  float sum = 0;
  slot(height++) = 1;
  for (int visits = 0; visits < n && height > 0; visits++) {
    int node = slot(--height);
    float weight = in[(node * 97 + BX * THREADS + TX) & 0xfffff];
    sum += weight;
    if (height < DEPTH - 2) {
      slot(height++) = node * 2 & 0xffff;
      if (weight > 0.4f) slot(height++) = (node * 2 + 1) & 0xffff;
    }
  }
  out[BX * THREADS + TX] = sum;
}
