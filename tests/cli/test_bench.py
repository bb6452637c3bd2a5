"""`bench` with random weights, and its memory figures."""

import json
import re
import resource
import subprocess

import pytest

BRIEFLY = ["-p", 4, "-n", 2, "-r", 1, "-t", 2, "--no-ceilings"]
WIDTH, HIDDEN, VOCABULARY = 256, 96, 1000


@pytest.fixture
def config(tmp_path):
    """Writes a one-layer Llama's settings, with any changes, to a file that is not named config.json."""

    def write(**changes):
        sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "vocab_size": VOCABULARY, "num_hidden_layers": 1}
        rest = {"num_attention_heads": 4, "max_position_embeddings": 64, "tie_word_embeddings": True}
        path = tmp_path / "my shape.json"
        path.write_text(json.dumps({"model_type": "llama"} | sizes | rest | changes))
        return path

    return write


def bench(quern, *arguments):
    report = json.loads(quern("bench", *arguments, *BRIEFLY, "--json"))
    assert report["prefill_tps"] > 0 and report["decode_tps"] > 0
    return report


@pytest.mark.parametrize(
    ("flags", "bits", "down_bits"),
    [
        ([], 16, 16),
        (["--quant", "f32"], 32, 32),
        (["--quant", "Q4_0"], 4.5, 4.5),
        (["--quant", "q4_k"], 4.5, 8.5),  # The down projection's rows do not divide into blocks of 256.
        (["--quant", "Q6_K"], 6.5625, 8.5),
    ],
)
def test_a_bare_config_runs_in_the_type_asked_for(quern, config, tmp_path, flags, bits, down_bits):
    path = config()
    quern.environment["TMPDIR"] = str(tmp_path)
    report = bench(quern, path, "--random-weights", *flags)
    rows = VOCABULARY + 4 * WIDTH + 2 * HIDDEN
    assert report["weight_bytes"] == (rows * WIDTH * bits + WIDTH * HIDDEN * down_bits) / 8
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("model", ["llama3", "gpt2", "smollm3/model.gguf"])
def test_a_models_own_settings_give_its_size(quern, tiny, model):
    real, random = bench(quern, tiny / model), bench(quern, tiny / model, "--random-weights")  # both 16-bit
    assert random["weight_bytes"] == real["weight_bytes"]


def test_memory_holds_multiplied_weights_once_and_tables_not_at_all(quern, config):
    def peak_and_weights(**changes):
        path = config(hidden_size=1024, tie_word_embeddings=False, **changes)
        report = bench(quern, path, "--random-weights")
        return report["peak_memory_bytes"], report["weight_bytes"]

    small, large = peak_and_weights(), peak_and_weights(vocab_size=100_000)
    head = (large[1] - small[1]) / 2  # The embedding table is the other half.
    assert 0.9 * head < large[0] - small[0] < 1.3 * head


def test_gemma_3ns_table_does_not_become_resident_with_use(quern, tiny, tmp_path):
    settings = json.loads((tiny / "gemma3n" / "config.json").read_text())
    settings |= {"vocab_size": 100_000, "vocab_size_per_layer_input": 100_000, "hidden_size_per_layer_input": 256}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    few, many = (bench(quern, tmp_path, "--random-weights", "--chunk", 16, "-d", depth) for depth in (16, 3000))
    assert many["weight_bytes"] > 400e6
    assert many["peak_memory_bytes"] - few["peak_memory_bytes"] < 20e6


@pytest.mark.parametrize("family", ["arwkv7", "gemma3n", "mllama", "rwkv6", "rwkv6qwen2", "rwkv7", "smallthinker"])
def test_every_kind_of_state_goes_back_to_the_depth(quern, tiny, tmp_path, family):
    flags = ["--random-weights", "--quant", "Q4_K", "-d", 200, "--parallel", 2, "--stats", tmp_path / "stats.json"]
    assert bench(quern, tiny / family / "wide.json", *flags)["image_seconds"] is None
    assert json.loads((tmp_path / "stats.json").read_text())["cached_tokens"] == 200 * 2 * 4


