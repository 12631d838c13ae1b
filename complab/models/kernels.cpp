// The fp32 CPU kernels behind fused.py and the optimisers. Each has a twin in plain torch.
//
// kernels.py compiles this file for the processor that it runs on. Arrays are contiguous unless strides are
// given. Threads share out whole rows or chunks, so a result does not depend on how many there are.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>
#ifdef _OPENMP
#include <omp.h>
#else
static int omp_get_max_threads() { return 1; }
#endif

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
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

#define PRAGMA(text) _Pragma(#text)
#define IN_PARALLEL PRAGMA(omp parallel for schedule(static))
#define EACH(i, count) PRAGMA(omp simd) for (Int i = 0; i < (count); i++)
#define SUMMING(sum, i, count) PRAGMA(omp simd reduction(+ : sum)) for (Int i = 0; i < (count); i++)
#define UNROLLED PRAGMA(GCC unroll 8)

static inline Int parts_of(Int count, Int size) { return (count + size - 1) / size; }

// Scratch memory that starts on a cache line. It is kept from call to call, so each thread needs its own.
struct Scratch {
  std::vector<float> floats;
  float *of(Int count) {
    floats.resize(std::max<Int>(floats.size(), count + 16));
    return floats.data() + -(uintptr_t)floats.data() % 64 / 4;
  }
};

// The sum of the products of some arrays' elements.
template <typename... Arrays>
static inline float dot(Int size, const Arrays *...arrays) {
  Vector sums = {};
  Int i = 0;
  for (; i + LANES <= size; i += LANES) sums += (... * *(const Vector *)(arrays + i));
  Four four = *(const Four *)&sums;  // a compiler would add up the lanes one after another
  UNROLLED for (Int j = 1; j < LANES / 4; j++) four += ((const Four *)&sums)[j];
  float sum = (four[0] + four[2]) + (four[1] + four[3]);
  for (; i < size; i++) sum += (... * arrays[i]);
  return sum;
}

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

// A tile's sums stay in registers, a panel of the right matrix in the nearest cache, and a slab of panels in the next.
constexpr Int TILE_ROWS = 6, PANEL_COLUMNS = TILE_VECTORS * LANES, PANEL_DEPTH = 128;
constexpr Int SLAB_COLUMNS = 256, BAND_ROWS = 8 * TILE_ROWS;
constexpr Int NEAREST_CACHE = 8192;  // in floats. A panel whose rows spread further evicts itself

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
  static thread_local Scratch scratch;
  for (Int start = 0; start < columns; start += SLAB_COLUMNS)
    for (Int k = 0; k == 0 || k < depth; k += PANEL_DEPTH) {
      Int deep = std::min(PANEL_DEPTH, depth - k), end = std::min(start + SLAB_COLUMNS, columns);
      Matrix panels[SLAB_COLUMNS / PANEL_COLUMNS];
      for (Int i = 0; i < rows; i += BAND_ROWS)
        for (Int j = start; j < end; j += PANEL_COLUMNS) {
          Int wide = std::min(PANEL_COLUMNS, end - j), vectors = parts_of(wide, LANES);
          Matrix &panel = panels[(j - start) / PANEL_COLUMNS];
          if (i == 0) {
            panel = right.from(k, j);
            if (right.column != 1 || wide % LANES || right.row * deep > NEAREST_CACHE)
              panel = packed(panel, deep, wide, vectors * LANES,
                             scratch.of(PANEL_DEPTH * SLAB_COLUMNS) + (j - start) * deep);
          }
          Result part = result.from(i, j);
          if (k) part.addend = part.out, part.beta = 1;
          BY_VECTORS[vectors - 1](std::min(BAND_ROWS, rows - i), wide, deep, left.from(i, k), panel, part);
        }
    }
}

// Each thread takes a share of the rows, or of the columns if those are more.
static void multiply_in_parallel(Int rows, Int columns, Int depth, Matrix left, Matrix right, Result result) {
  const Int threads = omp_get_max_threads(), across = columns > rows ? threads : 1;
  const Int high = parts_of(rows, threads / across), wide = parts_of(columns, across * LANES) * LANES;
  IN_PARALLEL for (Int share = 0; share < threads; share++) {
    Int i = share / across * high, j = share % across * wide;
    multiply(std::min(high, rows - i), std::min(wide, columns - j), depth, left.from(i, 0), right.from(0, j),
             result.from(i, j));
  }
}

// `weight` is (outputs, inputs).
extern "C" void linear(Int tokens, Int outputs, Int inputs, In x, In weight, float *out) {
  multiply_in_parallel(tokens, outputs, inputs, {x, inputs, 1}, {weight, 1, inputs}, {out, outputs});
}

