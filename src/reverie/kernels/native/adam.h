// Clipping and Adam's step for all of a network's arrays. The JAX version is in agents/optimiser.py.
#pragma once

#include "call.h"

inline float sum_of_squares(const float* x, Size size) {
  constexpr int CHAINS = 4;  // of additions, which run side by side
  Floats sums[CHAINS] = {};
  for (; size >= CHAINS * LANES; size -= CHAINS * LANES) {
    UNROLLED for (int chain = 0; chain < CHAINS; chain++, x += LANES) sums[chain] += load(x) * load(x);
  }
  each_vector(size, [&](Size at, Size count) { sums[0] += load(x + at, count) * load(x + at, count); });
  return sum(sums[0] + sums[1] + sums[2] + sums[3]);
}

// A large array is taken in a fixed number of parts, so that its sum does not depend on the threads.
constexpr Size MIN_SHARED_WEIGHTS = 1 << 16, WEIGHT_PARTS = 16;

template <class Step>
INLINE void each_part(Size size, Threads threads, Step step) {
  if (size < MIN_SHARED_WEIGHTS) return step(0, 0, size);
  Size each = padded(parts_for(size, WEIGHT_PARTS));
  threads.share(WEIGHT_PARTS, [&](Size part) { step(part, part * each, smaller(each, size - part * each)); });
}

// weights…, count, means…, squares…, gradients…, rate → the first four, in place; and the gradients' norm.
inline void adam(Call& call) {
  constexpr double MEAN_DECAY = 0.9, SQUARE_DECAY = 0.999;
  const int arrays = (call.inputs - 2) / 4, means = arrays + 1, squares = means + arrays, gradients = squares + arrays;
  int32_t* steps = call.int_output(arrays, 1);
  float rate = call.number(gradients + arrays), *norm = call.output(gradients, 1), total = 0;
  for (int index = 0; index < arrays; index++) {
    const float* gradient = call.input(gradients + index, call.size(index));
    if (call.failure) return;
    float sums[WEIGHT_PARTS] = {};
    each_part(call.size(index), call.threads(),
              [&](Size part, Size first, Size length) { sums[part] = sum_of_squares(gradient + first, length); });
    total += sum(sums, WEIGHT_PARTS);
  }
  if (call.failure) return;

  *norm = __builtin_sqrtf(total);
  *steps += *steps < INT32_MAX;
  float max_norm = call.option("max_norm", INFINITE), scale = max_norm < INFINITE ? at_most(max_norm / *norm, 1.f) : 1;
  float limit = call.option("max_value", INFINITE), epsilon = call.option("epsilon");
  float kept = 1 - rate * call.option("decay");
  float of_mean = rate / (1 - __builtin_powf(MEAN_DECAY, *steps));
  float of_square = 1 / (1 - __builtin_powf(SQUARE_DECAY, *steps));
  for (int index = 0; index < arrays; index++) {
    Size size = call.size(index);
    const float* gradient = call.input(gradients + index, size);
    float *weight = call.output(index, size), *mean = call.output(means + index, size);
    float* square = call.output(squares + index, size);
    if (call.failure) return;
    auto step = [=](Size at, Size count) INLINED {
      Floats slope = at_most(at_least(scale * load(gradient + at, count), all(-limit)), all(limit));
      Floats first = float(1 - MEAN_DECAY) * slope + float(MEAN_DECAY) * load(mean + at, count);
      Floats second = float(1 - SQUARE_DECAY) * (slope * slope) + float(SQUARE_DECAY) * load(square + at, count);
      store(mean + at, first, count);
      store(square + at, second, count);
      Floats change = of_mean * first / (root(of_square * second) + epsilon);
      store(weight + at, kept * load(weight + at, count) - change, count);
    };
    each_part(size, call.threads(), [=](Size, Size first, Size length) {
      each_vector(length, [=](Size at, Size count) { step(first + at, count); });
    });
  }
}
