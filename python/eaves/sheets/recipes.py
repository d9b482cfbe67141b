"""How each operator takes a sheet's shape. One without a recipe is called as its spec calls it."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from eaves import catalogue
from eaves.sheets.sizes import Form, Group, Sizes
from eaves.sheets.text import Text
from eaves.spec import SPECS

Axes = list[str]


class Given:
    """A row, as a recipe sees it. What a recipe asks for and gets counts as understood."""

    def __init__(self, cells: Sequence[Text], sizes: Sizes, dtypes: list[str]) -> None:
        self._cells, self._sizes, self.dtypes = cells, sizes, dtypes
        self.assumed: list[str] = []

    def start(self, group: Group, forms: list[Form]) -> None:
        """The first of `forms` is the main operand. It and any others that are used are removed."""
        self.group, self._forms = group, forms
        self.form = forms.pop(0)
        self.x = self.form.axes

    def says(self, pattern: str) -> bool:
        return any([cell.says(pattern) for cell in self._cells])  # noqa: C419

    def operand(self, fits: Callable[[Form], object] = lambda _: True) -> Axes | None:
        """The next form, if it fits."""
        if not (self._forms and fits(self._forms[0])):
            return None
        self._forms[0].mark()
        return self._forms.pop(0).axes

    def take_operands_of(self, call: str) -> None:
        """Weights and the like, which the recipe has made just as the row gives them."""
        while self.operand(lambda form: _t(*form.axes, dtype="") in call) is not None:
            pass

    def option(self, names: str, *default: str) -> list[str]:
        """The values that the row lists; of a range, its ends."""
        found = [
            b for b in self._sizes.bindings if b.names[0] in names.split() and len(b.names) == 1
        ]
        for binding in found:
            binding.mark()
        return list(dict.fromkeys(x for b in found for x in b.literals)) or list(default)

    def size(self, names: str, default: str) -> str:
        """The first of these symbols that has values."""
        known = {name for binding in self._sizes.bindings for name in binding.names}
        found = next((name for name in names.split() if name in known), None)
        if found is None and default.isdigit():
            self.assumed.append(f"{names.split()[0]} = {default}")
        return found or default

    def dims(self, default: int) -> list[str]:
        rank = len(self.x)
        words = {
            "batch": 0,
            "tokens?": -2,
            r"heads?\b": -3,
            "channels?|通道|last axis|最后一维": -1,
        }
        said = [dim for word, dim in words.items() if -rank <= dim < rank and self.says(word)]
        distinct = {dim % rank: str(dim) for dim in said or [default]}
        return self.option("dim axis", *distinct.values())


Recipe = Callable[[Given], Iterable[str]]
"""Gives argument lists. The first is the one to time."""

_RECIPES: dict[str, tuple[Recipe, range]] = {}


def _recipe(names: str, fewest: int = 0, most: int = 12) -> Callable[[Recipe], Recipe]:
    """For a main operand of `fewest` to `most` axes."""

    def register(recipe: Recipe) -> Recipe:
        _RECIPES.update(dict.fromkeys(names.split(), (recipe, range(fewest, most + 1))))
        return recipe

    return register


def _t(*axes: str, dtype: str = "T") -> str:
    return f"{dtype}[{','.join(axes)}]"


def _as_in_spec(name: str) -> tuple[Recipe, range]:
    """The spec's first sample, or a catalogue name's. Its last axes become the form's, and its
    first all the others."""
    call = name if name in SPECS else catalogue.by_name()[name].calls[0]
    sample = call.partition("(")[2][:-1] or SPECS[call].calls[0]
    first = re.match(r"\[?\w+\[([A-C](,[A-C])*)\]", sample)

    def unchanged(g: Given) -> Iterator[str]:
        g.assumed.append(f"{name} runs on shapes of its own, not on the row's")
        yield sample

    if first is None:
        return unchanged, range(13)
    lead, *last = first[1].split(",")

    def recipe(g: Given) -> Iterator[str]:
        cut = len(g.x) - len(last)
        own = {lead: ",".join(g.x[:cut]), **dict(zip(last, g.x[cut:], strict=True))}
        text = re.sub(r"\b[A-C]\b", lambda m: own.get(m[0], m[0]), sample)
        yield text.replace("[,", "[")

    return recipe, range(len(last), 13)


def needs_own_call(variant: catalogue.Variant) -> bool:
    """Whether its operator's recipe would miss what the name stands for."""
    has_arguments = variant.calls[0] != variant.operator
    return bool(variant.fixed) or (has_arguments and variant.operator not in _RECIPES)