extern "C" void linear_backward(Int tokens, Int outputs, Int inputs, In x, In weight, In grad_output, float *grad_x,
                                float *grad_weight) {
  multiply_in_parallel(tokens, inputs, outputs, {grad_output, outputs, 1}, {weight, inputs, 1}, {grad_x, inputs});
  multiply_in_parallel(outputs, inputs, tokens, {grad_output, 1, outputs}, {x, inputs, 1}, {grad_weight, inputs});
}

// ---- Causal attention. Arrays are (tokens, heads, size), and a sample begins wherever the position is 0.

// Under e^-60 a weight adds nothing, and its products would be subnormal numbers, which are slow.
static inline float softmax_weight(float gap) {
  float weight = exponential(gap < -60 ? -60 : gap);
  return gap < -60 ? 0 : weight;
}

// Queries go in blocks. Scores are kept as (keys, QUERIES), so that a softmax works on whole vectors.
constexpr Int QUERIES = std::max<Int>(16, 2 * LANES);

struct Block {
  Matrix key, value;  // one head's, from the start of the sample
  Int sample, first;  // offsets into the arrays, of that head's first key and of the block's first query
  Int keys, queries, size, row;
  bool is_last;
  float *panel;
  float scale() const { return 1 / std::sqrt((float)size); }
  Matrix of_queries(In array) const { return {array + first, row, 1}; }

  void dot_products(Matrix by_key, In by_query, float alpha, float *out) const {
    Matrix right = packed(of_queries(by_query).transposed(), size, queries, QUERIES, panel);
    multiply(keys, QUERIES, size, by_key, right, {out, QUERIES, nullptr, alpha});
  }

  void probabilities(In query, float *scores) const {
    dot_products(key, query, scale(), scores);
    float most[QUERIES], sum[QUERIES];
    EACH(q, QUERIES) most[q] = -INFINITY, sum[q] = 0;
    for (Int k = 0; k < keys; k++) {
      float *line = scores + k * QUERIES;
      int too_early = k - (keys - queries);  // so many queries come before this key
      EACH(q, QUERIES) {
        line[q] = (int)q < too_early ? -INFINITY : line[q];
        most[q] = line[q] > most[q] ? line[q] : most[q];
      }
    }
    for (Int k = 0; k < keys * QUERIES; k += QUERIES)
      EACH(q, QUERIES) sum[q] += scores[k + q] = softmax_weight(scores[k + q] - most[q]);
    EACH(q, QUERIES) sum[q] = 1 / sum[q];
    for (Int k = 0; k < keys * QUERIES; k += QUERIES) EACH(q, QUERIES) scores[k + q] *= sum[q];
  }
};

// Calls `work(block, scores, grad_scores)`, with scratch memory for both. A sample's blocks come last first.
// Unless `needed` is null, the queries before a sample's first needed token get no block, and zeros in `by_query`.
template <typename Work>
static void for_each_block(Int tokens, Int heads, Int size, const Int *positions, const bool *needed, In key,
                           In value, float *by_query, Work work) {
  std::vector<Int> starts;
  for (Int token = 0; token <= tokens; token++)
    if (token == 0 || token == tokens || positions[token] == 0) starts.push_back(token);
  IN_PARALLEL for (Int job = 0; job < ((Int)starts.size() - 1) * heads; job++) {
    Int start = starts[job / heads], length = starts[job / heads + 1] - start, row = heads * size;
    Int sample = start * row + job % heads * size, from = 0;
    for (; needed && from < length - 1 && !needed[start + from]; from++)
      EACH(i, size) by_query[sample + from * row + i] = 0;
    static thread_local Scratch scratch;
    float *panel = scratch.of((size + 2 * length) * QUERIES + 2 * length * size), *scores = panel + size * QUERIES;
    float *grad_scores = scores + length * QUERIES, *copies = grad_scores + length * QUERIES;
    Matrix keys = packed({key + sample, row, 1}, length, size, size, copies);
    Matrix values = packed({value + sample, row, 1}, length, size, size, copies + length * size);
    for (Int end = length; end > from; end -= QUERIES) {
      Int queries = std::min(QUERIES, end - from), first = sample + (end - queries) * row;
      work(Block{keys, values, sample, first, end, queries, size, row, end == length, panel}, scores, grad_scores);
    }
  }
}

