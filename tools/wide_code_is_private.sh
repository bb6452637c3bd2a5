#!/usr/bin/env bash
# Usage: wide_code_is_private.sh NM LIBRARY...
#
# The linker keeps any one copy of a weak function. If that copy came from a file with a wider instruction set, a
# processor without it would crash in code that is meant for all. So those files may define none.
set -euo pipefail

nm=$1
shift
wide=$("$nm" --print-file-name --demangle --defined-only "$@" | grep -E ':(avx|neon|i8mm)\w*\.cpp\.o:')
if grep -E '\.cpp\.o:\w+ W ' <<<"$wide"; then
    echo "these functions could stand in for shared ones; inline them, or make them templates over the layer" >&2
    exit 1
fi
