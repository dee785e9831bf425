// Histograms of the return (C51). The JAX versions are in agents/value/distributions.py.
#pragma once

#include "call.h"

// Writes e^(logit - the largest), padded with zeros to whole vectors, and returns their sum.
INLINE float unscaled_softmax(const float* logits, float* weights, Size atoms) {
  Floats largest = all(-INFINITE), total = {};
  each_vector(atoms, [&](Size at, Size count) {
    Floats own = load(logits + at, count, -INFINITE);
    store(weights + at, own);
    largest = at_least(largest, own);
  });
  float shift = fold(largest, at_least<FourFloats>);
  for (Size at = 0; at < atoms; at += LANES) {
    Floats weight = exponential(load(weights + at) - shift);
    store(weights + at, weight);
    total += weight;
  }
  return sum(total);
}

// logits, the atoms' values → each histogram's mean.
inline void histogram_mean(Call& call) {
  Size atoms = call.width(0), rows = call.size(0) / atoms;
  const float *logits = call.input(0, rows * atoms), *values = call.input(1, atoms);
  float *means = call.output(0, rows), *weights = call.scratch(padded(atoms));
  if (call.failure) return;

  for (Size row = 0; row < rows; row++) {
    float total = unscaled_softmax(logits + row * atoms, weights, atoms);
    Floats moment = {};
    each_vector(atoms, [&](Size at, Size count) { moment += load(weights + at) * load(values + at, count); });
    means[row] = sum(moment) / total;
  }
}

// logits, their atoms' values, the new atoms, reward, discount, policy, [bonus]
//   → the masses on the new atoms, the mean before the projection, and the mass that fell outside.
inline void histogram_target(Call& call) {
  const Size atoms = call.width(0), actions = call.size(0) / atoms, stride = padded(atoms);
  const float *logits = call.input(0, actions * atoms), *values = call.input(1, atoms), *onto = call.input(2, atoms);
  const float reward = call.number(3), discount = call.number(4), *policy = call.input(5, actions);
  const float* bonus = call.inputs > 6 ? call.input(6, actions) : nullptr;
  float *result = call.output(0, atoms), *mean = call.output(1, 1), *clipped = call.output(2, 1);
  float* weights = call.scratch(4 * stride);
  if (call.failure) return;

  // A point gives `lower[k]` to atom k, and `upper[k]` to the next. In one array, each sum would wait for the last.
  float *masses = weights + stride, *lower = masses + stride, *upper = lower + stride;
  memset(masses, 0, 3 * stride * sizeof(float));
  const float last = atoms - 1, low = onto[0], high = onto[atoms - 1], slack = 0.01f * (onto[atoms > 1] - low);
  Floats moment = {}, outside = {}, poison = {};  // the last is NaN once a mass or a position is
  for (Size action = 0; action < actions; action++) {
    if (policy[action] != 0) {
      float share = policy[action] / unscaled_softmax(logits + action * atoms, weights, atoms);
      for (Size at = 0; at < atoms; at += LANES) store(masses + at, load(masses + at) + share * load(weights + at));
    }
    if (!bonus && action < actions - 1) continue;  // all actions' atoms coincide, so one projection serves
    each_vector(atoms, [&](Size at, Size count) {
      Floats mass = load(masses + at);
      Floats point = reward + discount * (load(values + at, count) + (bonus ? bonus[action] : 0));
      point = lane_numbers() < int32_t(count) ? point : Floats{};
      Floats position = at_most(at_least((point - low) / (high - low) * last, Floats{}), all(last));
      moment += mass * point;
      outside += ((point < low - slack) | (point > high + slack)) ? mass : Floats{};
      poison += 0 * (mass + position);
      Ints atom = __builtin_convertvector(position >= 0 ? position : Floats{}, Ints);
      Floats above = mass * (position - __builtin_convertvector(atom, Floats)), below = mass - above;
      for (Size lane = 0; lane < count; lane++) lower[atom[lane]] += below[lane], upper[atom[lane]] += above[lane];
      store(masses + at, Floats{});
    });
  }
  float spoilt = sum(poison);
  result[0] = lower[0] + spoilt;
  for (Size atom = 1; atom < atoms; atom++) result[atom] = lower[atom] + upper[atom - 1] + spoilt;
  *mean = sum(moment);
  *clipped = sum(outside);
}
