/* What every C file here uses. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(n, step) (((n) + (step) - 1) / (step))
#define ROUND_UP(n, step) (DIVIDE_UP(n, step) * (step))

#if defined(__clang__)
#define UNROLLED _Pragma("unroll")
#elif __GNUC__ >= 8
#define UNROLLED _Pragma("GCC unroll 16")
#else
#define UNROLLED
#endif

#ifdef __GNUC__
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#else
#define ALWAYS_INLINE static inline
#define RARELY(condition) (condition)
#endif

/* IRREGULAR is for a JPEG that we leave to libjpeg-turbo, whether it is damaged or only unusual. */
typedef enum { DONE, IRREGULAR, NO_MEMORY } Outcome;

static inline uint8_t clamp_to_byte(int value) { return (uint8_t)MAX(0, MIN(value, 255)); }

/* Memory that is used for one picture after another, since fresh memory costs page faults. */
typedef struct { void *memory; size_t size; } Buffer;

static inline void discard(Buffer *buffer) { free(buffer->memory), *buffer = (Buffer){0}; }

/* At least `size` bytes, or NULL. They hold zeros or whatever was there before. */
static inline void *reserve(Buffer *buffer, size_t size) {
    if (size > buffer->size) {
        discard(buffer);
        if ((buffer->memory = calloc(size, 1))) buffer->size = size;
    }
    return buffer->memory;
}
