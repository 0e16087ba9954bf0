"""A case's tensors in PyTorch, in the forms that kernels take: dense, packed or paged."""

from collections.abc import Callable
from itertools import accumulate

import torch

from sdpa_bench.backends.as_mask import require_room
from sdpa_bench.bridge.abi import Role
from sdpa_bench.bridge.backend import Host
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import QKV, SCALE_OF, Problem

DTYPES = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "int8": torch.int8,
    "int4": torch.uint8,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}
_INPUT_OF = {Role.OUT: Role.Q, Role.GRAD_Q: Role.Q, Role.GRAD_K: Role.K, Role.GRAD_V: Role.V}


def additive(mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if mask.dtype != torch.bool:
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill_(~mask, -torch.inf)


def combined(
    visible: torch.Tensor, mask: torch.Tensor | None, bias: torch.Tensor | None
) -> torch.Tensor:
    if mask is not None and mask.dtype == torch.bool:
        visible = visible & mask
    elif mask is not None:
        bias = mask if bias is None else bias + mask
    return visible if bias is None else bias.where(visible, -torch.inf)


def _indexed(tensor: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """As bytes, since not every version of PyTorch indexes fp8."""
    if tensor.element_size() > 1:
        return tensor[index]
    return tensor.view(torch.uint8)[index].view(tensor.dtype)


def _rewrite(tensors: list[tuple[torch.Tensor, Callable[[], torch.Tensor]]]) -> None:
    with torch.no_grad():
        for tensor, derive in tensors:
            tensor.data.copy_(derive())  # unseen by autograd, whose graph may have saved it


class Operands:
    """A tensor is the harness's own memory where it can be, and else a copy that is kept fresh."""

    def __init__(self, problem: Problem, host: Host, device: torch.device, copies: bool) -> None:
        self.problem = problem
        self.device = device
        self._host = host
        self._copies = copies
        self._derived: list[tuple[torch.Tensor, Callable[[], torch.Tensor]]] = []
        self._planned: list[tuple[torch.Tensor, Callable[[], torch.Tensor]]] = []
        self._packed_rows: dict[Role, torch.Tensor] = {}
        self._seq_major: set[Role] = set()
        self._is_latent = False
        self.is_folded = False  # then the output has a key head's query heads as rows

    @property
    def has_copies(self) -> bool:
        return bool(self._derived)

    def refresh(self) -> None:
        _rewrite(self._derived)
        if self._is_latent:
            self._check_latent()

    def replan(self, problem: Problem) -> None:
        """Rewrites, in place, what was made of the inputs besides Q, K and V."""
        self.problem = problem
        self.refresh()
        _rewrite(self._planned)

    def _plan(self, derive: Callable[[], torch.Tensor]) -> torch.Tensor:
        tensor = derive()
        self._planned.append((tensor, derive))
        return tensor

    def _derive(self, derive: Callable[[], torch.Tensor]) -> torch.Tensor:
        tensor = derive()
        self._derived.append((tensor, derive))
        return tensor

    def _leaf(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().requires_grad_(self.problem.needs_gradients)

    def optional(self, role: Role) -> torch.Tensor | None:
        return self.given(role) if role in self.problem.tensors else None

    def _shared(self, role: Role) -> torch.Tensor:
        view = self.problem.tensors[role]
        if role not in self.problem.quantised:
            return torch.from_dlpack(view)
        return torch.from_dlpack(view.as_bytes()).view(DTYPES[view.dtype])

    def given(self, role: Role) -> torch.Tensor:
        """As the harness lays it out."""
        shared, device = self._shared(role), self.device
        return self._derive(lambda: shared.to(device, copy=True)) if self._copies else shared

    def as_given(self) -> list[torch.Tensor]:
        """Q, K and V, with K and V still in pages if they are paged."""
        return [self._leaf(self.given(role)) for role in QKV]

    def seq_major(self, role: Role) -> torch.Tensor:
        """Q, K, V or a scale as [batch or pages, seq, heads, dim]."""
        self._seq_major.add(role)
        return self._leaf(self.given(role).transpose(1, 2))

    def dense(self) -> list[torch.Tensor]:
        """Q, K and V as [batch, heads, seq, dim]."""
        if not self.problem.page_size:
            return self.as_given()
        self._host.note("padded", "pages are gathered into a dense cache beforehand, untimed")
        return [self._leaf(t) for t in (self.given(Role.Q), *map(self._gathered, QKV[1:]))]

    def _gathered(self, role: Role) -> torch.Tensor:
        pages, table, seq_kv = self.given(role), self.given(Role.PAGE_TABLE), self.problem.seq_kv
        return self._derive(
            lambda: _indexed(pages, table).transpose(1, 2).flatten(2, 3)[:, :, :seq_kv].contiguous()
        )

    def given_scale(self, role: Role) -> torch.Tensor:
        """It broadcasts over Q, K or V `as_given`. The next three are for the forms they name."""
        return self.given(SCALE_OF[role])

    def dense_scale(self, role: Role) -> torch.Tensor:
        is_paged = self.problem.page_size and self.problem.has_key_scales
        return self._gathered(SCALE_OF[role]) if is_paged else self.given_scale(role)

    def seq_major_scale(self, role: Role) -> torch.Tensor:
        return self.given_scale(role).transpose(1, 2)

    def packed_scale(self, role: Role) -> torch.Tensor:
        scale, rows = self.seq_major_scale(role), self._real_rows(role)
        if scale.size(0) == 1 and not self.problem.has_key_scales:
            return scale[0]
        return self._derive(lambda: scale.expand(*rows.shape, -1, -1)[rows])

    def dense_scales(self) -> dict[Role, torch.Tensor]:
        return {role: self.dense_scale(role) for role in self.problem.quantised}

    def descale(self, role: Role) -> torch.Tensor:
        """A scale per tensor or head as FlashAttention 3 has it: a view of [batch, kv_heads]."""
        problem, scale = self.problem, self.given_scale(role)[:, :, 0, 0]
        step = max(1, scale.size(1) // problem.kv_heads)
        return scale[:, ::step].expand(problem.batch, problem.kv_heads)

    def _check_latent(self) -> None:
        k, v = (self._shared(role).view(torch.uint8) for role in QKV[1:])
        # The harness changes the last bits of V's scale alone.
        scales = [self._shared(SCALE_OF[role]) for role in self.problem.quantised]
        is_scaled_alike = not scales or torch.allclose(*scales[-2:], atol=0)
        if not (torch.equal(k[..., : v.size(-1)], v) and is_scaled_alike):
            raise Unsupported("its latent kernel reads V from the start of K, and here they differ")

    def latent(self, tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Q or K of latent attention as views: the dims that are also V's, and the rotary ones."""
        self._is_latent = True
        self._check_latent()
        return tensor.split(self.problem.head_dim_v, dim=-1)

    def lengths(self, role: Role) -> list[int]:
        return [q if role == Role.Q else kv for q, kv in self.problem.all_lengths]

    def integers(self, values: list[int] | list[tuple[int, int]]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def all_lengths(self) -> torch.Tensor:
        return self._plan(lambda: self.integers(self.problem.all_lengths))

    def offsets(self, role: Role) -> torch.Tensor:
        """Where each batch entry starts in a packed tensor, and where the last ends."""
        return self.integers([0, *accumulate(self.lengths(role))])

    def _real_rows(self, role: Role) -> torch.Tensor:
        extent = self.problem.seq_q if role == Role.Q else self.problem.seq_kv
        return torch.arange(extent, device=self.device) < self.integers(self.lengths(role))[:, None]

    def _pack(self, role: Role, rows: torch.Tensor) -> torch.Tensor:
        padded = self.given(role).transpose(1, 2)
        return self._derive(lambda: _indexed(padded, rows))

    def packed(self, role: Role) -> torch.Tensor:
        """Q, K or V as [tokens, heads, dim], without padding."""
        self._packed_rows[role] = self._real_rows(role)
        return self._leaf(self._pack(role, self._packed_rows[role]))

    def slots(self, role: Role) -> torch.Tensor:
        """K or V, paged or not, as [slots, heads, dim]."""
        given = self.given(role).transpose(1, 2)
        if given.is_contiguous():
            return given.flatten(0, 1)
        return self._derive(lambda: given.contiguous().flatten(0, 1))

    def chosen_slots(self) -> tuple[torch.Tensor, torch.Tensor]:
        """For each row of a packed Q: its keys among `slots`, padded with 0, and their number."""
        problem, indices = self.problem, self.given(Role.INDICES)
        entries = torch.arange(problem.batch, device=self.device)[:, None, None]
        keys, size = indices.clamp(min=0), problem.page_size or problem.seq_kv
        pages = self.given(Role.PAGE_TABLE)[entries, keys // size] if problem.page_size else entries
        rows = self._real_rows(Role.Q)
        is_key = indices[rows] >= 0
        slots = (pages * size + keys % size)[rows].where(is_key, 0)
        return slots.int(), is_key.sum(1, dtype=torch.int32)

    def grad_out(self) -> torch.Tensor:
        """In the form of Q. Rows of padding are zero, so that they add nothing to dK and dV."""
        if Role.Q in self._packed_rows:
            return self._pack(Role.GRAD_OUT, self._packed_rows[Role.Q])
        given = self.given(Role.GRAD_OUT)
        if not self.problem.lengths:
            return given.transpose(1, 2) if Role.Q in self._seq_major else given
        rows = self._plan(lambda: self._real_rows(Role.Q)[:, None, :, None])
        return self._derive(lambda: torch.where(rows, given, 0))

    def restore(self, role: Role, tensor: torch.Tensor) -> torch.Tensor:
        """An output in the harness's shape."""
        if self.is_folded:
            return tensor.unflatten(2, (-1, self.problem.seq_q)).flatten(1, 2)
        if role == Role.LSE and Role.Q in self._packed_rows:  # [heads, tokens]
            return self.restore(Role.OUT, tensor.T)
        like = _INPUT_OF.get(role, role)
        rows = self._packed_rows.get(like)
        if rows is None:
            return tensor.transpose(1, 2) if like in self._seq_major else tensor
        padded = tensor.new_zeros(*rows.shape, *tensor.shape[1:])
        padded[rows] = tensor
        return padded.transpose(1, 2)

    def widened(self, mask: torch.Tensor) -> torch.Tensor:
        """In fp32, if it has a 16-bit type other than the query's, which PyTorch does not take."""
        given = self.problem.tensors.get(Role.MASK)
        if not given or given.dtype in ("bool", "fp32", self.problem.dtype):
            return mask
        return self._plan(mask.float)

    def note_padding(self) -> None:
        if self.problem.lengths and not self.problem.page_size:
            self._host.note("padded", "sequences are padded to the longest, under a mask")

    def merged_mask(self, with_alibi: bool = True, is_padded: bool = True) -> torch.Tensor:
        """The case's mask, causality, rules and lengths as one mask.

        It is bool unless it adds, and fp32 with ALiBi. `is_padded` is false if the caller packs it.
        """
        if is_padded:
            self.note_padding()
        mask, indices = self.optional(Role.MASK), self.optional(Role.INDICES)
        slopes = self.optional(Role.ALIBI_SLOPES) if with_alibi else None
        if self.device.type == "cpu":
            require_room(self.problem, 5 if slopes is None else 9)  # with what it is made of

        def merge() -> torch.Tensor:
            with torch.device(self.device):
                visible = self.problem.visible(torch, indices)
                added = None if slopes is None else self.problem.alibi_bias(torch, slopes)
            return combined(visible, mask, added)

        return self._plan(merge)
