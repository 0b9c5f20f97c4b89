#!/usr/bin/env bash
# Install loaderbench into a new environment, and use it from a folder outside the checkout.
# Usage: tests/installed/check.sh PYTHON WHEEL_OR_URL. PYTHON lends the dependencies, since torch is several GB.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
export OMP_WAIT_POLICY=PASSIVE

"$1" -m venv "$work/env"
packages=$("$work/env/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
lender=$("$1" -c 'import sys; print(sys.executable)')

(
    # A wheel is installed and used with no compiler, nor any other program, on PATH.
    if [[ $2 == *.whl ]]; then PATH=$work/env/bin; else PATH=$work/env/bin:$PATH; fi
    python -m pip install --quiet --disable-pip-version-check --no-deps "$2"
    cd "$work"
    "$lender" "$here/borrow_dependencies.py" "$packages"
    python "$here/native_code.py"
    python "$here/readme_example.py" "$here/../../README.md"
    loaderbench doctor
    loaderbench run --data photos --device cpu --loaders pipeline,threads --batch-size 4 --seconds 0.2 --repeats 1 --out report
    test -s report/report.html
)
