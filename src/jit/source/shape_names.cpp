#include "jit/source/shape_names.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "base/text.hpp"
#include "jit/source/scanner.hpp"

namespace oncejit::jit {
namespace {

/// `kMaxSeqLen2` gives `k max seq len`.
std::string spaced_words(std::string_view name) {
  const auto upper = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  const auto lower = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  std::string words;
  for (std::size_t i = 0; i < name.size(); ++i) {
    const bool starts_word =
        i > 0 && upper(name[i]) && (lower(name[i - 1]) || (i + 1 < name.size() && lower(name[i + 1])));
    if (starts_word) words += ' ';
    words += name[i] == '_' || is_digit(name[i]) ? ' ' : name[i];
  }
  return base::lower_case(words);
}

bool listed(std::string_view word, std::string_view list) {
  const auto entries = base::split(list, " ");
  return std::ranges::find(entries, word) != entries.end();
}

}  // namespace

bool names_a_shape(std::string_view name) {
  constexpr std::string_view fixed_choices =
      "per block tile chunk warp group unroll is has use with first major type dtype layout";
  constexpr std::string_view shapes =
      "seq seqs seqlen seqlens sequence sequences seqlength sequencelength sl batch batches batchsize bs bsz "
      "tokens "
      "ntokens numtokens heads nheads numheads pages npages numpages rows nrows numrows numel nelem "
      "nelements "
      "elements qlen kvlen ctxlen maxlen stride strides alignment aligned shape";
  constexpr std::string_view counts = "n num number count total len length";
  constexpr std::string_view counted =
      "token head qh kh page row element elem elems item items request requests sample samples ctx context "
      "prompt "
      "input query q kv key cache max";

  const std::string spaced = spaced_words(name);
  const auto words = base::split(spaced, " ");
  const auto any_of = [&](std::string_view list) {
    return std::ranges::any_of(words, [&](std::string_view word) { return listed(word, list); });
  };
  if (any_of(fixed_choices)) return false;
  return any_of(shapes) || (any_of(counts) && any_of(counted)) ||
         (words.size() == 1 && listed(words[0], "len length"));
}

}  // namespace oncejit::jit
