"""Generated attention against eager."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.accuracy import assert_as_accurate_as_eager as check


def heads(batch, positions, count, features):
    return torch.randn(batch, positions, count, features).transpose(1, 2).requires_grad_()


@pytest.mark.parametrize(
    "queries, keys, group, features, causal",
    [
        (37, 37, 1, 64, False),
        (300, 300, 1, 24, True),
        (1, 200, 3, 64, False),
        (16, 16, 3, 40, True),
        (20, 7, 2, 9, True),
    ],
)
def test_attention_and_its_backward(queries, keys, group, features, causal):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=group > 1)

    inputs = heads(2, queries, 2 * group, features), heads(2, keys, 2, features), heads(2, keys, 2, features)
    assert "attention" not in check(attend, *inputs)


@pytest.mark.parametrize("sizes", [(33, 150), (2, 1, 1, 150), (1, 3, 33, 150)])
def test_masks_of_any_broadcast_and_rows_that_see_nothing(sizes):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, scale=0.4)

    mask = torch.rand(sizes) < 0.7
    mask.view(-1, 150)[0] = False
    mask.view(-1, 150)[1, :145] = False
    assert "attention" not in check(attend, heads(2, 33, 3, 16), heads(2, 150, 3, 16), heads(2, 150, 3, 16), mask)


@pytest.mark.parametrize("copies_dim", [2, 1], ids=["grouped", "tiled"])
def test_keys_that_are_repeated_for_each_head(copies_dim):
    def attend(q, k, v):
        k, v = (x.unsqueeze(copies_dim).expand(2, 3, 3, 50, 16).reshape(2, 9, 50, 16) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v)

    assert "attention" not in check(attend, heads(2, 1, 9, 16), heads(2, 50, 3, 16), heads(2, 50, 3, 16))
    changed = {run.name for run in fxfarm.reports()[-1].passes if run.changed}
    assert ("group_heads" in changed) == (copies_dim == 2)


def test_symbolic_lengths_and_slices_of_one_projection():
    def attend(qkv):
        return F.scaled_dot_product_attention(*qkv.unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4), is_causal=True)

    compiled = torch.compile(attend, backend="fxfarm", dynamic=True)
    for batch, length in [(2, 9), (3, 170)]:
        assert "attention" not in check(attend, torch.randn(batch, length, 96, requires_grad=True), compiled=compiled)


def test_a_nan_query_spoils_only_its_own_row():
    q, k, v = torch.randn(3, 1, 2, 40, 16)
    q[0, 1, 39, 3] = torch.nan
    result = torch.compile(lambda *qkv: F.scaled_dot_product_attention(*qkv), backend="fxfarm")(q, k, v)
    assert torch.equal(result.isnan().all(-1), q.isnan().any(-1))
    assert result.isnan().sum() == 16


@pytest.mark.parametrize("queries", [1, 20])
def test_the_empty_part_of_a_cache_is_not_read(queries):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    q, (k, v) = torch.randn(1, 6, queries, 16), torch.randn(2, 1, 2, 300, 16)
    mask = (torch.arange(300) < 41).expand(queries, 300)
    expected = attend(q, k, v, mask)
    k[:, :, 48:], v[:, :, 48:] = torch.nan, torch.nan
    torch.testing.assert_close(torch.compile(attend, backend="fxfarm")(q, k, v, mask), expected)


def test_a_growing_cache_with_a_symbol_for_keys_and_one_for_values():
    def attend(q, k, v, new):
        return F.scaled_dot_product_attention(q, torch.cat([k, new], 2), torch.cat([v, new], 2), enable_gqa=True)

    compiled = torch.compile(attend, backend="fxfarm")
    for length in (7, 12, 70):
        inputs = [torch.randn(1, count, size, 16) for count, size in [(6, 1), (2, length), (2, length), (2, 1)]]
        assert "attention" not in check(attend, *inputs, compiled=compiled)


def test_a_key_that_takes_all_the_weight_gets_the_whole_gradient():
    """Its probability is 1 only if both passes add up its score in the same order."""
    q = torch.randn(1, 4, 1, 64) * 9
    k, v = torch.cat([q, torch.randn(1, 4, 5, 64)], 2), torch.randn(1, 4, 6, 64, requires_grad=True)
    attend = torch.compile(lambda *qkv: F.scaled_dot_product_attention(*qkv), backend="fxfarm")
    attend(q, k, v).sum().backward()
    assert torch.equal(v.grad[:, :, 0], torch.ones(1, 4, 64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("queries, causal", [(1, False), (3, True)])
def test_few_queries_in_inference(dtype, queries, causal):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, None if causal else mask, is_causal=causal, enable_gqa=True)

    q, k, v = (heads(2, size, count, 43).detach().to(dtype) for size, count in [(queries, 6), (70, 3), (70, 3)])
    assert "attention" not in check(attend, q, k, v, torch.rand(2, 1, queries, 70) < 0.7)
