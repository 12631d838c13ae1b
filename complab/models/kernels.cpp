// The fp32 CPU kernels behind fused.py and the optimisers. Each has a twin in plain torch.
//
// kernels.py compiles this file for the processor's instruction set. Arrays are contiguous unless strides are
// given. Threads share out whole rows or chunks, so a result does not depend on how many there are.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>
#ifdef __AVX2__
#include <immintrin.h>
#endif
#ifdef _OPENMP
#include <omp.h>
static int free_threads() { return omp_in_parallel() ? 1 : omp_get_max_threads(); }
#else
static int free_threads() { return 1; }
#endif

using Int = int64_t;
using In = const float *__restrict;
using Out = float *__restrict;

#if defined(__AVX512F__)
constexpr Int LANES = 16, TILE_VECTORS = 4;
#elif defined(__AVX2__)
constexpr Int LANES = 8, TILE_VECTORS = 2;
#elif defined(__aarch64__)
constexpr Int LANES = 4, TILE_VECTORS = 4;
#else
constexpr Int LANES = 4, TILE_VECTORS = 2;
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Integers __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

#define PRAGMA(text) _Pragma(#text)
#define EACH(i, count) PRAGMA(omp simd) for (Int i = 0; i < (count); i++)
#define UNROLLED PRAGMA(GCC unroll 16)
#define INLINED __attribute__((always_inline))
#define NOT_INLINED __attribute__((noinline))  // so that it rounds alike for every caller

static inline Int parts_of(Int count, Int size) { return (count + size - 1) / size; }
static inline Int padded(Int count) { return parts_of(count, LANES) * LANES; }

template <typename Work>
static inline void in_parallel(Int count, Work work) {
  if (count > 1 && free_threads() > 1) {
    PRAGMA(omp parallel for schedule(static)) for (Int i = 0; i < count; i++) work(i);
  } else {  // even a team of one costs a system call
    for (Int i = 0; i < count; i++) work(i);
  }
}

static inline float *on_cache_line(float *memory) { return memory + -(uintptr_t)memory % 64 / 4; }

// Scratch memory that starts on a cache line. It is kept from call to call, so each thread needs its own.
struct Scratch {
  std::vector<float> floats;
  float *of(Int count) {
    if ((Int)floats.size() < count + 16) floats = std::vector<float>(count + 16);
    return on_cache_line(floats.data());
  }
};

// Deals out consecutive arrays. Without memory, it only adds up their sizes.
struct Arena {
  float *memory = nullptr;
  Int used = 0;
  float *take(Int count) {
    used += padded(count);
    return memory ? memory + used - padded(count) : nullptr;
  }
};

// ---- Vectors

// One vector's part of a row: `count` elements from `at`. The other lanes read as zero and are never written.
struct Lanes {
  Int at, count;
#if defined(__AVX512F__)
  INLINED Vector load(const float *from) const { return _mm512_maskz_loadu_ps((1 << count) - 1, from); }
  INLINED void store(float *to, Vector v) const { _mm512_mask_storeu_ps(to, (1 << count) - 1, v); }
#else
#if defined(__AVX2__)
  INLINED Vector load(const float *from) const {
    return _mm256_maskload_ps(from, (__m256i)(Integers{0, 1, 2, 3, 4, 5, 6, 7} < (int)count));
  }
#else
  INLINED Vector load(const float *from) const {
    return Vector{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0};
  }
#endif
  INLINED void store(float *to, Vector v) const {  // AVX2's masked store is slow on AMD's processors
    if (count >= 4) *(Four *)to = *(const Four *)&v;
    for (Int i = count / 4 * 4; i < count; i++) to[i] = v[i];
  }
#endif
  INLINED Vector of(const float *row) const { return count == LANES ? *(const Vector *)(row + at) : load(row + at); }
  INLINED void put(float *row, Vector v) const { count == LANES ? void(*(Vector *)(row + at) = v) : store(row + at, v); }
  INLINED void add(float *row, Vector v) const { put(row, of(row) + v); }
};

template <typename Work>
INLINED static inline void by_vectors(Int size, Work work) {
  Int at = 0;
  for (; at + LANES <= size; at += LANES) work(Lanes{at, LANES});
  if (at < size) work(Lanes{at, size - at});
}
#define ALONG(v, size, ...) by_vectors(size, [&](Lanes v) INLINED { __VA_ARGS__; })

INLINED static inline Vector all(float x) { return x - Vector{}; }

INLINED static inline float sum_of(Vector v) {
  Four four = *(const Four *)&v;  // a compiler would add up the lanes one after another
  UNROLLED for (Int j = 1; j < LANES / 4; j++) four += ((const Four *)&v)[j];
  return (four[0] + four[2]) + (four[1] + four[3]);
}

INLINED static inline float sum_of_squares(Int size, In x) {
  Vector sums = {};
  ALONG(v, size, sums += v.of(x) * v.of(x));
  return sum_of(sums);
}

// The first or the second halves of two vectors, interleaved.
template <int HALF, int... I>
INLINED static inline Vector zip(Vector a, Vector b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (HALF * LANES / 2 + I / 2 + I % 2 * LANES)...);
#else
  return __builtin_shuffle(a, b, Integers{(HALF * LANES / 2 + I / 2 + I % 2 * LANES)...});
#endif
}
constexpr auto EVERY_LANE = std::make_integer_sequence<int, LANES>();

// e^x to fp32's precision, as 2^n times a polynomial, for x from -87 to 88.
INLINED static inline Vector exponential(Vector x) {
  const float ROUNDER = 0x1.8p23f + 127;  // adding it leaves the nearest integer in the low bits, with its bias
  Vector shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
  Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, of which the first is exact
  Vector tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040)));
  return (Vector)((Integers)shifted << 23) * (1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * tail))));
}

INLINED static inline Vector sigmoid(Vector x) {
  return 1 / (1 + exponential(x < -87 ? all(87) : x > 87 ? all(-87) : -x));
}

// Under e^-60 a weight adds nothing, and its products would be subnormal numbers, which are slow.
INLINED static inline Vector softmax_weight(Vector gap) { return gap < -60 ? all(0) : exponential(gap); }

// ---- Matrix products

