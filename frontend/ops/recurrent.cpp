// One step of a recurrent layer. Dynamo leaves whole sequences to eager.
#include "frontend/ops.hpp"
#include "frontend/rules.hpp"

namespace fxfarm::frontend {
namespace {

Tensor gates(Tensor x, Tensor hidden, Tensor x_weight, Tensor hidden_weight, Tensor x_bias, Tensor hidden_bias) {
  const Tensor from_hidden = linear(hidden, hidden_weight, hidden_bias);
  return from_hidden + linear(x, x_weight, x_bias);
}

template <Tensor (*activation)(Tensor)>
Tensor plain_cell(Tensor x, Tensor hidden, Tensor x_weight, Tensor hidden_weight, Tensor x_bias, Tensor hidden_bias) {
  return activation(gates(x, hidden, x_weight, hidden_weight, x_bias, hidden_bias));
}

/// `state` and the results are the hidden state and the cell's.
Tensors lstm_cell(Tensor x, const Tensors& state, Tensor x_weight, Tensor hidden_weight, Tensor x_bias,
                  Tensor hidden_bias) {
  const Tensors gate = chunk(gates(x, state.at(0), x_weight, hidden_weight, x_bias, hidden_bias), 4, 1);
  const Tensor kept = sigmoid(gate.at(1)) * state.at(1);
  const Tensor admitted = sigmoid(gate.at(0));
  const Tensor cell = kept + admitted * tanh(gate.at(2));
  const Tensor shown = sigmoid(gate.at(3));
  return {shown * tanh(cell), cell};
}

Tensor gru_cell(Tensor x, Tensor hidden, Tensor x_weight, Tensor hidden_weight, Tensor x_bias, Tensor hidden_bias) {
  const Tensors from_x = chunk(linear(x, x_weight, x_bias), 3, 1);
  const Tensors from_hidden = chunk(linear(hidden, hidden_weight, hidden_bias), 3, 1);
  const Tensor reset = sigmoid(from_hidden.at(0) + from_x.at(0));
  const Tensor kept = sigmoid(from_hidden.at(1) + from_x.at(1));
  const Tensor candidate = tanh(from_x.at(2) + from_hidden.at(2) * reset);
  return (hidden - candidate) * kept + candidate;
}

}  // namespace

void add_recurrent_rules(Rules& rules) {
  const char* parameters = "input, hx, w_ih, w_hh, b_ih=None, b_hh=None";
  rules.add("torch.rnn_tanh_cell", parameters, plain_cell<tanh>);
  rules.add("torch.rnn_relu_cell", parameters, plain_cell<relu>);
  rules.add("torch.lstm_cell", parameters, lstm_cell);
  rules.add("torch.gru_cell", parameters, gru_cell);
}

}  // namespace fxfarm::frontend
