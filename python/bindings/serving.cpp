#include "package.hpp"

namespace lz::python {

void bindServing(Package& /*package*/) {}

}  // namespace lz::python
