// Views, shared addresses and matrix products for random CUDA and HIP kernels. The macros add
// their operands and their results to the hash `h`.
template <class T> struct View {
  T *data;
  int pitch;
  DEVICE T &operator()(int row, int column) const { return data[row * pitch + column]; }
};
template <class T> class ConstructedView {
  T *data;
  int pitch;

public:
  DEVICE ConstructedView(T *data, int pitch) : data(data), pitch(pitch) {}
  DEVICE T *operator[](int row) const { return data + row * pitch; }
};

typedef __attribute__((address_space(3))) void *SharedPointer;
#define TO_SHARED(pointer) ((SharedPointer)(pointer))
#define TO_GLOBAL(pointer) ((__attribute__((address_space(1))) void *)(pointer))
#define SHARED_ADDRESS(pointer) ((u32)(size_t)TO_SHARED(pointer))
#define SHARED_POINTER(address) ((void *)(SharedPointer)(size_t)(address))
// Makes each 16- or 32-bit float in a word finite and small.
#define FINITE(word) ((word) & 0x3fff3fff)

#ifdef __HIP__
template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

// RDNA3 has no load straight to LDS. LLVM 19's scheduler crashes on one, so it is used from 22.
#if defined(__GFX11__) || __clang_major__ < 22
#define LOAD_TO_LDS(source, base, size, offset)                                                    \
  __builtin_memcpy((base) + lane * size / 2, source, size)
#else
#define LOAD_TO_LDS(source, base, size, offset)                                                    \
  __builtin_amdgcn_global_load_lds(TO_GLOBAL((source) - offset / 4),                               \
                                   TO_SHARED((base) - offset / 2), size, offset, 0)
#endif

#ifdef __GFX11__
#define WAVE_SIZE 32
#define MULTIPLY_ROWS(row)                                                                         \
  u32x8 bits;                                                                                      \
  bits.lo = ((any_u32x4 *)(row))[0], bits.hi = ((any_u32x4 *)(row))[1];                            \
  auto halves = (Vector<_Float16, 16>)FINITE(bits);                                                \
  h = h * 31 + fold_u32x8(bits) +                                                                  \
      fold_u32x8((u32x8)__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(halves, halves, {}))
#else
#define WAVE_SIZE 64
#define MULTIPLY_ROWS(row)                                                                         \
  u32x2 bits = ((any_u32x2 *)(row))[lane / 16];                                                    \
  auto halves = (Vector<_Float16, 4>)FINITE(bits);                                                 \
  h = h * 31 + fold_u32x2(bits) +                                                                  \
      fold_u32x4((u32x4)__builtin_amdgcn_mfma_f32_16x16x16f16(halves, halves, {}, 0, 0, 0))
#endif

#ifdef __gfx950__
#define MAX_LDS_LOAD_BYTES 16
#define READ_TRANSPOSED(pointer)                                                                   \
  (u32x2) __builtin_amdgcn_ds_read_tr16_b64_v4i16(                                                 \
      (__attribute__((address_space(3))) Vector<short, 4> *)(pointer))
#else
#define MAX_LDS_LOAD_BYTES 4
#define READ_TRANSPOSED(pointer) *(any_u32x2 *)(pointer)
#endif

#else
#define WAVE_SIZE 32
DEVICE u32 load_matrix(SharedPointer) asm("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x1.b16.p3");
DEVICE u32 load_matrix_transposed(SharedPointer) asm(
    "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x1.trans.b16.p3");

INLINE u32 convert_in_assembly(const void *pointer) {
  u32 address;
  asm("{ .reg .u64 a; cvta.to.shared.u64 a, %1; cvt.u32.u64 %0, a; }"
      : "=r"(address)
      : "l"(pointer));
  return address;
}

#define MMA(qualifiers, r)                                                                         \
  {                                                                                                \
    u32 d[4] = {};                                                                                 \
    asm volatile("mma.sync.aligned." qualifiers                                                    \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%4,%6}, {%0,%1,%2,%3};"                          \
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                  \
                 : "r"(FINITE(r[0])), "r"(FINITE(r[1])), "r"(FINITE(r[2])), "r"(FINITE(r[3])));    \
    h = h * 31 + fold_u32x8(u32x8{r[0], r[1], r[2], r[3], d[0], d[1], d[2], d[3]});                \
  }
#define MMA_F16(r) MMA("m16n8k16.row.col.f32.f16.f16.f32", r)
#define MMA_BF16(r) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", r)
#define MMA_TF32(r) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", r)
#define MMA_S8(r) MMA("m16n8k32.row.col.s32.s8.s8.s32", r)

#define WMMA(prefix, suffix, multiply, Sum, a_is_column_major, b_is_column_major, ...)             \
  int a[8] = {}, b[8] = {};                                                                        \
  Sum d[8] = {};                                                                                   \
  prefix##_ld_a##suffix(a, __VA_ARGS__, a_is_column_major);                                        \
  prefix##_ld_b##suffix(b, __VA_ARGS__, b_is_column_major);                                        \
  _Pragma("unroll") for (int i = 0; i < 8; i++) h = h * 31 + a[i] + 3u * b[i],                     \
                                                a[i] = FINITE(a[i]), b[i] = FINITE(b[i]);          \
  prefix##multiply(d, a, b, d, 2 * a_is_column_major + b_is_column_major, 0);                      \
  h += __builtin_bit_cast(u32, d[0]) + 3 * __builtin_bit_cast(u32, d[7])
#define WMMA_F16(shape, ...) WMMA(__hmma_##shape, , _mma_f32f32, float, __VA_ARGS__)
#define WMMA_BF16(shape, ...) WMMA(__mma_bf16_##shape, , _mma_f32, float, __VA_ARGS__)
#define WMMA_TF32(shape, ...) WMMA(__mma_tf32_##shape, , _mma_f32, float, __VA_ARGS__)
#define WMMA_S8(shape, ...) WMMA(__imma_##shape, _s8, _mma_s8, int, __VA_ARGS__)
#endif
