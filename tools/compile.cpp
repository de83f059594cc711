#include <cerrno>
#include <fstream>
#include <system_error>

#include "commands.hpp"
#include "records.hpp"
#include "templates.hpp"
#include "wording.hpp"

namespace oncejit::cli {
namespace {

void save_code(const std::string& path, const std::string& code) {
  std::ofstream file(path, std::ios::binary);
  file << code;
  file.close();
  if (!file)
    throw Error(Errc::io, format("cannot write {}: {}", path, std::generic_category().message(errno)));
}

}  // namespace

void compile(Session& session, const CompileArguments& arguments) {
  std::error_code absent;
  if (arguments.output && std::filesystem::equivalent(*arguments.output, arguments.name, absent)) {
    throw Error(Errc::invalid_argument,
                format("-o {} would overwrite the template; name another file", *arguments.output));
  }
  Engine engine(session.options());
  const Template loaded = open_template(engine, arguments.name, arguments);
  const Settings settings = parse_settings(arguments.settings);
  const Kernel here = loaded.specialize_text(settings);
  const Kernel untuned = loaded.specializations(settings).front();
  const Target target = arguments.target ? Target(*arguments.target) : default_target(engine);
  // What won on this machine's GPU says nothing about another target.
  const Kernel kernel = here == untuned || default_target(engine) == target ? here : untuned;
  const auto [binary, outcome] = kernel.compile(target);
  if (arguments.output) save_code(*arguments.output, binary->code);

  const Record& record = binary->record;
  const Key key = record.request.key();
  const bool compiled = outcome == Outcome::compiled;
  if (session.json) {
    Json result = compiled ? record_json(key, record) : request_json(key, record);
    result.add({{"outcome", name_of(outcome)}, {"code_bytes", binary->code.size()}});
    session.out.json(result);
    return;
  }
  session.out.write(short_key(key), Style::yellow).line("  " + record_text(record));
  session.out.say(compiled ? format("Compiled in {}: {}", duration_text(record.compile_time), record.why.text)
                           : format("Not compiled: found in the {} cache", name_of(outcome)));
  if (arguments.output)
    session.out.say(format("Wrote {} to {}", size_text(binary->code.size()), *arguments.output));
}

}  // namespace oncejit::cli