extern "C" void attend(Int tokens, Int heads, Int size, const Int *positions, const bool *needed, In query, In key,
                       In value, float *out) {
  for_each_block(tokens, heads, size, positions, needed, key, value, out, [=](Block b, float *weights, float *) {
    b.probabilities(query, weights);
    multiply(b.queries, size, b.keys, {weights, 1, QUERIES}, b.value, {out + b.first, b.row});
  });
}

// The probabilities are computed again, since keeping them would take memory by the square of the length.
extern "C" void attend_backward(Int tokens, Int heads, Int size, const Int *positions, const bool *needed, In query,
                                In key, In value, In grad_output, float *grad_query, float *grad_key,
                                float *grad_value) {
  auto work = [=](Block b, float *weights, float *grad_scores) {
    b.probabilities(query, weights);
    b.dot_products(b.value, grad_output, b.scale(), grad_scores);
    float mean[QUERIES] = {};
    for (Int k = 0; k < b.keys * QUERIES; k += QUERIES)
      EACH(q, QUERIES) mean[q] += weights[k + q] * grad_scores[k + q];
    for (Int k = 0; k < b.keys * QUERIES; k += QUERIES)
      EACH(q, QUERIES) grad_scores[k + q] = weights[k + q] * (grad_scores[k + q] - mean[q]);
    // The last block sees every key, so it starts the sums that the others add to.
    auto into = [&](float *sums) { return Result{sums + b.sample, b.row, b.is_last ? nullptr : sums + b.sample}; };
    multiply(b.keys, size, b.queries, {weights, QUERIES, 1}, b.of_queries(grad_output), into(grad_value));
    multiply(b.keys, size, b.queries, {grad_scores, QUERIES, 1}, b.of_queries(query), into(grad_key));
    multiply(b.queries, size, b.keys, {grad_scores, 1, QUERIES}, b.key, {grad_query + b.first, b.row});
  };
  for_each_block(tokens, heads, size, positions, needed, key, value, grad_query, work);
}

// One new token in each row. `keys` and `values` are (rows, heads, capacity, size), and get the new ones.
extern "C" void attend_cached(Int rows, Int heads, Int capacity, Int size, const Int *positions, In query, In key,
                              In value, float *keys, float *values, float *out) {
  IN_PARALLEL for (Int head = 0; head < rows * heads; head++) {
    const Int span = positions[head / heads] + 1, at = head * size;
    float *own_keys = keys + at * capacity, *own_values = values + at * capacity;
    std::copy_n(key + at, size, own_keys + (span - 1) * size);
    std::copy_n(value + at, size, own_values + (span - 1) * size);
    static thread_local Scratch scratch;
    float *weights = scratch.of(span), most = -INFINITY, sum = 0, scale = 1 / std::sqrt((float)size);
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
static void sum_over_tokens(Int tokens, Int count, Out gradient, Work work) {
  const Int CHUNK = 256, chunks = parts_of(tokens, CHUNK);
  std::vector<float> sums(chunks * count);
  IN_PARALLEL for (Int chunk = 0; chunk < chunks; chunk++)
    for (Int token = chunk * CHUNK; token < std::min(tokens, (chunk + 1) * CHUNK); token++)
      work(token, sums.data() + chunk * count);
  std::fill_n(gradient, count, 0.f);
  for (Int chunk = 0; chunk < chunks; chunk++) EACH(i, count) gradient[i] += sums[chunk * count + i];
}

static inline float inverse_rms(Int size, In x, float epsilon) {
  return 1 / std::sqrt(dot(size, x, x) / size + epsilon);
}

// `grad_x` may be `grad_output` itself. Never inlined, so that both callers round alike.
__attribute__((noinline)) static void norm_backward(Int size, In x, In weight, float scale, const float *grad_output,
                                                    float *grad_x, Out grad_weight) {
  float along = dot(size, grad_output, weight, x) * scale * scale / size;
  EACH(i, size) {
    grad_weight[i] += grad_output[i] * x[i] * scale;
    grad_x[i] = scale * (grad_output[i] * weight[i] - x[i] * along);
  }
}

extern "C" void rms_norm(Int tokens, Int width, float epsilon, In hidden, In weight, Out scales, Out out) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    float scale = scales[t] = inverse_rms(width, hidden + t * width, epsilon);
    EACH(i, width) out[t * width + i] = hidden[t * width + i] * scale * weight[i];
  }
}

