// Reads a tokenizer.json into its stages, and runs text through them.
#include "lazulite/tokenizer.hpp"

#include <unordered_set>

#include "core/message.hpp"
#include "core/shape_math.hpp"
#include "express/files/file_contents.hpp"
#include "formats/hugging_face/carried_files.hpp"
#include "formats/hugging_face/folder_files.hpp"
#include "formats/text/unicode.hpp"
#include "formats/tokenizer/added_tokens.hpp"
#include "formats/tokenizer/chat.hpp"
#include "formats/tokenizer/stages.hpp"
#include "lazulite/module.hpp"

namespace lz {
namespace {

using text::Setting;

/// ICU counts in 32 bits, and normalising can lengthen a text.
constexpr size_t kMostTextBytes = size_t{100} << 20;

using TextUse = std::function<void(std::string_view)>;

template <typename Read>
void readingFile(const std::filesystem::path& path, const Read& read) try {
  read();
} catch (const Error&) {
  rethrowWithContext(message("cannot load the tokenizer \"", path.string(), "\": "));
}

size_t bytesIn(const text::Strings& pieces) {
  size_t bytes = 0;
  for (const std::string& piece : pieces) bytes += piece.size();
  return bytes;
}

/// Each stage of a sequence could double the text. Unicode's own forms lengthen it 11 times at most.
void requireModestGrowth(size_t before, size_t after) {
  constexpr size_t kMostGrowth = 64;
  if (after > kMostGrowth * (before + kMostGrowth))
    fail<FileError>("the tokenizer's stages lengthen a text past the limit of ", kMostGrowth, " times");
}

Side sideOf(const Setting& settings) {
  return settings["direction"].text("Right") == "Left" ? Side::Left : Side::Right;
}

EncodeOptions truncationIn(const Setting& stored) {
  if (!stored) return {};
  const std::string strategy = stored["strategy"].text("LongestFirst");
  return {.maxLength = stored["max_length"].natural(),
          .truncation = strategy == "OnlyFirst"    ? Truncation::OnlyFirst
                        : strategy == "OnlySecond" ? Truncation::OnlySecond
                                                   : Truncation::LongestFirst,
          .truncationSide = sideOf(stored)};
}

PaddingOptions paddingIn(const Setting& stored) {
  if (!stored) return {};
  return {
      .length = stored["strategy"].isText() ? 0 : stored["strategy"]["Fixed"].natural(),
      .multipleOf = stored["pad_to_multiple_of"] ? std::max(1, stored["pad_to_multiple_of"].natural()) : 1,
      .side = sideOf(stored),
      .id = stored["pad_id"].natural()};
}

/// How many tokens each text keeps, of `room` in all.
std::pair<int64_t, int64_t> keptLengths(int64_t first, int64_t second, int64_t room, Truncation truncation) {
  if (first + second <= room) return {first, second};
  if (truncation == Truncation::LongestFirst) {
    const int64_t shorter = std::min({first, second, room / 2});
    return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
  }
  const bool cutsFirst = truncation == Truncation::OnlyFirst;
  const int64_t whole = cutsFirst ? second : first;
  if (whole >= room) {
    fail("the ", cutsFirst ? "second" : "first", " text may not be cut, and its ", whole, " tokens fill the ",
         room, " that the length limit leaves");
  }
  return cutsFirst ? std::pair(room - whole, whole) : std::pair(whole, room - whole);
}

void truncate(std::vector<Ints>& texts, int64_t specialTokens, const EncodeOptions& options) {
  if (*options.maxLength < specialTokens) {
    fail("a length limit of ", *options.maxLength, " leaves no room for the ", specialTokens,
         " special tokens");
  }
  const auto [first, second] = keptLengths(std::ssize(texts[0]), texts.size() > 1 ? std::ssize(texts[1]) : 0,
                                           *options.maxLength - specialTokens, options.truncation);
  for (size_t i = 0; i < texts.size(); ++i) {
    const int64_t kept = i == 0 ? first : second;
    if (options.truncationSide == Side::Left) texts[i].erase(texts[i].begin(), texts[i].end() - kept);
    texts[i].resize(kept);
  }
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const Setting& file)
      : model(text::wordModelOf(file["model"], vocabulary)),
        single(text::templateOf(file["post_processor"], false)),
        pair(text::templateOf(file["post_processor"], true)),
        hasDecoder(file["decoder"]),
        storedEncoding(truncationIn(file["truncation"])),
        storedPadding(paddingIn(file["padding"])),
        padId(storedPadding.id) {
    for (const Setting& each : file["normalizer"].components("normalizers"))
      normalizers.push_back(text::normalizerOf(each));
    for (const Setting& each : file["pre_tokenizer"].components("pretokenizers"))
      preTokenizers.push_back(text::preTokenizerOf(each));
    for (const Setting& each : file["decoder"].components("decoders"))
      decoders.push_back(text::decoderOf(each));
    if (file["added_tokens"]) {
      for (const Setting& each : file["added_tokens"].list()) addToken(each);
    }
    for (const char* usual : {"[PAD]", "<pad>"}) {
      if (!padId) padId = added.idOf(usual);
    }
  }

