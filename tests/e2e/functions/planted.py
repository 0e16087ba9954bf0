"""Attention with every feature, and with one planted fault at a time.

So that one worker serves all faults, a case's scale names its fault: the n-th word of
SDPA_FAULTS goes with the scale 0.2 + n / 10,000.
"""

import os

import torch

FAULTS = os.environ["SDPA_FAULTS"].split()
_remembered = {}
_OWN = torch.Generator()


class _Gradient(torch.autograd.Function):
    """The identity, whose gradient `change` alters."""

    @staticmethod
    def forward(context, tensor, change):
        context.change = change
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return context.change(gradient.clone()), None


def _first_seen(tensor):
    """What a plan that is kept for this tensor would hold."""
    return tensor.__dict__.setdefault("first", tensor.clone())


def _zeroed(tensor, *index):
    tensor[index] = 0
    return tensor


def _tf32(x):
    rounded = ((x.detach().contiguous().view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)
    return x + (rounded - x.detach())


def _spoil_gradient(fault, name, tensor):
    changes = {
        "scaled": lambda g: g * 1.1,
        "zero": torch.zeros_like,
        "last_row_lost": lambda g: _zeroed(g, -1, -1, -1),
        "one_row_lost": lambda g: _zeroed(g, 0, 1, 37),
        "nan": lambda g: g.index_fill(2, torch.tensor(5), torch.nan),
        "tf32": _tf32,
    }
    target, _, kind = fault.partition("_")
    return _Gradient.apply(tensor, changes[kind]) if target == name else tensor


def _unpage(fault, pages, table, name):
    table = table.clone()
    if fault == "pages_in_order":
        table = torch.arange(table.numel()).view_as(table)
    if fault == "pages_of_first_entry":
        table[1:] = table[0]
    if fault == "last_page_repeats":
        table[:, -1] = table[:, -2]
    if fault == "one_value_page_wrong" and name == "v":
        table[-1, 3] = table[0, 3]
    if fault == "one_key_page_wrong" and name == "k":
        table[-1, 3] = table[0, 3]
    if fault == "page_starts_repeat":
        pages = torch.cat([pages[:, :, 1:2], pages[:, :, 1:]], dim=2)
    return pages[table].transpose(1, 2).flatten(2, 3)


def _visible(fault, shape, is_causal, bottom_right, window, lengths):
    row, key = torch.arange(shape[2])[:, None], torch.arange(shape[3])
    if lengths is None or fault == "lengths_ignored":
        lengths = torch.tensor([shape[2:]])
    seq_q, seq_kv = lengths.T.reshape(2, -1, 1, 1, 1)
    seen = key < seq_kv + (fault == "one_key_past_length")
    if is_causal:
        diagonal = row + (seq_kv - seq_q) * (bottom_right != (fault == "other_alignment"))
        seen = seen & (key <= diagonal + (fault == "future_key_seen"))
        if fault == "diagonal_lost":
            seen = seen & ((key < diagonal) | (row < shape[2] // 2))
        if window:
            window += (fault == "window_too_wide") - (fault == "window_too_narrow")
            seen = seen & (key > diagonal - window)
    lost = {"first_key_lost": 0, "last_key_lost": seq_kv - 1, "one_key_lost": 41}.get(fault, -1)
    return seen & (key != lost)


def _drop(fault, weights, p):
    if fault == "dropout_missing" or not p:
        return weights
    p = {
        "dropout_in_sixteenths": round(p * 16) / 16,
        "dropout_down_to_sixteenths": int(p * 16) / 16,
        "dropout_halved": p / 2,
    }.get(fault, p)
    shape = list(weights.shape)
    shared = {"dropout_same_by_batch": 0, "dropout_same_by_head": 1, "dropout_same_by_row": 2}
    if fault in shared:
        shape[shared[fault]] = 1
    kept = torch.rand(shape, generator=_OWN if fault.startswith("own_generator") else None) >= p
    if fault == "own_generator_gradients_doubled":
        weights = 2 * weights - weights.detach()
    if fault == "dropout_unscaled":
        return weights * kept
    if fault == "dropout_renormalised":
        return weights * kept / (weights * kept).sum(-1, keepdim=True)
    if fault == "dropout_redrawn_in_backward":
        other = weights * (torch.rand(shape) >= p)
        return ((weights * kept).detach() + other - other.detach()) / (1 - p)
    return weights * kept / (1 - p)


def _spoil_output(fault, out, query):
    if fault == "one_bad_row":
        out[-1, 1, 37] = out[-1, 1, 36]
    if fault == "one_bad_element":
        out[0, 1, 37, 3] += 0.25
    if fault == "one_nan":
        out[0, 1, 37, 3] = torch.nan
    if fault == "one_infinity":
        out[0, 1, 37, 3] = torch.inf
    if fault == "input_changed":
        query[0, 0, 0, 0] = 7
    if fault == "answer_cached":
        return _remembered.setdefault((out.shape, out.dtype), out)
    changes = {
        "output_scaled": lambda: out * 1.05,
        "wrong_shape": lambda: out.transpose(1, 2),
        "empty_output": lambda: out[:0],
        "wrong_dtype": out.double,
        "zeros": lambda: torch.zeros_like(out),
    }
    return changes.get(fault, lambda: out)()


def attention(
    query,
    key,
    value,
    attn_mask=None,
    dropout_p=0.0,
    is_causal=False,
    scale=None,
    enable_gqa=False,
    bottom_right=False,
    window=0,
    softcap=0.0,
    sinks=None,
    lengths=None,
    page_table=None,
):
    fault = FAULTS[round((scale - 0.2) * 10_000)]
    if fault == "stale_mask":
        attn_mask = _first_seen(attn_mask)
    if fault == "stale_lengths":
        lengths = _first_seen(lengths)
    if fault == "stale_page_table":
        page_table = _first_seen(page_table)
    if fault == "stale_sinks":
        sinks = _first_seen(sinks)
    if lengths is not None and fault == "nan_without_queries":
        idle = lengths[:, 0].view(-1, 1, 1, 1) == 0
        value = _Gradient.apply(value, lambda g: g.masked_fill(idle, torch.nan))
    if lengths is not None and fault == "stray_without_queries":
        key = _Gradient.apply(key, lambda g: g + 1e-3 * (lengths[:, 0].view(-1, 1, 1, 1) == 0))
    tensors = {"dq": query, "dk": key, "dv": value}
    q, k, v = (_spoil_gradient(fault, name, x.float()) for name, x in tensors.items())
    if page_table is not None:
        k, v = _unpage(fault, k, page_table, "k"), _unpage(fault, v, page_table, "v")
    heads, group = torch.arange(q.size(1)), q.size(1) // k.size(1)
    kv_head = heads % k.size(1) if fault == "gqa_tiled" else heads // group
    k, v = k[:, kv_head], v[:, kv_head]
    if fault == "gqa_gradient_of_one_head":
        k, v = (x.where((heads % group == 0)[:, None, None], x.detach()) for x in (k, v))
    if fault == "tf32_scores":
        q, k = _tf32(q), _tf32(k)

    scores = q @ k.mT * (1 if fault == "scale_missing" else scale)
    if softcap and fault != "softcap_missing":
        capped = softcap * torch.tanh(scores / softcap)
        scores = scores + (capped - scores).detach() if fault == "softcap_slope_missing" else capped
    seen = _visible(fault, scores.shape, is_causal, bottom_right, window, lengths)
    if attn_mask is not None and fault != "mask_ignored":
        mask = attn_mask.mT if fault == "mask_transposed" else attn_mask
        seen, scores = (seen & mask, scores) if mask.dtype == torch.bool else (seen, scores + mask)
    scores = scores.where(seen, -1e30 if fault == "empty_row_is_mean" else -torch.inf)

    logits = scores
    if sinks is not None and fault != "sinks_ignored":
        logits = torch.cat([scores, sinks.view(-1, 1, 1).expand(*scores.shape[:3], 1)], dim=-1)
    top = logits.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)
    top = top * (fault != "maximum_not_subtracted")
    total = (logits - top).exp().sum(-1, keepdim=True)
    lse = (top + total.log()).squeeze(-1)
    total = total.detach() if fault == "row_sum_gradient_missing" else total
    weights = (scores - top).exp() / (total if fault == "empty_row_is_nan" else total.clamp(1e-30))
    weights = _drop(fault, weights, dropout_p)
    if fault == "tf32_values":
        weights, v = _tf32(weights), _tf32(v)
    if fault == "bf16_weights":
        weights = weights.bfloat16().float()
    if fault == "fp8_values":
        v = v.to(torch.float8_e4m3fn).float()
    out = _spoil_output(fault, (weights @ v).to(query.dtype), query)
    return out, lse / 0.6931472 if fault == "lse_in_base_two" else lse