// A token has `heads` rows. They are summed in the order of split_heads_backward, which gives the same bits.
extern "C" void rms_norm_backward(Int tokens, Int heads, Int width, In hidden, In weight, In scales, In grad_output,
                                  Out grad_hidden, Out grad_weight) {
  sum_over_tokens(tokens, width, grad_weight, [=](Int t, float *sums) {
    for (Int row = t * heads; row < (t + 1) * heads; row++)
      norm_backward(width, hidden + row * width, weight, scales[row], grad_output + row * width,
                    grad_hidden + row * width, sums);
  });
}

// `parents` has the token before each one. If it is null, that is the previous one in the row.
extern "C" void convolve(Int tokens, Int width, Int reach, const Int *positions, const Int *parents, In hidden,
                         In taps, Out out) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    EACH(i, width) out[t * width + i] = hidden[t * width + i] * (1 + taps[i]);
    for (Int back = 1, from = t; back < reach && back <= std::min(positions[t], t); back++) {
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
                                  In hidden, In taps, In grad_output, Out grad_hidden, Out grad_taps) {
  std::fill_n(grad_taps, reach * width, 0.f);
  for (Int t = 0; t < tokens; t++) {
    EACH(i, width) grad_hidden[t * width + i] = grad_output[t * width + i];
    for (Int back = 0, from = t; back < reach && back <= std::min(positions[t], t); back++) {
      EACH(i, width) {
        grad_hidden[from * width + i] += grad_output[t * width + i] * taps[back * width + i];
        grad_taps[back * width + i] += grad_output[t * width + i] * hidden[from * width + i];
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
    In c = cos + t * size, s = sin + t * size;
    for (Int h = 0; h < 2 * heads; h++) {
      In x = projected + 3 * t * width + h * size;
      In weight = !query_norm ? ones.data() : h < heads ? query_norm : key_norm;
      Out y = (h < heads ? query + h * size : key + (h - heads) * size) + t * width;
      float scale = scales[2 * t * heads + h] = query_norm ? inverse_rms(size, x, epsilon) : 1;
      EACH(i, half) {
        float first = x[i] * scale * weight[i], second = x[half + i] * scale * weight[half + i];
        y[i] = first * c[i] + second * s[i];
        y[half + i] = second * c[half + i] + first * s[half + i];
      }
    }
    EACH(i, width) value[t * width + i] = projected[(3 * t + 2) * width + i];
  }
}

// `grad_norms` is (2, size).
extern "C" void split_heads_backward(Int tokens, Int heads, Int size, In projected, In query_norm, In key_norm,
                                     In cos, In sin, In scales, In grad_query, In grad_key, In grad_value,
                                     float *grad_projected, Out grad_norms) {
  const Int width = heads * size, half = size / 2;
  sum_over_tokens(tokens, 2 * size, grad_norms, [=](Int t, float *sums) {
    In c = cos + t * size, s = sin + t * size;
    for (Int h = 0; h < 2 * heads; h++) {
      In grad_output = (h < heads ? grad_query + h * size : grad_key + (h - heads) * size) + t * width;
      float *gradient = grad_projected + 3 * t * width + h * size;
      EACH(i, half) {
        gradient[i] = grad_output[i] * c[i] + grad_output[half + i] * s[half + i];
        gradient[half + i] = grad_output[half + i] * c[half + i] + grad_output[i] * s[i];
      }
      if (query_norm)
        norm_backward(size, projected + 3 * t * width + h * size, h < heads ? query_norm : key_norm,
                      scales[2 * t * heads + h], gradient, gradient, sums + (h >= heads) * size);
    }
    EACH(i, width) grad_projected[(3 * t + 2) * width + i] = grad_value[t * width + i];
  });
}

// `gate_up` is (tokens, 2, width).
extern "C" void swiglu(Int tokens, Int width, In gate_up, Out out) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    In gate = gate_up + 2 * t * width, up = gate + width;
    EACH(i, width) out[t * width + i] = gate[i] / (1 + exponential(-gate[i])) * up[i];
  }
}

extern "C" void swiglu_backward(Int tokens, Int width, In gate_up, In grad_output, Out gradient) {
  IN_PARALLEL for (Int t = 0; t < tokens; t++) {
    In gate = gate_up + 2 * t * width, up = gate + width;
    EACH(i, width) {
      float sigmoid = 1 / (1 + exponential(-gate[i])), scaled = grad_output[t * width + i] * sigmoid;
      gradient[2 * t * width + i] = scaled * up[i] * (1 + gate[i] * (1 - sigmoid));
      gradient[(2 * t + 1) * width + i] = scaled * gate[i];
    }
  }
}

// ---- The optimisers. A list of arrays comes with the size of each.

