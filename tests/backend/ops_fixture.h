#pragma once

#include <numeric>

#include "backend/reference/reference_backend.h"
#include "checkpoint/made_rows.h"
#include "graph/passes.h"
#include "graph/trace.h"
#include "support/random_tensors.h"
#include "support/run_graph.h"

namespace quern {

using test::Table;

/// A few F32 roundings, each within 6e-8, accumulated over at most a few thousand terms.
constexpr double kRounding = 3e-6;

/// The weights that a product uses. As in ik_llama.cpp, it scales up two trellis types, and rounds IQ6_K's levels to
/// whole numbers.
inline Matrix as_multiplied(const Matrix& matrix) {
    if (matrix->type == TensorType::IQ2_KT) return std::make_shared<Tensor>(scaled(*matrix, 1.05F));
    if (matrix->type == TensorType::IQ3_KT) return std::make_shared<Tensor>(scaled(*matrix, 1.01F));
    if (matrix->type != TensorType::IQ6_K) return matrix;
    std::vector<float> values = matrix->decode_all();
    for (size_t i = 0; i < values.size(); ++i) {
        const std::byte* block = &matrix->bytes[i / 256 * 212];
        float scale = 0;
        decode(TensorType::F16, block, {&scale, 1});
        scale *= static_cast<int8_t>(block[4 + i % 256 / 16]);
        if (scale != 0) values[i] = scale * std::round(values[i] / scale);
    }
    return std::make_shared<Tensor>(Tensor::of_floats(matrix->shape, values));
}

class Ops : public testing::TestWithParam<std::string> {
protected:
    // Each program defines these two, for the device that the parameter names.
    std::unique_ptr<Backend> make_backend(const Capacity& capacity, int threads) const;
    void expect_result(const Table& reference) const;

    /// A value whose row for token t is row t of `values`.
    Value input(int width, const std::vector<float>& values) {
        tokens.resize(values.size() / width);
        std::iota(tokens.begin(), tokens.end(), 0);
        return lookup(graph, {std::make_shared<Tensor>(Tensor::of_floats({std::ssize(tokens), width}, values))});
    }
    Value random_input(int rows, int width, float spread = 1) {
        return input(width, test::random_values(rows * width, random, spread));
    }

    /// Values that rounding to int8 leaves unchanged, since every 32 of them are whole steps and reach 127.
    Value int8_input(int rows, int width) {
        std::vector<float> values(rows * width);
        for (size_t i = 0; i < values.size(); ++i)
            values[i] = (i % 32 == 0 ? 127.0F : static_cast<float>(random() % 255) - 127) / 64;
        return input(width, values);
    }

    Constant random_constant(int size) { return make_constant(test::random_values(size, random)); }
    Matrix random_matrix(TensorType type, int rows, int columns) {
        return std::make_shared<Tensor>(test::random_matrix(type, rows, columns, random));
    }

    Capacity capacity() const { return test::capacity_for(graph, static_cast<int>(tokens.size()), kv_type); }
    Table on_device(size_t chunk, int threads) const {
        return test::run_graph(*make_backend(capacity(), threads), graph, tokens, chunk, strengths);
    }
    Table on_reference() const {
        return test::run_graph(*make_reference_backend(graph, capacity()), graph, tokens, tokens.size(), strengths);
    }

    /// Leaves the graph empty.
    void check(Value output) { check(output, output); }
    /// The same, where the reference computes `expected`.
    void check(Value output, Value expected) {
        graph.output = expected.node;
        const Table reference = on_reference();
        graph.output = output.node;
        expect_result(reference);
        graph = {};
    }

    void check_product(Value x, const Matrix& matrix, const Constant& bias = nullptr) {
        check(project(x, {matrix, bias}), project(x, {as_multiplied(matrix), bias}));
    }

    Graph graph;
    std::vector<Token> tokens;
    std::vector<float> strengths;
    KvType kv_type = TensorType::F32;
    std::minstd_rand random;
};

}  // namespace quern
