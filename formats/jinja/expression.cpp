// Parses expressions by recursive descent, with Jinja's precedence.
#include "formats/jinja/expression.hpp"

#include <algorithm>
#include <charconv>

#include "core/message.hpp"
#include "formats/jinja/builtins.hpp"

namespace lz::jinja {
namespace {

Expression fixedValue(Value value) {
  return [value = std::move(value)](Context&) { return value; };
}

Value evaluateCharged(const Expression& expression, Context& context) {
  Value value = expression(context);
  context.charge(value.bytes());
  return value;
}

/// The arguments of a call. A positional one has no name.
struct CallArguments {
  std::vector<std::pair<std::string, Expression>> list;

  Arguments evaluate(Context& context) const {
    Arguments arguments;
    for (const auto& [name, expression] : list) {
      Value value = evaluateCharged(expression, context);
      (name.empty() ? arguments.positional.emplace_back() : arguments.named[name]) = std::move(value);
    }
    return arguments;
  }
};

// NOLINTBEGIN(misc-no-recursion): `Tokens::Nesting` limits the depth
class ExpressionParser {
 public:
  explicit ExpressionParser(Tokens& tokens) : tokens_(tokens) {}

  Expression conditional() {
    const Tokens::Nesting nesting(tokens_);
    Expression chosen = logical("or");
    if (!tokens_.accept("if")) return chosen;
    Expression condition = logical("or");
    Expression otherwise = tokens_.accept("else") ? conditional() : fixedValue({});
    return [chosen = std::move(chosen), condition = std::move(condition), otherwise = std::move(otherwise)](
               Context& context) { return (condition(context).isTrue() ? chosen : otherwise)(context); };
  }

  Expression logical(std::string_view word) {
    const bool isOr = word == "or";
    const auto operand = [&] { return isOr ? logical("and") : negation(); };
    Expression result = operand();
    while (tokens_.accept(word)) {
      result = [isOr, left = std::move(result), right = operand()](Context& context) {
        const Value first = left(context);
        context.charge(0);
        return first.isTrue() == isOr ? first : right(context);
      };
    }
    return result;
  }

 private:
  Expression negation() {
    if (!tokens_.accept("not")) return binary(0);
    const Tokens::Nesting nesting(tokens_);
    return [inner = negation()](Context& context) { return Value(!inner(context).isTrue()); };
  }

  /// The next operator, if it is of this level, from the loosest on.
  std::string acceptOperator(size_t level) {
    static const std::vector<std::vector<std::string>> kLevels = {
        {"==", "!=", "<", "<=", ">", ">=", "in"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}};
    if (level == 0 && tokens_.is("in", 1) && tokens_.accept("not") && tokens_.accept("in")) return "not in";
    const auto found =
        std::ranges::find_if(kLevels[level], [&](const std::string& sign) { return tokens_.accept(sign); });
    return found == kLevels[level].end() ? "" : *found;
  }

  Expression binary(size_t level) {
    constexpr size_t kTightest = 3;
    const auto operand = [&] { return level == kTightest ? filtered(signedTerm()) : binary(level + 1); };
    Expression result = operand();
    for (std::string sign; !(sign = acceptOperator(level)).empty();) {
      result = [sign, left = std::move(result), right = operand()](Context& context) {
        const Value first = evaluateCharged(left, context);
        return applyOperator(sign, first, evaluateCharged(right, context));
      };
    }
    return result;
  }

  Expression signedTerm() {
    if (!tokens_.accept("-")) return withPostfixes(primary());
    return [inner = withPostfixes(primary())](Context& context) {
      return applyOperator("-", Value(int64_t{0}), inner(context));
    };
  }

  /// The arguments in brackets, if there are any, after those of `call`.
  CallArguments arguments(CallArguments call = {}) {
    if (!tokens_.accept("(")) return call;
    forEachUntil(")", [&] {
      std::string name = tokens_.is("=", 1) ? tokens_.take(Token::Kind::Name) : "";
      if (!name.empty()) tokens_.expect("=");
      call.list.emplace_back(std::move(name), conditional());
    });
    return call;
  }

  void forEachUntil(std::string_view closing, const std::function<void()>& parseItem) {
    while (!tokens_.accept(closing)) {
      parseItem();
      if (!tokens_.is(closing)) tokens_.expect(",");
    }
  }

  Expression filterCall(Expression subject, const std::string& name) {
    // Templates ask for the conversation's length at each message, which must not cost its bytes.
    if (name == "length") {
      return [subject = std::move(subject)](Context& context) {
        const Value whole = subject(context);
        context.charge(whole.kind() == Value::Kind::Text ? whole.bytes() : 0);
        return Value(whole.length());
      };
    }
    CallArguments first;
    first.list.emplace_back("", std::move(subject));
    return [name, call = arguments(std::move(first))](Context& context) {
      Value result = applyFilter(name, call.evaluate(context));
      context.charge(result.bytes());
      return result;
    };
  }

