"""What a sheet's row is taken to say: names, shapes, ranges, dtypes and directions."""

import csv
import io
from pathlib import Path

import pytest
from eaves._ops import OPERATORS
from eaves.qualify import planning, workload
from eaves.qualify.errors import InputError
from eaves.sheets.sheet import Sheet
from hypothesis import given, settings
from hypothesis import strategies as st


def document(operator, shape="", ranges="", dtypes="BF16", directions="forward", interface=""):
    text = io.StringIO()
    csv.writer(text).writerows(
        [
            ["Operator", "Interface", "Shape", "Ranges", "Dtype", "Direction"],
            [operator, interface, shape, ranges, dtypes, directions],
        ]
    )
    return Sheet(Path("s.csv"), text.getvalue().encode()).document


def read(*cells, **named):
    (row,) = document(*cells, **named)["row"]
    return row


def operators(row):
    return list(dict.fromkeys(call.partition("(")[0] for call in row.get("calls", ())))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rms_norm", "rms_norm"),
        ("RMS Norm", "rms_norm"),
        ("gelu_v2", "gelu"),
        ("aclnnInplaceMaskedFillScalar", "masked_fill"),
        ("aclnnReduceSum", "sum"),
        ("torch.nn.functional.layer_norm", "layer_norm"),
        ("aten::softmax", "softmax"),
        ("nn.BatchNorm2d（eval）", "batch_norm"),
        ("Sqrt / Rsqrt", "sqrt rsqrt"),
        ("Add and Mul", "add mul"),
        ("aclnnSoftmax / aclnnSoftmaxBackward", "softmax"),
        ("Feed-forward block", "gelu_ffn swiglu_ffn"),
        ("激活函数GELU", "gelu"),
        ("矩阵乘", "matmul"),
        ("层归一化算子", "layer_norm"),
    ],
)
def test_names(name, expected):
    row = read(name)
    assert (operators(row), row.get("lacking")) == (expected.split(), None)


def test_every_operator_gives_a_valid_call_by_its_name_alone():
    for name in OPERATORS:
        (row,) = workload.from_document(document(name, dtypes="FP32")).rows
        assert name in operators(read(name))
        task = planning.plan(row, planning.Limits(1 << 16))[-1]
        assert "not a valid call" not in task.detail, task


@pytest.mark.parametrize("shape", ["[8,8]", "[4,8,8]", "[2,4,8,8]"])
def test_every_operator_takes_the_shape_of_its_row_or_says_that_it_does_not(shape):
    for name in sorted(OPERATORS.keys() - {"pixel_unshuffle"}):  # It rounds the sides.
        said = read(name, shape, dtypes="FP32")
        if any(shape in call for call in said["calls"]):
            (row,) = workload.from_document(document(name, shape, dtypes="FP32")).rows
            task = planning.plan(row, planning.Limits(1 << 24))[-1]
            assert "not a valid call" not in task.detail, task
        else:
            assert any("shape" in text for text in said.get("assumed", ())), said


@pytest.mark.parametrize(
    ("name", "ranges", "call"),
    [
        ("GroupNorm", "groups=4", "group_norm(T[2,8,6,6], 4, T[8], T[8])"),
        ("batch_norm_training", "", "batch_norm_training(T[2,8,6,6], T[8], T[8])"),
        ("avg_pool2d", "kernel=3; stride=1", "avg_pool2d(T[2,8,6,6], 3, 1)"),
        ("im2col", "kernel=3", "im2col(T[2,8,6,6], 3)"),
    ],
)
def test_an_image_operator_finds_its_channels_and_windows(name, ranges, call):
    (row,) = workload.from_document(document(name, "[2,8,6,6]", ranges, "FP32")).rows
    case = planning.plan(row, planning.Limits(1 << 24))[-1].case
    assert str(case) == call.replace("T[", "float32[")


def test_an_unknown_operator_is_never_taken_for_a_known_one():
    assert read("WobblyReLU")["lacking"] == ["no operator WobblyReLU; nearest: relu"]
    assert read("Sofmax")["lacking"][0].startswith("no operator Sofmax; nearest: softmax")
    row = read("ReLU / Frobnicate", "[4]")
    assert row["calls"] == ["relu(T[4])"]
    assert row["lacking"][0].startswith("no operator Frobnicate; nearest: ")


