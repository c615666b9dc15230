"""Compare the machine code of nvcc, stock clang, and clang with the plugin."""
