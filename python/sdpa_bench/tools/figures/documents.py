"""The mask_mod of the step `sparse`: nine documents that leave an eighth of the pairs visible."""

import torch
from torch import Tensor

DOCUMENT = torch.repeat_interleave(torch.tensor([1520, 700, 1200, 380, 1100, 900, 1000, 800, 592]))


def same_document(_b: Tensor, _h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return DOCUMENT[q_idx] == DOCUMENT[kv_idx]
