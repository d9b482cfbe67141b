"""ONNX's own node test cases, as a second outside check."""

import collections
import importlib
import inspect
import warnings

import eaves
import numpy as np
import onnx
import onnx_attention
import onnx_images
import onnx_nodes
import onnx_quantized
import pytest
import torch
from onnx.backend.test.case import node
from onnx_nodes import BeyondError, Leading, beyond

NODES = onnx_nodes.NODES | onnx_attention.NODES | onnx_images.NODES | onnx_quantized.NODES

#: They ask for log(1 + t) to full relative accuracy, where t is under a rounding of 1.
KNOWN_MISSES = [
    f"{words}_float{bits}" for words in ("small_log_probability", "small_loss") for bits in (32, 64)
]


def cases_of(module):
    """Importing a module makes its cases. Those that spell a node out in others are left out."""
    before = len(node._NodeTestCases)
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{node.__name__}.{module}")
    return [case for case in node._NodeTestCases[before:] if "_expanded" not in case.name]


def tensor(x, packs=False):
    x = onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
    if packs and x.dtype.name in onnx_quantized.FORMATS:
        return onnx_quantized.Packed(x)
    beyond(x.dtype.name not in eaves._kinds.DTYPE_NAMES, "a dtype that eaves lacks")
    bits = torch.from_numpy(x.reshape(-1).view(f"i{x.itemsize}").copy())
    return bits.view(getattr(torch, x.dtype.name)).view(x.shape)


def attribute(given):
    value = onnx.helper.get_attribute_value(given)
    if isinstance(value, onnx.TensorProto):
        return tensor(value)
    return value.decode() if isinstance(value, bytes) else value


def run(function, case):
    (op,), ((inputs, outputs),) = case.model.graph.node, case.data_sets
    packs = op.op_type in ("QuantizeLinear", "DequantizeLinear")
    given, expected = (tensor(x, packs) for x in inputs), [tensor(x, packs) for x in outputs]
    arguments = [next(given) if name else None for name in op.input]
    options = {a.name: attribute(a) for a in op.attribute}
    if "outputs" in inspect.signature(function).parameters:
        options["outputs"] = len(expected)
    if "names" in inspect.signature(function).parameters:
        options["names"] = list(op.output)
    try:
        found = function(*arguments, **options)
    except TypeError as error:
        beyond("a dtype that int64 holds" in str(error), "arithmetic in uint64")
        raise
    for ours, theirs in zip(found if isinstance(found, tuple) else [found], expected, strict=False):
        if isinstance(theirs, onnx_quantized.Packed):
            theirs = theirs.bytes
        if isinstance(ours, Leading):
            theirs = theirs.narrow(ours.axis, 0, ours.values.shape[ours.axis])
            ours = ours.values
        assert ours.dtype == theirs.dtype, case.name
        if ours.is_floating_point():
            # ONNX's references round after every step, so 16 bits may differ by a few places.
            rtol = max(case.rtol, 2 * torch.finfo(ours.dtype).eps * (ours.itemsize == 2))
            limits = {"rtol": rtol, "atol": case.atol, "equal_nan": True}
            torch.testing.assert_close(
                ours.double(), theirs.double(), **limits, msg=lambda text: f"{case.name}: {text}"
            )
        else:
            assert ours.shape == theirs.shape and ours.tolist() == theirs.tolist(), case.name


@pytest.mark.parametrize("module", NODES)
def test_node(module, record_property):
    counts = collections.Counter()
    for case in cases_of(module):
        if any(words in case.name for words in KNOWN_MISSES):
            with pytest.raises(AssertionError):
                run(NODES[module], case)
            counts["ONNX cases that fail, as docs/numerics.md says"] += 1
            continue
        try:
            run(NODES[module], case)
            counts["ONNX cases passed"] += 1
        except BeyondError as reason:
            counts[f"ONNX cases not run, for {reason}"] += 1
    assert counts["ONNX cases passed"] > 0
    for key, count in counts.items():
        record_property(key, count)