  void addToken(const Setting& entry) {
    const std::string content = entry["content"].text();
    const text::AddedToken token{entry["id"].natural(), entry["special"].flag(false),
                                 entry["single_word"].flag(false), entry["lstrip"].flag(false),
                                 entry["rstrip"].flag(false)};
    added.add(content, token.id);
    if (token.special) {
      specialIds.insert(token.id);
      specialSpellings.add(content, token);
    }
    if (entry["normalized"].flag(!token.special)) {
      normalizedTokens.add(normalizedSpellings[token.id] = normalize(content), token);
    } else {
      rawTokens.add(content, token);
    }
  }

  /// `withFile` hands over the text of the named file, if there is one.
  void readCompanions(const std::function<void(std::string_view name, const TextUse&)>& withFile) {
    withFile(hugging_face::kTokenizerConfigFile,
             [&](std::string_view json) { configure(Setting::parse(json)); });
    withFile(hugging_face::kChatTemplateFile, [&](std::string_view source) { chat.source = source; });
  }

  void configure(const Setting& config) {
    const auto named = [&](const Setting& token) {
      return token ? idOf((token.isText() ? token : token["content"]).text()) : std::nullopt;
    };
    endId = named(config["eos_token"]);
    if (const std::optional<int64_t> id = named(config["pad_token"])) padId = id;
    chat.configure(config);
  }

  std::optional<int64_t> idOf(const std::string& token) const {
    const std::optional<int32_t> id = added.idOf(token);
    return id ? id : vocabulary.idOf(token);
  }

  std::string normalize(std::string_view piece) const {
    std::string result(piece);
    for (const text::Normalizer& normalizer : normalizers) {
      result = normalizer(result);
      requireModestGrowth(piece.size(), result.size());
    }
    return result;
  }

  void encodeWords(std::string_view piece, bool isFirst, Ints& ids) const {
    text::Strings words{std::string(piece)};
    for (const text::PreTokenizer& split : preTokenizers) {
      text::Strings finer;
      for (size_t i = 0; i < words.size(); ++i) split(words[i], isFirst && i == 0, finer);
      words = std::move(finer);
      requireModestGrowth(piece.size(), bytesIn(words));
    }
    for (const std::string& word : words) model(word, ids);
  }

  Ints idsOf(std::string_view whole, bool matchSpecial, bool hasDisguises = false) const {
    if (whole.size() > kMostTextBytes)
      fail("a text of ", whole.size(), " bytes is past the limit of 100 MB; split it");
    if (const auto offset = text::firstInvalidByte(whole))
      fail("the text is not UTF-8, from byte ", *offset, " on");
    Ints ids;
    const auto onToken = [&](int32_t id) { ids.push_back(id); };
    rawTokens.split(whole, matchSpecial, onToken, [&](std::string_view raw) {
      normalizedTokens.split(normalize(raw), matchSpecial, onToken, [&](std::string_view piece) {
        encodeWords(hasDisguises ? text::undisguised(piece) : piece, ids.empty(), ids);
      });
    });
    return ids;
  }

