"""A call for each rule of the native tracer, by the file in frontend/ops/. Parameter names choose the arguments."""

import torch
import torch.nn.functional as F


def halves(*shape):
    """Few values, so that there are zeros, ties, and elements right on the bounds of clamps."""
    return torch.randint(-3, 4, shape, dtype=torch.float64) / 2


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


ARGUMENTS = {
    **dict.fromkeys(("x", "y", "z"), lambda: halves(3, 4)),
    **dict.fromkeys(("u", "v"), lambda: normal(3, 4)),
    **dict.fromkeys(("q", "k"), lambda: normal(2, 4, 3, 8)),
    "row": lambda: halves(4),
    "column": lambda: halves(3, 1),
    "one": lambda: normal(),
    "positive": lambda: normal(3, 4).abs() + 0.5,
    "unit": lambda: normal(3, 4).sigmoid(),
    "cube": lambda: halves(2, 3, 4),
    "weight": lambda: normal(5, 4),
    "bias": lambda: normal(5),
    "square": lambda: normal(4, 4),
    "wave": lambda: normal(2, 4, 7),
    "image": lambda: normal(2, 4, 6, 5),
    "pixels": lambda: halves(2, 4, 6, 4),
    "volume": lambda: normal(2, 4, 4, 3, 4),
    "kernel": lambda: normal(4, 2, 3, 2),
    "packed": lambda: normal(12, 4),
    "mask": lambda: torch.tensor([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]]).bool(),
    "i": lambda: torch.randint(0, 3, (3, 4)),
    "j": lambda: torch.randint(1, 4, (4,), dtype=torch.int32),
    "order": lambda: torch.randn(3, 4).argsort(1),
    "labels": lambda: torch.tensor([2, 0, 1]),
}
CHANNELS_LAST = torch.channels_last
aten = torch.ops.aten


def assigned(x, subscript, value):
    x = x.clone()
    x[subscript] = value
    return x


def augmented(x, y):
    x = x.clone()
    x += y
    x *= 3
    x -= 1
    x /= 2
    x **= 2
    return x


def running(image, row, training):
    mean, variance = row.detach().clone(), row.detach().exp()
    return F.batch_norm(image, mean, variance, row, row * 2, training, 0.3), mean, variance


def attend(query, key, packed, square, **options):
    weights = packed, packed[:, 0], None, None, False, 0.25, square, square[0]
    return F.multi_head_attention_forward(query, key, key, 4, 2, *weights, **options)


def in_a_list(x, y, row):
    """The second write sees the first, through the factor."""
    scale, rest = x.detach()[0, 0].clone(), y.detach().clone()
    torch._foreach_mul_([scale, rest], scale)
    torch._foreach_addcdiv_([rest], [x.detach()], [row.detach().exp()], [0.5])
    aten._foreach_maximum_.Scalar([rest], -0.5)
    copies = [torch.zeros_like(rest, dtype=torch.float32), torch.ones_like(scale)]
    torch._foreach_copy_(copies, [rest, scale])
    torch._foreach_zero_([scale])
    return scale, rest, copies


def on_lists(x, y, row, i):
    with torch.no_grad():
        return (
            torch._foreach_add([x, i], [y, i], alpha=2),
            torch._foreach_div((x, i), [3.0, 2]),
            torch._foreach_addcmul([x], [y], [row], value=-2),
            torch._foreach_lerp([x], [y], [x]),
            torch._foreach_minimum([x], [row]),
            torch._foreach_pow(0.5, [x, row]),
            torch._foreach_norm([x, row], 1),
            aten._foreach_max.default([x, i]),
            aten._foreach_sigmoid.default([x, i]),
        )


def in_modes(x, weight):
    """As `torch.export` writes blocks under `no_grad` and `autocast`."""
    (fixed,) = torch.ops.higher_order.wrap_with_set_grad_enabled(False, lambda x: (x * 2,), x)
    (low,) = torch.ops.higher_order.wrap_with_autocast(
        "cpu", torch.bfloat16, True, False, lambda a, b: (a @ b.t(),), x.float(), x.float()
    )
    return fixed * x, low, x.float() @ weight.float().t()


