"""Compilation, precision and device settings for JAX code."""
