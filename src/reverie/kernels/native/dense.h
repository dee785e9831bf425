// A dense layer with its layer norm and ReLU, and its gradients. The JAX versions are in ../dense.py.
#pragma once

#include "call.h"
#include "products.h"

constexpr float NORM_EPSILON = 1e-5f;

// Standardises each row of `scores` in place, and writes its ReLU to `y`.
inline void normalise(float* scores, float* scales, float* y, Size rows, Size width) {
  for (Size row = 0; row < rows; row++) {
    Floats sums = {}, squares = {};
    each_vector(width, [&](Size at, Size count) {
      Floats own = load(scores + row * width + at, count);
      sums += own;
      squares += own * own;
    });
    float mean = sum(sums) / width, variance = at_least(sum(squares) / width - mean * mean, 0.f);
    // A second loop reads these, because within one each row would wait for its root.
    y[row * width] = mean;
    scales[row] = 1 / __builtin_sqrtf(variance + NORM_EPSILON);
  }
  for (Size row = 0; row < rows; row++, scores += width, y += width) {
    float mean = *y, scale = scales[row];
    each_vector(width, [&](Size at, Size count) {
      Floats score = (load(scores + at, count) - mean) * scale;
      store(scores + at, score, count);
      store(y + at, at_least(score, Floats{}), count);
    });
  }
}

// x, weight, bias (one for each row, if `by_row`) → y; with layer norm also the standard scores, and each row's 1 / deviation.
inline void dense(Call& call) {
  bool relu = call.option("relu"), layer_norm = call.option("layer_norm");
  Size inputs = call.width(0), outputs = call.width(1), rows = call.size(0) / inputs;
  const float *x = call.input(0, rows * inputs), *weight = call.input(1, inputs * outputs);
  const bool by_row = call.option("by_row");
  const float* bias = call.input(2, by_row ? rows * outputs : outputs);
  float* y = call.output(0, rows * outputs);
  float* scores = layer_norm ? call.output(1, rows * outputs) : y;
  float* scales = layer_norm ? call.output(2, rows) : nullptr;
  if (call.failure) return;

  if (!relu && !by_row && is_narrow(inputs, outputs)) return multiply_narrow(x, weight, bias, y, {rows, inputs, outputs});
  Result result = {scores, outputs, {bias, by_row ? outputs : 0}, relu && !layer_norm};
  multiply(Matrix{x, inputs}, {weight, outputs}, result, {rows, inputs, outputs}, call.threads());
  if (layer_norm) normalise(scores, scales, y, rows, outputs);
}

// The gradient of a row before its ReLU, and before its layer norm if it has a `scale`.
INLINE void before_activation(const float* upstream, const float* scores, const float* scale, float* slopes,
                              Size width) {
  Floats sums = {}, moments = {};
  each_vector(width, [&](Size at, Size count) {
    Floats score = load(scores + at, count), slope = score > 0 ? load(upstream + at, count) : Floats{};
    store(slopes + at, slope, count);
    sums += slope;
    moments += slope * score;
  });
  if (!scale) return;
  float mean = sum(sums) / width, moment = sum(moments) / width, factor = *scale;
  each_vector(width, [&](Size at, Size count) {
    store(slopes + at, factor * (load(slopes + at, count) - mean - load(scores + at, count) * moment), count);
  });
}

// upstream, x, [scores, [scales]], [weight] → the gradients of the weight, the bias and, given the weight, of x.
// Without layer norm, `scores` is y.
inline void dense_gradients(Call& call) {
  bool relu = call.option("relu"), layer_norm = call.option("layer_norm"), wants_x = call.outputs == 3;
  Size outputs = call.width(0), inputs = call.width(1), rows = call.size(0) / outputs;
  const bool by_row = call.option("by_row");
  const float *upstream = call.input(0, rows * outputs), *x = call.input(1, rows * inputs);
  const float* scores = relu ? call.input(2, rows * outputs) : nullptr;
  const float* scales = layer_norm ? call.input(3, rows) : nullptr;
  const float* weight = wants_x ? call.input(call.inputs - 1, inputs * outputs) : nullptr;
  float *of_weight = call.output(0, inputs * outputs), *of_bias = call.output(1, by_row ? rows * outputs : outputs);
  float* of_x = wants_x ? call.output(2, rows * inputs) : nullptr;
  const Size stride = by_row ? outputs : padded(outputs);
  float* own = by_row ? of_bias : relu ? call.scratch(rows * stride) : nullptr;
  if (call.failure) return;

  const Matrix slopes = own ? Matrix{own, stride} : Matrix{upstream, outputs};
  for (Size row = 0; relu && row < rows; row++)
    before_activation(upstream + row * outputs, scores + row * outputs, scales ? scales + row : nullptr,
                      own + row * stride, outputs);
  if (!by_row) sum_rows(slopes, of_bias, rows, outputs);
  else if (!relu) memcpy(of_bias, upstream, rows * outputs * sizeof(float));
  Threads threads = call.threads();
  if (is_narrow(inputs, outputs)) multiply_transposed_narrow(x, slopes, of_weight, {rows, inputs, outputs});
  else multiply(Matrix{x, inputs}.transposed(), slopes, {of_weight, outputs}, {inputs, rows, outputs}, threads);
  if (wants_x) multiply(slopes, Matrix{weight, outputs}.transposed(), {of_x, inputs}, {rows, outputs, inputs}, threads);
}
