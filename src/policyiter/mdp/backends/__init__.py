"""Policy evaluation and improvement for dense and sparse transition matrices."""

import numpy as np

from ..model import matrices
from ..model.model import MDP
from .base import Backend
from .dense import MAX_DIRECT_STATES, DenseBackend

MAX_SPARSE_DENSITY = 0.15  # the fraction of nonzero entries, up to which CSR is used


def select_backend(mdp: MDP) -> Backend:
    """The dense backend for small or dense models, and otherwise the sparse one."""
    is_small = mdp.n_states <= MAX_DIRECT_STATES
    if matrices.is_sparse(mdp.transitions):
        use_dense = is_small and mdp.rewards.size * mdp.n_states <= matrices.MAX_DENSE_ENTRIES
    else:
        sample = mdp.transitions[:: 1 + mdp.rewards.size // 101]
        use_dense = is_small or np.count_nonzero(sample) > MAX_SPARSE_DENSITY * sample.size
    if use_dense:
        return DenseBackend(mdp)
    from .sparse import SparseBackend  # Numba is slow to import.

    return SparseBackend(mdp)