def test_an_interface_names_what_the_title_only_describes():
    assert operators(read("Final normalisation", interface="aclnnRmsNorm")) == ["rms_norm"]
    assert read("", interface="aclnnGeluBackward", directions="")["directions"] == ["backward"]


@pytest.mark.parametrize(
    ("shape", "ranges", "call", "symbols"),
    [
        ("[R,D]", "R=1~1,572,864; D={64,72}", "T[R,D]", {"R": "1..1572864", "D": [64, 72]}),
        ("【R，D】", "R＝１～９；D＝｛６４，７２｝", "T[R,D]", {"R": "1..9", "D": [64, 72]}),
        ("[E]", "E=1~2^31", "T[E]", {"E": "1..2147483648"}),
        ("[E]", "E: 16 to 2²⁰", "T[E]", {"E": "16..1048576"}),
        ("[E]", "8 ≤ E < 100", "T[E]", {"E": "8..99"}),
        ("[E]", "E ∈ [8, 100]", "T[E]", {"E": "8..100"}),
        ("[E]", "E=1-4K", "T[E]", {"E": "1..4096"}),
        ("(B, 2*D)", "B=1/2/4, D=7", "T[B,2*D]", {"B": [1, 2, 4], "D": [7]}),
        ("[D,F]", "(D,F)={(8,32),(9,36)}", "T[D,F]", {"D,F": [[8, 32], [9, 36]]}),
        ("[H,W]", "H/W=2~64", "T[H,W]", {"H": "2..64", "W": "2..64"}),
        ("[H,W]", "H=W=224", "T[H,W]", {"H": [224], "W": [224]}),
        ("[E]", "E=1~10万", "T[E]", {"E": "1..100000"}),
        ("1 to 1,000,000 elements", "", "T[D]", {"D": "1..1000000"}),
        ("[L,K]", "L=1~9; K=1~L", "T[L,min(K,L)]", {"L": "1..9", "K": "1..9"}),
        ("[B,T]", "B=2; T=3", "T[B,T_]", {"B": [2], "T_": [3]}),
        ("[1~8, 768]", "", "T[S1,768]", {"S1": "1..8"}),
        ("32x128x768", "", "T[32,128,768]", None),
    ],
)
def test_sizes(shape, ranges, call, symbols):
    row = read("relu", shape, ranges)
    assert (row["calls"], row.get("symbols"), row.get("unread")) == (
        [f"relu({call})"],
        symbols,
        None,
    )


def test_a_range_of_bytes_bounds_the_cases():
    sheet = document("relu", "[E]", "1KiB~8GiB")
    assert sheet["row"][0]["bytes"] == f"1024..{8 << 30}"
    (row,) = workload.from_document(sheet).rows
    sizes = [next(t.case.tensors()).nbytes for t in planning.plan(row, planning.Limits(1 << 40))]
    assert (min(sizes), max(sizes)) == (1024, 8 << 30)


@pytest.mark.parametrize(
    ("cells", "call"),
    [
        (("RMSNorm", "[R,D]", "eps=1e-5"), "rms_norm(T[R,D], T[D], eps=1e-5)"),
        (("GELU (tanh form)", "[M,F]"), "gelu(T[M,F], approximate='tanh')"),
        (("Sum", "[R,D] -> [D]"), "sum(T[R,D], -2)"),
        (("MatMul", "[M,K] @ [K,N]"), "matmul(T[M,K], T[K,N])"),
        (("Add", "[B,L,D] + [B,1,D]"), "add(T[B,L,D], T[B,1,D])"),
        (("Embedding", "indices[B,L]; weight[V,D]"), "embedding(int64[B,L], T[V,D])"),
        (("Embedding", "[V,D]"), "embedding(int64[B,L], T[V,D])"),
        (("Permute", "BHLD→BLHD"), "permute(T[B,H,L,D], [0,2,1,3])"),
        (
            ("SDPA", "[B,H,L,D]", "causal"),
            "scaled_dot_product_attention(T[B,H,L,D], T[B,H,L,D], T[B,H,L,D], is_causal=True)",
        ),
    ],
)
def test_operands_and_options(cells, call):
    row = read(*cells)
    assert (row["calls"], row.get("unread")) == ([call], None)


