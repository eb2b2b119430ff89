#include "package.hpp"

namespace lz::python {

void bindOnnx(Package& /*package*/) {}

}  // namespace lz::python