struct Matrix {
  const float *at;
  Int row, column;  // strides, of which one is 1
  Matrix from(Int i, Int j) const { return {at + i * row + j * column, row, column}; }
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
constexpr Int PANEL_COLUMNS = TILE_VECTORS * LANES, PANEL_DEPTH = 128, SLAB_COLUMNS = 256, BAND_ROWS = 48;
constexpr Int NEAREST_CACHE = 8192;  // in floats. A panel whose rows spread further evicts itself

template <Int VECTORS, Int ROWS = VECTORS < TILE_VECTORS ? 8 : 6>
static void multiply_tiles(Int rows, Int columns, Int depth, const Matrix &factor, const Matrix &panel,
                           const Result &target, Int top = 0) {
  const Matrix left = factor, right = panel;
  const Result result = target;
  for (; top + ROWS <= rows; top += ROWS) {
    Vector sums[ROWS][VECTORS] = {};
    const float *column = left.from(top, 0).at, *line = right.at;
    for (Int k = 0; k < depth; k++, column += left.column, line += right.row)
      UNROLLED for (Int i = 0; i < ROWS; i++)
        UNROLLED for (Int j = 0; j < VECTORS; j++) sums[i][j] += column[i * left.row] * ((const Vector *)line)[j];
    auto store = [&](Int last, bool adds) INLINED {
      UNROLLED for (Int i = 0; i < ROWS; i++)
        UNROLLED for (Int j = 0; j < VECTORS; j++) {
          Lanes v{(top + i) * result.row + j * LANES, j < VECTORS - 1 ? LANES : last};
          Vector sum = result.alpha * sums[i][j];
          v.put(result.out, adds ? sum + result.beta * v.of(result.addend) : sum);
        }
    };
    if (columns % LANES) store(columns % LANES, result.addend);
    else if (result.addend) store(LANES, true);
    else store(LANES, false);
  }
  if constexpr (ROWS > 1)
    if (top < rows) multiply_tiles<VECTORS, (ROWS + 1) / 2>(rows, columns, depth, factor, panel, target, top);
}

// A product whose right matrix has contiguous rows that can be read in whole vectors.
static inline void multiply_packed(Int rows, Int columns, Int depth, Matrix left, Matrix right, Result result) {
  for (Int j = 0; j < columns; j += PANEL_COLUMNS) {
    Int wide = std::min(PANEL_COLUMNS, columns - j), vectors = parts_of(wide, LANES);
    auto tiles = vectors == 1   ? multiply_tiles<1>
                 : vectors == 2 ? multiply_tiles<2>
                 : vectors == 3 ? multiply_tiles<std::min<Int>(3, TILE_VECTORS)>
                                : multiply_tiles<TILE_VECTORS>;
    tiles(rows, wide, depth, left, right.from(0, j), result.from(0, j), 0);
  }
}

// `out` (columns, rows) becomes the transpose of `matrix`, with each row padded by zeros to whole vectors.
static void transpose(Int rows, Int columns, const float *matrix, Int stride, float *out, Int out_stride) {
  for (Int top = 0; top < rows; top += LANES)
    by_vectors(columns, [&](Lanes v) INLINED {
      Vector lines[LANES], next[LANES];
      UNROLLED for (Int i = 0; i < LANES; i++) lines[i] = top + i < rows ? v.of(matrix + (top + i) * stride) : all(0);
      UNROLLED for (Int done = 1; done < LANES; done *= 2) {
        UNROLLED for (Int i = 0; i < LANES / 2; i++) {
          next[2 * i] = zip<0>(lines[i], lines[i + LANES / 2], EVERY_LANE);
          next[2 * i + 1] = zip<1>(lines[i], lines[i + LANES / 2], EVERY_LANE);
        }
        UNROLLED for (Int i = 0; i < LANES; i++) lines[i] = next[i];
      }
      UNROLLED for (Int i = 0; i < LANES; i++)
        if (i < v.count) *(Vector *)(out + (v.at + i) * out_stride + top) = lines[i];
    });
}

// `matrix` copied into `panel`, as contiguous rows that are padded with zeros to whole vectors.
static inline Matrix packed(Matrix matrix, Int rows, Int columns, Out panel) {
  const Int width = padded(columns);
  if (matrix.column != 1) transpose(columns, rows, matrix.at, matrix.column, panel, width);
  else
    for (Int i = 0; i < rows; i++) ALONG(v, columns, *(Vector *)(panel + i * width + v.at) = v.of(matrix.from(i, 0).at));
  return {panel, width, 1};
}

static void multiply(Int rows, Int columns, Int depth, Matrix left, Matrix right, Result result) {
  static thread_local Scratch scratch;
  for (Int start = 0; start < columns; start += SLAB_COLUMNS)
    for (Int k = 0; k == 0 || k < depth; k += PANEL_DEPTH) {
      Int deep = std::min(PANEL_DEPTH, depth - k), end = std::min(start + SLAB_COLUMNS, columns);
      Matrix panels[SLAB_COLUMNS / PANEL_COLUMNS];
      for (Int i = 0; i < rows; i += BAND_ROWS)
        for (Int j = start; j < end; j += PANEL_COLUMNS) {
          Int wide = std::min(PANEL_COLUMNS, end - j);
          Matrix &panel = panels[(j - start) / PANEL_COLUMNS];
          if (i == 0) {
            panel = right.from(k, j);
            if (right.column != 1 || wide % LANES || right.row * deep > NEAREST_CACHE)
              panel = packed(panel, deep, wide, scratch.of(PANEL_DEPTH * SLAB_COLUMNS) + (j - start) * deep);
          }
          Result part = result.from(i, j);
          if (k) part.addend = part.out, part.beta = 1;
          multiply_packed(std::min(BAND_ROWS, rows - i), wide, deep, left.from(i, k), panel, part);
        }
    }
}

// Each thread takes a share of the rows, or of the columns if those are more.
static void multiply_in_parallel(Int rows, Int columns, Int depth, Matrix left, Matrix right, Result result) {
  const Int threads = free_threads(), across = columns > rows ? threads : 1;
  const Int high = parts_of(rows, threads / across), wide = padded(parts_of(columns, across));
  in_parallel(threads, [&](Int share) {
    Int i = share / across * high, j = share % across * wide;
    multiply(std::min(high, rows - i), std::min(wide, columns - j), depth, left.from(i, 0), right.from(0, j),
             result.from(i, j));
  });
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

// ---- RMSNorm

INLINED static inline float inverse_rms(Int size, In x, float epsilon) {
  return 1 / std::sqrt(sum_of_squares(size, x) * (1.f / size) + epsilon);
}

static inline void normalise(Int size, float epsilon, In x, In weight, Out out) {
  const float scale = inverse_rms(size, x, epsilon);
  ALONG(v, size, v.put(out, v.of(x) * scale * v.of(weight)));
}

// Adds to both gradients.
static inline void normalise_backward(Int size, float epsilon, In x, In weight, In grad_output, Out grad_x,
                                      Out grad_weight) {
  Vector sums = {};
  ALONG(v, size, sums += v.of(grad_output) * v.of(weight) * v.of(x));
  const float scale = inverse_rms(size, x, epsilon), along = sum_of(sums) * scale * scale * (1.f / size);
  ALONG(v, size, v.add(grad_weight, v.of(grad_output) * v.of(x) * scale),
        v.add(grad_x, scale * (v.of(grad_output) * v.of(weight) - v.of(x) * along)));
}

extern "C" NOT_INLINED void rms_norm(Int tokens, Int width, float epsilon, In x, In weight, Out out) {
  in_parallel(tokens, [=](Int t) { normalise(width, epsilon, x + t * width, weight, out + t * width); });
}

extern "C" NOT_INLINED void rms_norm_backward(Int tokens, Int width, float epsilon, In x, In weight, In grad_output,
                                              Out grad_x, Out grad_weight) {
  std::fill_n(grad_x, tokens * width, 0.f), std::fill_n(grad_weight, width, 0.f);
  for (Int at = 0; at < tokens * width; at += width)
    normalise_backward(width, epsilon, x + at, weight, grad_output + at, grad_x + at, grad_weight);
}

// ---- LLaMA's block

// The weights, in the order of `kernels.BlockWeights`, and the caches. A block may lack taps and the heads' norms.
enum { ATTENTION_NORM, ATTENTION_TAPS, QKV, QUERY_NORM, KEY_NORM, OUT, MLP_NORM, MLP_TAPS, GATE_UP, DOWN, WEIGHTS };
enum { ATTENTION_INPUTS, KEYS, VALUES, MLP_INPUTS, CACHES };

// One call of a block, as `kernels.Block` packs it.
struct Call {
  double epsilon;
  Int tokens, kept, width, size, hidden, reach;  // `size` is a head's, and `reach` the number of taps
  Int capacity, length, is_step;                 // in decoding: the cache's positions, and the tokens of a row
  const Int *positions, *keep;
  const float *x, *cos, *sin, *attention_dropout, *mlp_dropout, *weights[WEIGHTS];
  float *caches[CACHES];  // each (rows, heads, capacity, size), or null

  Int size_of(int weight) const {
    const Int taps = reach * width, area = width * width, mlp = hidden * width;
    const Int sizes[] = {width, taps, 3 * area, size, size, area, width, taps, 2 * mlp, mlp};
    return weights[weight] ? sizes[weight] : 0;
  }
  float *cached(int cache, Int token, Int head, Int heads) const {
    return caches[cache] + ((token / length * heads + head) * capacity + positions[token]) * (width / heads);
  }
};

// Some rows of an array, with the row of each one's token, and of the token before it in its sample (or -1).
struct Rows {
  std::vector<Int> tokens, parents;
  std::vector<Int> picked;  // the rows that the next stage needs, in order
  Int count() const { return tokens.size(); }
};

// Whole samples, few enough for their activations to stay in the processor's cache.
//
// A token's parent is the latest token whose position is one less. That describes plain samples and trees alike.
// Attention's output is computed only for the tokens that reach a kept one through the MLP's convolution.
struct Chunk {
  Rows every, reached;
  std::vector<Int> depths, outputs;  // each token's number of ancestors; each kept token's row in the output
  Int deepest = 0, offset = 0;       // the offset is that of its activations
};

struct Activations {
  float *normed, *mixed, *projected, *attended, *stream, *mlp_normed, *mlp_mixed, *gate_up, *gated;
  Activations(const Call &c, const Chunk &chunk, Arena &arena) {
    const Int every = chunk.every.count() * c.width, reached = chunk.reached.count() * c.width;
    const Int kept = chunk.outputs.size();
    normed = arena.take(c.reach ? every : 0), mixed = arena.take(every), projected = arena.take(3 * every);
    attended = arena.take(reached), stream = arena.take(reached), mlp_normed = arena.take(c.reach ? reached : 0);
    mlp_mixed = arena.take(kept * c.width), gate_up = arena.take(2 * kept * c.hidden);
    gated = arena.take(kept * c.hidden);
  }
};

// The chunks of a call. `whole` adds up the sizes of their activations.
static std::vector<Chunk> chunks_of(const Call &c, Arena &whole) {
  std::vector<Int> order(c.kept), path, place(c.tokens);
  std::iota(order.begin(), order.end(), 0);
  if (c.keep && !std::is_sorted(c.keep, c.keep + c.kept))
    std::stable_sort(order.begin(), order.end(), [&](Int a, Int b) { return c.keep[a] < c.keep[b]; });
  auto kept_token = [&](Int i) { return c.keep ? c.keep[order[i]] : i; };
  const Int least = parts_of(c.tokens, std::max<Int>(1, c.tokens / (3 * c.width)));
  std::vector<Chunk> chunks;
  for (Int first = 0, end, next = 0; first < c.tokens; first = end) {
    for (end = std::min(first + least, c.tokens); end < c.tokens && !c.is_step && c.positions[end] > 0;) end++;
    Chunk &chunk = chunks.emplace_back();
    Rows &every = chunk.every, &reached = chunk.reached;
    for (auto *list : {&every.tokens, &every.parents, &every.picked, &reached.tokens, &reached.parents,
                       &reached.picked, &chunk.depths, &chunk.outputs})
      list->reserve(end - first);
    path.resize(end - first);
    for (Int row = 0, depth = -1; row < end - first; row++) {
      depth = c.is_step ? 0 : std::clamp<Int>(c.positions[first + row], 0, depth + 1);
      every.tokens.push_back(first + row), every.parents.push_back(depth ? path[depth - 1] : -1);
      chunk.depths.push_back(depth), path[depth] = row, place[row] = -1;
      chunk.deepest = std::max(chunk.deepest, depth);
    }
    for (; next < c.kept && kept_token(next) < end; next++) {
      chunk.outputs.push_back(order[next]), reached.picked.push_back(kept_token(next) - first);
      for (Int back = 0, row = kept_token(next) - first; row >= 0 && back < std::max<Int>(c.reach, 1); back++)
        place[row] = 0, row = every.parents[row];
    }
    for (Int row = 0; row < end - first; row++)
      if (Int parent = every.parents[row]; place[row] == 0) {
        place[row] = reached.count(), every.picked.push_back(row);
        reached.tokens.push_back(first + row), reached.parents.push_back(parent < 0 ? -1 : place[parent]);
      }
    for (Int &row : reached.picked) row = place[row];
    chunk.offset = whole.used;
    Activations(c, chunk, whole);
  }
  return chunks;
}

// A norm of `x` and then any convolution, for the `picked` rows or else for all.
static void mix(const Call &c, int norm, int cache, const Rows &rows, const std::vector<Int> *picked, In x,
                float *normed, float *out) {
  const Int width = c.width, reach = c.reach, count = picked ? picked->size() : rows.count();
  In weight = c.weights[norm], taps = c.weights[norm + 1];
  if (reach) rms_norm(rows.count(), width, c.epsilon, x, weight, normed);
  for (Int row = 0; c.caches[cache] && row < rows.count(); row++)
    std::copy_n(normed + row * width, width, c.cached(cache, rows.tokens[row], 0, 1));
  in_parallel(count, [&, width, reach](Int i) {
    const Int row = picked ? (*picked)[i] : i, *parents = rows.parents.data();
    if (!reach) return normalise(width, c.epsilon, x + row * width, weight, out + i * width);
    const float *cached = c.is_step ? c.cached(cache, rows.tokens[row], 0, 1) : nullptr;
    const Int known = cached ? std::min(reach, c.positions[rows.tokens[row]] + 1) : reach;
    by_vectors(width, [&](Lanes v) INLINED {
      Vector sum = v.of(normed + row * width) * (1 + v.of(taps));
      for (Int back = 1, from = row; back < known && (cached || (from = parents[from]) >= 0); back++)
        sum += v.of(cached ? cached - back * width : normed + from * width) * v.of(taps + back * width);
      v.put(out + i * width, sum);
    });
  });
}

// Adds to `grad_x`. `spare` has room for as many rows.
static void mix_backward(const Call &c, int norm, const Rows &rows, const std::vector<Int> *picked, In x, In normed,
                         In grad_output, Out grad_x, float *const *gradients, Out spare) {
  const Int width = c.width, reach = c.reach, count = picked ? picked->size() : rows.count();
  const Int *parents = rows.parents.data();
  In weight = c.weights[norm], taps = c.weights[norm + 1];
  Out grad_weight = gradients[norm], grad_taps = gradients[norm + 1];
  std::fill_n(grad_weight, width, 0.f), std::fill_n(grad_taps, reach * width, 0.f);
  std::fill_n(spare, reach ? rows.count() * width : 0, 0.f);
  for (Int i = 0; i < count; i++) {
    const Int row = picked ? (*picked)[i] : i;
    In grad = grad_output + i * width;
    if (!reach) normalise_backward(width, c.epsilon, x + row * width, weight, grad, grad_x + row * width, grad_weight);
    for (Int back = 0, from = row; back < reach && from >= 0; back++, from = parents[from])
      ALONG(v, width, v.add(spare + from * width, v.of(grad) * (v.of(taps + back * width) + float(back == 0))),
            v.add(grad_taps + back * width, v.of(grad) * v.of(normed + from * width)));
  }
  for (Int at = 0; reach && at < rows.count() * width; at += width)
    normalise_backward(width, c.epsilon, x + at, weight, spare + at, grad_x + at, grad_weight);
}

// Queries go in blocks. Scores are kept as (keys, QUERIES), so that a softmax works on whole vectors.
constexpr Int QUERIES = 16;

// One head's attention within a chunk. Its keys and values are a stack, which holds the ancestors of a token.
// The backward pass computes the weights again, since keeping them would take memory by the square of the length.
struct Head {
  const Call &c;
  const Chunk &chunk;
  const Int number, size, half, line, width, first;  // a line is a head's row in whole vectors
  const float *projected, scale;
  float *keys, *values, *queries, *panel, *weights, *grad_keys, *grad_values, *grad_scores, *grads, *grad_norms;

  Head(const Call &c, const Chunk &chunk, Int number, const float *projected)
      : c(c), chunk(chunk), number(number), size(c.size), half(size / 2), line(padded(size)), width(c.width),
        first(chunk.every.tokens[0]), projected(projected + number * size), scale(1 / std::sqrt((float)size)) {
    static thread_local Scratch scratch;
    const Int stack = chunk.deepest + 1, scores = std::max(stack * QUERIES, padded(c.capacity));
    Arena arena{scratch.of((4 * stack + 3 * QUERIES) * line + 2 * scores + 4 * padded(half))};
    for (float **array : {&keys, &values, &grad_keys, &grad_values}) *array = arena.take(stack * line);
    for (float **array : {&queries, &panel, &grads}) *array = arena.take(QUERIES * line);
    weights = arena.take(scores), grad_scores = arena.take(scores), grad_norms = arena.take(4 * padded(half));
  }

  // A token's query (part 0) or key (part 1), normalised and rotated.
  INLINED void rotate(Int row, int part, Out out) const {
    In x = projected + (3 * row + part) * width, norm = c.weights[QUERY_NORM + part];
    In cos = c.cos + (first + row) * size, sin = c.sin + (first + row) * size;
    const float factor = norm ? inverse_rms(size, x, c.epsilon) : 1;
    by_vectors(half, [&, half = half](Lanes v) INLINED {
      Vector a = v.of(x), b = v.of(x + half);
      if (norm) a *= factor * v.of(norm), b *= factor * v.of(norm + half);
      v.put(out, a * v.of(cos) + b * v.of(sin)), v.put(out + half, b * v.of(cos + half) + a * v.of(sin + half));
    });
  }

  // `grad_norms` sums each half of each norm's gradient in whole vectors.
  INLINED void rotate_backward(Int row, int part, In grad, Out grad_projected) const {
    const Int half = this->half;
    In x = projected + (3 * row + part) * width, norm = c.weights[QUERY_NORM + part];
    In cos = c.cos + (first + row) * size, sin = c.sin + (first + row) * size;
    Out out = grad_projected + (3 * row + part) * width, sums = grad_norms + 2 * part * padded(half);
    auto unrotated = [&](Lanes v, Int own, Int other) INLINED {
      return v.of(grad + own) * v.of(cos + own) + v.of(grad + other) * v.of(sin + other);
    };
    if (!norm) return ALONG(v, half, v.put(out, unrotated(v, 0, half)), v.put(out + half, unrotated(v, half, 0)));
    Vector terms = {};
    UNROLLED for (Int own : {Int(0), half})
      ALONG(v, half, terms += unrotated(v, own, half - own) * v.of(norm + own) * v.of(x + own));
    const float factor = inverse_rms(size, x, c.epsilon), along = sum_of(terms) * factor * factor * (1.f / size);
    UNROLLED for (Int own : {Int(0), half})
      by_vectors(half, [&](Lanes v) INLINED {
        Vector straight = unrotated(v, own, half - own);
        *(Vector *)(sums + padded(own) + v.at) += straight * v.of(x + own) * factor;
        v.put(out + own, factor * (straight * v.of(norm + own) - v.of(x + own) * along));
      });
  }

  // For each block of queries, fills `weights` and calls `work(first query, queries, keys)`. Queries count among
  // the reached tokens. `pushed` and `popped` get each token's row and depth, as it enters and leaves the stack.
  template <typename Pushed, typename Work, typename Popped>
  INLINED void walk(Pushed pushed, Work work, Popped popped) const {
    const Int *depths = chunk.depths.data(), *rows = chunk.every.picked.data();
    const Int tokens = chunk.every.count(), reached = chunk.reached.count();
    for (Int start = 0, end = 0, query = 0, last = 0; start < tokens; start = end) {
      do {
        rotate(end, 1, keys + depths[end] * line);
        packed({projected + (3 * end + 2) * width, 0, 1}, 1, size, values + depths[end] * line);
        pushed(end, depths[end]);
      } while (++end < tokens && depths[end] > depths[end - 1]);
      while (last < reached && rows[last] < end) last++;
      for (Int count; query < last; query += count) {
        count = (last - query - 1) % QUERIES + 1;  // the short block comes first, where the keys are few
        work(query, count, softmax(rows + query, count));
      }
      for (Int row = end - 1; row >= 0 && depths[row] >= (end < tokens ? depths[end] : 0);)
        popped(row, depths[row]), row = chunk.every.parents[row];
    }
  }

  // `out` (keys, QUERIES) gets the scaled dot products of a stack with a block's lines.
  void dot_products(Int span, const float *stack, Int count, const float *block, float *out) const {
    const Int wide = padded(count);
    transpose(count, size, block, line, panel, wide);
    multiply_packed(span, wide, size, {stack, line, 1}, {panel, wide, 1}, {out, QUERIES, nullptr, scale});
  }

  // The attention weights of the queries in `rows`. Returns the number of keys that the last one sees.
  Int softmax(const Int *rows, Int count) const {
    float seen[QUERIES] = {};
    for (Int q = 0; q < count; q++) rotate(rows[q], 0, queries + q * line), seen[q] = chunk.depths[rows[q]];
    const Int span = chunk.depths[rows[count - 1]] + 1;
    dot_products(span, keys, count, queries, weights);
    for (Int q = 0; q < count; q += LANES) {
      auto at = [column = weights + q](Int k) -> Vector & { return *(Vector *)(column + k * QUERIES); };
      Vector most = all(-INFINITY), sum = {}, ahead = *(const Vector *)(seen + q);
      for (Int k = 0; k < span; k++, ahead -= 1) {
        Vector score = at(k) = ahead < 0 ? all(-INFINITY) : at(k);
        most = score > most ? score : most;
      }
      for (Int k = 0; k < span; k++) sum += at(k) = softmax_weight(at(k) - most);
      sum = 1 / sum;
      for (Int k = 0; k < span; k++) at(k) *= sum;
    }
    return span;
  }

  void forward(float *attended) const {
    auto to_cache = [&](Int row, Int depth) {
      if (!c.capacity) return;
      std::copy_n(keys + depth * line, size, c.cached(KEYS, first + row, number, width / size));
      std::copy_n(values + depth * line, size, c.cached(VALUES, first + row, number, width / size));
    };
    auto work = [&](Int query, Int count, Int span) {
      float *out = attended + query * width + number * size;
      multiply_packed(count, size, span, {weights, 1, QUERIES}, {values, line, 1}, {out, width});
    };
    walk(to_cache, work, [](Int, Int) {});
  }

  // `norms` (2, size) gets this head's share of the gradients of the two norms.
  void backward(In grad_attended, float *grad_projected, Out norms) const {
    grad_projected += number * size;
    std::fill_n(grad_norms, 4 * padded(half), 0.f);
    auto pushed = [&](Int row, Int depth) INLINED {
      ALONG(v, size, *(Vector *)(grad_keys + depth * line + v.at) = *(Vector *)(grad_values + depth * line + v.at) = all(0),
            v.put(grad_projected + 3 * row * width, all(0)));
    };
    auto work = [&](Int query, Int count, Int span) {
      Matrix outer = packed({grad_attended + query * width + number * size, width, 1}, count, size, grads);
      dot_products(span, values, count, grads, grad_scores);
      for (Int q = 0; q < count; q += LANES) {
        Vector mean = {};
        Lanes v{q, LANES};
        for (Int k = 0; k < span * QUERIES; k += QUERIES) mean += v.of(weights + k) * v.of(grad_scores + k);
        for (Int k = 0; k < span * QUERIES; k += QUERIES)
          v.put(grad_scores + k, v.of(weights + k) * (v.of(grad_scores + k) - mean));
      }
      multiply_packed(span, line, count, {weights, QUERIES, 1}, outer, {grad_values, line, grad_values});
      multiply_packed(span, line, count, {grad_scores, QUERIES, 1}, {queries, line, 1}, {grad_keys, line, grad_keys});
      multiply_packed(count, line, span, {grad_scores, 1, QUERIES}, {keys, line, 1}, {grads, line});
      for (Int q = 0; q < count; q++) rotate_backward(chunk.every.picked[query + q], 0, grads + q * line, grad_projected);
    };
    auto popped = [&](Int row, Int depth) INLINED {
      rotate_backward(row, 1, grad_keys + depth * line, grad_projected);
      ALONG(v, size, v.put(grad_projected + (3 * row + 2) * width, v.of(grad_values + depth * line)));
    };
    walk(pushed, work, popped);
    for (Int n = 0; n < 4; n++) std::copy_n(grad_norms + n * padded(half), half, norms + n * half);
  }

  // Attention for the one new token of each row, which is added to the cache.
  void step(float *attended) const {
    for (Int row = 0; row < chunk.every.count(); row++) {
      const Int before = c.positions[first + row], span = before + 1, size = this->size;
      float *key = c.cached(KEYS, first + row, number, width / size);
      float *value = c.cached(VALUES, first + row, number, width / size);
      rotate(row, 0, queries), rotate(row, 1, key), std::copy_n(projected + (3 * row + 2) * width, size, value);
      key -= before * size, value -= before * size;
      Vector most = all(-INFINITY), sum = {};
      for (Int k = 0; k < span; k += LANES) {  // past the last key, that key is repeated
        Vector sums[LANES] = {};
        ALONG(v, size, UNROLLED for (Int i = 0; i < LANES; i++)
                           sums[i] += v.of(queries) * v.of(key + std::min(k + i, before) * size));
        UNROLLED for (Int n = LANES / 2; n; n /= 2)
          UNROLLED for (Int i = 0; i < n; i++)
            sums[i] = zip<0>(sums[i], sums[i + n], EVERY_LANE) + zip<1>(sums[i], sums[i + n], EVERY_LANE);
        *(Vector *)(weights + k) = sums[0], most = sums[0] > most ? sums[0] : most;
      }
      const float highest = *std::max_element((const float *)&most, (const float *)&most + LANES);
      std::fill(weights + span, weights + padded(span), -INFINITY);
      ALONG(v, padded(span), v.put(weights, softmax_weight(scale * (v.of(weights) - highest))), sum += v.of(weights));
      by_vectors(size, [&](Lanes v) INLINED {
        Vector sums[4] = {};  // several, so that none waits for another
        Int k = 0;
        for (; k + 4 <= span; k += 4)
          UNROLLED for (Int i = 0; i < 4; i++) sums[i] += weights[k + i] * v.of(value + (k + i) * size);
        for (; k < span; k++) sums[0] += weights[k] * v.of(value + k * size);
        v.put(attended + row * width + number * size, (sums[0] + sums[1] + sums[2] + sums[3]) / sum_of(sum));
      });
    }
  }
};

// Row `places[i]` of `out` gets the i-th picked row of `x`, plus row i of `change` after dropout.
static void add_to_stream(Int width, const Rows &rows, In x, const float *change, In dropout, const Int *places,
                          float *out) {
  in_parallel(rows.picked.size(), [=, &rows](Int i) {
    const Int row = rows.picked[i], mask = rows.tokens[row] * width;
    ALONG(v, width, Vector added = v.of(change + i * width);
          v.put(out + (places ? places[i] : i) * width,
                v.of(x + row * width) + (dropout ? added * v.of(dropout + mask) : added)));
  });
}

static void add_to_stream_backward(Int width, const Rows &rows, In grad_output, In dropout, const Int *places,
                                   Out grad_x, Out grad_change) {
  std::fill_n(grad_x, rows.count() * width, 0.f);
  for (Int i = 0; i < (Int)rows.picked.size(); i++) {
    const Int row = rows.picked[i], mask = rows.tokens[row] * width;
    ALONG(v, width, Vector grad = v.of(grad_output + (places ? places[i] : i) * width);
          v.add(grad_x + row * width, grad), v.put(grad_change + i * width, dropout ? grad * v.of(dropout + mask) : grad));
  }
}

// Threads take whole chunks of a narrow block, and share each operator of a wide one. `then` runs in order.
template <typename Work, typename Then>
static void for_each_chunk(const Call &c, const std::vector<Chunk> &chunks, Work work, Then then) {
  if (c.width <= 256 && chunks.size() > 1 && free_threads() > 1) {
    PRAGMA(omp parallel for ordered schedule(static, 1)) for (size_t n = 0; n < chunks.size(); n++) {
      work(chunks[n]);
      PRAGMA(omp ordered) then(chunks[n]);
    }
  } else {
    for (const Chunk &chunk : chunks) work(chunk), then(chunk);
  }
}

static thread_local Scratch temporaries, chunk_gradients;

static bool within(const Int *values, Int count, Int end) {
  return std::all_of(values, values + count, [=](Int value) { return 0 <= value && value < end; });
}

// The floats that `block` saves for `block_backward`. It is -1 if a kept place or a cached position is out of range.
extern "C" void block_memory(const Call *c, Int *floats) {
  Arena whole{nullptr, -1};
  if (within(c->keep, c->keep ? c->kept : 0, c->tokens) && within(c->positions, c->capacity ? c->tokens : 0, c->capacity))
    chunks_of(*c, whole = {});
  *floats = whole.used;
}

// `saved` is null if there will be no backward pass.
NOT_INLINED static void block(const Call &c, const std::vector<Chunk> &chunks, float *saved, float *out) {
  const Int width = c.width, hidden = c.hidden;
  auto work = [&](const Chunk &chunk) {
    const Int every = chunk.every.count(), reached = chunk.reached.count(), kept = chunk.outputs.size();
    Arena needed;
    needed.take(kept * width);
    if (!saved) Activations(c, chunk, needed);
    Arena scratch{temporaries.of(needed.used)}, own{saved ? saved + chunk.offset : nullptr};
    float *change = scratch.take(kept * width);
    const Activations a(c, chunk, saved ? own : scratch);
    In x = c.x + chunk.every.tokens[0] * width;
    mix(c, ATTENTION_NORM, ATTENTION_INPUTS, chunk.every, nullptr, x, a.normed, a.mixed);
    linear(every, 3 * width, width, a.mixed, c.weights[QKV], a.projected);
    in_parallel(width / c.size, [&](Int number) {
      Head head(c, chunk, number, a.projected);
      c.is_step ? head.step(a.attended) : head.forward(a.attended);
    });
    linear(reached, width, width, a.attended, c.weights[OUT], a.stream);
    add_to_stream(width, chunk.every, x, a.stream, c.attention_dropout, nullptr, a.stream);
    mix(c, MLP_NORM, MLP_INPUTS, chunk.reached, &chunk.reached.picked, a.stream, a.mlp_normed, a.mlp_mixed);
    linear(kept, 2 * hidden, width, a.mlp_mixed, c.weights[GATE_UP], a.gate_up);
    in_parallel(kept, [=](Int i) {
      In gate = a.gate_up + 2 * i * hidden, up = gate + hidden;
      ALONG(v, hidden, v.put(a.gated + i * hidden, v.of(gate) * sigmoid(v.of(gate)) * v.of(up)));
    });
    linear(kept, width, hidden, a.gated, c.weights[DOWN], change);
    add_to_stream(width, chunk.reached, a.stream, change, c.mlp_dropout, chunk.outputs.data(), out);
  };
  for_each_chunk(c, chunks, work, [](const Chunk &) {});
}

NOT_INLINED static void block_backward(const Call &c, const std::vector<Chunk> &chunks, float *saved, In grad_output,
                                       float *grad_x, float *const *totals) {
  const Int width = c.width, hidden = c.hidden, heads = width / c.size;
  Int parameters = 0;
  for (int n = 0; n < WEIGHTS; n++) parameters += padded(c.size_of(n));
  auto work = [&](const Chunk &chunk) {
    const Int every = chunk.every.count(), reached = chunk.reached.count(), kept = chunk.outputs.size();
    const Int first = chunk.every.tokens[0], most = padded(std::max(every, kept) * width);
    // The first chunk starts the weights' gradients, and the others are added to them.
    float *gradients[WEIGHTS];
    Arena spare{first ? chunk_gradients.of(parameters) : nullptr}, own{saved + chunk.offset};
    for (int n = 0; n < WEIGHTS; n++) gradients[n] = first ? spare.take(c.size_of(n)) : totals[n];
    const Activations a(c, chunk, own);
    const Int widest = std::max(3 * most, 3 * padded(kept * hidden));
    Arena scratch{temporaries.of(3 * most + widest + padded(2 * width))};
    float *grad_stream = scratch.take(most), *grad_change = scratch.take(most), *grad_inner = scratch.take(most);
    float *grad_wide = scratch.take(widest), *grad_gated = grad_wide + 2 * padded(kept * hidden);
    float *grad_norms = scratch.take(2 * width);

    add_to_stream_backward(width, chunk.reached, grad_output, c.mlp_dropout, chunk.outputs.data(), grad_stream,
                           grad_change);
    linear_backward(kept, width, hidden, a.gated, c.weights[DOWN], grad_change, grad_gated, gradients[DOWN]);
    in_parallel(kept, [=](Int i) {
      In gate = a.gate_up + 2 * i * hidden, up = gate + hidden;
      Out grad_gate = grad_wide + 2 * i * hidden, grad_up = grad_gate + hidden;
      ALONG(v, hidden, Vector open = sigmoid(v.of(gate)), scaled = v.of(grad_gated + i * hidden) * open;
            v.put(grad_gate, scaled * v.of(up) * (1 + v.of(gate) * (1 - open))), v.put(grad_up, scaled * v.of(gate)));
    });
    linear_backward(kept, 2 * hidden, width, a.mlp_mixed, c.weights[GATE_UP], grad_wide, grad_inner, gradients[GATE_UP]);
    mix_backward(c, MLP_NORM, chunk.reached, &chunk.reached.picked, a.stream, a.mlp_normed, grad_inner, grad_stream,
                 gradients, grad_change);

    add_to_stream_backward(width, chunk.every, grad_stream, c.attention_dropout, nullptr, grad_x + first * width,
                           grad_change);
    linear_backward(reached, width, width, a.attended, c.weights[OUT], grad_change, grad_inner, gradients[OUT]);
    in_parallel(heads, [&](Int number) {
      Head(c, chunk, number, a.projected).backward(grad_inner, grad_wide, grad_norms + 2 * number * c.size);
    });
    for (int part = 0; part < 2; part++)
      for (Int i = 0; i < c.size_of(QUERY_NORM + part); i++) {
        float &sum = gradients[QUERY_NORM + part][i] = 0;
        for (Int number = 0; number < heads; number++) sum += grad_norms[(2 * number + part) * c.size + i];
      }
    linear_backward(every, 3 * width, width, a.mixed, c.weights[QKV], grad_wide, grad_inner, gradients[QKV]);
    mix_backward(c, ATTENTION_NORM, chunk.every, nullptr, c.x + first * width, a.normed, grad_inner,
                 grad_x + first * width, gradients, grad_change);
  };
  auto add_up = [&](const Chunk &chunk) {
    if (!chunk.every.tokens[0]) return;
    Arena spare{chunk_gradients.of(parameters)};
    for (int n = 0; n < WEIGHTS; n++) {
      In part = spare.take(c.size_of(n));
      ALONG(v, c.size_of(n), v.add(totals[n], v.of(part)));
    }
  };
  for_each_chunk(c, chunks, work, add_up);
}

extern "C" void block(const Call *c, float *saved, float *out) {
  Arena whole;
  block(*c, chunks_of(*c, whole), saved, out);
}

extern "C" void block_backward(const Call *c, float *saved, In grad_output, float *grad_x, float *const *totals) {
  Arena whole;
  block_backward(*c, chunks_of(*c, whole), saved, grad_output, grad_x, totals);
}

// ---- The loss, and the whole model

// The rows' summed cross-entropy over `total`, and its gradient. Returns whether each label is a class.
extern "C" NOT_INLINED int cross_entropy(Int rows, Int classes, Int total, In logits, const Int *labels, Out loss,
                                         Out gradient) {
  if (!within(labels, rows, classes)) return false;
  double sum = 0;
  for (Int i = 0; i < rows; i++, logits += classes, gradient += classes) {
    float most = logits[0];
    PRAGMA(omp simd reduction(max : most)) for (Int j = 0; j < classes; j++) most = std::max(most, logits[j]);
    Vector sums = {};
    ALONG(v, classes, v.put(gradient, softmax_weight(v.of(logits) - most)), sums += v.of(gradient));
    const float scale = 1 / (sum_of(sums) * total);
    sum += std::log(sum_of(sums)) + (most - logits[labels[i]]);
    ALONG(v, classes, v.put(gradient, v.of(gradient) * scale));
    gradient[labels[i]] -= 1.f / total;
  }
  *loss = sum / total;
  return true;
}

// LLaMA's loss and gradients, by the kernels that autograd would call. Returns whether each index is in range.
//
// `calls` come with their sizes and weights. `ends` are the embedding, the last norm and the head. `gradients` are
// theirs, and then each block's. `dropout` is null, or has the embedding's factors and then two for each block.
extern "C" int llama_gradients(Int layers, Call *calls, Int vocabulary, float epsilon, const float *const *ends,
                               float *const *gradients, Int count, Int kept, Int total, const Int *tokens,
                               const Int *positions, const Int *keep, const Int *labels, In cos, In sin,
                               const float *const *dropout, Out loss) {
  if (!within(tokens, count, vocabulary) || !within(keep, kept, count)) return false;
  std::vector<std::unique_ptr<float[]>> memory;
  auto take = [&](Int floats) { return on_cache_line(memory.emplace_back(new float[floats + 16]).get()); };
  const Int width = calls->width, stream = std::max(count, kept) * width;
  std::vector<Chunk> chunks[2];  // of the other blocks, and of the last
  Arena sizes[2];
  std::vector<float *> saved;
  float *x = take(stream), *spare = take(stream);
  for (Int t = 0; t < count; t++) std::copy_n(ends[0] + tokens[t] * width, width, x + t * width);
  if (dropout) EACH(i, count * width) x[i] *= dropout[0][i];
  for (Int layer = 0; layer < layers; layer++) {
    Call &c = calls[layer];
    const bool last = layer == layers - 1;
    c.tokens = count, c.kept = last ? kept : count, c.positions = positions, c.keep = last ? keep : nullptr;
    c.x = x, c.cos = cos, c.sin = sin;
    if (dropout) c.attention_dropout = dropout[1 + 2 * layer], c.mlp_dropout = dropout[2 + 2 * layer];
    if (chunks[last].empty()) chunks[last] = chunks_of(c, sizes[last]);
    block(c, chunks[last], saved.emplace_back(take(sizes[last].used)), x = take(c.kept * width));
  }
  float *normed = take(kept * width), *logits = take(kept * vocabulary), *grad_logits = take(kept * vocabulary);
  float *grad = take(stream);
  rms_norm(kept, width, epsilon, x, ends[1], normed);
  linear(kept, vocabulary, width, normed, ends[2], logits);
  if (!cross_entropy(kept, vocabulary, total, logits, labels, loss, grad_logits)) return false;
  linear_backward(kept, vocabulary, width, normed, ends[2], grad_logits, spare, gradients[2]);
  rms_norm_backward(kept, width, epsilon, x, ends[1], spare, grad, gradients[1]);
  for (Int layer = layers; layer--; std::swap(grad, spare))
    block_backward(calls[layer], chunks[layer == layers - 1], saved[layer], grad, spare, gradients + 3 + layer * WEIGHTS);
  if (dropout) EACH(i, count * width) grad[i] *= dropout[0][i];
  std::fill_n(gradients[0], vocabulary * width, 0.f);
  for (Int t = 0; t < count; t++) ALONG(v, width, v.add(gradients[0] + tokens[t] * width, v.of(grad + t * width)));
  return true;
}

// ---- The optimisers. A list of arrays comes with the size of each.

// Scales the gradients down to a joint norm of at most `max_norm`. `norm` gets their norm before that.
extern "C" void clip(Int count, const Int *sizes, float *const *gradients, float max_norm, Out norm) {
  const Int CHUNK = 4096;  // fp32 sums of more would lose digits
  std::vector<double> squares(count);
  in_parallel(count, [&](Int n) {
    for (Int i = 0; i < sizes[n]; i += CHUNK) squares[n] += sum_of_squares(std::min(CHUNK, sizes[n] - i), gradients[n] + i);
  });
  *norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.));
  const float scale = max_norm / (*norm + 1e-6f);
  if (scale >= 1) return;
  in_parallel(count, [=](Int n) { ALONG(v, sizes[n], v.put(gradients[n], v.of(gradients[n]) * scale)); });
}

