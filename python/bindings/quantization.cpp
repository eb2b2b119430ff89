#include "package.hpp"

namespace lz::python {

void bindQuantization(Package& /*package*/) {}

}  // namespace lz::python
