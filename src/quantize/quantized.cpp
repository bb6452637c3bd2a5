#include "quantize/quantized.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/half.h"
#include "checkpoint/made_rows.h"
#include "models/model.h"
#include "quant/encode.h"
#include "quantize/column_weights.h"
#include "quantize/for_each_row.h"

namespace quern {

namespace {

/// `encode` would clip such a weight. Every type but F32 and BF16 rests on F16's range.
void require_in_range(TensorType type, std::span<const float> values) {
    if (type == TensorType::F32 || type == TensorType::BF16) return;
    const auto is_too_large = [](float value) { return std::abs(value) > kLargestHalf && std::isfinite(value); };
    if (std::ranges::any_of(values, is_too_large))
        fail("a weight is too large for {}; give this tensor BF16 with --tensor-type", type_name(type));
}

/// `sources` has one for each equal run of rows. With none, all columns weigh alike.
Tensor encoded(const Tensor& source, TensorType type, std::vector<ColumnWeights::Source> sources) {
    const int64_t run = source.rows() / std::max<int64_t>(std::ssize(sources), 1);
    const size_t row_size = row_bytes(type, source.columns());
    auto make = [=, sources = std::move(sources)](int64_t first, int64_t count, std::byte* to) {
        std::vector<float> weights;
        for_each_row(source, first, count, [&](int64_t row, std::span<const float> values) {
            if (!sources.empty() && (row == first || row % run == 0)) weights = sources[row / run]();
            try {
                require_in_range(type, values);
                encode(type, values, to + (row - first) * row_size, weights);
            } catch (const Error& error) {
                fail("in tensor {}, {}", quote(source.name), error.what());
            }
        });
    };
    return made_row_by_row(source, type, std::move(make));
}

/// What an earlier quantization said of itself is dropped.
Metadata described(const Metadata& settings, const Recipe& recipe) {
    constexpr int64_t kQuantizationVersion = 2;
    Metadata result = settings;
    for (const auto& [key, value] : settings.entries()) {
        if (key.starts_with("quantize.imatrix.")) result.set(key, {});
    }
    result.set("general.file_type", int64_t{recipe.mix.file_type});
    result.set("general.quantization_version", kQuantizationVersion);
    if (const Importance* importance = recipe.importance.get()) {
        const auto file_name = [](const std::filesystem::path& path) { return path.filename().string(); };
        result.set("quantize.imatrix.file", file_name(recipe.importance_file));
        result.set("quantize.imatrix.entries_count", int64_t{std::ssize(importance->entries)});
        if (importance->chunk_count > 0) result.set("quantize.imatrix.chunks_count", importance->chunk_count);
        if (!importance->datasets.empty()) result.set("quantize.imatrix.dataset", file_name(importance->datasets[0]));
    }
    return result;
}

}  // namespace

Checkpoint quantized(const Checkpoint& gguf, const Recipe& recipe) {
    const Graph graph = Model::trace(gguf).graph;
    return quantized(gguf, recipe, graph, choose_types(gguf, recipe));
}

Checkpoint quantized(const Checkpoint& gguf, const Recipe& recipe, const Graph& graph, const TypeChoices& types) {
    const ColumnWeights weights(gguf, graph, recipe.importance.get());
    Checkpoint result = gguf;
    result.settings = described(gguf.settings, recipe);
    for (const auto& [name, choice] : types) {
        Tensor& tensor = result.tensors.at(name);
        if (choice.type == tensor.type) continue;
        tensor = is_quantized(choice.type) ? encoded(tensor, choice.type, weights.of(tensor))
                                           : encoded(tensor, choice.type, {});
    }
    return result;
}

}  // namespace quern
