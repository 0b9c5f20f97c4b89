#!/usr/bin/env bash
# Build the C kernel with AddressSanitizer in a temporary folder, and run its tests against that build.
# Usage: tests/asan.sh PYTHON [pytest's arguments]. Needs Linux and gcc.
set -euo pipefail

python=$(command -v "${1:-python3}")
[[ $python == /* ]] || python=$PWD/$python # not resolved: a virtual environment's interpreter is a link
root=$(cd "$(dirname "$0")/.." && pwd)
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

tar -C "$root" --exclude='*.so' --exclude=__pycache__ -c loaders pyproject.toml tests/conftest.py tests/loaders |
    tar -C "$build" -x
cd "$build"
include=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
gcc -shared -fPIC -g -O2 -ffp-contract=off -fno-math-errno -fvisibility=hidden -fno-omit-frame-pointer -fsanitize=address,undefined \
    -fno-sanitize-recover=all -I "$include" loaders/native/{*,*/*}.c -o loaders/native/_kernel.so -lm

# The C++ runtime is preloaded too, or the sanitizer cannot pass on the exceptions that torch throws.
# Leaks are not reported, since the interpreter leaves much unfreed at exit.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)" \
    ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc "$python" -c '
import os, sys, pytest, loaders.native._kernel
assert os.path.samefile(loaders.native._kernel.__file__, "loaders/native/_kernel.so"), loaders.native._kernel.__file__
sys.exit(pytest.main(["tests/loaders/native", "tests/loaders/codecs/test_native.py", "--capture=sys", "--timeout=600", *sys.argv[1:]]))
' "${@:2}"
