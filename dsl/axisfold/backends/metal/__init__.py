"""Metal: a dialect of the GPU loops, and Apple's devices."""
