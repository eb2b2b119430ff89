// The converters that users have registered, for the readers of foreign formats.
#pragma once

#include <map>
#include <string>

#include "lazulite/converters.hpp"

namespace lz {

using UserConverters = std::map<std::string, Converter, std::less<>>;

/// A copy, by op, which later registrations leave as it is.
UserConverters userConverters(const std::string& format);

}  // namespace lz
