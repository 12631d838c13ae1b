// The fp32 CPU kernels behind operators.py, which has the plain twin of each.
//
// kernels.py compiles this file for the processor that it runs on. Arrays are contiguous unless strides are
// given. Threads share out whole rows or chunks, so a result does not depend on how many there are.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

using Int = int64_t;
using In = const float *__restrict;
using Out = float *__restrict;

#if defined(__AVX512F__)
constexpr Int LANES = 16, TILE_VECTORS = 4;
#elif defined(__AVX__)
constexpr Int LANES = 8, TILE_VECTORS = 2;
#elif defined(__aarch64__)
constexpr Int LANES = 4, TILE_VECTORS = 4;
#else
constexpr Int LANES = 4, TILE_VECTORS = 2;
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define PRAGMA(text) _Pragma(#text)
#define IN_PARALLEL PRAGMA(omp parallel for schedule(static))
#define EACH(i, count) PRAGMA(omp simd) for (Int i = 0; i < (count); i++)
#define SUMMING(sum, i, count) PRAGMA(omp simd reduction(+ : sum)) for (Int i = 0; i < (count); i++)
#define UNROLLED PRAGMA(GCC unroll 8)

static inline Int parts_of(Int count, Int size) { return (count + size - 1) / size; }

// e^x to fp32's precision, as 2^n times a polynomial. Unlike std::exp, compilers vectorise it.
static inline float exponential(float x) {
  x = x < -87.f ? -87.f : x > 88.f ? 88.f : x;
  const float ROUNDER = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  float shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER, power;
  float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, of which the first is exact
  uint32_t bits;
  std::memcpy(&bits, &shifted, 4);
  bits = (bits + 127) << 23;
  std::memcpy(&power, &bits, 4);
  float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  return power * (1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * tail))));
}

// ---- Matrix products

struct Matrix {
  const float *at;
  Int row, column;  // strides
  Matrix from(Int i, Int j) const { return {at + i * row + j * column, row, column}; }
  Matrix transposed() const { return {at, column, row}; }
};

// Where a product goes: out = alpha * product + beta * addend. The addend may be null, or `out` itself.
struct Result {
  float *out;
  Int row;
  const float *addend = nullptr;
  float alpha = 1, beta = 1;
  Result from(Int i, Int j) const {
    return {out + i * row + j, row, addend ? addend + i * row + j : nullptr, alpha, beta};
  }
};

// A tile's sums stay in registers, and a panel of the right matrix in the nearest cache.
constexpr Int TILE_ROWS = 6, PANEL_COLUMNS = TILE_VECTORS * LANES, PANEL_DEPTH = 128;

template <Int VECTORS>
static void multiply_panel(Int rows, Int columns, Int depth, Matrix left, Matrix right, Result result) {
  for (Int top = 0; top < rows; top += TILE_ROWS) {
    Vector sums[TILE_ROWS][VECTORS] = {};
    const float *lines[TILE_ROWS];  // past the last row, that row is repeated and never stored
    UNROLLED for (Int i = 0; i < TILE_ROWS; i++) lines[i] = left.from(std::min(top + i, rows - 1), 0).at;
    for (Int k = 0; k < depth; k++) {
      const Vector *factors = (const Vector *)(right.at + k * right.row);
      UNROLLED for (Int i = 0; i < TILE_ROWS; i++)
        UNROLLED for (Int j = 0; j < VECTORS; j++) sums[i][j] += lines[i][k * left.column] * factors[j];
    }
    UNROLLED for (Int i = 0; i < TILE_ROWS; i++) {
      if (top + i >= rows) break;
      Result line = result.from(top + i, 0);
      UNROLLED for (Int j = 0; j < VECTORS; j++) {
        Vector sum = line.alpha * sums[i][j];
        if (j < VECTORS - 1 || columns == VECTORS * LANES) {
          ((Vector *)line.out)[j] = line.addend ? sum + line.beta * ((const Vector *)line.addend)[j] : sum;
          continue;
        }
        float part[LANES];
        std::memcpy(part, &sum, sizeof sum);
        for (Int c = j * LANES; c < columns; c++)
          line.out[c] = part[c - j * LANES] + (line.addend ? line.beta * line.addend[c] : 0);
      }
    }
  }
}

