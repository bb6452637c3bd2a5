#include "backend/cuda/device_memory.h"

#include <algorithm>

#include "backend/cuda/upload.h"
#include "base/checked.h"
#include "base/rounding.h"
#include "quant/formats.h"
#include "quant/unpack.h"

namespace quern::cuda {

namespace {

constexpr std::string_view kWhat = "the memory that the GPU needs";
constexpr size_t kAlignment = 256;

using Expert = op::Experts::Expert;
constexpr std::array kProducts{&Expert::gate, &Expert::up, &Expert::down};

}  // namespace

const DeviceMemory::Buffer& DeviceMemory::buffer(Key key, int64_t rows, size_t row_bytes) {
    Buffer& buffer = buffers_[key];
    QUERN_ASSERT(!is_loaded_ || (rows <= buffer.rows && row_bytes <= buffer.row_bytes));
    buffer.rows = std::max(buffer.rows, rows);
    buffer.row_bytes = std::max(buffer.row_bytes, row_bytes);
    return buffer;
}

const std::byte* DeviceMemory::weight(const void* source, size_t bytes) {
    const auto [found, is_new] = weights_.try_emplace(source, Weight{bytes});
    QUERN_ASSERT(!is_loaded_ || !is_new);
    if (is_new) sources_.push_back(source);
    return found->second.data;
}

const std::byte* DeviceMemory::table(std::span<const std::byte> numbers) {
    if (numbers.empty()) return nullptr;
    if (!weights_.contains(numbers.data())) tables_.push_back(numbers);
    return weight(numbers.data(), numbers.size());
}

const float* DeviceMemory::constant(const Constant& constant) {
    return constant ? reinterpret_cast<const float*>(table(std::as_bytes(std::span(*constant)))) : nullptr;
}

DeviceMatrix DeviceMemory::matrix(const Matrix& matrix) {
    if (!weights_.contains(matrix.get())) matrices_.push_back(matrix.get());
    DeviceMatrix result = layout_of(*matrix);
    result.data = weight(matrix.get(), bytes_of(result, result.rows));
    format::with(matrix->type, [&]<class Format>(Format) {
        result.codebook = reinterpret_cast<const uint32_t*>(table(std::as_bytes(codebook_of<Format>())));
    });
    return result;
}

/// Each matrix's updates are appended to `updates`, and its pointer to them is left for the caller.
std::vector<ExpertMatrix> DeviceMemory::describe(const Op& op, size_t which, std::vector<Update>& updates) {
    std::vector<ExpertMatrix> matrices;
    if (const auto* by_head = std::get_if<op::HeadLinear>(&op)) {
        for (const op::Projection& head : by_head->heads) matrices.push_back({matrix(head.weight)});
        return matrices;
    }
    for (const Expert& expert : std::get<op::Experts>(op).experts) {
        const op::Experts::Product& own = expert.*kProducts[which];
        matrices.push_back({matrix(own.weight), constant(own.bias), nullptr, static_cast<int>(own.updates.size())});
        for (const auto& [strength, rank, down, up] : own.updates)
            updates.push_back({strength.adapter, strength.scale, rank, constant(down), constant(up)});
    }
    return matrices;
}

const DeviceMemory::ExpertTables& DeviceMemory::experts(const Op& op) {
    const auto [found, is_new] =
        mixtures_.try_emplace(&op, std::holds_alternative<op::Experts>(op) ? kProducts.size() : 1);
    for (size_t which = 0; is_new && which < found->second.size(); ++which) {
        ExpertTable& table = found->second[which];
        std::vector<Update> updates;
        const std::vector<ExpertMatrix> matrices = describe(op, which, updates);
        for (const ExpertMatrix& expert : matrices) {
            if (std::ranges::count(table.kinds, expert.matrix.type, &DeviceMatrix::type) == 0)
                table.kinds.push_back(expert.matrix);
            table.has_additions = table.has_additions || expert.bias != nullptr || expert.update_count > 0;
        }
        table.on_device = reinterpret_cast<const ExpertMatrix*>(
            weight(&table, sizeof(ExpertMatrix) * matrices.size() + sizeof(Update) * updates.size()));
    }
    return found->second;
}

size_t DeviceMemory::weight_bytes() const {
    size_t bytes = 0;
    for (const auto& [source, weight] : weights_) bytes = checked_add(bytes, round_up(weight.bytes, kAlignment), kWhat);
    return bytes;
}

size_t DeviceMemory::buffer_bytes() const {
    size_t bytes = 0;
    for (const auto& [key, buffer] : buffers_)
        bytes = checked_add(bytes, checked_mul(buffer.rows, buffer.row_bytes, kWhat), kWhat);
    return bytes;
}

/// The driver rounds large allocations up, so a model's weights are one. A small model's are kept apart, which lets a
/// memory checker see where each ends.
void DeviceMemory::allocate_weights(Queue& queue) {
    constexpr size_t kSmallModel = size_t{16} << 20;
    std::byte* next = weight_bytes() > kSmallModel ? queue.allocate(weight_bytes()) : nullptr;
    for (const void* source : sources_) {
        Weight& weight = weights_.at(source);
        weight.data = next != nullptr ? next : queue.allocate(weight.bytes);
        if (next != nullptr) next += round_up(weight.bytes, kAlignment);
    }
}

/// A table holds addresses, so it is described again now that those are real. Its updates follow it.
void DeviceMemory::upload_expert_tables(Queue& queue) {
    for (auto& [mixture, tables] : mixtures_) {
        for (size_t which = 0; which < tables.size(); ++which) {
            auto* on_device = reinterpret_cast<ExpertMatrix*>(weights_.at(&tables[which]).data);
            std::vector<Update> updates;
            std::vector<ExpertMatrix> matrices = describe(*mixture, which, updates);
            auto* next_update = reinterpret_cast<Update*>(on_device + matrices.size());
            queue.copy(next_update, updates.data(), sizeof(Update) * updates.size());
            for (ExpertMatrix& matrix : matrices) {
                matrix.updates = next_update;
                next_update += matrix.update_count;
            }
            queue.copy(on_device, matrices.data(), sizeof(ExpertMatrix) * matrices.size());
            queue.finish();
            tables[which].on_device = on_device;
        }
    }
}

void DeviceMemory::load(const Gpu& gpu, Queue& queue, int threads) {
    is_loaded_ = true;
    for (auto& [key, buffer] : buffers_) {
        const size_t bytes = buffer.rows * buffer.row_bytes;
        if (bytes > 0) buffer.data = queue.allocate(bytes);
        // Saved pages are written out whole, and must not carry what another program left behind.
        if (bytes > 0 && (key.first == Use::Arrivals || key.first == Use::Pages)) queue.fill(buffer.data, bytes, 0);
    }
    allocate_weights(queue);
    for (const std::span<const std::byte> table : tables_)
        queue.copy(weights_.at(table.data()).data, table.data(), table.size());
    upload_expert_tables(queue);
    std::vector<Upload> uploads;
    uploads.reserve(matrices_.size());
    for (const Tensor* matrix : matrices_) uploads.push_back({matrix, weights_.at(matrix).data});
    upload(uploads, gpu, queue, threads);
}

}  // namespace quern::cuda
