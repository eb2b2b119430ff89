// Branches and loops that are part of the graph, so that they follow inputs, save, load and differentiate.
//
// The functions are called only to record what they build. They may use variables from outside, and must not
// read the ones that they are handed.
#pragma once

#include <functional>

#include "lazulite/varp.hpp"

namespace lz {

/// The results of one branch, chosen by one bool. They agree in number, dtype and rank; only that branch
/// runs.
VARPS cond(const VARP& condition, const std::function<VARPS()>& then,
           const std::function<VARPS()>& otherwise);

/// Replaces the state by `body(state)` while `condition(state)` holds, and returns the last state.
/// Whatever `body` returns after the state is stacked along a new first axis, and returned after it.
VARPS whileLoop(const std::function<VARP(const VARPS& state)>& condition,
                const std::function<VARPS(const VARPS& state)>& body, const VARPS& initial);

/// A loop over the first axis of `sequences`, whose `body` and result are as for `whileLoop`.
/// With `reverse` it starts at the end; stacked results stay in the sequences' order.
VARPS scan(const std::function<VARPS(const VARPS& state, const VARPS& items)>& body, const VARPS& initial,
           const VARPS& sequences, bool reverse = false);

}  // namespace lz
