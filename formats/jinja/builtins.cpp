// The operators, filters, methods, tests and functions that a template may use.
#include "formats/jinja/builtins.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>

#include "core/message.hpp"
#include "formats/text/finding.hpp"

namespace lz::jinja {
namespace {

using Kind = Value::Kind;

/// Unlike `find`, it takes linear time whatever the texts.
size_t findText(std::string_view whole, std::string_view part) {
  const void* found = memmem(whole.data(), whole.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - whole.data();
}

bool contains(const Value& whole, const Value& part) {
  if (whole.kind() == Kind::Undefined) return false;
  if (whole.kind() == Kind::Text) return findText(whole.text(), part.text()) != std::string_view::npos;
  if (whole.kind() == Kind::Mapping) return whole.at(part).kind() != Kind::Undefined;
  return std::ranges::find(whole.list(), part) != whole.list().end();
}

int64_t arithmetic(std::string_view sign, int64_t a, int64_t b) {
  constexpr int64_t kLargest = int64_t{1} << 31;
  if (std::max(std::abs(a), std::abs(b)) > kLargest) fail("a number is past the limit of 2^31");
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign != "%" && sign != "//") fail("the operator ", sign, " is not supported");
  if (b == 0) fail("it divides by 0");
  const int64_t rest = (a % b + b) % b;
  return sign == "%" ? rest : (a - rest) / b;
}

List splitText(std::string_view whole, const Value& separator, const Value& most) {
  if (separator.text().empty()) fail("a separator is empty");
  const int64_t limit = most.kind() == Kind::Undefined ? -1 : most.integer();
  List parts;
  for (size_t at = 0; std::ssize(parts) != limit && (at = findText(whole, separator.text())) != whole.npos;) {
    Value::requireSize(parts.size() * Value().bytes());
    parts.emplace_back(std::string(whole.substr(0, at)));
    whole.remove_prefix(at + separator.text().size());
  }
  parts.emplace_back(std::string(whole));
  return parts;
}

Value joinTexts(const List& parts, const std::string& separator) {
  std::string joined;
  for (const Value& part : parts) {
    joined.append(&part == parts.data() ? "" : separator).append(part.printed());
    Value::requireSize(joined.size());
  }
  return Value(std::move(joined));
}

Value stripped(const std::string& whole, const Value& characters, bool left, bool right) {
  size_t begin = text::skipWhitespace(whole, 0);
  size_t end = text::trailingWhitespace(whole);
  if (characters.kind() == Kind::Text) {
    constexpr int64_t kMostCharacters = 64;
    const std::string& set = characters.text();
    if (characters.length() != std::ssize(set) || characters.length() > kMostCharacters)
      fail("only a few ASCII characters can be stripped");
    begin = std::min(whole.find_first_not_of(set), whole.size());
    end = whole.find_last_not_of(set) + 1;
  }
  if (!left) begin = 0;
  if (!right) end = whole.size();
  return Value(whole.substr(begin, std::max(begin, end) - begin));
}

/// In lower case, but for the first character and any that follows one of `separators`.
Value capitalized(std::string_view given, std::string_view separators) {
  std::string result;
  for (size_t end = 0; end < given.size();) {
    const size_t start = end;
    text::nextCharacter(given, end);
    const bool startsWord = start == 0 || separators.find(given[start - 1]) != std::string_view::npos;
    result += (startsWord ? text::uppercased : text::lowercased)(given.substr(start, end - start));
  }
  return Value(std::move(result));
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
Value chosenItems(std::string_view name, const Arguments& arguments) {
  const size_t testAt = name.ends_with("attr") ? 2 : 1;
  const Value items = arguments.get(0);
  const Value test = arguments.get(testAt);
  List chosen;
  for (const Value& item : items.list()) {
    const Value subject = testAt == 2 ? item.at(arguments.get(1)) : item;
    const bool passes = test.kind() == Kind::Undefined
                            ? subject.isTrue()
                            : passesTest(test.text(), subject, arguments.get(testAt + 1));
    if (passes == name.starts_with("select")) chosen.push_back(item);
  }
  return Value(std::move(chosen));
}

Value countedRange(const Arguments& arguments) {
  const size_t given = arguments.positional.size();
  const int64_t stop = arguments.get(given > 1 ? 1 : 0).integer();
  const int64_t step = given > 2 ? arguments.get(2).integer() : 1;
  List numbers;
  for (int64_t i = given > 1 ? arguments.get(0).integer() : 0; step > 0 ? i < stop : i > stop;
       i = arithmetic("+", i, step)) {
    Value::requireSize(numbers.size() * Value().bytes());
    numbers.emplace_back(i);
  }
  return Value(std::move(numbers));
}

Value timeNow(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> formatted{};
  const size_t length = std::strftime(formatted.data(), formatted.size(), format.c_str(), &local);
  return Value(text::repaired({formatted.data(), length}));
}

}  // namespace

Value Arguments::get(size_t position, const std::string& name) const {
  if (position < positional.size()) return positional[position];
  const auto found = named.find(name);
  return found == named.end() ? Value() : found->second;
}

Value applyOperator(std::string_view sign, const Value& left, const Value& right) {
  if (sign == "==" || sign == "!=") return Value((left == right) == (sign == "=="));
  if (sign == "in" || sign == "not in") return Value(contains(right, left) == (sign == "in"));
  if (sign == "~") return Value(left.printed() + right.printed());
  if (sign == "+" && left.kind() == Kind::Text) return Value(left.text() + right.text());
  if (sign == "+" && left.kind() == Kind::List) {
    List items = left.list();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return Value(std::move(items));
  }
  const int64_t a = left.integer();
  const int64_t b = right.integer();
  if (sign[0] != '<' && sign[0] != '>') return Value(arithmetic(sign, a, b));
  return Value(a == b ? sign.ends_with('=') : (a < b) == (sign[0] == '<'));
}

Value applyFilter(std::string_view name, const Arguments& arguments) {
  Value subject = arguments.get(0);
  if (name == "length" || name == "count") return Value(subject.length());
  if (name == "first" || name == "last") return subject.at(Value(int64_t{name == "first" ? 0 : -1}));
  if (name == "reverse") return subject.slice({}, {}, Value(int64_t{-1}));
  if (name == "list") return Value(subject.list());
  if (name == "join") return joinTexts(subject.list(), arguments.get(1, "d").printed());
  if (name == "get")
    return contains(subject, arguments.get(1)) ? subject.at(arguments.get(1))
           : arguments.positional.size() > 2   ? arguments.get(2)
                                               : Value(nullptr);
  if (name == "default" || name == "d") {
    const bool lacks =
        subject.kind() == Kind::Undefined || (arguments.get(2, "boolean").isTrue() && !subject.isTrue());
    return lacks ? arguments.get(1, "default_value") : subject;
  }
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return chosenItems(name, arguments);
  if (name == "string" || name == "safe") return Value(subject.printed());
  if (name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(subject.printed(), arguments.get(1, "chars"), name != "rstrip", name != "lstrip");
  if (name == "lower") return Value(text::lowercased(subject.printed()));
  if (name == "upper") return Value(text::uppercased(subject.printed()));
  if (name == "capitalize") return capitalized(subject.printed(), "");
  if (name == "title") return capitalized(subject.printed(), " \t\n-([{<");
  if (name == "startswith") return Value(subject.text().starts_with(arguments.get(1).text()));
  if (name == "endswith") return Value(subject.text().ends_with(arguments.get(1).text()));
  if (name == "split")
    return Value(splitText(subject.text(), arguments.get(1, "sep"), arguments.get(2, "maxsplit")));
  if (name == "replace")
    return joinTexts(splitText(subject.printed(), arguments.get(1), arguments.get(3, "count")),
                     arguments.get(2).text());
  fail("the filter or method \"", name, "\" is not supported");
}

bool passesTest(std::string_view name, const Value& subject, const Value& argument) {
  const Kind kind = subject.kind();
  if (name == "defined" || name == "undefined") return (kind == Kind::Undefined) == (name == "undefined");
  if (name == "none") return kind == Kind::None;
  if (name == "boolean") return kind == Kind::Bool;
  if (name == "true" || name == "false") return kind == Kind::Bool && subject.isTrue() == (name == "true");
  if (name == "integer" || name == "number") return kind == Kind::Integer;
  if (name == "string") return kind == Kind::Text;
  if (name == "mapping") return kind == Kind::Mapping;
  if (name == "iterable" || name == "sequence") return kind >= Kind::Text || kind == Kind::Undefined;
  if (name == "odd" || name == "even") return (subject.integer() % 2 == 0) == (name == "even");
  if (name == "equalto" || name == "eq" || name == "==") return subject == argument;
  if (name == "ne" || name == "!=") return subject != argument;
  fail("the test \"", name, "\" is not supported");
}

Value callFunction(std::string_view name, const Arguments& arguments) {
  if (name == "raise_exception") fail("it refuses this conversation: ", arguments.get(0).printed());
  if (name == "namespace") return Value::newNamespace(arguments.named);
  if (name == "range") return countedRange(arguments);
  if (name == "strftime_now") return timeNow(arguments.get(0).text());
  fail("the function \"", name, "\" is not supported");
}

}  // namespace lz::jinja
