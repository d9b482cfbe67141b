"""The benchmarks pose the problems that they name. Nothing is timed."""

import importlib
from pathlib import Path

import torch
from eaves import catalogue


def test_a_gpu_backward_varies_each_item_of_a_list(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    gpu = importlib.import_module("gpu")
    variant = catalogue.by_name()["single_layer_lstm_grad"]
    call = str(gpu.large_case(variant, torch.float32, 0))
    item = gpu.Item("rnn", call, "float32", "backward", variant.backward)
    varied = gpu.problem_of(item, torch.device("cpu")).varied
    assert list(varied) == ["x", "hx[0]", "hx[1]", *(f"params[{i}]" for i in range(4))]
