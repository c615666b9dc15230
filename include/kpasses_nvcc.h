// What nvcc provides to every CUDA source and clang does not. docs/header.md describes it.
//
//   clang++ -include kpasses_nvcc.h kernel.cu
//
// The functions are templates, so a function of the same name in clang's headers or in the program
// takes precedence.
#ifndef KPASSES_NVCC_H
#define KPASSES_NVCC_H
#if defined(__clang__) && defined(__CLANG_CUDA_RUNTIME_WRAPPER_H__) && __cplusplus >= 201103L
#pragma clang system_header

// nvcc includes these implicitly. <math.h> puts isnan and isfinite in the global namespace.
#include <assert.h>
#include <ctype.h>
#include <limits>
#include <math.h>
#include <new>
#include <stdio.h>
#include <time.h>
#include <type_traits>
#include <utility>

#ifndef __CUDACC_VER_MAJOR__
#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
#define __CUDACC_VER_BUILD__ 0
#endif

namespace kpasses_nvcc {
// Excludes a parameter from template argument deduction.
template <class T> using Value = typename std::remove_cv<T>::type;

template <class To, class From> __device__ inline To cast_bits(const From &from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// Clang rejects a __shared__ variable whose type has a constructor, such as cuda::barrier, and nvcc
// skips the constructor. `__shared__ Uninitialized<T> x` gives `x.value` as nvcc would have it.
template <class T> union Uninitialized {
  T value;
  __host__ __device__ Uninitialized() {}
  __host__ __device__ ~Uninitialized() {}
};
} // namespace kpasses_nvcc

// min and max in host code, with the overloads that device code has.
#define KP_HOST_MIN_MAX(Result, Left, Right)                                                       \
  template <class = void> __host__ inline Result min(Left left, Right right) {                     \
    Result a = left, b = right;                                                                    \
    return b < a || a != a ? b : a;                                                                \
  }                                                                                                \
  template <class = void> __host__ inline Result max(Left left, Right right) {                     \
    Result a = left, b = right;                                                                    \
    return a < b || a != a ? b : a;                                                                \
  }
#define KP_HOST_MIN_MAX_PAIR(Common, Other)                                                        \
  KP_HOST_MIN_MAX(Common, Common, Common)                                                          \
  KP_HOST_MIN_MAX(Common, Common, Other)                                                           \
  KP_HOST_MIN_MAX(Common, Other, Common)                                                           \
  KP_HOST_MIN_MAX(Other, Other, Other)
KP_HOST_MIN_MAX_PAIR(unsigned, int)
KP_HOST_MIN_MAX_PAIR(unsigned long, long)
KP_HOST_MIN_MAX_PAIR(unsigned long long, long long)
KP_HOST_MIN_MAX_PAIR(double, float)
#undef KP_HOST_MIN_MAX_PAIR
#undef KP_HOST_MIN_MAX

#define KP_HOST_ALIAS(name, T, function)                                                           \
  template <class = void> __host__ inline T name(T left, T right) { return function(left, right); }
KP_HOST_ALIAS(umin, unsigned, min)
KP_HOST_ALIAS(umax, unsigned, max)
KP_HOST_ALIAS(llmin, long long, min)
KP_HOST_ALIAS(llmax, long long, max)
KP_HOST_ALIAS(ullmin, unsigned long long, min)
KP_HOST_ALIAS(ullmax, unsigned long long, max)
#undef KP_HOST_ALIAS

// Global loads and stores with a cache operator, for any type of 1, 2, 4, 8 or 16 bytes.
#define KP_CACHED_LOAD(name, cache)                                                                \
  template <class T> __device__ inline T name(const T *pointer) {                                  \
    static_assert(16 % sizeof(T) == 0, #name " takes a type of 1, 2, 4, 8 or 16 bytes");           \
    unsigned words[4];                                                                             \
    if (sizeof(T) == 1)                                                                            \
      asm("ld.global." cache ".u8 %0, [%1];" : "=r"(words[0]) : "l"(pointer) : "memory");          \
    else if (sizeof(T) == 2)                                                                       \
      asm("ld.global." cache ".u16 %0, [%1];" : "=r"(words[0]) : "l"(pointer) : "memory");         \
    else if (sizeof(T) == 4)                                                                       \
      asm("ld.global." cache ".u32 %0, [%1];" : "=r"(words[0]) : "l"(pointer) : "memory");         \
    else if (sizeof(T) == 8)                                                                       \
      asm("ld.global." cache ".v2.u32 {%0, %1}, [%2];"                                             \
          : "=r"(words[0]), "=r"(words[1])                                                         \
          : "l"(pointer)                                                                           \
          : "memory");                                                                             \
    else                                                                                           \
      asm("ld.global." cache ".v4.u32 {%0, %1, %2, %3}, [%4];"                                     \
          : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                         \
          : "l"(pointer)                                                                           \
          : "memory");                                                                             \
    return kpasses_nvcc::cast_bits<T>(words);                                                      \
  }
#define KP_CACHED_STORE(name, cache)                                                               \
  template <class T> __device__ inline void name(T *pointer, kpasses_nvcc::Value<T> value) {       \
    static_assert(16 % sizeof(T) == 0, #name " takes a type of 1, 2, 4, 8 or 16 bytes");           \
    unsigned words[4] = {};                                                                        \
    __builtin_memcpy(words, &value, sizeof value);                                                 \
    if (sizeof(T) == 1)                                                                            \
      asm("st.global." cache ".u8 [%0], %1;" : : "l"(pointer), "r"(words[0]) : "memory");          \
    else if (sizeof(T) == 2)                                                                       \
      asm("st.global." cache ".u16 [%0], %1;" : : "l"(pointer), "r"(words[0]) : "memory");         \
    else if (sizeof(T) == 4)                                                                       \
      asm("st.global." cache ".u32 [%0], %1;" : : "l"(pointer), "r"(words[0]) : "memory");         \
    else if (sizeof(T) == 8)                                                                       \
      asm("st.global." cache ".v2.u32 [%0], {%1, %2};"                                             \
          :                                                                                        \
          : "l"(pointer), "r"(words[0]), "r"(words[1])                                             \
          : "memory");                                                                             \
    else                                                                                           \
      asm("st.global." cache ".v4.u32 [%0], {%1, %2, %3, %4};"                                     \
          :                                                                                        \
          : "l"(pointer), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])               \
          : "memory");                                                                             \
  }
KP_CACHED_LOAD(__ldca, "ca")
KP_CACHED_LOAD(__ldcg, "cg")
KP_CACHED_LOAD(__ldcs, "cs")
KP_CACHED_LOAD(__ldcv, "cv")
KP_CACHED_LOAD(__ldlu, "lu")
KP_CACHED_STORE(__stcg, "cg")
KP_CACHED_STORE(__stcs, "cs")
KP_CACHED_STORE(__stwb, "wb")
KP_CACHED_STORE(__stwt, "wt")
#undef KP_CACHED_LOAD
#undef KP_CACHED_STORE

// From sm_70 on, the shuffles without a mask have no instruction. Clang still defines them, so the
// names are redirected: to the program's own replacement, or else to a shuffle of the active lanes.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
#define KP_ACTIVE_SHUFFLE(name)                                                                    \
  template <class T, class... None>                                                                \
  __device__ inline auto name##_active(T value, int lane, int width = 32, None...)                 \
      -> decltype(name##_sync(0, value, lane, width)) {                                            \
    return name##_sync(__activemask(), value, lane, width);                                        \
  }
KP_ACTIVE_SHUFFLE(__shfl)
KP_ACTIVE_SHUFFLE(__shfl_up)
KP_ACTIVE_SHUFFLE(__shfl_down)
KP_ACTIVE_SHUFFLE(__shfl_xor)
#undef KP_ACTIVE_SHUFFLE
#define __shfl __shfl_active
#define __shfl_up __shfl_up_active
#define __shfl_down __shfl_down_active
#define __shfl_xor __shfl_xor_active
#endif

// The element-wise arithmetic on float2 of sm_100.
#define KP_FLOAT2_ARITHMETIC(rounding)                                                             \
  template <class = void> __device__ inline float2 __fadd2_##rounding(float2 a, float2 b) {        \
    return {__fadd_##rounding(a.x, b.x), __fadd_##rounding(a.y, b.y)};                             \
  }                                                                                                \
  template <class = void> __device__ inline float2 __fmul2_##rounding(float2 a, float2 b) {        \
    return {__fmul_##rounding(a.x, b.x), __fmul_##rounding(a.y, b.y)};                             \
  }                                                                                                \
  template <class = void>                                                                          \
  __device__ inline float2 __ffma2_##rounding(float2 a, float2 b, float2 c) {                      \
    return {__fmaf_##rounding(a.x, b.x, c.x), __fmaf_##rounding(a.y, b.y, c.y)};                   \
  }
KP_FLOAT2_ARITHMETIC(rn)
KP_FLOAT2_ARITHMETIC(rz)
KP_FLOAT2_ARITHMETIC(rd)
KP_FLOAT2_ARITHMETIC(ru)
#undef KP_FLOAT2_ARITHMETIC

// nvcc's atomic built-ins. Each is a relaxed operation between fences, because the NVPTX back end
// of some releases ignores or rejects other orders.
enum {
  __NV_ATOMIC_RELAXED,
  __NV_ATOMIC_CONSUME,
  __NV_ATOMIC_ACQUIRE,
  __NV_ATOMIC_RELEASE,
  __NV_ATOMIC_ACQ_REL,
  __NV_ATOMIC_SEQ_CST
};
enum {
  __NV_THREAD_SCOPE_THREAD,
  __NV_THREAD_SCOPE_BLOCK,
  __NV_THREAD_SCOPE_CLUSTER,
  __NV_THREAD_SCOPE_DEVICE,
  __NV_THREAD_SCOPE_SYSTEM
};
#define KP_SCOPE int scope = __NV_THREAD_SCOPE_SYSTEM

template <class = void> __device__ inline void __nv_atomic_thread_fence(int order, KP_SCOPE) {
  if (order == __NV_ATOMIC_RELAXED || scope == __NV_THREAD_SCOPE_THREAD)
    return;
  if (scope == __NV_THREAD_SCOPE_BLOCK)
    __threadfence_block();
  else if (scope == __NV_THREAD_SCOPE_SYSTEM)
    __threadfence_system();
  else
    __threadfence();
}

namespace kpasses_nvcc {
// Orders the accesses before its construction, and those after its destruction.
struct Fences {
  int order, scope;
  __device__ Fences(int order, int scope) : order(order), scope(scope) {
    if (order >= __NV_ATOMIC_RELEASE)
      __nv_atomic_thread_fence(order, scope);
  }
  __device__ ~Fences() {
    if (order != __NV_ATOMIC_RELEASE)
      __nv_atomic_thread_fence(order, scope);
  }
};
} // namespace kpasses_nvcc

#define KP_ATOMIC_UPDATE(operation)                                                                \
  template <class T>                                                                               \
  __device__ inline T __nv_atomic_fetch_##operation(T *pointer, kpasses_nvcc::Value<T> value,      \
                                                    int order, KP_SCOPE) {                         \
    kpasses_nvcc::Fences fences(order, scope);                                                     \
    return __atomic_fetch_##operation(pointer, value, __ATOMIC_RELAXED);                           \
  }                                                                                                \
  template <class T>                                                                               \
  __device__ inline void __nv_atomic_##operation(T *pointer, kpasses_nvcc::Value<T> value,         \
                                                 int order, KP_SCOPE) {                            \
    __nv_atomic_fetch_##operation(pointer, value, order, scope);                                   \
  }