def recipe_for(name: str) -> tuple[Recipe, range]:
    """And the ranks that it takes."""
    return _RECIPES.get(name) or _as_in_spec(name)


def _broadcasts(x: Axes, y: Axes) -> bool:
    return all(a == b or "1" in (a, b) for a, b in zip(x[::-1], y[::-1], strict=False))


def _widened(x: Axes) -> Axes:
    """A shape that `x` broadcasts to."""
    return ["8" if n == "1" else n for n in x]


_SCALAR = "scalars?|标量"
_MASK = r"mask|cond\w*|掩码|条件"


@_recipe("add sub mul div pow minimum maximum eq ne lt le gt ge logical_and logical_or logical_xor")
def _binary(g: Given) -> Iterator[str]:
    other = g.operand(lambda form: _broadcasts(g.x, form.axes))
    yield f"{_t(*g.x)}, {_t(*(g.x if other is None else other))}"
    if other is None and g.says(_SCALAR):
        yield f"{_t(*g.x)}, T[]"
    if other is None and g.x and g.says("channels?|通道"):
        yield f"{_t('3', *g.x) if len(g.x) == 1 else _t(*g.x)}, {_t(g.x[-1])}"


@_recipe("clamp")
def _clamp(g: Given) -> Iterator[str]:
    if re.search("bound|threshold|阈值", g.form.label) and "1" in g.x:
        yield f"{_t(*_widened(g.x))}, {_t(*g.x)}, {_t(*g.x)}"
    if bound := g.operand(lambda form: _broadcasts(g.x, form.axes)):
        yield f"{_t(*g.x)}, {_t(*bound)}, {_t(*bound)}"
    g.says(f"({_SCALAR})(阈值| bounds?)")
    yield f"{_t(*g.x)}, {g.option('min_', '-1')[0]}, {g.option('max', '1')[0]}"


def _masked(g: Given) -> tuple[Axes, Axes]:
    """The values' axes, and the mask's."""
    g.says(f"(可广播)?({_MASK})")
    other = g.operand(lambda form: _broadcasts(g.x, form.axes))
    if re.search(_MASK, g.form.label) and "1" in g.x:
        return other or _widened(g.x), g.x
    return g.x, g.x if other is None else other


@_recipe("where")
def _where(g: Given) -> Iterator[str]:
    x, mask = _masked(g)
    yield f"{_t(*mask, dtype='bool')}, {_t(*x)}, {_t(*x)}"


@_recipe("masked_fill")
def _masked_fill(g: Given) -> Iterator[str]:
    x, mask = _masked(g)
    yield f"{_t(*x)}, {_t(*mask, dtype='bool')}, 0"


@_recipe("masked_mse_loss", 1)
def _masked_mse_loss(g: Given) -> Iterator[str]:
    yield f"{_t(*g.x)}, {_t(*g.x)}, {_t(*g.x[:-1], '1', dtype='bool')}"


@_recipe("cross_entropy cross_entropy_with_grad cross_entropy_with_log_probs", 1)
@_recipe("nll_loss nll_loss_with_total_weight", 1)
def _class_loss(g: Given) -> Iterator[str]:
    g.assumed += ["the classes are on axis 1"] * (len(g.x) > 2)
    yield f"{_t(*g.x)}, {_t(*g.x[: len(g.x) > 1], *g.x[2:], dtype='int64')}"


