"""ONNX's attention operators, as in onnx_nodes.py."""

import eaves as e
import torch
from onnx_nodes import beyond


def tokens_first(x, heads):
    """`[batch, tokens, heads, channels]`, from either of ONNX's layouts."""
    return x.unflatten(2, (heads, -1)) if x.ndim == 3 else x.transpose(1, 2)


def laid_like(x, y):
    return y.flatten(2) if x.ndim == 3 else y.transpose(1, 2)


def rotary(x, cos, sin, positions=None, interleaved=0, num_heads=0, rotary_embedding_dim=0):
    """The tables' width already says how many channels turn."""
    heads, style = tokens_first(x, num_heads), "interleaved" if interleaved else "half"
    if positions is not None:
        y = e.rope_cached(heads, None, positions, e.cat([cos, sin], -1), style=style)
    else:
        wide = (e.stack([t, t], -1 if interleaved else -2).flatten(-2) for t in (cos, sin))
        y = e.rope_qk(heads, None, *(t[:, :, None] for t in wide), style)
    return laid_like(x, y)


def attention(
    query,
    key,
    value,
    mask=None,
    past_key=None,
    past_value=None,
    lengths=None,
    *,
    q_num_heads=0,
    kv_num_heads=0,
    scale=None,
    is_causal=0,
    left_window_size=-1,
    right_window_size=-1,
    softcap=0,
    outputs=1,
    **_,
):
    beyond(softcap, "a cap on attention's scores")
    beyond(outputs in (2, 4), "attention's scores as a result")
    q = tokens_first(query, q_num_heads)
    k, v = (tokens_first(x, kv_num_heads) for x in (key, value))
    count, new = q.shape[1], k.shape[1]
    if past_key is not None:
        k, v = (e.cat([p.transpose(1, 2), x], 1) for p, x in ((past_key, k), (past_value, v)))
    present, window = (k.transpose(1, 2), v.transpose(1, 2)), (left_window_size, right_window_size)
    if lengths is None and (is_causal or max(window) >= 0) and count != new:
        # eaves aligns the last query and key, and ONNX the first new ones: so make them as many.
        mask = torch.ones(k.shape[1], dtype=torch.bool) if mask is None else mask
        mask = mask.expand(*mask.shape[:-2], count, -1)
        mask = e.pad(mask, [0, 0, 0, max(new - count, 0)])
        q = e.pad(q, [0, 0, 0, 0, 0, max(new - count, 0)])
        k, v = (e.pad(x, [0, 0, 0, 0, 0, max(count - new, 0)]) for x in (k, v))
    options = {"scale": scale, "is_causal": bool(is_causal), "window": window}
    if mask is not None:
        name, hidden = ("mask", False) if mask.dtype == torch.bool else ("bias", -torch.inf)
        options[name] = e.pad(mask, [0, k.shape[1] - mask.shape[-1]], "constant", hidden)
    y, _ = e.flash_attention(q, k, v, key_lengths=lengths, **options)
    return laid_like(query, y[:, :count]), *present


def linear_attention(
    q, k, v, past=None, decay=None, beta=None, *, q_num_heads, kv_num_heads, outputs, **options
):
    beyond(beta is None, "linear attention without the delta rule")
    beyond(outputs == 3, "the state after every token")
    beyond(q_num_heads != kv_num_heads, "queries that share a state")
    heads = options.get("v_num_heads") or kv_num_heads
    q, k, v = tokens_first(q, q_num_heads), tokens_first(k, kv_num_heads), tokens_first(v, heads)
    beta = beta.expand(v.shape[:3])
    g = torch.zeros_like(beta) if decay is None else tokens_first(decay, heads).squeeze(-1)
    y, state = e.gated_delta_rule(q, k, v, g, beta, past, scale=options.get("scale") or None)
    return y.flatten(2), e.cast(state, (q if past is None else past).dtype)


NODES = {"attention": attention, "linear_attention": linear_attention, "rotaryembedding": rotary}
