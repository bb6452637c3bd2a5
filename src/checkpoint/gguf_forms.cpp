#include "checkpoint/gguf_forms.h"

#include <algorithm>

#include "base/checked.h"
#include "base/mapping.h"
#include "base/rounding.h"
#include "checkpoint/made_rows.h"
#include "quant/rearrangements.h"

namespace quern {

namespace {

/// One for each row of a group.
using Movers = std::shared_ptr<const std::vector<BitMover>>;

Movers movers_for(const Rearrangement& form) {
    const BlockSize base = block_size(form.base).value();
    auto movers = std::make_shared<std::vector<BitMover>>();
    for (int row = 0; row < form.rows; ++row) {
        BitMap map(form.rows, row);
        form.describe(map);
        movers->emplace_back(std::move(map), form.share.weights / base.weights * base.bytes,
                             form.rows * form.share.bytes);
    }
    return movers;
}

Tensor in_base_type(const Tensor& stored, const Rearrangement& form, const Movers& movers) {
    const size_t blocks = stored.columns() / form.share.weights;
    const size_t header = form.share.header_bytes;
    const size_t group_size = form.rows * (header + blocks * form.share.bytes);
    const size_t base_header = block_size(form.base)->header_bytes;
    const size_t base_size = row_bytes(form.base, stored.columns());
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        for (int64_t row = first; row < first + count; ++row, to += base_size) {
            const std::byte* group = stored.bytes.data() + row / form.rows * group_size;
            const auto own_header = form.trailer_bytes > 0 ? stored.bytes.last(form.trailer_bytes).first(base_header)
                                                           : std::span(group + row % form.rows * header, header);
            std::fill(std::ranges::copy(own_header, to).out, to + base_header, std::byte{0});
            (*movers)[row % form.rows].move(group + form.rows * header, to + base_header, blocks);
        }
    };
    const auto release = [=](int64_t first, int64_t count) {
        const size_t begin = first / form.rows * group_size;
        stored.file->evict(stored.bytes.subspan(begin, divide_up(first + count, form.rows) * group_size - begin));
    };
    return made_from(stored, form.base, stored.shape, {make, release});
}

/// `scales` has a factor for each matrix, which becomes the header of its rows.
Tensor with_row_scales(const Tensor& weights, const Tensor& scales, const std::string& origin) {
    const int64_t matrices = weights.shape.size() == 3 ? weights.shape[0] : 1;
    if (scales.type != TensorType::F32 || scales.elements() != matrices) {
        fail("{}: tensor {} should be {} of F32, one for each matrix of {}, but is {} of {}; fetch the model again",
             origin, quote(scales.name), matrices, quote(weights.name), scales.elements(), scales.type_name);
    }
    const auto make = [=](int64_t first, int64_t count, std::byte* to) {
        const size_t size = weights.row_size();
        for (int64_t row = first; row < first + count; ++row) {
            to = std::copy_n(&scales.bytes[row / (weights.rows() / matrices) * sizeof(float)], sizeof(float), to);
            to = std::copy_n(weights.bytes.data() + row * size, size, to);
        }
    };
    return made_row_by_row(weights, TensorType::NVFP4_SCALED, make);
}

void replace(Tensor& stored, Tensor made) {
    made.type_name = stored.type_name;
    stored = std::move(made);
}

void join_nvfp4_scales(TensorMap& tensors, const std::string& origin) {
    constexpr std::string_view kLeaf = "weight";
    for (auto& [name, tensor] : tensors) {
        if (tensor.type != TensorType::NVFP4 || !name.ends_with(kLeaf)) continue;
        const std::string stem = name.substr(0, name.size() - kLeaf.size());
        if (const auto scales = tensors.extract(stem + "scale"))
            replace(tensor, with_row_scales(tensor, scales.mapped(), origin));
        // These are for engines that round activations, keys and values to small floats.
        for (const char* leaf : {"input_scale", "k_scale", "v_scale"}) tensors.erase(stem + leaf);
    }
}

}  // namespace

uint64_t bytes_in_gguf(const Tensor& tensor) {
    const uint64_t plain = stored_bytes(tensor);  // which also checks that the elements can be counted
    const Rearrangement* form = find_rearrangement(tensor.type);
    if (form == nullptr) return plain;
    const int64_t rows = tensor.shape.size() >= 2 ? tensor.shape.end()[-2] : 1;
    if (rows % form->rows != 0) {
        fail("tensor {} has {} rows, which do not divide into {} groups of {}; use a file in another type",
             quote(tensor.name), rows, form->name, form->rows);
    }
    if (tensor.columns() % form->share.weights != 0) {
        fail("tensor {} has rows of {}, which do not divide into {} blocks of {}; use a file in another type",
             quote(tensor.name), tensor.columns(), form->name, form->share.weights);
    }
    const std::string what = "the size of tensor " + quote(tensor.name);
    const uint64_t blocks = checked_mul(tensor.columns() / form->share.weights, form->share.bytes, what);
    const uint64_t row = checked_add(blocks, form->share.header_bytes, what);
    return checked_add(checked_mul(tensor.rows(), row, what), form->trailer_bytes, what);
}

void require_loadable(const Tensor& tensor, const std::string& origin) {
    if (find_rearrangement(tensor.type) == nullptr) require_runnable(tensor, origin);
    bytes_in_gguf(tensor);
}

void make_runnable(TensorMap& tensors, const std::string& origin) {
    join_nvfp4_scales(tensors, origin);
    std::map<TensorType, Movers> movers;
    for (auto& [name, tensor] : tensors) {
        const Rearrangement* form = find_rearrangement(tensor.type);
        if (form == nullptr) continue;
        if (!movers.contains(tensor.type)) movers[tensor.type] = movers_for(*form);
        replace(tensor, in_base_type(tensor, *form, movers[tensor.type]));
    }
}

}  // namespace quern
