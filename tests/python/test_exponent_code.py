"""The exponent stream: it loses nothing, stays readable, and shows any damage."""

import eaves
import pytest
import torch
from eaves.spec import SPECS

pytestmark = pytest.mark.portable

FLOATING = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
STORED = """
454156580102000005000000000000000200000000000000000000000000000000000000000000000000000000000010
000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000
000000000000000000000000000000000200000000000000000000000000000000000000000000000000000000000000
8d1bece2010000000000000048ec3dfd8020c0008016
"""


def seeded():
    return torch.Generator().manual_seed(0)


def assert_comes_back(x):
    stream = eaves.exponent_encode(x).stream
    assert torch.equal(stream, SPECS["exponent_encode"].reference(x)[0])
    back = eaves.exponent_decode(stream, x.shape, x.dtype)
    assert torch.equal(back.view(torch.uint8), x.view(torch.uint8))
    return len(stream) / x.nbytes


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_any_bits_come_back(dtype):
    noise = torch.randint(256, (40_008,), dtype=torch.uint8, generator=seeded())
    assert assert_comes_back(noise.view(dtype)) < 1.02
    assert_comes_back(torch.zeros(3000, dtype=dtype))


def test_counts_that_would_give_long_codes():
    tops = torch.arange(17).repeat_interleave(2 ** torch.arange(17))
    shuffled = tops[torch.randperm(len(tops), generator=seeded())]
    for some in (tops, shuffled):
        assert_comes_back((some << 8).short().view(torch.bfloat16))


def test_normal_bfloat16_shrinks_by_a_third():
    assert assert_comes_back(torch.randn(50_000, generator=seeded()).bfloat16()) < 0.69


def test_a_stream_of_version_1_still_opens():
    stream = torch.frombuffer(bytearray.fromhex(STORED), dtype=torch.uint8)
    assert eaves.exponent_decode(stream, [5], torch.bfloat16).tolist() == [1, -2.5, 1.5, 0, 1]


@pytest.mark.cpu_only
@pytest.mark.parametrize("x", [torch.randn(1030, generator=seeded()), torch.zeros(9)], ids=len)
def test_a_flipped_bit_is_an_error(x):
    stream, out = eaves.exponent_encode(x.bfloat16()).stream, torch.full_like(x, 7).bfloat16()
    raw = stream.numpy()
    for i in range(0, 8 * len(stream), 1 if len(x) < 100 else 7):
        raw[i // 8] ^= 1 << i % 8
        with pytest.raises(ValueError, match="exponent_decode: stream: expected"):
            eaves.exponent_decode(stream, x.shape, torch.bfloat16, out=out)
        raw[i // 8] ^= 1 << i % 8
    assert out.eq(7).all()


def test_a_stream_that_is_not_what_was_asked_for():
    stream = eaves.exponent_encode(torch.randn(3000, generator=seeded())).stream

    def changed(place, values):
        other = stream.clone()
        other[place] = values
        return other

    for message, given in {
        "intact one, of at least 148 bytes, got 0": stream[:0],
        "intact one, of at least 9184 bytes, got 200": stream[:200],
        "damage in 1 of its 3 chunks": stream[:-1],
        "damage in 1 of": torch.cat([stream, stream[:1]]),
        "damage in 3 of": changed(slice(148, 184), 127),
        "format version 1, got 2": changed(4, 2),
        "one from exponent_encode": changed(0, 0),
    }.items():
        with pytest.raises(ValueError, match=message):
            eaves.exponent_decode(given, [3000], torch.float32)
    with pytest.raises(ValueError, match="dtype: expected the stream's, float32, got float16"):
        eaves.exponent_decode(stream, [3000], torch.float16)
    with pytest.raises(ValueError, match="shape: expected the stream's 3000 elements, got 30"):
        eaves.exponent_decode(stream, [30], torch.float32)