  Encoding encode(const std::vector<std::string_view>& given, const EncodeOptions& options) const {
    std::vector<Ints> texts;
    for (const std::string_view each : given) texts.push_back(idsOf(each, options.matchSpecialTokens));
    const text::Template& layout = texts.size() == 1 ? single : pair;
    int64_t specialTokens = 0;
    for (const text::TemplatePart& part : layout) specialTokens += std::ssize(part.ids);
    if (options.maxLength) truncate(texts, options.addSpecialTokens ? specialTokens : 0, options);

    Encoding encoding;
    for (const text::TemplatePart& part : layout) {
      if (!part.text && !options.addSpecialTokens) continue;
      const Ints& ids = part.text ? texts[*part.text] : part.ids;
      encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
      encoding.typeIds.resize(encoding.ids.size(), part.typeId);
    }
    return encoding;
  }

  text::Vocabulary vocabulary;
  text::Vocabulary added;
  std::unordered_set<int64_t> specialIds;
  text::AddedTokens specialSpellings;
  text::ChatTemplate chat;
  /// Found before and after normalising.
  text::AddedTokens rawTokens;
  text::AddedTokens normalizedTokens;
  /// Those tokens decode as the text that they matched.
  std::unordered_map<int64_t, std::string> normalizedSpellings;
  std::vector<text::Normalizer> normalizers;
  std::vector<text::PreTokenizer> preTokenizers;
  text::WordModel model;
  text::Template single;
  text::Template pair;
  std::vector<text::Decoder> decoders;
  bool hasDecoder;
  EncodeOptions storedEncoding;
  PaddingOptions storedPadding;
  std::optional<int64_t> padId;
  std::optional<int64_t> endId;
};

Tokenizer Tokenizer::load(const std::filesystem::path& path) {
  std::error_code unreadable;  // opening the file reports the cause
  const std::filesystem::path file =
      std::filesystem::is_directory(path, unreadable) ? path / hugging_face::kTokenizerFile : path;
  std::shared_ptr<Parts> parts;
  readingFile(file, [&] {
    const FileContents json = FileContents::map(file);
    parts = std::make_shared<Parts>(
        Setting::parse({reinterpret_cast<const char*>(json.bytes.data()), json.bytes.size()}));
  });
  parts->readCompanions([&](std::string_view name, const TextUse& use) {
    readingFile(file.parent_path() / name, [&] {
      if (const std::optional<std::string> text = hugging_face::readCompanion(file, name)) use(*text);
    });
  });
  return Tokenizer(parts);
}

std::optional<Tokenizer> Tokenizer::carriedBy(const Module& model) {
  const std::map<std::string, std::string> metadata = model.info().metadata;
  const auto withCarried = [&](std::string_view name, const TextUse& use) {
    hugging_face::withCarriedFile(metadata, name, use);
  };
  std::shared_ptr<Parts> parts;
  withCarried(hugging_face::kTokenizerFile,
              [&](std::string_view json) { parts = std::make_shared<Parts>(Setting::parse(json)); });
  if (!parts) return {};
  parts->readCompanions(withCarried);
  return Tokenizer(parts);
}

Tokenizer Tokenizer::fromJson(std::string_view json) {
  try {
    return Tokenizer(std::make_shared<Parts>(Setting::parse(json)));
  } catch (const Error&) {
    rethrowWithContext("cannot load the tokenizer: ");
  }
}

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return parts_->encode({text}, options);
}

Encoding Tokenizer::encodePair(std::string_view first, std::string_view second,
                               const EncodeOptions& options) const {
  return parts_->encode({first, second}, options);
}

EncodedBatch Tokenizer::encodeBatch(const std::vector<std::string>& texts, const EncodeOptions& options,
                                    const PaddingOptions& padding) const {
  std::vector<Encoding> encodings;
  for (const std::string& each : texts) encodings.push_back(encode(each, options));
  return pad(encodings, padding);
}

