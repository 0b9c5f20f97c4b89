/* What every C file here uses. */
#pragma once
#include <assert.h>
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

/* AddressSanitizer sees an overrun from one field of a struct into the next only if there is a poisoned gap between. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_SANITIZER
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(HAS_SANITIZER)
#include <sanitizer/asan_interface.h>
#define GAP(name) uint64_t name[64];
#define POISON(gap) ASAN_POISON_MEMORY_REGION(gap, sizeof gap)
#else
#define GAP(name)
#define POISON(gap) ((void)0)
#endif

/* IRREGULAR is for a file that we leave to libjpeg-turbo or Pillow, whether it is damaged or only unusual. */
typedef enum { DONE, IRREGULAR, NO_MEMORY } Outcome;

typedef struct Kernels Kernels;

static inline uint8_t clamp_to_byte(int value) { return (uint8_t)MAX(0, MIN(value, 255)); }

/* Memory that is used for one picture after another, since fresh memory costs page faults. */
typedef struct {
    void *memory;
    size_t size;
} Buffer;

static inline void discard(Buffer *buffer) { free(buffer->memory), *buffer = (Buffer){0}; }

/* At least `size` bytes, or NULL. They hold zeros or whatever was there before. */
static inline void *reserve(Buffer *buffer, size_t size) {
    if (size > buffer->size) {
        discard(buffer);
        if ((buffer->memory = calloc(size, 1))) buffer->size = size;
    }
    return buffer->memory;
}
