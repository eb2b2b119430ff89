#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "lazulite/error.hpp"
#include "lazulite/varp.hpp"

namespace lz::test {

template <typename Exception = ShapeError>
void expectRefusal(const std::string& cause, const std::function<VARP()>& build) {
  EXPECT_THAT([&] { build().read(); }, testing::ThrowsMessage<Exception>(testing::HasSubstr(cause)));
}

}  // namespace lz::test
