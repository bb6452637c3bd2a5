// An importance matrix: how strongly some text drives each input of each weight matrix. The files are llama.cpp's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace quern {

struct Importance {
    enum class Format { Gguf, Dat };

    /// One tensor's. A plain matrix counts as one expert.
    struct Entry {
        std::vector<double> sums;  ///< [experts, columns], of squared inputs.
        /// The rows in each expert's sums. A .dat file keeps one count for a whole stack.
        std::vector<int64_t> counts;

        /// `sums`, each divided by its count. An expert that no token used has all ones.
        std::vector<float> means() const;
    };

    /// Either format, whatever the file's name.
    static Importance read(const std::filesystem::path& path);
    /// Whole or not at all.
    void write(const std::filesystem::path& path, Format format) const;

    /// The weight of each column's squared error in one expert of a tensor, or nothing if it has no entry. Refuses an
    /// entry of another size.
    std::vector<float> column_weights(std::string_view tensor, int64_t columns, int64_t expert = 0,
                                      int64_t experts = 1) const;

    /// Adds what was gathered from other text for the same model.
    void merge(const Importance& other);

    std::map<std::string, Entry, std::less<>> entries;  ///< By GGUF tensor name.
    std::vector<std::string> datasets;
    int64_t chunk_count = 0;
    int64_t chunk_size = 0;  ///< In tokens.
};

}  // namespace quern
