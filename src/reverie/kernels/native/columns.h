// A transformer's operations on objects `[width, objects, batch]`. The JAX versions are in ../columns.py.
//
// The batch comes last, so each lane of a vector is one example.
#pragma once

#include "call.h"
#include "products.h"

// x, weight, bias → y.
inline void column_dense(Call& call) {
  const Size outputs = call.width(1), inputs = call.size(1) / outputs, columns = call.size(0) / inputs;
  const float *x = call.input(0, inputs * columns), *weight = call.input(1, inputs * outputs);
  const float* bias = call.input(2, outputs);
  float* y = call.output(0, outputs * columns);
  if (call.failure) return;

  multiply(Matrix{weight, outputs}.transposed(), {x, columns}, {y, columns, {bias, 1, 0}, bool(call.option("relu"))},
           {outputs, inputs, columns}, call.threads());
}

// upstream, x, weight, [y, after a ReLU] → the gradients of x, the weight and the bias.
inline void column_dense_gradients(Call& call) {
  const Size outputs = call.width(2), inputs = call.size(2) / outputs, columns = call.size(0) / outputs;
  const float *slopes = call.input(0, outputs * columns), *x = call.input(1, inputs * columns);
  const float *weight = call.input(2, inputs * outputs),
              *y = call.inputs > 3 ? call.input(3, outputs * columns) : nullptr;
  float *of_x = call.output(0, inputs * columns), *of_weight = call.output(1, inputs * outputs);
  float *of_bias = call.output(2, outputs), *passed = y ? call.scratch(outputs * columns) : nullptr;
  if (call.failure) return;

  if (y) {
    each_vector(outputs * columns, [=](Size at, Size count) {
      store(passed + at, load(y + at, count) > 0 ? load(slopes + at, count) : Floats{}, count);
    });
    slopes = passed;
  }
  const Matrix rows = {slopes, columns};
  multiply(Matrix{weight, outputs}, rows, {of_x, columns}, {inputs, outputs, columns}, call.threads());
  multiply(Matrix{x, columns}, rows.transposed(), {of_weight, outputs}, {inputs, columns, outputs}, call.threads());
  for (Size output = 0; output < outputs; output++) of_bias[output] = sum(rows.row(output), columns);
}

// x, gain, bias → y, the standard scores, and each column's 1 / deviation.
inline void column_norm(Call& call) {
  const Size width = call.size(1), columns = call.size(0) / width;
  const float *x = call.input(0, width * columns), *gain = call.input(1, width), *bias = call.input(2, width);
  float *y = call.output(0, width * columns), *scores = call.output(1, width * columns);
  float *scales = call.output(2, columns), epsilon = call.option("epsilon"), share = 1.f / width;
  if (call.failure) return;

  each_vector(columns, [=](Size column, Size count) {
    Floats mean = {}, variance = {};
    for (Size row = 0; row < width; row++) mean += share * load(x + row * columns + column, count);
    for (Size row = 0; row < width; row++) {
      Floats centred = load(x + row * columns + column, count) - mean;
      variance += centred * centred;
    }
    Floats scale = 1 / root(share * variance + epsilon);
    store(scales + column, scale, count);
    for (Size row = 0, at = column; row < width; row++, at += columns) {
      Floats score = (load(x + at, count) - mean) * scale;
      store(scores + at, score, count);
      store(y + at, score * gain[row] + bias[row], count);
    }
  });
}

// upstream, scores, scales, gain → the gradients of x, the gain and the bias.
inline void column_norm_gradients(Call& call) {
  const Size width = call.size(3), columns = call.size(0) / width;
  const float *upstream = call.input(0, width * columns), *scores = call.input(1, width * columns);
  const float *scales = call.input(2, columns), *gain = call.input(3, width), share = 1.f / width;
  float *of_x = call.output(0, width * columns), *of_gain = call.output(1, width), *of_bias = call.output(2, width);
  if (call.failure) return;

  each_vector(columns, [=](Size column, Size count) {
    Floats mean = {}, moment = {}, scale = load(scales + column, count);
    for (Size row = 0, at = column; row < width; row++, at += columns) {
      Floats slope = share * gain[row] * load(upstream + at, count);
      mean += slope;
      moment += slope * load(scores + at, count);
    }
    for (Size row = 0, at = column; row < width; row++, at += columns)
      store(of_x + at, scale * (gain[row] * load(upstream + at, count) - mean - load(scores + at, count) * moment),
            count);
  });
  for (Size row = 0; row < width; row++, upstream += columns, scores += columns) {
    Floats sums = {}, moments = {};
    each_vector(columns, [&](Size at, Size count) {
      sums += load(upstream + at, count);
      moments += load(upstream + at, count) * load(scores + at, count);
    });
    of_gain[row] = sum(moments), of_bias[row] = sum(sums);
  }
}
