"""Orthogonalised momentum (Muon) for the hidden layers, which learns much more from a short run than Adam."""

import torch
from torch import Tensor, nn


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values of a wide matrix towards 1, by a quintic Newton-Schulz iteration."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon:
    """Muon on hidden convolutions, and Adam on the rest."""

    def __init__(self, network: nn.Module, rate: float) -> None:
        self._all = list(network.parameters())
        self._rate = rate
        self._momenta = {p: torch.zeros_like(p) for p in self._all if p.ndim == 4 and min(p.shape[:2]) >= 16}
        self._adam = torch.optim.Adam(
            [p for p in self._all if p not in self._momenta], betas=(0.9, 0.99), foreach=True
        )

    def step(self, loss: Tensor, progress: float) -> None:
        """`progress` runs from 0 to 1: the rate warms up briefly, holds, and falls to nothing."""
        rate = self._rate * min(progress / 0.01 + 0.02, 1, (1 - progress) / 0.7)
        loss.backward()
        nn.utils.clip_grad_norm_(self._all, 1.0, foreach=True)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        with torch.no_grad():
            for weight, momentum in self._momenta.items():
                assert weight.grad is not None
                momentum.lerp_(weight.grad, 0.05)
                update = orthogonalise(weight.grad.lerp(momentum, 0.95).reshape(len(weight), -1))
                weight.mul_(1 - 0.05 * rate).sub_(update.view(weight.shape), alpha=3 * rate)
        for weight in self._all:
            weight.grad = None
