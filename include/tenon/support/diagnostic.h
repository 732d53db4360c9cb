#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenon {

/// How much a diagnostic matters. Only an error makes a run fail.
enum class Severity : uint8_t { kNote, kWarning, kError };

/// Advice that names an option, which the command and Python each spell in their own way.
struct Hint {
  /// The words that lead up to the option: "if no caller overrides them, use ".
  std::string before;
  /// The command's flag without its dashes, such as "input-shape".
  std::string option;
  /// What to set it to. May be empty.
  std::string value;
  /// The words that follow.
  std::string after;
};

/// The advice as the command gives it.
std::string ToString(const Hint& hint);

/// A message for the user. It owns its text, so it outlives the graph that it describes.
struct Diagnostic {
  /// An error, a warning or a note.
  Severity severity = Severity::kError;
  /// The first line, such as "pass 'dce' (2 of 5) left the graph invalid".
  std::string title;
  /// The stable name of the invariant or of the kind of message, such as "block-result-count".
  std::string code;
  /// What is wrong, in the graph's terms. May be empty if the title says it all.
  std::string message;
  /// Where in the model: "model.py:31", or a node's name.
  std::string location;
  /// The node or source line concerned, as text.
  std::string snippet;
  /// Further lines, such as where a value was made, or what to try.
  std::vector<std::string> notes;
  /// Options to try. They are shown as further notes.
  std::vector<Hint> hints;

  /// Who is at fault. Each is empty where it does not apply.
  std::string pass;
  std::string rule;
  std::string cpp_file;
  int cpp_line = 0;
};

/// Renders a diagnostic as a compiler would, ending in a newline. Control characters that came from
/// the model are escaped, so the text is safe on a terminal.
std::string Format(const Diagnostic& diagnostic, bool colour = false);

}  // namespace tenon
