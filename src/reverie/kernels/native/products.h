// Matrix products. The order of a sum is fixed, and a row's result does not depend on the other rows.
#pragma once

#include "vectors.h"

// A tile of the result stays in registers. x86 has 16 of them before AVX-512; the others have 32.
constexpr int TILE_ROWS = 6;
#if LANES == 16 || defined(__aarch64__)
constexpr int TILE_VECTORS = 4;
#else
constexpr int TILE_VECTORS = 2;
#endif
constexpr int LONE_ROW_VECTORS = 8;
constexpr Size MAX_DEPTH = 256;  // terms summed at a time, so that a panel stays in the first cache

constexpr float ZERO = 0, ONE = 1;

// A view. One of its strides is 1, or 0 to repeat a row or a column.
struct Matrix {
  const float* data;
  Size row_stride, column_stride = 1;

  Matrix transposed() const { return {data, column_stride, row_stride}; }
  Matrix from(Size row, Size column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  float at(Size row, Size column) const { return *from(row, column).data; }
};

// result = start + left · right, for a few whole vectors of columns, or for less than one.
struct Strip {
  Matrix left, right, start;
  float* result;
  Size result_stride, rows, depth, columns;
  bool relu;
};

template <int ROWS, int VECTORS, bool IS_WHOLE>
INLINE void multiply_tile(const Strip& strip, Size first_row) {
  const Size count = IS_WHOLE ? LANES : strip.columns;
  Floats sums[ROWS][VECTORS];
  const float* start = strip.start.from(first_row, 0).data;
  auto begin = [&](auto value) {
    UNROLLED for (int row = 0; row < ROWS; row++) {
      UNROLLED for (int own = 0; own < VECTORS; own++)
        sums[row][own] = value(start + row * strip.start.row_stride, own);
    }
  };
  if (!strip.start.column_stride) begin([&](const float* row, int) { return all(*row); });
  else if (!strip.start.row_stride) begin([&](const float*, int own) { return load(start + own * LANES, count); });
  else begin([&](const float* row, int own) { return load(row + own * LANES, count); });

  const Matrix left = strip.left.from(first_row, 0), right = strip.right;
  // Unrolled, this loop would need more registers than there are.
  _Pragma("GCC unroll 1") for (Size term = 0; term < strip.depth; term++) {
    Floats others[VECTORS];
    UNROLLED for (int own = 0; own < VECTORS; own++) others[own] = load(right.from(term, 0).data + own * LANES);
    UNROLLED for (int row = 0; row < ROWS; row++) {
      UNROLLED for (int own = 0; own < VECTORS; own++) sums[row][own] += left.at(row, term) * others[own];
    }
  }

  const Floats floor = all(strip.relu ? 0 : -INFINITE);
  float* result = strip.result + first_row * strip.result_stride;
  UNROLLED for (int row = 0; row < ROWS; row++, result += strip.result_stride) {
    UNROLLED for (int own = 0; own < VECTORS; own++)
      store(result + own * LANES, at_least(sums[row][own], floor), count);
  }
}

template <int VECTORS, bool IS_WHOLE>
__attribute__((flatten, noinline)) void multiply_rows(const Strip strip) {
  Size row = 0;
  if constexpr (VECTORS <= TILE_VECTORS) {
    // With fewer than eight sums, each waits for its last term. So no two rows are left over if that can be helped.
    for (; row + TILE_ROWS <= strip.rows && row + TILE_ROWS + 2 != strip.rows; row += TILE_ROWS)
      multiply_tile<TILE_ROWS, VECTORS, IS_WHOLE>(strip, row);
    for (; row + 4 <= strip.rows; row += 4) multiply_tile<4, VECTORS, IS_WHOLE>(strip, row);
  }
  for (; row < strip.rows; row++) multiply_tile<1, VECTORS, IS_WHOLE>(strip, row);
}

// Chooses the code that was compiled for the strip's width.
template <int VECTORS = LONE_ROW_VECTORS>
INLINE void multiply_strip(const Strip& strip) {
  if (strip.columns == VECTORS * LANES) return multiply_rows<VECTORS, true>(strip);
  if constexpr (VECTORS > 1) multiply_strip<VECTORS - 1>(strip);
  else multiply_rows<1, false>(strip);
}

INLINE void transpose_block(const float* from, Size from_stride, float* to, Size to_stride) {
  FourFloats rows[4], pairs[4];
  UNROLLED for (int row = 0; row < 4; row++) __builtin_memcpy(&rows[row], from + row * from_stride, sizeof *rows);
  UNROLLED for (int half = 0; half < 2; half++) {
    pairs[2 * half] = __builtin_shufflevector(rows[half], rows[half + 2], 0, 4, 1, 5);
    pairs[2 * half + 1] = __builtin_shufflevector(rows[half], rows[half + 2], 2, 6, 3, 7);
  }
  UNROLLED for (int half = 0; half < 2; half++) {
    rows[2 * half] = __builtin_shufflevector(pairs[half], pairs[half + 2], 0, 4, 1, 5);
    rows[2 * half + 1] = __builtin_shufflevector(pairs[half], pairs[half + 2], 2, 6, 3, 7);
  }
  UNROLLED for (int row = 0; row < 4; row++) __builtin_memcpy(to + row * to_stride, &rows[row], sizeof *rows);
}

// A copy whose rows are adjacent, and padded with zeros to whole vectors.
inline Matrix packed(Matrix source, Size rows, Size columns, float* panel) {
  Size stride = padded(columns);
  if (source.column_stride == 1) {
    for (Size row = 0; row < rows; row++) {
      const float* from = source.from(row, 0).data;
      each_vector(columns, [&](Size at, Size count) { store(panel + row * stride + at, load(from + at, count)); });
    }
    return {panel, stride};
  }
  for (Size row = 0; columns < stride && row < rows; row++) store(panel + (row + 1) * stride - LANES, Floats{});
  Size block_rows = rows / 4 * 4, block_columns = columns / 4 * 4;
  for (Size column = 0; column < block_columns; column += 4) {
    for (Size row = 0; row < block_rows; row += 4)
      transpose_block(source.from(row, column).data, source.column_stride, panel + row * stride + column, stride);
  }
  for (Size column = 0; column < columns; column++) {
    for (Size row = column < block_columns ? block_rows : 0; row < rows; row++)
      panel[row * stride + column] = source.at(row, column);
  }
  return {panel, stride};
}

// For so few columns that they would leave a vector mostly empty, and at most MAX_DEPTH terms. The vectors run along
// the terms instead.
inline void multiply_narrow(const float* left, const float* right, float* result, Size rows, Size depth, Size columns,
                            const float* bias) {
  alignas(64) float column[MAX_DEPTH];
  for (Size own = 0; own < columns; own++) {
    for (Size term = 0; term < depth; term++) column[term] = right[term * columns + own];
    for (Size row = 0; row < rows; row++) {
      Floats sums = {};
      each_vector(depth, [&](Size at, Size count) {
        sums += load(left + row * depth + at, count) * load(column + at, count);
      });
      result[row * columns + own] = bias[own] + sum(sums);
    }
  }
}

// result[rows, columns] = start + left[rows, depth] · right[depth, columns], and then the ReLU if asked.
inline void multiply(Matrix left, Matrix right, float* result, Size rows, Size depth, Size columns,
                     Matrix start = {&ZERO, 0, 0}, bool relu = false) {
  alignas(64) float panel[MAX_DEPTH * TILE_VECTORS * LANES];
  Size widest = rows < 4 && right.column_stride == 1 ? LONE_ROW_VECTORS : TILE_VECTORS;
  for (Size column = 0, width; column < columns; column += width) {
    width = LANES * smaller(smaller(vectors_for(columns - column), columns / LANES), widest);
    if (!width) width = columns;
    column = smaller(column, columns - width);  // the last strip overlaps the one before, so as to be whole
    for (Size term = 0; term < depth; term += MAX_DEPTH) {
      Size terms = smaller(depth - term, MAX_DEPTH);
      Matrix own = right.from(term, column);
      // Many rows that are far apart evict each other from the cache, which matters if they are read again and again.
      bool is_scattered = own.row_stride > 128 && terms > 32 && rows > 2 * TILE_ROWS;
      if (own.column_stride != 1 || width % LANES || is_scattered) own = packed(own, terms, width, panel);
      Matrix before = term ? Matrix{result + column, columns} : start.from(0, column);
      multiply_strip({left.from(0, term), own, before, result + column, columns, rows, terms, width,
                      relu && term + terms == depth});
    }
  }
}
