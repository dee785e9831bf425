// Matrix products. The order of a sum is fixed, so a row's result depends neither on other rows nor on the threads.
#pragma once

#include "matrices.h"
#include "threads.h"

// A tile of the result stays in registers. x86 has 16 of them before AVX-512; the others have 32.
#if LANES == 16 || defined(__aarch64__)
constexpr int TILE_VECTORS = 4;
#else
constexpr int TILE_VECTORS = 2;
#endif
constexpr int LONE_ROW_VECTORS = 8;
constexpr Size MAX_DEPTH = 128;          // terms summed at a time, so that a panel stays in the first cache
constexpr Size MAX_ROWS = 384;           // taken at a time, so that they stay in the second
constexpr Size MIN_SHARED_FLOPS = 2e6;   // a smaller product is over before another thread has woken

constexpr float ZERO = 0;

struct Shape {
  Size rows, depth, columns;
};

// Where a product goes: it is added to `start`, and passes the ReLU if asked.
struct Result {
  float* data;
  Size stride;
  Matrix start = {&ZERO, 0, 0};
  bool relu = false;
  const Size* scattered = nullptr;  // if given, each row is instead added to what lies at its offset. They may overlap.

  Result from(Size row, Size column) const {
    if (scattered) return {data + column, 0, start, false, scattered + row};
    return {data + row * stride + column, stride, start.from(row, column), relu};
  }
  Result continued() const { return scattered ? *this : Result{data, stride, {data, stride}, relu}; }
};

// The rows of `right` have whole vectors. Those of the result end with `last` floats.
template <int ROWS, int VECTORS, class Left>
INLINE void multiply_tile(const Left left, const Matrix right, const Result result, Size depth, Size last) {
  auto each = [&](auto step) INLINED {
    repeat<ROWS>([&](int row) INLINED {
      repeat<VECTORS>([&](int own) INLINED { step(row, own, own == VECTORS - 1 ? last : LANES); });
    });
  };
  Floats sums[ROWS][VECTORS];
  const float* rows[ROWS];
  repeat<ROWS>([&](int row) INLINED { rows[row] = left.row(row); });
  if (const Matrix start = result.start; start.column_stride)
    each([&](int row, int own, Size count) INLINED { sums[row][own] = load(start.row(row) + own * LANES, count); });
  else each([&](int row, int own, Size) INLINED { sums[row][own] = all(*start.row(row)); });

  // Unrolled, this loop would need more registers than there are.
  _Pragma("GCC unroll 1") for (Size term = 0; term < depth; term++) {
    const Size offset = left.offset(term);
    const float* others = right.row(term);
    each([&](int row, int own, Size) INLINED { sums[row][own] += rows[row][offset] * load(others + own * LANES); });
  }

  if (result.scattered) {
    return each([&](int row, int own, Size count) INLINED {
      float* place = result.data + result.scattered[row] + own * LANES;
      store(place, load(place, count) + sums[row][own], count);
    });
  }
  const Floats floor = all(result.relu ? 0 : -INFINITE);
  each([&](int row, int own, Size count)
           INLINED { store(result.data + row * result.stride + own * LANES, at_least(sums[row][own], floor), count); });
}

// For columns that fill at most VECTORS vectors.
template <int VECTORS, class Left>
__attribute__((noinline)) void multiply_strip(const Left& left, const Matrix& right, const Result& result,
                                              Shape shape) {
  const Size last = shape.columns - (VECTORS - 1) * LANES;
  if constexpr (VECTORS > 1) {
    if (last <= 0) return multiply_strip<VECTORS - 1>(left, right, result, shape);
  }
  Size row = 0;
  if constexpr (VECTORS <= TILE_VECTORS) {
    // With fewer than eight sums, each waits for its last term. So no two rows are left over if that can be helped.
    constexpr int ROWS = VECTORS < TILE_VECTORS ? 8 : 6;
    for (; row + ROWS <= shape.rows && (ROWS == 8 || row + 8 != shape.rows); row += ROWS)
      multiply_tile<ROWS, VECTORS>(left.from(row, 0), right, result.from(row, 0), shape.depth, last);
    for (; row + 4 <= shape.rows; row += 4)
      multiply_tile<4, VECTORS>(left.from(row, 0), right, result.from(row, 0), shape.depth, last);
  }
  for (; row < shape.rows; row++)
    multiply_tile<1, VECTORS>(left.from(row, 0), right, result.from(row, 0), shape.depth, last);
}

