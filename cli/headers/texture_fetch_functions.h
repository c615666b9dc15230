// Clang before 22 includes this header in every CUDA compile, and CUDA 13 no longer has it.