// `matrix` copied into `panel`, as contiguous rows that are padded with zeros to `width`.
static Matrix packed(Matrix matrix, Int rows, Int columns, Int width, Out panel) {
  if (columns < width) std::fill_n(panel, rows * width, 0.f);
  for (Int i = 0; i < rows; i++)
    if (matrix.column == 1)
      EACH(j, columns) panel[i * width + j] = matrix.at[i * matrix.row + j];
    else
      UNROLLED for (Int j = 0; j < columns; j++) panel[i * width + j] = *matrix.from(i, j).at;
  return {panel, width, 1};
}

static void multiply(Int rows, Int columns, Int depth, Matrix left, Matrix right, Result result) {
  static const decltype(&multiply_panel<1>) BY_VECTORS[] = {multiply_panel<1>, multiply_panel<2>,
                                                            multiply_panel<3>, multiply_panel<4>};
  alignas(64) float panel[PANEL_DEPTH * PANEL_COLUMNS];
  for (Int j = 0; j < columns; j += PANEL_COLUMNS) {
    Int wide = std::min(PANEL_COLUMNS, columns - j), vectors = parts_of(wide, LANES);
    Result part = result.from(0, j);
    for (Int k = 0; k == 0 || k < depth; k += PANEL_DEPTH) {
      Int deep = std::min(PANEL_DEPTH, depth - k);
      Matrix factors = right.from(k, j);
      if (right.column != 1 || wide % LANES || right.row > PANEL_COLUMNS)
        factors = packed(factors, deep, wide, vectors * LANES, panel);
      BY_VECTORS[vectors - 1](rows, wide, deep, left.from(0, k), factors, part);
      part.addend = part.out, part.beta = 1;
    }
  }
}

// out (count, rows, columns) = alpha * left @ right + beta * addend, with the strides of both factors.
extern "C" void matmul(Int count, Int rows, Int columns, Int depth, In left, Int left_batch, Int left_row,
                       Int left_column, In right, Int right_batch, Int right_row, Int right_column,
                       const float *addend, float alpha, float beta, float *out) {
  const Int MOST_ROWS = 768, down = parts_of(rows, MOST_ROWS), across = parts_of(columns, PANEL_COLUMNS);
  IN_PARALLEL for (Int block = 0; block < count * down * across; block++) {
    Int n = block / (down * across), i = block / across % down * MOST_ROWS, j = block % across * PANEL_COLUMNS;
    multiply(std::min(MOST_ROWS, rows - i), std::min(PANEL_COLUMNS, columns - j), depth,
             Matrix{left + n * left_batch, left_row, left_column}.from(i, 0),
             Matrix{right + n * right_batch, right_row, right_column}.from(0, j),
             Result{out, columns, addend, alpha, beta}.from(n * rows + i, j));
  }
}

// ---- Causal attention. Arrays are (tokens, heads, size), and a sample begins wherever the position is 0.

// Under e^-60 a weight adds nothing, and its products would be subnormal numbers, which are slow.
static inline float softmax_weight(float gap) {
  float weight = exponential(gap < -60 ? -60 : gap);
  return gap < -60 ? 0 : weight;
}

// Queries go in blocks. Scores are kept as (keys, QUERIES), so that a softmax works on whole vectors.
constexpr Int QUERIES = 32, STRIP = 16;

struct Block {
  Int sample, first;  // offsets into the arrays, of the head's first key and of the block's first query
  Int keys, queries, size, row;
  float *panel;
  Int columns() const { return parts_of(queries, STRIP) * STRIP; }
  float scale() const { return 1 / std::sqrt((float)size); }
  Matrix of_keys(In array) const { return {array + sample, row, 1}; }
  Matrix of_queries(In array) const { return {array + first, row, 1}; }

  void dot_products(In by_key, In by_query, float alpha, float *out) const {
    Matrix right = packed(of_queries(by_query).transposed(), size, queries, columns(), panel);
    multiply(keys, columns(), size, of_keys(by_key), right, {out, QUERIES, nullptr, alpha});
  }

  void probabilities(In query, In key, float *scores) const {
    dot_products(key, query, scale(), scores);
    for (Int strip = 0; strip < queries; strip += STRIP) {
      float most[STRIP], sum[STRIP];
      EACH(q, STRIP) most[q] = -INFINITY, sum[q] = 0;
      for (Int k = 0; k < keys; k++) {
        float *line = scores + k * QUERIES + strip;
        int too_early = k - (keys - queries) - strip;  // so many queries come before this key
        EACH(q, STRIP) {
          line[q] = (int)q < too_early ? -INFINITY : line[q];
          most[q] = line[q] > most[q] ? line[q] : most[q];
        }
      }
      for (Int k = 0; k < keys; k++) {
        float *line = scores + k * QUERIES + strip;
        EACH(q, STRIP) sum[q] += line[q] = softmax_weight(line[q] - most[q]);
      }
      EACH(q, STRIP) sum[q] = 1 / sum[q];
      for (Int k = 0; k < keys; k++) EACH(q, STRIP) scores[k * QUERIES + strip + q] *= sum[q];
    }
  }
};

