// What an LSTM does with its gates, and its gradients. The JAX versions are in ../lstm.py.
#pragma once

#include "call.h"

INLINE Floats sigmoid(Floats x) { return 1 / (1 + exponential(at_most(-x, all(88)))); }

INLINE Floats hyperbolic_tangent(Floats x) {
  Floats size = magnitude(x), decay = exponential(-2 * size), square = x * x;
  Floats near_zero = x + x * square * (-1.f / 3 + square * (2.f / 15));  // where 1 - decay would lose digits
  return size < 0.1f ? near_zero : with_sign_of(x, (1 - decay) / (1 + decay));
}

// Each function has a loop of its own, because in one loop each would wait for the one before.
template <Floats function(Floats)>
void apply(const float* from, float* to, Size length) {
  each_overlapping_vector(length, [=](Size at, Size count) {
    store(to + at, function(load(from + at, count)), count);
  });
}

// gates, [the earlier cell] → the state, the cell, its tanh, and the gates after their sigmoid or tanh.
inline void lstm(Call& call) {
  Size kinds = call.inputs == 2 ? 4 : 3, width = call.width(0) / kinds, size = call.size(0) / kinds;
  const float *gates = call.input(0, kinds * size), *earlier = kinds == 4 ? call.input(1, size) : nullptr;
  float *state = call.output(0, size), *cell = call.output(1, size), *squashed = call.output(2, size);
  float* opened = call.output(3, kinds * size);
  if (call.failure) return;

  Size candidate = (kinds - 2) * width, exit = candidate + width;
  for (Size row = 0; row < size; row += width, gates += kinds * width, opened += kinds * width) {
    apply<sigmoid>(gates, opened, candidate);
    apply<hyperbolic_tangent>(gates + candidate, opened + candidate, width);
    apply<sigmoid>(gates + exit, opened + exit, width);
    for (Size at = 0; at < width; at++)
      cell[row + at] = opened[at] * opened[candidate + at] + (earlier ? opened[width + at] * earlier[row + at] : 0);
    apply<hyperbolic_tangent>(cell + row, squashed + row, width);
    for (Size at = 0; at < width; at++) state[row + at] = opened[exit + at] * squashed[row + at];
  }
}

// The gradients of the state and the cell, the last two results of `lstm`, [the earlier cell]
//   → the gradients of the gates [and the earlier cell].
inline void lstm_gradients(Call& call) {
  Size kinds = call.inputs == 5 ? 4 : 3, width = call.width(0), size = call.size(0);
  const float *of_state = call.input(0, size), *of_cell = call.input(1, size), *squashed = call.input(2, size);
  const float *opened = call.input(3, kinds * size), *earlier = kinds == 4 ? call.input(4, size) : nullptr;
  float *of_gates = call.output(0, kinds * size), *of_earlier = earlier ? call.output(1, size) : nullptr;
  if (call.failure) return;

  for (Size row = 0; row < size; row += width) {
    each_vector(width, [=](Size column, Size count) {
      auto place = [=](Size kind) { return kinds * row + kind * width + column; };
      auto gate = [=](Size kind) { return load(opened + place(kind), count); };
      Size at = row + column;
      Floats entry = gate(0), candidate = gate(kinds - 2), exit = gate(kinds - 1), tanh = load(squashed + at, count);
      Floats state = load(of_state + at, count), cell = load(of_cell + at, count) + state * exit * (1 - tanh * tanh);
      store(of_gates + place(0), cell * candidate * entry * (1 - entry), count);
      store(of_gates + place(kinds - 2), cell * entry * (1 - candidate * candidate), count);
      store(of_gates + place(kinds - 1), state * tanh * exit * (1 - exit), count);
      if (!earlier) return;
      Floats forget = gate(1);
      store(of_gates + place(1), cell * load(earlier + at, count) * forget * (1 - forget), count);
      store(of_earlier + at, cell * forget, count);
    });
  }
}
