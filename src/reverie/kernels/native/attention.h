// Attention among objects, with the batch last, and its gradients. The JAX versions are in ../columns.py.
#pragma once

#include "call.h"

// A matrix of vectors, each of whose lanes belongs to another example.
struct Lanes {
  float* data;
  Size rows, columns, row_stride, column_stride;

  float* at(Size row, Size column) const { return data + row * row_stride + column * column_stride; }
  Lanes transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

#if LANES == 16 || defined(__aarch64__)
constexpr int LANE_TILE = 4;
#else
constexpr int LANE_TILE = 3;
#endif

// result = scale · left · right, in each of `count` lanes. A tile at an edge repeats the last row or column.
template <bool IS_WHOLE>
__attribute__((noinline)) void multiply_lanes(Lanes left, Lanes right, Lanes result, float scale, Size lanes) {
  const Size count = IS_WHOLE ? LANES : lanes;
  for (Size row = 0; row < result.rows; row += LANE_TILE) {
    for (Size column = 0; column < result.columns; column += LANE_TILE) {
      auto each = [&](auto step) INLINED {
        repeat<LANE_TILE * LANE_TILE>([&](int own) INLINED {
          step(own, smaller(row + own / LANE_TILE, result.rows - 1),
               smaller(column + own % LANE_TILE, result.columns - 1));
        });
      };
      Floats sums[LANE_TILE * LANE_TILE] = {};
      _Pragma("GCC unroll 1") for (Size term = 0; term < left.columns; term++) {
        each([&](int own, Size i, Size j)
                 INLINED { sums[own] += load(left.at(i, term), count) * load(right.at(term, j), count); });
      }
      each([&](int own, Size i, Size j) INLINED { store(result.at(i, j), scale * sums[own], count); });
    }
  }
}

// The sizes of queries `[heads, size, queries, batch]` and of keys `[heads, size, objects, batch]`, the first inputs.
struct Heads {
  Size heads, size, queries, objects, batch;

  explicit Heads(const Call& call)
      : heads(call.length(0, 0)),
        size(call.length(0, 1)),
        queries(call.length(0, 2)),
        objects(call.length(1, 2)),
        batch(call.width(0)) {}

  Size of_queries() const { return heads * size * queries * batch; }
  Size of_objects() const { return heads * size * objects * batch; }
  Size of_pairs() const { return heads * objects * queries * batch; }

  // Calls `step(view, product, count)` for each head and each vector of examples.
  template <class Step>
  void each(Step step) const {
    for (Size head = 0; head < heads; head++) {
      for (Size first = 0; first < batch; first += LANES) {
        const Size count = smaller(batch - first, LANES);
        auto view = [&](const float* array, Size rows, Size columns) {
          return Lanes{(float*)array + head * rows * columns * batch + first, rows, columns, columns * batch, batch};
        };
        auto product = [&](Lanes left, Lanes right, Lanes result, float scale) {
          (count == LANES ? multiply_lanes<true> : multiply_lanes<false>)(left, right, result, scale, count);
        };
        step(view, product, count);
      }
    }
  }
};

// query, key, value → each query's mixture of the values, and the weights `[heads, objects, queries, batch]`.
inline void attention(Call& call) {
  const Heads own(call);
  const float *query = call.input(0, own.of_queries()), *key = call.input(1, own.of_objects());
  const float *value = call.input(2, own.of_objects()), scale = 1 / __builtin_sqrtf(own.size);
  float *mixed = call.output(0, own.of_queries()), *all_weights = call.output(1, own.of_pairs());
  if (call.failure) return;

  own.each([&](auto view, auto product, Size count) {
    const Lanes weights = view(all_weights, own.objects, own.queries);
    product(view(key, own.size, own.objects).transposed(), view(query, own.size, own.queries), weights, scale);
    for (Size asker = 0; asker < own.queries; asker++) {
      Floats largest = all(-INFINITE), total = {};
      for (Size object = 0; object < own.objects; object++)
        largest = at_least(largest, load(weights.at(object, asker), count));
      for (Size object = 0; object < own.objects; object++) {
        Floats weight = exponential(load(weights.at(object, asker), count) - largest);
        store(weights.at(object, asker), weight, count);
        total += weight;
      }
      const Floats share = 1 / total;
      for (Size object = 0; object < own.objects; object++)
        store(weights.at(object, asker), share * load(weights.at(object, asker), count), count);
    }
    product(view(value, own.size, own.objects), weights, view(mixed, own.size, own.queries), 1);
  });
}

// query, key, value, weights, upstream → the gradients of the first three.
inline void attention_gradients(Call& call) {
  const Heads own(call);
  const float *query = call.input(0, own.of_queries()), *key = call.input(1, own.of_objects());
  const float *value = call.input(2, own.of_objects()), *all_weights = call.input(3, own.of_pairs());
  const float *upstream = call.input(4, own.of_queries()), scale = 1 / __builtin_sqrtf(own.size);
  float *of_query = call.output(0, own.of_queries()), *of_key = call.output(1, own.of_objects());
  float* of_value = call.output(2, own.of_objects());
  const Lanes slopes = {call.scratch(own.objects * own.queries * LANES), own.objects, own.queries, own.queries * LANES,
                        LANES};
  if (call.failure) return;

  own.each([&](auto view, auto product, Size count) {
    const Lanes weights = view(all_weights, own.objects, own.queries), of_mixed = view(upstream, own.size, own.queries);
    product(of_mixed, weights.transposed(), view(of_value, own.size, own.objects), 1);
    product(view(value, own.size, own.objects).transposed(), of_mixed, slopes, 1);
    for (Size asker = 0; asker < own.queries; asker++) {
      Floats mean = {};
      for (Size object = 0; object < own.objects; object++)
        mean += load(weights.at(object, asker), count) * load(slopes.at(object, asker), count);
      for (Size object = 0; object < own.objects; object++) {
        float* slope = slopes.at(object, asker);
        store(slope, load(weights.at(object, asker), count) * (load(slope, count) - mean), count);
      }
    }
    product(view(key, own.size, own.objects), slopes, view(of_query, own.size, own.queries), scale);
    product(view(query, own.size, own.queries), slopes.transposed(), view(of_key, own.size, own.objects), scale);
  });
}
