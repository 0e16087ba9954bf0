"""The code that a model runs between two calls of attention, for `cache: model`.

It leaves the branch predictors as a model does, which slows a short call from Python by a third.
The harness reads the layer's weights itself.
"""

import torch
from torch import Tensor, nn

_HEADS, _DIM = 4, 16
_WIDTH = _HEADS * _DIM


def _normalised(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.to(torch.float32).pow(2).mean(-1, keepdim=True) + 1e-6)


def _rotated(x: Tensor, angles: Tensor) -> Tensor:
    turned = torch.cat((-x[..., _DIM // 2 :], x[..., : _DIM // 2]), dim=-1)
    return x * angles.unsqueeze(1) + turned * angles.unsqueeze(1)


class SmallLayer(nn.Module):
    """From one attention's output to the next one's operands, for one token."""

    def __init__(self) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            self.products = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH, bias=False) for _ in range(7))
        self.activation = nn.SiLU()
        self.attended = torch.ones(1, _HEADS, 1, _DIM)
        self.angles = torch.ones(1, 1, _DIM)

    @torch.no_grad()
    def forward(self) -> list[Tensor]:
        out, gate, up, down, *projections = self.products
        x = out(self.attended.transpose(1, 2).contiguous().reshape(1, 1, -1))
        x = x + down(self.activation(gate(_normalised(x))) * up(x))
        q, k, v = (
            each(_normalised(x)).view(1, 1, -1, _DIM).transpose(1, 2) for each in projections
        )
        cached = [torch.cat((self.attended, new), dim=-2) for new in (_rotated(k, self.angles), v)]
        return [_rotated(q, self.angles), *cached]
