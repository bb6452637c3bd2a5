#include "checkpoint/gguf_writer.h"

#include <algorithm>
#include <set>
#include <type_traits>
#include <utility>
#include <variant>

#include "base/checked.h"
#include "base/rounding.h"
#include "checkpoint/gguf.h"

namespace quern {

namespace {

using Kind = GgufKind;

constexpr uint32_t kVersion = 3;
constexpr size_t kLongestTensorName = 63;  // llama.cpp's limit

template <class T>
bool all_fit(std::span<const int64_t> values) {
    return std::ranges::all_of(values, [](int64_t value) { return std::in_range<T>(value); });
}

Kind usual_kind(std::string_view /*key*/, bool /*value*/) { return Kind::Bool; }
Kind usual_kind(std::string_view /*key*/, double /*value*/) { return Kind::F32; }
Kind usual_kind(std::string_view /*key*/, const std::vector<double>& /*values*/) { return Kind::F32; }
Kind usual_kind(std::string_view /*key*/, const std::string& /*value*/) { return Kind::String; }
Kind usual_kind(std::string_view /*key*/, const std::vector<std::string>& /*values*/) { return Kind::String; }

Kind usual_kind(std::string_view key, int64_t value) {
    if (std::in_range<uint32_t>(value) && !key.starts_with("general.sampling.")) return Kind::U32;
    if (std::in_range<int32_t>(value)) return Kind::I32;
    return value < 0 ? Kind::I64 : Kind::U64;
}

Kind usual_kind(std::string_view key, const std::vector<int64_t>& values) {
    const bool are_flags = std::ranges::all_of(values, [](int64_t value) { return value == 0 || value == 1; });
    if (key.ends_with(".attention.sliding_window_pattern") && are_flags) return Kind::Bool;
    if (key == "tokenizer.ggml.precompiled_charsmap" && all_fit<uint8_t>(values)) return Kind::U8;
    return all_fit<int32_t>(values) ? Kind::I32 : Kind::I64;
}

class HeaderWriter {
public:
    HeaderWriter(uint64_t tensor_count, uint64_t key_count) {
        put(kVersion);
        put(tensor_count);
        put(key_count);
    }

    void put_entry(const std::string& key, const Metadata::Value& value, std::optional<Kind> stored) {
        put_string(key);
        std::visit(
            [&]<class T>(const T& held) {
                if constexpr (!std::is_same_v<T, std::monostate>)
                    put_value(stored.value_or(usual_kind(key, held)), held);
            },
            value);
    }

    /// `offset` is within the data section.
    void put_tensor(const GgufWriter::Declaration& tensor, uint64_t offset) {
        put_string(tensor.name);
        put(static_cast<uint32_t>(tensor.shape.size()));
        std::for_each(tensor.shape.rbegin(), tensor.shape.rend(), [&](int64_t size) { put(size); });
        put(tensor.type);
        put(offset);
    }

    std::string_view bytes() const { return bytes_; }

private:
    template <class T>
    void put(T value) {
        bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    }

    void put_string(const std::string& text) {
        put<uint64_t>(text.size());
        bytes_ += text;
    }

    template <class T>
    void put_value(Kind kind, const T& value) {
        put(kind);
        put_item(kind, value);
    }

    template <class T>
    void put_value(Kind kind, const std::vector<T>& items) {
        put(Kind::Array);
        put(kind);
        put<uint64_t>(items.size());
        for (const T& item : items) put_item(kind, item);
    }

    void put_item(Kind kind, const std::string& text) {
        QUERN_ASSERT(kind == Kind::String);
        put_string(text);
    }

    void put_item(Kind kind, double value) {
        QUERN_ASSERT(kind == Kind::F32 || kind == Kind::F64);
        kind == Kind::F32 ? put(static_cast<float>(value)) : put(value);
    }

    void put_item(Kind kind, bool value) { put_item(kind, int64_t{value ? 1 : 0}); }

