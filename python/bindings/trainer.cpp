#include "package.hpp"

namespace lz::python {

void bindTrainer(Package& /*package*/) {}

}  // namespace lz::python