def test_a_tower_in_another_file_is_left_out(quern, tiny):
    bench(quern, tiny / "mllama" / "model-split.gguf", "--random-weights")


def test_images_are_timed_apart(quern, tiny):
    flags = ["--random-weights", "--image", tiny / "mllama" / "image0.png", "--parallel", 2]
    assert bench(quern, tiny / "mllama" / "wide.json", *flags)["image_seconds"] > 0


def test_text_output_ends_with_memory(quern, tiny):
    lines = quern("bench", tiny / "llama", *BRIEFLY).splitlines()
    assert re.fullmatch(r"memory +[\d.]+ .B at its peak, for [\d.]+ .B of weights", lines[-1])


def counts(quern, model, *flags):
    """Each phase's bytes and operations for a token."""
    report = json.loads(quern("bench", model, "-r", 2, "-t", 2, "--no-ceilings", "--json", *flags))
    for phase in ("prefill", "decode"):
        cost = report[f"{phase}_bytes_per_token"], report[f"{phase}_operations_per_token"]
        rates = report[f"{phase}_gbps"] * 1e9, report[f"{phase}_gops"] * 1e9
        assert rates == pytest.approx([count * report[f"{phase}_tps"] for count in cost])
        yield cost


@pytest.mark.parametrize(("kv_type", "kv_bytes"), [("f16", 2), ("q8_0", 34 / 32)])
def test_work_is_counted_for_the_rows_that_are_computed(quern, config, kv_type, kv_bytes):
    flags = ["--random-weights", "-p", 10, "-n", 5, "-d", 20, "--parallel", 3, "--kv-type", kv_type]
    prefill, decode = counts(quern, config(), *flags)
    weights = WIDTH * (4 * WIDTH + 3 * HIDDEN + VOCABULARY)
    embedding, position = 2 * WIDTH, 2 * WIDTH * kv_bytes

    # Three tokens share each step's weights, and see 21 to 25 positions.
    assert decode == pytest.approx((2 * weights / 3 + embedding + 23 * position, 2 * weights + 23 * 4 * WIDTH))

    # In the only layer, a prompt's tokens but the last need just their keys and values.
    keys_and_values = 2 * WIDTH * WIDTH
    assert prefill[0] == pytest.approx(2 * weights / 30 + embedding + 30 * position / 10)
    assert prefill[1] == pytest.approx((2 * weights + 9 * 2 * keys_and_values + 30 * 4 * WIDTH) / 10)


def profile(quern, model, phase, *flags):
    """By op, its bytes and operations in a step."""
    totals = {}
    for op in bench(quern, model, "--profile", *flags)[f"{phase}_profile"]:
        cost = totals.setdefault(op["op"], [0, 0])
        cost[0] += op["gbps"] * op["ms_per_step"] * 1e6
        cost[1] += op["gops"] * op["ms_per_step"] * 1e6
    return totals


def test_attention_counts_each_visible_position_once_and_each_use_of_it(quern, config):
    # The first of two layers computes all 4 prompt tokens, at positions 20 to 23, and the second only the last.
    whole = config(num_hidden_layers=2)
    cost = profile(quern, whole, "prefill", "--random-weights", "-d", 20)["attend"]
    assert cost == pytest.approx([(24 + 24) * 4 * WIDTH, (21 + 22 + 23 + 24 + 24) * 4 * WIDTH])
    windowed = config(model_type="mistral", sliding_window=8)
    cost = profile(quern, windowed, "decode", "--random-weights", "-d", 20)["attend"]
    assert cost == pytest.approx([8 * 4 * WIDTH, 8 * 4 * WIDTH])


def test_only_chosen_experts_are_counted(quern, tiny):
    layers, expert = 3, 3 * 36 * 14
    flags = ["--random-weights", "--quant", "f32"]
    one = profile(quern, tiny / "smallthinker", "decode", *flags)["experts"]
    assert one == pytest.approx([layers * 3 * expert * 4, layers * 3 * expert * 2])
    many = profile(quern, tiny / "smallthinker", "decode", *flags, "--parallel", 10)["experts"]
    assert many[1] == pytest.approx(10 * one[1])
    assert one[0] < many[0] < 1.001 * one[0] * 7 / 3  # There are 7, and each is read once.


