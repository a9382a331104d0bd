#!/usr/bin/env bash
# Runs the selftest, and the tests that need no torch, on an emulated aarch64 processor.
#
# It needs Debian's apt and qemu-user-static (qemu-user from Debian 13 on), and no root. The arm64
# Python and its packages are unpacked under .cache/aarch64. QEMU_CPU names the processor.
# With arguments, it runs that Python on them instead, as in: tools/check_aarch64.sh -m tests.fuzz
set -euo pipefail
cd "$(dirname "$0")/.."

host_python=${PYTHON:-python3}
folder=$PWD/.cache/aarch64
export QEMU_CPU=${QEMU_CPU:-neoverse-n1}

if ! qemu=$(command -v qemu-aarch64-static || command -v qemu-aarch64); then
    echo "qemu is missing: apt-get install qemu-user-static" >&2
    exit 2
fi

python() {
    PYTHONPATH=$PWD:$folder/site ACLNN_CACHE_DIR=$folder/kernels \
        "$qemu" -L "$folder/root" "$folder/root/usr/bin/python3" "$@"
}

unpack_python() {
    # apt gets a state of its own, in which nothing is installed, so it fetches every dependency.
    mkdir -p "$folder"/apt/{lists,archives}/partial "$folder/root/usr/lib"
    touch "$folder/apt/status"
    local apt=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status"
        -o Dir::Cache="$folder/apt" -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true
    )
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$folder"/apt/archives/*.deb; do
        dpkg -x "$package" "$folder/root"
    done
    # From Debian 13 on, packages leave this link to the system.
    [ -e "$folder/root/lib" ] || ln -s usr/lib "$folder/root/lib"
}

install_packages() {
    local version requirements platforms=(--platform manylinux2014_aarch64)
    version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')
    mapfile -t requirements < <(python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")')
    for minor in {24..36}; do
        platforms+=(--platform "manylinux_2_${minor}_aarch64")
    done
    "$host_python" -m venv "$folder/pip"
    "$folder/pip/bin/python" -m pip install -q --target "$folder/site" --only-binary :all: \
        --python-version "$version" "${platforms[@]}" "${requirements[@]}" hypothesis pytest
}

if [ ! "$folder/installed" -nt pyproject.toml ]; then
    rm -rf "$folder"
    unpack_python
    install_packages
    touch "$folder/installed"
fi

if [ $# -gt 0 ]; then
    # An emulated Python can start another only through this script.
    ACLNN_TEST_PYTHON=$PWD/tools/check_aarch64.sh python "$@"
    exit
fi

python -m aclnn info
python -m aclnn selftest --coverage quick
rm -f "$folder/fuzz.jsonl"
tools/check_aarch64.sh -m tests.fuzz --kinds weights writes --jobs 5 --draws 2 \
    --journal "$folder/fuzz.jsonl"
python -m pytest -q tests/kernels/cpu/test_bfloat16.py tests/kernels/cpu/test_contraction.py \
    tests/runtime/test_other_libraries.py tests/project/test_lru.py
