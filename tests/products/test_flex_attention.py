"""Flex attention against eager."""

import fxfarm
import pytest
import torch
import torch.nn.functional as F
from support.custom_passes import Scale, fresh_tag
from support.eager import assert_like_eager, compare, compile_afresh
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
GENERAL = {"disable_passes": ["tile_flex_attention"]}


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    """Only a compile reports its passes."""
    monkeypatch.setenv("FXFARM_CACHE_TAG", fresh_tag())


def tensors(queries=70, keys=70, group=1, features=16, value_features=16, key_batches=2, dtype=torch.float32):
    sizes = (2, queries, 2 * group, features), (key_batches, keys, 2, features), (key_batches, keys, 2, value_features)
    return [torch.randn(each, dtype=dtype).transpose(1, 2) for each in sizes]


def causal(batch, head, query, key):
    return query >= key


def attention(score_mod=None, block_mask=None, **settings):
    def attend(q, k, v):
        result, aux = flex_attention(
            q, k, v, score_mod, block_mask, enable_gqa=True, return_aux=AuxRequest(lse=True), **settings
        )
        return result, aux.lse

    return attend


def tiling(report):
    (run,) = (each for each in report.passes if each.name == "tile_flex_attention")
    return run


def assert_tiled(function, *args, **settings):
    (report,) = assert_like_eager(function, *args, **settings)
    assert tiling(report).changed
    assert not tiling(report).declined


@pytest.mark.parametrize("options", [{}, GENERAL], ids=["tiled", "general"])
def test_captured_tensors_shared_heads_and_rows_that_see_nothing(options):
    documents = torch.arange(2 * 301).view(2, 301) // 90
    table = torch.randn(6, 77 + 301)

    def score_mod(score, batch, head, query, key):
        alibi = torch.exp2(-(head + 1.0)) * (key - query)
        return 20 * torch.tanh(score / 20) + alibi + table[head, query - key]

    def mask_mod(batch, head, query, key):
        return (documents[batch, 3 * query] == documents[batch, key]) & (query % 19 != head)

    mask = create_block_mask(mask_mod, 2, 6, 77, 301, "cpu", BLOCK_SIZE=(5, 24))
    (report,) = assert_like_eager(attention(score_mod, mask, scale=0.4), *tensors(77, 301, group=3), options=options)
    assert ("expand_flex_attention" in {each.name for each in report.passes if each.changed}) == bool(options)


def test_one_query_no_mask_and_other_features_for_values():
    assert_tiled(attention(), *tensors(1, 300, group=4, features=24, value_features=9))


@pytest.mark.slow
def test_half_precision_and_keys_that_batches_share():
    mask = create_block_mask(causal, 2, None, 150, 150, "cpu")
    assert_tiled(attention(None, mask), *tensors(150, 150, key_batches=1, dtype=torch.bfloat16))


