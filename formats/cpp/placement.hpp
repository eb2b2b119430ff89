// Gives each tensor of a routine its place, and so makes statements of its steps.
#pragma once

#include "formats/cpp/params_image.hpp"
#include "formats/cpp/steps.hpp"

namespace lz::cpp {

struct PlacedRoutine {
  Texts statements;
  size_t arenaBytes = 0;
  size_t liveBytes = 0;
};

/// `inputs` and `outputs` are pointers to the program's, as text; the inputs after those are the states.
/// Constants are added to `params`.
PlacedRoutine place(const Program& program, std::vector<Step> steps, const Texts& inputs,
                    const Texts& outputs, ParamsImage& params);

std::string pointerInto(std::string_view memory, size_t offset, DType dtype);

}  // namespace lz::cpp
