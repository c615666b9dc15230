// Ways to reach a conflicted array. Kernels named remapped_* must lose their conflicts; kept_* must
// keep their layout, for the reason in their comment. Each runs as one group of 32.
#include "cuda_subset.h"
#include "kpasses.h"

#define TEST(name) KERNEL void name(const float *in, float *out, int n)
#define HELPER __device__ __attribute__((noinline))
#define EACH(j) for (int j = 0; j < 32; j++)
#define ROLLED(j) _Pragma("nounroll") for (int j = 0; j < 32; j++)
#define FILL(s) EACH(j) s[TX * 32 + j] = in[j * 32 + TX]; __syncthreads()
#define DRAIN(s) __syncthreads(); EACH(j) out[j * 32 + TX] += s[j * 32 + TX]

TEST(remapped_moving_pointer) {
  __shared__ float s[1024];
  float *end = s + TX * 32 + n;
#pragma nounroll
  for (float *p = s + TX * 32; p < end; p++) *p = *in++ + TX;
  DRAIN(s);
}

TEST(remapped_distance) {
  __shared__ float s[1024];
  FILL(s);
  float *row = s + TX * 32, *least = row;
  ROLLED(j) if (row[j] < *least) least = row + j;
  out[TX] = least - s;
}

TEST(remapped_past_the_row) {
  __shared__ float s[32][32];
  EACH(j) s[TX][j] = in[j * 32 + TX];
  __syncthreads();
  if (TX > 0 && TX < 31) ROLLED(j) out[j * 32 + TX] = s[TX][j + 20] - s[TX][j - 20];
}

TEST(remapped_wrapping_index) {
  __shared__ float s[1024];
  FILL(s);
  unsigned row = TX + (n << 22);
  EACH(j) out[j * 32 + TX] = s[row * 32 + j];
}

TEST(remapped_partial_row) {
  __shared__ float s[1024 + 7];
  FILL(s);
  if (TX < 7) s[1024 + TX] = TX;
  DRAIN((s + 7));
}

TEST(remapped_swapped_buffers) {
  __shared__ float a[1024], b[1024];
  FILL(a);
  float *from = a, *to = b;
#pragma nounroll
  for (int round = 0; round < n - 29; round++) {
    EACH(j) to[TX * 32 + j] = from[j * 32 + TX] + round;
    __syncthreads();
    float *done = to;
    to = from, from = done;
  }
  DRAIN(from);
}

HELPER void copy_column(float *to, const float *from) { ROLLED(j) to[j] = from[j] + 1; }

TEST(remapped_helper_for_two_spaces) {
  __shared__ float a[1024], b[1024];
  copy_column(a + TX * 32, in + TX * 32);
  copy_column(b + TX * 32, a + TX * 32);
  __syncthreads();
  copy_column(out + TX * 32, b + (31 - TX) * 32);
}

HELPER float sum_recursively(const float *p, int count) {
  return count < 2 ? *p : sum_recursively(p, count / 2) * 2 + sum_recursively(p + count / 2, count / 2);
}

TEST(remapped_recursion) {
  __shared__ float s[1024];
  FILL(s);
  out[TX] = sum_recursively(s + TX * 32, n / 8);
}

HELPER float either(const float *above, const float *p, bool has_above) {
  return has_above ? *above + *p : *p;
}

TEST(remapped_unused_pointer_outside) {
  __shared__ float s[1024];
  FILL(s);
  EACH(j) out[j * 32 + TX] = either(s + TX * 32 + j - 32, s + TX * 32 + j, TX > 0);
}

template <int Tag> HELPER void through_tile(const float *in, float *out, int stride) {
  __shared__ float s[1024];
  EACH(j) s[(TX * stride + j * (33 - stride)) % 1024] = in[j * 32 + TX];
  DRAIN(s);
}

TEST(remapped_template) { through_tile<0>(in, out, 32); }
// no bank conflict
TEST(kept_same_template) { through_tile<0>(in, out, 1); }

TEST(remapped_block_operations) {
  __shared__ float s[2048];
  memset(s + TX * 64, 0, 256);
  memcpy(s + TX * 64 + 1, in + TX * 32, (n - 3) * sizeof(float));
  __builtin_memmove(s + TX * 64 + 30, s + TX * 64 + 27, 28);
  memset((char *)(s + TX * 64 + 50) + 1, 0x3c, 11);
  __syncthreads();
  ROLLED(j) out[j * 32 + TX] = s[TX * 64 + j] + s[TX * 64 + 32 + j];
}