  Expression testCall(Expression subject) {
    const bool negated = tokens_.accept("not");
    const std::string name = tokens_.take(Token::Kind::Name);
    CallArguments call = arguments();
    if (tokens_.peek().kind == Token::Kind::Quoted || tokens_.peek().kind == Token::Kind::Number)
      call.list.emplace_back("", primary());
    return [negated, name, subject = std::move(subject), call = std::move(call)](Context& context) {
      const Value tested = subject(context);
      context.charge(0);
      return Value(passesTest(name, tested, call.evaluate(context).get(0)) != negated);
    };
  }

  Expression filtered(Expression subject) {
    while (tokens_.is("|") || tokens_.is("is")) {
      if (tokens_.accept("is")) {
        subject = testCall(std::move(subject));
      } else {
        tokens_.expect("|");
        subject = filterCall(std::move(subject), tokens_.take(Token::Kind::Name));
      }
    }
    return subject;
  }

  static Expression member(Expression subject, Expression key) {
    return [subject = std::move(subject), key = std::move(key)](Context& context) {
      const Value whole = subject(context);
      context.charge(whole.kind() == Value::Kind::Text ? whole.bytes() : 0);
      return whole.at(evaluateCharged(key, context));
    };
  }

  /// After the opening bracket.
  Expression subscript(Expression subject) {
    const auto bound = [&] { return tokens_.is(":") || tokens_.is("]") ? fixedValue({}) : conditional(); };
    Expression start = bound();
    if (tokens_.accept("]")) return member(std::move(subject), std::move(start));
    tokens_.expect(":");
    Expression stop = bound();
    tokens_.accept(":");
    Expression step = bound();
    tokens_.expect("]");
    return [subject = std::move(subject), start = std::move(start), stop = std::move(stop),
            step = std::move(step)](Context& context) {
      return evaluateCharged(subject, context).slice(start(context), stop(context), step(context));
    };
  }

  Expression withPostfixes(Expression subject) {
    while (tokens_.is(".") || tokens_.is("[")) {
      if (tokens_.accept("[")) {
        subject = subscript(std::move(subject));
        continue;
      }
      tokens_.expect(".");
      const std::string name = tokens_.take(Token::Kind::Name);
      subject = tokens_.is("(") ? filterCall(std::move(subject), name)
                                : member(std::move(subject), fixedValue(Value(name)));
    }
    return subject;
  }

  Expression listOf(CallArguments items, std::string_view closing) {
    forEachUntil(closing, [&] { items.list.emplace_back("", conditional()); });
    return [items = std::move(items)](Context& context) { return Value(items.evaluate(context).positional); };
  }

  Expression mapping() {
    CallArguments items;
    forEachUntil("}", [&] {
      items.list.emplace_back("", conditional());
      tokens_.expect(":");
      items.list.emplace_back("", conditional());
    });
    return [items = std::move(items)](Context& context) {
      const List parts = items.evaluate(context).positional;
      Members members;
      for (size_t i = 0; i < parts.size(); i += 2) members[parts[i].text()] = parts[i + 1];
      return Value(std::move(members));
    };
  }

  Expression bracketed() {
    Expression inner = conditional();
    if (tokens_.accept(")")) return inner;
    tokens_.expect(",");
    CallArguments tuple;
    tuple.list.emplace_back("", std::move(inner));
    return listOf(std::move(tuple), ")");
  }

  Expression number() {
    const std::string& digits = tokens_.peek().text;
    int32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size()) tokens_.failAtNext();
    tokens_.take(Token::Kind::Number);
    return fixedValue(Value(int64_t{value}));
  }

  Expression primary() {
    if (tokens_.accept("(")) return bracketed();
    if (tokens_.accept("[")) return listOf({}, "]");
    if (tokens_.accept("{")) return mapping();
    if (tokens_.accept("true") || tokens_.accept("True")) return fixedValue(Value(true));
    if (tokens_.accept("false") || tokens_.accept("False")) return fixedValue(Value(false));
    if (tokens_.accept("none") || tokens_.accept("None")) return fixedValue(Value(nullptr));
    if (tokens_.peek().kind == Token::Kind::Number) return number();
    if (tokens_.peek().kind == Token::Kind::Quoted) {
      std::string joined;
      while (tokens_.peek().kind == Token::Kind::Quoted) joined += tokens_.take(Token::Kind::Quoted);
      return fixedValue(Value(std::move(joined)));
    }
    const std::string name = tokens_.take(Token::Kind::Name);
    if (!tokens_.is("(")) return [name](Context& context) { return context.find(name); };
    return [name, call = arguments()](Context& context) {
      Value result = callFunction(name, call.evaluate(context));
      context.charge(result.bytes());
      return result;
    };
  }

  Tokens& tokens_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

Value Context::find(const std::string& name) const {
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return found->second;
  }
  return {};
}

void Context::charge(size_t bytes) {
  constexpr size_t kCostOfStep = 128;
  constexpr size_t kBudget = size_t{256} << 20;
  spent_ += kCostOfStep + bytes;
  if (spent_ > kBudget) fail("it does not finish within the limit of its work");
}

Expression parseExpression(Tokens& tokens, bool conditional) {
  ExpressionParser parser(tokens);
  return conditional ? parser.conditional() : parser.logical("or");
}

}  // namespace lz::jinja