def test_masked_blocks_are_not_read():
    mask = create_block_mask(lambda b, h, query, key: key // 32 % 2 == 1, None, None, 70, 200, "cpu", BLOCK_SIZE=32)
    q, k, v = tensors(70, 200)
    expected = attention(None, mask)(q, k, v)
    v[:, :, torch.arange(200) // 32 % 2 == 0] = torch.nan
    torch.testing.assert_close(compile_afresh(attention(None, mask))(q, k, v), expected)


@pytest.mark.parametrize("options", [{}, pytest.param(GENERAL, marks=pytest.mark.slow)], ids=["tiled", "general"])
def test_blocks_that_a_mask_does_not_list_are_masked(options):
    """As in Inductor. Eager looks only at the mask function."""
    counts, columns = torch.tensor([[[1, 2]]]).int(), torch.tensor([[[[1, 0, 0], [2, 0, 1]]]]).int()
    mask = BlockMask.from_kv_blocks(counts, columns, BLOCK_SIZE=16)
    q, k, v = tensors(32, 48)
    dense = torch.tensor([[0, 1, 0], [1, 0, 1]]).bool().repeat_interleave(16, 0).repeat_interleave(16, 1)
    result, _ = compile_afresh(attention(None, mask), options=options)(q, k, v)
    torch.testing.assert_close(result, F.scaled_dot_product_attention(q, k, v, dense))


@pytest.mark.parametrize(
    ("score_mod", "dtype", "reason"),
    [
        (lambda score, *_: score.atan(), torch.float32, "without a pointwise kernel"),
        pytest.param(lambda score, *_: score * 2, torch.float64, "not in float32", marks=pytest.mark.slow),
    ],
)
def test_what_is_not_tiled_says_why(score_mod, dtype, reason):
    mask = create_block_mask(causal, None, None, 70, 70, "cpu")
    (report,) = assert_like_eager(lambda *qkv: flex_attention(*qkv, score_mod, mask), *tensors(dtype=dtype))
    (declined,) = tiling(report).declined
    assert reason in declined


@pytest.mark.slow
def test_symbolic_sizes_and_a_mask_that_compiled_code_makes():
    def attend(q, k, v, window):
        mask = create_block_mask(lambda b, h, i, j: (i - j).abs() < window, None, None, q.size(2), k.size(2), "cpu", 32)
        return flex_attention(q, k, v, lambda score, b, h, i, j: score + (i - j) / k.size(2), mask)

    known, compiled = len(fxfarm.reports()), compile_afresh(attend, dynamic=True)
    for args in ([*tensors(70, 100), 20], [*tensors(133, 170), 45]):
        compare(compiled, attend, lambda args=args: args)
    (report,) = fxfarm.reports()[known:]
    assert tiling(report).changed


def test_one_compile_serves_every_length():
    def attend(q, k, v, mask):
        return flex_attention(q, k, v, lambda score, b, h, i, j: score * k.size(2) / 99 + (i - j) / q.size(2), mask)

    known, compiled = len(fxfarm.reports()), compile_afresh(attend, dynamic=True)
    for queries, keys in ((70, 100), (133, 170)):
        mask = create_block_mask(causal, None, None, queries, keys, "cpu", BLOCK_SIZE=32)
        args = *tensors(queries, keys), mask
        compare(compiled, attend, lambda args=args: args)
    (report,) = fxfarm.reports()[known:]
    assert tiling(report).changed


def test_a_captured_float_may_be_symbolic():
    def attend(q, k, v, cap):
        return flex_attention(q, k, v, lambda score, *_: cap * torch.tanh(score / cap))

    args, known = tensors(9, 9), len(fxfarm.reports())
    expected = {cap: attend(*args, cap) for cap in (2.0, 0.5)}
    for each in args:
        torch._dynamo.mark_static(each)
    compiled = compile_afresh(attend, dynamic=True)
    torch.testing.assert_close({cap: compiled(*args, cap) for cap in expected}, expected)
    (report,) = fxfarm.reports()[known:]
    assert tiling(report).changed


def test_gradients_of_captured_tensors():
    """PyTorch allows none for queries, keys and values on the CPU."""
    mask = create_block_mask(lambda b, h, query, key: query > key, None, None, 40, 40, "cpu", BLOCK_SIZE=16)

    def attend(q, k, v, table, slopes):
        result, log_sum = attention(lambda s, b, h, i, j: s * slopes[h] + table[i - j], mask)(q, k, v)
        return result + log_sum.clamp(min=-9)[..., None]

    assert_tiled(attend, *tensors(40, 40, group=2), *(torch.randn(size, requires_grad=True) for size in (80, 4)))


def test_an_index_out_of_range_raises():
    table = torch.randn(69)
    with pytest.raises(IndexError):
        compile_afresh(attention(lambda score, b, h, query, key: score + table[key]))(*tensors())


def test_python_passes_see_the_function():
    def attend(q, k, v, factor=1):
        return flex_attention(q.sin() * factor, k, v, lambda score, *_: score.sin() * factor, mask)

    args, mask = tensors(), create_block_mask(causal, None, None, 70, 70, "cpu", BLOCK_SIZE=32)
    with fxfarm.register_pass("joint", Scale(2), name="a"), fxfarm.register_pass("post_grad", Scale(3), name="b"):
        torch.testing.assert_close(compile_afresh(attend, dynamic=True)(*args), attend(*args, 6), atol=1e-4, rtol=1e-4)
    assert tiling(fxfarm.reports()[-1]).changed


def test_the_functions_are_in_the_key():
    args = tensors(9, 9)

    def cache_of(factor, window):
        mask = create_block_mask(lambda b, h, query, key: query - key < window, None, None, 9, 9, "cpu")
        compile_afresh(attention(lambda score, *_: score * factor, mask))(*args)
        return fxfarm.reports()[-1].cache

    assert [cache_of(*each) for each in [(2, 3), (2, 3), (3, 3), (2, 4)]] == ["miss", "hit", "miss", "miss"]


@pytest.mark.slow
@torch.no_grad()
def test_a_model_of_transformers():
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.Gemma2Config(vocab_size=99, num_hidden_layers=2, head_dim=8, sliding_window=20, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    tokens = torch.randint(99, (2, 150))
    expected = model(tokens, use_cache=False).logits
    model.set_attn_implementation("flex_attention")
    known = len(fxfarm.reports())
    torch.testing.assert_close(torch.compile(model, backend="fxfarm")(tokens, use_cache=False).logits, expected)
    changes = [tiling(report).op_changes for report in fxfarm.reports()[known:] if report.passes]
    assert sum(each.get("fxfarm.tiled_flex_attention", 0) for each in changes) == 2
