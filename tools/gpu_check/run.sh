#!/usr/bin/env bash
# Tests and times quern's CUDA back end on the first GPU, with no network. The stages' limits add up to less than eight
# minutes. The exit status is 1 if one fails; a missed speed goal is only reported. Logs go to $OUT, or else to ./logs.
set -uo pipefail
cd "$(dirname "$(readlink -f "$0")")" || exit
logs=${OUT:-$PWD/logs}
mkdir -p "$logs"
failed=0

# A machine that has only PyTorch has cuBLAS among its packages.
libraries=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
libraries+=$(python3 -c 'import glob, sys
print("".join(":" + folder for path in sys.path for folder in glob.glob(path + "/nvidia/cu13/lib")))' 2>/dev/null)

# limited SECONDS COMMAND...
# shellcheck disable=SC2317 # `stage` calls it
limited() {
    LD_LIBRARY_PATH=$libraries timeout "$@"
    local status=$?
    ((status != 124)) || echo "Stopped after $1 seconds."
    return "$status"
}

# stage NAME LOG COMMAND... leaves the command's output in $output, and adds it to a log.
stage() {
    local start=$SECONDS status=0
    output=$("${@:3}" 2>&1) || status=$?
    printf '== %s\n%s\n' "$1" "$output" >>"$logs/$2.log"
    if ((status == 0)); then
        echo "ok       $1 ($((SECONDS - start)) s)"
        return
    fi
    failed=1
    echo "FAILED   $1"
    grep -A 6 -m 8 -E 'Failure|=========' <<<"$output" || tail -n 10 <<<"$output"
    return 1
}

# shellcheck disable=SC2317 # `stage` calls it
tests_in_shards() {
    local shard shards=4 jobs=() status=0
    for ((shard = 0; shard < shards; ++shard)); do
        GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard limited 100 bin/gpu_check --gtest_brief=1 &
        jobs+=($!)
    done
    for shard in "${jobs[@]}"; do wait "$shard" || status=1; done
    return "$status"
}

# sanitize TOOL SECONDS TESTS
sanitize() {
    if ! command -v compute-sanitizer >/dev/null; then
        failed=1
        echo "FAILED   $1: compute-sanitizer is NOT INSTALLED"
        return
    fi
    # cuBLAS makes calls that it expects to fail.
    stage "compute-sanitizer's $1" sanitizer limited "$2" compute-sanitizer --tool "$1" --error-exitcode 1 \
        --report-api-errors no bin/gpu_check --gtest_brief=1 --gtest_filter="$3"
}

# bench SHAPE TYPE PREFILL_GOAL DECODE_GOAL [FLAG...]. A goal is a percentage of the ceiling, or 0 for none.
bench() {
    stage "$1 in $2 ${*:5}" bench limited 25 bin/quern bench "shapes/$1.json" --random-weights --quant "$2" \
        --device CUDA0 -p 2048 --chunk 2048 -n 128 -r 3 "${@:5}" || return
    if grep -q '^quern: ' <<<"$output" || ! grep -q '^on  ' <<<"$output"; then
        failed=1
        echo "FAILED   it ran on the CPU, or without cuBLAS: $output"
        return
    fi
    # Prefill's share is the last on its line, and decode's the first.
    awk -v prefill="$3" -v decode="$4" '
        { count = split($0, parts, /[(%]/); goal = 0 }
        $1 == "prefill" { goal = prefill; share = count == 5 ? parts[4] : 0 }
        $1 == "decode" { goal = decode; share = parts[2] }
        { print "         " $0 (goal == 0 ? "" : (share + 0 >= goal ? "; met " : "; MISSED ") goal "%") }' <<<"$output"
}

stage "self-test" tests limited 45 bin/gpu_check --gtest_filter='SelfTest.*' || exit
stage "ops, families and placement against the CPU" tests tests_in_shards
sanitize memcheck 70 'SelfTest.*:*InTiles*:*EveryHeadSize*:*LongRows*:*NoOpLeftThere/mllama:*Ragged*/gemma3n:*Ragged*/rwkv7'
sanitize racecheck 50 'SelfTest.*:*ExpertsInTiles*'

# The goals are for an H100.
bench llama-3.1-8b BF16 50 75
bench llama-3.1-8b Q4_K_M 0 55
bench llama-3.2-1b BF16 0 60
bench llama-3.1-8b Q4_K_M 0 0 -p 0 -d 8192 --parallel 8 -n 32
bench qwen3-30b-a3b Q4_K 0 0 -n 32 -r 1
bench rwkv7-1.5b Q4_K 0 0 -n 32 -r 1

if python3 -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ["torch", "transformers"])))' 2>/dev/null; then
    echo "PyTorch, as a baseline:"
    timeout 60 python3 torch_baseline.py shapes/llama-3.2-1b.json shapes/llama-3.1-8b.json 2>&1 | tee "$logs/pytorch.log" ||
        echo "SKIPPED  the rest of the baseline, which did not finish"
else
    echo "SKIPPED  the baseline: torch and transformers are NOT INSTALLED"
fi

echo "gpu-check $( ((failed)) && echo FAILED || echo passed) in $SECONDS s. The logs are in $logs."
exit $failed
