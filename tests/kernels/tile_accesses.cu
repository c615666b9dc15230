// Each kernel accesses a tile of 32 rows of 128 bytes, with one row for each lane.
#include "cuda_subset.h"
typedef unsigned long u64;
#define SHARED __attribute__((address_space(3)))
#define TILE_KERNEL(name) KERNEL void name(const unsigned *in, unsigned *out, int n)
#define EACH_COLUMN _Pragma("unroll 1") for (int i = 0; i < 4; i++)
#define OUTPUTS "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
#define LDMATRIX(qualifiers) "ldmatrix.sync.aligned.m8n8.x4" qualifiers ".b16 {%0, %1, %2, %3}, "
#ifndef PITCH
#define PITCH 32
#endif
struct alignas(16) Tile { unsigned rows[32][PITCH]; };

__device__ inline unsigned to_shared(const void *p) { return (u64)(SHARED const void *)p; }
__device__ inline void fill_tile(Tile &tile, const unsigned *in) {
  for (int i = 0; i < 32; i++) tile.rows[i][TX] = in[i * 32 + TX];
  __syncthreads();
}
// `load` receives the lane's row, at one of four columns of 16 bytes.
template <class Load> __device__ inline void read_tile(Tile &tile, unsigned *out, Load load) {
  EACH_COLUMN {
    unsigned r[4] = {};
    load(r, &tile.rows[TX][i * 4]);
    for (int j = 0; j < 4; j++) out[(i * 4 + j) * 32 + TX] = r[j];
  }
}
#define LOAD_KERNEL(name, ...)                                        \
  TILE_KERNEL(name) {                                                 \
    __shared__ Tile tile;                                             \
    fill_tile(tile, in);                                              \
    read_tile(tile, out, [&](unsigned *r, unsigned *row) { __VA_ARGS__; }); \
  }

LOAD_KERNEL(shared_operand, asm volatile(LDMATRIX(".shared") "[%4];" : OUTPUTS : "r"(to_shared(row))))
LOAD_KERNEL(generic_operand, asm volatile(LDMATRIX(".trans") "[%4+64];" : OUTPUTS : "l"(row)))
LOAD_KERNEL(long_operand,
            asm volatile(LDMATRIX(".shared") "[%4+16];" : OUTPUTS : "l"((u64)(SHARED void *)row)))
LOAD_KERNEL(immediate_offset,
            asm volatile(LDMATRIX(".shared") "[%4+%5];" : OUTPUTS : "r"(to_shared(row) - 1024), "n"(1072)))
LOAD_KERNEL(inline_conversion,
            asm volatile("{ .reg .u64 a; cvta.to.shared.u64 a, %4; " LDMATRIX(".shared") "[a+32]; }"
                         : OUTPUTS : "l"(row)))
LOAD_KERNEL(separate_conversion, unsigned address;
            asm("{ .reg .u64 a; cvta.to.shared.u64 a, %1; cvt.u32.u64 %0, a; }" : "=r"(address) : "l"(row));
            asm volatile(LDMATRIX(".shared") "[%4];" : OUTPUTS : "r"(address + 48)))
LOAD_KERNEL(ignored_lanes,
            asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
                         : "=r"(r[0]) : "r"(to_shared(row) + TX / 8 * 1000003)))
LOAD_KERNEL(plain_load, asm volatile("ld.shared.u32 %0, [%1+4];" : "=r"(r[0]) : "r"(to_shared(row))))

extern "C" __device__ unsigned load_matrix(SHARED void *) __asm("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x1.b16.p3");
LOAD_KERNEL(intrinsic, r[0] = load_matrix((SHARED void *)row))

// Only sm_100a and later assemble this.
#ifdef BYTE_MATRIX
LOAD_KERNEL(byte_matrix, asm volatile("ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8 {%0, %1, %2, %3}, [%4];"
                                      : OUTPUTS : "r"(to_shared(row))))
#endif

// Pairs of lanes share a row, which would halve the phases of a plain load.
LOAD_KERNEL(paired_lanes, asm volatile(LDMATRIX(".shared") "[%4];"
                                       : OUTPUTS : "r"(to_shared(row) - TX % 2 * sizeof(tile.rows[0]))))

TILE_KERNEL(predicated_copy) {
  __shared__ Tile tile;
  fill_tile(tile, in + 1024);
  EACH_COLUMN asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global [%1+16], [%2], 16; }"
                           :: "r"((int)(TX != n)), "r"(to_shared(&tile.rows[TX][i * 4])), "l"(in + TX * 32 + i * 4)
                           : "memory");
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  for (int i = 0; i < 32; i++) out[i * 32 + TX] = tile.rows[i][TX];
}
TILE_KERNEL(matrix_store) {
  __shared__ Tile tile;
  fill_tile(tile, in);
  EACH_COLUMN asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};"
                           :: "r"(to_shared(&tile.rows[TX][i * 4])), "r"(TX + i), "r"(TX * n) : "memory");
  __syncthreads();
  for (int i = 0; i < 32; i++) out[i * 32 + TX] = tile.rows[i][TX];
}

// The template computes with its address, so the tile keeps its layout.
LOAD_KERNEL(unknown_template, r[1] = row[0];
            asm volatile("{ .reg .u32 a; add.u32 a, %1, 16; ld.shared.u32 %0, [a]; }"
                         : "=r"(r[0]) : "r"(to_shared(row))))
