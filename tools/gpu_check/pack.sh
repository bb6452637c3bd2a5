#!/usr/bin/env bash
# pack.sh CHECKOUT FOLDER gathers all that run.sh needs, from CHECKOUT/build. The C and C++ runtimes are left to the
# other machine, as are the NVIDIA driver and cuBLAS.
set -euo pipefail
root=$1
bundle=$2
most_bytes=50000000

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,shapes,tests/data/tokenizers}
for program in quern gpu_check; do strip -o "$bundle/bin/$program" "$root/build/$program"; done
ldd "$bundle"/bin/* | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so/ { print $3 }' |
    sort -u | xargs -r cp -L -t "$bundle/lib"
cp -r "$root"/tests/data/{models,encoders} "$bundle/tests/data"
cp -r "$root/tests/data/tokenizers/llama3" "$bundle/tests/data/tokenizers"
cp "$root"/bench/shapes/{llama-3.1-8b,llama-3.2-1b,qwen3-30b-a3b,rwkv7-1.5b}.json "$bundle/shapes"
cp "$root/bench/torch_baseline.py" "$bundle"
cp "$root/tools/gpu_check/run.sh" "$bundle/run"

tar -C "$(dirname "$bundle")" -czf "$bundle.tar.gz" "$(basename "$bundle")"
bytes=$(stat -c %s "$bundle.tar.gz")
echo "gpu-check: $bundle.tar.gz is $((bytes / 1000000)) MB. On a machine with a GPU, unpack it and start its 'run'."
((bytes < most_bytes)) || {
    echo "gpu-check: that is more than $((most_bytes / 1000000)) MB" >&2
    exit 1
}