TEST(remapped_mixed_widths) {
  typedef float Four __attribute__((ext_vector_type(4)));
  __shared__ Four s[256];
  for (int j = 0; j < 8; j++) s[j * 32 + TX] = ((const Four *)in)[j * 32 + TX];
  __syncthreads();
  ROLLED(j) atomicAdd((unsigned *)s + TX * 32 + j, 1u);
  __syncthreads();
  ROLLED(j) out[j * 32 + TX] = ((unsigned char *)s)[TX * 128 + j] + ((short *)s)[TX * 64 + j];
}

typedef float Pair __attribute__((ext_vector_type(2)));

TEST(remapped_unlike_neighbours) {
  struct Item { Pair pair; double wide; short low, high; float single; long integer; };
  __shared__ Item s[32][4];
  ROLLED(j) if (j < 4) s[TX][j] = {{in[TX], in[j]}, in[TX + j], short(TX), short(j), in[TX + 9], n};
  __syncthreads();
  ROLLED(j) {
    Item &item = s[31 - TX][j % 4];
    out[j * 32 + TX] = item.pair.x * item.pair.y + item.wide + item.low * item.high + item.single +
                       item.integer;
  }
}

TEST(remapped_overlapping_loads) {
  __shared__ __attribute__((aligned(16))) float s[1024];
  FILL(s);
  ROLLED(j) {
    const float *unit = s + TX * 32 + j % 8 * 4;
    Pair product;
    memcpy(&product, unit + 2, sizeof product);
    product *= unit[3];
    *(Pair *)(out + j * 64 + TX * 2) = product + unit[0] * unit[1];
  }
}

TEST(remapped_counters_to_the_end_of_a_row) {
  __shared__ float s[33][32];
  ROLLED(j) s[TX][j] = in[j * 32 + TX];
  s[32][TX] = TX;
  __syncthreads();
  // Each index reaches one past its row.
  ROLLED(j) out[j * 32 + TX] = s[TX][j + 1] + s[TX][(unsigned)(j * 5 + n) % 33];
  _Pragma("nounroll") for (int j = 0; j <= 32; j++) out[1024 + TX] += s[TX][j];
}

TEST(remapped_bounded_only_where_it_stores) {
  __shared__ float s[1024];
  FILL(s);
  // These bound the id by 7 and by 3, but only for the threads that run them.
  if (TX < n / 4) s[1016 + TX] = s[TX + 24];
  __syncthreads();
  ROLLED(j) if (j < 4 - TX) s[1020 + TX] += j;
  __syncthreads();
  ROLLED(j) if (j < 31) out[j * 32 + TX] = s[j * 32 + TX + 24] + s[TX * 32 + j];
}

TEST(remapped_index_from_itself) {
  __shared__ int s[1024];
  EACH(j) s[TX * 32 + j] = (j * 7 + TX + n) % 32;
  __syncthreads();
  EACH(j) out[j * 32 + TX] = s[s[TX * 32 + j] * 32 + TX];
}

TEST(reads_pairs) {
  __shared__ float s[1024];
  ROLLED(j) s[j * 32 + TX] = in[j * 32 + TX];
  __syncthreads();
  ROLLED(j) {
    const float *pair = s + j % 16 * 64 + TX * 2;
    out[j * 32 + TX] = pair[0] - pair[1];
  }
}

// it is marked KP_KEEP_LAYOUT
TEST(kept_by_request) {
  KP_KEEP_LAYOUT __shared__ float s[1024];
  FILL(s);
  DRAIN(s);
}

// its address is stored in memory
TEST(kept_stored_address) {
  __shared__ float s[1024];
  __shared__ float *volatile rows[32];
  rows[TX] = s + TX * 32;
  FILL(s);
  EACH(j) out[j * 32 + TX] = rows[j][TX];
}

// its address is turned into an integer
TEST(kept_integer_address) {
  __shared__ float s[1024];
  FILL(s);
  EACH(j) out[j * 32 + TX] = *(float *)((unsigned long)(s + j * 32 + TX) ^ (n - 32));
}

// a pointer may point into it or elsewhere
TEST(kept_mixed_pointer) {
  __shared__ float s[1024];
  FILL(s);
  const float *from = n > TX + 16 ? s : in;
  ROLLED(j) out[j * 32 + TX] = from[j * 32 + TX];
}

// a volatile copy or a long memmove accesses it
TEST(kept_long_move) {
  __shared__ float s[1024];
  FILL(s);
  if (TX == 0) __builtin_memmove(s + 1, s, n * 100 + 1);
  DRAIN(s);
}

TEST(remapped_dynamic) {
  extern __shared__ float buffer[];
  FILL(buffer);
  DRAIN(buffer);
}