@_recipe("masked_scatter", 2)
def _masked_scatter(g: Given) -> Iterator[str]:
    rows = "*".join(f"({n})" if re.search(r"\W", n) else n for n in g.x[:-1])
    if source := g.operand(lambda form: len(form.axes) == 2 and form.axes[1] == g.x[-1]):
        g.option(source[0])
        g.assumed.append(f"{source[0]} = {rows}, of which the mask takes about a third")
    yield f"{_t(*g.x)}, {_t(*g.x[:-1], '1', dtype='bool')}, {_t(rows, g.x[-1])}"


def _reduced(g: Given) -> list[str]:
    """The axis that a result form lacks, and any others that the row names."""
    result = g.group.results[0].axes if g.group.results else g.x
    lacking = [
        str(dim - len(g.x))
        for dim in range(len(g.x))
        if result in ([*g.x[:dim], *g.x[dim + 1 :]], [*g.x[:dim], "1", *g.x[dim + 1 :]])
        and result != g.x
    ]
    keeps = ", keepdim=True" * (len(result) == len(g.x))
    dims = g.dims(int(lacking[-1]) if lacking else -1)
    return list(dict.fromkeys([dim + keeps for dim in lacking[-1:]] + dims))


def _reduction(g: Given, middle: str = "", takes_all: bool = True) -> Iterator[str]:
    x = _t(*g.x) + middle
    yield from (f"{x}, {dim}" for dim in _reduced(g))
    if g.says(r"keepdim(?!\s*=)"):
        yield f"{x}, -1, keepdim=True"
    if takes_all and g.says(f"{_SCALAR}|全量|整张量|everything|full reduction"):
        yield x


_recipe("sum mean amax amin argmax argmin median std var", 1)(_reduction)
_recipe("max min", 1)(lambda g: _reduction(g, takes_all=False))
_recipe("vector_norm", 1)(lambda g: _reduction(g, f", {g.option('ord p', '2')[0]}"))


@_recipe("quantile", 1)
def _quantile(g: Given) -> Iterator[str]:
    for q in g.option("q quantile", "0.5"):
        yield from _reduction(g, f", {q}")


@_recipe("softmax cumsum sort argsort", 1)
def _along(g: Given) -> Iterator[str]:
    g.says("最后一维|last axis")
    return (f"{_t(*g.x)}, {dim}" for dim in g.option("dim axis", "-1"))


@_recipe("normalize l2norm", 1)
def _normalize(g: Given) -> Iterator[str]:
    return (f"{_t(*g.x)}, dim={dim}" for dim in g.option("dim axis", "-1"))


@_recipe("topk", 1)
def _topk(g: Given) -> Iterator[str]:
    k = g.size("k K", "1")
    yield f"{_t(*g.x)}, min({k},{g.x[-1]})"


@_recipe("gelu")
def _gelu(g: Given) -> Iterator[str]:
    is_tanh = g.says(r"(保留)?(?<![='\"])tanh[ -]?(form|approx\w*|近似)?")
    yield _t(*g.x) + ", approximate='tanh'" * is_tanh


@_recipe("rms_norm_gated", 1)
def _rms_norm_gated(g: Given) -> Iterator[str]:
    yield f"{_t(*g.x)}, {_t(*g.x)}, {_t(g.x[-1])}"


@_recipe("batch_norm", 2)
def _batch_norm(g: Given) -> Iterator[str]:
    if not g.says("eval(uation)?|推理") and not g.option("training"):
        g.assumed.append("batch_norm is in evaluation mode")
    yield ", ".join([_t(*g.x), *[_t(g.x[1], dtype="wide")] * 4])


def _channel_weights(g: Given, dtype: str) -> str:
    return ", ".join([_t(g.x[1], dtype=dtype)] * 2)


_recipe("batch_norm_training", 2)(lambda g: [f"{_t(*g.x)}, {_channel_weights(g, 'wide')}"])


