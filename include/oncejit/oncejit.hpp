// The engine. The built-in operations are under <oncejit/ops/>.
#pragma once

#include <oncejit/engine.hpp>