extern "C" void adamw_update(Int count, const Int *sizes, float *const *weights, float *const *gradients,
                             float *const *exp_avgs, float *const *exp_avg_sqs, float one_minus_beta1,
                             float one_minus_beta2, float epsilon, float rate, float bias_correction,
                             float decay_factor) {
  in_parallel(count, [=, unbiased = 1 / bias_correction](Int n) {
    Out weight = weights[n], gradient = gradients[n], exp_avg = exp_avgs[n], exp_avg_sq = exp_avg_sqs[n];
    EACH(i, sizes[n]) {
      exp_avg[i] += one_minus_beta1 * (gradient[i] - exp_avg[i]);
      exp_avg_sq[i] += one_minus_beta2 * (gradient[i] * gradient[i] - exp_avg_sq[i]);
      weight[i] = weight[i] * decay_factor - rate * exp_avg[i] / (std::sqrt(exp_avg_sq[i] * unbiased) + epsilon);
    }
  });
}

// For a product that is known to be symmetric: the part under the diagonal is computed, and mirrored.
static void multiply_symmetric(Int size, Int depth, Matrix left, Matrix right, Result result) {
  const Int band = size > PANEL_COLUMNS && size % PANEL_COLUMNS == 0 ? PANEL_COLUMNS : 16;
  for (Int top = 0; top < size; top += band) {
    multiply(band, top + band, depth, left.from(top, 0), right, result.from(top, 0));
    transpose(band, top, result.from(top, 0).out, size, result.out + top, size);
  }
}