// Scales the gradients down to a joint norm of at most `max_norm`. `norm` gets their norm before that.
extern "C" void clip(Int count, const Int *sizes, float *const *gradients, float max_norm, Out norm) {
  const Int CHUNK = 4096;  // fp32 sums of more would lose digits
  std::vector<double> squares(count);
  IN_PARALLEL for (Int n = 0; n < count; n++)
    for (Int i = 0; i < sizes[n]; i += CHUNK)
      squares[n] += dot(std::min(CHUNK, sizes[n] - i), gradients[n] + i, gradients[n] + i);
  *norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.));
  const float scale = max_norm / (*norm + 1e-6f);
  if (scale >= 1) return;
  IN_PARALLEL for (Int n = 0; n < count; n++) EACH(i, sizes[n]) gradients[n][i] *= scale;
}

extern "C" void adamw_update(Int count, const Int *sizes, float *const *weights, float *const *gradients,
                             float *const *exp_avgs, float *const *exp_avg_sqs, float one_minus_beta1,
                             float one_minus_beta2, float epsilon, float rate, float bias_correction,
                             float decay_factor) {
  PRAGMA(omp parallel for schedule(dynamic)) for (Int n = 0; n < count; n++) {
    Out weight = weights[n], gradient = gradients[n], exp_avg = exp_avgs[n], exp_avg_sq = exp_avg_sqs[n];
    EACH(i, sizes[n]) {
      exp_avg[i] += one_minus_beta1 * (gradient[i] - exp_avg[i]);
      exp_avg_sq[i] += one_minus_beta2 * (gradient[i] * gradient[i] - exp_avg_sq[i]);
      float denominator = std::sqrt(exp_avg_sq[i] / bias_correction) + epsilon;
      weight[i] = weight[i] * decay_factor - rate * exp_avg[i] / denominator;
    }
  }
}

// For a product that is known to be symmetric: the part under the diagonal is computed, and mirrored.
static void multiply_symmetric(Int size, Int depth, Matrix left, Matrix right, Result result) {
  for (Int j = 0; j < size; j += PANEL_COLUMNS)
    multiply(size - j, std::min(PANEL_COLUMNS, size - j), depth, left.from(j, 0), right.from(0, j), result.from(j, j));
  for (Int i = 0; i < size; i++)
    UNROLLED for (Int j = (i / PANEL_COLUMNS + 1) * PANEL_COLUMNS; j < size; j++)
      result.out[i * size + j] = result.out[j * size + i];
}

// Each weight is a stack of (rows, columns) projections, and `momenta` has all of those in turn.
extern "C" void muon_update(Int count, const Int *sizes, float *const *weights, float *const *gradients, Int rows,
                            Int columns, float *momenta, float one_minus_momentum, Int steps, float a, float b, float c,
                            float rate, float decay_factor) {
  const Int area = rows * columns, high = std::max(rows, columns), wide = std::min(rows, columns);
  std::vector<std::pair<float *, float *>> projections;
  for (Int n = 0; n < count; n++)
    for (Int at = 0; at < sizes[n]; at += area) projections.push_back({weights[n] + at, gradients[n] + at});
  IN_PARALLEL for (size_t n = 0; n < projections.size(); n++) {
    static thread_local Scratch scratch;
    float *x = scratch.of(2 * area + 2 * wide * wide), *next = x + area;
    float *gram = next + area, *factor = gram + wide * wide;
    Out weight = projections[n].first, gradient = projections[n].second, momentum = momenta + n * area;
    EACH(i, area) {
      momentum[i] += one_minus_momentum * (gradient[i] - momentum[i]);
      x[i] = momentum[i] + one_minus_momentum * (gradient[i] - momentum[i]);
    }
    const float scale = 1 / std::max(std::sqrt(dot(area, x, x)), 1e-7f);
    EACH(i, area) x[i] *= scale;
    // The iteration works on an upright matrix, since none of its products then has to transpose a factor.
    if (rows < columns) packed({x, 1, columns}, columns, rows, rows, next), std::swap(x, next);
    for (Int step = 0; step < steps; step++, std::swap(x, next)) {
      multiply_symmetric(wide, high, {x, 1, wide}, {x, wide, 1}, {gram, wide});
      multiply_symmetric(wide, wide, {gram, wide, 1}, {gram, wide, 1}, {factor, wide, gram, c, b});
      multiply(high, wide, wide, {x, wide, 1}, {factor, wide, 1}, {next, wide, x, 1, a});
    }
    if (rows < columns) packed({x, 1, rows}, rows, columns, columns, next), std::swap(x, next);
    EACH(i, area) weight[i] = weight[i] * decay_factor - rate * x[i];
  }
}
