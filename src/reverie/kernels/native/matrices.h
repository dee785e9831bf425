// The operands of a product: views of arrays, and copies in the layout that it reads fastest.
#pragma once

#include "vectors.h"

// A view. One of its strides is 1, or 0 to repeat a row or a column.
struct Matrix {
  const float* data;
  Size row_stride, column_stride = 1;

  const float* row(Size number) const { return data + number * row_stride; }
  Size offset(Size column) const { return column * column_stride; }
  Matrix from(Size first_row, Size column) const {
    return {row(first_row) + offset(column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// A view whose rows and columns have their offsets in tables, as the patches of an image do.
struct Gathered {
  const float* data;
  const Size *rows, *columns;

  const float* row(Size number) const { return data + rows[number]; }
  Size offset(Size column) const { return columns[column]; }
  Gathered from(Size first_row, Size column) const { return {data, rows + first_row, columns + column}; }
  Gathered transposed() const { return {data, columns, rows}; }
};

// Lanes from FIRST on, of `a` and `b` in turn.
template <int FIRST, int... LANE>
INLINE Floats interleaved(Floats a, Floats b) {
  if constexpr (sizeof...(LANE) < LANES) return interleaved<FIRST, LANE..., sizeof...(LANE)>(a, b);
  else return __builtin_shufflevector(a, b, (FIRST + LANE / 2 + LANE % 2 * LANES)...);
}

// Interleaving the first half of the rows with the second, once for each bit of a lane's number, transposes them.
template <int LEFT = LANES>
INLINE void transpose(Floats (&rows)[LANES]) {
  Floats mixed[LANES];
  repeat<LANES / 2>([&](int row) INLINED {
    mixed[2 * row] = interleaved<0>(rows[row], rows[row + LANES / 2]);
    mixed[2 * row + 1] = interleaved<LANES / 2>(rows[row], rows[row + LANES / 2]);
  });
  repeat<LANES>([&](int row) INLINED { rows[row] = mixed[row]; });
  if constexpr (LEFT > 2) transpose<LEFT / 2>(rows);
}

// A copy whose rows are adjacent, and padded with zeros to whole vectors.
__attribute__((noinline)) inline Matrix packed(Matrix source, Size rows, Size columns, float* panel) {
  const Size stride = padded(columns);
  if (source.column_stride == 1) {
    for (Size row = 0; row < rows; row++) {
      const float* from = source.row(row);
      each_vector(columns, [=](Size at, Size count) { store(panel + row * stride + at, load(from + at, count)); });
    }
    return {panel, stride};
  }
  auto block = [=](Size row, Size height, Size column, Size width) INLINED {
    Floats vectors[LANES];
    const float* from = source.from(row, column).data;
    repeat<LANES>([&](int own)
                      INLINED { vectors[own] = own < width ? load(from + source.offset(own), height) : Floats{}; });
    transpose(vectors);
    repeat<LANES>([&](int own) INLINED {
      if (own < height) store(panel + (row + own) * stride + column, vectors[own]);
    });
  };
  for (Size column = 0; column < columns; column += LANES) {
    for (Size row = 0; row < rows; row += LANES) {
      if (row + LANES <= rows && column + LANES <= columns) block(row, LANES, column, LANES);
      else block(row, rows - row, column, columns - column);
    }
  }
  return {panel, stride};
}
