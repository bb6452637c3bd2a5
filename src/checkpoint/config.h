#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/name.h"

namespace quern {

struct Transcript;

/// A family's view of its settings, the same for both formats. GGUF keys are written without their "ARCHITECTURE."
/// prefix, and an empty name means that the format has no such key. T is any type that `Metadata` serves.
///
/// What is read from a folder goes into the transcript, and so into a GGUF file that is made from it. A setting that
/// GGUF has no key for is written, and read back, under "quern." and the folder's spelling.
class Config {
public:
    /// No single size of a model comes near this. It keeps small multiples of a size inside an int.
    static constexpr int kLargestSize = 1 << 24;
    static constexpr int kMostLayers = 4096;

    explicit Config(const Checkpoint& checkpoint, Transcript* transcript = nullptr)
        : checkpoint_(&checkpoint), transcript_(transcript) {}

    /// The settings under a top-level key, such as "vision_config". An empty spelling is the top itself.
    Config section(Name name) const;
    Metadata read_image_settings() const;

    /// Spellings that are both present must agree, since readers differ on which of them wins.
    template <class T>
    std::optional<T> find(Name name) const {
        std::optional<T> value = checkpoint_->settings.find<T>(key(name));
        for (const std::string& other : keys(name)) {
            if (checkpoint_->settings.has(other) && checkpoint_->settings.find<T>(other) != value) {
                refuse(name, "contradicts " + other + "; remove one of them");
            }
        }
        if (value) note(name, as_value(*value));
        return value;
    }
    template <class T>
    T get(Name name) const {
        std::optional<T> value = find<T>(name);
        if (!value) checkpoint_->settings.fail_missing(key(name));
        return *std::move(value);
    }
    template <class T>
    T get(Name name, T fallback) const {
        note(name, as_value(fallback));
        return find<T>(name).value_or(std::move(fallback));
    }
    bool has(Name name) const { return checkpoint_->settings.has(key(name)); }
    /// Written as null, which some configs mean differently from leaving the key out.
    bool is_null(Name name) const;
    const std::vector<std::string>& strings(Name name) const { return checkpoint_->settings.strings(key(name)); }

    /// An integer from 1 to `largest`.
    int size(Name name, std::optional<int> fallback = {}, int largest = kLargestSize) const;
    /// An integer from 0 to `largest`.
    int count(Name name, int fallback, int largest = kLargestSize) const;
    /// A number, or the largest of a list that GGUF has in its place.
    int largest(Name name, int fallback) const;
    int layers() const;
    /// A list with an entry for each layer, if the key is there. T is int64_t or double.
    template <class T>
    std::optional<std::vector<T>> per_layer(Name name) const {
        std::optional<std::vector<T>> list = find<std::vector<T>>(name);
        if (list) require_layer_count(name, list->size());
        return list;
    }
    void require_layer_count(Name name, size_t entries) const;
    /// A size for each layer, from a list or from one number.
    std::vector<int> layer_sizes(Name name) const;
    /// A number above zero, which a float can hold.
    double positive(Name name, std::optional<double> fallback = {}) const;
    /// The product of two sizes, of which `name` is one, checked to be a size too.
    int product(Name name, int a, int b) const;

    /// Refuses a switch that is set to anything but the value that quern implements.
    template <class T>
    void require(Name name, T supported) const {
        if (const T found = get(name, supported); found != supported) refuse_variant(name, found, supported);
    }

    bool is_gguf() const { return checkpoint_->format == Checkpoint::Format::Gguf; }
    bool is_folder() const { return !is_gguf(); }
    /// Declares a convention in which the formats differ.
    template <class T>
    T by_format(T gguf, T hf) const {
        return is_gguf() ? std::move(gguf) : std::move(hf);
    }

    /// Declares what GGUF says under a key, where that is not just the folder's setting. A null leaves the key out.
    void in_gguf(std::string_view key, const Metadata::Value& value) const;

    /// A switch that GGUF has no key for, and that means something else there than in a folder when it is left out.
    bool folder_switch(std::string_view spelling, bool default_in_gguf, bool default_in_folder) const;

    /// Refuses the model. `problem` continues a sentence that starts with the key.
    [[noreturn]] void refuse(Name name, const std::string& problem) const;

private:
    template <class T>
    static Metadata::Value as_value(const T& value) {
        return std::conditional_t<std::is_same_v<T, int>, int64_t, const T&>(value);
    }
    bool is_transcribed() const { return transcript_ != nullptr && is_folder(); }
    void note(Name name, const Metadata::Value& value) const;
    std::string own_key(std::string_view spelling) const;

    std::vector<std::string> keys(Name name) const;
    /// The spelling that the file uses, or else the preferred one.
    std::string key(Name name) const;

    [[noreturn]] void refuse_variant(Name name, const Metadata::Value& found, const Metadata::Value& supported) const;
    int in_range(Name name, int64_t value, int smallest, int largest) const;

    const Checkpoint* checkpoint_;
    Transcript* transcript_;
    // Each is empty, or ends in a dot.
    std::string section_;
    std::string gguf_section_;
};

}  // namespace quern
