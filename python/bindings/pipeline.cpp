#include "package.hpp"

namespace lz::python {

void bindPipeline(Package& /*package*/) {}

}  // namespace lz::python
