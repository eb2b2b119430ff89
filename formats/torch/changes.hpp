// Changes in place: they reach the tensors that share the elements, and a branch's can be taken back.
#pragma once

#include <utility>

#include "formats/torch/value.hpp"

namespace lz::torch_reader {

class Changes {
 public:
  /// A tensor or a container, and what it held at some time.
  struct Held {
    Value target;
    Value contents;
  };

  /// Gives the tensor or the container `target` the contents of `source`.
  void assign(const Value& target, const Value& source);
  /// Lets `edit` change the items of a container.
  void edit(const Value& target, const std::function<void(Values& items)>& edit);

  /// Runs `body`, and takes back what it did to older objects. Returns these, as it left them.
  std::vector<Held> undone(const std::function<void()>& body);

 private:
  struct Journal {
    uint64_t firstSerial;
    std::vector<Held> before = {};
  };

  void note(const Value& target);

  std::vector<Journal> journals_;
};

}  // namespace lz::torch_reader
