#!/usr/bin/env bash
# Check the NEON kernels under qemu-user: against portable C there, and against this machine's bytes.
# Usage: tests/fuzz/neon.sh PYTHON [more JPEG files]. It also takes the corpus of an earlier `make fuzz`.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/../.."
command -v aarch64-linux-gnu-gcc qemu-aarch64 | wc -l | grep -q 2 || {
    echo "On Debian and Ubuntu, this needs: apt install gcc-aarch64-linux-gnu qemu-user" >&2
    exit 1
}
mkdir -p build/fuzz/seeds

build=(-O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -I loaders/native loaders/native/{codec.c,filter.c,output.c,resize.c,*/*.c} tests/fuzz/{target,references,replay}.c -lm)
aarch64-linux-gnu-gcc -static "${build[@]}" -o build/fuzz/arm
cc "${build[@]}" -o build/fuzz/here
"$1" -m tests.fuzz.seeds build/fuzz/seeds
files=(build/fuzz/{seeds,corpus}/* "${@:2}")
arm=$(qemu-aarch64 build/fuzz/arm "${files[@]}") && echo "$arm"
here=$(build/fuzz/here "${files[@]}") && echo "$here"
[[ -n $arm && $arm == "$here" ]]
