// The element-wise ops that are functions of the C library. A row here is the op's row in the op table, its
// kernel wherever backend/tile/map_kernels.cpp has no vector form, and its code in generated C++.
#pragma once

#include <array>
#include <cmath>
#include <string_view>

#include "core/op.hpp"

namespace lz {

struct MathFunction {
  Op op;
  /// Of the op, and of the function in namespace std.
  std::string_view name;
  double (*exact)(double);
};

inline constexpr auto kMathFunctions = std::to_array<MathFunction>({
    {Op::Exp, "exp", [](double x) { return std::exp(x); }},
    {Op::Expm1, "expm1", [](double x) { return std::expm1(x); }},
    {Op::Log, "log", [](double x) { return std::log(x); }},
    {Op::Log1p, "log1p", [](double x) { return std::log1p(x); }},
    {Op::Sin, "sin", [](double x) { return std::sin(x); }},
    {Op::Cos, "cos", [](double x) { return std::cos(x); }},
    {Op::Tan, "tan", [](double x) { return std::tan(x); }},
    {Op::Asin, "asin", [](double x) { return std::asin(x); }},
    {Op::Acos, "acos", [](double x) { return std::acos(x); }},
    {Op::Atan, "atan", [](double x) { return std::atan(x); }},
    {Op::Sinh, "sinh", [](double x) { return std::sinh(x); }},
    {Op::Cosh, "cosh", [](double x) { return std::cosh(x); }},
    {Op::Tanh, "tanh", [](double x) { return std::tanh(x); }},
    {Op::Asinh, "asinh", [](double x) { return std::asinh(x); }},
    {Op::Acosh, "acosh", [](double x) { return std::acosh(x); }},
    {Op::Atanh, "atanh", [](double x) { return std::atanh(x); }},
    {Op::Erf, "erf", [](double x) { return std::erf(x); }},
    {Op::Erfc, "erfc", [](double x) { return std::erfc(x); }},
});

}  // namespace lz
