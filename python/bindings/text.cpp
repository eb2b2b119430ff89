#include "package.hpp"

namespace lz::python {

void bindText(Package& /*package*/) {}

}  // namespace lz::python
