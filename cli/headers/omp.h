// nvcc finds GCC's omp.h, and clang has one only if libomp is installed.
#pragma once
#pragma clang system_header

// Clang before 21 rejects the arguments of this attribute.
#define __malloc__(...)
#include <gcc/omp.h>
#undef __malloc__
