#!/bin/bash
# Builds or fetches every wheel of omline for this machine's Python. install.sh and bundle.sh call it.
# Usage: wheels.sh PYTHON rtx|gpu|cpu FOLDER
set -euo pipefail

python=$1 flavour=$2 wheels=$(realpath -m "$3")
source=$(dirname "$(dirname "$(realpath "$0")")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "omline: $*" >&2
    exit 1
}

# pycuda is published as source only. Built without cuRAND, it needs nothing on the box but the driver.
build_pycuda() {
    echo "Compiling pycuda, which takes a few minutes"
    pip install setuptools wheel numpy
    pip download --no-deps --no-binary pycuda --no-build-isolation --dest "$work" 'pycuda>=2026.1'
    tar -xf "$work"/pycuda-*.tar.gz -C "$work"
    (cd "$work"/pycuda-*/ && "$work/venv/bin/python" configure.py --cuda-root="$cuda" --no-cuda-enable-curand >/dev/null)
    pip wheel --no-deps --no-build-isolation --wheel-dir "$wheels" "$work"/pycuda-*/
}

pip() {
    "$work/venv/bin/python" -m pip --quiet --disable-pip-version-check "$@"
}

cuda=$(realpath -m "${CUDA_ROOT:-/usr/local/cuda}")
case $flavour in
    cpu) requirement=omline ;;
    rtx | gpu) requirement="omline[$flavour]" ;;
    *) fail "the flavour must be rtx, gpu or cpu, not '$flavour'" ;;
esac
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "$python is not Python 3.11 or later; use Debian 12, Ubuntu 24.04 or later, or give --python"
if [[ $flavour != cpu ]]; then
    [[ -f $cuda/include/cuda.h ]] ||
        fail "pycuda needs CUDA's headers, and $cuda has none; set CUDA_ROOT, or give --flavour cpu"
    headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    [[ -f $headers/Python.h && $(command -v g++) ]] || fail "pycuda needs a compiler; run: apt install g++ python3-dev"
fi

"$python" -m venv "$work/venv" >/dev/null || fail "cannot make a Python environment; run: apt install python3-venv"
mkdir -p "$wheels"
[[ $flavour == cpu ]] || build_pycuda
echo "Gathering the wheels of $requirement"
pip wheel --prefer-binary --find-links "$wheels" --wheel-dir "$wheels" "$source${requirement#omline}"
echo "$flavour" >"$wheels/flavour"
"$python" -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))' >"$wheels/python"
