#include <oncejit/oncejit.hpp>

// Succeeds when an error thrown inside the library is caught here by its type.
int main() {
  if (oncejit::Target("sm_90").platform() != oncejit::Platform::cuda) return 1;
  try {
    const oncejit::Target misspelt("sm90");
  } catch (const oncejit::Error& error) {
    return error.code() == oncejit::Errc::invalid_argument ? 0 : 1;
  }
  return 1;
}
