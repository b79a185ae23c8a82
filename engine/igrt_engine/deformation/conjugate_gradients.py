"""Preconditioned conjugate gradients, for a fixed number of iterations so that it never waits on the host."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradients(
    operator: Callable[[Tensor], Tensor], right_side: Tensor, preconditioner: Tensor, iterations: int
) -> Tensor:
    """Solves operator(x) = right_side, for a symmetric positive definite operator.

    `preconditioner` is like `right_side`, and approximates one over the operator's diagonal.
    """
    solution, direction = torch.zeros_like(right_side), torch.zeros_like(right_side)
    residual, last_norm = right_side, right_side.new_ones(())
    for _ in range(iterations):
        norm = _total(residual * residual * preconditioner) + 1e-12
        direction, last_norm = residual * preconditioner + direction * (norm / last_norm), norm
        effect = operator(direction)
        length = norm / (_total(direction * effect) + 1e-12)
        solution, residual = solution + length * direction, residual - length * effect
    return solution


def _total(values: Tensor) -> Tensor:
    """In two steps, since one long sum is shared among the threads, and would round differently with their number."""
    return values.reshape(len(values), -1).sum(1).sum()
