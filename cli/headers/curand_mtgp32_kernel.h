// Clang includes this header of cuRAND in every CUDA compile. This is for a toolkit without cuRAND.
