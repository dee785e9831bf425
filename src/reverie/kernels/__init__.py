"""Fused CPU kernels in C++, each of which stands in for a plain JAX function."""