EncodedBatch Tokenizer::pad(const std::vector<Encoding>& encodings, const PaddingOptions& options) const {
  if (options.length < 0 || options.multipleOf < 1 ||
      std::max(options.length, options.multipleOf) > INT32_MAX) {
    fail("pad: a length of ", options.length, " in multiples of ", options.multipleOf, " is not possible");
  }
  int64_t length = options.length;
  for (const Encoding& encoding : encodings) length = std::max(length, std::ssize(encoding.ids));
  length = roundUp(length, options.multipleOf);
  const std::optional<int64_t> filler = options.id ? options.id : padId();

  const Type type{DType::Int64, {std::ssize(encodings), length}};
  EncodedBatch batch{Tensor(type), Tensor::zeros(type), Tensor::zeros(type)};
  for (int64_t row = 0; row < std::ssize(encodings); ++row) {
    const auto& [ids, typeIds] = encodings[row];
    if (ids.size() != typeIds.size())
      fail("pad: row ", row, " has ", ids.size(), " ids but ", typeIds.size(), " type ids");
    const int64_t missing = length - std::ssize(ids);
    if (missing > 0 && !filler)
      fail("pad: the tokenizer names no token for padding; give the id to pad with");
    const auto rowOf = [&](Tensor& tensor) { return tensor.mutableValues<int64_t>().data() + row * length; };
    const int64_t start = options.side == Side::Left ? missing : 0;
    std::fill_n(rowOf(batch.ids), length, filler.value_or(0));
    std::ranges::copy(ids, rowOf(batch.ids) + start);
    std::ranges::copy(typeIds, rowOf(batch.typeIds) + start);
    std::fill_n(rowOf(batch.attentionMask) + start, ids.size(), 1);
  }
  return batch;
}

bool Tokenizer::hasChatTemplate() const { return !parts_->chat.source.empty(); }

std::string Tokenizer::renderChat(const Chat& chat, bool addGenerationPrompt) const {
  return parts_->chat.render(chat, addGenerationPrompt);
}

Ints Tokenizer::encodeChat(const Chat& chat, bool addGenerationPrompt) const {
  Chat harmless;
  for (const auto& [role, content] : chat) {
    harmless.push_back({text::disguised(role, parts_->specialSpellings),
                        text::disguised(content, parts_->specialSpellings)});
  }
  return parts_->idsOf(renderChat(harmless, addGenerationPrompt), /*matchSpecial=*/true,
                       /*hasDisguises=*/true);
}

std::string Tokenizer::decode(const Ints& ids, bool skipSpecialTokens) const {
  text::Strings pieces;
  for (const int64_t id : ids) {
    const std::optional<std::string> token = tokenOf(id);
    if (!token) fail<IndexError>("decode: no token has the id ", id);
    if (skipSpecialTokens && parts_->specialIds.contains(id)) continue;
    const auto normalized = parts_->normalizedSpellings.find(id);
    pieces.push_back(normalized == parts_->normalizedSpellings.end() ? *token : normalized->second);
  }
  const size_t given = bytesIn(pieces);
  for (const text::Decoder& decoder : parts_->decoders) {
    decoder(pieces);
    requireModestGrowth(given, bytesIn(pieces));
  }
  std::string result;
  for (size_t i = 0; i < pieces.size(); ++i)
    result.append(i > 0 && !parts_->hasDecoder ? " " : "").append(pieces[i]);
  return result;
}

int64_t Tokenizer::vocabularySize() const {
  const auto isNew = [&](const auto& entry) { return !parts_->vocabulary.idOf(entry.first); };
  return std::ssize(parts_->vocabulary.ids()) + std::ranges::count_if(parts_->added.ids(), isNew);
}

std::optional<int64_t> Tokenizer::idOf(std::string_view token) const {
  return parts_->idOf(std::string(token));
}

std::optional<std::string> Tokenizer::tokenOf(int64_t id) const {
  for (const text::Vocabulary* table : {&parts_->added, &parts_->vocabulary}) {
    if (const std::string* token = table->tokenOf(id)) return *token;
  }
  return std::nullopt;
}

std::optional<int64_t> Tokenizer::padId() const { return parts_->padId ? parts_->padId : parts_->endId; }
std::optional<int64_t> Tokenizer::endId() const { return parts_->endId; }
const EncodeOptions& Tokenizer::storedEncodeOptions() const { return parts_->storedEncoding; }
const PaddingOptions& Tokenizer::storedPaddingOptions() const { return parts_->storedPadding; }

}  // namespace lz