    void put_item(Kind kind, int64_t value) {
        switch (kind) {
            case Kind::Bool:
            case Kind::U8: return put_narrowed<uint8_t>(value);
            case Kind::I8: return put_narrowed<int8_t>(value);
            case Kind::U16: return put_narrowed<uint16_t>(value);
            case Kind::I16: return put_narrowed<int16_t>(value);
            case Kind::U32: return put_narrowed<uint32_t>(value);
            case Kind::I32: return put_narrowed<int32_t>(value);
            default: QUERN_ASSERT(kind == Kind::U64 || kind == Kind::I64); return put(value);
        }
    }

    template <class T>
    void put_narrowed(int64_t value) {
        QUERN_ASSERT(std::in_range<T>(value));
        put(static_cast<T>(value));
    }

    std::string bytes_{kGgufMagic};
};

/// The architecture leads, so that it can be read from the start of a download.
std::vector<std::string> keys_to_write(const Metadata& metadata) {
    std::vector<std::string> keys;
    for (const auto& [key, value] : metadata.entries()) {
        if (!metadata.has(key) || key.starts_with("split.")) continue;
        keys.insert(key == "general.architecture" ? keys.begin() : keys.end(), key);
    }
    return keys;
}

/// The tensor's size in bytes, if a file can hold it.
uint64_t checked_size(const GgufWriter::Declaration& declared, const std::filesystem::path& path) {
    const auto refuse = [&](const std::string& problem) {
        fail("cannot write {}: tensor {} {}", path.string(), quote(declared.name), problem);
    };
    if (declared.name.size() > kLongestTensorName) {
        refuse(fmt::format("has a name of more than {} bytes; shorten it", kLongestTensorName));
    }
    if (declared.shape.size() > kGgufMostAxes) {
        refuse(fmt::format("has {} axes, and GGUF allows {}; merge some", declared.shape.size(), kGgufMostAxes));
    }
    const std::optional<BlockSize> block = block_size(declared.type);
    if (!block) refuse(fmt::format("is {}; use one of {}", type_name(declared.type), runnable_type_names()));
    if (const int64_t columns = declared.shape.empty() ? 1 : declared.shape.back(); columns % block->weights != 0) {
        refuse(fmt::format("has rows of {}, which do not divide into {} blocks of {}; use another type", columns,
                           type_name(declared.type), block->weights));
    }
    Tensor tensor;
    tensor.name = declared.name;
    tensor.type = declared.type;
    tensor.shape = declared.shape;
    return stored_bytes(tensor);
}

}  // namespace

GgufWriter::GgufWriter(const std::filesystem::path& path, const Metadata& metadata,
                       std::span<const Declaration> tensors)
    : file_(path), alignment_(gguf_alignment(metadata)) {
    const std::vector<std::string> keys = keys_to_write(metadata);
    HeaderWriter header(tensors.size(), keys.size());
    for (const std::string& key : keys) header.put_entry(key, metadata.entries().at(key), metadata.stored_kind(key));

    std::set<std::string_view> names;
    uint64_t offset = 0;
    for (const Declaration& tensor : tensors) {
        if (!names.insert(tensor.name).second) {
            fail("cannot write {}: two tensors are named {}; rename one", path.string(), quote(tensor.name));
        }
        const uint64_t size = checked_size(tensor, path);
        header.put_tensor(tensor, offset);
        offset = checked_add(offset, round_up(size, alignment_), "the size of the tensors");
        if (size > 0) awaited_.push_back(size);
    }
    std::ranges::reverse(awaited_);
    append(header.bytes());
    align();
}

void GgufWriter::write(std::span<const std::byte> piece) {
    if (piece.empty()) return;
    QUERN_ASSERT(!awaited_.empty() && piece.size() <= awaited_.back());
    append({reinterpret_cast<const char*>(piece.data()), piece.size()});
    awaited_.back() -= piece.size();
    if (awaited_.back() == 0) {
        awaited_.pop_back();
        align();  // after the last tensor too, which llama.cpp reads with its padding
    }
}

void GgufWriter::publish() {
    QUERN_ASSERT(awaited_.empty());
    file_.publish();
}

void GgufWriter::append(std::string_view bytes) {
    file_.write(bytes);
    written_ += bytes.size();
}

void GgufWriter::align() { append(std::string(round_up(written_, alignment_) - written_, '\0')); }

}  // namespace quern
