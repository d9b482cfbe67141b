"""Pooling, and its backward operators."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    COMPOSITES,
    HANDLERS,
    gradients,
    handles,
    is_floating,
    need,
    need_constant,
    run,
    serve,
)


@handles("max_pool2d", table=COMPOSITES)
def _max_pool(
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    need_constant(x)
    need(x.ndim == 4 and x.numel() > 0 and is_floating(x) and set(dilation) == {1})
    need(max(map(len, (size, stride, padding, dilation))) <= 2 and size and padding)
    need(2 * padding[0] <= size[0] and 2 * padding[-1] <= size[-1])
    pads = [padding[0]] * 2 + [padding[-1]] * 2
    return run("max_pool", x, size, stride, "explicit", pads, "NCHW", False, ceil_mode)[0]


def _last_format(x: Tensor) -> torch.memory_format:
    return torch.channels_last if x.ndim == 4 else torch.channels_last_3d


def _is_channels_last(x: Tensor) -> bool:
    return x.ndim > 3 and not x.is_contiguous() and x.is_contiguous(memory_format=_last_format(x))


def _need_images(x: Tensor, axes: int) -> None:
    """PyTorch's kernels differ in the layouts that they give for any but the two usual ones."""
    need(x.numel() > 0 and x.ndim - axes in (1, 2))
    is_last = x.ndim == axes + 2 and _is_channels_last(x)
    need(is_last or x.is_contiguous() or x.stride(-axes - 1) > x.stride(-1), "this layout")


def _windows(axes: int, x: Tensor, size: Any, stride: Any, padding: Any) -> tuple[Any, ...]:
    _need_images(x, axes)
    need(len(size) in (1, axes) and len(padding) in (1, axes))
    need(all(2 * padding[k % len(padding)] <= size[k % len(size)] for k in range(axes)))
    return x, size, stride, padding


def _like(y: Tensor, x: Tensor) -> Tensor:
    """A gradient, in the layout of its input."""
    is_last = _is_channels_last(x)
    if y.stride() == x.stride() or (y.is_contiguous() and not is_last):
        return y
    out = torch.empty_like(x, memory_format=_last_format(x) if is_last else torch.contiguous_format)
    run("copy", out, y)
    return out


def _serve_maxima(axes: int) -> None:
    def sliding(
        x: Tensor,
        size: Any,
        stride: Any = (),
        padding: Any = (0,),
        dilation: Any = (1,),
        ceil_mode: bool = False,
    ) -> tuple[Any, ...]:
        need(dilation)
        return *_windows(axes, x, size, stride, padding), dilation, ceil_mode, True

    def adaptive(x: Tensor, size: Any) -> tuple[Any, ...]:
        _need_images(x, axes)
        need(len(size) == axes and all(size))
        return x, size, True

    def backward(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
        _need_images(x, axes)
        need(grad.dtype == x.dtype and grad.shape[:-axes] == x.shape[:-axes])
        return _like(run("max_pool_backward", grad, rest[-1], x.shape[-axes:])[0], x)

    serve(f"max_pool{axes}d_with_indices", f"max_pool{axes}d", sliding)
    serve(f"adaptive_max_pool{axes}d", f"adaptive_max_pool{axes}d", adaptive)
    for name in (f"max_pool{axes}d_with_indices", f"adaptive_max_pool{axes}d"):
        HANDLERS[f"{name}_backward"] = backward


def _serve_means(axes: int) -> None:
    def sliding(x: Tensor, size: Any, stride: Any = (), padding: Any = (0,), *rest: Any) -> Any:
        if axes == 3:
            need(not (x.is_cpu and x.itemsize == 2), "PyTorch refuses the dtype")
            need(
                x.ndim > 3 and size and all(x.shape[k - 3] >= size[k % len(size)] for k in range(3))
            )
        return *_windows(axes, x, size, stride, padding), *rest

    def adaptive(x: Tensor, size: Any) -> tuple[Any, ...]:
        _need_images(x, axes)
        need(len(size) == axes and all(size))
        need(axes == 2 or x.is_contiguous(), "this layout")
        return x, size

    def backward(name: str, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
        need(grad.dtype == x.dtype)
        need(name == plain or grad.is_contiguous() == x.is_contiguous(), "this layout")
        return _like(gradients(name, grad, [True], x, *options)[0], x)

    plain, fitted = f"avg_pool{axes}d", f"adaptive_avg_pool{axes}d"
    serve(plain, plain, sliding)
    serve(f"_{fitted}", fitted, adaptive)
    HANDLERS[f"{plain}_backward"] = lambda grad, *given: backward(plain, grad, *sliding(*given))
    HANDLERS[f"_{fitted}_backward"] = lambda grad, x: backward(
        fitted, grad, *adaptive(x, grad.shape[-axes:])
    )


for _axes in (2, 3):
    _serve_maxima(_axes)
    _serve_means(_axes)
