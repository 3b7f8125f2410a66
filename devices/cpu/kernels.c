/* The host's conversions: layout and precision in one pass, and 8-bit pixels through a table.
 *
 * Each has a portable form, and `convert` also one for AVX2 that is chosen when the module loads. They give
 * the same bits. Rounding is to the nearest even, int8 saturates, and NaN becomes 0 in int8. Buffers need no
 * alignment. convert.py is the only caller.
 */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

typedef Py_ssize_t Size;
typedef enum { FP32, FP16, BF16, INT8, TYPES } Type;

/* `count` matrices of rows x columns, each of which is written transposed. */
typedef struct {
    const char *source;
    char *target;
    Type from, to;
    Size count, rows, columns;
    float source_scale, target_scale;
} Job;

INLINE Size size_of(Type type) { return type == FP32 ? 4 : type == INT8 ? 1 : 2; }
INLINE Size least(Size a, Size b) { return a < b ? a : b; }

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, 4);
    return value;
}

INLINE float from_fp16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7FFF;
    if (rest >= 0x7C00) return float_of(sign | 0x7F800000 | rest << 13 | (rest > 0x7C00 ? 0x400000 : 0));
    if (rest < 0x400) return float_of(sign | bits_of((float)rest * 0x1p-24f));
    return float_of(sign | ((rest << 13) + (112u << 23)));
}

