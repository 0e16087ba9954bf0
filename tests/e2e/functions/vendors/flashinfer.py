"""Stands in for FlashInfer on the CPU. A run must agree with its plan, as the kernels assume."""

import torch
from packed import E4M3, Scores, batch, gather, split
from real import signed, version_of

__version__ = version_of("flashinfer")
real = signed("flashinfer")


class _Wrapper:
    def _start(self, workspace, layout, backend):
        assert workspace.dtype == torch.uint8 and backend in ("auto", "fa2", "fa3")
        self.layout, self.backend, self.masks = layout, backend, None

    def _plan(self, qo_indptr, sizes, dtype, scores, kv_dtype, out_dtype, has_tables=False):
        self.kv_dtype, self.has_tables = kv_dtype or dtype, has_tables
        if dtype == E4M3:  # the weights are rounded with the largest at 448
            assert self.backend == "fa3" and out_dtype == torch.bfloat16
            scores = scores._replace(fp8_top=448, softcap=0)
        elif self.kv_dtype != dtype:
            is_latent = sizes[2] == 576
            assert out_dtype in (None, dtype) and (is_latent or self.backend == "fa2")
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

    def _run(self, q, ks, vs, by_head=(), scales=None):
        assert self.sizes == (q.size(1), *ks[0].shape[1:], vs[0].size(2)) and q.dtype == self.dtype
        assert ks[0].dtype == self.kv_dtype and len(by_head) == (3 if q.dtype == E4M3 else 0)
        if by_head:
            assert all(x.is_contiguous() and x.dtype == torch.float32 for x in by_head)
            assert [x.shape for x in by_head] == [(self.sizes[i],) for i in (0, 1, 1)]
            scales = [[x[:, None] for x in by_head]] * len(ks)
        return batch(q, self.qo_indptr, ks, vs, self.scores, self.masks, scales)[0]

    def _gathered(self, caches):
        caches = [x.transpose(1, 2) if self.layout == "HND" else x for x in caches]
        assert caches[0].size(1) == self.page_size
        return [gather(cache, self.table, self.lengths) for cache in caches]

    def _run_paged(self, q, caches, by_head=(), k_scale=None, v_scale=None, tables=None):
        """A number for V is applied to the output, after that has been rounded."""
        assert self.has_tables == (tables is not None)
        assert all(isinstance(scale, float | None) for scale in (k_scale, v_scale))
        scales = [(1, k_scale or 1, 1)] * len(self.table)
        if tables:
            assert all(x.shape == caches[0].shape[:3] and x.dtype == torch.float32 for x in tables)
            by_entry = zip(*self._gathered([x[..., None] for x in tables]), strict=True)
            scales = [(1, *pair) for pair in by_entry]
        return self._run(q, *self._gathered(caches), by_head, scales) * (v_scale or 1)


class BatchPrefillWithRaggedKVCacheWrapper(_Wrapper):
    @real
    def __init__(self, float_workspace_buffer, kv_layout, backend):
        self._start(float_workspace_buffer, kv_layout, backend)

    @real
    def plan(
        self, qo_indptr, kv_indptr, num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo,
        custom_mask, causal, sm_scale, window_left, logits_soft_cap,
        q_data_type, kv_data_type, o_data_type,
    ):  # fmt: skip
        self.kv_indptr = kv_indptr
        scores = Scores(sm_scale, causal, window_left, logits_soft_cap)
        sizes = num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo
        self._plan(qo_indptr, sizes, q_data_type, scores, kv_data_type, o_data_type)
        self._plan_mask(custom_mask, kv_indptr.diff())

    @real
    def run(self, q, k, v, args):
        assert self.layout == "NHD"
        return self._run(q, split(k, self.kv_indptr), split(v, self.kv_indptr), args)


class BatchPrefillWithPagedKVCacheWrapper(_Wrapper):
    @real
    def __init__(self, float_workspace_buffer, kv_layout, backend):
        self._start(float_workspace_buffer, kv_layout, backend)

    @real
    def plan(
        self, qo_indptr, paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len,
        num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo, page_size,
        custom_mask, causal, sm_scale, window_left, logits_soft_cap,
        q_data_type, kv_data_type, o_data_type, use_token_head_sf=False,
    ):  # fmt: skip
        self._plan_pages(paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len, page_size)
        scores = Scores(sm_scale, causal, window_left, logits_soft_cap)
        sizes = num_qo_heads, num_kv_heads, head_dim_qk, head_dim_vo
        self._plan(
            qo_indptr, sizes, q_data_type, scores, kv_data_type, o_data_type, use_token_head_sf
        )
        self._plan_mask(custom_mask, self.lengths)

    @real
    def run(self, q, paged_kv_cache, args, k_scale, v_scale, kv_cache_sf=None):
        return self._run_paged(q, paged_kv_cache, args, k_scale, v_scale, kv_cache_sf)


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
        sm_scale, window_left, logits_soft_cap,
        q_data_type, kv_data_type, o_data_type, use_token_head_sf=False,
    ):  # fmt: skip
        assert self.use_tensor_cores or (num_qo_heads == num_kv_heads and not use_token_head_sf)
        self._plan_pages(indptr, indices, last_page_len, page_size)
        one_each = torch.arange(len(indptr), dtype=torch.int32)
        scores = Scores(sm_scale, False, window_left, logits_soft_cap)
        sizes = num_qo_heads, num_kv_heads, head_dim, head_dim
        self._plan(
            one_each, sizes, q_data_type, scores, kv_data_type, o_data_type, use_token_head_sf
        )

    @real
    def run(self, q, paged_kv_cache, args, k_scale, v_scale, kv_cache_sf=None):
        return self._run_paged(q, paged_kv_cache, args, k_scale, v_scale, kv_cache_sf)


class BatchMLAPagedAttentionWrapper(_Wrapper):
    @real
    def __init__(self, float_workspace_buffer, backend):
        self._start(float_workspace_buffer, "NHD", backend)

    @real
    def plan(
        self, qo_indptr, kv_indptr, kv_indices, kv_len_arr, num_heads, head_dim_ckv, head_dim_kpe,
        page_size, causal, sm_scale, q_data_type, kv_data_type,
    ):  # fmt: skip
        assert (head_dim_ckv, head_dim_kpe) == (512, 64)
        assert kv_data_type == q_data_type or (q_data_type, kv_data_type) == (torch.bfloat16, E4M3)
        self._plan_pages(kv_indptr, kv_indices, (kv_len_arr - 1) % page_size + 1, page_size)
        assert self.lengths.equal(kv_len_arr)
        scores = Scores(sm_scale, causal, -1, 0)
        self._plan(qo_indptr, (num_heads, 1, 576, 512), q_data_type, scores, kv_data_type, None)

    @real
    def run(self, q_nope, q_pe, ckv_cache, kpe_cache, ckv_scale=None, kpe_scale=None):
        assert ckv_cache.dim() == kpe_cache.dim() == 3 and q_nope.size(-1) == ckv_cache.size(-1)
        assert (ckv_cache.dtype == E4M3) == (ckv_scale is not None) == (kpe_scale is not None)
        caches = torch.cat([ckv_cache, kpe_cache], -1), ckv_cache
        of_k = torch.tensor([ckv_scale or 1] * 512 + [kpe_scale or 1] * 64)
        scales = [(1, of_k, ckv_scale or 1)] * len(self.table)
        kv = self._gathered([x[:, :, None] for x in caches])
        return self._run(torch.cat([q_nope, q_pe], -1), *kv, scales=scales)
