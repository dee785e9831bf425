// The operands of a product: views of arrays, and copies in the layout that it reads fastest.
#pragma once

#include "vectors.h"

// A view. One of its strides is 1, or 0 to repeat a row or a column.
struct Matrix {
  const float* data;
  Size row_stride, column_stride = 1;

  const float* row(Size number) const { return data + number * row_stride; }
  Size offset(Size column) const { return column * column_stride; }
  Matrix from(Size first_row, Size column) const { return {row(first_row) + offset(column), row_stride, column_stride}; }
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

// Interleaving the first half of the rows with the second, once for each bit of a lane's number, transposes them.
template <int LEFT = LANES>
INLINE void transpose(Floats (&rows)[LANES]) {
  Floats mixed[LANES];
  repeat<LANES>([&](int row) INLINED {
    Floats first = rows[row / 2], second = rows[row / 2 + LANES / 2], own = {};
    repeat<LANES>([&](int lane) INLINED { own[lane] = (lane % 2 ? second : first)[row % 2 * LANES / 2 + lane / 2]; });
    mixed[row] = own;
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
  for (Size column = 0; column < columns; column += LANES) {
    each_vector(rows, [=](Size row, Size count) {
      Floats block[LANES];
      repeat<LANES>([&](int own) INLINED {
        block[own] = column + own < columns ? load(source.from(row, column + own).data, count) : Floats{};
      });
      transpose(block);
      repeat<LANES>([&](int own) INLINED {
        if (own < count) store(panel + (row + own) * stride + column, block[own]);
      });
    });
  }
  return {panel, stride};
}
