// OpenCL kernels whose `local` arguments have bank conflicts.

#define ID __builtin_amdgcn_workitem_id_x()
#define SYNCHRONIZE                                                                                \
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");                                           \
  __builtin_amdgcn_s_barrier();                                                                    \
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")

// Fills `count` floats in order, and sums the row of this work-item.
#define DEFINE_ROW_SUM(attributes, name)                                                           \
  static attributes float name(global const float *in, local float *tile, int pitch, int count) {  \
    for (int i = ID; i < count; i += 64) tile[i] = in[i];                                          \
    SYNCHRONIZE;                                                                                   \
    float sum = tile[count - 1];                                                                   \
    for (int i = 0; i < pitch; i++) sum += tile[ID * pitch + i];                                   \
    return sum;                                                                                    \
  }
DEFINE_ROW_SUM(__attribute__((always_inline)), sum_row)
DEFINE_ROW_SUM(__attribute__((noinline)), call_sum_row)

// The neighbours are read last, so a swizzle that leaves its argument changes the result.
#define DEFINE_KERNEL(name, sum)                                                                   \
  kernel void name(global const float *in, global float *out, int pitch, int count,                \
                   local char *before, local float *restrict tile, local char *after) {            \
    local float table[64];                                                                         \
    table[ID] = in[ID], before[ID] = ID, after[ID] = 2 * ID;                                       \
    float total = sum;                                                                             \
    out[ID] = total + table[63 - ID] + before[63 - ID] + after[63 - ID];                           \
  }
DEFINE_KERNEL(any_pitch, sum_row(in, tile, pitch, count))
DEFINE_KERNEL(fixed_pitch, sum_row(in, tile, 32, count))
DEFINE_KERNEL(through_call, call_sum_row(in, tile, pitch, count))

kernel void two_tiles(global const float *in, global float *out, int pitch, int count,
                      local float *first, local float *second) {
  out[ID] = call_sum_row(in, first, pitch, count) + sum_row(in + 1, second, 32, 2051);
}

kernel void last_argument(global const float *in, global float *out, local float *tile) {
  local float table[32][32];
  table[ID % 32][ID / 32] = in[ID];
  float total = sum_row(in, tile, 32, 2048);
  out[ID] = total + table[31 - ID % 32][ID / 32];
}
