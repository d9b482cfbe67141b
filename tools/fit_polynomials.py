"""Prints the coefficients of src/math/approx.h and special.h, lowest degree first, and errors.

Each is a weighted minimax fit (Lawson's iteration) on Chebyshev nodes. Needs numpy and mpmath.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

Function = Callable[[Any], Any]


def fit(name: str, f: Function, lo: float, hi: float, terms: int, weight: Function) -> None:
    """Minimises the largest |weight * (polynomial - f)| on [lo, hi]."""
    x = (lo + hi) / 2 + (hi - lo) / 2 * np.cos(np.pi * (np.arange(600) + 0.5) / 600)
    y = np.array([float(f(mp.mpf(v))) for v in x])
    w = np.array([abs(float(weight(mp.mpf(v)))) for v in x])
    basis = np.vander(x, terms, increasing=True) * w[:, None]
    share = np.ones_like(x)
    for _ in range(400):
        root = np.sqrt(share)
        c = np.linalg.lstsq(basis * root[:, None], y * w * root, rcond=None)[0]
        error = np.abs(basis @ c - y * w)
        share *= error
        share /= share.sum()
    print(f"{name}: error {error.max():.1e}\n  " + ", ".join(f"{v:.11g}" for v in c))


def erfcx_over_t(t: Any) -> Any:
    z = 2 / t - 2
    return mp.erfc(z) * mp.exp(z * z) / t


def main() -> None:
    mp.mp.dps = 40
    h = float(mp.log(2)) / 2 * 1.001
    for terms in (5, 3):
        name = "exp(r) = 1 + r + r^2 p(r)"
        fit(name, lambda r: (mp.expm1(r) - r) / r**2, -h, h, terms, lambda r: r * r / mp.exp(r))
    for terms in (6, 4):
        fit("2^r = 1 + r p(r)", lambda r: (2**r - 1) / r, -0.5, 0.5, terms, lambda r: r / 2**r)
    for terms in (9, 5):
        name = "log(1 + f) = f + f^2 p(f)"
        fit(name, lambda f: (mp.log1p(f) - f) / f**2, -0.293, 0.4143, terms, lambda f: f)
    name = "log2((1 + s) / (1 - s)) = s p(s^2)"
    fit(name, lambda u: 2 * mp.atanh(u**0.5) / u**0.5 / mp.log(2), 0, 0.0295, 5, lambda u: 0.35)
    name = "sin(r) = r + r^3 p(r^2)"
    fit(name, lambda u: (mp.sinc(u**0.5) - 1) / u, 0, 0.66, 3, lambda u: u)
    name = "cos(r) = 1 + r^2 p(r^2)"
    fit(name, lambda u: (mp.cos(u**0.5) - 1) / u, 0, 0.66, 4, lambda u: u)
    name = "erf(x) = x + x p(x^2)"
    fit(name, lambda u: mp.erf(u**0.5) / u**0.5 - 1, 0, 1, 7, lambda u: 1)
    for terms in (8, 5):
        name = "atan(t) = t + t^3 p(t^2)"
        fit(name, lambda u: (mp.atan(u**0.5) / u**0.5 - 1) / u, 0, 1, terms, lambda u: u)
    for terms in (5, 3):
        name = "asin(s) = s + s^3 p(s^2)"
        fit(name, lambda u: (mp.asin(u**0.5) / u**0.5 - 1) / u, 0, 0.25, terms, lambda u: u)
    for terms in (10, 7):
        name = "erfc(z) exp(z^2) = t p(t - 1/2), t = 2 / (2 + z)"
        f: Function = lambda u: erfcx_over_t(u + 0.5)  # noqa: E731
        fit(name, f, -0.34, 0.5, terms, lambda u: 1 / erfcx_over_t(u + 0.5))


if __name__ == "__main__":
    main()
