#include "package.hpp"

namespace lz::python {

void bindExport(Package& /*package*/) {}

}  // namespace lz::python
