// What the server holds, in the terms of encoding.hpp, entry_format.cpp and tunings.cpp:
//
//   oncejit:1:entry:<key>       signed(entry)
//   oncejit:1:digest:<digest>   signed(key:hash)
//   oncejit:1:tuned:<sheet>     signed(sheet)
//   oncejit:1:lease:<key>       its holder's random name
//
//   signed(X) = signature:hash X      keyed BLAKE2b of the name and X, so that a value serves under no other
#include "cache/remote_store.hpp"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "base/background.hpp"
#include "base/text.hpp"
#include "cache/encoding.hpp"
#include "cache/entry_format.hpp"
#include "cache/hasher.hpp"
#include "cache/remote/lease.hpp"
#include "cache/tunings.hpp"

namespace oncejit {
namespace cache {
namespace {

using namespace std::chrono_literals;

/// It leaves room for the signature and the protocol.
constexpr std::size_t max_payload_size = max_remote_size - 1024;

std::string name_for(std::string_view kind, const Hash& hash) {
  return base::format("oncejit:1:{}:{}", kind, hash.hex());
}

}  // namespace

RemoteStore::RemoteStore(const Options& options)
    : client_(std::make_unique<Client>(options)),
      signing_key_(Hasher().add("oncejit secret 1").add(base::trim(*options.remote_secret)).finish()),
      read_only_(*options.remote_read_only),
      expiry_(*options.remote_expiry),
      patience_(options.lock_timeout),
      lease_length_(std::max(3ms, std::min(3 * *options.remote_timeout, patience_))) {
  if (base::trim(*options.remote_secret).empty()) {
    base::fail(Errc::invalid_argument,
               "the remote cache {} holds code, which must be signed; set ONCEJIT_REMOTE_SECRET to the same "
               "long random text on every machine, such as `openssl rand -hex 32` prints",
               client_->name());
  }
  if (expiry_ < 0ms) base::fail(Errc::invalid_argument, "remote_expiry is negative; give 0 for never");
}

RemoteStore::~RemoteStore() = default;

Hash RemoteStore::signature_of(const std::string& name, std::string_view payload) const {
  return Hasher().add(name).add(payload).sign(signing_key_);
}

std::optional<std::string> RemoteStore::get(const std::string& name) {
  auto reply = client_->read({"GET", name});
  if (!reply || reply->kind == Reply::Kind::nothing) return std::nullopt;
  const std::string_view value = reply->text;
  if (value.size() < sizeof(Hash) ||
      !is_signature(value.substr(0, sizeof(Hash)), signature_of(name, value.substr(sizeof(Hash))))) {
    base::fail(Errc::damaged,
               "its signature is wrong, so it was altered, or stored with another ONCEJIT_REMOTE_SECRET");
  }
  return reply->text.substr(sizeof(Hash));
}

std::chrono::milliseconds RemoteStore::lifetime_of(std::initializer_list<std::string_view> names) {
  auto lifetime = expiry_;
  for (const auto name : names) {
    const auto reply = lifetime != 0ms ? client_->write({"PTTL", name}) : std::nullopt;
    if (!reply) break;
    // -1 is a value that never expires, and -2 none.
    const std::chrono::milliseconds left(std::strtoll(reply->text.c_str(), nullptr, 10));
    lifetime = left == -1ms ? 0ms : std::max(lifetime, left);
  }
  return lifetime;
}

void RemoteStore::set(const std::string& name, std::string_view payload, std::chrono::milliseconds lifetime) {
  const std::string value = Writer::encode(signature_of(name, payload)).append(payload);
  lifetime == 0ms ? client_->write({"SET", name, value})
                  : client_->write({"SET", name, value, "PX", std::to_string(lifetime.count())});
}

void RemoteStore::renew(const std::string& name) {
  if (read_only_) return;
  if (expiry_ == 0ms) {
    client_->write({"PERSIST", name});
  } else if (lifetime_of({name}) == expiry_) {
    client_->write({"PEXPIRE", name, std::to_string(expiry_.count())});
  }
}

Found RemoteStore::rejected(const Error& error) const {
  if (error.code() == newer_format) return {};
  return {.damage = base::format("on {}, {}", client_->name(), error.what())};
}

Found RemoteStore::find(const Key& key) try {
  const std::string name = name_for("entry", key);
  const auto entry = get(name);
  if (!entry) return {};
  Binary binary = decode_entry(*entry);
  if (binary.record.request.key() != key) base::fail(Errc::damaged, "it holds another entry");
  renew(name);
  renew(name_for("digest", binary.record.request.digest()));
  return {.binary = std::move(binary)};
} catch (const Error& error) {
  return rejected(error);
}

Found RemoteStore::find_any(const Digest& digest) try {
  const auto pointer = get(name_for("digest", digest));
  if (!pointer) return {};
  Key key;
  Reader::decode(*pointer, key);
  Found found = find(key);
  if (found.binary && found.binary->record.request.digest() != digest)
    base::fail(Errc::damaged, "it holds another entry");
  return found;
} catch (const Error& error) {
  return rejected(error);
}

void RemoteStore::put(const Binary& binary) try {
  if (read_only_) return;
  const std::string entry = encode_entry(binary);
  if (entry.size() > max_payload_size)
    base::fail(Errc::invalid_argument, "it has {} bytes, and the limit is {}", entry.size(),
               max_payload_size);
  const Request& request = binary.record.request;
  const std::string name = name_for("entry", request.key());
  const std::string pointer = name_for("digest", request.digest());
  const auto lifetime = lifetime_of({name, pointer});  // one for both, or the pointer would outlast its entry
  set(name, entry, lifetime);
  set(pointer, Writer::encode(request.key()), lifetime);
} catch (const Error& error) {
  client_->note_failure(
      base::format("{} is not kept on {}: {}", binary.record.name, client_->name(), error.what()));
}

void RemoteStore::offer(const Binary& binary) {
  if (read_only_) return;
  const auto latest = find_any(binary.record.request.digest()).binary;
  if (!latest || latest->record.request != binary.record.request) put(binary);
}

std::shared_ptr<Lease> RemoteStore::lease(const Key& key, const std::function<bool()>& arrived) {
  if (read_only_) return nullptr;
  const std::string name = name_for("lease", key);
  const std::string holder = random_hash().hex();
  const std::string length = std::to_string(lease_length_.count());
  const auto end = Deadline::clock::now() + (3 * patience_);
  for (auto interval = 2ms;; interval = std::min(2 * interval, 50ms)) {
    const auto reply = client_->write({"SET", name, holder, "NX", "PX", length});
    if (!reply) return nullptr;
    if (reply->kind == Reply::Kind::value)
      return std::make_shared<Lease>(*client_, name, holder, Lease::Terms{lease_length_, patience_});
    if (Deadline::clock::now() >= end || base::Background::job_is_cancelled()) return nullptr;
    std::this_thread::sleep_for(interval);
    if (arrived()) return nullptr;
  }
}

// Two writers can overwrite each other here. Each keeps its results in its own folder too, so its next
// exchange puts them back.
std::vector<Tuning> RemoteStore::exchange_tunings(const Hash& sheet, const std::vector<Tuning>& known) {
  const std::string name = name_for("tuned", sheet);
  std::vector<Tuning> shared;
  try {
    if (const auto bytes = get(name)) shared = decode_sheet(*bytes, sheet);
  } catch (const Error& error) {
    if (error.code() == newer_format) return {};
    client_->note_failure("ignoring the results of tuning: " + rejected(error).damage);
  }
  if (merge_tunings(shared, known) && !read_only_) {
    set(name, encode_sheet(shared), lifetime_of({name}));
  } else if (!shared.empty()) {
    renew(name);
  }
  return shared;
}

std::vector<std::string> RemoteStore::take_failures() { return client_->take_failures(); }

void RemoteStore::disconnect() { client_->disconnect(); }

}  // namespace cache

std::string remote_name(std::string_view remote) {
  return remote.empty() ? "" : cache::Address::parse(remote).name();
}

void check_remote(const Options& options) {
  const Options resolved = options.resolved();
  if (resolved.remote == "")
    throw Error(Errc::invalid_argument, "there is no remote cache; set ONCEJIT_REMOTE");
  cache::RemoteStore store(resolved);
  store.find({});
  if (const auto failures = store.take_failures(); !failures.empty()) throw Error(Errc::io, failures.front());
}

}  // namespace oncejit
