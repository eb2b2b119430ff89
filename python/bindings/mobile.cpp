#include "package.hpp"

namespace lz::python {

void bindMobile(Package& /*package*/) {}

}  // namespace lz::python