CASES = {
    "arithmetic": [
        lambda x, row, column: (x + row, torch.add(column, x, alpha=2), 1 + x, x.sub(row, alpha=3), 2 - x, -x, +x),
        lambda x, y, one: (x * y, 3 * x, x * x, x * one, torch.rsub(x, 1)),
        lambda x, positive: (x / positive, 2 / positive, torch.div(2, positive), x / 4),
        lambda x, positive: (x.div(positive, rounding_mode="floor"), x.div(0.75, rounding_mode="trunc")),
        lambda x, positive: (x % positive, x % 0.75, x.fmod(positive), x.fmod(0.75)),
        lambda x: (x**2, x**0, x**1, x.pow(3), 2**x, x.square()),
        lambda x, row: x.abs() ** row.abs().ceil(),
        lambda x, y, positive: (torch.addcmul(x, y, positive, value=2), torch.addcdiv(x, y, positive, value=3)),
        lambda x, y, row: (x.lerp(y, 0.25), x.lerp(y, row)),
        lambda x, y: (torch.atan2(x, y), torch.logaddexp(x, y)),
        lambda x, positive: (torch.hypot(x, positive), torch.xlogy(x, positive)),
        lambda x, row: (augmented(x, row), (x * 2).float().add_(row)),
        lambda i, j: (i + j, i / j, i // j, 7 // j, 7 % j, j * 1.5, j**2, j + True),
        lambda j, one, mask: (j * one, j.float() * one, mask + mask, mask * 2, j.half() + j.bfloat16()),
        lambda x, row: (torch.rsub(x, row, alpha=2), x.copysign(row), x.copysign(-1)),
        lambda x, row: (
            aten.add.Tensor(x, row, alpha=2),
            aten.mul(x, 3),
            aten.gelu.default(x),
            aten.view(x * 1, [3, 2, 2]),
        ),
        lambda x, i: (x.__mul__(2), i.__and__(1), torch.add(i, 1, out=i.new_zeros(2, 3, 4)[1])),
    ],
    "math": [
        lambda x: (x.abs(), x.sign(), x.ceil(), x.floor(), x.round(), x.trunc(), x.frac()),
        lambda x: (x.sin(), x.cos(), x.tan(), x.sinh(), x.cosh(), x.tanh(), x.atan(), x.asinh(), x.sigmoid()),
        lambda x: (x.exp(), x.exp2(), x.expm1(), x.erf(), x.erfc(), x.clone().exp_()),
        lambda unit: (unit.asin(), unit.acos(), unit.atanh(), unit.erfinv(), (unit + 1).acosh()),
        lambda positive: (positive.log(), positive.log2(), positive.log10(), positive.log1p()),
        lambda positive: (positive.sqrt(), positive.rsqrt(), positive.reciprocal()),
        lambda x, mask: x.masked_fill(mask, torch.inf).nan_to_num(posinf=9.0),
        lambda i: (i.sin(), i.sqrt(), i.abs(), i.floor()),
        lambda x, unit: (x.sinc(), x.deg2rad(), x.rad2deg(), unit.logit(), torch.special.logit(x, 0.25)),
    ],
    "logic": [
        lambda x, row: (x == row, x != 0, x < row, x <= 0.5, 0 > x, x >= row),  # noqa: SIM300
        lambda x: ((x / x).isnan(), (1 / x).isinf(), (1 / x).isfinite()),
        lambda x, mask: (x.logical_not(), x.logical_and(mask), x.logical_or(mask), x.logical_xor(mask), ~mask),
        lambda i, j, mask: (i & j, i | 4, 1 ^ j, mask & True, i << 2, i >> j),
        lambda x, row, mask: (torch.where(mask, x, row), torch.where(mask, 1, x), x.where(mask, 0.5)),
        lambda x, one, mask: (x.masked_fill(mask[0], -2), x.masked_fill(mask, one), torch.where(mask, 1.0, 0)),
        lambda x, row: (torch.maximum(x, row), torch.min(x, row)),
        lambda x: (x.clamp(-1, 0.5), x.clamp(min=0), x.clip(max=1), x.clamp_min(0.5), x.clamp_max(0)),
        lambda x, y, z: x.clamp(y, z),
        lambda x, row, i: (x.clamp(min=row), x.clamp(max=row), i.clamp(0.5, 1)),
        lambda x, i, j: (
            torch.isin(i, j),
            x.isclose(x * 1.1, 0.05, 0.06),
            (1 / x).isposinf(),
            (1 / x).isneginf(),
            x.signbit(),
        ),
        lambda x: (x.clamp(0.5, 0.5), x.clamp(1, -1)),
    ],
    "activation": [
        lambda x: (F.relu(x), F.relu(x * 1, inplace=True), F.relu6(x * 4), F.hardtanh(x), F.threshold(x, 0.5, 3)),
        lambda x: (F.leaky_relu(x, 0.2), F.elu(x, 0.5), F.selu(x), F.celu(x, 0.7), F.softplus(x, 2, 2)),
        lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.logsigmoid(x), F.glu(x)),
        lambda x: (F.hardswish(x * 2), F.hardsigmoid(x * 2), F.hardshrink(x), F.softshrink(x)),
        lambda x, row: (F.softsign(x), F.tanhshrink(x), F.prelu(x, row), F.prelu(x, row[:1])),
        lambda x: (x.softmax(0), F.softmax(x, -1), F.log_softmax(x, 1), x.log_softmax(0), F.softmin(x, 1)),
        lambda i: F.softmax(i, 1, dtype=torch.float64),
        lambda x, cube: (F.rrelu(x), F.softmax(x), F.log_softmax(cube)),
    ],
    "conversion": [
        lambda x, i: (x.float(), x.long(), x.bool(), i.to(x), i.type_as(x), x.type(torch.int16), x.to("cpu")),
        lambda x: (x.to(x.device, torch.float32), x.to(copy=True), x.t().clone(), x.t().contiguous(), x.contiguous()),
        lambda image: (image.to(memory_format=CHANNELS_LAST), image.contiguous(memory_format=CHANNELS_LAST)),
        lambda x: (x.detach() * x, x.data * x, x.T * 2, x.mT * 2, x.H * 2, x.mH * 2),
        lambda x, row, one: (x.clone().copy_(row), x.clone().fill_(2), x.clone().fill_(one), x.clone().zero_()),
        lambda x, i: (x.type(torch.FloatTensor), (i * 2.0).detach_()),
    ],
    "views": [
        lambda cube: (cube.reshape(-1, 4), cube.transpose(0, 2).reshape(4, 6), cube.flatten(1), cube.ravel()),
        lambda cube, x: (cube.unflatten(2, (2, -1)), x.contiguous().view(2, -1, 2), x.reshape_as(x.t())),
        lambda cube: (cube.permute(2, 0, 1), cube.movedim(0, -1), cube.swapaxes(0, 1)),
        lambda column: (column.expand(2, -1, 5) * 2, column.squeeze(), column.squeeze(0), column.unsqueeze(-1)),
        lambda column, row: [*torch.broadcast_tensors(column, row), *torch.meshgrid(row, column[:, 0], indexing="xy")],
        lambda x: ((x * 2).t_(), (x * 3).unsqueeze_(0).transpose_(0, 2).squeeze_(2)),
    ],
    "slicing": [
        lambda cube: (cube.select(1, -1), cube.narrow(2, -3, 2), cube.diagonal(1, 2, 1), cube.unfold(2, 2, 1)),
        lambda cube: [part.sin() for part in (*cube.split(3, -1), cube.split([1, 2], 1)[1], *cube.chunk(2, 1))],
        lambda cube: [part.sin() for part in (cube.unbind(1)[2], *cube.tensor_split(3, 2), *cube.tensor_split([1]))],
    ],
    "indexing": [
        lambda cube: (cube[0], cube[:, -1], cube[..., 1::2], cube[None, :, 5:], cube[:, -9:2, None], cube[...]),
        lambda cube, i, labels: (cube[:, i], cube[:, labels[:, None], i], cube[[1, 0, 1]], cube[1, :, [0, 3]]),
        lambda image, i: image[i % 2, :, i],
        lambda x, row: (assigned(x, 1, row), assigned(x, (..., slice(1, 3)), 0), assigned(x, (0, 0), row[None, 1])),
        lambda x, row, labels, mask: (assigned(x, labels[:2], row), assigned(x, (labels, 1), 5), assigned(x, mask, 2)),
        lambda x, i, y: x.index_put((i, i), y, accumulate=True),
    ],
    "scatter": [
        lambda x, cube, mask: (x.masked_scatter(mask, cube), x.masked_scatter(mask[0], cube[0])),
        lambda x: (torch.bucketize(x, torch.arange(3.0), right=True), torch.searchsorted(torch.arange(3), x)),
        lambda x, i: (x.gather(0, i), torch.take_along_dim(x, i[:1], 1), x.index_select(1, i[0])),
        lambda x, y, order, i: (x.scatter(1, order, y), x.scatter(0, i, 2.0), x.scatter_add(0, i, y)),
        lambda x, y, i, labels: (
            x.index_add(1, i[0], y, alpha=2),
            x.index_copy(0, labels, y),
            x.index_fill(1, labels, 3),
        ),
        lambda x, y, i: [x.scatter_reduce(0, i, y, how) for how in ("sum", "mean", "amax")],
        lambda x, y, i: [x.scatter_reduce(1, i, y, how, include_self=False) for how in ("sum", "mean", "amin")],
    ],
    "joining": [
        lambda one, row: (torch.atleast_1d(one), torch.atleast_2d(row)),
        lambda x, column, i: (
            torch.cat([x, column, i], -1),
            torch.cat([x.new_empty(0), x]),
            torch.stack([x, x * 2], 1),
        ),
        lambda x, row, image: (torch.vstack([x, row]), torch.hstack([x, x]), torch.cat([image, image], 1)),
        lambda image: (
            F.pad(image, (1, -1, 0, 2), value=3),
            F.pad(image, (-1, 0)),
            F.pad(image, (1, 2, 0, 1), "circular"),
        ),
        lambda image, wave: (F.pad(image, (1, 2, 2, 0), "reflect"), F.pad(wave, (3, 1), "replicate")),
        lambda x: (x.repeat(2, 1, 2), x.tile(2), x.repeat_interleave(2, 0), x.repeat_interleave(3)),
        lambda x: (x.flip(0, 1), x.roll(1), x.roll((1, -2), (0, 1)), x.tril(), x.triu(1), x.diff(prepend=x)),
        lambda pixels: (F.pixel_shuffle(pixels, 2), F.pixel_unshuffle(pixels, 2)),
        lambda x, image: (
            x.flipud(),
            x.fliplr(),
            x.rot90(),
            x.rot90(-1),
            x.diff(2),
            F.channel_shuffle(image.contiguous(), 2),
        ),
        lambda x: torch.constant_pad_nd(x, (1, 2), 3),
    ],
    "factories": [
        lambda x: torch.arange(4, -2, -2.0, dtype=torch.int64),
        lambda x: (
            torch.zeros(2, 3),
            torch.ones(x.shape, dtype=torch.int8),
            torch.full((2,), 7),
            torch.empty(3).fill_(1),
        ),
        lambda x: (
            torch.zeros_like(x),
            torch.ones_like(x, dtype=torch.bool),
            torch.full_like(x, 2),
            x.new_full((2,), 3),
        ),
        lambda x: (x.new_zeros(2, 1), x.new_ones(()), x.new_tensor([1, 2]), torch.eye(2, 3), torch.linspace(0, 1, 5)),
        lambda x: (torch.arange(x.size(0)), torch.arange(9, 2, -3), torch.arange(0, 1, 0.3), torch.arange(2, 5.0)),
        lambda x: (
            torch.tensor(0.1),
            torch.tensor([[1, 2**40]]),
            torch.tensor([True]),
            torch.tensor([0.1, 2], dtype=x.dtype),
        ),
        lambda x: (torch.tensor(x) * x, torch.hann_window(5, False)),
    ],
    "random": [
        lambda x: (x.new_empty(2, 3).uniform_(-1, 2), x.new_empty(20).normal_(1, 3)),
        lambda x, pixels: (F.dropout(x, 0.3), F.dropout(x, 0.3, False), F.dropout(x, 1.0), F.dropout2d(pixels, 0.4)),
        lambda x: (torch.rand(2, 3), torch.randn_like(x), torch.randint(5, (4,)), torch.rand_like(x), torch.randn(20)),
        lambda x: (torch.rand(3), x.new_empty(5).bernoulli_(0.3), F.dropout(x * 1, 0.5, inplace=True))[1:],
        lambda x, cube, volume: (
            F.dropout1d(x),
            F.dropout2d(cube),
            F.dropout3d(volume),
            F.alpha_dropout(x.contiguous(), 0.3, True),
        ),
        lambda x, unit: (
            F.gumbel_softmax(x, 0.5),
            F.gumbel_softmax(x, hard=True),
            unit.bernoulli(),
            unit.multinomial(2),
        ),
        lambda x: (torch.randperm(7), x.new_empty(5).exponential_(2)),
        lambda image: (F.feature_alpha_dropout(image.contiguous(), 0.3, True), torch.normal(1, 2, (20,))),
        lambda i: (
            torch.randint_like(i.contiguous(), 5),
            torch.randint_like(i.contiguous(), -3, 3, dtype=torch.float32),
        ),
    ],
    "reductions": [
        lambda i: (*i.cummax(1), *i.cummin(0), i.cumprod(1)),
        lambda cube, mask: (
            cube.sum(),
            cube.sum((0, -1)),
            cube.sum(1, keepdim=True),
            mask.sum(0),
            cube.sum(dtype=torch.float32),
        ),
        lambda cube, one: (cube.mean(), cube.mean((0, 2)), cube.mean(-1, True), one.sum(0), one.mean()),
        lambda cube: (cube.amax((0, 1)), cube.amin(2, True), cube.max(), cube.min()),
        lambda cube: (*cube.max(1), *cube.min(-1, keepdim=True), cube.argmax(), cube.argmin(1, True)),
        lambda mask, i: (mask.any(), mask.all(1), i.any((0, 1), True), i.count_nonzero(0), i.prod(), i.prod(1)),
        lambda x, mask: (x.cumsum(1), mask.cumsum(0), *x.sort(dim=0, stable=True), x.argsort(stable=True)),
        lambda u: (*u.sort(descending=True), *u.topk(2), u.topk(1, 0, largest=False).values),
        lambda x, cube: (
            x.prod(),
            cube.prod(1),
            cube.prod(-1, True),
            cube.cumprod(2),
            *cube.cummax(1),
            (x * 1).cumsum_(0),
        ),
        lambda x, u, mask: (
            x.median(),
            *u.median(1),
            *u.kthvalue(2, 0, True),
            x.masked_fill(mask, torch.nan).nansum(1),
        ),
        lambda x: x.histc(4, -1, 1),
    ],
    "statistics": [
        lambda x: (x.var(), x.var(1, False, True), x.var(False), x.std(0, correction=2), *torch.var_mean(x, 1)),
        lambda x, column: (*torch.std_mean(x, (0, 1)), column.expand(3, 4).std(1), x.logsumexp(0)),
        lambda x: (x.norm(), x.norm(1, 0), x.norm(3, 1, True), x.norm(1.5), x.norm(torch.inf, 1), (x * 0).norm()),
        lambda x: (torch.linalg.vector_norm(x, dim=(0, 1)), torch.linalg.norm(x, dim=1), F.normalize(x)),
        lambda x, row: (
            F.cosine_similarity(x, row),
            F.cosine_similarity(x * 0.01, row, eps=0.1),
            F.pairwise_distance(x, row),
        ),
        lambda x, u, weight: (torch.cdist(u, weight), torch.cdist(x, x * 2, 1)),
    ],
    "products": [
        lambda x, cube: F.bilinear(x[:, :3], x, cube, x[0, :2]),
        lambda x, weight, bias: (x.mm(weight.t()), torch.addmm(bias, x, weight.t(), beta=2, alpha=3)),
        lambda cube, wave, column: (cube.bmm(wave), torch.baddbmm(column, cube, wave, beta=0.5, alpha=2)),
        lambda x, row, bias: (x.mv(row), row.dot(row), row.outer(bias), row @ row, x @ row, row @ x.t()),
        lambda cube, wave, square, row: (cube @ square, cube @ row, row @ wave, square @ wave, square.detach() @ wave),
        lambda q, k, cube: (q @ k.transpose(2, 3), cube.mT @ q[:, :1], cube.transpose(0, 1) @ q[0, :, 0].detach()),
        lambda cube, row, weight, bias: (
            F.linear(cube, weight, bias),
            F.linear(cube.transpose(0, 1), weight, bias),
            F.linear(row, weight),
        ),
        lambda cube, wave, x: (torch.tensordot(cube, x), torch.tensordot(cube, wave, ([2, 0], [1, 0]))),
        lambda row: row.vdot(row * 2),
    ],
    "einsum": [
        lambda q, k: (torch.einsum("bhid,bhjd->bhij", q, k), torch.einsum("...id,...jd->...ji", q, k)),
        lambda x, weight, row: (
            torch.einsum("ij,kj", x, weight),
            torch.einsum("i,j->ij", row, row),
            torch.einsum("ij->j", x),
        ),
        lambda x, square, weight: (
            torch.einsum("ij,jk,lk->li", x, square, weight),
            torch.einsum("ij,kl->k", x, weight),
        ),
        lambda square, cube: (torch.einsum("ii", square), torch.einsum("iji,j->ji", cube[:, :, :2], square[0, :3])),
    ],
    "attention": [
        lambda q, k: (
            F.scaled_dot_product_attention(q, k, k * 2),
            F.scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.2),
        ),
        lambda q, k, mask: F.scaled_dot_product_attention(q, k[:, :2], k[:, 2:], mask[:, :3], enable_gqa=True),
        lambda q, k, mask: F.scaled_dot_product_attention(q, k[:, :2], k[:, 2:], mask[:, :3], 0.3, enable_gqa=True),
        lambda q, k, x: (
            F.scaled_dot_product_attention(q, k, k, x[:, :3]),
            F.scaled_dot_product_attention(q[0], k[0], k[1], is_causal=True),
        ),
        lambda cube, packed, square: attend(cube, cube, packed, square),
        lambda cube, packed, square, mask: attend(
            cube,
            cube * 2,
            packed,
            square,
            key_padding_mask=mask[:, :2] & mask[:1, :2],
            need_weights=False,
            training=False,
        )[0],
        lambda x, packed, square, mask: attend(x, x * 2, packed, square, key_padding_mask=mask[0, :3]),
    ],
    "convolution": [
        lambda image, kernel, row: (
            F.conv2d(image, kernel, row, (2, 1), 1, groups=2),
            F.conv2d(image[0, :2], kernel, dilation=2),
        ),
        lambda image, kernel, row: (
            F.conv2d(image, kernel, padding="same", dilation=(1, 2), groups=2),
            F.conv_transpose2d(image, kernel, row, 2, 1, 1, 2),
        ),
        lambda wave, volume, kernel: (
            F.conv1d(wave, kernel[..., 0].contiguous(), None, 2, "valid", 1, 2),
            F.conv3d(volume, kernel[..., None], groups=2),
        ),
    ],
    "pooling": [
        lambda image, pixels: F.grid_sample(image, pixels[..., :2] * 0.7, padding_mode="border", align_corners=True),
        lambda image, wave: (F.unfold(image, (2, 3), 1, 1, 2), F.fold(wave[..., :6], (3, 4), 2)),
        lambda pixels, wave, volume: (
            F.max_pool2d(pixels, 3, 2, 1),
            F.max_pool1d(wave, 2, ceil_mode=True),
            F.max_pool3d(volume, 2),
        ),
        lambda image, wave, volume: (
            F.avg_pool2d(image, 3, 2, 1, True, False),
            F.avg_pool1d(wave, 3, 1, 1),
            F.avg_pool3d(volume, 2),
        ),
        lambda image, wave, volume: (
            F.adaptive_avg_pool2d(image, (4, None)),
            F.adaptive_avg_pool1d(wave, 1),
            F.adaptive_avg_pool3d(volume, 2),
        ),
        lambda image, wave: (
            F.adaptive_avg_pool2d(image, 1),
            F.adaptive_max_pool2d(image, 2),
            F.adaptive_max_pool1d(wave, 3),
        ),
        lambda image, wave: (
            F.interpolate(image, scale_factor=2),
            F.interpolate(wave, 4, mode="nearest-exact"),
            F.interpolate(image, 2, mode="area"),
        ),
        lambda image: (
            F.interpolate(image, (3, 8), mode="bilinear", align_corners=True),
            F.interpolate(image, scale_factor=1.5, mode="bicubic"),
        ),
        lambda wave, volume: (
            *F.max_pool1d(wave, 2, return_indices=True),
            *F.adaptive_max_pool3d(volume, 2, return_indices=True),
        ),
        lambda pixels: F.max_unpool2d(*F.max_pool2d(pixels, 2, return_indices=True), 2),
        lambda image, wave: (
            F.lp_pool2d(image, 2, (2, 3)),
            F.lp_pool1d(wave, 2, 3, 2),
            F.local_response_norm(image.contiguous(), 2, 0.5),
            F.local_response_norm(wave, 3),
        ),
        lambda cube: F.affine_grid(cube[:, :2, :3], (2, 1, 3, 4), align_corners=True),
    ],
    "normalization": [
        lambda cube, row, x: (
            F.layer_norm(cube, (4,), row, row * 2),
            F.layer_norm(cube, (3, 4)),
            F.layer_norm(cube, (3, 4), None, x),
        ),
        lambda cube, row: (F.rms_norm(cube, (4,), row), F.rms_norm(cube, (3, 4), eps=0.1)),
        lambda image, row: (
            F.group_norm(image, 2, row, row * 2).contiguous(),
            F.group_norm(image, 4).contiguous(),
            F.instance_norm(image, weight=row, bias=row),
        ),
        lambda image, row: (
            *running(image, row, True),
            *running(image, row, False),
            F.batch_norm(image, None, None, training=True),
        ),
        lambda u, column, row: (torch._weight_norm(u, column, 0), torch._weight_norm(u, row[None], 1)),
        lambda image, row: (
            F.instance_norm(image, row.detach(), row.detach().exp(), row, use_input_stats=False),
            torch.batch_norm(image, row, row * 2, None, None, True, 0.1, 1e-3, False),
            torch.layer_norm(image, (5,), None, None, 1e-3, False),
        ),
    ],
    "losses": [
        lambda x, labels: (
            F.cross_entropy(x, labels),
            F.cross_entropy(x, labels, ignore_index=0, reduction="none"),
            F.nll_loss(x[0], labels[0]),
        ),
        lambda x, labels, positive: F.cross_entropy(
            x, labels, positive[0].detach(), ignore_index=1, label_smoothing=0.2
        ),
        lambda x, unit, wave, i: (
            F.cross_entropy(x, unit, label_smoothing=0.1),
            F.cross_entropy(wave[..., :4], i[:2], reduction="sum"),
        ),
        lambda x, y: (
            F.mse_loss(x, y),
            F.l1_loss(x, y, reduction="sum"),
            F.smooth_l1_loss(x, y, beta=0.5),
            F.huber_loss(x, y, "none"),
        ),
        lambda x, unit, mask: (
            F.binary_cross_entropy(unit, mask.to(unit.dtype)),
            F.binary_cross_entropy_with_logits(x, unit.detach(), pos_weight=unit[0].detach()),
        ),
        lambda x, unit: (
            F.kl_div(x, unit, reduction="batchmean"),
            F.kl_div(x, unit, reduction="none", log_target=True),
        ),
        lambda x, y, mask: (F.margin_ranking_loss(x, y, mask * 2.0 - 1, 0.5), F.hinge_embedding_loss(x, mask * 2 - 1)),
        lambda u, v, x, mask: (F.cosine_embedding_loss(u, v, mask[:, 0] * 2 - 1), F.triplet_margin_loss(u, v, x)),
        lambda x, row, u, v: (F.mse_loss(x, row), F.huber_loss(row, x), F.triplet_margin_loss(u, v, x, swap=True)),
        lambda x, mask, row: (
            F.soft_margin_loss(x, mask.to(x) * 2 - 1),
            F.multilabel_soft_margin_loss(x, mask.to(x), row),
        ),
        lambda x, labels, unit: (
            F.multi_margin_loss(x, labels, 2),
            F.poisson_nll_loss(x, unit),
            F.poisson_nll_loss(unit, x, False),
        ),
    ],
    "embedding": [
        lambda weight, i: (
            F.embedding(i, weight),
            F.embedding(i, weight, -4, scale_grad_by_freq=True),
            F.one_hot(i, 5),
        ),
        lambda weight, i, u: (
            F.embedding_bag(i, weight, padding_idx=1),
            F.embedding_bag(i, weight, mode="sum", per_sample_weights=u.detach()),
        ),
        lambda weight, i: (
            F.embedding_bag(i.flatten(), weight, torch.tensor([0, 5, 5, 9])),
            F.embedding_bag(i, weight.detach(), mode="max"),
        ),
    ],
    "matrices": [
        lambda x, row, cube: (row.diag(-1), x.diag(1), cube.diag_embed(1, 2, 0), x.trace(), (x * 1).fill_diagonal_(7)),
        lambda x, y, row: (
            x.contiguous().kron(row),
            torch.linalg.cross(x, y, dim=0),
            x.cross(y[:, :1].expand(3, 4), 0),
        ),
        lambda square, weight: (
            torch.linalg.solve_triangular(square, weight.t(), upper=False, unitriangular=True),
            torch.linalg.solve_triangular(square.exp(), square, upper=True),
        ),
    ],
    "recurrent": [
        lambda x, y, square, row: (
            torch.rnn_tanh_cell(x, y, square, square * 2, row, row),
            torch.rnn_relu_cell(x, y, square, square),
        ),
        lambda x, y, packed: torch.gru_cell(x, y, packed, packed.sin(), packed[:, 0], packed[:, 1]),
        lambda x, y, z, packed: torch.lstm_cell(
            x, (y[:, :3], z[:, :3]), packed, packed[:, 1:], packed[:, 0], packed[:, 1]
        ),
    ],
    "foreach": [on_lists, in_a_list],
    "aten": [
        lambda x, y: x.clone().addcmul_(y, y, value=0.5),
        lambda x: (aten.silu_.default(x * 1), aten.elu_.default(x * 1, 0.5, 2, 3), aten.relu6.default(x)),
        lambda u: (aten._softmax.default(u, 0, False), aten._log_softmax.default(u, 1, False)),
        lambda weight, i: aten.embedding.default(weight, i, 1),
        lambda x, labels: aten.index.Tensor(x, [None, labels]),
        lambda x, mask, one: aten.index_put_.default(x * 1, [mask], one),
        lambda mask: aten.__and__.Tensor(mask, mask[0]),
        lambda x: (aten._to_copy.default(x, dtype=torch.float32), aten._to_copy.default(x), aten.alias.default(x)),
        lambda x, y: aten.slice_scatter.default(x.contiguous(), y[:, :2], 1, 1, 3),
        lambda x, row: aten.select_scatter.default(x.contiguous(), row, 0, -1),
        lambda u: (aten.native_dropout.default(u.contiguous(), 0.3, True), aten.bernoulli.p(u.detach(), 0.4)),
        lambda image: aten.feature_dropout.default(image, 0.5, True),
        lambda u, row: aten.native_layer_norm.default(u, [4], row, None, 1e-5),
        lambda wave, row: aten.instance_norm.default(wave, row, None, None, None, True, 0.1, 1e-5, False),
        lambda image, kernel: aten.convolution.default(image, kernel, None, [2, 1], [1, 0], [1, 1], True, [1, 0], 2),
        lambda image: aten.upsample_bilinear2d.vec(image, None, True, [1.5, 2.0]),
        lambda image: (aten.upsample_nearest2d.vec(image, [3, 7], None), aten.adaptive_max_pool2d(image, [2, 3])),
        lambda u, labels: aten.cross_entropy_loss.default(u, labels, None, 2, 0, 0.1),
        lambda u, unit, row: aten.binary_cross_entropy_with_logits(u, unit.detach(), None, row.detach(), 0),
        lambda u, v: (aten.mse_loss(u, v), aten.huber_loss(u, v, 0, 0.5), aten.linalg_vector_norm(u, 1, [0])),
        in_modes,
    ],
}
