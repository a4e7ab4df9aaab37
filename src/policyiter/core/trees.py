"""Conversion between nested containers of arrays and flat dicts of arrays. Needs no JAX."""

from __future__ import annotations

import numpy as np

from .types import Arrays, Tree


def flatten_tree(tree: Tree, prefix: str = "") -> Arrays:
    """Each leaf of `tree` under its path, such as "prefix/layers/0". `None` is omitted."""
    if tree is None:
        return {}
    if not isinstance(tree, dict | tuple | list):
        return {prefix: np.asarray(tree)}
    return {
        path: leaf
        for key, child in _get_children(tree).items()
        for path, leaf in flatten_tree(child, f"{prefix}/{key}" if prefix else key).items()
    }


def unflatten_tree(template: Tree, arrays: Arrays, prefix: str) -> Tree:
    """The inverse of `flatten_tree`. `template` gives the structure and the Python scalars."""
    if template is None:
        return None
    if not isinstance(template, dict | tuple | list):
        return arrays[prefix].item() if type(template) in (bool, int, float) else arrays[prefix]
    children = {
        key: unflatten_tree(child, arrays, f"{prefix}/{key}")
        for key, child in _get_children(template).items()
    }
    if isinstance(template, dict):
        return children
    container = type(template)
    return container(children.values()) if container in (tuple, list) else container(**children)


def select_subtree(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays under `prefix`, with the prefix removed from their keys."""
    start = f"{prefix}/"
    return {
        key.removeprefix(start): array for key, array in arrays.items() if key.startswith(start)
    }


def _get_children(tree: dict | tuple | list) -> dict[str, Tree]:
    if isinstance(tree, dict):
        return tree
    return dict(zip(getattr(tree, "_fields", map(str, range(len(tree)))), tree, strict=True))
