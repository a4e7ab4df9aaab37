"""Numerical algorithms in JAX that are independent of any problem."""
