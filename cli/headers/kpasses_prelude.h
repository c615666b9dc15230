// `kpasses check` includes this before every CUDA and HIP source.
#pragma once
#pragma clang system_header

#include <kpasses_nvcc.h>

// The initializer that cli/src/repair.rs gives to a __shared__ variable that became a reference.
#define KP_SHARED_STORAGE(name)                                                                    \
  *[] __device__ {                                                                                 \
    __shared__ kpasses_nvcc::Uninitialized<typename std::remove_reference<decltype(name)>::type>   \
        name;                                                                                      \
    return &name.value;                                                                            \
  }()

#if defined(__HIP__) && __has_include(<hip/hip_version.h>)
#include <hip/hip_version.h>
// The headers before HIP 7 use a macro, and those of HIP 5 intrinsics, that clang has since
// removed.
#if HIP_VERSION_MAJOR < 7 && !defined(__AMDGCN_WAVEFRONT_SIZE)
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#define __AMDGCN_WAVEFRONT_SIZE 32
#else
#define __AMDGCN_WAVEFRONT_SIZE 64
#endif
#endif
#if HIP_VERSION_MAJOR < 6
#define __llvm_amdgcn_rcp_f16(x) ((_Float16)1 / (x))
#define __llvm_amdgcn_rcp_2f16(x) ((_Float16)1 / (_Float16_2)(x))
#endif
#endif
