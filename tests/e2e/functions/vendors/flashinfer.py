"""Stands in for FlashInfer on the CPU. A run must agree with its plan, as the kernels assume."""

import torch
from packed import Scores, batch, gather, split
from real import signed, version_of

__version__ = version_of("flashinfer")
real = signed("flashinfer")


class _Wrapper:
    def _start(self, workspace, layout, backend):
        assert workspace.dtype == torch.uint8 and backend in ("auto", "fa2", "fa3")
        self.layout, self.backend, self.masks = layout, backend, None

    def _plan(self, qo_indptr, sizes, dtype, scores):
        assert sizes[2] % 64 == 0 and sizes[3] % 64 == 0
        self.qo_indptr, self.sizes, self.dtype, self.scores = qo_indptr, sizes, dtype, scores

    def _plan_mask(self, flat, key_counts):
        """The causal flag is then ignored, but not the window."""
        if flat is not None:
            assert flat.dtype == torch.bool and self.backend == "fa2"
            self.masks = flat.split((self.qo_indptr.diff() * key_counts).tolist())
            self.scores = self.scores._replace(causal=False)

    def _plan_pages(self, indptr, indices, last_page_len, page_size):
        assert ((last_page_len >= 1) & (last_page_len <= page_size)).all()
        self.table, self.page_size = split(indices, indptr), page_size
        self.lengths = (indptr.diff() - 1) * page_size + last_page_len

    def _run(self, q, ks, vs):
        assert self.sizes == (q.size(1), *ks[0].shape[1:], vs[0].size(2)) and q.dtype == self.dtype
        return batch(q, self.qo_indptr, ks, vs, self.scores, self.masks)[0]

    def _run_paged(self, q, caches):
        caches = [x.transpose(1, 2) if self.layout == "HND" else x for x in caches]
        assert caches[0].size(1) == self.page_size
        return self._run(q, *(gather(cache, self.table, self.lengths) for cache in caches))


class BatchPrefillWithRaggedKVCacheWrapper(_Wrapper):
    @real
    def __init__(self, float_workspace_buffer, kv_layout, backend):
        self._start(float_workspace_buffer, kv_layout, backend)

    @real
    def plan(
        self, qo_indptr, kv_indptr, num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo,
        custom_mask, causal, sm_scale, window_left, logits_soft_cap, q_data_type,
    ):  # fmt: skip
        self.kv_indptr = kv_indptr
        scores = Scores(sm_scale, causal, window_left, logits_soft_cap)
        sizes = num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo
        self._plan(qo_indptr, sizes, q_data_type, scores)
        self._plan_mask(custom_mask, kv_indptr.diff())

    @real
    def run(self, q, k, v):
        assert self.layout == "NHD"
        return self._run(q, split(k, self.kv_indptr), split(v, self.kv_indptr))


class BatchPrefillWithPagedKVCacheWrapper(_Wrapper):
    @real
    def __init__(self, float_workspace_buffer, kv_layout, backend):
        self._start(float_workspace_buffer, kv_layout, backend)

    @real
    def plan(
        self, qo_indptr, paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len,
        num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo, page_size,
        custom_mask, causal, sm_scale, window_left, logits_soft_cap, q_data_type,
    ):  # fmt: skip
        self._plan_pages(paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len, page_size)
        scores = Scores(sm_scale, causal, window_left, logits_soft_cap)
        sizes = num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo
        self._plan(qo_indptr, sizes, q_data_type, scores)
        self._plan_mask(custom_mask, self.lengths)

    @real
    def run(self, q, paged_kv_cache):
        return self._run_paged(q, paged_kv_cache)


class BatchAttentionWithAttentionSinkWrapper(BatchPrefillWithPagedKVCacheWrapper):
    @real
    def __init__(
        self, float_workspace_buffer, kv_layout, backend,
        q_data_type, kv_data_type, head_dim_qk, head_dim_vo, window_left,
    ):  # fmt: skip
        self._start(float_workspace_buffer, kv_layout, backend)
        self.compiled_for = q_data_type, kv_data_type, head_dim_qk, head_dim_vo, window_left

    @signed("flashinfer", "BatchPrefillWithPagedKVCacheWrapper.run")
    def run(self, q, paged_kv_cache, args):
        planned = self.dtype, self.dtype, *self.sizes[2:], self.scores.keys_to_the_left
        assert self.compiled_for == planned and self.masks is None
        sinks, scale = args
        self.scores = self.scores._replace(sinks=sinks, scale=scale, softcap=0)
        return self._run_paged(q, paged_kv_cache)


class BatchDecodeWithPagedKVCacheWrapper(_Wrapper):
    @real
    def __init__(self, float_workspace_buffer, kv_layout, backend, use_tensor_cores):
        self._start(float_workspace_buffer, kv_layout, backend)
        self.use_tensor_cores = use_tensor_cores

    @real
    def plan(
        self, indptr, indices, last_page_len, num_qo_heads, num_kv_heads, head_dim, page_size,
        sm_scale, window_left, logits_soft_cap, q_data_type,
    ):  # fmt: skip
        assert self.use_tensor_cores or num_qo_heads == num_kv_heads
        self._plan_pages(indptr, indices, last_page_len, page_size)
        one_each = torch.arange(len(indptr), dtype=torch.int32)
        scores = Scores(sm_scale, False, window_left, logits_soft_cap)
        self._plan(one_each, (num_qo_heads, num_kv_heads, head_dim, head_dim), q_data_type, scores)

    @real
    def run(self, q, paged_kv_cache):
        return self._run_paged(q, paged_kv_cache)


class BatchMLAPagedAttentionWrapper(_Wrapper):
    @real
    def __init__(self, float_workspace_buffer, backend):
        self._start(float_workspace_buffer, "NHD", backend)

    @real
    def plan(
        self, qo_indptr, kv_indptr, kv_indices, kv_len_arr, num_heads, head_dim_ckv, head_dim_kpe,
        page_size, causal, sm_scale, q_data_type, kv_data_type,
    ):  # fmt: skip
        assert (head_dim_ckv, head_dim_kpe) == (512, 64) and kv_data_type == q_data_type
        self._plan_pages(kv_indptr, kv_indices, (kv_len_arr - 1) % page_size + 1, page_size)
        assert self.lengths.equal(kv_len_arr)
        self._plan(
            qo_indptr, (num_heads, 1, 576, 512), q_data_type, Scores(sm_scale, causal, -1, 0)
        )

    @real
    def run(self, q_nope, q_pe, ckv_cache, kpe_cache):
        assert ckv_cache.dim() == kpe_cache.dim() == 3 and q_nope.size(-1) == ckv_cache.size(-1)
        caches = torch.cat([ckv_cache, kpe_cache], -1), ckv_cache
        return self._run_paged(torch.cat([q_nope, q_pe], -1), [x[:, :, None] for x in caches])
