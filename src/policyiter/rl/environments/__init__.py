"""Gymnasium environments and their JAX equivalents."""