// Calls `work(block, scores, spare)`, with room for the block's scores twice.
template <typename Work>
static void for_each_block(Int tokens, Int heads, Int size, const Int *positions, Work work) {
  std::vector<Int> starts;
  for (Int token = 0; token <= tokens; token++)
    if (token == 0 || token == tokens || positions[token] == 0) starts.push_back(token);
  IN_PARALLEL for (Int job = 0; job < ((Int)starts.size() - 1) * heads; job++) {
    Int start = starts[job / heads], length = starts[job / heads + 1] - start, row = heads * size;
    static thread_local std::vector<float> room;
    room.resize(std::max((Int)room.size(), (size + 2 * length + 1) * QUERIES));
    float *panel = room.data() + -(uintptr_t)room.data() % 64 / 4, *scores = panel + size * QUERIES;
    for (Int done = 0; done < length; done += QUERIES) {
      Int queries = std::min(QUERIES, length - done), sample = start * row + job % heads * size;
      work(Block{sample, sample + done * row, done + queries, queries, size, row, panel}, scores,
           scores + length * QUERIES);
    }
  }
}

extern "C" void attend(Int tokens, Int heads, Int size, const Int *positions, In query, In key, In value,
                       float *out) {
  for_each_block(tokens, heads, size, positions, [=](Block b, float *weights, float *) {
    b.probabilities(query, key, weights);
    multiply(b.queries, size, b.keys, {weights, 1, QUERIES}, b.of_keys(value), {out + b.first, b.row});
  });
}

// The probabilities are computed again, since keeping them would take memory by the square of the length.
// `of_key` and `of_value` must hold zeros.
extern "C" void attend_backward(Int tokens, Int heads, Int size, const Int *positions, In query, In key,
                                In value, In outer, float *of_query, float *of_key, float *of_value) {
  for_each_block(tokens, heads, size, positions, [=](Block b, float *weights, float *of_scores) {
    b.probabilities(query, key, weights);
    b.dot_products(value, outer, b.scale(), of_scores);
    for (Int strip = 0; strip < b.queries; strip += STRIP) {
      float mean[STRIP] = {};
      for (Int k = strip; k < b.keys * QUERIES; k += QUERIES)
        EACH(q, STRIP) mean[q] += weights[k + q] * of_scores[k + q];
      for (Int k = strip; k < b.keys * QUERIES; k += QUERIES)
        EACH(q, STRIP) of_scores[k + q] = weights[k + q] * (of_scores[k + q] - mean[q]);
    }
    auto adding_to = [&](float *array) { return Result{array + b.sample, b.row, array + b.sample}; };
    multiply(b.keys, size, b.queries, {weights, QUERIES, 1}, b.of_queries(outer), adding_to(of_value));
    multiply(b.keys, size, b.queries, {of_scores, QUERIES, 1}, b.of_queries(query), adding_to(of_key));
    multiply(b.queries, size, b.keys, {of_scores, 1, QUERIES}, b.of_keys(key), {of_query + b.first, b.row});
  });
}

static inline float dot(Int size, In left, In right) {
  Vector sums = {};
  Int i = 0;
  for (; i + LANES <= size; i += LANES) sums += *(const Vector *)(left + i) * *(const Vector *)(right + i);
  float sum = 0;
  SUMMING(sum, lane, LANES) sum += sums[lane];
  for (; i < size; i++) sum += left[i] * right[i];
  return sum;
}