@_recipe("group_norm group_norm_with_stats group_norm_silu group_norm_silu_with_stats", 2)
def _group_norm(g: Given) -> Iterator[str]:
    yield f"{_t(*g.x)}, {g.size('num_groups groups G', '1')}, {_channel_weights(g, 'T')}"


@_recipe("group_norm_silu_quant", 2)
def _group_norm_silu_quant(g: Given) -> Iterator[str]:
    return (f"{call}, 0.04" for call in _group_norm(g))


@_recipe("quantized_batch_norm", 2)
def _quantized_batch_norm(g: Given) -> Iterator[str]:
    yield ", ".join([_t(*g.x, dtype="int8"), *[_t(g.x[1])] * 4, "1e-5, 0.25, 0"])


def _modulations(g: Given, count: int) -> str:
    """Slices of one tensor, where the row has one of several widths."""
    width, given = g.x[-1], g.operand(lambda form: len(form.axes) > 1) or [g.x[0], g.x[-1]]
    if given[-1] == width:
        return ", ".join([_t(*given)] * count)
    return ", ".join(f"{_t(*given)}.narrow(-1,{at},{width})" for at in ("0", width)[:count])


_recipe("ada_layer_norm ada_layer_norm_with_stats ada_layer_norm_quant modulate", 3)(
    lambda g: [f"{_t(*g.x)}, {_modulations(g, 2)}"]
)
_recipe("gated_residual", 3)(lambda g: [f"{_t(*g.x)}, {_t(*g.x)}, {_modulations(g, 1)}"])


@_recipe("linear_attention quadratic_attention", 2)
def _linear_attention(g: Given) -> Iterator[str]:
    g.says("scores|分数")
    g.operand(lambda form: form.axes == [*g.x[:-2], g.x[-1], g.x[-1]])
    yield ", ".join([_t(*g.x)] * 3)


@_recipe("scaled_dot_product_attention attention_with_stats", 2)
def _attention(g: Given) -> Iterator[str]:
    k = g.operand(lambda form: form.axes[-1:] == g.x[-1:]) or g.x
    v = g.operand(lambda form: form.axes[:-1] == k[:-1]) or k
    flags = ", is_causal=True" * g.says(r"(?<!is_)causal|因果") + ", enable_gqa=True" * (
        k[:-2] != g.x[:-2]
    )
    yield f"{_t(*g.x)}, {_t(*k)}, {_t(*v)}{flags}"


@_recipe("rope", 2)
def _rope(g: Given) -> Iterator[str]:
    table = _t(*g.x[-2:], dtype="wide")
    yield f"{_t(*g.x)}, {table}, {table}" + ", interleaved=True" * g.says(r"interleaved(?!\s*=)")


@_recipe("embedding", 1)
def _embedding(g: Given) -> Iterator[str]:
    other = g.operand()
    is_weight_first = g.x[0] == "V" or re.match(r"\W*(weight|table|vocab|权重|词表)", g.form.label)
    indices, weight = (other or ["B", "L"], g.x) if is_weight_first else (g.x, other or ["V", "D"])
    yield f"{_t(*indices, dtype='int64')}, {_t(*weight)}"


def _picks(g: Given) -> Iterator[tuple[int, str]]:
    """Axes, and how many are taken along each."""
    index = g.operand(lambda form: 0 < len(form.axes) <= len(g.x))
    first = len(index) - 1 if index else 0
    for dim in dict.fromkeys(
        [first] * bool(index)
        + [int(d) % len(g.x) for d in g.dims(first) if d.lstrip("-").isdigit()]
    ):
        yield dim, index[-1] if index and dim == first else g.x[dim]


@_recipe("index_select", 1)
def _index_select(g: Given) -> Iterator[str]:
    return (f"{_t(*g.x)}, {dim}, int64[{count}]" for dim, count in _picks(g))


def _spread_indices(g: Given) -> Iterator[tuple[int, str]]:
    """Axes, and for each an index of the operand's rank."""
    for dim, count in _picks(g):
        head, tail = [*g.x[:dim], count], g.x[dim + 1 :]
        spread = f".expand({','.join(head + tail)})" * bool(tail)
        yield dim, _t(*head, *["1"] * len(tail), dtype="int64") + spread


