#!/usr/bin/env bash
# Fuzz the JPEG decoder and the operations under AddressSanitizer and UBSan, against libjpeg-turbo. target.c says what is checked.
# Usage: tests/fuzz/fuzz.sh PYTHON SECONDS [libFuzzer's options]. The corpus and any finds are kept in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/{seeds,corpus}

clang -g -O2 -ffp-contract=off -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp \
    -DWITH_TURBO -I loaders/native loaders/native/{filter.c,output.c,resize.c,*/*.c} tests/fuzz/target.c -lturbojpeg -lm -o build/fuzz/jpeg || {
    echo "On Debian and Ubuntu, this needs: apt install clang libclang-rt-dev libturbojpeg0-dev" >&2
    exit 1
}
"$1" tests/loaders/native/jpegs.py build/fuzz/seeds
build/fuzz/jpeg -max_total_time="$2" -timeout=20 -artifact_prefix=build/fuzz/ -entropic_scale_per_exec_time=1 \
    -print_final_stats=1 "${@:3}" build/fuzz/{corpus,seeds}

# The system's libjpeg-turbo may be older than the one that decoder="turbo" uses.
"$1" -m pytest -q tests/loaders/native/test_jpeg.py -k fuzzers_corpus
