/* Run target.c on each file that is named, without libFuzzer. Print a checksum of all that was decoded,
 * and of what each pixel step makes of some noise. */
#include <stdio.h>

#include "steps/program.h"

extern uint64_t checksum;
extern size_t accepted;
int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size);

static void add_steps_to_checksum(const Kernels *kernels) {
    enum { HEIGHT = 37, WIDTH = 83 };
    static const struct { const char *name; int count; double arguments[MAX_ARGUMENTS]; } steps[] = {
        {"flip_columns", 0}, {"equalize", 0}, {"autocontrast", 1}, {"solarize", 2, {99}}, {"contrast", 2, {1.3, 1}},
        {"saturation", 2, {1.7}}, {"saturation", 2, {0.3, 1}}, {"hue", 2, {0.2}}, {"hue", 2, {-0.3, 1}},
        {"sharpness", 2, {1.9}}, {"sharpness", 2, {0.4, 1}}, {"gaussian_blur", 3, {1.2, 5, 9}}, {"box_blur", 1, {1.5}},
        {"resize", 4, {HEIGHT, WIDTH, BICUBIC, 1}}, {"erase", 11, {1, 2, 30, 70, 5, 0, 0, 0, 1, 1, 1}},
        {"warp_as_pillow", 12, {HEIGHT, WIDTH, BICUBIC, 0.9, 0.3, -4, -0.3, 0.9, 7}},
        {"warp_as_tensor", 14, {HEIGHT, WIDTH, BILINEAR, 0.9, 0.3, 0, -0.3, 0.9, 0}},
    };
    static uint8_t noise[HEIGHT * WIDTH * 3];
    static float values[3 * HEIGHT * WIDTH];
    for (uint32_t i = 0; i < sizeof noise; i++) noise[i] = (uint8_t)(i * i * 2654435761u >> 24);
    const Source source = {noise, NULL, HEIGHT, WIDTH};
    const Output out = {(char *)values, HEIGHT, WIDTH, {4 * HEIGHT * WIDTH, 4 * WIDTH, 4}, 4, NULL, {1, 1, 1}};
    Workspace workspace = {0};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        Operation operations[2] = {{find_kind("invert", 0)}, {find_kind(steps[i].name, steps[i].count)}};
        memcpy(operations[1].arguments, steps[i].arguments, sizeof steps[i].arguments);
        if (!operations[1].kind || run_programs(&source, &(Program){operations, 2}, &out, 1, &workspace, kernels) != DONE) abort();
        for (size_t k = 0; k < sizeof values; k++) checksum = checksum * 31 + ((uint8_t *)values)[k];
    }
}

int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        FILE *stream = fopen(names[i], "rb");
        if (!stream || fseek(stream, 0, SEEK_END)) return perror(names[i]), 1;
        const size_t size = ftell(stream);
        uint8_t *file = malloc(size);
        rewind(stream);
        if (fread(file, 1, size, stream) != size) return perror(names[i]), 1;
        LLVMFuzzerTestOneInput(file, size);
        fclose(stream), free(file);
    }
    const Kernels *const *fastest = ALL_KERNELS;
    while (!(*fastest)->runs_here()) fastest++;
    add_steps_to_checksum(*fastest);
    for (const Kernels *const *each = ALL_KERNELS; *each; each++)
        if ((*each)->runs_here()) fprintf(stderr, "%s ", (*each)->name);
    return printf("%zu of %d files decoded, checksum %016llx\n", accepted, count - 1, (unsigned long long)checksum) < 0;
}
