"""Checks that kernel modules, CUDA's included, hold the same kernels, without running any.

A kernel that one platform lacks, or names differently, would otherwise show only on its hardware.
"""

import subprocess
import sys
from pathlib import Path

# For devices with memory of their own.
DEVICE_ONLY = {"TransferKernel", "MemoryKernel"}
# Their skeletons ask whether a platform has them, and otherwise use other skeletons.
_OPTIONAL = """ChannelNorm Convolution Distance DistanceGradient NormList PowerSum Product
    RoughGemm Sampler SegmentBalance SegmentSum SplitHeads SpreadRows Triangle Unpool
    WeightOnly Winners"""
OPTIONAL = {f"{name}Kernel" for name in _OPTIONAL.split()}


def kernels(module: str) -> set[str]:
    command = ["nm", "--demangle", module]
    symbols = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    marker = " typeinfo name for eaves::"
    names = (line.partition(marker)[2] for line in symbols.splitlines())
    return {name for name in names if "Kernel" in name.partition("<")[0]} - OPTIONAL


def main(first: str, *others: str) -> None:
    expected = kernels(first)
    if not expected:
        sys.exit(f"{first} has no kernels")
    for module in others:
        if difference := kernels(module) ^ (
            expected | DEVICE_ONLY if "cuda" in Path(module).name else expected
        ):
            sys.exit(f"{module} and {first} differ in {sorted(difference)}")
    print(f"All modules have the same {len(expected)} kernels")


if __name__ == "__main__":
    main(*sys.argv[1:])
