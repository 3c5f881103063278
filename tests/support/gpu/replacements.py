"""Ops that the CPU lacks, or whose results mean something else there.

Each takes its op's arguments in order, and a random one a generator after them. The caller lays out and casts results.
"""

from functools import partial

import torch
from support.gpu import attention
from torch._decomp import decompositions

aten = torch.ops.aten


def softmax(op, x, dim, half_to_float):
    return op(x.float() if half_to_float else x, dim, False)


def softmax_backward(op, grad, output, dim, input_dtype):
    return op(grad, output, dim, grad.dtype).to(input_dtype)


def dropout(x, probability, train, generator=None):
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - probability, generator=generator)
    return x * kept * (1 / (1 - probability) if probability < 1 else 0), kept


def batch_norm(x, weight, bias, mean, variance, training, momentum, epsilon):
    """Out of training, the CPU returns no statistics."""
    results = aten.native_batch_norm(x, weight, bias, mean, variance, training, momentum, epsilon)
    return results if training else (results[0], mean, (variance + epsilon).rsqrt())


def log_sigmoid(x):
    """CUDA saves nothing for the backward pass."""
    return aten.log_sigmoid_forward(x)[0], x.new_empty(0)


def log_sigmoid_backward(grad, x, _buffer):
    return aten.log_sigmoid_backward(grad, x, aten.log_sigmoid_forward(x)[1])


def embedding_bag(weight, indices, offsets, *rest):
    """The CPU leaves out, or sizes otherwise, what its own backward pass can do without."""
    output, _, sizes, maxima = aten._embedding_bag(weight, indices, offsets, *rest)
    bags = torch.bucketize(torch.arange(len(indices)), offsets[: len(output)].contiguous(), right=True) - 1
    sizes = torch.nn.functional.pad(sizes, (0, len(offsets) - len(sizes)))
    return output, bags, sizes, maxima if maxima.dim() == 2 else maxima[:0]


def product(op, left, right, dtype):
    return op(left.float(), right.float()).to(dtype)


def product_and_sum(op, addend, left, right, dtype, beta, alpha):
    return op(addend.float(), left.float(), right.float(), beta=beta, alpha=alpha).to(dtype)


def product_and_activation(addend, left, right, beta, alpha, use_gelu):
    """cuBLAS has only the approximate GELU."""
    result = torch.addmm(addend, left, right, beta=beta, alpha=alpha)
    return aten.gelu(result, approximate="tanh") if use_gelu else result.relu()


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def lstm_cell(input_gates, hidden_gates, cell, input_bias, hidden_bias):
    enter, forget, candidate, leave = (_biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)).chunk(
        4, 1
    )
    enter, forget, candidate, leave = enter.sigmoid(), forget.sigmoid(), candidate.tanh(), leave.sigmoid()
    new_cell = forget * cell + enter * candidate
    return leave * new_cell.tanh(), new_cell, torch.cat([enter, forget, candidate, leave], 1)


def lstm_cell_backward(grad_hidden, grad_cell, cell, new_cell, workspace, has_bias):
    if grad_hidden is None and grad_cell is None:
        return None, None, None
    grad_hidden, grad_cell = (torch.zeros_like(cell) if each is None else each for each in (grad_hidden, grad_cell))
    enter, forget, candidate, leave = workspace.chunk(4, 1)
    grad_cell = grad_cell + aten.tanh_backward(grad_hidden * leave, new_cell.tanh())
    parts = [
        aten.sigmoid_backward(grad_cell * candidate, enter),
        aten.sigmoid_backward(grad_cell * cell, forget),
        aten.tanh_backward(grad_cell * enter, candidate),
        aten.sigmoid_backward(grad_hidden * new_cell.tanh(), leave),
    ]
    grad_gates = torch.cat(parts, 1)
    return grad_gates, grad_cell * forget, grad_gates.sum(0) if has_bias else None


def gru_cell(input_gates, hidden_gates, hidden, input_bias, hidden_bias):
    input_reset, input_update, input_new = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset, update = (input_reset + hidden_reset).sigmoid(), (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + update * (hidden - new), torch.cat([reset, update, new, hidden, hidden_new], 1)


def gru_cell_backward(grad, workspace, has_bias):
    reset, update, new, hidden, hidden_new = workspace.chunk(5, 1)
    grad_new = aten.tanh_backward(grad * (1 - update), new)
    shared = aten.sigmoid_backward(grad_new * hidden_new, reset), aten.sigmoid_backward(grad * (hidden - new), update)
    grad_gates = torch.cat([*shared, grad_new], 1), torch.cat([*shared, grad_new * reset], 1)
    return *grad_gates, grad * update, *(each.sum(0) if has_bias else None for each in grad_gates)


def histogram(x, bins, least, most):
    """A GPU takes integers too."""
    return torch.histc(x if x.is_floating_point() else x.double(), bins, least, most).to(x.dtype)


REPLACEMENTS = {
    "aten::_addmm_activation": product_and_activation,
    "aten::_embedding_bag": embedding_bag,
    "aten::_embedding_bag_forward_only": embedding_bag,
    "aten::_fused_rms_norm": decompositions._fused_rms_norm,
    "aten::_fused_rms_norm_backward": decompositions._fused_rms_norm_backward,
    "aten::_log_softmax": partial(softmax, aten._log_softmax),
    "aten::_log_softmax_backward_data": partial(softmax_backward, aten._log_softmax_backward_data),
    "aten::_native_batch_norm_legit": batch_norm,
    "aten::_scaled_dot_product_cudnn_attention": attention.cudnn,
    "aten::_scaled_dot_product_cudnn_attention_backward": attention.cudnn_backward,
    "aten::_scaled_dot_product_efficient_attention": attention.efficient,
    "aten::_scaled_dot_product_efficient_attention_backward": attention.efficient_backward,
    "aten::_scaled_dot_product_flash_attention": attention.flash,
    "aten::_scaled_dot_product_flash_attention_backward": attention.flash_backward,
    "aten::_softmax": partial(softmax, aten._softmax),
    "aten::_softmax_backward_data": partial(softmax_backward, aten._softmax_backward_data),
    "aten::_thnn_fused_gru_cell": gru_cell,
    "aten::_thnn_fused_gru_cell_backward": gru_cell_backward,
    "aten::_thnn_fused_lstm_cell": lstm_cell,
    "aten::_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "aten::addmm.dtype": partial(product_and_sum, torch.addmm),
    "aten::baddbmm.dtype": partial(product_and_sum, torch.baddbmm),
    "aten::bmm.dtype": partial(product, torch.bmm),
    "aten::histc": histogram,
    "aten::log_sigmoid_backward": log_sigmoid_backward,
    "aten::log_sigmoid_forward": log_sigmoid,
    "aten::mm.dtype": partial(product, torch.mm),
    "aten::native_batch_norm": batch_norm,
    "aten::native_dropout": dropout,
}
