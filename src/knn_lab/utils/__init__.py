"""Infrastructure: JIT compilation, threads, atomic file I/O and caching."""