// Each weight is a stack of (rows, columns) projections, and `momenta` has all of those in turn.
extern "C" void muon_update(Int count, const Int *sizes, float *const *weights, float *const *gradients, Int rows,
                            Int columns, float *momenta, float one_minus_momentum, Int steps, float a, float b, float c,
                            float rate, float decay_factor) {
  // The iteration works on an upright matrix, since none of its products then has to transpose a factor.
  // Zeros pad its rows to a multiple of 16, and stay zeros.
  const Int area = rows * columns, high = std::max(rows, columns), wide = parts_of(std::min(rows, columns), 16) * 16;
  std::vector<std::pair<float *, float *>> projections;
  for (Int n = 0; n < count; n++)
    for (Int at = 0; at < sizes[n]; at += area) projections.push_back({weights[n] + at, gradients[n] + at});
  in_parallel(projections.size(), [&](Int n) {
    static thread_local Scratch scratch;
    Arena arena{scratch.of(2 * (padded(high) + wide) * wide)};
    float *x = arena.take(padded(high) * wide), *next = arena.take(padded(high) * wide);
    float *gram = arena.take(wide * wide), *factor = arena.take(wide * wide);
    Out weight = projections[n].first, gradient = projections[n].second, momentum = momenta + n * area;
    ALONG(v, area, v.add(momentum, one_minus_momentum * (v.of(gradient) - v.of(momentum))),
          v.put(next, v.of(momentum) + one_minus_momentum * (v.of(gradient) - v.of(momentum))));
    const float scale = 1 / std::max(std::sqrt(sum_of_squares(area, next)), 1e-7f);
    ALONG(v, area, v.put(next, v.of(next) * scale));
    if (high * wide > area) std::fill_n(x, high * wide, 0.f);
    if (rows < columns) transpose(rows, columns, next, columns, x, wide);
    else
      for (Int i = 0; i < rows; i++) ALONG(v, columns, v.put(x + i * wide, v.of(next + i * columns)));
    for (Int step = 0; step < steps; step++, std::swap(x, next)) {
      multiply_symmetric(wide, high, {x, 1, wide}, {x, wide, 1}, {gram, wide});
      multiply_symmetric(wide, wide, {gram, wide, 1}, {gram, wide, 1}, {factor, wide, gram, c, b});
      multiply(high, wide, wide, {x, wide, 1}, {factor, wide, 1}, {next, wide, x, 1, a});
    }
    const Matrix change = rows < columns ? packed({x, 1, wide}, rows, columns, next) : Matrix{x, wide, 1};
    for (Int i = 0; i < rows; i++, weight += columns)
      ALONG(v, columns, v.put(weight, v.of(weight) * decay_factor - rate * v.of(change.from(i, 0).at)));
  });
}