// One new token in each row. `keys` and `values` are (rows, heads, capacity, size), and get the new ones.
extern "C" void attend_cached(Int rows, Int heads, Int capacity, Int size, const Int *positions, In query, In key,
                              In value, float *keys, float *values, float *out) {
  IN_PARALLEL for (Int head = 0; head < rows * heads; head++) {
    const Int span = positions[head / heads] + 1, at = head * size;
    float *own_keys = keys + at * capacity, *own_values = values + at * capacity;
    std::copy_n(key + at, size, own_keys + (span - 1) * size);
    std::copy_n(value + at, size, own_values + (span - 1) * size);
    static thread_local std::vector<float> room;
    room.resize(std::max((Int)room.size(), span));
    float *weights = room.data(), most = -INFINITY, sum = 0, scale = 1 / std::sqrt((float)size);
    for (Int k = 0; k < span; k++) most = std::max(most, weights[k] = dot(size, query + at, own_keys + k * size));
    SUMMING(sum, k, span) sum += weights[k] = softmax_weight(scale * (weights[k] - most));
    Int i = 0;
    for (; i + LANES <= size; i += LANES) {
      Vector even = {}, odd = {};  // two sums, so that neither waits for the other
      auto term = [&](Int k) { return weights[k] * *(const Vector *)(own_values + k * size + i); };
      for (Int k = span % 2; k < span; k += 2) even += term(k), odd += term(k + 1);
      *(Vector *)(out + at + i) = (span % 2 ? even + odd + term(0) : even + odd) / sum;
    }
    for (; i < size; i++) {
      float total = 0;
      for (Int k = 0; k < span; k++) total += weights[k] * own_values[k * size + i];
      out[at + i] = total / sum;
    }
  }
}

// ---- Operators on single tokens

// Calls `work(token, sums)`, which adds to a weight's gradient. Each chunk of tokens has sums of its own.
template <typename Work>
static void sum_over_tokens(Int tokens, Int count, Out total, Work work) {
  const Int CHUNK = 256, chunks = parts_of(tokens, CHUNK);
  std::vector<float> sums(chunks * count);
  IN_PARALLEL for (Int chunk = 0; chunk < chunks; chunk++)
    for (Int token = chunk * CHUNK; token < std::min(tokens, (chunk + 1) * CHUNK); token++)
      work(token, sums.data() + chunk * count);
  std::fill_n(total, count, 0.f);
  for (Int chunk = 0; chunk < chunks; chunk++) EACH(i, count) total[i] += sums[chunk * count + i];
}

static inline float inverse_rms(Int size, In x, float epsilon) {
  float squares = 0;
  SUMMING(squares, i, size) squares += x[i] * x[i];
  return 1 / std::sqrt(squares / size + epsilon);
}

// `gradient` may be `outer` itself.
static inline void norm_backward(Int size, In x, In weight, float scale, const float *outer, float *gradient,
                                 Out of_weight) {
  float along = 0;
  SUMMING(along, i, size) along += outer[i] * weight[i] * x[i];
  along *= scale * scale / size;
  EACH(i, size) {
    of_weight[i] += outer[i] * x[i] * scale;
    gradient[i] = scale * (outer[i] * weight[i] - x[i] * along);
  }
}

extern "C" void rms_norm(Int tokens, Int width, float epsilon, In hidden, In weight, Out scales, Out out) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    float scale = scales[t] = inverse_rms(width, hidden + t * width, epsilon);
    EACH(i, width) out[t * width + i] = hidden[t * width + i] * scale * weight[i];
  }
}

extern "C" void rms_norm_backward(Int tokens, Int width, In hidden, In weight, In scales, In outer,
                                  Out of_hidden, Out of_weight) {
  sum_over_tokens(tokens, width, of_weight, [=](Int t, float *sums) {
    norm_backward(width, hidden + t * width, weight, scales[t], outer + t * width, of_hidden + t * width, sums);
  });
}

// `parents` has the token before each one. If it is null, that is the previous one in the row.
extern "C" void convolve(Int tokens, Int width, Int reach, const Int *positions, const Int *parents, In hidden,
                         In taps, Out out) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    EACH(i, width) out[t * width + i] = hidden[t * width + i] * (1 + taps[i]);
    for (Int back = 1, from = t; back < reach && back <= positions[t]; back++) {
      from = parents ? parents[from] : from - 1;
      EACH(i, width) out[t * width + i] += hidden[from * width + i] * taps[back * width + i];
    }
  }
}

// One new token in each row. `earlier` is (rows, capacity, width), and gets the new ones.
extern "C" void convolve_cached(Int rows, Int capacity, Int width, Int reach, const Int *positions, In hidden,
                                In taps, float *earlier, Out out) {
  IN_PARALLEL for (Int t = 0; t < rows; t++) {
    float *newest = earlier + (t * capacity + positions[t]) * width;
    EACH(i, width) out[t * width + i] = (newest[i] = hidden[t * width + i]) * (1 + taps[i]);
    for (Int back = 1; back < reach && back <= positions[t]; back++)
      EACH(i, width) out[t * width + i] += newest[i - back * width] * taps[back * width + i];
  }
}

