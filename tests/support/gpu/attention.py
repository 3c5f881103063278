"""The fused attention ops of CUDA, in plain PyTorch. Tensors are batch x heads x positions x features."""

import math

import torch

# The efficient kernel pads each row of its log-sum-exp to a multiple of this.
EFFICIENT_ROW_MULTIPLE = 32


class Attention:
    def __init__(self, query, key, value, bias, dropout, is_causal, scale, *, causal_from_end=False):
        self.group = query.size(1) // key.size(1)
        self.query = query.float()
        self.key, self.value = (each.float().repeat_interleave(self.group, 1) for each in (key, value))
        self.dropout = dropout
        self.scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
        self.scores = self.query @ self.key.mT * self.scale
        if bias is not None:
            self.scores += bias
        if is_causal:
            rows, columns = self.scores.shape[-2:]
            visible = torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows if causal_from_end else 0)
            self.scores.masked_fill_(~visible, -math.inf)

    def forward(self, generator):
        """The output, the log-sum-exp, and the seed from which `backward` draws the same dropout."""
        seed = torch.randint(1 << 32, (), generator=generator) if self.dropout else torch.tensor(0)
        # A row that is wholly masked gives zeros.
        log_sum = self.scores.logsumexp(-1).nan_to_num(math.nan, math.inf, 0)
        return (self._weights(log_sum) * self._kept(seed)) @ self.value, log_sum, seed

    def backward(self, grad, output, log_sum, seed):
        """The gradients of the query, the key, the value and the bias."""
        grad, weights, kept = grad.float(), self._weights(log_sum), self._kept(seed)
        grad_scores = weights * (grad @ self.value.mT * kept - (grad * output).sum(-1, keepdim=True))
        grad_key, grad_value = (
            each.unflatten(1, (-1, self.group)).sum(2)
            for each in (grad_scores.mT @ self.query * self.scale, (weights * kept).mT @ grad)
        )
        return grad_scores @ self.key * self.scale, grad_key, grad_value, grad_scores

    def _weights(self, log_sum):
        return (self.scores - log_sum.unsqueeze(-1)).exp()

    def _kept(self, seed):
        if not self.dropout:
            return 1
        draws = torch.rand(self.scores.shape, generator=torch.Generator().manual_seed(seed.item()), dtype=torch.float32)
        return (draws >= self.dropout).float() * (1 / (1 - self.dropout) if self.dropout < 1 else 0)


def _refuse_debug_mask(wanted):
    if wanted:
        raise NotImplementedError("the stand-in GPU gives no debug mask of attention")


def flash(query, key, value, dropout, is_causal, debug_mask, scale, generator=None):
    _refuse_debug_mask(debug_mask)
    attention = Attention(query, key, value, None, dropout, is_causal, scale, causal_from_end=True)
    output, log_sum, seed = attention.forward(generator)
    sizes = query.size(2), key.size(2)
    return output, log_sum, None, None, *sizes, seed.repeat(2), torch.tensor(0), query.new_empty(0)


def flash_backward(grad, query, key, value, output, log_sum, *rest):
    dropout, is_causal, state, _, scale = rest[4:9]
    attention = Attention(query, key, value, None, dropout, is_causal, scale, causal_from_end=True)
    return attention.backward(grad, output, log_sum, state[0])[:3]


def efficient(query, key, value, bias, with_log_sum, dropout, is_causal, scale, generator=None):
    output, log_sum, seed = Attention(query, key, value, bias, dropout, is_causal, scale).forward(generator)
    padded = torch.nn.functional.pad(log_sum, (0, -query.size(2) % EFFICIENT_ROW_MULTIPLE), value=math.inf)
    return output, padded if with_log_sum else padded[..., :0], seed, torch.tensor(0)


def efficient_backward(grad, query, key, value, bias, output, log_sum, seed, _offset, dropout, wanted, *rest):
    is_causal, scale = rest[:2]
    attention = Attention(query, key, value, bias, dropout, is_causal, scale)
    *grads, grad_bias = attention.backward(grad, output, log_sum[..., : query.size(2)], seed)
    return *grads, grad_bias.sum_to_size(bias.shape) if bias is not None and wanted[3] else None


def cudnn(query, key, value, bias, _with_log_sum, dropout, is_causal, debug_mask, scale, generator=None):
    _refuse_debug_mask(debug_mask)
    output, log_sum, seed = Attention(query, key, value, bias, dropout, is_causal, scale).forward(generator)
    return output, log_sum.unsqueeze(-1), None, None, query.size(2), key.size(2), seed, torch.tensor(0), None


def cudnn_backward(grad, query, key, value, output, log_sum, seed, _offset, bias, *rest):
    dropout, is_causal, scale = rest[4:7]
    attention = Attention(query, key, value, bias, dropout, is_causal, scale)
    return attention.backward(grad, output, log_sum.squeeze(-1), seed)[:3]
