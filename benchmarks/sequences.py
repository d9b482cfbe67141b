"""Times the operators of language models beside their fastest peers, interleaved.

    python benchmarks/sequences.py [SECTION ...]

The single-token products need onnxruntime, and are timed beside llama.cpp too if GGML_LIBRARY is
set: see peers/ggml.py. The delta rule needs transformers.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import eaves
import torch
import torch.nn.functional as F
from eaves.qualify import timing
from peers import ggml
from torch import Tensor

Run = Callable[[], Any]
DTYPES = (torch.float32, torch.bfloat16)


def compare(label: str, ours: Run, **peers: Run) -> None:
    first, *others = timing.interleave([ours, *peers.values()], 2)
    ratios = ", ".join(
        f"{t / first:.2f}x {k.replace('_', ' ')}" for k, t in zip(peers, others, strict=True)
    )
    print(f"{label:58}{first * 1e3:9.3f} ms  {ratios}", flush=True)


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Rows repeat, since drawing large tensors takes long."""
    pool = torch.randn(251, shape[-1]).to(dtype)
    return pool[torch.arange(torch.Size(shape[:-1]).numel()) % 251].view(shape)


def copy_of(traffic: int) -> Run:
    source = torch.ones(traffic // 2, dtype=torch.uint8)
    return partial(torch.empty_like(source).copy_, source)


def prefill() -> None:
    for (tokens, heads, shared, channels), causal in itertools.product(
        [(1024, 16, 16, 64), (4096, 8, 2, 128)], (False, True)
    ):
        q, k, v = (randn(1, tokens, n, channels) for n in (heads, shared, shared))
        turned = (x.transpose(1, 2) for x in (q, k, v))
        fused = partial(F.scaled_dot_product_attention, *turned, is_causal=causal, enable_gqa=True)
        for dtype in DTYPES:
            ours = partial(
                eaves.flash_attention, q.to(dtype), k.to(dtype), v.to(dtype), is_causal=causal
            )
            compare(
                f"prefill {list(q.shape)} {dtype}{' causal' * causal}",
                ours,
                PyTorch_in_float32=fused,
            )


def decode() -> None:
    batch, tokens, page, shared, channels = 16, 4096, 16, 8, 128
    table = torch.randperm(batch * tokens // page).view(batch, -1)
    lengths = torch.full([batch], tokens)
    for dtype, group in itertools.product((*DTYPES, torch.int8), (1, 4)):
        k, v = (randn(table.numel(), page, shared, channels, dtype=dtype) for _ in range(2))
        q = randn(batch, 1, group * shared, channels, dtype=torch.bfloat16)
        scale = None if k.is_floating_point() else torch.rand(*k.shape[:-1], 1)
        ours = partial(
            eaves.cached_attention, q, k, v, lengths, table, key_scale=scale, value_scale=scale
        )
        words = [x.view(torch.float32) for x in (k, v)]
        compare(
            f"paged decoding, {dtype}, {group} to a key head",
            ours,
            a_copy=copy_of(2 * k.nbytes),
            a_sum=lambda words=words: [eaves.sum(x) for x in words],
        )


def onnx_session(node: str, x: Tensor, constants: list[Tensor], **attributes: Any) -> Run:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    kinds = (
        (TensorProto.FLOAT,) * 2
        if x.is_floating_point()
        else (TensorProto.UINT8, TensorProto.INT32)
    )
    names = [f"c{i}" for i in range(len(constants))]
    graph = helper.make_graph(
        [helper.make_node(node, ["x", *names], ["y"], **attributes)],
        node,
        [helper.make_tensor_value_info("x", kinds[0], list(x.shape))],
        [helper.make_tensor_value_info("y", kinds[1], None)],
        [
            numpy_helper.from_array(c.numpy(), name)
            for c, name in zip(constants, names, strict=True)
        ],
    )
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Between runs, its threads would otherwise take the cores from the other side's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString()
    return partial(onnxruntime.InferenceSession(model, options).run, None, {"x": x.numpy()})


def with_int8_activations(x: Tensor, weight: Tensor, scale: Tensor, form: str) -> Any:
    codes, x_scale = eaves.dynamic_quantize(x, block=x.shape[1] // len(scale))[:2]
    return eaves.scaled_mm(codes, weight, x_scale, scale, b_format=form)


def one_token() -> None:
    if os.environ.get("OMP_WAIT_POLICY") != "passive":
        # Between runs, eaves' threads too must leave the cores to the other side's.
        quiet = os.environ | {"OMP_WAIT_POLICY": "passive"}
        subprocess.run([sys.executable, __file__, "one_token"], check=True, env=quiet)
        return
    inputs, outputs = 4096, 65536
    x = torch.randn(1, inputs)
    for bits, group in [(4, 32), (4, 128), (8, 32), (8, 128)]:
        weight = torch.randint(256, (outputs, inputs * bits // 8), dtype=torch.uint8)
        scale = torch.rand(outputs, inputs // group)
        constants = [weight.view(outputs, inputs // group, -1), scale]
        sizes = {
            "K": inputs,
            "N": outputs,
            "bits": bits,
            "block_size": group,
            "domain": "com.microsoft",
        }
        exact, rounding = (
            onnx_session("MatMulNBits", x, constants, accuracy_level=level, **sizes)
            for level in (1, 4)
        )
        has_ggml = group == 32 and ggml.is_there()
        llama = {"llama.cpp": ggml.product(x, outputs, bits)} if has_ggml else {}
        stored, form = (weight, "int4") if bits == 4 else (weight.view(torch.int8), "")
        ours = partial(eaves.weight_only_mm, x, stored.T, scale.T, format=form)
        label = f"one token, int{bits} weights in groups of {group}"
        compare(label, ours, onnxruntime_in_float32=exact, with_int8_activations=rounding, **llama)
        ours = partial(with_int8_activations, x, stored.T, scale.T, form)
        compare("  with int8 activations", ours, onnxruntime=rounding, **llama)
    a, b = (torch.randint(-64, 64, (n, inputs), dtype=torch.int8) for n in (1, outputs))
    peer = onnx_session("MatMulInteger", a.view(torch.uint8), [b.T.contiguous()])
    compare("one token, int8 by int8", partial(eaves.scaled_mm, a, b.T), onnxruntime=peer)


def grouped() -> None:
    rows, inputs, outputs = 4096, 1024, 1024
    for dtype, experts in itertools.product(DTYPES, (8, 32)):
        x, w = randn(rows, inputs, dtype=dtype), randn(experts, outputs, inputs, dtype=dtype).mT
        shares = torch.rand(experts).square() * (torch.arange(experts) != 3)
        ends = (shares.cumsum(0) / shares.sum() * rows).round().long()
        compare(
            f"{experts} uneven groups of {rows} rows, {dtype}",
            partial(eaves.grouped_mm, x, w, ends),
            a_dense_product=partial(eaves.matmul, x, w[0]),
        )


def moves() -> None:
    tokens, width = 16384, 4096
    x, ids = randn(tokens, width, dtype=torch.bfloat16), torch.randint(64, (tokens, 2))
    rows, row_map, *_ = eaves.moe_permute(x, ids, 64)
    scale = torch.rand(width) + 1
    calls: dict[str, tuple[Tensor, Run]] = {
        "moe_permute": (x, partial(eaves.moe_permute, x, ids, 64)),
        "moe_unpermute": (rows, partial(eaves.moe_unpermute, rows, row_map, torch.rand(tokens, 2))),
        "quantize to int8": (x, partial(eaves.quantize, x, 0.1)),
        "quantize to int8 by channel": (x, partial(eaves.quantize, x, scale)),
        "dynamic_quantize to int8": (x, partial(eaves.dynamic_quantize, x)),
        "dynamic_quantize to float8, blocks of 128": (
            x,
            partial(eaves.dynamic_quantize, x, block=128, dtype=torch.float8_e4m3fn),
        ),
        "mx_quantize to float8": (x, partial(eaves.mx_quantize, x)),
        "mx_quantize to fp4": (x, partial(eaves.mx_quantize, x, format="fp4")),
    }
    for label, (source, run) in calls.items():
        found = run()
        written = sum(y.nbytes for y in (found if isinstance(found, tuple) else [found]))
        compare(label, run, a_copy=copy_of(source.nbytes + written))


def delta() -> None:
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen

    for batch, tokens in [(1, 2048), (16, 1)]:
        for dtype in DTYPES:
            q, k, v = (
                F.normalize(randn(batch, tokens, 16, 128), dim=-1).to(dtype) for _ in range(3)
            )
            g, beta = -torch.rand(batch, tokens, 16), torch.rand(batch, tokens, 16, dtype=dtype)
            state = randn(batch, 16, 128, 128)
            rule = (
                qwen.torch_chunk_gated_delta_rule
                if tokens > 1
                else qwen.torch_recurrent_gated_delta_rule
            )
            compare(
                f"delta rule {list(q.shape)} {dtype}",
                partial(eaves.gated_delta_rule, q, k, v, g, beta, state),
                transformers=partial(
                    rule, q, k, v, g, beta, initial_state=state, output_final_state=True
                ),
                **({"a_copy": copy_of(2 * state.nbytes)} if tokens == 1 else {}),
            )


def peak() -> None:
    """In a process of its own, whose peak is then this call's."""
    q, k, v = (torch.ones(1, 16384, 8, 64, dtype=torch.bfloat16) for _ in range(3))
    eaves.flash_attention(q[:, :512], k[:, :512], v[:, :512])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    y, stats = eaves.flash_attention(q, k, v, is_causal=True)
    taken = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 + 3 * q.nbytes
    print(
        f"attention at 16,384 tokens takes {taken / (4 * y.nbytes + stats.nbytes):.2f}x its tensors"
    )


def memory() -> None:
    subprocess.run([sys.executable, __file__, "peak"], check=True)


def main() -> None:
    sections = {f.__name__: f for f in (memory, prefill, decode, one_token, grouped, moves, delta)}
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"sections: {', '.join(sections)}")
    parser.add_argument("only", nargs="*")
    only = parser.parse_args().only
    if only == ["peak"]:
        return peak()
    timing.keep_freed_memory()
    for name in only or sections:
        sections[name]()


if __name__ == "__main__":
    main()
