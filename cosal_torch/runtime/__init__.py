"""Where and how the library computes: checks, devices, precision, chunks, threads, constants and CUDA graphs."""
