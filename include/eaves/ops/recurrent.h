// Recurrent layers. Gates come in PyTorch's order: input, forget, cell and output.
#pragma once

#include <vector>

#include "eaves/tensor.h"

#pragma GCC visibility push(default)

namespace eaves {

struct LstmOptions {
  std::vector<std::int64_t> lengths = {};
  std::vector<std::int64_t> batch_sizes = {};
  bool return_gates = false;
  Tensor gates = {};
};

struct LstmResult {
  Tensor output;
  Tensor h;
  Tensor c;
  Tensor gates;
};

/// `torch.lstm`, without projections, and without dropout in training. States stay in float32 or
/// wider. `hx` is the first `h` and `c`, or empty for zeros. With `lengths`, each sequence ends at
/// its own, outputs after it are zeros, and the call waits for a GPU. With `batch_sizes`, `x` and
/// the output are the data of a `PackedSequence`. `return_gates` adds the gates before their
/// activations, unrounded and packed: `[layers * directions, steps, 4 * H]`. Given back as `gates`
/// with the same arguments, they spare a derivative the forward's products. Scratch: 5 values for
/// each of a layer's output, and for a derivative 11.
LstmResult lstm(const Tensor& x, const Tensors& hx, const Tensors& params, bool has_biases = true,
                std::int64_t num_layers = 1, double dropout = 0.0, bool train = false,
                bool bidirectional = false, bool batch_first = false,
                const LstmOptions& options = {});

struct LstmState {
  Tensor h;
  Tensor c;
};

/// The part of an LSTM's step that follows its products: `gates`, `[..., 4 * H]`, move the state
/// `c`, `[..., H]`, on.
LstmState fused_lstm_cell(const Tensor& gates, const Tensor& c);

}  // namespace eaves

#pragma GCC visibility pop
