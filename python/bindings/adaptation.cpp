#include "package.hpp"

namespace lz::python {

void bindAdaptation(Package& /*package*/) {}

}  // namespace lz::python
