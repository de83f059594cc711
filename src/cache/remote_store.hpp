#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <oncejit/options.hpp>

#include "cache/disk_store.hpp"

namespace oncejit::cache {

class Client;
class Lease;

/// A Redis server as the engine uses it. Like the cache folder, it can only make things faster: whatever the
/// server does, no member throws or waits without bound, and none gives what was not signed with the secret
/// for that very name. All may be called from several threads.
class RemoteStore {
 public:
  /// `options` are resolved, and name a remote. Throws `Errc::invalid_argument` for wrong ones. It does not
  /// connect yet.
  explicit RemoteStore(const Options& options);
  ~RemoteStore();
  RemoteStore(const RemoteStore&) = delete;
  RemoteStore& operator=(const RemoteStore&) = delete;

  Found find(const Key& key);
  /// The latest entry stored for a request, whichever compiler made it.
  Found find_any(const Digest& digest);
  void put(const Binary& binary);
  /// `put`, unless the server has a sound copy.
  void offer(const Binary& binary);

  /// Waits until no other machine is compiling the key or `arrived` returns true, and at most three times
  /// `lock_timeout`. A cancelled background job does not wait. Null where it got no lease; the caller
  /// compiles all the same.
  std::shared_ptr<Lease> lease(const Key& key, const std::function<bool()>& arrived);

  /// Those of one template. `known` are added to the server's, where they are newer.
  std::vector<Tuning> exchange_tunings(const Hash& sheet, const std::vector<Tuning>& known);

  /// What has gone wrong since the last call.
  std::vector<std::string> take_failures();
  void disconnect();

 private:
  /// Throws `Errc::damaged` where the signature is wrong.
  std::optional<std::string> get(const std::string& name);
  /// How long these are to last from now, or zero for good. No writer shortens what another has given.
  std::chrono::milliseconds lifetime_of(std::initializer_list<std::string_view> names);
  void set(const std::string& name, std::string_view payload, std::chrono::milliseconds lifetime);
  void renew(const std::string& name);
  [[nodiscard]] Hash signature_of(const std::string& name, std::string_view payload) const;
  [[nodiscard]] Found rejected(const Error& error) const;

  std::unique_ptr<Client> client_;
  Hash signing_key_;
  bool read_only_;
  std::chrono::milliseconds expiry_;
  std::chrono::milliseconds patience_;
  std::chrono::milliseconds lease_length_;
};

}  // namespace oncejit::cache
