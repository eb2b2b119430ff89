// Parses a template's statements into functions that append to the text.
#include "formats/jinja/render.hpp"

#include "formats/jinja/expression.hpp"

namespace lz::jinja {
namespace {

enum class Flow : uint8_t { Onward, Break, Continue };
using Statement = std::function<Flow(Context&, std::string& output)>;

Statement printing(Expression expression) {
  return [expression = std::move(expression)](Context& context, std::string& output) {
    const std::string text = expression(context).printed();
    context.charge(text.size());
    Value::requireSize(output.append(text).size());
    return Flow::Onward;
  };
}

Value loopVariable(const List& items, int64_t i) {
  const int64_t count = std::ssize(items);
  return Value(Members{{"index", Value(i + 1)},
                       {"index0", Value(i)},
                       {"revindex", Value(count - i)},
                       {"revindex0", Value(count - i - 1)},
                       {"first", Value(i == 0)},
                       {"last", Value(i == count - 1)},
                       {"length", Value(count)},
                       {"previtem", i > 0 ? items[i - 1] : Value()},
                       {"nextitem", i + 1 < count ? items[i + 1] : Value()}});
}

struct ForLoop {
  static constexpr size_t kCostOfTurn = 8192;

  std::vector<std::string> names;
  Expression sequence;
  /// Null if every item takes part.
  Expression condition;
  Statement body;
  /// Runs if no item does.
  Statement otherwise;

  Flow operator()(Context& context, std::string& output) const {
    const Value given = sequence(context);
    context.scopes.emplace_back();
    List items;
    for (const Value& item : given.kind() == Value::Kind::Undefined ? List() : given.list()) {
      enter(context, item);
      if (!condition || condition(context).isTrue()) items.push_back(item);
    }
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      enter(context, items[i]);
      context.scopes.back()["loop"] = loopVariable(items, i);
      context.charge(kCostOfTurn);
      if (body(context, output) == Flow::Break) break;
    }
    context.scopes.pop_back();
    return items.empty() && otherwise ? otherwise(context, output) : Flow::Onward;
  }

  /// What one turn sets is gone in the next.
  void enter(Context& context, const Value& item) const {
    context.scopes.back().clear();
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      context.charge(names[i].size());
      context.scopes.back()[names[i]] = names.size() == 1 ? item : item.at(Value(i));
    }
  }
};

// NOLINTBEGIN(misc-no-recursion): `Tokens::Nesting` limits the depth
class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : tokens_(source) {}

  Statement whole() {
    Statement all = block();
    if (tokens_.accept("{%")) tokens_.failAtNext();
    return all;
  }

 private:
  /// Up to a tag that ends or continues the enclosing one.
  Statement block() {
    const Tokens::Nesting nesting(tokens_);
    std::vector<Statement> statements;
    while (tokens_.peek().kind != Token::Kind::End) {
      const std::string& keyword = tokens_.peek(1).text;
      if (tokens_.is("{%") && (keyword.starts_with("end") || keyword == "elif" || keyword == "else")) break;
      statements.push_back(statement());
    }
    return [statements = std::move(statements)](Context& context, std::string& output) {
      for (const Statement& each : statements) {
        context.charge(0);
        if (const Flow flow = each(context, output); flow != Flow::Onward) return flow;
      }
      return Flow::Onward;
    };
  }

  /// Ends the present tag, and parses the block after it.
  Statement blockAfterTag() {
    tokens_.expect("%}");
    Statement body = block();
    tokens_.expect("{%");
    return body;
  }

  Statement statement() {
    if (tokens_.peek().kind == Token::Kind::Plain)
      return printing([text = Value(tokens_.take(Token::Kind::Plain))](Context&) { return text; });
    const bool prints = tokens_.accept("{{");
    if (!prints) tokens_.expect("{%");
    Statement result = prints ? printing(parseExpression(tokens_)) : command();
    tokens_.expect(prints ? "}}" : "%}");
    return result;
  }

  Statement command() {
    if (tokens_.accept("if")) return branches();
    if (tokens_.accept("for")) return forLoop();
    if (tokens_.accept("set")) return assignment();
    if (tokens_.accept("break")) return [](Context&, std::string&) { return Flow::Break; };
    if (tokens_.accept("continue")) return [](Context&, std::string&) { return Flow::Continue; };
    // It only marks the assistant's part, for training.
    tokens_.expect("generation");
    Statement body = blockAfterTag();
    tokens_.expect("endgeneration");
    return body;
  }

  Statement branches() {
    std::vector<std::pair<Expression, Statement>> cases;
    do {
      Expression condition = parseExpression(tokens_);
      cases.emplace_back(std::move(condition), blockAfterTag());
    } while (tokens_.accept("elif"));
    if (tokens_.accept("else")) cases.emplace_back([](Context&) { return Value(true); }, blockAfterTag());
    tokens_.expect("endif");
    return [cases = std::move(cases)](Context& context, std::string& output) {
      for (const auto& [condition, body] : cases) {
        context.charge(0);
        if (condition(context).isTrue()) return body(context, output);
      }
      return Flow::Onward;
    };
  }

  Statement forLoop() {
    ForLoop loop;
    do {
      loop.names.push_back(tokens_.take(Token::Kind::Name));
    } while (tokens_.accept(","));
    tokens_.expect("in");
    loop.sequence = parseExpression(tokens_, /*conditional=*/false);
    if (tokens_.accept("if")) loop.condition = parseExpression(tokens_);
    loop.body = blockAfterTag();
    if (tokens_.accept("else")) loop.otherwise = blockAfterTag();
    tokens_.expect("endfor");
    return loop;
  }

  /// The text of a block, up to `endset`.
  Expression captured() {
    Statement body = blockAfterTag();
    tokens_.expect("endset");
    return [body = std::move(body)](Context& context) {
      std::string text;
      body(context, text);
      return Value(std::move(text));
    };
  }

  Statement assignment() {
    const std::string name = tokens_.take(Token::Kind::Name);
    const std::string member = tokens_.accept(".") ? tokens_.take(Token::Kind::Name) : "";
    Expression expression = tokens_.accept("=") ? parseExpression(tokens_) : captured();
    return [name, member, expression = std::move(expression)](Context& context, std::string&) {
      Value value = expression(context);
      if (member.empty()) {
        context.scopes.back()[name] = std::move(value);
      } else {
        context.find(name).assign(member, value);
      }
      return Flow::Onward;
    };
  }

  Tokens tokens_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

std::string render(std::string_view source, Members variables) {
  Context context;
  context.scopes.push_back(std::move(variables));
  // Templates ask whether this function is defined.
  context.scopes.back().emplace("strftime_now", true);
  std::string output;
  StatementParser(source).whole()(context, output);
  return output;
}

}  // namespace lz::jinja
