// Binaries that no compiler made, for tests of what stores and shows them.
#pragma once

#include <cstddef>
#include <random>
#include <string>

#include <oncejit/binary.hpp>

namespace oncejit::test {

/// The specialization `T=bf16 head_dim=<head_dim>` for sm_90, of a template with one header. The name and
/// `head_dim` decide the key and the code, so a test can tell whether it was given the right binary.
Binary sample_binary(int head_dim = 128, const std::string& name = "rope", std::size_t code_size = 1000);

/// Every field is random, and texts hold any byte.
Binary random_binary(std::mt19937_64& random);

/// Sets a source file's text, adding the file if it is new, and brings the hashes up to date.
void set_source(Binary& binary, const std::string& name, const std::string& text);

inline Key key_of(const Binary& binary) { return binary.record.request.key(); }

}  // namespace oncejit::test
