#include "package.hpp"

namespace lz::python {

void bindGeneration(Package& /*package*/) {}

}  // namespace lz::python
