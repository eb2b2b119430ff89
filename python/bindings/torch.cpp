#include "package.hpp"

namespace lz::python {

void bindTorch(Package& /*package*/) {}

}  // namespace lz::python
