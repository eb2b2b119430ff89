// What the text in a table's cells stands for: numbers, or classes.
#pragma once

#include "lazulite/shape.hpp"
#include "train/data/tables/table.hpp"

namespace lz {

/// Nothing unless all of `cell` is one finite number.
std::optional<double> parseNumber(std::string cell, char decimal);
/// With either decimal mark.
bool looksLikeNumber(const std::string& cell);
/// The mark that these columns use. Throws if every one of them may as well group thousands.
char decimalMarkOf(const Table& table, const std::vector<size_t>& columns);

/// Each row's position in `classNames`. If that is empty, it gets the column's distinct cells in sorted
/// order.
Ints numberClasses(const Table& table, size_t column, std::vector<std::string>& classNames);

}  // namespace lz
