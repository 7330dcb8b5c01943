"""Compiled loops and the memory layouts that they read. `simd.py` explains their notation."""
