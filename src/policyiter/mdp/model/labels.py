"""Conversion between the labels of states or actions and their indices."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import numpy as np

from ...core.errors import ProblemError
from ...core.types import QueryInput, QueryResult

if TYPE_CHECKING:
    from jaxtyping import Int, Shaped

MAX_LISTED_LABELS = 5  # in an error message


class LabelEncoder:
    """The states or the actions of one model. Without `labels`, each index is its own label."""

    def __init__(
        self, noun: Literal["state", "action"], count: int, labels: Iterable[object] | None = None
    ) -> None:
        self.noun, self.count = noun, count
        self.labels = None if labels is None else tuple(map(str, labels))
        if self.labels is not None and not len(self.labels) == len(self._index_by_label) == count:
            raise ProblemError(
                f"{noun}s must be {count} distinct labels, one for each {noun}, but has "
                f"{len(self.labels)} labels, of which {len(self._index_by_label)} are distinct."
            )

    def list_labels(self) -> Shaped[np.ndarray, " label"]:
        return self.decode_indices(np.arange(self.count))

    def decode_indices(self, indices: Int[np.ndarray, "*batch"]) -> QueryResult:
        return indices if self.labels is None else self._label_array[indices]

    def encode_labels(self, labels: QueryInput) -> QueryResult:
        """The inverse of `decode_indices`. A number is an index, unless some label is a number."""
        if type(labels) is int and self.labels is None and 0 <= labels < self.count:
            return labels
        array = np.asarray(labels)
        is_numeric = array.dtype.kind in "iuf"
        if self.labels is not None and (self._has_integer_labels or not is_numeric):
            indices = [self._get_index(label) for label in array.ravel().tolist()]
            return np.array(indices, dtype=np.intp).reshape(array.shape)
        if is_numeric:
            is_valid = (array >= 0) & (array < self.count) & (array == np.floor(array))
            if is_valid.all():
                return array.astype(np.intp, copy=False)
            labels = array[~is_valid].flat[0].item()
        raise ProblemError(
            f"There is no {self.noun} {labels!r}: {self.noun}s are the integers from 0 to "
            f"{self.count - 1}."
        )

    def describe_index(self, index: int) -> str:
        """Text for an error message, such as "state 3" or "action 'run'"."""
        return f"{self.noun} {int(index) if self.labels is None else repr(self.labels[index])}"

    def _get_index(self, label: object) -> int:
        if str(label) not in self._index_by_label:
            listed = ", ".join(map(repr, self._label_array[:MAX_LISTED_LABELS]))
            ellipsis = ", ..." if self.count > MAX_LISTED_LABELS else ""
            raise ProblemError(
                f"There is no {self.noun} {label!r}. The {self.noun}s are {listed}{ellipsis}."
            )
        return self._index_by_label[str(label)]

    @functools.cached_property
    def _index_by_label(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels or ())}

    @functools.cached_property
    def _label_array(self) -> Shaped[np.ndarray, " label"]:
        return np.array(self.labels, dtype=object)

    @functools.cached_property
    def _has_integer_labels(self) -> bool:
        return any(label.removeprefix("-").isdecimal() for label in self._index_by_label)