def test_recurrent_state_is_counted_for_each_sequence(quern, tiny):
    state = 3 * 2 * 32 * 32  # layers, heads, and a head's matrix
    cost = profile(quern, tiny / "rwkv7", "decode", "--parallel", 5)["recur"]
    assert cost == pytest.approx([5 * state * 4, 5 * state * 9])


def test_a_profile_joins_the_layers_and_accounts_for_all_the_time(quern, config):
    path = config(num_hidden_layers=3)
    *ops, rest = bench(quern, path, "--random-weights", "--quant", "Q4_K", "--profile")["decode_profile"]
    calls = {(op["op"], op["type"], op["shape"]): op["calls_per_step"] for op in ops}
    assert calls["linear", "Q4_K", f"{2 * HIDDEN} x {WIDTH}"] == calls["linear", "Q8_0", f"{WIDTH} x {HIDDEN}"] == 3
    assert (calls["attend", "F16", "4 heads of 64"], calls["linear", "Q4_K", f"{VOCABULARY} x {WIDTH}"]) == (3, 1)
    shares = [op["share"] for op in ops]
    assert shares == sorted(shares, reverse=True) and shares[-1] > 0
    assert rest["op"] == "between ops" and 0 < rest["share"] == pytest.approx(1 - sum(shares))

    text = quern("bench", path, "--random-weights", *BRIEFLY, "--profile")
    assert len(re.findall(r"(?m)^ *[\d.]+% +[\d.]+ +1 +[\d.]+ +[\d.]+  linear F16 1000 x 256$", text)) == 2
    assert "decode_profile" not in bench(quern, path, "--random-weights")


def test_a_phase_that_is_left_out_has_no_figures(quern, tiny):
    report = json.loads(quern("bench", tiny / "llama", "-p", 0, "-n", 2, "--no-ceilings", "--profile", "--json"))
    assert report.pop("prefill_runs") == [] and report["read_ceiling_gbps"] is None
    assert {value for key, value in report.items() if key.startswith("prefill")} == {None}


def test_ceilings_are_no_part_of_the_peak_memory(quern, tiny):
    report = json.loads(quern("bench", tiny / "llama", "-p", 4, "-n", 2, "--json"))
    assert report["read_ceiling_gbps"] > 0 and report["int8_ceiling_gops"] > 0
    assert report["peak_memory_bytes"] < 100e6


def test_ceilings_keep_within_a_memory_limit(quern, tiny):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (400_000_000, 400_000_000))

    process = quern.start("bench", tiny / "llama", "-p", 4, "-n", 2, "-t", 2, preexec_fn=limit, stdout=subprocess.PIPE)
    _, decode, ceiling, _ = process.communicate()[0].decode().splitlines()
    assert re.fullmatch(r"decode +[\d.]+ tokens/s over 2 tokens, [\d.]+ GB/s \(\d+%\), [\d.]+ GOP/s \(\d+%\)", decode)
    assert re.fullmatch(r"ceiling +[\d.]+ GB/s reading 100(.0)? MB, [\d.]+ GOP/s in int8 with \w+", ceiling)


def test_a_mix_gives_each_matrix_the_type_that_quantize_would(quern, config):
    # A tied head is Q6_K, as are the values and the down projection of a last layer; that one's rows need Q8_0.
    report = bench(quern, config(), "--random-weights", "--quant", "Q4_K_M")
    bits = (VOCABULARY + WIDTH) * 6.5625 + (3 * WIDTH + 2 * HIDDEN) * 4.5 + HIDDEN * 8.5
    assert report["weight_bytes"] == WIDTH * bits / 8


def test_mistakes_are_named(quern, config, tiny):
    for name in ("Q4_K_XL", "IQ1_S"):
        line = quern.error("bench", config(), "--quant", name, "--random-weights", status=2)
        assert name in line and "Q6_K" in line
    assert "hidden_size" in quern.error("bench", config(hidden_size=None), "--random-weights")
    assert "a smaller model" in quern.error("bench", config(hidden_size=1 << 20), "--random-weights")