template <class Left>
void multiply_alone(const Left& left, const Matrix& right, const Result& result, Shape shape) {
  constexpr Size TILE_COLUMNS = TILE_VECTORS * LANES, LONE_COLUMNS = LONE_ROW_VECTORS * LANES;
  alignas(64) float panel[MAX_DEPTH * TILE_COLUMNS];
  const bool has_lone_rows = shape.rows < 4 && right.column_stride == 1;
  for (Size term = 0; term < shape.depth; term += MAX_DEPTH) {
    const Size terms = smaller(shape.depth - term, MAX_DEPTH);
    // Many rows that are far apart evict each other from the cache, which matters if they are read again and again.
    const bool is_spread = right.row_stride > 128 && terms > 32 && shape.rows > 24;
    for (Size column = 0, width; column < shape.columns; column += width) {
      const Size rest = shape.columns - column;
      width = has_lone_rows && rest > TILE_COLUMNS ? smaller(rest / LANES * LANES, LONE_COLUMNS)
                                                   : smaller(rest, TILE_COLUMNS);
      Matrix own = right.from(term, column);
      if (own.column_stride != 1 || width % LANES || is_spread) own = packed(own, terms, width, panel);
      Result part = (term ? result.continued() : result).from(0, column);
      part.relu = result.relu && term + terms == shape.depth;
      if (width > TILE_COLUMNS)
        multiply_strip<LONE_ROW_VECTORS>(left.from(0, term), own, part, {shape.rows, terms, width});
      else multiply_strip<TILE_VECTORS>(left.from(0, term), own, part, {shape.rows, terms, width});
    }
  }
}

// result[rows, columns] = left[rows, depth] · right[depth, columns]
template <class Left>
void multiply(const Left& left, const Matrix& right, const Result& result, Shape shape, Threads threads = {}) {
  const bool is_large = 2 * shape.rows * shape.depth * shape.columns >= MIN_SHARED_FLOPS;
  if (!is_large && shape.rows <= MAX_ROWS) return multiply_alone(left, right, result, shape);
  if (!is_large) threads = {};
  // A few parts for each thread, so that one which comes late still finds some. Tiles divide a part's sides.
  constexpr Size ROW_STEP = 24, COLUMN_STEP = TILE_VECTORS * LANES;
  const Size count = threads.count(), wanted = count > 1 ? 4 * count : 1;
  Size height = MAX_ROWS, width = shape.columns;
  if (shape.columns >= shape.rows) width = parts_for(shape.columns, wanted * COLUMN_STEP) * COLUMN_STEP;
  const Size across = parts_for(shape.columns, width);
  height = smaller(height, parts_for(shape.rows, parts_for(wanted, across) * ROW_STEP) * ROW_STEP);
  threads.share(parts_for(shape.rows, height) * across, [&](Size part) {
    const Size row = part / across * height, column = part % across * width;
    multiply_alone(left.from(row, 0), right.from(0, column), result.from(row, column),
                   {smaller(height, shape.rows - row), shape.depth, smaller(width, shape.columns - column)});
  });
}

inline void sum_rows(const Matrix& matrix, float* sums, Size rows, Size columns) {
  each_vector(columns, [=](Size at, Size count) {
    Floats even = {}, odd = {};  // two chains of additions, which run side by side
    for (Size row = 0; row + 1 < rows; row += 2)
      even += load(matrix.row(row) + at, count), odd += load(matrix.row(row + 1) + at, count);
    store(sums + at, even + odd + (rows % 2 ? load(matrix.row(rows - 1) + at, count) : Floats{}), count);
  });
}

// So few columns would leave a vector mostly empty. The two products below lay their vectors along the other side.
constexpr Size MAX_NARROW = LANES / 4, MAX_NARROW_DEPTH = 512;

INLINE bool is_narrow(Size depth, Size columns) { return columns <= MAX_NARROW && depth <= MAX_NARROW_DEPTH; }

// result[rows, columns] = left · right + bias
inline void multiply_narrow(const float* left, const float* right, const float* bias, float* result, Shape shape) {
  const Size depth = shape.depth, columns = shape.columns;
  alignas(64) float column[MAX_NARROW_DEPTH];
  for (Size own = 0; own < columns; own++) {
    for (Size term = 0; term < depth; term++) column[term] = right[term * columns + own];
    for (Size row = 0; row < shape.rows; row++) {
      Floats sums = {};
      each_vector(
          depth, [&](Size at, Size count) { sums += load(left + row * depth + at, count) * load(column + at, count); });
      result[row * columns + own] = bias[own] + sum(sums);
    }
  }
}

// result[depth, columns] = leftᵀ · right, for left[rows, depth] and right[rows, columns]
inline void multiply_transposed_narrow(const float* left, const Matrix& right, float* result, Shape shape) {
  const Size depth = shape.depth, columns = shape.columns;
  alignas(64) float turned[MAX_NARROW * MAX_NARROW_DEPTH];
  multiply_alone(right.transposed(), {left, depth}, {turned, depth}, {columns, shape.rows, depth});
  for (Size own = 0; own < columns; own++) {
    for (Size term = 0; term < depth; term++) result[term * columns + own] = turned[own * depth + term];
  }
}
