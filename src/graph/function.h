#pragma once

namespace quern {

/// Those up to Max take an operand.
enum class Function {
    Add,
    Multiply,
    Subtract,
    Divide,
    Min,
    Max,
    Relu,
    Silu,
    GeluTanh,
    GeluErf,
    Sigmoid,
    Softplus,
    Tanh,
    Exp,
    Sqrt,
    Square
};

constexpr bool takes_operand(Function function) { return function <= Function::Max; }
constexpr bool commutes(Function function) { return function == Function::Add || function == Function::Multiply; }

}  // namespace quern