_recipe("gather", 1)(lambda g: (f"{_t(*g.x)}, {dim}, {at}" for dim, at in _spread_indices(g)))
_recipe("gather_tile", 1)(lambda g: (f"{_t(*g.x)}, {at}, {dim}" for dim, at in _spread_indices(g)))


def _slices(g: Given) -> Iterator[tuple[int, str]]:
    """Axes, and for each a 1-D index and the slices that go there."""
    for dim, count in _picks(g):
        yield dim, f"int64[{count}], {_t(*g.x[:dim], count, *g.x[dim + 1 :])}"


_recipe("index_add", 1)(lambda g: (f"{_t(*g.x)}, {dim}, {what}" for dim, what in _slices(g)))
_recipe("index_put_tile", 1)(lambda g: (f"{_t(*g.x)}, {what}, {dim}" for dim, what in _slices(g)))


@_recipe("scatter_add", 1)
def _scatter_add(g: Given) -> Iterator[str]:
    return (f"{_t(*g.x)}, {dim}, {_t(*g.x, dtype='int64')}, {_t(*g.x)}" for dim in g.dims(0))


@_recipe("cat stack", 1)
def _cat(g: Given) -> Iterator[str]:
    others = list(iter(lambda: g.operand(lambda form: len(form.axes) == len(g.x)), None))
    tensors = (
        ", ".join(_t(*x) for x in [g.x, *others])
        if others
        else f"*[{_t(*g.x)}]*{g.size('tensors', '2')}"
    )
    unlike = [dim for x in others for dim in range(len(x)) if x[dim] != g.x[dim]]
    return (f"[{tensors}], {dim}" for dim in g.dims(unlike[0] if unlike else 0))


@_recipe("repeat", 1)
def _repeat(g: Given) -> Iterator[str]:
    yield f"{_t(*g.x)}, [{','.join([g.size('factor repeats', '2'), *['1'] * (len(g.x) - 1)])}]"


@_recipe("repeat_interleave", 1)
def _repeat_interleave(g: Given) -> Iterator[str]:
    return (
        f"{_t(*g.x)}, {g.size('factor repeats', '2')}, {dim}"
        for dim in g.dims(min(1, len(g.x) - 1))
    )


def _orders(g: Given) -> Iterator[tuple[str, str]]:
    """Tensors, and the orders to put their axes in."""
    x, rank = g.x, len(g.x)
    y = g.group.results[0].axes if g.group.results else []
    goes_back = g.group.goes_back
    if sorted(y) == sorted({*x}) and len(y) == rank:
        order = [x.index(n) for n in y]
    elif rank > 2 and g.says("channels.last"):
        order, goes_back = [0, *range(2, rank), 1], True
    else:
        order = [*range(rank - 2), rank - 1, rank - 2]
        g.assumed.append("the last two axes change places")
    yield _t(*x), ",".join(map(str, order))
    if goes_back:
        yield _t(*(x[i] for i in order)), ",".join(str(order.index(i)) for i in range(rank))


_recipe("permute", 2)(lambda g: (f"{x}, [{order}]" for x, order in _orders(g)))
_recipe("contiguous", 2)(lambda g: (f"{x}.permute({order})" for x, order in _orders(g)))


@_recipe("copy")
def _copy(g: Given) -> Iterator[str]:
    x = _t(*g.x)
    g.says("D2D")
    yield f"{x}, {x}"
    yield from [f"{x}, {x}.cpu()"] * g.says("H2D") + [f"{x}.cpu(), {x}"] * g.says("D2H")


@_recipe("cast")
def _cast(g: Given) -> Iterator[str]:
    dtypes = (
        g.dtypes
        if len(g.dtypes) > 1
        else [*g.dtypes, "bfloat16" if "float32" in g.dtypes else "float32"]
    )
    return (f"{_t(*g.x, dtype=a)}, {b}" for a, b in itertools.permutations(dtypes, 2))


