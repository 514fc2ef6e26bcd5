"""CUDA: a dialect of the GPU loops, and NVIDIA's devices."""
