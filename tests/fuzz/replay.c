/* Run target.c on each file that is named, without libFuzzer, and print a checksum of all its results. */
#include <stdio.h>

#include "kernels.h"

extern uint64_t checksum;
extern size_t accepted;
int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size);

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
    for (const Kernels *const *each = ALL_KERNELS; *each; each++)
        if ((*each)->runs_here()) fprintf(stderr, "%s ", (*each)->name);
    return printf("%zu of %d files decoded, checksum %016llx\n", accepted, count - 1, (unsigned long long)checksum) < 0;
}