_recipe("pixel_shuffle", 3)(lambda g: [f"{_t(*g.x)}, {g.size('factor upscale_factor r', '2')}"])


@_recipe("pixel_unshuffle", 3)
def _pixel_unshuffle(g: Given) -> Iterator[str]:
    r = g.size("factor downscale_factor r", "2")
    sides = (f"({n})//{r}*{r}" if re.search(r"\W", n) else f"{n}//{r}*{r}" for n in g.x[-2:])
    yield f"{_t(*g.x[:-2], *sides)}, {r}"


def _modes(g: Given, *words: str) -> list[str]:
    """Those that the row names, or else the first."""
    said = [word for word in words if g.says(rf"(?<!bi)(?<!tri){word}\w*")]
    g.assumed += [] if said else [f"mode = {words[0]}"]
    return said or [words[0]]


@_recipe("pad", 1)
def _pad(g: Given) -> Iterator[str]:
    widths = ",".join([g.size("padding pad", "1")] * 2 * min(max(len(g.x) - 2, 1), 3))
    for mode in _modes(g, "constant", "reflect", "replicat", "circular"):
        yield f"{_t(*g.x)}, [{widths}], '{mode.replace('cat', 'cate')}'"


@_recipe("interpolate", 3, 5)
def _interpolate(g: Given) -> Iterator[str]:
    modes = _modes(g, "nearest", "bilinear", "bicubic", "trilinear", "linear")
    for mode, scale in itertools.product(modes, g.option("scale scale_factor", "2")[::-1]):
        yield f"{_t(*g.x)}, scale_factor={scale if '.' in scale else scale + '.0'}, mode='{mode}'"


@_recipe("im2col", 3, 4)
def _im2col(g: Given) -> Iterator[str]:
    yield f"{_t(*g.x)}, {g.size('kernel kernel_size ksize k', '2')}"


@_recipe("max_pool", 4, 4)
@_recipe("max_pool1d avg_pool1d", 2, 3)
@_recipe("max_pool2d avg_pool2d", 3, 4)
@_recipe("max_pool3d avg_pool3d", 4, 5)
def _pool(g: Given) -> Iterator[str]:
    size = g.size("kernel kernel_size ksize k", "2")
    yield f"{_t(*g.x)}, {size}, {g.size('stride strides', size)}"


@_recipe("adaptive_max_pool1d adaptive_avg_pool1d", 2, 3)
@_recipe("adaptive_max_pool2d adaptive_avg_pool2d", 3, 4)
@_recipe("adaptive_max_pool3d adaptive_avg_pool3d", 4, 5)
def _adaptive_pool(g: Given) -> Iterator[str]:
    yield f"{_t(*g.x)}, {g.size('output_size size', '1')}"


@_recipe("grid_sample", 4, 5)
def _grid_sample(g: Given) -> Iterator[str]:
    last = str(len(g.x) - 2)
    grid = g.operand(lambda form: len(form.axes) == len(g.x) and form.axes[-1] == last)
    for mode in _modes(g, "bilinear", "nearest", "bicubic"):
        yield f"{_t(*g.x)}, {_t(*grid or [g.x[0], *g.x[2:], last])}, '{mode}'"


_recipe("group_points", 2, 2)(lambda g: [f"{_t(*g.x)}, int32[{g.x[0]},{g.size('k', '16')}]"])
_recipe("hash_table_init", 2, 2)(lambda g: [f"{_t(*g.x)}, {g.x[0]}"])
_recipe("rand_like randn_like")(lambda g: [f"{_t(*g.x)}, seed=1"])


@_recipe("adamw_step", 1)
def _adamw_step(g: Given) -> Iterator[str]:
    g.says("foreach|tensor list|更新|参数|梯度|同长")
    for count in g.option("list tensors", "1"):
        # Long lists are of small tensors, so that they fit.
        lists = (
            f"[{_t(*g.x, dtype=t)}]" if count == "1" else f"[*[{t}[1024]]*{count}]"
            for t in ("T", "T", "wide", "wide")
        )
        yield f"{', '.join(lists)}, step=1"


