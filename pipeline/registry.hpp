// Named functions: the built-in ones, and those that users add.
#pragma once

#include <mutex>

#include "pipeline/settings.hpp"

namespace lz::pipelines {

template <typename Function>
class Registry {
 public:
  using Table = std::map<std::string, Function>;

  Registry(const char* noun, Table builtIn) : noun_(noun), builtIn_(std::move(builtIn)), known_(builtIn_) {}

  /// An empty function brings back the built-in one, if there is one.
  void set(const std::string& name, Function function) {
    if (name.empty()) fail("a ", noun_, " needs a name");
    if (!function && builtIn_.contains(name)) function = builtIn_.at(name);
    const std::scoped_lock lock(mutex_);
    known_[name].swap(function);
    if (!known_[name]) known_.erase(name);
  }

  Function named(const std::string& name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = known_.find(name);
    if (found == known_.end())
      fail("there is no ", noun_, " \"", name, "\"; the known ones are ", quotedList(keysOf(known_)));
    return found->second;
  }

  Names names() const {
    const std::scoped_lock lock(mutex_);
    return keysOf(known_);
  }

 private:
  const char* noun_;
  Table builtIn_;
  mutable std::mutex mutex_;
  Table known_;
};

}  // namespace lz::pipelines
