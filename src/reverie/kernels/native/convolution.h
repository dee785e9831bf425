// A convolution with its bias and ReLU, and its gradients. The JAX versions are in ../convolution.py.
//
// Each is a matrix product that reads the patches where they lie.
#pragma once

#include "call.h"
#include "products.h"

// Of the input `[batch, height, width, channels]` at `index`.
struct Patches {
  Size batch, height, width, channels, side, stride, rows, columns;
  Size image, pixels, count, depth;  // an image's numbers; its patches; the batch's; a patch's numbers
  Size *corners, *places;            // the offset of each patch, and that of each number within one

  Patches(Call& call, int index) : side(call.option("size")), stride(call.option("stride")) {
    batch = call.length(index, 0), height = call.length(index, 1), width = call.length(index, 2);
    channels = call.width(index), rows = (height - side) / stride + 1, columns = (width - side) / stride + 1;
    image = height * width * channels, pixels = rows * columns, count = batch * pixels, depth = side * side * channels;
    corners = call.scratch<Size>(count + depth), places = corners + count;
    if (call.failure) return;
    Size* next = corners;
    for (Size example = 0; example < batch; example++) {
      for (Size row = 0; row < rows; row++) {
        for (Size column = 0; column < columns; column++)
          *next++ = example * image + (row * width + column) * stride * channels;
      }
    }
    for (Size row = 0; row < side; row++) {
      for (Size own = 0; own < side * channels; own++) *next++ = row * width * channels + own;
    }
  }
};

// x, weight, bias → y.
inline void convolution(Call& call) {
  const Patches patches(call, 0);
  const Size filters = call.width(1);
  const float *x = call.input(0, patches.batch * patches.image), *weight = call.input(1, patches.depth * filters);
  const float* bias = call.input(2, filters);
  float* y = call.output(0, patches.count * filters);
  if (call.failure) return;

  multiply(Gathered{x, patches.corners, patches.places}, {weight, filters},
           {y, filters, {bias, 0}, bool(call.option("relu"))}, {patches.count, patches.depth, filters}, call.threads());
}

// The gradient before the ReLU, x, [weight] → the gradients of the weight, the bias and, given the weight, of x.
inline void convolution_gradients(Call& call) {
  const Patches patches(call, 1);
  const bool wants_x = call.outputs == 3;
  const Size filters = call.width(0), depth = patches.depth;
  const Matrix slopes = {call.input(0, patches.count * filters), filters};
  const float *x = call.input(1, patches.batch * patches.image), *weight = wants_x ? call.input(2, depth * filters) : x;
  float *of_weight = call.output(0, depth * filters), *of_bias = call.output(1, filters);
  float* of_x = wants_x ? call.output(2, patches.batch * patches.image) : nullptr;
  float* panel = wants_x ? call.scratch(filters * padded(depth)) : nullptr;
  if (call.failure) return;

  sum_rows(slopes, of_bias, patches.count, filters);
  multiply(Gathered{x, patches.places, patches.corners}, slopes, {of_weight, filters}, {depth, patches.count, filters},
           call.threads());
  if (!wants_x) return;

  // Patches overlap within an image, so a thread takes a whole one, and adds one row of each patch at a time.
  const Matrix turned = packed(Matrix{weight, filters}.transposed(), filters, depth, panel);
  const Size run = patches.side * patches.channels;
  const bool is_large = 2 * patches.count * depth * filters >= MIN_SHARED_FLOPS;
  (is_large ? call.threads() : Threads()).share(patches.batch, [&](Size example) {
    float* image = of_x + example * patches.image;
    memset(image, 0, patches.image * sizeof(float));
    for (Size first = 0; first < depth; first += run) {
      Result result = {image + patches.places[first]};
      result.scattered = patches.corners;
      multiply_alone(slopes.from(example * patches.pixels, 0), turned.from(0, first), result,
                     {patches.pixels, filters, run});
    }
  });
}