// One thread does it all, since each token adds to earlier ones.
extern "C" void convolve_backward(Int tokens, Int width, Int reach, const Int *positions, const Int *parents,
                                  In hidden, In taps, In outer, Out of_hidden, Out of_taps) {
  std::fill_n(of_taps, reach * width, 0.f);
  for (Int t = 0; t < tokens; t++) {
    EACH(i, width) of_hidden[t * width + i] = outer[t * width + i];
    for (Int back = 0, from = t; back < reach && back <= positions[t]; back++) {
      EACH(i, width) {
        of_hidden[from * width + i] += outer[t * width + i] * taps[back * width + i];
        of_taps[back * width + i] += outer[t * width + i] * hidden[from * width + i];
      }
      from = parents ? parents[from] : from - 1;
    }
  }
}

// `projected` is (tokens, 3, heads, size), and `cos` and `sin` are (tokens, size). The norms may be null.
extern "C" void split_heads(Int tokens, Int heads, Int size, float epsilon, In projected, In query_norm,
                            In key_norm, In cos, In sin, Out scales, Out query, Out key, Out value) {
  const Int width = heads * size, half = size / 2;
  const std::vector<float> ones(size, 1);
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    In c = cos + t * size, s = sin + t * size + half;
    for (Int h = 0; h < 2 * heads; h++) {
      In x = projected + 3 * t * width + h * size;
      In weight = !query_norm ? ones.data() : h < heads ? query_norm : key_norm;
      Out y = (h < heads ? query + h * size : key + (h - heads) * size) + t * width;
      float scale = scales[2 * t * heads + h] = query_norm ? inverse_rms(size, x, epsilon) : 1;
      EACH(i, half) {
        float first = x[i] * scale * weight[i], second = x[half + i] * scale * weight[half + i];
        y[i] = first * c[i] - second * s[i];
        y[half + i] = second * c[i] + first * s[i];
      }
    }
    EACH(i, width) value[t * width + i] = projected[(3 * t + 2) * width + i];
  }
}

// `of_norms` is (2, size).
extern "C" void split_heads_backward(Int tokens, Int heads, Int size, In projected, In query_norm, In key_norm,
                                     In cos, In sin, In scales, In of_query, In of_key, In of_value,
                                     float *of_projected, Out of_norms) {
  const Int width = heads * size, half = size / 2;
  sum_over_tokens(tokens, 2 * size, of_norms, [=](Int t, float *sums) {
    In c = cos + t * size, s = sin + t * size + half;
    for (Int h = 0; h < 2 * heads; h++) {
      In outer = (h < heads ? of_query + h * size : of_key + (h - heads) * size) + t * width;
      float *gradient = of_projected + 3 * t * width + h * size;
      EACH(i, half) {
        gradient[i] = outer[i] * c[i] + outer[half + i] * s[i];
        gradient[half + i] = outer[half + i] * c[i] - outer[i] * s[i];
      }
      if (query_norm)
        norm_backward(size, projected + 3 * t * width + h * size, h < heads ? query_norm : key_norm,
                      scales[2 * t * heads + h], gradient, gradient, sums + (h >= heads) * size);
    }
    EACH(i, width) of_projected[(3 * t + 2) * width + i] = of_value[t * width + i];
  });
}

// `gate_up` is (tokens, 2, width).
extern "C" void swiglu(Int tokens, Int width, In gate_up, Out out) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    In gate = gate_up + 2 * t * width, up = gate + width;
    EACH(i, width) out[t * width + i] = gate[i] / (1 + exponential(-gate[i])) * up[i];
  }
}

extern "C" void swiglu_backward(Int tokens, Int width, In gate_up, In outer, Out gradient) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    In gate = gate_up + 2 * t * width, up = gate + width;
    EACH(i, width) {
      float sigmoid = 1 / (1 + exponential(-gate[i])), scaled = outer[t * width + i] * sigmoid;
      gradient[2 * t * width + i] = scaled * up[i] * (1 + gate[i] * (1 - sigmoid));
      gradient[(2 * t + 1) * width + i] = scaled * gate[i];
    }
  }
}

// ---- The optimiser

extern "C" void adamw_update(Int count, Out weight, In gradient, Out mean, Out square, float first_share,
                             float second_share, float epsilon, float rate, float debias, float kept) {
  PRAGMA(omp parallel for simd if (parallel : count > 65536)) for (Int i = 0; i < count; i++) {
    mean[i] += first_share * (gradient[i] - mean[i]);
    square[i] += second_share * (gradient[i] * gradient[i] - square[i]);
    weight[i] = weight[i] * kept - rate * mean[i] / (std::sqrt(square[i] / debias) + epsilon);
  }
}