@pytest.mark.parametrize(
    ("text", "dtypes"),
    [
        ("BF16 / FP32", "bfloat16 float32"),
        ("torch.float16, double", "float16 float64"),
        ("BF16输入；FP32归约", "bfloat16"),
        ("fp16 with fp32 accumulation", "float16"),
        ("BF16+Bool mask", "bfloat16"),
        ("FP32 / INT64", "float32 int64"),
    ],
)
def test_dtypes(text, dtypes):
    row = read("relu", "[4]", dtypes=text)
    assert (row["dtypes"], row.get("unread")) == (dtypes.split(), None)


def test_a_dtype_that_eaves_lacks_is_not_replaced():
    row = read("relu", "[4]", dtypes="FP8")
    assert (row.get("calls"), row["lacking"]) == (None, ["no dtype FP8"])


@pytest.mark.parametrize(
    ("text", "directions"),
    [
        ("前向+适用反向/JVP", "forward backward jvp"),
        ("正反向", "forward backward"),
        ("fwd, bwd", "forward backward"),
        ("training", "forward backward"),
        ("forward, no backward", "forward"),
    ],
)
def test_directions(text, directions):
    assert read("relu", "[4]", directions=text)["directions"] == directions.split()


def test_what_is_not_understood_or_not_said_is_listed():
    row = read("relu", "[B,D]", "B=1~8; Q=3; 形状待实采; D is ragged", "BF16 if cheap", "sideways")
    assert row["unread"] == [
        "Q=3",
        "形状待实采",
        "D is ragged",
        "sideways",
        "if cheap (in BF16 if cheap)",
    ]
    assert row["assumed"] == ["forward", "D = 1..1024"]


@pytest.mark.parametrize("ranges", ["D=128,256", "D=[8,64]", "D=64~8", "D={1,000,2}"])
def test_an_ambiguous_size_names_its_cell(ranges):
    with pytest.raises(InputError, match=r"s.csv: D2: .* is ambiguous; "):
        read("relu", "[D]", ranges)


def test_sizes_that_come_to_no_shape_cost_only_their_call():
    (row,) = workload.from_document(document("relu", "[H-2] or [H]", "H=1~9")).rows
    first, *rest = planning.plan(row, planning.Limits(1 << 20))
    assert first.verdict == "not run" and "expected sizes of zero or more" in first.detail
    assert rest and not any(task.verdict for task in rest)


def test_a_row_with_words_of_a_header_is_no_header():
    for name in ("Layer norm", "My own op"):
        row = read(name, "[R,D]", "any size", "half precision", "fwd", "vendor API")
        assert row["title"] == name


def test_nothing_is_run_as_code(tmp_path):
    code = f"__import__('os').mkdir('{tmp_path}/made')"
    row = read("rms_norm", f"[{code},4]", f"D={code}; eps={code}; R=9**9**9**9")
    assert not (tmp_path / "made").exists()
    assert "mkdir" in "".join(row["unread"]) and "mkdir" not in "".join(row["calls"])


PIECES = [*"[](){},;=~^*/+-→<>x、 0129BDTEk", "[B,D]", "[N,C,H,W]", "D=", "1~9", "2^31", "KiB"]
PIECES += ["dim=", "eps=1e-6", "1,024", "'a'", "0.5", "scale=", "min", "True", "strided", "tensors"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(OPERATORS)), TEXT, TEXT)
def test_any_text_gives_a_workload_or_names_a_cell(name, shape, ranges):
    try:
        sheet = document(name, shape, ranges)
    except InputError as error:
        assert "is ambiguous" in str(error)
        return
    saved = workload.from_document(sheet).as_file().decode()
    assert workload.parse(saved).document == sheet
