"""`bench` with random weights, and its memory figures."""

import json
import re

import pytest

BRIEFLY = ["-p", 4, "-n", 2, "-r", 1, "-t", 2]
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


def test_mistakes_are_named(quern, config, tiny):
    for name in ("Q4_K_M", "IQ1_S"):
        line = quern.error("bench", config(), "--quant", name, "--random-weights", status=2)
        assert name in line and "Q6_K" in line
    assert "hidden_size" in quern.error("bench", config(hidden_size=None), "--random-weights")
    assert "a smaller model" in quern.error("bench", config(hidden_size=1 << 20), "--random-weights")
