// The sum tree of prioritized replay. The JAX versions are in replay/trees.py.
#pragma once

#include "call.h"

// levels…, fractions → the leaves at those fractions of the total, and their values.
inline void tree_find(Call& call) {
  const int depth = call.inputs - 1;
  const Size branching = call.width(0), count = call.size(depth);
  const float *top = call.input(0, branching), *fractions = call.input(depth, count);
  int32_t* nodes = call.int_output(0, count);
  float *values = call.output(1, count), *remaining = call.scratch(count);
  if (call.failure) return;

  float total = sum(top, branching);
  for (Size draw = 0; draw < count; draw++) nodes[draw] = 0, remaining[draw] = fractions[draw] * total;
  for (int height = 0; height < depth; height++) {
    Size rows = call.size(height) / branching;
    const float* level = call.input(height, rows * branching);
    if (call.failure) return;
    // Each lane follows one draw. Lanes past the last draw repeat it.
    each_vector(count, [=](Size first, Size draws) {
      const float* children[LANES];
      for (int lane = 0; lane < LANES; lane++)
        children[lane] = level + smaller(nodes[first + smaller(lane, draws - 1)], rows - 1) * branching;
      Floats goal = load(remaining + first, draws), start = {}, passed = {};
      Ints chosen = {};
      for (int32_t child = 0; child < branching; child++) {
        Floats value = {};
        UNROLLED for (int lane = 0; lane < LANES; lane++) value[lane] = children[lane][child];
        Ints reached = (start <= goal) & (value > 0);
        chosen = reached ? child + Ints{} : chosen;
        passed = reached ? start : passed;
        start += value;
      }
      store(remaining + first, goal - passed, draws);
      for (int lane = 0; lane < draws; lane++) {
        nodes[first + lane] = nodes[first + lane] * branching + chosen[lane];
        values[first + lane] = children[lane][chosen[lane]];
      }
    });
  }
}

// levels…, leaves, values → the levels, in place. Of two values for one leaf, the later is kept.
inline void tree_assign(Call& call) {
  const int depth = call.outputs;
  const Size branching = call.width(0), count = call.size(depth), size = call.size(depth - 1);
  const int32_t* leaves = call.int_input(depth, count);
  const float* values = call.input(depth + 1, count);
  float* below = call.output(depth - 1, size);
  if (call.failure) return;

  auto exists = [&](Size leaf) { return 0 <= leaf && leaf < size; };
  for (Size own = 0; own < count; own++) {
    if (exists(leaves[own])) below[leaves[own]] = values[own];
  }
  Size span = 1;  // leaves under one node
  for (int height = depth - 2; height >= 0; height--) {
    float* level = call.output(height, call.size(height));
    if (call.failure) return;
    span *= branching;
    for (Size own = 0, last = -1; own < count; own++) {
      Size node = leaves[own] / span;
      if (exists(leaves[own]) && node != last) level[last = node] = sum(below + node * branching, branching);
    }
    below = level;
  }
}
