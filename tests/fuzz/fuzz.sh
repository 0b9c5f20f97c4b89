#!/usr/bin/env bash
# Fuzz the decoders and the operations under AddressSanitizer and UBSan, against libjpeg-turbo and libpng. target.c says
# what is checked. Meanwhile, damaged.py compares whole damaged files of every format with Pillow, on another core.
# Usage: tests/fuzz/fuzz.sh PYTHON SECONDS [libFuzzer's options]. The corpus and any finds are kept in build/fuzz.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/{seeds,corpus}

clang -g -O2 -ffp-contract=off -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp \
    -DWITH_REFERENCES -I loaders/native loaders/native/{codec.c,filter.c,output.c,resize.c,*/*.c} tests/fuzz/{target,references}.c \
    -lturbojpeg -ljpeg -lpng -lz -lm -o build/fuzz/fuzzer || {
    echo "On Debian and Ubuntu, this needs: apt install clang libclang-rt-dev libturbojpeg0-dev libjpeg-dev libpng-dev" >&2
    exit 1
}
"$1" -m tests.fuzz.seeds build/fuzz/seeds
"$1" -m tests.fuzz.damaged "$2" build/fuzz &
trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
build/fuzz/fuzzer -max_total_time="$2" -timeout=20 -artifact_prefix=build/fuzz/ -entropic_scale_per_exec_time=1 \
    -print_final_stats=1 "${@:3}" build/fuzz/{corpus,seeds}
wait $!

# The system's libjpeg-turbo may be older than the one that decoder="turbo" uses.
"$1" -m pytest -q tests/loaders/native/test_jpeg.py -k fuzzers_corpus