KP_ATOMIC_UPDATE(add)
KP_ATOMIC_UPDATE(sub)
KP_ATOMIC_UPDATE(and)
KP_ATOMIC_UPDATE(or)
KP_ATOMIC_UPDATE(xor)
KP_ATOMIC_UPDATE(min)
KP_ATOMIC_UPDATE(max)
#undef KP_ATOMIC_UPDATE

template <class T>
__device__ inline void __nv_atomic_load(const T *pointer, T *result, int order, KP_SCOPE) {
  kpasses_nvcc::Fences fences(order, scope);
  __atomic_load(pointer, result, __ATOMIC_RELAXED);
}
template <class T> __device__ inline T __nv_atomic_load_n(const T *pointer, int order, KP_SCOPE) {
  T result;
  __nv_atomic_load(pointer, &result, order, scope);
  return result;
}
template <class T>
__device__ inline void __nv_atomic_store(T *pointer, T *value, int order, KP_SCOPE) {
  kpasses_nvcc::Fences fences(order, scope);
  __atomic_store(pointer, value, __ATOMIC_RELAXED);
}
template <class T>
__device__ inline void __nv_atomic_store_n(T *pointer, kpasses_nvcc::Value<T> value, int order,
                                           KP_SCOPE) {
  __nv_atomic_store(pointer, &value, order, scope);
}
template <class T>
__device__ inline void __nv_atomic_exchange(T *pointer, T *value, T *result, int order, KP_SCOPE) {
  kpasses_nvcc::Fences fences(order, scope);
  __atomic_exchange(pointer, value, result, __ATOMIC_RELAXED);
}
template <class T>
__device__ inline T __nv_atomic_exchange_n(T *pointer, kpasses_nvcc::Value<T> value, int order,
                                           KP_SCOPE) {
  T result;
  __nv_atomic_exchange(pointer, &value, &result, order, scope);
  return result;
}
template <class T>
__device__ inline bool __nv_atomic_compare_exchange(T *pointer, T *expected, T *desired, bool,
                                                    int success_order, int failure_order,
                                                    KP_SCOPE) {
  kpasses_nvcc::Fences on_success(success_order, scope), on_failure(failure_order, scope);
  return __atomic_compare_exchange(pointer, expected, desired, false, __ATOMIC_RELAXED,
                                   __ATOMIC_RELAXED);
}
template <class T>
__device__ inline bool
__nv_atomic_compare_exchange_n(T *pointer, T *expected, kpasses_nvcc::Value<T> desired,
                               bool is_weak, int success_order, int failure_order, KP_SCOPE) {
  return __nv_atomic_compare_exchange(pointer, expected, &desired, is_weak, success_order,
                                      failure_order, scope);
}
#undef KP_SCOPE

#endif
#endif
