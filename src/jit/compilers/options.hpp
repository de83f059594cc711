// The compiler options that a template may have. The list is closed, because an option that names a file or
// a target would change the binary behind the key's back.
#pragma once

#include <string>
#include <vector>

#include <oncejit/target.hpp>

namespace oncejit::jit {

/// Compiles `sm_90` as `sm_90a`, for instructions that only that architecture has.
inline constexpr std::string_view arch_specific_option = "--arch-specific";

/// Leaves textures and the device runtime out of NVRTC's own header. It saves time and changes no code.
inline constexpr std::string_view minimal_option = "--minimal";

/// Throws `Errc::invalid_argument` for the first option that is not allowed.
void check_options(const std::vector<std::string>& options);

/// The options in the spelling of the platform's compiler, less those that mean nothing to it.
std::vector<std::string> options_for(Platform platform, const std::vector<std::string>& options);

/// What each option becomes for HIPRTC or the host's compiler. A request holds only NVRTC's spelling, so this
/// is part of their identity: a release that translates otherwise must not find the earlier binaries.
std::string translations_for(Platform platform);

}  // namespace oncejit::jit