INLINE uint16_t to_fp16(float value) {
    uint32_t bits = bits_of(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7FFFFFFF;
    if (rest > 0x7F800000) return sign | 0x7E00 | (rest >> 13 & 0x3FF);
    if (rest >= 0x47800000) return sign | 0x7C00;
    /* Beside 0.5, a float's last place is worth the smallest fp16, so the addition does the rounding. */
    if (rest < 0x38800000) return sign | (bits_of(float_of(rest) + 0.5f) - bits_of(0.5f));
    return sign | (rest - (112u << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
}

INLINE uint16_t to_bf16(float value) {
    uint32_t bits = bits_of(value);
    return value != value ? (bits >> 16 & 0x8000) | 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE int8_t to_int8(float value) {
    return value != value ? 0 : value >= 127 ? 127 : value <= -128 ? -128 : (int8_t)__builtin_rintf(value);
}

INLINE float load(const char *at, Type type, float scale) {
    float single;
    uint16_t half;
    if (type == INT8) return (float)(int8_t)*at * scale;
    if (type == FP32) return memcpy(&single, at, 4), single;
    memcpy(&half, at, 2);
    return type == FP16 ? from_fp16(half) : float_of((uint32_t)half << 16);
}

INLINE void store(char *at, Type type, float scale, float value) {
    if (type == INT8) {
        *at = to_int8(value / scale);
    } else if (type == FP32) {
        memcpy(at, &value, 4);
    } else {
        uint16_t half = type == FP16 ? to_fp16(value) : to_bf16(value);
        memcpy(at, &half, 2);
    }
}

/* A patch of one matrix, an element at a time. */
INLINE void patch(Job job, Size row, Size rows_end, Size first, Size columns_end) {
    for (; row < rows_end; row++)
        for (Size column = first; column < columns_end; column++) {
            const char *from = job.source + (row * job.columns + column) * size_of(job.from);
            char *to = job.target + (column * job.rows + row) * size_of(job.to);
            store(to, job.to, job.target_scale, load(from, job.from, job.source_scale));
        }
}

enum { BLOCK = 64 }; /* a side of the blocks that a matrix is taken in, so that both ends stay in the cache */

INLINE void portable_matrix(Job job) {
    for (Size row = 0; row < job.rows; row += BLOCK)
        for (Size column = 0; column < job.columns; column += BLOCK)
            patch(job, row, least(row + BLOCK, job.rows), column, least(column + BLOCK, job.columns));
}

/* The types are constants in each case, so the compiler makes a loop for each pair. */
#define PAIR(matrix, a, b) \
    case a * TYPES + b: job.from = a, job.to = b, matrix(job); break;
#define PAIRS_FROM(matrix, a) PAIR(matrix, a, FP32) PAIR(matrix, a, FP16) PAIR(matrix, a, BF16) PAIR(matrix, a, INT8)
#define EACH_MATRIX(matrix)                                                                            \
    for (Size left = job.count; left > 0; left--) {                                                    \
        switch (job.from * TYPES + job.to) {                                                           \
            PAIRS_FROM(matrix, FP32) PAIRS_FROM(matrix, FP16) PAIRS_FROM(matrix, BF16) PAIRS_FROM(matrix, INT8) \
        }                                                                                              \
        job.source += job.rows * job.columns * size_of(job.from);                                      \
        job.target += job.rows * job.columns * size_of(job.to);                                        \
    }

static void convert_portably(Job job) { EACH_MATRIX(portable_matrix) }

#if defined(__x86_64__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2,f16c")))

AVX2 INLINE __m256 load8(const char *at, Type type, float scale) {
    if (type == FP32) return _mm256_loadu_ps((const float *)at);
    if (type == INT8) {
        __m256i wide = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i_u *)at));
        return _mm256_mul_ps(_mm256_cvtepi32_ps(wide), _mm256_set1_ps(scale));
    }
    __m128i halves = _mm_loadu_si128((const __m128i_u *)at);
    if (type == FP16) return _mm256_cvtph_ps(halves);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

AVX2 INLINE __m128i halved(__m256 values, Type type) {
    if (type == FP16) return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    __m256i bits = _mm256_castps_si256(values), top = _mm256_srli_epi32(bits, 16);
    __m256i bias = _mm256_add_epi32(_mm256_and_si256(top, _mm256_set1_epi32(1)), _mm256_set1_epi32(0x7FFF));
    __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
    __m256i nan = _mm256_or_si256(_mm256_and_si256(top, _mm256_set1_epi32(0x8000)), _mm256_set1_epi32(0x7FC0));
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    __m256i all = _mm256_blendv_epi8(rounded, nan, is_nan);
    return _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
}

AVX2 INLINE void store8(char *at, Type type, float scale, __m256 values) {
    if (type == FP32) {
        _mm256_storeu_ps((float *)at, values);
    } else if (type != INT8) {
        _mm_storeu_si128((__m128i_u *)at, halved(values, type));
    } else {
        values = _mm256_div_ps(values, _mm256_set1_ps(scale));
        values = _mm256_and_ps(values, _mm256_cmp_ps(values, values, _CMP_ORD_Q));
        values = _mm256_min_ps(_mm256_max_ps(values, _mm256_set1_ps(-128)), _mm256_set1_ps(127));
        __m256i whole = _mm256_cvtps_epi32(values);
        __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
        _mm_storel_epi64((__m128i_u *)at, _mm_packs_epi16(shorts, shorts));
    }
}

AVX2 INLINE void transpose8(__m256 v[8]) {
    __m256 pairs[8], quads[8];
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
    }
    for (int i = 0; i < 8; i += 4)
        for (int j = 0; j < 2; j++) {
            quads[i + 2 * j] = _mm256_shuffle_ps(pairs[i + j], pairs[i + j + 2], 0x44);
            quads[i + 2 * j + 1] = _mm256_shuffle_ps(pairs[i + j], pairs[i + j + 2], 0xEE);
        }
    for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

/* Loads `height` vectors and stores `width`. Each is 8 long, so with fewer than 8 they run past the tile. */
AVX2 INLINE void tile(Job job, Size row, Size column, Size height, Size width) {
    const char *from = job.source + (row * job.columns + column) * size_of(job.from);
    char *to = job.target + (column * job.rows + row) * size_of(job.to);
    __m256 v[8];
    for (Size i = 0; i < 8; i++)
        v[i] = load8(from + least(i, height - 1) * job.columns * size_of(job.from), job.from, job.source_scale);
    transpose8(v);
    for (Size i = 0; i < 8; i++)
        if (i < width) store8(to + i * job.rows * size_of(job.to), job.to, job.target_scale, v[i]);
}

/* 16 rows to a 16-bit type. Narrowing them first halves the shuffles and the stores. */
AVX2 INLINE void tall_tile(Job job, Size row, Size column) {
    const char *from = job.source + (row * job.columns + column) * size_of(job.from);
    char *to = job.target + (column * job.rows + row) * 2;
    Size line = job.columns * size_of(job.from);
    __m256i v[8], w[8];
    for (Size i = 0; i < 8; i++) {
        __m128i upper = halved(load8(from + i * line, job.from, job.source_scale), job.to);
        __m128i lower = halved(load8(from + (i + 8) * line, job.from, job.source_scale), job.to);
        v[i] = _mm256_set_m128i(lower, upper);
    }
    for (int round = 0; round < 3; round++) { /* three perfect shuffles transpose 8 x 8 */
        for (int i = 0; i < 4; i++) {
            w[2 * i] = _mm256_unpacklo_epi16(v[i], v[i + 4]);
            w[2 * i + 1] = _mm256_unpackhi_epi16(v[i], v[i + 4]);
        }
        for (int i = 0; i < 8; i++) v[i] = w[i];
    }
    for (Size i = 0; i < 8; i++) _mm256_storeu_si256((__m256i_u *)(to + i * job.rows * 2), v[i]);
}

/* Tiles go along the longer side, whose lines lie far apart, so that few are in use at a time. */
AVX2 INLINE void block(Job job, Size row, Size rows_end, Size column, Size columns_end) {
    if (job.columns > job.rows || size_of(job.to) == 2) {
        for (; size_of(job.to) == 2 && row + 16 <= rows_end; row += 16)
            for (Size at = column; at < columns_end; at += 8) tall_tile(job, row, least(at, job.columns - 8));
        for (; row < rows_end; row += 8)
            for (Size at = column; at < columns_end; at += 8)
                tile(job, least(row, job.rows - 8), least(at, job.columns - 8), 8, 8);
    } else {
        for (; column < columns_end; column += 8)
            for (Size at = row; at < rows_end; at += 8)
                tile(job, least(at, job.rows - 8), least(column, job.columns - 8), 8, 8);
    }
}

enum { STRETCH = 1024 }; /* of the longer side, in one block */

AVX2 INLINE void vector_matrix(Job job) {
    Size done = 0, rows = job.rows, columns = job.columns;
    if (rows == 1) {
        for (; done + 8 <= columns; done += 8) {
            __m256 values = load8(job.source + done * size_of(job.from), job.from, job.source_scale);
            store8(job.target + done * size_of(job.to), job.to, job.target_scale, values);
        }
        patch(job, 0, 1, done, columns);
    } else if (rows < 8) { /* what a store writes too much, the next ones write over */
        for (; done + 16 <= columns; done += 8) tile(job, 0, done, rows, 8);
        patch(job, 0, rows, done, columns);
    } else if (columns < 8) {
        for (; done + 16 <= rows; done += 8) tile(job, done, 0, 8, columns);
        patch(job, done, rows, 0, columns);
    } else {
        Size height = columns > rows ? BLOCK : STRETCH, width = columns > rows ? STRETCH : BLOCK;
        for (Size row = 0; row < rows; row += height)
            for (Size column = 0; column < columns; column += width)
                block(job, row, least(row + height, rows), column, least(column + width, columns));
    }
}

AVX2 static void convert_in_vectors(Job job) { EACH_MATRIX(vector_matrix) }
static int has_vectors(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c"); }
#else
static void convert_in_vectors(Job job) { convert_portably(job); }
static int has_vectors(void) { return 0; }
#endif

/* Whether `bytes` is exactly a x b x c x d, with no overflow on the way. */
static int holds(Size bytes, Size a, Size b, Size c, Size d) {
    Size product;
    return a >= 0 && b >= 0 && c >= 0 && !__builtin_mul_overflow(a, b, &product) &&
           !__builtin_mul_overflow(product, c, &product) && !__builtin_mul_overflow(product, d, &product) &&
           product == bytes;
}

static PyObject *finished(int fits) {
    if (fits) Py_RETURN_NONE;
    PyErr_SetString(PyExc_ValueError, "the buffers do not have the sizes or types that are given");
    return NULL;
}

static PyObject *convert(PyObject *module, PyObject *arguments) {
    Py_buffer source, target;
    Job job;
    int from, to, portable;
    if (!PyArg_ParseTuple(arguments, "y*w*(ii)(ff)(nnn)p", &source, &target, &from, &to, &job.source_scale,
                          &job.target_scale, &job.count, &job.rows, &job.columns, &portable))
        return NULL;
    job.source = source.buf, job.target = target.buf, job.from = from, job.to = to;
    int fits = from >= 0 && from < TYPES && to >= 0 && to < TYPES &&
               holds(source.len, job.count, job.rows, job.columns, size_of(job.from)) &&
               holds(target.len, job.count, job.rows, job.columns, size_of(job.to));
    if (fits && source.len) {
        if (job.rows == 1 || job.columns == 1) /* nothing moves */
            job.columns *= job.count * job.rows, job.count = job.rows = 1;
        Py_BEGIN_ALLOW_THREADS
        (portable || !has_vectors() ? convert_portably : convert_in_vectors)(job);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&target);
    return finished(fits);
}

/* One channel of a line of pixels. Steps are in bytes. */
INLINE void look_up_line(const uint8_t *from, Size from_step, char *to, Size to_step, Size count,
                         const char *table, Size size) {
    for (; count > 0; count--, from += from_step, to += to_step) memcpy(to, table + *from * size, size);
}

/* Both are height x width x channels, with any strides. The table has 256 items for each channel. */
static void look_up_picture(const Py_buffer *pixels, const Py_buffer *target, const char *tables) {
    const Size *shape = pixels->shape, *in = pixels->strides, *out = target->strides, size = target->itemsize;
    for (Size y = 0; y < shape[0]; y++)
        for (Size channel = 0; channel < shape[2]; channel++) {
            const uint8_t *from = (const uint8_t *)pixels->buf + y * in[0] + channel * in[2];
            char *to = (char *)target->buf + y * out[0] + channel * out[2];
            const char *table = tables + channel * 256 * size;
            if (size == 4) look_up_line(from, in[1], to, out[1], shape[1], table, 4);
            else if (size == 2) look_up_line(from, in[1], to, out[1], shape[1], table, 2);
            else look_up_line(from, in[1], to, out[1], shape[1], table, size);
        }
}

static PyObject *look_up(PyObject *module, PyObject *arguments) {
    PyObject *given, *filled, *result = NULL;
    Py_buffer pixels, target, tables;
    if (!PyArg_ParseTuple(arguments, "OOy*", &given, &filled, &tables)) return NULL;
    if (PyObject_GetBuffer(given, &pixels, PyBUF_STRIDES) == 0) {
        if (PyObject_GetBuffer(filled, &target, PyBUF_STRIDED) == 0) {
            int fits = pixels.ndim == 3 && target.ndim == 3 && pixels.itemsize == 1 &&
                       !memcmp(pixels.shape, target.shape, 3 * sizeof(Size)) &&
                       holds(tables.len, 1, pixels.shape[2], 256, target.itemsize);
            if (fits) {
                Py_BEGIN_ALLOW_THREADS
                look_up_picture(&pixels, &target, tables.buf);
                Py_END_ALLOW_THREADS
            }
            result = finished(fits);
            PyBuffer_Release(&target);
        }
        PyBuffer_Release(&pixels);
    }
    PyBuffer_Release(&tables);
    return result;
}

static PyObject *instructions(PyObject *module, PyObject *unused) {
    return PyUnicode_FromString(has_vectors() ? "AVX2" : "portable");
}

static PyMethodDef methods[] = {
    {"convert", convert, METH_VARARGS, NULL},
    {"look_up", look_up, METH_VARARGS, NULL},
    {"instructions", instructions, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kernels", .m_methods = methods};

PyMODINIT_FUNC PyInit_kernels(void) { return PyModuleDef_Init(&definition); }
