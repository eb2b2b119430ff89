#include "package.hpp"

namespace lz::python {

void bindData(Package& /*package*/) {}

}  // namespace lz::python