def _width(g: Given, default: str) -> str:
    """That of the first result, or a symbol."""
    if g.group.results and g.group.results[0].axes[:-1] == g.x[:-1] and g.group.results[0].axes:
        g.group.results[0].mark()
        return g.group.results[0].axes[-1]
    return default


@_recipe("matmul", 2)
@_recipe("bmm", 3, 3)
def _matmul(g: Given) -> Iterator[str]:
    other = g.operand(lambda form: form.axes[-2:][:1] == g.x[-1:])
    yield f"{_t(*g.x)}, {_t(*(other or [*g.x[:-2], g.x[-1], _width(g, 'N')]))}"


_recipe("addmm", 2)(lambda g: (f"T[], {arguments}" for arguments in _matmul(g)))


def _out_features(g: Given) -> str:
    weight = g.operand(lambda form: len(form.axes) == 2 and g.x[-1] in form.axes)
    return (weight[0] if weight[1] == g.x[-1] else weight[1]) if weight else _width(g, "N")


@_recipe("linear", 1)
def _linear(g: Given) -> Iterator[str]:
    out = _out_features(g)
    yield f"{_t(*g.x)}, {_t(out, g.x[-1])}, {_t(out)}"


@_recipe("weight_only_linear", 1)
def _weight_only_linear(g: Given) -> Iterator[str]:
    out, groups = _out_features(g), g.size("groups G", "1")
    yield f"{_t(*g.x)}, {_t(out, g.x[-1], dtype='int8')}, {_t(out, groups)}"


for _name in (
    "grouped_mm",
    "grouped_mm_swiglu_quant",
    "grouped_mm_unpermute",
    "moe_dispatch",
    "moe_permute_by_map",
    "moe_remap_experts",
):
    _recipe(_name, 2, 2)(_as_in_spec(_name)[0])  # They take only a matrix of tokens.

_recipe("fake_quantize", 1)(
    lambda g: [f"{_t(*g.x)}, float32[{g.x[0]}], int32[{g.x[0]}], -128, 127, axis=0"]
)
_recipe("searchsorted", 1)(lambda g: [f"{_t(*g.x)}, {_t(*(g.operand() or g.x))}"])


@_recipe("solve_triangular", 2)
def _solve_triangular(g: Given) -> Iterator[str]:
    b = g.operand(lambda form: form.axes[-2:][:1] == g.x[-2:-1]) or g.x
    yield f"{_t(*g.x[:-1], g.x[-2])}, {_t(*b)}"


@_recipe("swiglu", 1)
def _swiglu(g: Given) -> Iterator[str]:
    x = _t(*g.x[:-1], _width(g, "F") if len(g.group.results) > 1 else g.x[-1])
    yield f"{x}, {x}"


@_recipe("gelu_ffn", 1)
def _gelu_ffn(g: Given) -> Iterator[str]:
    d, f = g.x[-1], _width(g, "F")
    yield f"{_t(*g.x)}, {_t(f, d)}, {_t(f)}, {_t(d, f)}, {_t(d)}"


@_recipe("swiglu_ffn", 1)
def _swiglu_ffn(g: Given) -> Iterator[str]:
    d, f = g.x[-1], _width(g, "F")
    yield f"{_t(*g.x)}, {_t(f, d)}, {_t(f, d)}, {_t(d, f)}"


@_recipe("convolution", 3, 5)
def _convolution(g: Given) -> Iterator[str]:
    weight = g.operand(lambda form: len(form.axes) == len(g.x))
    weight = weight or [
        g.size("Cout Co K", g.x[1]),
        g.x[1],
        *[g.size("kernel kernel_size k", "3")] * (len(g.x) - 2),
    ]
    yield f"{_t(*g.x)}, {_t(*weight)}, {_t(weight[0])}"
